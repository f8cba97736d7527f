//! Reading the rows of many splits in pieces of bounded size, on all threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use hashbrown::HashSet;
use parking_lot::Mutex;

use crate::core::job::in_turn;
use crate::index::{Columns, Index, Snapshot};
use crate::split::read::{Query, ReadOptions, Scan, Strings};
use crate::split::{ColumnSummary, SplitMetadata, decoded_bytes};
use crate::{Job, Result, Table};

/// The size of a piece with every text spelled out, as it is in the keys if each row is a series.
const PIECE_BYTES: u64 = 32 << 20;
const BATCH_ROWS: usize = 1 << 16;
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
                    unopened => unopened
                        .insert(self.index.open_for_query(split, job)?)
                        .clone(),
                };
                let cut = |task: usize| task * file.parquet().num_row_groups() / tasks_of(split);
                let groups = cut(task)..cut(task + 1);
                let read: HashSet<_> = names.iter().cloned().collect();
                let row_bytes = file.parquet().row_groups()[groups.clone()]
                    .iter()
                    .map(|group| {
                        decoded_bytes(group, |name| read.contains(name))
                            / group.num_rows().max(1) as u64
                    });
                let piece_rows = (PIECE_BYTES / row_bytes.fold(1, u64::max)).max(1) as usize;
                let options = ReadOptions {
                    batch_rows: Some(piece_rows.div_ceil(piece_rows.div_ceil(BATCH_ROWS))),
                    columns: Some(names),
                    strings: Strings::Stored,
                    row_groups: Some(groups),
                    ..ReadOptions::default()
                };
                let mut scan = file.scan(&self.query, &options, job)?;
                loop {
                    let batches = next_piece(&mut scan, piece_rows)?;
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

/// Batches until they have `rows` rows.
fn next_piece(scan: &mut Scan, mut rows: usize) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    while rows > 0
        && let Some(batch) = scan.next().transpose()?
    {
        rows = rows.saturating_sub(batch.num_rows());
        batches.push(batch);
    }
    Ok(batches)
}
