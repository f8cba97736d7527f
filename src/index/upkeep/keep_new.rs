//! Storing only those samples that an index does not have yet, by series and time.
//!
//! The rows are staged as any others are. Each staged split that shares time with a live one is
//! then read a few row groups at a time, and those samples are looked for in the live splits. What
//! is left is written again. The commit is made only if no split of that time has come meanwhile;
//! if one has, the staged rows are compared with that one too.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use arrow::array::{Array, AsArray, BooleanBufferBuilder};
use arrow::datatypes::Float64Type;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::compact::MERGE_MEMORY_BYTES;
use super::merges::{MergeWriter, OpenMerge};
use super::remove::{Unwanted, omit_empty_columns};
use super::samples::{Part, read_keys, time_unit};
use super::tombstones::Gone;
use crate::core::time::{Time, TimeUnit};
use crate::index::catalog::commit::from_json;
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{Compared, ids_of};
use crate::index::{Index, Staged, State};
use crate::model::selector::{METRIC_LABEL, Matcher, Op, Selector};
use crate::model::{LabelSets, SourceId, names};
use crate::sort::Duplicates;
use crate::split::read::{ParquetFile, Query};
use crate::split::{MergeInput, SplitMetadata};
use crate::{Job, Result};

/// What a staged row takes while it is looked for, with its share of the map of series.
const BYTES_PER_ROW: usize = 64;
/// A search for more metrics than this reads them all.
const MAX_NAMES: usize = 500;

/// Which samples count as stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewOnly {
    /// The sources whose rows do not count, such as those that the commit takes out.
    pub ignored: Vec<SourceId>,
    /// Whether the staged rows may repeat each other.
    pub may_repeat: bool,
    /// Set if these samples were loaded before. Those that were removed on purpose then stay out.
    pub again: Option<Again>,
}

/// An earlier load of the same samples.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Again {
    /// The index's last commit before that load.
    pub since_commit: u64,
    /// The end of the time that it covered.
    pub before_ms: i64,
    /// Whether the commit takes the earlier rows out. Only rows that were surely removed then stay
    /// out, and otherwise all that may have been.
    pub replaces: bool,
}

fn shares_time(a: (i128, i128), split: &SplitMetadata) -> bool {
    (split.time_range_nanos()).is_some_and(|b| a.0 <= b.1 && b.0 <= a.1)
}

impl Staged {
    fn meets(&self, other: &SplitMetadata) -> bool {
        let mut spans = self.splits.iter().filter_map(|own| own.time_range_nanos());
        spans.any(|span| shares_time(span, other))
    }

    /// The live splits of its time that it has not been compared with.
    pub(in crate::index) fn unseen_splits(
        &self,
        transaction: &mut Transaction,
    ) -> Result<Vec<SplitMetadata>> {
        let Some(compared) = self.compared.as_ref().filter(|_| !self.splits.is_empty()) else {
            return Ok(Vec::new());
        };
        let added = transaction.live_splits(compared.commit)?;
        let added: Result<Vec<_>> = added.iter().map(|text| from_json(text)).collect();
        Ok(added?.into_iter().filter(|s| self.meets(s)).collect())
    }
}

/// A staged row that is looked for.
#[derive(Clone, Copy)]
struct Row {
    tick: i64,
    /// Its position in its split.
    number: u64,
    value_bits: u64,
}

/// Some row groups of a staged split.
struct Sought {
    /// Each series' rows, by time.
    series: HashMap<u128, Vec<Row>>,
    unit: TimeUnit,
    /// What finds them all, and little else.
    query: Query,
}

