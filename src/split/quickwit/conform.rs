//! Gives a table the columns and types that Quickwit expects. Doing so twice changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt8Array, UInt32Array};
use arrow::compute::{cast_with_options, is_not_null, kernels::zip::zip, max, min, take};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};

use super::{dialect, refuse};
use crate::schema::time::{self, TimeUnit};
use crate::schema::types::{self, STRICT};
use crate::schema::{SortSpec, check_unique_names, names};
use crate::series::column::Column;
use crate::series::{column_of_label, is_sketch, tag_columns, type_code};
use crate::split::WriteOptions;
use crate::{Error, Result, Table};

/// The most keys of maps that become columns.
const MAX_MAP_KEYS: usize = 2048;

/// A column being converted: one chunk per batch.
struct Draft {
    field: Field,
    chunks: Vec<ArrayRef>,
}

impl Draft {
    /// Changes each chunk, to the type `to`.
    fn convert(
        &mut self,
        to: &DataType,
        change: impl Fn(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<()> {
        let changed = self.chunks.iter().map(change).collect::<Result<_>>();
        self.chunks =
            changed.map_err(|error| error.context(format!("column \"{}\"", self.field.name())))?;
        self.field = Field::new(self.field.name(), to.clone(), true);
        Ok(())
    }

    fn cast(&mut self, to: &DataType) -> Result<()> {
        self.convert(to, |chunk| {
            let chunk = &cast_with_options(chunk, types::value_type(chunk.data_type()), &STRICT)?;
            let cast = cast_with_options(chunk, to, &STRICT)?;
            let is_exact = !chunk.data_type().is_numeric()
                || chunk.data_type() == to
                || &cast_with_options(&cast, chunk.data_type(), &STRICT)? == chunk;
            if is_exact {
                Ok(cast)
            } else {
                refuse(format!(
                    "stores it as {to}, which cannot hold its values exactly; round them first"
                ))
            }
        })
    }

    fn nulls(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| chunk.logical_null_count())
            .sum()
    }

    fn forbid_nulls(&mut self) -> Result<()> {
        self.field.set_nullable(false);
        match self.nulls() {
            0 => Ok(()),
            nulls => refuse(format!(
                "allows no null in column \"{}\", which has {nulls}; fill or drop those rows",
                self.field.name()
            )),
        }
    }
}

/// The columns that every split of a kind has, beside the name, the time and those computed.
fn fixed_columns(is_sketch: bool) -> Vec<(&'static str, DataType)> {
    let list = |item| DataType::List(Arc::new(Field::new("item", item, false)));
    let floats = |names: &[&'static str]| {
        names
            .iter()
            .map(|&name| (name, DataType::Float64))
            .collect::<Vec<_>>()
    };
    if !is_sketch {
        return floats(&[names::VALUE]);
    }
    let counts = vec![
        ("count", DataType::UInt64),
        ("flags", DataType::UInt32),
        ("keys", list(DataType::Int16)),
        ("counts", list(DataType::UInt64)),
    ];
    [floats(&[names::SUM, "min", "max"]), counts].concat()
}

pub(in crate::split) fn conform(
    table: Table,
    spec: &SortSpec,
    options: &WriteOptions,
) -> Result<(Table, SortSpec)> {
    dialect::to_quickwit(&spec.schema)?;
    check_unique_names(&table.schema)?;
    let schema = &table.schema;
    let renamed = spec.time_column.as_deref().filter(|given| {
        schema.index_of(given).is_ok() || schema.index_of(names::TIMESTAMP_SECS).is_err()
    });
    let Some(time) = time::find_column(schema, renamed)? else {
        return refuse("needs a time column; name one with time_column=");
    };
    let (sketches, tags) = (
        is_sketch(schema),
        tag_columns(schema, Some(time), spec.tags.as_deref())?,
    );
    let fixed = fixed_columns(sketches);
    if let Some(name) = fixed
        .iter()
        .map(|column| column.0)
        .chain([names::METRIC_NAME])
        .find(|name| schema.index_of(name).is_err())
    {
        return refuse(format!(
            "holds metrics or sketches, and needs a column \"{name}\"; add or rename one"
        ));
    }

    let (mut drafts, mut maps) = (Vec::new(), Vec::new());
    for (index, field) in schema.fields().iter().enumerate() {
        let mut draft = Draft {
            field: field.as_ref().clone(),
            chunks: table.chunks(index).cloned().collect(),
        };
        let (name, data_type) = (field.name().as_str(), field.data_type());
        let is_key = spec
            .schema
            .sort_columns()
            .iter()
            .any(|key| key.name == name);
        let is_empty = draft.nulls() == table.num_rows();
        if index == time {
            whole_seconds(&mut draft, spec.time_unit, options.truncate_times)?;
        } else if names::is_time(name) || (sketches && name == names::METRIC_TYPE) {
            return refuse(format!(
                "has no place for column \"{name}\" in this table; drop or rename it"
            ));
        } else if name == names::SORTED_SERIES || (names::is_exemplar(name) && is_empty) {
            continue;
        } else if let Some((_, to)) = fixed
            .iter()
            .chain([&(names::TIMESERIES_ID, DataType::Int64)])
            .find(|column| column.0 == name)
        {
            draft.cast(to)?;
            draft.forbid_nulls()?;
        } else if (is_key || name == names::METRIC_NAME)
            && (name == names::METRIC_TYPE || !(types::is_string(data_type) || is_empty))
        {
            return Err(Error::Schema(format!(
                "Quickwit sorts only by strings ahead of timeseries_id, and it would store \
                 \"{name}\" as {}; cast it to strings, or move it after '&'",
                if name == names::METRIC_TYPE {
                    &DataType::UInt8
                } else {
                    data_type
                }
            )));
        } else if name == names::METRIC_TYPE {
            draft.convert(&DataType::UInt8, type_codes)?;
            draft.forbid_nulls()?;
        } else if name == names::METRIC_NAME {
            draft.forbid_nulls()?;
        } else if tags.contains(&index) && types::is_string_map(data_type) {
            maps.push(draft);
            continue;
        } else if types::value_type(data_type).is_nested() {
            return refuse(format!(
                "cannot hold column \"{name}\", of type {data_type}; drop it"
            ));
        } else if (is_key || tags.contains(&index)) && !types::is_string(data_type) {
            draft.convert(&DataType::Utf8, to_text)?;
        }
        drafts.push(draft);
    }
    if !sketches && schema.index_of(names::METRIC_TYPE).is_err() {
        let gauges = table
            .batches
            .iter()
            .map(|batch| Arc::new(UInt8Array::from_value(0, batch.num_rows())) as ArrayRef);
        drafts.push(Draft {
            field: Field::new(names::METRIC_TYPE, DataType::UInt8, false),
            chunks: gauges.collect(),
        });
    }
    let mut given_tags = spec.tags.clone();
    for map in maps {
        let columns = spread(&map, &mut drafts)?;
        if let Some(given) = &mut given_tags {
            given.retain(|name| name != map.field.name());
            given.extend(columns);
        }
    }

    let mut metadata = schema.metadata().clone();
    // It describes columns and types that are now gone.
    metadata.remove("pandas");
    let schema = Arc::new(Schema::new_with_metadata(
        drafts
            .iter()
            .map(|draft| draft.field.clone())
            .collect::<Vec<_>>(),
        metadata,
    ));
    let batches = (0..table.batches.len()).map(|batch| {
        RecordBatch::try_new(
            Arc::clone(&schema),
            drafts
                .iter()
                .map(|draft| Arc::clone(&draft.chunks[batch]))
                .collect(),
        )
    });
    let table = Table::new(Arc::clone(&schema), batches.collect::<Result<_, _>>()?);
    let (time_column, time_unit) = (Some(names::TIMESTAMP_SECS.into()), Some(TimeUnit::Second));
    Ok((
        table,
        SortSpec {
            schema: spec.schema.clone(),
            time_column,
            time_unit,
            tags: given_tags,
        },
    ))
}

fn to_text(chunk: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast_with_options(chunk, &DataType::Utf8, &STRICT)?)
}

