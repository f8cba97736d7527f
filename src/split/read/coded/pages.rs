//! Walks the pages of a flat column chunk, over its chosen rows and their nulls.

use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use arrow::util::bit_iterator::BitSliceIterator;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};

use super::hybrid::{CodeRun, Hybrid, cut_short};
use crate::core::job::catch_decoder_panic;
use crate::split::read::chunk::ChosenRows;
use crate::split::read::rows::{RowRanges, Tally, wrong_row_count};
use crate::{Error, Result};

/// The values of the rows that are not null, in the page at hand.
pub trait PageValues: Default {
    fn load_dictionary(&mut self, page: Bytes, count: usize) -> Result<()>;
    fn load_page(&mut self, encoding: Encoding, page: Bytes) -> Result<()>;
    fn skip(&mut self, count: usize) -> Result<()>;
    /// At least so many of the next values are equal.
    fn equal_ahead(&self) -> usize {
        0
    }
}

/// Receives the decoded rows. `count` is never 0.
pub trait RowSink<V> {
    fn nulls(&mut self, count: usize);
    fn values(&mut self, from: &mut V, count: usize) -> Result<()>;
}

pub fn unexpected_encoding() -> Error {
    Error::Data("a page is not encoded as the footer says".into())
}

pub struct PageWalker<V> {
    pages: Box<dyn PageReader>,
    pub values: V,
    /// Which of the page's rows are not null, if it may hold nulls.
    levels: Option<Hybrid>,
    is_optional: bool,
    page_rows_left: usize,
    rows: RowRanges,
    /// How many chosen rows are still to be read.
    pub rows_left: usize,
    /// The selector at hand, and how many of its rows are done.
    position: (usize, usize),
}

impl<V: PageValues> PageWalker<V> {
    /// `source` has one column.
    pub fn new(source: &ChosenRows) -> Result<Self> {
        let (&leaf, chunk) = (source.chunks.first_key_value()).expect("a flat column has a leaf");
        let is_optional = source.group.column(leaf).column_descr().max_def_level() > 0;
        Ok(Self {
            pages: match source.is_parallel {
                true => chunk.shared_page_reader(source.rows)?,
                false => chunk.page_reader(!source.rows.is_all())?,
            },
            values: V::default(),
            levels: None,
            is_optional,
            page_rows_left: 0,
            rows: source.rows.clone(),
            rows_left: source.rows.count(),
            position: (0, 0),
        })
    }

