//! Garbage collection: deleting the files that no commit needs any more.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use crate::index::Index;
use crate::index::catalog::commit::now_ms;
use crate::index::catalog::handle::file_name;
use crate::index::catalog::lease::{Collected, SPLITS_AT_ONCE};
use crate::index::catalog::log::record_number;
use crate::index::catalog::log_checkpoint::checkpoint_number;
use crate::index::catalog::metastore::Removed;
use crate::index::catalog::outline::may_overlap;
use crate::index::catalog::window::time_range_secs;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::Entry;
use crate::{Error, Job, Result};

impl Index {
    /// Deletes the files that were removed from the index at least `grace` ago, and those that a
    /// writer began that long ago and died over. It also mends gaps at the end of the log.
    pub fn gc(&self, grace: Duration, job: &Job) -> Result<Collected> {
        // This fails if the log is another index's by now, before any gap in it is filled.
        self.write_log(self.catch_up(job)?, job)?;
        let lease = self.lease(job)?;
        let grace_ms = grace.as_millis().try_into().unwrap_or(i64::MAX);
        let until_ms = now_ms().saturating_sub(grace_ms);
        let (removed, last_commit) = self.read(job, |transaction| {
            Ok((transaction.removed_splits()?, transaction.last_commit()?))
        })?;
        let (lost, sizes) = self.lost_splits(job)?;
        let size_of = |split_id: &str| sizes.get(&file_name(split_id)).copied();
        let (mut collected, mut due) = (Collected::default(), Vec::new());
        for split in removed {
            let may_stand_in = |lost| may_overlap(time_range_secs(lost), split.secs);
            let awaits_repair = lost.iter().any(may_stand_in);
            let is_young = split.since_ms > until_ms;
            if split.is_condemned || !(split.is_owed || awaits_repair || is_young) {
                due.push(split);
            } else if let Some(size) = size_of(&split.split_id) {
                collected.files_held += 1;
                collected.bytes_held += size;
                collected.files_owed += u64::from(split.is_owed);
                collected.files_awaiting_repair += u64::from(awaits_repair);
                let end_ms = split.since_ms.saturating_add(grace_ms);
                let end_ms = is_young.then_some(end_ms.min(jiff::Timestamp::MAX.as_millisecond()));
                collected.held_until_ms = collected.held_until_ms.max(end_ms);
            }
        }
        // Were the metastore lost now, the log must not list a deleted file as live.
        let checkpointed = self.checkpoint_log_if_due(last_commit, job)?;
        let logged = self.logged_after(checkpointed, job)?;
        for number in (checkpointed + 1..=last_commit).filter(|number| !logged.contains(number)) {
            self.copy_to_log(number, job)?;
        }
        self.trim_view(last_commit, grace, job)?;
        let had_file = |split_id: &str| size_of(split_id).is_some();
        let in_bucket = (self.is_in_bucket())
            .then(|| self.condemn_in_bucket(&mut due, (grace, until_ms), had_file, job))
            .transpose()?;
        let deleted = self.delete_removed(&due, &mut collected, job)?;
        let (abandoned, notes) = match in_bucket {
            Some(condemned) => condemned,
            None => (
                self.abandon_dead_writers(lease.id(), until_ms, job)?,
                Vec::new(),
            ),
        };
        self.delete_split_files(&abandoned, &mut collected, job)?;
        self.forget_splits(&abandoned, job)?;
        self.delete_notes(&notes, job)?;
        let all = deleted.iter().chain(&abandoned);
        (all.filter_map(|split_id| size_of(split_id))).for_each(|size| collected.count(size));
        for (name, file) in self.temporary_files(job)? {
            let age = SystemTime::now().duration_since(file.modified);
            let number = record_number(&name).or(checkpoint_number(&name));
            // A later record may be on its way, but only while its writer holds the metastore's lock.
            if age.unwrap_or_default() >= grace
                && let Some(number) = number
                && (number <= last_commit
                    || (record_number(&name).is_some()
                        && self.write(job, |_| file.location.exists(job))?))
            {
                collected.delete(&file, job)?;
            }
        }
        Ok(collected)
    }

    /// Deletes those of the `due` splits that no restore has taken back, and returns their ids.
    fn delete_removed(
        &self,
        due: &[Removed],
        collected: &mut Collected,
        job: &Job,
    ) -> Result<Vec<String>> {
        let Some(first_commit) = due.iter().map(|split| split.commit).min() else {
            return Ok(Vec::new());
        };
        let condemned = match self.condemn(due, job) {
            Err(Error::Storage(_)) => {
                self.free_full_disk(due, job)?;
                self.condemn(due, job)?
            }
            condemned => condemned?,
        };
        self.delete_split_files(&condemned, collected, job)?;
        // The splits' metadata held values of their rows. Their rows outlast the scrubbing, so the
        // next gc makes up for one that dies here.
        if self.read(job, |t| t.may_have_erased_since(first_commit))? {
            if !self.rebuild_view_or_warn(job)? {
                return Ok(condemned);
            }
            match self.shared.metastore.scrub_file(job) {
                Err(Error::Storage(cause)) => {
                    job.warn(format!(
                        "the metastore may still hold deleted values: {cause}"
                    ));
                    return Ok(condemned);
                }
                scrubbed => scrubbed?,
            }
        }
        self.forget_splits(&condemned, job).map(|()| condemned)
    }

