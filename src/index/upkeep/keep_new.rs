//! Storing only those samples that an index does not have yet, by series and time.
//!
//! The rows are staged as any others are. Each staged split that shares time with a live one is
//! then read a few row groups at a time, and those samples are looked for in the live splits. What
//! is left is written again. The commit is made only if no split of that time has come meanwhile;
//! if one has, the staged rows are compared with that one too.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use serde::{Deserialize, Serialize};

use super::compact::MERGE_MEMORY_BYTES;
use super::merges::{MergeWriter, OpenMerge};
use super::remove::{Unwanted, omit_empty_columns};
use super::samples::{Part, label_columns, time_unit};
use super::sought::Sought;
use super::tombstones::Gone;
use crate::core::time::{Time, TimeUnit};
use crate::index::catalog::commit::from_json;
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{Compared, OtherValue, ids_of};
use crate::index::{Index, Staged, State};
use crate::model::SourceId;
use crate::sort::Duplicates;
use crate::split::read::{ParquetFile, Query};
use crate::split::{ColumnSummary, MergeInput, SplitMetadata};
use crate::{Job, Result};

/// What a staged row takes while it is looked for, with its share of the map of series.
const BYTES_PER_ROW: usize = 64;

/// Which samples count as stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewOnly {
    /// The sources whose rows do not count, such as those that the commit takes out.
    pub ignored: Vec<SourceId>,
    /// Whether no rows count, so that only those stay out that were removed on purpose.
    pub ignores_all: bool,
    /// Whether the staged rows may repeat each other.
    pub may_repeat: bool,
    /// What becomes of a sample whose series has another value at its time.
    pub other_value: OtherValue,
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

