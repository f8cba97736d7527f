//! The `qh.*` footer keys.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::metadata::KeyValue;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{DEFAULT_WINDOW_SECS, NAME, dialect, refuse};
use crate::Result;
use crate::model::names;
use crate::series::column::ValueOrder;
use crate::sort::Sorted;
use crate::split::{FooterKeys, SplitMetadata, WriteOptions};

pub(super) const SORT_FIELDS: &str = "qh.sort_fields";
pub(super) const WINDOW_START: &str = "qh.window_start";
pub(super) const WINDOW_DURATION: &str = "qh.window_duration_secs";
pub(super) const ROW_KEYS: &str = "qh.row_keys";
pub(super) const REGEXES: &str = "qh.zonemap_regexes";

/// The first and last row's sort columns, as Quickwit's protobuf has them.
#[derive(Clone, PartialEq, Message, Serialize)]
pub(super) struct RowKeys {
    #[prost(message, optional, tag = "1")]
    pub min_row_values: Option<KeyRow>,
    #[prost(message, optional, tag = "2")]
    pub max_row_values: Option<KeyRow>,
    #[prost(message, optional, tag = "3")]
    all_inclusive_max_row_values: Option<KeyRow>,
    #[prost(bool, tag = "4")]
    expired: bool,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub(super) struct KeyRow {
    #[prost(message, repeated, tag = "1")]
    pub column: Vec<KeyCell>,
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub(super) struct KeyCell {
    #[prost(oneof = "CellValue", tags = "1, 2, 3")]
    pub value: Option<CellValue>,
}

#[derive(Clone, PartialEq, prost::Oneof, Serialize)]
pub(super) enum CellValue {
    #[prost(bytes, tag = "1")]
    #[serde(rename = "TypeString")]
    Text(Vec<u8>),
    #[prost(int64, tag = "2")]
    #[serde(rename = "TypeInt")]
    Integer(i64),
    #[prost(double, tag = "3")]
    #[serde(rename = "TypeFloat")]
    Float(f64),
}

/// What Quickwit's metastore needs of a split that we wrote, beyond our own metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct QuickwitSummary {
    /// The start of the split's window, in seconds since 1970.
    pub window_start: u64,
    /// The window's length.
    pub window_duration_secs: u64,
    /// The `RowKeys` protobuf, in base64.
    pub row_keys: String,
    /// Every metric name.
    pub metric_names: BTreeSet<String>,
    /// Every value of the tag `service`.
    pub services: BTreeSet<String>,
}

/// Gathers from the rows what the footer keys need.
#[derive(Default)]
pub(super) struct Collector {
    ends: Option<(KeyRow, KeyRow)>,
    metric_names: BTreeSet<String>,
    services: BTreeSet<String>,
}

impl FooterKeys for Collector {
    fn add(&mut self, rows: &Sorted) -> Result<()> {
        let Some((&first, &last)) = rows.order().first().zip(rows.order().last()) else {
            return Ok(());
        };
        if self.ends.is_some() {
            return refuse("has one row group in a file, so a split is written in one piece");
        }
        self.ends = Some((row_key(rows, first), row_key(rows, last)));
        self.metric_names = values_of(rows, names::METRIC_NAME);
        self.services = values_of(rows, "service");
        Ok(())
    }

    fn finish(
        self: Box<Self>,
        split: &mut SplitMetadata,
        options: &WriteOptions,
    ) -> Result<Vec<KeyValue>> {
        let times = split.time.as_ref().and_then(|time| time.min.zip(time.max));
        let Some(((first, last), (earliest, latest))) = self.ends.zip(times) else {
            return refuse("has no empty splits, as each lies in a window; pass at least one row");
        };
        let duration = options.window_secs.unwrap_or(DEFAULT_WINDOW_SECS);
        let (start, last_start) = (
            earliest as u64 / duration * duration,
            latest as u64 / duration * duration,
        );
        if start != last_start {
            return refuse(format!(
                "keeps a split within one window of {duration} s, and the times from {earliest} \
                 to {latest} touch {}; append to an Index, which cuts by window, or write each \
                 window by itself",
                (last_start - start) / duration + 1
            ));
        }
        let row_keys = RowKeys {
            min_row_values: Some(first),
            max_row_values: Some(last.clone()),
            all_inclusive_max_row_values: Some(last),
            expired: false,
        };
        let encoded = BASE64_STANDARD.encode(row_keys.encode_to_vec());
        let regexes = zonemap_regexes(split);
        let mut keys = vec![
            (SORT_FIELDS, dialect::to_quickwit(&split.sort_schema)?),
            (WINDOW_START, start.to_string()),
            (WINDOW_DURATION, duration.to_string()),
            (ROW_KEYS, encoded.clone()),
            ("qh.row_keys_json", json!(row_keys).to_string()),
        ];
        keys.extend((!regexes.is_empty()).then(|| (REGEXES, json!(regexes).to_string())));
        let Self {
            metric_names,
            services,
            ..
        } = *self;
        let summary = QuickwitSummary {
            window_start: start,
            window_duration_secs: duration,
            row_keys: encoded,
            metric_names,
            services,
        };
        split.layout_fields.insert(NAME.into(), json!(summary));
        Ok(keys
            .into_iter()
            .map(|(key, value)| KeyValue::new(key.into(), value))
            .collect())
    }
}

/// The distinct values of a column of text, if there is one of that name.
pub(super) fn values_of(rows: &Sorted, name: &str) -> BTreeSet<String> {
    let Some(column) = (rows.columns().iter())
        .find(|column| column.field.name() == name && *column.field.data_type() == DataType::Utf8)
    else {
        return BTreeSet::new();
    };
    let candidates: Vec<u32> = match column.per_series {
        Some(_) => (rows.runs().iter())
            .map(|run| rows.order()[run.end as usize - 1])
            .collect(),
        None => rows.order().to_vec(),
    };
    let distinct: foldhash::HashSet<&[u8]> = (candidates.into_iter())
        .filter_map(|row| column.flat().get(row))
        .collect();
    (distinct.into_iter())
        .map(|value| String::from_utf8_lossy(value).into_owned())
        .collect()
}

fn row_key(rows: &Sorted, row: u32) -> KeyRow {
    let slots = rows.slots();
    let cells = slots[..rows.spec().schema.sort_columns().len()]
        .iter()
        .map(|slot| {
            let value = slot.and_then(|at| {
                let cells = rows.columns()[at].flat();
                cells
                    .get(rows.row_in(at, row))
                    .map(|value| match cells.kind {
                        ValueOrder::Bytes => CellValue::Text(value.to_vec()),
                        ValueOrder::Number(number) => CellValue::Integer(number.bits(value) as i64),
                    })
            });
            KeyCell { value }
        });
    KeyRow {
        column: cells.collect(),
    }
}

/// A regex for each tag among the sort columns; `^$` for one that is all null.
pub(super) fn zonemap_regexes(split: &SplitMetadata) -> BTreeMap<&str, &str> {
    let tags = split.sort_schema.sort_columns().len().saturating_sub(2);
    let slots = split.slot_columns.iter().zip(&split.regexes).take(tags);
    slots
        .filter_map(|(column, regex)| Some((column.as_deref()?, regex.as_deref().unwrap_or("^$"))))
        .collect()
}
