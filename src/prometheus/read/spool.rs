//! Answers to remote reads, kept compressed in a temporary file.
//!
//! An answer is fetched whole before any of it is used. So a broken one can be fetched again
//! without repeating a row, and a slow consumer does not hold the server's query open.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::selection::{Selection, value_of};
use super::slices::Slice;
use crate::model::Histogram;
use crate::prometheus::chunk;
use crate::prometheus::proto::{self, ChunkedSeries, Envelope, TimeSeries, WireLabel, WireSample};
use crate::storage::{Answer, Endpoint};
use crate::{Error, Job, Result};

/// Smaller answers never reach the disk.
const IN_MEMORY_BYTES: usize = 8 << 20;
/// Prometheus sends frames of about 1 MiB.
const MAX_FRAME_BYTES: u64 = 64 << 20;
/// Room for one such frame, which may pass that size by a chunk.
const FIRST_FRAME_BYTES: u64 = 2 << 20;
/// A server that cannot stream answers with one message, which has to fit in memory.
const MAX_MESSAGE_BYTES: u64 = 512 << 20;
const STREAMED: &str = "application/x-streamed-protobuf";

/// One answer.
struct SpooledAnswer {
    bytes: Range<u64>,
    is_streamed: bool,
    slice: Slice,
    /// The position of the selector that it answers.
    selector: usize,
}

pub(super) struct AnswerSpool {
    server: Endpoint,
    selection: Selection,
    skip_histograms: bool,
    file: SpooledTempFile,
    parts: Vec<SpooledAnswer>,
    /// The part being read, the offset of its next frame, and the series left of the last frame.
    part: usize,
    offset: u64,
    encoded: VecDeque<Bytes>,
    /// The sum of the hashes of the samples decoded so far, stored or not, with their labels.
    pub digest: u64,
}

/// Some samples of one series. A long series comes in several pieces.
pub(super) struct SeriesPiece {
    pub labels: Vec<WireLabel>,
    pub samples: Vec<WireSample>,
    /// Without samples asked for, any one histogram stands for all.
    pub histograms: Vec<(i64, Histogram)>,
}

impl AnswerSpool {
    pub fn new(server: Endpoint, selection: Selection, skip_histograms: bool) -> Self {
        Self {
            server,
            selection,
            skip_histograms,
            file: SpooledTempFile::new(IN_MEMORY_BYTES),
            parts: Vec::new(),
            digest: 0,
            part: 0,
            offset: 0,
            encoded: VecDeque::new(),
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.bytes.end)
    }

    /// Keeps the answer to the selector at this position, or on failure nothing of it.
    pub fn add(&mut self, answer: Answer, slice: Slice, selector: usize) -> Result<()> {
        self.keep(answer, slice, selector, u64::MAX)
    }

    /// The labels of an answer's first series, or none. The rest of a stream is not fetched.
    pub fn first_labels(
        server: &Endpoint,
        answer: Answer,
        slice: Slice,
        job: &Job,
    ) -> Result<Vec<WireLabel>> {
        let mut spool = Self::new(server.clone(), Selection::default(), true);
        spool.keep(answer, slice, 0, FIRST_FRAME_BYTES)?;
        let series = spool.next_encoded(job)?.unwrap_or_default();
        let labels = spool.parse::<Envelope>(series)?.items.into_iter();
        labels.map(|label| spool.parse(label)).collect()
    }

    fn keep(
        &mut self,
        mut answer: Answer,
        slice: Slice,
        selector: usize,
        most_streamed_bytes: u64,
    ) -> Result<()> {
        let start = self.size_bytes();
        let is_streamed = answer.content_type().starts_with(STREAMED);
        if answer.content_type().starts_with("text/html") {
            return Err(self.damaged("it is a web page; the path is usually /api/v1/read"));
        }
        self.file.seek(SeekFrom::Start(start))?;
        let most = if is_streamed {
            most_streamed_bytes
        } else {
            MAX_MESSAGE_BYTES
        };
        let size = io::copy(&mut answer.by_ref().take(most), &mut self.file)?;
        if size == most && !is_streamed {
            return Err(self.too_large());
        }
        if size == 0 && !is_streamed {
            return Err(self.damaged("it is empty; the path is usually /api/v1/read"));
        }
        self.parts.push(SpooledAnswer {
            bytes: start..start + size,
            is_streamed,
            slice,
            selector,
        });
        Ok(())
    }

