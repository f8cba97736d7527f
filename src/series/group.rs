//! Numbers each row by its series, exactly.
//!
//! Scrapes repeat their order, so a row that repeats an earlier one is usually followed by what
//! followed then. Such stretches are confirmed by comparing whole buffers, as LZ77 does with bytes.
//! Only the rows between them are looked up: each value gets a code, and each list of codes a
//! number.

use std::ops::Range;

use hashbrown::HashTable;
use rayon::prelude::*;

use super::cells::mix;
use super::coded::{Coded, Coder, NULL};
use super::column::{Chunking, Column};
use crate::{Job, Result, Table};

/// Rows per step: large enough to pay for a pass over the columns, small enough for the cache.
const MAX_STEP: usize = 4096;
/// However many the columns, each is read in stretches that the prefetcher can follow.
const MIN_STEP: usize = 1024;
/// Codes per step, as far as those bounds allow.
const STEP_CODES: usize = 8192;
/// Confirming fewer rows than this in bulk costs more than looking them up.
const MIN_STRETCH: usize = 16;
/// Each thread finds the series again, which pays only over enough rows.
const MIN_PART_ROWS: usize = 16_384;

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
        let threads = rayon::current_num_threads();
        let period = (threads > 1 && rows > MIN_PART_ROWS).then(|| period(columns, chunking));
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
        let parts =
            (parts.collect::<Vec<_>>().into_par_iter().with_max_len(1)).map(|(start, numbers)| {
                let mut known = Known::new(columns, chunking);
                let repeats = match start >= period {
                    true => known.repeated(start..start + numbers.len(), period, job)?,
                    false => 0,
                };
                let numbers = &mut numbers[repeats..];
                known.scan(start + repeats, numbers, job)?;
                Ok(((known, numbers), start..start + repeats))
            });
        let (mut parts, repeats): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
        parts.retain(|(_, numbers)| !numbers.is_empty());
        let mut all = parts.remove(0).0;
        for (left, (part, numbers)) in (0..parts.len()).rev().zip(parts) {
            job.check()?;
            let renumbered = all.absorb(part, left > 0);
            (numbers.par_iter_mut().with_min_len(MIN_PART_ROWS))
                .for_each(|number| *number = renumbered[*number as usize]);
        }
        for repeats in repeats {
            for at in repeats.clone().step_by(period) {
                let count = period.min(repeats.end - at);
                of_row.copy_within(at - period..at - period + count, at);
            }
        }
        let series = all.first_rows.len();
        let coded = all.coders.into_iter().map(|coder| Coded {
            codes: vec![0; series],
            rows: coder.rows,
        });
        let mut coded: Vec<Coded> = coded.collect();
        // From series by series to column by column, in blocks that fit the cache.
        let block = MAX_STEP.min(8 * STEP_CODES / columns.len() + 1);
        let mut targets: Vec<_> = coded
            .iter_mut()
            .map(|coded| coded.codes.chunks_mut(block))
            .collect();
        let blocks = all.codes.chunks(block * columns.len()).map(|codes| {
            (
                codes,
                targets
                    .iter_mut()
                    .filter_map(Iterator::next)
                    .collect::<Vec<_>>(),
            )
        });
        (blocks.collect::<Vec<_>>().into_par_iter()).for_each(|(codes, targets)| {
            for (column, target) in targets.into_iter().enumerate() {
                let series = codes.chunks_exact(columns.len());
                (target.iter_mut().zip(series)).for_each(|(code, codes)| *code = codes[column]);
            }
        });
        Ok((
            Self {
                of_row,
                first_rows: all.first_rows,
            },
            coded,
        ))
    }
}

