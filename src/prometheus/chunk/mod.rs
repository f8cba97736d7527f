//! Prometheus's chunks, which hold the samples of blocks and of streamed remote reads.

mod bits;
mod floats;
mod histograms;
#[cfg(test)]
mod tests;

use bits::{BitReader, BitWriter};

use crate::model::Histogram;

const XOR: u8 = 1;
const HISTOGRAM: u8 = 2;
const FLOAT_HISTOGRAM: u8 = 3;
const XOR2: u8 = 4;
const HISTOGRAM_WITH_START: u8 = 5;
const FLOAT_HISTOGRAM_WITH_START: u8 = 6;

/// As many as Prometheus puts in a chunk, which it reads from the start for any one sample.
const CHUNK_SAMPLES: usize = 120;

/// Decoded samples.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// The times of the float samples.
    pub times_ms: Vec<i64>,
    /// One for each of those times.
    pub values: Vec<f64>,
    /// The histogram samples, each with its time in milliseconds.
    pub histograms: Vec<(i64, Histogram)>,
}

impl Samples {
    /// Drops the samples and keeps their room.
    pub fn clear(&mut self) {
        self.truncate(0, 0);
    }

    fn truncate(&mut self, floats: usize, histograms: usize) {
        self.times_ms.truncate(floats);
        self.values.truncate(floats);
        self.histograms.truncate(histograms);
    }
}

/// Why a chunk cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChunkError {
    /// Its encoding is newer than this release.
    #[error("chunk encoding {0} is unknown")]
    Unknown(u8),
    /// Its bytes do not follow its encoding.
    #[error("a chunk is damaged")]
    Damaged,
}

/// Whether [`decode`] reads this encoding.
pub fn is_known(encoding: u8) -> bool {
    matches!(encoding, XOR | XOR2) || is_histogram(encoding)
}

/// Whether chunks of this encoding hold histograms.
pub fn is_histogram(encoding: u8) -> bool {
    matches!(
        encoding,
        HISTOGRAM | FLOAT_HISTOGRAM | HISTOGRAM_WITH_START | FLOAT_HISTOGRAM_WITH_START
    )
}

/// Appends a chunk's samples, or on an error nothing. Start times are passed over.
pub fn decode(encoding: u8, data: &[u8], into: &mut Samples) -> Result<(), ChunkError> {
    if !is_known(encoding) {
        return Err(ChunkError::Unknown(encoding));
    }
    let (floats, histograms) = (into.times_ms.len(), into.histograms.len());
    let (mut bits, mut is_whole) = (BitReader::new(data), true);
    if is_histogram(encoding) {
        let is_float = matches!(encoding, FLOAT_HISTOGRAM | FLOAT_HISTOGRAM_WITH_START);
        let has_start_times = encoding >= HISTOGRAM_WITH_START;
        is_whole = histograms::decode(&mut bits, is_float, has_start_times, &mut into.histograms)
            .is_some();
    } else if let length @ 1.. = bits.take(16) as usize {
        into.times_ms.resize(floats + length, 0);
        into.values.resize(floats + length, 0.0);
        let (times, values) = (&mut into.times_ms[floats..], &mut into.values[floats..]);
        match encoding {
            XOR => floats::decode_xor(&mut bits, times, values),
            _ => floats::decode_xor2(&mut bits, times, values),
        }
    }
    if is_whole && bits.is_sound() {
        return Ok(());
    }
    into.truncate(floats, histograms);
    Err(ChunkError::Damaged)
}

/// An encoded chunk.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// The time of its first sample.
    pub first_ms: i64,
    /// The time of its last sample.
    pub last_ms: i64,
    /// One that Prometheus 2 and 3 both read.
    pub encoding: u8,
    /// Its bytes.
    pub data: &'a [u8],
}

/// Cuts one series into chunks, and shows them to `emit` in order of time. The floats and the
/// histograms must each be oldest first.
pub fn encode(
    mut times_ms: &[i64],
    mut values: &[f64],
    mut histograms: &[(i64, Histogram)],
    mut emit: impl FnMut(Chunk),
) {
    let mut bits = BitWriter::default();
    while !(times_ms.is_empty() && histograms.is_empty()) {
        let near = &times_ms[..times_ms.len().min(CHUNK_SAMPLES)];
        let floats = match histograms.first() {
            Some((next, _)) => near.partition_point(|time| time <= next),
            None => near.len(),
        };
        let (first_ms, last_ms, encoding) = if floats > 0 {
            floats::encode(&near[..floats], &values[..floats], &mut bits);
            (times_ms, values) = (&times_ms[floats..], &values[floats..]);
            (near[0], near[floats - 1], XOR)
        } else {
            let joins = |pair: &&[(i64, Histogram)]| {
                near.first().is_none_or(|float| pair[1].0 < *float)
                    && histograms::continues(&pair[0].1, &pair[1].1)
            };
            let joined = histograms
                .windows(2)
                .take(CHUNK_SAMPLES - 1)
                .take_while(joins);
            let (own, rest) = histograms.split_at(1 + joined.count());
            histograms::encode(own, &mut bits);
            histograms = rest;
            let encoding = if own[0].1.is_float {
                FLOAT_HISTOGRAM
            } else {
                HISTOGRAM
            };
            (own[0].0, own[own.len() - 1].0, encoding)
        };
        bits.finish(|data| {
            emit(Chunk {
                first_ms,
                last_ms,
                encoding,
                data,
            })
        });
    }
}
