//! Carrying an answer from the thread that writes it to the client, in bounded memory.
//!
//! A short answer is sent whole, so its failure has a status. A long one is sent while it is
//! written, and a failure then breaks the connection, which no client takes for an end.

use std::io::{self, Write};
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::serve::refusal::Refusal;
use crate::serve::shared::Shared;
use crate::{Error, Job};

const BLOCK_BYTES: usize = 512 << 10;
const BLOCKS_AHEAD: usize = 2;
/// Further queries wait their turn. Prometheus keeps an answer open for each selector of an
/// expression, so this is more than the cores could use.
const QUERIES_AT_ONCE: usize = 16;

enum Block {
    More(Bytes),
    Last(Bytes),
}

/// Where an answer is written.
pub(super) struct Out {
    pending: Vec<u8>,
    sender: mpsc::Sender<Result<Block, Refusal>>,
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() > BLOCK_BYTES {
            // With the last byte held back, an answer that fails ends within a message. That shows
            // even through a proxy whose HTTP/1.0 cannot tell a break from an end.
            let last = self.pending.split_off(self.pending.len() - 1);
            let block = Block::More(std::mem::replace(&mut self.pending, last).into());
            (self.sender.blocking_send(Ok(block))).map_err(|_| Error::Interrupted)?;
        }
        Ok(bytes.len())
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
}

impl Answers {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            turns: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
        }
    }

    /// The body that `write` writes. Its job stops when the client leaves or the time is up.
    pub async fn body(
        &self,
        write: impl FnOnce(&mut Out, &Job) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Body, Refusal> {
        let (shared, limits) = (Arc::clone(&self.shared), &self.shared.limits);
        let turn = timeout(limits.client_timeout, self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| {
            let message = "the server is busy with other queries; try again";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        let (sender, mut receiver) = mpsc::channel(BLOCKS_AHEAD);
        let waiting = Arc::new(());
        let client = Arc::downgrade(&waiting);
        tokio::task::spawn_blocking(move || {
            let pending = Vec::new();
            let mut out = Out { pending, sender };
            let outcome = shared.work_for(client, |job| write(&mut out, job));
            drop(turn);
            let last = outcome.map(|()| Block::Last(out.pending.into()));
            let _ = out.sender.blocking_send(last);
        });
        let allowed = limits.query_timeout;
        let blocks = stream::poll_fn(move |context| {
            let _held_as_long_as_the_stream = &waiting;
            receiver.poll_recv(context)
        });
        let late = Refusal::new(
            StatusCode::GATEWAY_TIMEOUT,
            format!("the query took more than {allowed:?}; select less, or raise query_timeout"),
        );
        let mut blocks = Box::pin(blocks.take_until(sleep(allowed)));
        let first = match blocks.next().await.unwrap_or_else(|| Err(late.clone()))? {
            Block::Last(whole) => return Ok(whole.into()),
            Block::More(first) => first,
        };
        let shared = Arc::clone(&self.shared);
        let rest = stream::try_unfold(Some(blocks), move |blocks| {
            let (late, shared) = (late.clone(), Arc::clone(&shared));
            async move {
                let Some(mut blocks) = blocks else {
                    return Ok(None);
                };
                match blocks.next().await.unwrap_or(Err(late)) {
                    Ok(Block::More(bytes)) => Ok(Some((bytes, Some(blocks)))),
                    Ok(Block::Last(bytes)) => Ok(Some((bytes, None))),
                    Err(Refusal { message, .. }) => {
                        shared.log(format!("Error: an answer was broken off: {message}"));
                        Err(message)
                    }
                }
            }
        });
        Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
    }
}
