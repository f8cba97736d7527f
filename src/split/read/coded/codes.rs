//! The dictionary codes of chosen rows of a column chunk.

use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use arrow::util::bit_iterator::BitSliceIterator;
use bytes::Bytes;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};

use super::entries::Entries;
use super::hybrid::{Hybrid, Piece, cut_short};
use crate::split::read::decoder::{Source, wrong_row_count};
use crate::split::read::rows::Rows;
use crate::{Error, Result};

/// Packed codes are unpacked this many at a time, within the fastest cache.
const UNPACKED_CODES: usize = 1024;

/// Where codes go. Each is less than the number of entries.
pub trait Sink<E> {
    /// `length` rows with one code, or null.
    fn run(&mut self, code: Option<u32>, length: usize, entries: &E);
    /// A row for each code.
    fn each(&mut self, codes: &[u32], entries: &E);
}

pub struct Codes<E> {
    pages: Box<dyn PageReader>,
    pub entries: E,
    /// Which of the page's rows are not null, if the column can hold nulls.
    levels: Option<Hybrid>,
    codes: Hybrid,
    page_rows_left: usize,
    rows: Rows,
    /// How many chosen rows are still to be read.
    pub rows_left: usize,
    /// The selector at hand, and how many of its rows are done.
    position: (usize, usize),
    unpacked: Vec<u32>,
}

impl<E: Entries> Codes<E> {
    /// `source` has one column.
    pub fn new(source: &Source) -> Result<Self> {
        let (&leaf, chunk) = (source.chunks.first_key_value()).expect("a flat column has a leaf");
        let is_optional = source.group.column(leaf).column_descr().max_def_level() > 0;
        Ok(Self {
            pages: chunk.page_reader(!source.rows.is_all())?,
            entries: E::default(),
            levels: is_optional.then(Hybrid::default),
            codes: Hybrid::default(),
            page_rows_left: 0,
            rows: source.rows.clone(),
            rows_left: source.rows.count(),
            position: (0, 0),
            unpacked: Vec::new(),
        })
    }

    /// Gives `sink` the next chosen rows, at most `most`.
    pub fn read(&mut self, most: usize, sink: &mut impl Sink<E>) -> Result<()> {
        let mut rows = most.min(self.rows_left);
        self.rows_left -= rows;
        while rows > 0 {
            let (number, done) = self.position;
            let selector = *self
                .rows
                .selectors()
                .get(number)
                .ok_or_else(wrong_row_count)?;
            let mut count = selector.row_count - done;
            if self.page_rows_left == 0 && count > 0 {
                count = self.turn_page(if selector.skip { count } else { 0 })?;
            } else if selector.skip {
                count = count.min(self.page_rows_left);
                self.skip_in_page(count)?;
            } else {
                count = count.min(self.page_rows_left).min(rows);
                self.read_in_page(count, sink)?;
                rows -= count;
            }
            self.position = match done + count == selector.row_count {
                true => (number + 1, 0),
                false => (number, done + count),
            };
        }
        match self.rows_left == 0 && self.rows.is_all() {
            true => self.check_end(),
            false => Ok(()),
        }
    }

    /// Fails if rows follow the last one read.
    fn check_end(&mut self) -> Result<()> {
        while self.page_rows_left == 0 {
            if self.pages.peek_next_page()?.is_none() {
                return Ok(());
            }
            self.turn_page(0)?;
        }
        Err(wrong_row_count())
    }

