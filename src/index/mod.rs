//! Indexes: splits in a folder or bucket, and a metastore that says which of them are live.
//!
//! ```text
//! data/<split id>.parquet   finished splits, and nothing else
//! log/<commit>.json         every commit, from which the metastore can be rebuilt
//! tmp/                      local files that are being written
//! metastore.sqlite          the metastore, unless it is elsewhere
//! ```

mod append;
mod buffer;
mod columns;
mod commit;
mod compact;
mod conflicts;
mod conform;
mod digest;
mod export;
mod labels;
mod lease;
mod log;
mod metastore;
mod options;
mod outbox;
mod publish;
mod scan;
mod select;
mod series_set;
mod settings;
mod snapshot;
mod times;
mod upkeep;
mod widening;
mod window;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

pub use append::{AppendOptions, Appender};
pub use columns::{Column, Columns, TimeColumn};
use commit::{Commit, Operation};
pub use compact::{CompactOptions, Compaction};
pub use lease::Lease;
use metastore::{Access, Metastore, Transaction, to_json};
pub use metastore::{after_fork, before_fork};
pub use options::IndexOptions;
pub use outbox::{Delivery, DeliveryState};
pub use publish::{Checkpoint, Committed, Staged};
pub use scan::{Explanation, IndexScan};
pub use series_set::{Exemplar, ExemplarSeries, Series, SeriesSet};

pub use crate::model::{Labels, labels_text};
pub use settings::{Settings, State};
pub use snapshot::Snapshot;
pub use upkeep::Collected;

use crate::schema::SortSchema;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// A handle on an index, for any thread or forked child. Clones share their connections.
#[derive(Clone)]
pub struct Index {
    shared: Arc<SharedIndex>,
    owed_to: Vec<String>,
    skips_repeats: bool,
}

struct SharedIndex {
    uid: String,
    location: Location,
    metastore: Metastore,
    cache: Mutex<Option<snapshot::CachedSplits>>,
}

/// An entry of an index's schema history.
#[derive(Serialize)]
pub struct SchemaChange {
    /// The schema of splits written from then on.
    pub schema: SortSchema,
    /// The commit that set it.
    pub commit: u64,
    /// When, in milliseconds since 1970.
    pub time_ms: i64,
}

impl Index {
    /// Creates an index. With `exist_ok`, one that is there already is opened as it is.
    pub fn create(
        location: &Location,
        metastore: Option<&str>,
        settings: Settings,
        exist_ok: bool,
        job: &Job,
    ) -> Result<Self> {
        let settings = settings.checked()?;
        let index = Self::new(
            commit::new_id(),
            location,
            Metastore::new(location, metastore)?,
        );
        let beside = metastore.is_none().then_some(&index.shared.metastore);
        if uid_at(location, beside, job)?.is_none() {
            index.shared.metastore.prepare(true, job)?;
            index.data().create_folder()?;
            let mut commit = Commit::new(index.uid(), 1, Operation::Create);
            (commit.settings, commit.columns) = (Some(settings), Some(Columns::default()));
            let record = to_json(&commit)?;
            index.write(job, |transaction| match transaction.last_commit()? {
                0 => transaction.apply(&commit, &record, &Default::default()),
                _ => Ok(()),
            })?;
            // Of several creators, the one whose record this is has won.
            match index.write_record(1, record, job) {
                Ok(()) => return Ok(index),
                Err(Error::Conflict(_)) => index.write(job, |t| t.forget_index())?,
                Err(error) => return Err(error),
            }
        }
        if !exist_ok {
            return Err(Error::AlreadyExists(format!(
                "there is an index at {location} already; open it, or pass exist_ok=True"
            )));
        }
        Self::open(location, metastore, job)
    }

    /// Opens an index. `metastore` is the one that it was created or rebuilt with.
    pub fn open(location: &Location, metastore: Option<&str>, job: &Job) -> Result<Self> {
        let index = Self::find(location, metastore, job)?;
        let known = match index.shared.metastore.prepare(false, job) {
            Err(Error::NotFound(_)) => 0,
            prepared => prepared.and_then(|()| index.last_commit(job))?,
        };
        if known == 0 {
            return Err(Error::Metastore(format!(
                "the index at {location} is not in the metastore {}; pass the metastore= that it \
                 was created with or, if that is lost, call Index.rebuild()",
                index.shared.metastore
            )));
        }
        match index.write_log(index.catch_up_from(known, job)?, job) {
            // A reader need not be allowed to write.
            Ok(()) | Err(Error::Storage(_)) => Ok(index),
            Err(error) => Err(error),
        }
    }

