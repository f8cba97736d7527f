//! Turns the values of a flat column into compressed pages.

use std::ops::Range;

use rayon::prelude::*;

use super::choose::{Choice, MAX_DICTIONARY_BYTES, Sample, choose};
use super::codec::{Compressor, Raw};
use super::dense::Dense;
use super::dictionary::{self, CodedRuns};
use super::value::Value;
use super::{ColumnEncoder, bits};
use crate::series::NULL;

use crate::split::{Effort, Encoding};
use crate::{Error, Result};

/// Pages of strings end early at this size.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// For values that repeat from afar. A reader decodes such a page in a few milliseconds.
const LARGE_PAGE_ROWS: usize = 1 << 20;
/// Pages of a sort column cost a few dozen bytes each, and let readers skip the other columns.
const KEY_PAGE_ROWS: usize = 1 << 14;
/// Any other column with few runs is so small that pages would only add to it.
const MIN_PAGE_RUNS: usize = 512;
/// Below this, a trial of compressors costs more than it can save.
const MIN_TUNED_BYTES: usize = 1 << 15;

/// A compressed page.
pub struct Page<V> {
    pub bytes: Vec<u8>,
    pub raw_bytes: usize,
    pub rows: usize,
    /// Rows, or entries of a dictionary or of maps.
    pub count: usize,
    pub nulls: usize,
    pub extremes: Option<(V, V)>,
}

/// A column chunk's pages, and its values for a bloom filter.
pub struct Pages<V> {
    pub encoding: Encoding,
    pub dictionary: Option<Page<V>>,
    pub data: Vec<Page<V>>,
    pub values: Vec<V>,
}

