//! A code for each distinct value of a column.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use multiversion::multiversion;

use super::bytes::{prefetch_all, word};
use super::cells::Cells;
use super::column::Column;
use super::short::{SHORT_BYTES, ShortValues};
use crate::{Job, Result};

/// The code of a null.
pub const NULL: u32 = u32::MAX;
const UNKNOWN: u32 = NULL - 1;
const STEP_ROWS: usize = 4096;
/// Long values are loaded this far ahead, since the CPU stops doing so at each page of memory.
const AHEAD_BYTES: usize = 4096;

/// All coders hash alike, so that one can take over another's hashes.
static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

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
        let mut room = CodingRoom::default();
        for chunk in 0..column.chunks.len() {
            let steps = codes[column.chunking.range(chunk)].chunks_mut(STEP_ROWS);
            for (codes, start) in steps.zip((0..).step_by(STEP_ROWS)) {
                job.check()?;
                let offsets: Vec<u32> = (start..start + codes.len() as u32).collect();
                match coder.code_rows(chunk, &offsets, &mut room) {
                    (found, None) => codes.copy_from_slice(found),
                    (found, Some(positions)) => (positions.iter().zip(found))
                        .for_each(|(at, code)| codes[*at as usize] = *code),
                }
            }
        }
        Ok(Self {
            codes,
            rows: coder.rows,
        })
    }
}

/// What the coders of a table's columns use in turn.
#[derive(Default)]
pub(super) struct CodingRoom {
    positions: Vec<u32>,
    offsets: Vec<u32>,
    codes: Vec<u32>,
}

