//! Turns the values of a flat column into compressed pages.

use std::ops::Range;

use rayon::prelude::*;

use super::choose::{Choice, Sample, choose};
use super::codec::{Compressor, Raw};
use super::dense::Dense;
use super::dictionary::Indexed;
use super::value::Value;
use super::{Task, bits};
use crate::series::NULL;
use crate::series::column::Kind;
use crate::split::{Effort, Encoding};
use crate::{Error, Result};

/// Pages of strings end early at this size.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// For values that repeat from afar. A reader decodes such a page in about 2 ms.
const LARGE_PAGE_ROWS: usize = 1 << 19;
/// Pages of a sort column cost a few dozen bytes each, and let readers skip the other columns.
const KEY_PAGE_ROWS: usize = 1 << 14;
/// Below this, a trial of compressors costs more than it can save.
const MIN_TUNED_BYTES: usize = 1 << 15;

/// A compressed page.
pub struct Page<V> {
    pub bytes: Vec<u8>,
    pub raw_bytes: usize,
    /// Rows, or entries of a dictionary.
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

impl Task<'_> {
    /// A column that is constant in each series. None where it is better treated value by value.
    pub(super) fn run_pages<'a, V: Value>(
        &'a self,
        value: impl Fn(&'a [u8]) -> V,
    ) -> Result<Option<Pages<V>>> {
        let cells = self.column.flat();
        let Some(coded) = &self.column.per_series else {
            return Ok(None);
        };
        let repetitive = coded.rows.len() * 8 <= self.rows.input_rows() && !self.is_sorted_series();
        if !self
            .fixed()
            .map_or(repetitive, |fixed| fixed == Encoding::Dictionary)
        {
            return Ok(None);
        }
        let runs = self.rows.run_lengths().map(|(series, length)| {
            (
                Some(coded.codes[series as usize]).filter(|&code| code != NULL),
                length,
            )
        });
        let value = |code: u32| {
            cells
                .get(coded.rows[code as usize])
                .map(&value)
                .unwrap_or_default()
        };
        let indexed = Indexed::new(runs, value, cells.kind, usize::MAX);
        let indexed = indexed.filter(|indexed| {
            self.fixed().is_some() || V::extra_bytes(&indexed.dictionary) <= 8 * MAX_PAGE_BYTES
        });
        indexed
            .map(|indexed| self.dictionary_pages(indexed, cells.kind))
            .transpose()
    }

    pub(super) fn dense_pages<V: Value>(&self, dense: Dense<V>) -> Result<Pages<V>> {
        let kind = self.column.flat().kind;
        let (encoding, compressor, large) =
            match choose(&dense, kind, self.fixed(), self.page_rows, self.options)? {
                Choice::Dictionary(indexed) => return self.dictionary_pages(indexed, kind),
                Choice::Values {
                    encoding,
                    compressor,
                    wants_large_pages,
                } => (encoding, compressor, wants_large_pages),
            };
        let page_rows = self.options.page_rows.unwrap_or(if large {
            LARGE_PAGE_ROWS.max(self.page_rows)
        } else {
            self.page_rows
        });
        let data = self
            .cut(&dense, page_rows)
            .into_par_iter()
            .map(|(rows, values)| {
                let values = &dense.values[values];
                let mut raw = self.start_page(dense.levels(&rows).into_iter());
                V::encode(values, encoding, kind, &mut raw);
                self.page(
                    &raw,
                    compressor,
                    rows.len(),
                    rows.len() - values.len(),
                    V::extremes(values, kind),
                )
            });
        Ok(Pages {
            encoding,
            dictionary: None,
            data: data.collect::<Result<_>>()?,
            values: dense.values,
        })
    }

