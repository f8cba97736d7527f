//! Numbers each row by its series, exactly.
//!
//! Scrapes repeat their order, so a row that repeats an earlier one is usually followed by what
//! followed then. Such stretches are confirmed by comparing whole buffers, as LZ77 does with bytes.
//! Only the rows between them are looked up.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::coded::Coded;
use super::column::{Chunking, Column};
use super::distinct::sample_rows;
use super::join::join;
use super::known::Known;
use crate::core::job::map_in_turn;
use crate::{Job, Result, Table};

/// Rows per step: large enough to pay for a pass over the columns, small enough for the cache.
const MAX_STEP: usize = 4096;
/// The most rows that are looked up between two searches for a stretch that repeats.
const LOOK_UP_ROWS: usize = 2048;
/// The fewest rows that are looked up or compared at once. Steps then grow by a factor.
const MIN_STEP: usize = 16;
const STEP_GROWTH: usize = 4;
/// A shorter stretch that repeats costs more to find and confirm than to look up.
const MIN_STRETCH: usize = 2048;
/// Each thread finds the series again, which pays only over enough rows.
const MIN_PART_ROWS: usize = 16_384;
/// Threads share the confirming of later scrapes in steps of this many rows.
const SHARED_ROWS: usize = 1 << 16;
/// So many rows of two scrapes fit the cache together.
const TILE_ROWS: usize = 2048;
/// Rows in runs are so quick to number that joining more parts than these takes longer.
const RUNS_PARTS: usize = 4;
const RUNS_PART_ROWS: usize = 1 << 18;

/// A number for each row. Rows have the same number exactly if they are equal in the chosen
/// columns; maps must also list their entries in the same order.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Each row's number.
    pub of_row: Vec<u32>,
    /// Each number's first row.
    pub first_rows: Vec<u32>,
}

impl Series {
    /// Numbers the rows of `table` by the columns at these positions.
    pub fn of(table: &Table, columns: &[usize], job: &Job) -> Result<Self> {
        job.parallel(|| {
            let chunking = Chunking::of(table)?;
            let columns = columns
                .par_iter()
                .map(|&index| Column::of(table, index, &chunking))
                .collect::<Result<Vec<_>>>()?;
            Ok(Self::of_columns(&columns.iter().collect::<Vec<_>>(), &chunking, job)?.0)
        })
    }

    /// As [`Series::of`], and each series' code in each column. Call it inside [`Job::parallel`].
    pub fn of_columns(
        columns: &[&Column],
        chunking: &Chunking,
        job: &Job,
    ) -> Result<(Self, Vec<Coded>)> {
        let rows = chunking.rows();
        let mut of_row = vec![0; rows];
        if columns.is_empty() || rows == 0 {
            return Ok((
                Self {
                    of_row,
                    first_rows: vec![0; rows.min(1)],
                },
                columns.iter().map(|_| Coded::default()).collect(),
            ));
        }
        let mut threads = rayon::current_num_threads();
        if threads > RUNS_PARTS && rows > MIN_PART_ROWS && comes_in_runs(columns, chunking) {
            threads = threads.min(RUNS_PARTS.max(rows / RUNS_PART_ROWS));
        }
        let period = (rows > MIN_PART_ROWS).then(|| period(columns, chunking));
        let period = period.flatten().unwrap_or(rows);
        // Looking rows up costs far more than confirming them, so the threads share the first
        // scrape and the later ones separately.
        let (first, later) = of_row.split_at_mut(if period < MIN_PART_ROWS { 0 } else { period });
        let mut start = 0;
        let parts = [first, later].into_iter().flat_map(|numbers| {
            numbers.chunks_mut(numbers.len().div_ceil(threads).max(MIN_PART_ROWS))
        });
        let parts = parts.map(|numbers| {
            start += numbers.len();
            (start - numbers.len(), numbers)
        });
        // A part that starts by repeating the scrape before it leaves those rows for later.
        let parts = map_in_turn(parts.collect(), job, |(start, numbers)| {
            let mut scan = SeriesScan::new(columns, chunking);
            let repeats = match start >= period {
                true => scan.repeated_in_parallel(start..start + numbers.len(), period, job)?,
                false => 0,
            };
            let numbers = &mut numbers[repeats..];
            scan.number(start + repeats, numbers, job)?;
            Ok(((scan.known, numbers), start..start + repeats))
        })?;
        let (mut parts, repeats): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        parts.retain(|(_, numbers)| !numbers.is_empty());
        let (known, mut numbers): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let all = join(known);
        (numbers[1..].par_iter_mut().zip(&all.renumbered)).for_each(|(numbers, renumbered)| {
            (numbers.par_iter_mut().with_min_len(MIN_PART_ROWS))
                .for_each(|number| *number = renumbered[*number as usize]);
        });
        for repeats in repeats.into_iter().filter(|repeats| !repeats.is_empty()) {
            let (before, numbers) = of_row[..repeats.end].split_at_mut(repeats.start);
            let scrape = &before[repeats.start - period..];
            (numbers.par_chunks_mut(period))
                .with_min_len(SHARED_ROWS / period)
                .for_each(|numbers| numbers.copy_from_slice(&scrape[..numbers.len()]));
        }
        let first_rows = all.first_rows;
        Ok((Self { of_row, first_rows }, all.coded))
    }
}

