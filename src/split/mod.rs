//! Splits: sorted Parquet files that describe themselves.

mod bounds;
mod decoded;
mod encode;
pub mod footer;
mod groups;
mod layout;
mod layout_name;
mod merge;
mod metadata;
mod options;
mod origins;
mod outline;
mod plain;
mod portable;
pub mod read;
mod regex;
#[cfg(test)]
mod round_trip;
mod shorten;
mod sink;
mod summary;
mod verify;
mod write;
mod writer;

pub use decoded::decoded_bytes;
pub use layout::{AnyLayout, FileColumn, FooterKeys, Layout, conform, new_split_id, prepare};
pub use merge::{MAX_INPUT_BYTES, Merge, MergeInput, fan_in, merge_in_rounds};
pub use metadata::{ColumnSummary, FORMAT_VERSION, SplitMetadata, TimeSummary};
pub use options::{Codec, Effort, Encoding, WriteOptions};
pub use origins::OriginReader;
pub use plain::write_plain;
pub use portable::{has_narrower_types, portable_mark, write_portable};
pub use verify::verify;
pub use write::{Destination, encode};
pub use writer::page_rows;

pub use layout_name::LayoutName;
pub use read::read_metadata;
