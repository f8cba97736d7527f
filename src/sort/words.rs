//! Sorting many words, on all threads.

use rayon::prelude::*;

use crate::series::column::Number;
use crate::{Job, Result};

/// Up to this many words fit the cache, and go to the standard library's sort as they are.
pub const CACHED_WORDS: usize = 1 << 15;
/// More places to write to than this would not stay in the cache.
const DIGIT_BITS: u32 = 10;

/// Deals long input out by its highest differing bits, and sorts each heap on its own.
pub fn sort(words: &mut [u64], job: &Job) -> Result<()> {
    if words.len() <= CACHED_WORDS {
        words.sort_unstable();
        return Ok(());
    }
    job.check()?;
    if words.is_sorted_by(|a, b| a > b) {
        words.reverse();
    }
    if words.is_sorted() {
        return Ok(());
    }
    let (least, greatest) = extremes(words);
    let shift = ((greatest - least).ilog2() + 1).saturating_sub(DIGIT_BITS);
    let digit = |word: &u64| ((word - least) >> shift) as usize % (1 << DIGIT_BITS);
    let part_words = (words.len().div_ceil(rayon::current_num_threads())).max(CACHED_WORDS);
    let counts = words.par_chunks(part_words).map(|part| {
        let mut counts = [0; 1 << DIGIT_BITS];
        part.iter().for_each(|word| counts[digit(word)] += 1);
        counts
    });
    let counts: Vec<[usize; 1 << DIGIT_BITS]> = counts.collect();

    let mut dealt = vec![0; words.len()];
    let (mut rest, mut places) = (&mut dealt[..], Vec::new());
    places.resize_with(counts.len(), Vec::new);
    for digit in 0..1 << DIGIT_BITS {
        for (places, counts) in places.iter_mut().zip(&counts) {
            let place = rest.split_off_mut(..counts[digit]).unwrap_or_default();
            places.push(place.iter_mut());
        }
    }
    (words.par_chunks(part_words).zip(places)).for_each(|(part, mut places)| {
        for word in part {
            (places[digit(word)].next().into_iter()).for_each(|place| *place = *word);
        }
    });

    let (mut sorted, mut dealt) = (words, &mut dealt[..]);
    let heaps = (0..1 << DIGIT_BITS).filter_map(|digit| {
        let count: usize = counts.iter().map(|counts| counts[digit]).sum();
        (sorted.split_off_mut(..count)).zip(dealt.split_off_mut(..count))
    });
    (heaps.collect::<Vec<_>>().into_par_iter()).try_for_each(|(sorted, heap)| {
        sort(heap, job)?;
        sorted.copy_from_slice(heap);
        Ok(())
    })
}

/// The least and the greatest of one or more words.
#[inline]
pub fn extremes(words: &[u64]) -> (u64, u64) {
    let widen = |a: (u64, u64), b: (u64, u64)| (a.0.min(b.0), a.1.max(b.1));
    match words.len() {
        ..32 => (words.iter()).fold((u64::MAX, 0), |all, &word| widen(all, (word, word))),
        32..=CACHED_WORDS => Number::Unsigned(8).extremes(words).unwrap_or_default(),
        _ => (words.par_chunks(CACHED_WORDS).map(extremes)).reduce(|| (u64::MAX, 0), widen),
    }
}
