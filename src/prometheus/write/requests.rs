//! Packing series into bounded requests.

use std::collections::{BTreeMap, HashMap};

use std::ops::Range;

use prost::encoding::{WireType, encode_key, encode_varint, message};

use super::labels;
use super::receiver::RemoteWrite;
use crate::model::{ExemplarSeries, Labels, Series, SeriesSet, labels_text};
use crate::prometheus::proto::{NAME_LABEL, WireExemplar, WireSample};
use crate::{Error, Job, Result};

/// Prometheus takes samples up to an hour older than its newest.
const STEP_MS: i64 = 30 * 60 * 1000;
/// Before compression. A request closes once it is this large.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_SAMPLE_BYTES: usize = 22;

/// A series in the form that is sent.
pub(super) struct Outgoing {
    labels: Vec<u8>,
    times_ms: Vec<i64>,
    values: Vec<f64>,
    /// By time. Each is in the request of the first sample that is not earlier, or else with the last.
    exemplars: Vec<WireExemplar>,
}

fn millis(nanos: i128) -> i64 {
    nanos.div_euclid(1_000_000) as i64
}

/// Takes the unit out of the labels, and joins series that then are one, each with the labels that
/// it was stored under. Where their values contradict each other, they stay apart by their units.
fn join_units(stored: Vec<Series>) -> Vec<(Series, Vec<Labels>)> {
    let mut groups = indexmap::IndexMap::<Labels, Vec<Series>>::new();
    for series in stored {
        let own = labels::without_unit(&series.labels);
        groups.entry(own).or_default().push(series);
    }
    let mut joined = Vec::with_capacity(groups.len());
    for (labels, mut group) in groups {
        let stored_as: Vec<_> = group.iter().map(|series| series.labels.clone()).collect();
        if group.len() == 1 {
            joined.push((
                Series {
                    labels,
                    ..group.swap_remove(0)
                },
                stored_as,
            ));
            continue;
        }
        let mut samples = BTreeMap::new();
        let agrees = (group
            .iter()
            .flat_map(|s| s.timestamps.iter().zip(&s.values)))
        .all(|(time, value)| samples.entry(*time).or_insert(*value).to_bits() == value.to_bits());
        if agrees {
            let (timestamps, values) = samples.into_iter().unzip();
            joined.push((
                Series {
                    labels,
                    timestamps,
                    values,
                },
                stored_as,
            ));
        } else {
            joined.extend(
                group
                    .into_iter()
                    .zip(stored_as.into_iter().map(|own| vec![own])),
            );
        }
    }
    joined
}

/// Gives series legal labels and whole milliseconds.
pub(super) fn prepare(
    receiver: &RemoteWrite,
    set: SeriesSet,
    exemplars: Vec<ExemplarSeries>,
    job: &Job,
) -> Result<Vec<Outgoing>> {
    let mut exemplars: HashMap<_, _> = (exemplars.into_iter())
        .map(|series| (series.labels, series.exemplars))
        .collect();
    let mut originals = HashMap::new();
    let mut prepared = Vec::with_capacity(set.series.len());
    for (series, stored_as) in join_units(set.series) {
        let sent = labels::outgoing(&series.labels, receiver.utf8_names);
        if !sent.iter().any(|label| label.name == NAME_LABEL) {
            job.warn(format!(
                "{} is sent series without a metric_name, which Prometheus 3 acknowledges and \
                 then drops; give every row a name",
                receiver.endpoint
            ));
        }
        let encoded = labels::encode(&sent);
        let (mut times_ms, mut values) = (series.timestamps, series.values);
        let mut kept = 0;
        for at in 0..times_ms.len() {
            let time_ms = millis(set.unit.to_nanos(times_ms[at]));
            if kept > 0 && times_ms[kept - 1] == time_ms {
                kept -= 1;
            }
            (times_ms[kept], values[kept]) = (time_ms, values[at]);
            kept += 1;
        }
        if kept < times_ms.len() {
            job.warn(format!(
                "{} takes one sample per millisecond of a series; the last of each was sent",
                receiver.endpoint
            ));
        }
        times_ms.truncate(kept);
        values.truncate(kept);
        let own = stored_as
            .iter()
            .filter_map(|labels| exemplars.remove(labels));
        let mut own: Vec<_> = (own.flatten())
            .map(|exemplar| WireExemplar {
                labels: labels::outgoing(&exemplar.labels, receiver.utf8_names),
                value_bits: exemplar.value.to_bits(),
                timestamp_ms: millis(exemplar.timestamp_nanos.into()),
            })
            .collect();
        own.sort_by_key(|exemplar| exemplar.timestamp_ms);
        if let Some(other) = originals.get(&encoded) {
            let (a, b) = (labels_text(other), labels_text(&series.labels));
            return Err(Error::Data(format!(
                "two series would be one once characters such as dots are made underscores; if \
                 the receiver takes any name, as Prometheus 3 does, pass utf8_names and \
                 redirect() this backlog to it. They are {a} and {b}"
            )));
        }
        originals.insert(encoded.clone(), series.labels);
        prepared.push(Outgoing {
            labels: encoded,
            times_ms,
            values,
            exemplars: own,
        });
    }
    Ok(prepared)
}

