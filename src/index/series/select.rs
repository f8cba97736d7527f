//! Reading an index as Prometheus series.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, Float64Array, RecordBatch};
use arrow::buffer::Buffer;
use bytes::Bytes;

use super::long::{LongSeries, SLICE_BYTES};
use super::packed::unpack;
use super::pieces::MatchingRows;
use super::runs::{Merge, RunSorter};
use super::samples::{Samples, positions, run_of};
use crate::core::time::{TimeUnit, time_text};
use crate::core::types;
use crate::index::append::digest;
use crate::index::{Column, Index};
use crate::model::{Conflicts, LabelKeyReader, Roles, Series, SeriesSet, is_histogram_field};
use crate::model::{LabelName, join, labels_text, names, time};
use crate::split::read::Query;
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Error, Job, Result, Table};

/// Past this size, the series that have been read go to a temporary file.
const HELD_BYTES: usize = 128 << 20;

/// What to read of the series that match.
#[derive(Clone, Copy, Debug, Default)]
pub struct SelectOptions<'a> {
    /// Gives each series that has a matching row, without samples.
    pub labels_only: bool,
    /// Fails with [`Error::Limit`] as soon as more rows than this match.
    pub max_samples: Option<u64>,
    /// Labels whose columns are left out, so that series which differ only in them become one.
    pub without: &'a [String],
}

/// Series in label order, each once and whole, with one sample per timestamp, oldest first.
///
/// All samples have been read by the time that it exists, so later commits and collections do not
/// change them. Nothing follows an error.
pub struct SeriesStream {
    merge: Merge,
    /// The series that is being handed out in slices.
    long: Option<LongSeries>,
    unit: TimeUnit,
    labels: LabelKeyReader,
    conflicts: Conflicts,
    /// The rows, until a repeated time has had them checked for series that lack a tag.
    unchecked: Option<MatchingRows>,
    job: Job,
}

impl SeriesStream {
    fn new(merge: Merge, unit: TimeUnit, job: &Job) -> Self {
        Self {
            merge,
            long: None,
            unit,
            labels: LabelKeyReader::default(),
            conflicts: Conflicts::default(),
            unchecked: None,
            job: job.clone(),
        }
    }

    /// The unit of the timestamps.
    pub fn unit(&self) -> TimeUnit {
        self.unit
    }

    /// What the caller should know of the series so far.
    pub fn warnings(&self) -> Vec<String> {
        self.conflicts.warnings()
    }

    /// All that is left, in memory.
    pub fn into_set(mut self) -> Result<SeriesSet> {
        Ok(SeriesSet {
            series: self.by_ref().collect::<Result<_>>()?,
            unit: self.unit,
            warnings: self.warnings(),
        })
    }

    /// The key of the next series' labels, and its samples.
    pub(super) fn next_keyed(&mut self) -> Result<Option<(Bytes, Series)>> {
        self.job.check()?;
        let Some((key, series, ties)) = next_series(&mut self.merge)? else {
            return Ok(None);
        };
        self.note(&key, &ties)?;
        Ok(Some((key, series)))
    }

    /// The next series or, if that is long, its next slice of time, and whether the series ends
    /// there. Unlike the iterator it holds no long series whole. The two cannot be mixed.
    pub fn next_slice(&mut self) -> Result<Option<(Series, bool)>> {
        self.job.check()?;
        let (key, mut series, ties) = if let Some(long) = &mut self.long {
            let (slice, ties) = long.next_slice(self.unit)?;
            (long.key.clone(), slice, ties)
        } else {
            let mut bodies = Vec::new();
            let Some(key) = self.merge.next_key(&mut bodies, SLICE_BYTES)? else {
                return Ok(None);
            };
            if self.merge.is_at(&key) {
                self.long = Some(LongSeries::gather(key, bodies, &mut self.merge, &self.job)?);
                return self.next_slice();
            }
            let (series, ties) = join(vec![(unpack(&bodies), 0)]);
            (key, series, ties)
        };
        self.long.take_if(|long| long.has_ended());
        self.note(&key, &ties)?;
        series.labels = self.labels.read(&key);
        Ok(Some((series, self.long.is_none())))
    }

