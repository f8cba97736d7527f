//! Reading an index as Prometheus series.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, AsArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rayon::prelude::*;

use crate::core::time::{TimeUnit, time_text};
use crate::core::types;
use crate::index::Index;
use crate::index::append::digest;
use crate::index::catalog::columns::{Column, Columns, TimeColumn};
use crate::model::{Exemplar, ExemplarSeries, Parts, SampleTimes, Series, SeriesSet};
use crate::model::{LabelSets, Labels, Roles, labels_text, names, time};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Error, Job, Result, Table};

/// The most splits that are decoded at once.
const SPLITS_AT_ONCE: usize = 32;

fn ticks(batch: &RecordBatch, column: &str) -> Result<Int64Array> {
    batch.column_by_name(column).map_or_else(
        || Ok(Int64Array::new_null(batch.num_rows())),
        |times| time::ticks(times),
    )
}

fn floats(batch: &RecordBatch, column: &str) -> Result<Float64Array> {
    Ok(match batch.column_by_name(column) {
        Some(values) => cast(values, &DataType::Float64)?.as_primitive().clone(),
        None => Float64Array::new_null(batch.num_rows()),
    })
}

fn positions(table: &Table, wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    (0..table.schema.fields().len())
        .filter(|at| wanted(table.schema.field(*at).name()))
        .collect()
}

/// Calls `each` with every batch and the number of its first row.
fn for_batches(
    table: &Table,
    mut each: impl FnMut(&RecordBatch, usize) -> Result<()>,
) -> Result<()> {
    let mut start = 0;
    for batch in &table.batches {
        each(batch, start)?;
        start += batch.num_rows();
    }
    Ok(())
}

/// A table's series, with samples in row order. A row without a time or a value is no sample.
fn parts_of(
    table: &Table,
    label_columns: &[usize],
    time_column: &str,
    job: &Job,
) -> Result<Vec<Series>> {
    let LabelSets { of_row, sets } = LabelSets::of(table, label_columns, job)?;
    let mut parts: Vec<_> = sets
        .into_iter()
        .map(|labels| Series {
            labels,
            ..Series::default()
        })
        .collect();
    for_batches(table, |batch, start| {
        let (times, values) = (ticks(batch, time_column)?, floats(batch, names::VALUE)?);
        let mut row = 0;
        for run in of_row[start..start + batch.num_rows()].chunk_by(|a, b| a == b) {
            let (series, rows) = (&mut parts[run[0] as usize], row..row + run.len());
            row = rows.end;
            if times.null_count() + values.null_count() == 0 {
                series
                    .timestamps
                    .extend_from_slice(&times.values()[rows.clone()]);
                series.values.extend_from_slice(&values.values()[rows]);
                continue;
            }
            for row in rows.filter(|row| times.is_valid(*row) && values.is_valid(*row)) {
                series.timestamps.push(times.value(row));
                series.values.push(values.value(row));
            }
        }
        Ok(())
    })?;
    Ok(parts)
}

impl SeriesSet {
    /// The series of a metrics table with a timestamp-typed time column.
    pub fn from_table(table: &Table, job: &Job) -> Result<Self> {
        let position = time::find_column(&table.schema, None)?;
        let field = position.map(|at| table.schema.field(at));
        let (field, unit) = (field
            .and_then(|field| Some((field, time::unit_of(field, None, None)?))))
        .ok_or_else(|| Error::Data("the table has no time column of a known unit".into()))?;
        let labels = Roles::of(&table.schema, position, None)?.labels();
        let mut parts = Parts::default();
        for part in parts_of(table, &labels, field.name(), job)? {
            parts.add(part, 0);
        }
        Ok(parts.into_set(unit).0)
    }
}

impl Index {
    /// The series that match, merged across splits and schemas.
    pub fn select(&self, query: &Query, job: &Job) -> Result<SeriesSet> {
        let snapshot = self.snapshot(query, job)?;
        self.merge_series(
            &snapshot.splits,
            &snapshot.state.columns,
            &snapshot.query,
            job,
        )
    }

    /// The series in these splits, which are live or owed.
    pub fn series_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<SeriesSet> {
        self.merge_series(splits, &self.state(job)?.columns, query, job)
    }

    /// The exemplars of the rows that match, by series in label order.
    pub fn exemplars(&self, query: &Query, job: &Job) -> Result<Vec<ExemplarSeries>> {
        let snapshot = self.snapshot(query, job)?;
        self.merge_exemplars(
            &snapshot.splits,
            &snapshot.state.columns,
            &snapshot.query,
            job,
        )
    }

    /// The exemplars in these splits, which are live or owed.
    pub fn exemplars_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<Vec<ExemplarSeries>> {
        self.merge_exemplars(splits, &self.state(job)?.columns, query, job)
    }