impl ColumnEncoder<'_> {
    /// A column that is constant in each series. None where it is better treated value by value.
    pub(super) fn run_pages<'a, V: Value>(
        &'a self,
        value: impl Fn(&'a [u8]) -> V,
    ) -> Result<Option<Pages<V>>> {
        let cells = self.column.flat();
        let Some(coded) = &self.column.per_series else {
            return Ok(None);
        };
        let repetitive = coded.rows.len() * 8 <= self.rows.input_rows();
        if !self
            .fixed()
            .map_or(repetitive, |fixed| fixed == Encoding::Dictionary)
        {
            return Ok(None);
        }
        let runs = self
            .rows
            .run_lengths()
            .map(|(series, length)| (coded.codes[series as usize], length));
        let coded = CodedRuns::new(runs, |code| {
            cells
                .get(coded.rows[code as usize])
                .map(&value)
                .unwrap_or_default()
        });
        if self.fixed().is_none() && V::extra_bytes(&coded.entries) > MAX_DICTIONARY_BYTES {
            return Ok(None);
        }
        let pages = match self.options.page_rows {
            Some(rows) => coded.pages(rows, 1, rows),
            None if self.is_key && self.options.effort == Effort::Default => {
                coded.pages(KEY_PAGE_ROWS, 1, i32::MAX as usize)
            }
            None => coded.pages(self.page_rows, MIN_PAGE_RUNS, i32::MAX as usize),
        };
        let compressor = Compressor::tuned(self.options, &[], self.job)?;
        let data = pages.par_iter().map(|runs| {
            let mut raw = self.start_page(bits::joined(
                runs.iter().map(|run| (u32::from(run.0 != NULL), run.1)),
            ));
            coded.encode(runs, &mut raw);
            let rows = |null: bool| {
                runs.iter()
                    .filter(|run| (run.0 == NULL) == null)
                    .map(|run| run.1 as usize)
                    .sum::<usize>()
            };
            let extremes =
                dictionary::extremes(&coded.entries, runs.iter().map(|run| run.0), cells.kind);
            self.page(
                &raw,
                compressor,
                rows(false) + rows(true),
                rows(true),
                extremes,
            )
        });
        let (dictionary, data) = rayon::join(
            || self.dictionary_page(&coded.entries),
            || data.collect::<Result<_>>(),
        );
        Ok(Some(Pages {
            encoding: Encoding::Dictionary,
            dictionary: Some(dictionary?),
            data: data?,
            values: coded.entries,
        }))
    }

    pub(super) fn dense_pages<V: Value>(&self, dense: Dense<V>) -> Result<Pages<V>> {
        let kind = self.column.flat().kind;
        let (encoding, compressor, is_large, coded) = match choose(&dense.values, self)? {
            Choice::Dictionary(coded) => (
                Encoding::Dictionary,
                Compressor::tuned(self.options, &[], self.job)?,
                false,
                Some(coded),
            ),
            Choice::Values {
                encoding,
                compressor,
                wants_large_pages,
            } => (encoding, compressor, wants_large_pages, None),
        };
        let page_rows = if is_large {
            LARGE_PAGE_ROWS.max(self.page_rows)
        } else {
            self.page_rows
        };
        let most_bytes = if coded.is_some() {
            usize::MAX
        } else {
            MAX_PAGE_BYTES
        };
        let data = self
            .cut(
                &dense,
                self.options.page_rows.unwrap_or(page_rows),
                most_bytes,
            )
            .into_par_iter()
            .map(|(rows, values)| {
                let (mut raw, nulls) = (
                    self.start_page(dense.levels(&rows)),
                    rows.len() - values.len(),
                );
                let extremes = if let Some(coded) = &coded {
                    coded.encode(&coded.codes[values.clone()], &mut raw);
                    dictionary::extremes(&coded.entries, coded.codes[values].iter().copied(), kind)
                } else {
                    V::encode(&dense.values[values.clone()], encoding, kind, &mut raw);
                    V::extremes(&dense.values[values], kind)
                };
                self.page(&raw, compressor, rows.len(), nulls, extremes)
            });
        let dictionary = || {
            coded
                .as_ref()
                .map(|coded| self.dictionary_page(&coded.entries))
                .transpose()
        };
        let (dictionary, data) = rayon::join(dictionary, || data.collect::<Result<_>>());
        Ok(Pages {
            encoding,
            dictionary: dictionary?,
            data: data?,
            values: coded.map_or(dense.values, |coded| coded.entries),
        })
    }

    /// Each page's rows and values. Pages are of even size, and end with a series where one ends
    /// near.
    fn cut<V: Value>(
        &self,
        dense: &Dense<V>,
        page_rows: usize,
        most_bytes: usize,
    ) -> Vec<(Range<usize>, Range<usize>)> {
        let (mut pages, mut row, mut value) = (Vec::new(), 0, 0);
        let runs = self.rows.runs();
        while row < dense.rows() {
            let left = dense.rows() - row;
            let mut end = row + left.min(page_rows);
            if self.options.page_rows.is_none() {
                let even = left.div_ceil(((left + page_rows * 3 / 4) / page_rows).max(1));
                let series_end =
                    runs[runs.partition_point(|run| (run.end as usize) < row + even)].end as usize;
                end = if series_end <= row + even + even / 8 {
                    series_end
                } else {
                    row + even
                };
            }
            let mut count = dense.count(&(row..end));
            while end - row > 1 && V::extra_bytes(&dense.values[value..value + count]) > most_bytes
            {
                end = row + (end - row) / 2;
                count = dense.count(&(row..end));
            }
            pages.push((row..end, value..value + count));
            (row, value) = (end, value + count);
        }
        pages
    }

    pub(super) fn dictionary_page<V: Value>(&self, entries: &[V]) -> Result<Page<V>> {
        let (kind, mut raw) = (self.column.flat().kind, Raw::default());
        V::encode(entries, Encoding::Plain, kind, &mut raw);
        let sample = (raw.bytes.len() >= MIN_TUNED_BYTES)
            .then(|| Sample::of_values(entries, Encoding::Plain, kind, Effort::Default).pages);
        self.page(
            &raw,
            Compressor::tuned(self.options, &sample.unwrap_or_default(), self.job)?,
            entries.len(),
            0,
            None,
        )
    }

    /// A data page of a nullable column starts with its definition levels.
    fn start_page(&self, levels: Vec<(u32, u32)>) -> Raw {
        let mut raw = Raw::default();
        if self.leaves[0].max_def_level() > 0 {
            raw.levels(|out| bits::hybrid(levels.into_iter(), 1, 32, out));
        }
        raw
    }

    fn page<V>(
        &self,
        raw: &Raw,
        compressor: Compressor,
        count: usize,
        nulls: usize,
        extremes: Option<(V, V)>,
    ) -> Result<Page<V>> {
        if nulls > 0 && self.leaves[0].max_def_level() == 0 {
            return Err(unexpected_null());
        }
        Ok(Page {
            bytes: compressor.compress(raw, self.job)?,
            raw_bytes: raw.bytes.len(),
            rows: count,
            count,
            nulls,
            extremes,
        })
    }
}

pub(super) fn unexpected_null() -> Error {
    Error::Data("it is declared not nullable and holds nulls; declare it nullable".into())
}
