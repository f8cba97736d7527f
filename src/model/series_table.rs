//! Series as a table with a row for each sample.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Builder, Int64Array, RecordBatch, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use super::series_set::{Series, SeriesSet};
use super::{Histogram, LabelName, histogram_column, histogram_field, names};
use crate::{Result, Table};

/// A batch ends after so many bytes of labels, far below the 2 GiB that a text column holds.
const BATCH_TEXT_BYTES: usize = 64 << 20;

/// A series, and the times and values of some of its floats, or else some of its histograms.
type Stretch<'a> = (&'a Series, &'a [i64], &'a [f64], &'a [(i64, Histogram)]);

impl SeriesSet {
    /// The metric's name, the other labels in order, `timestamp` and `value`. The columns of labels
    /// are named as in a split, and are null where a series lacks the label. Histograms add their column.
    pub fn to_table(&self) -> Result<Table> {
        let labels = self.series.iter().flat_map(|series| &series.labels);
        let labels: BTreeSet<&str> = labels.map(|(name, _)| &**name).collect();
        let mut labels: Vec<_> = labels.into_iter().map(LabelName::new).collect();
        labels.sort_by_key(|label| *label != LabelName::METRIC);
        let time_type = DataType::Timestamp(self.unit.into(), Some("UTC".into()));
        let has_histograms = self
            .series
            .iter()
            .any(|series| !series.histograms.is_empty());
        let fields = (labels.iter())
            .map(|label| Field::new(label.column().as_str(), DataType::Utf8, true))
            .chain([
                Field::new(names::TIMESTAMP, time_type.clone(), true),
                Field::new(names::VALUE, DataType::Float64, true),
            ])
            .chain(has_histograms.then(histogram_field));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let batches = self.stretches().into_iter().map(|batch| {
            let mut arrays: Vec<_> = labels.iter().map(|label| texts(*label, &batch)).collect();
            let (mut ticks, mut values) = (Vec::new(), Float64Builder::new());
            for (_, own_ticks, own_values, histograms) in &batch {
                ticks.extend_from_slice(own_ticks);
                ticks.extend(histograms.iter().map(|(tick, _)| tick));
                values.append_slice(own_values);
                (0..histograms.len()).for_each(|_| values.append_null());
            }
            arrays.extend([
                cast(&Int64Array::from(ticks), &time_type)?,
                Arc::new(values.finish()),
            ]);
            if has_histograms {
                let rows = batch.iter().flat_map(|(_, ticks, _, histograms)| {
                    repeat_n(None, ticks.len()).chain(histograms.iter().map(|own| Some(&own.1)))
                });
                arrays.push(histogram_column(rows)?);
            }
            Ok(RecordBatch::try_new(schema.clone(), arrays)?)
        });
        Ok(Table::new(schema.clone(), batches.collect::<Result<_>>()?))
    }

    /// The samples of each batch.
    fn stretches(&self) -> Vec<Vec<Stretch<'_>>> {
        let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for series in &self.series {
            let row_bytes = 1 + series
                .labels
                .iter()
                .map(|(_, text)| text.len())
                .sum::<usize>();
            let rows = BATCH_TEXT_BYTES.div_ceil(row_bytes);
            let (mut floats, mut histograms) = (0, &series.histograms[..]);
            while floats < series.values.len() || !histograms.is_empty() {
                let ticks = &series.timestamps[floats..];
                let is_next = |tick: &i64| histograms.first().is_none_or(|next| *tick <= next.0);
                let count = ticks.partition_point(is_next).min(rows);
                let is_next = |own: &(i64, _)| ticks.first().is_none_or(|next| own.0 < *next);
                let own;
                (own, histograms) =
                    histograms.split_at(histograms.partition_point(is_next).min(rows));
                let stretch = (
                    series,
                    &ticks[..count],
                    &series.values[floats..][..count],
                    own,
                );
                match batches.last_mut().filter(|_| bytes < BATCH_TEXT_BYTES) {
                    Some(batch) => batch.push(stretch),
                    None => {
                        batches.push(vec![stretch]);
                        bytes = 0;
                    }
                }
                floats += count;
                bytes += row_bytes * (count + own.len());
                bytes += own.iter().map(|own| own.1.size_bytes()).sum::<usize>();
            }
        }
        batches
    }
}

fn texts(label: LabelName, batch: &[Stretch]) -> ArrayRef {
    let mut texts = StringBuilder::new();
    for (series, ticks, _, histograms) in batch {
        let found = series
            .labels
            .iter()
            .find(|(name, _)| &**name == label.as_str());
        texts.extend(repeat_n(
            found.map(|(_, text)| &**text),
            ticks.len() + histograms.len(),
        ));
    }
    Arc::new(texts.finish())
}
