//! Gives a table the columns and types that Quickwit expects. Doing so twice changes nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::{dialect, refuse};
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::model::{
    LabelMaps, Role, Roles, SortSpec, StoredNames, cast_exactly, change_unit, check_unique_names,
    is_sketch, names, time, type_code, unite,
};
use crate::series::column::Column;
use crate::split::WriteOptions;
use crate::{Error, Job, Result, Table};

/// The most keys of maps that become columns.
const MAX_MAP_KEYS: usize = 2048;

/// A column's field, and its chunk in each batch.
type Converted = (Field, Vec<ArrayRef>);

/// The columns that every split of a kind has, beside the name, the time and those computed.
pub(super) fn fixed_columns(is_sketch: bool) -> Vec<(&'static str, DataType)> {
    if !is_sketch {
        return vec![(names::VALUE, DataType::Float64)];
    }
    let list = |item| DataType::List(Arc::new(Field::new("item", item, false)));
    vec![
        (names::SUM, DataType::Float64),
        ("min", DataType::Float64),
        ("max", DataType::Float64),
        ("count", DataType::UInt64),
        ("flags", DataType::UInt32),
        ("keys", list(DataType::Int16)),
        ("counts", list(DataType::UInt64)),
    ]
}

pub(super) fn conform(
    table: Table,
    spec: &SortSpec,
    options: &WriteOptions,
) -> Result<(Table, SortSpec)> {
    dialect::to_quickwit(&spec.schema)?;
    let schema = &table.schema;
    check_unique_names(schema)?;
    let not_yet_renamed = spec.time_column.as_deref().filter(|given| {
        schema.index_of(given).is_ok() || schema.index_of(names::TIMESTAMP_SECS).is_err()
    });
    let Some(time) = time::find_column(schema, not_yet_renamed)? else {
        return refuse("needs a time column; name one with time_column=");
    };
    let roles = Roles::of(schema, Some(time), spec.tags.as_deref())?;
    let needed = fixed_columns(is_sketch(schema))
        .into_iter()
        .map(|(name, _)| name);
    if let Some(name) =
        (needed.chain([names::METRIC_NAME])).find(|name| schema.index_of(name).is_err())
    {
        return refuse(format!(
            "holds metrics or sketches, and needs a column \"{name}\"; add or rename one"
        ));
    }

    let (mut columns, mut maps) = (Vec::new(), Vec::new());
    for position in 0..schema.fields().len() {
        maps.extend((roles.at(position) == Role::LabelMap).then_some(columns.len()));
        columns.extend(match roles.at(position) {
            Role::Time => Some(whole_seconds(&table, time, spec.time_unit, options)?),
            role => convert(&table, position, role, spec)?,
        });
    }
    if !is_sketch(schema) && roles.find(Role::Type).is_none() {
        let gauges =
            |batch: &RecordBatch| Arc::new(UInt8Array::from_value(0, batch.num_rows())) as _;
        let field = Field::new(names::METRIC_TYPE, DataType::UInt8, false);
        columns.push((field, table.batches.iter().map(gauges).collect()));
    }
    let mut spec = SortSpec {
        time_column: Some(names::TIMESTAMP_SECS.into()),
        time_unit: Some(TimeUnit::Second),
        ..spec.clone()
    };
    let converted = assemble(&columns, &table)?;
    match maps.is_empty() {
        true => Ok((converted, spec)),
        false => Ok((lift_keys(converted, &maps, &mut spec.tags)?, spec)),
    }
}

