//! The two forms of an answer to remote read.

use std::io::{self, Seek, Write};

use prost::encoding::{self, WireType};
use tempfile::SpooledTempFile;

use crate::model::{Labels, Series};
use crate::prometheus::chunk;
use crate::prometheus::proto::WireHistogram;
pub(crate) use crate::prometheus::proto::{
    BODY_HEADERS, Envelope, ReadQuery, SAMPLES, STREAMED_XOR_CHUNKS,
};
use crate::{Error, Result};

/// Prometheus reads frames of up to 50 MB, and takes each for a series of its own. So a series is
/// cut only where it must be.
const FRAME_BYTES: usize = 45_000_000;
const SNAPPY_PIECE_BYTES: usize = 256 << 10;
/// A compressed answer past this size waits in a temporary file.
const HELD_BYTES: usize = 16 << 20;

/// Begins a field that holds a message of `bytes`.
fn begin(tag: u32, bytes: usize, out: &mut Vec<u8>) {
    encoding::encode_key(tag, WireType::LengthDelimited, out);
    encoding::encode_varint(bytes as u64, out);
}

fn put(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    begin(tag, bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn put_labels(labels: &Labels, out: &mut Vec<u8>) {
    let size = |text: &str| 1 + prost::length_delimiter_len(text.len()) + text.len();
    for (name, value) in labels {
        begin(1, size(name) + size(value), out);
        put(1, name.as_bytes(), out);
        put(2, value.as_bytes(), out);
    }
}

/// A series' field 2, which is a `Sample`: field 1 a double, and field 2 a varint. It is put
/// together on the stack, since prost would check the vector's room for every byte.
fn put_sample(time_ms: i64, value: f64, out: &mut Vec<u8>) {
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

/// Writes series as frames: a length, a CRC-32C, and a `ChunkedReadResponse` with one series.
#[derive(Default)]
pub(crate) struct Frames {
    series: Vec<u8>,
    frame: Vec<u8>,
}

impl Frames {
    /// `query` is the position of the query in its request. Times are milliseconds.
    pub fn write(&mut self, series: &Series, query: usize, out: &mut impl Write) -> Result<()> {
        self.series.clear();
        put_labels(&series.labels, &mut self.series);
        let (labels_bytes, mut outcome, mut head) = (self.series.len(), Ok(()), Vec::new());
        let (times, histograms) = (&series.timestamps, &series.histograms);
        chunk::encode(times, &series.values, histograms, |chunk| {
            if self.series.len() > FRAME_BYTES {
                if outcome.is_ok() {
                    outcome = self.send(query, out);
                }
                self.series.truncate(labels_bytes);
            }
            head.clear();
            encoding::int64::encode(1, &chunk.first_ms, &mut head);
            encoding::int64::encode(2, &chunk.last_ms, &mut head);
            encoding::int32::encode(3, &chunk.encoding.into(), &mut head);
            begin(4, chunk.data.len(), &mut head);
            begin(2, head.len() + chunk.data.len(), &mut self.series);
            self.series.extend_from_slice(&head);
            self.series.extend_from_slice(chunk.data);
        });
        outcome.and_then(|()| self.send(query, out))
    }

    fn send(&mut self, query: usize, out: &mut impl Write) -> Result<()> {
        self.frame.clear();
        put(1, &self.series, &mut self.frame);
        encoding::int64::encode(2, &(query as i64), &mut self.frame);
        let mut head = Vec::new();
        encoding::encode_varint(self.frame.len() as u64, &mut head);
        head.extend(crc_fast::crc32_iscsi(&self.frame).to_be_bytes());
        out.write_all(&head)?;
        Ok(out.write_all(&self.frame)?)
    }
}

/// One query's result within a `ReadResponse`, compressed as it is written.
///
/// The response is a single snappy block, which starts with its length. What follows the length
/// refers only to its own recent bytes, so pieces that were compressed apart can be joined.
pub(crate) struct SampledResult {
    compressed: SpooledTempFile,
    bytes: usize,
    pending: Vec<u8>,
    series: Vec<u8>,
}

fn put_compressed(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    let block = snap::raw::Encoder::new().compress_vec(bytes)?;
    out.write_all(&block[prost::length_delimiter_len(bytes.len())..])
}

impl SampledResult {
    pub fn new() -> Self {
        Self {
            compressed: SpooledTempFile::new(HELD_BYTES),
            bytes: 0,
            pending: Vec::new(),
            series: Vec::new(),
        }
    }

    /// Times are milliseconds.
    pub fn add(&mut self, series: &Series) -> Result<()> {
        self.series.clear();
        put_labels(&series.labels, &mut self.series);
        for (time_ms, value) in series.timestamps.iter().zip(&series.values) {
            put_sample(*time_ms, *value, &mut self.series);
        }
        for (time_ms, histogram) in &series.histograms {
            let histogram = WireHistogram::new(*time_ms, histogram);
            encoding::message::encode(4, &histogram, &mut self.series);
        }
        put(1, &self.series, &mut self.pending);
        if self.pending.len() >= SNAPPY_PIECE_BYTES {
            self.compress()?;
        }
        Ok(())
    }

    fn compress(&mut self) -> Result<()> {
        put_compressed(&self.pending, &mut self.compressed)
            .map_err(|error| Error::Storage(format!("cannot hold an answer in TMPDIR: {error}")))?;
        self.bytes += self.pending.len();
        self.pending.clear();
        Ok(())
    }

    /// Writes the response that has these results.
    pub fn write_all(mut results: Vec<Self>, out: &mut impl Write) -> Result<()> {
        let (mut heads, mut bytes) = (vec![Vec::new(); results.len()], 0);
        for (result, head) in results.iter_mut().zip(&mut heads) {
            result.compress()?;
            begin(1, result.bytes, head);
            bytes += head.len() + result.bytes;
        }
        if u32::try_from(bytes).is_err() {
            return Err(Error::Limit(
                "the answer has more than the 4 GiB that snappy can carry; select less".into(),
            ));
        }
        let mut length = Vec::new();
        encoding::encode_varint(bytes as u64, &mut length);
        out.write_all(&length)?;
        for (mut result, head) in results.into_iter().zip(heads) {
            put_compressed(&head, out)?;
            result.compressed.rewind()?;
            io::copy(&mut result.compressed, out)?;
        }
        Ok(())
    }
}
