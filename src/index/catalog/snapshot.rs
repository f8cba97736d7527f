//! The live splits at one commit, and planning a query from their metadata alone.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use rayon::prelude::*;

use super::commit::from_json;
use super::handle::CachedSplits;
use super::window::{floor_secs, start_secs};
use crate::core::time::Time;
use crate::index::{Index, State};
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query};
use crate::storage::Location;
use crate::{Error, Job, Result};

/// Fewer splits than this are not worth a hand-over to the thread pool.
const MIN_PARALLEL_SPLITS: usize = 256;

/// An index at one commit.
pub struct Snapshot {
    /// Its settings and columns.
    pub state: State,
    /// The query, as each of its splits must be read with.
    pub query: Query,
    /// The live splits that the query cannot rule out, oldest commit first.
    pub splits: Vec<Arc<SplitMetadata>>,
}

impl Snapshot {
    /// The splits of each window, oldest window first.
    pub fn by_window(&self) -> impl Iterator<Item = Vec<&SplitMetadata>> {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for split in &self.splits {
            let start = start_secs(split, self.state.settings.window_secs);
            windows.entry(start).or_default().push(&**split);
        }
        windows.into_values()
    }
}

/// Maps `items` in order, in the thread pool if they are many.
fn map_all<T: Sync, U: Send>(
    items: &[T],
    job: &Job,
    map: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    match items.len() < MIN_PARALLEL_SPLITS {
        true => items.iter().map(map).collect(),
        false => job.parallel(|| {
            items
                .par_iter()
                .map(|item| job.check().and_then(|()| map(item)))
                .collect()
        }),
    }
}

impl Index {
    /// The splits that may hold rows of `query`, by time, bounds and regexes. No file is opened.
    pub fn snapshot(&self, query: &Query, job: &Job) -> Result<Snapshot> {
        let (state, live) = self.live_splits(query, job)?;
        let query = state.columns.bind(query, job)?;
        let kept = map_all(&live, job, |split| {
            Ok(query.skips(split).is_none().then(|| split.clone()))
        })?;
        Ok(Snapshot {
            state,
            query,
            splits: kept.into_iter().flatten().collect(),
        })
    }

    /// The live splits, or at least those in the query's time range.
    fn live_splits(
        &self,
        query: &Query,
        job: &Job,
    ) -> Result<(State, Arc<Vec<Arc<SplitMetadata>>>)> {
        // The cache is never waited for, since a thread that held it during a fork would hold it
        // for good in the child.
        let cached = self.shared.cache.try_lock().and_then(|cache| cache.clone());
        if let Some(cached) = &cached {
            let state = self.state(job)?;
            let wanted = secs_of(query, &state);
            if cached.commit == state.last_commit && covers(cached.secs.as_ref(), wanted.as_ref()) {
                return Ok((state, cached.splits.clone()));
            }
        } else {
            self.catch_up(job)?;
        }
        let (state, base, secs, added, removed) = self.read(job, |transaction| {
            let state = transaction.state()?;
            let wanted = secs_of(query, &state);
            let usable = cached.clone().filter(|cached| {
                cached.commit <= state.last_commit && covers(cached.secs.as_ref(), wanted.as_ref())
            });
            let usable = match usable {
                Some(cached) if transaction.tells_all(cached.commit, state.last_commit)? => {
                    Some(cached)
                }
                _ => None,
            };
            let Some(CachedSplits {
                commit,
                secs,
                splits,
            }) = usable
            else {
                // The first query fetches only its own time range, since it may be the only one. A
                // query for another range suggests that more will follow, so it fetches all splits.
                let secs = wanted.filter(|_| cached.is_none());
                let all = match &secs {
                    Some(secs) => transaction.live_splits_in(secs)?,
                    None => transaction.live_splits(0)?,
                };
                return Ok((state, Arc::default(), secs, all, HashSet::new()));
            };
            let added = transaction.live_splits(commit)?;
            let removed = transaction.removed_since(commit)?;
            Ok((state, splits, secs, added, removed))
        })?;
        let mut splits = base;
        if !added.is_empty() || !removed.is_empty() {
            let parse = |text: &String| Ok(Arc::new(self.with_path(from_json(text)?)));
            let kept = splits
                .iter()
                .filter(|split| removed.is_empty() || !removed.contains(&split.split_id));
            splits = Arc::new(kept.cloned().chain(map_all(&added, job, parse)?).collect());
        }
        if let Some(mut cache) = self.shared.cache.try_lock() {
            *cache = Some(CachedSplits {
                commit: state.last_commit,
                secs,
                splits: splits.clone(),
            });
        }
        Ok((state, splits))
    }

