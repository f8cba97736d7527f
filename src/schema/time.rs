//! A table's time column, and its unit.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{self, DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::types::{STRICT, value_type};
use super::{names, no_such_column};
use crate::{Error, Result};

/// The seconds from 2001 to 2200. One unit at most puts an integer in this range.
const PLAUSIBLE_SECS: std::ops::Range<i64> = 978_307_200..7_289_654_400;

/// What one tick of a time column is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeUnit {
    /// Seconds.
    #[serde(rename = "s")]
    Second,
    /// Milliseconds.
    #[serde(rename = "ms")]
    Millisecond,
    /// Microseconds.
    #[serde(rename = "us")]
    Microsecond,
    /// Nanoseconds.
    #[serde(rename = "ns")]
    Nanosecond,
}

impl TimeUnit {
    const ALL: [Self; 4] = [
        Self::Second,
        Self::Millisecond,
        Self::Microsecond,
        Self::Nanosecond,
    ];

    /// Parses "s", "ms", "us" or "ns".
    pub fn parse(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|unit| unit.name() == text)
            .ok_or_else(|| {
                Error::Argument(format!(
                    "time_unit={text:?} is not a unit; use \"s\", \"ms\", \"us\" or \"ns\""
                ))
            })
    }

    /// "s", "ms", "us" or "ns".
    pub fn name(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }

    /// How many ticks a second has.
    pub fn per_second(self) -> i64 {
        1000_i64.pow(self as u32)
    }

    /// Nanoseconds since 1970, wide enough for any tick of any unit.
    pub fn to_nanos(self, ticks: i64) -> i128 {
        i128::from(ticks) * i128::from(1_000_000_000 / self.per_second())
    }

    /// The unit that puts both integers between 2001 and 2200.
    pub fn guess(min: i64, max: i64) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| {
            [min, max]
                .iter()
                .all(|ticks| PLAUSIBLE_SECS.contains(&(ticks / unit.per_second())))
        })
    }
}

impl From<datatypes::TimeUnit> for TimeUnit {
    fn from(unit: datatypes::TimeUnit) -> Self {
        match unit {
            datatypes::TimeUnit::Second => Self::Second,
            datatypes::TimeUnit::Millisecond => Self::Millisecond,
            datatypes::TimeUnit::Microsecond => Self::Microsecond,
            datatypes::TimeUnit::Nanosecond => Self::Nanosecond,
        }
    }
}

impl From<TimeUnit> for datatypes::TimeUnit {
    fn from(unit: TimeUnit) -> Self {
        [
            Self::Second,
            Self::Millisecond,
            Self::Microsecond,
            Self::Nanosecond,
        ][unit as usize]
    }
}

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