/// A column other than the time, as Quickwit stores it; none if it is left out.
fn convert(
    table: &Table,
    position: usize,
    role: Role,
    spec: &SortSpec,
) -> Result<Option<Converted>> {
    let field = table.schema.field(position);
    let (name, data_type) = (field.name().as_str(), field.data_type());
    let sketches = is_sketch(&table.schema);
    let is_key = spec
        .schema
        .sort_columns()
        .iter()
        .any(|key| key.name == name);
    let is_empty = count_nulls(table, position) == table.num_rows();
    let mut fixed =
        (fixed_columns(sketches).into_iter()).chain([(names::TIMESERIES_ID, DataType::Int64)]);
    let fixed = fixed.find(|column| column.0 == name).map(|column| column.1);

    if names::is_time(name) || (sketches && role == Role::Type) {
        return refuse(format!(
            "has no place for column \"{name}\" in this table; drop or rename it"
        ));
    }
    if name == names::SORTED_SERIES || (names::is_exemplar(name) && is_empty) {
        return Ok(None);
    }
    let is_text = role != Role::Type && (types::is_string(data_type) || is_empty);
    if fixed.is_none() && (is_key || role == Role::Name) && !is_text {
        let stored = if role == Role::Type {
            &DataType::UInt8
        } else {
            data_type
        };
        return Err(Error::Schema(format!(
            "Quickwit sorts only by strings ahead of timeseries_id, and it would store \"{name}\" \
             as {stored}; cast it to strings, or move it after '&'"
        )));
    }
    let is_required = fixed.is_some() || role == Role::Name;
    let stored = match (fixed, role) {
        (Some(fixed), _) => fixed,
        (_, Role::Type) => DataType::UInt8,
        (_, Role::LabelMap) => data_type.clone(),
        _ if types::value_type(data_type).is_nested() => {
            return refuse(format!(
                "cannot hold column \"{name}\", of type {data_type}; drop it"
            ));
        }
        _ if (is_key || role == Role::Label) && !types::is_string(data_type) => DataType::Utf8,
        _ => data_type.clone(),
    };
    if is_required {
        forbid_nulls(table, position)?;
    }
    let chunks = table.chunks(position).map(|chunk| match role {
        Role::Type => type_codes(chunk),
        _ => cast_exactly(chunk, &stored).or_else(|error| {
            refuse(format!(
                "stores column \"{name}\" as {stored}, and {error}; round or cast it first"
            ))
        }),
    });
    let chunks = chunks.collect::<Result<_>>()?;
    let field = match stored == *data_type {
        true => field.clone(),
        false => Field::new(name, stored, true),
    };
    let is_nullable = field.is_nullable() && !is_required && role != Role::Type;
    Ok(Some((field.with_nullable(is_nullable), chunks)))
}

fn count_nulls(table: &Table, position: usize) -> usize {
    table.chunks(position).map(Array::logical_null_count).sum()
}

fn forbid_nulls(table: &Table, position: usize) -> Result<()> {
    let name = table.schema.field(position).name();
    let has_text = table.schema.fields().find(names::INFLUX_TEXT).is_some();
    let way_out = match name == names::VALUE && has_text {
        true => "read with drop=[\"influx_text\"] to leave out InfluxDB's fields of text",
        false => "fill or drop those rows",
    };
    match count_nulls(table, position) {
        0 => Ok(()),
        nulls => refuse(format!(
            "allows no null in column \"{name}\", which has {nulls}; {way_out}"
        )),
    }
}

/// The `columns` that were made from the table `like`.
pub(super) fn assemble(columns: &[Converted], like: &Table) -> Result<Table> {
    let mut metadata = like.schema.metadata().clone();
    // It describes columns and types that are now gone.
    metadata.remove("pandas");
    let fields: Vec<_> = columns.iter().map(|(field, _)| field.clone()).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
    let batches = (0..like.batches.len()).map(|batch| {
        let arrays = columns.iter().map(|(_, chunks)| chunks[batch].clone());
        RecordBatch::try_new(schema.clone(), arrays.collect())
    });
    Ok(Table::new(
        schema.clone(),
        batches.collect::<Result<_, _>>()?,
    ))
}

fn type_codes(chunk: &ArrayRef) -> Result<ArrayRef> {
    if *chunk.data_type() == DataType::UInt8 && chunk.null_count() == 0 {
        return Ok(Arc::clone(chunk));
    }
    let column = match types::is_string(chunk.data_type()) {
        true => Column::single(chunk)?,
        false => Column::single(&cast_exactly(chunk, &DataType::Utf8)?)?,
    };
    let mut known = vec![(None, 0)];
    let codes = (0..chunk.len() as u32).map(|row| {
        let text = column.get(row);
        if let Some(&(_, code)) = known.iter().take(16).find(|entry| entry.0 == text) {
            return Ok(code);
        }
        type_code(text.unwrap_or_default()).inspect(|&code| known.push((text, code)))
    });
    Ok(Arc::new(UInt8Array::from(
        codes.collect::<Result<Vec<u8>>>()?,
    )))
}