/// After how many rows the first row comes again, if it does in the first half. In scrape order,
/// that is the length of a scrape.
fn period(columns: &[&Column], chunking: &Chunking) -> Option<usize> {
    let (first_chunk, first) = chunking.locate(0);
    let rows = (1..chunking.rows() / 2 + 1).into_par_iter();
    // The column that differed last is the likeliest to differ again.
    let matches = rows.with_min_len(MAX_STEP).map_with(0, |differed, row| {
        let (chunk, offset) = chunking.locate(row as u32);
        let differs = |&at: &usize| {
            let chunks = &columns[at].chunks;
            !chunks[chunk].same(offset, &chunks[first_chunk], first)
        };
        let found = (*differed..columns.len()).chain(0..*differed).find(differs);
        *differed = found.unwrap_or(0);
        found.is_none().then_some(row)
    });
    matches.by_exponential_blocks().find_map_first(|row| row)
}

/// Whether most rows equal the one before, as far as a few of them show.
fn comes_in_runs(columns: &[&Column], chunking: &Chunking) -> bool {
    let sample = sample_rows(chunking.rows() - 1);
    let sample = sample.iter().step_by(sample.len().div_ceil(64));
    let repeats = |row: &&u32| {
        let [(chunk, offset), (next, at)] = [**row, **row + 1].map(|row| chunking.locate(row));
        (columns.iter()).all(|column| column.chunks[chunk].same(offset, &column.chunks[next], at))
    };
    2 * sample.clone().filter(repeats).count() > sample.len()
}

/// One thread's pass over its part of the rows.
struct SeriesScan<'a> {
    columns: &'a [&'a Column],
    chunking: &'a Chunking,
    known: Known<'a>,
}

