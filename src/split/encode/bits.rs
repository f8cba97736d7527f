//! Parquet's two integer encodings, fed with runs and slices rather than value by value.

use multiversion::multiversion;
use prost::encoding::encode_varint;

const DELTA_BLOCK: usize = 128;
/// Each block's header interrupts a match, so a page has as few as it can. Spark takes no longer
/// block.
const MAX_WHOLE_BYTES_BLOCK: usize = 1 << 20;
const DELTA_MINIBLOCK: usize = 32;

/// Appends the low `width` bits of each value, least significant first. Their count is a multiple
/// of 8.
fn pack(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let (mut pending, mut bits) = (0_u128, 0);
    for value in values {
        pending |= u128::from(value) << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            (pending, bits) = (pending >> 64, bits - 64);
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..bits as usize / 8]);
}

/// The same for a `width` of whole bytes.
fn whole_bytes(values: &[u32], width: usize, out: &mut Vec<u8>) {
    match width {
        1 => out.extend(values.iter().map(|&value| value as u8)),
        2 => out.extend((values.iter()).flat_map(|&value| (value as u16).to_le_bytes())),
        3 => out.extend(values.iter().flat_map(|value| {
            let [low, middle, high, _] = value.to_le_bytes();
            [low, middle, high]
        })),
        _ => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
    }
}

/// The hybrid of run lengths and bit packing, from `(value, length)` runs.
///
/// ```text
/// run:      varint(length << 1)         the value, in whole bytes
/// literals: varint(groups << 1 | 1)     groups of 8 values, of `width` bits each
/// ```
///
/// A run shorter than `min_run` is spelt out as literals.
pub fn hybrid(runs: impl Iterator<Item = (u32, u32)>, width: u32, min_run: u32, out: &mut Vec<u8>) {
    let mut literals: Vec<u32> = Vec::new();
    let flush = |literals: &mut Vec<u32>, out: &mut Vec<u8>| {
        if !literals.is_empty() {
            literals.resize(literals.len().next_multiple_of(8), 0);
            encode_varint((literals.len() as u64 / 8) << 1 | 1, out);
            match width % 8 {
                0 => whole_bytes(literals, width as usize / 8, out),
                _ => pack(literals.iter().map(|&value| value.into()), width, out),
            }
            literals.clear();
        }
    };
    for (value, length) in runs {
        // Only the last group may be padded, so a run first completes the open one.
        let lent = (literals.len() as u32).wrapping_neg() % 8;
        if length == 1 {
            literals.push(value);
        } else if length < min_run + lent {
            literals.resize(literals.len() + length as usize, value);
        } else {
            literals.resize(literals.len() + lent as usize, value);
            flush(&mut literals, out);
            encode_varint(u64::from(length - lent) << 1, out);
            out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
        }
    }
    flush(&mut literals, out);
}

/// The same as one stretch of literals, from values that are packed already.
pub fn packed(bytes: &[u8], width: usize, out: &mut Vec<u8>) {
    let groups = bytes.len().div_ceil(width);
    encode_varint((groups as u64) << 1 | 1, out);
    out.extend_from_slice(bytes);
    out.resize(out.len() + groups * width - bytes.len(), 0);
}

/// The same from single values of `width` whole bytes. Only runs of whole groups are looked for.
pub fn hybrid_of_values(values: &[u32], width: usize, out: &mut Vec<u8>) {
    const MIN_RUN_GROUPS: usize = 6;
    let literals = |values: &[u32], out: &mut Vec<u8>| {
        if !values.is_empty() {
            encode_varint((values.len().div_ceil(8) as u64) << 1 | 1, out);
            whole_bytes(values, width, out);
            out.resize(out.len() + values.len().wrapping_neg() % 8 * width, 0);
        }
    };
    let (groups, _) = values.as_chunks::<8>();
    let (mut written, mut at) = (0, 0);
    while let Some(group) = groups.get(at) {
        let length = groups[at..]
            .iter()
            .take_while(|other| **other == [group[0]; 8])
            .count();
        if length >= MIN_RUN_GROUPS {
            literals(&values[written..8 * at], out);
            encode_varint((8 * length as u64) << 1, out);
            out.extend_from_slice(&group[0].to_le_bytes()[..width]);
            written = 8 * (at + length);
        }
        at += length.max(1);
    }
    literals(&values[written..], out);
}

/// Joins neighbouring runs of one value.
pub fn joined(runs: impl Iterator<Item = (u32, u32)>) -> Vec<(u32, u32)> {
    // Whether a run continues is hard to predict, so this does not branch on it.
    let mut joined: Vec<(u32, u32)> = runs.collect();
    let Some(mut open) = joined.first().map(|run| (run.0, 0)) else {
        return joined;
    };
    let mut last = 0;
    for at in 0..joined.len() {
        let run = joined[at];
        let continues = run.0 == open.0;
        last += usize::from(!continues);
        open = (run.0, run.1 + open.1 * u32::from(continues));
        joined[last] = open;
    }
    joined.truncate(last + 1);
    joined.shrink_to_fit();
    joined
}

/// Transposes 8 by 8 bytes, by swapping ever smaller squares across the diagonal.
#[inline(always)]
pub fn transpose(mut block: [u64; 8]) -> [u64; 8] {
    for (step, mask) in [
        (4, 0x0000_0000_ffff_ffff_u64),
        (2, 0x0000_ffff_0000_ffff),
        (1, 0x00ff_00ff_00ff_00ff),
    ] {
        for row in 0..8 {
            if row & step == 0 {
                let swapped = (block[row] >> (8 * step) ^ block[row + step]) & mask;
                block[row] ^= swapped << (8 * step);
                block[row + step] ^= swapped;
            }
        }
    }
    block
}

