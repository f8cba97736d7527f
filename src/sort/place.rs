//! The counting sort that puts each row among those of its bucket.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::iter::Either;
use rayon::prelude::*;

use super::refine::{self, Key, Tie};
use crate::series::column::{Number, ValueOrder};
use crate::{Job, Result};

const MIN_PART_ROWS: usize = 65_536;
const STEP: usize = 1 << 20;
/// Sorting shorter buckets costs less than following their course.
const MIN_FOLLOWED_ROWS: usize = 8;

/// Rows belong to series, and series to buckets, which are numbered in their order.
pub struct Buckets<'a> {
    pub series_of_row: &'a [u32],
    /// None where each series has a bucket of its own.
    pub of_series: Option<&'a [u32]>,
    /// A series of each bucket.
    pub firsts: &'a [u32],
}

const ROSE: u32 = 1;
const FELL: u32 = 2;
const STAYED: u32 = 4;

/// Whether a key has risen, fallen or stayed the same over the rows of a bucket seen so far.
#[derive(Clone, Copy, Default)]
pub struct Course {
    first: u64,
    last: u64,
    rows: u32,
    moves: u32,
}

impl Course {
    #[inline(always)]
    pub fn reach(&mut self, key: u64) {
        if self.rows == 0 {
            self.first = key;
        } else {
            self.moves |= ROSE << (u32::from(key <= self.last) + u32::from(key == self.last));
        }
        (self.last, self.rows) = (key, self.rows + 1);
    }

    /// Whether it only rose or only fell, so that no key came twice.
    pub fn is_strict(&self) -> bool {
        matches!(self.moves, 0 | ROSE | FELL)
    }

    fn follow(mut self, next: Self) -> Self {
        if next.rows > 0 {
            self.reach(next.first);
            (self.last, self.rows) = (next.last, self.rows + next.rows - 1);
            self.moves |= next.moves;
        }
        self
    }
}

