//! Finds the rows of a time range while their times are still in the fastest cache.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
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

/// How many of `times`, from the first on, are `so`. Fours give the loop fewer steps.
#[inline(always)]
fn leading(times: &[u64], so: impl Fn(u64) -> bool) -> usize {
    let fours = times.as_chunks::<4>().0.iter();
    let whole = 4 * fours
        .take_while(|four| four.iter().all(|time| so(*time)))
        .count();
    whole + times[whole..].iter().take_while(|time| so(**time)).count()
}

impl RowSink<Numbers> for TimeTest {
    fn nulls(&mut self, count: usize) {
        push(&mut self.selectors, count, true);
    }

    fn values(&mut self, numbers: &mut Numbers, count: usize) -> Result<()> {
        let (first, span) = (self.first, self.span);
        let passes = |time: u64| time.wrapping_sub(first) <= span;
        for done in (0..count).step_by(CACHED_ROWS) {
            self.times.clear();
            numbers.read(CACHED_ROWS.min(count - done), &mut self.times)?;
            let mut rest = &self.times[..];
            while !rest.is_empty() {
                let outside = leading(rest, |time| !passes(time));
                let (inside, from) = (leading(&rest[outside..], passes), &rest[outside..]);
                push(&mut self.selectors, outside, true);
                push(&mut self.selectors, inside, false);
                if let Some(kept) = &mut self.kept {
                    kept.extend_from_slice(&from[..inside]);
                }
                rest = &from[inside..];
            }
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
