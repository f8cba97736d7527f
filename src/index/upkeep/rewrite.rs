//! Writing old rows anew: in another order, window or encoding, or under other column names.
//!
//! The rows of some windows go through an appender, and so through the external sorter, and one
//! commit swaps the new splits for the old. That commit marks the new splits with a digest of what
//! was asked for, so a rewrite that is run again goes on where it stopped.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::merges::{Damage, MergeInputs, batches, check_rows, live_among, size_of};
use super::relabel::Relabeling;
use crate::core::executor::{Executor, Task, run_all};
use crate::core::given::Size;
use crate::core::time::{Time, TimeUnit};
use crate::index::append::appender::DEFAULT_MEMORY_LIMIT_BYTES;
use crate::index::catalog::commit::{Mark, MarkKind, Operation, from_json};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::options::Window;
use crate::index::catalog::publish::{add_staged, ids_of};
use crate::index::catalog::window::{self, NANOS_PER_SEC};
use crate::index::{AppendOptions, Appender, Columns, Index, Settings, Staged, State};
use crate::model::{LabelType, SortSchema, names, timeseries_ids};
use crate::sort::Duplicates;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{
    self, ColumnSummary, LayoutName, OriginReader, SplitMetadata, WriteOptions, decoded_bytes,
};
use crate::{Error, Job, Result, Table};

/// Reading gets one part in this many of the memory limit.
const READING_SHARE: u64 = 8;
const LEAST_MEMORY_BYTES: u64 = 16 << 20;

/// What to change. What is left out stays as the index has it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct RewriteOptions {
    window: Window,
    options: Option<WriteOptions>,
    rename: BTreeMap<String, String>,
    drop: Vec<String>,
    start: Option<Time>,
    end: Option<Time>,
    #[serde(rename = "memory_limit", deserialize_with = "Size::field")]
    memory_limit_bytes: Option<u64>,
    #[serde(skip)]
    may_lack_columns: bool,
}

impl RewriteOptions {
    /// Whether a copy of the index has to change too, to hold the same series and take its splits.
    pub fn concerns_copies(&self) -> bool {
        !(self.rename.is_empty() && self.drop.is_empty() && matches!(self.window, Window::Auto))
    }

    /// What such a copy is asked for. It keeps its own encoding, and need not have each column.
    #[must_use]
    pub fn for_copies(&self) -> Self {
        Self {
            options: None,
            may_lack_columns: true,
            ..self.clone()
        }
    }
}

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
struct Target {
    settings: Settings,
    relabeling: Relabeling,
    /// Whether something was asked for that a split's metadata does not show.
    is_forced: bool,
    /// Marks the splits that were written for it.
    digest: String,
    memory_limit_bytes: u64,
}

/// Some windows of a rewrite. The worker commits them itself.
#[derive(Serialize, Deserialize)]
pub struct RewriteTask {
    target: Target,
    windows: Vec<MergeInputs>,
}

/// What a [`RewriteTask`] did.
#[derive(Default, Serialize, Deserialize)]
pub struct RewriteOutcome {
    done: Rewriting,
    damage: Damage,
    /// Whether another writer replaced some of its splits first.
    was_overtaken: bool,
    warnings: Vec<String>,
}

impl Task for RewriteTask {
    type Outcome = RewriteOutcome;
}

impl Index {
    /// Writes anew the splits that are not as `schema` and `options` ask, window by window. Without
    /// a time range, what is asked for also becomes the index's setting.
    pub fn rewrite(
        &self,
        schema: Option<&SortSchema>,
        options: &RewriteOptions,
        executor: &mut dyn Executor<RewriteTask>,
        job: &Job,
    ) -> Result<Rewriting> {
        let range = Query {
            start: options.start,
            end: options.end,
            ..Query::default()
        };
        let range = range.certain()?;
        self.catch_up(job)?;
        let target = self.target(schema, options, &range, job)?;
        let (mut done, mut damage) = (Rewriting::default(), Damage::default());
        loop {
            let mut windows = self.unfinished_windows(&target, &range, job)?;
            windows.retain(|splits| !damage.touches(splits));
            let task = |windows: &[MergeInputs]| RewriteTask {
                target: target.clone(),
                windows: windows.to_vec(),
            };
            let mut was_overtaken = false;
            for outcome in run_all(executor, &windows, task, "rewriting", job)? {
                done += outcome.done;
                damage.extend(outcome.damage);
                was_overtaken |= outcome.was_overtaken;
                outcome.warnings.into_iter().for_each(|text| job.warn(text));
            }
            if !was_overtaken {
                break;
            }
        }
        self.retire_columns(&target.relabeling, job)?;
        damage.check("rewritten").map(|()| done)
    }

