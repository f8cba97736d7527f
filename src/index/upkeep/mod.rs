//! Keeping an index in order: compaction, removing and rewriting rows, garbage collection and export.

pub(super) mod compact;
mod condemn;
pub(super) mod delete;
pub(super) mod expire;
pub(super) mod export;
pub(super) mod gc;
pub(super) mod keep_new;
pub(super) mod merges;
mod relabel;
pub(super) mod remove;
pub(super) mod rewrite;
mod rewrite_task;
mod samples;
mod sought;
pub(super) mod stored_rows;
#[cfg(test)]
mod tests;
mod tombstones;
pub(super) mod unload;
