//! The input's rows, conformed and cut into windows as an index does it, in order of arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::spool::Spool;
use crate::core::job::map_in_turn;
use crate::index::{HeldSplit, Rehearsal, TimeColumn};
use crate::model::{SortSpec, names, time};
use crate::sort::{self, Sorted};
use crate::{Job, MemoryCount, Result, Table};

/// Rows, and the node that each goes to. `nodes` is empty where there is one node.
pub(super) struct Dealt {
    pub table: Table,
    nodes: Vec<u32>,
}

enum Rows {
    Held(Dealt),
    Spooled(Arc<Spool>, [Range<u64>; 2]),
}

/// Rows of one window that arrived together.
struct Piece {
    rows: Rows,
    /// The memory that sorting them takes.
    size_bytes: usize,
    has_ids: bool,
}

/// The rows of one window.
#[derive(Default)]
pub(super) struct Window {
    /// In seconds since 1970.
    start: Option<i64>,
    pieces: Vec<Piece>,
    /// A hash of the column names of each different schema among the pieces.
    shapes: BTreeSet<u64>,
    pub num_rows: u64,
    /// The earliest and latest time, in nanoseconds since 1970.
    pub times: Option<(i128, i128)>,
}

/// One window as an index would hold it.
pub(super) struct Stored {
    /// Its position among the windows that were written.
    pub number: usize,
    /// After compaction.
    pub splits: Vec<HeldSplit>,
    /// The sizes of the splits that the nodes wrote.
    pub uncompacted: Vec<u64>,
    /// Its part of the time to sort, encode and merge.
    pub secs: f64,
}

/// All the rows, in windows of one length.
pub(super) struct Windows {
    pub secs: Option<u64>,
    /// By their start. Rows without a time come first.
    pub by_start: BTreeMap<Option<i64>, Window>,
    nodes: usize,
    /// The most bytes of rows to sort at once.
    pub run_bytes: usize,
}

impl Windows {
    /// Reads `batches` once, into windows of each of the `lengths`. Once they take half of
    /// `memory_limit`, all rows go to a temporary file.
    pub fn collect(
        batches: impl Iterator<Item = Result<RecordBatch>>,
        index: &mut Rehearsal,
        (lengths, nodes): (&[Option<u64>], usize),
        memory_limit: usize,
        job: &Job,
    ) -> Result<Vec<Self>> {
        let empty = |&secs: &Option<u64>| Self {
            secs,
            by_start: BTreeMap::new(),
            nodes,
            run_bytes: memory_limit / 2,
        };
        let mut all: Vec<_> = lengths.iter().map(empty).collect();
        let (mut batches, mut spool) = (batches.peekable(), None);
        let (mut rows_read, mut rows_dealt, mut held_bytes) = (0, 0, 0);
        while let Some(first) = batches.next().transpose()? {
            let (mut table, mut memory) = (Table::from(first), MemoryCount::default());
            memory.add(&table.batches[0]);
            let schema = table.schema.clone();
            let is_alike = |next: &Result<RecordBatch>| {
                (next.as_ref()).is_ok_and(|batch| *batch.schema_ref() == schema)
            };
            rows_read += table.num_rows() as u64;
            while memory.sorting_bytes() < memory_limit / 4
                && let Some(batch) = batches.next_if(is_alike).transpose()?
            {
                job.check()?;
                memory.add(&batch);
                rows_read += batch.num_rows() as u64;
                job.progress("reading", "rows", rows_read, None);
                table.batches.push(batch);
            }
            if table.num_rows() == 0 {
                continue;
            }
            for table in index.conform(table, job)? {
                for windows in &mut all {
                    held_bytes +=
                        windows.add(&table, index.columns.time.as_ref(), rows_dealt, job)?;
                }
                rows_dealt += table.num_rows();
            }
            if held_bytes > memory_limit / 2 {
                let spool = match &spool {
                    Some(spool) => spool,
                    None => spool.insert(Arc::new(Spool::new()?)),
                };
                let windows = all.iter_mut().flat_map(|each| each.by_start.values_mut());
                for window in windows {
                    window.spill(spool, job)?;
                }
            }
        }
        Ok(all)
    }

