//! Reading the exemplars of an index.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, Int64Array};
use parking_lot::Mutex;

use super::pieces::MatchingRows;
use super::samples::{floats, positions, ticks};
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::index::{Index, TimeColumn};
use crate::model::{Exemplar, ExemplarSeries, LabelSets, Labels, names, time};
use crate::split::read::Query;
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Error, Job, Result, Table};

impl Index {
    /// The exemplars of the rows that match, by series in label order.
    pub fn exemplars(&self, query: &Query, job: &Job) -> Result<Vec<ExemplarSeries>> {
        self.exemplars_within(query, usize::MAX, job)
    }

    /// The same, but it fails with [`Error::Limit`] once more than `most` rows have one.
    pub fn exemplars_within(
        &self,
        query: &Query,
        most: usize,
        job: &Job,
    ) -> Result<Vec<ExemplarSeries>> {
        self.matching_rows(query, job)?.exemplars(most, job)
    }

    /// The exemplars in these splits, which are live or owed.
    pub fn exemplars_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<Vec<ExemplarSeries>> {
        self.matching_rows_of(splits, query, job)?
            .exemplars(usize::MAX, job)
    }
}

impl MatchingRows {
    fn exemplars(mut self, most: usize, job: &Job) -> Result<Vec<ExemplarSeries>> {
        self.splits.retain(|split| {
            (split.columns.iter())
                .any(|c| c.name == names::EXEMPLAR_VALUE && c.null_count != Some(split.num_rows))
        });
        let columns = &self.columns;
        let Some(time) = &columns.time else {
            return Ok(Vec::new());
        };
        let own_time = columns.get(names::EXEMPLAR_TIMESTAMP);
        let own_unit = own_time.and_then(|c| time::unit_of(&c.field, Some(time.unit), None));
        let wanted = |_: &_, ColumnSummary { name, .. }: &_| {
            columns.holds_labels(name) || *name == time.name || names::is_exemplar(name)
        };
        let found: Mutex<BTreeMap<Labels, Vec<Exemplar>>> = Mutex::default();
        let matched = AtomicUsize::new(0);
        let add = |table: &Table| {
            let table = only_exemplars(table.clone())?;
            if table.num_rows() + matched.fetch_add(table.num_rows(), Relaxed) > most {
                return Err(Error::Limit(format!(
                    "the query matches more than {most} exemplars; select fewer series or a \
                     shorter time"
                )));
            }
            let labels = positions(&table, |name| columns.holds_labels(name));
            let series = LabelSets::of(&table, &labels, job)?;
            let exemplars = exemplars_in(&table, time, own_unit, job)?;
            let mut found = found.lock();
            for (row, exemplar) in exemplars {
                let labels = &series.sets[series.of_row[row] as usize];
                found.entry(labels.clone()).or_default().push(exemplar);
            }
            Ok(())
        };
        self.for_pieces(wanted, add, job)?;
        let series = found
            .into_inner()
            .into_iter()
            .map(|(labels, mut exemplars)| {
                // An exporter repeats its latest exemplar in every scrape.
                let key = |e: &Exemplar| (e.timestamp_nanos, e.value.to_bits(), e.labels.clone());
                exemplars.sort_by_cached_key(key);
                exemplars.dedup_by_key(|exemplar| key(exemplar));
                ExemplarSeries { labels, exemplars }
            });
        Ok(series.collect())
    }
}

fn only_exemplars(mut table: Table) -> Result<Table> {
    for batch in &mut table.batches {
        let has_one = arrow::compute::is_not_null(&floats(batch, names::EXEMPLAR_VALUE)?)?;
        *batch = arrow::compute::filter_record_batch(batch, &has_one)?;
    }
    Ok(table)
}

/// Each row's number and exemplar. One without any time is left out.
fn exemplars_in(
    table: &Table,
    time: &TimeColumn,
    own_unit: Option<TimeUnit>,
    job: &Job,
) -> Result<Vec<(usize, Exemplar)>> {
    let mut map = positions(table, |name| name == names::EXEMPLAR_LABELS);
    map.retain(|at| types::is_string_map(table.schema.field(*at).data_type()));
    let own = LabelSets::of(table, &map, job)?;
    let (mut exemplars, mut start) = (Vec::new(), 0);
    for batch in &table.batches {
        let nanos = |ticks: &Int64Array, unit: TimeUnit, row| {
            ticks
                .is_valid(row)
                .then(|| i64::try_from(unit.to_nanos(ticks.value(row))).ok())?
        };
        let own_times = own_unit
            .map(|unit| Ok::<_, Error>((ticks(batch, names::EXEMPLAR_TIMESTAMP)?, unit)))
            .transpose()?;
        let (times, values) = (
            ticks(batch, &time.name)?,
            floats(batch, names::EXEMPLAR_VALUE)?,
        );
        exemplars.extend((0..batch.num_rows()).filter_map(|row| {
            let own_time = own_times
                .as_ref()
                .and_then(|(ticks, unit)| nanos(ticks, *unit, row));
            let exemplar = Exemplar {
                timestamp_nanos: own_time.or_else(|| nanos(&times, time.unit, row))?,
                labels: own.sets[own.of_row[start + row] as usize].clone(),
                value: values.value(row),
            };
            Some((start + row, exemplar))
        }));
        start += batch.num_rows();
    }
    Ok(exemplars)
}
