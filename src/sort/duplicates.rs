//! Rows that repeat a point.

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use super::Sorted;
use super::place::Course;
use crate::schema::names;
use crate::series::column::{Chunking, Column};
use crate::series::{Identity, Series};
use crate::{Error, Job, Result, Table};

/// What to do about a repeated point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duplicates {
    /// Keep every row.
    #[default]
    Keep,
    /// Keep the first of rows that are equal in every column.
    Drop,
    /// Fail where a series has two values at one time.
    Error,
}

impl Sorted {
    /// Applies `policy`, and counts the rows that it dropped. This reads the whole input, so call
    /// it before cutting the rows into parts.
    pub fn without_duplicates(&self, policy: Duplicates, job: &Job) -> Result<(Self, u64)> {
        let kept = match policy {
            Duplicates::Keep => self.clone(),
            Duplicates::Error => self.check_points(job).map(|()| self.clone())?,
            Duplicates::Drop => self.without_repeats(job)?,
        };
        let dropped = self.num_rows() - kept.num_rows();
        Ok((kept, dropped as u64))
    }

    /// The input's rows that may share their series and time with another, and their numbers. Most
    /// series come with rising or with falling times, which rules them out at a glance.
    fn suspects(&self) -> Result<(Table, Vec<u32>)> {
        let (table, series) = (&self.source.table, &self.series().of_row);
        let times = self
            .time_column()
            .and_then(|time| self.columns()[time].cells.as_ref()?.words());
        let Some(times) = times.filter(|_| !series.is_empty()) else {
            return Ok(self.all_rows());
        };
        let mut courses = vec![Course::default(); self.num_series()];
        for (&number, &time) in series.iter().zip(times.stretch(0..series.len()).flatten()) {
            courses[number as usize].reach(time);
        }
        let is_suspect = BooleanBuffer::collect_bool(series.len(), |row| {
            !courses[series[row] as usize].is_strict()
        });
        let mut start = 0;
        let batches = table.batches.iter().map(|batch| {
            start += batch.num_rows();
            let own = is_suspect.slice(start - batch.num_rows(), batch.num_rows());
            filter_record_batch(batch, &own.into())
        });
        let mut suspects = Table::new(table.schema.clone(), batches.collect::<Result<_, _>>()?);
        suspects.batches.retain(|batch| batch.num_rows() > 0);
        Ok((suspects, is_suspect.set_indices_u32().collect()))
    }

    fn all_rows(&self) -> (Table, Vec<u32>) {
        (
            self.source.table.clone(),
            (0..self.input_rows() as u32).collect(),
        )
    }

    fn without_repeats(&self, job: &Job) -> Result<Self> {
        let (table, rows) = self.suspects()?;
        let repeats = Series::of(
            &table,
            &(0..table.schema.fields().len()).collect::<Vec<_>>(),
            job,
        )?;
        if repeats.first_rows.len() == rows.len() {
            return Ok(self.clone());
        }
        let mut is_repeat = vec![0; self.input_rows()];
        for ((&same, at), row) in repeats.of_row.iter().zip(0..).zip(rows) {
            is_repeat[row as usize] = u32::from(repeats.first_rows[same as usize] != at);
        }
        Ok(self.partition(1, &is_repeat).remove(0))
    }

    fn check_points(&self, job: &Job) -> Result<()> {
        let schema = &self.source.table.schema;
        let (Some(time), Some((value, _))) =
            (self.time_column(), schema.fields().find(names::VALUE))
        else {
            return Ok(());
        };
        let labels = Identity::new(schema, Some(time), self.spec().tags.as_deref())?.columns();
        // The sort's series may be cut finer than by labels, and then hide a pair.
        let (table, _) = match self
            .source
            .series_columns
            .iter()
            .all(|at| labels.contains(at))
        {
            true => self.suspects()?,
            false => self.all_rows(),
        };
        let (points, chunking) = (
            Series::of(&table, &[&labels[..], &[time]].concat(), job)?,
            Chunking::of(&table)?,
        );
        let (values, times) = (
            Column::of(&table, value, &chunking)?,
            Column::of(&table, time, &chunking)?,
        );
        let first = |row: u32| points.first_rows[points.of_row[row as usize] as usize];
        let differs =
            |&row: &u32| values.get(row) != values.get(first(row)) && times.get(row).is_some();
        let Some(row) = (0..chunking.rows() as u32).find(differs) else {
            return Ok(());
        };
        let text = |column: usize, row: u32| {
            let (chunk, offset) = chunking.locate(row);
            array_value_to_string(table.batches[chunk].column(column), offset).unwrap_or_default()
        };
        let labels: Vec<String> = (labels
            .iter()
            .map(|&column| (table.schema.field(column).name(), text(column, row))))
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}={value:?}"))
        .collect();
        Err(Error::DuplicateSample(format!(
            "the series {{{}}} has the values {} and {} at {}; remove one, or use \
             duplicates=\"keep\"",
            labels.join(", "),
            text(value, first(row)),
            text(value, row),
            text(time, row)
        )))
    }
}
