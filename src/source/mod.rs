//! Input formats: any telemetry export as a stream of Arrow batches.
//!
//! [`list`] finds the files, a [`FileReader`] reads one of them, and [`read`] joins several under
//! one schema. Repetitive text comes as dictionaries, which is what the sorter is fastest on.

pub(crate) mod block_overlap;
pub(crate) mod cells;
mod columnar;
pub(crate) mod columns;
pub(crate) mod content;
pub(crate) mod csv;
pub(crate) mod dictionary;
mod file;
mod files;
pub(crate) mod fingerprint;
pub(crate) mod follow;
pub(crate) mod format;
mod ipc;
pub(crate) mod json;
mod lookalikes;
mod options;
pub(crate) mod parts;
mod path_columns;
mod pipes;
mod rejects;
pub(crate) mod reshape;
pub(crate) mod rows;
pub(crate) mod runs;
mod summary;
pub(crate) mod tags;
pub(crate) mod text;
mod time_column;
pub(crate) mod time_units;
mod union;
pub(crate) mod wire;

pub use columns::is_time_name;
pub use file::{FileReader, Reading, count_rows};
pub use files::{
    Block, BlockContents, BlockPart, Labels, Lineage, SourceFile, SplitPlan, hive_values, list,
    split_id,
};
pub use options::{ColumnType, DateOrder, OnError, ReadingOptions};
pub use path_columns::PathColumns;
pub use pipes::PipeCopies;
pub use summary::{Signal, Summary, window_advice};
pub use union::{Reader, conform, read};
