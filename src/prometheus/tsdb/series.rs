//! The chosen series of one block, in order of their labels, each with its chunks.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::index::{BlockIndex, ChunkPlace, SeriesEntry};
use super::records::{BlockFile, Framing, Stored};
use super::tombstones::{self, Tombstones};
use crate::model::selector::Selector;
use crate::prometheus::chunk::{self, ChunkError, Samples};
use crate::source::{Block, Labels, ReadingOptions};
use crate::storage::Location;
use crate::{Error, Job, Result};

const SEGMENT_HEADER: [u8; 5] = [0x85, 0xbd, 0x40, 0xdd, 1];
/// What a chunk takes in memory beside its bytes.
const CHUNK_OVERHEAD_BYTES: u64 = 128;
/// An object store's reader fetches the bytes between two ranges that are no further apart.
const MOST_GAP_BYTES: u64 = 1 << 20;
/// What is taken to be a decoded histogram's size.
const HISTOGRAM_BYTES: usize = 1024;

/// A series whose chunks have passed their checksums.
pub(super) struct EncodedSeries {
    pub entry: SeriesEntry,
    /// Each one's encoding, and then its data.
    chunks: Vec<Bytes>,
    deleted: Vec<RangeInclusive<i64>>,
}

pub(super) struct BlockSeries {
    pub index: BlockIndex,
    pub external: Labels,
    pub time_ms: Range<i64>,
    block: Arc<Block>,
    location: Location,
    selectors: Vec<Selector>,
    tombstones: Tombstones,
    segments: HashMap<u64, BlockFile>,
    /// Each series goes through these queues in turn, many at a time.
    ids: VecDeque<u32>,
    entries: VecDeque<SeriesEntry>,
    fetched: VecDeque<EncodedSeries>,
    num_ids: usize,
}

fn open_file(block: &Block, folder: &Location, name: &str, job: &Job) -> Result<BlockFile> {
    let size = *block.files.get(name).ok_or_else(|| {
        Error::Data(format!(
            "its file {name} is missing; restore the block from a copy, or move it away"
        ))
    })?;
    Ok(BlockFile {
        name: name.to_owned(),
        stored: Stored::Object(folder.join(name).open_sized(size, job)?),
    })
}

impl BlockSeries {
    /// Opens one of `slices` equal stretches of the series that `options` choose, within `time_ms`.
    pub fn open(
        block: &Arc<Block>,
        (slice, slices): (usize, usize),
        time_ms: &Range<i64>,
        options: &ReadingOptions,
        job: &Job,
    ) -> Result<Self> {
        block.check()?;
        let location = Location::parse(&block.path, &options.storage)?;
        let (selectors, external) = (options.selectors()?, block.external_labels());
        let index = BlockIndex::open(open_file(block, &location, "index", job)?)?;
        let ids = index.candidates(&selectors, &external)?;
        let ids = &ids[ids.len() * slice / slices..ids.len() * (slice + 1) / slices];
        let tombstones = (block.files.contains_key("tombstones"))
            .then(|| tombstones::read(&open_file(block, &location, "tombstones", job)?));
        let given = options.time_ms()?;
        Ok(Self {
            index,
            external,
            time_ms: time_ms.start.max(given.start)..time_ms.end.min(given.end),
            block: Arc::clone(block),
            location,
            selectors,
            tombstones: tombstones.transpose()?.unwrap_or_default(),
            segments: HashMap::default(),
            ids: ids.iter().copied().collect(),
            entries: VecDeque::new(),
            fetched: VecDeque::new(),
            num_ids: ids.len(),
        })
    }

    pub fn path(&self) -> &str {
        &self.block.path
    }

    /// How many series may be left.
    pub fn left(&self) -> usize {
        self.ids.len() + self.entries.len() + self.fetched.len()
    }

    pub fn share_read(&self) -> f64 {
        1.0 - self.left() as f64 / self.num_ids.max(1) as f64
    }

    /// The next series. It fetches about `budget_bytes` at a time.
    pub fn next(&mut self, budget_bytes: u64, job: &Job) -> Result<Option<EncodedSeries>> {
        if self.fetched.is_empty() {
            self.fetch_chunks(budget_bytes, job)?;
        }
        Ok(self.fetched.pop_front())
    }

