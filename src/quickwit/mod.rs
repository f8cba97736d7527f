//! Splits in the form that Quickwit's engine writes, queries and merges, and their way into a server.
//!
//! The engine merges a wrongly ordered file without any error, and corrupts its index by doing so.
//! Whatever it would mishandle is therefore refused before a byte is written.

mod columns;
mod conform;
mod convert;
mod dialect;
mod keys;
mod kind;
mod layout;
mod metastore;
mod native;
mod receipt;
mod samples;
mod server;
mod shipment;
mod staging;
#[cfg(test)]
mod tests;
mod text;

pub use dialect::{from_quickwit, to_quickwit};
pub use receipt::{Part, Receipt};
pub use server::{Quickwit, QuickwitIndex, QuickwitOptions};
pub use shipment::Shipment;

use crate::{Error, Result};

/// The window that Quickwit uses unless told otherwise.
const DEFAULT_WINDOW_SECS: u64 = 900;
/// The layout's name, which is also the field that it adds to a split's metadata.
const NAME: &str = "quickwit";

fn refuse<T>(problem: impl std::fmt::Display) -> Result<T> {
    Err(Error::Data(format!("the Quickwit layout {problem}")))
}
