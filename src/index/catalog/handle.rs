//! A handle on an index: where its files are, and transactions on its metastore.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::footers::Footers;
use super::metastore::{Access, Metastore, Transaction};
use super::settings::{Settings, State};
use crate::split::SplitMetadata;
use crate::storage::Location;
use crate::{Job, Result};

/// A handle on an index, for any thread or forked child. Clones share their connections.
#[derive(Clone)]
pub struct Index {
    pub(in crate::index) shared: Arc<SharedIndex>,
    pub(in crate::index) owed_to: Vec<String>,
    pub(in crate::index) skips_repeats: bool,
}

pub(in crate::index) struct SharedIndex {
    uid: String,
    location: Location,
    pub(in crate::index) metastore: Metastore,
    pub(in crate::index) cache: Mutex<Option<CachedSplits>>,
    pub(in crate::index) footers: Mutex<Footers>,
    /// The splits of commits that may or may not be in the log. Only gc can delete them safely.
    pub(in crate::index) in_doubt: Mutex<HashSet<String>>,
    /// The version that this handle last added to the Delta view, or 0.
    pub(in crate::index) last_in_view: AtomicU64,
}

/// The parsed splits of the last snapshot. Later ones fetch only what changed.
#[derive(Clone)]
pub(in crate::index) struct CachedSplits {
    pub commit: u64,
    /// The time range that they were fetched for, if they are not all there are.
    pub secs: Option<RangeInclusive<i64>>,
    pub splits: Arc<Vec<Arc<SplitMetadata>>>,
}

impl Index {
    pub(in crate::index) fn new(uid: String, location: &Location, metastore: Metastore) -> Self {
        Self {
            shared: Arc::new(SharedIndex {
                uid,
                location: location.clone(),
                metastore,
                cache: Mutex::new(None),
                footers: Mutex::default(),
                in_doubt: Mutex::default(),
                last_in_view: AtomicU64::new(0),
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
        let stored = || self.peek(job, |transaction| transaction.state());
        match stored() {
            Ok(state) if self.catch_up_from(state.last_commit, job)? == state.last_commit => {
                Ok(state)
            }
            Ok(_) => stored(),
            Err(_) => self.catch_up(job).and_then(|_| stored()),
        }
    }

    /// The settings as they are now.
    pub fn settings(&self, job: &Job) -> Result<Settings> {
        Ok(self.state(job)?.settings)
    }

    pub(in crate::index) fn data(&self) -> Location {
        self.location().join("data")
    }

    pub(in crate::index) fn scratch(&self) -> Location {
        self.location().join("tmp")
    }

    pub(in crate::index) fn last_commit(&self, job: &Job) -> Result<u64> {
        self.peek(job, |transaction| transaction.last_commit())
    }

    /// For reads whose statements need not see the same commit.
    pub(in crate::index) fn peek<T>(
        &self,
        job: &Job,
        work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Peek, job, work)
    }

    /// The same, after the metastore has caught up with the log.
    pub(in crate::index) fn peek_caught_up<T>(
        &self,
        job: &Job,
        work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.catch_up(job)?;
        self.peek(job, work)
    }

    pub(in crate::index) fn read<T>(
        &self,
        job: &Job,
        work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Read, job, work)
    }

    pub(in crate::index) fn write<T>(
        &self,
        job: &Job,
        work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.shared
            .metastore
            .transact(self.uid(), Access::Write, job, work)
    }
}

/// The name of a split's file.
pub(in crate::index) fn file_name(split_id: &str) -> String {
    format!("{split_id}.parquet")
}
