//! Finds the rows of a time range while their times are still in the fastest cache.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::bit_iterator::BitSliceIterator;
use multiversion::multiversion;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};

use super::pages::{PageWalker, RowSink};
use super::words::Numbers;
use crate::split::read::chunk::ChosenRows;
use crate::{Job, Result};

const CACHED_ROWS: usize = 2048;
const STEP_ROWS: usize = 1 << 18;

struct TimeTest {
    first: u64,
    span: u64,
    times: Vec<u64>,
    selectors: Vec<RowSelector>,
    kept: Option<Vec<u64>>,
}

fn push(selectors: &mut Vec<RowSelector>, row_count: usize, skip: bool) {
    match selectors.last_mut() {
        Some(last) if last.skip == skip => last.row_count += row_count,
        _ if row_count > 0 => selectors.push(RowSelector { row_count, skip }),
        _ => {}
    }
}

/// Sets a bit for each of `times` that is at most `span` after `first`.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
fn mark_within(times: &[[u64; 64]], first: u64, span: u64, marks: &mut [u64]) {
    for (times, marks) in times.iter().zip(marks) {
        let mut within = [0_u8; 64];
        for (within, time) in within.iter_mut().zip(times) {
            *within = u8::from(time.wrapping_sub(first) <= span);
        }
        *marks = 0;
        // The product gathers the lowest bits of eight bytes in its highest byte.
        for (at, eight) in within.as_chunks().0.iter().enumerate() {
            let gathered = u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            *marks |= gathered << (8 * at);
        }
    }
}

impl RowSink<Numbers> for TimeTest {
    fn nulls(&mut self, count: usize) {
        push(&mut self.selectors, count, true);
    }

    fn values(&mut self, numbers: &mut Numbers, count: usize) -> Result<()> {
        let mut marks = [0; CACHED_ROWS / 64];
        for start in (0..count).step_by(CACHED_ROWS) {
            let (rows, mut done) = (CACHED_ROWS.min(count - start), 0);
            self.times.clear();
            numbers.read(rows, &mut self.times)?;
            self.times.resize(rows.next_multiple_of(64), 0);
            mark_within(self.times.as_chunks().0, self.first, self.span, &mut marks);
            for (from, to) in BitSliceIterator::new(bytemuck::cast_slice(&marks), 0, rows) {
                push(&mut self.selectors, from - done, true);
                push(&mut self.selectors, to - from, false);
                if let Some(kept) = &mut self.kept {
                    kept.extend_from_slice(&self.times[from..to]);
                }
                done = to;
            }
            push(&mut self.selectors, rows - done, true);
        }
        Ok(())
    }
}

/// Which of the chosen rows of an 8-byte time column are within `ticks`. With `keep_as`, also their
/// times, so that these need not be decoded again.
pub fn within(
    source: &ChosenRows,
    ticks: RangeInclusive<i64>,
    keep_as: Option<&DataType>,
    job: &Job,
) -> Result<(RowSelection, Option<ArrayRef>)> {
    let mut pages = PageWalker::<Numbers>::new(source)?;
    let mut test = TimeTest {
        first: ticks.start().cast_unsigned(),
        span: ticks.end().abs_diff(*ticks.start()),
        times: Vec::new(),
        selectors: Vec::new(),
        kept: keep_as.map(|_| Vec::new()),
    };
    while pages.rows_left > 0 {
        job.check()?;
        pages.read(STEP_ROWS, &mut test)?;
    }
    let kept = test.kept.zip(keep_as).map(|(mut times, data_type)| {
        times.shrink_to_fit();
        cast(
            &Int64Array::new(Buffer::from_vec(times).into(), None),
            data_type,
        )
    });
    Ok((test.selectors.into(), kept.transpose()?))
}
