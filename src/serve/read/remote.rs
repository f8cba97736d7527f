//! Prometheus's remote read.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::Request;
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use http::header;
use prost::Message;

use super::answer::{Answers, Out};
use super::limits::{Matchers, check_request_bytes, check_selectors};
use super::underscores::{respell, stored_query};
use crate::core::time::{Time, TimeUnit};
use crate::index::{Index, SelectOptions};
use crate::model::selector::{Op, Selector};
use crate::model::{Series, SeriesSet};
use crate::prometheus::read::answer::{
    BODY_HEADERS, Envelope, Frames, ReadQuery, SAMPLES, STREAMED_XOR_CHUNKS, SampledResult,
};
use crate::serve::body::{Body, Encoding};
use crate::serve::refusal::Refusal;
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

/// A query, and whether it wants only labels.
fn query_of(message: &Bytes, matchers: &mut Matchers) -> Result<(Query, bool)> {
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
    let nanos = |ms| TimeUnit::Millisecond.to_nanos(ms);
    let end = nanos(last_ms) + nanos(1);
    let query = Query {
        selector: Selector::new(made.collect::<Result<_>>()?),
        start: Some(Time::Nanos(nanos(first_ms).min(end))),
        end: Some(Time::Nanos(end)),
    };
    Ok((query, hints.is_some_and(|hints| hints.function == "series")))
}

pub(super) async fn read(
    index: Index,
    answers: Answers,
    samples_sent: Arc<AtomicU64>,
    request: Request,
) -> Result<Response, Refusal> {
    let agent = request.headers().get(header::USER_AGENT);
    let underscores = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Prometheus/2."));
    let body = Body::read(request, &answers.shared).await?;
    let mut reading = Reading {
        index,
        underscores,
        max_samples: answers.shared.limits.samples,
        samples: 0,
    };
    let (tell, told) = std::sync::mpsc::channel();
    let answer = answers.body(move |out, job| {
        let message = body.decompressed(Encoding::Snappy)?;
        check_request_bytes(message.len())?;
        let streams = reading.streams(&decode::<Accepted>(&message)?.forms)?;
        let _ = tell.send(streams);
        let Envelope { items } = decode(&message)?;
        check_selectors(items.len())?;
        let mut matchers = Matchers::default();
        let queries = items.iter().map(|item| query_of(item, &mut matchers));
        reading.answer(&queries.collect::<Result<Vec<_>>>()?, streams, out, job)?;
        samples_sent.fetch_add(reading.samples, Relaxed);
        Ok(())
    });
    let body = answer.await?;
    let headers = match told.try_recv() {
        Ok(true) => &STREAMED_HEADERS[..],
        _ => &BODY_HEADERS[..],
    };
    Ok((AppendHeaders(headers.iter().copied()), body).into_response())
}

/// One request's work.
struct Reading {
    index: Index,
    /// Whether the client is Prometheus 2.
    underscores: bool,
    max_samples: u64,
    samples: u64,
}

impl Reading {
    /// Whether to answer in chunks. Respelled series are out of order, which only samples may be.
    fn streams(&self, forms: &[i32]) -> Result<bool> {
        let is_known = |form: &&i32| [SAMPLES, STREAMED_XOR_CHUNKS].contains(form);
        match forms.iter().find(is_known) {
            None if !forms.is_empty() => Err(Error::Argument(
                "the request accepts neither SAMPLES nor STREAMED_XOR_CHUNKS".into(),
            )),
            _ if self.underscores && forms.contains(&SAMPLES) => Ok(false),
            form => Ok(form == Some(&STREAMED_XOR_CHUNKS)),
        }
    }

    fn answer(
        &mut self,
        queries: &[(Query, bool)],
        streams: bool,
        out: &mut Out,
        job: &Job,
    ) -> Result<()> {
        let (mut frames, mut results) = (Frames::default(), Vec::new());
        for (position, (query, labels_only)) in queries.iter().enumerate() {
            if streams {
                let write = |series| frames.write(&series, position, out);
                self.select(query, *labels_only, write, job)?;
            } else if self.underscores {
                results.push(self.respelled(query, *labels_only, job)?);
            } else {
                let mut result = SampledResult::new();
                self.select(query, *labels_only, |series| result.add(&series), job)?;
                results.push(result);
            }
        }
        if !streams {
            SampledResult::write_all(results, out)?;
        }
        Ok(())
    }

    /// Shows `each` the series that match, in label order and in milliseconds.
    fn select(
        &mut self,
        query: &Query,
        labels_only: bool,
        mut each: impl FnMut(Series) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        let options = SelectOptions {
            labels_only,
            max_samples: (!labels_only).then_some(self.max_samples.saturating_sub(self.samples)),
        };
        let mut stream = self.index.stream_series(query, options, job)?;
        let unit = stream.unit();
        for series in stream.by_ref() {
            let series = in_milliseconds(series?, unit, job);
            self.samples += series.num_samples() as u64;
            each(series)?;
        }
        stream
            .warnings()
            .into_iter()
            .for_each(|text| job.warn(text));
        Ok(())
    }

    /// The result for Prometheus 2.
    fn respelled(&mut self, query: &Query, labels_only: bool, job: &Job) -> Result<SampledResult> {
        let (stored, before) = (stored_query(&self.index, query, job)?, self.samples);
        let shown = |mut series: Series| {
            respell(&mut series.labels);
            query.selector.selects(&series.labels).then_some(series)
        };
        // Series that come to share their labels must be merged. That is rare, so a first reading
        // only notes them, and a second one holds them back.
        let (hasher, mut shared) = (RandomState::new(), HashSet::new());
        loop {
            let (mut result, mut seen) = (SampledResult::new(), HashSet::new());
            let (mut held, known) = (Vec::new(), shared.len());
            let add = |series| {
                let Some(series) = shown(series) else {
                    return Ok(());
                };
                let hash = hasher.hash_one(&series.labels);
                if !shared.contains(&hash) && seen.insert(hash) {
                    return result.add(&series);
                }
                shared.insert(hash);
                held.push(series);
                Ok(())
            };
            self.select(&stored, labels_only, add, job)?;
            if shared.len() == known {
                let held = SeriesSet {
                    unit: TimeUnit::Millisecond,
                    series: held,
                    warnings: Vec::new(),
                };
                let mut merged = match labels_only {
                    true => held,
                    false => SeriesSet::merge(vec![held])?,
                };
                merged.series.sort_by(|a, b| a.labels.cmp(&b.labels));
                merged.series.dedup_by(|a, b| a.labels == b.labels);
                merged.warnings.into_iter().for_each(|text| job.warn(text));
                (merged.series.iter()).try_for_each(|series| result.add(series))?;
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
