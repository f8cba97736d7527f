//! The counting sort that puts each row among those of its bucket.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::refine::{self, Key, Trend};
use crate::series::column::ValueOrder;
use crate::{Job, Result};

const MIN_PART_ROWS: usize = 65_536;
const STEP: usize = 1 << 20;

/// Rows belong to series, and series to buckets, which are numbered in their order.
pub struct Buckets<'a> {
    pub series_of_row: &'a [u32],
    pub of_series: &'a [u32],
    pub count: usize,
}

/// Whether a key has risen, fallen or stayed the same over the rows of a bucket seen so far.
#[derive(Clone, Copy, Default)]
pub struct Course {
    ends: Option<(u64, u64)>,
    rose: bool,
    fell: bool,
    stayed: bool,
}

impl Course {
    #[inline(always)]
    pub fn reach(&mut self, key: u64) {
        let Some((_, last)) = &mut self.ends else {
            return self.ends = Some((key, key));
        };
        (self.rose, self.fell, self.stayed) = (
            self.rose | (key > *last),
            self.fell | (key < *last),
            self.stayed | (key == *last),
        );
        *last = key;
    }

    /// Whether it only rose or only fell, so that no key came twice.
    pub fn is_strict(&self) -> bool {
        !(self.stayed || (self.rose && self.fell))
    }

    fn follow(mut self, next: Self) -> Self {
        if let Some((first, last)) = next.ends {
            self.reach(first);
            self.ends = self.ends.map(|ends| (ends.0, last));
        }
        Self {
            ends: self.ends,
            rose: self.rose | next.rose,
            fell: self.fell | next.fell,
            stayed: self.stayed | next.stayed,
        }
    }
}

impl Buckets<'_> {
    /// The rows in order of their buckets and then of `keys`, and where each bucket ends.
    pub fn sort(&self, keys: &[Key<'_>], job: &Job) -> Result<(Vec<u32>, Vec<u32>)> {
        let mut counters = vec![0; self.count];
        for (series, &bucket) in (0..).zip(self.of_series) {
            counters[bucket as usize] = self.counter(series) as u32;
        }
        let trends = self.trends(keys, &counters);
        let (mut order, ends) = self.place(&counters, job)?;
        refine::sort_ranges(&mut order, 0, &ends, &trends, keys, job)?;
        Ok((order, ends))
    }

    /// Where each series has a bucket of its own, rows are counted by series. The counters then lie
    /// in the order in which scrapes visit them, which suits the cache.
    #[inline(always)]
    fn counter(&self, series: u32) -> usize {
        (if self.count == self.of_series.len() {
            series
        } else {
            self.of_series[series as usize]
        }) as usize
    }

    /// Threads count parts of the input. Each part has a counter per bucket, so there are only as
    /// many parts as keep the counters smaller than the rows.
    fn part_rows(&self) -> usize {
        self.series_of_row
            .len()
            .div_ceil(rayon::current_num_threads())
            .max(MIN_PART_ROWS)
            .max(self.count)
    }

    /// Times mostly arrive in order. Seeing that in one pass over the input spares fetching them
    /// bucket by bucket, from all over memory.
    fn trends(&self, keys: &[Key<'_>], counters: &[u32]) -> Vec<Trend> {
        let Some(Key::Column {
            column,
            words: Some(words),
            descending,
        }) = keys.first()
        else {
            return Vec::new();
        };
        let ValueOrder::Number(number) = column.kind else {
            return Vec::new();
        };
        let (flip, part_rows) = (
            if *descending { u64::MAX } else { 0 },
            self.part_rows().max(4 * self.count),
        );
        let parts =
            self.series_of_row
                .par_chunks(part_rows)
                .enumerate()
                .map(|(part, mut numbers)| {
                    let mut courses = vec![Course::default(); self.count];
                    for bits in words.stretch(part * part_rows..part * part_rows + numbers.len()) {
                        for (&series, &bits) in numbers
                            .split_off(..bits.len())
                            .unwrap_or_default()
                            .iter()
                            .zip(bits)
                        {
                            courses[self.counter(series)].reach(number.key(bits) ^ flip);
                        }
                    }
                    courses
                });
        let parts: Vec<Vec<Course>> = parts.collect();
        let trends = counters
            .par_iter()
            .with_min_len(MIN_PART_ROWS)
            .map(|&counter| {
                match parts
                    .iter()
                    .map(|part| part[counter as usize])
                    .fold(Course::default(), Course::follow)
                {
                    Course {
                        fell: false,
                        stayed,
                        ..
                    } if !stayed || keys.len() == 1 => Trend::Sorted,
                    Course {
                        rose: false,
                        stayed: false,
                        ..
                    } => Trend::Reversed,
                    _ => Trend::Unknown,
                }
            });
        trends.collect()
    }

    /// The rows in order of their buckets, ascending within each, and where each bucket ends.
    fn place(&self, counters: &[u32], job: &Job) -> Result<(Vec<u32>, Vec<u32>)> {
        let (rows, part_rows) = (self.series_of_row.len(), self.part_rows());
        let counts = self.series_of_row.par_chunks(part_rows).map(|part| {
            let mut counts = vec![0; self.count];
            part.iter()
                .for_each(|&series| counts[self.counter(series)] += 1);
            counts
        });
        let (mut cursors, mut position): (Vec<Vec<u32>>, u32) = (counts.collect(), 0);
        let ends = counters.iter().map(|&counter| {
            for part in &mut cursors {
                position += std::mem::replace(&mut part[counter as usize], position);
            }
            position
        });
        let ends = ends.collect();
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
