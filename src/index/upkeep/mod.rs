//! Keeping an index in order: compaction, expiry, garbage collection and export.

pub(super) mod compact;
pub(super) mod expire;
pub(super) mod export;
pub(super) mod gc;
pub(super) mod merges;
pub(super) mod remove;
pub(super) mod unload;
