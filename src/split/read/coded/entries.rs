//! The entries of a dictionary page, where they stand.

use bytes::Bytes;

use super::hybrid::cut_short;
use crate::Result;

const LENGTH_BYTES: usize = 4;

/// A kind of dictionary.
pub trait Entries: Default {
    fn new(page: Bytes, count: usize) -> Result<Self>;
    fn len(&self) -> usize;
}

/// Strings, each after 4 bytes of length.
#[derive(Default)]
pub struct Texts {
    page: Bytes,
    /// Where each entry's length stands, and where the last entry ends.
    starts: Vec<u32>,
    /// The length of the longest.
    pub longest: usize,
}

impl Entries for Texts {
    fn new(page: Bytes, count: usize) -> Result<Self> {
        let mut starts = Vec::with_capacity(count.min(page.len() / LENGTH_BYTES) + 1);
        let (mut rest, mut longest) = (&page[..], 0);
        starts.push(0);
        for _ in 0..count {
            let (length, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
            let length = u32::from_le_bytes(*length) as usize;
            rest = after.get(length..).ok_or_else(cut_short)?;
            longest = longest.max(length);
            starts.push((page.len() - rest.len()) as u32);
        }
        Ok(Self {
            page,
            starts,
            longest,
        })
    }

    fn len(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }
}

impl Texts {
    #[inline(always)]
    pub fn get(&self, code: u32) -> &[u8] {
        let code = code as usize;
        &self.page[self.starts[code] as usize + LENGTH_BYTES..self.starts[code + 1] as usize]
    }
}

/// Numbers of 8 bytes.
#[derive(Default)]
pub struct EntryWords(Bytes);

impl Entries for EntryWords {
    fn new(page: Bytes, count: usize) -> Result<Self> {
        match count <= page.len() / 8 {
            true => Ok(Self(page.slice(..8 * count))),
            false => Err(cut_short()),
        }
    }

    fn len(&self) -> usize {
        self.0.len() / 8
    }
}

impl EntryWords {
    #[inline(always)]
    pub fn as_slice(&self) -> &[[u8; 8]] {
        self.0.as_chunks().0
    }
}
