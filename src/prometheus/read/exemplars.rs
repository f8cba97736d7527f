//! Exemplars, which remote read does not carry, from a server's `query_exemplars` API.
//!
//! A row has room for one exemplar. Each goes to the first sample of its series at or after its
//! time, which is the scrape that brought it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{BufReader, Read};

use foldhash::HashMap;
use serde::Deserialize;

use super::selection::value_of;
use super::slices::Slice;
use super::spool::AnswerSpool;
use crate::model::selector::{Matcher, Op, Selector};
use crate::prometheus::proto::{NAME_LABEL, WireLabel};
use crate::source::text::rows::ParsedExemplar;
use crate::storage::{Endpoint, Retrier};
use crate::{Error, Job, Result};

/// An exemplar is at most this much older than its sample, which is Prometheus's own lookback.
pub(super) const LEAD_MS: i64 = 5 * 60_000;
const MAX_ANSWER_BYTES: u64 = 256 << 20;

type LabelMap = BTreeMap<String, String>;

#[derive(Deserialize)]
struct ExemplarAnswer {
    data: Option<Vec<ExemplarSeries>>,
}

#[derive(Deserialize)]
struct ExemplarSeries {
    #[serde(rename = "seriesLabels")]
    labels: LabelMap,
    exemplars: Vec<JsonExemplar>,
}

#[derive(Deserialize)]
struct JsonExemplar {
    labels: LabelMap,
    value: String,
    timestamp: f64,
}

/// The exemplars that wait for their samples.
#[derive(Default)]
pub(super) struct Exemplars {
    /// By series, oldest first, with their times in milliseconds.
    waiting: HashMap<LabelMap, VecDeque<(i64, ParsedExemplar)>>,
    /// For each metric that has exemplars, the labels that only remote read adds to its series.
    external: HashMap<String, BTreeSet<String>>,
}

/// The answer for one selector. A server without the API has no exemplars, and one that fails is
/// no reason to go without its samples.
fn ask(
    (server, retrier): (&Endpoint, &Retrier),
    selector: &Selector,
    time: Slice,
    job: &Job,
) -> Result<Vec<ExemplarSeries>> {
    // The API knows no external labels, so only the name is asked for.
    let names = (selector.matchers().iter()).filter(|own| own.label() == NAME_LABEL);
    let any_name = Matcher::new(NAME_LABEL, Op::NotEqual, "")?;
    let secs = |millis: i64| format!("{:.3}", millis as f64 / 1e3);
    let query = Selector::new(names.cloned().chain([any_name]).collect());
    let pairs = [
        ("query", query.to_string()),
        ("start", secs(time.start_ms)),
        ("end", secs(time.end_ms - 1)),
    ];
    let asked = retrier.run(job, || {
        let mut answer = server.get_beside("query_exemplars", &pairs, job)?;
        match answer.status().as_u16() {
            200 if answer.content_type().contains("json") => {
                let body = BufReader::new(answer.take(MAX_ANSWER_BYTES));
                let parsed = serde_json::from_reader::<_, ExemplarAnswer>(body);
                let unreadable = |error: serde_json::Error| server.quote(&error.to_string());
                let parsed = parsed.map_err(|error| Error::Remote(unreadable(error)))?;
                Ok(parsed.data.unwrap_or_default())
            }
            200..=400 | 404 | 405 | 501 => Ok(Vec::new()),
            _ => Err(Error::Remote(answer.refusal())),
        }
    });
    job.check()?;
    Ok(asked.unwrap_or_else(|error| {
        job.warn(format!("the exemplars of {server} were left out: {error}"));
        Vec::new()
    }))
}

impl Exemplars {
    /// Fetches the exemplars in `time` that the series in `spool` may have.
    pub fn fetch(
        client: (&Endpoint, &Retrier),
        selectors: &[Selector],
        time: Slice,
        spool: &mut AnswerSpool,
        job: &Job,
    ) -> Result<Self> {
        let mut all = Self::default();
        for selector in selectors {
            for series in ask(client, selector, time, job)? {
                let waiting = all.waiting.entry(series.labels).or_default();
                waiting.extend(series.exemplars.into_iter().filter_map(|own| {
                    let millis = (own.timestamp * 1e3).round() as i64;
                    let exemplar = ParsedExemplar {
                        labels: own.labels.into_iter().collect(),
                        value: own.value.parse().ok()?,
                        nanos: millis.checked_mul(1_000_000),
                    };
                    Some((millis, exemplar))
                }));
                waiting.make_contiguous().sort_by_key(|(millis, _)| *millis);
            }
        }
        if !all.is_empty() {
            all.find_external_labels(spool, job)?;
        }
        Ok(all)
    }

    /// An external label is on every series that remote read gives, and not on the API's.
    fn find_external_labels(&mut self, spool: &mut AnswerSpool, job: &Job) -> Result<()> {
        let (mut everywhere, mut metrics) = (None, BTreeSet::new());
        while let Some(piece) = spool.next(false, job)? {
            let names = || piece.labels.iter().map(|own| own.name.clone()).collect();
            let everywhere: &mut BTreeSet<String> = everywhere.get_or_insert_with(names);
            everywhere.retain(|name| value_of(&piece.labels, name).is_some());
            metrics.extend(value_of(&piece.labels, NAME_LABEL).map(str::to_owned));
        }
        spool.rewind();
        let is_read =
            |labels: &LabelMap| labels.get(NAME_LABEL).is_some_and(|n| metrics.contains(n));
        self.waiting.retain(|labels, _| is_read(labels));
        for labels in self.waiting.keys() {
            let external = self.external.entry(labels[NAME_LABEL].clone());
            let external = external.or_insert_with(|| everywhere.clone().unwrap_or_default());
            external.retain(|name| !labels.contains_key(name));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn has_any_before(&self, time_ms: i64) -> bool {
        let mut firsts = self.waiting.values().filter_map(VecDeque::front);
        firsts.any(|(millis, _)| *millis < time_ms)
    }

    /// Takes the exemplars of a series' next samples, each with its position among `times_ms`. Of
    /// several for one sample, the newest is taken.
    pub fn take(&mut self, labels: &[WireLabel], times_ms: &[i64]) -> Vec<(usize, ParsedExemplar)> {
        let waiting = value_of(labels, NAME_LABEL).and_then(|name| {
            let external = self.external.get(name)?;
            let own = labels.iter().filter(|own| !external.contains(&own.name));
            let key: LabelMap = own.map(|l| (l.name.clone(), l.value.clone())).collect();
            self.waiting.get_mut(&key)
        });
        let Some(waiting) = waiting else {
            return Vec::new();
        };
        let newest = |(at, time_ms): (usize, &i64)| {
            let due = waiting.partition_point(|(millis, _)| millis <= time_ms);
            let (millis, exemplar) = waiting.drain(..due).next_back()?;
            (time_ms - millis <= LEAD_MS).then_some((at, exemplar))
        };
        times_ms.iter().enumerate().filter_map(newest).collect()
    }
}
