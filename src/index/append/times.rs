//! The time column of appended rows: finding it, its unit, and fitting it to the index's.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

use crate::core::time::{TimeUnit, time_text};
use crate::core::types;
use crate::index::catalog::columns::{Column, Columns, TimeColumn};
use crate::index::catalog::settings::Settings;
use crate::model::{SortSpec, cast_exactly, change_unit, no_such_column, time, type_holding};
use crate::{Error, Result, Table};

/// How a table's times become the index's.
pub(in crate::index) struct IncomingTimes {
    /// The position of the table's time column.
    pub position: usize,
    /// The unit of its ticks.
    unit: TimeUnit,
    /// The index's time column, widened if these times need that.
    pub column: Column,
    /// The unit of that column's ticks.
    pub stored_unit: TimeUnit,
}

impl IncomingTimes {
    /// None if neither the table nor the index has times.
    pub fn find(
        table: &Table,
        spec: &SortSpec,
        known: &Columns,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let Some(position) = find_position(table, spec, known, settings)? else {
            return Ok(None);
        };
        let field = table.schema.field(position);
        let has_times = || {
            table
                .chunks(position)
                .any(|c| c.logical_null_count() < c.len())
        };
        let unit = match &known.time {
            Some(pinned) if !has_times() => pinned.unit,
            _ => find_unit(table, position, spec.time_unit)?,
        };
        let pinned = known.get(field.name()).filter(|column| !column.only_nulls);
        let mut column = pinned.map_or_else(|| Column::new(field, false), Column::clone);
        let stored = column.field.data_type().clone();
        if pinned.is_some() && has_times() && *field.data_type() != stored {
            let chunks = table.chunks(position).map(|chunk| match &known.time {
                Some(time) if stored.is_integer() => as_integers(chunk, unit, time),
                _ => as_timestamps(chunk, unit, &stored),
            });
            let chunks = chunks.collect::<Result<Vec<_>>>()?;
            column.widen_for(&type_holding(&stored, chunks.iter()).unwrap_or(stored))?;
        }
        let given = known.time.as_ref().map_or(unit, |time| time.unit);
        Ok(Some(Self {
            position,
            unit,
            stored_unit: time::unit_of(&column.field, Some(given), None).unwrap_or(given),
            column,
        }))
    }

    /// The name and unit of the index's time column once it has these rows.
    pub fn time_column(&self) -> TimeColumn {
        TimeColumn {
            name: self.column.name().to_owned(),
            unit: self.stored_unit,
        }
    }

    /// One chunk of the table's times, as the index stores them.
    pub fn convert(&self, chunk: &ArrayRef) -> Result<ArrayRef> {
        let stored = self.column.field.data_type();
        let times = match stored.is_integer() {
            _ if self.unit == self.stored_unit && chunk.data_type() == stored => chunk.clone(),
            true => as_integers(chunk, self.unit, &self.time_column())?,
            false => as_timestamps(chunk, self.unit, stored)?,
        };
        let column = format!("the time column \"{}\"", self.column.name());
        cast_exactly(&times, stored).map_err(|error| error.context(column))
    }
}

/// Times that count in `unit`, as timestamps in the zone of the type `like`.
fn as_timestamps(chunk: &ArrayRef, unit: TimeUnit, like: &DataType) -> Result<ArrayRef> {
    let zone = match like {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    Ok(cast(
        &time::ticks(chunk)?,
        &DataType::Timestamp(unit.into(), zone),
    )?)
}

/// Times that count in `unit`, as the ticks of an index whose times are bare integers.
fn as_integers(chunk: &ArrayRef, unit: TimeUnit, time: &TimeColumn) -> Result<ArrayRef> {
    let ticks = change_unit(&time::ticks(chunk)?, unit, time.unit, false).map_err(|error| {
        Error::Data(format!(
            "the time column \"{}\" holds integers in the index, and {error}; round the times (for \
             files, with time_resolution=), or use an index whose first rows have timestamps",
            time.name
        ))
    })?;
    Ok(Arc::new(ticks))
}

fn find_position(
    table: &Table,
    spec: &SortSpec,
    known: &Columns,
    settings: &Settings,
) -> Result<Option<usize>> {
    let schema = &table.schema;
    if let Some(TimeColumn { name, .. }) = &known.time {
        let missing =
            |_| Error::Data(no_such_column("the index's time_column=", name, schema).to_string());
        return schema.index_of(name).map(Some).map_err(missing);
    }
    let found = time::find_column(schema, spec.time_column.as_deref())?;
    if found.is_none() && settings.window_secs.is_some() {
        // Of several timestamps, the sort schema may name one.
        let is_timestamp = |at: &usize| {
            matches!(
                types::value_type(schema.field(*at).data_type()),
                DataType::Timestamp(..)
            )
        };
        let sorted = spec.schema.sort_columns().iter();
        let sorted = sorted.filter_map(|column| schema.index_of(&column.name).ok());
        return { sorted }.find(is_timestamp).map(Some).ok_or_else(|| {
            Error::Data(
                "the rows have no time column, which windows need; name it with time_column=, or \
                 create the index with window=None"
                    .into(),
            )
        });
    }
    Ok(found)
}

fn find_unit(table: &Table, position: usize, given: Option<TimeUnit>) -> Result<TimeUnit> {
    let field: &Field = table.schema.field(position);
    let name = field.name();
    if !time::has_ticks(field.data_type()) {
        return Err(Error::Data(format!(
            "the time column \"{name}\" has type {}; cast it to timestamps or integers, or name \
             another with time_column=",
            field.data_type()
        )));
    }
    let range = match types::value_type(field.data_type()).is_integer() {
        true => tick_range(table.chunks(position))?,
        false => None,
    };
    let unit = time::unit_of(field, given, range).ok_or_else(|| {
        let values = range.map_or("only nulls".into(), |(min, max)| format!("{min} to {max}"));
        Error::Data(format!(
            "the time column \"{name}\" holds integers ({values}) that no one unit puts between \
             2001 and 2200; pass time_unit=\"s\", \"ms\", \"us\" or \"ns\""
        ))
    })?;
    // Thousands of years ahead is no date that anybody means.
    if let Some((_, max)) = range
        && let Some(likely) = TimeUnit::guess(max, max).filter(|likely| *likely > unit)
    {
        let (unit, likely) = (unit.name(), likely.name());
        return Err(Error::Data(format!(
            "the time column \"{name}\" counts in {unit}, but holds {max}, which looks like \
             {likely}; convert it, or append with time_unit=\"{likely}\""
        )));
    }
    Ok(unit)
}

fn tick_range<'a>(chunks: impl Iterator<Item = &'a ArrayRef>) -> Result<Option<(i64, i64)>> {
    let mut ranges = Vec::new();
    for chunk in chunks {
        let ticks = time::ticks(chunk)?;
        ranges.extend(time::range([&ticks]));
    }
    Ok(ranges
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
}

/// Refuses converted rows from before `oldest_nanos`.
pub(in crate::index) fn check_age(
    batch: &RecordBatch,
    time: &TimeColumn,
    oldest_nanos: i128,
) -> Result<()> {
    match tick_range(batch.column_by_name(&time.name).into_iter())? {
        Some((min, _)) if time.unit.to_nanos(min) < oldest_nanos => {
            Err(Error::TooOldSample(format!(
                "a row's time is {}, and the index's max_age admits none before {}; filter such \
                 rows out",
                time_text(time.unit.to_nanos(min)),
                time_text(oldest_nanos)
            )))
        }
        _ => Ok(()),
    }
}
