//! The rows that a study writes, and how they relate to its input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};

use arrow::compute::{cast, filter_record_batch, take};
use arrow::datatypes::{Schema, SchemaRef};

use super::Study;
use super::cut::{Cut, Mark};
use super::spool::Spool;
use crate::model::{is_sketch, names, time, timeseries_ids};
use crate::{Error, Job, Result, Table};

/// Slices of time in a sample that estimates sizes: enough to follow a day's changes in load.
const ESTIMATE_SLICES: usize = 4;
/// Slices in the search's sample, which is small and needs long series more than variety.
const SEARCH_SLICES: usize = 2;
/// What thinning or sorting needs for a row, beside the row.
const WORK_BYTES_PER_ROW: usize = 32;
const SPOOLED_SAMPLE_SHRINK: usize = 4;
/// Blocks of consecutive rows in a full sample.
const BLOCKS: usize = 16;

/// Some or all of the input's rows, in their order of arrival.
#[derive(Clone)]
pub(super) struct Sample {
    pub table: Table,
    /// The rows of the input.
    pub total_rows: u64,
    pub cut: Cut,
}

impl Sample {
    pub fn whole(table: Table) -> Self {
        Self {
            total_rows: table.num_rows() as u64,
            table,
            cut: Cut::default(),
        }
    }

    /// Reads `batches`, thinning what it holds whenever that passes the study's limits. Unless the
    /// study asks for estimates, every row then also goes to a spool.
    pub fn collect(
        study: &Study,
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        job: &Job,
    ) -> Result<(Self, Option<Spool>)> {
        // The other half is for sorting and encoding.
        let (max_rows, mut max_bytes) =
            (study.max_rows.unwrap_or(usize::MAX), study.memory_limit / 2);
        let mut thinner = Thinner::new(study, &schema, job)?;
        let mut spool: Option<Spool> = None;
        let (mut total_rows, mut rows, mut bytes) = (0, 0, 0);
        for batch in batches {
            let batch = batch?;
            let row_bytes = batch_bytes(&batch) / batch.num_rows().max(1) + WORK_BYTES_PER_ROW;
            let block_rows = (max_rows.min(max_bytes / row_bytes) / BLOCKS).max(1);
            for start in (0..batch.num_rows()).step_by(block_rows) {
                job.check()?;
                let piece = batch.slice(start, block_rows.min(batch.num_rows() - start));
                total_rows += piece.num_rows() as u64;
                if let Some(spool) = &mut spool {
                    spool.push(&piece)?;
                    if !study.schemas.is_empty() {
                        continue;
                    }
                }
                if let Some(kept) = thinner.push(piece, block_rows)? {
                    rows += kept.num_rows();
                    bytes += kept.num_rows() * row_bytes;
                }
                if rows <= max_rows && bytes <= max_bytes {
                    continue;
                }
                if spool.is_none() && study.max_rows.is_none() {
                    let spool = spool.insert(Spool::new(&schema)?);
                    thinner
                        .held
                        .iter()
                        .try_for_each(|(batch, _)| spool.push(batch))?;
                    // From here on, only a search needs the sample.
                    max_bytes /= SPOOLED_SAMPLE_SHRINK;
                    if !study.schemas.is_empty() {
                        thinner.held.clear();
                        continue;
                    }
                }
                thinner.thin(
                    rows.min(max_bytes / (bytes / rows)) * 3 / 4,
                    ESTIMATE_SLICES,
                )?;
                let left: usize = thinner.held.iter().map(|(b, _)| b.num_rows()).sum();
                (rows, bytes) = (left, bytes / rows * left);
            }
            job.progress("reading", "rows", total_rows, None);
        }
        spool.as_mut().map(Spool::finish).transpose()?;
        Ok((thinner.finish(schema, total_rows), spool))
    }

    /// A sample of this sample, of at most about `rows` rows.
    pub fn for_search(&self, study: &Study, rows: usize, job: &Job) -> Result<Self> {
        let mut thinner = Thinner::new(study, &self.table.schema, job)?;
        let block_rows = (rows / 4).max(1);
        for batch in &self.table.batches {
            for start in (0..batch.num_rows()).step_by(block_rows) {
                let length = block_rows.min(batch.num_rows() - start);
                thinner.push(batch.slice(start, length), block_rows)?;
            }
        }
        thinner.cut = self.cut;
        thinner.thin(rows, SEARCH_SLICES)?;
        Ok(thinner.finish(self.table.schema.clone(), self.total_rows))
    }

    /// The share of the input's rows that it has.
    pub fn share(&self) -> f64 {
        match self.cut == Cut::default() {
            true => 1.0,
            false => self.table.num_rows() as f64 / self.total_rows as f64,
        }
    }

    pub fn method(&self) -> Option<&'static str> {
        match (self.cut.cuts_series(), self.cut.cuts_time()) {
            (false, false) => None,
            (true, false) => Some("whole series"),
            (false, true) => Some("time slices"),
            (true, true) => Some("time slices of some series"),
        }
    }
}

/// Whether a table's rows are points of series, rather than events.
pub(super) fn has_series(table: &Schema) -> bool {
    let has = |name| table.fields().find(name).is_some();
    has(names::VALUE) || has(names::METRIC_NAME) || is_sketch(table)
}

