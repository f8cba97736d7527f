//! The messages of Prometheus remote read and remote write 1.0, as far as they are used here.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{self, WireType};

pub use super::histogram::WireHistogram;

/// The label that holds a metric's name.
pub const NAME_LABEL: &str = "__name__";

/// The headers of a request with a snappy-compressed message.
pub const BODY_HEADERS: [(&str, &str); 2] = [
    ("content-type", "application/x-protobuf"),
    ("content-encoding", "snappy"),
];

/// Begins a field that holds a message of `bytes`.
pub(super) fn begin(tag: u32, bytes: usize, out: &mut Vec<u8>) {
    encoding::encode_key(tag, WireType::LengthDelimited, out);
    encoding::encode_varint(bytes as u64, out);
}

/// Adds a field that holds bytes, a text or a message.
pub(super) fn put(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    begin(tag, bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// A series' field 2, which is a `Sample`: field 1 a double, and field 2 a varint. It is put
/// together on the stack, since prost would check the vector's room for every byte.
#[inline]
pub(super) fn put_sample(time_ms: i64, value: f64, out: &mut Vec<u8>) {
    let mut field = [0; 22];
    (field[0], field[2], field[11]) = (2 << 3 | 2, 1 << 3 | 1, 2 << 3);
    field[3..11].copy_from_slice(&value.to_le_bytes());
    let (mut rest, mut last) = (time_ms.cast_unsigned(), 12);
    while rest >= 0x80 {
        field[last] = rest as u8 | 0x80;
        (rest, last) = (rest >> 7, last + 1);
    }
    (field[last], field[1]) = (rest as u8, last as u8 - 1);
    let end = out.len() + last + 1;
    out.extend_from_slice(&field);
    out.truncate(end);
}

/// A request's body.
pub fn compress(message: &[u8]) -> crate::Result<Bytes> {
    let compressed = snap::raw::Encoder::new().compress_vec(message);
    Ok(compressed.map_err(std::io::Error::from)?.into())
}

#[derive(Clone, PartialEq, Message)]
pub struct WireLabel {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// The value is a `double` on the wire. As bits, -0.0 is not mistaken for the default and left out.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct WireSample {
    #[prost(fixed64, tag = "1")]
    pub value_bits: u64,
    #[prost(int64, tag = "2")]
    pub timestamp_ms: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireExemplar {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<WireLabel>,
    #[prost(fixed64, tag = "2")]
    pub value_bits: u64,
    #[prost(int64, tag = "3")]
    pub timestamp_ms: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<WireLabel>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<WireSample>,
    #[prost(message, repeated, tag = "3")]
    pub exemplars: Vec<WireExemplar>,
    #[prost(message, repeated, tag = "4")]
    pub histograms: Vec<WireHistogram>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LabelMatcher {
    /// 0 to 3 for `=`, `!=`, `=~` and `!~`.
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub value: String,
}

/// Both ends are inclusive.
#[derive(Clone, PartialEq, Message)]
pub struct ReadQuery {
    #[prost(int64, tag = "1")]
    pub first_ms: i64,
    #[prost(int64, tag = "2")]
    pub last_ms: i64,
    #[prost(message, repeated, tag = "3")]
    pub matchers: Vec<LabelMatcher>,
}

pub const STREAMED_XOR_CHUNKS: i32 = 1;
pub const SAMPLES: i32 = 0;

#[derive(Clone, PartialEq, Message)]
pub struct ReadRequest {
    #[prost(message, repeated, tag = "1")]
    pub queries: Vec<ReadQuery>,
    /// Most wanted first.
    #[prost(int32, repeated, tag = "2")]
    pub accepted_response_types: Vec<i32>,
}

/// Any message whose field 1 repeats a message, left undecoded: `ReadResponse` (results),
/// `QueryResult` (series), `ChunkedReadResponse` (chunked series) and both kinds of series (labels).
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub items: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WireChunk {
    #[prost(int32, tag = "3")]
    pub encoding: i32,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct ChunkedSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<WireLabel>,
    #[prost(message, repeated, tag = "2")]
    pub chunks: Vec<WireChunk>,
}
