//! Maps of strings that are constant in each series, at a cost per run.
//!
//! Keys and values are a leaf each. A page has a level of each kind for every entry, and for every
//! row without entries:
//!
//! ```text
//! repetition: 0 where a row starts, else 1
//! definition: 0 for a null map; else, counting on from there, an empty map, then an entry
//! ```
//!
//! A run of rows repeats the codes of one map, which zstd reduces to a single match.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use parquet::basic::Encoding;
use rayon::prelude::*;

use super::bits;
use super::choose::MAX_DICTIONARY_BYTES;
use super::codec::Compressor;
use super::column::ColumnEncoder;
use super::dictionary::{self, CodedRuns, CodedValues};
use super::pages::{ChunkPages, DataPage};
use super::raw::RawPage;
use super::stored::EncodedChunk;
use super::value::FlatValue;
use crate::Result;
use crate::series::Coded;
use crate::series::column::ValueOrder;

/// A page ends with the row that takes it to this many entries.
const MAX_PAGE_ENTRIES: usize = 1 << 20;

/// One of a row group's distinct maps.
struct DistinctMap {
    is_null: bool,
    /// Its place among the keys, or the values, of all those maps.
    entries: Range<usize>,
}

impl ColumnEncoder<'_> {
    /// The keys' chunk and the values'. None where their dictionaries would be too large.
    pub(super) fn map_chunks(&self, per_series: &Coded) -> Result<Option<Vec<EncodedChunk>>> {
        let runs = CodedRuns::new(self.rows, per_series, u64::from);
        let (column, mut texts) = (self.column.flat(), (Vec::new(), Vec::new()));
        let maps = runs.entries.iter().map(|&row| {
            let ((chunk, offset), start) = (column.chunking.locate(row as u32), texts.0.len());
            texts.extend(column.chunks[chunk].entries(offset));
            DistinctMap {
                is_null: column.chunks[chunk].is_null(offset),
                entries: start..texts.0.len(),
            }
        });
        let maps: Vec<DistinctMap> = maps.collect();
        let pages = self.cut_map_pages(&runs.runs, &maps);
        let leaves = [texts.0, texts.1]
            .into_par_iter()
            .zip(self.leaves.par_chunks(1));
        let chunks = leaves.map(|(texts, leaves)| {
            let coded = CodedValues::new(&texts, usize::MAX);
            let coded =
                coded.filter(|it| FlatValue::string_bytes(&it.entries) <= MAX_DICTIONARY_BYTES);
            let leaf = ColumnEncoder { leaves, ..*self };
            coded
                .map(|coded| leaf.map_leaf(coded, &pages, &maps))
                .transpose()
        });
        chunks.collect()
    }

    /// Each page's runs of maps.
    fn cut_map_pages(&self, runs: &[(u32, u32)], maps: &[DistinctMap]) -> Vec<Vec<(u32, u32)>> {
        let (mut pages, mut page, mut rows, mut entries) = (Vec::new(), Vec::new(), 0, 0);
        for &(map, mut length) in runs {
            let each = maps[map as usize].entries.len().max(1);
            while length > 0 {
                let room = (self.page_rows - rows).min((MAX_PAGE_ENTRIES - entries).div_ceil(each));
                let taken = room.min(length as usize);
                page.push((map, taken as u32));
                (rows, entries) = (rows + taken, entries + taken * each);
                length -= taken as u32;
                if rows == self.page_rows || entries >= MAX_PAGE_ENTRIES {
                    pages.push(std::mem::take(&mut page));
                    (rows, entries) = (0, 0);
                }
            }
        }
        pages.extend((rows > 0).then_some(page));
        pages
    }

    fn map_leaf(
        &self,
        coded: CodedValues<&[u8]>,
        pages: &[Vec<(u32, u32)>],
        maps: &[DistinctMap],
    ) -> Result<EncodedChunk> {
        let data = pages.par_iter().map(|runs| {
            let runs = runs
                .iter()
                .map(|&(map, rows)| (&maps[map as usize], rows as usize));
            self.map_page(&coded, &runs.collect::<Vec<_>>())
        });
        let bytes_of = |map: &DistinctMap| -> usize {
            let codes = coded.codes[map.entries.clone()].iter();
            codes.map(|&code| coded.entries[code as usize].len()).sum()
        };
        let map_bytes: Vec<usize> = maps.iter().map(bytes_of).collect();
        let runs = pages.iter().flatten();
        self.chunk(ChunkPages {
            string_bytes: runs
                .map(|&(map, rows)| map_bytes[map as usize] * rows as usize)
                .sum(),
            dictionary: Some(self.dictionary_page(&coded.entries)?),
            data: data.collect::<Result<_>>()?,
            values: coded.entries,
        })
    }

    fn map_page<'a>(
        &self,
        coded: &CodedValues<&'a [u8]>,
        runs: &[(&DistinctMap, usize)],
    ) -> Result<DataPage<&'a [u8]>> {
        let (mut raw, mut repetition) = (RawPage::default(), BooleanBufferBuilder::new(0));
        for (map, rows) in runs {
            let (start, each) = (repetition.len(), map.entries.len().max(1));
            repetition.append_n(rows * each, true);
            (0..*rows).for_each(|row| repetition.set_bit(start + row * each, false));
        }
        raw.levels(|out| bits::packed(repetition.as_slice(), 1, out));

        let (empty, entry) = (
            u32::from(self.field.is_nullable()),
            self.leaves[0].max_def_level() as u32,
        );
        if empty == 0 && runs.iter().any(|(map, _)| map.is_null) {
            return Err(super::pages::unexpected_null());
        }
        let definition = runs.iter().map(|(map, rows)| match map.entries.len() {
            0 => (if map.is_null { 0 } else { empty }, *rows as u32),
            each => (entry, (rows * each) as u32),
        });
        raw.levels(|out| {
            bits::hybrid(
                bits::joined(definition).into_iter(),
                entry.ilog2() + 1,
                8,
                out,
            )
        });

        let codes_of = |map: &DistinctMap| &coded.codes[map.entries.clone()];
        let repeated = runs.iter().map(|(map, rows)| (codes_of(map), *rows));
        coded.encode_repeated(repeated, &mut raw);
        let used: Vec<u32> = runs
            .iter()
            .flat_map(|(map, _)| codes_of(map))
            .copied()
            .collect();
        let without_entries = runs.iter().filter(|(map, _)| map.entries.is_empty());
        let compressor = Compressor::untried(self.options);
        Ok(DataPage {
            stored: compressor.page(
                &raw,
                repetition.len(),
                Some(Encoding::RLE_DICTIONARY),
                self.job,
            )?,
            rows: runs.iter().map(|run| run.1).sum(),
            nulls: without_entries.map(|run| run.1).sum(),
            extremes: dictionary::extremes(&coded.entries, used.into_iter(), ValueOrder::Bytes),
        })
    }
}
