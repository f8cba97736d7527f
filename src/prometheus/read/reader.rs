//! A remote read server as a source: which slices to fetch, and the requests for them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoints;
use super::exemplars::{Exemplars, LEAD_MS};
use super::fetched::Fetched;
use super::selection::{self, Selection};
use super::slices::{self, Slice};
use super::spool::AnswerSpool;
use crate::core::time::{Time, TimeUnit};
use crate::model::selector::{Matcher, Op, Selector};
use crate::prometheus::proto::{self, LabelMatcher, ReadQuery, ReadRequest};
use crate::source::ReadingOptions;
use crate::split::read::Query;
use crate::storage::{Answer, Endpoint, Retrier};
use crate::{Error, Job, Result};

/// 22 years of two-hour slices. More means a mistyped start or slice.
const MAX_SLICES: i64 = 100_000;
/// Scrapes are stamped when they begin, so the last moments are not complete yet.
const SETTLING_MS: i64 = 60_000;
/// Stands for "no bound": the years -9999 to 9999, where no server's arithmetic overflows.
const ALL_TIME_MS: Range<i64> = -377_705_116_800_000..253_402_300_800_000;

/// A remote read endpoint, and which of its samples are meant. The serde form holds credentials.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteRead {
    endpoint: Endpoint,
    /// Sorted, and as [`Selector`] displays them, so that order and spacing make no other source.
    selectors: Vec<String>,
    /// Other selectors, each with a time for which the destination has its samples.
    stored: Vec<(String, Slice)>,
    start_ms: Option<i64>,
    end_ms: Option<i64>,
    slice_ms: i64,
    skip_histograms: bool,
    /// Whether to do without chunks, whose encoding may be newer than this release.
    asks_for_samples: bool,
    #[serde(skip)]
    retrier: Retrier,
}

/// A slice that an index has from a server.
pub struct StoredSlice {
    /// The key of its checkpoint.
    pub key: String,
    /// Its time.
    pub slice: Slice,
    /// Whether it was fetched with the selectors of the source that asks.
    pub has_same_selectors: bool,
    selectors: Vec<String>,
}

/// What a server now has for a [`StoredSlice`].
pub struct Refetched {
    /// As [`Fetched::digest`].
    pub digest: u64,
    /// How many samples there are.
    pub count: u64,
    /// A query for the last of them, and the bits of its value.
    pub last: Option<(Query, u64)>,
}

/// The first whole millisecond at or after `time`, which suits both ends of a half-open range.
fn millis(time: Time) -> i64 {
    let nanos = time.nanos(TimeUnit::Millisecond);
    let rounded_up = nanos.saturating_add(999_999).div_euclid(1_000_000);
    rounded_up.clamp(ALL_TIME_MS.start.into(), ALL_TIME_MS.end.into()) as i64
}

impl RemoteRead {
    /// The samples in `time` of the series that match any of `selectors`, or of all series if
    /// there is none. They are fetched `slice_secs` at a time. With `skip_histograms`, native
    /// histograms are left out with a warning.
    pub fn new(
        endpoint: Endpoint,
        selectors: &[Selector],
        time: Range<Option<Time>>,
        slice_secs: u32,
        skip_histograms: bool,
    ) -> Result<Self> {
        let (start_ms, end_ms) = (time.start.map(millis), time.end.map(millis));
        if slice_secs == 0 {
            return Err(Error::Argument("slice must be at least 1s".into()));
        }
        if start_ms.zip(end_ms).is_some_and(|(start, end)| start > end) {
            return Err(Error::Argument("start is after end; swap them".into()));
        }
        let mut selectors: Vec<_> = selectors.iter().map(Selector::to_string).collect();
        selectors.sort();
        selectors.dedup();
        if selectors.is_empty() {
            selectors.push(Selector::default().to_string());
        }
        Ok(Self {
            endpoint,
            selectors,
            stored: Vec::new(),
            start_ms,
            end_ms,
            slice_ms: i64::from(slice_secs) * 1000,
            skip_histograms,
            asks_for_samples: false,
            retrier: Retrier::default(),
        })
    }

    /// Equal for two spellings of one server, account and selectors. It holds no secret.
    pub fn identity(&self) -> String {
        checkpoints::source_name(&self.endpoint, &self.selectors)
    }

    /// The name under which a backfill records that `slice` is stored.
    pub fn slice_key(&self, slice: &Slice) -> String {
        checkpoints::slice_key(&self.identity(), slice)
    }

