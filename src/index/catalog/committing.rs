//! Committing. A commit is made by creating its record under `log/`, which only one writer can do.
//!
//! The record is written inside the metastore's transaction, so writers that share a metastore
//! take turns. Others race, and the loser catches up and decides again.

use std::collections::HashMap;
use std::time::Duration;

use super::commit::{Commit, MarkKind, Operation, to_json};
use super::log::{CHECKPOINT_INTERVAL, record_location};
use super::metastore::Transaction;
use super::outline::SplitOutline;
use super::replay::by_id;
use crate::index::{Index, State};
use crate::split::SplitMetadata;
use crate::{Error, Job, Result};

/// The loser of a race waits for a random time up to a limit, which doubles between these two.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);

/// What became of the attempt to create a record.
enum Put {
    Won(u64),
    Lost,
    Failed(Error),
}

impl Index {
    /// Commits what `decide` fills in, or nothing if it returns false. It sees the latest state,
    /// and is asked again if another writer comes between. `splits` describes those that it adds.
    pub(in crate::index) fn commit(
        &self,
        operation: Operation,
        splits: &[SplitMetadata],
        job: &Job,
        mut decide: impl FnMut(&mut Transaction, State, &mut Commit) -> Result<bool>,
    ) -> Result<bool> {
        let by_id = by_id(splits);
        let mut pause = FIRST_PAUSE;
        // From the put on, Ctrl-C would only leave the caller unsure of the outcome.
        let steady = Job::new(None);
        let number = loop {
            let last = self.catch_up(job)?;
            self.shared.metastore.upgrade(job)?;
            self.write_log(last, job)?;
            let elsewhere = self.staged_elsewhere(&Vec::from_iter(by_id.keys().copied()), job)?;
            job.check()?;
            let (mut put, mut was_cut_off) = (None, false);
            let outcome = self.write(job, |transaction| {
                // The transaction is run again after a lost connection. The log has the commit.
                if put.is_some() {
                    was_cut_off = true;
                    return Ok(());
                }
                let state = transaction.state()?;
                let mut commit = Commit::new(self.uid(), state.last_commit + 1, operation);
                let before = state.columns.clone();
                if !transaction.as_if_staged(&elsewhere, |t| decide(t, state, &mut commit))? {
                    return Ok(());
                }
                let change = (&before, commit.columns.as_ref().unwrap_or(&before));
                // A restore goes back to splits and columns that fitted each other.
                if operation != Operation::Restore {
                    self.check_widening(transaction, change, splits, job)?;
                }
                if self.is_in_bucket() {
                    refuse_condemned(transaction, &mut commit)?;
                }
                describe_splits(transaction, &mut commit, &by_id)?;
                let record = to_json(&commit)?;
                transaction.apply(&commit, &record, &by_id)?;
                match put.insert(self.put_record(&commit, record, &steady)) {
                    Put::Won(_) => Ok(()),
                    // This error only rolls the transaction back.
                    _ => Err(Error::Interrupted),
                }
            });
            match put {
                Some(Put::Won(number)) => {
                    if was_cut_off || outcome.is_err() {
                        // The commit stands. If this fails too, a later call catches up.
                        let _ = self.catch_up(&steady);
                    }
                    break number;
                }
                Some(Put::Lost) => job.sleep(pause.mul_f64(rand::random()))?,
                Some(Put::Failed(error)) => return Err(error),
                None => {
                    return outcome
                        .and_then(|()| self.catch_view_up(last, job))
                        .map(|()| false);
                }
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        };
        if number.is_multiple_of(CHECKPOINT_INTERVAL) {
            // The commit stands without it, and gc or a later commit tries again.
            let _ = self.checkpoint_log_if_due(number, &steady);
        }
        self.update_view(number, job);
        Ok(true)
    }

    fn put_record(&self, commit: &Commit, record: String, job: &Job) -> Put {
        let (file, record) = (
            record_location(self.location(), commit.number),
            record.into(),
        );
        let Err(error) = file.put_new(&self.scratch(), bytes::Bytes::clone(&record), job) else {
            return Put::Won(commit.number);
        };
        let is_synced = || self.location().join("log").sync_folder().is_ok();
        match file.read(job) {
            Ok(found) if found != record => Put::Lost,
            Ok(_) if is_synced() => Put::Won(commit.number),
            Err(Error::NotFound(_)) if !self.is_in_bucket() => Put::Failed(error),
            // A store may yet carry out a request that it has not answered, or answered with 5xx.
            _ => {
                self.shared
                    .in_doubt
                    .lock()
                    .extend(commit.added.iter().cloned());
                Put::Failed(
                    error.context(
                        "the commit may have been stored, so repeat it only under a batch_id",
                    ),
                )
            }
        }
    }

    /// A write transaction that sees every commit in the log, also that of a writer which shares
    /// the metastore and died before its own transaction ended.
    pub(in crate::index) fn write_caught_up<T>(
        &self,
        job: &Job,
        mut work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        loop {
            let done = self.write(job, |transaction| {
                let next = record_location(self.location(), transaction.last_commit()? + 1);
                match next.exists(job) {
                    Ok(false) => work(transaction).map(|value| Ok(Some(value))),
                    // The store's failure is not the database's, and has been retried already.
                    looked => Ok(looked.map(|_| None)),
                }
            })??;
            match done {
                Some(value) => return Ok(value),
                None => drop(self.catch_up(job)?),
            }
        }
    }
}

/// Fails if gc has marked a split that the commit adds.
fn refuse_condemned(transaction: &mut Transaction, commit: &mut Commit) -> Result<()> {
    for split_id in commit.added.clone() {
        match transaction.mark(MarkKind::Condemned, &split_id)? {
            None => {}
            // An adopted split has one id in every attempt, and this one has copied it anew.
            Some(_) if commit.operation == Operation::Adopt => {
                commit.remove_mark(MarkKind::Condemned, &split_id);
            }
            Some(_) => {
                return Err(Error::Conflict(format!(
                    "gc took split {split_id}, as its writer gave no sign of life for too long; \
                     nothing was stored, so append again"
                )));
            }
        }
    }
    Ok(())
}

/// Fills in a commit's outlines and counts of rows. It fails if a split that the commit removes is
/// not live.
fn describe_splits(
    transaction: &mut Transaction,
    commit: &mut Commit,
    splits: &HashMap<&str, &SplitMetadata>,
) -> Result<()> {
    let added = commit.added.iter().filter_map(|id| splits.get(id.as_str()));
    let outlines = added.map(|split| (split.split_id.clone(), SplitOutline::of(split)));
    commit.outlines = outlines.collect();
    let in_added = commit.outlines.values().map(|outline| outline.rows).sum();
    let mut in_removed = 0;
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
