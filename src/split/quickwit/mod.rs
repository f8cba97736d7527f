//! Splits in the form that Quickwit's engine writes, queries and merges.
//!
//! The engine merges a wrongly ordered file without any error, and corrupts its index by doing so.
//! Whatever it would mishandle is therefore refused before a byte is written.

mod columns;
mod conform;
mod dialect;
mod keys;
mod native;
mod staging;
#[cfg(test)]
mod tests;

pub(super) use columns::{columns, sorted_series};
pub(super) use conform::conform;
pub use dialect::{from_quickwit, to_quickwit};
pub(super) use keys::Collector;
pub use keys::QuickwitSummary;
pub(super) use native::{metadata, wrote};

use crate::{Error, Result};

/// The window that Quickwit uses unless told otherwise.
pub(super) const DEFAULT_WINDOW_SECS: u64 = 900;

fn refuse<T>(problem: impl std::fmt::Display) -> Result<T> {
    Err(Error::Data(format!("the Quickwit layout {problem}")))
}
