//! Prometheus remote read: a server's samples as a metrics table.

pub(crate) mod answer;
mod checkpoints;
mod exemplars;
mod fetched;
mod reader;
mod selection;
mod slices;
mod spool;

pub use checkpoints::describe_slice;
pub use fetched::Fetched;
pub use reader::{RemoteRead, StoredSlice};
pub use slices::Slice;
