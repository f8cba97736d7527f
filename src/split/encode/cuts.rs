//! Where the pages of a column chunk end, and which encoding each gets.

use std::ops::Range;

use rayon::prelude::*;

use super::column::ColumnEncoder;
use super::dense::Dense;
use super::trial::{EncodingTrial, Extent};
use super::value::FlatValue;
use crate::Result;
use crate::series::column::{Number, ValueOrder};
use crate::split::{Effort, Encoding};

/// Floats are tried in both their encodings in stretches of about this many rows.
const STRETCH_ROWS: usize = 1 << 16;

/// A page to be.
pub struct PagePlan {
    pub rows: Range<usize>,
    /// Those of its rows that are not null, among the chunk's values.
    pub values: Range<usize>,
    pub encoding: Encoding,
}

impl ColumnEncoder<'_> {
    /// Pages of about even size. They end with a value of the first
    /// sort column, since a metric's series are alike and are read together, or else with a series.
    pub(super) fn cut<V: FlatValue>(
        &self,
        dense: &Dense<V>,
        page_rows: usize,
        most_bytes: usize,
        encoding: Encoding,
    ) -> Vec<PagePlan> {
        let (mut pages, mut row, mut value) = (Vec::new(), 0, 0);
        let runs = self.rows.runs();
        while row < dense.rows() {
            let left = dense.rows() - row;
            let mut end = row + left.min(page_rows);
            if self.options.page_rows.is_none() {
                let even = left.div_ceil(((left + page_rows * 3 / 4) / page_rows).max(1));
                let near = row + even * 5 / 8..=row + even * 13 / 8;
                let key_ends =
                    &self.key_ends[self.key_ends.partition_point(|end| end < near.start())..];
                let key_ends = key_ends
                    .iter()
                    .copied()
                    .take_while(|end| near.contains(end));
                let series_end =
                    runs[runs.partition_point(|run| (run.end as usize) < row + even)].end as usize;
                end = key_ends
                    .min_by_key(|end| end.abs_diff(row + even))
                    .or((series_end <= row + even + even / 8).then_some(series_end))
                    .unwrap_or(row + even);
            }
            let mut count = dense.count(&(row..end));
            while end - row > 1 && V::string_bytes(&dense.values[value..value + count]) > most_bytes
            {
                end = row + (end - row) / 2;
                count = dense.count(&(row..end));
            }
            pages.push(PagePlan {
                rows: row..end,
                values: value..value + count,
                encoding,
            });
            (row, value) = (end, value + count);
        }
        pages
    }

    /// For an archive's floats, pages of both encodings, if that is clearly smaller. Byte streams
    /// suit a metric that is measured anew each time, and plain values one that repeats itself.
    pub(super) fn mixed_float_pages<V: FlatValue>(
        &self,
        dense: &Dense<V>,
    ) -> Result<Option<Vec<PagePlan>>> {
        const ENCODINGS: [Encoding; 2] = [Encoding::Plain, Encoding::ByteStreamSplit];
        let kind = self.column.flat().kind;
        let is_free = self.fixed().is_none() && self.options.page_rows.is_none();
        if !(is_free
            && self.options.effort == Effort::Smallest
            && matches!(kind, ValueOrder::Number(Number::Float(_))))
        {
            return Ok(None);
        }
        let stretches = self.cut(dense, STRETCH_ROWS, usize::MAX, Encoding::Plain);
        let sizes = stretches.par_iter().map(|stretch| {
            let values = &dense.values[stretch.values.clone()];
            let [plain, streams] = ENCODINGS.map(|encoding| {
                EncodingTrial::of_values(values, encoding, kind, Extent::Whole).estimate(self)
            });
            Ok([plain?, streams?])
        });
        let sizes: Vec<[f64; 2]> = sizes.collect::<Result<_>>()?;
        let total = |of: fn(&[f64; 2]) -> f64| sizes.iter().map(of).sum::<f64>();
        if total(|both| both[0].min(both[1]))
            >= 0.97 * total(|both| both[0]).min(total(|both| both[1]))
        {
            return Ok(None);
        }
        let mut pages: Vec<PagePlan> = Vec::new();
        for (stretch, [plain, streams]) in stretches.into_iter().zip(sizes) {
            let encoding = ENCODINGS[usize::from(streams < plain)];
            // Pages of half the usual rows keep more threads busy, and cost few bytes.
            match pages.last_mut() {
                Some(last) if last.encoding == encoding && last.rows.len() < self.page_rows / 2 => {
                    (last.rows.end, last.values.end) = (stretch.rows.end, stretch.values.end);
                }
                _ => pages.push(PagePlan {
                    encoding,
                    ..stretch
                }),
            }
        }
        Ok(Some(pages))
    }
}
