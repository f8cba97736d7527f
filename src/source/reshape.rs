//! From a file's columns to batches: names, types, Hive values and unpivoting.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, Scalar, StringArray,
    TimestampNanosecondArray, new_null_array,
};
use arrow::compute::{
    cast, cast_with_options, filter_record_batch, is_not_null, kernels::zip::zip,
};
use arrow::datatypes::{self, DataType, Field, Schema};

use super::cells::{CellType, TypedCells, shown};
use super::columns::{ColumnRule, ColumnRules, MAX_COLUMNS, Treatment, fold};
use super::dictionary::{constant, text_type};
use super::options::ColumnType;
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::model::time::{self, ticks};
use crate::model::{self, names};
use crate::{Error, Result};

/// Columns whose names and types are final.
pub(crate) type Resolved = Vec<(Field, ArrayRef, bool)>;

/// The error for values that a cast would change.
pub(crate) fn needs_type(error: Error) -> Error {
    match error {
        Error::Data(cause) => Error::Source(format!("{cause}; give the column a type in types=")),
        other => other,
    }
}

fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match array.data_type().is_decimal() && to.is_floating() {
        // A decimal that is meant as a measurement is as well rounded to the nearest float.
        true => Ok(cast(array, to)?),
        false => model::cast_exactly(array, to).map_err(needs_type),
    }
}

/// Parses a column of text. `first_row` counts from 0.
fn parse(array: &ArrayRef, kind: CellType, plan: &ColumnRules, first_row: u64) -> Result<ArrayRef> {
    let text = cast(array, &DataType::Utf8View)?;
    let mut cells = TypedCells::new(kind);
    for (row, text) in text.as_string_view().iter().enumerate() {
        cells
            .read(row, text.unwrap_or_default().trim(), &plan.notation)
            .map_err(|fault| {
                Error::Source(format!(
                    "row {}: {}",
                    first_row + row as u64 + 1,
                    fault.cause
                ))
            })?;
    }
    Ok(cells.finish(array.len()))
}

fn to_time(
    array: &ArrayRef,
    plan: &ColumnRules,
    required: bool,
    first_row: u64,
) -> Result<ArrayRef> {
    let times = &plan.notation.times;
    let utc = |unit: datatypes::TimeUnit| DataType::Timestamp(unit, Some("UTC".into()));
    match (
        types::value_type(array.data_type()),
        times.unit,
        &times.zone,
    ) {
        (DataType::Timestamp(unit, None), _, Some(zone)) => {
            let name = zone.iana_name().map(str::to_owned).or_else(|| {
                let minutes = zone.to_fixed_offset().ok()?.seconds() / 60;
                Some(format!(
                    "{}{:02}:{:02}",
                    if minutes < 0 { '-' } else { '+' },
                    minutes.abs() / 60,
                    minutes.abs() % 60
                ))
            });
            // Arrow takes a naive time for the wall clock of the zone that it is cast to.
            let zoned = DataType::Timestamp(*unit, name.map(Into::into));
            cast_exactly(
                &cast_with_options(array, &zoned, &types::STRICT)?,
                &utc(*unit),
            )
        }
        (integer, Some(unit), _) if integer.is_integer() && required => {
            Ok(cast(&ticks(array)?, &utc(unit.into()))?)
        }
        (other, ..) if (other.is_floating() || required) && other.is_numeric() => {
            parse(array, CellType::Nanos, plan, first_row)
        }
        _ => Ok(Arc::clone(array)),
    }
}

