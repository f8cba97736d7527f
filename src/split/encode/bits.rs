//! Parquet's two integer encodings, fed with runs and slices rather than value by value.

use prost::encoding::encode_varint;

const DELTA_BLOCK: usize = 128;
const DELTA_MINIBLOCK: usize = 32;

/// Appends the low `width` bits of each value, least significant first. Their count is a multiple of 8.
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
            pack(literals.drain(..).map(u64::from), width, out);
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

/// Joins neighbouring runs of one value.
pub fn joined<T: Copy + PartialEq>(
    runs: impl Iterator<Item = (T, u32)>,
) -> impl Iterator<Item = (T, u32)> {
    let mut runs = runs.peekable();
    std::iter::from_fn(move || {
        let (value, mut length) = runs.next()?;
        while let Some((_, more)) = runs.next_if(|next| next.0 == value) {
            length += more;
        }
        Some((value, length))
    })
}

/// DELTA_BINARY_PACKED, of integers that are `width` (4 or 8) bytes wide. Differences wrap.
///
/// ```text
/// header: block size, miniblocks per block, count, first value
/// block:  least difference, a bit width per miniblock, the miniblocks of what each exceeds it by
/// ```
pub fn delta(values: &[u64], width: usize, out: &mut Vec<u8>) {
    let unused = 64 - 8 * width as u32;
    let signed = |bits: u64| (bits << unused) as i64 >> unused;
    let zigzag = |value: i64| ((value << 1) ^ (value >> 63)) as u64;
    for number in [DELTA_BLOCK, DELTA_BLOCK / DELTA_MINIBLOCK, values.len()] {
        encode_varint(number as u64, out);
    }
    encode_varint(zigzag(signed(values.first().copied().unwrap_or(0))), out);
    for (after, before) in values
        .get(1..)
        .unwrap_or_default()
        .chunks(DELTA_BLOCK)
        .zip(values.chunks(DELTA_BLOCK))
    {
        let differences = after
            .iter()
            .zip(before)
            .map(|(after, before)| signed(after.wrapping_sub(*before)));
        let least = differences.clone().min().unwrap_or(0);
        let mut excess = [0; DELTA_BLOCK];
        excess
            .iter_mut()
            .zip(differences)
            .for_each(|(slot, difference)| *slot = difference.wrapping_sub(least) as u64);
        let bits = |miniblock: &[u64]| {
            u64::BITS
                - miniblock
                    .iter()
                    .fold(0, |all, value| all | value)
                    .leading_zeros()
        };
        encode_varint(zigzag(least), out);
        let widths_at = out.len();
        out.extend(
            excess
                .chunks(DELTA_MINIBLOCK)
                .map(|miniblock| bits(miniblock) as u8),
        );
        for (number, miniblock) in excess.chunks(DELTA_MINIBLOCK).enumerate() {
            if let width @ 1.. = out[widths_at + number] {
                pack(miniblock.iter().copied(), width.into(), out);
            }
        }
    }
}