    /// Fills a metastore from the index's log and its splits' footers.
    pub fn rebuild(location: &Location, metastore: Option<&str>, job: &Job) -> Result<Self> {
        let index = Self::find(location, metastore, job)?;
        if let Some(file) = index.shared.metastore.file().filter(|file| !file.exists()) {
            // They belong to the lost database, and processes may still have them open.
            for suffix in ["-wal", "-shm"] {
                let mut name = file.as_os_str().to_owned();
                name.push(suffix);
                Location::local(name).delete(job)?;
            }
        }
        index.shared.metastore.prepare(true, job)?;
        index.write_log(index.catch_up(job)?, job)?;
        Ok(index)
    }

    fn find(location: &Location, address: Option<&str>, job: &Job) -> Result<Self> {
        if location.local_path().is_some_and(|path| path.is_file()) {
            return Err(Error::NotFound(format!(
                "there is no index at {location}, which is a file; give the index's folder"
            )));
        }
        let metastore = Metastore::new(location, address)?;
        let uid =
            uid_at(location, address.is_none().then_some(&metastore), job)?.ok_or_else(|| {
                Error::NotFound(format!(
                    "there is no index at {location}; check the place, or create one"
                ))
            })?;
        Ok(Self::new(uid, location, metastore))
    }

    fn new(uid: String, location: &Location, metastore: Metastore) -> Self {
        Self {
            shared: Arc::new(SharedIndex {
                uid,
                location: location.clone(),
                metastore,
                cache: Mutex::new(None),
            }),
            owed_to: Vec::new(),
            skips_repeats: false,
        }
    }

    /// A ULID that stays the same however the index is moved, spelled or rebuilt.
    pub fn uid(&self) -> &str {
        &self.shared.uid
    }

    /// The index's folder.
    pub fn location(&self) -> &Location {
        &self.shared.location
    }

    /// The metastore's file or URL, without credentials.
    pub fn metastore_name(&self) -> String {
        self.shared.metastore.to_string()
    }

    /// Where a split's file is.
    pub fn split_location(&self, split_id: &str) -> Location {
        self.data().join(&file_name(split_id))
    }

    /// Closes idle connections to the metastore. The index stays usable.
    pub fn close(&self) {
        self.shared.metastore.disconnect();
    }

    /// The settings and columns as they are now.
    pub fn state(&self, job: &Job) -> Result<State> {
        self.peek(job, |transaction| transaction.state())
    }

    /// The settings as they are now.
    pub fn settings(&self, job: &Job) -> Result<Settings> {
        Ok(self.state(job)?.settings)
    }

    /// Changes the order of the splits written from now on, by open appenders too.
    pub fn set_schema(&self, schema: &SortSchema, job: &Job) -> Result<()> {
        self.commit(Operation::SetSchema, &[], job, |_, state, commit| {
            let changed = state.settings.schema.to_string() != schema.to_string();
            let settings = Settings {
                schema: schema.clone(),
                ..state.settings
            };
            if !state.columns.columns.is_empty() {
                let spec = state.columns.spec(schema, &state.columns.schema());
                let warnings = spec.bind(&state.columns.schema())?.warnings;
                // A name that no column has may still be a key in a map.
                if !state.columns.keys_overflowed {
                    warnings.into_iter().for_each(|warning| job.warn(warning));
                }
                settings.in_layout(crate::Table::new(state.columns.schema(), Vec::new()), None)?;
            }
            commit.settings = Some(settings);
            Ok(changed)
        })?;
        Ok(())
    }

    /// Every schema that the index has had, oldest first.
    pub fn schema_history(&self, job: &Job) -> Result<Vec<SchemaChange>> {
        let commits = self.peek(job, |t| {
            t.commits(0, [Operation::Create, Operation::SetSchema])
        })?;
        let changes = commits.into_iter().filter_map(|commit| {
            Some(SchemaChange {
                schema: commit.settings?.schema,
                commit: commit.number,
                time_ms: commit.time_ms,
            })
        });
        Ok(changes.collect())
    }

    fn data(&self) -> Location {
        self.location().join("data")
    }

    fn scratch(&self) -> Location {
        self.location().join("tmp")
    }

    fn last_commit(&self, job: &Job) -> Result<u64> {
        self.peek(job, |transaction| transaction.last_commit())
    }

    /// For reads whose statements need not see the same commit.
    fn peek<T>(&self, job: &Job, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Peek, job, work)
    }

    fn read<T>(&self, job: &Job, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Read, job, work)
    }

    fn write<T>(&self, job: &Job, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Write, job, work)
    }
}

/// The name of a split's file.
fn file_name(split_id: &str) -> String {
    format!("{split_id}.parquet")
}

/// The index at `location`: the one of its first log record or, should that be lost, the one in the
/// metastore `beside` it.
fn uid_at(location: &Location, beside: Option<&Metastore>, job: &Job) -> Result<Option<String>> {
    match (log::read_record(location, 1, job)?, beside) {
        (Some((_, first)), _) => Ok(Some(first.index_uid)),
        (None, Some(metastore)) => metastore.only_index(job),
        (None, None) => Ok(None),
    }
}
