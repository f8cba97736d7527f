//! How a split stores its rows' origins.
//!
//! Its metadata lists the origins with their row counts, which is all that a split of one origin
//! needs. Any other also has blocks of runs between its last row group and its page index. They
//! are no Parquet column, so no other reader sees them. `docs/reference/split-format.md` gives
//! the bytes.

use std::io::Write;
use std::mem::replace;
use std::num::NonZeroU64;

use arrow::array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use bytes::{Buf, BufMut, Bytes};
use indexmap::IndexMap;
use prost::encoding::{decode_varint, encode_varint};

use super::footer::{self, ORIGINS_KEY};
use super::metadata::SplitMetadata;
use super::read::{ParquetFile, Query, ReadOptions};
use crate::model::{Origin, RowOrigins, SourceId, time};
use crate::sort::{BY_TIME, Sorted};
use crate::{Error, Job, Result, Table};

/// The most runs in a block, which bounds the memory of a reader.
const BLOCK_RUNS: usize = 1 << 17;
/// A block has as many starts at most, and either is two varints.
const MAX_BLOCK_BYTES: usize = 40 * (BLOCK_RUNS + 1);
const ZSTD_LEVEL: i32 = 6;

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

/// Some rows' origins, by their codes in the file.
#[derive(Default)]
struct Block {
    /// The first tick and the code of each origin that rows may have by their time.
    starts: Vec<(i64, u32)>,
    /// The code and length of each run. The code may be [`BY_TIME`].
    runs: Vec<(u32, usize)>,
}

impl Block {
    /// A series meets its sources in the same order as the one before it did. So each code is
    /// stored as its step from the last, and zstd finds the repeats.
    fn encode(&self, origins: usize, out: &mut Vec<u8>) -> Result<()> {
        let (mut plain, symbols) = (Vec::new(), origins as u64 + 1);
        for count in [origins, self.starts.len(), self.runs.len()] {
            encode_varint(count as u64, &mut plain);
        }
        let mut last_code = 0;
        let mut step = |code: u32, plain: &mut Vec<u8>| {
            let code = u64::from(code).min(origins as u64);
            encode_varint(
                (code + symbols - replace(&mut last_code, code)) % symbols,
                plain,
            );
        };
        let mut last_tick = 0;
        for (tick, code) in &self.starts {
            step(*code, &mut plain);
            let gap = tick.wrapping_sub(replace(&mut last_tick, *tick));
            encode_varint(gap.cast_unsigned(), &mut plain);
        }
        (self.runs.iter()).for_each(|(code, _)| step(*code, &mut plain));
        let mut frame = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
        frame.include_checksum(true)?;
        let mut lengths = Vec::new();
        (self.runs.iter()).for_each(|(_, length)| encode_varint(*length as u64, &mut lengths));
        // A small input then gets small tables, which take less time to set up than to use.
        frame.set_pledged_src_size(Some((plain.len() + lengths.len()) as u64))?;
        frame.write_all(&plain)?;
        // The lengths have other statistics than the steps, and get a zstd block of their own.
        frame.flush()?;
        frame.write_all(&lengths)?;
        let frame = frame.finish()?;
        encode_varint(frame.len() as u64, out);
        out.extend(frame);
        Ok(())
    }

    fn decode(blocks: &mut Bytes) -> Option<Self> {
        let length = usize::try_from(decode_varint(blocks).ok()?).ok()?;
        let plain = zstd::bulk::decompress(blocks.get(..length)?, MAX_BLOCK_BYTES).ok()?;
        blocks.advance(length);
        let mut plain = plain.as_slice();
        let mut number = || decode_varint(&mut plain).ok();
        let (origins, starts, runs) = (u32::try_from(number()?).ok()?, number()?, number()?);
        let (mut block, mut code, mut tick) = (Self::default(), 0_u64, 0_i64);
        let mut after = |step: u64| {
            code = code.checked_add(step)? % (u64::from(origins) + 1);
            Some(if code == u64::from(origins) {
                BY_TIME
            } else {
                code as u32
            })
        };
        for _ in 0..starts {
            let code = after(number()?)?;
            tick = tick.wrapping_add_unsigned(number()?);
            block.starts.push((tick, code));
        }
        for _ in 0..runs {
            block.runs.push((after(number()?)?, 0));
        }
        for (_, length) in &mut block.runs {
            *length = usize::try_from(number()?).ok()?;
        }
        Some(block)
    }
}

/// Gathers the origins of the rows of a split while it is written.
#[derive(Default)]
pub(super) struct OriginWriter {
    /// The rows of each origin. Its position is its code in the file.
    rows: IndexMap<Origin, u64>,
    /// The rows that came before the first block. All have the first origin.
    leading_rows: usize,
    blocks: Vec<u8>,
    /// Whether it was told of all rows beforehand.
    is_complete: bool,
}