    fn note(&mut self, key: &[u8], ties: &[(i64, bool)]) -> Result<()> {
        if let Some(rows) = self.unchecked.take_if(|_| !ties.is_empty()) {
            rows.check_tags(&self.job)?;
        }
        (self.conflicts).note(ties, || self.labels.read(key), self.unit);
        Ok(())
    }
}

impl Iterator for SeriesStream {
    type Item = Result<Series>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_keyed().transpose()?;
        if next.is_err() {
            self.merge = Merge::default();
        }
        Some(next.map(|(key, samples)| Series {
            labels: self.labels.read(&key),
            ..samples
        }))
    }
}

/// A key, its samples, and the ties that [`join`] found among them.
type Joined = (Bytes, Series, Vec<(i64, bool)>);

fn next_series(merge: &mut Merge) -> Result<Option<Joined>> {
    let mut bodies = Vec::new();
    Ok(merge.next_key(&mut bodies, usize::MAX)?.map(|key| {
        let (series, ties) = join(vec![(unpack(&bodies), 0)]);
        (key, series, ties)
    }))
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
        let samples = (table.batches.iter()).map(|batch| Samples::of(batch, field.name()));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let sorter = RunSorter::new(usize::MAX);
        sorter.add(run_of(table, &labels, Some(&samples), job)?, job)?;
        SeriesStream::new(sorter.merge()?, unit, job).into_set()
    }
}

impl Index {
    /// The series that match, merged across splits and schemas, in bounded memory.
    pub fn stream_series(
        &self,
        query: &Query,
        options: SelectOptions,
        job: &Job,
    ) -> Result<SeriesStream> {
        self.matching_rows(query, job)?.series(options, job)
    }

    /// The same of these splits, which are live or owed.
    pub fn stream_series_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        options: SelectOptions,
        job: &Job,
    ) -> Result<SeriesStream> {
        self.matching_rows_of(splits, query, job)?
            .series(options, job)
    }

    /// All of [`Index::stream_series`] at once.
    pub fn select(&self, query: &Query, job: &Job) -> Result<SeriesSet> {
        self.stream_series(query, SelectOptions::default(), job)?
            .into_set()
    }

    /// All of [`Index::stream_series_of`] at once.
    pub fn series_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<SeriesSet> {
        self.stream_series_of(splits, query, SelectOptions::default(), job)?
            .into_set()
    }
}

impl MatchingRows {
    fn series(self, options: SelectOptions, job: &Job) -> Result<SeriesStream> {
        let columns = &self.columns;
        let values = (columns.get(names::VALUE)).filter(|c| !types::is_string(c.field.data_type()));
        let (Some(time), Some(_)) = (&columns.time, values) else {
            if columns.columns.is_empty() {
                let unit = TimeUnit::Millisecond;
                return Ok(SeriesStream::new(Merge::default(), unit, job));
            }
            return Err(Error::Argument(
                "series need a time column and a numeric \"value\" column, and this index lacks one; \
                 read its rows with scan()"
                    .into(),
            ));
        };
        let samples = |batch: &RecordBatch| Samples::of(batch, &time.name);
        let merge = self.sort(
            options,
            |name| Samples::needs(name, &time.name),
            samples,
            job,
        )?;
        let mut stream = SeriesStream::new(merge, time.unit, job);
        stream.unchecked = Some(self);
        Ok(stream)
    }

