//! Writing old rows anew: in another order, window or encoding, or under other column names.
//!
//! This file works out what is asked for and which windows need it; `rewrite_task` does the work.
//! Each commit marks its new splits with a digest of what was asked for, so a rewrite that is run
//! again goes on where it stopped.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::json;

use super::merges::{Damage, MergeInputs};
use super::relabel::Relabeling;
use super::rewrite_task::Target;
pub use super::rewrite_task::{RewriteTask, Rewriting};
use crate::core::executor::{Executor, run_all};
use crate::core::given::Size;
use crate::core::time::{Time, TimeUnit};
use crate::index::append::appender::DEFAULT_MEMORY_LIMIT_BYTES;
use crate::index::catalog::commit::{Mark, MarkKind, Operation, from_json};
use crate::index::catalog::options::Window;
use crate::index::catalog::window::{self, NANOS_PER_SEC};
use crate::index::{Columns, Index, Settings, State};
use crate::model::{LabelType, SortSchema, names};
use crate::split::read::Query;
use crate::split::{self, ColumnSummary, LayoutName, SplitMetadata, WriteOptions};
use crate::{Error, Job, Result, Table};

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
