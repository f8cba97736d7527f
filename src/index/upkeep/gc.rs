//! Garbage collection: deleting the files that no commit needs any more.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use crate::index::Index;
use crate::index::catalog::commit::now_ms;
use crate::index::catalog::handle::file_name;
use crate::index::catalog::lease::Collected;
use crate::index::catalog::log;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::Entry;
use crate::{Error, Job, Result};

impl Index {
    /// Deletes the files that were replaced or expired at least `grace` ago, unless they are owed,
    /// and those that a writer began that long ago and died over. It also mends gaps in the log.
    pub fn gc(&self, grace: Duration, job: &Job) -> Result<Collected> {
        self.catch_up(job)?;
        // The replaced files may be the only copy of those rows. A second look rules out a split
        // that was merely replaced and collected between the snapshot and the listing.
        let (missing, sizes) = self.inventory(job)?;
        if !missing.is_empty()
            && let Some(split) = self
                .missing_files(job)?
                .iter()
                .find(|split| missing.contains(split))
        {
            return Err(Error::Corrupt(format!(
                "the live split {} is missing or cut short, so gc deleted nothing; restore it \
                 or, if a copy of this folder shares the metastore, rebuild each into its own",
                split.path
            )));
        }
        let lease = self.lease(job)?;
        let until_ms = now_ms().saturating_sub(grace.as_millis().try_into().unwrap_or(i64::MAX));
        let (removed, last_commit) = self.read(job, |transaction| {
            let removed = transaction.removed_splits(until_ms)?;
            Ok((removed, transaction.last_commit()?))
        })?;
        // Were the metastore lost now, the log must not list a deleted file as live.
        let logged = self.logged_numbers(job)?;
        for number in (1..=last_commit).filter(|number| !logged.contains(number)) {
            self.copy_to_log(number, job)?;
        }
        // These files go first because deleting them needs no write, which a full disk would refuse.
        let mut collected = self.delete_splits(&removed, job)?;
        let abandoned = self.abandon_dead_writers(lease.id(), until_ms, job)?;
        collected += self.delete_splits(&abandoned, job)?;
        for id in removed.iter().chain(&abandoned) {
            (sizes.get(&file_name(id)).into_iter()).for_each(|size| collected.count(*size));
        }
        for (name, file) in self.temporary_files(job)? {
            let is_old = SystemTime::now()
                .duration_since(file.modified)
                .unwrap_or_default()
                >= grace;
            if is_old && log::record_number(&name).is_some_and(|number| number <= last_commit) {
                collected.delete(&file, job)?;
            }
        }
        Ok(collected)
    }

    /// Ends the claims and leases of writers that died. Returns the splits that they began up to
    /// `until_ms`, which now belong to the lease `lease_id` and can no longer be published.
    fn abandon_dead_writers(
        &self,
        lease_id: &str,
        until_ms: i64,
        job: &Job,
    ) -> Result<Vec<String>> {
        self.shared.metastore.delete_dead_leases()?;
        self.write(job, |transaction| {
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
