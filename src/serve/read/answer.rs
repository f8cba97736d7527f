//! Carrying an answer from the thread that writes it to the client, in bounded memory.
//!
//! An answer is finished before it is sent. So every failure has a status, and no query waits for
//! its client. Prometheus opens an answer for each selector of an expression before it reads any,
//! and queries that waited for it would keep its other selectors from their turn.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::serve::metrics::Exposition;
use crate::serve::refusal::Refusal;
use crate::serve::shared::Shared;
use crate::storage::Spool;
use crate::{Error, Job, Result};

const BLOCK_BYTES: usize = 256 << 10;
/// So many blocks of all answers wait in memory, and so many more in temporary files.
const BLOCKS_IN_MEMORY: usize = (64 << 20) / BLOCK_BYTES;
const BLOCKS_IN_FILES: usize = (8 << 30) / BLOCK_BYTES;
/// Further queries wait their turn.
const QUERIES_AT_ONCE: usize = 8;

enum Block {
    Held(Bytes),
    Spilled(Arc<Spool>, Range<u64>),
}

/// Where an answer is written.
pub(super) struct Out {
    answers: Answers,
    /// Each with the room that it takes.
    blocks: Vec<(Block, OwnedSemaphorePermit)>,
    pending: Vec<u8>,
    spool: Option<Arc<Spool>>,
}

impl Out {
    /// Forgets what was written.
    pub fn clear(&mut self) {
        (self.blocks, self.pending, self.spool) = Default::default();
    }

    fn end_block(&mut self) -> Result<()> {
        let room = |rooms: &Arc<Semaphore>| Arc::clone(rooms).try_acquire_owned();
        if let Ok(room) = room(&self.answers.memory_room) {
            let full = std::mem::replace(&mut self.pending, Vec::with_capacity(BLOCK_BYTES));
            self.blocks.push((Block::Held(full.into()), room));
            return Ok(());
        }
        let room = room(&self.answers.file_room).map_err(|_| {
            Error::Busy("too many answers wait for their clients; try again, or select less".into())
        })?;
        let spool = match &self.spool {
            Some(spool) => spool,
            None => self.spool.insert(Arc::new(Spool::new("select less")?)),
        };
        let range = spool.put(&self.pending)?;
        (self.blocks).push((Block::Spilled(Arc::clone(spool), range), room));
        self.pending.clear();
        Ok(())
    }

    /// A client that has not taken it all by `deadline` is cut off.
    fn into_response(self, deadline: Instant) -> Response {
        let last = Bytes::from(self.pending);
        if self.blocks.is_empty() {
            return Body::from(last).into_response();
        }
        let length = self.blocks.len() * BLOCK_BYTES + last.len();
        let blocks = stream::iter(self.blocks).then(move |(block, _room)| async move {
            match block {
                _ if Instant::now() > deadline => Err(Error::Interrupted),
                Block::Held(bytes) => Ok(bytes),
                Block::Spilled(spool, range) => {
                    let read = tokio::task::spawn_blocking(move || spool.get(&range));
                    Ok(read.await.map_err(|_| Error::Interrupted)??.into())
                }
            }
        });
        let body = Body::from_stream(blocks.chain(stream::iter([Ok(last)])));
        ([(header::CONTENT_LENGTH, length)], body).into_response()
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == BLOCK_BYTES {
            self.end_block()?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs queries, a few at a time.
#[derive(Clone)]
pub(super) struct Answers {
    pub shared: Arc<Shared>,
    turns: Arc<Semaphore>,
    memory_room: Arc<Semaphore>,
    file_room: Arc<Semaphore>,
}

impl Answers {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            turns: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            memory_room: Arc::new(Semaphore::new(BLOCKS_IN_MEMORY)),
            file_room: Arc::new(Semaphore::new(BLOCKS_IN_FILES)),
        }
    }

    /// Sends what `write` writes, under the headers that it returns. Its job stops when the client
    /// leaves or the time is up.
    pub async fn respond(
        &self,
        write: impl FnOnce(&mut Out, &Job) -> Result<Headers, Refusal> + Send + 'static,
    ) -> Result<Response, Refusal> {
        let limits = &self.shared.limits;
        let turn = timeout(limits.client_timeout, self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| {
            let message = "the server is busy with other queries; try again";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        let mut out = Out {
            answers: self.clone(),
            blocks: Vec::new(),
            pending: Vec::new(),
            spool: None,
        };
        let (began, allowed) = (Instant::now(), limits.query_timeout);
        let work = self.shared.blocking(move |job| {
            let _turn = turn;
            Ok((write(&mut out, job)?, out))
        });
        let (headers, out) = timeout(allowed, work).await.map_err(|_| {
            let message = format!(
                "the query took more than {allowed:?}; select less, or raise query_timeout"
            );
            Refusal::new(StatusCode::GATEWAY_TIMEOUT, message)
        })??;
        let headers = axum::response::AppendHeaders(headers.iter().copied());
        Ok((headers, out.into_response(began + allowed)).into_response())
    }

    pub fn metrics(&self, out: &mut Exposition) {
        let name = "sortsplit_read_queries";
        out.family(name, "gauge", "Queries that are being worked on.");
        let at_work = QUERIES_AT_ONCE - self.turns.available_permits();
        out.sample(name, &[], at_work as f64);
    }
}

pub(super) type Headers = &'static [(&'static str, &'static str)];