fn type_codes(chunk: &ArrayRef) -> Result<ArrayRef> {
    if *chunk.data_type() == DataType::UInt8 && chunk.null_count() == 0 {
        return Ok(Arc::clone(chunk));
    }
    let column = if types::is_string(chunk.data_type()) {
        Column::single(chunk)
    } else {
        Column::single(&to_text(chunk)?)
    }?;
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

fn whole_seconds(draft: &mut Draft, given: Option<TimeUnit>, truncate: bool) -> Result<()> {
    let field = draft.field.clone();
    if !time::has_ticks(field.data_type()) {
        return refuse(format!(
            "needs timestamps or integers in column \"{}\", not {}; cast it",
            field.name(),
            field.data_type()
        ));
    }
    draft.forbid_nulls()?;
    let ticks = draft
        .chunks
        .iter()
        .map(|chunk| time::ticks(chunk))
        .collect::<Result<Vec<_>>>()?;
    let (earliest, latest) = (
        ticks.iter().filter_map(min).min().unwrap_or(0),
        ticks.iter().filter_map(max).max().unwrap_or(0),
    );
    if earliest < 0 {
        return refuse(format!(
            "has no times before 1970, and column \"{}\" has {earliest}; drop those rows",
            field.name()
        ));
    }
    let unit = time::unit_of(&field, given, Some((earliest, latest)))
        .or((latest == 0).then_some(TimeUnit::Second));
    let rate = unit
        .ok_or_else(|| time::unknown_unit(field.name(), earliest, latest))?
        .per_second();
    draft.field = Field::new(names::TIMESTAMP_SECS, DataType::UInt64, false);
    if rate == 1 && *field.data_type() == DataType::UInt64 {
        return Ok(());
    }
    // Neighbouring rows mostly share their time, and dividing is slow.
    let mut last = (0, 0);
    for (chunk, ticks) in draft.chunks.iter_mut().zip(ticks) {
        let mut fraction = None;
        let seconds = ticks.values().iter().map(|&tick| {
            if tick != last.0 {
                last = (tick, (tick / rate) as u64);
                fraction = fraction.or((tick % rate != 0).then_some(tick));
            }
            last.1
        });
        *chunk = Arc::new(arrow::array::PrimitiveArray::<UInt64Type>::from_iter_values(seconds));
        if let Some(tick) = fraction.filter(|_| !truncate) {
            return refuse(format!(
                "stores whole seconds, and column \"{}\" has {tick}/{rate}; round the times, or \
                 pass WriteOptions(truncate_times=True) (--truncate-times)",
                field.name()
            ));
        }
    }
    Ok(())
}

/// Gives each key of a map a column, and returns their names. A tag column that exists keeps its
/// values; beside any other column of that name, the key becomes `label.<key>`.
fn spread(map: &Draft, drafts: &mut Vec<Draft>) -> Result<Vec<String>> {
    let keys = map
        .chunks
        .iter()
        .map(|chunk| to_text(chunk.as_map().keys()))
        .collect::<Result<Vec<_>>>()?;
    // Each entry with a value: its chunk, row, key and position.
    let entries = || {
        map.chunks
            .iter()
            .zip(&keys)
            .enumerate()
            .flat_map(|(number, (chunk, keys))| {
                let (chunk, keys) = (chunk.as_map(), keys.as_string::<i32>());
                let rows = chunk
                    .offsets()
                    .windows(2)
                    .enumerate()
                    .filter(|(row, _)| chunk.is_valid(*row));
                let entries = rows.flat_map(move |(row, ends)| {
                    (ends[0] as usize..ends[1] as usize)
                        .map(move |entry| (number, row, keys.value(entry), entry))
                });
                entries.filter(|entry| chunk.values().is_valid(entry.3))
            })
    };
    let mut distinct = BTreeSet::new();
    if entries().any(|entry| distinct.insert(entry.2) && distinct.len() > MAX_MAP_KEYS) {
        return Err(Error::Limit(format!(
            "the Quickwit layout gives each tag a column, and \"{}\" has over {MAX_MAP_KEYS} \
             keys; drop the rare ones",
            map.field.name()
        )));
    }
    let distinct: Vec<&str> = distinct.into_iter().collect();
    let mut positions = vec![
        map.chunks
            .iter()
            .map(|chunk| vec![None; chunk.len()])
            .collect::<Vec<_>>();
        distinct.len()
    ];
    for (chunk, row, key, entry) in entries() {
        positions[distinct.partition_point(|other| *other < key)][chunk][row]
            .get_or_insert(entry as u32);
    }
    let name_of = |&key: &&str| {
        let name = if key.starts_with("label.") || key == "__name__" {
            key.into()
        } else {
            column_of_label(key)
        };
        let is_other = |draft: &Draft| {
            *draft.field.name() == name && !types::is_string(draft.field.data_type())
        };
        if drafts.iter().any(is_other) {
            format!("label.{name}")
        } else {
            name.into_owned()
        }
    };
    let names: Vec<String> = distinct.iter().map(name_of).collect();
    for (name, positions) in names.iter().zip(positions) {
        let chunks = map.chunks.iter().zip(positions).map(|(chunk, positions)| {
            to_text(&take(
                chunk.as_map().values(),
                &UInt32Array::from(positions),
                None,
            )?)
        });
        let mut column = Draft {
            field: Field::new(name, DataType::Utf8, true),
            chunks: chunks.collect::<Result<_>>()?,
        };
        if let Some(at) = drafts.iter().position(|draft| draft.field.name() == name) {
            for (entries, own) in column.chunks.iter_mut().zip(drafts.remove(at).chunks) {
                *entries = zip(&is_not_null(&own)?, &to_text(&own)?, entries)?;
            }
        }
        drafts.push(column);
    }
    Ok(names)
}