impl<'a> SeriesScan<'a> {
    fn new(columns: &'a [&'a Column], chunking: &'a Chunking) -> Self {
        Self {
            columns,
            chunking,
            known: Known::new(columns),
        }
    }

    /// Numbers the rows from `start` on.
    fn number(&mut self, start: usize, numbers: &mut [u32], job: &Job) -> Result<()> {
        let (mut last_seen, mut offsets) = (Vec::<u32>::new(), Vec::new());
        let (mut done, mut step, mut runs_from) = (0, MIN_STEP, 0);
        while done < numbers.len() {
            job.check()?;
            let (chunk, offset) = self.chunking.locate((start + done) as u32);
            let held = self.chunking.range(chunk);
            let count = step.min(numbers.len() - done).min(held.len() - offset);
            offsets.clear();
            offsets.extend(offset as u32..(offset + count) as u32);
            (self.known).look_up(
                chunk,
                held.start,
                &offsets,
                &mut numbers[done..done + count],
            );

            last_seen.resize(self.known.first_rows.len(), u32::MAX);
            let mut before = u32::MAX;
            for (&number, position) in numbers[done..done + count].iter().zip(done as u32..) {
                before = std::mem::replace(&mut last_seen[number as usize], position);
            }
            done += count;
            step = (step * STEP_GROWTH).min(LOOK_UP_ROWS);
            if before == u32::MAX {
                continue;
            }
            let distance = done - 1 - before as usize;
            if distance == 1 && done >= runs_from {
                let taken = self.number_runs(start + done, &mut numbers[done..], job)?;
                done += taken;
                // Where runs are too short to pay, look again only after a while.
                runs_from = done + if taken > MAX_STEP { 0 } else { 16 * MAX_STEP };
                continue;
            }
            let rest = start + done..start + numbers.len();
            let repeated = self.repeated(rest, distance, STEP_GROWTH * MIN_STEP, job)?;
            for position in done..done + repeated {
                numbers[position] = numbers[position - distance];
            }
            for position in (done + repeated).saturating_sub(distance).max(done)..done + repeated {
                last_seen[numbers[position] as usize] = position as u32;
            }
            done += repeated;
            if repeated >= MIN_STRETCH {
                step = MIN_STEP;
            }
        }
        Ok(())
    }

    /// Numbers the rows from `start` on for as long as they come in runs, as sorted rows do, by
    /// looking up only each run's first row. Returns how many it numbered.
    fn number_runs(&mut self, start: usize, numbers: &mut [u32], job: &Job) -> Result<usize> {
        let (mut changes, mut heads, mut found) = (Vec::new(), Vec::new(), Vec::new());
        let mut done = 0;
        while done < numbers.len() {
            job.check()?;
            let (chunk, offset) = self.chunking.locate((start + done) as u32);
            let count = MAX_STEP
                .min(numbers.len() - done)
                .min(self.chunking.range(chunk).len() - offset);
            changes.clear();
            changes.resize(count, false);
            changes[0] = true;
            for column in self.columns {
                column.chunks[chunk].mark_changes(offset + 1, &mut changes[1..]);
            }
            heads.resize(count, 0);
            let mut runs = 0;
            for (change, offset) in changes.iter().zip(offset as u32..) {
                heads[runs] = offset;
                runs += usize::from(*change);
            }
            if count >= MIN_STEP && runs > count / 2 {
                break;
            }
            found.resize(runs, 0);
            let first_row = self.chunking.range(chunk).start;
            (self.known).look_up(chunk, first_row, &heads[..runs], &mut found);
            let mut run = 0;
            for (number, change) in numbers[done..done + count].iter_mut().zip(&changes) {
                run += usize::from(*change);
                *number = found[run - 1];
            }
            done += count;
        }
        Ok(done)
    }

    /// As [`Self::repeated`], where threads that have nothing else to do may help. Long scrapes are
    /// cut into tiles, each of which is followed through all the scrapes while it is in the cache.
    fn repeated_in_parallel(
        &self,
        rows: Range<usize>,
        distance: usize,
        job: &Job,
    ) -> Result<usize> {
        let head = rows.start..rows.end.min(rows.start + MAX_STEP);
        let count = self.repeated(head.clone(), distance, STEP_GROWTH * MIN_STEP, job)?;
        if count < head.len() {
            return Ok(count);
        }
        let (stride, tile) = match distance {
            ..MIN_PART_ROWS => (rows.len(), SHARED_ROWS),
            _ => (distance, TILE_ROWS),
        };
        let end = AtomicUsize::new(rows.end);
        let tiles = (0..stride).into_par_iter().step_by(tile);
        tiles.with_max_len(1).try_for_each(|offset| {
            let (mut start, length) = (head.end + offset, tile.min(stride - offset));
            while start < end.load(Relaxed) {
                let own = start..rows.end.min(start + length);
                let count = self.repeated(own.clone(), distance, MAX_STEP, job)?;
                if count < own.len() {
                    end.fetch_min(start + count, Relaxed);
                }
                start += stride;
            }
            Result::<()>::Ok(())
        })?;
        Ok(end.into_inner() - rows.start)
    }

    /// How many of `rows`, from the first on, equal the row `distance` before them. It begins by
    /// comparing `step` rows at once.
    fn repeated(
        &self,
        rows: Range<usize>,
        distance: usize,
        mut step: usize,
        job: &Job,
    ) -> Result<usize> {
        let mut row = rows.start;
        while row < rows.end {
            job.check()?;
            let (chunk, offset) = self.chunking.locate(row as u32);
            let (earlier, earlier_offset) = self.chunking.locate((row - distance) as u32);
            let tried = (step.min(rows.end - row))
                .min(self.chunking.range(chunk).len() - offset)
                .min(self.chunking.range(earlier).len() - earlier_offset);
            let matched = self
                .columns
                .iter()
                .fold(tried, |count, column| match count {
                    0 => 0,
                    _ => column.chunks[chunk].matching(
                        offset,
                        &column.chunks[earlier],
                        earlier_offset,
                        count,
                    ),
                });
            row += matched;
            if matched < tried {
                break;
            }
            step = (step * STEP_GROWTH).min(MAX_STEP);
        }
        Ok(row - rows.start)
    }
}
