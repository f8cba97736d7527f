//! The work that travels to a worker, and what comes back.

use serde::{Deserialize, Serialize};

use super::SourceReport;
use crate::index::Staged;
use crate::prometheus::read::{RemoteRead, Slice};
use crate::source::{ReadingOptions, SourceFile};
use crate::storage::StorageOptions;

/// What is stored whole or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Unit {
    File {
        file: SourceFile,
        digest: String,
    },
    Slice {
        remote: Box<RemoteRead>,
        slice: Slice,
    },
}

impl Unit {
    pub fn name(&self) -> String {
        let instant = |millis| {
            jiff::Timestamp::from_millisecond(millis)
                .map_or(millis.to_string(), |instant| instant.to_string())
        };
        match self {
            Self::File { file, .. } => file.path.clone(),
            Self::Slice { remote, slice } => format!(
                "{remote} from {} to {}",
                instant(slice.start_ms),
                instant(slice.end_ms)
            ),
        }
    }

    /// What it counts for in the progress bar. A slice's size is unknown beforehand.
    pub fn size(&self) -> u64 {
        match self {
            Self::File { file, .. } => file.size_bytes,
            Self::Slice { .. } => 1,
        }
    }
}

/// Sources to read and stage.
#[derive(Serialize, Deserialize)]
pub(super) struct Load {
    pub units: Vec<Unit>,
    pub options: ReadingOptions,
    /// The columns that the index has.
    pub columns: Vec<String>,
    /// The lease to stage under. A dry run has none.
    pub lease: Option<String>,
    pub memory_limit_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    Digest(Vec<SourceFile>, StorageOptions),
    Load(Box<Load>),
}

/// A piece of a backfill. It can be run any number of times. Its serde form holds credentials.
#[derive(Serialize, Deserialize)]
pub struct Task(pub(super) Work);

/// What a [`Task`] gave. Sources go by their position in the task.
#[derive(Default, Serialize, Deserialize)]
pub struct TaskOutcome {
    /// Each file's digest, or why it has none.
    pub(super) digests: Vec<Result<String, String>>,
    /// The sources that are in `staged`, and those that failed.
    pub(super) reports: Vec<(usize, SourceReport)>,
    pub(super) staged: Staged,
    /// Groups of sources that shared their splits with one that failed, and must be read again.
    pub(super) again: Vec<Vec<usize>>,
    /// The failed sources whose rows were read, but do not fit the index's columns.
    pub(super) refused: Vec<usize>,
    /// Whether rows that were not staged may have claimed columns under the lease.
    pub(super) has_stale_claims: bool,
    pub(super) warnings: Vec<String>,
}
