//! Sending a fixed set of splits, so that it can stop anywhere and go on from there.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::receiver::{Protocol, Rejection, RemoteWrite};
use super::requests::{self, WriteRequest};
use super::series;
use crate::core::job::catch_panic;
use crate::core::time::{Time, TimeUnit};
use crate::index::Index;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::Retrier;
use crate::{Job, Result};

/// About how many rows are in memory at once. Stored positions depend on it.
const LOAD_ROWS: u64 = 8 << 20;
/// From this size on, an empty request first finds out whether decoding the rows is worthwhile.
const PROBE_ROWS: u64 = 200_000;
const POLL: Duration = Duration::from_millis(50);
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

    /// Sends what is due of the samples that pass `query`, which must be the same in every run and
    /// have its times as instants. `answered` is called after each request.
    pub fn run(
        &mut self,
        (index, query): (&Index, &Query),
        receiver: &RemoteWrite,
        retrier: &Retrier,
        answered: &mut dyn FnMut(&Self) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        if self.rows >= PROBE_ROWS {
            // A receiver that rejects an empty request is still there.
            receiver.send(&WriteRequest::default(), retrier, &Mutex::default(), job)?;
        }
        let splits = self.split_ids.iter().map(|id| index.split(id, job));
        let splits = splits.collect::<Result<Vec<_>>>()?;
        let (options, mut position) = (&receiver.options, 0);
        for load in loads(&splits, query) {
            if self.unsent.is_empty() {
                break;
            }
            let mut set = index.series_of(&splits, &load, job)?;
            set.warnings.drain(..).for_each(|warning| job.warn(warning));
            let exemplars = index.exemplars_of(&splits, &load, job)?;
            let types = match receiver.protocol() {
                Protocol::V1 => HashMap::new(),
                Protocol::V2 => index.metric_types(&splits, &load, job)?,
            };
            let naming = (&receiver.endpoint, options.utf8_names);
            let series = series::prepare(naming, set, exemplars, &types, job)?;
            let due = self.unsent.clone();
            let requests = requests::plan(&series, &mut position, due, options.max_samples);
            self.send(&requests, receiver, retrier, answered, job)?;
        }
        self.unsent.clear();
        Ok(())
    }

    /// Sends requests in their order, several at once where they may overtake each other. It begins
    /// with one at a time, and goes back to that whenever one has to be retried.
    fn send(
        &mut self,
        requests: &[WriteRequest<'_>],
        receiver: &RemoteWrite,
        retrier: &Retrier,
        answered: &mut dyn FnMut(&Self) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        let (retrying, (report, reports)) = (&Mutex::default(), mpsc::channel());
        let mut waiting = requests.iter().peekable();
        let (mut in_flight, mut answers, mut outcome) =
            (Vec::<&WriteRequest<'_>>::new(), 0, Ok(()));
        thread::scope(|scope| {
            loop {
                if retrying.is_locked() {
                    answers = 0;
                }
                while outcome.is_ok()
                    && in_flight.len() < answers.clamp(1, receiver.options.max_in_flight)
                    && let Some(request) =
                        waiting.next_if(|next| in_flight.iter().all(|own| next.may_overtake(own)))
                {
                    let report = report.clone();
                    thread::Builder::new().spawn_scoped(scope, move || {
                        let answer = catch_panic(|| receiver.send(request, retrier, retrying, job));
                        drop(report.send((request, answer)));
                    })?;
                    in_flight.push(request);
                }
                if in_flight.is_empty() {
                    return outcome;
                }
                // The requests see a stop at their own next check.
                outcome = outcome.and(job.check());
                if let Ok((request, answer)) = reports.recv_timeout(POLL) {
                    in_flight.retain(|own| own.positions != request.positions);
                    answers += 1;
                    outcome = outcome.and(answer.and_then(|rejection| {
                        self.record(request.positions.clone(), rejection);
                        answered(self)
                    }));
                }
            }
        })
    }

    /// Notes the answer to the request of these positions, which lie in one range of `unsent`.
    fn record(&mut self, sent: Range<u64>, rejection: Option<Rejection>) {
        let at = self.unsent.partition_point(|range| range.end <= sent.start);
        if let Some(range) = self.unsent.remove(at) {
            let rest = [sent.end..range.end, range.start..sent.start].into_iter();
            (rest.filter(|rest| !rest.is_empty())).for_each(|rest| self.unsent.insert(at, rest));
        }
        let Some(rejection) = rejection else {
            self.delivered += sent.end - sent.start;
            return;
        };
        self.rejection.get_or_insert(rejection);
        self.rejected.push(sent);
        self.rejected.sort_by_key(|range| range.start);
        self.rejected.dedup_by(|later, first| {
            let touches = first.end == later.start;
            first.end = if touches { later.end } else { first.end };
            touches
        });
    }
}

/// Stretches of whole milliseconds that cover what `query` wants of the splits, oldest first.
fn loads(splits: &[SplitMetadata], query: &Query) -> Vec<Query> {
    let ranges = || splits.iter().filter_map(SplitMetadata::time_range_nanos);
    let first = ranges().map(|(first, _)| first.div_euclid(NANOS_PER_MS));
    let last = ranges().map(|(_, last)| last.div_euclid(NANOS_PER_MS));
    let (first, last) = (first.min().unwrap_or(0), last.max().unwrap_or(0));
    let rows: u64 = splits.iter().map(|split| split.num_rows).sum();
    let count = i128::from(rows.div_ceil(LOAD_ROWS));
    let cut = |number: i128| {
        let millis = first + (last - first + 1) * number / count;
        (0 < number && number < count).then_some(millis * NANOS_PER_MS)
    };
    let nanos = |time: Option<Time>| time.map(|time| time.nanos(TimeUnit::Nanosecond));
    let load = |number| {
        let start = cut(number).max(nanos(query.start));
        let end = cut(number + 1).into_iter().chain(nanos(query.end)).min();
        (start.zip(end).is_none_or(|(start, end)| start < end)).then(|| Query {
            selector: query.selector.clone(),
            start: start.map(Time::Nanos),
            end: end.map(Time::Nanos),
        })
    };
    (0..count).filter_map(load).collect()
}
