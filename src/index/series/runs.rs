//! An external sort of records, each a key and a body of bytes.
//!
//! No sort schema gives label order, and every window holds a part of each series. So each piece
//! of a split becomes a run in label order, and the runs are merged. They are held in memory up to
//! a limit, and past it are merged into longer runs in temporary files.
//!
//! ```text
//! block:  record, record, ...
//! record: key length (8 bytes), body length (8 bytes), key, body
//! ```

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use crate::storage::Spool;
use crate::{Error, Job, Result};

/// A block ends with the record that takes it past this size.
const BLOCK_BYTES: usize = 128 << 10;
const HEADER_BYTES: usize = 16;
/// So many spilled runs of one generation become one of the next, which bounds the open blocks.
const FAN_IN: usize = if cfg!(test) { 3 } else { 64 };

/// Some whole records.
pub enum Block {
    Held(Bytes),
    /// Compressed.
    Spilled(Arc<Spool>, Range<u64>),
}

impl Block {
    pub fn records(&self) -> Result<Records> {
        Ok(Records(match self {
            Self::Held(bytes) => bytes.clone(),
            Self::Spilled(spool, range) => lz4_flex::decompress_size_prepended(&spool.get(range)?)
                .map_err(|cause| Error::Storage(format!("a temporary file is damaged: {cause}")))?
                .into(),
        }))
    }
}

/// The keys and bodies of a block.
#[derive(Default)]
pub struct Records(Bytes);

impl Iterator for Records {
    type Item = (Bytes, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, body) = (self.0.try_get_u64_le().ok()?, self.0.get_u64_le());
        Some((self.0.split_to(key as _), self.0.split_to(body as _)))
    }
}

/// Records in the order of their keys, which may repeat.
#[derive(Default)]
pub struct Run {
    pub blocks: Vec<Block>,
    open: Vec<u8>,
    held_bytes: usize,
    /// How many bytes may be held before blocks go to `spool`; all by default.
    limit_bytes: Option<usize>,
    spool: Option<Arc<Spool>>,
}

pub fn new_spool() -> Result<Arc<Spool>> {
    Spool::new("select fewer series or a shorter time").map(Arc::new)
}

impl Run {
    pub fn holding_at_most(limit_bytes: usize) -> Self {
        Self {
            limit_bytes: Some(limit_bytes),
            ..Self::default()
        }
    }

    /// Adds a record, whose body is what `write` appends.
    pub fn push(&mut self, key: &[u8], write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.open.len();
        self.open.extend((key.len() as u64).to_le_bytes());
        self.open.extend([0; 8]);
        self.open.extend_from_slice(key);
        write(&mut self.open);
        let body = (self.open.len() - start - HEADER_BYTES - key.len()) as u64;
        self.open[start + 8..][..8].copy_from_slice(&body.to_le_bytes());
        match self.open.len() < BLOCK_BYTES {
            true => Ok(()),
            false => self.end_block(),
        }
    }

    fn end_block(&mut self) -> Result<()> {
        let held = self.held_bytes + self.open.len();
        if self.limit_bytes.is_none_or(|limit| held <= limit) {
            self.held_bytes = held;
            (self.blocks).push(Block::Held(Bytes::copy_from_slice(&self.open)));
        } else {
            let spool = self.spool.take().map_or_else(new_spool, Ok)?;
            let range = spool.put(&lz4_flex::compress_prepend_size(&self.open))?;
            self.blocks.push(Block::Spilled(spool.clone(), range));
            self.spool = Some(spool);
        }
        self.open.clear();
        Ok(())
    }

    /// Call it after the last record.
    pub fn finish(mut self) -> Result<Self> {
        if !self.open.is_empty() {
            self.end_block()?;
        }
        self.open = Vec::new();
        Ok(self)
    }
}

/// Collects finished runs from any number of threads, and holds at most twice its limit.
pub struct RunSorter {
    limit_bytes: usize,
    /// With their size.
    held: Mutex<(Vec<Run>, usize)>,
    /// By generation. The runs of one share a file.
    spilled: Mutex<Vec<Vec<Run>>>,
}

