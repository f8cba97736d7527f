//! Series as a table with a row for each sample.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use super::series_set::{Series, SeriesSet};
use super::{LabelName, names};
use crate::{Result, Table};

/// A batch ends after so many bytes of labels, far below the 2 GiB that a text column holds.
const BATCH_TEXT_BYTES: usize = 64 << 20;

/// A series, and the times and values of some of its samples.
type Stretch<'a> = (&'a Series, &'a [i64], &'a [f64]);

impl SeriesSet {
    /// The metric's name, the other labels in order, `timestamp` and `value`. The columns of labels
    /// are named as in a split, and are null where a series lacks the label.
    pub fn to_table(&self) -> Result<Table> {
        let labels = self.series.iter().flat_map(|series| &series.labels);
        let labels: BTreeSet<&str> = labels.map(|(name, _)| &**name).collect();
        let mut labels: Vec<_> = labels.into_iter().map(LabelName::new).collect();
        labels.sort_by_key(|label| *label != LabelName::METRIC);
        let time_type = DataType::Timestamp(self.unit.into(), Some("UTC".into()));
        let fields = (labels.iter())
            .map(|label| Field::new(label.column().as_str(), DataType::Utf8, true))
            .chain([
                Field::new(names::TIMESTAMP, time_type.clone(), true),
                Field::new(names::VALUE, DataType::Float64, true),
            ]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let batches = self.stretches().into_iter().map(|batch| {
            let mut arrays: Vec<_> = labels.iter().map(|label| texts(*label, &batch)).collect();
            let ticks = Int64Array::from_iter_values(batch.iter().flat_map(|s| s.1).copied());
            let values = Float64Array::from_iter_values(batch.iter().flat_map(|s| s.2).copied());
            arrays.extend([cast(&ticks, &time_type)?, Arc::new(values)]);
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
            for (ticks, values) in series
                .timestamps
                .chunks(rows)
                .zip(series.values.chunks(rows))
            {
                match batches.last_mut().filter(|_| bytes < BATCH_TEXT_BYTES) {
                    Some(batch) => batch.push((series, ticks, values)),
                    None => {
                        batches.push(vec![(series, ticks, values)]);
                        bytes = 0;
                    }
                }
                bytes += row_bytes * ticks.len();
            }
        }
        batches
    }
}

fn texts(label: LabelName, batch: &[Stretch]) -> ArrayRef {
    let mut texts = StringBuilder::new();
    for (series, ticks, _) in batch {
        let found = series
            .labels
            .iter()
            .find(|(name, _)| &**name == label.as_str());
        texts.extend(repeat_n(found.map(|(_, text)| &**text), ticks.len()));
    }
    Arc::new(texts.finish())
}
