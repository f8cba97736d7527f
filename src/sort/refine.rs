//! The comparison sort: one key at a time, and the next key only on ties.
//!
//! Only words are ever sorted. An item's word has its number in the low bits, and above them as
//! much of its key as fits. Items whose words tie go round again, with what is left of the key. A
//! round fetches the keys of many short ranges together, so that their cache misses overlap.

use std::ops::Range;

use rayon::prelude::*;

use super::words::{self, CACHED_WORDS};
use crate::series::bytes::{prefetch, shared_prefix};
use crate::series::column::{Column, ValueOrder, Words};
use crate::{Job, Result};

/// A thread takes ranges until it has this many items.
const BATCH_ITEMS: usize = 4096;
const NULL_WORD: u64 = u64::MAX;

/// What orders items. Nulls come last in both directions.
pub enum Key<'a> {
    /// An ascending integer for each item, or for each series where `via` maps rows to series.
    Ranks {
        ranks: &'a [u64],
        via: Option<&'a [u32]>,
    },
    /// A column; items are its rows.
    Column {
        column: &'a Column,
        words: Option<Words<'a>>,
        descending: bool,
    },
}

/// Two or more neighbouring items that no key has told apart yet. Their numbers ascend.
#[derive(Clone, Copy)]
pub struct Tie {
    start: u32,
    end: u32,
    /// How many bytes their strings are known to share.
    shared_bytes: usize,
}

impl Tie {
    pub fn new(start: u32, end: u32) -> Option<Self> {
        (end - start > 1).then_some(Self {
            start,
            end,
            shared_bytes: 0,
        })
    }

    fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Its place among the items of a batch.
    fn within(&self, batch: &[Self]) -> Range<usize> {
        (self.start - batch[0].start) as usize..(self.end - batch[0].start) as usize
    }

    /// The positions of its items but the first.
    pub fn followers(&self) -> Range<usize> {
        self.start as usize + 1..self.end as usize
    }
}

/// The ties that a round leaves.
#[derive(Default)]
struct TiesLeft {
    /// The same key may yet tell these apart.
    undecided: Vec<Tie>,
    /// These are equal in that key.
    equal: Vec<Tie>,
}

