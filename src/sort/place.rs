//! The counting sort that puts each row among those of its bucket.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use crate::{Job, Result};

const MIN_PART_ROWS: usize = 65_536;
const STEP: usize = 1 << 20;

/// The rows in order of their buckets, ascending within each, and where each bucket ends.
pub fn place(
    series_of_row: &[u32],
    bucket_of_series: &[u32],
    buckets: usize,
    job: &Job,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let rows = series_of_row.len();
    // Each part has a counter per bucket; together they take no more room than the rows.
    let part_rows = rows
        .div_ceil(rayon::current_num_threads())
        .max(MIN_PART_ROWS)
        .max(buckets);
    // Counting by series keeps the counters in the order in which scrapes visit them.
    let one_to_one = buckets == bucket_of_series.len();
    let counter = |series: u32| if one_to_one { series } else { bucket_of_series[series as usize] } as usize;
    let mut cursors: Vec<Vec<u32>> = (series_of_row.par_chunks(part_rows))
        .map(|part| {
            let mut counts = vec![0; buckets];
            part.iter().for_each(|&series| counts[counter(series)] += 1);
            counts
        })
        .collect();
    let mut counter_of_bucket = vec![0; buckets];
    for (series, &bucket) in (0..).zip(bucket_of_series) {
        counter_of_bucket[bucket as usize] = counter(series) as u32;
    }
    let mut position = 0;
    let ends = counter_of_bucket.iter().map(|&counter| {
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
    (series_of_row.par_chunks(part_rows).zip(cursors).enumerate()).try_for_each(
        |(part, (numbers, mut cursors))| {
            for (step, numbers) in numbers.chunks(STEP).enumerate() {
                job.check()?;
                for (&series, row) in numbers
                    .iter()
                    .zip((part * part_rows + step * STEP) as u32..)
                {
                    let cursor = &mut cursors[counter(series)];
                    order[*cursor as usize].store(row, Relaxed);
                    *cursor += 1;
                }
            }
            Result::<()>::Ok(())
        },
    )?;
    Ok((order.into_iter().map(AtomicU32::into_inner).collect(), ends))
}
