//! Giving an index those rows of another that it lacks.
//!
//! The rows themselves are compared, so it does not matter how the index came by the ones that it
//! has, nor how either side has been compacted since. Equal rows are counted: one that the sender
//! has three times and the index once is stored twice more. A split whose time the index has no
//! rows of is copied as a file.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use rayon::prelude::*;

use super::receipts::Receipts;
use crate::index::append::digest;
use crate::index::catalog::commit::{Mark, MarkKind, Operation};
use crate::index::catalog::publish::add_staged;
use crate::index::catalog::window;
use crate::index::upkeep::stored_rows;
use crate::index::{AppendOptions, Appender, Columns, Index, Settings, Snapshot, Staged};
use crate::model::{RowOrigins, fit, names, time, with_types};
use crate::sort::Duplicates;
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query};
use crate::{Error, Job, Result, Table};

/// Splits of different times share a commit until it has this many rows, or this many splits.
const COMMIT_ROWS: u64 = 8 << 20;
const COMMIT_SPLITS: usize = 256;
/// The most rows whose keys are in memory. More are compared in shares, by their keys.
const SHARE_ROWS: u64 = 16 << 20;
const READING_BYTES: u64 = 128 << 20;

/// What a fill did with the rows that were asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filled {
    /// All of them.
    pub rows: u64,
    /// Those that the index lacked.
    pub rows_stored: u64,
}

/// The times at which a split may have rows, where no time comes before all others.
fn span(split: &SplitMetadata) -> (i128, i128) {
    let (first, last) = split.time_range_nanos().unwrap_or((i128::MIN, i128::MIN));
    (
        if window::has_null_times(split) {
            i128::MIN
        } else {
            first
        },
        last,
    )
}

fn overlap(one: &SplitMetadata, other: &SplitMetadata) -> bool {
    let (one, other) = (span(one), span(other));
    one.0 <= other.1 && other.0 <= one.1
}

/// The splits of each commit, oldest first. Equal rows are always in one commit.
fn commits(splits: &[Arc<SplitMetadata>]) -> Vec<Vec<&SplitMetadata>> {
    let mut splits: Vec<&SplitMetadata> = splits.iter().map(AsRef::as_ref).collect();
    splits.sort_by_cached_key(|split| span(split));
    let (mut commits, mut rows, mut latest) = (Vec::<Vec<_>>::new(), 0, i128::MIN);
    for split in splits {
        let (first, last) = span(split);
        match commits.last_mut() {
            Some(open) if first <= latest || (rows < COMMIT_ROWS && open.len() < COMMIT_SPLITS) => {
                open.push(split);
            }
            _ => {
                commits.push(vec![split]);
                rows = 0;
            }
        }
        (rows, latest) = (rows + split.num_rows, latest.max(last));
    }
    commits
}

/// Each row's time and a hash of the rest, which are equal for equal rows under the `common` columns.
fn keys(table: &Table, common: &Columns, job: &Job) -> Result<Vec<u128>> {
    let mut fields = common.schema().fields().to_vec();
    fields.retain(|field| !field.data_type().is_null());
    let schema = with_types(&table.schema, &fields);
    let of_batch = |batch: &RecordBatch| {
        let (batch, mut hashes) = (fit(batch, &schema)?, vec![0; batch.num_rows()]);
        for (field, column) in schema.fields().iter().zip(batch.columns()) {
            if field.name() != names::TIMESERIES_ID {
                digest::add_column(field, column, &mut hashes)?;
            }
        }
        let mut keys: Vec<_> = hashes.into_iter().map(u128::from).collect();
        if let Some(times) = (common.time.as_ref()).and_then(|own| batch.column_by_name(&own.name))
        {
            for (key, tick) in keys.iter_mut().zip(&time::ticks(times)?) {
                *key |= u128::from(tick.unwrap_or_default().cast_unsigned()) << 64;
            }
        }
        Ok(keys)
    };
    let keys: Vec<_> = job.parallel(|| table.batches.par_iter().map(of_batch).collect())?;
    Ok(keys.concat())
}

/// The rows that are `kept`, and their origins.
fn filter(
    table: &Table,
    origins: &RowOrigins,
    kept: &BooleanBuffer,
) -> Result<(Table, RowOrigins)> {
    let (mut batches, mut start) = (Vec::new(), 0);
    for batch in &table.batches {
        let own = BooleanArray::from(kept.slice(start, batch.num_rows()));
        batches.push(filter_record_batch(batch, &own)?);
        start += batch.num_rows();
    }
    let mut kept_origins = RowOrigins::default();
    (kept.set_slices()).for_each(|(start, end)| kept_origins.extend(origins, start..end));
    Ok((Table::new(table.schema.clone(), batches), kept_origins))
}

