//! Turning rows into a run: their series in label order, each with its samples.

use std::ops::Range;

use arrow::array::{Array, AsArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::packed::pack;
use super::runs::Run;
use crate::model::{HistogramColumn, Identity, Series, names, time};
use crate::{Job, Result, Table};

/// A long series is cut into records of about so many samples, so that blocks stay small.
const RECORD_SAMPLES: usize = 8192;

pub fn ticks(batch: &RecordBatch, column: &str) -> Result<Int64Array> {
    batch.column_by_name(column).map_or_else(
        || Ok(Int64Array::new_null(batch.num_rows())),
        |times| time::ticks(times),
    )
}

pub fn floats(batch: &RecordBatch, column: &str) -> Result<Float64Array> {
    Ok(match batch.column_by_name(column) {
        Some(values) => cast(values, &DataType::Float64)?.as_primitive().clone(),
        None => Float64Array::new_null(batch.num_rows()),
    })
}

pub fn positions(table: &Table, wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    (0..table.schema.fields().len())
        .filter(|at| wanted(table.schema.field(*at).name()))
        .collect()
}

/// The columns of a batch that samples are made of.
pub struct Samples {
    pub times: Int64Array,
    pub values: Float64Array,
    pub histograms: Option<HistogramColumn>,
}

impl Samples {
    /// Whether [`Samples::of`] reads a column.
    pub fn needs(column: &str, time_column: &str) -> bool {
        column == time_column || column == names::VALUE || column == names::HISTOGRAM
    }

    pub fn of(batch: &RecordBatch, time_column: &str) -> Result<Self> {
        Ok(Self {
            times: ticks(batch, time_column)?,
            values: floats(batch, names::VALUE)?,
            histograms: HistogramColumn::of(batch)?,
        })
    }

    /// A row without a time, or with neither a value nor a histogram, is no sample.
    fn add_rows(&self, rows: Range<usize>, series: &mut Series) -> Result<()> {
        let Self {
            times,
            values,
            histograms,
        } = self;
        if let Some(column) = histograms {
            for row in rows.clone().filter(|row| times.is_valid(*row)) {
                let histogram = column.get(row)?;
                series
                    .histograms
                    .extend(histogram.map(|own| (times.value(row), own)));
            }
        }
        if times.null_count() + values.null_count() == 0 {
            (series.timestamps).extend_from_slice(&times.values()[rows.clone()]);
            series.values.extend_from_slice(&values.values()[rows]);
            return Ok(());
        }
        for row in rows.filter(|row| times.is_valid(*row) && values.is_valid(*row)) {
            series.timestamps.push(times.value(row));
            series.values.push(values.value(row));
        }
        Ok(())
    }
}

/// Neighbouring rows of one series.
#[derive(Clone, Copy, Default)]
struct Stretch {
    batch: u32,
    start: u32,
    length: u32,
}

/// Each series' stretches, by a counting sort, and where they start.
fn stretches(table: &Table, of_row: &[u32], series: usize) -> (Vec<Stretch>, Vec<usize>) {
    let (mut found, mut rest, mut ends) = (Vec::new(), of_row, vec![0; series + 1]);
    for (batch, rows) in (0..).zip(&table.batches) {
        let (own, mut start);
        ((own, rest), start) = (rest.split_at(rows.num_rows()), 0);
        for rows in (own.chunk_by(|a, b| a == b)).flat_map(|rows| rows.chunks(RECORD_SAMPLES)) {
            let length = rows.len() as u32;
            let stretch = Stretch {
                batch,
                start,
                length,
            };
            found.push((rows[0], stretch));
            ends[rows[0] as usize] += 1;
            start += length;
        }
    }
    (1..ends.len()).for_each(|number| ends[number] += ends[number - 1]);
    let mut sorted = vec![Stretch::default(); found.len()];
    for (number, stretch) in found.into_iter().rev() {
        ends[number as usize] -= 1;
        sorted[ends[number as usize]] = stretch;
    }
    (sorted, ends)
}

/// The run of a table's series. `samples` has an entry for each batch; without it, bodies are empty.
pub fn run_of(
    table: &Table,
    label_columns: &[usize],
    samples: Option<&[Samples]>,
    job: &Job,
) -> Result<Run> {
    Identity::of_table(table, label_columns, job, |numbers, identity| {
        let (keys, starts) = identity.label_keys(&numbers.first_rows);
        let each = starts.windows(2).map(|key| &keys[key[0]..key[1]]);
        let mut order: Vec<_> = each.zip(0_usize..).collect();
        // The stable sort makes use of stretches that are in order already.
        order.sort_by_key(|(key, _)| *key);
        let mut run = Run::default();
        let Some(samples) = samples else {
            (order.iter()).try_for_each(|(key, _)| run.push(key, |_| ()))?;
            return run.finish();
        };
        let (stretches, starts) = stretches(table, &numbers.of_row, order.len());
        let mut part = Series::default();
        for (key, number) in order {
            let mut own = stretches[starts[number]..starts[number + 1]].iter();
            while let Some(stretch) = own.next() {
                let rows = stretch.start as usize..(stretch.start + stretch.length) as usize;
                samples[stretch.batch as usize].add_rows(rows, &mut part)?;
                if part.num_samples() >= if own.len() == 0 { 1 } else { RECORD_SAMPLES } {
                    part.turn_oldest_first();
                    run.push(key, |out| pack(&part, out))?;
                    part.clear_samples();
                }
            }
        }
        run.finish()
    })
}
