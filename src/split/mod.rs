//! Splits: sorted Parquet files that describe themselves.

mod layout;
mod metadata;
mod options;
pub mod read;

pub use layout::Layout;
pub use metadata::{ColumnSummary, FORMAT_VERSION, SplitMetadata, TimeSummary};
pub use options::{Codec, Effort, Encoding, WriteOptions};
