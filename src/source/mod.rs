//! Input formats: any telemetry export as a stream of Arrow batches.
//!
//! [`list`] finds the files, a [`FileReader`] reads one of them, and [`read`] joins several under
//! one schema. Repetitive text comes as dictionaries, which is what the sorter is fastest on.

mod cells;
mod columnar;
mod columns;
mod dictionary;
mod file;
mod files;
mod format;
mod ipc;
mod options;
mod rejects;
pub mod remote;
mod reshape;
pub mod tags;
mod text;
mod union;

pub use columns::is_time_name;
pub use file::{FileReader, Reading, count_rows};
pub use files::{SourceFile, list};
pub use options::{ColumnType, DateOrder, Format, OnError, ReadOptions};
pub use union::{Reader, conform, read};
