//! Sorts Arrow tables of telemetry and writes them as self-describing Parquet splits.
//!
//! Each module uses only those before it in this order: [`schema`], [`series`], [`sort`],
//! [`storage`], [`split`], [`source`], [`study`], [`index`], [`delivery`], [`print`](mod@print),
//! `python`.

pub mod delivery;
mod error;
pub mod fault;
pub mod index;
pub mod job;
pub mod model;
pub mod print;
#[cfg(feature = "python")]
mod python;
pub mod schema;
pub mod series;
pub mod sort;
pub mod source;
pub mod split;
pub mod storage;
pub mod study;
mod table;
pub mod time;

pub use error::{Error, Result};
pub use job::Job;
pub use table::{MemoryCount, Table};