    /// Passes over the series before the one with these labels, and gives that one if it is there.
    pub fn seek<'a>(
        &mut self,
        labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
        budget_bytes: u64,
        job: &Job,
    ) -> Result<Option<EncodedSeries>> {
        while let Some(series) = self.next(budget_bytes, job)? {
            let wanted = labels
                .clone()
                .map(|(name, value)| (name as &str, value as &str));
            let order = self.index.labels(&series.entry).cmp(wanted);
            if order.is_eq() {
                return Ok(Some(series));
            } else if order.is_gt() {
                self.fetched.push_front(series);
                break;
            }
        }
        Ok(None)
    }

    fn read_entries(&mut self, budget_bytes: u64) -> Result<()> {
        // An entry grows about fourfold as it is parsed.
        let ids = self.ids.make_contiguous();
        let end = BlockIndex::offset_of(ids[0]) + budget_bytes / 4;
        let ids = &ids[..ids.partition_point(|id| BlockIndex::offset_of(*id) <= end)];
        for (id, entry) in ids.iter().zip(self.index.entries(ids)?) {
            let mut series = self.index.series(*id, &entry, &self.time_ms)?;
            let deleted = self.tombstones.get(&u64::from(*id));
            series.chunks.retain(|ChunkPlace { time_ms, .. }| {
                let mut deleted = deleted.into_iter().flatten();
                !deleted.any(|own| own.contains(time_ms.start()) && own.contains(time_ms.end()))
            });
            let value = |name: &str| match self.external.get(name) {
                Some(value) => Some(value.as_str()),
                None => Some(self.index.labels(&series).find(|own| own.0 == name)?.1),
            };
            if !series.chunks.is_empty() && self.selectors.iter().any(|own| own.matches(value)) {
                self.entries.push_back(series);
            }
        }
        let count = ids.len();
        self.ids.drain(..count);
        Ok(())
    }

    fn fetch_chunks(&mut self, budget_bytes: u64, job: &Job) -> Result<()> {
        let (mut taken, mut references, mut bytes) = (Vec::new(), Vec::<u64>::new(), 0);
        while bytes <= budget_bytes {
            let Some(series) = self.entries.pop_front() else {
                if self.ids.is_empty() {
                    break;
                }
                job.check()?;
                self.read_entries(budget_bytes)?;
                continue;
            };
            // Chunks lie in the order of their series, so the way to the next tells one's size.
            for ChunkPlace { reference, .. } in &series.chunks {
                let way = references
                    .last()
                    .map_or(0, |last| reference.abs_diff(*last));
                bytes += CHUNK_OVERHEAD_BYTES + way.min(MOST_GAP_BYTES);
                references.push(*reference);
            }
            taken.push(series);
        }
        let mut chunks = Vec::with_capacity(references.len());
        for together in references.chunk_by(|a, b| a >> 32 == b >> 32) {
            let offsets: Vec<_> = together.iter().map(|own| own & 0xffff_ffff).collect();
            let segment = self.segment(together[0] >> 32, job)?;
            chunks.extend(segment.records(&offsets, Framing::Chunk)?);
        }
        let mut chunks = chunks.into_iter();
        for entry in taken {
            self.fetched.push_back(EncodedSeries {
                chunks: chunks.by_ref().take(entry.chunks.len()).collect(),
                deleted: (self.tombstones.remove(&entry.id.into())).unwrap_or_default(),
                entry,
            });
        }
        Ok(())
    }

    fn segment(&mut self, position: u64, job: &Job) -> Result<&BlockFile> {
        if !self.segments.contains_key(&position) {
            let name = format!("chunks/{:06}", position + 1);
            let file = open_file(&self.block, &self.location, &name, job)?;
            let header = file.read(std::slice::from_ref(&(0..SEGMENT_HEADER.len() as u64)))?;
            if header[0] != SEGMENT_HEADER[..] {
                return Err(file.damaged("is not a file of chunks"));
            }
            // A block may have more files than a process may hold open.
            self.segments.retain(|other, _| other + 1 == position);
            self.segments.insert(position, file);
        }
        Ok(&self.segments[&position])
    }
}

impl EncodedSeries {
    /// About how much memory its samples take. Each chunk starts with their count.
    pub fn decoded_bytes(&self) -> usize {
        let bytes = |chunk: &Bytes| match chunk[..] {
            [encoding, high, low, ..] if chunk::is_histogram(encoding) => {
                usize::from(u16::from_be_bytes([high & 0x3f, low])) * HISTOGRAM_BYTES
            }
            [_, high, low, ..] => usize::from(u16::from_be_bytes([high, low])) * 16,
            _ => 0,
        };
        self.chunks.iter().map(bytes).sum()
    }

    /// Puts its samples in `samples`: those in `time_ms` that are not deleted, one for each time.
    pub fn decode(&self, time_ms: &Range<i64>, samples: &mut Samples) -> Result<()> {
        samples.clear();
        for bytes in &self.chunks {
            chunk::decode(bytes[0], &bytes[1..], samples).map_err(|error| match error {
                ChunkError::Unknown(_) => Error::Source(format!(
                    "{error}; upgrade sortsplit, or let a Prometheus serve the block and use \
                     remote read"
                )),
                ChunkError::Damaged => Error::Data(error.to_string()),
            })?;
        }
        let places = &self.entry.chunks;
        // Some old compactors wrote chunks that overlap.
        if !places.is_sorted_by(|a, b| a.time_ms.end() < b.time_ms.start()) {
            let mut floats: Vec<_> =
                (samples.times_ms.drain(..).zip(samples.values.drain(..))).collect();
            floats.sort_by_key(|sample| sample.0);
            floats.dedup_by_key(|sample| sample.0);
            (samples.times_ms, samples.values) = floats.into_iter().unzip();
            samples.histograms.sort_by_key(|sample| sample.0);
            samples.histograms.dedup_by_key(|sample| sample.0);
        }
        let is_inside = |place: &ChunkPlace| {
            time_ms.contains(place.time_ms.start()) && time_ms.contains(place.time_ms.end())
        };
        if !(self.deleted.is_empty() && places.iter().all(is_inside)) {
            retain(samples, |at| {
                time_ms.contains(&at) && !self.deleted.iter().any(|own| own.contains(&at))
            });
        }
        Ok(())
    }
}

/// Keeps the samples at the times that `keep` accepts.
pub(super) fn retain(samples: &mut Samples, keep: impl Fn(i64) -> bool) {
    let mut times = samples.times_ms.iter();
    (samples.values).retain(|_| times.next().is_some_and(|at| keep(*at)));
    samples.times_ms.retain(|at| keep(*at));
    samples.histograms.retain(|(at, _)| keep(*at));
}