    /// Loads the next page, or passes over it if all its rows are among the `unwanted`. Returns
    /// how many rows it passed over.
    #[inline(never)]
    fn turn_page(&mut self, unwanted: usize) -> Result<usize> {
        let header = self.pages.peek_next_page()?.ok_or_else(wrong_row_count)?;
        let stated = header.num_rows.or(header.num_levels);
        if let Some(rows) = stated.filter(|&rows| !header.is_dict && rows <= unwanted) {
            self.pages.skip_next_page()?;
            return Ok(rows);
        }
        let page = self.pages.get_next_page()?.ok_or_else(wrong_row_count)?;
        let (mut bytes, count) = (page.buffer().clone(), page.num_values() as usize);
        let is_coded = matches!(
            page.encoding(),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
        );
        let level_bytes = match page {
            Page::DictionaryPage { .. } if self.entries.len() == 0 => {
                self.entries = E::new(bytes, count)?;
                return Ok(0);
            }
            _ if stated != Some(count) => return Err(wrong_row_count()),
            Page::DataPage { .. } if is_coded && self.levels.is_none() => 0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } if is_coded => {
                let length = take(&mut bytes, 4)?;
                u32::from_le_bytes([length[0], length[1], length[2], length[3]])
            }
            Page::DataPageV2 {
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } if is_coded => {
                take(&mut bytes, rep_levels_byte_len)?;
                def_levels_byte_len
            }
            _ => {
                return Err(Error::Data(
                    "a page is not encoded as the footer says".into(),
                ));
            }
        };
        let levels = Hybrid::new(take(&mut bytes, level_bytes)?, 1)?;
        self.levels = self.levels.is_some().then_some(levels);
        // A page of nulls may end with its levels.
        let width = take(&mut bytes, 1).map_or(0, |width| width[0]);
        (self.codes, self.page_rows_left) = (Hybrid::new(bytes, width)?, count);
        Ok(0)
    }

    #[inline(always)]
    fn skip_in_page(&mut self, mut rows: usize) -> Result<()> {
        self.page_rows_left -= rows;
        let Some(levels) = &mut self.levels else {
            return self.codes.skip(rows);
        };
        let mut valid = 0;
        while rows > 0 {
            rows -= match levels.next(rows)? {
                Piece::Run { value, length } => {
                    valid += if value == 0 { 0 } else { length };
                    length
                }
                Piece::Packed { bit, length } => {
                    valid += UnalignedBitChunk::new(levels.bytes(), bit, length).count_ones();
                    length
                }
            };
        }
        self.codes.skip(valid)
    }

    #[inline(always)]
    fn read_in_page(&mut self, mut rows: usize, sink: &mut impl Sink<E>) -> Result<()> {
        self.page_rows_left -= rows;
        let mut values = Values {
            codes: &mut self.codes,
            entries: &self.entries,
            unpacked: &mut self.unpacked,
        };
        let Some(levels) = &mut self.levels else {
            return values.read(rows, sink);
        };
        while rows > 0 {
            let piece = levels.next(rows)?;
            match piece {
                Piece::Run { value: 0, length } => sink.run(None, length, values.entries),
                Piece::Run { length, .. } => values.read(length, sink)?,
                Piece::Packed { bit, length } => {
                    let mut done = 0;
                    for (start, end) in BitSliceIterator::new(levels.bytes(), bit, length) {
                        sink.run(None, start - done, values.entries);
                        values.read(end - start, sink)?;
                        done = end;
                    }
                    sink.run(None, length - done, values.entries);
                }
            }
            let (Piece::Run { length, .. } | Piece::Packed { length, .. }) = piece;
            rows -= length;
        }
        Ok(())
    }
}

/// The codes of the rows that are not null.
struct Values<'a, E> {
    codes: &'a mut Hybrid,
    entries: &'a E,
    unpacked: &'a mut Vec<u32>,
}

impl<E: Entries> Values<'_, E> {
    #[inline(always)]
    fn read(&mut self, mut count: usize, sink: &mut impl Sink<E>) -> Result<()> {
        let check = |code: u32| match (code as usize) < self.entries.len() {
            true => Ok(code),
            false => Err(Error::Data(
                "a page has a code beyond its dictionary".into(),
            )),
        };
        while count > 0 {
            match self.codes.next(count)? {
                Piece::Run { value, length } => {
                    sink.run(Some(check(value)?), length, self.entries);
                    count -= length;
                }
                Piece::Packed { mut bit, length } => {
                    for done in (0..length).step_by(UNPACKED_CODES) {
                        self.unpacked.resize((length - done).min(UNPACKED_CODES), 0);
                        bit = self.codes.unpack(bit, self.unpacked);
                        check(self.unpacked.iter().fold(0, |most, &code| most.max(code)))?;
                        sink.each(self.unpacked, self.entries);
                    }
                    count -= length;
                }
            }
        }
        Ok(())
    }
}

fn take(bytes: &mut Bytes, length: u32) -> Result<Bytes> {
    match length as usize <= bytes.len() {
        true => Ok(bytes.split_to(length as usize)),
        false => Err(cut_short()),
    }
}