/// Calls `each` with the rows of a split that pass, and their origins.
fn read_passing(
    file: &ParquetFile,
    query: &Query,
    job: &Job,
    mut each: impl FnMut(Table, RowOrigins) -> Result<()>,
) -> Result<()> {
    let (passing, mut start) = (file.passing_rows(query, job)?, 0);
    if passing.count_set_bits() == 0 {
        return Ok(());
    }
    let keeps_ids = stored_rows::has_given_ids(file)?;
    stored_rows::read(file, keeps_ids, READING_BYTES, job, |table, origins| {
        let kept = passing.slice(start, table.num_rows());
        start += table.num_rows();
        let (table, origins) = filter(&table, &origins, &kept)?;
        each(table, origins)
    })
}

/// The rows that an index has, each of which answers for one equal row that is sent.
struct HeldRows {
    /// In order.
    keys: Vec<u128>,
    /// At the first of equal keys, how many of them have answered.
    used: Vec<u32>,
    /// Whether one answers for any number, in an index that keeps no repeats.
    is_set: bool,
}

impl HeldRows {
    fn take(&mut self, key: u128) -> bool {
        let first = self.keys.partition_point(|own| *own < key);
        let next = first + self.used.get(first).map_or(0, |used| *used as usize);
        let is_held = self.keys.get(next) == Some(&key);
        if is_held && !self.is_set {
            self.used[first] += 1;
        }
        is_held
    }
}

/// One commit of a fill.
struct Fill<'a> {
    index: &'a Index,
    from: &'a Index,
    source: &'a Snapshot,
    /// Each with whether all of its rows pass.
    splits: &'a [(&'a SplitMetadata, bool)],
    job: &'a Job,
}

impl Index {
    /// Stores those rows of `source`, a snapshot of `from`, that this index lacks. It commits
    /// a stretch of time at once, and can be stopped and repeated.
    pub fn fill(&self, from: &Self, source: &Snapshot, job: &Job) -> Result<Filled> {
        let (mut filled, mut done) = (Filled::default(), 0);
        for splits in commits(&source.splits) {
            job.progress("sending", "splits", done, Some(source.splits.len() as u64));
            done += splits.len() as u64;
            let mut passing = Vec::new();
            for split in splits {
                let rows = match source.query.is_everything() && !split.is_stand_in() {
                    true => split.num_rows,
                    false => {
                        let file = from.open_split(split, job)?;
                        file.passing_rows(&source.query, job)?.count_set_bits() as u64
                    }
                };
                filled.rows += rows;
                passing.extend((rows > 0).then_some((split, rows == split.num_rows)));
            }
            let fill = Fill {
                index: self,
                from,
                source,
                splits: &passing,
                job,
            };
            while !passing.is_empty() {
                if let Some(rows) = fill.attempt()? {
                    filled.rows_stored += rows;
                    break;
                }
            }
        }
        Ok(filled)
    }

    /// Records that this index was filled with all that `from` had after `commit_number`.
    pub fn note_filled(&self, from: &Self, commit_number: u64, job: &Job) -> Result<()> {
        self.commit(Operation::Adopt, &[], job, |transaction, _, commit| {
            let mut receipts = Receipts::read(transaction)?;
            let receipt = receipts.of(from);
            let is_news = receipt.all_through < commit_number;
            receipt.all_through = commit_number;
            commit.marks.push(receipts.to_mark()?);
            Ok(is_news)
        })?;
        Ok(())
    }
}

