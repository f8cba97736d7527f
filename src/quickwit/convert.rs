//! The rows of any split as the windows of a Quickwit index.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::{DataType, Field, Schema};

use super::server::QuickwitIndex;
use super::text::is_fixed;
use crate::core::time::Time;
use crate::core::types;
use crate::model::{SortSpec, fit, is_label_map, is_sketch, names};
use crate::sort::Sorted;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{self, SplitMetadata};
use crate::{Job, Result, Table};

/// About how many rows are in memory at once, unless one window has more.
const LOAD_ROWS: u64 = 8 << 20;
const NANOS_PER_SEC: i128 = 1_000_000_000;

impl QuickwitIndex {
    /// The seconds of the windows that a split touches.
    pub(super) fn windows_of(&self, split: &SplitMetadata) -> Range<u64> {
        let window = |nanos: i128| (nanos / NANOS_PER_SEC).max(0) as u64 / self.window_secs;
        let (first, last) = split.time_range_nanos().unwrap_or_default();
        window(first) * self.window_secs..(window(last) + 1) * self.window_secs
    }

    /// `query`, cut into stretches of whole windows. Its own times are instants.
    pub(super) fn loads(&self, split: &SplitMetadata, query: &Query) -> Vec<Query> {
        let secs = self.windows_of(split);
        let windows = (secs.end - secs.start) / self.window_secs;
        let step = windows.div_ceil(split.num_rows.div_ceil(LOAD_ROWS).max(1)) * self.window_secs;
        let instant = |time| match time {
            Some(Time::Nanos(nanos)) => Some(nanos),
            _ => None,
        };
        let wanted =
            instant(query.start).unwrap_or(i128::MIN)..instant(query.end).unwrap_or(i128::MAX);
        let cuts = secs.step_by(step as usize).skip(1);
        let cuts = cuts.map(|secs| i128::from(secs) * NANOS_PER_SEC);
        let cuts = cuts.filter(|cut| wanted.start < *cut && *cut < wanted.end);
        let mut bounds = vec![query.start];
        bounds.extend(cuts.map(|cut| Some(Time::Nanos(cut))));
        bounds.push(query.end);
        let load = |pair: &[Option<Time>]| Query {
            start: pair[0],
            end: pair[1],
            ..query.clone()
        };
        bounds.windows(2).map(load).collect()
    }

    /// The samples that pass, sorted, and by window.
    pub(super) fn convert(
        &self,
        file: &ParquetFile,
        query: &Query,
        job: &Job,
    ) -> Result<Vec<Sorted>> {
        let split = file.split_metadata()?;
        let schema = Arc::new(self.columns_for(file, job)?);
        let options = ReadOptions {
            columns: Some(schema.fields().iter().map(|f| f.name().clone()).collect()),
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        let (read, _) = file.read(query, &options, job)?;
        let mut batches = Vec::new();
        for batch in &read.batches {
            let batch = self.with_text_keys(with_values(batch, job)?)?;
            batches.extend((batch.num_rows() > 0).then_some(batch));
        }
        let Some(first) = batches.first() else {
            return Ok(Vec::new());
        };
        let mut spec = SortSpec {
            schema: self.schema.clone(),
            ..split.spec()
        };
        if let Some(tags) = &mut spec.tags {
            tags.retain(|name| schema.index_of(name).is_ok());
        }
        let table = Table::new(first.schema(), batches);
        let (table, spec) = split::conform(table, &spec, &self.options)?;
        let rows = self.options.layout.sort(&table, &spec, job)?;
        let windows = rows.windows(self.window_secs, job)?;
        Ok(windows.into_iter().map(|(_, rows)| rows).collect())
    }

    /// The columns of a file that Quickwit has a place for.
    fn columns_for(&self, file: &ParquetFile, job: &Job) -> Result<Schema> {
        let (schema, mut kept) = (file.schema(), Vec::new());
        // A tag may get another name in this layout, so ids from the default one may not hold.
        let has_ids = file.split_metadata()?.layout == self.options.layout;
        for field in schema.fields() {
            let name = field.name().as_str();
            let is_nested = field.data_type().is_nested()
                && !is_label_map(field)
                && !is_fixed(name, is_sketch(&schema));
            if names::is_exemplar(name) {
                job.warn("Quickwit has no place for exemplars, so they are not sent");
            } else if is_nested {
                job.warn(format!(
                    "Quickwit has no place for column \"{name}\", so it is not sent"
                ));
            } else if has_ids || name != names::TIMESERIES_ID {
                kept.push(field.clone());
            }
        }
        Ok(Schema::new(kept))
    }

    /// Quickwit sorts by text, and another index may hold such a tag as a number.
    fn with_text_keys(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let field = |field: &Arc<Field>| {
            let is_key = self.schema.contains(field.name()) && !is_fixed(field.name(), false);
            match is_key && !types::is_string(field.data_type()) {
                true => Field::new(field.name(), DataType::Utf8, true),
                false => Field::clone(field),
            }
        };
        let fields: Vec<_> = batch.schema_ref().fields().iter().map(field).collect();
        fit(&batch, &Arc::new(Schema::new(fields)))
    }
}

/// Leaves out the rows that hold only an exemplar, a histogram or text.
fn with_values(batch: &RecordBatch, job: &Job) -> Result<RecordBatch> {
    match batch.column_by_name(names::VALUE) {
        Some(values) if values.null_count() > 0 => {
            job.warn("Quickwit has no place for rows without a value, so they are skipped");
            Ok(filter_record_batch(batch, &is_not_null(values)?)?)
        }
        _ => Ok(batch.clone()),
    }
}
