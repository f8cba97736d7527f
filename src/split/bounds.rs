//! The least and greatest value, the nulls and the regex of a column, and values as JSON.

use arrow::array::{Array, AsArray, BooleanBufferBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;
use rayon::prelude::*;
use serde_json::Value;

use super::regex::PrefixTrie;
use super::shorten;
use crate::series::NULL;
use crate::series::column::{Column, Number, ValueOrder};
use crate::sort::{Sorted, SourceColumn};
use crate::{Job, Result};

/// Longer strings are shortened in our footer keys.
pub const BOUND_BYTES: usize = 256;
const STEP_ROWS: usize = 1 << 16;

/// A value, and bytes that order as it does.
#[derive(Clone)]
pub struct Bound {
    pub order_key: Vec<u8>,
    pub json: Value,
}

/// What is known of a column's values.
#[derive(Clone, Default)]
pub struct ColumnBounds {
    pub extremes: Option<(Bound, Bound)>,
    pub nulls: u64,
    pub prefixes: PrefixTrie,
}

impl ColumnBounds {
    /// Of the column at `index` of `rows`. Call it inside [`Job::parallel`].
    pub fn of(rows: &Sorted, index: usize, job: &Job) -> Result<Self> {
        let column = &rows.columns()[index];
        let is_text = *column.field.data_type() == DataType::Utf8;
        let (mut nulls, is_all) = (0, rows.num_rows() == rows.input_rows());
        // Rows are visited in the order of the input, which is far kinder to the cache.
        let visited: Option<Vec<u32>> = match &column.per_series {
            Some(coded) if is_all && !coded.codes.contains(&NULL) => Some(coded.rows.clone()),
            Some(coded) => {
                let runs = rows.coded_runs(&coded.codes).into_iter();
                let codes = runs.filter_map(|(code, length)| {
                    nulls += if code == NULL { u64::from(length) } else { 0 };
                    (code != NULL).then_some(code)
                });
                let codes = distinct(&codes.collect::<Vec<_>>()).into_iter();
                Some(codes.map(|code| coded.rows[code as usize]).collect())
            }
            None => (!is_all).then(|| distinct(rows.order())),
        };
        let count = visited.as_ref().map_or(rows.num_rows(), Vec::len);
        let steps = (0..count.div_ceil(STEP_ROWS)).into_par_iter().map(|step| {
            job.check()?;
            let range = step * STEP_ROWS..count.min((step + 1) * STEP_ROWS);
            match (&visited, column.flat().kind, column.flat().words()) {
                (Some(rows), ..) => Self::of_rows(column, &rows[range], is_text),
                (None, ValueOrder::Number(number), Some(words)) => {
                    let (mut start, mut rows) = (range.start, Vec::new());
                    for bits in words.stretch(range) {
                        rows.extend(extreme_places(bits, number).map(|at| (start + at) as u32));
                        start += bits.len();
                    }
                    Self::of_rows(column, &rows, is_text)
                }
                _ => Self::of_rows(
                    column,
                    &Vec::from_iter(range.map(|row| row as u32)),
                    is_text,
                ),
            }
        });
        let mut all = Self {
            nulls,
            ..Self::default()
        };
        steps
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .for_each(|step| all.merge(step));
        Ok(all)
    }

    fn of_rows(column: &SourceColumn, rows: &[u32], is_text: bool) -> Result<Self> {
        let (cells, mut bounds) = (column.flat(), Self::default());
        let values = rows.iter().filter_map(|&row| {
            let value = cells.get(row);
            bounds.nulls += u64::from(value.is_none());
            value
                .inspect(|value| {
                    if is_text {
                        bounds.prefixes.add(value)
                    }
                })
                .zip(Some(row))
        });
        let found = match (cells.kind, cells.words()) {
            (ValueOrder::Number(number), Some(words)) => {
                let mut bits = vec![0; rows.len()];
                words.gather(rows, &mut bits);
                let mut found = extreme_places(&bits, number).map(|at| rows[at]);
                found.next().zip(found.next())
            }
            (ValueOrder::Number(number), None) => {
                extreme_rows(values.map(|(value, row)| (number.key(number.bits(value)), row)))
            }
            // Most values differ from both extremes in their first byte, which saves a call.
            (ValueOrder::Bytes, _) => {
                extreme_rows(values.map(|(value, row)| ((value.first().copied(), value), row)))
            }
        };
        let bound = |row| {
            Ok::<_, crate::Error>(Bound {
                order_key: cells.order_key(row).unwrap_or_default(),
                json: json(column, row)?,
            })
        };
        if let Some((min, max)) = found {
            bounds.extremes = Some((bound(min)?, bound(max)?));
        }
        Ok(bounds)
    }

    /// Adds further rows of the same column.
    pub fn merge(&mut self, other: Self) {
        self.nulls += other.nulls;
        self.prefixes.merge(&other.prefixes);
        self.extremes = match (self.extremes.take(), other.extremes) {
            (Some(ours), Some(theirs)) => {
                let order = |a: &Bound, b: &Bound| a.order_key.cmp(&b.order_key);
                Some((
                    std::cmp::min_by(ours.0, theirs.0, order),
                    std::cmp::max_by(ours.1, theirs.1, order),
                ))
            }
            (ours, theirs) => ours.or(theirs),
        };
    }

    /// The minimum and maximum, with strings shortened to about `limit` bytes.
    pub fn min_max(&self, data_type: &DataType, limit: usize) -> (Value, Value) {
        let Some((min, max)) = &self.extremes else {
            return (Value::Null, Value::Null);
        };
        if !holds_bytes(data_type) {
            return (min.json.clone(), max.json.clone());
        }
        let (min, max) = shorten::bounds(&min.order_key, &max.order_key, data_type, limit);
        (bytes_json(&min, data_type), bytes_json(&max, data_type))
    }
}

/// The numbers in ascending order, each once.
fn distinct(numbers: &[u32]) -> Vec<u32> {
    let (Some(&min), Some(&max)) = (numbers.iter().min(), numbers.iter().max()) else {
        return Vec::new();
    };
    let mut seen = BooleanBufferBuilder::new(0);
    seen.append_n((max - min) as usize + 1, false);
    numbers
        .iter()
        .for_each(|number| seen.set_bit((number - min) as usize, true));
    seen.finish()
        .set_indices_u32()
        .map(|offset| min + offset)
        .collect()
}

/// Where the least of `bits` is, and then the greatest.
fn extreme_places(bits: &[u64], number: Number) -> impl Iterator<Item = usize> {
    const STEP: usize = 256;
    let extremes = number.extremes(bits).into_iter().flat_map(<[u64; 2]>::from);
    extremes.filter_map(|found| {
        // `contains` compares many at once.
        let start = STEP * bits.chunks(STEP).position(|step| step.contains(&found))?;
        Some(start + bits[start..].iter().position(|bits| *bits == found)?)
    })
}

fn extreme_rows<K: Ord + Copy>(mut values: impl Iterator<Item = (K, u32)>) -> Option<(u32, u32)> {
    let first = values.next()?;
    let (mut min, mut max) = (first, first);
    for value in values {
        if value.0 < min.0 {
            min = value;
        } else if value.0 > max.0 {
            max = value;
        }
    }
    Some((min.1, max.1))
}

fn holds_bytes(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_)
    )
}

