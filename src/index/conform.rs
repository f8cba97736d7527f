//! Fitting an appended table to the index's columns: first deciding what it pins, then casting it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Field, Schema};
use indexmap::IndexMap;
use indexmap::map::Entry;
use rayon::prelude::*;

use super::columns::type_conflict;
use super::keys::{DistinctMaps, coalesce, is_attribute_map};
use super::window::time_text;
use super::{Column, Columns, Settings, TimeColumn, cast};
use crate::schema::time::{self, TimeUnit};
use crate::schema::{SortSpec, likely_name, names, no_such_column, types};
use crate::series::{column_of_label, label_of_column, tag_columns};
use crate::{Error, Job, Result, Table};

/// How many map keys get a column, besides those that the schema or `tags` names.
const MAX_COMMON_KEYS: usize = 256;
/// Keys are lifted out of this many rows at once, which bounds the memory for sparse ones.
const MAX_MAP_BATCH_ROWS: usize = 1 << 17;

/// An appended table, and what there is to know of it before any lock is taken.
pub(super) struct Incoming {
    table: Table,
    spec: SortSpec,
    only_nulls: Vec<bool>,
    /// The attribute maps: their position, and each batch's distinct maps.
    maps: Vec<(usize, Vec<DistinctMaps>)>,
    /// Each key with the position of its map, commonest first.
    keys: Vec<(String, usize)>,
}

/// How a table's columns become the index's.
pub(super) struct Plan {
    /// The columns that its rows will have.
    pub columns: Columns,
    /// The unit of its own times.
    time_unit: Option<TimeUnit>,
}

impl Incoming {
    pub fn new(
        table: Table,
        settings: &Settings,
        time_unit: Option<TimeUnit>,
        job: &Job,
    ) -> Result<Self> {
        let (mut table, spec) = settings.in_layout(table, time_unit)?;
        spec.bind(&table.schema)?;
        let fields = table.schema.fields().clone();
        let positions = (0..fields.len()).filter(|at| is_attribute_map(&fields[*at]));
        let (mut maps, mut keys) = (Vec::new(), Vec::new());
        for position in positions {
            table.batches = table.batches.iter().flat_map(in_slices).collect();
            let distinct = |batch| DistinctMaps::new(batch, position, job);
            let distinct: Vec<_> =
                job.parallel(|| table.batches.par_iter().map(distinct).collect())?;
            let mut counts = HashMap::new();
            distinct
                .iter()
                .for_each(|batch| batch.count_keys(&mut counts));
            keys.extend(
                counts
                    .into_iter()
                    .map(|(key, rows)| (std::cmp::Reverse(rows), key, position)),
            );
            maps.push((position, distinct));
        }
        keys.sort();
        Ok(Self {
            only_nulls: (0..fields.len())
                .map(|at| table.chunks(at).all(is_all_null))
                .collect(),
            keys: keys
                .into_iter()
                .map(|(_, key, position)| (key, position))
                .collect(),
            table,
            spec,
            maps,
        })
    }

    pub fn num_batches(&self) -> usize {
        self.table.batches.len()
    }

    /// Whether its batches grow on the way, so that they should not all be converted at once.
    pub fn has_maps(&self) -> bool {
        !self.maps.is_empty()
    }

    /// Decides every column's type and role, and every key's home, given those that are `known`.
    pub fn plan(&self, known: &Columns, settings: &Settings, job: &Job) -> Result<Plan> {
        let schema = &self.table.schema;
        let time_position = self.time_position(known, settings)?;
        let tags = self.tag_positions(time_position, settings, job)?;
        let pinned = known.pinned();
        let mut plan = Plan {
            columns: Columns::default(),
            time_unit: None,
        };
        for (position, field) in schema.fields().iter().enumerate() {
            let (name, only_nulls) = (field.name().as_str(), self.only_nulls[position]);
            let column = match pinned.get(name) {
                _ if is_attribute_map(field) => continue,
                pinned if Some(position) == time_position => {
                    let unit = self.time_unit(position, known.time.as_ref())?;
                    let column = pinned.map_or_else(|| Column::new(field, false), |c| (*c).clone());
                    plan.time_unit = Some(unit);
                    plan.columns.time = known.time.clone().or(Some(TimeColumn {
                        name: name.to_owned(),
                        unit: time::unit_of(&column.field, Some(unit), None).unwrap_or(unit),
                    }));
                    column
                }
                Some(column) => (*column).clone(),
                None => first_sight(field, tags.contains(&position), only_nulls, known),
            };
            let is_settled = only_nulls || Some(position) == time_position;
            if !is_settled && !cast::is_castable(field.data_type(), column.field.data_type()) {
                return Err(type_conflict(&column.field, field.data_type()));
            }
            plan.columns.columns.push(column);
        }
        self.place_keys(&mut plan.columns, known, settings, &tags)?;
        Ok(plan)
    }

