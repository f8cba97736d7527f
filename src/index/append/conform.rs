//! Fitting an appended table to the index's columns: first deciding where everything goes, then
//! moving it there.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::times::IncomingTimes;
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::index::catalog::columns::{Column, Columns, type_conflict};
use crate::index::catalog::settings::Settings;
use crate::model::{
    LabelMaps, LabelName, MAX_LABEL_COLUMNS, Role, Roles, SortSpec, StoredNames, cast_exactly,
    is_label_map, likely_name, names, time, type_holding,
};
use crate::{Error, Job, Result, Table};

/// An appended table, and what there is to know of it before any lock is taken.
pub(in crate::index) struct Incoming {
    rows: LabelMaps,
    spec: SortSpec,
    /// Each key of its maps with the position of the map, commonest first.
    keys: Vec<(String, usize)>,
}

/// Where a table's values go in the index.
pub(in crate::index) struct Placement {
    /// The columns that its rows will have.
    pub columns: Columns,
    /// The name in the index of each of its own columns.
    stored_names: Vec<String>,
    /// The column of each map key that gets one.
    key_columns: HashMap<String, String>,
    times: Option<IncomingTimes>,
}

impl Incoming {
    pub fn new(
        table: Table,
        settings: &Settings,
        time_unit: Option<TimeUnit>,
        job: &Job,
    ) -> Result<Self> {
        let (table, spec) = settings.in_layout(table, time_unit)?;
        spec.bind(&table.schema)?;
        let mut maps: Vec<_> = (0..table.schema.fields().len()).collect();
        maps.retain(|position| is_label_map(table.schema.field(*position)));
        let rows = LabelMaps::new(table, &maps, job)?;
        let keys = rows.labels().into_iter();
        let keys = keys.map(|(label, map)| (label.to_string(), map)).collect();
        Ok(Self { rows, spec, keys })
    }

    fn table(&self) -> &Table {
        &self.rows.table
    }

    pub fn num_batches(&self) -> usize {
        self.table().batches.len()
    }