    /// Checks what is asked for, and commits the settings that follow from it.
    fn target(
        &self,
        schema: Option<&SortSchema>,
        asked: &RewriteOptions,
        range: &Query,
        job: &Job,
    ) -> Result<Target> {
        let memory_limit_bytes = (asked.memory_limit_bytes).unwrap_or(DEFAULT_MEMORY_LIMIT_BYTES);
        if memory_limit_bytes < LEAST_MEMORY_BYTES {
            return Err(Error::Argument(format!(
                "memory_limit={memory_limit_bytes} is too small; give \"16MiB\" or more"
            )));
        }
        let state = self.state(job)?;
        let was_changed = |name: &str| {
            let mark = self.peek(job, |t| t.mark(MarkKind::Rewritten, &retired_key(name)))?;
            Ok(mark.is_some() || asked.may_lack_columns)
        };
        let relabeling =
            Relabeling::new((&asked.rename, &asked.drop), &state.columns, was_changed)?;
        let mut settings = settings_for(&state, schema, asked, &relabeling, job)?;
        if !range.has_time_range() {
            self.commit(Operation::Rewrite, &[], job, |_, state, commit| {
                settings = settings_for(&state, schema, asked, &relabeling, job)?;
                commit.settings = Some(settings.clone());
                Ok(json!(settings) != json!(state.settings))
            })?;
        } else if settings.window_secs != state.settings.window_secs {
            return Err(Error::Argument(
                "an index has one window, so window cannot go with start or end; leave them out"
                    .into(),
            ));
        }
        let form = json!([
            settings.schema.meaning(),
            settings.window_secs,
            settings.options,
            relabeling
        ]);
        Ok(Target {
            is_forced: asked.options.is_some() || !matches!(asked.window, Window::Auto),
            digest: blake3::hash(form.to_string().as_bytes()).to_hex()[..16].to_owned(),
            settings,
            relabeling,
            memory_limit_bytes,
        })
    }

    /// The splits in `range` that are not yet as they should be, in groups that share no window.
    fn unfinished_windows(
        &self,
        target: &Target,
        range: &Query,
        job: &Job,
    ) -> Result<Vec<MergeInputs>> {
        let snapshot = self.snapshot(range, job)?;
        let marks = self.peek(job, |transaction| transaction.marks(MarkKind::Rewritten))?;
        let digests: HashMap<_, _> = marks.iter().map(|mark| (&mark.key, &mark.value)).collect();
        let mut spans = Vec::new();
        for split in &snapshot.splits {
            let is_marked = digests
                .get(&split.split_id)
                .is_some_and(|d| **d == target.digest);
            if !has_narrow_types(split, &snapshot.state.columns)
                && (is_marked || !target.changes(split))
            {
                continue;
            }
            let span = span_nanos(split, target.settings.window_secs);
            match range.has_time_range() && !is_inside(split, span, range) {
                true => job.warn(
                    "a window that lies only partly between start and end was left as it is; \
                     widen the range to take it in",
                ),
                false => spans.push((span, split)),
            }
        }
        spans.sort_by_key(|(span, _)| *span);
        let (mut windows, mut reach) = (Vec::<MergeInputs>::new(), None);
        for (span, split) in spans {
            let joins = span.is_none_or(|(first, _)| reach >= Some(first));
            match windows.last_mut().filter(|_| joins) {
                Some(window) => window.push((**split).clone()),
                None => windows.push(vec![(**split).clone()]),
            }
            reach = reach.max(span.map(|(_, last)| last));
        }
        Ok(windows)
    }

