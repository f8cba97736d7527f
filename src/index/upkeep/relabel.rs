//! Renaming and dropping columns, and the keys of label maps, for a rewrite.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapBuilder, RecordBatch, StringBuilder};
use arrow::compute::is_not_null;
use arrow::compute::kernels::{cmp::neq, zip::zip};
use arrow::datatypes::{Field, Schema};
use arrow::util::display::array_value_to_string;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::index::{Column, Columns, Settings};
use crate::model::{
    LabelName, MapEntries, SchemaColumn, SortSchema, cast_exactly, find_field, is_label_map, names,
    no_such_column,
};
use crate::split::WriteOptions;
use crate::{Error, Result};

/// The new name of each column that changes, or none if it is dropped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Relabeling(pub BTreeMap<String, Option<String>>);

impl Relabeling {
    /// Checks what a user asks for. A name that `was_changed` by an earlier rewrite need not be
    /// there any more, so that a rewrite can be repeated.
    pub fn new(
        (rename, drop): (&BTreeMap<String, String>, &[String]),
        columns: &Columns,
        was_changed: impl Fn(&str) -> Result<bool>,
    ) -> Result<Self> {
        let schema = columns.schema();
        let stored = |name: &String| {
            find_field(&schema, name).map_or(name.clone(), |at| schema.field(at).name().clone())
        };
        let renamed = rename.iter().map(|(old, new)| ("rename", old, Some(new)));
        let mut changes = BTreeMap::new();
        for (argument, old, new) in renamed.chain(drop.iter().map(|old| ("drop", old, None))) {
            let refuse = |why: &str| {
                Err(Error::Argument(format!(
                    "{argument} names \"{old}\", {why}"
                )))
            };
            let (old, new) = (stored(old), new.map(stored));
            let is_time = |name: &str| columns.time.as_ref().is_some_and(|time| time.name == name);
            let has_meaning = |name: &str| is_time(name) || names::is_reserved(name);
            if columns.get(&old).is_none() && !columns.keys_overflowed && !was_changed(&old)? {
                return Err(no_such_column(argument, &old, &schema));
            }
            if is_time(&old) || [names::METRIC_NAME, names::VALUE].contains(&old.as_str()) {
                return refuse("which says what a row is; only tags and payload can change");
            }
            if let Some(new) = &new {
                let is_map = |name: &str| columns.get(name).is_some_and(|c| is_label_map(&c.field));
                let differs_in_case = |column: &Column| {
                    ![old.as_str(), new].contains(&column.name())
                        && column.name().to_lowercase() == new.to_lowercase()
                };
                if new == names::METRIC_NAME {
                    return refuse(
                        "and a rewrite cannot make that the metric's name; run the backfill again \
                         with that rename= and with changed=\"replace\"",
                    );
                }
                if new.is_empty() || [&old, new].iter().any(|n| has_meaning(n) || is_map(n)) {
                    return refuse(&format!(
                        "and it cannot become \"{new}\": the name of a map, an empty name and a \
                         reserved one can be neither given nor taken"
                    ));
                }
                if rename.contains_key(new) || drop.contains(new) {
                    return refuse(&format!(
                        "and \"{new}\" changes too; change that first, in a rewrite of its own"
                    ));
                }
                if columns.columns.iter().any(differs_in_case) {
                    return refuse(&format!(
                        "and \"{new}\" differs from another column in letter case alone; choose \
                         another name"
                    ));
                }
            }
            if changes
                .insert(old, new.clone())
                .is_some_and(|other| other != new)
            {
                return refuse("and so does rename; name it once");
            }
        }
        let relabeling = Self(changes);
        columns.clone().absorb(&relabeling.new_columns(columns)?)?;
        Ok(relabeling)
    }

