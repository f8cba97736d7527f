//! A code for each distinct value of a column.

use std::ops::Range;

use foldhash::HashMap;
use hashbrown::HashTable;

use super::cells::{Cells, same_bytes};
use super::column::Column;
use crate::{Job, Result};

/// The code of a null.
pub const NULL: u32 = u32::MAX;
const UNKNOWN: u32 = NULL - 1;

/// A code for the value of each of some rows, such as the first rows of all series.
#[derive(Default)]
pub struct Coded {
    /// One for each of those rows.
    pub codes: Vec<u32>,
    /// For each code, the first row that has its value. They ascend.
    pub rows: Vec<u32>,
}

impl Coded {
    /// Codes every row of a column.
    pub fn of_rows(column: &Column, job: &Job) -> Result<Self> {
        let (mut coder, mut codes) = (Coder::new(column), vec![NULL; column.chunking.rows()]);
        for chunk in 0..column.chunks.len() {
            job.check()?;
            let rows = column.chunking.range(chunk);
            coder.code_rows(chunk, Some(0..rows.len()), &mut codes[rows], 1);
        }
        Ok(Self {
            codes,
            rows: coder.rows,
        })
    }
}

/// Gives equal values equal codes, counting from 0.
pub(super) struct Coder<'a> {
    column: &'a Column,
    /// Values of up to 15 bytes stand in the table itself, so a look-up touches nothing else.
    short: HashMap<(u64, u64), u32>,
    long: HashMap<&'a [u8], u32>,
    last_long: (&'a [u8], u32),
    /// A map's hash and code.
    maps: HashTable<(u64, u32)>,
    /// The Arrow dictionary met last, and the codes of its entries as far as they are known.
    entries: Option<(&'a Cells, Vec<u32>)>,
    /// For each code, the first row that has its value.
    pub rows: Vec<u32>,
}

impl<'a> Coder<'a> {
    pub fn new(column: &'a Column) -> Self {
        Self {
            column,
            short: HashMap::default(),
            long: HashMap::default(),
            last_long: (&[], NULL),
            maps: HashTable::new(),
            entries: None,
            rows: Vec::new(),
        }
    }

    /// Codes the rows of `chunk` in `stretches`, into every `stride`th of `codes`. Those of nulls
    /// are left as they are.
    pub fn code_rows(
        &mut self,
        chunk: usize,
        stretches: impl IntoIterator<Item = Range<usize>>,
        codes: &mut [u32],
        stride: usize,
    ) {
        let cells = &self.column.chunks[chunk];
        let first_row = self.column.chunking.range(chunk).start;
        let mut known = cells.dictionary().map(|dictionary| {
            let last = self
                .entries
                .take()
                .filter(|(last, _)| std::ptr::eq(*last, dictionary));
            last.unwrap_or_else(|| (dictionary, vec![UNKNOWN; dictionary.num_rows()]))
        });
        let mut done = 0;
        for rows in stretches {
            let (start, count) = (rows.start, rows.len());
            let mut put = |offset: usize, code| codes[(done + offset - start) * stride] = code;
            if let Some((_, known)) = &mut known {
                for (offset, key) in rows.filter_map(|offset| Some((offset, cells.key(offset)?))) {
                    if known[key] == UNKNOWN {
                        known[key] = self.code_of_row((first_row + offset) as u32);
                    }
                    put(offset, known[key]);
                }
            } else if cells.is_map() {
                rows.for_each(|offset| put(offset, self.code_of_row((first_row + offset) as u32)));
            } else {
                cells.for_each(
                    rows,
                    #[inline(always)]
                    |offset, value| put(offset, self.code(value, (first_row + offset) as u32)),
                );
            }
            done += count;
        }
        self.entries = known;
    }

    /// The code of any one row.
    #[inline(never)]
    pub fn code_of_row(&mut self, row: u32) -> u32 {
        let Self {
            column, maps, rows, ..
        } = self;
        let (chunk, offset) = column.chunking.locate(row);
        let cells = &column.chunks[chunk];
        if !cells.is_map() {
            return cells
                .get(offset)
                .map_or(NULL, |value| self.code(value, row));
        }
        let mixed = cells.hash(offset);
        let is_same = |&(other, code): &(u64, u32)| {
            let (chunk, first) = column.chunking.locate(rows[code as usize]);
            other == mixed && cells.same(offset, &column.chunks[chunk], first)
        };
        let entry = maps.entry(mixed.rotate_left(32), is_same, |entry| {
            entry.0.rotate_left(32)
        });
        entry.or_insert_with(|| (mixed, push(rows, row))).get().1
    }

    #[inline(always)]
    fn code(&mut self, value: &'a [u8], row: u32) -> u32 {
        if let Some(key) = short_key(value) {
            return match self.short.get(&key) {
                Some(&code) => code,
                None => *self.short.entry(key).or_insert(push(&mut self.rows, row)),
            };
        }
        if !same_bytes(self.last_long.0, value) {
            self.last_long = (
                value,
                *self
                    .long
                    .entry(value)
                    .or_insert_with(|| push(&mut self.rows, row)),
            );
        }
        self.last_long.1
    }
}

fn push(rows: &mut Vec<u32>, row: u32) -> u32 {
    rows.push(row);
    rows.len() as u32 - 1
}

/// Two words that differ for any two values of up to 15 bytes: their two ends, which may overlap,
/// and their length in the top byte.
#[inline(always)]
fn short_key(value: &[u8]) -> Option<(u64, u64)> {
    let length = (value.len() as u64) << 56;
    Some(match value.len() {
        16.. => return None,
        8.. => (
            u64::from_le_bytes(*value.first_chunk()?),
            u64::from_le_bytes(*value.last_chunk()?) >> 8 | length,
        ),
        4.. => (
            u32::from_le_bytes(*value.first_chunk()?).into(),
            u64::from(u32::from_le_bytes(*value.last_chunk()?)) | length,
        ),
        1.. => (
            u32::from_le_bytes([value[0], value[value.len() / 2], value[value.len() - 1], 0])
                .into(),
            length,
        ),
        0 => (0, 0),
    })
}
