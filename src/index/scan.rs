//! Streaming an index's rows under its one schema.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;
use serde::Serialize;

use super::keys::is_attribute_map;
use super::snapshot::check_query;
use super::{Column, Columns, Index};
use crate::schema::no_such_column;
use crate::series::label_of_column;
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Scan, Skip, labels};
use crate::{Error, Job, Result};

/// How many values are decoded ahead of the consumer, in parallel.
const READ_AHEAD_VALUES: u64 = 8 << 20;
const READ_AHEAD_SPLITS: usize = 64;

/// What a query skips at each level.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// Splits that the metastore ruled out by their time range.
    pub skipped_by_time: u64,
    /// Of the rest, by a minimum, maximum or null count.
    pub skipped_by_bounds: u64,
    /// Of the rest, by a regex.
    pub skipped_by_regex: u64,
    /// The counts over all live splits.
    #[serde(flatten)]
    pub stats: ReadStats,
}

/// The columns that a query returns.
struct Projection {
    columns: Vec<Column>,
    schema: SchemaRef,
}

impl Projection {
    fn new(all: &Columns, names: Option<&[String]>) -> Result<Self> {
        let find = |name: &String| {
            let missing = || no_such_column("columns", name, &all.schema());
            all.get(name).cloned().ok_or_else(missing)
        };
        let columns: Vec<_> = match names {
            None => all.columns.clone(),
            // An index without rows has no columns to check the names against.
            Some(names) if all.columns.is_empty() => {
                let unknown = |name| {
                    arrow::datatypes::Field::new(name, arrow::datatypes::DataType::Null, true)
                };
                names
                    .iter()
                    .map(|name| Column::new(&unknown(name), false))
                    .collect()
            }
            Some(names) => names.iter().map(find).collect::<Result<_>>()?,
        };
        let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
        Ok(Self {
            columns,
            schema: Arc::new(Schema::new(fields)),
        })
    }

    fn options(&self, file: &ParquetFile) -> ReadOptions {
        let needs_maps = self.columns.iter().any(|column| column.also_in_maps);
        let schema = file.schema();
        let wanted = schema.fields().iter().filter(|field| {
            self.schema.fields().find(field.name()).is_some()
                || (needs_maps && is_attribute_map(field))
        });
        ReadOptions {
            columns: Some(wanted.map(|field| field.name().clone()).collect()),
            ..ReadOptions::default()
        }
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self.columns.iter().map(|column| {
            let data_type = column.field.data_type();
            Ok(match batch.column_by_name(column.name()) {
                _ if column.also_in_maps => cast(
                    &labels::label_values(batch, label_of_column(column.name()))?,
                    data_type,
                )?,
                Some(array) if array.data_type() == data_type => array.clone(),
                Some(array) => cast(array, data_type)?,
                None => new_null_array(data_type, batch.num_rows()),
            })
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays.collect::<Result<_>>()?,
            &rows,
        )?)
    }
}

/// A split that is too large to decode at once.
enum Large {
    /// The row groups from this one on.
    Groups(ParquetFile, usize),
    /// Its row groups are too large as well.
    Batches(Box<Scan>),
}

/// The rows of one snapshot, split by split.
pub struct IndexScan {
    index: Index,
    query: Query,
    projection: Projection,
    splits: VecDeque<Arc<SplitMetadata>>,
    large: Option<Large>,
    ready: VecDeque<RecordBatch>,
    job: Job,
}

