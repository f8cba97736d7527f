//! Rewriting some windows.
//!
//! Their rows go through an appender, and so through the external sorter, and one commit swaps the
//! new splits for the old.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::merges::{Damage, MergeInputs, batches, check_rows, live_among, size_of};
use super::relabel::Relabeling;
use super::stored_rows;
use super::tombstones::Tombstone;
use crate::core::executor::Task;
use crate::index::catalog::commit::{Mark, MarkKind, Operation};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{add_staged, ids_of};
use crate::index::{AppendOptions, Appender, Columns, Index, Settings, Staged};
use crate::model::{SortSchema, names, timeseries_ids};
use crate::sort::Duplicates;
use crate::split::SplitMetadata;
use crate::split::read::ParquetFile;
use crate::{Error, Job, Result, Table};

/// Reading gets one part in this many of the memory limit.
const READING_SHARE: u64 = 8;

/// What a rewrite did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rewriting {
    /// The rows of the new splits.
    pub rows_rewritten: u64,
    /// Splits that were replaced.
    pub splits_read: u64,
    /// Splits that replaced them.
    pub splits_written: u64,
    /// The size of the former.
    pub bytes_read: u64,
    /// The size of the latter.
    pub bytes_written: u64,
    /// Exact repeats that were removed.
    pub duplicates_dropped: u64,
}

impl std::ops::AddAssign for Rewriting {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            rows_rewritten: self.rows_rewritten + other.rows_rewritten,
            splits_read: self.splits_read + other.splits_read,
            splits_written: self.splits_written + other.splits_written,
            bytes_read: self.bytes_read + other.bytes_read,
            bytes_written: self.bytes_written + other.bytes_written,
            duplicates_dropped: self.duplicates_dropped + other.duplicates_dropped,
        };
    }
}

/// How the new splits are to be.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) settings: Settings,
    pub(super) relabeling: Relabeling,
    /// Whether something was asked for that a split's metadata does not show.
    pub(super) is_forced: bool,
    /// Marks the splits that were written for it.
    pub(super) digest: String,
    pub(super) memory_limit_bytes: u64,
}

/// Some windows of a rewrite. The worker commits them itself.
#[derive(Serialize, Deserialize)]
pub struct RewriteTask {
    pub(super) target: Target,
    pub(super) windows: Vec<MergeInputs>,
}

/// What a [`RewriteTask`] did.
#[derive(Default, Serialize, Deserialize)]
pub struct RewriteOutcome {
    pub(super) done: Rewriting,
    pub(super) damage: Damage,
    /// Whether another writer replaced some of its splits first.
    pub(super) was_overtaken: bool,
    pub(super) warnings: Vec<String>,
}

impl Task for RewriteTask {
    type Outcome = RewriteOutcome;
}

impl RewriteTask {
    /// Rewrites and commits its windows, several small ones at once.
    pub fn run(&self, index: &Index, job: &Job) -> Result<RewriteOutcome> {
        let job = &job.within(self.target.memory_limit_bytes);
        let mut outcome = RewriteOutcome::default();
        let total = self.windows.iter().map(|splits| size_of(splits)).sum();
        for batch in batches(&self.windows) {
            job.progress("rewriting", "B", outcome.done.bytes_read, Some(total));
            outcome.damage.sparing(batch, |windows| {
                match self.replace(index, &windows.concat(), job)? {
                    Some(done) => outcome.done += done,
                    None => outcome.was_overtaken = true,
                }
                Ok(())
            })?;
        }
        outcome.warnings = job.take_warnings();
        Ok(outcome)
    }