/// Sorts ascending `items` by `keys`, stably. Returns the ranges that are equal in all of them.
pub fn sort(items: &mut [u32], keys: &[Key<'_>], job: &Job) -> Result<Vec<Tie>> {
    let all = Tie::new(0, items.len() as u32);
    break_ties(items, Vec::from_iter(all), keys, job)
}

/// The same within each of `ties`, which are in order.
pub fn break_ties(
    items: &mut [u32],
    mut ties: Vec<Tie>,
    keys: &[Key<'_>],
    job: &Job,
) -> Result<Vec<Tie>> {
    for key in keys {
        let mut equal = Vec::new();
        while !ties.is_empty() {
            let left = batches(items, &ties).map(|(items, ties)| key.round(items, ties, job));
            let left: Vec<TiesLeft> = left.collect::<Result<_>>()?;
            ties.clear();
            for left in left {
                ties.extend(left.undecided);
                equal.extend(left.equal);
            }
        }
        // Each round's are in order, and this sort merges such runs.
        equal.sort_by_key(|tie| tie.start);
        ties = equal;
    }
    Ok(ties)
}

/// Turns each of `ranges` round.
pub fn reverse(items: &mut [u32], ranges: &[Tie]) {
    batches(items, ranges).for_each(|(items, ranges)| {
        (ranges.iter()).for_each(|range| items[range.within(ranges)].reverse());
    });
}

/// Groups of ties, each with the items from its first one's start to its last one's end.
fn batches<'a>(
    mut items: &'a mut [u32],
    mut ties: &'a [Tie],
) -> impl IndexedParallelIterator<Item = (&'a mut [u32], &'a [Tie])> {
    let (mut batches, mut done) = (Vec::new(), 0);
    while !ties.is_empty() {
        let mut count = 0;
        let is_full = |tie: &Tie| {
            count += tie.len();
            count >= BATCH_ITEMS
        };
        let last = ties.iter().position(is_full).unwrap_or(ties.len() - 1);
        let (start, end) = (ties[0].start as usize, ties[last].end as usize);
        let own = items.split_off_mut(..end - done).unwrap_or_default();
        batches.push((&mut own[start - done..], &ties[..=last]));
        (ties, done) = (&ties[last + 1..], end);
    }
    batches.into_par_iter()
}

impl<'a> Key<'a> {
    pub fn column(column: &'a Column, descending: bool) -> Self {
        Self::Column {
            column,
            words: column.words(),
            descending,
        }
    }

    /// Sorts each of a batch's ties by as much of this key as a word holds.
    fn round(&self, items: &mut [u32], batch: &[Tie], job: &Job) -> Result<TiesLeft> {
        job.check()?;
        let (mut ties, mut joined) = (batch.to_vec(), Vec::new());
        let tied = match ties.iter().map(Tie::len).sum::<usize>() == items.len() {
            true => &*items,
            false => {
                (batch.iter()).for_each(|tie| joined.extend(&items[tie.within(batch)]));
                &joined[..]
            }
        };
        let (mut words, mut left) = (self.words(tied, &mut ties), TiesLeft::default());
        let mut rest = &mut words[..];
        for tie in ties {
            let words = rest.split_off_mut(..tie.len()).unwrap_or_default();
            self.sort_tie(&mut items[tie.within(batch)], words, tie, &mut left, job)?;
        }
        Ok(left)
    }

    /// For each of `items`, an integer that orders it within its tie.
    fn words(&self, items: &[u32], ties: &mut [Tie]) -> Vec<u64> {
        let mut all = vec![0; items.len()];
        let (column, words, flip) = match *self {
            Self::Ranks { ranks, via } => {
                in_steps(&mut all, items, |out, items| {
                    for (word, &item) in out.iter_mut().zip(items) {
                        *word = ranks[via.map_or(item, |series| series[item as usize]) as usize];
                    }
                });
                return all;
            }
            Self::Column {
                column,
                ref words,
                descending,
            } => (column, words, if descending { u64::MAX } else { 0 }),
        };
        match (column.kind, words) {
            (ValueOrder::Number(number), Some(words)) => in_steps(&mut all, items, |out, items| {
                words.gather(items, out);
                (out.iter_mut()).for_each(|word| *word = number.key(*word) ^ flip);
            }),
            (ValueOrder::Number(number), None) => in_steps(&mut all, items, |out, items| {
                let word = |value| number.key(number.bits(value)) ^ flip;
                fill(out, column, items, |value| value.map_or(NULL_WORD, word));
            }),
            (ValueOrder::Bytes, _) => {
                let mut values = vec![None; items.len()];
                in_steps(&mut values, items, |out, items| {
                    fill(out, column, items, |value| {
                        value.inspect(|it| prefetch(it.first()))
                    });
                });
                let (mut values, mut all) = (&values[..], &mut all[..]);
                for tie in ties {
                    let values = values.split_off(..tie.len()).unwrap_or_default();
                    let out = all.split_off_mut(..tie.len()).unwrap_or_default();
                    tie.shared_bytes = shared_bytes(values, tie.shared_bytes);
                    let word = |value: &[u8]| prefix(&value[tie.shared_bytes..]) ^ flip;
                    in_steps(out, values, |out, values| {
                        for (out, value) in out.iter_mut().zip(values) {
                            *out = value.map_or(NULL_WORD, word);
                        }
                    });
                }
            }
        }
        all
    }

    fn sort_tie(
        &self,
        items: &mut [u32],
        words: &mut [u64],
        tie: Tie,
        left: &mut TiesLeft,
        job: &Job,
    ) -> Result<()> {
        let (least, greatest) = words::extremes(words);
        if least == greatest {
            self.settle(items, tie, least, left);
            return Ok(());
        }
        let item_bits = items[items.len() - 1].ilog2() + 1;
        let dropped = item_bits.saturating_sub((greatest - least).leading_zeros());
        in_steps(words, items, |words, items| {
            for (word, item) in words.iter_mut().zip(items) {
                *word = (*word - least) >> dropped << item_bits | u64::from(*item);
            }
        });
        words::sort(words, job)?;
        in_steps(items, words, |items, words| {
            for (item, word) in items.iter_mut().zip(words) {
                *item = (word & ((1 << item_bits) - 1)) as u32;
            }
        });
        let is_whole = dropped == 0
            && greatest != NULL_WORD
            && !matches!(self, Self::Column { column, .. } if column.kind == ValueOrder::Bytes);
        match is_whole {
            true => find_ties(words, item_bits, tie.start, 0, &mut left.equal),
            false => find_ties(
                words,
                item_bits,
                tie.start,
                tie.shared_bytes,
                &mut left.undecided,
            ),
        }
        Ok(())
    }

    /// All items have `word`, and so are equal. Only [`NULL_WORD`] can hide a difference, since nulls
    /// share it with the number that sorts last.
    fn settle(&self, items: &mut [u32], tie: Tie, word: u64, left: &mut TiesLeft) {
        let mut nulls_from = tie.end;
        if let Self::Column {
            column,
            words: None,
            ..
        } = self
            && word == NULL_WORD
        {
            let (present, nulls): (Vec<u32>, Vec<u32>) =
                items.iter().partition(|row| column.get(**row).is_some());
            nulls_from -= nulls.len() as u32;
            items.copy_from_slice(&[present, nulls].concat());
        }
        left.equal.extend(Tie::new(tie.start, nulls_from));
        left.equal.extend(Tie::new(nulls_from, tie.end));
    }
}

/// Runs `work` on both slices, in parallel chunks if they are long.
#[inline(always)]
fn in_steps<A: Send, B: Sync>(out: &mut [A], from: &[B], work: impl Fn(&mut [A], &[B]) + Sync) {
    if out.len() <= CACHED_WORDS {
        return work(out, from);
    }
    let steps = (out.par_chunks_mut(BATCH_ITEMS)).zip(from.par_chunks(BATCH_ITEMS));
    steps.for_each(|(out, from)| work(out, from));
}

/// Sets each of `out` from the value in its row.
#[inline(always)]
fn fill<'a, T>(
    out: &mut [T],
    column: &'a Column,
    rows: &[u32],
    make: impl Fn(Option<&'a [u8]>) -> T,
) {
    let mut out = out.iter_mut();
    column.for_each(rows, |value| {
        (out.next().into_iter()).for_each(|slot| *slot = make(value));
    });
}

/// Adds the ranges of sorted `words` that differ in their items alone. The first is at `start`.
fn find_ties(words: &[u64], item_bits: u32, start: u32, shared_bytes: usize, ties: &mut Vec<Tie>) {
    let is_tied = |a: &u64, b: &u64| (a ^ b) >> item_bits == 0;
    if words.len() > CACHED_WORDS {
        let middle = &words[words.len() / 2];
        let from = words.partition_point(|word| word < middle && !is_tied(word, middle));
        let to = words.partition_point(|word| word < middle || is_tied(word, middle));
        let (mut later, after) = (Vec::new(), start + to as u32);
        rayon::join(
            || find_ties(&words[..from], item_bits, start, shared_bytes, ties),
            || find_ties(&words[to..], item_bits, after, shared_bytes, &mut later),
        );
        ties.extend(Tie::new(start + from as u32, after).map(|tie| Tie {
            shared_bytes,
            ..tie
        }));
        return ties.append(&mut later);
    }
    let mut end = start;
    for alike in words.chunk_by(is_tied) {
        end += alike.len() as u32;
        ties.extend(Tie::new(end - alike.len() as u32, end).map(|tie| Tie {
            shared_bytes,
            ..tie
        }));
    }
}

/// How many bytes all values share at their start, which is at least `known`.
fn shared_bytes(values: &[Option<&[u8]>], mut known: usize) -> usize {
    // All values are compared in ever longer windows, so no more is read than twice what they share.
    let mut window = 64;
    loop {
        let mut rests = values.iter().flatten().map(|value| &value[known..]);
        let first = rests.next().unwrap_or_default();
        let mut shared = &first[..first.len().min(window)];
        while let Some(rest) = rests.next().filter(|_| !shared.is_empty()) {
            shared = &shared[..shared_prefix(shared, rest)];
        }
        known += shared.len();
        if shared.len() < window {
            return known;
        }
        window *= 2;
    }
}

/// The first 7 bytes, then the length up to 8, plus one so that no direction gives [`NULL_WORD`].
#[inline(always)]
fn prefix(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(head) => u64::from_be_bytes(*head) & !0xff | 9,
        None => (value.iter().zip((0..8).rev()))
            .fold(value.len() as u64 + 1, |word, (&byte, place)| {
                word | u64::from(byte) << (8 * place)
            }),
    }
}