    /// Whether its batches grow on the way, so that they should not all be converted at once.
    pub fn has_maps(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Decides every column's name, type and role, and every map key's home, given the columns that
    /// are `known`.
    pub fn place(&self, known: &Columns, settings: &Settings, job: &Job) -> Result<Placement> {
        let (table, pinned) = (self.table(), known.pinned());
        (settings.options.layout).check_joining(&known.schema(), &table.schema)?;
        let times = IncomingTimes::find(table, &self.spec, known, settings)?;
        let time_position = times.as_ref().map(|times| times.position);
        self.warn_of_misspelled_tags(settings, job);
        let roles = Roles::of(&table.schema, time_position, self.spec.tags.as_deref())?;
        let mut names = StoredNames::new(known.columns.iter().map(Column::name));
        let mut placement = Placement {
            columns: Columns::default(),
            stored_names: names.take_all(&table.schema, &self.spec)?,
            key_columns: HashMap::default(),
            times,
        };
        placement.columns.time = placement.times.as_ref().map(IncomingTimes::time_column);
        for (position, field) in table.schema.fields().iter().enumerate() {
            let (name, mut role) = (&mut placement.stored_names[position], roles.at(position));
            let is_text_beside_samples = name == names::VALUE
                && self.value_may_be_text(&roles)
                && pinned
                    .get(names::VALUE)
                    .is_some_and(|c| !types::is_string(c.field.data_type()));
            if is_text_beside_samples && types::is_string(field.data_type()) {
                *name = names.take(LabelName::new(names::VALUE).column().as_str())?;
                role = Role::Label;
            }
            let mut column = match (&placement.times, pinned.get(name.as_str())) {
                _ if is_label_map(field) => continue,
                (Some(times), _) if position == times.position => times.column.clone(),
                (_, Some(column)) => self.widened((*column).clone(), position, &roles)?,
                (_, None) => self.first_sight(name, position, role, &roles, known)?,
            };
            let had_nanos = pinned
                .get(name.as_str())
                .is_some_and(|c| c.may_have_nanos());
            column.whole_micros = column.counts_nanos()
                && !had_nanos
                && self.has_whole_micros(position, &placement)?;
            placement.columns.columns.push(column);
        }
        self.place_keys(&mut placement, &mut names, &roles, known, settings)?;
        Ok(placement)
    }

    /// Whether the table's times at `position` have no digits past the microsecond.
    fn has_whole_micros(&self, position: usize, placement: &Placement) -> Result<bool> {
        let times = placement
            .times
            .as_ref()
            .filter(|times| times.position == position);
        for chunk in self.table().chunks(position) {
            let chunk = times.map_or_else(|| Ok(chunk.clone()), |times| times.convert(chunk))?;
            if time::coarsest_unit(&chunk)? == TimeUnit::Nanosecond {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A metric's value is a number, but in a log `value` may be a field like any other.
    fn value_may_be_text(&self, roles: &Roles) -> bool {
        roles.find(Role::Name).is_none()
    }

    fn warn_of_misspelled_tags(&self, settings: &Settings, job: &Job) {
        let (schema, given) = (
            &self.table().schema,
            settings.tags.as_deref().unwrap_or_default(),
        );
        for tag in given.iter().filter(|tag| schema.index_of(tag).is_err()) {
            let names = schema.fields().iter().map(|field| field.name());
            let others = names.filter(|name| !given.contains(name));
            if let Some(likely) = likely_name(tag, others.map(String::as_str)) {
                job.warn(format!(
                    "tags names \"{tag}\", and the table has no such column; did you mean \
                     \"{likely}\"?"
                ));
            }
        }
    }

    /// The index's column for one of the table's that it has not stored before.
    fn first_sight(
        &self,
        name: &str,
        position: usize,
        role: Role,
        roles: &Roles,
        known: &Columns,
    ) -> Result<Column> {
        let mut field = self.table().schema.field(position).clone().with_name(name);
        let is_text = types::is_string(field.data_type());
        if name == names::VALUE && !(is_text && self.value_may_be_text(roles)) {
            let samples = Column::new(&Field::new(name, DataType::Float64, true), false);
            return self.widened(samples, position, roles);
        }
        // A tag of whole floats is one of integers with nulls that went through pandas.
        let is_whole = |chunk| cast_exactly(chunk, &DataType::Int64).is_ok();
        if role == Role::Label
            && field.data_type().is_floating()
            && self.table().chunks(position).all(is_whole)
        {
            field.set_data_type(DataType::Int64);
        }
        Ok(Column {
            only_nulls: self.table().chunks(position).all(is_all_null),
            also_in_maps: known.keys_overflowed && is_text && !names::is_reserved(name),
            ..Column::new(&field, role == Role::Label)
        })
    }

    /// `column`, made as wide as the table's values at `position` need.
    fn widened(&self, mut column: Column, position: usize, roles: &Roles) -> Result<Column> {
        let given = self.table().schema.field(position).data_type();
        let conflict = || type_conflict(&column.field, given);
        let stored = column.field.data_type();
        if column.name() == names::VALUE
            && types::is_string(stored)
            && !self.value_may_be_text(roles)
        {
            return Err(conflict());
        }
        let chunks = self
            .table()
            .chunks(position)
            .filter(|chunk| !is_all_null(chunk));
        let holding = type_holding(stored, chunks).ok_or_else(conflict)?;
        column.widen_for(&holding)?;
        Ok(column)
    }

    /// Gives map keys a column while there is room, and adds the maps that keep some.
    fn place_keys(
        &self,
        placement: &mut Placement,
        names: &mut StoredNames,
        roles: &Roles,
        known: &Columns,
        settings: &Settings,
    ) -> Result<()> {
        let schema = &self.table().schema;
        let mut pinned = known.pinned();
        pinned.extend(placement.columns.pinned());
        let taken = known.columns.iter().filter(|column| column.common_key);
        let mut room = match known.keys_overflowed {
            true => 0,
            false => MAX_LABEL_COLUMNS.saturating_sub(taken.count()),
        };
        let (mut added, mut kept_maps) = (Columns::default(), Vec::new());
        for (key, map) in &self.keys {
            let label = LabelName::new(key);
            let name = names.name(label.column().as_str());
            let is_named_tag = settings.tags.iter().flatten().any(|tag| tag == key);
            let is_wanted = is_named_tag
                || settings.schema.contains(label.column().as_str())
                || label == LabelName::METRIC
                || label.has_stand_in();
            let can_be_named =
                !key.is_empty() && !schema.field_with_name(key).is_ok_and(is_label_map);
            let column = match pinned.get(name.as_str()) {
                _ if placement.key_columns.contains_key(key) => continue,
                Some(column) => {
                    types::is_string(column.field.data_type()).then(|| (*column).clone())
                }
                None if !can_be_named => None,
                None if is_wanted || room > 0 => {
                    room -= usize::from(!is_wanted);
                    let is_tag = is_named_tag || roles.at(*map) == Role::LabelMap;
                    let field = Field::new(names.take(&name)?, DataType::Utf8, true);
                    Some(Column {
                        common_key: !is_wanted,
                        also_in_maps: known.keys_overflowed,
                        ..Column::new(&field, is_tag && label != LabelName::METRIC)
                    })
                }
                None => {
                    added.keys_overflowed = true;
                    None
                }
            };
            match column {
                Some(column) => {
                    placement.key_columns.insert(key.clone(), name);
                    added.columns.push(column);
                }
                None if kept_maps.contains(map) => {}
                None => kept_maps.push(*map),
            }
        }
        (added.columns)
            .sort_by(|a, b| LabelName::of_column(a.name()).cmp(&LabelName::of_column(b.name())));
        for position in kept_maps {
            let field = schema
                .field(position)
                .clone()
                .with_name(&placement.stored_names[position]);
            added.columns.push(match pinned.get(field.name().as_str()) {
                Some(column) if is_label_map(&column.field) => (*column).clone(),
                Some(column) => return Err(type_conflict(&column.field, field.data_type())),
                None => Column::new(&field, roles.at(position) == Role::LabelMap),
            });
        }
        placement.columns.absorb(&added)
    }

    /// One batch with the placed columns, less those that it has no values for.
    pub fn convert(&self, batch_number: usize, placement: &Placement) -> Result<RecordBatch> {
        let batch = &self.table().batches[batch_number];
        let pinned = placement.columns.pinned();
        let mut arrays: IndexMap<&str, ArrayRef> = IndexMap::new();
        for (position, (name, array)) in placement
            .stored_names
            .iter()
            .zip(batch.columns())
            .enumerate()
        {
            // Without the column, the writer computes the ids.
            let lacks_ids = name == names::TIMESERIES_ID && is_all_null(array);
            let is_map = is_label_map(batch.schema_ref().field(position));
            match (&placement.times, pinned.get(name.as_str())) {
                (Some(times), _) if position == times.position => {
                    arrays.insert(name, times.convert(array)?)
                }
                (_, Some(column)) if !lacks_ids && !is_map => {
                    arrays.insert(name, as_stored(array, column)?)
                }
                _ => None,
            };
        }
        let column_of =
            |label: LabelName| Some(placement.key_columns.get(label.as_str())?.as_str());
        for (position, rest) in self.rows.lift(batch_number, column_of, &mut arrays)? {
            let name = placement.stored_names[position].as_str();
            arrays.insert(name, as_stored(&rest, pinned[name])?);
        }
        let field = |(name, array): (&&str, &ArrayRef)| {
            Field::clone(&pinned[name].field).with_data_type(array.data_type().clone())
        };
        let schema = Arc::new(Schema::new(arrays.iter().map(field).collect::<Vec<_>>()));
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            schema,
            arrays.into_values().collect(),
            &rows,
        )?)
    }
}

/// `array` as a column's type. Strings keep their encoding, which the sorter puts to use.
fn as_stored(array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let (given, stored) = (array.data_type(), column.field.data_type());
    if (types::is_string(given) || types::is_binary(given)) && types::stored_type(given) == *stored
    {
        return Ok(array.clone());
    }
    cast_exactly(array, stored).map_err(|error| {
        Error::Data(format!(
            "column \"{}\" is {stored} in the index, and {error}; round or cast the value, or \
             rename the column",
            column.name()
        ))
    })
}

fn is_all_null(array: &ArrayRef) -> bool {
    // The first row settles nearly every case, without a pass over a dictionary's codes.
    array.is_empty()
        || (array.slice(0, 1).logical_null_count() == 1
            && array.logical_null_count() == array.len())
}
