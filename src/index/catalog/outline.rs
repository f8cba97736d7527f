//! What the log keeps of each split, so that the loss of its file can be described and confined.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::settings::Settings;
use super::window;
use crate::core::time::TimeUnit;
use crate::split::SplitMetadata;
use crate::{Error, Result};

/// A split without its bounds and regexes, which hold values of its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::index) struct SplitOutline {
    pub rows: u64,
    pub bytes: u64,
    /// The seconds that hold its earliest and latest time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secs: Option<(i64, i64)>,
    /// As in its metadata.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sources: String,
}

impl SplitOutline {
    pub fn of(split: &SplitMetadata) -> Self {
        Self {
            rows: split.num_rows,
            bytes: split.size_bytes,
            secs: window::time_range_secs(split),
            sources: split.sources.clone(),
        }
    }

    /// For a split of a record of version 1, which may have rows of any time.
    pub fn unknown() -> Self {
        const FAR_SECS: i64 = 9_000_000_000;
        Self {
            rows: 0,
            bytes: 0,
            secs: Some((-FAR_SECS, FAR_SECS)),
            sources: String::new(),
        }
    }

    /// Metadata for a live split whose footer cannot be read. It keeps the split in the index, so
    /// that a query of its time fails rather than miss its rows.
    pub fn stand_in(&self, split_id: &str, settings: &Settings) -> Result<SplitMetadata> {
        let slots = settings.schema.columns().len();
        let unknown = vec![Value::Null; slots];
        let time = self.secs.map(|(min, max)| {
            let nanos = |secs: i64| i64::try_from(i128::from(secs) * window::NANOS_PER_SEC).ok();
            let (unit, min, max) = match (nanos(min), nanos(max.saturating_add(1))) {
                (Some(start), Some(end)) => (TimeUnit::Nanosecond, start, end - 1),
                _ => (TimeUnit::Second, min, max),
            };
            json!({"column": "", "unit": unit, "min": min, "max": max})
        });
        let fields = json!({
            "stand_in": true, "format_version": 0, "split_id": split_id,
            "num_rows": self.rows,
            "size_bytes": self.bytes, "layout": settings.options.layout,
            "sort_schema": settings.schema, "slot_columns": unknown, "min_values": unknown,
            "max_values": unknown, "regexes": unknown, "null_counts": vec![0; slots],
            "first_key": [], "last_key": [], "time": time, "sources": self.sources,
        });
        serde_json::from_value(fields).map_err(|error| Error::Internal(error.to_string()))
    }
}

/// Whether two splits of these time ranges may have rows in common. A range is unknown for a split
/// of null times, and for one that the metastore has only seen removed.
pub(in crate::index) fn may_overlap(one: Option<(i64, i64)>, other: Option<(i64, i64)>) -> bool {
    (one.zip(other)).is_none_or(|(one, other)| one.0 <= other.1 && other.0 <= one.1)
}
