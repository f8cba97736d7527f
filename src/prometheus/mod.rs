//! Prometheus's text formats, remote read and remote write.

mod exposition;
mod json;
mod proto;
pub(crate) mod proto_v2;
pub mod read;
pub mod write;
