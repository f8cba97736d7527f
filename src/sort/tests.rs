//! The sorter against Arrow's `lexsort_to_indices`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{
    SortColumn, SortOptions, cast, concat_batches, lexsort_to_indices, take_record_batch,
};
use arrow::datatypes::DataType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{SchemaColumn, SortSchema};
use crate::{Job, Table};

const TEXTS: [&str; 8] = [
    "",
    "\0",
    "a",
    "a\0",
    "12345678",
    "123456789",
    "a long shared prefix 1",
    "a long shared prefix 2",
];
const FLOATS: [f64; 8] = [
    f64::NAN,
    0.0,
    -0.0,
    1.5,
    -1.5,
    f64::INFINITY,
    f64::NEG_INFINITY,
    -f64::NAN,
];

/// A column of one of several types, from a pick for each row. For the reference, NaNs are alike.
fn column(kind: usize, picks: &[Option<usize>], for_reference: bool) -> ArrayRef {
    let texts = StringArray::from_iter(picks.iter().map(|pick| pick.map(|pick| TEXTS[pick])));
    let numbers = Int64Array::from_iter(picks.iter().map(|pick| pick.map(|pick| pick as i64 - 4)));
    let float = |pick: usize| {
        if for_reference && FLOATS[pick].is_nan() {
            f64::NAN
        } else {
            FLOATS[pick]
        }
    };
    match kind {
        0 => Arc::new(texts),
        1 => cast(&texts, &DataType::Utf8View).unwrap(),
        2 => cast(&texts, &DataType::LargeBinary).unwrap(),
        3 => Arc::new(numbers),
        4 => cast(&numbers, &DataType::Int16).unwrap(),
        5 => cast(&numbers, &DataType::Decimal128(30, 2)).unwrap(),
        _ => Arc::new(Float64Array::from_iter(
            picks.iter().map(|pick| pick.map(float)),
        )),
    }
}

type Picks = [Option<usize>; 3];

/// `keys` are kinds of column, and whether each descends.
fn check_against_arrow(keys: &[(usize, bool)], rows: &[Picks], batch_rows: usize) {
    let columns = |for_reference| {
        let keys = keys.iter().enumerate().map(|(at, key)| {
            column(
                key.0,
                &rows.iter().map(|picks| picks[at]).collect::<Vec<_>>(),
                for_reference,
            )
        });
        keys.chain([Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32)) as ArrayRef])
            .collect::<Vec<_>>()
    };
    let directions = keys.iter().map(|key| key.1).chain([false]);
    let reference = columns(true)
        .into_iter()
        .zip(directions)
        .map(|(values, descending)| SortColumn {
            values,
            options: Some(SortOptions {
                descending,
                nulls_first: false,
            }),
        });
    let expected = lexsort_to_indices(&reference.collect::<Vec<_>>(), None).unwrap();

    let whole = RecordBatch::try_from_iter(
        columns(false)
            .into_iter()
            .enumerate()
            .map(|(at, values)| (format!("c{at}"), values)),
    )
    .unwrap();
    let batches = (0..rows.len())
        .step_by(batch_rows)
        .map(|start| whole.slice(start, batch_rows.min(rows.len() - start)));
    let table = Table::new(whole.schema(), batches.collect());
    let schema: Vec<_> = keys
        .iter()
        .enumerate()
        .map(|(at, key)| SchemaColumn {
            name: format!("c{at}"),
            descending: key.1,
        })
        .collect();
    let (spec, job) = (
        SortSchema::new(&schema, &[]).unwrap().into(),
        Job::default(),
    );

    assert_eq!(
        &super::sort_indices(&table, &spec, &job).unwrap()[..],
        &expected.values()[..]
    );
    let sorted = super::sort(&table, &spec, &job)
        .unwrap()
        .to_table(&job)
        .unwrap();
    assert_eq!(
        concat_batches(&sorted.schema, &sorted.batches).unwrap(),
        take_record_batch(&whole, &expected).unwrap()
    );
}

fn picks() -> impl Strategy<Value = Picks> {
    prop::array::uniform3(prop::option::weighted(0.9, 0..8_usize))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_order_is_arrows_with_the_row_number_as_last_key(
        keys in prop::collection::vec((0..7_usize, any::<bool>()), 1..4),
        scrape in prop::collection::vec(picks(), 1..60),
        scrapes in 1..40_usize,
        gaps in prop::collection::vec(1..2400_usize, 0..8),
        batch_rows in 1..900_usize,
    ) {
        let rows = scrape.repeat(scrapes).into_iter().enumerate();
        let rows = rows.filter_map(|(row, picks)| (!gaps.contains(&row)).then_some(picks));
        check_against_arrow(&keys, &rows.collect::<Vec<_>>(), batch_rows);
    }
}
