//! Staged splits in a bucket, whose writers need not share a metastore.
//!
//! Before a writer uploads splits, it names them in a note under `staged/<lease>/`. The lease's
//! holder rewrites one more file there as a sign of life. That only tells gc which files to look at
//! and when. What keeps a commit from naming a deleted file is the mark that gc commits first.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rayon::prelude::*;

use super::commit::{check_split_id, new_id, to_json};
use super::handle::Index;
use super::log::fetch_all;
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
/// A writer on another machine that has been silent for this long is taken for dead.
pub(in crate::index) const MAX_SILENCE: Duration = Duration::from_secs(600);

/// While it lives, a thread shows other machines that a lease is held.
pub(super) struct Heartbeat {
    _stop: mpsc::Sender<()>,
}

impl Index {
    pub(in crate::index) fn is_in_bucket(&self) -> bool {
        self.location().local_path().is_none()
    }

    /// Whether this handle's writers leave notes. PostgreSQL shows their splits to all machines.
    pub(super) fn leaves_notes(&self) -> bool {
        self.is_in_bucket() && self.shared.metastore.file().is_some()
    }

    fn notes_folder(&self) -> Location {
        self.location().join("staged")
    }

    pub(super) fn start_heartbeat(&self, lease_id: &str) -> Result<Heartbeat> {
        let file = self.notes_folder().join(lease_id).join("alive");
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            let mut upload = file.create_via(None, true, &Job::new(None))?;
            upload.write_all(b"{}")?;
            upload.commit()
        };
        let run = move || {
            while stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // A missed beat can at worst make the writer's commit fail.
                let _ = beat();
            }
        };
        (std::thread::Builder::new()
            .name("sortsplit-lease".into())
            .spawn(run))
        .map_err(|error| Error::io("cannot start a thread", error))?;
        Ok(Heartbeat { _stop: stop })
    }

    pub(super) fn write_note(&self, split_ids: &[String], lease_id: &str, job: &Job) -> Result<()> {
        let note = self
            .notes_folder()
            .join(&format!("{lease_id}/{}.json", new_id()));
        note.put_new(&self.scratch(), to_json(&split_ids)?.into(), job)
    }

    /// The files of the leases whose ids begin with `start`, by lease.
    pub(in crate::index) fn notes(
        &self,
        start: &str,
        job: &Job,
    ) -> Result<BTreeMap<String, Vec<Entry>>> {
        let mut leases = BTreeMap::<_, Vec<_>>::new();
        for file in self.notes_folder().list_starting(start, job)? {
            if let Some((lease_id, _)) = file.name.split_once('/')
                && lease_id.parse::<ulid::Ulid>().is_ok()
            {
                leases.entry(lease_id.to_owned()).or_default().push(file);
            }
        }
        Ok(leases)
    }

    /// The splits that these files name. Some may have been published, or never written.
    pub(in crate::index) fn noted_splits(&self, files: &[Entry], job: &Job) -> Result<Vec<String>> {
        let notes: Vec<_> = files
            .iter()
            .filter(|file| file.name.ends_with(".json"))
            .collect();
        let read = |note: &&Entry| match note.location.read(job) {
            Err(Error::NotFound(_)) => Ok(Vec::<String>::new()),
            // A damaged note names nothing, and must not stop gc for good.
            bytes => Ok(serde_json::from_slice(&bytes?).unwrap_or_default()),
        };
        let mut split_ids =
            fetch_all(&notes, ("finding staged splits", "notes"), job, read)?.concat();
        split_ids.retain(|split_id| check_split_id(split_id).is_ok());
        Ok(split_ids)
    }

    pub(in crate::index) fn delete_notes(&self, files: &[Entry], job: &Job) -> Result<()> {
        let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
        match names.is_empty() {
            true => Ok(()),
            false => self.notes_folder().delete_files(&names, job),
        }
    }

    /// Those of these splits that the metastore has no row for, though their files are in the
    /// bucket. Another machine has staged them.
    pub(super) fn staged_elsewhere<'a>(
        &self,
        split_ids: &[&'a str],
        job: &Job,
    ) -> Result<Vec<&'a str>> {
        if !self.is_in_bucket() || split_ids.is_empty() {
            return Ok(Vec::new());
        }
        let unpublished = self.peek(job, |transaction| transaction.unpublished_splits())?;
        let mut unknown: HashSet<_> = split_ids.iter().copied().collect();
        for split in &unpublished {
            unknown.remove(split.split_id.as_str());
        }
        self.with_files(Vec::from_iter(unknown), job)
    }

    /// Those of these splits whose files exist.
    pub(in crate::index) fn with_files<T: AsRef<str> + Send>(
        &self,
        split_ids: Vec<T>,
        job: &Job,
    ) -> Result<Vec<T>> {
        let look = |split_id: T| {
            let exists = self.split_location(split_id.as_ref()).exists(job);
            exists.map(|exists| exists.then_some(split_id)).transpose()
        };
        match split_ids.is_empty() {
            true => Ok(split_ids),
            false => job.parallel(|| split_ids.into_par_iter().filter_map(look).collect()),
        }
    }
}
