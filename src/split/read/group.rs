//! Finding the rows of one row group that pass, and decoding them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::RowGroupMetaData;

use super::chunk::{ChosenRows, ChunkFetcher, true_cause};
use super::condition::{Condition, held_ticks};
use super::decoder::Decoder;
use super::file::ParquetFile;
use super::plan::ReadPlan;
use super::projection::{Method, Projection};
use super::rows::{RowRanges, wrong_row_count};
use super::statistics::ColumnStatistics;
use super::stats::ReadStats;
use super::summary::{Bounds, Summary};
use super::{coded, int96, page_index};
use crate::core::job::catch_decoder_panic;
use crate::core::types;
use crate::model::selector::Op;
use crate::model::selector::Verdict;
use crate::{Job, Result};

const BATCH_ROWS: usize = 65_536;
const BATCH_BYTES: u64 = 64 << 20;
/// The most times that are kept from their test for the result.
const KEPT_TIMES: usize = 1 << 21;
/// How much of a remote row group is requested at once, ahead of the decoder.
const PREFETCH_BYTES: u64 = 16 << 20;

/// A row group, narrowed to the rows that pass.
pub(super) struct GroupRead {
    file: ParquetFile,
    index: usize,
    rows: usize,
    /// By leaf.
    chunks: BTreeMap<usize, Arc<ChunkFetcher>>,
    selection: RowRanges,
    /// The time column and its passing rows, where testing them has decoded just those.
    times: Option<(usize, ArrayRef)>,
    batch_rows: usize,
    is_parallel: bool,
    stats: ReadStats,
}

type JudgedPage = (Range<usize>, Verdict);

/// A condition that the row group's statistics left open.
struct OpenCondition<'a> {
    condition: &'a Condition,
    statistics: Option<ColumnStatistics>,
    columns: Vec<usize>,
}

impl GroupRead {
    /// With `count_pages`, offset indexes are read even where no page can be skipped.
    pub fn select(plan: &ReadPlan, index: usize, count_pages: bool, job: &Job) -> Result<Self> {
        job.check()?;
        let rows = plan.file.parquet().row_group(index).num_rows() as usize;
        let mut group = Self {
            file: plan.file.clone(),
            index,
            rows,
            chunks: BTreeMap::new(),
            selection: RowRanges::default(),
            times: None,
            batch_rows: BATCH_ROWS,
            is_parallel: plan.is_parallel,
            stats: ReadStats {
                row_groups: 1,
                ..ReadStats::default()
            },
        };
        match group.open_conditions(plan)? {
            Some(open) => group.narrow(plan, &open, count_pages, job)?,
            None => group.stats.row_groups_skipped = 1,
        }
        group.stats.rows_returned = group.selected_rows() as u64;
        Ok(group)
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.file.parquet().row_group(self.index)
    }

    pub fn selected_rows(&self) -> usize {
        self.selection.count()
    }

    pub fn selection(&self) -> &RowRanges {
        &self.selection
    }

    pub fn stats(&self) -> ReadStats {
        let mut stats = self.stats;
        self.chunks
            .values()
            .for_each(|chunk| stats += chunk.stats());
        stats
    }

