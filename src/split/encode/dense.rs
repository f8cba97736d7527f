//! A column's values in sorted order, gathered for one row group.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use rayon::prelude::*;

use super::value::FlatValue;
use crate::series::NULL;
use crate::series::column::{Column, Words};
use crate::sort::{Sorted, SourceColumn};

const GATHER_ROWS: usize = 1 << 15;
/// Shorter runs do not repay ordering them, and the lines of longer ones overflow the cache.
const STRETCH_ROWS: Range<usize> = 16..1024;

/// The values that are not null, and which rows have one.
pub struct Dense<V> {
    pub values: Vec<V>,
    valid: Option<BooleanBuffer>,
}

impl Dense<u64> {
    /// Series that arrived side by side share their cache lines. So stretches of a series are
    /// fetched in the order of the input, and most find their lines loaded by the one before.
    pub fn of_words(words: &Words<'_>, rows: &Sorted) -> Self {
        let (mut values, mut order) = (vec![0; rows.num_rows()], rows.order());
        let (mut rest, mut stretches) = (&mut values[..], Vec::new());
        let has_long_runs = rows.runs().len() * STRETCH_ROWS.start <= order.len();
        let lengths: Vec<usize> = match has_long_runs {
            true => rows.run_lengths().map(|run| run.1 as usize).collect(),
            false => vec![order.len()],
        };
        for length in lengths {
            let (values, rows) = (rest.split_off_mut(..length), order.split_off(..length));
            let (values, rows) = (values.unwrap_or_default(), rows.unwrap_or_default());
            stretches.extend(
                values
                    .chunks_mut(STRETCH_ROWS.end)
                    .zip(rows.chunks(STRETCH_ROWS.end)),
            );
        }
        if has_long_runs {
            stretches.sort_by_cached_key(|(_, rows)| rows[0]);
        }
        let at_once = (GATHER_ROWS * stretches.len()).div_ceil(rows.num_rows().max(1));
        (stretches.into_par_iter().with_min_len(at_once.max(1)))
            .for_each(|(values, rows)| words.gather(rows, values, |bits, _| bits));
        Self {
            values,
            valid: None,
        }
    }
}

impl<V: FlatValue> Dense<V> {
    pub fn gather<'a>(
        rows: &Sorted,
        column: &'a SourceColumn,
        value: impl Fn(&'a [u8]) -> V + Sync,
    ) -> Self {
        let cells: &Column = column.flat();
        let (mut values, mut valid) = (
            Vec::with_capacity(rows.num_rows()),
            BooleanBufferBuilder::new(rows.num_rows()),
        );
        if let Some(coded) = &column.per_series {
            for (series, length) in rows.run_lengths() {
                let code = coded.codes[series as usize];
                let found = (code != NULL)
                    .then(|| cells.get(coded.rows[code as usize]))
                    .flatten();
                valid.append_n(length as usize, found.is_some());
                values.extend(
                    found
                        .into_iter()
                        .flat_map(|bytes| std::iter::repeat_n(value(bytes), length as usize)),
                );
            }
        } else {
            for rows in rows.order().chunks(64) {
                let mut bits = 0_u64;
                for (bit, &row) in rows.iter().enumerate() {
                    if let Some(bytes) = cells.get(row) {
                        values.push(value(bytes));
                        bits |= 1 << bit;
                    }
                }
                valid.append_packed_range(0..rows.len(), &bits.to_le_bytes());
            }
        }
        Self {
            valid: (values.len() < rows.num_rows()).then(|| valid.finish()),
            values,
        }
    }

    pub fn rows(&self) -> usize {
        self.valid
            .as_ref()
            .map_or(self.values.len(), BooleanBuffer::len)
    }

    /// How many of these rows are not null.
    pub fn count(&self, rows: &Range<usize>) -> usize {
        self.valid.as_ref().map_or(rows.len(), |valid| {
            valid.inner().count_set_bits_offset(rows.start, rows.len())
        })
    }

    /// Whether these rows have a value, as `(0 or 1, length)` runs.
    pub fn levels(&self, rows: &Range<usize>) -> Vec<(u32, u32)> {
        let Some(valid) = &self.valid else {
            return vec![(1, rows.len() as u32)];
        };
        let (mut runs, mut done) = (Vec::new(), 0);
        for (start, end) in valid.slice(rows.start, rows.len()).set_slices() {
            runs.extend([(0, (start - done) as u32), (1, (end - start) as u32)]);
            done = end;
        }
        runs.push((0, (rows.len() - done) as u32));
        runs.retain(|run| run.1 > 0);
        runs
    }
}
