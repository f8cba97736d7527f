//! What a backfill did.

use serde::{Deserialize, Serialize};

/// What became of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Its new rows were stored by this run; in a dry run, they would be.
    Loaded,
    /// An earlier run stored it.
    AlreadyLoaded,
    /// It was stored under a path that it has left.
    Moved,
    /// Another file has all its rows.
    Copy,
    /// Loading it could double rows, so it was left out.
    Changed,
    /// Nothing of it was stored.
    Failed,
}

/// One file, or one slice of a remote read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceReport {
    /// Its path or URL.
    pub source: String,
    /// What became of it.
    pub status: Status,
    /// Why, where that needs saying.
    pub message: Option<String>,
    /// The rows that it gave, and its skipped records. A failed source is read up to its failure.
    pub rows_read: u64,
    /// Its bad records.
    pub rows_skipped: u64,
    /// The file that holds those.
    pub rejects: Option<String>,
    /// The integers past 2^53 that were rounded to become a sample's value.
    pub values_rounded: u64,
    /// Its size, if it was loaded.
    pub bytes_in: u64,
    /// The value of its checkpoint, from when it has been read until it is committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) record: Option<serde_json::Value>,
}

impl SourceReport {
    pub(super) fn new(source: String, status: Status, message: Option<String>) -> Self {
        Self {
            source,
            status,
            message,
            rows_read: 0,
            rows_skipped: 0,
            rejects: None,
            values_rounded: 0,
            bytes_in: 0,
            record: None,
        }
    }

    pub(super) fn failed(self, message: impl ToString) -> Self {
        let message = message.to_string();
        let message = if message.contains(&self.source) {
            message
        } else {
            format!("{}: {message}", self.source)
        };
        Self {
            rows_read: self.rows_read,
            ..Self::new(self.source, Status::Failed, Some(message))
        }
    }
}

/// What to tell the user of a last line that could not be read.
pub(super) fn waiting(path: &str, line: u64) -> String {
    format!(
        "{path}: line {line} seems half written, and loads once it is whole; if the file is \
         finished, mend the line or give on_error=\"skip\""
    )
}

/// The sources as the readers counted them, and the splits as the index did.
#[derive(Debug, Default, Serialize)]
pub struct BackfillReport {
    /// Every source.
    pub sources: Vec<SourceReport>,
    /// The rows of the published splits.
    pub rows_stored: u64,
    /// The exact repeats that the index left out.
    pub duplicates_dropped: u64,
    /// The rows that were taken out for those of a changed source, or of a line that is now whole.
    pub rows_replaced: u64,
    /// The size of the published splits.
    pub bytes_out: u64,
    /// How many there are.
    pub num_splits: u64,
}
