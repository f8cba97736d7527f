//! Knowing a file by what it holds, whatever its name or compression.
//!
//! A fingerprint is a few hashes of the content's beginnings. Two fingerprints tell whether the
//! contents are equal, and whether one may be the start of the other. To be sure of that, the longer
//! content is hashed up to the length of the shorter.

use std::io::{self, BufRead, BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use memchr::memchr_iter;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::content::Content;
use crate::storage::Object;
use crate::{Job, Result};

/// How much of a content it takes to tell it from most others.
pub const HEAD_BYTES: u64 = 4096;
/// The lengths at which every content has a milestone, since it may have no line breaks.
const MILESTONE_BYTES: [u64; 4] = [0, 128, 512, HEAD_BYTES];
/// Each of so many first lines ends at a milestone. After them, those numbered by a power of two do.
const FIRST_LINES: u64 = 8;
const BUFFER_BYTES: usize = 128 << 10;

/// The first `length` bytes of a content, by their hash.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Prefix {
    /// How many bytes.
    pub length: u64,
    /// Their XXH3 hash.
    pub hash: u64,
}

/// Prefixes of one content. They are stored as Base64 of each length and hash, little-endian.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Prefixes(pub Vec<Prefix>);

impl From<Prefixes> for String {
    fn from(prefixes: Prefixes) -> Self {
        let words = prefixes.0.iter().flat_map(|own| [own.length, own.hash]);
        BASE64_STANDARD_NO_PAD.encode(words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Prefixes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD_NO_PAD.decode(text)?;
        let prefix = |[length, hash]: &[[u8; 8]; 2]| Prefix {
            length: u64::from_le_bytes(*length),
            hash: u64::from_le_bytes(*hash),
        };
        let pairs = bytes.as_chunks().0.as_chunks().0;
        Ok(Self(pairs.iter().map(prefix).collect()))
    }
}

/// What is known of a content, after decompression.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The prefixes that end at places which depend on the bytes before them alone, shortest first.
    pub milestones: Prefixes,
    /// Prefixes of other lengths, which were asked for.
    pub others: Prefixes,
    /// All that was read.
    pub end: Prefix,
    /// The line breaks in that.
    pub lines: u64,
    /// Whether the content had no more.
    pub is_whole: bool,
}

impl Fingerprint {
    /// Reads up to `limit` bytes of a file's content, and hashes it at the `wanted` lengths too.
    pub fn of(object: &Object, limit: u64, wanted: &[u64], job: &Job) -> Result<Self> {
        Ok(copy_content(object, limit, wanted, &mut io::sink(), job)?.0)
    }

    /// How much of the file may be read without going past what was seen to be all of it.
    pub fn limit(&self) -> u64 {
        if self.is_whole {
            self.end.length
        } else {
            u64::MAX
        }
    }

    /// Every prefix that is known.
    pub fn prefixes(&self) -> impl Iterator<Item = Prefix> {
        let known = self.milestones.0.iter().chain(&self.others.0);
        known.copied().chain([self.end])
    }

    /// Whether the content is known to start with `prefix`.
    pub fn starts_with(&self, prefix: Prefix) -> bool {
        self.prefixes().any(|own| own == prefix)
    }

    /// The last milestone. Any content that starts with this one has it too.
    pub fn last_milestone(&self) -> Prefix {
        self.milestones.0.last().copied().unwrap_or_default()
    }

    /// The milestones within the head.
    pub fn head_milestones(&self) -> &[Prefix] {
        let all = &self.milestones.0;
        &all[..all.partition_point(|own| own.length <= HEAD_BYTES)]
    }

    /// The last milestone within the head.
    pub fn head(&self) -> Prefix {
        self.head_milestones().last().copied().unwrap_or_default()
    }
}

/// As [`Fingerprint::of`], and it writes the content to `to` and tells whether it is compressed.
pub fn copy_content(
    object: &Object,
    limit: u64,
    wanted: &[u64],
    to: &mut impl Write,
    job: &Job,
) -> Result<(Fingerprint, bool)> {
    let content = Content::open(object, Default::default())?;
    let mut bytes = BufReader::with_capacity(BUFFER_BYTES, content.bytes.take(limit));
    let mut taker = FingerprintTaker::new(wanted);
    while let piece @ [_, ..] = bytes.fill_buf()? {
        job.check()?;
        taker.take(piece);
        to.write_all(piece)?;
        let count = piece.len();
        bytes.consume(count);
    }
    Ok((taker.finish(taker.length < limit), content.is_compressed))
}

