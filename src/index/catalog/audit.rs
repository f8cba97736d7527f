//! Comparing an index's log, its checkpoints and its metastore, and working out what is true.
//!
//! A commit is what the metastore's record says, since the log's is a copy of that. Where the log
//! has another commit under the same number, two metastores wrote to the index. The log then wins,
//! as only its commits were acknowledged.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use super::commit::{Commit, Operation, to_json};
use super::ledger::Ledger;
use super::log::{fetch_all, record_location};
use crate::index::Index;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// Long enough for living writers to copy their commits to the log.
const LOG_PATIENCE: Duration = Duration::from_secs(1);

/// Something wrong with a log, a checkpoint or a metastore, with the sentence that says so.
pub(super) enum Fault {
    /// The log lacks a good record of this commit.
    Record(u64, String),
    /// A checkpoint cannot be read, or contradicts the log.
    Checkpoint(Location, String),
    /// The metastore's SQLite file is damaged.
    Database(String),
    /// The metastore's rows do not say what the log does.
    Rows(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Record(_, text)
        | Self::Checkpoint(_, text)
        | Self::Database(text)
        | Self::Rows(text)) = self;
        f.write_str(text)
    }
}

pub(super) struct Audit {
    /// Every commit, from 1. One of which no record is left has the operation `Lost`.
    pub records: Vec<(String, Commit)>,
    /// The state after the last, unless lost records leave it unknown.
    pub ledger: Option<Ledger>,
    /// The metastore's last commit, or 0.
    pub stored_commit: u64,
    /// The metastore's metadata of each split, as JSON.
    pub stored_splits: HashMap<String, String>,
    /// The splits that writers have begun and not published.
    pub unpublished: Vec<String>,
    pub faults: Vec<Fault>,
}

/// What could be read of a metastore.
#[derive(Default)]
struct StoredIndex {
    last_commit: u64,
    records: BTreeMap<u64, String>,
    ledger: Option<Ledger>,
    splits: HashMap<String, String>,
    unpublished: Vec<String>,
}

/// What was read, or else the description of the damage that prevented it.
fn or_damage<T>(read: Result<T>) -> Result<Result<T, String>> {
    match read {
        Err(Error::Corrupt(damage) | Error::NotFound(damage)) => Ok(Err(damage)),
        read => read.map(Ok),
    }
}

impl Index {
    /// Reads the whole log and metastore. Others may commit meanwhile.
    pub(super) fn audit(&self, job: &Job) -> Result<Audit> {
        let mut faults = Vec::new();
        let mut stored = self.read_metastore(&mut faults, job)?;
        self.finish_logging(stored.last_commit, job)?;
        // Checkpoints are listed before the log, so that none is ahead of it.
        let mut accounts = Vec::new();
        for listed in self.log_checkpoints(job)? {
            let file = listed.1.location.clone();
            match self.read_log_checkpoint(&listed, job) {
                Err(Error::Corrupt(damage)) => faults.push(Fault::Checkpoint(file, damage)),
                Err(Error::NotFound(_)) => {}
                read => accounts.push((Some(file), Ledger::of([&read?.state]))),
            }
        }
        let checkpointed = accounts.last().map_or(0, |(_, ledger)| ledger.number);
        let records = self.true_records(&mut stored, checkpointed, &mut faults, job)?;
        accounts.extend(stored.ledger.map(|ledger| (None, ledger)));
        accounts.sort_by_key(|(_, ledger)| ledger.number);
        Ok(Audit {
            ledger: self.compare(&records, &accounts, &mut faults),
            records,
            stored_commit: stored.last_commit,
            stored_splits: stored.splits,
            unpublished: stored.unpublished,
            faults,
        })
    }

    /// A commit reaches the log a moment after the metastore, and its writer may die in between.
    /// Neither is damage, so this logs the last commit, as opening the index would.
    fn finish_logging(&self, last: u64, job: &Job) -> Result<()> {
        let is_logged = |number| record_location(self.location(), number).exists(job);
        if last < 2 || is_logged(last)? {
            return Ok(());
        }
        if !is_logged(last - 1)? {
            job.sleep(LOG_PATIENCE)?;
        }
        if is_logged(last - 1)? {
            // If it fails, the record is reported as missing.
            let _ = self.copy_to_log(last, job);
        }
        Ok(())
    }

