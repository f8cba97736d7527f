//! Uploads to an object store: one request when small, else parts sent while more is written.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::cloud::{Attempt, Key};
use super::failure::answer_of;
use super::runtime::{handle, wait};
use super::upload::already_exists;
use super::{Retrier, Retry};
use crate::job::PerProcess;
use crate::{Error, Job, Result};

/// S3 and GCS want at least 5 MiB in all parts but the last, and R2 the same size in those.
const PART_BYTES: usize = 8 << 20;
/// The most that S3 and GCS take.
const MAX_PARTS: usize = 10_000;
/// Parts on their way at once, over all uploads of the process to one bucket.
const PARTS_IN_FLIGHT: usize = 6;

/// Kept per bucket, so that one stalled store holds up no other.
static SLOTS: PerProcess<Mutex<HashMap<String, Arc<Semaphore>>>> = PerProcess::new();

pub(super) struct CloudUpload {
    key: Key,
    overwrite: bool,
    job: Job,
    buffer: Vec<u8>,
    size_bytes: u64,
    failed: bool,
    id: Option<MultipartId>,
    /// The parts in order: first those known to be stored, then the others.
    stored: Vec<PartId>,
    sending: VecDeque<JoinHandle<Result<PartId>>>,
}

impl CloudUpload {
    pub fn new(key: Key, overwrite: bool, job: &Job) -> Self {
        Self {
            key,
            overwrite,
            job: job.clone(),
            buffer: Vec::new(),
            size_bytes: 0,
            failed: false,
            id: None,
            stored: Vec::new(),
            sending: VecDeque::new(),
        }
    }

    /// Takes as much of `bytes` as fits the current part.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.buffer.len() == PART_BYTES {
            self.collect(false)?;
            self.send_part()?;
        }
        let taken = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        self.size_bytes += taken as u64;
        Ok(taken)
    }

    fn send_part(&mut self) -> Result<MultipartId> {
        let number = self.stored.len() + self.sending.len();
        if number == MAX_PARTS {
            return Err(Error::Limit(format!(
                "{} would be over {} GiB, the most for one object; write several splits",
                self.key,
                (MAX_PARTS as u64 * PART_BYTES as u64) >> 30
            )));
        }
        let id = match &self.id {
            Some(id) => id.clone(),
            None => {
                let start = |to: Attempt| async move { to.store.create_multipart(&to.path).await };
                let id = wait(self.key.request("write", start)?, &self.job)?;
                self.id.insert(id).clone()
            }
        };
        let slots = (SLOTS.get(|| Ok(Mutex::default()))?.lock())
            .entry(self.key.bucket.identity())
            .or_insert_with(|| Arc::new(Semaphore::new(PARTS_IN_FLIGHT)))
            .clone();
        let slot = wait(async { Ok(slots.acquire_owned().await) }, &self.job)?;
        let part = Bytes::from(std::mem::take(&mut self.buffer));
        let upload = id.clone();
        let send = self.key.request("write", move |to| {
            let (id, part) = (upload.clone(), part.clone().into());
            async move { to.store.put_part(&to.path, &id, number, part).await }
        })?;
        self.sending.push_back(handle()?.spawn(async move {
            let _slot = slot;
            send.await
        }));
        Ok(id)
    }

    /// Takes the outcome of the parts that have one, so that a failure ends the writing early.
    fn collect(&mut self, wait_for_all: bool) -> Result<()> {
        if self.failed {
            let key = &self.key;
            return Err(Error::Storage(format!(
                "cannot write {key}: a part was lost"
            )));
        }
        while let Some(part) = self.sending.front_mut()
            && (wait_for_all || part.is_finished())
        {
            let sent = async { part.await.map_err(|e| Error::Internal(e.to_string()))? };
            let outcome = wait(sent, &self.job);
            self.failed |= outcome.is_err();
            self.stored.push(outcome?);
            self.sending.pop_front();
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        if self.id.is_none() {
            let bytes = std::mem::take(&mut self.buffer).into();
            return self.key.put(bytes, self.overwrite, &self.job);
        }
        self.collect(false)?;
        let id = self.send_part()?;
        self.collect(true)?;
        let parts = std::mem::take(&mut self.stored);
        // object_store has no conditional completion, so look as late as possible.
        if !self.overwrite && self.key.head(&self.job)?.is_some() {
            return Err(already_exists(&self.key));
        }
        let size_bytes = self.size_bytes;
        let complete = move |to: Attempt| {
            let (id, parts) = (id.clone(), parts.clone());
            async move {
                match to.store.complete_multipart(&to.path, &id, parts).await {
                    // The upload is gone if an earlier try completed it.
                    Err(error) if to.is_repeat && is_gone(&error) => {
                        let found = to.store.head(&to.path).await?.size;
                        if found == size_bytes {
                            Ok(())
                        } else {
                            Err(error)
                        }
                    }
                    result => result.map(drop),
                }
            }
        };
        wait(self.key.request("write", complete)?, &self.job)?;
        self.id = None;
        Ok(())
    }
}

/// For GCS, object_store does not turn this 404 into its `NotFound`.
fn is_gone(error: &object_store::Error) -> bool {
    answer_of(error).is_some_and(|(status, _)| status == StatusCode::NOT_FOUND)
}

impl Drop for CloudUpload {
    /// Frees the parts of an unfinished upload, with one short try: the store may be what failed.
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
        let Some(id) = self.id.take() else { return };
        let abort = move |to: Attempt| {
            let id = id.clone();
            async move { to.store.abort_multipart(&to.path, &id).await }
        };
        let once = Retrier::new(Retry {
            attempts: 1,
            ..Retry::default()
        });
        if let (Ok(abort), Ok(handle)) =
            (once.govern(|| self.key.request("abort", abort)), handle())
        {
            let patience = std::time::Duration::from_secs(3);
            let _ = handle.block_on(async { tokio::time::timeout(patience, abort).await });
        }
    }
}
