//! Reading the rows of many splits in pieces of bounded size, on all threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::core::job::in_turn;
use crate::core::table::MemoryCount;
use crate::index::{Columns, Index, Snapshot};
use crate::split::read::{Query, ReadOptions, Strings};
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Job, Result, Table};

/// A piece ends once its rows take this much memory.
const PIECE_BYTES: usize = 16 << 20;
/// A large split is shared among threads, in tasks of about so many rows.
const TASK_ROWS: u64 = 1 << 20;
/// What all threads together may take.
const THREADS_BYTES: u64 = 1 << 30;

/// The rows of some splits that pass a query.
pub(super) struct MatchingRows {
    pub index: Index,
    pub splits: Vec<Arc<SplitMetadata>>,
    pub columns: Columns,
    pub query: Query,
}

impl Index {
    /// In the live splits.
    pub(super) fn matching_rows(&self, query: &Query, job: &Job) -> Result<MatchingRows> {
        let Snapshot {
            state,
            query,
            splits,
        } = self.snapshot(query, job)?;
        Ok(MatchingRows {
            index: self.clone(),
            columns: state.columns,
            splits,
            query,
        })
    }

    /// In these splits, which are live or owed.
    pub(super) fn matching_rows_of(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<MatchingRows> {
        Ok(MatchingRows {
            index: self.clone(),
            columns: self.state(job)?.columns,
            splits: splits.iter().cloned().map(Arc::new).collect(),
            query: query.clone(),
        })
    }
}

impl MatchingRows {
    /// Gives `each` all rows in no set order, with the columns that are `wanted` of their split,
    /// under the types that the index has now. A split of which no column is wanted is not read.
    pub fn for_pieces(
        &self,
        wanted: impl Fn(&SplitMetadata, &ColumnSummary) -> bool + Sync,
        each: impl Fn(&Table) -> Result<()> + Sync,
        job: &Job,
    ) -> Result<()> {
        let tasks_of = |split: &SplitMetadata| split.num_rows.div_ceil(TASK_ROWS).max(1) as usize;
        let tasks = self.splits.iter().flat_map(|split| {
            let opened = Arc::new(Mutex::new(None));
            (0..tasks_of(split)).map(move |task| (split, task, Arc::clone(&opened)))
        });
        let (begun, total) = (AtomicU64::new(0), self.splits.len() as u64);
        let read = || {
            in_turn(tasks, usize::MAX, |(split, task, opened)| {
                let done = begun.fetch_add((task == 0).into(), Relaxed);
                job.progress("reading", "splits", done, Some(total));
                let chosen = split.columns.iter().filter(|column| wanted(split, column));
                let names: Vec<_> = chosen.map(|column| column.name.clone()).collect();
                if names.is_empty() {
                    return Ok(());
                }
                let file = match &mut *opened.lock() {
                    Some(file) => Clone::clone(file),
                    unopened => unopened.insert(self.index.open_split(split, job)?).clone(),
                };
                let cut = |task: usize| task * file.parquet().num_row_groups() / tasks_of(split);
                let options = ReadOptions {
                    columns: Some(names),
                    strings: Strings::Stored,
                    row_groups: Some(cut(task)..cut(task + 1)),
                    ..ReadOptions::default()
                };
                let mut scan = file.scan(&self.query, &options, job)?;
                loop {
                    let batches = next_piece(&mut scan)?;
                    if batches.is_empty() {
                        return Ok(());
                    }
                    each(&self.columns.widened(Table::new(scan.schema(), batches))?)?;
                }
            })
        };
        job.within(THREADS_BYTES).parallel(read)
    }
}

fn next_piece(scan: impl Iterator<Item = Result<RecordBatch>>) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut memory) = (Vec::new(), MemoryCount::default());
    for batch in scan {
        let batch = batch?;
        let is_full = memory.add(&batch) >= PIECE_BYTES;
        batches.push(batch);
        if is_full {
            break;
        }
    }
    Ok(batches)
}
