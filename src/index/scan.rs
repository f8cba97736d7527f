//! Streaming an index's rows under its one schema.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::Serialize;

use super::{Column, Columns, Index};
use crate::core::job::{in_turn, threads};
use crate::model::{LabelHomes, LabelName, fit, is_label_map, no_such_column};
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Scan, Skip};
use crate::split::{SplitMetadata, decoded_bytes};
use crate::{Error, Job, MemoryCount, Result};

/// How many decoded bytes are read ahead of the consumer, in parallel.
const READ_AHEAD_BYTES: u64 = 128 << 20;
/// A row group that would decode to more than this is read batch by batch, on one thread.
const MAX_GROUP_BYTES: u64 = 256 << 20;
const BATCH_BYTES: u64 = 16 << 20;
/// A split that decodes to at most this much is read by the thread that opens it.
const SMALL_SPLIT_BYTES: u64 = 8 << 20;
/// Handing on a batch of so few rows takes longer than copying them.
const TINY_BATCH_ROWS: usize = 256;
/// How many splits the first round takes at most, and any later one. Threads wait at the end of each.
const ROUND_SPLITS: RangeInclusive<usize> = 32..=256;
/// Other splits are opened ahead until they are this many, or have this many rows.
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

/// A split that a round has come to.
enum Reached {
    Read(Vec<RecordBatch>),
    Open(OpenSplit),
}

/// The splits of a round by their order, and what they hold together.
#[derive(Default)]
struct Round {
    reached: BTreeMap<usize, Reached>,
    read_bytes: usize,
    /// With those that a thread has in hand.
    open_splits: usize,
    open_rows: u64,
}

impl Round {
    /// Counts one more split as open, if there is room for it.
    fn admits(&mut self) -> bool {
        let has_room = self.read_bytes as u64 <= READ_AHEAD_BYTES / 2
            && self.open_splits < MAX_OPEN_SPLITS
            && self.open_rows < OPEN_AHEAD_ROWS;
        self.open_splits += usize::from(has_room);
        has_room
    }

    fn add(&mut self, number: usize, reached: Reached) {
        match &reached {
            Reached::Read(batches) => {
                let bytes = batches
                    .iter()
                    .map(|batch| MemoryCount::default().add(batch));
                self.read_bytes += bytes.sum::<usize>();
                self.open_splits -= 1;
            }
            Reached::Open(split) => self.open_rows += split.file.num_rows(),
        }
        self.reached.insert(number, reached);
    }
}

/// The rows of one snapshot, split by split.
pub struct IndexScan {
    index: Index,
    query: Query,
    projection: ScanColumns,
    unopened: VecDeque<Arc<SplitMetadata>>,
    /// The most splits that the next round takes.
    round_splits: usize,
    reached: VecDeque<Reached>,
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
        } else if let Some(Reached::Read(_)) = self.reached.front() {
            self.hand_on_read()?;
        } else if !self.reached.is_empty() {
            self.read_groups()?;
        } else if !self.unopened.is_empty() {
            self.reach_splits()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Makes the rows of the next splits ready, as far as they are read. Tiny batches are joined.
    fn hand_on_read(&mut self) -> Result<()> {
        let mut read = Vec::new();
        while let Some(Reached::Read(batches)) =
            (self.reached).pop_front_if(|next| matches!(next, Reached::Read(_)))
        {
            read.extend(batches);
        }
        let is_tiny = |batch: &RecordBatch| batch.num_rows() <= TINY_BATCH_ROWS;
        for alike in read.chunk_by(|a, b| is_tiny(a) && is_tiny(b)) {
            self.ready.push_back(match alike {
                [only] => only.clone(),
                _ => concat_batches(&self.projection.schema, alike)?,
            });
        }
        Ok(())
    }

    /// Opens the next splits, and reads the small ones among them.
    fn reach_splits(&mut self) -> Result<()> {
        let (index, query, projection, job) =
            (&self.index, &self.query, &self.projection, &self.job);
        // Sharing one split among threads costs more than it gains where each has several to read.
        let is_plenty = self.unopened.len() >= 4 * threads();
        let round = Mutex::new(Round::default());
        let reach = |(number, split): (usize, Arc<SplitMetadata>)| {
            let open = projection.measure(index.open_for_query(&split, job)?);
            let bytes = (open.group_bytes.iter().copied()).fold(0, u64::saturating_add);
            let reached = if is_plenty && bytes <= SMALL_SPLIT_BYTES {
                let batches = open.file.scan(query, &open.options, job)?;
                let batches = batches.map(|batch| projection.apply(&batch?));
                Reached::Read(batches.collect::<Result<_>>()?)
            } else {
                Reached::Open(open)
            };
            round.lock().add(number, reached);
            Ok(())
        };
        let splits = std::iter::from_fn(|| self.unopened.pop_front_if(|_| round.lock().admits()));
        let splits = splits.take(self.round_splits).enumerate();
        job.parallel(|| in_turn(splits, MAX_OPEN_SPLITS, reach))?;
        self.reached = round.into_inner().reached.into_values().collect();
        self.round_splits = (2 * self.round_splits).min(*ROUND_SPLITS.end());
        Ok(())
    }

    /// Decodes as many of the next row groups as fit, and at least begins the first.
    fn read_groups(&mut self) -> Result<()> {
        let (query, projection, job) = (&self.query, &self.projection, &self.job);
        let (mut reads, mut bytes) = (Vec::new(), 0_u64);
        while let Some(Reached::Open(split)) = self.reached.front_mut() {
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
            self.reached.pop_front();
        }
        let read = |(file, options): (ParquetFile, ReadOptions)| -> Result<Vec<RecordBatch>> {
            let batches = file.read(query, &options, job)?.0.batches;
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
                    self.reached.clear();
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
            round_splits: *ROUND_SPLITS.start(),
            reached: VecDeque::new(),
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
