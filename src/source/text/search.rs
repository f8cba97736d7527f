//! Finding the end of a cell. Cells are too short for `memchr`'s set-up to pay, so this tests
//! several bytes at a time in a register.

use wide::u8x16;

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Marks the first byte that is under the ASCII `limit` with its top bit, and perhaps later ones.
#[inline(always)]
pub fn under(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

/// The same for the first that equals `byte`.
#[inline(always)]
pub fn equal(word: u64, byte: u8) -> u64 {
    under(word ^ (ONES * u64::from(byte)), 1)
}

/// A bit for each of up to 64 `bytes`, set where it is `byte`.
#[inline(always)]
pub fn each_equal(bytes: &[u8], byte: u8) -> u64 {
    let Some(bytes) = bytes.first_chunk::<64>() else {
        return (bytes.iter().rev()).fold(0, |bits, own| bits << 1 | u64::from(*own == byte));
    };
    let bits = |lane: &[u8; 16]| {
        u8x16::from_array(*lane)
            .simd_eq(u8x16::splat(byte))
            .to_bitmask()
    };
    (bytes.as_chunks().0.iter().rev()).fold(0, |all, lane| all << 16 | u64::from(bits(lane)))
}

/// The position of the first byte that `marks` finds, else the length.
#[inline(always)]
pub fn first_marked(bytes: &[u8], marks: impl Fn(u64) -> u64) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        if let found @ 1.. = marks(u64::from_le_bytes(*word)) {
            return 8 * number + found.trailing_zeros() as usize / 8;
        }
    }
    let is_marked = |&byte: &u8| marks(byte.into()) & 0x80 != 0;
    8 * words.len() + rest.iter().position(is_marked).unwrap_or(rest.len())
}