impl Sought {
    fn read(
        file: &ParquetFile,
        part: &Part,
        (mut number, unit): (u64, TimeUnit),
        job: &Job,
    ) -> Result<Self> {
        let (mut series, mut metrics) = (HashMap::<_, Vec<_>>::default(), BTreeSet::new());
        read_keys(file, part, job, |keys| {
            let values = keys.rows.column_by_name(names::VALUE);
            let values = values.and_then(|values| values.as_primitive_opt::<Float64Type>());
            for (position, rows) in keys.runs() {
                let timed = rows.filter(|row| keys.ticks.is_valid(*row));
                (series.entry(keys.series[position]).or_default()).extend(timed.map(|row| Row {
                    tick: keys.ticks.value(row),
                    number: number + row as u64,
                    value_bits: values.map_or(0, |values| values.value(row).to_bits()),
                }));
            }
            number += keys.of_row.len() as u64;
            let name = Vec::from_iter(keys.rows.schema().index_of(names::METRIC_NAME));
            for labels in LabelSets::of(&keys.rows.clone().into(), &name, job)?.sets {
                metrics.insert(labels.first().map(|(_, name)| name.clone()));
            }
            Ok(true)
        })?;
        (series.values_mut()).for_each(|rows| rows.sort_by_key(|row| row.tick));
        let firsts = series.values().filter_map(|rows| rows.first());
        let lasts = series.values().filter_map(|rows| rows.last());
        let quoted = metrics.iter().flatten().map(|name| regex::escape(name));
        let mut matchers = Vec::new();
        if metrics.len() <= MAX_NAMES && !metrics.contains(&None) {
            let any = quoted.collect::<Vec<_>>().join("|");
            matchers.extend(Matcher::new(METRIC_LABEL, Op::Matches, &any).ok());
        }
        let instant = |tick, after| Time::Nanos(unit.to_nanos(tick) + after);
        let query = Query {
            selector: Selector::new(matchers),
            start: firsts.map(|row| row.tick).min().map(|t| instant(t, 0)),
            end: lasts.map(|row| row.tick).max().map(|t| instant(t, 1)),
        };
        Ok(Self {
            series,
            unit,
            query,
        })
    }

    /// Reports each row that has the series and time of an earlier one. It returns how many of
    /// those have another value.
    fn find_repeats(&self, found: &mut impl FnMut(u64)) -> u64 {
        let pairs = self.series.values().flat_map(|rows| rows.windows(2));
        let repeats = pairs.filter(|pair| pair[0].tick == pair[1].tick);
        let differs = |pair: &[Row]| {
            found(pair[1].number);
            u64::from(pair[0].value_bits != pair[1].value_bits)
        };
        repeats.map(differs).sum()
    }

    fn find_gone(&self, gone: &Gone, found: &mut impl FnMut(u64)) {
        let span = gone.nanos.0..=gone.nanos.1;
        for (_, rows) in self.series.iter().filter(|(key, _)| gone.may_have(**key)) {
            let inside = |row: &&Row| span.contains(&self.unit.to_nanos(row.tick));
            rows.iter().filter(inside).for_each(|row| found(row.number));
        }
    }

    /// Reports each row that a part of `file` has too.
    fn find_in(
        &self,
        file: &ParquetFile,
        part: &Part,
        job: &Job,
        found: &mut impl FnMut(u64),
    ) -> Result<()> {
        let Some(unit) = time_unit(file.split_metadata()?) else {
            return Ok(());
        };
        let own_tick = |tick: i64| {
            if unit == self.unit {
                return Some(tick);
            }
            let (nanos, step) = (unit.to_nanos(tick), self.unit.to_nanos(1));
            i64::try_from(nanos / step)
                .ok()
                .filter(|_| nanos % step == 0)
        };
        read_keys(file, part, job, |keys| {
            let sought: Vec<_> = keys.series.iter().map(|key| self.series.get(key)).collect();
            for (position, rows) in keys.runs() {
                let Some(sought) = sought[position] else {
                    continue;
                };
                let timed = rows.filter(|row| keys.ticks.is_valid(*row));
                let mut at = 0;
                for tick in timed.filter_map(|row| own_tick(keys.ticks.value(row))) {
                    // Both sides mostly have the same times, in the same order.
                    if sought.get(at).is_none_or(|next| next.tick != tick) {
                        at = sought.partition_point(|row| row.tick < tick);
                    }
                    while let Some(row) = sought.get(at).filter(|row| row.tick == tick) {
                        found(row.number);
                        at += 1;
                    }
                }
            }
            Ok(true)
        })
    }
}

/// What staged rows are compared with.
struct Comparison<'a> {
    index: &'a Index,
    state: State,
    /// Live splits, and those of the same commit that come first.
    others: Vec<SplitMetadata>,
    ignored: HashSet<SourceId>,
    gone: Vec<Gone>,
    may_repeat: bool,
}