    fn condemn(&self, due: &[Removed], job: &Job) -> Result<Vec<String>> {
        let mut condemned = Vec::new();
        for splits in due.chunks(SPLITS_AT_ONCE) {
            condemned.extend(self.write_caught_up(job, |transaction| {
                let mut split_ids = Vec::new();
                for split in splits {
                    split_ids.extend(transaction.condemn(split)?.then(|| split.split_id.clone()));
                }
                Ok(split_ids)
            })?);
        }
        Ok(condemned)
    }

    /// Deletes files without a write to the metastore. Holding its lock keeps restores out instead.
    fn free_full_disk(&self, due: &[Removed], job: &Job) -> Result<()> {
        let due: HashSet<_> = due.iter().map(|s| (&s.split_id, s.commit)).collect();
        self.write(job, |transaction| {
            let removed = transaction.removed_splits()?;
            let still_due = (removed.iter()).filter(|s| due.contains(&(&s.split_id, s.commit)));
            let names: Vec<_> = still_due.map(|split| file_name(&split.split_id)).collect();
            self.data().delete_files(&names, job)
        })
    }

    /// The live splits whose file is lost, of which it warns, and each file's size by its name.
    fn lost_splits(&self, job: &Job) -> Result<(Vec<SplitMetadata>, HashMap<String, u64>)> {
        let (mut lost, sizes) = self.inventory(job)?;
        if !lost.is_empty() {
            // A second look rules out splits that were merely replaced and collected meanwhile.
            let again = self.missing_files(job)?;
            lost.retain(|split| again.iter().any(|other| other.split_id == split.split_id));
        }
        if let [first, others @ ..] = &lost[..] {
            job.warn(format!(
                "the live split {} and {} more are missing or cut short, so gc keeps the replaced \
                 files that may hold their rows; call repair() or, if a copy of this folder shares \
                 the metastore, rebuild each into its own",
                first.path,
                others.len()
            ));
        }
        Ok((lost, sizes))
    }

    /// Ends the claims and leases of writers that died. Returns the splits that they began up to
    /// `until_ms`, which now belong to the lease `lease_id` and can no longer be published.
    pub(super) fn abandon_dead_writers(
        &self,
        lease_id: &str,
        until_ms: i64,
        job: &Job,
    ) -> Result<Vec<String>> {
        self.shared.metastore.delete_dead_leases()?;
        self.write_caught_up(job, |transaction| {
            // Reading the claims deletes those of dead writers.
            transaction.claims()?;
            let mut abandoned = Vec::new();
            for split in transaction.unpublished_splits()? {
                let is_ours = split.lease_id == lease_id;
                if split.since_ms <= until_ms
                    && (is_ours || !transaction.lease_is_alive(&split.lease_id)?)
                    && transaction.abandon(&split.split_id, &split.lease_id, lease_id)?
                {
                    abandoned.push(split.split_id);
                }
            }
            Ok(abandoned)
        })
    }

    /// The live splits whose file is gone or has another size.
    pub fn missing_files(&self, job: &Job) -> Result<Vec<SplitMetadata>> {
        Ok(self.inventory(job)?.0)
    }

    /// The missing files, and the size of each file that is there, by name.
    fn inventory(&self, job: &Job) -> Result<(Vec<SplitMetadata>, HashMap<String, u64>)> {
        let live = self.snapshot(&Query::default(), job)?.splits;
        let files = self.data().list(job)?.into_iter();
        let sizes: HashMap<_, _> = files.map(|file| (file.name, file.size)).collect();
        let missing = (live.iter())
            .filter(|split| sizes.get(&file_name(&split.split_id)) != Some(&split.size_bytes))
            .map(|split| SplitMetadata::clone(split));
        Ok((missing.collect(), sizes))
    }

    /// The files that are being written or were left half-written, with the names they were to get.
    pub(in crate::index) fn temporary_files(&self, job: &Job) -> Result<Vec<(String, Entry)>> {
        if self.location().local_path().is_none() {
            return Ok(Vec::new());
        }
        let named = self.scratch().list(job)?.into_iter().filter_map(|file| {
            let (name, _random) = file
                .name
                .strip_prefix('.')?
                .strip_suffix(".tmp")?
                .rsplit_once('.')?;
            Some((name.to_owned(), file))
        });
        Ok(named.collect())
    }
}
