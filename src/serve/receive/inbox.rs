//! A request's way from its body to its verdict, whatever its protocol.

use std::sync::Arc;

use arrow::array::RecordBatch;
use axum::extract::Request;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{Semaphore, oneshot};
use xxhash_rust::xxh3::xxh3_128;

use super::queue::{BUFFER_BYTES, CommitQueue};
use super::rows::{RowRules, in_units, stamp};
use super::signal::OwnSignal;
use super::store::{RequestRows, RowStore, Verdict, refusal_of, try_later};
use crate::core::job::threads;
use crate::fanout::Fanout;
use crate::index::Index;
use crate::model::names;
use crate::prometheus::LeftOut;
use crate::serve::body::{Body, Encoding};
use crate::serve::refusal::Refusal;
use crate::serve::shared::Shared;
use crate::source::Signal;
use crate::source::text::Parsed;
use crate::{Error, Job, MemoryCount, Result};

const SMALL_COMMIT_ROWS: usize = 1 << 16;

/// What was stored of a request, now or when it was first sent.
#[derive(Default)]
pub(super) struct Receipt {
    /// Its samples, histograms and exemplars.
    pub written: [usize; 3],
    pub left_out: LeftOut,
}

pub(super) struct Inbox {
    pub store: RowStore,
    pub queue: CommitQueue<(RequestRows, oneshot::Sender<Verdict>)>,
    pub shared: Arc<Shared>,
    rules: RowRules,
    signal: OwnSignal,
    /// A permit for each request that may be decoded at once.
    decoders: Arc<Semaphore>,
    /// For small commits. In the common pool they would wait behind merges and queries, and spend
    /// more on waking threads than those save.
    lone_thread: ThreadPool,
}

fn written(rows: &RecordBatch) -> [usize; 3] {
    [names::VALUE, names::HISTOGRAM, names::EXEMPLAR_VALUE].map(|name| {
        let column = rows.column_by_name(name);
        column.map_or(0, |column| column.len() - column.null_count())
    })
}

impl Inbox {
    pub fn new(
        index: &Index,
        fanout: Option<Arc<Fanout>>,
        shared: &Arc<Shared>,
        job: &Job,
    ) -> Result<Self> {
        Ok(Self {
            rules: RowRules::new(&index.state(job)?),
            store: RowStore {
                index: index.clone(),
                fanout,
                counts: Default::default(),
            },
            queue: CommitQueue::new(),
            shared: Arc::clone(shared),
            signal: OwnSignal::default(),
            decoders: Arc::new(Semaphore::new(threads())),
            lone_thread: (ThreadPoolBuilder::new().num_threads(1).build())
                .map_err(|error| Error::Limit(format!("cannot start a thread: {error}")))?,
        })
    }

    /// Returns once the request's rows are committed.
    pub async fn receive(
        self: Arc<Self>,
        request: Request,
        (signal, usual): (Signal, Encoding),
        decode: impl FnOnce(&[u8]) -> Result<(Parsed, LeftOut)> + Send + 'static,
    ) -> Result<Receipt, Refusal> {
        let shared = Arc::clone(&self.shared);
        let body = Body::read(request, &shared).await?;
        let turn = Arc::clone(&self.decoders).acquire_owned().await;
        let (answer, verdict) = oneshot::channel();
        let admit = move |job: &Job| {
            let _turn = turn;
            let bytes = body.decompressed(usual)?;
            let admitted = decode(&bytes).and_then(|(parsed, left_out)| {
                self.admit((parsed, left_out), signal, xxh3_128(&bytes), answer, job)
            });
            admitted.map_err(|error| refusal_of(&error))
        };
        let receipt = shared.blocking(admit).await?;
        (verdict.await).unwrap_or_else(|_| Err(try_later("the server is stopping".into())))?;
        Ok(receipt)
    }

    /// Queues the rows that the index can take.
    fn admit(
        &self,
        (parsed, mut left_out): (Parsed, LeftOut),
        signal: Signal,
        hash: u128,
        answer: oneshot::Sender<Verdict>,
        job: &Job,
    ) -> Result<Receipt> {
        let (counts, total) = (&self.store.counts, parsed.rows as u64 + left_out.rows);
        counts.admitted.add(total);
        let queue = || {
            if parsed.rows > 0 {
                self.signal.admit(&self.store.index, signal, job)?;
            }
            let mut rows = self.rules.batch(parsed)?;
            // Two equal requests without times may well tell of two events.
            let is_stamped = signal == Signal::Logs && stamp(&mut rows)?;
            let id = format!("{:032x}", if is_stamped { rand::random() } else { hash });
            let rows = in_units(self.rules.in_time(rows, &mut left_out)?)?;
            let (written, mut memory) = (written(&rows), MemoryCount::default());
            memory.add(&rows);
            if rows.num_rows() == 0 {
                let _ = answer.send(Ok(()));
            } else if !(self.queue)
                .offer((RequestRows { id, rows }, answer), memory.sorting_bytes())
            {
                return Err(Error::Busy(format!(
                    "{} MiB of rows wait for a commit already; try again",
                    BUFFER_BYTES >> 20
                )));
            }
            Ok(Receipt { written, left_out })
        };
        let queued = queue();
        (counts.refused).add(queued.as_ref().map_or(total, |it| it.left_out.rows));
        queued
    }

    /// Commits what is queued, until the queue is closed and empty.
    pub fn commit_all(&self) {
        let job = Job::new(None);
        while let Some(taken) = self.queue.take() {
            let (requests, answers): (Vec<_>, Vec<_>) = taken.into_iter().unzip();
            let store = || self.store.store(&requests, &job);
            let rows: usize = requests.iter().map(|it| it.rows.num_rows()).sum();
            let verdicts = match rows < SMALL_COMMIT_ROWS {
                true => self.lone_thread.install(store),
                false => store(),
            };
            self.queue.release();
            for (answer, verdict) in answers.into_iter().zip(verdicts) {
                // A sender that has left will send its request again.
                let _ = answer.send(verdict);
            }
            for warning in job.take_warnings() {
                self.shared.log(format!("Warning: {warning}"));
            }
        }
    }
}
