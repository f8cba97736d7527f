//! Estimates how many distinct values a column has, from a few of its rows.

use foldhash::{HashMap, HashMapExt};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Random rows among one or more, ascending. Equal counts give equal samples.
pub fn sample_rows(rows: usize) -> Vec<u32> {
    let mut random = SmallRng::seed_from_u64(0);
    let mut sample: Vec<u32> = (0..4 * rows.isqrt())
        .map(|_| random.random_range(0..rows as u32))
        .collect();
    sample.sort_unstable();
    sample.dedup();
    sample
}

/// Chao's estimate of the distinct values behind a sample. It goes by those seen once and twice, so
/// a very common value cannot hide many rare ones.
pub fn distinct(hashes: &[u64]) -> usize {
    let mut counts: HashMap<u64, usize> = HashMap::with_capacity(hashes.len());
    for alike in hashes.chunk_by(|a, b| a == b) {
        *counts.entry(alike[0]).or_default() += alike.len();
    }
    let seen = |times| counts.values().filter(|&&count| count == times).count();
    let (once, twice) = (seen(1), seen(2));
    counts.len() + once * once.saturating_sub(1) / (2 * (twice + 1))
}
