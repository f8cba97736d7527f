//! Rows that repeat a point.

use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use super::Sorted;
use crate::schema::names;
use crate::series::column::Column;
use crate::series::{Identity, Series};
use crate::{Error, Job, Result};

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
            Duplicates::Drop => {
                let table = &self.source.table;
                let repeats = Series::of(
                    table,
                    &(0..table.schema.fields().len()).collect::<Vec<_>>(),
                    job,
                )?;
                let is_repeat = repeats
                    .of_row
                    .iter()
                    .zip(0..)
                    .map(|(&same, row)| u32::from(repeats.first_rows[same as usize] != row));
                self.partition(1, &is_repeat.collect::<Vec<_>>()).remove(0)
            }
        };
        let dropped = self.num_rows() - kept.num_rows();
        Ok((kept, dropped as u64))
    }

    fn check_points(&self, job: &Job) -> Result<()> {
        let table = &self.source.table;
        let (Some(time), Some((value, _))) =
            (self.time_column(), table.schema.fields().find(names::VALUE))
        else {
            return Ok(());
        };
        let labels =
            Identity::new(&table.schema, Some(time), self.spec().tags.as_deref())?.columns();
        let points = Series::of(table, &[&labels[..], &[time]].concat(), job)?;
        let values = Column::of(table, value, &self.source.chunking)?;
        let first = |row: u32| points.first_rows[points.of_row[row as usize] as usize];
        let is_timed = |row: u32| {
            self.columns()[time]
                .cells
                .as_ref()
                .is_some_and(|times| times.get(row).is_some())
        };
        let Some(&row) = self
            .order()
            .iter()
            .find(|&&row| values.get(row) != values.get(first(row)) && is_timed(row))
        else {
            return Ok(());
        };
        let text = |column: usize, row: u32| {
            let (chunk, offset) = self.source.chunking.locate(row);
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