/// Cuts a file's row groups into ranges of about so many rows, each with the number of its first.
fn chunks(file: &ParquetFile, max_rows: u64) -> Vec<(Range<usize>, u64)> {
    let (mut chunks, mut number): (Vec<(Range<usize>, u64)>, u64) = (Vec::new(), 0);
    for (at, group) in file.parquet().row_groups().iter().enumerate() {
        let end = number + group.num_rows().cast_unsigned();
        match chunks.last_mut() {
            Some((groups, first)) if end - *first <= max_rows => groups.end = at + 1,
            _ => chunks.push((at..at + 1, number)),
        }
        number = end;
    }
    chunks
}

impl Comparison<'_> {
    /// The rows of a staged split that are new. None if they all are. `earlier` are the staged
    /// splits that it may repeat.
    fn new_rows(
        &self,
        (split, earlier): (&SplitMetadata, &[SplitMetadata]),
        memory_limit: usize,
        job: &Job,
    ) -> Result<Option<MergeInput>> {
        let Some((span, unit)) = split.time_range_nanos().zip(time_unit(split)) else {
            return Ok(None);
        };
        let ignored = Unwanted::Sources(self.ignored.clone());
        let mut others = Vec::new();
        for other in self.others.iter().filter(|other| shares_time(span, other)) {
            if !ignored.fills(other)? {
                others.push((other, ignored.has_source_in(other)?));
            }
        }
        let earlier = earlier.iter().filter(|other| shares_time(span, other));
        others.extend(earlier.map(|other| (other, false)));
        let gone = (self.gone.iter()).filter(|gone| shares_time(gone.nanos, split));
        if others.is_empty() && gone.clone().count() == 0 && !self.may_repeat {
            return Ok(None);
        }

        let file = self.index.open_split(split, job)?;
        let mut kept = BooleanBufferBuilder::new(split.num_rows as usize);
        kept.append_n(split.num_rows as usize, true);
        let found = &mut |number: u64| kept.set_bit(number as usize, false);
        for (groups, number) in chunks(&file, (memory_limit / BYTES_PER_ROW) as u64) {
            let own = Part {
                row_groups: Some(groups.clone()),
                also: self.may_repeat.then_some(names::VALUE),
                ..Part::default()
            };
            let sought = Sought::read(&file, &own, (number, unit), job)?;
            let narrow = |row_groups| Part {
                query: sought.query.clone(),
                row_groups,
                ..Part::default()
            };
            gone.clone().for_each(|gone| sought.find_gone(gone, found));
            if self.may_repeat && sought.find_repeats(found) > 0 {
                job.warn(
                    "the reading options make one series of several that have different values at \
                     one time, and only one of those is stored; unless they are replicas, keep the \
                     label that tells them apart",
                );
            }
            if self.may_repeat && groups.start > 0 {
                sought.find_in(&file, &narrow(Some(0..groups.start)), job, found)?;
            }
            for (other, has_ignored) in &others {
                if sought.query.skips(other).is_some() {
                    continue;
                }
                let other = self.index.open_split(other, job)?;
                let mut part = narrow(None);
                if *has_ignored {
                    let rest = MergeInput::without_sources(other.clone(), &self.ignored, job)?;
                    part.mask = rest.kept_among(&part.query, job)?;
                }
                sought.find_in(&other, &part, job, found)?;
            }
        }
        let rest = MergeInput::of_rows(file, kept.finish());
        Ok((rest.num_rows() < split.num_rows).then_some(rest))
    }

    /// Leaves in `staged` only what is new. After an error it is as it was.
    fn apply(&self, staged: &mut Staged, job: &Job) -> Result<()> {
        let limit = staged.memory_limit_bytes.unwrap_or(u64::MAX);
        let writer = MergeWriter {
            index: self.index,
            options: &self.state.settings.options,
            duplicates: Duplicates::Keep,
            lease_id: &staged.lease_id,
            memory_limit: limit.min(MERGE_MEMORY_BYTES as u64) as usize,
        };
        let (mut kept, mut replaced) = (Vec::new(), Vec::new());
        for (at, split) in staged.splits.iter().enumerate() {
            let earlier = &staged.splits[..if self.may_repeat { at } else { 0 }];
            let Some(mut rest) = self.new_rows((split, earlier), writer.memory_limit, job)? else {
                kept.push(split.clone());
                continue;
            };
            replaced.push(split.clone());
            if rest.num_rows() > 0 {
                omit_empty_columns(&mut rest, &self.state, job)?;
                let merge = OpenMerge {
                    spec: rest.spec()?,
                    inputs: vec![rest],
                    widened: Vec::new(),
                };
                kept.extend(writer.stage(vec![merge], job)?.splits);
            }
        }
        if !replaced.is_empty() {
            (self.index).discard_splits(&ids_of(&replaced), &staged.lease_id, job)?;
            // A label that only deleted rows had must not come back as a column.
            let columns = || kept.iter().flat_map(|split| &split.columns);
            (staged.columns).retain(|name| columns().any(|column| column.name == name));
            if kept.is_empty() {
                staged.columns = Default::default();
            }
            let rows = staged.num_rows();
            staged.splits = kept;
            staged.duplicates_dropped += rows - staged.num_rows();
        }
        Ok(())
    }
}

