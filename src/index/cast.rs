//! Casts that lose nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;

use super::columns::type_conflict;
use super::window::time_text;
use crate::schema::time::{self, TimeUnit};
use crate::schema::types::{STRICT, is_binary, is_string, stored_type, value_type};
use crate::{Error, Result};

/// Whether two types hold the same kind of thing, so that only single values can fail to fit.
pub(super) fn is_castable(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (&stored_type(from), to) {
        (Null, _) => true,
        (from, to) if from == to || (from.is_numeric() && to.is_numeric()) => true,
        (Timestamp(..), Timestamp(..)) | (Duration(_), Duration(_)) => true,
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => true,
        (List(a) | LargeList(a), List(b) | LargeList(b)) => {
            is_castable(a.data_type(), b.data_type())
        }
        (FixedSizeList(a, m), FixedSizeList(b, n)) => {
            m == n && is_castable(a.data_type(), b.data_type())
        }
        (Map(a, _), Map(b, _)) => match (a.data_type(), b.data_type()) {
            (Struct(a), Struct(b)) => a
                .iter()
                .zip(b)
                .all(|(a, b)| is_castable(a.data_type(), b.data_type())),
            _ => false,
        },
        (Struct(a), Struct(b)) => {
            let fits = |a: &Field| {
                b.find(a.name())
                    .is_some_and(|(_, b)| is_castable(a.data_type(), b.data_type()))
            };
            a.len() == b.len() && a.iter().all(|a| fits(a))
        }
        _ => false,
    }
}

/// `array` as the pinned type. Strings keep their encoding, which the sorter puts to use.
pub(super) fn to_pinned(array: &ArrayRef, pinned: &Field) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), pinned.data_type());
    if from == to || (is_string(from) && is_string(to)) || (is_binary(from) && is_binary(to)) {
        return Ok(array.clone());
    }
    let conflict = |_| type_conflict(pinned, from);
    let plain = cast(array, value_type(from))?;
    if plain.data_type().is_nested() {
        let stored = cast_with_options(&plain, to, &STRICT).map_err(conflict)?;
        let is_exact = || cast(&stored, plain.data_type()).is_ok_and(|back| back == plain.clone());
        return match stored_type(from) == *to || is_exact() {
            true => Ok(stored),
            false => Err(type_conflict(pinned, from)),
        };
    }
    // Arrow would take a naive time for the other zone's wall clock; to us it is UTC.
    let plain = match (plain.data_type(), to) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => cast(
            &cast(&plain, &DataType::Int64)?,
            &DataType::Timestamp(*unit, zone.clone()),
        )?,
        _ => plain,
    };
    let stored = cast(&plain, to).map_err(conflict)?;
    let changed = distinct(&cast(&stored, plain.data_type())?, &plain)?;
    // NumPy spells a missing integer as NaN, which the cast has made a null.
    let is_missing = |row| to.is_integer() && is_nan(&plain, row);
    match changed.values().set_indices().find(|row| !is_missing(*row)) {
        None => Ok(stored),
        Some(row) => Err(Error::Data(format!(
            "column \"{}\" is {to} in the index, which cannot hold {} exactly; round or cast the \
             value, or rename the column",
            pinned.name(),
            array_value_to_string(&plain, row)?
        ))),
    }
}

fn is_nan(array: &ArrayRef, row: usize) -> bool {
    array.data_type().is_floating()
        && cast(&array.slice(row, 1), &DataType::Float64)
            .is_ok_and(|one| one.as_primitive::<Float64Type>().value(0).is_nan())
}

/// Times that count in `from`, as the index's time column, which counts in `to`.
pub(super) fn to_pinned_time(
    array: &ArrayRef,
    from: TimeUnit,
    pinned: &Field,
    to: TimeUnit,
) -> Result<ArrayRef> {
    if from == to && array.data_type() == pinned.data_type() {
        return Ok(array.clone());
    }
    let tick_nanos = match pinned.data_type() {
        DataType::Date32 => 86_400 * TimeUnit::Second.to_nanos(1),
        _ => to.to_nanos(1),
    };
    let refuse = |time: String| {
        Error::Data(format!(
            "column \"{}\" is {} in the index and counts in {}, so it cannot hold {time}; round \
             the times (for files, with time_resolution=), or use an index whose first rows have a \
             finer unit",
            pinned.name(),
            pinned.data_type(),
            to.name()
        ))
    };
    let ticks = time::ticks(array)?.try_unary::<_, Int64Type, _>(|ticks| {
        let nanos = from.to_nanos(ticks);
        let exact = (nanos % tick_nanos == 0).then(|| i64::try_from(nanos / tick_nanos).ok());
        exact.flatten().ok_or_else(|| refuse(time_text(nanos)))
    })?;
    let mut ticks: ArrayRef = Arc::new(ticks);
    if pinned.data_type() == &DataType::Date32 {
        ticks = cast_with_options(&ticks, &DataType::Int32, &STRICT)?;
    }
    cast_with_options(&ticks, pinned.data_type(), &STRICT).map_err(|_| refuse("these times".into()))
}