impl Fill<'_> {
    /// The rows that it stored; none, with nothing stored, if another send stored some meanwhile.
    fn attempt(&self) -> Result<Option<u64>> {
        let Self {
            index, from, job, ..
        } = *self;
        let lease = index.lease(job)?;
        let before = index.peek_caught_up(job, Receipts::read)?;
        let Snapshot {
            state,
            splits: mut held,
            ..
        } = index.snapshot(&Query::default(), job)?;
        let splits: Vec<_> = self.splits.iter().map(|(split, _)| *split).collect();
        let columns = from.columns_of(&splits, job)?;
        let mut common = state.columns.clone();
        (common.absorb(&columns)).map_err(|error| Error::Rejected(error.to_string()))?;

        // A split that is live on both sides answers for itself.
        let is_set = state.settings.duplicates != Duplicates::Keep;
        let ids: HashSet<_> = splits.iter().map(|split| &split.split_id).collect();
        let shared: HashSet<_> = (held.iter().map(|split| split.split_id.clone()))
            .filter(|id| ids.contains(id))
            .collect();
        held.retain(|own| {
            (is_set || !shared.contains(&own.split_id))
                && self.source.query.skips(own).is_none()
                && splits.iter().any(|split| overlap(own, split))
        });
        let (mut copied, mut compared) = (Vec::new(), Vec::new());
        for &(split, is_whole) in self.splits {
            index.check_layout(split, &state.settings)?;
            if shared.contains(&split.split_id) {
                continue;
            }
            let may_copy = is_whole
                && !window::crosses(split, state.settings.window_secs)
                && !held.iter().any(|own| overlap(own, split))
                && index.peek(job, |t| t.split(&split.split_id))?.is_none();
            match may_copy {
                true => copied.push(split.split_id.clone()),
                false => compared.push(split),
            }
        }
        // A split that was adopted once cannot come again under its id.
        let wanted = index.stage_adoption(&copied, lease.id(), job)?;
        let mut staged = Staged {
            columns: columns.clone(),
            ..Staged::default()
        };
        for split in splits
            .into_iter()
            .filter(|own| copied.contains(&own.split_id))
        {
            if wanted.contains(&split.split_id) {
                index.copy_split(from, split, job)?;
                staged.splits.push(split.clone());
            } else {
                compared.push(split);
            }
        }
        index.data().sync_folder()?;
        if !compared.is_empty() {
            held.retain(|own| compared.iter().any(|split| overlap(own, split)));
            let mut appender = self.appender(state.settings, &columns, lease.id())?;
            self.append_lacking(&compared, (&held, is_set), &common, &mut appender)?;
            staged = Staged::join(&[staged, appender.stage(job)?])?;
        }
        Ok(self.commit(&staged, &before)?.then(|| staged.num_rows()))
    }

    fn appender(&self, settings: Settings, columns: &Columns, lease_id: &str) -> Result<Appender> {
        let time = columns.time.as_ref();
        let options = AppendOptions {
            lease: Some(lease_id.to_owned()),
            time_unit: time.map(|time| time.unit),
            ..AppendOptions::default()
        };
        // As in a copied file, the rows stay as the sender accepted them.
        let settings = Settings {
            time_column: time.map(|time| time.name.clone()),
            max_age_secs: None,
            duplicates: match settings.duplicates {
                Duplicates::Error => Duplicates::Keep,
                policy => policy,
            },
            ..settings
        };
        let mut appender = self.index.appender(options, self.job)?;
        appender.write_as(settings, columns)?;
        Ok(appender)
    }

    /// Appends those rows of `splits` that the splits `held` lack.
    fn append_lacking(
        &self,
        splits: &[&SplitMetadata],
        (held, is_set): (&[Arc<SplitMetadata>], bool),
        common: &Columns,
        appender: &mut Appender,
    ) -> Result<()> {
        let (query, job) = (&self.source.query, self.job);
        let held_rows: u64 = held.iter().map(|split| split.num_rows).sum();
        let shares = held_rows.div_ceil(SHARE_ROWS).max(1);
        for share in 0..shares {
            let is_in_share = |key: &u128| *key as u64 % shares == share;
            let mut all = Vec::new();
            for split in held {
                read_passing(
                    &self.index.open_split(split, job)?,
                    query,
                    job,
                    |table, _| {
                        all.extend(keys(&table, common, job)?.into_iter().filter(is_in_share));
                        Ok(())
                    },
                )?;
            }
            job.parallel(|| {
                all.par_sort_unstable();
                Ok(())
            })?;
            let mut held = HeldRows {
                used: vec![0; all.len()],
                keys: all,
                is_set,
            };
            for split in splits {
                let file = self.from.open_split(split, job)?;
                read_passing(&file, query, job, |mut table, mut origins| {
                    if shares > 1 || !held.keys.is_empty() {
                        let keys = keys(&table, common, job)?.into_iter();
                        let lacking = keys.map(|key| is_in_share(&key) && !held.take(key));
                        (table, origins) = filter(&table, &origins, &lacking.collect())?;
                    }
                    appender.append_from(common.widened(table)?, &origins, job)
                })?;
            }
        }
        Ok(())
    }

    /// Publishes `staged`, and counts the whole splits as adopted. False if the receipts are no
    /// longer as `before`.
    fn commit(&self, staged: &Staged, before: &Receipts) -> Result<bool> {
        let mut is_current = false;
        (self.index).commit(
            Operation::Adopt,
            &staged.splits,
            self.job,
            |t, state, commit| {
                let mut receipts = Receipts::read(t)?;
                is_current = receipts == *before;
                if !is_current {
                    return Ok(false);
                }
                for (split, _) in self.splits.iter().filter(|(_, is_whole)| *is_whole) {
                    if t.mark(MarkKind::Adopted, &split.split_id)?.is_none() {
                        let mark = Mark::new(MarkKind::Adopted, &split.split_id, split.num_rows);
                        commit.marks.push(mark);
                    }
                }
                if !staged.splits.is_empty() {
                    let receipt = receipts.of(self.from);
                    receipt.some_through = receipt.some_through.max(self.source.state.last_commit);
                    receipt.rows += staged.num_rows();
                    commit.marks.push(receipts.to_mark()?);
                    commit.rows_added = Some(staged.num_rows());
                    add_staged(t, &state, commit, staged)?;
                }
                Ok(!commit.marks.is_empty())
            },
        )?;
        Ok(is_current)
    }
}
