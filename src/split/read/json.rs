//! Rows as JSON and as CSV cells, for the command line.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::Value;

use crate::Result;
use crate::schema::types;

/// One JSON object per row, each on a line.
///
/// Times are ISO 8601, binary is hex, and decimals and floats that are not finite are strings.
pub fn lines(batch: &RecordBatch) -> Result<String> {
    let rows = objects(
        batch.schema_ref().fields(),
        batch.columns(),
        batch.num_rows(),
    )?;
    Ok(rows
        .into_iter()
        .flat_map(|row| [row, "\n".into()])
        .collect())
}

/// `batch` with the columns that CSV cannot hold as text: nested ones as JSON, binary as hex.
pub fn flatten(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let values = types::value_type(column.data_type());
        let is_binary = types::is_binary(values) || matches!(values, DataType::FixedSizeBinary(_));
        let flat: ArrayRef = if values.is_nested() || is_binary {
            let texts = texts(column)?;
            let texts = texts
                .iter()
                .map(|text| (text != "null").then(|| text.trim_matches('"')));
            Arc::new(texts.collect::<LargeStringArray>())
        } else if types::is_string(values) {
            cast(column, &DataType::LargeUtf8)?
        } else {
            cast(column, values)?
        };
        columns.push((field.name(), flat, true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Whether a spreadsheet would compute this text. A number with a sign is only a number to it.
fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@']) && !text.parse().is_ok_and(f64::is_finite)
}

/// A [flattened](flatten) batch with `'` before each name and text that a spreadsheet would take
/// for a formula, and how many those are.
pub fn quote_formulas(batch: &RecordBatch) -> Result<(RecordBatch, usize)> {
    fn quoted<'a>(text: &'a str, count: &mut usize) -> Cow<'a, str> {
        if !is_formula(text) {
            return text.into();
        }
        *count += 1;
        format!("'{text}").into()
    }
    let (mut columns, mut count) = (Vec::new(), 0);
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column: ArrayRef = match column.as_string_opt::<i64>() {
            Some(texts) if texts.iter().flatten().any(is_formula) => {
                let texts = texts.iter().map(|text| Some(quoted(text?, &mut count)));
                Arc::new(texts.collect::<LargeStringArray>())
            }
            _ => Arc::clone(column),
        };
        columns.push((quoted(field.name(), &mut count), column, true));
    }
    Ok((RecordBatch::try_from_iter_with_nullable(columns)?, count))
}

/// The JSON text of each value.
fn texts(array: &dyn Array) -> Result<Vec<String>> {
    let rows = 0..array.len();
    let mut found: Vec<String> = match array.data_type() {
        DataType::Dictionary(_, values) => texts(&cast(array, values)?)?,
        DataType::Struct(fields) => objects(fields, array.as_struct().columns(), array.len())?,
        DataType::Map(..) => {
            let map = array.as_map();
            let keys = texts(&cast(map.keys(), &DataType::LargeUtf8)?)?;
            let pairs = keys.iter().zip(texts(map.values())?);
            let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}:{value}")).collect();
            let ends = map.value_offsets().windows(2);
            ends.map(|at| format!("{{{}}}", pairs[at[0] as usize..at[1] as usize].join(",")))
                .collect()
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let list = cast(array, &DataType::LargeList(item.clone()))?;
            let items = texts(list.as_list::<i64>().values())?;
            let ends = list.as_list::<i64>().value_offsets().windows(2);
            ends.map(|at| format!("[{}]", items[at[0] as usize..at[1] as usize].join(",")))
                .collect()
        }
        other => {
            let is_bare = other.is_integer() || other.is_floating() || *other == DataType::Boolean;
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            rows.map(|row| match formatter.value(row).to_string() {
                text if !is_bare || text == "NaN" => Value::from(text).to_string(),
                text if text.ends_with("inf") => format!("\"{}\"", text.replace("inf", "Infinity")),
                text => text,
            })
            .collect()
        }
    };
    if let Some(nulls) = array.logical_nulls() {
        (!nulls.inner())
            .set_indices()
            .for_each(|row| found[row] = "null".into());
    }
    Ok(found)
}

fn objects(
    fields: &arrow::datatypes::Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<Vec<String>> {
    let mut objects = vec![String::from("{"); rows];
    for (at, (field, column)) in fields.iter().zip(columns).enumerate() {
        let comma = if at == 0 { "" } else { "," };
        let key = format!("{comma}{}:", Value::from(field.name().as_str()));
        for (object, value) in objects.iter_mut().zip(texts(column)?) {
            object.extend([key.as_str(), value.as_str()]);
        }
    }
    objects.iter_mut().for_each(|object| object.push('}'));
    Ok(objects)
}
