//! Label sets as the specification wants them: legal names, sorted, unique and not empty.

use std::collections::HashMap;

use prost::encoding::message;

use crate::model::{Labels, Series, SeriesSet, names};
use crate::prometheus::proto::{NAME_LABEL, WireLabel};

/// `name` with `_` for each character that Prometheus 2 does not allow, and before a leading digit.
fn legal(name: &str, is_metric: bool) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || (is_metric && c == ':');
    let lead = name.starts_with(|c: char| c.is_ascii_digit()) || name.is_empty();
    let rest = name.chars().map(|c| if allowed(c) { c } else { '_' });
    lead.then_some('_').into_iter().chain(rest).collect()
}

/// The labels to send. The values of labels whose names become one are joined by `;`, as when
/// OpenTelemetry attributes are exported to Prometheus.
pub(super) fn outgoing(labels: &Labels, utf8_names: bool) -> Vec<WireLabel> {
    let present = labels.iter().filter(|(_, value)| !value.is_empty());
    let mut sent: Vec<WireLabel> = present
        .map(|(name, value)| match &**name {
            _ if utf8_names && !name.is_empty() => (name.to_string(), value.to_string()),
            NAME_LABEL => (name.to_string(), legal(value, true)),
            _ => (legal(name, false), value.to_string()),
        })
        .map(|(name, value)| WireLabel { name, value })
        .collect();
    sent.sort_by(|a, b| a.name.cmp(&b.name));
    sent.dedup_by(|later, first| {
        let is_repeat = later.name == first.name;
        if is_repeat {
            first.value = format!("{};{}", first.value, later.value);
        }
        is_repeat
    });
    sent
}

/// The `labels` field of a `TimeSeries`.
pub(super) fn encode(labels: &[WireLabel]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(message::encoded_len_repeated(1, labels));
    message::encode_repeated(1, labels, &mut encoded);
    encoded
}

/// A series' own labels. A metric's unit is stored among the labels, but describes the metric.
pub(super) fn without_unit(labels: &Labels) -> Labels {
    let own = labels
        .iter()
        .filter(|(name, _)| &**name != names::METRIC_UNIT);
    own.cloned().collect()
}

/// Makes `remote`, which was read from a server, agree with the `local` series that may have been
/// written to it. A series gets back the labels that it had before it was sent, and a sample goes
/// if it is a local one with its time rounded down.
pub fn restore_read_back(remote: &mut SeriesSet, local: &[SeriesSet]) {
    let mut by_sent = HashMap::<Vec<u8>, Vec<(&Series, &SeriesSet)>>::new();
    for set in local {
        for series in &set.series {
            let own = without_unit(&series.labels);
            for utf8_names in [false, true] {
                let sent = by_sent.entry(encode(&outgoing(&own, utf8_names)));
                sent.or_default().push((series, set));
            }
        }
    }
    for series in &mut remote.series {
        let Some(originals) = by_sent.get(&encode(&outgoing(&series.labels, true))) else {
            continue;
        };
        let is_local = |time: i64, value: f64| {
            let sent = remote.unit.to_nanos(time)..remote.unit.to_nanos(time + 1);
            originals.iter().any(|(original, set)| {
                let times = &original.timestamps;
                let before = |nanos| times.partition_point(|t| set.unit.to_nanos(*t) < nanos);
                let values = &original.values[before(sent.start)..before(sent.end)];
                values.iter().any(|own| own.to_bits() == value.to_bits())
            })
        };
        let samples = series
            .timestamps
            .iter()
            .copied()
            .zip(series.values.iter().copied());
        let (timestamps, values) = samples.filter(|&(t, value)| !is_local(t, value)).unzip();
        // Among several series that are sent alike, one with these very labels is the likeliest.
        if originals
            .iter()
            .all(|(original, _)| original.labels != series.labels)
        {
            series.labels.clone_from(&originals[0].0.labels);
        }
        (series.timestamps, series.values) = (timestamps, values);
    }
}
