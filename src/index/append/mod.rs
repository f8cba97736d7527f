//! Appending: fitting rows to the index's columns, buffering them and staging them as splits.

pub(super) mod appender;
pub(super) mod buffer;
pub(super) mod conflicts;
pub(super) mod conform;
pub(super) mod digest;
mod requests;
pub(super) mod times;
