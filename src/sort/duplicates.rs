//! Rows that repeat a point.

use std::hash::BuildHasher;

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::util::display::array_value_to_string;
use foldhash::HashMap;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use super::place::Course;
use super::sorted::Sorted;
use crate::model::{HistogramColumn, Identity, Role, Roles, labels_text};
use crate::series::Series;
use crate::series::column::{Chunking, Column};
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
            Duplicates::Error => self.check_samples(job).map(|()| self.clone())?,
            Duplicates::Drop => self.without_repeats(job)?,
        };
        let dropped = self.num_rows() - kept.num_rows();
        Ok((kept, dropped as u64))
    }

    fn without_repeats(&self, job: &Job) -> Result<Self> {
        let (input, series) = (&self.source.table, self.series());
        let times = self
            .time_column()
            .and_then(|at| self.columns()[at].cells.as_ref());
        let is_suspect = match series.of_row.is_empty() {
            true => BooleanBuffer::new_set(self.input_rows()),
            false => suspects(&series.of_row, self.num_series(), times),
        };
        let mut start = 0;
        let batches = input.batches.iter().map(|batch| {
            start += batch.num_rows();
            let own = is_suspect.slice(start - batch.num_rows(), batch.num_rows());
            filter_record_batch(batch, &own.into())
        });
        let mut table = Table::new(input.schema.clone(), batches.collect::<Result<_, _>>()?);
        table.batches.retain(|batch| batch.num_rows() > 0);
        let all_columns: Vec<_> = (0..table.schema.fields().len()).collect();
        let repeats = Series::of(&table, &all_columns, job)?;
        if repeats.first_rows.len() == table.num_rows() {
            return Ok(self.clone());
        }
        let mut is_repeat = vec![0; self.input_rows()];
        for ((&same, at), row) in repeats.of_row.iter().zip(0..).zip(is_suspect.set_indices()) {
            is_repeat[row] = u32::from(repeats.first_rows[same as usize] != at);
        }
        let kept = self.partition(1, &is_repeat).remove(0);
        let Some(origins) = self.origins().filter(|of| of.origins().len() > 1) else {
            return Ok(kept);
        };
        // The row that stays stands for its repeats, and so outlasts any one of their sources.
        let rows: Vec<_> = is_suspect.set_indices().collect();
        let first_of = |same: &u32| rows[repeats.first_rows[*same as usize] as usize];
        let pairs = repeats
            .of_row
            .iter()
            .map(first_of)
            .zip(rows.iter().copied());
        kept.with_origins(origins.absorbing(pairs))
    }

    fn check_samples(&self, job: &Job) -> Result<()> {
        let source = &*self.source;
        let labels = source.roles.labels();
        if !labels.iter().all(|at| source.series_columns.contains(at)) {
            return check_samples(&source.table, &source.roles, job);
        }
        // The sort has told all series apart already.
        Identity::check_types(&source.table.schema, &labels)?;
        let identity = Identity::new(&source.table.schema, &labels, |at| {
            source.columns[at].flat()
        });
        job.parallel(|| find_conflict(&source.table, &source.roles, &source.series, &identity, job))
    }
}

/// Fails with [`Error::DuplicateSample`] if a series has two values at one time.
pub fn check_samples(table: &Table, roles: &Roles, job: &Job) -> Result<()> {
    Identity::of_table(table, &roles.labels(), job, |groups, identity| {
        find_conflict(table, roles, &groups, identity, job)
    })
}

/// Which rows may share their series and time with another. Most series come with rising or with
/// falling times, which rules them out at a glance.
fn suspects(series_of_row: &[u32], series: usize, times: Option<&Column>) -> BooleanBuffer {
    let rows = series_of_row.len();
    let Some(times) = times.and_then(Column::words) else {
        return BooleanBuffer::new_set(rows);
    };
    let mut courses = vec![Course::default(); series];
    for (&number, &time) in series_of_row.iter().zip(times.stretch(0..rows).flatten()) {
        courses[number as usize].reach(time);
    }
    BooleanBuffer::collect_bool(rows, |row| {
        !courses[series_of_row[row] as usize].is_strict()
    })
}

/// `groups` may be finer than series are, as where one row has an empty label and another none.
fn find_conflict(
    table: &Table,
    roles: &Roles,
    groups: &Series,
    identity: &Identity,
    job: &Job,
) -> Result<()> {
    let Some((time, value)) = roles.find(Role::Time).zip(roles.find(Role::Sample)) else {
        return Ok(());
    };
    let mut first_group = HashMap::default();
    let keys = identity.series_keys(&groups.first_rows, job)?.into_iter();
    let series_of_group: Vec<u32> = (keys.zip(0..))
        .map(|(key, group)| *first_group.entry(key).or_insert(group))
        .collect();
    let series: Vec<u32> = (groups.of_row.iter())
        .map(|group| series_of_group[*group as usize])
        .collect();
    let chunking = Chunking::of(table)?;
    let times = Column::of(table, time, &chunking)?;
    let values = Column::of(table, value, &chunking)?;
    let histograms = table.batches.iter().map(HistogramColumn::of);
    let histograms = histograms.collect::<Result<Vec<_>>>()?;
    let histogram = |row: u32| {
        let (chunk, offset) = chunking.locate(row);
        histograms[chunk]
            .as_ref()
            .map_or(Ok(None), |own| own.get(offset))
    };
    let point = |row: u32| (series[row as usize], times.get(row));
    let hasher = foldhash::fast::RandomState::default();
    let hash = |row: &u32| hasher.hash_one(point(*row));
    let mut seen = HashTable::new();
    for row in suspects(&series, series_of_group.len(), Some(&times)).set_indices_u32() {
        // As in `select()`, a row without a time, or with neither a value nor a histogram, is no sample.
        let digest = histogram(row)?.map(|own| own.digest());
        if times.get(row).is_none() || values.get(row).is_none() && digest.is_none() {
            continue;
        }
        let same_point = seen.entry(hash(&row), |other| point(*other) == point(row), hash);
        let first = *same_point.or_insert(row).get();
        if first == row
            || values.get(first) == values.get(row)
                && histogram(first)?.map(|own| own.digest()) == digest
        {
            continue;
        }
        let text = |column: usize, row: u32| {
            let (chunk, offset) = chunking.locate(row);
            Ok::<_, Error>(match histogram(row)?.filter(|_| column == value) {
                Some(own) => format!("(a histogram of {} observations)", own.number(own.count)),
                None => array_value_to_string(table.batches[chunk].column(column), offset)?,
            })
        };
        return Err(Error::DuplicateSample(format!(
            "the series {} has the values {} and {} at {}; remove one, or use duplicates=\"keep\"",
            labels_text(&identity.labels(&[row])[0]),
            text(value, first)?,
            text(value, row)?,
            text(time, row)?
        )));
    }
    Ok(())
}