/// Gives a column of a typed file the type that its role asks for. Types that the user did not
/// mention stay as they are, save that text never serves as a time or a value.
fn convert(
    raw: &str,
    array: &ArrayRef,
    column: &ColumnRule,
    plan: &ColumnRules,
    first_row: u64,
) -> Result<ArrayRef> {
    let given = plan.given_type(raw);
    match column.role {
        Treatment::Typed(CellType::Value) if !column.is_metric && !plan.has_time() => {
            Ok(Arc::clone(array))
        }
        Treatment::Typed(kind) if types::is_string(array.data_type()) => {
            parse(array, kind, plan, first_row)
        }
        Treatment::Typed(CellType::Nanos)
            if plan.notation.times.format.is_some() && array.data_type().is_integer() =>
        {
            parse(array, CellType::Nanos, plan, first_row)
        }
        Treatment::Typed(CellType::Nanos) => {
            let has_unit =
                plan.notation.times.unit.is_some() && column.name != names::TIMESTAMP_SECS;
            to_time(
                array,
                plan,
                given == Some(ColumnType::Timestamp) || has_unit,
                first_row,
            )
        }
        Treatment::Typed(CellType::Value) if column.is_metric => {
            cast_exactly(array, &DataType::Float64)
        }
        Treatment::Typed(CellType::Float) => Ok(cast(array, &DataType::Float64)?),
        Treatment::Typed(CellType::Integer) if given.is_some() => {
            cast_exactly(array, &DataType::Int64)
        }
        Treatment::Typed(CellType::Boolean) => Ok(cast(array, &DataType::Boolean)?),
        Treatment::Verbatim => cast_exactly(array, &text_type()),
        _ => Ok(Arc::clone(array)),
    }
}

/// Applies the options to columns that come with their own names and types.
pub(crate) fn resolve(
    columns: Vec<(Field, ArrayRef)>,
    plan: &ColumnRules,
    first_row: u64,
) -> Result<Resolved> {
    let mut resolved = Resolved::new();
    let mut time_parts = Vec::new();
    for (field, array) in columns {
        let column = plan.column(field.name(), false, field.data_type().is_numeric());
        if let Treatment::TimePart(part) = column.role {
            time_parts.push((part, cast(&array, &DataType::Utf8)?));
        } else if column.role != Treatment::Dropped {
            let array = convert(field.name(), &array, &column, plan, first_row)
                .map_err(|error| error.context(format!("column {}", shown(field.name()))))?;
            let field = if array.data_type() == field.data_type() {
                field
            } else {
                field_of(field.name(), &array)
            };
            resolved.push((field.with_name(column.name), array, column.is_metric));
        }
    }
    time_parts.sort_by_key(|(part, _)| *part);
    if let Some((_, first)) = time_parts.first() {
        let joined = |row| {
            let cells = time_parts.iter().map(|(_, part)| {
                part.is_valid(row)
                    .then(|| part.as_string::<i32>().value(row))
            });
            Some(cells.collect::<Option<Vec<_>>>()?.join(" "))
        };
        let text: ArrayRef = Arc::new((0..first.len()).map(joined).collect::<StringArray>());
        let times = parse(&text, CellType::Nanos, plan, first_row)?;
        resolved.insert(0, (field_of(plan.made_time_name(), &times), times, false));
    }
    Ok(resolved)
}

/// Gives the time `nanos` to the rows that have none.
fn fill_times(columns: &mut Resolved, rows: usize, nanos: i64, plan: &ColumnRules) -> Result<()> {
    let default = TimestampNanosecondArray::from(vec![nanos]).with_timezone("UTC");
    let found = columns
        .iter()
        .position(|(field, ..)| plan.is_time_named(field.name()));
    let position = found.unwrap_or(columns.len());
    if found.is_none() {
        let none = new_null_array(default.data_type(), rows);
        columns.push((field_of(plan.made_time_name(), &none), none, false));
    }
    let (field, times, _) = &mut columns[position];
    if times.null_count() > 0 {
        let range = arrow::compute::min(&ticks(times)?).map(|least| (least, least));
        let unit =
            time::unit_of(field, plan.notation.times.unit, range).unwrap_or(TimeUnit::Second);
        let default = model::change_unit(&ticks(&default)?, TimeUnit::Nanosecond, unit, true)?;
        let default = Scalar::new(cast(&default, times.data_type())?);
        *times = zip(&is_not_null(times)?, &*times, &default)?;
    }
    Ok(())
}

