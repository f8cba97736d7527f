//! Reads DELTA_BINARY_PACKED integers of 8 bytes. The byte layout is drawn beside its encoder.

use bytes::Bytes;
use prost::encoding::decode_varint;

use super::hybrid::{cut_short, word_at};
use crate::{Error, Result};

const MAX_JOINED_MINIBLOCKS: usize = 256;

pub struct Delta {
    bytes: Bytes,
    miniblock_values: usize,
    block_miniblocks: usize,
    /// How many values the page has yet to give.
    left: usize,
    /// Where the next miniblock, or block, starts.
    next: usize,
    /// Where the widths of the block's remaining miniblocks stand.
    widths: std::ops::Range<usize>,
    least: u64,
    /// The miniblock at hand: its width, the bit of its next value, and how many it has left.
    width: usize,
    bit: usize,
    in_miniblock: usize,
    last: u64,
}

fn zigzag(bits: u64) -> u64 {
    (bits >> 1) ^ (bits & 1).wrapping_neg()
}

/// Adds up differences of `N` bytes each, and returns the last value.
#[inline(always)]
fn add_whole<const N: usize>(
    bytes: &[u8],
    mut last: u64,
    least: u64,
    out: &mut Option<&mut Vec<u64>>,
) -> u64 {
    let steps = bytes.as_chunks::<N>().0.iter().map(|excess| {
        let word = std::array::from_fn(|at| if at < N { excess[at] } else { 0 });
        u64::from_le_bytes(word).wrapping_add(least)
    });
    let Some(out) = out else {
        return steps.fold(last, u64::wrapping_add);
    };
    // The closure owns its sum, which so stays in a register.
    out.extend(steps.map(move |step| {
        last = last.wrapping_add(step);
        last
    }));
    out[out.len() - 1]
}

impl Delta {
    pub fn new(bytes: Bytes) -> Result<Self> {
        let mut rest = &bytes[..];
        let mut number = || decode_varint(&mut rest).map_err(|_| cut_short());
        let (block, miniblocks, count, first) = (number()?, number()?, number()?, number()?);
        let values = block.checked_div(miniblocks).unwrap_or(0);
        if values == 0 || values % 8 != 0 || values * miniblocks != block || block > u32::MAX.into()
        {
            return Err(Error::Data(format!(
                "a page has blocks of {block} values in {miniblocks} parts"
            )));
        }
        // The header holds the first value. It is treated as a miniblock of one difference of 0.
        Ok(Self {
            next: bytes.len() - rest.len(),
            bytes,
            miniblock_values: values as usize,
            block_miniblocks: miniblocks as usize,
            left: usize::try_from(count).map_err(|_| cut_short())?,
            widths: 0..0,
            least: 0,
            width: 0,
            bit: 0,
            in_miniblock: 1,
            last: zigzag(first),
        })
    }

    /// Decodes the next `count` values, and appends them to `out` if there is one.
    #[inline(always)]
    pub fn read(&mut self, mut count: usize, mut out: Option<&mut Vec<u64>>) -> Result<()> {
        self.left = self.left.checked_sub(count).ok_or_else(cut_short)?;
        while count > 0 {
            if self.in_miniblock == 0 {
                self.start_miniblock()?;
            }
            let taken = count.min(self.in_miniblock);
            let (bytes, width, start, least) = (&self.bytes[..], self.width, self.bit, self.least);
            (self.bit, self.in_miniblock) = (start + taken * width, self.in_miniblock - taken);
            // Some writers leave out the padding of the last miniblock.
            if self.bit > 8 * bytes.len() {
                return Err(cut_short());
            }
            let mut last = self.last;
            let step = |excess: u64| {
                last = last.wrapping_add(least).wrapping_add(excess);
                last
            };
            let bits = (0..taken).map(|number| start + number * width);
            let mask = u64::MAX.unbounded_shr(64 - width as u32);
            let narrow = |bit: usize| word_at(&bytes[bit / 8..]) >> (bit % 8) & mask;
            // With its offset in the first byte, such a value can reach into a ninth.
            let wide = |bit: usize| {
                let ninth = u64::from(bytes.get(bit / 8 + 8).copied().unwrap_or(0));
                narrow(bit) | ninth.unbounded_shl(64 - bit as u32 % 8) & mask
            };
            let aligned = &bytes[start / 8..self.bit / 8];
            match (width, &mut out) {
                (8, out) => last = add_whole::<1>(aligned, last, least, out),
                (16, out) => last = add_whole::<2>(aligned, last, least, out),
                (24, out) => last = add_whole::<3>(aligned, last, least, out),
                (32, out) => last = add_whole::<4>(aligned, last, least, out),
                (64, out) => last = add_whole::<8>(aligned, last, least, out),
                (0, None) => last = last.wrapping_add(least.wrapping_mul(taken as u64)),
                (0, Some(out)) => {
                    let at =
                        move |count: usize| last.wrapping_add(least.wrapping_mul(count as u64));
                    out.extend((1..taken + 1).map(at));
                    last = at(taken);
                }
                (..=56, None) => bits.map(narrow).map(step).for_each(drop),
                (..=56, Some(out)) => out.extend(bits.map(narrow).map(step)),
                (_, None) => bits.map(wide).map(step).for_each(drop),
                (_, Some(out)) => out.extend(bits.map(wide).map(step)),
            }
            (self.last, count) = (last, count - taken);
        }
        Ok(())
    }

    #[inline(always)]
    fn start_miniblock(&mut self) -> Result<()> {
        if self.widths.is_empty() {
            let mut rest = self.bytes.get(self.next..).unwrap_or_default();
            self.least = zigzag(decode_varint(&mut rest).map_err(|_| cut_short())?);
            let start = self.bytes.len() - rest.len();
            self.next = start + self.block_miniblocks;
            self.widths = start..self.next;
        }
        let width = self.widths.next().and_then(|at| self.bytes.get(at));
        self.width = usize::from(*width.filter(|&&width| width <= 64).ok_or_else(cut_short)?);
        // The miniblocks of one width that follow are read as part of this one.
        let later = self.bytes.get(self.widths.clone()).unwrap_or_default();
        let alike = (later.iter()).take_while(|width| usize::from(**width) == self.width);
        let count = 1 + alike.take(MAX_JOINED_MINIBLOCKS).count();
        self.widths.start += count - 1;
        (self.bit, self.in_miniblock) = (8 * self.next, count * self.miniblock_values);
        self.next += self.in_miniblock / 8 * self.width;
        Ok(())
    }
}