    /// `None` if some condition rules out every row.
    fn open_conditions<'a>(
        &mut self,
        plan: &'a ReadPlan,
    ) -> Result<Option<Vec<OpenCondition<'a>>>> {
        let mut open = Vec::new();
        for condition in &plan.conditions {
            let statistics = condition.column();
            let statistics = statistics.map(|column| ColumnStatistics::of(&self.file, column));
            let summary = match statistics {
                Some(statistics) => statistics.of_group(self.metadata()),
                None => Summary {
                    bounds: Bounds::Unknown,
                    nulls: Some(self.rows as u64),
                    rows: self.rows as u64,
                },
            };
            let columns = match summary.nulls {
                Some(0) => condition.column().into_iter().collect(),
                _ => condition.columns(),
            };
            match condition.judge(&summary) {
                Verdict::NoRow => return Ok(None),
                Verdict::EveryRow => {}
                Verdict::Unknown => open.push(OpenCondition {
                    condition,
                    statistics,
                    columns,
                }),
            }
        }
        for open in &open {
            if self.misses_bloom_filter(open)? {
                return Ok(None);
            }
        }
        Ok((self.rows > 0).then_some(open))
    }

    fn misses_bloom_filter(&mut self, open: &OpenCondition) -> Result<bool> {
        let (Condition::Label { matcher, .. }, Some(statistics), [_]) =
            (open.condition, open.statistics, &open.columns[..])
        else {
            return Ok(false);
        };
        let chunk = self.metadata().column(statistics.leaf);
        let range = (chunk.bloom_filter_offset().zip(chunk.bloom_filter_length()))
            .filter(|(_, length)| i64::from(*length) < chunk.compressed_size())
            .and_then(|(offset, length)| page_index::range(offset, length));
        let is_text = chunk.column_type() == Physical::BYTE_ARRAY;
        if !is_text || matcher.op() != Op::Equal || matcher.value().is_empty() {
            return Ok(false);
        }
        match self.fetch(vec![range])?.pop().flatten() {
            Some(bytes) => Ok(!catch_decoder_panic(|| {
                Sbbf::from_bytes(&bytes).map(|filter| filter.check(matcher.value().as_bytes()))
            })?),
            None => Ok(false),
        }
    }

    /// Fetches and counts the ranges that are there, in one request.
    fn fetch(&mut self, ranges: Vec<Option<Range<u64>>>) -> Result<Vec<Option<Bytes>>> {
        let present: Vec<_> = ranges.iter().flatten().cloned().collect();
        self.stats.bytes_read += present.iter().map(|r| r.end - r.start).sum::<u64>();
        let mut fetched = self.file.fetch(&present)?.into_iter();
        let each = ranges.into_iter();
        Ok(each
            .map(|range| range.and_then(|_| fetched.next()))
            .collect())
    }

    fn narrow(
        &mut self,
        plan: &ReadPlan,
        open: &[OpenCondition],
        count_pages: bool,
        job: &Job,
    ) -> Result<()> {
        // With no column to decode, nothing else would contradict a false count.
        if plan.columns.is_empty() {
            self.check_row_count()?;
        }
        let tested = open.iter().flat_map(|open| &open.columns);
        let columns: Vec<_> = tested.chain(&plan.columns).copied().collect();
        self.open_chunks(&columns, count_pages || !open.is_empty())?;
        self.batch_rows = self.rows_per_batch(plan.batch_rows);
        self.stats.rows_examined = self.rows as u64;
        self.selection = RowRanges::all(self.rows);
        if open.is_empty() {
            return Ok(());
        }

        let pages = self.judge_pages(open)?;
        let rows = self.rows;
        let rows_where = |pages: &[JudgedPage], wanted: &[Verdict]| {
            let kept = pages.iter().filter(|(_, verdict)| wanted.contains(verdict));
            RowSelection::from_consecutive_ranges(kept.map(|(rows, _)| rows.clone()), rows)
        };
        let mut left =
            RowSelection::from_consecutive_ranges(Some(0..self.rows).into_iter(), self.rows);
        for pages in &pages {
            left = left.intersection(&rows_where(pages, &[Verdict::Unknown, Verdict::EveryRow]));
        }
        let rows_examined = left.row_count() as u64;
        for (open, pages) in open.iter().zip(&pages) {
            let unsure = left.intersection(&rows_where(pages, &[Verdict::Unknown]));
            if !unsure.selects_any() {
                continue;
            }
            let sure = left.intersection(&rows_where(pages, &[Verdict::EveryRow]));
            // The time is tested last, so the times that pass are those of the result.
            let keeps = matches!(open.condition, Condition::Time { column, .. }
                if plan.columns.contains(column) && left.row_count() <= KEPT_TIMES);
            let tested = if keeps { &left } else { &unsure };
            let mut passing = self.test_rows(plan, open, tested, keeps, job)?;
            if tested.skipped_row_count() > 0 {
                passing = tested.and_then(&passing);
            }
            left = match !keeps && sure.selects_any() {
                true => sure.union(&passing),
                false => passing,
            };
        }
        self.stats.rows_examined = rows_examined;
        self.selection = RowRanges::new(left, self.rows);
        Ok(())
    }

    /// Checks the footer's count of rows against the pages of the smallest chunk, a flat one if
    /// there is any.
    fn check_row_count(&mut self) -> Result<()> {
        let smallest = (self.metadata().columns().iter())
            .min_by_key(|chunk| {
                (
                    chunk.column_descr().max_rep_level(),
                    chunk.compressed_size(),
                )
            })
            .ok_or_else(wrong_row_count)?;
        let chunk = Arc::new(ChunkFetcher::new(&self.file, smallest, self.rows, None)?);
        chunk.check_row_count()?;
        self.stats.bytes_read += chunk.stats().bytes_read;
        Ok(())
    }

    fn open_chunks(&mut self, columns: &[usize], with_index: bool) -> Result<()> {
        let mut leaves: Vec<_> = columns.iter().flat_map(|&c| self.file.leaves(c)).collect();
        leaves.sort_unstable();
        leaves.dedup();
        let ranges = leaves.iter().map(|&leaf| {
            let chunk = self.metadata().column(leaf);
            // Other writers have been known to cut a list's pages inside a row.
            let is_safe = chunk.column_descr().max_rep_level() == 0 || self.file.split().is_some();
            page_index::offset_index_range(chunk)
                .filter(|range| with_index && is_safe && page_index::may_list_several(chunk, range))
        });
        let indexes = self.fetch(ranges.collect())?;
        for (leaf, index) in leaves.into_iter().zip(indexes) {
            let chunk =
                ChunkFetcher::new(&self.file, self.metadata().column(leaf), self.rows, index)?;
            let chunk = Arc::new(chunk);
            let column = self.metadata().column(leaf).column_descr_ptr();
            if column.physical_type() == Physical::INT96 {
                chunk.want(&RowRanges::all(self.rows));
                int96::check_range(column, chunk.page_reader(false)?)?;
            }
            self.chunks.insert(leaf, chunk);
        }
        Ok(())
    }

    fn rows_per_batch(&self, most: Option<usize>) -> usize {
        let sizes = self.chunks.keys().map(|&leaf| {
            let chunk = self.metadata().column(leaf);
            let expanded = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(expanded).max(0) as u64
        });
        let row_bytes = sizes.fold(0, u64::saturating_add) / self.rows as u64;
        let fitting = (BATCH_BYTES / row_bytes.max(1)) as usize;
        fitting.min(most.unwrap_or(BATCH_ROWS)).max(1)
    }

    /// For each condition, its verdict on each page of its column.
    fn judge_pages(&mut self, open: &[OpenCondition]) -> Result<Vec<Vec<JudgedPage>>> {
        let pages: Vec<_> = (open.iter())
            .map(|open| {
                let statistics = open.statistics?;
                let rows = self.chunks[&statistics.leaf].page_rows()?;
                (rows.len() > 1).then_some((statistics, rows))
            })
            .collect();
        let ranges = pages.iter().map(|pages| {
            page_index::column_index_range(self.metadata().column(pages.as_ref()?.0.leaf))
        });
        let indexes = self.fetch(ranges.collect())?;
        let mut verdicts = Vec::new();
        for ((open, pages), bytes) in open.iter().zip(pages).zip(indexes) {
            let mut judged = vec![(0..self.rows, Verdict::Unknown)];
            if let Some(((statistics, pages), bytes)) = pages.zip(bytes)
                && let chunk = self.metadata().column(statistics.leaf)
                && let Some(index) = page_index::decode_statistics(chunk, bytes, pages.len())?
            {
                let judge = |(at, rows): (usize, Range<usize>)| {
                    let summary = statistics.of_page(&index, at, rows.len() as u64);
                    (rows, open.condition.judge(&summary))
                };
                judged = pages.into_iter().enumerate().map(judge).collect();
            }
            verdicts.push(judged);
        }
        Ok(verdicts)
    }

    /// Which of `rows` pass, counted among those alone. If it `keeps` times, all that pass are here.
    fn test_rows(
        &mut self,
        plan: &ReadPlan,
        open: &OpenCondition,
        rows: &RowSelection,
        keeps: bool,
        job: &Job,
    ) -> Result<RowSelection> {
        let tested = RowRanges::new(rows.clone(), self.rows);
        self.prefetch(self.want(&open.columns, &tested))?;
        let source = self.source(&open.columns, &tested);
        let projection = Projection::new(&self.file, &plan.tested_fields, open.columns.clone())?;
        if let (Condition::Label { matcher, .. }, Method::Coded(data_type)) =
            (open.condition, &projection.method)
            && types::is_string(data_type)
        {
            let passing = coded::matching(&source, matcher, job);
            return passing.map_err(|error| true_cause(&source.chunks, error));
        }
        if let (Condition::Time { column, ticks }, Method::Coded(data_type)) =
            (open.condition, &projection.method)
            && matches!(data_type, DataType::Int64 | DataType::Timestamp(..))
            && let Some(ticks) = held_ticks(ticks)
        {
            let found = coded::within(&source, ticks, keeps.then_some(data_type), job);
            let (passing, times) = found.map_err(|error| true_cause(&source.chunks, error))?;
            self.times = times.map(|times| (*column, times));
            return Ok(passing);
        }

        let fields = projection
            .columns
            .iter()
            .map(|&at| plan.tested_fields[at].clone());
        let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
        let mut passes = Vec::new();
        for piece in Decoder::new(source, &projection.method, self.batch_rows)? {
            job.check()?;
            let piece = piece?;
            let options = RecordBatchOptions::new().with_row_count(Some(piece.rows));
            let batch = RecordBatch::try_new_with_options(schema.clone(), piece.columns, &options)?;
            passes.push(open.condition.test(&batch)?);
        }
        Ok(RowSelection::from_filters(&passes))
    }

    /// Counts the pages that the result needs from `columns`, and fetches them if that saves
    /// requests.
    pub fn prepare(&self, columns: &[usize], fetch: bool) -> Result<()> {
        if self.selected_rows() == 0 {
            return Ok(());
        }
        let missing = self.want(columns, &self.selection);
        if fetch {
            self.prefetch(missing)
        } else {
            Ok(())
        }
    }

    fn want(&self, columns: &[usize], rows: &RowRanges) -> Vec<(&ChunkFetcher, Range<u64>)> {
        let leaves = columns.iter().flat_map(|&column| self.file.leaves(column));
        let chunks = leaves.map(|leaf| self.chunks[&leaf].as_ref());
        let ranges = chunks.flat_map(|chunk| chunk.want(rows).into_iter().map(move |r| (chunk, r)));
        ranges.collect()
    }

    fn prefetch(&self, mut missing: Vec<(&ChunkFetcher, Range<u64>)>) -> Result<()> {
        if !self.file.is_remote() {
            return Ok(());
        }
        let mut budget = PREFETCH_BYTES;
        missing.retain(|(_, range)| {
            let left = budget.checked_sub(range.end - range.start);
            budget = left.unwrap_or(budget);
            left.is_some()
        });
        let ranges: Vec<_> = missing.iter().map(|(_, range)| range.clone()).collect();
        for ((chunk, range), bytes) in missing.iter().zip(self.file.fetch(&ranges)?) {
            chunk.hold(range.start, bytes);
        }
        Ok(())
    }

    /// Decodes the passing rows.
    pub fn decoder(&self, projection: &Projection) -> Result<Decoder> {
        if let Some((column, times)) = &self.times
            && projection.columns == [*column]
        {
            return Ok(Decoder::ready(times.clone(), self.batch_rows));
        }
        let source = self.source(&projection.columns, &self.selection);
        Decoder::new(source, &projection.method, self.batch_rows)
    }

    fn source<'a>(&'a self, columns: &[usize], rows: &'a RowRanges) -> ChosenRows<'a> {
        let leaves = columns.iter().flat_map(|&column| self.file.leaves(column));
        ChosenRows {
            file: &self.file,
            group: self.metadata(),
            chunks: (leaves.map(|leaf| (leaf, self.chunks[&leaf].clone()))).collect(),
            rows,
            is_parallel: self.is_parallel,
        }
    }
}
