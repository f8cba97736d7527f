//! Values that are stored as codes into a dictionary.

use bytes::Bytes;
use parquet::basic::Encoding;

use super::entries::Entries;
use super::hybrid::{CodeRun, Hybrid};
use super::pages::{PageValues, unexpected_encoding};
use crate::{Error, Result};

pub const BY_DICTIONARY: [Encoding; 2] = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
/// Packed codes are unpacked this many at a time, within the fastest cache.
const UNPACKED_CODES: usize = 1024;

/// Some neighbouring codes. Each is less than the number of entries.
pub enum CodeStretch<'a> {
    Run { code: u32, length: usize },
    Each(&'a [u32]),
}

#[derive(Default)]
pub struct Codes<E> {
    pub entries: E,
    page: Hybrid,
    unpacked: Vec<u32>,
}

impl<E: Entries> PageValues for Codes<E> {
    fn load_dictionary(&mut self, page: Bytes, count: usize) -> Result<()> {
        if self.entries.len() > 0 {
            return Err(unexpected_encoding());
        }
        self.entries = E::new(page, count)?;
        Ok(())
    }

    fn load_page(&mut self, encoding: Encoding, page: Bytes) -> Result<()> {
        if !BY_DICTIONARY.contains(&encoding) {
            return Err(unexpected_encoding());
        }
        // A page of nulls may end with its levels.
        self.page = match page.first() {
            Some(&width) => Hybrid::new(page.slice(1..), width)?,
            None => Hybrid::default(),
        };
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) -> Result<()> {
        self.page.skip(count)
    }

    #[inline(always)]
    fn equal_ahead(&self) -> usize {
        self.page.run().map_or(0, |(_, length)| length)
    }
}

impl<E: Entries> Codes<E> {
    /// Gives `put` the next `count` codes.
    #[inline(always)]
    pub fn read(&mut self, mut count: usize, mut put: impl FnMut(CodeStretch, &E)) -> Result<()> {
        let check = |code: u32| match (code as usize) < self.entries.len() {
            true => Ok(code),
            false => Err(Error::Data(
                "a page has a code beyond its dictionary".into(),
            )),
        };
        while count > 0 {
            match self.page.next(count)? {
                CodeRun::Run { value, length } => {
                    let code = check(value)?;
                    put(CodeStretch::Run { code, length }, &self.entries);
                    count -= length;
                }
                CodeRun::Packed { mut bit, length } => {
                    for done in (0..length).step_by(UNPACKED_CODES) {
                        self.unpacked.resize((length - done).min(UNPACKED_CODES), 0);
                        bit = self.page.unpack(bit, &mut self.unpacked);
                        check(self.unpacked.iter().fold(0, |most, &code| most.max(code)))?;
                        put(CodeStretch::Each(&self.unpacked), &self.entries);
                    }
                    count -= length;
                }
            }
        }
        Ok(())
    }
}