    fn read_metastore(&self, faults: &mut Vec<Fault>, job: &Job) -> Result<StoredIndex> {
        let metastore = &self.shared.metastore;
        let absent = Fault::Rows(format!("the index is not in the metastore {metastore}"));
        match (metastore.prepare(false, job)).and_then(|()| metastore.check_file(job)) {
            Err(Error::NotFound(_)) => {
                faults.push(absent);
                return Ok(StoredIndex::default());
            }
            Err(Error::Corrupt(damage)) => faults.push(Fault::Database(damage)),
            checked => checked?,
        }
        let read = self.read(job, |transaction| {
            let last_commit = transaction.last_commit()?;
            let unpublished = transaction.unpublished_splits()?.into_iter();
            let mut stored = StoredIndex {
                last_commit,
                records: transaction.records(1..=last_commit)?,
                unpublished: unpublished.map(|split| split.split_id).collect(),
                ..StoredIndex::default()
            };
            // The records can still mend the log if the rest is damaged.
            let rest = transaction.ledger().and_then(|ledger| {
                (stored.ledger, stored.splits) = (Some(ledger), transaction.described_splits()?);
                Ok(())
            });
            Ok((stored, or_damage(rest)?.err()))
        });
        let unreadable = |damage| Fault::Rows(format!("the metastore {metastore}: {damage}"));
        match or_damage(read)? {
            Ok((stored, _)) if stored.last_commit == 0 => faults.push(absent),
            Ok((stored, damage)) => {
                faults.extend(damage.map(unreadable));
                return Ok(stored);
            }
            Err(damage) if faults.is_empty() => faults.push(unreadable(damage)),
            Err(_) => {}
        }
        Ok(StoredIndex::default())
    }

    /// Takes each commit from the metastore or the log. If the two have gone different ways, the
    /// metastore's account is dropped from there on.
    fn true_records(
        &self,
        stored: &mut StoredIndex,
        checkpointed: u64,
        faults: &mut Vec<Fault>,
        job: &Job,
    ) -> Result<Vec<(String, Commit)>> {
        let metastore = &self.shared.metastore;
        let logged_last = self.logged_after(0, job)?.pop_last().unwrap_or(0);
        let mut last = logged_last.max(checkpointed).max(stored.last_commit);
        let logged = fetch_all(
            &Vec::from_iter(1..=last),
            ("reading the log", "commits"),
            job,
            |n| or_damage(self.read_own_record(*n, job)),
        )?;
        let reached = || match self.is_in_bucket() {
            // Other machines commit without this metastore.
            true => or_damage(self.catch_up(job)).map(|last| last.unwrap_or(0)),
            // A writer holds the lock from before its record until its transaction ends.
            false => self.write(job, |transaction| transaction.last_commit()),
        };
        if (1..logged_last).contains(&stored.last_commit) && reached()? < logged_last {
            faults.push(Fault::Rows(format!(
                "the metastore {metastore} ends at commit {}, and the log at {logged_last}",
                stored.last_commit
            )));
        }
        let mut records = Vec::new();
        for (number, logged) in (1..).zip(logged) {
            if number > last {
                break;
            }
            let file = record_location(self.location(), number);
            let is_expected = number == stored.last_commit || stored.records.contains_key(&number);
            let own = stored.records.remove(&number).and_then(|text| {
                let commit = Commit::parse(&text).ok().filter(|c| c.number == number)?;
                Some((text, commit))
            });
            if is_expected && own.is_none() {
                let lack =
                    format!("the metastore {metastore} has no good record of commit {number}");
                faults.push(Fault::Rows(lack));
            }
            records.push(match (own, logged) {
                (Some(own), Ok(logged)) if own.1.id != logged.1.id => {
                    faults.push(Fault::Rows(format!(
                        "{file} is another commit than that in the metastore {metastore}, so two \
                         metastores wrote to this index"
                    )));
                    (stored.ledger, stored.records) = (None, BTreeMap::new());
                    last = logged_last.max(checkpointed);
                    logged
                }
                (Some(own), Ok(logged)) if own.0 != logged.0 => {
                    let change = format!("{file} was changed after it was written");
                    faults.push(Fault::Record(number, change));
                    own
                }
                (_, Ok(logged)) => logged,
                (Some(own), Err(damage)) => {
                    faults.push(Fault::Record(number, damage));
                    own
                }
                (None, Err(damage)) => {
                    faults.push(Fault::Record(number, format!("{damage}, and has no copy")));
                    let lost = Commit::new(self.uid(), number, Operation::Lost);
                    (to_json(&lost)?, lost)
                }
            });
        }
        Ok(records)
    }

    /// Adds the commits up, and checks each checkpoint and the metastore on the way. After a lost
    /// record, the sum begins anew from the next of those accounts.
    fn compare(
        &self,
        records: &[(String, Commit)],
        accounts: &[(Option<Location>, Ledger)],
        faults: &mut Vec<Fault>,
    ) -> Option<Ledger> {
        let mut sum = Some(Ledger::default());
        for (_, commit) in records {
            sum = sum.filter(|_| commit.operation != Operation::Lost);
            sum.iter_mut().for_each(|sum| sum.apply(commit));
            for (file, account) in accounts.iter().filter(|(_, a)| a.number == commit.number) {
                let sum = sum.get_or_insert_with(|| account.clone());
                let parts = sum.differences(account).join(", ");
                let fault =
                    |name: &dyn fmt::Display| format!("{name} and the log differ in their {parts}");
                match file {
                    _ if parts.is_empty() => {}
                    Some(file) => faults.push(Fault::Checkpoint(file.clone(), fault(file))),
                    None => faults.push(Fault::Rows(fault(&format!(
                        "the metastore {}",
                        self.shared.metastore
                    )))),
                }
            }
        }
        sum
    }
}
