//! What is known of a split without reading its rows.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::LayoutName;
use crate::core::time::TimeUnit;
use crate::model::{SortSchema, SortSpec};

/// The version of the footer keys that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// One column of a split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnSummary {
    /// The column's name.
    pub name: String,
    /// Its Arrow type, as Arrow prints and parses it: `Utf8`, `Int64`, `Timestamp(ms, "UTC")`.
    #[serde(rename = "type")]
    pub data_type: String,
    /// Compressed bytes, over all row groups and leaves.
    pub size_bytes: u64,
    /// The encodings of its data pages, joined by `+` where row groups differ.
    pub encoding: String,
    /// Null rows; unknown for nested columns.
    pub null_count: Option<u64>,
}

/// The time column of a split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeSummary {
    /// The column's name.
    pub column: String,
    /// The unit of `min` and `max`; unknown for integers that give no hint.
    pub unit: Option<TimeUnit>,
    /// The earliest tick; unknown if all are null or the column holds no ticks.
    pub min: Option<i64>,
    /// The latest tick, inclusive.
    pub max: Option<i64>,
}

/// What a split's footer says of it.
///
/// `slot_columns`, `min_values`, `max_values`, `regexes` and `null_counts` have one slot per schema
/// column. Values are JSON: text as it is, booleans, integers, floats (or "Infinity", "-Infinity",
/// "NaN"), decimals as text, binary as hex, dates and times as stored integers. A null slot means
/// unknown and never prunes. Long strings are shortened, and stay bounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SplitMetadata {
    /// See [`FORMAT_VERSION`]; 0 for a split that another system wrote.
    pub format_version: u32,
    /// A unique name: a ULID, after the layout's prefix.
    pub split_id: String,
    /// Where the file is; empty for one in memory.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// How many rows it has.
    #[serde(default)]
    pub num_rows: u64,
    /// The size of the file.
    #[serde(default)]
    pub size_bytes: u64,
    /// Whose conventions it follows.
    pub layout: LayoutName,
    /// The order of its rows.
    pub sort_schema: SortSchema,
    /// The file's column for each slot; none for a missing one.
    pub slot_columns: Vec<Option<String>>,
    /// No value that is not null is less.
    pub min_values: Vec<Value>,
    /// No value that is not null is greater.
    pub max_values: Vec<Value>,
    /// Matches every value of a string column that is not null.
    pub regexes: Vec<Option<String>>,
    /// Null rows; all of them for a missing column.
    pub null_counts: Vec<u64>,
    /// The first row's sort columns; empty without rows.
    pub first_key: Vec<Value>,
    /// The last row's sort columns.
    pub last_key: Vec<Value>,
    /// The time column, if there is one.
    pub time: Option<TimeSummary>,
    /// The `tags=` that it was written with.
    pub tags: Option<Vec<String>>,
    /// Its rows' sources, as [`Self::origins`] reads them; empty if none is recorded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sources: String,
    /// What the layout records beyond the above, under its own name.
    #[serde(flatten)]
    pub layout_fields: Map<String, Value>,
    /// Every column, in file order.
    #[serde(default)]
    pub columns: Vec<ColumnSummary>,
}

impl SplitMetadata {
    /// The schema columns that the split lacks.
    pub fn missing_columns(&self) -> impl Iterator<Item = &str> {
        (self.sort_schema.columns().iter().zip(&self.slot_columns))
            .filter(|(_, found)| found.is_none())
            .map(|(column, _)| column.name.as_str())
    }

    /// The earliest and latest time, both inclusive, in nanoseconds since 1970.
    pub fn time_range_nanos(&self) -> Option<(i128, i128)> {
        let time = self.time.as_ref()?;
        Some((
            time.unit?.to_nanos(time.min?),
            time.unit?.to_nanos(time.max?),
        ))
    }

    /// What sorts other rows as this split's are sorted.
    pub fn spec(&self) -> SortSpec {
        SortSpec {
            schema: self.sort_schema.clone(),
            time_column: self.time.as_ref().map(|time| time.column.clone()),
            time_unit: self.time.as_ref().and_then(|time| time.unit),
            tags: self.tags.clone(),
        }
    }
}
