//! Log checkpoints: an index's whole state at one commit, which spares reading the records before it.
//!
//! A checkpoint is lines of JSON. The first is the one commit that would take an empty index to that
//! state. Then come the records that set settings, and the record of the checkpoint's own commit.

use super::commit::{Commit, to_json};
use super::log::{CHECKPOINT_INTERVAL, record_number};
use crate::index::Index;
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

/// Large checkpoints are rarer, so that each commit's share of their cost stays the same.
const MAX_BYTES_PER_COMMIT: u64 = 8 << 10;

pub(in crate::index) struct LogCheckpoint {
    pub state: Commit,
    pub records: Vec<(String, Commit)>,
}

fn folder(index: &Location) -> Location {
    index.join("log-checkpoints")
}

/// The commit number in a checkpoint's file name.
pub(in crate::index) fn checkpoint_number(name: &str) -> Option<u64> {
    record_number(name.strip_suffix('l')?)
}

impl Index {
    /// The checkpoints' numbers and files, oldest first.
    pub(in crate::index) fn log_checkpoints(&self, job: &Job) -> Result<Vec<(u64, Entry)>> {
        let files = folder(self.location()).list(job)?.into_iter();
        let numbered = files.filter_map(|file| Some((checkpoint_number(&file.name)?, file)));
        Ok(numbered.collect())
    }

    pub(in crate::index) fn read_log_checkpoint(
        &self,
        (number, file): &(u64, Entry),
        job: &Job,
    ) -> Result<LogCheckpoint> {
        let bytes = file.location.read(job)?;
        let parse = |line: &str| Ok((line.to_owned(), Commit::parse(line)?));
        let lines: Result<Vec<_>> = String::from_utf8_lossy(&bytes).lines().map(parse).collect();
        let mut records = lines.map_err(|error| error.context(&file.location))?;
        let is_own = |(_, c): &(String, Commit)| c.number == *number && c.index_uid == self.uid();
        match &records[..] {
            [state, .., last] if is_own(state) && is_own(last) => Ok(LogCheckpoint {
                state: records.remove(0).1,
                records,
            }),
            _ => Err(Error::Corrupt(format!(
                "{} is cut short, or is not this index's checkpoint {number}",
                file.location
            ))),
        }
    }

    /// The newest checkpoint of these commits that can be read. The log can stand in for any other.
    pub(in crate::index) fn newest_log_checkpoint(
        &self,
        numbers: impl std::ops::RangeBounds<u64>,
        job: &Job,
    ) -> Result<Option<LogCheckpoint>> {
        let listed = self.log_checkpoints(job)?;
        for found in listed.iter().rev().filter(|(n, _)| numbers.contains(n)) {
            match self.read_log_checkpoint(found, job) {
                Err(Error::Corrupt(_) | Error::NotFound(_)) => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }

    /// Writes a checkpoint if the newest is far enough behind commit `last`. Returns the number of
    /// the newest, or 0 if there is none.
    pub(in crate::index) fn checkpoint_log_if_due(&self, last: u64, job: &Job) -> Result<u64> {
        if last < CHECKPOINT_INTERVAL {
            return Ok(0);
        }
        let mut listed = self.log_checkpoints(job)?;
        let (newest, size) = listed.pop().map_or((0, 0), |(n, file)| (n, file.size));
        if last < newest + (CHECKPOINT_INTERVAL / 2).max(size / MAX_BYTES_PER_COMMIT) {
            return Ok(newest);
        }
        let written = match self.write_log_checkpoint(job) {
            // On a full disk, gc must go on to free some space.
            Err(Error::Storage(_)) => return Ok(newest),
            written => written?,
        };
        // The one before stays, for readers that have just listed it and in case of damage.
        (listed.iter()).try_for_each(|(_, file)| file.location.delete(job))?;
        Ok(written)
    }

    /// Writes a checkpoint of the last commit, and returns its number.
    pub(in crate::index) fn write_log_checkpoint(&self, job: &Job) -> Result<u64> {
        let (ledger, records) = self.read(job, |transaction| {
            let ledger = transaction.ledger()?;
            let mut records = transaction.records_with_settings()?;
            records.extend(transaction.records(ledger.number..=ledger.number)?);
            Ok((ledger, records))
        })?;
        self.write_log(ledger.number, job)?;
        let mut text = to_json(&ledger.as_commit(self.uid()))? + "\n";
        text.extend(records.into_values().map(|record| record + "\n"));
        let file = folder(self.location()).join(&format!("{:020}.jsonl", ledger.number));
        match file.put_new(&self.scratch(), text.into(), job) {
            Ok(()) | Err(Error::AlreadyExists(_)) => Ok(ledger.number),
            Err(error) => Err(error),
        }
    }
}
