//! How gc makes sure that no machine publishes a file that it is about to delete from a bucket.
//!
//! Machines need not share a metastore, so only the log can order gc against their commits. gc
//! commits a mark for each file, and deletes it afterwards. A commit that comes first keeps the
//! split from being marked, and one that comes later is refused.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use crate::index::Index;
use crate::index::catalog::commit::{Mark, MarkKey, MarkKind, Operation, new_id};
use crate::index::catalog::metastore::{Removed, Transaction};
use crate::index::catalog::staging::MAX_SILENCE;
use crate::storage::Entry;
use crate::{Job, Result};

/// The mark of a split that was live. It ends once the file is gone, since a restore looks for that.
const REMOVED: &str = "removed";
/// The mark of a split that was never published. It stays, since its writer may only be stalled.
const ABANDONED: &str = "abandoned";

impl Index {
    /// Condemns the `due` splits and those that dead writers began up to `until_ms`. It returns the
    /// latter, and the notes to delete after their files.
    pub(super) fn condemn_in_bucket(
        &self,
        due: &mut Vec<Removed>,
        (grace, until_ms): (Duration, i64),
        had_file: impl Fn(&str) -> bool,
        job: &Job,
    ) -> Result<(Vec<String>, Vec<Entry>)> {
        let unpublished = self.peek(job, |transaction| transaction.unpublished_splits())?;
        let own_leases = unpublished
            .into_iter()
            .map(|split| split.lease_id)
            .collect();
        let notes = self.notes_of_the_dead(&own_leases, grace, job)?;
        // Nobody holds this lease, so its end cannot delete the splits before they are marked.
        let mut abandoned = self.abandon_dead_writers(&new_id(), until_ms, job)?;
        let noted = self.noted_splits(&notes, job)?;
        let noted = self.peek(job, |transaction| transaction.never_published(&noted))?;
        abandoned.extend(self.with_files(noted, job)?);
        abandoned.sort_unstable();
        abandoned.dedup();
        self.condemn_in_log(due, &mut abandoned, had_file, job)?;
        Ok((abandoned, notes))
    }

    /// Marks those of the `due` splits that are still removed and of the `abandoned` ones that are
    /// still unpublished, and drops all others from the lists. `had_file` is from a recent listing.
    fn condemn_in_log(
        &self,
        due: &mut Vec<Removed>,
        abandoned: &mut Vec<String>,
        had_file: impl Fn(&str) -> bool,
        job: &Job,
    ) -> Result<()> {
        if abandoned.is_empty() && !due.iter().any(|split| had_file(&split.split_id)) {
            return Ok(());
        }
        // The listing may be older than a marked split, so it takes a second look to end a mark.
        let marks = self.peek(job, |transaction| transaction.marks(MarkKind::Condemned))?;
        let unlisted = marks
            .into_iter()
            .filter(|m| m.value == REMOVED && !had_file(&m.key));
        let mut spent: HashSet<_> = unlisted.map(|mark| mark.key).collect();
        if !spent.is_empty() {
            for file in self.data().list(job)? {
                spent.remove(file.name.trim_end_matches(".parquet"));
            }
        }
        let mut condemned = HashSet::new();
        self.commit(Operation::Gc, &[], job, |transaction, _, commit| {
            let marks = transaction.marks(MarkKind::Condemned)?;
            condemned = marks.iter().map(|mark| mark.key.clone()).collect();
            let removed = transaction.removed_splits()?;
            let removed: HashSet<_> = removed.iter().map(|s| (&s.split_id, s.commit)).collect();
            for Removed {
                split_id,
                commit: removal,
                ..
            } in due.iter()
            {
                if had_file(split_id)
                    && removed.contains(&(split_id, *removal))
                    && condemned.insert(split_id.clone())
                {
                    (commit.marks).push(Mark::new(MarkKind::Condemned, split_id, REMOVED));
                }
            }
            for split_id in transaction.never_published(abandoned)? {
                if condemned.insert(split_id.clone()) {
                    (commit.marks).push(Mark::new(MarkKind::Condemned, &split_id, ABANDONED));
                }
            }
            commit.removed_marks = (spent.iter().cloned())
                .map(|key| MarkKey {
                    kind: MarkKind::Condemned,
                    key,
                })
                .collect();
            Ok(!commit.marks.is_empty())
        })?;
        due.retain(|split| condemned.contains(&split.split_id) || !had_file(&split.split_id));
        abandoned.retain(|split_id| condemned.contains(split_id));
        Ok(())
    }

    /// The notes of writers that are dead: after `grace` for the metastore's `own_leases`,
    /// whose locks it can see, and after a long silence for any other.
    fn notes_of_the_dead(
        &self,
        own_leases: &HashSet<String>,
        grace: Duration,
        job: &Job,
    ) -> Result<Vec<Entry>> {
        let mut dead = Vec::new();
        for (lease_id, files) in self.notes("", job)? {
            let patience = match own_leases.contains(&lease_id) {
                true => grace,
                false => grace.max(MAX_SILENCE),
            };
            let age = |file: &Entry| SystemTime::now().duration_since(file.modified);
            let is_alive = |transaction: &mut Transaction| transaction.lease_is_alive(&lease_id);
            if files
                .iter()
                .all(|file| age(file).unwrap_or_default() >= patience)
                && !self.write(job, is_alive)?
            {
                dead.extend(files);
            }
        }
        Ok(dead)
    }
}
