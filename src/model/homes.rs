//! Where a table keeps one label: in a column, in a map of strings, or partly in each.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeStringArray, MapArray, RecordBatch, new_null_array,
};
use arrow::compute::{is_not_null, kernels::zip::zip};
use arrow::datatypes::{DataType, Schema};

use super::cast::as_text;
use super::label::LabelName;
use super::maps::MapEntries;
use super::names;
use crate::core::types;
use crate::{Error, Result};

/// How a column's values read as a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelType {
    /// As they are.
    Text,
    /// As they are, though they need not be UTF-8.
    Bytes,
    /// In decimal.
    Integer,
    /// As [`super::float_text`] writes them.
    Float,
    /// As `true` or `false`.
    Boolean,
    /// Every row lacks the label.
    Null,
    /// Each key is a label.
    Map,
    /// It has no one spelling, and cannot be a label.
    Other,
}

impl LabelType {
    /// For a type in any encoding.
    pub fn of(data_type: &DataType) -> Self {
        match types::value_type(data_type) {
            text if types::is_string(text) => Self::Text,
            bytes if types::is_binary(bytes) => Self::Bytes,
            integer if integer.is_integer() => Self::Integer,
            float if types::is_float(float) => Self::Float,
            map if types::is_string_map(map) => Self::Map,
            DataType::Boolean => Self::Boolean,
            DataType::Null => Self::Null,
            _ => Self::Other,
        }
    }

    /// For a type as Arrow prints it. Planning asks this of every column of every split, so the
    /// usual types are not parsed. Any map may be one of strings.
    pub fn of_name(data_type: &str) -> Self {
        match data_type {
            "Utf8" => Self::Text,
            "Int64" => Self::Integer,
            "Float64" => Self::Float,
            _ if data_type.starts_with("Timestamp") => Self::Other,
            _ if data_type.starts_with("Map") => Self::Map,
            _ => data_type.parse().map_or(Self::Other, |t| Self::of(&t)),
        }
    }
}

/// The columns of a table that can hold one label. The first that has it for a row wins.
#[derive(Clone, Debug, Default)]
pub struct LabelHomes {
    /// The label's own column, whose statistics count.
    pub column: Option<usize>,
    /// Where to look if that is null: further columns, and maps.
    pub others: Vec<usize>,
}

impl LabelHomes {
    /// Looks through a table's column names; `type_of` takes a position among them. Where the
    /// label has no column, a reserved one such as `metric_type` serves, unless it `is_known` to
    /// have a column in other tables of the same index.
    pub fn find<'a>(
        label: LabelName,
        is_known: bool,
        columns: impl Iterator<Item = &'a str>,
        type_of: impl Fn(usize) -> LabelType,
    ) -> Self {
        let (mut homes, mut maps, mut reserved) = (Self::default(), Vec::new(), None);
        for (position, name) in columns.enumerate() {
            let label_type = type_of(position);
            let is_namesake = name == label.as_str();
            // A reserved column such as `value` is the label of that name only if it is text.
            let is_reserved_text =
                label_type == LabelType::Text && is_namesake && LabelName::of_column(name) == label;
            if label_type == LabelType::Map {
                maps.extend((!names::is_exemplar(name)).then_some(position));
            } else if is_namesake && label.has_stand_in() {
                reserved = Some(position);
            } else if label.is_held_by(name) || is_reserved_text {
                match homes.column {
                    None => homes.column = Some(position),
                    Some(_) => homes.others.push(position),
                }
            }
        }
        homes.others.append(&mut maps);
        if homes.column.is_none() && !is_known {
            match homes.others.is_empty() {
                true => homes.column = reserved,
                false => homes.others.extend(reserved),
            }
        }
        homes
    }

    /// As [`Self::find`]. Fails if the label's column has a type that does not read as text. Floats
    /// do only where the label `is_known`, as they are otherwise measurements.
    pub fn of(label: LabelName, is_known: bool, table: &Schema) -> Result<Self> {
        let type_of = |position| LabelType::of(table.field(position).data_type());
        let names = table.fields().iter().map(|field| field.name().as_str());
        let homes = Self::find(label, is_known, names, type_of);
        let is_no_label = |position: &usize| match type_of(*position) {
            LabelType::Float => !is_known,
            other => other == LabelType::Other,
        };
        if let Some(position) = homes.columns().find(is_no_label) {
            return Err(Error::Selector(format!(
                "the selector names \"{label}\", a column of type {}; selectors match strings, \
                 integers and booleans, so filter on it afterwards, or use start and end for time",
                table.field(position).data_type()
            )));
        }
        Ok(homes)
    }

    /// Every home, in the order in which they count.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.column.into_iter().chain(self.others.iter().copied())
    }

    /// The label's value in each row, as `LargeUtf8`; null where the row lacks it.
    pub fn values(label: LabelName, is_known: bool, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut values: Option<ArrayRef> = None;
        for position in Self::of(label, is_known, batch.schema_ref())?.columns() {
            let found: ArrayRef = match batch.column(position).as_map_opt() {
                Some(map) => Arc::new(entries_of(map, label)?),
                None => Arc::new(as_text(batch.column(position))?),
            };
            values = Some(match values {
                Some(earlier) => zip(&is_not_null(&earlier)?, &earlier, &found)?,
                None => found,
            });
        }
        Ok(values.unwrap_or_else(|| new_null_array(&DataType::LargeUtf8, batch.num_rows())))
    }
}

fn entries_of(map: &MapArray, label: LabelName) -> Result<LargeStringArray> {
    let entries = MapEntries::new(map)?;
    let value = |row| Some(entries.of(row).find(|(key, _)| *key == label)?.1);
    Ok((0..map.len()).map(value).collect())
}
