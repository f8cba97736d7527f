//! Committing, and the copy of every commit under `log/`.
//!
//! A commit happens in the metastore and is acknowledged once it is in the log too. Records are
//! written in order, so the log is always a prefix of the history. Where it is ahead, the
//! metastore has lost commits, and takes them back.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::commit::{Commit, Operation, to_json};
use super::metastore::Transaction;
use crate::index::{DeliveryState, Index, State};
use crate::split::{self, SplitMetadata};
use crate::storage::Location;
use crate::{Error, Job, Result};

/// How many records a replay fetches at once.
const MAX_RECORDS_AT_ONCE: u64 = 256;

pub(in crate::index) fn record_location(index: &Location, number: u64) -> Location {
    index.join(&format!("log/{number:020}.json"))
}

/// A record's text and content, if it exists.
pub(in crate::index) fn read_record(
    index: &Location,
    number: u64,
    job: &Job,
) -> Result<Option<(String, Commit)>> {
    let location = record_location(index, number);
    let text = match location.read(job) {
        Err(Error::NotFound(_)) => return Ok(None),
        bytes => String::from_utf8_lossy(&bytes?).into_owned(),
    };
    let commit = Commit::parse(&text).map_err(|error| error.context(&location))?;
    if commit.number != number {
        return Err(Error::Corrupt(format!(
            "{location} holds commit {}",
            commit.number
        )));
    }
    Ok(Some((text, commit)))
}

impl Index {
    /// Commits what `decide` fills in, or nothing if it returns false. It sees the latest state,
    /// and no other writer comes between. `splits` describes those that it adds.
    pub(in crate::index) fn commit(
        &self,
        operation: Operation,
        splits: &[SplitMetadata],
        job: &Job,
        mut decide: impl FnMut(&mut Transaction, State, &mut Commit) -> Result<bool>,
    ) -> Result<bool> {
        self.catch_up(job)?;
        self.shared.metastore.upgrade(job)?;
        job.check()?;
        let by_id = splits.iter().map(|s| (s.split_id.as_str(), s)).collect();
        // The number and record of an attempt whose outcome a lost connection may have hidden.
        let mut sent: Option<(u64, String)> = None;
        // From here on Ctrl-C would only leave the caller unsure of the outcome.
        let steady = Job::new(None);
        let outcome = self.write(job, |transaction| {
            if let Some((number, record)) = &sent
                && transaction.record(*number)?.as_ref() == Some(record)
            {
                return Ok(*number);
            }
            sent = None;
            let state = transaction.state()?;
            let mut commit = Commit::new(self.uid(), state.last_commit + 1, operation);
            let before = state.columns.clone();
            if !decide(transaction, state, &mut commit)? {
                return Ok(commit.number - 1);
            }
            let change = (&before, commit.columns.as_ref().unwrap_or(&before));
            self.check_widening(transaction, change, splits, job)?;
            count_rows(transaction, &mut commit, &by_id)?;
            let record = to_json(&commit)?;
            transaction.apply(&commit, &record, &by_id)?;
            sent = Some((commit.number, record));
            Ok(commit.number)
        });
        let last = outcome.map_err(|error| match sent.is_some() && error.is_transient() {
            true => {
                error.context("the commit may have been stored, so repeat it only under a batch_id")
            }
            false => error,
        })?;
        let Some((_, record)) = sent else {
            // The answer rests on earlier commits, which must be as durable as a new one.
            return self.write_log(last, &steady).map(|()| false);
        };
        let logged = self.write_log(last - 1, &steady);
        let logged = logged.and_then(|()| self.write_record(last, record, &steady));
        logged.map(|()| true).map_err(|error| {
            error.context(format!(
                "commit {last} is stored, but its log record is left to the next writer"
            ))
        })
    }

    /// Writes the records up to `last` that the log lacks at its end.
    pub(in crate::index) fn write_log(&self, last: u64, job: &Job) -> Result<()> {
        let mut logged = last;
        while logged > 0 && !self.is_logged(logged, job)? {
            logged -= 1;
        }
        (logged + 1..=last).try_for_each(|number| self.copy_to_log(number, job))
    }

    fn is_logged(&self, number: u64, job: &Job) -> Result<bool> {
        let location = record_location(self.location(), number);
        match location.read(job) {
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
            Ok(logged) if logged == self.record(number, job)?.as_bytes() => Ok(true),
            Ok(_) => Err(Error::Conflict(format!(
                "{location} differs from commit {number} in the metastore {}: the file was \
                 changed, or two metastores wrote to this index; rebuild it into a new metastore",
                self.shared.metastore
            ))),
        }
    }

    fn record(&self, number: u64, job: &Job) -> Result<String> {
        self.peek(job, |transaction| transaction.record(number))?
            .ok_or_else(|| Error::Corrupt(format!("the metastore lacks commit {number}")))
    }

    pub(in crate::index) fn copy_to_log(&self, number: u64, job: &Job) -> Result<()> {
        self.write_record(number, self.record(number, job)?, job)
    }

    pub(in crate::index) fn write_record(
        &self,
        number: u64,
        record: String,
        job: &Job,
    ) -> Result<()> {
        let location = record_location(self.location(), number);
        match location.put_new(&self.scratch(), record.into(), job) {
            // Another process may have written it meanwhile, but perhaps not synced it yet.
            Err(_) if self.is_logged(number, job)? => self.location().join("log").sync_folder(),
            outcome => outcome,
        }
    }

