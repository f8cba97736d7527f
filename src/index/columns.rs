//! The columns of an index. Each one's type and role is pinned at first sight.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::schema::time::TimeUnit;
use crate::schema::{SortSchema, SortSpec, types};
use crate::series::tag_columns;
use crate::{Error, Result};

/// A column of an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name and type, as splits store it.
    #[serde(flatten, with = "field_form")]
    pub field: FieldRef,
    /// Whether it identifies a series.
    pub tag: bool,
    /// Whether it has only held nulls. No split stores it then, so its type and role are open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_nulls: bool,
    /// Whether it is a map key that took one of the limited places.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub common_key: bool,
    /// Whether it came after the places ran out, so that older splits may hold it in a map.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub also_in_maps: bool,
}

impl Column {
    pub(super) fn new(field: &Field, tag: bool) -> Self {
        Self {
            field: types::stored_field(&field.clone().with_nullable(true)),
            tag,
            only_nulls: false,
            common_key: false,
            also_in_maps: false,
        }
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        self.field.name()
    }
}

/// The time column of an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeColumn {
    /// Its name.
    pub name: String,
    /// The unit of its stored ticks.
    pub unit: TimeUnit,
}

/// The columns of an index, or of some of its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// In the order of first sight.
    pub columns: Vec<Column>,
    /// Which of them holds the time.
    pub time: Option<TimeColumn>,
    /// Whether a key has stayed in its map for want of a place. From then on all new ones do.
    pub keys_overflowed: bool,
}

impl Columns {
    /// Looks a column up.
    pub fn get(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name() == name)
    }

    /// The one schema that all splits fit.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| column.field.clone());
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// The columns that splits store, by name.
    pub(super) fn pinned(&self) -> HashMap<&str, &Column> {
        let pinned = self.columns.iter().filter(|column| !column.only_nulls);
        pinned.map(|column| (column.name(), column)).collect()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.columns.retain(|column| keep(column.name()));
    }

    /// Adds what `other` pins, and fails where the two disagree.
    pub(super) fn absorb(&mut self, other: &Self) -> Result<()> {
        match (&self.time, &other.time) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                return Err(Error::Data(format!(
                    "the index keeps time in \"{}\" ({}), and these rows in \"{}\" ({})",
                    ours.name,
                    ours.unit.name(),
                    theirs.name,
                    theirs.unit.name()
                )));
            }
            (None, theirs) => self.time.clone_from(theirs),
            _ => {}
        }
        self.keys_overflowed |= other.keys_overflowed;
        let positions: HashMap<_, _> = self.columns.iter().map(Column::name).zip(0..).collect();
        let positions: Vec<Option<usize>> = other
            .columns
            .iter()
            .map(|column| positions.get(column.name()).copied())
            .collect();
        for (theirs, position) in other.columns.iter().zip(positions) {
            match position.map(|position| &mut self.columns[position]) {
                None => self.columns.push(theirs.clone()),
                Some(_) if theirs.only_nulls => {}
                Some(ours) if ours.only_nulls => *ours = theirs.clone(),
                Some(ours) if ours.field.data_type() != theirs.field.data_type() => {
                    return Err(type_conflict(&ours.field, theirs.field.data_type()));
                }
                Some(ours) if ours.tag != theirs.tag => {
                    return Err(Error::Data(format!(
                        "column \"{}\" is a tag in only one of the index and these rows; give both \
                         the same tags=",
                        ours.name()
                    )));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// What sorts a table of these columns by `schema`, with their pinned roles.
    pub(super) fn spec(&self, schema: &SortSchema, table: &Schema) -> SortSpec {
        let pinned = self.pinned();
        let is_tag = |at: &usize| {
            pinned
                .get(table.field(*at).name().as_str())
                .is_some_and(|c| c.tag)
        };
        let tags: Vec<_> = (0..table.fields().len()).filter(is_tag).collect();
        let time = self
            .time
            .as_ref()
            .and_then(|time| Some((time, table.index_of(&time.name).ok()?)));
        let is_default = tag_columns(table, time.map(|(_, at)| at), None).is_ok_and(|t| t == tags);
        SortSpec {
            schema: schema.clone(),
            time_column: time.map(|(time, _)| time.name.clone()),
            time_unit: time.map(|(time, _)| time.unit),
            tags: (!is_default).then(|| {
                tags.iter()
                    .map(|at| table.field(*at).name().clone())
                    .collect()
            }),
        }
    }
}

pub(super) fn type_conflict(pinned: &Field, found: &DataType) -> Error {
    Error::Data(format!(
        "column \"{}\" is {} in the index, and {} in these rows; cast or rename it",
        pinned.name(),
        pinned.data_type(),
        types::value_type(found)
    ))
}

/// A field as `name` and `type`. Text cannot spell every nested type or a field's metadata, so such
/// a field also has `arrow`: an Arrow IPC schema in base64.
mod field_form {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Form {
        name: String,
        #[serde(rename = "type")]
        data_type: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arrow: Option<String>,
    }

    fn encode(field: &FieldRef) -> Result<Form> {
        let mut arrow = None;
        if field.data_type().is_nested() || !field.metadata().is_empty() {
            let stream = StreamWriter::try_new(Vec::new(), &Schema::new([field.clone()]))?;
            arrow = Some(BASE64_STANDARD.encode(stream.into_inner()?));
        }
        Ok(Form {
            name: field.name().clone(),
            data_type: field.data_type().to_string(),
            arrow,
        })
    }

    fn decode(form: Form) -> Result<FieldRef> {
        let Some(text) = form.arrow else {
            return Ok(Arc::new(Field::new(
                form.name,
                form.data_type.parse()?,
                true,
            )));
        };
        let damaged = || Error::Corrupt(format!("column \"{}\" has no valid type", form.name));
        let schema =
            try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).map_err(|_| damaged())?)?;
        schema.fields().first().cloned().ok_or_else(damaged)
    }

    pub fn serialize<S: serde::Serializer>(field: &FieldRef, to: S) -> Result<S::Ok, S::Error> {
        encode(field)
            .map_err(serde::ser::Error::custom)?
            .serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<FieldRef, D::Error> {
        decode(Form::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
