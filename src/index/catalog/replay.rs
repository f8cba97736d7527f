//! Bringing a metastore up to the log, from a checkpoint where that saves reading.

use std::collections::{HashMap, HashSet};

use super::commit::{Commit, Operation};
use super::ledger::Ledger;
use super::log::{fetch_all, record_location};
use super::log_checkpoint::LogCheckpoint;
use crate::index::Index;
use crate::split::{self, SplitMetadata};
use crate::{Error, Job, Result};

/// A metastore that is no further behind reads the records. A checkpoint would have it read every
/// live split's footer again.
const MAX_RECORDS_TO_REPLAY: u64 = 500;
/// How often a replay starts over because gc may have taken files while it read them.
const MAX_RESTARTS: u32 = 5;

impl Index {
    /// Replays the log's records that the metastore lacks, and returns the last commit's number.
    pub(in crate::index) fn catch_up(&self, job: &Job) -> Result<u64> {
        let known = match self.last_commit(job) {
            // A cache may be cleared at any time.
            Err(Error::NotFound(_)) if self.shared.metastore.is_cache() => {
                self.shared.metastore.create_anew(job).map(|()| 0)
            }
            known => known,
        };
        self.catch_up_from(known?, job)
    }

    /// The same, where the metastore's last commit has just been seen to be `known`.
    pub(in crate::index) fn catch_up_from(&self, known: u64, job: &Job) -> Result<u64> {
        if known > 0 && !record_location(self.location(), known + 1).exists(job)? {
            return Ok(known);
        }
        match self.last_commit(job)? {
            // Another writer has merely committed in between.
            later if later > known => self.catch_up_from(later, job),
            _ => self.replay(known, job),
        }
    }

    fn replay(&self, known: u64, job: &Job) -> Result<u64> {
        if known > 0 {
            self.is_logged(known, job)?;
        }
        // The last record's writer may have died before it was durable. A reader need not be
        // allowed to make it so.
        let _ = self.location().join("log").sync_folder();
        let far = record_location(self.location(), known + MAX_RECORDS_TO_REPLAY);
        if known > 0 && !far.exists(job)? {
            match self.replay_after(known, None, MAX_RESTARTS, job) {
                // A checkpoint may stand in for a record that is lost.
                Err(Error::Corrupt(_)) => {}
                replayed => return replayed,
            }
        }
        let checkpoint = self.newest_log_checkpoint(known + 1.., job)?;
        self.replay_after(known, checkpoint, MAX_RESTARTS, job)
    }

    fn replay_after(
        &self,
        known: u64,
        checkpoint: Option<LogCheckpoint>,
        restarts_left: u32,
        job: &Job,
    ) -> Result<u64> {
        let state = checkpoint.as_ref().map(|checkpoint| &checkpoint.state);
        let after = state.map_or(known, |state| state.number);
        let last = self.logged_after(after, job)?.pop_last().unwrap_or(after);
        let records = self.read_records(&Vec::from_iter(after + 1..=last), job)?;
        let commits = || state.into_iter().chain(records.iter().map(|(_, c)| c));
        commits().try_for_each(check_not_lost)?;
        let mut ledger = Ledger::of(commits());
        if ledger.settings.is_none() {
            ledger.settings = Some(self.peek(job, |transaction| transaction.state())?.settings);
        }
        let added: HashSet<_> = commits().flat_map(|commit| &commit.added).collect();
        let mut needed = ledger.needed();
        needed.retain(|split_id| added.contains(split_id));
        let footers = self.footers_or_stand_ins(&needed, &ledger, job)?;
        let stand_ins = footers.iter().filter(|s| s.is_stand_in());
        if let [first, others @ ..] = &stand_ins.collect::<Vec<_>>()[..] {
            if restarts_left > 0 && record_location(self.location(), last + 1).exists(job)? {
                return self.replay_after(known, checkpoint, restarts_left - 1, job);
            }
            job.warn(format!(
                "the split {} and {} more cannot be read, so the index lacks their rows; put the \
                 files back if you can, and call repair()",
                self.split_location(&first.split_id),
                others.len()
            ));
        }
        let splits = by_id(&footers);
        self.shared.metastore.upgrade(job)?;
        self.write(job, |transaction| {
            let mut known = transaction.last_commit()?;
            if let Some(checkpoint) = checkpoint.as_ref().filter(|c| c.state.number > known) {
                transaction.reset(&checkpoint.state, &checkpoint.records, &splits)?;
                known = checkpoint.state.number;
            }
            for (record, commit) in records.iter().filter(|(_, commit)| commit.number > known) {
                transaction.apply(commit, record, &splits)?;
            }
            transaction.last_commit()
        })
    }

    /// The metadata in a split's file, unless that is missing or damaged.
    pub(in crate::index) fn footer(
        &self,
        split_id: &str,
        job: &Job,
    ) -> Result<Option<SplitMetadata>> {
        match split::read_metadata(&self.split_location(split_id), job) {
            Err(Error::NotFound(_) | Error::Corrupt(_) | Error::Data(_)) => Ok(None),
            read => Ok(Some(read?).filter(|split| split.split_id == split_id)),
        }
    }

    pub(in crate::index) fn footers_or_stand_ins(
        &self,
        split_ids: &[String],
        ledger: &Ledger,
        job: &Job,
    ) -> Result<Vec<SplitMetadata>> {
        fetch_all(split_ids, ("reading footers", "splits"), job, |split_id| {
            (self.footer(split_id, job)?).map_or_else(|| ledger.stand_in(split_id), Ok)
        })
    }
}

pub(in crate::index) fn by_id(splits: &[SplitMetadata]) -> HashMap<&str, &SplitMetadata> {
    splits.iter().map(|s| (s.split_id.as_str(), s)).collect()
}

/// No state can be worked out across a commit whose record was lost.
pub(in crate::index) fn check_not_lost(commit: &Commit) -> Result<()> {
    match commit.operation {
        Operation::Lost => Err(Error::Corrupt(format!(
            "the record of commit {} was lost, and no log checkpoint stands in for it; restore it \
             from a backup",
            commit.number
        ))),
        _ => Ok(()),
    }
}