fn bytes_json(bytes: &[u8], data_type: &DataType) -> Value {
    match data_type {
        DataType::Utf8 => String::from_utf8_lossy(bytes).into(),
        _ => hex::encode(bytes).into(),
    }
}

/// The value in row `row` of a column's chunks, in the form that [`super::SplitMetadata`]
/// describes. A long string is cut short.
pub fn json(column: &SourceColumn, row: u32) -> Result<Value> {
    let (cells, data_type): (&Column, _) = (column.flat(), column.field.data_type());
    let Some(value) = cells.get(row) else {
        return Ok(Value::Null);
    };
    let (chunk, offset) = cells.chunking.locate(row);
    let array = column.chunks[chunk].slice(offset, 1);
    Ok(match cells.kind {
        _ if holds_bytes(data_type) => bytes_json(
            &shorten::bounds(value, &[], data_type, BOUND_BYTES).0,
            data_type,
        ),
        _ if *data_type == DataType::Boolean => (value != [0]).into(),
        ValueOrder::Number(Number::Float(_)) => match cast(&array, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .value(0)
        {
            f64::INFINITY => "Infinity".into(),
            f64::NEG_INFINITY => "-Infinity".into(),
            number if number.is_nan() => "NaN".into(),
            number => number.into(),
        },
        ValueOrder::Number(number @ Number::Unsigned(_)) => number.bits(value).into(),
        ValueOrder::Number(number) if !data_type.is_decimal() => (number.bits(value) as i64).into(),
        _ => array_value_to_string(&array, 0)?.into(),
    })
}
