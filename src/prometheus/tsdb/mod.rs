//! The samples of a TSDB block, as rows.
//!
//! `source::list` finds blocks and reads their `meta.json`. Here a block's `index` gives the chosen
//! series and where their chunks are, and its `chunks/` give the samples. Damage is reported as
//! [`Error::Data`](crate::Error::Data), to which the caller adds the block's name.

mod index;
mod reader;
mod records;
mod series;
mod tombstones;

pub use index::count_series;
