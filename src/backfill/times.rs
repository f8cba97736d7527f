//! The times of a file's records. They tell a log that goes on from an export that was mended.

use arrow::array::{Array, RecordBatch};
use arrow::compute::min;
use serde::{Deserialize, Serialize};

use crate::model::time;
use crate::source::ReadingOptions;

/// How many of a file's first records make its start.
pub(super) const START_RECORDS: u64 = 8;
/// Threads write a log's lines a little out of order, also across a rotation.
const MAX_OVERLAP_NANOS: i64 = 60_000_000_000;

/// Nanoseconds since 1970. A file's first record counts only while it is alone, since it may be a
/// banner that many files have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Times {
    /// The earliest time of the first records.
    pub start: i64,
    pub min: i64,
    pub max: i64,
}

impl Times {
    /// Takes in a batch that follows so many `rows` of a file.
    pub fn add(times: &mut Option<Self>, rows: u64, batch: &RecordBatch, options: &ReadingOptions) {
        let Some(new) = Self::of(rows, batch, options) else {
            return;
        };
        *times = Some(times.filter(|_| rows > 1).map_or(new, |old| Self {
            start: old.start,
            min: old.min.min(new.min),
            max: old.max.max(new.max),
        }));
    }

    fn of(rows: u64, batch: &RecordBatch, options: &ReadingOptions) -> Option<Self> {
        let schema = batch.schema_ref();
        let column = time::find_column(schema, options.time_name.as_deref()).ok()??;
        let banner = usize::from(rows == 0 && batch.num_rows() > 1);
        let ticks = batch
            .column(column)
            .slice(banner, batch.num_rows() - banner);
        let ticks = time::ticks(&ticks).ok()?;
        let first = ticks.slice(0, ticks.len().min(START_RECORDS as usize - 1));
        let (least, most) = time::range([&ticks])?;
        let unit = time::unit_of(schema.field(column), options.time_unit, Some((least, most)))?;
        let nanos = |ticks| unit.to_nanos(ticks).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Some(Self {
            start: nanos(min(&first).unwrap_or(least)),
            min: nanos(least),
            max: nanos(most),
        })
    }

    /// Whether these records go on where the `old` ones end.
    pub fn follow(&self, old: &Self) -> bool {
        let overlap = MAX_OVERLAP_NANOS.min(old.max.saturating_sub(old.min) / 10);
        self.min > old.min && self.min >= old.max.saturating_sub(overlap)
    }

    /// Whether these records start where the `old` ones did, though time moved on in those.
    pub fn repeat(&self, old: &Self) -> bool {
        self.start == old.start && old.max > old.min
    }
}