fn whole_seconds(
    table: &Table,
    position: usize,
    given: Option<TimeUnit>,
    options: &WriteOptions,
) -> Result<Converted> {
    let field = table.schema.field(position);
    let name = field.name();
    if !time::has_ticks(field.data_type()) {
        return refuse(format!(
            "needs timestamps or integers in column \"{name}\", not {}; cast it",
            field.data_type()
        ));
    }
    forbid_nulls(table, position)?;
    let ticks = table.chunks(position).map(|chunk| time::ticks(chunk));
    let ticks = ticks.collect::<Result<Vec<_>>>()?;
    let (earliest, latest) = time::range(&ticks).unwrap_or_default();
    if earliest < 0 {
        return refuse(format!(
            "has no times before 1970, and column \"{name}\" has {earliest}; drop those rows"
        ));
    }
    let unit = time::unit_of(field, given, Some((earliest, latest)))
        .or((latest == 0).then_some(TimeUnit::Second))
        .ok_or_else(|| time::unknown_unit(name, earliest, latest))?;
    let in_seconds = |ticks: &Int64Array| {
        let seconds = change_unit(ticks, unit, TimeUnit::Second, options.truncate_times).or_else(|error| {
            refuse(format!(
                "stores whole seconds, and in column \"{name}\" {error}; round the times, or pass \
                 the option truncate_times=True"
            ))
        })?;
        // None is negative, so the same bytes serve as unsigned.
        let unsigned = seconds
            .into_data()
            .into_builder()
            .data_type(DataType::UInt64);
        Ok(Arc::new(arrow::array::PrimitiveArray::<UInt64Type>::from(
            unsigned.build()?,
        )) as ArrayRef)
    };
    let field = Field::new(names::TIMESTAMP_SECS, DataType::UInt64, false);
    Ok((field, ticks.iter().map(in_seconds).collect::<Result<_>>()?))
}

/// Gives each key of the maps at `positions` a column, and names those in `tags` in the maps' place.
fn lift_keys(table: Table, positions: &[usize], tags: &mut Option<Vec<String>>) -> Result<Table> {
    let schema = table.schema.clone();
    let others: Vec<_> = (0..schema.fields().len())
        .filter(|at| !positions.contains(at))
        .collect();
    let kept = schema.project(&others)?;
    let maps = LabelMaps::new(table, positions, &Job::default())?;
    let mut labels: Vec<_> = maps.labels().into_iter().map(|(label, _)| label).collect();
    labels.sort_unstable();
    labels.dedup();
    if labels.len() > MAX_MAP_KEYS {
        return Err(Error::Limit(format!(
            "the Quickwit layout gives each tag a column, and \"{}\" has over {MAX_MAP_KEYS} \
             keys; drop the rare ones",
            schema.field(positions[0]).name()
        )));
    }
    let mut stored = StoredNames::new(kept.fields().iter().map(|field| field.name().as_str()));
    let mut column_of = HashMap::default();
    // Of names that differ only in case, the one in lower case keeps its spelling.
    for label in labels.into_iter().rev() {
        let name = stored.take(label.column().as_str())?;
        let is_taken =
            (kept.field_with_name(&name)).is_ok_and(|own| !types::is_string(own.data_type()));
        column_of.insert(
            label.as_str(),
            if is_taken {
                format!("label.{name}")
            } else {
                name
            },
        );
    }
    if let Some(tags) = tags {
        tags.retain(|name| kept.index_of(name).is_ok());
        tags.extend(column_of.values().cloned());
    }
    let lifted = maps
        .table
        .batches
        .iter()
        .enumerate()
        .map(|(number, batch)| {
            let own = |at: &usize| (schema.field(*at).name().as_str(), batch.column(*at).clone());
            let mut columns: IndexMap<_, _> = others.iter().map(own).collect();
            maps.lift(
                number,
                |label| column_of.get(label.as_str()).map(String::as_str),
                &mut columns,
            )?;
            let with_nullable = |(name, array)| {
                (
                    name,
                    array,
                    kept.field_with_name(name).map_or(true, Field::is_nullable),
                )
            };
            Ok(RecordBatch::try_from_iter_with_nullable(
                columns.into_iter().map(with_nullable),
            )?)
        });
    let mut batches = vec![RecordBatch::new_empty(Arc::new(kept.clone()))];
    batches.extend(lifted.collect::<Result<Vec<_>>>()?);
    unite(batches, |union| {
        Arc::new(Schema::clone(&union).with_metadata(kept.metadata().clone()))
    })
}