    fn merge_series(
        &self,
        splits: &[impl Borrow<SplitMetadata> + Sync],
        columns: &Columns,
        query: &Query,
        job: &Job,
    ) -> Result<SeriesSet> {
        let values = (columns.get(names::VALUE)).filter(|c| !types::is_string(c.field.data_type()));
        let (Some(time), Some(_)) = (&columns.time, values) else {
            if columns.columns.is_empty() {
                return SeriesSet::merge(Vec::new());
            }
            return Err(Error::Argument(
                "series need a time column and a numeric \"value\" column, and this index lacks one; \
                 read its rows with scan()"
                    .into(),
            ));
        };
        let is_sample =
            |name: &str| columns.holds_labels(name) || name == time.name || name == names::VALUE;
        let of_split = |split: &SplitMetadata| {
            let table = self.read_split(split, columns, query, is_sample, job)?;
            parts_of(
                &table,
                &positions(&table, |name| columns.holds_labels(name)),
                &time.name,
                job,
            )
        };
        let mut parts = Parts::default();
        for (number, some) in splits.chunks(SPLITS_AT_ONCE).enumerate() {
            job.progress(
                "reading",
                "splits",
                (number * SPLITS_AT_ONCE) as u64,
                Some(splits.len() as u64),
            );
            let read: Vec<_> =
                job.parallel(|| some.par_iter().map(|s| of_split(s.borrow())).collect())?;
            read.into_iter()
                .flatten()
                .for_each(|part| parts.add(part, 0));
        }
        let (set, repeats) = parts.into_set(time.unit);
        let others = columns
            .columns
            .iter()
            .filter(|c| !is_sample(c.name()) && may_tell_series_apart(c));
        let others: Vec<_> = others.map(Column::name).collect();
        if repeats.is_empty() || others.is_empty() {
            return Ok(set);
        }
        let difference = |compared: &[&str]| {
            let mut seen = HashMap::new();
            for split in splits {
                let wanted = |name: &str| is_sample(name) || compared.contains(&name);
                let table = self.read_split(split.borrow(), columns, query, wanted, job)?;
                let labels = positions(&table, |name| columns.holds_labels(name));
                let sets = LabelSets::of(&table, &labels, job)?;
                let found = find_difference(&table, &sets, time, compared, &repeats, &mut seen)?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            Ok::<_, Error>(None)
        };
        let suspects = difference(&others)?.map_or(&[][..], |_| &others);
        for name in suspects {
            if let Some((labels, tick)) = difference(&[name])? {
                return Err(Error::Data(format!(
                    "{} has several rows at {} that differ in \"{name}\", which is not a tag; if \
                     that column tells series apart, create the index with it in tags=, as a \
                     string, a number or a boolean",
                    labels_text(labels),
                    time_text(time.unit.to_nanos(tick)),
                )));
            }
        }
        Ok(set)
    }

    fn merge_exemplars(
        &self,
        splits: &[impl Borrow<SplitMetadata>],
        columns: &Columns,
        query: &Query,
        job: &Job,
    ) -> Result<Vec<ExemplarSeries>> {
        let Some(time) = &columns.time else {
            return Ok(Vec::new());
        };
        let own_time = columns.get(names::EXEMPLAR_TIMESTAMP);
        let own_unit = own_time.and_then(|c| time::unit_of(&c.field, Some(time.unit), None));
        let wanted = |name: &str| {
            columns.holds_labels(name) || name == time.name || names::is_exemplar(name)
        };
        let mut found: BTreeMap<Labels, Vec<Exemplar>> = BTreeMap::new();
        for split in splits.iter().map(Borrow::borrow) {
            let mut summaries = split.columns.iter();
            if summaries
                .any(|c| c.name == names::EXEMPLAR_VALUE && c.null_count != Some(split.num_rows))
            {
                let table = only_exemplars(self.read_split(split, columns, query, wanted, job)?)?;
                let series = LabelSets::of(
                    &table,
                    &positions(&table, |name| columns.holds_labels(name)),
                    job,
                )?;
                for (set, exemplar) in exemplars_in(&table, time, own_unit, job)? {
                    let labels = &series.sets[series.of_row[set] as usize];
                    found.entry(labels.clone()).or_default().push(exemplar);
                }
            }
        }
        let series = found.into_iter().map(|(labels, mut exemplars)| {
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
    let mut exemplars = Vec::new();
    for_batches(table, |batch, start| {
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
        Ok(())
    })?;
    Ok(exemplars)
}

/// Whether rows that differ in a column which holds no label may be two series. What describes a
/// sample, such as its type, its exemplar or a second time, makes no other series of it.
fn may_tell_series_apart(column: &Column) -> bool {
    !names::is_reserved(column.name()) && !column.field.data_type().is_temporal()
}

/// One of `repeats` whose rows differ in the `compared` columns. `seen` holds a hash of those
/// columns for the first row of each.
fn find_difference<'a>(
    table: &Table,
    sets: &LabelSets,
    time: &TimeColumn,
    compared: &[&str],
    repeats: &'a SampleTimes,
    seen: &mut HashMap<(*const Labels, i64), u64>,
) -> Result<Option<(&'a Labels, i64)>> {
    let of_set: Vec<_> = (sets.sets.iter())
        .map(|labels| repeats.get_key_value(labels))
        .collect();
    let mut found = None;
    for_batches(table, |batch, start| {
        let mut hashes = vec![0; batch.num_rows()];
        for (at, field) in compared
            .iter()
            .filter_map(|name| table.schema.fields().find(name))
        {
            digest::add_column(field, batch.column(at), &mut hashes)?;
        }
        let values = floats(batch, names::VALUE)?;
        for (row, tick) in ticks(batch, &time.name)?.iter().enumerate() {
            if let Some(((labels, times), tick)) =
                of_set[sets.of_row[start + row] as usize].zip(tick)
                && values.is_valid(row)
                && times.binary_search(&tick).is_ok()
                && *seen.entry((labels, tick)).or_insert(hashes[row]) != hashes[row]
            {
                found = found.or(Some((labels, tick)));
            }
        }
        Ok(())
    })?;
    Ok(found)
}
