//! Answering queries: remote read in `remote`, and the calls for labels, series and exemplars in
//! `api`.

mod answer;
mod api;
mod expression;
mod external;
mod limits;
mod remote;
mod underscores;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::routing::post;

use super::metrics::Exposition;
use super::service::Service;
pub(super) use remote::Reader;

impl Service for Reader {
    fn routes(self: Arc<Self>) -> Router {
        let others = api::routes(self.index.clone(), self.answers.clone());
        let read = move |request| remote::read(self, request);
        others.route("/api/v1/read", post(read))
    }

    fn metrics(&self, out: &mut Exposition) {
        self.answers.metrics(out);
        let name = "sortsplit_read_samples_total";
        out.family(name, "counter", "Samples in answers to remote read.");
        out.sample(name, &[], self.samples_sent.load(Relaxed) as f64);
    }
}
