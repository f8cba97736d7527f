//! The numbering of rows against a map of whole rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::ThreadPoolBuilder;

use super::column::{Chunking, Column};
use super::{NULL, Series};
use crate::{Job, Table};

type Row = Vec<Option<Vec<u8>>>;

/// Values of every length around the limits of short ones. Some differ only in trailing zeros.
fn value(pick: usize) -> Option<Vec<u8>> {
    let mut value = (pick / 80).to_le_bytes()[..3].to_vec();
    value.resize(pick % 80, 0);
    (pick % 11 != 3).then_some(value)
}

/// Stretches that are random, that repeat earlier rows and that repeat one row. Columns gain values
/// as the rows go on, so their fields are outgrown early and late.
fn rows(count: usize, columns: usize, random: &mut SmallRng) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    while rows.len() < count {
        let (start, kind) = (rows.len(), random.random_range(0..3));
        let distance = random.random_range(1..=start.max(1));
        for at in start..start + random.random_range(1..6000) {
            let fresh = (0..columns).map(|column| {
                let distinct = 1 + at * column * column / 400 / columns;
                value(column + random.random_range(0..distinct))
            });
            rows.push(match kind {
                1 if start > 0 => rows[at - distance].clone(),
                2 if at % 7 > 0 => rows[at - 1].clone(),
                _ => fresh.collect(),
            });
        }
    }
    rows
}

/// The batches are slices of one, or else each has buffers and dictionaries of its own.
fn table(rows: &[Row], batch_rows: usize, are_slices: bool) -> Table {
    let keys = DataType::Dictionary(DataType::Int32.into(), DataType::Binary.into());
    let types = [
        DataType::Binary,
        DataType::BinaryView,
        keys,
        DataType::LargeBinary,
    ];
    let batch = |rows: &[Row]| {
        let columns = (0..rows[0].len()).map(|at| {
            let values: ArrayRef = Arc::new(BinaryArray::from_iter(
                rows.iter().map(|row| row[at].as_ref()),
            ));
            (
                format!("c{at}"),
                cast(&values, &types[at % 4]).unwrap(),
                true,
            )
        });
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let whole = batch(rows);
    let batches = (rows.chunks(batch_rows).enumerate()).map(|(at, rows)| match are_slices {
        true => whole.slice(at * batch_rows, rows.len()),
        false => batch(rows),
    });
    Table::new(whole.schema(), batches.collect())
}

/// Numbers in the order of first sight, and where each was first seen.
fn numbered<T: Eq + std::hash::Hash>(
    items: impl Iterator<Item = Option<T>>,
) -> (Vec<u32>, Vec<u32>) {
    let (mut known, mut firsts) = (HashMap::new(), Vec::new());
    let numbers = items.zip(0..).map(|(item, at)| {
        item.map_or(NULL, |item| {
            *known.entry(item).or_insert_with(|| {
                firsts.push(at);
                firsts.len() as u32 - 1
            })
        })
    });
    (numbers.collect(), firsts)
}

#[test]
fn rows_and_values_are_numbered_in_the_order_of_first_sight_on_any_threads() {
    let cases = [
        (90_000, 4, 70_000),
        (50_000, 23, 999),
        (200, 1, 7),
        (60_000, 7, 1500),
    ];
    for (seed, (count, width, batch_rows)) in (0..).zip(cases) {
        let rows = rows(count, width, &mut SmallRng::seed_from_u64(seed));
        check(&rows, batch_rows, seed < 3);
    }
}

#[test]
fn one_changed_row_in_a_late_scrape_is_noticed() {
    const SERIES: usize = 17_000;
    for changed in [3 * SERIES + 2047, 4 * SERIES - 1, 5 * SERIES + 4100] {
        let row = |at: usize| match at == changed {
            true => vec![Some(b"other".to_vec())],
            false => vec![Some((at % SERIES).to_string().into_bytes())],
        };
        check(&Vec::from_iter((0..6 * SERIES - 9).map(row)), 40_000, true);
    }
}

#[test]
fn values_that_only_together_spell_the_first_are_told_from_it() {
    for odd in [["a", "bab"], ["", "abab"], ["ab", "ba"]] {
        let texts = ["ab"; 40].into_iter().chain(odd).chain(["ab"; 400]);
        let row = |(text, at): (&str, u32)| vec![Some(text.into()), Some(at.to_le_bytes().into())];
        check(&Vec::from_iter(texts.zip(0..).map(row)), 1000, true);
    }
}

fn check(rows: &[Row], batch_rows: usize, are_slices: bool) {
    let table = table(rows, batch_rows, are_slices);
    let chunking = Chunking::of(&table).unwrap();
    let columns = (0..rows[0].len()).map(|at| Column::of(&table, at, &chunking).unwrap());
    let columns: Vec<Column> = columns.collect();
    let (of_row, first_rows) = numbered(rows.iter().map(Some));
    for threads in [1, 2, 5] {
        let pool = ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap();
        let find = || Series::of_columns(&Vec::from_iter(&columns), &chunking, &Job::default());
        let (series, coded) = pool.install(find).unwrap();
        assert!(series.of_row == of_row && series.first_rows == first_rows);
        for (at, coded) in coded.iter().enumerate() {
            let (codes, firsts) = numbered(rows.iter().map(|row| row[at].as_ref()));
            let of_series = first_rows.iter().map(|row| codes[*row as usize]);
            assert!(of_series.eq(coded.codes.iter().copied()) && coded.rows == firsts);
        }
    }
}
