//! A request as a message of either version. Samples are written directly, as they are so many.

use std::ops::Range;

use indexmap::IndexSet;
use prost::encoding::{message, uint32};

use super::requests::WriteRequest;
use super::series::Outgoing;
use crate::prometheus::proto::{WireLabel, put, put_sample};
use crate::prometheus::proto_v2::{Exemplar, Metadata};

/// Adds samples of one kind to a `TimeSeries`. Floats are its field 2 in both versions.
fn put_samples(series: &Outgoing, part: Range<usize>, histograms_tag: u32, into: &mut Vec<u8>) {
    if let Some(histograms @ [Some(_), ..]) = series.histograms.get(part.clone()) {
        return (histograms.iter().flatten()).for_each(|own| put(histograms_tag, own, into));
    }
    for (time_ms, value) in series.times_ms[part.clone()]
        .iter()
        .zip(&series.values[part])
    {
        put_sample(*time_ms, *value, into);
    }
}

/// A `prometheus.WriteRequest`.
pub(super) fn v1(request: &WriteRequest<'_>) -> Vec<u8> {
    let (mut all, mut one) = (Vec::with_capacity(request.size_bytes), Vec::new());
    for (series, part) in &request.parts {
        one.clone_from(&series.encoded_labels);
        put_samples(series, part.clone(), 4, &mut one);
        put(1, &one, &mut all);
        // Prometheus gives each exemplar a `TimeSeries` of its own, and Cortex relies on that.
        for exemplar in series.exemplars_of(part) {
            one.clone_from(&series.encoded_labels);
            message::encode(3, exemplar, &mut one);
            put(1, &one, &mut all);
        }
    }
    all
}

/// The texts of a request of 2.0, each once.
struct Symbols<'a>(IndexSet<&'a str, foldhash::fast::RandomState>);

impl<'a> Symbols<'a> {
    fn of(&mut self, text: &'a str) -> u32 {
        self.0.insert_full(text).0 as u32
    }

    fn of_labels(&mut self, labels: &'a [WireLabel]) -> Vec<u32> {
        let texts = labels.iter().flat_map(|label| [&label.name, &label.value]);
        texts.map(|text| self.of(text)).collect()
    }
}

/// An `io.prometheus.write.v2.Request`.
pub(super) fn v2(request: &WriteRequest<'_>) -> Vec<u8> {
    let (mut all, mut one) = (Vec::with_capacity(request.size_bytes), Vec::new());
    let mut symbols = Symbols(IndexSet::from_iter([""]));
    for (series, part) in &request.parts {
        let labels = symbols.of_labels(&series.labels);
        let metadata = Metadata {
            kind: series.kind as i32,
            help_ref: 0,
            unit_ref: symbols.of(&series.unit),
        };
        one.clear();
        uint32::encode_packed(1, &labels, &mut one);
        put_samples(series, part.clone(), 3, &mut one);
        for exemplar in series.exemplars_of(part) {
            let exemplar = Exemplar {
                labels_refs: symbols.of_labels(&exemplar.labels),
                value_bits: exemplar.value_bits,
                timestamp_ms: exemplar.timestamp_ms,
            };
            message::encode(4, &exemplar, &mut one);
        }
        message::encode(5, &metadata, &mut one);
        put(5, &one, &mut all);
    }
    // Some receivers decode as they read, and so want the symbols first.
    let mut encoded = Vec::new();
    (symbols.0.iter()).for_each(|text| put(4, text.as_bytes(), &mut encoded));
    encoded.append(&mut all);
    encoded
}
