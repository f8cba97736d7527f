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
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::routing::post;

use super::metrics::Exposition;
use super::service::Service;
use super::shared::Shared;
use crate::index::Index;
use answer::Answers;
use external::SeenLabels;

/// The routes that read.
pub(super) struct Reader {
    index: Index,
    answers: Answers,
    seen_labels: SeenLabels,
    samples_sent: AtomicU64,
}

impl Reader {
    pub fn new(index: &Index, shared: &Arc<Shared>) -> Self {
        Self {
            index: index.clone(),
            answers: Answers::new(shared),
            seen_labels: SeenLabels::default(),
            samples_sent: AtomicU64::new(0),
        }
    }
}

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
