//! How a split stores its rows' origins.
//!
//! Its metadata lists the origins with their row counts, which is all that a split of one origin
//! needs. Any other also has blocks of runs between its last row group and its page index. They
//! are no Parquet column, so no other reader sees them. `docs/format.md` gives the bytes.

use std::io::Write;
use std::num::NonZeroU64;

use arrow::buffer::BooleanBuffer;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use bytes::{Buf, BufMut, Bytes};
use indexmap::IndexMap;
use prost::encoding::{decode_varint, encode_varint};

use super::footer::{self, ORIGINS_KEY};
use super::metadata::SplitMetadata;
use super::read::ParquetFile;
use crate::model::{Origin, RowOrigins, SourceId};
use crate::sort::Sorted;
use crate::{Error, Result};

/// The most runs in a block, which bounds the memory of a reader.
const BLOCK_RUNS: usize = 1 << 17;
/// A run is two varints, and a block begins with two more.
const MAX_BLOCK_BYTES: usize = 20 * (BLOCK_RUNS + 1);
const ZSTD_LEVEL: i32 = 3;

impl SplitMetadata {
    /// Each origin of its rows, and how many have it.
    pub fn origins(&self) -> Result<Vec<(Origin, u64)>> {
        if self.sources.is_empty() {
            return Ok(vec![(Origin::default(), self.num_rows)]);
        }
        let total = |origins: &[(Origin, u64)]| {
            (origins.iter()).try_fold(0_u64, |sum, (_, rows)| sum.checked_add(*rows))
        };
        (parse_list(&self.sources).filter(|origins| total(origins) == Some(self.num_rows)))
            .ok_or_else(|| damaged(&self.path))
    }
}

fn damaged(name: &str) -> Error {
    Error::Corrupt(format!(
        "{name} is damaged: the record of its rows' sources cannot be read"
    ))
}

fn parse_list(text: &str) -> Option<Vec<(Origin, u64)>> {
    let mut bytes = Bytes::from(BASE64.decode(text).ok()?);
    let mut origins = Vec::new();
    while bytes.has_remaining() {
        let count = decode_varint(&mut bytes).ok().filter(|count| *count > 0)?;
        let source = |_| Some(NonZeroU64::new(bytes.try_get_u64_le().ok()?).map(SourceId));
        let sources: Option<Vec<_>> = (0..count).map(source).collect();
        origins.push((Origin::new(sources?), decode_varint(&mut bytes).ok()?));
    }
    Some(origins)
}

/// Gathers the origins of the rows of a split while it is written.
#[derive(Default)]
pub(super) struct OriginWriter {
    /// The rows of each origin. Its position is its code in the file.
    rows: IndexMap<Origin, u64>,
    blocks: Vec<u8>,
    /// The code and length of the runs that are in no block yet.
    runs: Vec<(u64, u64)>,
}

impl OriginWriter {
    /// Adds the next rows.
    pub fn add(&mut self, rows: &Sorted) -> Result<()> {
        let unrecorded = RowOrigins::uniform(&Origin::default(), rows.input_rows());
        let origins = rows.origins().unwrap_or(&unrecorded);
        let mut codes = vec![None; origins.origins().len()];
        for (theirs, length) in origins.runs_in(rows.order()) {
            let code = *codes[theirs as usize].get_or_insert_with(|| {
                let entry = self.rows.entry(origins.origins()[theirs as usize].clone());
                let code = entry.index();
                entry.or_default();
                code
            });
            self.rows[code] += length as u64;
            if self.runs.len() == BLOCK_RUNS {
                self.end_block()?;
            }
            self.runs.push((code as u64, length as u64));
        }
        Ok(())
    }

    /// A series meets its sources in the same order as the one before it did. So each code is
    /// stored as its step from the last, and zstd finds the repeats.
    fn end_block(&mut self) -> Result<()> {
        let (origins, mut last, mut plain) = (self.rows.len() as u64, 0, Vec::new());
        encode_varint(origins, &mut plain);
        encode_varint(self.runs.len() as u64, &mut plain);
        for (code, _) in &self.runs {
            encode_varint((code + origins - last) % origins, &mut plain);
            last = *code;
        }
        let mut frame = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
        frame.include_checksum(true)?;
        frame.write_all(&plain)?;
        // The lengths have other statistics than the steps, and get a zstd block of their own.
        frame.flush()?;
        plain.clear();
        (self.runs.drain(..)).for_each(|(_, length)| encode_varint(length, &mut plain));
        frame.write_all(&plain)?;
        let frame = frame.finish()?;
        encode_varint(frame.len() as u64, &mut self.blocks);
        self.blocks.extend(frame);
        Ok(())
    }