    fn time_position(&self, known: &Columns, settings: &Settings) -> Result<Option<usize>> {
        let schema = &self.table.schema;
        if let Some(TimeColumn { name, .. }) = &known.time {
            let position = schema.index_of(name);
            let missing = |_| {
                Error::Data(no_such_column("the index's time_column=", name, schema).to_string())
            };
            return position.map(Some).map_err(missing);
        }
        let found = time::find_column(schema, self.spec.time_column.as_deref())?;
        if found.is_none() && settings.window_secs.is_some() {
            return Err(Error::Data(
                "the table has no time column, which windows need; name it with time_column= when \
                 creating the index, or pass window=None"
                    .into(),
            ));
        }
        Ok(found)
    }

    fn time_unit(&self, position: usize, pinned: Option<&TimeColumn>) -> Result<TimeUnit> {
        let field = self.table.schema.field(position);
        let name = field.name();
        match pinned {
            Some(pinned) if self.only_nulls[position] => return Ok(pinned.unit),
            _ if !time::has_ticks(field.data_type()) => {
                return Err(Error::Data(format!(
                    "the time column \"{name}\" has type {}; cast it to timestamps or integers, or \
                     name another with time_column=",
                    field.data_type()
                )));
            }
            _ => {}
        }
        let is_integer = types::value_type(field.data_type()).is_integer();
        let range = if is_integer {
            tick_range(self.table.chunks(position))?
        } else {
            None
        };
        let unit = time::unit_of(field, self.spec.time_unit, range).ok_or_else(|| {
            let values = range.map_or("only nulls".into(), |(min, max)| format!("{min} to {max}"));
            Error::Data(format!(
                "the time column \"{name}\" holds integers ({values}) that no one unit puts \
                 between 2001 and 2200; pass time_unit=\"s\", \"ms\", \"us\" or \"ns\""
            ))
        })?;
        // Thousands of years ahead is no date that anybody means.
        if let Some((_, max)) = range
            && let Some(likely) = TimeUnit::guess(max, max).filter(|likely| *likely > unit)
        {
            return Err(Error::Data(format!(
                "the time column \"{name}\" counts in {}, but holds {max}, which looks like {}; \
                 convert it, or append with time_unit=\"{}\"",
                unit.name(),
                likely.name(),
                likely.name()
            )));
        }
        Ok(unit)
    }

    fn tag_positions(
        &self,
        time: Option<usize>,
        settings: &Settings,
        job: &Job,
    ) -> Result<Vec<usize>> {
        let schema = &self.table.schema;
        let Some(given) = &settings.tags else {
            return tag_columns(schema, time, None);
        };
        let others = || {
            schema
                .fields()
                .iter()
                .map(|f| f.name())
                .filter(|name| !given.contains(name))
        };
        for tag in given.iter().filter(|tag| schema.index_of(tag).is_err()) {
            if let Some(likely) = likely_name(tag, others().map(String::as_str)) {
                job.warn(format!(
                    "tags names \"{tag}\", and the table has no such column; did you mean \
                     \"{likely}\"?"
                ));
            }
        }
        let fields = schema.fields().iter().map(|field| as_tag(field));
        tag_columns(
            &Schema::new(fields.collect::<Vec<_>>()),
            time,
            self.spec.tags.as_deref(),
        )
    }

    fn place_keys(
        &self,
        used: &mut Columns,
        known: &Columns,
        settings: &Settings,
        tags: &[usize],
    ) -> Result<()> {
        let (schema, pinned) = (&self.table.schema, known.pinned());
        let taken = known
            .columns
            .iter()
            .filter(|column| column.common_key)
            .count();
        let mut places = if known.keys_overflowed {
            0
        } else {
            MAX_COMMON_KEYS.saturating_sub(taken)
        };
        let (mut lifted, mut kept_maps) = (Columns::default(), Vec::new());
        let mut decided: HashMap<String, bool> = (used.pinned().into_iter())
            .map(|(name, column)| (name.to_owned(), types::is_string(column.field.data_type())))
            .collect();
        for (key, map) in &self.keys {
            let name = column_of_label(key);
            let is_named_tag = settings
                .tags
                .as_ref()
                .is_some_and(|tags| tags.contains(key));
            let is_named =
                is_named_tag || settings.schema.contains(&name) || name == names::METRIC_NAME;
            let has_column = match (decided.get(name.as_ref()), pinned.get(name.as_ref())) {
                (Some(decision), _) => *decision,
                (None, Some(column)) if types::is_string(column.field.data_type()) => {
                    lifted.columns.push((*column).clone());
                    true
                }
                (None, Some(_)) => false,
                _ if key.is_empty()
                    || self
                        .maps
                        .iter()
                        .any(|(at, _)| schema.field(*at).name() == key) =>
                {
                    false
                }
                _ if is_named || places > 0 => {
                    places -= usize::from(!is_named);
                    let tag = (is_named_tag || tags.contains(map)) && name != names::METRIC_NAME;
                    lifted.columns.push(Column {
                        common_key: !is_named,
                        ..first_sight(
                            &Field::new(name.as_ref(), DataType::Utf8, true),
                            tag,
                            false,
                            known,
                        )
                    });
                    true
                }
                _ => {
                    used.keys_overflowed = true;
                    false
                }
            };
            decided.insert(name.into_owned(), has_column);
            if !has_column && !kept_maps.contains(map) {
                kept_maps.push(*map);
            }
        }
        lifted
            .columns
            .sort_by(|a, b| label_of_column(a.name()).cmp(label_of_column(b.name())));
        for position in kept_maps {
            let field = schema.field(position);
            lifted
                .columns
                .push(match pinned.get(field.name().as_str()) {
                    Some(column) if is_attribute_map(&column.field) => (*column).clone(),
                    Some(column) => return Err(type_conflict(&column.field, field.data_type())),
                    None => Column::new(field, tags.contains(&position)),
                });
        }
        used.absorb(&lifted)
    }