    /// Commits new splits for `old`. It does nothing if another writer removes one of them first.
    fn replace(
        &self,
        index: &Index,
        old: &[SplitMetadata],
        job: &Job,
    ) -> Result<Option<Rewriting>> {
        let lease = index.lease(job)?;
        let all_live = |t: &mut Transaction| Ok(live_among(old, t)?.len() == old.len());
        let staged = match self.stage(index, old, lease.id(), job) {
            // Its file or one of its columns may have left the index since.
            Err(_) if job.check().is_ok() && !index.peek_caught_up(job, all_live)? => {
                return Ok(None);
            }
            staged => staged?,
        };
        let rows: u64 = old.iter().map(|split| split.num_rows).sum();
        let written = staged.num_rows() + staged.duplicates_dropped;
        if written != rows {
            return Err(Error::Internal(format!(
                "{rows} rows were to be rewritten but {written} were, so none was replaced"
            )));
        }
        let is_swapped = index.commit(
            Operation::Rewrite,
            &staged.splits,
            job,
            |t, state, commit| {
                if !all_live(t)? {
                    return Ok(false);
                }
                commit.removed = ids_of(old);
                add_staged(t, &state, commit, &staged)?;
                let mark = |id: &String| Mark::new(MarkKind::Rewritten, id, &*self.target.digest);
                commit.marks = commit.added.iter().map(mark).collect();
                // A server would give these samples under their old labels, as if they were new.
                if !self.target.relabeling.0.is_empty()
                    && let Some(tombstone) = Tombstone::of_splits(old)
                {
                    tombstone.record(t, commit)?;
                }
                Ok(true)
            },
        )?;
        Ok(is_swapped.then(|| Rewriting {
            rows_rewritten: staged.num_rows(),
            splits_read: old.len() as u64,
            splits_written: staged.splits.len() as u64,
            bytes_read: size_of(old),
            bytes_written: staged.size_bytes(),
            duplicates_dropped: staged.duplicates_dropped,
        }))
    }

    fn stage(
        &self,
        index: &Index,
        old: &[SplitMetadata],
        lease_id: &str,
        job: &Job,
    ) -> Result<Staged> {
        let Target {
            relabeling,
            memory_limit_bytes: limit,
            ..
        } = &self.target;
        let mut columns = index.state(job)?.columns;
        let new_columns = relabeling.new_columns(&columns)?;
        columns.absorb(&new_columns)?;
        let joins_series = relabeling.0.keys().any(|name| columns.holds_labels(name));
        let settings = Settings {
            time_column: columns.time.as_ref().map(|time| time.name.clone()),
            max_age_secs: None,
            // Commits were never checked against each other, but a rewrite must add no conflicts.
            duplicates: match self.target.settings.duplicates {
                Duplicates::Error if !joins_series => Duplicates::Keep,
                policy => policy,
            },
            ..self.target.settings.clone()
        };
        let options = AppendOptions {
            lease: Some(lease_id.to_owned()),
            memory_limit_bytes: Some(limit - limit / READING_SHARE),
            time_unit: columns.time.as_ref().map(|time| time.unit),
            ..AppendOptions::default()
        };
        let mut appender = index.appender(options, job)?;
        appender.write_as(settings.clone(), &new_columns)?;
        for split in old {
            let file = index.open_split(split, job)?;
            check_rows(split, &file)?;
            self.copy(&file, &columns, &mut appender, job)?;
        }
        let target_bytes = Some(settings.target_split_bytes);
        index.merge_staged(appender.stage(job)?, target_bytes, &settings, job)
    }

    /// Appends a file's rows with their origins.
    fn copy(
        &self,
        file: &ParquetFile,
        columns: &Columns,
        appender: &mut Appender,
        job: &Job,
    ) -> Result<()> {
        let (relabeling, schema) = (&self.target.relabeling, file.schema());
        let has_given_ids = stored_rows::has_given_ids(file)?;
        let keeps_ids = has_given_ids && !relabeling.changes_series(&schema, columns);
        let needs_ids = has_given_ids
            && !keeps_ids
            && !self.target.settings.schema.contains(names::TIMESERIES_ID)
            && !relabeling.0.contains_key(names::TIMESERIES_ID);
        let room = self.target.memory_limit_bytes / READING_SHARE;
        stored_rows::read(file, keeps_ids, room, job, |table, origins| {
            let change = |batch| match relabeling.apply(batch, columns)? {
                batch if needs_ids => with_ids(batch, columns, &self.target.settings.schema, job),
                batch => Ok(batch),
            };
            let batches = columns.widened(table)?.batches.into_iter().map(change);
            let batches: Vec<_> = batches.collect::<Result<_>>()?;
            let Some(first) = batches.first() else {
                return Ok(());
            };
            appender.append_from(Table::new(first.schema(), batches), &origins, job)
        })
    }
}

/// The rows, with their `timeseries_id` as the last column.
fn with_ids(
    batch: RecordBatch,
    columns: &Columns,
    schema: &SortSchema,
    job: &Job,
) -> Result<RecordBatch> {
    let spec = columns.spec(schema, batch.schema_ref());
    let (time, tags) = (spec.time_column.as_deref(), spec.tags.as_deref());
    let ids = timeseries_ids(&batch.clone().into(), time, tags, job)?;
    let (schema, mut arrays, _) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    fields.push(Field::new(names::TIMESERIES_ID, DataType::Int64, false).into());
    arrays.push(Arc::new(ids));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}
