//! Sorts Arrow tables of telemetry and writes them as self-describing Parquet splits.
//!
//! `docs/architecture.md` says what each module does, and which others it may use.

pub mod backfill;
pub mod core;
pub mod fanout;
pub mod index;
mod influx;
pub mod model;
mod otlp;
pub mod print;
pub mod prometheus;
#[cfg(feature = "python")]
mod python;
pub mod quickwit;
pub mod series;
pub mod serve;
pub mod sort;
pub mod source;
pub mod split;
pub mod storage;
pub mod study;

pub use crate::core::error::{Error, Result};
pub use crate::core::job::Job;
pub use crate::core::table::{MemoryCount, Table};
