//! What one run fetches from a server: the time that is missing, and recent time once more.
//!
//! Samples reach a server late, so a slice is fetched again until that has happened three hours
//! after its end. Such a fetch also takes in the missing time that follows, up to the next cut, so
//! that frequent runs leave no more slices than rare ones. Only the samples that the index lacks
//! are stored.
//!
//! The index cannot tell that for rows which it has under other labels, or has lost on purpose
//! without a record of their series. A first fetch then leaves out all that other selectors have
//! fetched from the same server.

use std::collections::BTreeMap;

use serde_json::Value;

use super::change::row_options;
use super::loaded_files::{forget, losses};
use super::task::{SliceLoad, SliceRecord, Swap};
use crate::core::time::TimeUnit;
use crate::index::{Again, Index, NewOnly, OtherValue, SourceId};
use crate::model::names;
use crate::prometheus::read::{RemoteRead, Slice, StoredSlice};
use crate::source::ReadingOptions;
use crate::source::block_overlap::is_replica_label;
use crate::{Job, Result};

/// Prometheus takes late samples until their time leaves its head, which holds up to three hours.
const LATE_MS: i64 = 3 * 3_600_000;

pub(super) type Stored = (StoredSlice, SliceRecord);

/// Why a stored slice is fetched again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refetch {
    /// For the samples that came late, if any may have.
    IfRecent,
    /// For the samples that the index lacks, however old.
    Missing,
    /// In place of its rows, less those that were deleted.
    Mend,
    /// In place of its rows.
    Replace,
}

impl ReadingOptions {
    /// Whether they may give several series the same labels, as dropping a replica label does.
    fn joins_series(&self) -> bool {
        !(self.drop.is_empty() && self.rename.is_empty())
    }

    /// How a first load of samples that are read with them is compared with an index.
    pub(super) fn new_only(&self) -> NewOnly {
        let only_replicas = self.rename.is_empty() && self.drop.iter().all(|n| is_replica_label(n));
        // A column of floats is no label.
        let loses_detail = self.time_resolution == Some(TimeUnit::Second)
            || self.types.keys().any(|name| name != names::VALUE);
        let other_value = match self.joins_series() {
            _ if !only_replicas || loses_detail => OtherValue::Sample,
            true => OtherValue::Replica,
            false => OtherValue::Conflict,
        };
        NewOnly {
            may_repeat: self.joins_series(),
            other_value,
            ..NewOnly::default()
        }
    }
}

pub(super) struct TopUp<'a> {
    pub remote: &'a RemoteRead,
    /// The slices of this server and account, under any selectors.
    pub stored: &'a [Stored],
    pub checkpoints: &'a BTreeMap<String, Value>,
    pub reading: &'a ReadingOptions,
    pub token: &'a str,
    pub index: Option<&'a Index>,
}

