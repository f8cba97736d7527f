//! Taking rows out of an index in one commit: what delete, unload, replace and repair share.
//!
//! Each split that holds unwanted rows is written again without them, under a lease, and one commit
//! swaps them all. If another writer replaces one of them first, nothing is committed: the removal
//! looks at the index again, keeps the work that still holds, and does the rest.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::compact::MERGE_MEMORY_BYTES;
use super::merges::{MergeWriter, OpenMerge, batches, is_damage};
use crate::index::catalog::commit::{Commit, Operation, from_json};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::add_splits;
use crate::index::{Columns, Index, State};
use crate::model::{Origin, SourceId, names};
use crate::sort::Duplicates;
use crate::split::read::{ParquetFile, Query};
use crate::split::{ColumnSummary, MergeInput, SplitMetadata};
use crate::{Error, Job, Result};

/// The rows that are to go.
pub(in crate::index) enum Unwanted {
    /// Those that a scan for this query returns.
    Rows(Query),
    /// Those that only these sources brought. Other rows forget these sources.
    Sources(HashSet<SourceId>),
}

impl Unwanted {
    /// Whether a split's metadata shows one of the sources.
    pub(super) fn has_source_in(&self, split: &SplitMetadata) -> Result<bool> {
        let Self::Sources(sources) = self else {
            return Ok(false);
        };
        let has_one =
            |origin: &Origin| (origin.sources().iter().flatten()).any(|id| sources.contains(id));
        Ok(split.origins()?.iter().any(|(origin, _)| has_one(origin)))
    }

    /// Whether a split's metadata shows that none of its rows stays.
    pub(super) fn fills(&self, split: &SplitMetadata) -> Result<bool> {
        let Self::Sources(sources) = self else {
            return Ok(false);
        };
        let goes = |source: &Option<SourceId>| source.is_some_and(|id| sources.contains(&id));
        Ok((split.origins()?.iter()).all(|(origin, _)| origin.sources().iter().all(goes)))
    }
}

/// What a removal did, or would do.
#[derive(Clone, Debug, Default)]
pub(in crate::index) struct Removed {
    pub rows: u64,
    pub splits_rewritten: u64,
    pub splits_dropped: u64,
    /// The number of its commit, if it made one.
    pub commit: Option<u64>,
}

/// What becomes of a live split.
#[derive(Clone)]
enum Fate {
    Stays,
    Dropped,
    /// So many of its rows stay, in this split. A dry run writes none.
    Rewritten(u64, Option<Box<SplitMetadata>>),
}

/// The changes that remove the rows from the index as it was at one commit.
struct RemovalPlan {
    commit: u64,
    removed: Vec<String>,
    added: Vec<SplitMetadata>,
    /// The columns that only the removed rows had values in.
    emptied_columns: HashSet<String>,
    counts: Removed,
}

/// A removal that is under way.
pub(in crate::index) struct Removal<'a> {
    index: &'a Index,
    unwanted: &'a Unwanted,
    /// Splits that are not looked at.
    ignored: &'a [String],
    /// By split id. Splits never change, so this holds from one attempt to the next.
    fates: HashMap<String, Fate>,
}

impl<'a> Removal<'a> {
    /// The caller deals with the `ignored` splits, which may be lost.
    pub fn new(index: &'a Index, unwanted: &'a Unwanted, ignored: &'a [String]) -> Self {
        Self {
            index,
            unwanted,
            ignored,
            fates: HashMap::new(),
        }
    }

    /// Counts what would go, and writes nothing.
    pub fn dry_run(mut self, job: &Job) -> Result<Removed> {
        Ok(self.plan(None, job)?.counts)
    }