    /// What a column is called afterwards, unless it is dropped.
    fn name_of<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.0.get(name).map_or(Some(name), Option::as_deref)
    }

    /// The renamed columns under their new names.
    pub fn new_columns(&self, columns: &Columns) -> Result<Columns> {
        let mut all = Columns::default();
        for column in &columns.columns {
            if let Some(Some(name)) = self.0.get(column.name()) {
                let renamed = Column {
                    field: Arc::new(Field::clone(&column.field).with_name(name)),
                    also_in_maps: columns.keys_overflowed && column.tag,
                    ..column.clone()
                };
                all.absorb(&Columns {
                    columns: vec![renamed],
                    ..Columns::default()
                })?;
            }
        }
        Ok(all)
    }

    /// A sort schema that goes by the new names. A dropped column stays, and counts as null.
    pub fn schema(&self, schema: &SortSchema) -> Result<SortSchema> {
        let rename = |columns: &[SchemaColumn]| -> Vec<_> {
            let new_name = |name: &String| {
                let new = self.name_of(name).filter(|new| !schema.contains(new));
                new.unwrap_or(name).to_owned()
            };
            (columns.iter().map(|column| SchemaColumn {
                name: new_name(&column.name),
                descending: column.descending,
            }))
            .collect()
        };
        let (keys, others) = (schema.sort_columns(), schema.metadata_columns());
        match rename(schema.columns()) == schema.columns() {
            true => Ok(schema.clone()),
            false => SortSchema::new(&rename(keys), &rename(others)),
        }
    }

    /// Write options that go by the new names.
    pub fn options(&self, options: &WriteOptions) -> WriteOptions {
        let name = |name: &String| Some(self.name_of(name)?.to_owned());
        let encodings = options.encodings.iter();
        WriteOptions {
            encodings: (encodings.filter_map(|(old, how)| Some((name(old)?, *how)))).collect(),
            bloom_filters: options.bloom_filters.iter().filter_map(name).collect(),
            ..options.clone()
        }
    }

    /// Settings that go by the new names. A tag's old name stays a tag, for rows that bring it.
    pub fn settings(&self, settings: &Settings) -> Result<Settings> {
        let both_names = |tags: &Vec<String>| {
            let new = tags.iter().filter_map(|tag| self.0.get(tag)?.clone());
            tags.iter().cloned().chain(new).collect()
        };
        Ok(Settings {
            schema: self.schema(&settings.schema)?,
            options: self.options(&settings.options),
            tags: settings.tags.as_ref().map(both_names),
            ..settings.clone()
        })
    }

    /// Whether it may change the `timeseries_id` of rows with these columns.
    pub fn changes_series(&self, table: &Schema, columns: &Columns) -> bool {
        let is_hashed = |name: &str| name == names::METRIC_TYPE || columns.holds_labels(name);
        let changes = |field: &Field| {
            self.0.contains_key(field.name()) || (is_label_map(field) && !self.0.is_empty())
        };
        (table.fields().iter()).any(|field| changes(field) && is_hashed(field.name()))
    }

    /// The rows under the new names. `columns` has those, with their types.
    pub fn apply(&self, batch: RecordBatch, columns: &Columns) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(batch);
        }
        let mut kept: IndexMap<&str, (Field, ArrayRef)> = IndexMap::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(name) = self.name_of(field.name()) else {
                continue;
            };
            let array = match kept.get(name).zip(columns.get(name)) {
                Some(((_, other), column)) => coalesce(other, array, &column.field)?,
                None if is_label_map(field) => self.apply_to_keys(array)?,
                None => array.clone(),
            };
            let field = Field::clone(field).with_data_type(array.data_type().clone());
            kept.insert(name, (field.with_name(name).with_nullable(true), array));
        }
        let (fields, arrays): (Vec<_>, _) = kept.into_values().unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }

    fn apply_to_keys(&self, maps: &ArrayRef) -> Result<ArrayRef> {
        let label = |column| LabelName::of_column(column);
        let changes: foldhash::HashMap<_, _> = (self.0.iter())
            .map(|(old, new)| (label(old.as_str()), new.as_deref().map(label)))
            .collect();
        let entries = MapEntries::new(maps.as_map())?;
        let mut changed = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for row in 0..maps.len() {
            for (key, value) in entries.of(row) {
                let Some(new) = changes.get(&key).copied().unwrap_or(Some(key)) else {
                    continue;
                };
                match entries
                    .of(row)
                    .find(|(other, _)| new != key && *other == new)
                {
                    Some((_, other)) if other != value => {
                        return Err(two_values(new.as_str(), other, value));
                    }
                    Some(_) => {}
                    None => {
                        changed.keys().append_value(new.as_str());
                        changed.values().append_value(value);
                    }
                }
            }
            changed.append(maps.is_valid(row))?;
        }
        Ok(Arc::new(changed.finish()))
    }
}

/// One column from two that now share a name. They must agree wherever both have a value.
fn coalesce(first: &ArrayRef, second: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let first = cast_exactly(first, field.data_type())?;
    let second = cast_exactly(second, field.data_type())?;
    let differs = neq(&first, &second)?;
    if let Some(row) = differs.iter().position(|differs| differs == Some(true)) {
        let text = |array| array_value_to_string(array, row);
        return Err(two_values(field.name(), &text(&first)?, &text(&second)?));
    }
    Ok(zip(&is_not_null(&first)?, &first, &second)?)
}

fn two_values(name: &str, first: &str, second: &str) -> Error {
    Error::Data(format!(
        "rename would give a row two values of \"{name}\", {first:?} and {second:?}; choose a name \
         that no column has, or drop one of the two"
    ))
}