    /// Gives `sink` the next chosen rows, at most `most`.
    pub fn read(&mut self, most: usize, sink: &mut impl RowSink<V>) -> Result<()> {
        let mut rows = most.min(self.rows_left);
        self.rows_left -= rows;
        while rows > 0 {
            if self.levels.is_none() && self.position.1 == 0 {
                rows -= self.read_selectors(rows, sink)?;
            }
            let (number, done) = self.position;
            let selector = *self
                .rows
                .selectors()
                .get(number)
                .ok_or_else(wrong_row_count)?;
            let mut count = selector.row_count - done;
            if let equal = self.equal_ahead()
                && equal > count
                && count <= rows
            {
                rows -= self.read_equal(equal, rows, sink)?;
                continue;
            }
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

    /// Goes through the whole selectors that a page without nulls has yet, as a time range has one
    /// in every series. It stops before a long run. Returns how many rows it read: fewer than `most`.
    #[inline(always)]
    fn read_selectors(&mut self, most: usize, sink: &mut impl RowSink<V>) -> Result<usize> {
        const LONG_RUN_SELECTORS: usize = 4;
        let (mut chosen, mut left, mut number) = (0, self.page_rows_left, self.position.0);
        for selector in &self.rows.selectors()[number..] {
            let count = selector.row_count;
            if count == 0 || count > left {
                break;
            }
            if selector.skip {
                if self.values.equal_ahead() / LONG_RUN_SELECTORS > count {
                    break;
                }
                self.values.skip(count)?;
            } else if chosen + count < most {
                sink.values(&mut self.values, count)?;
                chosen += count;
            } else {
                break;
            }
            (left, number) = (left - count, number + 1);
        }
        (self.page_rows_left, self.position.0) = (left, number);
        Ok(chosen)
    }

    /// At least so many of the page's next rows are equal.
    #[inline(always)]
    fn equal_ahead(&self) -> usize {
        let rows = match self.levels.as_ref().map(Hybrid::run) {
            None => self.values.equal_ahead(),
            Some(None) => 0,
            Some(Some((0, nulls))) => nulls,
            Some(Some((_, valid))) => valid.min(self.values.equal_ahead()),
        };
        rows.min(self.page_rows_left)
    }

    /// Among `equal` rows it does not matter which are chosen, so all the selectors that end within
    /// them take one step. The one at hand must end within them, and within `most`. Returns how many
    /// rows it read, which is at most `most`.
    #[inline(always)]
    fn read_equal(
        &mut self,
        equal: usize,
        most: usize,
        sink: &mut impl RowSink<V>,
    ) -> Result<usize> {
        let (number, done) = self.position;
        let here = self.rows.tallies()[number].after(done, self.rows.selectors()[number].skip);
        let ends = &self.rows.tallies()[number + 1..];
        let fits = |end: &Tally| end.rows - here.rows <= equal && end.chosen - here.chosen <= most;
        // Most runs are short, so the search widens from here.
        let mut reach = 1;
        while ends.get(reach).is_some_and(fits) {
            reach *= 2;
        }
        let further = ends[reach / 2 + 1..reach.min(ends.len())].partition_point(fits);
        let last = reach / 2 + further;
        let (passed, chosen) = (ends[last].rows - here.rows, ends[last].chosen - here.chosen);
        self.position = (number + last + 1, 0);
        self.skip_in_page(passed - chosen)?;
        if chosen > 0 {
            self.read_in_page(chosen, sink)?;
        }
        Ok(chosen)
    }

    /// Fails if rows follow the last one read.
    fn check_end(&mut self) -> Result<()> {
        while self.page_rows_left == 0 {
            if catch_decoder_panic(|| self.pages.peek_next_page())?.is_none() {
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
        let header =
            catch_decoder_panic(|| self.pages.peek_next_page())?.ok_or_else(wrong_row_count)?;
        let stated = header.num_rows.or(header.num_levels);
        if let Some(rows) = stated.filter(|&rows| !header.is_dict && rows <= unwanted) {
            catch_decoder_panic(|| self.pages.skip_next_page())?;
            return Ok(rows);
        }
        let page =
            catch_decoder_panic(|| self.pages.get_next_page())?.ok_or_else(wrong_row_count)?;
        let (mut bytes, count) = (page.buffer().clone(), page.num_values() as usize);
        let level_bytes = match page {
            Page::DictionaryPage { .. } => {
                return self.values.load_dictionary(bytes, count).map(|()| 0);
            }
            _ if stated != Some(count) => return Err(wrong_row_count()),
            Page::DataPage { .. } if !self.is_optional => 0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => {
                let length = take(&mut bytes, 4)?;
                u32::from_le_bytes([length[0], length[1], length[2], length[3]])
            }
            Page::DataPageV2 {
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } => {
                take(&mut bytes, rep_levels_byte_len)?;
                def_levels_byte_len
            }
            _ => return Err(unexpected_encoding()),
        };
        let levels = Hybrid::new(take(&mut bytes, level_bytes)?, 1)?;
        let first = (self.is_optional && count > 0).then(|| levels.clone().next(count));
        self.levels = match first.transpose()? {
            Some(CodeRun::Run { value: 1, length }) if length == count => None,
            first => first.map(|_| levels),
        };
        self.values.load_page(page.encoding(), bytes)?;
        self.page_rows_left = count;
        Ok(0)
    }

    #[inline(always)]
    fn skip_in_page(&mut self, mut rows: usize) -> Result<()> {
        self.page_rows_left -= rows;
        let Some(levels) = &mut self.levels else {
            return self.values.skip(rows);
        };
        let mut valid = 0;
        while rows > 0 {
            rows -= match levels.next(rows)? {
                CodeRun::Run { value, length } => {
                    valid += if value == 0 { 0 } else { length };
                    length
                }
                CodeRun::Packed { bit, length } => {
                    valid += UnalignedBitChunk::new(levels.bytes(), bit, length).count_ones();
                    length
                }
            };
        }
        self.values.skip(valid)
    }

    #[inline(always)]
    fn read_in_page(&mut self, mut rows: usize, sink: &mut impl RowSink<V>) -> Result<()> {
        self.page_rows_left -= rows;
        let values = &mut self.values;
        let Some(levels) = &mut self.levels else {
            return sink.values(values, rows);
        };
        while rows > 0 {
            let piece = levels.next(rows)?;
            match piece {
                CodeRun::Run { value: 0, length } => sink.nulls(length),
                CodeRun::Run { length, .. } => sink.values(values, length)?,
                CodeRun::Packed { bit, length } => {
                    let mut done = 0;
                    for (start, end) in BitSliceIterator::new(levels.bytes(), bit, length) {
                        if start > done {
                            sink.nulls(start - done);
                        }
                        sink.values(values, end - start)?;
                        done = end;
                    }
                    if length > done {
                        sink.nulls(length - done);
                    }
                }
            }
            let (CodeRun::Run { length, .. } | CodeRun::Packed { length, .. }) = piece;
            rows -= length;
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
