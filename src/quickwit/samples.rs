//! Telling which samples Quickwit has already, whatever splits they are in by now.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use foldhash::HashMap;

use super::kind::SplitKind;
use crate::model::names;
use crate::sort::Sorted;
use crate::split::read::{ParquetFile, Query, ReadOptions};
use crate::{Error, Job, Result};

/// A row's series, its second, and the bits of its value or of its sketch's sum.
pub(super) type Sample = [i64; 3];

fn sample_columns(kind: SplitKind) -> [&'static str; 3] {
    let value = match kind {
        SplitKind::Metrics => names::VALUE,
        SplitKind::Sketches => names::SUM,
    };
    [names::TIMESERIES_ID, names::TIMESTAMP_SECS, value]
}

fn samples_in(columns: &[ArrayRef]) -> Result<Vec<Sample>> {
    let ids = cast(&columns[0], &DataType::Int64)?;
    let secs = cast(&columns[1], &DataType::Int64)?;
    let values = cast(&columns[2], &DataType::Float64)?;
    let [ids, secs] = [&ids, &secs].map(|column| column.as_primitive::<Int64Type>().values());
    let values = values.as_primitive::<Float64Type>().values();
    let sample = |row: usize| [ids[row], secs[row], values[row].to_bits().cast_signed()];
    Ok((0..ids.len()).map(sample).collect())
}

/// The samples of rows in Quickwit's layout, in their order.
pub(super) fn samples_of(rows: &Sorted, kind: SplitKind) -> Result<Vec<Sample>> {
    let take = |name| {
        let position = (rows.columns().iter()).position(|own| own.field.name() == name);
        rows.take(position.ok_or_else(|| Error::Internal(format!("no column {name}")))?)
    };
    let columns = sample_columns(kind).into_iter().map(take);
    samples_in(&columns.collect::<Result<Vec<_>>>()?)
}

/// Those of `rows` that `files` lack. Of a sample that they hold twice, two copies are left out.
pub(super) fn lacking(
    rows: &Sorted,
    files: &[ParquetFile],
    kind: SplitKind,
    job: &Job,
) -> Result<Sorted> {
    let samples = samples_of(rows, kind)?;
    let mut copies: HashMap<Sample, u32> = samples.iter().map(|sample| (*sample, 0)).collect();
    let options = ReadOptions {
        columns: Some(sample_columns(kind).map(String::from).into()),
        ..ReadOptions::default()
    };
    for file in files {
        for batch in file.scan(&Query::default(), &options, job)? {
            for sample in samples_in(batch?.columns())? {
                if let Some(count) = copies.get_mut(&sample) {
                    *count = count.saturating_add(1);
                }
            }
        }
    }
    let mut is_held = vec![0; rows.input_rows()];
    for (sample, &row) in samples.iter().zip(rows.order()) {
        if let Some(count @ 1..) = copies.get_mut(sample) {
            (*count, is_held[row as usize]) = (*count - 1, 1);
        }
    }
    Ok(rows.partition(1, &is_held).swap_remove(0))
}