impl RunSorter {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            held: Mutex::default(),
            spilled: Mutex::default(),
        }
    }

    pub fn add(&self, run: Run, job: &Job) -> Result<()> {
        let mut held = self.held.lock();
        held.1 += run.held_bytes + size_of::<Run>();
        held.0.push(run);
        if held.1 <= self.limit_bytes {
            return Ok(());
        }
        // Waiting here for the spill before keeps the other threads from running further ahead.
        let mut generations = self.spilled.lock();
        let (mut runs, _) = std::mem::take(&mut *held);
        drop(held);
        for generation in 0.. {
            if generation == generations.len() {
                generations.push(Vec::new());
            }
            let siblings = &mut generations[generation];
            let spool = siblings.first().and_then(|run| run.spool.clone());
            siblings.push(spill(runs, spool, job)?);
            if siblings.len() < FAN_IN {
                break;
            }
            runs = std::mem::take(siblings);
        }
        Ok(())
    }

    pub fn merge(self) -> Result<Merge> {
        let spilled = self.spilled.into_inner().into_iter().flatten();
        Merge::new(spilled.chain(self.held.into_inner().0))
    }
}

/// The bodies of one key are joined, up to about the size of a block.
fn spill(runs: Vec<Run>, spool: Option<Arc<Spool>>, job: &Job) -> Result<Run> {
    let mut run = Run {
        spool,
        ..Run::holding_at_most(0)
    };
    let (mut merge, mut bodies) = (Merge::new(runs)?, Vec::new());
    while let Some(key) = merge.next_key(&mut bodies, BLOCK_BYTES)? {
        job.check()?;
        run.push(&key, |out| {
            (bodies.drain(..)).for_each(|body| out.extend_from_slice(&body));
        })?;
    }
    run.finish()
}

/// A run at one of its records.
struct Cursor {
    key: Bytes,
    body: Bytes,
    records: Records,
    blocks: std::vec::IntoIter<Block>,
}

impl Cursor {
    /// False at the end.
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(record) = self.records.next() {
                (self.key, self.body) = record;
                return Ok(true);
            }
            match self.blocks.next() {
                Some(block) => self.records = block.records()?,
                None => return Ok(false),
            }
        }
    }
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Cursor {}

/// The records of some runs, in the order of their keys.
#[derive(Default)]
pub struct Merge(BinaryHeap<Reverse<Box<Cursor>>>);

impl Merge {
    fn new(runs: impl IntoIterator<Item = Run>) -> Result<Self> {
        let mut heap = BinaryHeap::new();
        for run in runs {
            let mut cursor = Box::new(Cursor {
                key: Bytes::new(),
                body: Bytes::new(),
                records: Records::default(),
                blocks: run.blocks.into_iter(),
            });
            if cursor.advance()? {
                heap.push(Reverse(cursor));
            }
        }
        Ok(Self(heap))
    }

    pub fn is_at(&self, key: &[u8]) -> bool {
        self.0.peek().is_some_and(|least| least.0.key == key)
    }

    /// The least key. Its bodies are added to `bodies` in no set order, until they pass `most_bytes`.
    pub fn next_key(
        &mut self,
        bodies: &mut Vec<Bytes>,
        most_bytes: usize,
    ) -> Result<Option<Bytes>> {
        let Some(key) = self.0.peek().map(|least| least.0.key.clone()) else {
            return Ok(None);
        };
        let mut bytes = 0;
        while bytes <= most_bytes
            && let Some(mut least) = self.0.peek_mut().filter(|least| least.0.key == key)
        {
            bytes += least.0.body.len();
            bodies.push(std::mem::take(&mut least.0.body));
            if !least.0.advance()? {
                PeekMut::pop(least);
            }
        }
        Ok(Some(key))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn each_key_comes_once_with_all_its_bytes_at_any_limit(
            runs in vec(vec((vec(0..3_u8, 0..3), any::<u8>(), 0..50_000_usize), 0..8), 0..30),
            limit_bytes in prop_oneof![Just(0), 0..400_000_usize, Just(usize::MAX)],
        ) {
            let total = |bytes: &[u8]| bytes.iter().map(|byte| 1 + u64::from(*byte)).sum::<u64>();
            let (sorter, mut expected) = (RunSorter::new(limit_bytes), BTreeMap::new());
            for mut records in runs {
                records.sort();
                let mut run = Run::default();
                for (key, byte, length) in records {
                    run.push(&key, |out| out.extend(vec![byte; length])).unwrap();
                    *expected.entry(key).or_insert(0) += (1 + u64::from(byte)) * length as u64;
                }
                sorter.add(run.finish().unwrap(), &Job::default()).unwrap();
                prop_assert!(sorter.held.lock().1 <= limit_bytes);
            }
            let (mut merge, mut bodies, mut found) = (sorter.merge().unwrap(), vec![], vec![]);
            while let Some(key) = merge.next_key(&mut bodies, usize::MAX).unwrap() {
                found.push((key.to_vec(), bodies.drain(..).map(|body| total(&body)).sum()));
            }
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