    /// Replays the log's records that the metastore lacks, and returns the last commit's number.
    pub(in crate::index) fn catch_up(&self, job: &Job) -> Result<u64> {
        self.catch_up_from(self.last_commit(job)?, job)
    }

    /// The same, where the metastore's last commit has just been seen to be `known`.
    pub(in crate::index) fn catch_up_from(&self, known: u64, job: &Job) -> Result<u64> {
        if !record_location(self.location(), known + 1).exists(job)? {
            return Ok(known);
        }
        match self.last_commit(job)? {
            // Another writer has merely committed in between.
            later if later > known => Ok(later),
            _ => self.replay(known, job),
        }
    }

    fn replay(&self, known: u64, job: &Job) -> Result<u64> {
        if known > 0 {
            self.is_logged(known, job)?;
        }
        let records = self.read_log_after(known, job)?;
        self.shared.metastore.upgrade(job)?;
        let needed = needed_splits(records.iter().map(|(_, commit)| commit));
        let mut footers = Vec::new();
        for ids in needed.chunks(MAX_RECORDS_AT_ONCE as usize) {
            job.progress(
                "reading footers",
                "splits",
                footers.len() as u64,
                Some(needed.len() as u64),
            );
            let read = |id: &&str| split::read_metadata(&self.split_location(id), job);
            let read: Result<Vec<_>> = job.parallel(|| ids.par_iter().map(read).collect());
            footers.extend(
                read.map_err(|error| error.context("the log lists a split that cannot be read"))?,
            );
        }
        let splits: HashMap<_, _> = needed.iter().copied().zip(&footers).collect();
        self.write(job, |transaction| {
            let known = transaction.last_commit()?;
            for (record, commit) in records.iter().filter(|(_, commit)| commit.number > known) {
                transaction.apply(commit, record, &splits)?;
            }
            transaction.last_commit()
        })
    }

    fn read_log_after(&self, known: u64, job: &Job) -> Result<Vec<(String, Commit)>> {
        let last = self.logged_numbers(job)?.into_iter().max().unwrap_or(0);
        let mut records = Vec::new();
        for first in (known + 1..=last).step_by(MAX_RECORDS_AT_ONCE as usize) {
            job.progress(
                "reading the log",
                "commits",
                first - known,
                Some(last - known),
            );
            let numbers = first..(last + 1).min(first + MAX_RECORDS_AT_ONCE);
            let read = |number| match read_record(self.location(), number, job)? {
                Some(record) if record.1.index_uid == self.uid() => Ok(record),
                _ => Err(Error::Corrupt(format!(
                    "{} is missing or belongs to another index, and the log cannot be replayed \
                     without it; restore it from a backup",
                    record_location(self.location(), number)
                ))),
            };
            let read: Vec<_> = job.parallel(|| numbers.into_par_iter().map(read).collect())?;
            records.extend(read);
        }
        Ok(records)
    }

    /// The commits that the log has a record of.
    pub(in crate::index) fn logged_numbers(&self, job: &Job) -> Result<HashSet<u64>> {
        let entries = self.location().join("log").list(job)?;
        let numbers = entries
            .iter()
            .filter_map(|entry| record_number(&entry.name));
        Ok(numbers.collect())
    }
}

/// Fills in a commit's counts of rows. It fails if a split that the commit removes is not live.
fn count_rows(
    transaction: &mut Transaction,
    commit: &mut Commit,
    splits: &HashMap<&str, &SplitMetadata>,
) -> Result<()> {
    let added = commit.added.iter().filter_map(|id| splits.get(id.as_str()));
    let (in_added, mut in_removed) = (added.map(|split| split.num_rows).sum(), 0);
    for split_id in &commit.removed {
        in_removed += transaction.live_rows(split_id)?.ok_or_else(|| {
            Error::Conflict(format!(
                "another commit has just removed split {split_id}; nothing was changed, so try again"
            ))
        })?;
    }
    commit.count_rows(in_added, in_removed);
    Ok(())
}

/// The commit number in a record's file name.
pub(in crate::index) fn record_number(name: &str) -> Option<u64> {
    name.strip_suffix(".json")
        .filter(|digits| digits.len() == 20)?
        .parse()
        .ok()
}

/// The splits that these commits add and leave live or owed. The others' files may be gone.
fn needed_splits<'a>(commits: impl Iterator<Item = &'a Commit>) -> Vec<&'a str> {
    let (mut added, mut removed, mut owed) = (Vec::new(), HashSet::new(), HashSet::new());
    for commit in commits {
        added.extend(commit.added.iter().map(String::as_str));
        removed.extend(commit.removed.iter().map(String::as_str));
        for delivery in &commit.deliveries {
            let key = (delivery.split_id.as_str(), &delivery.destination);
            match delivery.state {
                DeliveryState::Delivered => owed.remove(&key),
                _ => owed.insert(key),
            };
        }
    }
    let owed: HashSet<_> = owed.into_iter().map(|(split_id, _)| split_id).collect();
    added.retain(|split_id| !removed.contains(split_id) || owed.contains(split_id));
    added
}
