//! A column's values in sorted order, gathered for one row group.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use rayon::prelude::*;

use super::value::FlatValue;
use crate::series::column::{Column, Words};
use crate::series::{Coded, NULL};
use crate::sort::{Sorted, SourceColumn};

const GATHER_ROWS: usize = 1 << 15;

/// The values that are not null, and which rows have one.
pub struct Dense<V> {
    pub values: Vec<V>,
    valid: Option<BooleanBuffer>,
}

impl Dense<u64> {
    pub fn of_words(words: &Words<'_>, rows: &Sorted) -> Self {
        let mut values = vec![0; rows.num_rows()];
        (values
            .par_chunks_mut(GATHER_ROWS)
            .zip(rows.order().par_chunks(GATHER_ROWS)))
        .for_each(|(values, rows)| words.gather(rows, values));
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
        if let Some(coded) = &column.per_series {
            return Self::of_runs(&rows.coded_runs(&coded.codes), coded, cells, value);
        }
        let order = rows.order();
        let mut valid = (cells.present()).map(|present| {
            BooleanBuffer::collect_bool(order.len(), |at| present.value(order[at] as usize))
        });
        let present: Option<Vec<u32>> =
            (valid.as_ref()).map(|valid| valid.set_indices().map(|at| order[at]).collect());
        let present = present.as_deref().unwrap_or(order);
        let mut values = vec![V::default(); present.len()];
        let steps = (values.par_chunks_mut(GATHER_ROWS)).zip(present.par_chunks(GATHER_ROWS));
        let hidden_nulls = steps.map(|(values, rows)| {
            let (mut values, mut nulls) = (values.iter_mut(), 0);
            cells.for_each(rows, |found| match values.next().zip(found) {
                Some((slot, bytes)) => *slot = value(bytes),
                None => nulls += 1,
            });
            nulls
        });
        // A dictionary's entry or a run's value can be null as well.
        if hidden_nulls.sum::<usize>() > 0 {
            let has_value = |row: &u32| cells.get(*row).is_some();
            let mut rows = present.iter();
            values.retain(|_| rows.next().is_some_and(has_value));
            valid = Some(order.iter().map(has_value).collect());
        }
        Self {
            valid: valid.filter(|_| values.len() < order.len()),
            values,
        }
    }

    fn of_runs<'a>(
        runs: &[(u32, u32)],
        coded: &Coded,
        cells: &'a Column,
        value: impl Fn(&'a [u8]) -> V,
    ) -> Self {
        let rows = runs.iter().map(|run| run.1 as usize).sum();
        let present = || runs.iter().filter(|run| run.0 != NULL);
        let firsts: Vec<u32> = present().map(|run| coded.rows[run.0 as usize]).collect();
        let (mut values, mut lengths) = (Vec::with_capacity(rows), present().map(|run| run.1));
        cells.for_each(&firsts, |found| {
            let (found, length) = (found.map(&value), lengths.next().unwrap_or(0));
            values.resize(values.len() + length as usize, found.unwrap_or_default());
        });
        let valid = (values.len() < rows).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            (runs.iter()).for_each(|run| valid.append_n(run.1 as usize, run.0 != NULL));
            valid.finish()
        });
        Self { values, valid }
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
