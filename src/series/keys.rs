//! A row's codes, packed into a few words.
//!
//! Each column has a field of as many bits as its codes need, and some to spare. A field holds its
//! code plus one, so that a null is 0 and costs nothing to write.

use multiversion::multiversion;
use rayon::prelude::*;

use super::NULL;
use super::bytes::mix;

/// The words of this many keys stay in the cache while their columns are worked on in turn.
const STEP_WORDS: usize = 4096;

/// Where one column's code lies.
#[derive(Clone, Copy, PartialEq)]
pub struct CodeField {
    word: usize,
    shift: u32,
    mask: u32,
}

impl CodeField {
    /// Adds a code to a key, whose first word is `keys[start]`.
    /// A code that is too large overwrites the next field, so the caller checks [`Self::holds`].
    #[inline(always)]
    fn put(self, keys: &mut [u64], start: usize, code: u32) {
        keys[start + self.word] |= u64::from(code.wrapping_add(1)) << self.shift;
    }

    /// Adds a code to each key of `words` words, or to those at `positions`.
    pub fn put_all(self, keys: &mut [u64], words: usize, codes: &[u32], positions: Option<&[u32]>) {
        match (positions, words) {
            (Some(positions), _) => (positions.iter().zip(codes))
                .for_each(|(at, code)| self.put(keys, *at as usize * words, *code)),
            (None, 1) => put_in_words(keys, codes, self.shift),
            (None, _) => (keys.chunks_exact_mut(words).zip(codes))
                .for_each(|(key, code)| self.put(key, 0, *code)),
        }
    }

    /// Appends the code of each key of `words` words.
    fn get_all(self, keys: &[u64], words: usize, codes: &mut Vec<u32>) {
        let code = move |word: u64| ((word >> self.shift) as u32 & self.mask).wrapping_sub(1);
        match words {
            1 => codes.extend(keys.iter().copied().map(code)),
            _ => codes.extend(keys.chunks_exact(words).map(|key| code(key[self.word]))),
        }
    }

    /// Whether it has room for `count` distinct codes.
    pub fn holds(self, count: usize) -> bool {
        count <= self.mask as usize
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn put_in_words(keys: &mut [u64], codes: &[u32], shift: u32) {
    let field = CodeField {
        word: 0,
        shift,
        mask: 0,
    };
    for (key, code) in keys.iter_mut().zip(codes) {
        field.put(std::slice::from_mut(key), 0, *code);
    }
}

/// The fields of all columns.
#[derive(Clone, PartialEq)]
pub struct Packing {
    pub fields: Vec<CodeField>,
    /// Words per key.
    pub words: usize,
}

impl Packing {
    /// For columns with so many distinct codes, with `spare` bits in each field and as many more
    /// as take no further word.
    pub fn new(counts: &[usize], spare: u32) -> Self {
        let with = |spare: u32| {
            let (mut word, mut used) = (0, 0);
            let fields = counts.iter().map(|count: &usize| {
                let bits = (usize::BITS - count.leading_zeros() + spare).clamp(1, u32::BITS);
                if used + bits > u64::BITS {
                    (word, used) = (word + 1, 0);
                }
                used += bits;
                CodeField {
                    word,
                    shift: used - bits,
                    mask: u32::MAX >> (u32::BITS - bits),
                }
            });
            Self {
                fields: fields.collect(),
                words: word + 1,
            }
        };
        let least = with(spare);
        let roomier = (spare + 1..u32::BITS).map(with);
        (roomier
            .take_while(|other| other.words == least.words)
            .last())
        .unwrap_or(least)
    }

    fn step_keys(&self) -> usize {
        (STEP_WORDS / self.words).max(64)
    }

    /// `keys` in the packing `other`. `recoded` may have, column by column, the new code for each.
    pub fn repack(&self, keys: &[u64], other: &Self, recoded: &[&[u32]]) -> Vec<u64> {
        let mut repacked = vec![0; keys.len() / self.words * other.words];
        let steps = (keys.par_chunks(self.step_keys() * self.words))
            .zip(repacked.par_chunks_mut(self.step_keys() * other.words));
        steps.for_each(|(keys, repacked)| {
            let mut codes = Vec::new();
            for (column, (from, to)) in self.fields.iter().zip(&other.fields).enumerate() {
                codes.clear();
                from.get_all(keys, self.words, &mut codes);
                if let Some(new) = recoded.get(column) {
                    let recode = |code: &mut u32| *code = *new.get(*code as usize).unwrap_or(&NULL);
                    codes.iter_mut().for_each(recode);
                }
                to.put_all(repacked, other.words, &codes, None);
            }
        });
        repacked
    }

    /// The codes in `keys`, column by column.
    pub fn unpack(&self, keys: &[u64]) -> Vec<Vec<u32>> {
        let of_column = |field: &CodeField| {
            let mut codes = Vec::with_capacity(keys.len() / self.words);
            field.get_all(keys, self.words, &mut codes);
            codes
        };
        self.fields.par_iter().map(of_column).collect()
    }
}

/// Half of a key's hash, which a table can keep beside a number in one word.
#[inline(always)]
pub fn short_hash(key: &[u64]) -> u32 {
    let mut mixed = 0;
    key.iter().for_each(|word| mix(&mut mixed, *word));
    mix(&mut mixed, 1);
    (mixed >> 32) as u32
}

/// For so few words, a call of `memcmp` would cost more than the comparison.
#[inline(always)]
pub fn same_keys(left: &[u64], right: &[u64]) -> bool {
    left.iter().zip(right).fold(0, |all, (a, b)| all | (a ^ b)) == 0
}