    /// Each page's rows and values. Pages are of even size, and end with a series where one ends near.
    fn cut<V: Value>(
        &self,
        dense: &Dense<V>,
        page_rows: usize,
    ) -> Vec<(Range<usize>, Range<usize>)> {
        let (mut pages, mut row, mut value) = (Vec::new(), 0, 0);
        let runs = self.rows.runs();
        while row < dense.rows() {
            let left = dense.rows() - row;
            let mut end = row + left.min(page_rows);
            if self.options.page_rows.is_none() {
                let even = left.div_ceil(left.div_ceil(page_rows));
                let series_end =
                    runs[runs.partition_point(|run| (run.end as usize) < row + even)].end as usize;
                end = if series_end <= row + even + even / 8 {
                    series_end
                } else {
                    row + even
                };
            }
            let mut count = dense.count(&(row..end));
            while end - row > 1
                && V::extra_bytes(&dense.values[value..value + count]) > MAX_PAGE_BYTES
            {
                end = row + (end - row) / 2;
                count = dense.count(&(row..end));
            }
            pages.push((row..end, value..value + count));
            (row, value) = (end, value + count);
        }
        pages
    }

    fn dictionary_pages<V: Value>(&self, indexed: Indexed<V>, kind: Kind) -> Result<Pages<V>> {
        let least = if self.is_key && self.options.effort == Effort::Default {
            KEY_PAGE_ROWS
        } else {
            self.page_rows
        };
        let pages = indexed.pages(
            self.options.page_rows.unwrap_or(least),
            self.options.page_rows.unwrap_or(i32::MAX as usize),
        );
        let entries = || {
            let mut raw = Raw::default();
            V::encode(&indexed.dictionary, Encoding::Plain, kind, &mut raw);
            let sample = (raw.bytes.len() >= MIN_TUNED_BYTES).then(|| {
                Sample::of_values(&indexed.dictionary, Encoding::Plain, kind, Effort::Default).pages
            });
            let compressor = Compressor::tuned(self.options, &sample.unwrap_or_default())?;
            self.page(&raw, compressor, indexed.dictionary.len(), 0, None)
        };
        let compressor = Compressor::tuned(self.options, &[])?;
        let data = pages.par_iter().map(|runs| {
            let mut raw = self.start_page(bits::joined(
                runs.iter().map(|run| (u32::from(run.0 != NULL), run.1)),
            ));
            indexed.encode_codes(runs, &mut raw);
            let count = |null: bool| {
                runs.iter()
                    .filter(|run| (run.0 == NULL) == null)
                    .map(|run| run.1 as usize)
                    .sum::<usize>()
            };
            let codes = runs
                .iter()
                .map(|run| run.0 as usize)
                .filter(|&code| code != NULL as usize);
            let extremes = codes
                .clone()
                .min()
                .zip(codes.max())
                .map(|(min, max)| (indexed.dictionary[min], indexed.dictionary[max]));
            self.page(
                &raw,
                compressor,
                count(false) + count(true),
                count(true),
                extremes,
            )
        });
        let (entries, data) = rayon::join(entries, || data.collect::<Result<_>>());
        Ok(Pages {
            encoding: Encoding::Dictionary,
            dictionary: Some(entries?),
            data: data?,
            values: indexed.dictionary,
        })
    }

    /// A data page of a nullable column starts with the length of its definition levels, and the levels.
    fn start_page(&self, levels: impl Iterator<Item = (u32, u32)>) -> Raw {
        let mut raw = Raw::default();
        if self.leaves[0].max_def_level() > 0 {
            raw.bytes.extend([0; 4]);
            bits::hybrid(levels, 1, 32, &mut raw.bytes);
            let length = raw.bytes.len() as u32 - 4;
            raw.bytes[..4].copy_from_slice(&length.to_le_bytes());
            raw.cut();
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
        self.job.check()?;
        if nulls > 0 && self.leaves[0].max_def_level() == 0 {
            return Err(Error::Data(
                "it is declared not nullable and holds nulls; declare it nullable".into(),
            ));
        }
        Ok(Page {
            bytes: compressor.compress(raw)?,
            raw_bytes: raw.bytes.len(),
            count,
            nulls,
            extremes,
        })
    }
}