impl Index {
    /// Leaves out of `staged` the rows whose series and time the index has. They count as
    /// duplicates. [`Index::publish_replacing`] does the same for what is committed meanwhile.
    pub fn keep_new(&self, mut staged: Staged, rule: &NewOnly, job: &Job) -> Result<Staged> {
        let spans = staged
            .splits
            .iter()
            .filter_map(|own| own.time_range_nanos());
        let query = Query {
            start: spans.clone().map(|span| span.0).min().map(Time::Nanos),
            end: spans.map(|span| span.1 + 1).max().map(Time::Nanos),
            ..Query::default()
        };
        if !query.has_time_range() {
            return Ok(staged);
        }
        self.despite_gc(job, || {
            let snapshot = self.snapshot(&query, job)?;
            let commit = snapshot.state.last_commit;
            // These are read second, so that a row that is being deleted shows in one or the other.
            let gone = rule.again.map(|again| self.gone_before(again, job));
            let comparison = Comparison {
                index: self,
                state: snapshot.state,
                others: snapshot.splits.iter().map(|own| (**own).clone()).collect(),
                ignored: rule.ignored.iter().copied().collect(),
                gone: gone.transpose()?.unwrap_or_default(),
                may_repeat: rule.may_repeat,
            };
            comparison.apply(&mut staged, job)?;
            let ignored = rule.ignored.clone();
            staged.compared = Some(Compared { commit, ignored });
            Ok(())
        })?;
        Ok(staged)
    }

    fn gone_before(&self, again: Again, job: &Job) -> Result<Vec<Gone>> {
        let last = TimeUnit::Millisecond.to_nanos(again.before_ms) - 1;
        let mut all = self.gone_since(again.since_commit, job)?;
        all.retain(|gone| gone.nanos.0 <= last && (gone.knows_series() || !again.replaces));
        (all.iter_mut()).for_each(|gone| gone.nanos.1 = gone.nanos.1.min(last));
        Ok(all)
    }

    /// Compares `staged` with the `earlier` splits of its commit, and with those that have been
    /// committed since [`Index::keep_new`]. It does nothing to rows that did not go through that.
    pub(in crate::index) fn keep_still_new(
        &self,
        staged: &mut Staged,
        earlier: &[SplitMetadata],
        job: &Job,
    ) -> Result<()> {
        let Some(Compared { ignored, .. }) = staged.compared.clone() else {
            return Ok(());
        };
        self.despite_gc(job, || {
            self.catch_up(job)?;
            let (state, unseen) = self.read(job, |t| Ok((t.state()?, staged.unseen_splits(t)?)))?;
            let (commit, ignored) = (state.last_commit, ignored.clone());
            let comparison = Comparison {
                index: self,
                state,
                others: [&unseen, earlier].concat(),
                ignored: ignored.iter().copied().collect(),
                gone: Vec::new(),
                may_repeat: false,
            };
            comparison.apply(staged, job)?;
            staged.compared = Some(Compared { commit, ignored });
            Ok(())
        })
    }

    /// Makes the parts of one commit that went through [`Index::keep_new`] repeat each other in
    /// nothing.
    pub fn keep_apart(&self, parts: &mut [Staged], job: &Job) -> Result<()> {
        let mut earlier = Vec::new();
        for part in parts.iter_mut().filter(|part| part.compared.is_some()) {
            self.keep_still_new(part, &earlier, job)?;
            earlier.extend_from_slice(&part.splits);
        }
        Ok(())
    }
}
