//! Prometheus remote write 1.0 and 2.0.
//!
//! Samples leave in a fixed order: by stretch of time, then by series, then by time. A receiver
//! takes only samples near its newest one, so no series may run far ahead of the others. As the
//! order is fixed, a sample's position in it says what is sent and what was rejected.

mod encode;
mod labels;
mod receiver;
mod requests;
mod series;
mod transfer;

pub use labels::restore_read_back;
pub use receiver::{RemoteWrite, Sending};
pub use transfer::Transfer;
