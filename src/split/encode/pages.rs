//! Turns the values of a flat column into compressed pages.

use parquet::basic;
use rayon::prelude::*;

use super::bits;
use super::choose::{Choice, MAX_DICTIONARY_BYTES, choose};
use super::codec::Compressor;
use super::column::ColumnEncoder;
use super::cuts::PagePlan;
use super::dense::Dense;
use super::dictionary::{self, CodedRuns};
use super::raw::{MAX_ARCHIVE_PAGE_BYTES, MAX_PAGE_BYTES, RawPage};
use super::stored::StoredPage;
use super::trial::{EncodingTrial, Extent};
use super::value::FlatValue;

use crate::series::NULL;
use crate::series::column::ValueOrder;
use crate::split::{Effort, Encoding};
use crate::{Error, Result};

/// For values that repeat from afar. A reader decodes such a page in a few milliseconds.
const LARGE_PAGE_ROWS: usize = 1 << 20;
/// Pages of a sort column cost a few dozen bytes each, and let readers skip the other columns.
const KEY_PAGE_ROWS: usize = 1 << 14;
/// Any other column with few runs is so small that pages would only add to it.
const MIN_PAGE_RUNS: usize = 512;
const MAX_SPELT_OUT_ROWS: usize = 1 << 19;
/// Longer runs cost more as matches than as codes.
const MAX_SPELT_OUT_RUN: usize = 128;
/// Below this, a trial of compressors costs more than it can save.
const MIN_TUNED_BYTES: usize = 1 << 15;

/// A data page, with what the page index says of it.
pub struct DataPage<V> {
    pub stored: StoredPage,
    pub rows: usize,
    pub nulls: usize,
    pub extremes: Option<(V, V)>,
}

/// A column chunk's pages.
pub struct ChunkPages<V> {
    pub dictionary: Option<StoredPage>,
    pub data: Vec<DataPage<V>>,
    /// Each value at least once, for a bloom filter.
    pub values: Vec<V>,
    /// The lengths of all rows' strings together, from which a reader can tell the memory it needs.
    pub string_bytes: usize,
}