    /// Adds rows that follow `rows_before` others, and returns the memory that they take.
    fn add(
        &mut self,
        table: &Table,
        time: Option<&TimeColumn>,
        rows_before: usize,
        job: &Job,
    ) -> Result<usize> {
        let mut memory = MemoryCount::default();
        table.batches.iter().for_each(|b| _ = memory.add(b));
        let row_bytes = memory.sorting_bytes().div_ceil(table.num_rows().max(1));
        let time = time.and_then(|time| Some((time, table.schema.index_of(&time.name).ok()?)));
        let mut parts = vec![(None, (0..table.num_rows() as u32).collect::<Vec<_>>())];
        if let (Some(secs), Some((time, at))) = (self.secs, time) {
            let times = project(table, &[at])?;
            let spec = SortSpec {
                time_column: Some(time.name.clone()),
                time_unit: Some(time.unit),
                ..sort::arrival_order(&Table::new(times.schema.clone(), Vec::new()), job)?
                    .spec()
                    .clone()
            };
            let windows = sort::sort(&times, &spec, job)?.windows(secs, job)?;
            parts = Vec::from_iter(
                windows
                    .iter()
                    .map(|(at, rows)| (*at, rows.order().to_vec())),
            );
        }
        let names = table.schema.fields().iter().map(|field| field.name());
        let shape = names.fold(0, |shape, name| shape ^ xxh3_64(name.as_bytes()));
        for (start, rows) in parts {
            job.check()?;
            let (window, table) = (
                self.by_start.entry(start).or_default(),
                pick(table, &rows, job)?,
            );
            window.start = start;
            window.shapes.insert(shape);
            window.num_rows += rows.len() as u64;
            if let Some((time, at)) = time {
                let own = time_range(&table, at)?;
                let own = own.map(|(min, max)| (time.unit.to_nanos(min), time.unit.to_nanos(max)));
                window.times = spanning([window.times, own]);
            }
            let node = |&row: &u32| ((rows_before + row as usize) % self.nodes) as u32;
            let nodes = match self.nodes {
                1 => Vec::new(),
                _ => rows.iter().map(node).collect(),
            };
            window.pieces.push(Piece {
                size_bytes: rows.len() * row_bytes,
                has_ids: table.schema.index_of(names::TIMESERIES_ID).is_ok(),
                rows: Rows::Held(Dealt { table, nodes }),
            });
        }
        Ok(table.num_rows() * row_bytes)
    }

    /// The earliest and latest time of all.
    pub fn times(&self) -> Option<(i128, i128)> {
        spanning(self.by_start.values().map(|window| window.times))
    }

    /// The rows of `windows`, in runs that can be sorted in memory, each with its size there.
    pub fn runs<'a>(
        &self,
        windows: &[&'a Window],
        index: &'a Rehearsal,
        job: &'a Job,
    ) -> impl Iterator<Item = Result<(Dealt, usize)>> + use<'a> {
        let pieces: Vec<_> = windows.iter().flat_map(|window| &window.pieces).collect();
        let (mut start, limit) = (0, self.run_bytes);
        std::iter::from_fn(move || {
            let (first, mut bytes) = (pieces.get(start)?, 0);
            let fitting = pieces[start..].iter().take_while(|piece| {
                bytes += piece.size_bytes;
                bytes <= limit && piece.has_ids == first.has_ids
            });
            let run = &pieces[start..start + fitting.count().max(1)];
            start += run.len();
            let bytes = run.iter().map(|piece| piece.size_bytes).sum();
            Some(load(run, index, job).map(|rows| (rows, bytes)))
        })
    }

    /// Stores `windows`, which are in order of time, and returns what `inspect` makes of each.
    ///
    /// As many as fit in memory are sorted together, as in an append. The sorter then sees series
    /// as long as it would there, which decides how their tags are encoded. Windows with other
    /// columns stay apart, or each would pay for the other's.
    pub fn write<T: Send>(
        &self,
        mut windows: &[&Window],
        index: &Rehearsal,
        job: &Job,
        inspect: impl Fn(Stored) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        while !windows.is_empty() {
            let mut bytes = 0;
            let fitting = windows.iter().take_while(|window| {
                bytes += window.size_bytes();
                bytes <= self.run_bytes && window.shapes == windows[0].shapes
            });
            let (group, started) = (&windows[..fitting.count().max(1)], Instant::now());
            let written = self.append(group, index, job)?;
            let compact = |(mut splits, appends): (Vec<HeldSplit>, usize)| {
                let sizes = |all: &[HeldSplit]| all.iter().map(|s| s.metadata.size_bytes).collect();
                let written = sizes(&splits);
                if appends > 1 {
                    splits = index.compact(splits, self.run_bytes.saturating_mul(2), job)?;
                }
                // A backfill on one node merges its own runs before it publishes them.
                Ok((
                    if self.nodes > 1 {
                        written
                    } else {
                        sizes(&splits)
                    },
                    splits,
                ))
            };
            let compacted = map_in_turn(written, job, compact)?;
            let secs = started.elapsed().as_secs_f64() / group.len() as f64;
            let numbered = (results.len()..).zip(compacted).collect();
            results.extend(map_in_turn(
                numbered,
                job,
                |(number, (uncompacted, splits))| {
                    inspect(Stored {
                        number,
                        splits,
                        uncompacted,
                        secs,
                    })
                },
            )?);
            windows = &windows[group.len()..];
        }
        Ok(results)
    }

    /// For each window, the splits that the nodes write and the number of appends that wrote some.
    fn append(
        &self,
        windows: &[&Window],
        index: &Rehearsal,
        job: &Job,
    ) -> Result<Vec<(Vec<HeldSplit>, usize)>> {
        let mut written: Vec<_> = windows.iter().map(|_| (Vec::new(), 0)).collect();
        for run in self.runs(windows, index, job) {
            let (Dealt { table, nodes }, bytes) = run?;
            let sorted = index.sort(&table, job)?;
            let parts = match self.secs {
                Some(secs) if windows.len() > 1 => sorted.windows(secs, job)?,
                _ => vec![(windows[0].start, sorted)],
            };
            let write = |(start, rows): (Option<i64>, Sorted)| {
                let shares = match self.nodes {
                    1 => vec![rows],
                    count => rows.partition(count, &nodes),
                };
                let shares = shares.into_iter().filter(|rows| rows.num_rows() > 0);
                let splits = shares.map(|rows| {
                    let share = rows.num_rows() as f64 / table.num_rows() as f64;
                    index.write(rows, bytes as f64 * share, job)
                });
                Ok((start, splits.collect::<Result<Vec<_>>>()?))
            };
            for (start, appends) in map_in_turn(parts, job, write)? {
                let (splits, count) = &mut written[windows.partition_point(|w| w.start < start)];
                *count += appends.len();
                splits.extend(appends.into_iter().flatten());
            }
        }
        Ok(written)
    }
}

