//! Records and cells of separated values. A broken quote is reported, never read past.

use std::borrow::Cow;

use crate::source::columns::MAX_COLUMNS;
use crate::source::text::search::{each_equal, equal, first_marked};

const STEP_BYTES: usize = u64::BITS as usize;

/// A cell without its quotes.
pub struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub quoted: bool,
}

impl Cell<'_> {
    /// The text without the spaces around it.
    #[inline(always)]
    pub fn trimmed(&self) -> &str {
        let is_solid = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        let bytes = self.text.as_bytes();
        if is_solid(bytes.first()) && is_solid(bytes.last()) {
            &self.text
        } else {
            self.text.trim()
        }
    }
}

/// Why a record cannot be split.
pub enum Broken {
    /// The text ends inside a quote.
    Unclosed,
    /// More follows a closing quote in its cell.
    AfterQuote,
    /// There are more cells than a file may have columns.
    TooWide,
}

/// The first `a` or `b` from `at` on, else the length.
#[inline]
fn find(bytes: &[u8], at: usize, a: u8, b: u8) -> usize {
    at + first_marked(&bytes[at..], |word| equal(word, a) | equal(word, b))
}

/// Splits text at an ASCII delimiter.
#[derive(Clone, Copy)]
pub struct Splitter<'a> {
    pub text: &'a str,
    pub delimiter: u8,
    pub is_last: bool,
}

impl<'a> Splitter<'a> {
    /// Fills `cells` with the record at `at`, and returns where the next one starts.
    #[inline(always)]
    pub fn record(&self, at: usize, cells: &mut Vec<Cell<'a>>) -> Result<usize, Broken> {
        cells.clear();
        match self.in_bulk(at, cells) {
            Some(next) => Ok(next),
            None => self.cell_by_cell(at, cells),
        }
    }

    #[inline(never)]
    fn cell_by_cell(&self, mut at: usize, cells: &mut Vec<Cell<'a>>) -> Result<usize, Broken> {
        let bytes = self.text.as_bytes();
        cells.clear();
        while cells.len() <= MAX_COLUMNS {
            let mut first = at;
            while matches!(bytes.get(first), Some(&blank @ (b' ' | b'\t')) if blank != self.delimiter)
            {
                first += 1;
            }
            let (cell, end) = match bytes.get(first) {
                Some(b'"') => match self.quoted(first + 1) {
                    // Many writers of tab-separated text never quote, so a quote may be content.
                    Err(Broken::AfterQuote) if self.delimiter == b'\t' => self.bare(at),
                    Err(_) if self.delimiter == b'\t' && self.is_last => self.bare(at),
                    other => other?,
                },
                _ => self.bare(at),
            };
            cells.push(cell);
            if bytes.get(end) != Some(&self.delimiter) {
                return Ok(bytes.len().min(end + 1));
            }
            at = end + 1;
        }
        Err(Broken::TooWide)
    }

    /// [`Self::record`] for one that ends with a line break, and has quotes only around whole cells.
    #[inline(always)]
    fn in_bulk(&self, at: usize, cells: &mut Vec<Cell<'a>>) -> Option<usize> {
        let rest = &self.text[at..];
        let (mut start, mut quotes, mut around_cells, mut carried) = (0, 0, 0, 0);
        let steps = (0..MAX_COLUMNS - STEP_BYTES).step_by(STEP_BYTES);
        for (first, bytes) in steps.zip(rest.as_bytes().chunks(STEP_BYTES)) {
            let (marks, mut breaks) = (each_equal(bytes, b'"'), each_equal(bytes, b'\n'));
            let mut ends = each_equal(bytes, self.delimiter) | breaks;
            let up_to_first = |bits: u64| bits ^ bits.wrapping_sub(1);
            if marks | carried != 0 {
                // Each bit becomes the parity of the quotes up to it.
                let inside = ([1, 2, 4, 8, 16, 32].iter()).fold(marks, |odd, by| odd ^ odd << by);
                let inside = inside ^ carried;
                carried = (inside.cast_signed() >> 63).cast_unsigned();
                (breaks, ends) = (breaks & !inside, ends & !inside);
                let doubled = marks & inside & marks << 1;
                if doubled & up_to_first(breaks) != 0 {
                    return None;
                }
                quotes += (marks & up_to_first(breaks)).count_ones();
            }
            ends &= up_to_first(breaks);
            while ends != 0 {
                let end = first + ends.trailing_zeros() as usize;
                let whole = &rest[start..end];
                let (text, quoted) = match whole.as_bytes() {
                    _ if quotes == 0 => (whole, false),
                    [b'"', .., b'"'] => (&whole[1..whole.len() - 1], true),
                    [b'"', .., b'"', b'\r'] => (&whole[1..whole.len() - 2], true),
                    _ => (whole, false),
                };
                let text = text.into();
                cells.push(Cell { text, quoted });
                around_cells += 2 * u32::from(quoted);
                (start, ends) = (end + 1, ends & (ends - 1));
            }
            if breaks != 0 {
                return (quotes == around_cells).then_some(at + start);
            }
        }
        None
    }

    #[inline(always)]
    fn bare(&self, at: usize) -> (Cell<'a>, usize) {
        let end = find(self.text.as_bytes(), at, self.delimiter, b'\n');
        (
            Cell {
                text: self.text[at..end].into(),
                quoted: false,
            },
            end,
        )
    }

    #[inline(always)]
    fn quoted(&self, start: usize) -> Result<(Cell<'a>, usize), Broken> {
        let bytes = self.text.as_bytes();
        let (mut close, mut doubled) = (find(bytes, start, b'"', b'"'), false);
        while bytes.get(close + 1) == Some(&b'"') {
            (close, doubled) = (find(bytes, close + 2, b'"', b'"'), true);
        }
        if close == bytes.len() {
            return Err(Broken::Unclosed);
        }
        let mut end = close + 1;
        while let Some(&byte) = bytes
            .get(end)
            .filter(|&&byte| byte != self.delimiter && byte != b'\n')
        {
            if !byte.is_ascii_whitespace() {
                return Err(Broken::AfterQuote);
            }
            end += 1;
        }
        let text = &self.text[start..close];
        Ok((
            Cell {
                text: if doubled {
                    text.replace("\"\"", "\"").into()
                } else {
                    text.into()
                },
                quoted: true,
            },
            end,
        ))
    }

    /// Where the line after the one at `at` starts.
    pub fn next_line(&self, at: usize) -> usize {
        self.text[at..]
            .find('\n')
            .map_or(self.text.len(), |end| at + end + 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn a_record_found_in_bulk_is_the_one_found_cell_by_cell(
            parts in proptest::collection::vec(
                prop_oneof![
                    4 => "[a-zé ]{0,30}",
                    4 => "\"[a-zé ,\t\n]{0,30}\"\r?",
                    1 => "[a \",\t\r\n]{0,4}",
                ],
                1..9,
            ),
            delimiter in prop::sample::select(&[",", "\t", " "]),
            padding in 0..70_usize,
        ) {
            let text = parts.join(delimiter) + "\n" + &"\"".repeat(padding);
            let splitter = Splitter { text: &text, delimiter: delimiter.as_bytes()[0], is_last: true };
            let (mut found, mut expected) = (Vec::new(), Vec::new());
            let end = splitter.record(0, &mut found).ok();
            prop_assert_eq!(end, splitter.cell_by_cell(0, &mut expected).ok());
            let plain = |cell: &Cell| (cell.text.to_string(), cell.quoted);
            prop_assert!(found.iter().map(plain).eq(expected.iter().map(plain)));
        }
    }
}
