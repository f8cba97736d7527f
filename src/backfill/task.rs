//! The work that travels to a worker, and what comes back.

use serde::{Deserialize, Serialize};

use super::SourceReport;
use super::change::RowOptions;
use super::loaded_blocks::StoredBlock;
use super::loaded_files::StoredFile;
use super::measure::{Answer, Measure};
use crate::index::{Again, Checkpoint, NewOnly, SourceId, Staged};
use crate::prometheus::read::{RemoteRead, Slice};
use crate::source::fingerprint::Fingerprint;
use crate::source::follow::Patience;
use crate::source::{ReadingOptions, SourceFile};

/// What else the commit of a unit's rows does.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Swap {
    /// The sources whose earlier rows it takes out.
    pub dropped: Vec<SourceId>,
    /// The checkpoints that it sets or removes beside the unit's own.
    pub notes: Vec<Checkpoint>,
}

/// A file, or what is new in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileLoad {
    pub file: SourceFile,
    pub place: String,
    /// The key of its source, and that source as it is before the load.
    pub key: String,
    pub record: StoredFile,
    /// The content that it was judged by, which it must still start with.
    pub seen: Fingerprint,
    pub patience: Patience,
    /// The lengths of the listed files that are earlier copies of it.
    pub copies: Vec<u64>,
    /// Set if it takes the place of its own rows, some of which were removed on purpose.
    pub again: Option<Again>,
    pub swap: Swap,
}

/// The value of a slice's checkpoint. Release 0.2.0 wrote only the rows.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SliceRecord {
    pub rows: u64,
    pub options: Option<RowOptions>,
    /// The digest of the samples that the server gave.
    pub samples: Option<u64>,
    /// The mark of the token that fetched it. It is empty without one.
    pub token: String,
    /// Where it ends, if a later run has made it longer than its key says.
    pub end_ms: Option<i64>,
    /// When it was last fetched.
    pub fetched_ms: Option<i64>,
    /// The index's last commit when it was first loaded.
    pub first_commit: u64,
    /// What commits after this one removed stays out when it is fetched again.
    pub since_commit: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SliceLoad {
    pub remote: RemoteRead,
    pub slice: Slice,
    /// The key of its checkpoint, and what is known of its value. The rows are those it has had.
    pub key: String,
    pub record: SliceRecord,
    pub new_only: NewOnly,
    /// Whether it takes the place of its rows without the user having asked for that.
    pub mends: bool,
    pub swap: Swap,
}

/// A TSDB block, or a slice of a large one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BlockLoad {
    pub file: SourceFile,
    /// The key of its checkpoint, and its value without the rows of this load.
    pub key: String,
    pub record: StoredBlock,
    pub new_only: NewOnly,
    pub swap: Swap,
}

/// What is stored whole or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Unit {
    File(Box<FileLoad>),
    Slice(Box<SliceLoad>),
    Block(Box<BlockLoad>),
}

pub(super) fn slice_name(server: &impl std::fmt::Display, slice: &Slice) -> String {
    let [start, end] = [slice.start_ms, slice.end_ms].map(|millis| {
        jiff::Timestamp::from_millisecond(millis)
            .map_or(millis.to_string(), |instant| instant.to_string())
    });
    format!("{server} from {start} to {end}")
}

impl Unit {
    pub fn name(&self) -> String {
        match self {
            Self::File(load) => load.file.path.clone(),
            Self::Block(load) => load.file.path.clone(),
            Self::Slice(load) => slice_name(&load.remote, &load.slice),
        }
    }

    pub fn key(&self) -> &str {
        match self {
            Self::File(load) => &load.key,
            Self::Slice(load) => &load.key,
            Self::Block(load) => &load.key,
        }
    }

    pub fn swap(&self) -> &Swap {
        match self {
            Self::File(load) => &load.swap,
            Self::Slice(load) => &load.swap,
            Self::Block(load) => &load.swap,
        }
    }

    /// Set if its rows are compared with the index before they are stored. It is then alone in its
    /// task.
    pub fn new_only(&self) -> Option<NewOnly> {
        let mut rule = match self {
            Self::File(load) => NewOnly {
                ignores_all: true,
                again: Some(load.again?),
                ..NewOnly::default()
            },
            Self::Slice(load) => load.new_only.clone(),
            Self::Block(load) => load.new_only.clone(),
        };
        rule.ignored.extend(&self.swap().dropped);
        Some(rule)
    }

    /// What it counts for in the progress bar. A slice's size is unknown beforehand.
    pub fn size(&self) -> u64 {
        match self {
            Self::File(load) => load.file.size_bytes,
            Self::Slice(_) => 1,
            Self::Block(load) => load.file.size_bytes / load.slices() as u64,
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
    Measure(Measure),
    Load(Box<Load>),
}

/// A piece of a backfill. It can be run any number of times. Its serde form holds credentials.
#[derive(Serialize, Deserialize)]
pub struct Task(pub(super) Work);

/// What a [`Task`] gave. Sources go by their position in the task.
#[derive(Default, Serialize, Deserialize)]
pub struct TaskOutcome {
    /// Each file's answer, or why it has none.
    pub(super) answers: Vec<Result<Answer, String>>,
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