impl Window {
    /// The memory that sorting its rows takes.
    fn size_bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.size_bytes).sum()
    }

    fn spill(&mut self, spool: &Arc<Spool>, job: &Job) -> Result<()> {
        for piece in self.pieces.iter_mut().rev() {
            let Rows::Held(Dealt { table, nodes }) = &piece.rows else {
                break;
            };
            let nodes = spool.0.put(bytemuck::cast_slice(nodes))?;
            piece.rows = Rows::Spooled(spool.clone(), [spool.put_rows(table, job)?, nodes]);
        }
        Ok(())
    }
}

fn load(pieces: &[&Piece], index: &Rehearsal, job: &Job) -> Result<Dealt> {
    let (mut batches, mut all_nodes) = (Vec::new(), Vec::<u32>::new());
    for piece in pieces {
        match &piece.rows {
            Rows::Held(Dealt { table, nodes }) => {
                batches.extend_from_slice(&table.batches);
                all_nodes.extend(nodes);
            }
            Rows::Spooled(spool, [rows, nodes]) => {
                batches.extend(spool.get_rows(rows, job)?.batches);
                let nodes = spool.0.get(nodes)?;
                all_nodes.extend(nodes.as_chunks().0.iter().map(|n| u32::from_ne_bytes(*n)));
            }
        }
    }
    let table = match pieces {
        [
            Piece {
                rows: Rows::Held(only),
                ..
            },
        ] if !index.has_widened() => only.table.clone(),
        _ => index.unite(batches)?.swap_remove(0),
    };
    Ok(Dealt {
        table,
        nodes: all_nodes,
    })
}

fn spanning(ranges: impl IntoIterator<Item = Option<(i128, i128)>>) -> Option<(i128, i128)> {
    (ranges.into_iter().flatten()).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// The least and greatest tick of the column at `position`.
pub(super) fn time_range(table: &Table, position: usize) -> Result<Option<(i64, i64)>> {
    let ticks = table.chunks(position).map(|chunk| time::ticks(chunk));
    let ticks = ticks.collect::<Result<Vec<_>>>()?;
    Ok(time::range(&ticks))
}

pub(super) fn project(table: &Table, columns: &[usize]) -> Result<Table> {
    let batches = table.batches.iter().map(|batch| batch.project(columns));
    let batches = batches.collect::<Result<_, _>>()?;
    Ok(Table::new(table.schema.project(columns)?.into(), batches))
}

/// The rows with these numbers, which ascend. Neighbours are not copied.
pub(super) fn pick(table: &Table, mut rows: &[u32], job: &Job) -> Result<Table> {
    let (mut shares, mut start) = (Vec::new(), 0);
    for batch in &table.batches {
        let end = start + batch.num_rows() as u32;
        let (own, rest) = rows.split_at(rows.partition_point(|&row| row < end));
        shares.extend((!own.is_empty()).then_some((batch, start, own)));
        (rows, start) = (rest, end);
    }
    let pick = |(batch, start, own): (&RecordBatch, u32, &[u32])| {
        if (own[own.len() - 1] - own[0]) as usize + 1 == own.len() {
            return Ok(batch.slice((own[0] - start) as usize, own.len()));
        }
        let own: UInt32Array = own.iter().map(|row| row - start).collect();
        let columns = (batch.columns().par_iter()).map(|column| take(column, &own, None));
        let columns = columns.collect::<Result<_, _>>()?;
        let rows = RecordBatchOptions::new().with_row_count(Some(own.len()));
        Ok(RecordBatch::try_new_with_options(
            batch.schema(),
            columns,
            &rows,
        )?)
    };
    let batches = job.parallel(|| shares.into_par_iter().map(pick).collect())?;
    Ok(Table::new(table.schema.clone(), batches))
}