/// Adds the constants, and the values in the file's path. A Hive folder yields to the file's own
/// column, whereas the user's own choice must not be lost.
fn add_constants(
    columns: &mut Resolved,
    rows: usize,
    of_path: &[(String, Option<String>)],
    plan: &ColumnRules,
) -> Result<()> {
    let constants = &plan.options.constants;
    let given = constants.iter().map(|(name, text)| (name, Some(&**text)));
    for (key, value) in given.chain(of_path.iter().map(|(key, value)| (key, value.as_deref()))) {
        let is_given = constants
            .get(key)
            .is_some_and(|text| Some(&**text) == value)
            || plan.path_columns.names().contains(key);
        let array = constant(value, rows)?;
        let own = (field_of(key, &array), array);
        let (field, array, is_metric) = match resolve(vec![own.clone()], plan, 0)?.pop() {
            Some(column) => column,
            // Dropping the file's own column makes way for this one.
            None if is_given => (own.0, own.1, false),
            None => continue,
        };
        match columns
            .iter()
            .find(|(other, ..)| fold(other.name()) == fold(field.name()))
        {
            None => columns.push((field, array, is_metric)),
            Some((other, ..)) if is_given => {
                return Err(Error::Source(format!(
                    "it has a column {name} already; choose another name for the new one, or \
                     replace it with drop=[{name}]",
                    name = shown(other.name())
                )));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Times as UTC timestamps of `unit`, rounded down.
fn in_unit(field: &Field, array: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let own = time::unit_of(field, None, None).ok_or_else(|| {
        Error::Source(format!(
            "column {} holds no timestamps; with time_resolution=, give its time_unit= too",
            shown(field.name())
        ))
    })?;
    let converted = model::change_unit(&ticks(array)?, own, unit, true)
        .map_err(|error| Error::Source(format!("{error}; give a coarser time_resolution=")))?;
    Ok(cast(
        &converted,
        &DataType::Timestamp(unit.into(), Some("UTC".into())),
    )?)
}

pub(crate) fn field_of(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

fn batch(columns: Resolved, rows: usize) -> Result<RecordBatch> {
    if columns.len() > MAX_COLUMNS {
        return Err(Error::Limit(format!(
            "it has {} columns, and the limit is {MAX_COLUMNS}",
            columns.len()
        )));
    }
    let mut seen = HashSet::new();
    if let Some((field, ..)) = columns
        .iter()
        .find(|(field, ..)| !seen.insert(field.name()))
    {
        return Err(Error::Source(format!(
            "two columns are named {}; use rename= or drop= on one",
            shown(field.name())
        )));
    }
    let (fields, arrays): (Vec<_>, _) = columns
        .into_iter()
        .map(|(field, array, _)| (field, array))
        .unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        arrays,
        &options,
    )?)
}

/// Adds the columns that the file itself lacks, and unpivots: one batch per metric, which
/// share their tag arrays. An empty cell is no point.
pub(crate) fn batches(
    mut columns: Resolved,
    rows: usize,
    hive: &[(String, Option<String>)],
    plan: &ColumnRules,
) -> Result<Vec<RecordBatch>> {
    let is_empty = columns.is_empty();
    add_constants(&mut columns, rows, hive, plan)?;
    let is_time = |(field, ..): &(Field, _, _)| plan.is_time_named(field.name());
    if let [name, ..] = &plan.options.time_column[..]
        && !(is_empty || columns.iter().any(is_time))
    {
        return Err(Error::Source(format!(
            "time_column={name:?} is not among its columns"
        )));
    }
    if let Some(nanos) = plan.default_nanos {
        fill_times(&mut columns, rows, nanos, plan)?;
    }
    if let Some(unit) = plan.resolution
        && let Some((field, array, _)) = columns
            .iter_mut()
            .find(|(field, ..)| plan.is_time_named(field.name()))
    {
        *array = in_unit(field, array, unit)?;
        *field = field_of(field.name(), array);
    }
    if !plan.unpivots() {
        return Ok(vec![batch(columns, rows)?]);
    }
    let (metrics, tags): (Resolved, Resolved) =
        columns.into_iter().partition(|(.., is_metric)| *is_metric);
    if metrics.is_empty() && rows > 0 {
        return Err(Error::Source(
            "unpivot= matches none of its numeric columns".to_owned(),
        ));
    }
    let points = metrics.into_iter().map(|(field, values, _)| {
        let (name, values) = (
            constant(Some(field.name()), rows)?,
            cast_exactly(&values, &DataType::Float64)?,
        );
        let present = is_not_null(&values)?;
        let mut columns = vec![(field_of(names::METRIC_NAME, &name), name, false)];
        columns.extend(tags.iter().cloned());
        columns.push((field_of(names::VALUE, &values), values, false));
        Ok(filter_record_batch(&batch(columns, rows)?, &present)?)
    });
    points.collect()
}