/// The memory that a batch's own rows take, whatever buffers it shares with others.
pub(super) fn batch_bytes(batch: &RecordBatch) -> usize {
    let own = |array: &dyn Array| array.to_data().get_slice_memory_size().unwrap_or(0);
    let bytes =
        |column: &ArrayRef| match (column.as_any_dictionary_opt(), column.as_string_view_opt()) {
            (Some(codes), _) => {
                let entries = codes.values().len().max(1);
                own(codes.keys()) + own(codes.values()) / entries * entries.min(column.len())
            }
            (_, Some(views)) => views.len() * 16 + views.total_buffer_bytes_used(),
            _ => own(column),
        };
    batch.columns().iter().map(bytes).sum()
}

/// Holds the rows that a [`Cut`] keeps.
struct Thinner<'a> {
    study: &'a Study,
    job: &'a Job,
    time_column: Option<usize>,
    cut: Cut,
    /// Each batch with the number of its block.
    held: Vec<(RecordBatch, u32)>,
    block: u32,
    rows_in_block: usize,
}

impl<'a> Thinner<'a> {
    fn new(study: &'a Study, schema: &Schema, job: &'a Job) -> Result<Self> {
        let time_column = time::find_column(schema, study.time_column.as_deref())?;
        Ok(Self {
            study,
            job,
            time_column: time_column.filter(|&at| time::has_ticks(schema.field(at).data_type())),
            cut: Cut::default(),
            held: Vec::new(),
            block: 0,
            rows_in_block: 0,
        })
    }

    /// Returns what it keeps of `batch`.
    fn push(&mut self, batch: RecordBatch, block_rows: usize) -> Result<Option<&RecordBatch>> {
        if self.rows_in_block >= block_rows {
            (self.block, self.rows_in_block) = (self.block + 1, 0);
        }
        self.rows_in_block += batch.num_rows();
        let mut kept = vec![(batch, self.block)];
        if self.cut != Cut::default() {
            kept = self.apply(&kept, &self.marks(&kept, self.cut.cuts_series())?)?;
        }
        let before = self.held.len();
        self.held.extend(kept);
        Ok(self.held.get(before).map(|(batch, _)| batch))
    }

    fn thin(&mut self, rows: usize, slices: usize) -> Result<()> {
        let marks = self.marks(&self.held, true)?;
        self.cut.tighten(marks.clone(), rows, slices);
        self.held = self.apply(&self.held, &marks)?;
        Ok(())
    }

    fn marks(&self, batches: &[(RecordBatch, u32)], with_series: bool) -> Result<Vec<Mark>> {
        let mut marks = Vec::new();
        for (batch, block) in batches {
            let mark = |time| Mark {
                time,
                series: 0,
                block: *block,
            };
            match self.time_column {
                Some(at) => {
                    let times = time::ticks(batch.column(at))?;
                    marks.extend(times.iter().map(|time| mark(time.unwrap_or(0))));
                }
                None => marks.resize(marks.len() + batch.num_rows(), mark(0)),
            }
        }
        if let Some((first, _)) = batches.first()
            && with_series
            && has_series(first.schema_ref())
        {
            let batches = batches.iter().map(|(batch, _)| batch.clone());
            let table = Table::new(first.schema(), batches.collect());
            let (time_column, tags) = (&self.study.time_column, &self.study.tags);
            match timeseries_ids(&table, time_column.as_deref(), tags.as_deref(), self.job) {
                Ok(ids) => (marks.iter_mut().zip(ids.values()))
                    .for_each(|(mark, id)| mark.series = *id as u32),
                // Rows that cannot have ids can still be studied, and sampled by time.
                Err(Error::Data(_)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(marks)
    }

    fn apply(
        &self,
        batches: &[(RecordBatch, u32)],
        mut marks: &[Mark],
    ) -> Result<Vec<(RecordBatch, u32)>> {
        let mut kept = Vec::new();
        for (batch, block) in batches {
            self.job.check()?;
            let (own, rest) = marks.split_at(batch.num_rows());
            marks = rest;
            let keeps = own.iter().map(|mark| self.cut.keeps(mark)).collect();
            let batch = filter_record_batch(batch, &BooleanArray::new(keeps, None))?;
            if batch.num_rows() > 0 {
                let columns = batch.columns().iter().map(release).collect::<Result<_>>()?;
                kept.push((RecordBatch::try_new(batch.schema(), columns)?, *block));
            }
        }
        Ok(kept)
    }

    fn finish(self, schema: SchemaRef, total_rows: u64) -> Sample {
        let batches = self.held.into_iter().map(|(batch, _)| batch).collect();
        Sample {
            table: Table::new(schema, batches),
            total_rows,
            cut: self.cut,
        }
    }
}

/// Lets go of what only dropped rows need. A batch that came from Python is freed as a whole, so
/// even a small dictionary must not be shared with it.
fn release(column: &ArrayRef) -> Result<ArrayRef> {
    if let Some(views) = column.as_string_view_opt() {
        return Ok(Arc::new(views.gc()));
    }
    let Some(dictionary) = column.as_any_dictionary_opt() else {
        return Ok(column.clone());
    };
    let values = dictionary.values();
    if values.len() > column.len() {
        return Ok(cast(
            &cast(column, values.data_type())?,
            column.data_type(),
        )?);
    }
    let each = UInt32Array::from_iter_values(0..values.len() as u32);
    Ok(dictionary.with_values(release(&take(values, &each, None)?)?))
}
