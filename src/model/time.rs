//! A table's time column, and its unit.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};

use super::{names, no_such_column};
use crate::core::time::TimeUnit;
use crate::core::types::{STRICT, value_type};
use crate::series::column::Number;
use crate::{Error, Result};

/// The position of the time column: `given`, else `timestamp` or `timestamp_secs`, else the only
/// timestamp-typed column. An exemplar's time never counts.
pub fn find_column(schema: &Schema, given: Option<&str>) -> Result<Option<usize>> {
    let position = |name| schema.fields().find(name).map(|(index, _)| index);
    if let Some(name) = given {
        return position(name)
            .map(Some)
            .ok_or_else(|| no_such_column("time_column", name, schema));
    }
    let mut typed = schema.fields().iter().enumerate().filter(|(_, field)| {
        matches!(value_type(field.data_type()), DataType::Timestamp(..))
            && !names::is_exemplar(field.name())
    });
    let only = typed
        .next()
        .filter(|_| typed.next().is_none())
        .map(|(index, _)| index);
    Ok(position(names::TIMESTAMP)
        .or(position(names::TIMESTAMP_SECS))
        .or(only))
}

/// Whether [`ticks`] can read a column of this type.
pub fn has_ticks(data_type: &DataType) -> bool {
    let values = value_type(data_type);
    values.is_integer()
        || matches!(
            values,
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64
        )
}

/// The unit of a column's [`ticks`]: from its type; for integers `given`, else from the name
/// `timestamp_secs`, else from the size of its least and greatest value.
pub fn unit_of(
    field: &Field,
    given: Option<TimeUnit>,
    range: Option<(i64, i64)>,
) -> Option<TimeUnit> {
    match value_type(field.data_type()) {
        DataType::Timestamp(unit, _) => Some((*unit).into()),
        DataType::Date32 | DataType::Date64 => Some(TimeUnit::Millisecond),
        other if other.is_integer() => given
            .or((field.name() == names::TIMESTAMP_SECS).then_some(TimeUnit::Second))
            .or_else(|| range.and_then(|(min, max)| TimeUnit::guess(min, max))),
        _ => None,
    }
}

/// The error for integer times that [`unit_of`] cannot place.
pub fn unknown_unit(column: &str, min: i64, max: i64) -> Error {
    Error::Data(format!(
        "column \"{column}\" holds integers from {min} to {max}, whose unit is not clear; give \
         time_unit=\"s\", \"ms\", \"us\" or \"ns\""
    ))
}

/// A time column as integers since 1970 UTC. Dates give milliseconds.
pub fn ticks(array: &dyn Array) -> Result<Int64Array> {
    let plain = match value_type(array.data_type()) {
        DataType::Date32 => cast(array, &DataType::Date64)?,
        values => cast(array, values)?,
    };

    Ok(cast_with_options(&plain, &DataType::Int64, &STRICT)?
        .as_primitive()
        .clone())
}

/// The least and the greatest of the `ticks` of some chunks.
pub fn range<'a>(chunks: impl IntoIterator<Item = &'a Int64Array>) -> Option<(i64, i64)> {
    let own = |ticks: &Int64Array| match ticks.null_count() {
        0 => (Number::Signed(8).extremes(bytemuck::cast_slice(ticks.values())))
            .map(|(least, greatest)| (least.cast_signed(), greatest.cast_signed())),
        _ => arrow::compute::min(ticks).zip(arrow::compute::max(ticks)),
    };
    (chunks.into_iter().filter_map(own)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// The coarsest unit that holds each of a column's timestamps. Parquet has none above milliseconds.
pub fn coarsest_unit(array: &dyn Array) -> Result<TimeUnit> {
    let DataType::Timestamp(own, _) = value_type(array.data_type()) else {
        return Ok(TimeUnit::Millisecond);
    };
    let (ticks, own) = (ticks(array)?, TimeUnit::from(*own));
    // Constant divisors compile to multiplications.
    let (by_million, by_thousand) = (
        |tick: i64| tick % 1_000_000 == 0,
        |tick: i64| tick % 1000 == 0,
    );
    Ok(match own {
        TimeUnit::Nanosecond if ticks.iter().flatten().all(by_million) => TimeUnit::Millisecond,
        TimeUnit::Nanosecond if ticks.iter().flatten().all(by_thousand) => TimeUnit::Microsecond,
        TimeUnit::Microsecond if ticks.iter().flatten().all(by_thousand) => TimeUnit::Millisecond,
        _ => own.max(TimeUnit::Millisecond),
    })
}