    /// What all sources of this server and account have in common. It holds no secret.
    pub fn account_name(&self) -> String {
        checkpoints::source_name(&self.endpoint, &[])
    }

    /// See [`Endpoint::token_mark`].
    pub fn token_mark(&self, salt: &str) -> String {
        self.endpoint.token_mark(salt)
    }

    /// Whether the checkpoint `key` is of a slice of this account that shares time with `slice`.
    pub fn may_overlap(&self, slice: &Slice, key: &str) -> bool {
        // The key does not say how far a slice has grown, which is at most to the next cut.
        checkpoints::parse_key(key).is_some_and(|(source, mut other)| {
            other.end_ms = self.next_cut(other.end_ms - 1);
            other.overlaps(slice) && source.starts_with(&self.account_name())
        })
    }

    /// The first instant after `time_ms` at which a slice must end.
    pub fn next_cut(&self, time_ms: i64) -> i64 {
        time_ms + self.slice_ms - time_ms.rem_euclid(self.slice_ms)
    }

    /// The key and time of each slice from another of this server's tenants and, with
    /// `other_servers`, from any other server.
    pub fn strangers_slices<'a>(
        &self,
        checkpoints: &'a BTreeMap<String, Value>,
        other_servers: bool,
    ) -> Result<Vec<(&'a str, Slice)>> {
        let own = checkpoints::recorded(&self.endpoint, checkpoints)?;
        let stranger = |(key, value): (&'a String, _)| {
            let (source, slice) = checkpoints::parse(key, value)?;
            let counts = other_servers || checkpoints::is_of_server(source, &self.endpoint);
            (counts && own.iter().all(|own| own.source != source)).then_some((&**key, slice))
        };
        Ok(checkpoints.iter().filter_map(stranger).collect())
    }

    /// Leaves out, from `start_ms` on, the samples that a stored slice was fetched for.
    pub fn leave_out(&mut self, stored: &StoredSlice, start_ms: i64) {
        let slice = Slice {
            start_ms: start_ms.max(stored.slice.start_ms),
            ..stored.slice
        };
        let selectors = stored.selectors.iter().cloned();
        self.stored.extend(selectors.map(|own| (own, slice)));
    }

    /// The slices in this source's time that were stored from its server and account.
    pub fn stored_slices(&self, checkpoints: &BTreeMap<String, Value>) -> Result<Vec<StoredSlice>> {
        let (own, mut found) = (self.selection(&Selector::default())?.selectors, Vec::new());
        let is_in_time = |(_, slice): &&(String, Slice)| {
            self.start_ms.is_none_or(|start| start < slice.end_ms)
                && self.end_ms.is_none_or(|end| slice.start_ms < end)
        };
        for recorded in checkpoints::recorded(&self.endpoint, checkpoints)? {
            let has_same_selectors = recorded.selectors == own;
            if recorded.unclaimed.is_some()
                && self.endpoint.has_account()
                && !own.contains(&recorded.selectors[0])
            {
                continue;
            }
            found.extend(
                recorded
                    .slices
                    .iter()
                    .filter(is_in_time)
                    .map(|(key, slice)| StoredSlice {
                        key: key.clone(),
                        slice: *slice,
                        has_same_selectors,
                        selectors: recorded.selectors.iter().map(Selector::to_string).collect(),
                    }),
            );
        }
        Ok(found)
    }

    /// Asks for a stored slice again, with this source's credentials.
    pub fn fetch_again(&self, stored: &StoredSlice, job: &Job) -> Result<Refetched> {
        let mut source = self.clone();
        (source.selectors, source.stored) = (stored.selectors.clone(), Vec::new());
        let mut spool = source.fetch(&[stored.slice], &Selector::default(), job)?;
        let (mut count, mut last) = (0, None);
        while let Some(mut piece) = spool.next(true, job)? {
            count += piece.samples.len() as u64;
            last = piece
                .samples
                .pop()
                .map(|sample| (piece.labels, sample))
                .or(last);
        }
        let query = |(labels, sample): (Vec<proto::WireLabel>, proto::WireSample)| {
            let matchers = labels
                .iter()
                .map(|own| Matcher::new(&own.name, Op::Equal, &own.value));
            let at = |millis| Some(Time::Nanos(TimeUnit::Millisecond.to_nanos(millis)));
            let query = Query {
                selector: Selector::new(matchers.collect::<Result<_>>()?),
                start: at(sample.timestamp_ms),
                end: at(sample.timestamp_ms + 1),
            };
            Ok::<_, Error>((query, sample.value_bits))
        };
        Ok(Refetched {
            digest: spool.digest,
            count,
            last: last.map(query).transpose()?,
        })
    }

    /// Refuses sources that may see different series, but whose checkpoints would be the same.
    pub fn refuse_lookalikes(sources: &[Self]) -> Result<()> {
        let has_lookalike = |one: &&Self| {
            (sources.iter()).any(|other| one.endpoint.is_mistaken_for(&other.endpoint))
        };
        match sources.iter().find(has_lookalike) {
            Some(source) => Err(Error::Argument(format!(
                "{source} is given twice with different tokens or headers, which do not tell \
                 sources apart; if they are two tenants, name each in a header such as X-Tenant"
            ))),
            None => Ok(()),
        }
    }

    /// Fetches the whole time range.
    pub fn read_all(&self, options: &ReadingOptions, job: &Job) -> Result<Fetched> {
        options.refuse_file_options()?;
        self.read(&self.slices(Vec::new(), job)?, options, job)
    }

    /// The slices that an index with these checkpoints lacks, oldest first. `record` stores a
    /// further checkpoint.
    pub fn resume(
        &self,
        checkpoints: &BTreeMap<String, Value>,
        mut record: impl FnMut(String, Value) -> Result<()>,
        job: &Job,
    ) -> Result<Vec<Slice>> {
        let own = self.selection(&Selector::default())?.selectors;
        let mut done = Vec::new();
        for recorded in checkpoints::recorded(&self.endpoint, checkpoints)? {
            if let Some(key) = recorded.unclaimed.filter(|_| self.endpoint.has_account()) {
                if !own.contains(&recorded.selectors[0]) {
                    continue;
                }
                // A mistyped user must not take the slices, or the right one would fetch them anew.
                if self.admits_account(job)? {
                    record(key, self.endpoint.account().into())?;
                }
            }
            if recorded.selectors == own {
                done.extend(recorded.slices.into_iter().map(|(_, slice)| slice));
            }
        }
        self.slices(done, job)
    }

    /// Whether the server answers a request with these credentials.
    fn admits_account(&self, job: &Job) -> Result<bool> {
        let (start_ms, end_ms) = (0, 1);
        let answered = self.fetch(&[Slice { start_ms, end_ms }], &Selector::default(), job);
        job.check().map(|()| answered.is_ok())
    }

    /// The slices of the time range, oldest first, less the time that is `done`.
    fn slices(&self, done: Vec<Slice>, job: &Job) -> Result<Vec<Slice>> {
        let start_ms = self.start_ms.ok_or_else(|| {
            Error::Argument(format!("reading {self} needs a start time; give start"))
        })?;
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let mut end_ms = self.end_ms.unwrap_or(now_ms - SETTLING_MS);
        if (end_ms - start_ms) / self.slice_ms > MAX_SLICES {
            return Err(Error::Limit(format!(
                "the time range of {self} makes over {MAX_SLICES} slices; narrow start and end, \
                 or use a longer slice"
            )));
        }
        // Time that has not come must not be recorded as stored, or its samples are never fetched.
        if end_ms > now_ms {
            let future = Slice {
                start_ms: start_ms.max(now_ms),
                end_ms,
            };
            let mut fetched = self.read(&[future], &ReadingOptions::default(), job)?;
            if fetched.next().transpose()?.is_none() {
                end_ms = now_ms;
            }
        }
        Ok(slices::remaining(start_ms..end_ms, self.slice_ms, done))
    }

    /// Fetches `slices`, and gives their rows in bounded memory, shaped by `options`.
    pub fn read(&self, slices: &[Slice], options: &ReadingOptions, job: &Job) -> Result<Fetched> {
        let all = Selector::default();
        let mut fetched = Fetched::new(options, || self.fetch(slices, &all, job), job)?;
        let (Some(first), Some(last)) = (slices.first(), slices.last()) else {
            return Ok(fetched);
        };
        let lead = Slice {
            start_ms: first.start_ms - LEAD_MS,
            end_ms: first.start_ms,
        };
        let time = Slice {
            end_ms: last.end_ms,
            ..lead
        };
        fetched.add_exemplars(|spool| {
            let (client, selectors) = ((&self.endpoint, &self.retrier), self.selection(&all)?);
            let mut exemplars = Exemplars::fetch(client, &selectors.selectors, time, spool, job)?;
            // Some of those just before the start belong to samples before it.
            if exemplars.has_any_before(lead.end_ms) {
                let mut whole = self.clone();
                whole.stored.clear();
                let mut earlier = whole.fetch(&[lead], &all, job)?;
                while let Some(piece) = earlier.next(true, job)? {
                    let floats = piece.samples.iter().map(|sample| sample.timestamp_ms);
                    let times = floats.chain(piece.histograms.iter().map(|own| own.0));
                    exemplars.take(&piece.labels, &times.collect::<Vec<_>>());
                }
            }
            Ok(exemplars)
        })?;
        Ok(fetched)
    }

    /// Fetches, as one slice, what both this source and `query` select.
    pub fn query(&self, query: &Query, job: &Job) -> Result<Fetched> {
        let starts = [self.start_ms, query.start.map(millis)];
        let ends = [self.end_ms, query.end.map(millis)];
        let slice = Slice {
            start_ms: (starts.into_iter().flatten()).fold(ALL_TIME_MS.start, i64::max),
            end_ms: ends.into_iter().flatten().fold(ALL_TIME_MS.end, i64::min),
        };
        let slices = Vec::from_iter((slice.start_ms < slice.end_ms).then_some(slice));
        let fetch = || self.fetch(&slices, &query.selector, job);
        Fetched::new(&ReadingOptions::default(), fetch, job)
    }

    /// What this source selects among the series that match `also`.
    fn selection(&self, also: &Selector) -> Result<Selection> {
        let narrowed = |text: &String| {
            let own = Selector::parse(text)?;
            Ok(Selector::new([own.matchers(), also.matchers()].concat()))
        };
        let stored = |(text, slice): &(String, Slice)| Ok((Selector::parse(text)?, *slice));
        Ok(Selection {
            selectors: self.selectors.iter().map(narrowed).collect::<Result<_>>()?,
            stored: self.stored.iter().map(stored).collect::<Result<_>>()?,
        })
    }

    fn fetch(&self, slices: &[Slice], also: &Selector, job: &Job) -> Result<AnswerSpool> {
        let mut spool = self.fetch_as_asked(slices, also, job)?;
        if !spool.has_unknown_chunks(job)? {
            return Ok(spool);
        }
        // The server can decode its own chunks.
        let source = Self {
            asks_for_samples: true,
            ..self.clone()
        };
        source.fetch_as_asked(slices, also, job)
    }

    fn fetch_as_asked(&self, slices: &[Slice], also: &Selector, job: &Job) -> Result<AnswerSpool> {
        let selection = self.selection(also)?;
        let selectors = selection.selectors.clone();
        let mut spool = AnswerSpool::new(self.endpoint.clone(), selection, self.skip_histograms);
        for (done, &slice) in slices.iter().enumerate() {
            if slices.len() > 1 {
                job.progress("fetching", "slices", done as u64, Some(slices.len() as u64));
            }
            // A server that refuses this side question may still answer the narrower one below.
            let first_series = |matchers| {
                self.ask(matchers, slice, job, |answer| {
                    match answer.status().as_u16() {
                        200 => AnswerSpool::first_labels(&self.endpoint, answer, slice, job),
                        _ => Ok(Vec::new()),
                    }
                })
            };
            for (position, selector) in selectors.iter().enumerate() {
                let matchers = selection::matchers_for(selector, first_series)?;
                self.ask(matchers, slice, job, |mut answer| {
                    match answer.status().as_u16() {
                        200 => spool.add(answer, slice, position),
                        _ => Err(Error::Remote(answer.refusal())),
                    }
                })?;
            }
        }
        Ok(spool)
    }

    /// Sends one query, and again if the answer fails or breaks off while `take` reads it.
    fn ask<T>(
        &self,
        matchers: Vec<LabelMatcher>,
        slice: Slice,
        job: &Job,
        mut take: impl FnMut(Answer) -> Result<T>,
    ) -> Result<T> {
        let mut headers = proto::BODY_HEADERS.to_vec();
        headers.push(("x-prometheus-remote-read-version", "0.1.0"));
        let request = ReadRequest {
            queries: vec![ReadQuery {
                first_ms: slice.start_ms,
                last_ms: slice.end_ms - 1,
                matchers,
            }],
            accepted_response_types: match self.asks_for_samples {
                true => vec![proto::SAMPLES],
                false => vec![proto::STREAMED_XOR_CHUNKS, proto::SAMPLES],
            },
        };
        let body = proto::compress(&request.encode_to_vec())?;
        (self.retrier).run(job, || {
            take(self.endpoint.post(&headers, body.clone(), job)?)
        })
    }
}

impl fmt::Display for RemoteRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl fmt::Debug for RemoteRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteRead({self})")
    }
}
