//! Splits: sorted Parquet files that describe themselves.

mod bounds;
mod decoded;
mod encode;
pub mod footer;
mod groups;
mod layout;
mod merge;
mod metadata;
mod options;
mod outline;
mod plain;
mod portable;
pub mod quickwit;
pub mod read;
mod regex;
mod shorten;
mod sink;
mod summary;
mod verify;
mod write;
mod writer;

pub use decoded::decoded_bytes;
pub use layout::{FileColumn, FooterKeys, Layout, conform, new_split_id, prepare};
pub use merge::{MAX_INPUT_BYTES, Merge, fan_in, merge_in_rounds};
pub use metadata::{ColumnSummary, FORMAT_VERSION, SplitMetadata, TimeSummary};
pub use options::{Codec, Effort, Encoding, WriteOptions};
pub use plain::write_plain;
pub use portable::{portable_mark, write_portable};
pub use verify::verify;
pub use write::{Destination, encode};
use writer::SplitWriter;
pub use writer::page_rows;

use crate::storage::Location;
use crate::{Job, Result};

/// Reads a split's metadata, from its footer alone.
pub fn read_metadata(location: &Location, job: &Job) -> Result<SplitMetadata> {
    read::ParquetFile::open(location, job)?
        .split_metadata()
        .cloned()
}
