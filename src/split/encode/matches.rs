//! Finds what repeats in a page whose values all have one width.
//!
//! zstd's own search tries every byte, and among numbers or random ids takes many chance matches.
//! This one looks only where a value starts. A value that was not there before may still join the
//! end of the one before it in a match, as the exponents and low zeros of whole floats do.

use zstd::zstd_safe::zstd_sys::ZSTD_Sequence;

use crate::series::bytes::shared_prefix;

/// The most that a block of zstd holds.
const BLOCK_BYTES: usize = 128 << 10;
/// The shortest match that zstd has.
pub const MIN_MATCH: usize = 3;
/// A match at a new distance pays from this length on.
const MIN_FAR_MATCH: usize = 5;
/// About what a new distance costs, in bytes.
const DISTANCE_COST: usize = 3;
const TABLE_BITS: (u32, u32) = (6, 15);
const WORD: usize = size_of::<u64>();

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&bytes[at..at + WORD]).to_le()
}

/// Where each hash was last seen.
struct LastSeen {
    places: Vec<u32>,
    shift: u32,
}

impl LastSeen {
    fn new(values: usize) -> Self {
        let bits = (values.next_power_of_two().ilog2()).clamp(TABLE_BITS.0, TABLE_BITS.1);
        Self {
            places: vec![0; 1 << bits],
            shift: u64::BITS - bits,
        }
    }

    /// Notes that `key` stands `at`, and gives the distance back to where it may have stood before.
    #[inline(always)]
    fn distance(&mut self, key: u64, at: usize) -> usize {
        let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift;
        at - std::mem::replace(&mut self.places[slot as usize], at as u32) as usize
    }
}

#[inline(always)]
fn pair_key(first: u64, second: u64) -> u64 {
    (first.wrapping_mul(0xc2b2_ae3d_27d4_eb4f)).wrapping_add(second)
}

/// The matches of `bytes`, which are under 4 GiB and end with values of `width` bytes. None reaches
/// further back than `window`. A sequence without a match ends each block, and a block ends at each
/// of the ascending `cuts`.
pub fn sequences(bytes: &[u8], width: usize, cuts: &[usize], window: usize) -> Vec<ZSTD_Sequence> {
    let [mut words, mut pairs, mut starts] = [(); 3].map(|()| LastSeen::new(bytes.len() / width));
    let (mut found, mut recent) = (Vec::new(), [width; 2]);
    let mut at = bytes.len() % width + (width + WORD).next_multiple_of(width);
    let mut done = 0;
    while done < bytes.len() {
        let cut = cuts.iter().find(|&&cut| cut > done);
        let block = &bytes[..(done + BLOCK_BYTES).min(*cut.unwrap_or(&bytes.len()))];
        while at + 2 * WORD <= block.len() {
            let (before, word) = (word_at(block, at - WORD), word_at(block, at));
            let of_pair = pairs.distance(pair_key(word, word_at(block, at + WORD)), at);
            let of_word = words.distance(word, at);
            let of_start = starts.distance(word << (8 * (WORD - MIN_FAR_MATCH)), at);
            let reaches = |distance: usize| distance <= window.min(at - WORD);
            // How many of the bytes that no match has yet are the same, up to `at`.
            let back = |distance: usize| {
                let differing = before ^ word_at(block, at - WORD - distance);
                (differing.leading_zeros() as usize / 8).min(at - done)
            };
            let (mut gain, mut distance, mut ahead) = (0, 0, 0);
            let mut try_whole = |other: usize, cost: usize| {
                if reaches(other) && word_at(block, at - other) == word && other != distance {
                    let length = shared_prefix(&block[at..], &block[at - other..]);
                    if length - cost > gain {
                        (gain, distance, ahead) = (length - cost, other, length);
                    }
                }
                distance > 0
            };
            try_whole(recent[0], 0);
            try_whole(recent[1], 0);
            if !try_whole(of_pair, DISTANCE_COST) && !try_whole(of_word, DISTANCE_COST) {
                let mut try_part = |other: usize, least: usize| {
                    let differing = word ^ word_at(block, at - other);
                    let length = differing.trailing_zeros() as usize / 8;
                    let own = (back(other) + length + 1).saturating_sub(least);
                    if own > gain {
                        (gain, distance, ahead) = (own, other, length);
                    }
                };
                if recent[0] != width {
                    try_part(recent[0], MIN_MATCH);
                }
                if reaches(width) {
                    try_part(width, MIN_MATCH);
                }
                if reaches(of_start) {
                    try_part(of_start, MIN_FAR_MATCH);
                }
                if distance == 0 {
                    at += width;
                    continue;
                }
            }
            let start = at - back(distance);
            found.push(ZSTD_Sequence {
                offset: distance as u32,
                litLength: (start - done) as u32,
                matchLength: (at + ahead - start) as u32,
                rep: 0,
            });
            if distance != recent[0] {
                recent = [distance, recent[0]];
            }
            done = at + ahead;
            at += width;
            if done > at {
                at += ((done - at) as u32).next_multiple_of(width as u32) as usize;
                // What follows a match is likely to be sought again, together with its last value.
                if let Some(last) = block.get(at - width..at - width + 2 * WORD) {
                    let word = word_at(last, 0);
                    words.distance(word, at - width);
                    pairs.distance(pair_key(word, word_at(last, WORD)), at - width);
                }
            }
        }
        found.push(ZSTD_Sequence {
            offset: 0,
            litLength: (block.len() - done) as u32,
            matchLength: 0,
            rep: 0,
        });
        done = block.len();
        at += done.saturating_sub(at).next_multiple_of(width);
    }
    found
}
