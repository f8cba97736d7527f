//! Streaming an index's rows under its one schema.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;
use serde::Serialize;

use super::{Column, Columns, Index};
use crate::model::{LabelHomes, LabelName, fit, is_label_map, no_such_column};
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Scan, Skip};
use crate::split::{SplitMetadata, decoded_bytes};
use crate::{Error, Job, Result};

/// How many decoded bytes are read ahead of the consumer, in parallel.
const READ_AHEAD_BYTES: u64 = 128 << 20;
/// A row group that would decode to more than this is read batch by batch, on one thread.
const MAX_GROUP_BYTES: u64 = 256 << 20;
const BATCH_BYTES: u64 = 16 << 20;
/// Splits are opened ahead until they are this many, or have this many rows.
const MAX_OPEN_SPLITS: usize = 32;
const OPEN_AHEAD_ROWS: u64 = 2 << 20;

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
pub(super) struct ScanColumns {
    columns: Vec<Column>,
    schema: SchemaRef,
}

impl ScanColumns {
    pub(super) fn new(all: &Columns, names: Option<&[String]>) -> Result<Self> {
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

    pub(super) fn options(&self, file: &ParquetFile) -> ReadOptions {
        let needs_maps = self.columns.iter().any(|column| column.also_in_maps);
        let schema = file.schema();
        let wanted = schema.fields().iter().filter(|field| {
            self.schema.fields().find(field.name()).is_some() || (needs_maps && is_label_map(field))
        });
        ReadOptions {
            columns: Some(wanted.map(|field| field.name().clone()).collect()),
            ..ReadOptions::default()
        }
    }

    /// Notes how much memory each row group's result takes, with nulls for the missing columns.
    fn measure(&self, file: ParquetFile) -> OpenSplit {
        const NULL_BYTES: u64 = 4;
        let options = self.options(&file);
        let read: HashSet<&str> = options.columns.iter().flatten().map(|c| &**c).collect();
        let missing = self.columns.len().saturating_sub(read.len()) as u64;
        let group_bytes = file.parquet().row_groups().iter().map(|group| {
            let nulls = (missing * NULL_BYTES).saturating_mul(group.num_rows().cast_unsigned());
            decoded_bytes(group, |name| read.contains(name)).saturating_add(nulls)
        });
        OpenSplit {
            group_bytes: group_bytes.collect(),
            next_group: 0,
            options,
            file,
        }
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (schema, mut arrays, rows) = fit(batch, &self.schema)?.into_parts();
        for (column, array) in self.columns.iter().zip(&mut arrays) {
            if column.also_in_maps {
                let values = LabelHomes::values(LabelName::of_column(column.name()), true, batch)?;
                *array = cast(&values, column.field.data_type())?;
            }
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &rows)?)
    }
}

/// A split whose row groups are yet to be read, from `next_group` on.
struct OpenSplit {
    file: ParquetFile,
    options: ReadOptions,
    group_bytes: Vec<u64>,
    next_group: usize,
}

/// The rows of one snapshot, split by split.
pub struct IndexScan {
    index: Index,
    query: Query,
    projection: ScanColumns,
    unopened: VecDeque<Arc<SplitMetadata>>,
    open: VecDeque<OpenSplit>,
    /// A row group that is too large to decode at once.
    large_group: Option<Box<Scan>>,
    ready: VecDeque<RecordBatch>,
    job: Job,
}

impl IndexScan {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.projection.schema.clone()
    }

    /// Takes one step towards more rows. False at the end.
    fn advance(&mut self) -> Result<bool> {
        self.job.check()?;
        if let Some(mut scan) = self.large_group.take() {
            if let Some(batch) = scan.next() {
                self.ready.push_back(self.projection.apply(&batch?)?);
                self.large_group = Some(scan);
            }
        } else if !self.open.is_empty() {
            self.read_groups()?;
        } else if !self.unopened.is_empty() {
            self.open_splits()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn open_splits(&mut self) -> Result<()> {
        let (mut splits, mut rows) = (Vec::new(), 0);
        while splits.len() < MAX_OPEN_SPLITS
            && rows < OPEN_AHEAD_ROWS
            && let Some(split) = self.unopened.pop_front()
        {
            rows += split.num_rows;
            splits.push(split);
        }
        let (index, projection, job) = (&self.index, &self.projection, &self.job);
        let open = |split: &Arc<_>| Ok(projection.measure(index.open_for_query(split, job)?));
        self.open = job.parallel(|| splits.par_iter().map(open).collect())?;
        Ok(())
    }

    /// Decodes as many of the next row groups as fit, and at least begins the first.
    fn read_groups(&mut self) -> Result<()> {
        let (query, projection, job) = (&self.query, &self.projection, &self.job);
        let (mut reads, mut bytes) = (Vec::new(), 0_u64);
        while let Some(split) = self.open.front_mut() {
            let first = split.next_group;
            for group_bytes in &split.group_bytes[first..] {
                let more = bytes.saturating_add(*group_bytes);
                if bytes > 0 && more > READ_AHEAD_BYTES {
                    break;
                }
                (bytes, split.next_group) = (more, split.next_group + 1);
            }
            if split.next_group > first {
                let mut options = split.options.clone();
                options.row_groups = Some(first..split.next_group);
                if bytes > MAX_GROUP_BYTES {
                    let rows = split.file.parquet().row_group(first).num_rows() as usize;
                    options.batch_rows = Some(rows / bytes.div_ceil(BATCH_BYTES) as usize);
                    self.large_group = Some(Box::new(split.file.scan(query, &options, job)?));
                } else {
                    reads.push((split.file.clone(), options));
                }
            }
            if split.next_group < split.group_bytes.len() {
                break;
            }
            self.open.pop_front();
        }
        // Sharing one split among threads costs more than it gains where each has several to read.
        let is_plenty = reads.len() >= 4 * crate::core::job::threads();
        let read = |(file, options): (ParquetFile, ReadOptions)| -> Result<Vec<RecordBatch>> {
            let batches = match is_plenty {
                true => file.scan(query, &options, job)?.collect::<Result<_>>()?,
                false => file.read(query, &options, job)?.0.batches,
            };
            batches
                .iter()
                .map(|batch| projection.apply(batch))
                .collect()
        };
        let batches: Vec<_> = job.parallel(|| reads.into_par_iter().map(read).collect())?;
        self.ready.extend(batches.into_iter().flatten());
        Ok(())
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
                    self.unopened.clear();
                    self.open.clear();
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
            query: snapshot.query,
            projection: ScanColumns::new(&snapshot.state.columns, columns)?,
            unopened: snapshot.splits.into(),
            open: VecDeque::new(),
            large_group: None,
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
        let query = &snapshot.state.columns.bind(query, job)?;
        let projection = ScanColumns::new(&snapshot.state.columns, columns)?;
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
                    let file = self.open_for_query(split, job)?;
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
