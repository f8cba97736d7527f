//! Prometheus's remote read.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::header;
use prost::Message;

use super::answer::{Answers, Headers, Out};
use super::external::{External, Relabelling, SeenLabels};
use super::limits::{Matchers, check_request_bytes, check_selectors};
use super::underscores::{respell, stored_query};
use crate::core::time::{Time, TimeUnit};
use crate::index::{Index, SelectOptions};
use crate::model::selector::{Matcher, Op, Selector};
use crate::model::{Series, SeriesSet};
use crate::prometheus::read::answer::{
    BODY_HEADERS, Envelope, Frames, ReadQuery, SAMPLES, STREAMED_XOR_CHUNKS, SampledResult,
};
use crate::serve::body::{Body, Encoding};
use crate::serve::refusal::Refusal;
use crate::serve::shared::Shared;
use crate::split::read::Query;
use crate::{Error, Job, Result};

const STREAMED_HEADERS: [(&str, &str); 1] = [(
    "content-type",
    "application/x-streamed-protobuf; proto=prometheus.ChunkedReadResponse",
)];

/// The field of a request that lists the forms of answer that it takes, most wanted first.
#[derive(Message)]
struct Accepted {
    #[prost(int32, repeated, tag = "2")]
    forms: Vec<i32>,
}

/// The field of a query that says what its result is for.
#[derive(Message)]
struct Hinted {
    #[prost(message, optional, tag = "4")]
    hints: Option<ReadHints>,
}

#[derive(Message)]
struct ReadHints {
    #[prost(string, tag = "2")]
    function: String,
    #[prost(int64, tag = "3")]
    first_ms: i64,
    #[prost(int64, tag = "4")]
    last_ms: i64,
}

fn decode<T: Message + Default>(message: &Bytes) -> Result<T> {
    T::decode(message.clone())
        .map_err(|error| Error::Argument(format!("the body is no remote read request: {error}")))
}

/// What one query of a request asks for.
struct Selection {
    query: Query,
    labels_only: bool,
    relabelling: Relabelling,
}

fn selection_of(
    message: &Bytes,
    matchers: &mut Matchers,
    apply_external: impl FnOnce(&mut Vec<Matcher>) -> Result<Relabelling>,
) -> Result<Selection> {
    let (query, Hinted { hints }): (ReadQuery, _) = (decode(message)?, decode(message)?);
    let (mut first_ms, mut last_ms) = (query.first_ms, query.last_ms);
    // A query spans a whole expression, and its hints the one selector.
    if let Some(hints) = hints.as_ref().filter(|hints| hints.last_ms != 0) {
        (first_ms, last_ms) = (first_ms.max(hints.first_ms), last_ms.min(hints.last_ms));
    }
    let made = query.matchers.iter().map(|matcher| {
        let ops = [Op::Equal, Op::NotEqual, Op::Matches, Op::NotMatches];
        let op = ops.get(matcher.kind as usize).ok_or_else(|| {
            Error::Argument(format!("a matcher has the unknown type {}", matcher.kind))
        })?;
        matchers.make(&matcher.name, *op, &matcher.value)
    });
    let mut made = made.collect::<Result<_>>()?;
    let relabelling = apply_external(&mut made)?;
    let nanos = |ms| TimeUnit::Millisecond.to_nanos(ms);
    let end = nanos(last_ms) + nanos(1);
    let query = Query {
        selector: Selector::new(made),
        start: Some(Time::Nanos(nanos(first_ms).min(end))),
        end: Some(Time::Nanos(end)),
    };
    Ok(Selection {
        query,
        labels_only: hints.is_some_and(|hints| hints.function == "series"),
        relabelling,
    })
}

/// What stands behind the routes that read.
pub(in crate::serve) struct Reader {
    pub(super) index: Index,
    pub(super) answers: Answers,
    seen_labels: SeenLabels,
    pub(super) samples_sent: AtomicU64,
}

impl Reader {
    pub fn new(index: &Index, shared: &Arc<Shared>) -> Self {
        Self {
            index: index.clone(),
            answers: Answers::new(shared),
            seen_labels: SeenLabels::default(),
            samples_sent: AtomicU64::new(0),
        }
    }
}