    /// Sorts the rows by their labels. `samples` reads the columns that it `needs`.
    fn sort(
        &self,
        options: SelectOptions,
        needs: impl Fn(&str) -> bool + Sync,
        samples: impl Fn(&RecordBatch) -> Result<Samples> + Sync,
        job: &Job,
    ) -> Result<Merge> {
        let (sorter, matched) = (RunSorter::new(HELD_BYTES), AtomicU64::new(0));
        let is_label = |name: &str| {
            let holds = |label: &String| LabelName::new(label).is_held_by(name);
            self.columns.holds_labels(name) && !options.without.iter().any(holds)
        };
        let wanted = |_: &_, ColumnSummary { name, .. }: &_| {
            is_label(name) || !options.labels_only && needs(name)
        };
        let add = |table: &Table| {
            let rows = table.num_rows() as u64;
            let matched = rows + matched.fetch_add(rows, Relaxed);
            if let Some(most) = options.max_samples.filter(|most| matched > *most) {
                return Err(Error::Limit(format!(
                    "the query matches more than {most} samples; select fewer series or a shorter \
                     time"
                )));
            }
            let samples = (!options.labels_only)
                .then(|| {
                    table
                        .batches
                        .iter()
                        .map(&samples)
                        .collect::<Result<Vec<_>>>()
                })
                .transpose()?;
            let run = run_of(table, &positions(table, is_label), samples.as_deref(), job)?;
            sorter.add(run, job)
        };
        self.for_pieces(wanted, add, job)?;
        sorter.merge()
    }

    /// Fails if rows of one series and time differ in a column that may be a forgotten tag.
    fn check_tags(&self, job: &Job) -> Result<()> {
        let Some(time) = &self.columns.time else {
            return Ok(());
        };
        // With a hash of the compared columns in place of each value, a difference is a conflict.
        let difference = |compared: &[&str]| {
            let hashed = |batch: &RecordBatch| {
                let (mut hashes, schema) = (vec![0; batch.num_rows()], batch.schema());
                for (at, field) in compared
                    .iter()
                    .filter_map(|name| schema.fields().find(name))
                {
                    digest::add_column(field, batch.column(at), &mut hashes)?;
                }
                let mut samples = Samples::of(batch, &time.name)?;
                let mut nulls = samples.values.nulls().cloned();
                if let Some(histograms) = samples.histograms.take() {
                    let is_sample = |(row, has_value): (_, bool)| has_value || histograms.has(row);
                    nulls = nulls.map(|own| own.iter().enumerate().map(is_sample).collect());
                }
                samples.values = Float64Array::new(Buffer::from_vec(hashes).into(), nulls);
                Ok(samples)
            };
            let needs = |name: &str| Samples::needs(name, &time.name) || compared.contains(&name);
            let mut merge = self.sort(SelectOptions::default(), needs, hashed, job)?;
            while let Some((key, _, ties)) = next_series(&mut merge)? {
                job.check()?;
                if let Some((tick, _)) = ties.iter().find(|tie| tie.1) {
                    return Ok(Some((LabelKeyReader::default().read(&key), *tick)));
                }
            }
            Ok::<_, Error>(None)
        };
        let others = self.columns.columns.iter().filter(|column| {
            let name = column.name();
            name != time.name && !self.columns.holds_labels(name) && may_tell_series_apart(column)
        });
        let others: Vec<_> = others.map(Column::name).collect();
        if others.is_empty() || difference(&others)?.is_none() {
            return Ok(());
        }
        for name in others {
            if let Some((labels, tick)) = difference(&[name])? {
                return Err(Error::Data(format!(
                    "{} has several rows at {} that differ in \"{name}\", which is not a tag; if \
                     that column tells series apart, create the index with it in tags=, as a \
                     string, a number or a boolean",
                    labels_text(&labels),
                    time_text(time.unit.to_nanos(tick)),
                )));
            }
        }
        Ok(())
    }
}

/// Whether rows that differ in a column which holds no label may be two series. What describes a
/// sample, such as its type, its exemplar or a second time, makes no other series of it.
fn may_tell_series_apart(column: &Column) -> bool {
    !names::is_reserved(column.name())
        && !is_histogram_field(&column.field)
        && !column.field.data_type().is_temporal()
}
