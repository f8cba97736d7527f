//! Finds what repeats in a page whose values all have one width.
//!
//! zstd's own search tries every byte, and among numbers or random ids takes many chance matches.
//! This one looks only where a value starts. A value that was not there before may still join the
//! end of the one before it in a match, as the exponents and low zeros of whole floats do.

use std::hint::select_unpredictable as select;

use zstd::zstd_safe::zstd_sys::ZSTD_Sequence;

use crate::series::bytes::shared_prefix;

/// The most that a block of zstd holds.
const BLOCK_BYTES: usize = 128 << 10;
/// 8 MiB, the largest window that the zstd format asks every decoder to support.
pub const WINDOW_LOG: u32 = 23;
/// The shortest match that zstd has.
pub const MIN_MATCH: usize = 3;
/// A match at a new distance pays from this length on.
const MIN_FAR_MATCH: usize = 5;
/// About what a new distance costs, in bytes.
const DISTANCE_COST: usize = 3;
/// After each so many values without a match, one more is passed over at every step, up to the most.
const MISSES_PER_SKIP: usize = 64;
const MAX_SKIP: usize = 7;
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

    /// Notes that `key` stands `at`, and gives where it may have stood before.
    #[inline(always)]
    fn swap(&mut self, key: u64, at: usize) -> usize {
        let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift;
        std::mem::replace(&mut self.places[slot as usize], at as u32) as usize
    }
}

/// Looks for one match after another. Most of its choices cannot be predicted, so it seldom
/// branches on them.
struct Matcher {
    width: usize,
    /// By a value's first word, by its first two, and by the few bytes at its start.
    words: LastSeen,
    pairs: LastSeen,
    starts: LastSeen,
    /// The last two distances, which cost next to nothing to use again.
    recent: [usize; 2],
    /// The start of the value at hand, and the end of the last match.
    at: usize,
    done: usize,
}

impl Matcher {
    /// Notes the value that starts `at`, and gives where its word and its pair may have stood before.
    #[inline(always)]
    fn note(&mut self, block: &[u8], at: usize) -> [usize; 2] {
        let word = word_at(block, at);
        let pair =
            (word.wrapping_mul(0xc2b2_ae3d_27d4_eb4f)).wrapping_add(word_at(block, at + WORD));
        [self.words.swap(word, at), self.pairs.swap(pair, at)]
    }

    /// How many of the bytes just before the value at hand stand before `from` too, up to a word.
    #[inline(always)]
    fn same_before(&self, block: &[u8], from: usize) -> usize {
        let differing = word_at(block, self.at - WORD) ^ word_at(block, from - WORD);
        (differing.leading_zeros() as usize / 8).min(self.at - self.done)
    }

    /// An earlier place that the value at hand matches, and for how many bytes from its start on.
    #[inline(always)]
    fn find(&mut self, block: &[u8]) -> Option<(usize, usize)> {
        let (at, word) = (self.at, word_at(block, self.at));
        let oldest = block.len().saturating_sub(1 << WINDOW_LOG).max(WORD);
        let [of_word, of_pair] = self.note(block, at).map(|from| from.max(oldest));
        // From the byte before the value on: large floats with the same decimals, such as counters of
        // seconds, share only four bytes of their own.
        let start = word_at(block, at - 1) << (8 * (WORD - MIN_FAR_MATCH));
        let of_start = self.starts.swap(start, at);
        let [last, earlier] = self.recent.map(|distance| at - distance);
        let has_word = |from| word_at(block, from) == word;
        let near = select(has_word(last), last, earlier);
        let far = select(has_word(of_pair), of_pair, of_word);
        let (is_near, is_far) = (has_word(near), has_word(far));
        if is_near | is_far {
            let from = select(is_near, near, far);
            let own = (from, whole_match(block, at, from));
            if is_near & is_far & (near != far) {
                let other = (far, whole_match(block, at, far));
                return Some(select(other.1 > own.1 + DISTANCE_COST, other, own));
            }
            return Some(own);
        }
        let part = |from: usize, least: usize| {
            let ahead = (word ^ word_at(block, from)).trailing_zeros() as usize / 8;
            let length = self.same_before(block, from) + ahead;
            (length.cast_signed() - least.cast_signed(), (from, ahead))
        };
        let better = |a: (isize, _), b: (isize, _)| select(b.0 > a.0, b, a);
        let nearby = better(part(last, MIN_MATCH), part(at - self.width, MIN_MATCH));
        let (gain, found) = better(nearby, part(of_start.max(oldest), MIN_FAR_MATCH));
        (gain >= 0).then_some(found)
    }

