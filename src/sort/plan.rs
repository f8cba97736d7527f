//! Chooses the columns that are handled once per series rather than once per row.
//!
//! Any choice gives the same order; a good one is many times faster.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::series::cells::{hash, mix};
use crate::series::column::Column;

/// In a sample of `4 * sqrt(rows)`, series of `n` rows give about `8 * (n - 1)` equal pairs.
/// This many stand for series of about 12 rows; shorter ones do not repay finding them.
const MIN_PAIRS: usize = 90;

/// Those of `candidates`, taken in turn, that still leave long series beside the `required` columns.
pub fn series_columns<'a>(
    required: &[usize],
    candidates: &[usize],
    column: impl Fn(usize) -> &'a Column + Sync,
    rows: usize,
) -> Vec<usize> {
    let mut chosen = required.to_vec();
    if candidates.is_empty() || rows == 0 {
        return chosen;
    }
    let mut random = SmallRng::seed_from_u64(0);
    let mut sample: Vec<u32> = (0..4 * rows.isqrt())
        .map(|_| random.random_range(0..rows as u32))
        .collect();
    sample.sort_unstable();
    sample.dedup();
    let hashes = |&index: &usize| {
        sample
            .iter()
            .map(|&row| hash(column(index).get(row)))
            .collect::<Vec<_>>()
    };
    let mixed = |rows: &[u64], column: &[u64]| {
        let mut rows = rows.to_vec();
        rows.iter_mut()
            .zip(column)
            .for_each(|(row, &hash)| mix(row, hash));
        rows
    };
    let all: Vec<Vec<u64>> = required.par_iter().chain(candidates).map(hashes).collect();
    let (fixed, optional) = all.split_at(required.len());
    let mut series = fixed
        .iter()
        .fold(vec![0; sample.len()], |rows, column| mixed(&rows, column));
    let mut pairs = equal_pairs(&series);
    for (&index, column) in candidates.iter().zip(optional) {
        let finer = mixed(&series, column);
        let left = equal_pairs(&finer);
        // A column that the others already determine is free, however short the series are.
        if left >= MIN_PAIRS || (left == pairs && left > 0) {
            chosen.push(index);
            (series, pairs) = (finer, left);
        }
    }
    chosen
}

/// Counts a very common value as if it were merely common, so that it cannot hide many rare ones.
fn equal_pairs(hashes: &[u64]) -> usize {
    let mut sorted = hashes.to_vec();
    sorted.sort_unstable();
    sorted.windows(2).filter(|pair| pair[0] == pair[1]).count()
}
