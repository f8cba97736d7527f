//! Answering queries.

use super::service::Service;
use super::shared::Shared;
use crate::index::Index;
use axum::Router;
use std::sync::Arc;

pub(super) struct Reader;

impl Reader {
    pub fn new(_: &Index, _: &Arc<Shared>) -> Self {
        Self
    }
}

impl Service for Reader {
    fn routes(self: Arc<Self>) -> Router {
        Router::new()
    }
}
