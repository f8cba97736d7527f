//! Uploads to an object store: one request when small, else parts sent while more is written.
//!
//! Of two uploads that may not replace an object, one fails. S3 completes an upload on that
//! condition. Azure discards the other's parts when the first is completed. GCS takes no condition
//! there, so the parts go to a hidden key, which is then copied on that condition.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::Xxh3Default;

use super::bucket::{KEEPS_EXISTING, Provider};
use super::cloud::{Attempt, ObjectKey};
use super::failure::{already_exists, is_overtaken};
use super::retry::{Retrier, Retry};
use super::runtime::{handle, wait};
use crate::core::job::PerProcess;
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
    key: ObjectKey,
    /// The key that the parts are sent to.
    parts_key: ObjectKey,
    overwrite: bool,
    job: Job,
    buffer: Vec<u8>,
    size_bytes: u64,
    /// Of the parts so far. It tells our own object from a rival's after a lost answer.
    hash: Box<Xxh3Default>,
    failed: bool,
    id: Option<MultipartId>,
    /// The parts in order: first those known to be stored, then the others.
    stored: Vec<PartId>,
    sending: VecDeque<JoinHandle<Result<PartId>>>,
}

impl CloudUpload {
    pub fn new(key: ObjectKey, overwrite: bool, job: &Job) -> Self {
        let mut parts_key = key.clone();
        if key.bucket.provider == Provider::Gcs && !overwrite {
            let folder = &key.name[..key.name.rfind('/').map_or(0, |slash| slash + 1)];
            parts_key.name = format!("{folder}.{:032x}.tmp", rand::random::<u128>());
        }
        Self {
            key,
            parts_key,
            overwrite,
            job: job.clone(),
            buffer: Vec::new(),
            size_bytes: 0,
            hash: Box::default(),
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
                let id = wait(self.parts_key.request("write", start)?, &self.job)?;
                self.id.insert(id).clone()
            }
        };
        let slots = (SLOTS.get(|| Ok(Mutex::default()))?.lock())
            .entry(self.key.bucket.identity())
            .or_insert_with(|| Arc::new(Semaphore::new(PARTS_IN_FLIGHT)))
            .clone();
        let slot = wait(async { Ok(slots.acquire_owned().await) }, &self.job)?;
        let part = Bytes::from(std::mem::take(&mut self.buffer));
        self.hash.update(&part);
        let upload = id.clone();
        let send = self.parts_key.request("write", move |to| {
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
        // On Azure this finds the rival that was complete before our first part.
        if !self.overwrite && self.key.head(&self.job)?.is_some() {
            return Err(already_exists(&self.key));
        }
        let keeps_existing = !self.overwrite;
        let complete = move |to: Attempt| {
            let (id, parts) = (id.clone(), parts.clone());
            KEEPS_EXISTING.scope(keeps_existing, async move {
                let completed = to.store.complete_multipart(&to.path, &id, parts).await;
                Completion::of(completed, &to)
            })
        };
        let completion = wait(self.parts_key.request("write", complete)?, &self.job)?;
        self.confirm(completion, &self.parts_key)?;
        self.id = None;
        if self.parts_key.name == self.key.name {
            return Ok(());
        }
        let hidden = self.parts_key.path()?;
        let copy = move |to: Attempt| {
            let hidden = hidden.clone();
            async move { Completion::of(to.store.copy_if_not_exists(&hidden, &to.path).await, &to) }
        };
        let copied = wait(self.key.request("write", copy)?, &self.job);
        // The outcome stands even if the hidden object stays behind.
        drop(self.parts_key.delete(&Job::default()));
        self.confirm(copied?, &self.key)
    }

    /// Fails unless `key` now holds this upload.
    fn confirm(&self, completion: Completion, key: &ObjectKey) -> Result<()> {
        let Completion::Overtaken { is_repeat } = completion else {
            return Ok(());
        };
        match key.head(&self.job)? {
            Some(found) if is_repeat && found.size == self.size_bytes && self.is_at(key)? => Ok(()),
            Some(_) if !self.overwrite => Err(already_exists(key)),
            _ => Err(Error::Storage(format!(
                "cannot write {key}: the store no longer has the uploaded parts; write it again"
            ))),
        }
    }

    /// Whether the object at `key`, which has our size, also has our bytes.
    fn is_at(&self, key: &ObjectKey) -> Result<bool> {
        let mut hash = Xxh3Default::new();
        for start in (0..self.size_bytes).step_by(PART_BYTES) {
            let range = start..self.size_bytes.min(start + PART_BYTES as u64);
            hash.update(&wait(key.get(Some(range), None)?, &self.job)?);
        }
        Ok(hash.digest128() == self.hash.digest128())
    }
}

/// How the request ended that was to make an object appear.
enum Completion {
    Done,
    /// Another request came first. On a repeat, that may have been our own earlier try.
    Overtaken {
        is_repeat: bool,
    },
}

impl Completion {
    fn of<T>(result: object_store::Result<T>, attempt: &Attempt) -> object_store::Result<Self> {
        let is_repeat = attempt.is_repeat;
        match result {
            Err(error) if is_overtaken(&error) => Ok(Self::Overtaken { is_repeat }),
            result => result.map(|_| Self::Done),
        }
    }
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
        if let (Ok(abort), Ok(handle)) = (
            once.govern(|| self.parts_key.request("abort", abort)),
            handle(),
        ) {
            let patience = std::time::Duration::from_secs(3);
            let _ = handle.block_on(async { tokio::time::timeout(patience, abort).await });
        }
    }
}
