//! Leases: how a writer shows gc that it is alive, and cleans up after itself.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::Serialize;

use super::commit::new_id;
use super::handle::file_name;
use super::metastore::HeldLease;
use super::staging::Heartbeat;
use crate::index::Index;
use crate::storage::Entry;
use crate::{Job, Result};

/// How many splits are deleted in one request, or changed in one transaction.
pub(in crate::index) const SPLITS_AT_ONCE: usize = 500;

/// What gc deleted, and what it held back.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collected {
    /// How many files.
    pub files_deleted: u64,
    /// Their size.
    pub bytes_deleted: u64,
    /// How many files of removed splits are still there, for any reason.
    pub files_held: u64,
    /// Their size.
    pub bytes_held: u64,
    /// When the grace period ends for the last of them, in milliseconds since 1970.
    pub held_until_ms: Option<i64>,
    /// How many of them stay until a fan-out has delivered them.
    pub files_owed: u64,
    /// How many of them stay until a repair, as they may hold the rows of a lost split.
    pub files_awaiting_repair: u64,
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
    heartbeat: Option<Heartbeat>,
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
        let (index, job) = (&self.index, &Job::new(None));
        let notes = match index.leaves_notes() {
            true => index.notes(&self.id, job),
            false => Ok(Default::default()),
        };
        let notes = notes?.remove(&self.id).unwrap_or_default();
        if !self.is_clean {
            let mut left = index.write(job, |transaction| {
                transaction.drop_claim(&self.id)?;
                let unpublished = transaction.unpublished_splits()?.into_iter();
                let own = unpublished.filter(|split| split.lease_id == self.id);
                Ok(own.map(|split| split.split_id).collect::<Vec<_>>())
            })?;
            left.extend(index.noted_splits(&notes, job)?);
            index.discard_splits(&left, &self.id, job)?;
            if left
                .iter()
                .any(|id| index.shared.in_doubt.lock().contains(id))
            {
                return Ok(());
            }
        }
        index.delete_notes(&notes, job)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(held) = self.held.take().map(Mutex::into_inner) else {
            return;
        };
        if self.process_id == std::process::id() {
            self.heartbeat = None;
            // What cannot be deleted now is left to gc.
            let _ = self.clean_up();
            self.index.shared.metastore.release_lease(&self.id, held);
        } else {
            // The heartbeat's thread is the parent's.
            std::mem::forget(self.heartbeat.take());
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
            heartbeat: (self.leaves_notes().then(|| self.start_heartbeat(&id))).transpose()?,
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
            // gc would take another machine's lease for a dead one, as it finds no lock here.
            if self.leaves_notes() && !transaction.lease_is_alive(lease_id)? {
                return Ok(());
            }
            (split_ids.iter()).try_for_each(|id| transaction.stage(id, lease_id).map(drop))
        })?;
        match self.leaves_notes() {
            true => self.write_note(split_ids, lease_id, job),
            false => Ok(()),
        }
    }

    /// Deletes those of a lease's splits that have not been published.
    pub(in crate::index) fn discard_splits(
        &self,
        split_ids: &[String],
        lease_id: &str,
        job: &Job,
    ) -> Result<()> {
        let mut split_ids = split_ids.to_vec();
        split_ids.sort_unstable();
        split_ids.dedup();
        split_ids.retain(|split_id| !self.shared.in_doubt.lock().contains(split_id));
        if split_ids.is_empty() {
            return Ok(());
        }
        let abandoned = self.write_caught_up(job, |transaction| {
            let mut abandoned = Vec::new();
            for split_id in transaction.never_published(&split_ids)? {
                // A split that another machine has staged has no row here.
                if transaction.abandon(&split_id, lease_id, lease_id)? || self.leaves_notes() {
                    abandoned.push(split_id);
                }
            }
            Ok(abandoned)
        })?;
        self.delete_split_files(&abandoned, &mut Collected::default(), job)?;
        self.forget_splits(&abandoned, job)
    }

    /// Deletes the files of abandoned or condemned splits. It counts the half-written ones.
    pub(in crate::index) fn delete_split_files(
        &self,
        split_ids: &[String],
        collected: &mut Collected,
        job: &Job,
    ) -> Result<()> {
        let wanted: HashSet<_> = split_ids.iter().map(String::as_str).collect();
        for (name, entry) in self.temporary_files(job)? {
            if name
                .strip_suffix(".parquet")
                .is_some_and(|id| wanted.contains(id))
            {
                collected.delete(&entry, job)?;
            }
        }
        for (done, ids) in split_ids.chunks(SPLITS_AT_ONCE).enumerate() {
            let done = (done * SPLITS_AT_ONCE) as u64;
            job.progress("deleting", "splits", done, Some(split_ids.len() as u64));
            let names: Vec<_> = ids.iter().map(|id| file_name(id)).collect();
            self.data().delete_files(&names, job)?;
        }
        Ok(())
    }

    /// Drops the rows of splits whose files have been deleted.
    pub(in crate::index) fn forget_splits(&self, split_ids: &[String], job: &Job) -> Result<()> {
        split_ids.chunks(SPLITS_AT_ONCE).try_for_each(|ids| {
            self.write(job, |transaction| {
                ids.iter().try_for_each(|id| transaction.forget_deleted(id))
            })
        })
    }
}
