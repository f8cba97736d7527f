//! Prometheus's text formats, TSDB blocks, remote read and remote write.

pub mod chunk;
mod exposition;
mod histogram;
mod json;
mod proto;
pub(crate) mod proto_v2;
pub mod read;
mod rows;
pub mod tsdb;
pub mod write;
mod written;

pub use proto_v2::WRITTEN_HEADERS;
pub use written::{LeftOut, WriteMessage};