/// Takes the fingerprint of the bytes that it is given.
pub(super) struct FingerprintTaker {
    hasher: Xxh3Default,
    length: u64,
    lines: u64,
    /// The lengths that are still wanted, longest first.
    wanted: Vec<u64>,
    milestones: Vec<Prefix>,
    others: Vec<Prefix>,
}

impl FingerprintTaker {
    pub fn new(wanted: &[u64]) -> Self {
        let mut wanted = [wanted, &MILESTONE_BYTES].concat();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        wanted.dedup();
        let mut taker = Self {
            hasher: Xxh3Default::new(),
            length: 0,
            lines: 0,
            wanted,
            milestones: Vec::new(),
            others: Vec::new(),
        };
        taker.note(false);
        taker
    }

    fn prefix(&self) -> Prefix {
        Prefix {
            length: self.length,
            hash: self.hasher.digest(),
        }
    }

    /// Keeps the hash of the bytes so far, if it is a milestone or is wanted.
    fn note(&mut self, ends_milestone_line: bool) {
        let length = self.length;
        let is_wanted = self.wanted.pop_if(|next| *next == length).is_some();
        if ends_milestone_line || (is_wanted && MILESTONE_BYTES.contains(&length)) {
            self.milestones.push(self.prefix());
        } else if is_wanted {
            self.others.push(self.prefix());
        }
    }

    pub fn take(&mut self, mut bytes: &[u8]) {
        let count_lines = |piece| memchr_iter(b'\n', piece).count() as u64;
        while !bytes.is_empty() {
            let to_wanted = (self.wanted.last()).map_or(u64::MAX, |next| next - self.length);
            let mut piece = &bytes[..to_wanted.min(bytes.len() as u64) as usize];
            let to_milestone = match self.lines + 1 {
                ..=FIRST_LINES => 1,
                next => next.next_power_of_two() - self.lines,
            };
            // Counting is faster than finding, once milestones are far apart.
            let counted = (to_milestone > FIRST_LINES).then(|| count_lines(piece));
            let end = match counted {
                Some(lines) if lines < to_milestone => None,
                _ => memchr_iter(b'\n', piece).nth(to_milestone as usize - 1),
            };
            piece = end.map_or(piece, |end| &piece[..=end]);
            self.lines += match end {
                Some(_) => to_milestone,
                None => counted.unwrap_or_else(|| count_lines(piece)),
            };
            self.hasher.update(piece);
            self.length += piece.len() as u64;
            self.note(end.is_some());
            bytes = &bytes[piece.len()..];
        }
    }

    pub fn finish(&self, is_whole: bool) -> Fingerprint {
        Fingerprint {
            milestones: Prefixes(self.milestones.clone()),
            others: Prefixes(self.others.clone()),
            end: self.prefix(),
            lines: self.lines,
            is_whole,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn milestones_do_not_depend_on_how_the_bytes_arrive(
            bytes in prop::collection::vec(b'\n'..b'\n' + 9, 0..5000),
            wanted in prop::collection::vec(0_u64..5000, 0..5),
            step in 1_usize..700,
        ) {
            let mut taker = FingerprintTaker::new(&wanted);
            bytes.chunks(step).for_each(|piece| taker.take(piece));
            let found = taker.finish(true);
            let prefix = |length: u64| {
                let hash = xxh3_64(bytes.get(..length as usize)?);
                Some(Prefix { length, hash })
            };
            let line_ends = (memchr_iter(b'\n', &bytes).zip(1_u64..))
                .filter(|(_, line)| *line <= FIRST_LINES || line.is_power_of_two())
                .map(|(at, _)| at as u64 + 1);
            let mut expected: Vec<_> = line_ends.chain(MILESTONE_BYTES).filter_map(prefix).collect();
            expected.sort_unstable();
            expected.dedup();
            prop_assert_eq!(&found.milestones.0, &expected);
            prop_assert_eq!(found.lines as usize, memchr_iter(b'\n', &bytes).count());
            prop_assert!(wanted.into_iter().filter_map(prefix).all(|own| found.starts_with(own)));
            let text = String::from(found.milestones.clone());
            prop_assert_eq!(Prefixes::try_from(text), Ok(found.milestones));
        }
    }
}