impl OriginWriter {
    /// The origins of a merge of all rows of `files`, found without a look at any row. That takes
    /// files that follow each other in time, in each of which a row's time tells its origin.
    pub fn joining<'a>(files: impl Iterator<Item = &'a ParquetFile>) -> Result<Option<Self>> {
        let mut inputs = Vec::new();
        for file in files {
            let Some(time) = file.split().and_then(|split| split.time.as_ref()) else {
                return Ok(None);
            };
            let mut columns = file.split_metadata()?.columns.iter();
            let has_all_times = columns.any(|c| c.name == time.column && c.null_count == Some(0));
            let Some(span) = time.min.zip(time.max).filter(|_| has_all_times) else {
                return Ok(None);
            };
            inputs.push((span, (&time.column, time.unit), file));
        }
        inputs.sort_by_key(|(span, ..)| *span);
        if !inputs.is_sorted_by(|a, b| a.0.1 < b.0.0 && a.1 == b.1) {
            return Ok(None);
        }
        let (mut joined, mut block, mut total) = (Self::default(), Block::default(), 0);
        for ((min, max), _, file) in inputs {
            let mut reader = OriginReader::new(file)?;
            let Some(starts) = reader.only_timetable(min) else {
                return Ok(None);
            };
            let mut codes = Vec::new();
            for (origin, rows) in reader.origins.into_iter().zip(reader.rows_left) {
                let entry = joined.rows.entry(origin);
                codes.push(entry.index() as u32);
                *entry.or_default() += rows;
            }
            for (tick, code) in starts {
                match codes.get(code as usize) {
                    Some(code) if (min..=max).contains(&tick) => block.starts.push((tick, *code)),
                    _ => return Ok(None),
                }
            }
            total += file.num_rows() as usize;
        }
        if block.starts.len() > BLOCK_RUNS {
            return Ok(None);
        }
        if joined.rows.len() > 1 {
            block.runs.push((BY_TIME, total));
            block.encode(joined.rows.len(), &mut joined.blocks)?;
        }
        joined.is_complete = true;
        Ok(Some(joined))
    }

    /// Adds the next rows.
    pub fn add(&mut self, rows: &Sorted) -> Result<()> {
        if self.is_complete {
            return Ok(());
        }
        let unrecorded = RowOrigins::uniform(&Origin::default(), rows.input_rows());
        let origins = rows.origins().unwrap_or(&unrecorded);
        let mut counts = vec![0; origins.origins().len()];
        let count = |(code, length): (u32, usize)| counts[code as usize] += length as u64;
        match rows.num_rows() == rows.input_rows() {
            true => origins.runs().for_each(count),
            false => origins.runs_in(rows.order()).for_each(count),
        }
        let in_file = |(origin, count): (&Origin, &u64)| {
            (*count > 0).then(|| {
                let entry = self.rows.entry(origin.clone());
                let code = entry.index() as u32;
                *entry.or_default() += count;
                code
            })
        };
        let codes: Vec<_> = origins.origins().iter().zip(&counts).map(in_file).collect();
        let is_mixed = (2..=BLOCK_RUNS).contains(&codes.iter().flatten().count());
        let timetable = rows.timetable().filter(|_| is_mixed);
        let starts = timetable.iter().flat_map(|timetable| &timetable.starts);
        let starts = starts.filter_map(|(tick, code)| Some((*tick, codes[*code as usize]?)));
        let mut block = Block {
            starts: starts.collect(),
            runs: Vec::new(),
        };
        let told = timetable.map_or(origins, |timetable| &timetable.exceptions);
        for (theirs, length) in told.runs_in(rows.order()) {
            let code = (codes.get(theirs as usize).copied().flatten()).unwrap_or(BY_TIME);
            match block.runs.last_mut() {
                Some(last) if last.0 == code => last.1 += length,
                _ => block.runs.push((code, length)),
            }
            if block.runs.len() == BLOCK_RUNS {
                block.encode(self.rows.len(), &mut self.blocks)?;
                block.runs.clear();
            }
        }
        match block.runs[..] {
            [] => Ok(()),
            // Most splits have one origin, and so never need a block.
            [(0, length)] if self.rows.len() == 1 => {
                self.leading_rows += length;
                Ok(())
            }
            _ => block.encode(self.rows.len(), &mut self.blocks),
        }
    }

    /// [`SplitMetadata::sources`], and the blocks.
    pub fn finish(self) -> Result<(String, Vec<u8>)> {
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
        let mut blocks = Vec::new();
        if self.rows.len() > 1 && self.leading_rows > 0 {
            let leading = Block {
                starts: Vec::new(),
                runs: vec![(0, self.leading_rows)],
            };
            leading.encode(1, &mut blocks)?;
        }
        blocks.extend(self.blocks);
        Ok((BASE64.encode(list), blocks))
    }
}

/// Reads the origins of a file's rows, in their order.
pub struct OriginReader {
    file: ParquetFile,
    /// By their codes in the file.
    pub(super) origins: Vec<Origin>,
    /// The rows of each that are yet to be read.
    rows_left: Vec<u64>,
    blocks: Bytes,
    /// Its runs are those that are left, the next one last.
    block: Block,
}

