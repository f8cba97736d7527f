//! Prometheus's series as rows of the metrics table, with each series' labels held once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, TimestampMillisecondArray};
use arrow::buffer::NullBuffer;

use super::chunk::Samples;
use crate::model::{Histogram, LabelName, histogram_column, histogram_field, names};
use crate::source::columns::ColumnRules;
use crate::source::reshape::{self, Resolved, field_of};
use crate::source::runs;
use crate::source::tags::{KeyColumns, NamedArrays, TagSets};
use crate::{Error, Result};

/// Makes `plan` suit rows that are Prometheus's samples.
pub(super) fn plan_for_samples(plan: &mut ColumnRules) -> Result<()> {
    if plan.unpivots() {
        return Err(Error::Argument(
            "unpivot= cannot apply to a Prometheus source, which has a row per sample; load it in \
             a run of its own"
                .into(),
        ));
    }
    plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
    Ok(())
}

/// Columns with the options of `plan` applied.
pub(super) fn resolved(columns: NamedArrays, plan: &ColumnRules) -> Result<Resolved> {
    let with_field = |(name, array): (String, ArrayRef)| (field_of(&name, &array), array);
    reshape::resolve(columns.into_iter().map(with_field).collect(), plan, 0)
}

/// One batch in the making.
#[derive(Default)]
pub(super) struct SampleRows {
    tags: TagSets,
    /// The row at which each series ends.
    ends: Vec<i32>,
    times_ms: Vec<i64>,
    values: Vec<f64>,
    /// Each with its row.
    histograms: Vec<(usize, Histogram)>,
}

impl SampleRows {
    /// Room for this many rows.
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            times_ms: Vec::with_capacity(rows),
            values: Vec::with_capacity(rows),
            ..Self::default()
        }
    }

    pub fn num_rows(&self) -> usize {
        self.times_ms.len()
    }

    /// The time of each row so far.
    pub fn times_ms(&self) -> &[i64] {
        &self.times_ms
    }

    /// Takes the samples of a series. Of two labels with one name, the later stands.
    pub fn push<'a>(
        &mut self,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        samples: &mut Samples,
    ) {
        if samples.times_ms.is_empty() && samples.histograms.is_empty() {
            return;
        }
        for (name, value) in labels.filter(|(_, value)| !value.is_empty()) {
            let key = self.tags.label_key(LabelName::new(name));
            self.tags.push(key, value);
        }
        self.tags.end_set();
        self.times_ms.append(&mut samples.times_ms);
        self.values.append(&mut samples.values);
        for (time_ms, histogram) in samples.histograms.drain(..) {
            self.histograms.push((self.times_ms.len(), histogram));
            self.times_ms.push(time_ms);
            self.values.push(0.0);
        }
        self.ends.push(self.times_ms.len() as i32);
    }

    /// The columns, with the options of `plan` applied. Those of text are run-end encoded, with a
    /// run for each series.
    pub fn finish(mut self, homes: &KeyColumns, plan: &ColumnRules) -> Result<Resolved> {
        let resolve = |columns| resolved(columns, plan);
        let (rows, has_column) = (self.num_rows(), homes.settle(&self.tags));
        let sets: Vec<_> = (0..self.ends.len() as u32).collect();
        let labels = resolve(self.tags.into_columns(&sets, &has_column)?)?;
        let (ends, mut columns) = (Int32Array::from(self.ends), Resolved::new());
        for (field, by_series, _) in labels {
            let array = runs::repeated(&by_series, &ends)?;
            columns.push((
                field.with_data_type(array.data_type().clone()),
                array,
                false,
            ));
        }

        let mut by_row = vec![None; if self.histograms.is_empty() { 0 } else { rows }];
        for (row, histogram) in &self.histograms {
            by_row[*row] = Some(histogram);
        }
        let floats =
            (!by_row.is_empty()).then(|| NullBuffer::from_iter(by_row.iter().map(Option::is_none)));
        self.times_ms.shrink_to_fit();
        self.values.shrink_to_fit();
        let times = TimestampMillisecondArray::from(self.times_ms).with_timezone("UTC");
        let values = Float64Array::new(self.values.into(), floats);
        columns.extend(resolve(vec![
            (names::TIMESTAMP.into(), Arc::new(times)),
            (names::VALUE.into(), Arc::new(values)),
        ])?);
        if !by_row.is_empty() {
            let histograms = (histogram_field(), histogram_column(by_row.into_iter())?);
            columns.extend(reshape::resolve(vec![histograms], plan, 0)?);
        }
        Ok(columns)
    }
}