    /// Removes the rows. `decide` then adds to the same commit, and says whether to make it; it
    /// must extend the commit's lists, and not replace them. `added` describes the splits it adds.
    pub fn commit(
        mut self,
        operation: Operation,
        added: &[SplitMetadata],
        job: &Job,
        mut decide: impl FnMut(&mut Transaction, State, &mut Commit) -> Result<bool>,
    ) -> Result<Removed> {
        let lease = self.index.lease(job)?;
        loop {
            let plan = self.plan(Some(lease.id()), job)?;
            let splits = [&plan.added, added].concat();
            let (mut is_current, mut number) = (false, 0);
            let is_made = self
                .index
                .commit(operation, &splits, job, |t, mut state, commit| {
                    (is_current, number) = (self.is_current(&plan, t)?, commit.number);
                    if !is_current {
                        return Ok(false);
                    }
                    commit.removed.clone_from(&plan.removed);
                    add_splits(t, commit, &plan.added)?;
                    self.forget_columns(&plan, t, &mut state.columns, commit)?;
                    decide(t, state, commit)
                })?;
            if is_current {
                let commit = is_made.then_some(number);
                return Ok(Removed {
                    commit,
                    ..plan.counts
                });
            }
        }
    }

    /// Whether the plan still removes all that it should.
    ///
    /// A delete spares rows that were appended after it looked, as if they had come after it, so a
    /// busy writer cannot keep it from ending. A source's rows all go, since its checkpoint does.
    fn is_current(&self, plan: &RemovalPlan, transaction: &mut Transaction) -> Result<bool> {
        for split_id in &plan.removed {
            if !transaction.is_live(split_id)? {
                return Ok(false);
            }
        }
        if let Unwanted::Sources(_) = self.unwanted {
            for text in transaction.live_splits(plan.commit)? {
                let split = from_json(&text)?;
                if self.unwanted.has_source_in(&split)? && !self.ignored.contains(&split.split_id) {
                    return Ok(false);
                }
            }
        }
        for number in plan.commit + 1..=transaction.last_commit()? {
            let commit = transaction.record(number)?.map(|text| Commit::parse(&text));
            if (commit.transpose()?).is_none_or(|commit| commit.operation == Operation::Restore) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes the emptied columns out of the index, unless a split has brought one meanwhile. An
    /// index whose last source is unloaded forgets all, as a wrong file may have set their types.
    fn forget_columns(
        &self,
        plan: &RemovalPlan,
        transaction: &mut Transaction,
        columns: &mut Columns,
        commit: &mut Commit,
    ) -> Result<()> {
        let may_end_empty = matches!(self.unwanted, Unwanted::Sources(_))
            && plan.counts.splits_dropped > 0
            && plan.added.is_empty()
            && self.ignored.is_empty();
        if plan.emptied_columns.is_empty() && !may_end_empty {
            return Ok(());
        }
        let removed: HashSet<_> = plan.removed.iter().collect();
        let (mut emptied, mut is_empty) = (plan.emptied_columns.clone(), may_end_empty);
        for text in transaction.live_splits(0)? {
            let split: SplitMetadata = from_json(&text)?;
            if !removed.contains(&split.split_id) {
                emptied.retain(|name| !has_column(&split, name));
                is_empty = false;
            }
            if emptied.is_empty() && !is_empty {
                return Ok(());
            }
        }
        match is_empty {
            true => *columns = Columns::default(),
            false => columns.retain(|name| !emptied.contains(name)),
        }
        commit.columns = Some(columns.clone());
        Ok(())
    }

    /// Stages what the live splits need, or only counts if there is no lease.
    fn plan(&mut self, lease_id: Option<&str>, job: &Job) -> Result<RemovalPlan> {
        let index = self.index;
        index.despite_gc(job, || self.plan_once(lease_id, job))
    }

    fn plan_once(&mut self, lease_id: Option<&str>, job: &Job) -> Result<RemovalPlan> {
        let snapshot = self.index.snapshot(&Query::default(), job)?;
        let state = &snapshot.state;
        let query = match self.unwanted {
            Unwanted::Rows(query) => state.columns.bind(query, job)?,
            Unwanted::Sources(_) => Query::default(),
        };
        let mut live: Vec<_> = snapshot.splits.iter().map(AsRef::as_ref).collect();
        live.retain(|split| !self.ignored.contains(&split.split_id));
        let mut suspects = Vec::new();
        for split in &live {
            let is_suspect = match self.unwanted {
                _ if self.fates.contains_key(&split.split_id) => false,
                Unwanted::Rows(_) => query.skips(split).is_none(),
                Unwanted::Sources(_) => self.unwanted.has_source_in(split)?,
            };
            if is_suspect && self.unwanted.fills(split)? {
                self.fates.insert(split.split_id.clone(), Fate::Dropped);
            } else if is_suspect {
                suspects.push(*split);
            }
        }
        let pass = Pass {
            state,
            query: &query,
            lease_id,
            is_forced: false,
        };
        self.decide_fates(&suspects, &pass, job)?;

        // A split may have a column of nulls for no other reason than that it was written with
        // rows that now go. Its name would give them away.
        let emptied_columns = self.emptied_columns(&live, state, job)?;
        let names_one = |split: &&SplitMetadata| {
            matches!(self.fate(split), Fate::Stays)
                && emptied_columns.iter().any(|name| has_column(split, name))
        };
        let named: Vec<_> = live.iter().copied().filter(names_one).collect();
        if lease_id.is_some() {
            let forced = Pass {
                is_forced: true,
                ..pass
            };
            match self.decide_fates(&named, &forced, job) {
                // Damage in a window without unwanted rows does not stop the removal.
                Err(error) if is_damage(&error) => job.warn(error.to_string()),
                outcome => outcome?,
            }
        }

        let mut plan = RemovalPlan {
            commit: state.last_commit,
            removed: Vec::new(),
            added: Vec::new(),
            emptied_columns,
            counts: Removed::default(),
        };
        for split in live {
            let rows_kept = match self.fate(split) {
                Fate::Stays => continue,
                Fate::Dropped => {
                    plan.counts.splits_dropped += 1;
                    0
                }
                Fate::Rewritten(rows, new) => {
                    plan.counts.splits_rewritten += 1;
                    plan.added.extend(new.as_deref().cloned());
                    *rows
                }
            };
            plan.counts.rows += split.num_rows - rows_kept;
            plan.removed.push(split.split_id.clone());
        }
        Ok(plan)
    }

    fn fate(&self, split: &SplitMetadata) -> &Fate {
        self.fates.get(&split.split_id).unwrap_or(&Fate::Stays)
    }

    /// The columns of the splits that go, in which no row that stays has a value.
    fn emptied_columns(
        &self,
        live: &[&SplitMetadata],
        state: &State,
        job: &Job,
    ) -> Result<HashSet<String>> {
        let going = (live.iter()).filter(|split| !matches!(self.fate(split), Fate::Stays));
        let names = going.flat_map(|split| &split.columns).map(|c| &c.name);
        let mut emptied: HashSet<_> = names.cloned().collect();
        emptied.retain(|name| !is_lasting(name, state));
        for split in live {
            let staying = match self.fate(split) {
                Fate::Stays => *split,
                Fate::Rewritten(_, Some(new)) => new,
                _ => continue,
            };
            for column in &staying.columns {
                if emptied.contains(&column.name) && self.may_have_values(staying, column, job)? {
                    emptied.remove(&column.name);
                }
            }
        }
        Ok(emptied)
    }

    /// Only the file tells this for a nested column.
    fn may_have_values(
        &self,
        split: &SplitMetadata,
        column: &ColumnSummary,
        job: &Job,
    ) -> Result<bool> {
        if let Some(nulls) = column.null_count {
            return Ok(nulls < split.num_rows);
        }
        let file = self.index.open_split(split, job);
        match file.and_then(|file| MergeInput::from(file).has_values(&column.name, job)) {
            Err(error) if is_damage(&error) => Ok(true),
            found => found,
        }
    }

    /// Reads splits to find what stays of them, and stages that.
    fn decide_fates(&mut self, splits: &[&SplitMetadata], pass: &Pass, job: &Job) -> Result<()> {
        let writer = MergeWriter {
            index: self.index,
            options: &pass.state.settings.options,
            duplicates: Duplicates::Keep,
            lease_id: pass.lease_id.unwrap_or_default(),
            memory_limit: MERGE_MEMORY_BYTES,
        };
        let alone: Vec<_> = splits.iter().map(|split| vec![(*split).clone()]).collect();
        let mut done = 0;
        for batch in batches(&alone) {
            job.progress("removing", "splits", done, Some(splits.len() as u64));
            done += batch.len() as u64;
            let files = writer.open(batch, job)?.into_par_iter();
            let rest: Vec<_> =
                job.parallel(|| files.map(|file| self.rest_of(file, pass, job)).collect())?;
            let (mut rewritten, mut merges) = (Vec::new(), Vec::new());
            for (split, rest) in batch.iter().flatten().zip(rest) {
                let id = split.split_id.clone();
                match rest {
                    None => drop(self.fates.insert(id, Fate::Stays)),
                    Some(rest) if rest.num_rows() == 0 => {
                        drop(self.fates.insert(id, Fate::Dropped))
                    }
                    Some(rest) if pass.lease_id.is_none() => {
                        self.fates
                            .insert(id, Fate::Rewritten(rest.num_rows(), None));
                    }
                    Some(rest) => {
                        rewritten.push(id);
                        merges.push(OpenMerge {
                            spec: rest.spec()?,
                            inputs: vec![rest],
                            widened: Vec::new(),
                        });
                    }
                }
            }
            for (id, new) in rewritten.into_iter().zip(writer.stage(merges, job)?.splits) {
                (self.fates).insert(id, Fate::Rewritten(new.num_rows, Some(new.into())));
            }
        }
        Ok(())
    }

    /// The rows of a file that stay, and the columns that they have values in. None if the file
    /// stays as it is.
    fn rest_of(&self, file: ParquetFile, pass: &Pass, job: &Job) -> Result<Option<MergeInput>> {
        let mut rest = match self.unwanted {
            _ if pass.is_forced => file.clone().into(),
            Unwanted::Sources(sources) => MergeInput::without_sources(file.clone(), sources, job)?,
            Unwanted::Rows(_) => match MergeInput::without_rows(file.clone(), pass.query, job)? {
                rest if rest.num_rows() == file.num_rows() => return Ok(None),
                rest => rest,
            },
        };
        if rest.num_rows() > 0 && pass.lease_id.is_some() {
            omit_empty_columns(&mut rest, pass.state, job)?;
        }
        Ok(Some(rest))
    }
}

impl Index {
    /// Does `work` again if it misses a split that another writer has replaced and gc has taken.
    pub(super) fn despite_gc<T>(
        &self,
        job: &Job,
        mut work: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            let commit = self.catch_up(job)?;
            let removed = || self.peek_caught_up(job, |t| t.removed_since(commit));
            match work() {
                Err(Error::NotFound(_)) if !removed()?.is_empty() => {}
                outcome => return outcome,
            }
        }
    }
}

/// Leaves out the columns in which no row that stays has a value.
pub(super) fn omit_empty_columns(rest: &mut MergeInput, state: &State, job: &Job) -> Result<()> {
    let (mut empty, file) = (Vec::new(), rest.file.clone());
    let columns = &file.split_metadata()?.columns;
    for name in columns.iter().map(|column| &column.name) {
        if !is_lasting(name, state) && !rest.has_values(name, job)? {
            empty.push(name);
        }
    }
    // Parquet needs a column, even for rows of nothing but nulls.
    empty.truncate(columns.len() - 1);
    empty.into_iter().for_each(|name| rest.omit_column(name));
    Ok(())
}

/// How splits are looked at.
#[derive(Clone, Copy)]
struct Pass<'a> {
    state: &'a State,
    /// The unwanted rows, as every split reads it.
    query: &'a Query,
    lease_id: Option<&'a str>,
    /// Whether the splits are rewritten only to shed their columns of nulls.
    is_forced: bool,
}

fn has_column(split: &SplitMetadata, name: &str) -> bool {
    split.columns.iter().any(|column| column.name == name)
}

/// Whether a column stays without any value, since the model or the index's settings name it.
fn is_lasting(
    name: &str,
    State {
        settings, columns, ..
    }: &State,
) -> bool {
    (names::is_reserved(name) && !names::is_exemplar(name))
        || columns.time.as_ref().is_some_and(|time| time.name == name)
        || settings.schema.contains(name)
        || settings.options.encodings.contains_key(name)
        || settings.options.bloom_filters.iter().any(|own| own == name)
}
