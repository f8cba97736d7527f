//! Builds a split's metadata from its rows, a piece at a time.

use arrow::datatypes::{DataType, FieldRef};
use rayon::prelude::*;
use serde_json::Value;

use super::bounds::{self, BOUND_BYTES, ColumnBounds};
use super::{FORMAT_VERSION, LayoutName, SplitMetadata, TimeSummary};
use crate::model::{SortSpec, names, time};
use crate::sort::Sorted;
use crate::{Job, Result};

const MILLIS_PER_DAY: i64 = 86_400_000;

/// What the rows so far have shown.
pub struct SplitSummary {
    spec: SortSpec,
    /// The position of each slot's column, and last of the time column.
    positions: Vec<Option<usize>>,
    fields: Vec<FieldRef>,
    /// By position, for the columns in `positions`.
    bounds: Vec<(usize, ColumnBounds)>,
    num_rows: u64,
    first_key: Vec<Value>,
    last_key: Vec<Value>,
}

impl SplitSummary {
    /// For rows with the columns and order of `like`.
    pub fn new(like: &Sorted) -> Self {
        let mut positions = like.slots();
        positions.push(like.time_column());
        let mut bounded: Vec<usize> = positions.iter().flatten().copied().collect();
        bounded.sort_unstable();
        bounded.dedup();
        bounded.retain(|&position| like.columns()[position].cells.is_some());
        Self {
            spec: like.spec().clone(),
            positions,
            fields: like.schema().fields().to_vec(),
            bounds: bounded
                .into_iter()
                .map(|position| (position, ColumnBounds::default()))
                .collect(),
            num_rows: 0,
            first_key: Vec::new(),
            last_key: Vec::new(),
        }
    }

    /// Adds the next rows. Call it inside [`Job::parallel`].
    pub fn add(&mut self, rows: &Sorted, job: &Job) -> Result<()> {
        let Some((&first, &last)) = rows.order().first().zip(rows.order().last()) else {
            return Ok(());
        };
        let key = |row: u32| -> Result<Vec<Value>> {
            let keys = self.positions[..self.spec.schema.sort_columns().len()].iter();
            keys.map(|position| {
                position.map_or(Ok(Value::Null), |at| {
                    bounds::json(&rows.columns()[at], rows.row_in(at, row))
                })
            })
            .collect()
        };
        if self.num_rows == 0 {
            self.first_key = key(first)?;
        }
        self.last_key = key(last)?;
        self.num_rows += rows.num_rows() as u64;
        (self.bounds.par_iter_mut()).try_for_each(|(position, bounds)| {
            ColumnBounds::of(rows, *position, job).map(|more| bounds.merge(more))
        })
    }

    fn column(&self, position: Option<usize>) -> Option<(&FieldRef, &ColumnBounds)> {
        let (position, bounds) = self.bounds.iter().find(|(at, _)| Some(*at) == position)?;
        Some((&self.fields[*position], bounds))
    }

    /// The type, least and greatest value of a slot's column, not shortened.
    pub fn extremes(&self, slot: usize) -> Option<(&DataType, Value, Value)> {
        let (field, bounds) = self.column(self.positions[slot])?;
        let (min, max) = bounds.min_max(field.data_type(), usize::MAX);
        (!min.is_null()).then_some((field.data_type(), min, max))
    }

    /// Everything but what Parquet's own footer holds: the size and the columns.
    pub fn metadata(&self, split_id: String, layout: LayoutName) -> SplitMetadata {
        let (slots, time) = self.positions.split_at(self.positions.len() - 1);
        let columns = || slots.iter().map(|&position| self.column(position));
        // The bounds of a hash prune nothing.
        let described = || {
            columns().map(|column| column.filter(|(field, _)| field.name() != names::TIMESERIES_ID))
        };
        let (min_values, max_values) = described()
            .map(|column| {
                column
                    .map(|(field, bounds)| bounds.min_max(field.data_type(), BOUND_BYTES))
                    .unwrap_or_default()
            })
            .unzip();
        let regexes = described().map(|column| {
            let (_, bounds) = column.filter(|(field, bounds)| {
                *field.data_type() == DataType::Utf8 && bounds.extremes.is_some()
            })?;
            Some(bounds.prefixes.regex())
        });
        SplitMetadata {
            format_version: FORMAT_VERSION,
            split_id,
            path: String::new(),
            num_rows: self.num_rows,
            size_bytes: 0,
            layout,
            sort_schema: self.spec.schema.clone(),
            slot_columns: columns()
                .map(|column| column.map(|(field, _)| field.name().clone()))
                .collect(),
            min_values,
            max_values,
            regexes: regexes.collect(),
            null_counts: columns()
                .map(|column| column.map_or(self.num_rows, |(_, bounds)| bounds.nulls))
                .collect(),
            first_key: self.first_key.clone(),
            last_key: self.last_key.clone(),
            time: self
                .column(time[0])
                .map(|(field, bounds)| self.time(field, bounds)),
            tags: self.spec.tags.clone(),
            sources: String::new(),
            layout_fields: Default::default(),
            columns: Vec::new(),
        }
    }

    fn time(&self, field: &FieldRef, bounds: &ColumnBounds) -> TimeSummary {
        let scale = if *field.data_type() == DataType::Date32 {
            MILLIS_PER_DAY
        } else {
            1
        };
        let extremes = bounds
            .extremes
            .as_ref()
            .filter(|_| time::has_ticks(field.data_type()));
        let range = extremes
            .and_then(|(min, max)| Some((min.json.as_i64()? * scale, max.json.as_i64()? * scale)));
        let (min, max) = range.unzip();
        TimeSummary {
            column: field.name().clone(),
            unit: time::unit_of(field, self.spec.time_unit, range),
            min,
            max,
        }
    }
}