pub(super) async fn read(reader: Arc<Reader>, request: Request) -> Result<Response, Refusal> {
    let agent = request.headers().get(header::USER_AGENT);
    let version = agent.and_then(|agent| agent.as_bytes().strip_prefix(b"Prometheus/"));
    let underscores = version.is_some_and(|version| version.starts_with(b"2."));
    let external = match (request.uri().query(), request.extensions().get()) {
        (None, Some(common)) if version.is_some() => {
            External::Guessed(Clone::clone(common), !underscores)
        }
        (stated, _) => {
            let stated = url::form_urlencoded::parse(stated.unwrap_or_default().as_bytes());
            External::Stated(stated.into_owned().collect())
        }
    };
    let answers = reader.answers.clone();
    let body = Body::read(request, &answers.shared).await?;
    let answer = answers.respond(move |out, job| {
        let message = body.decompressed(Encoding::Snappy)?;
        check_request_bytes(message.len())?;
        let (Envelope { items }, Accepted { forms }) = (decode(&message)?, decode(&message)?);
        check_selectors(items.len())?;
        let columns = || Ok(reader.index.state(job)?.columns);
        let apply = |made: &mut _| external.apply(made, &reader.seen_labels, columns);
        let mut matchers = Matchers::default();
        let selections = items
            .iter()
            .map(|it| selection_of(it, &mut matchers, apply));
        let selections = selections.collect::<Result<Vec<_>>>()?;
        let mut reading = Reading {
            reader: &reader,
            underscores,
            samples: 0,
        };
        let headers = reading.answer(&selections, &forms, out, job)?;
        reader.samples_sent.fetch_add(reading.samples, Relaxed);
        Ok(headers)
    });
    answer.await
}

/// One request's work.
struct Reading<'a> {
    reader: &'a Reader,
    /// Whether the client is Prometheus 2.
    underscores: bool,
    samples: u64,
}

