//! Where a label lives: in a column, or else in a map of strings.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeStringArray, MapArray, RecordBatch, new_null_array,
};
use arrow::compute::{cast, is_not_null, kernels::zip::zip};
use arrow::datatypes::{DataType, Schema};

use super::matcher::{METRIC_LABEL, Matcher};
use super::selector::Selector;
use crate::schema::{likely_name, names, types};
use crate::series::column_of_label;
use crate::{Error, Result};

/// How a column's values read as a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Bytes,
    Integer,
    Boolean,
    Null,
    /// It has no one spelling, and cannot be a label.
    Other,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Self {
        match types::value_type(data_type) {
            text if types::is_string(text) => Self::Text,
            bytes if types::is_binary(bytes) => Self::Bytes,
            integer if integer.is_integer() => Self::Integer,
            DataType::Boolean => Self::Boolean,
            DataType::Null => Self::Null,
            _ => Self::Other,
        }
    }

    /// For a type as Arrow prints it.
    pub fn of_name(data_type: &str) -> Self {
        match data_type {
            // Planning asks this of every split, and parsing costs more than the rest of it.
            "Utf8" => Self::Text,
            _ => data_type.parse().map_or(Self::Other, |t| Self::of(&t)),
        }
    }
}

/// The column of `label`, given a lookup of columns by name.
///
/// A label that clashes with a reserved column is stored under an escaped name. Where no such
/// column exists, the reserved one serves if it describes a series, or is text.
pub(super) fn find_column<T>(
    label: &str,
    column: impl Fn(&str) -> Option<(T, Kind)>,
) -> Option<(T, Kind)> {
    if label == METRIC_LABEL || label == "__name__" {
        return column(names::METRIC_NAME).or_else(|| column("__name__"));
    }
    let describes_series = label == names::METRIC_TYPE || label == names::TIMESERIES_ID;
    column(&column_of_label(label))
        .or_else(|| column(label).filter(|(_, kind)| describes_series || *kind == Kind::Text))
}

pub(super) fn may_be_in_maps(label: &str) -> bool {
    label != METRIC_LABEL && label != "__name__"
}

/// The columns of a table that can hold one label.
#[derive(Clone, Debug)]
pub struct Homes {
    /// The label's own column. It wins where it is not null.
    pub column: Option<usize>,
    /// The maps to look in otherwise. The first that has the label wins.
    pub maps: Vec<usize>,
}

impl Homes {
    /// Fails if the label's column has a type that does not read as text.
    pub fn of(label: &str, table: &Schema) -> Result<Self> {
        let column = find_column(label, |name| {
            let (index, field) = table.fields().find(name)?;
            Some((index, Kind::of(field.data_type())))
        });
        if let Some((index, Kind::Other)) = column {
            return Err(Error::Selector(format!(
                "the selector names \"{label}\", a column of type {}; selectors match strings, \
                 integers and booleans, so filter on it afterwards, or use start and end for time",
                table.field(index).data_type()
            )));
        }
        let maps = table.fields().iter().enumerate().filter(|(_, field)| {
            may_be_in_maps(label)
                && types::is_string_map(field.data_type())
                && !names::is_exemplar(field.name())
        });
        Ok(Self {
            column: column.map(|(index, _)| index),
            maps: maps.map(|(index, _)| index).collect(),
        })
    }

    /// Every column, the label's own first.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.column.into_iter().chain(self.maps.iter().copied())
    }
}

/// A label's value in each row, as `LargeUtf8`; null where the row lacks it.
pub fn label_values(batch: &RecordBatch, label: &str) -> Result<ArrayRef> {
    let mut values: Option<ArrayRef> = None;
    for index in Homes::of(label, batch.schema_ref())?.columns() {
        let found = match batch.column(index).as_map_opt() {
            Some(map) => entries_of(map, label)?,
            None => cast(batch.column(index), &DataType::LargeUtf8)?,
        };
        values = Some(match values {
            Some(earlier) => zip(&is_not_null(&earlier)?, &earlier, &found)?,
            None => found,
        });
    }
    Ok(values.unwrap_or_else(|| new_null_array(&DataType::LargeUtf8, batch.num_rows())))
}

fn entries_of(map: &MapArray, label: &str) -> Result<ArrayRef> {
    let keys = cast(map.keys(), &DataType::LargeUtf8)?;
    let values = cast(map.values(), &DataType::LargeUtf8)?;
    let (keys, values) = (keys.as_string::<i64>(), values.as_string::<i64>());
    let rows = map.value_offsets().windows(2).enumerate();
    let found = rows.map(|(row, ends)| {
        let mut entries = ends[0] as usize..ends[1] as usize;
        let entry = entries.find(|&at| keys.value(at) == label && values.is_valid(at))?;
        map.is_valid(row).then(|| values.value(entry))
    });
    Ok(Arc::new(found.collect::<LargeStringArray>()))
}

/// For each label of `selector` that no row of `table` can have: a sentence that says so, and
/// whether it looks like a mistake rather than a label that these rows happen to lack.
pub fn absent_labels(selector: &Selector, table: &Schema) -> Result<Vec<(String, bool)>> {
    let mut absent = Vec::new();
    for label in selector.matchers().iter().map(Matcher::label) {
        if Homes::of(label, table)?.columns().next().is_some() {
            continue;
        }
        let columns = table.fields().iter().map(|field| field.name().as_str());
        let hint = match likely_name(label, columns) {
            Some(same) if same == label => Some("that column holds no label".to_owned()),
            Some(likely) => Some(format!("did you mean \"{likely}\"?")),
            None if label == METRIC_LABEL => {
                Some("a bare name selects on it, so write {label=\"value\"}".to_owned())
            }
            None => None,
        };
        let lacks = format!("the selector names \"{label}\", and the data has no such label");
        absent.push(match hint {
            Some(hint) => (format!("{lacks}; {hint}"), true),
            None => (lacks, false),
        });
    }
    Ok(absent)
}