    /// Adds the sequences up to the end of `block`, which holds the bytes before it too.
    fn add_block(&mut self, block: &[u8], found: &mut Vec<ZSTD_Sequence>) {
        let (width, mut misses) = (self.width, 0);
        while self.at + 2 * WORD <= block.len() {
            let Some((from, ahead)) = self.find(block) else {
                misses += 1;
                self.at += width * (1 + (misses / MISSES_PER_SKIP).min(MAX_SKIP));
                continue;
            };
            let (mut start, distance) = (self.at - self.same_before(block, from), self.at - from);
            if std::mem::take(&mut misses) >= MISSES_PER_SKIP {
                let passed = (self.done.max(distance)..start).rev();
                start -= (passed.take_while(|at| block[*at] == block[at - distance])).count();
            }
            found.push(sequence(
                start - self.done,
                distance,
                self.at + ahead - start,
            ));
            let [last, earlier] = self.recent;
            self.recent = [distance, select(distance == last, earlier, last)];
            self.done = self.at + ahead;
            self.at += width;
            if self.done > self.at {
                self.catch_up();
                // What follows a match is likely to be sought again, together with its last value.
                if self.at - width + 2 * WORD <= block.len() {
                    self.note(block, self.at - width);
                }
            }
        }
        found.push(sequence(block.len() - self.done, 0, 0));
        self.done = block.len();
        self.catch_up();
    }

    /// Goes on to the first value that no sequence reaches into.
    #[inline(always)]
    fn catch_up(&mut self) {
        let behind = self.done.saturating_sub(self.at) as u32;
        self.at += behind.next_multiple_of(self.width as u32) as usize;
    }
}

/// How many bytes are the same from `at` and from `from` on, where the first word is.
#[inline(always)]
fn whole_match(block: &[u8], at: usize, from: usize) -> usize {
    const STEP: usize = 32;
    let differing = word_at(block, at + WORD) ^ word_at(block, from + WORD);
    if differing != 0 {
        return WORD + differing.trailing_zeros() as usize / 8;
    }
    let (own, other) = (&block[at + 2 * WORD..], &block[from + 2 * WORD..]);
    let steps = (own.as_chunks::<STEP>().0.iter()).zip(other.as_chunks::<STEP>().0);
    let whole = STEP * steps.take_while(|(own, other)| own == other).count();
    2 * WORD + whole + shared_prefix(&own[whole..], &other[whole..])
}

#[inline(always)]
fn sequence(literals: usize, distance: usize, length: usize) -> ZSTD_Sequence {
    ZSTD_Sequence {
        offset: distance as u32,
        litLength: literals as u32,
        matchLength: length as u32,
        rep: 0,
    }
}

/// The matches of `bytes`, which are under 2 GiB and end with values of `width` bytes. A sequence
/// without a match ends each block, and a block ends at each of the ascending `cuts`.
pub fn sequences(bytes: &[u8], width: usize, cuts: &[usize]) -> Vec<ZSTD_Sequence> {
    let values = bytes.len() / width;
    let mut matcher = Matcher {
        width,
        words: LastSeen::new(values),
        pairs: LastSeen::new(values),
        starts: LastSeen::new(values),
        recent: [width; 2],
        at: bytes.len() % width + (width + WORD).next_multiple_of(width),
        done: 0,
    };
    let mut found = Vec::with_capacity(values / 4);
    while matcher.done < bytes.len() {
        let cut = cuts.iter().find(|&&cut| cut > matcher.done);
        let end = (matcher.done + BLOCK_BYTES).min(*cut.unwrap_or(&bytes.len()));
        matcher.add_block(&bytes[..end], &mut found);
    }
    found
}