impl OriginReader {
    /// Starts at the file's first row.
    pub fn new(file: &ParquetFile) -> Result<Self> {
        let unrecorded = || Ok(vec![(Origin::default(), file.num_rows())]);
        let listed = file.split().map_or_else(unrecorded, SplitMetadata::origins);
        let (origins, rows_left): (Vec<_>, Vec<_>) = listed?.into_iter().unzip();
        let (mut block, mut blocks) = (Block::default(), Bytes::new());
        if let [rows] = rows_left[..] {
            block.runs.push((0, rows as usize));
        } else {
            let place = footer::key(file.parquet(), ORIGINS_KEY).unwrap_or_default();
            let [start, end] = serde_json::from_str(place).map_err(|_| damaged(file.name()))?;
            blocks = (file.bytes(start..end)).map_err(|error| error.in_file(file.name()))?;
        }
        Ok(Self {
            file: file.clone(),
            origins,
            rows_left,
            blocks,
            block,
        })
    }

    /// The starts that tell the origin of every row, if all blocks agree on them. It uses up the
    /// blocks. The file's least time is `first_tick`.
    fn only_timetable(&mut self, first_tick: i64) -> Option<Vec<(i64, u32)>> {
        if self.origins.len() == 1 {
            return Some(vec![(first_tick, 0)]);
        }
        let (mut starts, mut rows) = (None::<Vec<_>>, 0);
        while !self.blocks.is_empty() {
            let block = Block::decode(&mut self.blocks)?;
            match block.runs[..] {
                [(BY_TIME, length)] if starts.as_ref().is_none_or(|own| *own == block.starts) => {
                    (starts, rows) = (Some(block.starts), length.checked_add(rows)?);
                }
                _ => return None,
            }
        }
        starts.filter(|_| rows as u64 == self.file.num_rows())
    }

    /// The time column, if it may be needed.
    fn time_column(&self) -> Option<&String> {
        let time = self.file.split()?.time.as_ref()?;
        (self.origins.len() > 1 && time.min.is_some()).then_some(&time.column)
    }

    /// Shows `see` the code and length of each run of the file's next rows, which `batch` has as
    /// they are stored.
    pub(super) fn read_runs(
        &mut self,
        batch: &RecordBatch,
        see: impl FnMut(u32, usize),
    ) -> Result<()> {
        let times = (self.time_column()).and_then(|name| batch.column_by_name(name));
        let ticks = times.map(|times| time::ticks(times)).transpose()?;
        let ticks = ticks.as_ref().map_or(&[][..], |ticks| ticks.values());
        (self.advance(batch.num_rows(), ticks, see)).ok_or_else(|| damaged(self.file.name()))
    }

    fn advance(
        &mut self,
        rows: usize,
        ticks: &[i64],
        mut see: impl FnMut(u32, usize),
    ) -> Option<()> {
        let (mut done, mut at) = (0, 0_usize);
        while done < rows {
            let Some((code, left)) = self.block.runs.last_mut() else {
                self.block = Block::decode(&mut self.blocks)?;
                self.block.runs.reverse();
                continue;
            };
            let (mut code, mut length) = (*code, (*left).min(rows - done));
            if code == BY_TIME {
                let (starts, ticks) = (&self.block.starts, ticks.get(done..done + length)?);
                let is_in = |at: usize, tick: i64| {
                    starts.get(at).is_some_and(|(start, _)| *start <= tick)
                        && starts.get(at + 1).is_none_or(|(next, _)| tick < *next)
                };
                let first = *ticks.first()?;
                let near = [at.wrapping_sub(1), at + 1]
                    .into_iter()
                    .find(|at| is_in(*at, first));
                let searched = || {
                    starts
                        .partition_point(|(start, _)| *start <= first)
                        .checked_sub(1)
                };
                at = near.or_else(searched)?;
                code = starts[at].1;
                length = 1 + ticks[1..]
                    .iter()
                    .take_while(|tick| is_in(at, **tick))
                    .count();
            }
            *left -= length;
            if *left == 0 {
                self.block.runs.pop();
            }
            let of_origin = self.rows_left.get_mut(code as usize)?;
            *of_origin = of_origin.checked_sub(length as u64)?;
            see(code, length);
            done += length;
        }
        Some(())
    }

    /// The origins of the file's next rows, which `table` has as they are stored.
    pub fn read(&mut self, table: &Table) -> Result<RowOrigins> {
        let mut found = RowOrigins::default();
        let codes: Vec<_> = self
            .origins
            .iter()
            .map(|origin| found.code(origin))
            .collect();
        for batch in &table.batches {
            self.read_runs(batch, |code, length| {
                found.push(codes[code as usize], length)
            })?;
        }
        Ok(found)
    }

    /// As [`Self::read_runs`], for all of the file.
    pub(super) fn read_all(mut self, job: &Job, mut see: impl FnMut(u32, usize)) -> Result<()> {
        let Some(time) = self.time_column() else {
            let rows = self.file.num_rows() as usize;
            return (self.advance(rows, &[], see)).ok_or_else(|| damaged(self.file.name()));
        };
        let options = ReadOptions {
            columns: Some(vec![time.clone()]),
            ..ReadOptions::default()
        };
        let mut times = self.file.scan(&Query::default(), &options, job)?;
        times.try_for_each(|batch| self.read_runs(&batch?, &mut see))
    }
}