    /// Whether any chunk has an encoding that cannot be decoded here.
    pub fn has_unknown_chunks(&mut self, job: &Job) -> Result<bool> {
        let is_known =
            |own: &proto::WireChunk| u8::try_from(own.encoding).is_ok_and(chunk::is_known);
        let mut found = false;
        while !found
            && self.parts.iter().any(|part| part.is_streamed)
            && let Some(series) = self.next_encoded(job)?
        {
            found = self.parts[self.part].is_streamed
                && !self
                    .parse::<ChunkedSeries>(series)?
                    .chunks
                    .iter()
                    .all(is_known);
        }
        self.rewind();
        Ok(found)
    }

    pub fn rewind(&mut self) {
        (self.part, self.offset) = (0, 0);
        self.encoded.clear();
    }

    /// The next piece, with its samples in range if `with_samples`, and else with none.
    pub fn next(&mut self, with_samples: bool, job: &Job) -> Result<Option<SeriesPiece>> {
        while let Some(series) = self.next_encoded(job)? {
            if let Some(piece) = self.decode(series, with_samples, job)? {
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }

    fn next_encoded(&mut self, job: &Job) -> Result<Option<Bytes>> {
        loop {
            if let Some(series) = self.encoded.pop_front() {
                return Ok(Some(series));
            }
            job.check()?;
            let Some(part) = self.parts.get(self.part) else {
                return Ok(None);
            };
            if self.offset == part.bytes.end {
                self.part += 1;
            } else if part.is_streamed {
                self.read_frame(part.bytes.end)?;
            } else {
                self.read_message(part.bytes.end)?;
            }
        }
    }

    /// A frame is its length as a varint, a big-endian CRC-32C, and a `ChunkedReadResponse`.
    fn read_frame(&mut self, end: u64) -> Result<()> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let mut rest = BufReader::new((&mut self.file).take(end - self.offset));
        let head = rest.fill_buf()?;
        // A server that fails after its first frame writes the reason into the stream as text.
        let text = String::from_utf8_lossy(&head[..head.len().min(200)]).into_owned();
        let mut after = head;
        let frame = (|| {
            let size = prost::encoding::decode_varint(&mut after).ok()?;
            let (checksum, body) = after.split_first_chunk()?;
            let header = head.len() - body.len();
            (size <= MAX_FRAME_BYTES).then_some((header, size, u32::from_be_bytes(*checksum)))
        })();
        if let Some((header, size, checksum)) = frame {
            rest.consume(header);
            let mut body = Vec::new();
            rest.take(size).read_to_end(&mut body)?;
            if body.len() as u64 == size && crc_fast::crc32_iscsi(&body) == checksum {
                self.offset += header as u64 + size;
                self.encoded = self.parse::<Envelope>(body.into())?.items.into();
                return Ok(());
            }
        }
        let is_text = text.trim_end().chars().all(|c| (' '..='~').contains(&c));
        Err(self.damaged(match is_text {
            true => text.trim_end(),
            false => "a frame is cut short or fails its checksum",
        }))
    }

    fn read_message(&mut self, end: u64) -> Result<()> {
        let mut compressed = vec![0; (end - self.offset) as usize];
        self.file.seek(SeekFrom::Start(self.offset))?;
        self.file.read_exact(&mut compressed)?;
        self.offset = end;
        let size = snap::raw::decompress_len(&compressed).unwrap_or(0);
        if size as u64 > MAX_MESSAGE_BYTES {
            return Err(self.too_large());
        }
        let message = snap::raw::Decoder::new().decompress_vec(&compressed);
        let message = message.map_err(|error| self.damaged(&error.to_string()))?;
        for result in self.parse::<Envelope>(message.into())?.items {
            let series = self.parse::<Envelope>(result)?.items;
            self.encoded.extend(series);
        }
        Ok(())
    }

    /// Gives nothing for a series that is not wanted from this answer.
    fn decode(
        &mut self,
        series: Bytes,
        with_samples: bool,
        job: &Job,
    ) -> Result<Option<SeriesPiece>> {
        let part = &self.parts[self.part];
        let is_wanted = |labels: &[_]| self.selection.first_match(labels) == Some(part.selector);
        let (labels, mut samples, mut histograms) = if part.is_streamed {
            let series: ChunkedSeries = self.parse(series)?;
            if !is_wanted(&series.labels) {
                return Ok(None);
            }
            let mut decoded = chunk::Samples::default();
            for own in &series.chunks {
                let encoding = u8::try_from(own.encoding).unwrap_or(0);
                let is_first_histogram =
                    chunk::is_histogram(encoding) && decoded.histograms.is_empty();
                if with_samples || is_first_histogram || !chunk::is_known(encoding) {
                    chunk::decode(encoding, &own.data, &mut decoded)
                        .map_err(|error| self.damaged(&error.to_string()))?;
                }
            }
            let samples = decoded.times_ms.into_iter().zip(decoded.values);
            let samples = samples
                .map(|(timestamp_ms, value)| WireSample {
                    value_bits: value.to_bits(),
                    timestamp_ms,
                })
                .collect();
            (series.labels, samples, decoded.histograms)
        } else {
            let series: TimeSeries = self.parse(series)?;
            if !is_wanted(&series.labels) {
                return Ok(None);
            }
            let histograms = series.histograms.iter().map(|wire| {
                let histogram = wire.to_histogram().map_err(|cause| self.damaged(&cause))?;
                Ok((wire.timestamp_ms, histogram))
            });
            (
                series.labels,
                series.samples,
                histograms.collect::<Result<_>>()?,
            )
        };
        if self.skip_histograms && !std::mem::take(&mut histograms).is_empty() {
            job.warn(format!(
                "{}: the metric {:?} has native histograms; they were left out",
                self.server,
                value_of(&labels, proto::NAME_LABEL).unwrap_or_default()
            ));
        }
        histograms.retain(|(time_ms, _)| !with_samples || part.slice.contains(*time_ms));
        histograms.sort_by_key(|(time_ms, _)| *time_ms);
        histograms.dedup_by(|a, b| a.0 == b.0 && a.1.digest() == b.1.digest());
        // Chunks may reach past the range, and overlap.
        samples.retain(|sample| with_samples && part.slice.contains(sample.timestamp_ms));
        if !samples.is_sorted_by(|a, b| a.timestamp_ms < b.timestamp_ms) {
            samples.sort_by_key(|sample| (sample.timestamp_ms, sample.value_bits));
            samples.dedup();
        }
        let hash_label = |seed, label: &WireLabel| {
            xxh3_64_with_seed(
                label.value.as_bytes(),
                xxh3_64_with_seed(label.name.as_bytes(), seed),
            )
        };
        let series = labels.iter().fold(0, hash_label);
        let floats = samples.iter().map(|own| (own.timestamp_ms, own.value_bits));
        let digests = histograms
            .iter()
            .filter(|_| with_samples)
            .map(|own| (own.0, own.1.digest()));
        for (time_ms, bits) in floats.chain(digests) {
            let bytes = [time_ms.to_le_bytes(), bits.to_le_bytes()];
            self.digest =
                (self.digest).wrapping_add(xxh3_64_with_seed(bytes.as_flattened(), series));
        }
        self.selection
            .drop_stored(&labels, &mut samples, |own| own.timestamp_ms);
        if with_samples {
            self.selection
                .drop_stored(&labels, &mut histograms, |own| own.0);
        }
        Ok(Some(SeriesPiece {
            labels,
            samples,
            histograms,
        }))
    }

    fn parse<M: Message + Default>(&self, bytes: Bytes) -> Result<M> {
        M::decode(bytes).map_err(|error| self.damaged(&error.to_string()))
    }

    fn damaged(&self, cause: &str) -> Error {
        let (server, cause) = (&self.server, self.server.quote(cause));
        Error::Remote(format!(
            "{server} gave no valid remote read answer: {cause}"
        ))
    }

    fn too_large(&self) -> Error {
        Error::Limit(format!(
            "{} cannot stream, and its answer is over {} MiB; use a shorter slice or time range",
            self.server,
            MAX_MESSAGE_BYTES >> 20
        ))
    }
}
