//! Dropping old windows.

use super::tombstones::Tombstone;
use crate::core::time::Time;
use crate::index::catalog::commit::{Operation, from_json};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::ids_of;
use crate::index::catalog::window::{self, NANOS_PER_SEC};
use crate::index::{Index, State};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Job, Result};

impl Index {
    /// Drops the windows that end no later than `before`, and returns their splits. Without
    /// windows, it drops the splits that lie wholly before it. Rows without a time never expire.
    /// It also returns the number of its commit, if it made one.
    pub fn expire(
        &self,
        before: Time,
        dry_run: bool,
        job: &Job,
    ) -> Result<(Vec<SplitMetadata>, Option<u64>)> {
        let before = before.certain_nanos("before")?;
        let find = |transaction: &mut Transaction, state: State| {
            let mut expired = Vec::new();
            let query = Query {
                end: Some(Time::Nanos(before)),
                ..Query::default()
            };
            state.columns.bind(&query, job)?;
            let window_nanos = state
                .settings
                .window_secs
                .map(|secs| i128::from(secs) * NANOS_PER_SEC);
            let before = before - window_nanos.map_or(0, |length| before.rem_euclid(length));
            for text in transaction.live_splits_in(&(i64::MIN..=window::floor_secs(before)))? {
                let split: SplitMetadata = from_json(&text)?;
                if split
                    .time_range_nanos()
                    .is_some_and(|(_, max)| max < before)
                    && !window::has_null_times(&split)
                {
                    expired.push(self.with_path(split));
                }
            }
            Ok(expired)
        };
        if dry_run {
            let expired = self.read(job, |t| t.state().and_then(|state| find(t, state)))?;
            return Ok((expired, None));
        }
        let (mut expired, mut number) = (Vec::new(), 0);
        let is_made = self.commit(Operation::Expire, &[], job, |transaction, state, commit| {
            // Without windows, a split that stays may reach into the same time.
            let is_total = state.settings.window_secs.is_some();
            (expired, number) = (find(transaction, state)?, commit.number);
            commit.removed = ids_of(&expired);
            if let Some(mut tombstone) = Tombstone::of_splits(&expired) {
                tombstone.is_total = is_total;
                tombstone.record(transaction, commit)?;
            }
            Ok(!expired.is_empty())
        })?;
        Ok((expired, is_made.then_some(number)))
    }
}
