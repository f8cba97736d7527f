//! Series in the form that is sent: legal labels, whole milliseconds, and metadata.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use prost::Message;

use super::labels;
use crate::core::time::TimeUnit;
use crate::model::{ExemplarSeries, Labels, Series, SeriesSet, labels_text, names, type_code};
use crate::prometheus::proto::{NAME_LABEL, WireExemplar, WireHistogram, WireLabel};
use crate::prometheus::proto_v2::METRIC_TYPES;
use crate::storage::Endpoint;
use crate::{Error, Job, Result};

/// A series in the form that is sent. Its floats and histograms are in one sequence, by time.
#[derive(Default)]
pub(super) struct Outgoing {
    pub labels: Vec<WireLabel>,
    /// The labels as remote write 1.0 has them.
    pub encoded_labels: Vec<u8>,
    /// A position in [`METRIC_TYPES`].
    pub kind: usize,
    pub unit: String,
    pub times_ms: Vec<i64>,
    pub values: Vec<f64>,
    /// The encoded histogram of each sample that is one. It is empty in a series of floats alone.
    pub histograms: Vec<Option<Vec<u8>>>,
    /// The samples of another kind than the one before: float, integer histogram or float histogram.
    pub kind_changes: Vec<usize>,
    /// By time.
    exemplars: Vec<WireExemplar>,
}

impl Outgoing {
    /// The exemplars that go with these samples. Each goes with the first sample that is not
    /// earlier, or else with the last.
    pub fn exemplars_of(&self, samples: &Range<usize>) -> &[WireExemplar] {
        let before = |sample: usize| match sample {
            0 => 0,
            _ if sample == self.times_ms.len() => self.exemplars.len(),
            _ => (self.exemplars)
                .partition_point(|exemplar| exemplar.timestamp_ms <= self.times_ms[sample - 1]),
        };
        &self.exemplars[before(samples.start)..before(samples.end)]
    }

    /// Takes a series' samples, and of several in one millisecond the last. False if that lost any.
    fn set_samples(&mut self, series: Series, unit: TimeUnit) -> bool {
        let (mut times, mut values) = (series.timestamps, series.values);
        let to_ms = |tick| match unit {
            TimeUnit::Millisecond => tick,
            _ => millis(unit.to_nanos(tick)),
        };
        let mut histograms: Vec<Option<(bool, Vec<u8>)>> = Vec::new();
        if !series.histograms.is_empty() {
            let floats = times.iter().zip(&values).map(|(t, v)| (*t, (*v, None)));
            let others = series.histograms.iter().map(|(tick, histogram)| {
                let encoded = WireHistogram::new(to_ms(*tick), histogram).encode_to_vec();
                (*tick, (0.0, Some((histogram.is_float, encoded))))
            });
            let mut all: Vec<_> = floats.chain(others).collect();
            all.sort_by_key(|(tick, _)| *tick);
            (times, (values, histograms)) = all.into_iter().unzip();
        }
        let (count, mut kept) = (times.len(), 0);
        for at in 0..count {
            let time_ms = to_ms(times[at]);
            if kept > 0 && times[kept - 1] == time_ms {
                kept -= 1;
            }
            (times[kept], values[kept]) = (time_ms, values[at]);
            if !histograms.is_empty() {
                histograms.swap(kept, at);
            }
            kept += 1;
        }
        times.truncate(kept);
        values.truncate(kept);
        histograms.truncate(kept);
        let kind = |at: usize| histograms[at].as_ref().map(|(is_float, _)| *is_float);
        let changes = (1..histograms.len()).filter(|at| kind(*at) != kind(at - 1));
        self.kind_changes = changes.collect();
        self.histograms = histograms.into_iter().map(|own| Some(own?.1)).collect();
        (self.times_ms, self.values) = (times, values);
        kept == count
    }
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
            let histograms = group.into_iter().flat_map(|series| series.histograms);
            let histograms = BTreeMap::from_iter(histograms).into_iter().collect();
            joined.push((
                Series {
                    labels,
                    timestamps,
                    values,
                    histograms,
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

/// The position in [`METRIC_TYPES`] of a `metric_type`. An OTLP sum may go down as well as up, so
/// it is not called a counter.
fn kind_of(metric_type: &str) -> usize {
    let position = |name: &str| {
        METRIC_TYPES
            .iter()
            .position(|own| own.eq_ignore_ascii_case(name))
    };
    let by_code = || match type_code(metric_type.as_bytes()) {
        Ok(0) if metric_type == "0" => position("gauge"),
        Ok(2 | 3) => position("histogram"),
        Ok(4) => position("summary"),
        _ => None,
    };
    position(metric_type).or_else(by_code).unwrap_or(0)
}

fn label<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    let found = labels.iter().find(|(own, _)| &**own == name);
    found.map(|(_, value)| &**value)
}

/// Puts series in the form that is sent. `types` has the `metric_type` of each metric's name.
pub(super) fn prepare(
    (endpoint, utf8_names): (&Endpoint, bool),
    set: SeriesSet,
    exemplars: Vec<ExemplarSeries>,
    types: &HashMap<String, String>,
    job: &Job,
) -> Result<Vec<Outgoing>> {
    let mut exemplars: HashMap<_, _> = (exemplars.into_iter())
        .map(|series| (series.labels, series.exemplars))
        .collect();
    let mut originals = HashMap::new();
    let mut prepared = Vec::with_capacity(set.series.len());
    for (mut series, stored_as) in join_units(set.series) {
        let original = std::mem::take(&mut series.labels);
        let name = label(&original, NAME_LABEL);
        if name.is_none() {
            job.warn(format!(
                "{endpoint} is sent series without a metric_name, which Prometheus 3 acknowledges and \
                 then drops; give every row a name"
            ));
        }
        let sent = labels::outgoing(&original, utf8_names);
        let own = stored_as
            .iter()
            .filter_map(|labels| exemplars.remove(labels));
        let own = own.flatten().map(|exemplar| WireExemplar {
            labels: labels::outgoing(&exemplar.labels, utf8_names),
            value_bits: exemplar.value.to_bits(),
            timestamp_ms: millis(exemplar.timestamp_nanos.into()),
        });
        let unit = stored_as
            .iter()
            .find_map(|own| label(own, names::METRIC_UNIT));
        let by_samples = if series.histograms.is_empty() {
            ""
        } else {
            "histogram"
        };
        let metric_type = name.and_then(|name| types.get(name));
        let mut one = Outgoing {
            encoded_labels: labels::encode(&sent),
            labels: sent,
            kind: kind_of(metric_type.map_or(by_samples, String::as_str)),
            unit: unit.unwrap_or_default().to_owned(),
            exemplars: own.collect(),
            ..Outgoing::default()
        };
        one.exemplars.sort_by_key(|exemplar| exemplar.timestamp_ms);
        if !one.set_samples(series, set.unit) {
            job.warn(format!(
                "{endpoint} takes one sample per millisecond of a series; the last of each was sent"
            ));
        }
        if let Some(other) = originals.get(&one.encoded_labels) {
            let (a, b) = (labels_text(other), labels_text(&original));
            return Err(Error::Data(format!(
                "two series would be one once characters such as dots are made underscores; if \
                 the receiver takes any name, as Prometheus 3 does, pass utf8_names, and \
                 redirect() a fan-out's backlog to it. They are {a} and {b}"
            )));
        }
        originals.insert(one.encoded_labels.clone(), original);
        prepared.push(one);
    }
    Ok(prepared)
}