/// What staged rows are compared with.
struct Comparison<'a> {
    index: &'a Index,
    state: State,
    /// Live splits, and those of the same commit that come first.
    others: Vec<SplitMetadata>,
    gone: Vec<Gone>,
    rule: &'a NewOnly,
    /// Whether `others` will stay as they are, so that it is worth a warning if they double rows.
    may_warn: bool,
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
        let rule = self.rule;
        let ignored: HashSet<_> = rule.ignored.iter().copied().collect();
        let unwanted = Unwanted::Sources(ignored.clone());
        let live = || self.others.iter().filter(|other| shares_time(span, other));
        let mut others = Vec::new();
        for other in live().filter(|_| !rule.ignores_all) {
            if !unwanted.fills(other)? {
                others.push((other, unwanted.has_source_in(other)?));
            }
        }
        let earlier = earlier.iter().filter(|other| shares_time(span, other));
        others.extend(earlier.map(|other| (other, false)));
        let gone = (self.gone.iter()).filter(|gone| shares_time(gone.nanos, split));
        if others.is_empty() && gone.clone().count() == 0 && !rule.may_repeat {
            return Ok(None);
        }

        let file = self.index.open_split(split, job)?;
        let mut kept = BooleanBufferBuilder::new(split.num_rows as usize);
        kept.append_n(split.num_rows as usize, true);
        let (by_value, mut has_conflict) = (rule.other_value == OtherValue::Sample, false);
        for (groups, number) in chunks(&file, (memory_limit / BYTES_PER_ROW) as u64) {
            let part = |query: &Query, row_groups| Part {
                query: query.clone(),
                row_groups,
                with_values: true,
                ..Part::default()
            };
            let own = part(&Query::default(), Some(groups.clone()));
            let sought = Sought::read(&file, &own, (number, unit), by_value, job)?;
            let query = &sought.query;
            let removed = gone.clone().flat_map(|gone| sought.under(gone));
            let removed = removed.map(|number| kept.set_bit(number as usize, false));
            // A row that the index has was not removed, but came later.
            if removed.count() > 0 && rule.again.is_some_and(|again| again.replaces) {
                let found = &mut |number, _| kept.set_bit(number as usize, true);
                for other in live().filter(|other| query.skips(other).is_none()) {
                    let other = self.index.open_split(other, job)?;
                    sought.find_in(&other, &part(query, None), job, found)?;
                }
            }
            let found = &mut |number, is_equal: bool| {
                kept.set_bit(number as usize, false);
                has_conflict |= !is_equal;
            };
            if rule.may_repeat {
                sought.find_repeats(found);
                if groups.start > 0 {
                    sought.find_in(&file, &part(query, Some(0..groups.start)), job, found)?;
                }
            }
            for (other, has_ignored) in &others {
                if query.skips(other).is_some() {
                    continue;
                }
                let (other, mut part) = (self.index.open_split(other, job)?, part(query, None));
                if *has_ignored {
                    let rest = MergeInput::without_sources(other.clone(), &ignored, job)?;
                    part.mask = rest.kept_among(query, job)?;
                }
                sought.find_in(&other, &part, job, found)?;
            }
        }
        if has_conflict && rule.other_value == OtherValue::Conflict {
            job.warn(
                "some samples were left out although their series has another value at that time; \
                 if they are corrections, give changed=\"replace\", and if they are another \
                 server's, tell them apart with constants=",
            );
        }
        let rest = MergeInput::of_rows(file.clone(), kept.finish());
        if rest.num_rows() < split.num_rows {
            return Ok(Some(rest));
        }
        for (other, _) in others.into_iter().filter(|_| self.may_warn) {
            self.warn_of_external_labels((&file, unit), other, job)?;
        }
        Ok(None)
    }

    /// A server adds its external labels to a remote read, but not to its blocks. So this warns if
    /// `other` has the first samples of `file` but for labels that only one of the two has.
    fn warn_of_external_labels(
        &self,
        (file, unit): (&ParquetFile, TimeUnit),
        other: &SplitMetadata,
        job: &Job,
    ) -> Result<()> {
        let own = file.split_metadata()?;
        let mut extra = Vec::new();
        for (a, b) in [(own, other), (other, own)] {
            let is_lacking = |name: &str| b.columns.iter().all(|column| column.name != name);
            let is_extra = |c: &&ColumnSummary| c.null_count == Some(0) && is_lacking(&c.name);
            extra.extend(a.columns.iter().filter(is_extra).map(|c| c.name.clone()));
        }
        if extra.is_empty() {
            return Ok(());
        }
        let other = self.index.open_split(other, job)?;
        let labels = [label_columns(file)?, label_columns(&other)?].concat();
        extra.retain(|name| labels.contains(name));
        if extra.is_empty() {
            return Ok(());
        }
        let part = |query, row_groups| Part {
            query,
            row_groups,
            with_values: true,
            without: &extra,
            mask: None,
        };
        let first = part(Query::default(), Some(0..1));
        let (sought, mut is_twin) = (Sought::read(file, &first, (0, unit), true, job)?, false);
        let found = &mut |_, _| is_twin = true;
        sought.find_in(&other, &part(sought.query.clone(), None), job, found)?;
        if is_twin {
            job.warn(format!(
                "some samples are now stored twice, with and without the label(s) {}; a server \
                 adds its external labels to a remote read but not to its blocks, so load the \
                 blocks with those labels as constants= and with changed=\"replace\"",
                extra.join(", ")
            ));
        }
        Ok(())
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
            let earlier = &staged.splits[..if self.rule.may_repeat { at } else { 0 }];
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
                gone: gone.transpose()?.unwrap_or_default(),
                rule,
                may_warn: rule.again.is_none_or(|again| !again.replaces),
            };
            comparison.apply(&mut staged, job)?;
            staged.compared = (!rule.ignores_all).then(|| Compared {
                commit,
                ignored: rule.ignored.clone(),
                other_value: rule.other_value,
            });
            Ok(())
        })?;
        Ok(staged)
    }

    fn gone_before(&self, again: Again, job: &Job) -> Result<Vec<Gone>> {
        let last = TimeUnit::Millisecond.to_nanos(again.before_ms) - 1;
        let mut all = self.gone_since(again.since_commit, job)?;
        all.retain(|gone| gone.nanos.0 <= last && (gone.is_exact() || !again.replaces));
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
        let Some(compared) = staged.compared.clone() else {
            return Ok(());
        };
        let rule = NewOnly {
            ignored: compared.ignored.clone(),
            other_value: compared.other_value,
            ..NewOnly::default()
        };
        self.despite_gc(job, || {
            self.catch_up(job)?;
            let (state, unseen) = self.read(job, |t| Ok((t.state()?, staged.unseen_splits(t)?)))?;
            let commit = state.last_commit;
            let comparison = Comparison {
                index: self,
                state,
                others: [&unseen, earlier].concat(),
                gone: Vec::new(),
                rule: &rule,
                may_warn: false,
            };
            comparison.apply(staged, job)?;
            staged.compared = Some(Compared {
                commit,
                ..compared.clone()
            });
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
