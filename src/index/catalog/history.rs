//! The list of an index's commits.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde::Serialize;

use super::commit::{Commit, Operation};
use super::handle::file_name;
use crate::index::Index;
use crate::{Job, Result};

/// An entry of an index's history.
#[derive(Clone, Debug, Serialize)]
pub struct CommitSummary {
    /// Counts from 1.
    pub number: u64,
    /// When it was made, in milliseconds since 1970.
    pub time_ms: i64,
    /// What made it.
    pub operation: &'static str,
    /// The rows that it brought. Release 0.2.0 did not record this.
    pub rows_added: Option<u64>,
    /// The rows that it took out.
    pub rows_removed: Option<u64>,
    /// The splits that it made live.
    pub splits_added: usize,
    /// The splits that it replaced or dropped.
    pub splits_removed: usize,
    /// For a restore, the commit that it went back to.
    pub restored: Option<u64>,
    /// Whether the files of all splits that were live after it are still there.
    pub restorable: bool,
}

impl CommitSummary {
    pub(in crate::index) fn new(commit: &Commit, restorable: bool) -> Self {
        Self {
            number: commit.number,
            time_ms: commit.time_ms,
            operation: commit.operation.name(),
            rows_added: commit.rows_added,
            rows_removed: commit.rows_removed,
            splits_added: commit.added.len(),
            splits_removed: commit.removed.len(),
            restored: commit.restored,
            restorable,
        }
    }
}

impl Index {
    /// Every commit, or the last `limit` of them, oldest first.
    pub fn history(&self, limit: Option<u64>, job: &Job) -> Result<Vec<CommitSummary>> {
        self.catch_up(job)?;
        let (last, live) = self.read(job, |transaction| {
            Ok((transaction.last_commit()?, transaction.live_split_ids()?))
        })?;
        let first = limit.map_or(0, |limit| last.saturating_sub(limit)) + 1;
        let commits = self.commits(first..=last, job)?;
        let files = self.data().list(job)?;
        let present: HashSet<_> = files.into_iter().map(|file| file.name).collect();
        let is_gone = |split_id: &&String| !present.contains(&file_name(split_id));
        // Going back in time, these are the live splits that have no file today.
        let mut gone: HashSet<_> = live.iter().filter(is_gone).collect();
        let (mut summaries, mut is_known) = (Vec::new(), true);
        for commit in commits.iter().rev() {
            is_known &= commit.operation != Operation::Lost;
            summaries.push(CommitSummary::new(commit, is_known && gone.is_empty()));
            gone.extend(commit.removed.iter().filter(is_gone));
            for split_id in &commit.added {
                gone.remove(split_id);
            }
        }
        summaries.reverse();
        Ok(summaries)
    }

    /// These commits. A metastore that was filled from a checkpoint leaves older ones to the log.
    pub(in crate::index) fn commits(
        &self,
        numbers: RangeInclusive<u64>,
        job: &Job,
    ) -> Result<Vec<Commit>> {
        let stored = self.peek(job, |transaction| transaction.records(numbers.clone()))?;
        let others: Vec<_> = numbers.filter(|n| !stored.contains_key(n)).collect();
        let logged = self.read_records(&others, job)?.into_iter();
        let stored = stored.values().map(|record| Commit::parse(record));
        let mut commits: Vec<_> =
            (logged.map(|(_, c)| Ok(c)).chain(stored)).collect::<Result<_>>()?;
        commits.sort_by_key(|commit| commit.number);
        Ok(commits)
    }
}
