//! The messages and headers of Prometheus remote write 2.0.
//!
//! Every text of a request stands once in its `symbols`, and a `_ref` is a position there. The
//! two outer messages are written and read field by field:
//!
//! | Message | Fields |
//! |---|---|
//! | `Request` | 4 the symbols, of which the first is empty; 5 the series |
//! | `TimeSeries` | 1 a name's and a value's ref for each label; 2 samples or else 3 histograms, both as in 1.0; 4 exemplars; 5 metadata |

use prost::Message;

/// The `Content-Type` of a request. Without the parameter it would be one of 1.0.
pub const CONTENT_TYPE: &str = "application/x-protobuf;proto=io.prometheus.write.v2.Request";

/// The headers in which a receiver counts the float samples, histograms and exemplars it wrote.
pub const WRITTEN_HEADERS: [&str; 3] = [
    "x-prometheus-remote-write-samples-written",
    "x-prometheus-remote-write-histograms-written",
    "x-prometheus-remote-write-exemplars-written",
];

/// The names of the metric types, by their number in [`Metadata::kind`].
pub const METRIC_TYPES: [&str; 8] = [
    "unknown",
    "counter",
    "gauge",
    "histogram",
    "gaugehistogram",
    "summary",
    "info",
    "stateset",
];

#[derive(Clone, PartialEq, Message)]
pub struct Exemplar {
    #[prost(uint32, repeated, tag = "1")]
    pub labels_refs: Vec<u32>,
    #[prost(fixed64, tag = "2")]
    pub value_bits: u64,
    #[prost(int64, tag = "3")]
    pub timestamp_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Metadata {
    /// A position in [`METRIC_TYPES`].
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "3")]
    pub help_ref: u32,
    #[prost(uint32, tag = "4")]
    pub unit_ref: u32,
}
