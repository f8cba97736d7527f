//! Prometheus remote read: a server's samples as a metrics table.

mod fetched;
pub(crate) mod proto;
mod slices;
mod spool;
mod xor;

use std::fmt;
use std::ops::Range;

use prost::Message;
use serde::{Deserialize, Serialize};

pub use fetched::Fetched;
pub use slices::Slice;

use self::proto::{LabelMatcher, ReadQuery, ReadRequest};
use self::spool::Spool;
use crate::schema::time::TimeUnit;
use crate::split::read::{METRIC_LABEL, Op, Query, Selector, Time};
use crate::storage::{Endpoint, Retrier};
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
    /// As [`Selector`] displays it, so that spacing makes no other source.
    selector: String,
    start_ms: Option<i64>,
    end_ms: Option<i64>,
    slice_ms: i64,
    skip_histograms: bool,
    #[serde(skip)]
    retrier: Retrier,
}

/// The first whole millisecond at or after `time`, which suits both ends of a half-open range.
fn millis(time: Time) -> i64 {
    let nanos = time.nanos(TimeUnit::Millisecond);
    let rounded_up = nanos.saturating_add(999_999).div_euclid(1_000_000);
    rounded_up.clamp(ALL_TIME_MS.start.into(), ALL_TIME_MS.end.into()) as i64
}

impl RemoteRead {
    /// The samples of `scope`, to be fetched `slice_secs` at a time. Native histograms are an
    /// error or, with `skip_histograms`, a warning.
    pub fn new(
        endpoint: Endpoint,
        scope: &Query,
        slice_secs: u32,
        skip_histograms: bool,
    ) -> Result<Self> {
        let (start_ms, end_ms) = (scope.start.map(millis), scope.end.map(millis));
        if slice_secs == 0 {
            return Err(Error::Argument("slice must be at least 1s".into()));
        }
        if start_ms.zip(end_ms).is_some_and(|(start, end)| start > end) {
            return Err(Error::Argument("start is after end; swap them".into()));
        }
        Ok(Self {
            endpoint,
            selector: scope.selector.to_string(),
            start_ms,
            end_ms,
            slice_ms: i64::from(slice_secs) * 1000,
            skip_histograms,
            retrier: Retrier::default(),
        })
    }

    /// Equal for two spellings of one server and selector. It holds no secret.
    pub fn identity(&self) -> String {
        format!("remote-read:{}{}", self.endpoint.identity(), self.selector)
    }

    /// The name under which a backfill records that `slice` is stored.
    pub fn slice_key(&self, slice: &Slice) -> String {
        format!("{}@{}..{}", self.identity(), slice.start_ms, slice.end_ms)
    }

    /// The slices to fetch, oldest first, less the time that `done_keys` cover.
    pub fn slices<'a>(
        &self,
        done_keys: impl Iterator<Item = &'a str>,
        job: &Job,
    ) -> Result<Vec<Slice>> {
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
            if self.read(&[future], job)?.next().transpose()?.is_none() {
                end_ms = now_ms;
            }
        }
        let server = format!("remote-read:{}{{", self.endpoint.identity());
        let (identity, mut done) = (self.identity(), Vec::new());
        for (source, slice) in done_keys.filter_map(parse_key) {
            if source == identity {
                done.push(slice);
            } else if let Some(selector) = source.strip_prefix(&server)
                && slice.start_ms < end_ms
                && start_ms < slice.end_ms
            {
                job.warn(format!(
                    "{self} was loaded before with the selector {{{selector}; series that match \
                     both selectors are stored twice"
                ));
            }
        }
        Ok(slices::remaining(start_ms..end_ms, self.slice_ms, done))
    }

    /// Fetches `slices`, and gives their rows in bounded memory.
    pub fn read(&self, slices: &[Slice], job: &Job) -> Result<Fetched> {
        self.fetch(slices, &Selector::default(), job)
    }

    /// Fetches, in one request, what both this source and `query` select.
    pub fn query(&self, query: &Query, job: &Job) -> Result<Fetched> {
        let starts = [self.start_ms, query.start.map(millis)];
        let ends = [self.end_ms, query.end.map(millis)];
        let slice = Slice {
            start_ms: (starts.into_iter().flatten()).fold(ALL_TIME_MS.start, i64::max),
            end_ms: ends.into_iter().flatten().fold(ALL_TIME_MS.end, i64::min),
        };
        let slices = Vec::from_iter((slice.start_ms < slice.end_ms).then_some(slice));
        self.fetch(&slices, &query.selector, job)
    }

    fn fetch(&self, slices: &[Slice], also: &Selector, job: &Job) -> Result<Fetched> {
        let matchers = matchers(&Selector::parse(&self.selector)?, also);
        let mut headers = proto::BODY_HEADERS.to_vec();
        headers.push(("x-prometheus-remote-read-version", "0.1.0"));
        let mut spool = Spool::new(self.endpoint.clone(), self.skip_histograms);
        for (done, slice) in slices.iter().enumerate() {
            if slices.len() > 1 {
                job.progress("fetching", "slices", done as u64, Some(slices.len() as u64));
            }
            let request = ReadRequest {
                queries: vec![ReadQuery {
                    first_ms: slice.start_ms,
                    last_ms: slice.end_ms - 1,
                    matchers: matchers.clone(),
                }],
                accepted_response_types: vec![proto::STREAMED_XOR_CHUNKS, proto::SAMPLES],
            };
            let body = proto::compress(&request.encode_to_vec())?;
            self.retrier.run(job, || {
                let mut answer = self.endpoint.post(&headers, body.clone(), job)?;
                match answer.status().as_u16() {
                    200 => spool.add(answer, slice.start_ms..slice.end_ms),
                    _ => Err(Error::Remote(answer.refusal())),
                }
            })?;
        }
        Fetched::new(spool, job)
    }
}

fn parse_key(key: &str) -> Option<(&str, Slice)> {
    let (source, range) = key.rsplit_once('@')?;
    let (start, end) = range.split_once("..")?;
    let (start_ms, end_ms) = (start.parse().ok()?, end.parse().ok()?);
    Some((source, Slice { start_ms, end_ms }))
}

fn matchers(first: &Selector, second: &Selector) -> Vec<LabelMatcher> {
    let all = || first.matchers().iter().chain(second.matchers());
    let mut matchers: Vec<LabelMatcher> = all()
        .map(|matcher| LabelMatcher {
            kind: match matcher.op() {
                Op::Equal => 0,
                Op::NotEqual => 1,
                Op::Matches => 2,
                Op::NotMatches => 3,
            },
            name: match matcher.label() {
                METRIC_LABEL => "__name__".to_owned(),
                label => label.to_owned(),
            },
            value: matcher.value().to_owned(),
        })
        .collect();
    // Prometheus finds nothing unless some matcher requires a label.
    if all().all(|matcher| matcher.matches(b"")) {
        matchers.push(LabelMatcher {
            kind: 1,
            name: "__name__".into(),
            value: String::new(),
        });
    }
    matchers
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
