//! Leases: how a writer shows gc that it is alive, and cleans up after itself.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::Serialize;

use super::commit::new_id;
use super::handle::file_name;
use super::metastore::HeldLease;
use crate::index::Index;
use crate::storage::Entry;
use crate::{Job, Result};

/// What gc deleted.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collected {
    /// How many files.
    pub files_deleted: u64,
    /// Their size.
    pub bytes_deleted: u64,
}

impl std::ops::AddAssign for Collected {
    fn add_assign(&mut self, other: Self) {
        self.files_deleted += other.files_deleted;
        self.bytes_deleted += other.bytes_deleted;
    }
}

impl Collected {
    pub(in crate::index) fn delete(&mut self, file: &Entry, job: &Job) -> Result<()> {
        file.location.delete(job)?;
        self.count(file.size);
        Ok(())
    }

    pub(in crate::index) fn count(&mut self, size_bytes: u64) {
        self.files_deleted += 1;
        self.bytes_deleted += size_bytes;
    }
}

/// While it lives, gc spares the splits staged under it, by any process. Dropping it deletes those
/// that were not published. It is a lock of the operating system or the database, so it ends with
/// its process however that dies.
pub struct Lease {
    index: Index,
    id: String,
    process_id: u32,
    held: Option<Mutex<HeldLease>>,
    is_clean: bool,
}

impl Lease {
    /// What workers pass as [`super::AppendOptions::lease`].
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Ends a lease that has claimed no columns and whose splits are all published, which spares
    /// a transaction.
    pub(in crate::index) fn end_clean(mut self) {
        self.is_clean = true;
    }

    fn clean_up(&self) -> Result<()> {
        let job = Job::new(None);
        let left = self.index.write(&job, |transaction| {
            transaction.drop_claim(&self.id)?;
            let unpublished = transaction.unpublished_splits()?.into_iter();
            let own = unpublished.filter(|split| split.lease_id == self.id);
            Ok(own.map(|split| split.split_id).collect::<Vec<_>>())
        })?;
        self.index.discard_splits(&left, &self.id, &job)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(held) = self.held.take().map(Mutex::into_inner) else {
            return;
        };
        if self.process_id == std::process::id() {
            if !self.is_clean {
                // What cannot be deleted now is left to gc.
                let _ = self.clean_up();
            }
            self.index.shared.metastore.release_lease(&self.id, held);
        } else {
            held.disown();
        }
    }
}

impl Index {
    /// Takes a new lease.
    pub fn lease(&self, job: &Job) -> Result<Lease> {
        let id = new_id();
        Ok(Lease {
            held: Some(Mutex::new(self.shared.metastore.hold_lease(&id, job)?)),
            is_clean: false,
            index: self.clone(),
            id,
            process_id: std::process::id(),
        })
    }

    /// Records splits that are about to be written.
    pub(in crate::index) fn stage_splits(
        &self,
        split_ids: &[String],
        lease_id: &str,
        job: &Job,
    ) -> Result<()> {
        self.write(job, |transaction| {
            split_ids
                .iter()
                .try_for_each(|id| transaction.stage(id, lease_id).map(drop))
        })
    }

    /// Deletes those of a lease's splits that have not been published.
    pub(in crate::index) fn discard_splits(
        &self,
        split_ids: &[String],
        lease_id: &str,
        job: &Job,
    ) -> Result<()> {
        if split_ids.is_empty() {
            return Ok(());
        }
        let abandoned = self.write(job, |transaction| {
            let mut abandoned = Vec::new();
            for split_id in split_ids {
                if transaction.abandon(split_id, lease_id, lease_id)? {
                    abandoned.push(split_id.clone());
                }
            }
            Ok(abandoned)
        })?;
        self.delete_splits(&abandoned, job).map(drop)
    }

    /// Deletes the files of abandoned or removed splits, and then their rows. It returns the
    /// half-written files that it found among them.
    pub(in crate::index) fn delete_splits(
        &self,
        split_ids: &[String],
        job: &Job,
    ) -> Result<Collected> {
        const ROWS_PER_TRANSACTION: usize = 500;
        let mut collected = Collected::default();
        let wanted: HashSet<_> = split_ids.iter().map(String::as_str).collect();
        for (name, entry) in self.temporary_files(job)? {
            if name
                .strip_suffix(".parquet")
                .is_some_and(|id| wanted.contains(id))
            {
                collected.delete(&entry, job)?;
            }
        }
        for (done, ids) in split_ids.chunks(ROWS_PER_TRANSACTION).enumerate() {
            let done = (done * ROWS_PER_TRANSACTION) as u64;
            job.progress("deleting", "splits", done, Some(split_ids.len() as u64));
            let names: Vec<_> = ids.iter().map(|id| file_name(id)).collect();
            self.data().delete_files(&names, job)?;
            self.write(job, |transaction| {
                ids.iter().try_for_each(|id| transaction.forget_deleted(id))
            })?;
        }
        Ok(collected)
    }
}