/// After how many rows the first row comes again, if it does in the first half. In scrape order,
/// that is the length of a scrape.
fn period(columns: &[&Column], chunking: &Chunking) -> Option<usize> {
    let (first_chunk, first) = chunking.locate(0);
    let rows = (1..chunking.rows() / 2 + 1).into_par_iter();
    // The column that differed last is the likeliest to differ again.
    let matches = rows.with_min_len(MIN_STEP).map_with(0, |differed, row| {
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

/// The series that one thread has met.
struct Known<'a> {
    columns: &'a [&'a Column],
    chunking: &'a Chunking,
    coders: Vec<Coder<'a>>,
    /// Half of the hash of a series' codes, and its number.
    table: HashTable<(u32, u32)>,
    /// Each series' codes, one per column.
    codes: Vec<u32>,
    first_rows: Vec<u32>,
}

#[inline(always)]
fn short_hash(codes: &[u32]) -> u32 {
    let mut mixed = 0;
    for pair in codes.chunks(2) {
        mix(
            &mut mixed,
            u64::from(pair[0]) | u64::from(pair[pair.len() - 1]) << 32,
        );
    }
    mix(&mut mixed, 1);
    (mixed >> 32) as u32
}

fn spread(short_hash: u32) -> u64 {
    u64::from(short_hash) * 0x1_0000_0001
}

impl<'a> Known<'a> {
    fn new(columns: &'a [&'a Column], chunking: &'a Chunking) -> Self {
        let coders = columns.iter().map(|column| Coder::new(column)).collect();
        Self {
            columns,
            chunking,
            coders,
            table: HashTable::new(),
            codes: Vec::new(),
            first_rows: Vec::new(),
        }
    }

    /// How many rows' codes fit the cache.
    fn most_rows(&self) -> usize {
        (STEP_CODES / self.columns.len()).max(MIN_STEP)
    }

    /// Numbers the rows from `start` on.
    fn scan(&mut self, start: usize, numbers: &mut [u32], job: &Job) -> Result<()> {
        let mut last_seen: Vec<u32> = Vec::new();
        let (mut codes, width) = (Vec::new(), self.columns.len());
        let (mut done, mut step, mut runs_from) = (0, 1, 0);
        while done < numbers.len() {
            job.check()?;
            let (chunk, offset) = self.chunking.locate((start + done) as u32);
            let count = step
                .min(numbers.len() - done)
                .min(self.chunking.range(chunk).len() - offset);
            codes.clear();
            codes.resize(count * width, NULL);
            for (column, coder) in self.coders.iter_mut().enumerate() {
                coder.code_rows(
                    chunk,
                    Some(offset..offset + count),
                    &mut codes[column..],
                    width,
                );
            }
            self.look_up(
                (start + done) as u32..,
                &codes,
                &mut numbers[done..done + count],
            );

            last_seen.resize(self.first_rows.len(), u32::MAX);
            let mut before = u32::MAX;
            for (&number, position) in numbers[done..done + count].iter().zip(done as u32..) {
                before = std::mem::replace(&mut last_seen[number as usize], position);
            }
            done += count;
            step = (step * 2).min(self.most_rows());
            if before == u32::MAX {
                continue;
            }
            let distance = done - 1 - before as usize;
            if distance == 1 && done >= runs_from {
                let taken = self.scan_runs(start + done, &mut numbers[done..], job)?;
                done += taken;
                // Where runs are too short to pay, look again only after a while.
                runs_from = done + if taken > MAX_STEP { 0 } else { 16 * MAX_STEP };
                continue;
            }
            let repeated = self.repeated(start + done..start + numbers.len(), distance, job)?;
            for position in done..done + repeated {
                numbers[position] = numbers[position - distance];
            }
            for position in (done + repeated).saturating_sub(distance).max(done)..done + repeated {
                last_seen[numbers[position] as usize] = position as u32;
            }
            done += repeated;
            if repeated >= MIN_STRETCH {
                step = 2;
            }
        }
        Ok(())
    }

    /// Numbers the rows from `start` on for as long as they come in runs, as sorted rows do, by
    /// looking up only each run's first row. Returns how many it numbered.
    fn scan_runs(&mut self, start: usize, numbers: &mut [u32], job: &Job) -> Result<usize> {
        let width = self.columns.len();
        let (mut changes, mut heads, mut codes, mut found) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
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
            for (position, change) in changes.iter().enumerate() {
                heads[runs] = position;
                runs += usize::from(*change);
            }
            if count >= MIN_STRETCH && runs > count / 2 {
                break;
            }
            let heads = &heads[..runs];
            codes.clear();
            codes.resize(runs * width, NULL);
            for (column, coder) in self.coders.iter_mut().enumerate() {
                let rows = heads.iter().map(|head| offset + head..offset + head + 1);
                coder.code_rows(chunk, rows, &mut codes[column..], width);
            }
            found.resize(runs, 0);
            self.look_up(
                heads.iter().map(|head| (start + done + head) as u32),
                &codes,
                &mut found,
            );
            let mut run = 0;
            for (number, change) in numbers[done..done + count].iter_mut().zip(&changes) {
                run += usize::from(*change);
                *number = found[run - 1];
            }
            done += count;
        }
        Ok(done)
    }

    /// How many of `rows`, from the first on, equal the row `distance` before them.
    fn repeated(&self, rows: Range<usize>, distance: usize, job: &Job) -> Result<usize> {
        let (mut row, mut step) = (rows.start, 2 * MIN_STRETCH);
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
            step = (step * 2).min(MAX_STEP);
        }
        Ok(row - rows.start)
    }

    #[inline(always)]
    fn find(&self, hash: u32, codes: &[u32]) -> Option<u32> {
        let is_same = |entry: &(u32, u32)| {
            // For so few codes, a call of `memcmp` would cost more than the comparison.
            let known = || self.codes[entry.1 as usize * codes.len()..].iter();
            entry.0 == hash && known().zip(codes).fold(0, |all, (a, b)| all | (a ^ b)) == 0
        };
        self.table.find(spread(hash), is_same).map(|entry| entry.1)
    }

    /// Numbers `rows`, whose codes are given row by row, and adds the series that are new.
    fn look_up(&mut self, rows: impl Iterator<Item = u32>, codes: &[u32], numbers: &mut [u32]) {
        let width = self.columns.len();
        // Hashing first keeps the second loop short, so that its cache misses overlap.
        for (number, codes) in numbers.iter_mut().zip(codes.chunks_exact(width)) {
            *number = short_hash(codes);
        }
        for ((number, codes), row) in numbers.iter_mut().zip(codes.chunks_exact(width)).zip(rows) {
            let hash = *number;
            *number = (self.find(hash, codes)).unwrap_or_else(|| self.add(Some(hash), codes, row));
        }
    }

    /// Adds a later part's series, and gives their numbers here. They can be found again only if
    /// `more_follow`.
    fn absorb(&mut self, mut other: Self, more_follow: bool) -> Vec<u32> {
        let (width, step) = (self.columns.len(), self.most_rows());
        let recoded = self
            .coders
            .par_iter_mut()
            .zip(other.coders)
            .map(|(ours, theirs)| {
                theirs
                    .rows
                    .iter()
                    .map(|&row| ours.code_of_row(row))
                    .collect()
            });
        let recoded: Vec<Vec<u32>> = recoded.collect();
        let mut found = vec![(0, None); other.first_rows.len()];
        let steps = other
            .codes
            .par_chunks_mut(step * width)
            .zip(found.par_chunks_mut(step));
        steps.for_each(|(codes, found)| {
            for (codes, found) in codes.chunks_exact_mut(width).zip(&mut *found) {
                for (code, recoded) in codes.iter_mut().zip(&recoded) {
                    *code = recoded.get(*code as usize).copied().unwrap_or(NULL);
                }
                found.0 = short_hash(codes);
            }
            for (codes, found) in codes.chunks_exact(width).zip(found) {
                found.1 = self.find(found.0, codes);
            }
        });
        let series = found
            .into_iter()
            .zip(other.codes.chunks_exact(width))
            .zip(other.first_rows);
        let numbers = series.map(|(((hash, number), codes), row)| {
            number.unwrap_or_else(|| self.add(more_follow.then_some(hash), codes, row))
        });
        numbers.collect()
    }

    /// Numbers a new series, which its `hash` will find.
    #[inline(always)]
    fn add(&mut self, hash: Option<u32>, codes: &[u32], row: u32) -> u32 {
        let number = self.first_rows.len() as u32;
        if let Some(hash) = hash {
            (self.table).insert_unique(spread(hash), (hash, number), |entry| spread(entry.0));
        }
        self.codes.extend_from_slice(codes);
        self.first_rows.push(row);
        number
    }
}