    /// One batch with the planned columns, less those that it has no values for.
    pub fn convert(&self, batch_number: usize, plan: &Plan) -> Result<RecordBatch> {
        let batch = &self.table.batches[batch_number];
        let pinned = plan.columns.pinned();
        let mut arrays: IndexMap<&str, ArrayRef> = IndexMap::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(column) = pinned
                .get(field.name().as_str())
                .filter(|_| !is_attribute_map(field))
            else {
                continue;
            };
            let time = plan
                .columns
                .time
                .as_ref()
                .filter(|time| time.name == column.name());
            let array = match time.zip(plan.time_unit) {
                _ if is_all_null(array) && column.name() == names::TIMESERIES_ID => continue,
                _ if is_all_null(array)
                    && types::stored_type(array.data_type()) != *column.field.data_type() =>
                {
                    new_null_array(column.field.data_type(), array.len())
                }
                Some((time, unit)) => cast::to_pinned_time(array, unit, &column.field, time.unit)?,
                None => cast::to_pinned(array, &column.field)?,
            };
            arrays.insert(column.name(), array);
        }
        for (position, distinct) in &self.maps {
            let has_column = |name: &str| {
                pinned
                    .get(name)
                    .is_some_and(|c| types::is_string(c.field.data_type()))
            };
            let lifted = distinct[batch_number].lift(has_column)?;
            for (name, array) in lifted.columns {
                match arrays.entry(pinned[name.as_str()].name()) {
                    Entry::Occupied(mut first) => {
                        drop(first.insert(coalesce(&name, first.get(), &array)?))
                    }
                    Entry::Vacant(place) => drop(place.insert(array)),
                }
            }
            if let Some(rest) = lifted.rest {
                let column = pinned[self.table.schema.field(*position).name().as_str()];
                arrays.insert(column.name(), cast::to_pinned(&rest, &column.field)?);
            }
        }
        let field = |(name, array): (&&str, &ArrayRef)| {
            Field::clone(&pinned[name].field).with_data_type(array.data_type().clone())
        };
        let schema = Schema::new(arrays.iter().map(field).collect::<Vec<_>>());
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            Arc::new(schema),
            arrays.into_values().collect(),
            &rows,
        )?)
    }
}

fn first_sight(field: &Field, tag: bool, only_nulls: bool, known: &Columns) -> Column {
    if field.name() == names::VALUE {
        return Column::new(&Field::new(names::VALUE, DataType::Float64, true), false);
    }
    Column {
        only_nulls,
        also_in_maps: known.keys_overflowed
            && types::is_string(field.data_type())
            && column_of_label(label_of_column(field.name())) == field.name().as_str(),
        ..Column::new(&if tag { as_tag(field) } else { field.clone() }, tag)
    }
}

/// A tag that arrives as floats is an integer with nulls that went through pandas.
fn as_tag(field: &Field) -> Field {
    match field.data_type().is_floating() {
        true => field.clone().with_data_type(DataType::Int64),
        false => field.clone(),
    }
}

fn is_all_null(array: &ArrayRef) -> bool {
    // The first row settles nearly every case, without a pass over a dictionary's codes.
    array.is_empty()
        || (array.slice(0, 1).logical_null_count() == 1
            && array.logical_null_count() == array.len())
}

fn in_slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let starts = (0..batch.num_rows()).step_by(MAX_MAP_BATCH_ROWS);
    starts.map(|start| batch.slice(start, MAX_MAP_BATCH_ROWS.min(batch.num_rows() - start)))
}

fn tick_range<'a>(chunks: impl Iterator<Item = &'a ArrayRef>) -> Result<Option<(i64, i64)>> {
    let mut ranges = Vec::new();
    for chunk in chunks {
        let ticks = time::ticks(chunk)?;
        ranges.extend(min(&ticks).zip(max(&ticks)));
    }
    Ok(ranges
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
}

/// Refuses converted rows from before `oldest_nanos`.
pub(super) fn check_age(batch: &RecordBatch, time: &TimeColumn, oldest_nanos: i128) -> Result<()> {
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
