//! The metadata of a split that Quickwit itself wrote.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use prost::Message;
use serde_json::Value;

use super::dialect;
use super::keys::{CellValue, KeyRow, REGEXES, ROW_KEYS, RowKeys, SORT_FIELDS};
use crate::Result;
use crate::core::time::TimeUnit;
use crate::model::names;
use crate::split::{ColumnSummary, LayoutName, SplitMetadata, TimeSummary, footer};

/// Whether the footer has Quickwit's keys, in a spelling that we can read.
pub(super) fn wrote(parquet: &ParquetMetaData) -> bool {
    footer::key(parquet, SORT_FIELDS).is_some_and(|text| dialect::from_quickwit(text).is_ok())
}

/// Bounds come from Parquet's statistics, since Quickwit's keys hold whole rows only.
pub(super) fn metadata(
    layout: LayoutName,
    parquet: &ParquetMetaData,
    path: &str,
    columns: Vec<ColumnSummary>,
) -> Result<SplitMetadata> {
    let sort_schema =
        dialect::from_quickwit(footer::key(parquet, SORT_FIELDS).unwrap_or_default())?;
    let num_rows = parquet.file_metadata().num_rows().max(0) as u64;
    let find = |name: &str| columns.iter().find(|column| column.name == name);
    let slots: Vec<Option<&ColumnSummary>> = (sort_schema.columns().iter())
        .map(|key| {
            find(&key.name).or(find(names::TIMESTAMP_SECS).filter(|_| key.name == names::TIMESTAMP))
        })
        .collect();
    let regexes: HashMap<String, String> = footer::key(parquet, REGEXES)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let row_keys =
        footer::key(parquet, ROW_KEYS).and_then(|text| BASE64_STANDARD.decode(text).ok());
    let row_keys = row_keys
        .and_then(|bytes| RowKeys::decode(&bytes[..]).ok())
        .unwrap_or_default();
    let text_bounds = |name| {
        bounds(parquet, name, |bytes| {
            String::from_utf8(bytes.to_vec()).ok()
        })
        .map(|(min, max)| (min.into(), max.into()))
    };
    let seconds = bounds(parquet, names::TIMESTAMP_SECS, |bytes| {
        Some(i64::from_le_bytes(bytes.try_into().ok()?)).filter(|secs| *secs >= 0)
    });
    let (min_values, max_values) = (slots.iter())
        .map(|slot| match slot {
            Some(column) if column.name == names::TIMESTAMP_SECS => {
                seconds.map(|(min, max)| (min.into(), max.into()))
            }
            Some(column) if column.data_type == "Utf8" => text_bounds(&column.name),
            _ => None,
        })
        .map(Option::<(Value, Value)>::unwrap_or_default)
        .unzip();
    let file_name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    Ok(SplitMetadata {
        format_version: 0,
        split_id: file_name.trim_end_matches(".parquet").into(),
        path: path.into(),
        num_rows,
        size_bytes: 0,
        layout,
        slot_columns: slots
            .iter()
            .map(|slot| slot.map(|column| column.name.clone()))
            .collect(),
        min_values,
        max_values,
        regexes: slots
            .iter()
            .map(|slot| regexes.get(&(*slot)?.name).cloned())
            .collect(),
        null_counts: slots
            .iter()
            .map(|slot| slot.map_or(num_rows, |column| column.null_count.unwrap_or(0)))
            .collect(),
        first_key: key(row_keys.min_row_values),
        last_key: key(row_keys.max_row_values),
        time: find(names::TIMESTAMP_SECS).map(|column| {
            let (min, max) = seconds.unzip();
            TimeSummary {
                column: column.name.clone(),
                unit: Some(TimeUnit::Second),
                min,
                max,
            }
        }),
        tags: None,
        sources: String::new(),
        layout_fields: Default::default(),
        sort_schema,
        columns,
    })
}

fn key(row: Option<KeyRow>) -> Vec<Value> {
    let values = row
        .unwrap_or_default()
        .column
        .into_iter()
        .map(|cell| match cell.value {
            Some(CellValue::Text(bytes)) => String::from_utf8_lossy(&bytes).into(),
            Some(CellValue::Integer(number)) => number.into(),
            Some(CellValue::Float(number)) => number.into(),
            None => Value::Null,
        });
    values.collect()
}

/// A column's bounds over all row groups; none unless each group that has a value states them.
fn bounds<T: Ord>(
    parquet: &ParquetMetaData,
    name: &str,
    read: impl Fn(&[u8]) -> Option<T>,
) -> Option<(T, T)> {
    let leaf = parquet
        .file_metadata()
        .schema_descr()
        .columns()
        .iter()
        .position(|leaf| leaf.path().parts() == [name])?;
    let chunks = parquet.row_groups().iter().map(|group| group.column(leaf));
    let with_values = chunks.filter(|chunk| {
        chunk.statistics().and_then(Statistics::null_count_opt) != Some(chunk.num_values() as u64)
    });
    let each = with_values.map(|chunk| {
        Some((
            read(chunk.statistics()?.min_bytes_opt()?)?,
            read(chunk.statistics()?.max_bytes_opt()?)?,
        ))
    });
    each.collect::<Option<Vec<_>>>()?
        .into_iter()
        .reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)))
}
