//! The three ways to run a query on a file: as a stream, all at once, or only to count.

use std::cmp::Reverse;
use std::ops::Range;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::decoder::Decoder;
use super::file::ParquetFile;
use super::group::GroupRead;
use super::plan::{ReadOptions, ReadPlan};
use super::projection::{Projection, Zip};
use super::query::Query;
use super::stats::ReadStats;
use crate::core::job::map_in_turn;
use crate::{Job, Result, Table};

/// The most general decoders for one row group. Making one costs time for every column of the file.
const MAX_DECODERS: usize = 32;

impl ParquetFile {
    /// Streams the rows that pass, in file order, on the calling thread and in bounded memory.
    pub fn scan(&self, query: &Query, options: &ReadOptions, job: &Job) -> Result<Scan> {
        let plan = ReadPlan::new(self, query, options)?;
        Ok(Scan {
            projections: self.decoding(|| Projection::of_plan(&plan, 1))?,
            row_groups: plan.row_groups.clone(),
            current: None,
            stats: plan.stats,
            job: job.clone(),
            plan,
        })
    }

    /// Reads the rows that pass, in file order, decoding row groups and columns in parallel.
    pub fn read(
        &self,
        query: &Query,
        options: &ReadOptions,
        job: &Job,
    ) -> Result<(Table, ReadStats)> {
        let mut plan = ReadPlan::new(self, query, options)?;
        plan.is_parallel = true;
        let mut table = Table::new(plan.schema.clone(), Vec::new());
        let mut stats = plan.stats;
        if plan.row_groups.is_empty() {
            return Ok((table, stats));
        }
        let groups: Vec<_> = self.decoding(|| {
            let mut projections = Projection::of_plan(&plan, MAX_DECODERS)?;
            // So that no thread is left alone with a heavy column at the end.
            let first = self.parquet().row_group(plan.row_groups.start);
            projections.sort_by_cached_key(|projection| {
                let leaves = projection.columns.iter().flat_map(|&at| self.leaves(at));
                let sizes = leaves.map(|leaf| first.column(leaf).uncompressed_size());
                Reverse(sizes.fold(0, i64::saturating_add))
            });
            let indexes = plan.row_groups.clone().into_par_iter();
            job.parallel(|| {
                indexes
                    .map(|at| read_group(&plan, &projections, at, job))
                    .collect()
            })
        })?;
        for (batches, of_group) in groups {
            table.batches.extend(batches);
            stats += of_group;
        }
        Ok((table, stats))
    }

    /// Which of the file's rows pass. Only the columns that the query tests are decoded.
    pub fn passing_rows(&self, query: &Query, job: &Job) -> Result<BooleanBuffer> {
        let no_columns = ReadOptions {
            columns: Some(Vec::new()),
            ..ReadOptions::default()
        };
        let plan = ReadPlan::new(self, query, &no_columns)?;
        let (mut passing, mut start) = (BooleanBufferBuilder::new(0), 0);
        for index in plan.row_groups.clone() {
            let group = self.decoding(|| GroupRead::select(&plan, index, false, job))?;
            for rows in group.selection().ranges() {
                passing.append_n(start + rows.start - passing.len(), false);
                passing.append_n(rows.len(), true);
            }
            start += self.parquet().row_group(index).num_rows() as usize;
        }
        passing.append_n(self.num_rows() as usize - passing.len(), false);
        Ok(passing.finish())
    }

    /// What a read would fetch and return. Only the columns that the query tests are decoded.
    pub fn measure(&self, query: &Query, options: &ReadOptions, job: &Job) -> Result<ReadStats> {
        let plan = ReadPlan::new(self, query, options)?;
        self.decoding(|| {
            let mut stats = plan.stats;
            for index in plan.row_groups.clone() {
                let group = GroupRead::select(&plan, index, true, job)?;
                group.prepare(&plan.columns, false)?;
                stats += group.stats();
            }
            Ok(stats)
        })
    }
}

fn read_group(
    plan: &ReadPlan,
    projections: &[Projection],
    index: usize,
    job: &Job,
) -> Result<(Vec<RecordBatch>, ReadStats)> {
    let group = GroupRead::select(plan, index, false, job)?;
    if group.selected_rows() == 0 {
        return Ok((Vec::new(), group.stats()));
    }
    group.prepare(&plan.columns, true)?;
    let decode = |projection| {
        let pieces = group
            .decoder(projection)?
            .map(|piece| job.check().and(piece));
        Ok(pieces.collect::<Result<Vec<_>>>()?.into_iter().map(Ok))
    };
    let parts = map_in_turn(projections.iter().collect(), job, decode)?;
    let mut zip = Zip::new(plan, projections, parts);
    let batches = std::iter::from_fn(|| zip.next_batch().transpose());
    Ok((batches.collect::<Result<_>>()?, group.stats()))
}

/// The batches of a pruned read. None is empty, and none follows an error.
pub struct Scan {
    plan: ReadPlan,
    projections: Vec<Projection>,
    row_groups: Range<usize>,
    current: Option<(GroupRead, Zip<Decoder>)>,
    stats: ReadStats,
    job: Job,
}

impl Scan {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema.clone()
    }

    /// The counts up to and including the row group that is being read.
    pub fn stats(&self) -> ReadStats {
        let mut stats = self.stats;
        if let Some((group, _)) = &self.current {
            stats += group.stats();
        }
        stats
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.job.check()?;
            if let Some((_, zip)) = &mut self.current
                && let Some(batch) = zip.next_batch()?
            {
                return Ok(Some(batch));
            }
            self.stats = self.stats();
            self.current = None;
            let Some(index) = self.row_groups.next() else {
                return Ok(None);
            };
            let group = GroupRead::select(&self.plan, index, false, &self.job)?;
            if group.selected_rows() == 0 {
                self.stats += group.stats();
            } else {
                group.prepare(&self.plan.columns, true)?;
                let decoders = self.projections.iter().map(|each| group.decoder(each));
                let zip = Zip::new(
                    &self.plan,
                    &self.projections,
                    decoders.collect::<Result<_>>()?,
                );
                self.current = Some((group, zip));
            }
        }
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.plan.file.clone().decoding(|| self.advance());
        if next.is_err() {
            (self.row_groups, self.current) = (0..0, None);
        }
        next.transpose()
    }
}