impl TopUp<'_> {
    /// The loads for the slices that may be fetched `again`, and for those that are `missing`.
    pub fn loads(
        &self,
        again: Vec<(&Stored, Refetch)>,
        missing: Vec<Slice>,
        job: &Job,
    ) -> Result<Vec<SliceLoad>> {
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let state = self.index.map(|index| index.state(job)).transpose()?;
        let commit = state.map_or(0, |state| state.last_commit);
        // A run that goes on where the last one ended looks back from there, whatever the clock
        // says.
        let ends = (self.stored.iter()).map(|(own, _)| (own.has_same_selectors, own.slice.end_ms));
        let stored_end = ends.max().map(|(_, end_ms)| end_ms);
        let resumed_ms = stored_end.filter(|end| missing.last().is_some_and(|s| s.end_ms > *end));
        let is_recent = |(own, record): &Stored| {
            let looked_ms = record.fetched_ms.unwrap_or(now_ms);
            own.slice.end_ms > looked_ms.min(resumed_ms.unwrap_or(now_ms)) - LATE_MS
        };
        let first = SliceRecord {
            options: Some(row_options(self.reading)),
            token: self.token.to_owned(),
            fetched_ms: Some(now_ms),
            first_commit: commit,
            since_commit: commit,
            ..SliceRecord::default()
        };
        let mut missing: BTreeMap<_, _> = missing.iter().map(|s| (s.start_ms, *s)).collect();
        let mut loads = Vec::new();
        for (stored, why) in again {
            if why != Refetch::IfRecent || is_recent(stored) {
                loads.push(self.load_again(stored, why, &first, &mut missing));
            }
        }
        let first_load = |slice| self.load(self.remote.slice_key(&slice), slice, first.clone());
        loads.extend(missing.into_values().map(first_load));

        // Two servers' equal series are told apart, unless options are given to make them one.
        let other_servers = !self.reading.joins_series();
        let strangers = (self.remote).strangers_slices(self.checkpoints, other_servers)?;
        for load in &mut loads {
            let apart = strangers.iter().filter(|(_, s)| s.overlaps(&load.slice));
            (load.new_only.ignored).extend(apart.map(|(key, _)| SourceId::of(key)));
            self.heed_other_selectors(load, is_recent, job)?;
        }
        Ok(loads)
    }

    fn load(&self, key: String, slice: Slice, record: SliceRecord) -> SliceLoad {
        SliceLoad {
            remote: self.remote.clone(),
            slice,
            key,
            record,
            new_only: self.reading.new_only(),
            mends: false,
            swap: Swap::default(),
        }
    }

    fn load_again(
        &self,
        (own, old): &Stored,
        why: Refetch,
        first: &SliceRecord,
        missing: &mut BTreeMap<i64, Slice>,
    ) -> SliceLoad {
        let (mut slice, mut record) = (own.slice, first.clone());
        (record.rows, record.samples) = (old.rows, old.samples);
        record.first_commit = old.first_commit;
        if old.options.is_none() && old.rows > 0 {
            record.options = None;
        } else if slice.end_ms < self.remote.next_cut(slice.start_ms)
            && let Some(next) = missing.remove(&slice.end_ms)
        {
            slice.end_ms = next.end_ms;
        }
        record.end_ms = Some(slice.end_ms);
        let mut load = self.load(own.key.clone(), slice, record);
        let replaces = matches!(why, Refetch::Mend | Refetch::Replace);
        load.mends = why == Refetch::Mend;
        if replaces {
            (load.swap.dropped).extend((old.rows > 0).then(|| SourceId::of(&own.key)));
            let lost = losses(&own.key, self.checkpoints);
            load.swap.notes = lost.into_iter().map(forget).collect();
        }
        if why != Refetch::Replace {
            load.record.since_commit = old.since_commit;
        }
        load.new_only.again = Some(Again {
            since_commit: load.record.since_commit,
            before_ms: own.slice.end_ms,
            replaces,
        });
        load
    }

    /// Leaves out what other selectors have fetched, where the index would not know it again.
    fn heed_other_selectors(
        &self,
        load: &mut SliceLoad,
        is_recent: impl Fn(&Stored) -> bool,
        job: &Job,
    ) -> Result<()> {
        let slice = load.slice;
        let new_from_ms = (load.new_only.again).map_or(slice.start_ms, |again| again.before_ms);
        let mut in_new_time = Vec::new();
        for stored @ (other, record) in self.stored {
            // Release 0.2.0 found nothing for a regex on an external label, though there were
            // samples.
            let is_doubtful = record.options.is_none() && record.rows == 0;
            if other.has_same_selectors || is_doubtful || !other.slice.overlaps(&slice) {
                continue;
            }
            let [options, own] = [record, &load.record].map(|r| r.options.clone());
            let has_other_labels = options.unwrap_or_default() != own.unwrap_or_default();
            if has_other_labels && record.first_commit <= load.record.first_commit {
                load.remote.leave_out(other, slice.start_ms);
            } else if other.slice.end_ms > new_from_ms && slice.end_ms > new_from_ms {
                in_new_time.push((other, has_other_labels || !is_recent(stored)));
                load.record.since_commit = load.record.since_commit.min(record.since_commit);
            }
        }
        let Some(index) = self.index.filter(|_| !in_new_time.is_empty()) else {
            in_new_time
                .into_iter()
                .for_each(|(other, _)| load.remote.leave_out(other, new_from_ms));
            return Ok(());
        };
        let since_commit = load.record.since_commit;
        let replaces = load.new_only.again.is_some_and(|again| again.replaces);
        let nanos = [new_from_ms, slice.end_ms].map(|t| TimeUnit::Millisecond.to_nanos(t));
        let is_unsure = index.has_removed(since_commit, nanos[0]..nanos[1], !replaces, job)?;
        for (other, is_left_out) in in_new_time {
            if is_left_out || is_unsure {
                load.remote.leave_out(other, new_from_ms);
            } else if !replaces {
                let before_ms = (load.new_only.again).map_or(new_from_ms, |own| own.before_ms);
                load.new_only.again = Some(Again {
                    since_commit,
                    before_ms: before_ms.max(other.slice.end_ms),
                    replaces,
                });
            }
        }
        Ok(())
    }
}
