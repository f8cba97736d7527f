//! From a decoded request to the rows that the index takes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, TimestampNanosecondArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, is_null};

use crate::core::time::{TimeUnit, time_text};
use crate::index::State;
use crate::model::{names, time};
use crate::prometheus::LeftOut;
use crate::source::tags::KeyColumns;
use crate::source::text::Parsed;
use crate::source::time_units::{is_in_nanos, with_units};
use crate::{Error, Result};

/// The most memory that the labels of one request's rows may take.
const MAX_TAG_BYTES: usize = 256 << 20;

/// The most windows that one request may have rows in. Each is a file that other requests wait for.
const MAX_WINDOWS: usize = 1000;

fn now_nanos() -> i128 {
    jiff::Timestamp::now().as_nanosecond()
}

/// What the index asks of received rows.
pub(super) struct RowRules {
    /// It keeps senders from adding columns without end.
    homes: KeyColumns,
    max_age_secs: Option<u64>,
    window_secs: Option<u64>,
}

impl RowRules {
    pub fn new(state: &State) -> Self {
        let settings = &state.settings;
        let sorted = settings.schema.columns().iter().map(|c| c.name.clone());
        let wanted = sorted.chain(settings.tags.iter().flatten().cloned());
        let taken: Vec<_> = (state.columns.columns.iter())
            .map(|column| column.name().to_owned())
            .collect();
        Self {
            homes: KeyColumns::new(wanted, &taken),
            max_age_secs: settings.max_age_secs,
            window_secs: settings.window_secs,
        }
    }

    pub fn batch(&self, parsed: Parsed) -> Result<RecordBatch> {
        let (tags, sets) = parsed.tags;
        let has_column = self.homes.settle(&tags);
        if tags.expanded_bytes(&sets, &has_column) > MAX_TAG_BYTES {
            return Err(Error::Limit(format!(
                "the labels of the request's rows take over {} MiB; send smaller batches",
                MAX_TAG_BYTES >> 20
            )));
        }
        let mut columns = tags.into_columns(&sets, &has_column)?;
        columns.extend(parsed.columns);
        let nullable = columns.into_iter().map(|(name, array)| (name, array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(nullable)?)
    }

    /// Leaves out the rows whose time the index cannot take. It takes only times that nanoseconds
    /// can count, since any other would keep its time column from ever widening for OTLP.
    pub fn in_time(&self, rows: RecordBatch, left_out: &mut LeftOut) -> Result<RecordBatch> {
        let position = rows.schema_ref().index_of(names::TIMESTAMP)?;
        let unit = time::unit_of(rows.schema_ref().field(position), None, None);
        let unit = unit.unwrap_or(TimeUnit::Nanosecond);
        let ticks = time::ticks(rows.column(position))?;
        let oldest = (self.max_age_secs)
            .map(|secs| now_nanos() - TimeUnit::Second.to_nanos(1) * i128::from(secs));
        let possible = i128::from(i64::MIN)..=i128::from(i64::MAX);
        let admitted = oldest.unwrap_or(i128::MIN).max(*possible.start())..=*possible.end();
        let fits = |tick: Option<i64>| tick.is_some_and(|t| admitted.contains(&unit.to_nanos(t)));
        self.check_windows(ticks.iter().filter(|tick| fits(*tick)).flatten(), unit)?;
        let Some(first) = ticks.iter().find(|tick| !fits(*tick)) else {
            return Ok(rows);
        };
        let kept: Vec<_> = ticks.iter().map(fits).collect();
        let kept = filter_record_batch(&rows, &BooleanArray::from(kept))?;
        left_out.add(rows.num_rows() - kept.num_rows(), || match first {
            None => "a row has no time".into(),
            Some(tick) if possible.contains(&unit.to_nanos(tick)) => format!(
                "a row's time is {}, and the index's max_age admits none before {}",
                time_text(unit.to_nanos(tick)),
                time_text(*admitted.start())
            ),
            Some(tick) => format!(
                "the time {tick} {} lies outside the years 1678 to 2261; check the sender's unit",
                unit.name()
            ),
        });
        Ok(kept)
    }

    fn check_windows(&self, ticks: impl Iterator<Item = i64>, unit: TimeUnit) -> Result<()> {
        let Some(secs) = self.window_secs else {
            return Ok(());
        };
        let per_second = (TimeUnit::Second.to_nanos(1) / unit.to_nanos(1)) as i64;
        let length = per_second.saturating_mul(secs as i64);
        let (mut windows, mut last) = (HashSet::new(), None);
        for window in ticks.map(|tick| tick.div_euclid(length)) {
            if last.replace(window) != Some(window)
                && windows.insert(window)
                && windows.len() > MAX_WINDOWS
            {
                return Err(Error::Limit(format!(
                    "the request has rows in over {MAX_WINDOWS} windows of the index; send less \
                     time at once, or give the index a longer window"
                )));
            }
        }
        Ok(())
    }
}

/// Gives the present time to OTLP rows that have none. False if all have one.
pub(super) fn stamp(rows: &mut RecordBatch) -> Result<bool> {
    let position = rows.schema_ref().index_of(names::TIMESTAMP)?;
    if rows.column(position).null_count() == 0 {
        return Ok(false);
    }
    // Whole microseconds, since finer times would widen the index's column to nanoseconds.
    let now = now_nanos() as i64 / 1000 * 1000;
    let now = TimestampNanosecondArray::from_value(now, rows.num_rows());
    let mut columns = rows.columns().to_vec();
    let times = Arc::clone(&columns[position]);
    columns[position] = zip(&is_null(&times)?, &now.with_timezone("UTC"), &times)?;
    *rows = RecordBatch::try_new(rows.schema(), columns)?;
    Ok(true)
}

/// Gives OTLP's times the units that they get in a file. Remote write, whose samples are timed in
/// milliseconds, has the types of a remote read already.
pub(super) fn in_units(rows: RecordBatch) -> Result<RecordBatch> {
    match is_in_nanos(rows.schema_ref().field_with_name(names::TIMESTAMP)?) {
        true => with_units(rows, None),
        false => Ok(rows),
    }
}