    /// [`SplitMetadata::sources`], and the blocks.
    pub fn finish(mut self) -> Result<(String, Vec<u8>)> {
        if self.rows.keys().all(|origin| *origin == Origin::default()) {
            return Ok(Default::default());
        }
        let mut list = Vec::new();
        for (origin, rows) in &self.rows {
            encode_varint(origin.sources().len() as u64, &mut list);
            for source in origin.sources() {
                list.put_u64_le(source.map_or(0, |id| id.0.get()));
            }
            encode_varint(*rows, &mut list);
        }
        match self.rows.len() {
            1 => self.blocks.clear(),
            _ => self.end_block()?,
        }
        Ok((BASE64.encode(list), self.blocks))
    }
}

/// Reads the origins of a file's rows, in their order.
pub struct OriginReader {
    name: String,
    /// By their codes in the file.
    pub(super) origins: Vec<Origin>,
    /// The rows of each that are yet to be read.
    rows_left: Vec<u64>,
    blocks: Bytes,
    /// What is left of the last block.
    runs: std::vec::IntoIter<(usize, usize)>,
    /// What is left of the last run.
    run: (usize, usize),
    /// Which of the rows after that run count, if not all do.
    pub(super) kept: Option<BooleanBuffer>,
}

impl OriginReader {
    /// Starts at the file's first row.
    pub fn new(file: &ParquetFile) -> Result<Self> {
        let unrecorded = || Ok(vec![(Origin::default(), file.num_rows())]);
        let listed = file.split().map_or_else(unrecorded, SplitMetadata::origins);
        let (origins, rows_left): (Vec<_>, Vec<_>) = listed?.into_iter().unzip();
        let (runs, blocks) = match rows_left[..] {
            [rows] => (vec![(0, rows as usize)], Bytes::new()),
            _ => {
                let place = footer::key(file.parquet(), ORIGINS_KEY).unwrap_or_default();
                let [start, end] = serde_json::from_str(place).map_err(|_| damaged(file.name()))?;
                let blocks = file.bytes(start..end);
                (Vec::new(), blocks.map_err(|e| e.in_file(file.name()))?)
            }
        };
        Ok(Self {
            name: file.name().to_owned(),
            origins,
            rows_left,
            blocks,
            runs: runs.into_iter(),
            run: (0, 0),
            kept: None,
        })
    }

    fn next_block(&mut self) -> Option<Vec<(usize, usize)>> {
        let length = usize::try_from(decode_varint(&mut self.blocks).ok()?).ok()?;
        let plain = zstd::bulk::decompress(self.blocks.get(..length)?, MAX_BLOCK_BYTES).ok()?;
        self.blocks.advance(length);
        let mut plain = plain.as_slice();
        let mut number = || usize::try_from(decode_varint(&mut plain).ok()?).ok();
        let (origins, count, mut code) = (number()?, number()?, 0_usize);
        let step = |_| {
            code = code.checked_add(number()?)?.checked_rem(origins)?;
            Some(code)
        };
        let codes: Vec<_> = (0..count).map(step).collect::<Option<_>>()?;
        let runs = codes.into_iter().map(|code| Some((code, number()?)));
        runs.collect()
    }

    /// The code and length of the next run. The caller knows that rows are left.
    pub(super) fn next_run(&mut self) -> Result<(usize, usize)> {
        let mut checked = || {
            if self.runs.len() == 0 {
                self.runs = self.next_block()?.into_iter();
            }
            let (code, length) = self.runs.next()?;
            let left = self.rows_left.get_mut(code)?;
            *left = left.checked_sub(length as u64)?;
            let Some(kept) = &mut self.kept else {
                return Some((code, length));
            };
            let after = kept.len().checked_sub(length)?;
            let count = kept.slice(0, length).count_set_bits();
            *kept = kept.slice(length, after);
            Some((code, count))
        };
        checked().ok_or_else(|| damaged(&self.name))
    }

    /// Adds the origins of the next `rows` rows to `found`.
    pub fn read(&mut self, mut rows: usize, found: &mut RowOrigins) -> Result<()> {
        let mut codes = vec![None; self.origins.len()];
        while rows > 0 {
            while self.run.1 == 0 {
                self.run = self.next_run()?;
            }
            let (own, taken) = (self.run.0, self.run.1.min(rows));
            let code = *codes[own].get_or_insert_with(|| found.code(&self.origins[own]));
            found.push(code, taken);
            (self.run.1, rows) = (self.run.1 - taken, rows - taken);
        }
        Ok(())
    }

    /// Fails unless the blocks give each of the file's rows an origin.
    pub(super) fn check(mut self) -> Result<()> {
        let mut rows: u64 = self.rows_left.iter().sum();
        while rows > 0 {
            rows -= self.next_run()?.1 as u64;
        }
        Ok(())
    }
}