/// Gives equal values equal codes, counting from 0.
pub(super) struct Coder<'a> {
    column: &'a Column,
    short: ShortValues,
    /// A long value's hash, bytes and code.
    long: HashTable<(u64, &'a [u8], u32)>,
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
            short: ShortValues::new(),
            long: HashTable::new(),
            last_long: (&[], NULL),
            maps: HashTable::new(),
            entries: None,
            rows: Vec::new(),
        }
    }

    /// Codes the rows at the ascending `offsets` of `chunk`. It may leave out nulls, and then also
    /// gives the position among `offsets` that each code is for.
    pub fn code_rows<'r>(
        &mut self,
        chunk: usize,
        offsets: &[u32],
        room: &'r mut CodingRoom,
    ) -> (&'r [u32], Option<&'r [u32]>) {
        let (cells, mut positions) = (&self.column.chunks[chunk], None);
        if !cells.is_map() {
            positions = cells.present(offsets, &mut room.positions);
        }
        let offsets = match positions {
            Some(positions) => {
                room.offsets.clear();
                (room.offsets).extend(positions.iter().map(|&at| offsets[at as usize]));
                &room.offsets[..]
            }
            None => offsets,
        };
        room.codes.resize(room.codes.len().max(offsets.len()), NULL);
        let codes = &mut room.codes[..offsets.len()];
        self.code_present(chunk, offsets, codes);
        (codes, positions)
    }

    /// Sets `codes` for the rows at `offsets`, which are not null unless they are maps.
    fn code_present(&mut self, chunk: usize, offsets: &[u32], codes: &mut [u32]) {
        let cells = &self.column.chunks[chunk];
        let first_row = self.column.chunking.range(chunk).start as u32;
        if let Some(dictionary) = cells.dictionary() {
            let last = self.entries.take();
            let mut known = match last.filter(|(last, _)| std::ptr::eq(*last, dictionary)) {
                Some((_, known)) => known,
                None => vec![UNKNOWN; dictionary.num_rows()],
            };
            let (keys, width) = cells.first_buffer();
            for (code, &offset) in codes.iter_mut().zip(offsets) {
                let known = &mut known[word(keys, width, offset as usize) as usize];
                if *known == UNKNOWN {
                    *known = self.code_of_row(first_row + offset);
                }
                *code = *known;
            }
            return self.entries = Some((dictionary, known));
        }
        // Many attributes of a resource have but one value, which is quicker to confirm than to find.
        if let [only] = self.rows[..]
            && (self.column.get(only)).is_some_and(|value| cells.all_are(offsets, value))
        {
            return codes.fill(0);
        }
        let mut done = 0;
        while done < offsets.len() {
            let (rows, out) = (&offsets[done..], &mut codes[done..]);
            done += match self.short.words() {
                2 => find_short::<2>(&self.short, cells, rows, out),
                4 => find_short::<4>(&self.short, cells, rows, out),
                _ => find_short::<8>(&self.short, cells, rows, out),
            };
            // What is left starts with a long value, a new one or one at the end of its buffer.
            let (start, mut left) = (done, offsets[done..].iter());
            done += cells.map_while(&offsets[done..], &mut codes[done..], |buffer, length| {
                let row = first_row + left.next().filter(|_| length > SHORT_BYTES)?;
                Some(self.code_long(buffer, length, row))
            });
            if done == start && done < offsets.len() {
                codes[done] = self.code_of_row(first_row + offsets[done]);
                done += 1;
            }
        }
    }

    /// The code of any one row.
    #[inline(never)]
    fn code_of_row(&mut self, row: u32) -> u32 {
        let Self {
            column, maps, rows, ..
        } = self;
        let (chunk, offset) = column.chunking.locate(row);
        let cells = &column.chunks[chunk];
        if !cells.is_map() {
            return match cells.get(offset) {
                None => NULL,
                Some(value) if value.len() > SHORT_BYTES => self.code_long(value, value.len(), row),
                Some(value) => {
                    let code = self.short.find_or_add(value, rows.len() as u32);
                    self.note(code, row)
                }
            };
        }
        let mixed = cells.hash(offset);
        let is_same = |&(other, code): &(u64, u32)| {
            let (chunk, first) = column.chunking.locate(rows[code as usize]);
            other == mixed && cells.same(offset, &column.chunks[chunk], first)
        };
        let entry = maps.entry(mixed.rotate_left(32), is_same, |entry| {
            entry.0.rotate_left(32)
        });
        let code = entry.or_insert((mixed, rows.len() as u32)).get().1;
        self.note(code, row)
    }

    /// The code of the first `length` bytes of `buffer`, which are the value of `row`.
    fn code_long(&mut self, buffer: &'a [u8], length: usize, row: u32) -> u32 {
        let value = &buffer[..length];
        if length < AHEAD_BYTES {
            prefetch_all((buffer.get(AHEAD_BYTES..AHEAD_BYTES + length)).unwrap_or_default());
        }
        if self.last_long.0 != value {
            self.last_long = (value, self.code_hashed(SEED.hash_one(value), value, row));
        }
        self.last_long.1
    }

    fn code_hashed(&mut self, hash: u64, value: &'a [u8], row: u32) -> u32 {
        let is_same = |entry: &(u64, &[u8], u32)| entry.0 == hash && entry.1 == value;
        let entry = self.long.entry(hash, is_same, |entry| entry.0);
        let code = entry
            .or_insert((hash, value, self.rows.len() as u32))
            .get()
            .2;
        self.note(code, row)
    }

    /// Codes the values that `later` has met in later rows, and gives the code here for each of its.
    pub fn absorb(&mut self, later: &Self) -> Vec<u32> {
        let mut long = vec![
            None;
            if later.long.is_empty() {
                0
            } else {
                later.rows.len()
            }
        ];
        (later.long.iter()).for_each(|entry| long[entry.2 as usize] = Some(entry));
        let codes = later
            .rows
            .iter()
            .enumerate()
            .map(|(code, &row)| match long.get(code) {
                Some(Some((hash, value, _))) => self.code_hashed(*hash, value, row),
                _ => self.code_of_row(row),
            });
        codes.collect()
    }

    /// Keeps the row of a code that is new.
    fn note(&mut self, code: u32, row: u32) -> u32 {
        if code as usize == self.rows.len() {
            self.rows.push(row);
        }
        code
    }
}

/// Sets `out` for `rows` while their values are known, and returns how many those are.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn find_short<const WORDS: usize>(
    short: &ShortValues,
    cells: &Cells,
    rows: &[u32],
    out: &mut [u32],
) -> usize {
    cells.map_while(rows, out, short.finder::<WORDS>())
}
