//! The comparison sort: one key at a time, as packed integers, and the next key only on ties.

use rayon::prelude::*;

use crate::series::column::{Column, ValueOrder, Words};
use crate::{Job, Result};

/// Ranges longer than this are shared between threads.
const PARALLEL_ITEMS: usize = 16_384;
const MIN_PACKED_ITEMS: usize = 16;
/// One comparison sort takes well under a second up to this length; see [`sort_in_parts`].
const UNINTERRUPTED_ITEMS: usize = 1 << 22;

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

impl<'a> Key<'a> {
    pub fn column(column: &'a Column, descending: bool) -> Self {
        Self::Column {
            column,
            words: column.words(),
            descending,
        }
    }
}

/// An integer that orders an item, and the item. Items start out ascending, so sorting by both is
/// stable.
type Pair = (u64, u32);

/// Sorts ascending `items` by `keys`, stably.
pub fn sort(items: &mut [u32], keys: &[Key<'_>], job: &Job) -> Result<()> {
    sort_with(items, keys, &mut Vec::new(), job)
}

/// The order that the items of a range are known to have before it is sorted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trend {
    Sorted,
    Reversed,
    Unknown,
}

/// Sorts each range of `items` on its own. `ends` are where they end, counted from `start`;
/// `trends` has one for each, or is empty.
pub fn sort_ranges(
    items: &mut [u32],
    start: u32,
    ends: &[u32],
    trends: &[Trend],
    keys: &[Key<'_>],
    job: &Job,
) -> Result<()> {
    if keys.is_empty() || ends.len() == items.len() {
        return Ok(());
    }
    if items.len() > PARALLEL_ITEMS && ends.len() > 1 {
        job.check()?;
        let (left_ends, right_ends) = ends.split_at(ends.len() / 2);
        let (left_trends, right_trends) = trends.split_at(trends.len() / 2);
        let middle = left_ends[left_ends.len() - 1];
        let (left, right) = items.split_at_mut((middle - start) as usize);
        let (left, right) = rayon::join(
            || sort_ranges(left, start, left_ends, left_trends, keys, job),
            || sort_ranges(right, middle, right_ends, right_trends, keys, job),
        );
        return left.and(right);
    }
    let (mut pairs, mut from) = (Vec::new(), 0);
    for (number, end) in ends.iter().enumerate() {
        let to = (end - start) as usize;
        match trends.get(number) {
            Some(Trend::Sorted) => {}
            Some(Trend::Reversed) => items[from..to].reverse(),
            _ => sort_with(&mut items[from..to], keys, &mut pairs, job)?,
        }
        from = to;
    }
    Ok(())
}

fn sort_with(items: &mut [u32], keys: &[Key<'_>], pairs: &mut Vec<Pair>, job: &Job) -> Result<()> {
    let Some((key, later)) = keys.split_first().filter(|_| items.len() > 1) else {
        return Ok(());
    };
    let mut nulls = Vec::new();
    pairs.clear();
    // The ends of the stretches of equal values are needed only if a later key is to order them.
    let mut ends = Vec::new();
    match *key {
        Key::Ranks { ranks, via } => {
            pairs.extend(items.iter().map(|&item| {
                (
                    ranks[via.map_or(item, |series| series[item as usize]) as usize],
                    item,
                )
            }));
        }
        Key::Column {
            column,
            ref words,
            descending,
        } => {
            let flip = if descending { u64::MAX } else { 0 };
            match (column.kind, words) {
                (ValueOrder::Number(number), Some(words)) => {
                    pairs.resize(items.len(), (0, 0));
                    words.gather(items, pairs, |bits, row| (bits, row));
                    pairs
                        .iter_mut()
                        .for_each(|pair| pair.0 = number.key(pair.0) ^ flip);
                }
                (ValueOrder::Number(number), None) => {
                    for &row in items.iter() {
                        match column.get(row) {
                            Some(value) => pairs.push((number.key(number.bits(value)) ^ flip, row)),
                            None => nulls.push(row),
                        }
                    }
                }
                (ValueOrder::Bytes, _) => {
                    sort_bytes(column, descending, items, pairs, &mut ends, job)?;
                    return sort_ranges(items, 0, &ends, &[], later, job);
                }
            }
        }
    }
    sort_pairs(pairs, job)?;
    items
        .iter_mut()
        .zip(pairs.iter())
        .for_each(|(item, pair)| *item = pair.1);
    items[pairs.len()..].copy_from_slice(&nulls);
    if later.is_empty() {
        return Ok(());
    }
    ends.extend(
        (1..pairs.len())
            .filter(|&at| pairs[at].0 != pairs[at - 1].0)
            .map(|at| at as u32),
    );
    ends.extend([pairs.len() as u32, items.len() as u32]);
    ends.dedup();
    ends.retain(|&end| end > 0);
    sort_ranges(items, 0, &ends, &[], later, job)
}

/// Orders strings by the 8 bytes after what they all share, and compares them whole only on ties.
fn sort_bytes(
    column: &Column,
    descending: bool,
    items: &mut [u32],
    pairs: &mut Vec<Pair>,
    ends: &mut Vec<u32>,
    job: &Job,
) -> Result<()> {
    let (mut values, mut nulls) = (Vec::with_capacity(items.len()), Vec::new());
    for &row in items.iter() {
        match column.get(row) {
            Some(value) => values.push((value, row)),
            None => nulls.push(row),
        }
    }
    let first = values.first().map_or(&[][..], |value| value.0);
    let shared = values
        .iter()
        .fold(first.len(), |shared, (value, _)| match shared {
            0 => 0,
            _ if value.starts_with(&first[..shared]) => shared,
            _ => first.iter().zip(*value).take_while(|(a, b)| a == b).count(),
        });
    let flip = if descending { u64::MAX } else { 0 };
    pairs.extend(
        values
            .iter()
            .zip(0..)
            .map(|((value, _), index)| (prefix(&value[shared..]) ^ flip, index)),
    );
    sort_pairs(pairs, job)?;
    let value = |pair: &Pair| &values[pair.1 as usize].0[shared..];
    let order = |a: &Pair, b: &Pair| {
        let order = value(a).cmp(value(b));
        if descending { order.reverse() } else { order }.then(a.1.cmp(&b.1))
    };
    let mut done = 0;
    for tie in pairs.chunk_by_mut(|a, b| a.0 == b.0) {
        if tie[1..].iter().any(|pair| value(pair) != value(&tie[0])) {
            job.check()?;
            if tie.len() > PARALLEL_ITEMS {
                tie.par_sort_unstable_by(order);
            } else {
                tie.sort_unstable_by(order);
            }
            ends.extend(
                (1..tie.len())
                    .filter(|&at| value(&tie[at]) != value(&tie[at - 1]))
                    .map(|at| (done + at) as u32),
            );
        }
        done += tie.len();
        ends.push(done as u32);
    }
    items
        .iter_mut()
        .zip(pairs.iter())
        .for_each(|(item, pair)| *item = values[pair.1 as usize].1);
    items[done..].copy_from_slice(&nulls);
    ends.extend((!nulls.is_empty()).then_some(items.len() as u32));
    Ok(())
}

#[inline(always)]
fn prefix(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(head) => u64::from_be_bytes(*head),
        None => value
            .iter()
            .zip((0..8).rev())
            .fold(0, |word, (&byte, place)| {
                word | u64::from(byte) << (8 * place)
            }),
    }
}

fn sort_pairs(pairs: &mut [Pair], job: &Job) -> Result<()> {
    sort_in_parts(pairs, rayon::current_num_threads(), job)
}

/// Cuts a long input at its median, so that `threads` can share it and Ctrl-C is seen between the
/// parts. Each part goes to the standard library's sort, which is twice as fast as rayon's.
fn sort_in_parts(pairs: &mut [Pair], threads: usize, job: &Job) -> Result<()> {
    let wide = |pair: &Pair| u128::from(pair.0) << 32 | u128::from(pair.1);
    let most = if threads > 1 {
        PARALLEL_ITEMS
    } else {
        UNINTERRUPTED_ITEMS
    };
    if pairs.len() <= most {
        if !sort_packed(pairs) {
            pairs.sort_unstable_by_key(wide);
        }
    } else if pairs.is_sorted_by(|a, b| a.0 > b.0) {
        pairs.reverse();
    } else if !pairs.is_sorted() {
        job.check()?;
        let (low, _, high) = pairs.select_nth_unstable_by_key(pairs.len() / 2, wide);
        let half = |pairs| sort_in_parts(pairs, threads.div_ceil(2), job);
        let (low, high) = rayon::join(|| half(low), || half(high));
        low.and(high)?;
    }
    Ok(())
}

/// Sorts the pairs as single words, twice as fast, if their keys and items lie close enough to fit.
fn sort_packed(pairs: &mut [Pair]) -> bool {
    if pairs.len() < MIN_PACKED_ITEMS {
        return false;
    }
    let (least, greatest, items) = (pairs.iter()).fold((u64::MAX, 0, 0), |all, &(key, item)| {
        (key.min(all.0), key.max(all.1), item | all.2)
    });
    let item_bits = u32::BITS - items.leading_zeros();
    if (greatest - least).leading_zeros() < item_bits {
        return false;
    }
    let pack = |&(key, item): &Pair| (key - least) << item_bits | u64::from(item);
    let mut words: Vec<u64> = pairs.iter().map(pack).collect();
    words.sort_unstable();
    for (pair, word) in pairs.iter_mut().zip(words) {
        *pair = (
            (word >> item_bits) + least,
            (word & ((1 << item_bits) - 1)) as u32,
        );
    }
    true
}
