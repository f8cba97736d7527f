//! The two forms of an answer to remote read.

use std::io::{self, Seek, Write};

use prost::encoding;
use tempfile::SpooledTempFile;

use crate::model::{Labels, Series};
use crate::prometheus::chunk;
pub(crate) use crate::prometheus::proto::{
    BODY_HEADERS, Envelope, ReadQuery, SAMPLES, STREAMED_XOR_CHUNKS,
};
use crate::prometheus::proto::{WireHistogram, begin, put, put_sample};
use crate::{Error, Result};

/// Prometheus reads frames of up to 50 MB. The protocol lets a series go on in the next frame, but
/// Prometheus's client takes that for another series.
const FRAME_BYTES: usize = 45_000_000;
const SNAPPY_PIECE_BYTES: usize = 256 << 10;
/// A compressed answer past this size waits in a temporary file.
const HELD_BYTES: usize = 16 << 20;

fn put_labels(labels: &Labels, out: &mut Vec<u8>) {
    let size = |text: &str| 1 + prost::length_delimiter_len(text.len()) + text.len();
    for (name, value) in labels {
        begin(1, size(name) + size(value), out);
        put(1, name.as_bytes(), out);
        put(2, value.as_bytes(), out);
    }
}

/// Writes series as frames: a length, a CRC-32C, and a `ChunkedReadResponse` with one series.
#[derive(Default)]
pub(crate) struct Frames {
    /// The labels of the series in hand, and its chunks that are not yet written.
    series: Vec<u8>,
    /// Whether a series was too long for one frame.
    pub has_cut_series: bool,
}

impl Frames {
    /// Takes a series, or its next slice. `query` is the position of the query in its request.
    /// Times are milliseconds.
    pub fn write(
        &mut self,
        (series, ends): (&Series, bool),
        query: usize,
        out: &mut impl Write,
    ) -> Result<()> {
        let (mut outcome, mut head) = (Ok(()), Vec::new());
        if self.series.is_empty() {
            put_labels(&series.labels, &mut self.series);
        }
        let (times, histograms) = (&series.timestamps, &series.histograms);
        chunk::encode(times, &series.values, histograms, |chunk| {
            if self.series.len() > FRAME_BYTES && outcome.is_ok() {
                (outcome, self.has_cut_series) = (self.send(query, out), true);
                put_labels(&series.labels, &mut self.series);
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
        outcome.and_then(|()| if ends { self.send(query, out) } else { Ok(()) })
    }

    fn send(&mut self, query: usize, out: &mut impl Write) -> Result<()> {
        let (mut head, mut start) = (Vec::new(), Vec::new());
        begin(1, self.series.len(), &mut start);
        encoding::int64::encode(2, &(query as i64), &mut self.series);
        let mut crc = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        crc.update(&start);
        crc.update(&self.series);
        encoding::encode_varint((start.len() + self.series.len()) as u64, &mut head);
        head.extend((crc.finalize() as u32).to_be_bytes());
        for bytes in [&head, &start, &self.series] {
            out.write_all(bytes)?;
        }
        self.series.clear();
        Ok(())
    }
}

/// Bytes of an answer in samples, compressed as they are written.
///
/// The answer is a single snappy block, which starts with its length. What follows the length
/// refers only to its own recent bytes, so pieces that were compressed apart can be joined.
struct Pieces {
    compressed: SpooledTempFile,
    /// The size of those before compression.
    compressed_bytes: usize,
    pending: Vec<u8>,
}

fn put_compressed(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    let block = snap::raw::Encoder::new().compress_vec(bytes)?;
    out.write_all(&block[prost::length_delimiter_len(bytes.len())..])
}

fn no_room(error: io::Error) -> Error {
    Error::Storage(format!("cannot hold an answer in TMPDIR: {error}"))
}

impl Default for Pieces {
    fn default() -> Self {
        Self {
            compressed: SpooledTempFile::new(HELD_BYTES),
            compressed_bytes: 0,
            pending: Vec::new(),
        }
    }
}

impl Pieces {
    fn bytes(&self) -> usize {
        self.compressed_bytes + self.pending.len()
    }

    fn compress(&mut self) -> Result<()> {
        put_compressed(&self.pending, &mut self.compressed).map_err(no_room)?;
        self.compressed_bytes += self.pending.len();
        self.pending.clear();
        Ok(())
    }

    /// Adds `message` as field 1, and leaves it empty.
    fn nest(&mut self, message: &mut Self) -> Result<()> {
        begin(1, message.bytes(), &mut self.pending);
        if message.compressed_bytes > 0 {
            self.compress()?;
            self.compressed_bytes += message.compressed_bytes;
            message
                .move_compressed(&mut self.compressed)
                .map_err(no_room)?;
        }
        self.pending.append(&mut message.pending);
        match self.pending.len() < SNAPPY_PIECE_BYTES {
            true => Ok(()),
            false => self.compress(),
        }
    }

    fn move_compressed(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut compressed = std::mem::replace(&mut self.compressed, Self::default().compressed);
        self.compressed_bytes = 0;
        compressed.rewind()?;
        io::copy(&mut compressed, out).map(drop)
    }
}

/// One query's result within a `ReadResponse`.
#[derive(Default)]
pub(crate) struct SampledResult {
    ended: Pieces,
    /// The series in hand.
    series: Pieces,
}

impl SampledResult {
    /// Takes a series, or its next slice. Times are milliseconds.
    pub fn add(&mut self, (series, ends): (&Series, bool)) -> Result<()> {
        if self.series.bytes() == 0 {
            put_labels(&series.labels, &mut self.series.pending);
        }
        let out = &mut self.series.pending;
        for (time_ms, value) in series.timestamps.iter().zip(&series.values) {
            put_sample(*time_ms, *value, out);
        }
        for (time_ms, histogram) in &series.histograms {
            encoding::message::encode(4, &WireHistogram::new(*time_ms, histogram), out);
        }
        match ends {
            true => self.ended.nest(&mut self.series),
            false => self.series.compress(),
        }
    }

    /// Writes the response that has these results.
    pub fn write_all(results: Vec<Self>, out: &mut impl Write) -> Result<()> {
        let (mut heads, mut bytes) = (vec![Vec::new(); results.len()], 0);
        for (result, head) in results.iter().zip(&mut heads) {
            begin(1, result.ended.bytes(), head);
            bytes += head.len() + result.ended.bytes();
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
            result.ended.move_compressed(out)?;
            put_compressed(&result.ended.pending, out)?;
        }
        Ok(())
    }
}