impl IndexScan {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.projection.schema.clone()
    }

    fn read_ahead_rows(&self) -> u64 {
        READ_AHEAD_VALUES / self.projection.columns.len().max(4) as u64
    }

    fn read(&self, file: &ParquetFile, options: &ReadOptions) -> Result<Vec<RecordBatch>> {
        let (table, _) = file.read(&self.query, options, &self.job)?;
        table
            .batches
            .iter()
            .map(|batch| self.projection.apply(batch))
            .collect()
    }

    /// Decodes some more rows, perhaps none. False at the end.
    fn advance(&mut self) -> Result<bool> {
        self.job.check()?;
        match self.large.take() {
            Some(Large::Batches(mut scan)) => {
                if let Some(batch) = scan.next() {
                    self.ready.push_back(self.projection.apply(&batch?)?);
                    self.large = Some(Large::Batches(scan));
                }
            }
            Some(Large::Groups(file, group)) if group < file.parquet().num_row_groups() => {
                let options = ReadOptions {
                    row_groups: Some(group..group + 1),
                    ..self.projection.options(&file)
                };
                self.ready.extend(self.read(&file, &options)?);
                self.large = Some(Large::Groups(file, group + 1));
            }
            _ => return self.take_splits(),
        }
        Ok(true)
    }

    fn take_splits(&mut self) -> Result<bool> {
        let mut rows = 0;
        let small = self
            .splits
            .iter()
            .take(READ_AHEAD_SPLITS)
            .take_while(|split| {
                rows += split.num_rows;
                rows <= self.read_ahead_rows()
            });
        let small: Vec<_> = small.collect();
        if small.is_empty() {
            let Some(split) = self.splits.pop_front() else {
                return Ok(false);
            };
            let file = self.index.open_split(&split, &self.job)?;
            let groups = file.parquet().row_groups().iter();
            let largest = groups.map(|group| group.num_rows().cast_unsigned()).max();
            self.large = Some(match largest.unwrap_or(0) <= 4 * self.read_ahead_rows() {
                true => Large::Groups(file, 0),
                false => Large::Batches(Box::new(file.scan(
                    &self.query,
                    &self.projection.options(&file),
                    &self.job,
                )?)),
            });
            return Ok(true);
        }
        let (index, query, projection, job) =
            (&self.index, &self.query, &self.projection, &self.job);
        let read = |split: &&Arc<SplitMetadata>| -> Result<Vec<RecordBatch>> {
            let file = index.open_split(split, job)?;
            let (table, _) = file.read(query, &projection.options(&file), job)?;
            table
                .batches
                .iter()
                .map(|batch| projection.apply(batch))
                .collect()
        };
        let batches: Vec<_> = job.parallel(|| small.par_iter().map(read).collect())?;
        self.splits.drain(..batches.len());
        self.ready.extend(batches.into_iter().flatten());
        Ok(true)
    }
}

impl Iterator for IndexScan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    self.splits.clear();
                    return Some(Err(error));
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Index {
    /// Streams the rows that pass, from the splits that are live now.
    pub fn scan(&self, query: &Query, columns: Option<&[String]>, job: &Job) -> Result<IndexScan> {
        if let Some(names) = columns
            && let Some((_, name)) = names
                .iter()
                .enumerate()
                .find(|(at, name)| names[..*at].contains(name))
        {
            return Err(Error::Argument(format!("columns names \"{name}\" twice")));
        }
        let snapshot = self.snapshot(query, job)?;
        Ok(IndexScan {
            index: self.clone(),
            query: query.clone(),
            projection: Projection::new(&snapshot.state.columns, columns)?,
            splits: snapshot.splits.into(),
            large: None,
            ready: VecDeque::new(),
            job: job.clone(),
        })
    }

    /// What [`Index::scan`] would skip and read.
    pub fn explain(
        &self,
        query: &Query,
        columns: Option<&[String]>,
        job: &Job,
    ) -> Result<Explanation> {
        let snapshot = self.snapshot(&Query::default(), job)?;
        check_query(query, &snapshot.state, job)?;
        let projection = Projection::new(&snapshot.state.columns, columns)?;
        let measure = |split: &Arc<SplitMetadata>| {
            job.check()?;
            let skip = query.skips(split);
            let stats = match skip {
                Some(_) => ReadStats {
                    splits: 1,
                    splits_skipped: 1,
                    rows: split.num_rows,
                    size_bytes: split.size_bytes,
                    ..ReadStats::default()
                },
                None => {
                    let file = self.open_split(split, job)?;
                    file.measure(query, &projection.options(&file), job)?
                }
            };
            Ok((skip, stats))
        };
        let measured: Vec<_> =
            job.parallel(|| snapshot.splits.par_iter().map(measure).collect())?;
        let mut explanation = Explanation::default();
        for (skip, stats) in measured {
            explanation.stats += stats;
            match skip {
                Some(Skip::Time) => explanation.skipped_by_time += 1,
                Some(Skip::Bounds) => explanation.skipped_by_bounds += 1,
                Some(Skip::Regex) => explanation.skipped_by_regex += 1,
                None => {}
            }
        }
        Ok(explanation)
    }
}
