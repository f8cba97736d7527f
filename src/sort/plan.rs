//! Chooses the columns that are handled once per series rather than once per row.
//!
//! Any choice gives the same order; a good one is many times faster.

use rayon::prelude::*;

use crate::series::bytes::{hash, mix};
use crate::series::column::Column;
use crate::series::distinct::{distinct, sample_rows};

/// Series that are shorter than this on average do not repay finding them.
const MIN_SERIES_ROWS: usize = 12;
const TRIED_TOGETHER: usize = 8;

/// Those of `candidates`, `keys` first, that still leave long series beside the `required` columns.
pub fn series_columns<'a>(
    required: &[usize],
    candidates: &[usize],
    keys: &[usize],
    column: impl Fn(usize) -> &'a Column + Sync,
    rows: usize,
) -> Vec<usize> {
    let mut chosen = required.to_vec();
    if candidates.is_empty() || rows == 0 {
        return chosen;
    }
    let sample = sample_rows(rows);
    let hashes = |&index: &usize| {
        let (column, mut hashes) = (column(index), Vec::with_capacity(sample.len()));
        if column.chunks[0].is_map() {
            let places = sample.iter().map(|&row| column.chunking.locate(row));
            hashes.extend(places.map(|(chunk, offset)| column.chunks[chunk].hash(offset)));
        } else {
            column.for_each(&sample, |value| hashes.push(hash(value)));
        }
        hashes
    };
    let all: Vec<Vec<u64>> = required.par_iter().chain(candidates).map(hashes).collect();
    let (fixed, optional) = all.split_at(required.len());
    let mut series = mixed(&vec![0; sample.len()], fixed.iter());
    let mut count = distinct(&series);
    let mut optional: Vec<_> = candidates.iter().zip(optional).collect();
    // Keys gain most. Of the others, those with few values leave room for more.
    optional.par_sort_by_cached_key(|(index, column)| {
        if keys.contains(index) {
            0
        } else {
            distinct(column)
        }
    });
    // Most columns fit, so several are tried together before each is by itself.
    let mut groups: Vec<_> = optional.chunks(TRIED_TOGETHER).rev().collect();
    while let Some(group) = groups.pop() {
        let finer = mixed(&series, group.iter().map(|(_, column)| *column));
        let more = distinct(&finer);
        // A column that the others already determine is free, however short the series are.
        let is_free = more == count && more < rows / 2;
        // Each further series costs a step in every column, and each further column saves one a row.
        let pays = more.saturating_sub(count) * chosen.len() <= rows;
        if is_free || (pays && more * MIN_SERIES_ROWS <= rows) {
            chosen.extend(group.iter().map(|(index, _)| **index));
            (series, count) = (finer, more);
        } else if group.len() > 1 {
            groups.extend(group.chunks(1).rev());
        }
    }
    chosen
}

/// The hashes of `rows` with those of further columns.
fn mixed<'a>(rows: &[u64], columns: impl Iterator<Item = &'a Vec<u64>>) -> Vec<u64> {
    let mut rows = rows.to_vec();
    for column in columns {
        (rows.iter_mut().zip(column)).for_each(|(row, &hash)| mix(row, hash));
    }
    rows
}
