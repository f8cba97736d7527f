//! Bringing the view up to a commit.
//!
//! A version is written only after the one before it, or after a checkpoint of its own, and its
//! content follows from its commit. So writers need no lock: whoever finds a version missing writes
//! it, and a reader sees some whole commit at any time.

use std::collections::HashSet;
use std::iter::once;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::actions;
use super::files::ViewFiles;
use super::schema::{ViewSchema, depends_on_splits, is_misread};
use crate::index::Index;
use crate::index::catalog::commit::{Commit, from_json};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Error, Job, Result};

/// A reader reads one checkpoint, and fewer than this many versions after it.
const CHECKPOINT_INTERVAL: u64 = 100;
/// A view that is further behind goes on from a checkpoint, and lacks the versions in between.
const MAX_MISSING_VERSIONS: u64 = 32;

impl Index {
    /// Brings the view up to commit `last`, which is in the log. The commit stands if that fails.
    pub(in crate::index) fn update_view(&self, last: u64, job: &Job) {
        // Ctrl-C would leave the view behind a commit that has been made.
        if let Err(error) = self.extend_view(last, &Job::new(None)) {
            job.warn(format!(
                "commit {last} is stored, but Delta readers will not see it until the index is next \
                 opened or written: {error}"
            ));
        }
    }

    /// Finishes the work of a writer that died after commit `last`. It starts no view.
    pub(in crate::index) fn catch_view_up(&self, last: u64, job: &Job) -> Result<()> {
        let files = ViewFiles::of(self, job);
        let catch_up = || {
            let is_written =
                (files.commit_info(last)?).is_some_and(|info| info["txnId"].is_string());
            match is_written || !files.hint().exists(job)? {
                true => Ok(()),
                false => self.extend_view(last, job),
            }
        };
        match catch_up() {
            // A reader need not be allowed to write, and the Delta log may be another table's.
            Err(Error::Storage(_) | Error::AlreadyExists(_)) => Ok(()),
            outcome => outcome,
        }
    }

    fn extend_view(&self, last: u64, job: &Job) -> Result<()> {
        let files = ViewFiles::of(self, job);
        let Some(written) = self.version_before(last, &files)? else {
            let listed = files.list()?;
            // An index that was here before has left its view, whose later versions would hide ours.
            if (files.check_is_ours(&listed)?).is_some_and(|uid| uid != self.uid()) {
                return self.rebuild_view(job);
            }
            if listed.is_empty() {
                self.note_whole_micros(job)?;
            }
            return self.restate_view(&files, job).map(drop);
        };
        for number in written + 1..=last {
            let Some(actions) = self.changes_of(number, job)? else {
                return self.restate_view(&files, job).map(drop);
            };
            let commit_id = actions[0]["commitInfo"]["txnId"].clone();
            match files.add_version(number, &actions) {
                Err(Error::AlreadyExists(_)) => {
                    // The index may have been put back from a backup, without its view.
                    if (files.commit_info(number)?).is_some_and(|info| info["txnId"] != commit_id) {
                        return self.rebuild_view(job);
                    }
                }
                Ok(()) if number.is_multiple_of(CHECKPOINT_INTERVAL) => {
                    self.restate_view(&files, job)?;
                }
                outcome => outcome?,
            }
        }
        self.shared.last_in_view.store(last, Relaxed);
        Ok(())
    }

    /// The view's latest version before `number`, if that is a near one.
    fn version_before(&self, number: u64, files: &ViewFiles) -> Result<Option<u64>> {
        // In a bucket, a look would double the view's requests.
        let own = self.shared.last_in_view.load(Relaxed);
        if self.is_in_bucket() && own > 0 && own + 1 == number {
            return Ok(Some(own));
        }
        for earlier in (number.saturating_sub(MAX_MISSING_VERSIONS).max(1)..number).rev() {
            if let Some(info) = files.commit_info(earlier)? {
                return Ok((info["indexUid"] == self.uid()).then_some(earlier));
            }
        }
        Ok(None)
    }

    /// The actions of one commit. None if the view must say more than what the commit changed, or
    /// if the metastore no longer knows that.
    fn changes_of(&self, number: u64, job: &Job) -> Result<Option<Vec<Value>>> {
        self.read(job, |transaction| {
            let Some(record) = transaction.record(number)? else {
                return Ok(None);
            };
            let commit = Commit::parse(&record)?;
            let (now, mut added) = (transaction.state()?.columns, Vec::<SplitMetadata>::new());
            for split_id in &commit.added {
                match transaction.split(split_id)? {
                    Some(metadata) => added.push(from_json(&metadata)?),
                    None => return Ok(None),
                }
            }
            let columns = commit.columns.as_ref().unwrap_or(&now);
            let only_adds = commit.columns.is_none() && commit.removed.is_empty();
            let mut delicate = columns.columns.iter().filter(|c| depends_on_splits(c));
            if delicate.any(|c| !only_adds || added.iter().any(|s| is_misread(c, s, columns)))
                || (commit.columns.is_some() && !commit.removed.is_empty())
            {
                return Ok(None);
            }
            let mut all = vec![actions::commit_info(&commit)];
            if commit.columns.is_some() {
                all.extend(actions::table(self.uid(), &ViewSchema::new(columns, &[])));
            }
            all.extend(actions::removes(&commit));
            all.extend(
                added
                    .iter()
                    .map(|split| actions::add(split, true, &commit, columns)),
            );
            Ok(Some(all))
        })
    }

    /// Writes the index as it is now, as a checkpoint and then as a version, so that readers need
    /// no earlier file. Returns the commit's number.
    pub(super) fn restate_view(&self, files: &ViewFiles, job: &Job) -> Result<u64> {
        let snapshot = self.snapshot(&Query::default(), job)?;
        let (number, columns) = (snapshot.state.last_commit, &snapshot.state.columns);
        if columns.columns.is_empty() && !files.hint().exists(job)? {
            return Ok(number);
        }
        // Another writer may just have made this commit, and the view must not be ahead of the log.
        self.write_log(number, job)?;
        let (_, commit) = self.read_own_record(number, job)?;
        let schema = ViewSchema::new(columns, &snapshot.splits);
        let new: HashSet<_> = commit.added.iter().collect();
        let adds = (snapshot.splits.iter())
            .map(|split| actions::add(split, new.contains(&split.split_id), &commit, columns));
        let all: Vec<_> = actions::table(self.uid(), &schema)
            .into_iter()
            .chain(adds)
            .collect();
        files.write_checkpoint(number, &all)?;
        if (files.commit_info(number)?).is_none_or(|info| info["txnId"] != commit.id) {
            let version = once(actions::commit_info(&commit)).chain(actions::removes(&commit));
            files.replace_version(number, &version.chain(all).collect::<Vec<_>>())?;
        }
        Ok(number)
    }
}
