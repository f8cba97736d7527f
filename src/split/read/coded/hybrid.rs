//! Reads Parquet's hybrid of run lengths and bit packing, a run at a time. The byte layout is drawn
//! beside its encoder.

use bytes::Bytes;
use prost::encoding::decode_varint;

use crate::{Error, Result};

/// Some neighbouring values.
#[derive(Clone, Copy)]
pub enum CodeRun {
    /// One value, repeated.
    Run { value: u32, length: usize },
    /// Values that stand one by one from this bit of [`Hybrid::bytes`] on.
    Packed { bit: usize, length: usize },
}

#[derive(Clone, Default)]
pub struct Hybrid {
    bytes: Bytes,
    width: usize,
    /// Where the next header is.
    next: usize,
    /// What is left of the piece under the last header.
    left: usize,
    is_packed: bool,
    /// The run's value, or the bit of the next packed one.
    current: usize,
}

pub fn cut_short() -> Error {
    Error::Data("a page ends before its last value".into())
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(Error::Data(format!("a page has codes of {width} bits")));
        }
        Ok(Self {
            bytes,
            width: width.into(),
            ..Self::default()
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The next values: at least one, and at most `most`.
    #[inline(always)]
    pub fn next(&mut self, most: usize) -> Result<CodeRun> {
        while self.left == 0 {
            self.read_header()?;
        }
        let (length, current) = (self.left.min(most), self.current);
        self.left -= length;
        if !self.is_packed {
            let value = current as u32;
            return Ok(CodeRun::Run { value, length });
        }
        self.current += length * self.width;
        Ok(CodeRun::Packed {
            bit: current,
            length,
        })
    }

    /// The value that comes next, and how often in a row, if that is known without unpacking.
    #[inline(always)]
    pub fn run(&self) -> Option<(u32, usize)> {
        (!self.is_packed).then_some((self.current as u32, self.left))
    }

    #[inline(always)]
    pub fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            let (CodeRun::Run { length, .. } | CodeRun::Packed { length, .. }) =
                self.next(count)?;
            count -= length;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_header(&mut self) -> Result<()> {
        // Most runs are under 8,192 values long, and end well before the page does.
        if let Some(word) = (self.bytes.get(self.next..)).and_then(|rest| rest.first_chunk()) {
            let word = u64::from_le_bytes(*word);
            if word & 1 == 0 && word & 0x8080 != 0x8080 {
                let (more, value_bytes) = (word >> 7 & 1, self.width.div_ceil(8));
                self.left = (((word & 0x7f) | ((word >> 1 & 0x3f80) * more)) >> 1) as usize;
                self.current = (word >> (8 + 8 * more) & ((1 << (8 * value_bytes)) - 1)) as usize;
                (self.is_packed, self.next) = (false, self.next + 1 + more as usize + value_bytes);
                return Ok(());
            }
        }
        self.read_any_header()
    }

    #[inline(never)]
    fn read_any_header(&mut self) -> Result<()> {
        let mut rest = self.bytes.get(self.next..).unwrap_or_default();
        let header = decode_varint(&mut rest).map_err(|_| cut_short())?;
        let count = u32::try_from(header >> 1).map_err(|_| cut_short())? as usize;
        let start = self.bytes.len() - rest.len();
        self.is_packed = header & 1 == 1;
        if self.is_packed {
            // Some writers leave out the padding of the last group.
            let held = (8 * rest.len()).checked_div(self.width);
            self.left = (8 * count).min(held.unwrap_or(usize::MAX));
            (self.current, self.next) = (8 * start, start + count * self.width);
        } else {
            let value = rest.get(..self.width.div_ceil(8)).ok_or_else(cut_short)?;
            let bytes = value.iter().rev();
            self.current = bytes.fold(0, |word, &byte| word << 8 | usize::from(byte));
            (self.left, self.next) = (count, start + value.len());
        }
        Ok(())
    }

    /// Fills `values` from a [`CodeRun::Packed`], and returns the bit that follows them.
    pub fn unpack(&self, bit: usize, values: &mut [u32]) -> usize {
        let bytes = &self.bytes[bit / 8..];
        match self.width {
            8 => (values.iter_mut().zip(bytes)).for_each(|(value, &byte)| *value = byte.into()),
            16 => (values.iter_mut().zip(bytes.as_chunks().0))
                .for_each(|(value, &pair)| *value = u16::from_le_bytes(pair).into()),
            width => {
                let (mask, mut done) = ((1 << width) - 1, 0);
                let one = |number: usize| {
                    let bit = bit % 8 + number * width;
                    (word_at(&bytes[bit / 8..]) >> (bit % 8) & mask) as u32
                };
                // Eight values take `width` bytes, so each stands alike in every group of them.
                let bits: [_; 8] = std::array::from_fn(|number| bit % 8 + number * width);
                for (group, eight) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                    let Some(bytes) = bytes[group * width..].first_chunk::<40>() else {
                        break;
                    };
                    *eight = bits
                        .map(|bit| (word_at(&bytes[bit / 8 % 32..]) >> (bit % 8) & mask) as u32);
                    done += 8;
                }
                (values.iter_mut().enumerate().skip(done)).for_each(|(at, value)| *value = one(at));
            }
        }
        bit + values.len() * self.width
    }
}

/// The first 8 bytes as a number, with zeros for any that are missing.
#[inline(always)]
pub fn word_at(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