    /// Takes the old names out of the index's columns, once no split has them. A renamed column
    /// keeps its place. `timeseries_id` goes too if the schema no longer has it.
    fn retire_columns(&self, relabeling: &Relabeling, job: &Job) -> Result<()> {
        self.commit(
            Operation::Rewrite,
            &[],
            job,
            |transaction, state, commit| {
                let mut leaving = relabeling.0.clone();
                let has_ids = state.columns.get(names::TIMESERIES_ID).is_some();
                if has_ids && !state.settings.schema.contains(names::TIMESERIES_ID) {
                    leaving.insert(names::TIMESERIES_ID.into(), None);
                }
                if leaving.is_empty() {
                    return Ok(false);
                }
                let mut in_use = HashSet::new();
                for text in transaction.live_splits(0)? {
                    let split: SplitMetadata = from_json(&text)?;
                    in_use.extend(split.columns.into_iter().map(|column| column.name));
                }
                let mut columns = state.columns;
                columns.absorb(&relabeling.new_columns(&columns)?)?;
                for (old, new) in leaving.iter().filter(|(old, _)| !in_use.contains(*old)) {
                    let position = |name| columns.columns.iter().position(|c| c.name() == name);
                    let Some(mut at) = position(old) else {
                        continue;
                    };
                    if let Some(later) = new.as_ref().and_then(position).filter(|new| *new > at) {
                        columns.columns.swap(at, later);
                        at = later;
                    }
                    columns.columns.remove(at);
                    (commit.marks).push(Mark::new(MarkKind::Rewritten, &retired_key(old), true));
                }
                commit.columns = Some(columns);
                Ok(!commit.marks.is_empty())
            },
        )?;
        Ok(())
    }
}

/// The key of the mark which says that a rewrite took a column away.
fn retired_key(name: &str) -> String {
    format!("column/{}", blake3::hash(name.as_bytes()))
}

/// The settings that a rewrite writes with.
fn settings_for(
    State {
        settings, columns, ..
    }: &State,
    schema: Option<&SortSchema>,
    asked: &RewriteOptions,
    relabeling: &Relabeling,
    job: &Job,
) -> Result<Settings> {
    let (own, mut new) = (&settings.options, relabeling.settings(settings)?);
    new.schema = schema.cloned().unwrap_or(new.schema);
    new.window_secs = asked.window.or(settings.window_secs);
    new.options.window_secs = None;
    if let Some(options) = &asked.options {
        if ![LayoutName::DEFAULT, own.layout].contains(&options.layout) {
            return Err(Error::Argument(
                "options has another layout than the index, and a layout cannot change; load the \
                 rows into a new index"
                    .into(),
            ));
        }
        new.options = WriteOptions {
            layout: own.layout,
            truncate_times: own.truncate_times || options.truncate_times,
            ..options.clone()
        };
    }
    let new = new.checked()?;
    if columns.columns.is_empty() {
        return Ok(new);
    }
    if new.window_secs.is_some() && columns.time.is_none() {
        return Err(Error::Argument(
            "window needs a time column, and this index has none".into(),
        ));
    }
    // A split without rows meets every refusal that one with rows would, before anything changes.
    let mut after = columns.clone();
    after.absorb(&relabeling.new_columns(columns)?)?;
    after.retain(|name| !relabeling.0.contains_key(name));
    let table = Table::new(after.schema(), Vec::new());
    let spec = after.spec(&new.schema, &table.schema);
    let rows = split::prepare(&table, &spec, &new.options, job)?;
    let in_any_layout = WriteOptions {
        encodings: new.options.encodings.clone(),
        bloom_filters: new.options.bloom_filters.clone(),
        ..WriteOptions::default()
    };
    split::encode(&rows, std::io::sink(), String::new(), &in_any_layout, job)?;
    Ok(new)
}

