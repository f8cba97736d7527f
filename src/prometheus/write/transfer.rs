//! Sending a fixed set of splits, so that it can stop anywhere and go on from there.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::receiver::{Rejection, RemoteWrite};
use super::requests::{self, Outgoing, WriteRequest};
use crate::core::time::Time;
use crate::index::Index;
use crate::prometheus::proto;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::Retrier;
use crate::{Job, Result};

/// About how many rows are in memory at once. Stored positions depend on it.
const LOAD_ROWS: u64 = 8 << 20;
/// From this size on, an empty request first finds out whether decoding the rows is worthwhile.
const PROBE_ROWS: u64 = 200_000;
const NANOS_PER_MS: i128 = 1_000_000;

/// How far the samples of some splits have come. Ranges are positions in the order of sending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// The splits, whose samples are merged.
    pub split_ids: Vec<String>,
    /// Their rows. Some may not be sent as samples, such as exact repeats.
    rows: u64,
    unsent: VecDeque<Range<u64>>,
    rejected: Vec<Range<u64>>,
    /// Samples that the receiver acknowledged.
    pub delivered: u64,
    /// The first rejection.
    pub rejection: Option<Rejection>,
}

fn total<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    ranges
        .into_iter()
        .map(|range| range.end - range.start)
        .sum()
}

impl Transfer {
    /// Nothing is sent yet.
    pub fn new(split_ids: Vec<String>, rows: u64) -> Self {
        Self {
            split_ids,
            rows,
            unsent: std::iter::once(0..rows).collect(),
            rejected: Vec::new(),
            delivered: 0,
            rejection: None,
        }
    }

    /// Rows still to be sent.
    pub fn pending(&self) -> u64 {
        total(&self.unsent)
    }

    /// Samples of the requests that were rejected.
    pub fn rejected(&self) -> u64 {
        total(&self.rejected)
    }

    /// Rows that turned out to be no sample of their own.
    pub fn skipped(&self) -> u64 {
        self.rows - self.delivered - self.pending() - self.rejected()
    }

    /// Makes the rejected samples, and no acknowledged one, due again.
    pub fn requeue(&mut self) {
        self.unsent.extend(self.rejected.drain(..));
        self.unsent.make_contiguous().sort_by_key(|r| r.start);
        self.rejection = None;
    }

    /// Sends what is due. `answered` is called after each request.
    pub fn run(
        &mut self,
        index: &Index,
        receiver: &RemoteWrite,
        retrier: &Retrier,
        answered: &mut dyn FnMut(&Self) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        if self.rows >= PROBE_ROWS {
            // A receiver that rejects an empty request is still there.
            receiver.send(&proto::compress(&[])?, retrier, job)?;
        }
        let splits = self.split_ids.iter().map(|id| index.split(id, job));
        let splits = splits.collect::<Result<Vec<_>>>()?;
        let mut sender = Sender {
            due: self.unsent.clone(),
            position: 0,
            request: WriteRequest::default(),
            transfer: self,
            receiver,
            retrier,
            answered,
            job,
        };
        for query in loads(&splits) {
            if sender.due.is_empty() {
                break;
            }
            let mut set = index.series_of(&splits, &query, job)?;
            set.warnings.drain(..).for_each(|warning| job.warn(warning));
            let exemplars = index.exemplars_of(&splits, &query, job)?;
            let series = requests::prepare(receiver, set, exemplars, job)?;
            requests::in_order(&series, |one, run| sender.offer(one, run))?;
        }
        sender.flush()?;
        self.unsent.clear();
        Ok(())
    }
}

/// Stretches of whole milliseconds that cover the splits, oldest first.
fn loads(splits: &[SplitMetadata]) -> Vec<Query> {
    let ranges = || splits.iter().filter_map(SplitMetadata::time_range_nanos);
    let first = ranges().map(|(first, _)| first.div_euclid(NANOS_PER_MS));
    let last = ranges().map(|(_, last)| last.div_euclid(NANOS_PER_MS));
    let (first, last) = (first.min().unwrap_or(0), last.max().unwrap_or(0));
    let rows: u64 = splits.iter().map(|split| split.num_rows).sum();
    let count = i128::from(rows.div_ceil(LOAD_ROWS));
    let cut = |number: i128| {
        let millis = first + (last - first + 1) * number / count;
        (0 < number && number < count).then_some(Time::Nanos(millis * NANOS_PER_MS))
    };
    let load = |number| Query {
        start: cut(number),
        end: cut(number + 1),
        ..Query::default()
    };
    (0..count).map(load).collect()
}

struct Sender<'a> {
    transfer: &'a mut Transfer,
    /// What is neither sent nor in `request`.
    due: VecDeque<Range<u64>>,
    /// The position of the next sample that is offered.
    position: u64,
    request: WriteRequest,
    receiver: &'a RemoteWrite,
    retrier: &'a Retrier,
    answered: &'a mut dyn FnMut(&Transfer) -> Result<()>,
    job: &'a Job,
}

impl Sender<'_> {
    /// Sends those samples of `run` that are due.
    fn offer(&mut self, series: &Outgoing, run: Range<usize>) -> Result<()> {
        let start = self.position;
        self.position += run.len() as u64;
        while let Some(due) = self.due.front_mut().filter(|due| due.start < self.position) {
            let room = self.request.room(series, self.receiver.max_samples) as u64;
            let count = room.min(due.end.min(self.position) - due.start);
            let from = run.start + (due.start - start) as usize;
            (self.request).push(series, from..from + count as usize, due.start);
            due.start += count;
            if due.is_empty() {
                self.due.pop_front();
            }
            if self.request.room(series, self.receiver.max_samples) == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let request = std::mem::take(&mut self.request);
        if request.positions.is_empty() {
            return Ok(());
        }
        let body = proto::compress(&request.message)?;
        match self.receiver.send(&body, self.retrier, self.job)? {
            None => self.transfer.delivered += total(&request.positions),
            Some(rejection) => {
                self.transfer.rejection.get_or_insert(rejection);
                for range in request.positions {
                    requests::extend(&mut self.transfer.rejected, range);
                }
            }
        }
        self.transfer.unsent.clone_from(&self.due);
        (self.answered)(self.transfer)
    }
}