/// BYTE_STREAM_SPLIT: the first byte of every value, then the second, up to `width`.
pub fn byte_streams(values: &[u64], width: usize, out: &mut Vec<u8>) {
    let (start, count) = (out.len(), values.len());
    out.resize(start + width * count, 0);
    let streams = &mut out[start..];
    let (blocks, rest) = values.as_chunks::<8>();
    for (number, block) in blocks.iter().enumerate() {
        for (byte, word) in transpose(*block).iter().enumerate().take(width) {
            streams[byte * count + 8 * number..][..8].copy_from_slice(&word.to_le_bytes());
        }
    }
    for (value, at) in rest.iter().zip(count - rest.len()..) {
        (0..width).for_each(|byte| streams[byte * count + at] = value.to_le_bytes()[byte]);
    }
}

/// DELTA_BINARY_PACKED, of integers that are `width` (4 or 8) bytes wide. Differences wrap.
///
/// ```text
/// header: block size, miniblocks per block, count, first value
/// block:  least difference, a bit width per miniblock, the miniblocks of what each exceeds it by
/// ```
///
/// With `whole_bytes`, all values have one width, of whole bytes, and one block holds them. Equal
/// sequences of values then give equal bytes, wherever they stand. Returns the last width, in bits.
#[multiversion(targets("x86_64+avx512f+avx512vl+bmi2+lzcnt", "x86_64+avx2+bmi2+lzcnt"))]
pub fn delta(values: &[u64], width: usize, whole_bytes: bool, out: &mut Vec<u8>) -> u32 {
    let unused = 64 - 8 * width as u32;
    let zigzag = |value: i64| ((value << 1) ^ (value >> 63)) as u64;
    let block = if whole_bytes {
        (values.len().next_multiple_of(DELTA_BLOCK)).clamp(DELTA_BLOCK, MAX_WHOLE_BYTES_BLOCK)
    } else {
        DELTA_BLOCK
    };
    for number in [block, block / DELTA_MINIBLOCK, values.len()] {
        encode_varint(number as u64, out);
    }
    encode_varint(
        zigzag(signed(values.first().copied().unwrap_or(0), unused)),
        out,
    );
    let (afters, mut bits) = (values.get(1..).unwrap_or_default(), 0);
    // These are plain loops, since a closure would not be compiled into each version.
    for (after, before) in afters.chunks(block).zip(values.chunks(block)) {
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for (after, before) in after.iter().zip(before) {
            let difference = signed(after.wrapping_sub(*before), unused);
            (least, greatest) = (least.min(difference), greatest.max(difference));
        }
        let widest = u64::BITS - greatest.abs_diff(least).leading_zeros();
        encode_varint(zigzag(least), out);
        let widths_at = out.len();
        out.resize(widths_at + block / DELTA_MINIBLOCK, 0);
        let miniblocks = (after.chunks(DELTA_MINIBLOCK)).zip(before.chunks(DELTA_MINIBLOCK));
        for (number, (after, before)) in miniblocks.enumerate() {
            let (mut excess, mut all) = ([0; DELTA_MINIBLOCK], 0);
            for ((excess, after), before) in excess.iter_mut().zip(after).zip(before) {
                *excess = signed(after.wrapping_sub(*before), unused).wrapping_sub(least) as u64;
                all |= *excess;
            }
            bits = match whole_bytes {
                true => widest.next_multiple_of(8),
                false => u64::BITS - all.leading_zeros(),
            };
            out[widths_at + number] = bits as u8;
            pack_miniblock(&excess, bits, out);
        }
    }
    bits
}

/// Extends a number's sign over its highest `unused` bits.
#[inline(always)]
fn signed(bits: u64, unused: u32) -> i64 {
    (bits << unused) as i64 >> unused
}

#[inline(always)]
fn pack_miniblock(values: &[u64; DELTA_MINIBLOCK], width: u32, out: &mut Vec<u8>) {
    /// Each value is written whole, and the next one covers its unused bytes.
    #[inline(always)]
    fn whole<const N: usize>(values: &[u64; DELTA_MINIBLOCK], packed: &mut [u8; ROOM]) {
        for at in 0..DELTA_MINIBLOCK {
            packed[at * N..][..8].copy_from_slice(&values[at].to_le_bytes());
        }
    }
    const ROOM: usize = 8 * DELTA_MINIBLOCK + 8;
    let mut packed = [0; ROOM];
    match width {
        0 => return,
        8 => whole::<1>(values, &mut packed),
        16 => whole::<2>(values, &mut packed),
        24 => whole::<3>(values, &mut packed),
        32 => whole::<4>(values, &mut packed),
        40 => whole::<5>(values, &mut packed),
        48 => whole::<6>(values, &mut packed),
        _ if width < 56 => {
            let (mut pending, mut bits, mut at) = (0, 0, 0);
            for value in values {
                pending |= value << bits;
                packed[at..][..8].copy_from_slice(&pending.to_le_bytes());
                let whole = (bits + width) / 8;
                (pending, bits, at) = (
                    pending >> (8 * whole),
                    (bits + width) % 8,
                    at + whole as usize,
                );
            }
        }
        _ => return pack(values.iter().copied(), width, out),
    }
    out.extend_from_slice(&packed[..width as usize * DELTA_MINIBLOCK / 8]);
}