/// The first and last instant of the windows that a split has rows in, or of its rows.
fn span_nanos(split: &SplitMetadata, window_secs: Option<u64>) -> Option<(i128, i128)> {
    let (min, max) = split.time_range_nanos()?;
    let length = window_secs.map_or(1, |secs| i128::from(secs) * NANOS_PER_SEC);
    let start = |nanos: i128| nanos - nanos.rem_euclid(length);
    Some((start(min), start(max) + length - 1))
}

fn is_inside(split: &SplitMetadata, span: Option<(i128, i128)>, range: &Query) -> bool {
    let nanos = |time: Time| time.nanos(TimeUnit::Nanosecond);
    span.is_some_and(|(first, last)| {
        range.start.is_none_or(|start| nanos(start) <= first)
            && range.end.is_none_or(|end| last < nanos(end))
            && !window::has_null_times(split)
    })
}

/// Whether a split is from before one of its columns widened.
fn has_narrow_types(split: &SplitMetadata, columns: &Columns) -> bool {
    columns.widened_fields().iter().any(|now| {
        let stored = split
            .columns
            .iter()
            .find(|stored| stored.name == *now.name());
        stored.is_some_and(|stored| stored.data_type != now.data_type().to_string())
    })
}

impl Target {
    /// Whether a split may come out otherwise than it is.
    fn changes(&self, split: &SplitMetadata) -> bool {
        let changes = &self.relabeling.0;
        let may_change = |column: &ColumnSummary| {
            changes.contains_key(&column.name)
                || (!changes.is_empty() && LabelType::of_name(&column.data_type) == LabelType::Map)
        };
        self.is_forced
            || split.sort_schema != self.settings.schema
            || window::crosses(split, self.settings.window_secs)
            || split.columns.iter().any(may_change)
    }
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
            Err(_) if job.check().is_ok() && !index.read(job, all_live)? => return Ok(None),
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

    /// Appends a file's rows with their origins: a row group at once if that fits, since its
    /// columns are then decoded in parallel.
    fn copy(
        &self,
        file: &ParquetFile,
        columns: &Columns,
        appender: &mut Appender,
        job: &Job,
    ) -> Result<()> {
        let (relabeling, schema) = (&self.target.relabeling, file.schema());
        let (layout, ids) = (
            file.split_metadata()?.layout,
            schema.field_with_name(names::TIMESERIES_ID),
        );
        // The sorter's own ids are never null. It adds them again if the new schema has them.
        let has_given_ids = ids.is_ok_and(|ids| ids.is_nullable() || layout != LayoutName::DEFAULT);
        let keeps_ids = has_given_ids && !relabeling.changes_series(&schema, columns);
        let mut wanted: Vec<_> = schema.fields().iter().map(|f| f.name().clone()).collect();
        wanted.retain(|name| {
            Some(name.as_str()) != layout.derived_column()
                && (keeps_ids || name != names::TIMESERIES_ID)
        });
        let needs_ids = has_given_ids
            && !keeps_ids
            && !self.target.settings.schema.contains(names::TIMESERIES_ID)
            && !relabeling.0.contains_key(names::TIMESERIES_ID);
        let mut reader = OriginReader::new(file)?;
        let mut append = |table: Table| {
            let origins = reader.read(&table)?;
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
        };
        let room = self.target.memory_limit_bytes / READING_SHARE;
        for (number, group) in file.parquet().row_groups().iter().enumerate() {
            let parts = decoded_bytes(group, |_| true).div_ceil(room).max(1);
            let options = ReadOptions {
                columns: Some(wanted.clone()),
                strings: Strings::Stored,
                row_groups: Some(number..number + 1),
                batch_rows: (parts > 1)
                    .then(|| (group.num_rows().cast_unsigned() / parts) as usize),
                ..ReadOptions::default()
            };
            match parts {
                1 => append(file.read(&Query::default(), &options, job)?.0)?,
                _ => (file.scan(&Query::default(), &options, job)?)
                    .try_for_each(|batch| append(batch?.into()))?,
            }
        }
        Ok(())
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