impl ColumnEncoder<'_> {
    /// A column that is constant in each series. None where it is better treated value by value.
    pub(super) fn run_pages<'a, V: FlatValue>(
        &'a self,
        value: impl Fn(&'a [u8]) -> V + Sync,
    ) -> Result<Option<ChunkPages<V>>> {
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
        let coded = CodedRuns::new(self.rows, coded, |row| {
            cells.get(row).map(&value).unwrap_or_default()
        });
        if self.fixed().is_none() && V::string_bytes(&coded.entries) > MAX_DICTIONARY_BYTES {
            return Ok(None);
        }
        // Where nearly every run has a number of its own, as with series ids, its code only adds
        // to it. But spelling out every row takes time, so large tables keep the dictionary.
        if self.fixed().is_none()
            && cells.kind != ValueOrder::Bytes
            && self.rows.input_rows() <= MAX_SPELT_OUT_ROWS
            && self.rows.num_rows() <= MAX_SPELT_OUT_RUN * coded.runs.len()
            && coded.entries.len() > MIN_PAGE_RUNS.max(coded.runs.len() * 9 / 10)
        {
            let dense = Dense::gather(self.rows, self.column, value);
            let choice = Choice::Values {
                encoding: Encoding::Plain,
                compressor: Compressor::fast(self.options),
                wants_large_pages: true,
            };
            return self.chosen_pages(dense, choice).map(Some);
        }
        let pages = match self.options.page_rows {
            Some(rows) => coded.pages(rows, 1, rows),
            None if self.is_key && self.options.effort == Effort::Default => {
                coded.pages(KEY_PAGE_ROWS, 1, i32::MAX as usize)
            }
            None => coded.pages(self.page_rows, MIN_PAGE_RUNS, i32::MAX as usize),
        };
        let compressor = Compressor::untried(self.options);
        let data = pages.par_iter().map(|runs| {
            let (rows, nulls) = runs.iter().fold((0, 0), |(rows, nulls), run| {
                (rows + run.1, nulls + run.1 * u32::from(run.0 == NULL))
            });
            let mut raw = self.start_page(match nulls {
                0 => vec![(1, rows)],
                _ => bits::joined(runs.iter().map(|run| (u32::from(run.0 != NULL), run.1))),
            });
            coded.encode(runs, &mut raw);
            let extremes =
                dictionary::extremes(&coded.entries, runs.iter().map(|run| run.0), cells.kind);
            self.page(
                &raw,
                (Encoding::Dictionary, compressor),
                rows as usize,
                nulls as usize,
                extremes,
            )
        });
        let (dictionary, data) = rayon::join(
            || self.dictionary_page(&coded.entries),
            || data.collect::<Result<_>>(),
        );
        let runs = coded.runs.iter().filter(|run| run.0 != NULL);
        let each = runs.map(|&(code, length)| {
            V::string_bytes(&[coded.entries[code as usize]]) * length as usize
        });
        Ok(Some(ChunkPages {
            string_bytes: each.sum(),
            dictionary: Some(dictionary?),
            data: data?,
            values: coded.entries,
        }))
    }

    fn most_page_bytes(&self) -> usize {
        match self.options.effort {
            Effort::Default => MAX_PAGE_BYTES,
            Effort::Smallest => MAX_ARCHIVE_PAGE_BYTES,
        }
    }

    pub(super) fn dense_pages<V: FlatValue>(&self, dense: Dense<V>) -> Result<ChunkPages<V>> {
        // Polars 1.28 to 1.36 fail to filter delta-encoded pages, where a chunk has nulls and more
        // than one page.
        let has_one_page = dense.rows() <= self.page_rows
            && V::string_bytes(&dense.values) <= self.most_page_bytes();
        let allows_deltas = dense.values.len() == dense.rows()
            || has_one_page
            || self.options.effort == Effort::Smallest;
        let choice = choose(&dense.values, allows_deltas, self)?;
        self.chosen_pages(dense, choice)
    }

    fn chosen_pages<V: FlatValue>(
        &self,
        dense: Dense<V>,
        choice: Choice<V>,
    ) -> Result<ChunkPages<V>> {
        let kind = self.column.flat().kind;
        let (encoding, compressor, is_large, coded) = match choice {
            Choice::Dictionary(coded, compressor) => (
                Encoding::Dictionary,
                compressor,
                // A reader needs the whole dictionary for any row, so beside a large one it
                // gains little by skipping codes.
                2 * V::string_bytes(&coded.entries) >= coded.codes.len(),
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
            self.most_page_bytes()
        };
        let page_rows = self.options.page_rows.unwrap_or(page_rows);
        let pages = match coded
            .is_none()
            .then(|| self.mixed_float_pages(&dense))
            .transpose()?
            .flatten()
        {
            Some(mixed) => mixed,
            None => self.cut(&dense, page_rows, most_bytes, encoding),
        };
        let data = pages.into_par_iter().map(
            |PagePlan {
                 rows,
                 values,
                 encoding,
             }| {
                let (mut raw, nulls) = (
                    self.start_page(dense.levels(&rows)),
                    rows.len() - values.len(),
                );
                let extremes = if let Some(coded) = &coded {
                    coded.encode(&coded.codes[values.clone()], &mut raw);
                    coded.extremes(&coded.codes[values], kind)
                } else {
                    V::encode_with_extremes(&dense.values[values], encoding, kind, &mut raw)
                };
                self.page(&raw, (encoding, compressor), rows.len(), nulls, extremes)
            },
        );
        let dictionary = || {
            coded
                .as_ref()
                .map(|coded| self.dictionary_page(&coded.entries))
                .transpose()
        };
        let (dictionary, data) = rayon::join(dictionary, || data.collect::<Result<_>>());
        Ok(ChunkPages {
            string_bytes: V::string_bytes(&dense.values),
            dictionary: dictionary?,
            data: data?,
            values: coded.map_or(dense.values, |coded| coded.entries),
        })
    }

    pub(super) fn dictionary_page<V: FlatValue>(&self, entries: &[V]) -> Result<StoredPage> {
        let kind = self.column.flat().kind;
        let text_bytes = V::string_bytes(entries);
        let compressor = match text_bytes + size_of::<u64>() * entries.len() {
            ..MIN_TUNED_BYTES => Compressor::untried(self.options),
            _ => EncodingTrial::of_values(entries, Encoding::Plain, kind, Extent::Stretches)
                .compressor(self)?,
        };
        let piece = |entries: &[V]| {
            let mut raw = RawPage::default();
            V::encode(entries, Encoding::Plain, kind, &mut raw);
            compressor.page(&raw, entries.len(), None, self.job)
        };
        // zstd's frames may follow each other, so threads share a large dictionary as they do pages.
        let pieces = text_bytes / MAX_PAGE_BYTES;
        if pieces < 2 || Compressor::fast(self.options) != Compressor::ZstdFast {
            return piece(entries);
        }
        let pieces = entries.par_chunks(entries.len().div_ceil(pieces));
        let pieces: Vec<_> = (pieces.with_max_len(1).map(piece)).collect::<Result<_>>()?;
        Ok(StoredPage {
            raw_bytes: pieces.iter().map(|piece| piece.raw_bytes).sum(),
            bytes: pieces.into_iter().flat_map(|piece| piece.bytes).collect(),
            count: entries.len(),
            encoding: None,
        })
    }

    /// A data page of a nullable column starts with its definition levels.
    fn start_page(&self, levels: Vec<(u32, u32)>) -> RawPage {
        let mut raw = RawPage::default();
        if self.leaves[0].max_def_level() > 0 {
            raw.levels(|out| bits::hybrid(levels.into_iter(), 1, 32, out));
        }
        raw
    }

    fn page<V>(
        &self,
        raw: &RawPage,
        (encoding, compressor): (Encoding, Compressor),
        rows: usize,
        nulls: usize,
        extremes: Option<(V, V)>,
    ) -> Result<DataPage<V>> {
        if nulls > 0 && self.leaves[0].max_def_level() == 0 {
            return Err(unexpected_null());
        }
        let encoding = parquet_encoding(encoding, self.column.flat().kind == ValueOrder::Bytes);
        Ok(DataPage {
            stored: compressor.page(raw, rows, Some(encoding), self.job)?,
            rows,
            nulls,
            extremes,
        })
    }
}

pub(super) fn unexpected_null() -> Error {
    Error::Data("it is declared not nullable and holds nulls; declare it nullable".into())
}

pub(super) fn parquet_encoding(encoding: Encoding, is_bytes: bool) -> basic::Encoding {
    match encoding {
        Encoding::Plain => basic::Encoding::PLAIN,
        Encoding::Dictionary => basic::Encoding::RLE_DICTIONARY,
        Encoding::Delta if is_bytes => basic::Encoding::DELTA_BYTE_ARRAY,
        Encoding::Delta | Encoding::DeltaBytes => basic::Encoding::DELTA_BINARY_PACKED,
        Encoding::DeltaLength => basic::Encoding::DELTA_LENGTH_BYTE_ARRAY,
        Encoding::ByteStreamSplit => basic::Encoding::BYTE_STREAM_SPLIT,
    }
}