/// Calls `visit` with runs of samples of one series, in the order of sending.
pub(super) fn in_order(
    series: &[Outgoing],
    mut visit: impl FnMut(&Outgoing, Range<usize>) -> Result<()>,
) -> Result<()> {
    let step_of = |time_ms: &i64| time_ms.div_euclid(STEP_MS);
    let mut runs = Vec::new();
    for (number, one) in series.iter().enumerate() {
        let mut start = 0;
        while let Some(step) = one.times_ms.get(start).map(step_of) {
            let count = one.times_ms[start..].partition_point(|time| step_of(time) == step);
            runs.push((step, number, start..start + count));
            start += count;
        }
    }
    runs.sort_by_key(|(step, ..)| *step);
    (runs.into_iter()).try_for_each(|(_, number, run)| visit(&series[number], run))
}

/// A `WriteRequest` being filled.
#[derive(Default)]
pub(super) struct WriteRequest {
    pub message: Vec<u8>,
    /// The positions of its samples in the order of sending.
    pub positions: Vec<Range<u64>>,
    samples: usize,
    series: Vec<u8>,
}

impl WriteRequest {
    /// How many more samples of `series` fit. Any of them may bring an exemplar, and so the labels.
    pub fn room(&self, series: &Outgoing, max_samples: usize) -> usize {
        let exemplar_bytes = (series.exemplars.first()).map_or(0, |first| {
            series.labels.len() + message::encoded_len(3, first)
        });
        let free_bytes = MAX_REQUEST_BYTES.saturating_sub(self.message.len());
        let by_size = free_bytes.div_ceil(MAX_SAMPLE_BYTES + exemplar_bytes);
        by_size.min(max_samples.saturating_sub(self.samples))
    }

    /// Adds the samples `run`, the first of which has `position`.
    pub fn push(&mut self, series: &Outgoing, run: Range<usize>, position: u64) {
        self.series.extend_from_slice(&series.labels);
        for at in run.clone() {
            let sample = WireSample {
                value_bits: series.values[at].to_bits(),
                timestamp_ms: series.times_ms[at],
            };
            message::encode(2, &sample, &mut self.series);
        }
        let before = |sample: usize| match sample {
            0 => 0,
            _ if sample == series.times_ms.len() => series.exemplars.len(),
            _ => (series.exemplars)
                .partition_point(|exemplar| exemplar.timestamp_ms <= series.times_ms[sample - 1]),
        };
        self.end_series();
        // Prometheus gives each exemplar a `TimeSeries` of its own, and Cortex relies on that.
        for exemplar in &series.exemplars[before(run.start)..before(run.end)] {
            self.series.extend_from_slice(&series.labels);
            message::encode(3, exemplar, &mut self.series);
            self.end_series();
        }
        self.samples += run.len();
        extend(&mut self.positions, position..position + run.len() as u64);
    }

    /// Moves the `TimeSeries` that was being encoded into the message.
    fn end_series(&mut self) {
        encode_key(1, WireType::LengthDelimited, &mut self.message);
        encode_varint(self.series.len() as u64, &mut self.message);
        self.message.append(&mut self.series);
    }
}

/// Adds a later range to sorted ranges.
pub(super) fn extend(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}
