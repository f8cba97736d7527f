//! Which columns identify a series.

use std::borrow::Cow;

use arrow::datatypes::{DataType, Schema};

use crate::schema::{names, no_such_column, types};
use crate::{Error, Result};

/// Quickwit leaves tags of these names out of `timeseries_id`.
const UNHASHED: [&str; 5] = [
    names::START_TIMESTAMP_SECS,
    names::SUM,
    names::TIMESTAMP,
    names::TIMESTAMP_SECS,
    names::VALUE,
];
const ESCAPE: &str = "label.";

pub(super) fn is_unhashed(name: &[u8]) -> bool {
    UNHASHED.iter().any(|unhashed| unhashed.as_bytes() == name)
}

/// Whether a column of this name says something other than a tag.
fn is_reserved(name: &str) -> bool {
    let own = [
        names::METRIC_NAME,
        names::METRIC_TYPE,
        names::TIMESERIES_ID,
        names::SORTED_SERIES,
    ];
    let is_pandas_index = name.starts_with("__index_level_");
    is_unhashed(name.as_bytes())
        || names::is_exemplar(name)
        || own.contains(&name)
        || is_pandas_index
}

fn needs_escape(name: &str) -> bool {
    let bare = name.trim_start_matches(ESCAPE);
    is_reserved(bare) || bare == names::ATTRIBUTES
}

/// The column that holds a Prometheus label: `metric_name` for `__name__`, and `label.value` for a
/// label such as `value` that clashes with a reserved column. [`label_of_column`] undoes it.
pub fn column_of_label(label: &str) -> Cow<'_, str> {
    match label {
        "__name__" => names::METRIC_NAME.into(),
        _ if needs_escape(label) => format!("{ESCAPE}{label}").into(),
        _ => label.into(),
    }
}

/// The Prometheus label that a column holds.
pub fn label_of_column(column: &str) -> &str {
    match column.strip_prefix(ESCAPE) {
        Some(label) if needs_escape(label) => label,
        _ if column == names::METRIC_NAME => "__name__",
        _ => column,
    }
}

/// Whether a table holds sketches, as Quickwit stores them, in place of plain values.
pub fn is_sketch(table: &Schema) -> bool {
    let is_list = |name| {
        table.fields().find(name).is_some_and(|(_, field)| {
            matches!(
                field.data_type(),
                DataType::List(_) | DataType::LargeList(_)
            )
        })
    };
    is_list("keys") && is_list("counts") && table.fields().find(names::VALUE).is_none()
}

/// Quickwit's code for a metric type, given as digits or by its OTLP or Prometheus name.
pub fn metric_type_code(name: &str) -> Option<u8> {
    match name
        .to_ascii_lowercase()
        .replace([' ', '_', '-'], "")
        .as_str()
    {
        "" | "gauge" | "unknown" | "untyped" | "info" | "stateset" => Some(0),
        "sum" | "counter" => Some(1),
        "histogram" | "gaugehistogram" => Some(2),
        "exponentialhistogram" => Some(3),
        "summary" | "sketch" => Some(4),
        _ => name.parse().ok(),
    }
}

/// The positions of the tag columns, string maps included, in table order.
///
/// They are the string columns and, where there is a `value` column, the integer and boolean ones,
/// less the time column and reserved names. `given` replaces that choice. `metric_name` and
/// `metric_type` identify a series too, but are never listed.
pub fn tag_columns(
    table: &Schema,
    time_column: Option<usize>,
    given: Option<&[String]>,
) -> Result<Vec<usize>> {
    let is_text = |data_type| types::is_string(data_type) || types::is_string_map(data_type);
    for name in given.unwrap_or_default() {
        let (_, field) = table
            .fields()
            .find(name)
            .ok_or_else(|| no_such_column("tags", name, table))?;
        if !is_text(field.data_type()) && !types::is_label(field.data_type()) {
            return Err(Error::Argument(format!(
                "tags names \"{name}\", of type {}; a tag is a string, an integer, a boolean or a \
                 map of strings, so cast it",
                field.data_type()
            )));
        }
    }
    let has_value = table.fields().find(names::VALUE).is_some();
    let tags = table.fields().iter().enumerate().filter(|(index, field)| {
        let (name, data_type) = (field.name(), field.data_type());
        match given {
            _ if name == names::METRIC_NAME || name == names::METRIC_TYPE => false,
            Some(given) => given.contains(name) && !names::is_exemplar(name),
            None if is_reserved(name) || time_column == Some(*index) => false,
            None => is_text(data_type) || (has_value && types::is_label(data_type)),
        }
    });
    Ok(tags.map(|(index, _)| index).collect())
}
