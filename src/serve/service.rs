//! What the server asks of each of its parts.

use std::sync::Arc;

use axum::Router;

use super::metrics::Exposition;
use crate::{Job, Result};

/// Some routes, and what stands behind them.
pub(super) trait Service: Send + Sync {
    /// Only requests that the guard has let through reach them.
    fn routes(self: Arc<Self>) -> Router;

    /// Adds to `/metrics`. It may block.
    fn metrics(&self, _out: &mut Exposition) {}

    /// No new request will come, so those in hand should wait for no others.
    fn drain(&self) {}

    /// Ends background work, once the last connection has closed. It may block.
    fn finish(&self, _job: &Job) -> Result<()> {
        Ok(())
    }
}
