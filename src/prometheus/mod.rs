//! Prometheus's text formats, remote read and remote write.

mod exposition;
mod json;
mod proto;
pub mod read;
pub mod write;