impl Buckets<'_> {
    /// The rows in order of their buckets and then of `keys`, and where each bucket ends.
    pub fn sort(&self, keys: &[Key<'_>], job: &Job) -> Result<(Vec<u32>, Vec<u32>)> {
        let courses = keys.first().and_then(|key| self.courses(key));
        let counts = match &courses {
            Some(parts) => (parts.par_iter())
                .map(|part| part.iter().map(|course| course.rows).collect())
                .collect(),
            None => self.counts(),
        };
        let (mut order, ends) = self.place(counts, job)?;
        if keys.is_empty() {
            return Ok((order, ends));
        }
        let moves = courses.map(|parts| {
            let counters = (0..self.firsts.len()).into_par_iter();
            let moves = counters.with_min_len(MIN_PART_ROWS / 8).map(|counter| {
                let parts = parts.iter().map(|part| part[counter]);
                parts.fold(Course::default(), Course::follow).moves
            });
            moves.collect::<Vec<u32>>()
        });
        let buckets = (self.firsts.par_iter().enumerate()).with_min_len(MIN_PART_ROWS / 8);
        let sorted_moves = if keys.len() == 1 { ROSE | STAYED } else { ROSE };
        let unsorted = buckets.filter_map(|(bucket, &series)| {
            let tie = Tie::new(bucket.checked_sub(1).map_or(0, |at| ends[at]), ends[bucket])?;
            let moves = (moves.as_ref()).map_or(ROSE | FELL, |moves| moves[self.counter(series)]);
            (moves & !sorted_moves != 0).then_some((tie, moves == FELL))
        });
        let (reversed, unknown): (Vec<Tie>, Vec<Tie>) = unsorted.partition_map(|(tie, fell)| {
            if fell {
                Either::Left(tie)
            } else {
                Either::Right(tie)
            }
        });
        refine::reverse(&mut order, &reversed);
        refine::break_ties(&mut order, unknown, keys, job)?;
        Ok((order, ends))
    }

    /// Where each series has a bucket of its own, rows are counted by series. The counters then lie
    /// in the order in which scrapes visit them, which suits the cache.
    #[inline(always)]
    fn counter(&self, series: u32) -> usize {
        self.of_series
            .map_or(series, |buckets| buckets[series as usize]) as usize
    }

    /// Threads count parts of the input. Each part has a counter per bucket, so there are only as
    /// many parts as keep the counters smaller than the rows.
    fn part_rows(&self) -> usize {
        let is_followed = self.series_of_row.len() >= MIN_FOLLOWED_ROWS * self.firsts.len();
        self.series_of_row
            .len()
            .div_ceil(rayon::current_num_threads())
            .max(MIN_PART_ROWS)
            .max(self.firsts.len() * if is_followed { 4 } else { 1 })
    }

    /// The course of an integer key in each part's buckets. Times mostly arrive in order, and seeing
    /// that in one pass over the input spares fetching them bucket by bucket, from all over memory.
    fn courses(&self, key: &Key<'_>) -> Option<Vec<Vec<Course>>> {
        let Key::Column {
            column,
            words: Some(words),
            descending,
        } = key
        else {
            return None;
        };
        let flip = match column.kind {
            _ if self.series_of_row.len() < MIN_FOLLOWED_ROWS * self.firsts.len() => return None,
            ValueOrder::Number(number @ (Number::Signed(_) | Number::Unsigned(_))) => {
                number.key(0) ^ if *descending { u64::MAX } else { 0 }
            }
            _ => return None,
        };
        let part_rows = self.part_rows();
        let parts = self.series_of_row.par_chunks(part_rows).enumerate();
        let parts = parts.map(|(part, mut numbers)| {
            let mut courses = vec![Course::default(); self.firsts.len()];
            for bits in words.stretch(part * part_rows..part * part_rows + numbers.len()) {
                let numbers = numbers.split_off(..bits.len()).unwrap_or_default();
                for (&series, &bits) in numbers.iter().zip(bits) {
                    courses[self.counter(series)].reach(bits ^ flip);
                }
            }
            courses
        });
        Some(parts.collect())
    }

    /// For each part, how many of its rows each bucket gets.
    fn counts(&self) -> Vec<Vec<u32>> {
        let counts = self.series_of_row.par_chunks(self.part_rows()).map(|part| {
            let mut counts = vec![0; self.firsts.len()];
            (part.iter()).for_each(|&series| counts[self.counter(series)] += 1);
            counts
        });
        counts.collect()
    }

    /// The rows in order of their buckets, ascending within each, and where each bucket ends.
    fn place(&self, counts: Vec<Vec<u32>>, job: &Job) -> Result<(Vec<u32>, Vec<u32>)> {
        let (rows, part_rows) = (self.series_of_row.len(), self.part_rows());
        let (mut cursors, mut position) = (counts, 0);
        // Only this one list is visited in the order of the buckets, which is not that of memory.
        let mut starts = vec![0; self.firsts.len()];
        for part in &cursors {
            (starts.iter_mut().zip(part)).for_each(|(total, count)| *total += count);
        }
        let ends = self.firsts.iter().map(|&series| {
            position += std::mem::replace(&mut starts[self.counter(series)], position);
            position
        });
        let ends = ends.collect();
        for part in &mut cursors {
            for (start, count) in starts.iter_mut().zip(part) {
                *start += std::mem::replace(count, *start);
            }
        }
        // Parts write to disjoint places; relaxed atomics say so without unsafe code, at no cost.
        let order: Vec<AtomicU32> = (0..rows)
            .into_par_iter()
            .with_min_len(MIN_PART_ROWS)
            .map(|_| AtomicU32::new(0))
            .collect();
        let parts = self
            .series_of_row
            .par_chunks(part_rows)
            .zip(cursors)
            .enumerate();
        parts.try_for_each(|(part, (numbers, mut cursors))| {
            for (step, numbers) in numbers.chunks(STEP).enumerate() {
                job.check()?;
                for (&series, row) in numbers
                    .iter()
                    .zip((part * part_rows + step * STEP) as u32..)
                {
                    let cursor = &mut cursors[self.counter(series)];
                    order[*cursor as usize].store(row, Relaxed);
                    *cursor += 1;
                }
            }
            Result::<()>::Ok(())
        })?;
        Ok((order.into_iter().map(AtomicU32::into_inner).collect(), ends))
    }
}
