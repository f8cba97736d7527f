//! Records and cells of separated values. A broken quote is reported, never read past.

use std::borrow::Cow;

use crate::source::columns::MAX_COLUMNS;
use crate::source::text::search::{each_equal, equal, first_marked};

/// A cell without its quotes.
pub struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub quoted: bool,
}

impl Cell<'_> {
    /// The text without the spaces around it.
    #[inline]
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
    #[inline]
    pub fn record(&self, mut at: usize, cells: &mut Vec<Cell<'a>>) -> Result<usize, Broken> {
        let bytes = self.text.as_bytes();
        cells.clear();
        if let Some(end) = self.without_quotes(at, cells) {
            return Ok(end);
        }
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

    /// [`Self::record`] for a whole line without a quote, whose delimiters are found in bulk.
    #[inline(always)]
    fn without_quotes(&self, at: usize, cells: &mut Vec<Cell<'a>>) -> Option<usize> {
        let rest = &self.text.as_bytes()[at..];
        if rest.first() == Some(&b'"') {
            return None;
        }
        let length = memchr::memchr2(b'\n', b'"', rest)?;
        if rest[length] == b'"' || length > MAX_COLUMNS {
            return None;
        }
        let (line, mut start) = (&self.text[at..at + length], 0);
        let mut end_cell = |end: usize| {
            let (text, quoted) = (line[start..end].into(), false);
            cells.push(Cell { text, quoted });
            start = end + 1;
        };
        for (first, bytes) in (0..length).step_by(64).zip(rest.chunks(64)) {
            let within = u64::MAX >> (64 - (length - first).min(64));
            let mut found = each_equal(bytes, self.delimiter) & within;
            while found != 0 {
                end_cell(first + found.trailing_zeros() as usize);
                found &= found - 1;
            }
        }
        end_cell(length);
        Some(at + length + 1)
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