    /// The earliest time of any row, in nanoseconds since 1970.
    pub fn start_time(&self, job: &Job) -> Result<Option<i128>> {
        Ok(self.time_range(job)?.map(|(earliest, _)| earliest))
    }

    /// The earliest and the latest time of any row, in nanoseconds since 1970.
    pub fn time_range(&self, job: &Job) -> Result<Option<(i128, i128)>> {
        let (_, live) = self.live_splits(&Query::default(), job)?;
        let ranges = live.iter().filter_map(|split| split.time_range_nanos());
        Ok(ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
    }

    pub(in crate::index) fn with_path(&self, mut split: SplitMetadata) -> SplitMetadata {
        split.path = self.split_location(&split.split_id).to_string();
        split
    }

    pub(in crate::index) fn open_split(
        &self,
        split: &SplitMetadata,
        job: &Job,
    ) -> Result<ParquetFile> {
        self.with_split_file(split, |location| {
            let object = location.open_sized(split.size_bytes, job)?;
            ParquetFile::from_object(object, location.to_string())
        })
    }

    /// Opens a split for a query, which needs no more of its metadata than the metastore has.
    pub(in crate::index) fn open_for_query(
        &self,
        split: &Arc<SplitMetadata>,
        job: &Job,
    ) -> Result<ParquetFile> {
        let footer = self.shared.footers.lock().get(&split.split_id);
        let is_new = footer.is_none();
        let file = self.with_split_file(split, |location| {
            ParquetFile::of_known_split(location.open_sized(split.size_bytes, job)?, split, footer)
        })?;
        if is_new && file.size_bytes() == split.size_bytes {
            (self.shared.footers.lock()).keep(&split.split_id, &file);
        }
        Ok(file)
    }

    /// Reads a split into memory, so that no file stays open for it.
    pub(in crate::index) fn fetch_split(
        &self,
        split: &SplitMetadata,
        job: &Job,
    ) -> Result<ParquetFile> {
        self.with_split_file(split, |location| {
            ParquetFile::from_bytes(location.read(job)?, location.to_string())
        })
    }

    fn with_split_file(
        &self,
        split: &SplitMetadata,
        open: impl FnOnce(&Location) -> Result<ParquetFile>,
    ) -> Result<ParquetFile> {
        let location = self.split_location(&split.split_id);
        match open(&location) {
            Ok(_) if split.is_stand_in() => Err(Error::Corrupt(format!(
                "the split {location} could not be read when the metastore was filled; call repair()"
            ))),
            Err(Error::NotFound(_)) => Err(Error::NotFound(format!(
                "the split {location} is gone: it was deleted by hand, or by gc after this read \
                 began; read again, and give gc a grace period longer than any read, or \
                 call repair() if the split is lost"
            ))),
            file => file,
        }
    }
}

fn secs_of(query: &Query, state: &State) -> Option<RangeInclusive<i64>> {
    let unit = state
        .columns
        .time
        .as_ref()
        .filter(|_| query.has_time_range())?
        .unit;
    let secs = |time: Option<Time>, open| time.map_or(open, |time| floor_secs(time.nanos(unit)));
    Some(secs(query.start, i64::MIN)..=secs(query.end, i64::MAX))
}

fn covers(held: Option<&RangeInclusive<i64>>, wanted: Option<&RangeInclusive<i64>>) -> bool {
    held.is_none_or(|held| {
        wanted.is_some_and(|w| held.start() <= w.start() && w.end() <= held.end())
    })
}