impl Reading<'_> {
    /// Writes the first of `forms` that can carry the answer, and gives its headers.
    fn answer(
        &mut self,
        selections: &[Selection],
        forms: &[i32],
        out: &mut Out,
        job: &Job,
    ) -> Result<Headers> {
        let is_known = |form: &&i32| [SAMPLES, STREAMED_XOR_CHUNKS].contains(form);
        let (first, takes_samples) = (forms.iter().find(is_known), forms.contains(&SAMPLES));
        if first.is_none() && !forms.is_empty() {
            return Err(Error::Argument(
                "the request accepts neither SAMPLES nor STREAMED_XOR_CHUNKS".into(),
            ));
        }
        // Respelled series are out of order, which only samples may be.
        if first == Some(&STREAMED_XOR_CHUNKS) && !(self.underscores && takes_samples) {
            if self.stream(selections, !takes_samples, out, job)? {
                return Ok(&STREAMED_HEADERS);
            }
            out.clear();
            self.samples = 0;
        }
        let results = selections.iter().map(|selection| {
            if self.underscores {
                return self.respelled(selection, job);
            }
            let mut result = SampledResult::default();
            let add = |series, ends| result.add((&series, ends));
            self.select(&selection.query, selection, add, job)?;
            Ok(result)
        });
        SampledResult::write_all(results.collect::<Result<_>>()?, out)?;
        Ok(&BODY_HEADERS)
    }

    /// Writes frames. Unless it `may_cut`, it gives up at a series that needs more than one.
    fn stream(
        &mut self,
        selections: &[Selection],
        may_cut: bool,
        out: &mut Out,
        job: &Job,
    ) -> Result<bool> {
        let mut frames = Frames::default();
        for (position, selection) in selections.iter().enumerate() {
            let write = |series, ends| {
                frames.write((&series, ends), position, out)?;
                (may_cut || !frames.has_cut_series)
                    .then_some(())
                    .ok_or(Error::Interrupted)
            };
            let outcome = self.select(&selection.query, selection, write, job);
            if frames.has_cut_series && !may_cut {
                return Ok(false);
            }
            outcome?;
        }
        Ok(true)
    }

    /// Shows `each` the series that match `query`, in label order and in milliseconds. A long one
    /// comes in slices, and the flag tells the last.
    fn select(
        &mut self,
        query: &Query,
        selection: &Selection,
        mut each: impl FnMut(Series, bool) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        let left = (self.reader.answers.shared.limits.samples).saturating_sub(self.samples);
        let options = SelectOptions {
            labels_only: selection.labels_only,
            max_samples: (!selection.labels_only).then_some(left),
            without: &selection.relabelling.ignored,
        };
        let mut stream = self.reader.index.stream_series(query, options, job)?;
        while let Some((series, ends)) = stream.next_slice()? {
            let mut series = in_milliseconds(series, stream.unit(), job);
            self.samples += series.num_samples() as u64;
            selection.relabelling.restore(&mut series.labels);
            each(series, ends)?;
        }
        stream
            .warnings()
            .into_iter()
            .for_each(|text| job.warn(text));
        Ok(())
    }

    /// The result for Prometheus 2.
    fn respelled(&mut self, selection: &Selection, job: &Job) -> Result<SampledResult> {
        let (query, before) = (&selection.query, self.samples);
        let stored = stored_query(&self.reader.index, query, job)?;
        let shown = |mut series: Series| {
            respell(&mut series.labels);
            query.selector.selects(&series.labels).then_some(series)
        };
        // Series that come to share their labels must be merged. That is rare, so a first reading
        // only notes them, and a second one holds them back.
        let (hasher, mut shared) = (RandomState::new(), HashSet::new());
        loop {
            let (mut result, mut seen) = (SampledResult::default(), HashSet::new());
            let (mut held, known) = (Vec::new(), shared.len());
            let add = |series, ends: bool| {
                let Some(series) = shown(series) else {
                    return Ok(());
                };
                let hash = hasher.hash_one(&series.labels);
                if !shared.contains(&hash) && !seen.contains(&hash) {
                    seen.extend(ends.then_some(hash));
                    return result.add((&series, ends));
                }
                shared.insert(hash);
                held.push(series);
                Ok(())
            };
            self.select(&stored, selection, add, job)?;
            if shared.len() == known {
                let held = SeriesSet {
                    unit: TimeUnit::Millisecond,
                    series: held,
                    warnings: Vec::new(),
                };
                let mut merged = match selection.labels_only {
                    true => held,
                    false => SeriesSet::merge(vec![held])?,
                };
                merged.series.sort_by(|a, b| a.labels.cmp(&b.labels));
                merged.series.dedup_by(|a, b| a.labels == b.labels);
                merged.warnings.into_iter().for_each(|text| job.warn(text));
                (merged.series.iter()).try_for_each(|series| result.add((series, true)))?;
                return Ok(result);
            }
            self.samples = before;
        }
    }
}

/// Rounds times down to Prometheus's unit. Of the samples in one millisecond, the last stays.
fn in_milliseconds(mut series: Series, unit: TimeUnit, job: &Job) -> Series {
    if unit == TimeUnit::Millisecond {
        return series;
    }
    let count = series.num_samples();
    // The query's own range keeps every time within 64 bits of milliseconds.
    let ms = |ticks| (TimeUnit::Millisecond.convert(ticks, unit, true)).unwrap_or(i64::MAX);
    let Series {
        timestamps,
        values,
        histograms,
        ..
    } = &mut series;
    let histogram_times: Vec<_> = histograms.iter().map(|(time, _)| *time).collect();
    let is_last = |time: i64, others: &[i64]| {
        let next = others.get(others.partition_point(|other| *other <= time));
        next.is_none_or(|next| ms(*next) != ms(time))
    };
    histograms.retain(|(time, _)| is_last(*time, &histogram_times) && is_last(*time, timestamps));
    histograms
        .iter_mut()
        .for_each(|(time, _)| *time = ms(*time));
    let mut kept = 0;
    for at in 0..timestamps.len() {
        let time = timestamps[at];
        let next = timestamps.get(at + 1);
        if next.is_none_or(|next| ms(*next) != ms(time)) && is_last(time, &histogram_times) {
            (timestamps[kept], values[kept]) = (ms(time), values[at]);
            kept += 1;
        }
    }
    timestamps.truncate(kept);
    values.truncate(kept);
    if series.num_samples() < count {
        job.warn("a series has several samples in one millisecond; Prometheus gets the last");
    }
    series
}
