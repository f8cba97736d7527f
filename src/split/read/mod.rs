//! Pruned reads of splits, and of any other Parquet file.
//!
//! A [`Query`] is judged against ever finer summaries: the split's metadata, each row group's
//! statistics and bloom filters, then the page index. Only the pages that no summary settles are
//! decoded to test their rows, and only the pages with a passing row are fetched for the result.

mod chunk;
mod coded;
mod condition;
mod decoder;
mod file;
mod group;
mod inflate;
mod int96;

mod page_index;
mod plan;
mod projection;
mod query;
mod rows;
mod scan;
mod statistics;
mod stats;
mod summary;

pub use file::{Footer, ParquetFile, read_metadata};
pub use plan::{ReadOptions, Strings};
pub use query::{Query, Skip};
pub use scan::Scan;
pub use stats::ReadStats;
