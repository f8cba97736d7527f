//! Mending an index: first its log and metastore from each other, then its lost splits.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use serde::Serialize;
use serde_json::json;

use super::audit::{Audit, Fault};
use super::commit::{Commit, Mark, MarkKey, MarkKind, Operation, from_json};
use super::ledger::Ledger;
use super::log::record_location;
use super::metastore::Transaction;
use super::outline::may_overlap;
use super::replay::by_id;
use super::verify::{Condition, VerifyTask, condition_of, describes};
use super::window::{has_null_times, time_range_secs};
use crate::core::executor::Executor;
use crate::index::Index;
use crate::split::SplitMetadata;
use crate::{Error, Job, Result};

/// With a source's id, this is the key of the checkpoint that makes a backfill load it again.
const LOST_SOURCE: &str = "lost/1/";

/// What [`Index::repair`] did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Repair {
    /// A sentence for each fault that was mended without losing a row.
    pub mended: Vec<String>,
    /// The splits that were taken out with their rows.
    pub lost: Vec<LostSplit>,
    /// How many sources the next backfill will load again.
    pub sources_to_reload: usize,
    /// The batch ids that can be appended again, as all their rows are gone.
    pub batch_ids: Vec<String>,
}

/// A split whose rows are gone from an index.
#[derive(Clone, Debug, Serialize)]
pub struct LostSplit {
    /// Its id.
    pub split_id: String,
    /// What was wrong with its file.
    pub problem: String,
    /// Its rows; 0 if neither the metastore nor the log knew them any more.
    pub num_rows: u64,
    /// The start of the second that held its earliest time, in milliseconds since 1970.
    pub start_ms: Option<i64>,
    /// The end of the second that held its latest time.
    pub end_ms: Option<i64>,
}

/// Live splits that a compaction wrote, and the splits that it merged into them.
struct Unmerge {
    outputs: Vec<String>,
    inputs: Vec<SplitMetadata>,
    /// The commit before the compaction.
    before: u64,
}

impl Index {
    /// Mends what [`Index::verify`] finds. The index need not open.
    pub fn repair(&self, executor: &mut dyn Executor<VerifyTask>, job: &Job) -> Result<Repair> {
        self.check_not_replaced(job)?;
        let audit = self.audit(job)?;
        let Some(ledger) = &audit.ledger else {
            return Err(beyond_repair(&audit));
        };
        let was_refilled = self.mend_catalog(&audit, ledger, job)?;
        let mut report = Repair {
            mended: audit.faults.iter().map(ToString::to_string).collect(),
            ..Repair::default()
        };
        let stored = self.peek(job, |transaction| transaction.described_splits())?;
        let (mut lost, mut misdescribed) = (Vec::new(), Vec::new());
        for (split_id, condition) in self.conditions(ledger, executor, job)? {
            match (condition, stored.get(&split_id)) {
                (Condition::Lost(problem), Some(stored)) => {
                    lost.push((from_json::<SplitMetadata>(stored)?, problem))
                }
                (Condition::Sound(footer), Some(stored)) if !describes(stored, &footer) => {
                    let mended = format!("the metastore did not describe {} rightly", footer.path);
                    report.mended.push(mended);
                    misdescribed.push(*footer);
                }
                _ => {}
            }
        }
        let commits = || audit.records.iter().map(|(_, commit)| commit);
        let mut unmerges: Vec<Unmerge> = Vec::new();
        for (split, _) in &lost {
            if !unmerges.iter().any(|u| u.outputs.contains(&split.split_id))
                && let Some(origin) = commits().find(|c| c.added.contains(&split.split_id))
            {
                unmerges.extend(self.unmerge(split, origin, ledger, job)?);
            }
        }
        let inputs: Vec<_> = unmerges.iter().flat_map(|u| u.inputs.clone()).collect();
        report.mended.extend(self.view_problem(job)?);
        let before = report.clone();
        self.commit(Operation::Repair, &inputs, job, |transaction, _, commit| {
            report = before.clone();
            (misdescribed.iter()).try_for_each(|split| transaction.describe_anew(split))?;
            for unmerge in &unmerges {
                self.swap_back(unmerge, transaction, commit, job)?;
            }
            let mut gone = Vec::new();
            for (split, problem) in &lost {
                if commit.removed.contains(&split.split_id) {
                    let mended = format!("{problem}; the splits that it was merged from are back");
                    report.mended.push(mended);
                // One that is no longer live was replaced while this ran.
                } else if transaction.is_live(&split.split_id)? {
                    commit.removed.push(split.split_id.clone());
                    report.lost.push(LostSplit::new(split, problem));
                    gone.push(split);
                }
            }
            report.sources_to_reload = mark_lost_sources(&gone, commit)?;
            report.batch_ids = forget_lost_appends(&gone, commits(), transaction, commit)?;
            // The commit also tells other handles that the splits which they hold are outdated.
            Ok(was_refilled || !misdescribed.is_empty() || !commit.removed.is_empty())
        })?;
        self.note_whole_micros(job)?;
        self.rebuild_view_or_warn(job)?;
        Ok(report)
    }

    /// Mends an audit's faults. True if the metastore was filled anew.
    fn mend_catalog(&self, audit: &Audit, ledger: &Ledger, job: &Job) -> Result<bool> {
        let metastore = &self.shared.metastore;
        let any = |is: fn(&Fault) -> bool| audit.faults.iter().any(is);
        for fault in &audit.faults {
            match fault {
                Fault::Checkpoint(file, _) => file.delete(job)?,
                Fault::Record(number, _) => {
                    let file = record_location(self.location(), *number);
                    let mut upload = file.create_via(Some(&self.scratch()), true, job)?;
                    upload.write_all(audit.records[*number as usize - 1].0.as_bytes())?;
                    upload.commit()?;
                }
                Fault::Database(_) | Fault::Rows(_) => {}
            }
        }
        let has_gap = (audit.records.iter()).any(|(_, c)| c.operation == Operation::Lost);
        let needs_refill = any(|fault| matches!(fault, Fault::Database(_) | Fault::Rows(_)));
        if needs_refill {
            let footers = self.footers_or_stand_ins(&ledger.needed(), ledger, job)?;
            let footers: Vec<_> = (footers.into_iter())
                .map(|footer| known_before(footer, audit))
                .collect();
            if any(|fault| matches!(fault, Fault::Database(_))) {
                metastore.delete_file(job)?;
            }
            metastore.create_anew(job)?;
            let state = ledger.as_commit(self.uid());
            self.write(job, |transaction| {
                if transaction.last_commit()? > ledger.number.max(audit.stored_commit) {
                    return Err(Error::Conflict(
                        "another process committed while the metastore was being mended; stop \
                         the writers, and repair again"
                            .into(),
                    ));
                }
                transaction.reset(&state, &audit.records, &by_id(&footers))
            })?;
            *self.shared.cache.lock() = None;
        }
        if !audit.faults.is_empty() && (has_gap || any(|f| matches!(f, Fault::Checkpoint(..)))) {
            self.write_log_checkpoint(job)?;
        }
        Ok(needs_refill)
    }

    /// How to get back the rows of a lost split that `origin` wrote, if that was a compaction whose
    /// inputs gc has not taken yet.
    fn unmerge(
        &self,
        lost: &SplitMetadata,
        origin: &Commit,
        ledger: &Ledger,
        job: &Job,
    ) -> Result<Option<Unmerge>> {
        if origin.operation != Operation::Compact {
            return Ok(None);
        }
        let mut others = Vec::new();
        for split_id in origin.added.iter().chain(&origin.removed) {
            if *split_id != lost.split_id {
                others.extend(self.footer(split_id, job)?);
            }
        }
        let is_complete = others.len() + 1 == origin.added.len() + origin.removed.len();
        // A compaction commits many merges at once. Only splits that overlap in time, directly or
        // by way of others, can have passed rows to each other.
        let secs =
            |split: &SplitMetadata| time_range_secs(split).filter(|_| !has_null_times(split));
        let mut related = vec![lost.clone()];
        let mut ranges = vec![time_range_secs(lost)];
        while let Some(range) = ranges.pop() {
            for split in others.extract_if(.., |split| may_overlap(range, secs(split))) {
                ranges.push(secs(&split));
                related.push(split);
            }
        }
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            (related.into_iter()).partition(|split| origin.added.contains(&split.split_id));
        let rows = |splits: &[SplitMetadata]| splits.iter().map(|s| s.num_rows).sum::<u64>();
        let is_unread = |id: &String| {
            !outputs.iter().chain(&others).any(|s| s.split_id == *id)
                && may_overlap(
                    origin.outlines.get(id).and_then(|o| o.secs),
                    time_range_secs(lost),
                )
        };
        let has_all_rows =
            is_complete || (rows(&inputs) == rows(&outputs) && !origin.added.iter().any(is_unread));
        if inputs.is_empty()
            || !has_all_rows
            || !outputs.iter().all(|s| ledger.is_live(&s.split_id))
        {
            return Ok(None);
        }
        for SplitMetadata { split_id, .. } in &inputs {
            if let Condition::Lost(_) = condition_of(&self.split_location(split_id), split_id, job)?
            {
                return Ok(None);
            }
        }
        Ok(Some(Unmerge {
            outputs: outputs.into_iter().map(|split| split.split_id).collect(),
            inputs,
            before: origin.number - 1,
        }))
    }

    /// Puts an unmerge into the commit, unless gc or another commit has come between.
    fn swap_back(
        &self,
        unmerge: &Unmerge,
        transaction: &mut Transaction,
        commit: &mut Commit,
        job: &Job,
    ) -> Result<()> {
        for split_id in &unmerge.outputs {
            if !transaction.is_live(split_id)? || commit.removed.contains(split_id) {
                return Ok(());
            }
        }
        let inputs: Vec<_> = unmerge.inputs.iter().collect();
        match self.check_revivable(transaction, &inputs, unmerge.before, job) {
            Err(Error::NotFound(_)) => return Ok(()),
            checked => checked?,
        }
        commit.removed.extend_from_slice(&unmerge.outputs);
        (commit.added).extend(inputs.iter().map(|split| split.split_id.clone()));
        Ok(())
    }
}

impl LostSplit {
    fn new(split: &SplitMetadata, problem: &str) -> Self {
        let secs = time_range_secs(split).filter(|_| split.num_rows > 0);
        // A time past the calendar cannot be shown.
        let ms = |secs: i64| Some(jiff::Timestamp::from_second(secs).ok()?.as_millisecond());
        Self {
            split_id: split.split_id.clone(),
            problem: problem.to_owned(),
            num_rows: split.num_rows,
            start_ms: secs.and_then(|(min, _)| ms(min)),
            end_ms: secs.and_then(|(_, max)| ms(max.saturating_add(1))),
        }
    }
}

/// The metastore's metadata in place of a stand-in, which knows less.
fn known_before(footer: SplitMetadata, audit: &Audit) -> SplitMetadata {
    let stored = audit.stored_splits.get(&footer.split_id);
    let stored = stored.filter(|_| footer.is_stand_in());
    stored
        .and_then(|text| from_json(text).ok())
        .unwrap_or(footer)
}

fn beyond_repair(audit: &Audit) -> Error {
    let mut commits = audit.records.iter().map(|(_, commit)| commit);
    let lost = commits.rfind(|commit| commit.operation == Operation::Lost);
    Error::Corrupt(format!(
        "neither the log nor the metastore has commit {}, so it is unknown which splits are live, \
         and nothing was changed; pass the metastore= that the index was created with, or restore \
         the record from a backup",
        lost.map_or(1, |commit| commit.number)
    ))
}

/// Records how many rows each source has lost, and returns how many sources they are.
fn mark_lost_sources(gone: &[&SplitMetadata], commit: &mut Commit) -> Result<usize> {
    let mut rows_lost = BTreeMap::new();
    for split in gone {
        for (origin, rows) in split.origins()? {
            for source in origin.sources().iter().flatten() {
                *rows_lost.entry(*source).or_insert(0) += rows;
            }
        }
    }
    for (source, rows) in &rows_lost {
        let key = format!("{LOST_SOURCE}{source}");
        (commit.marks).push(Mark::new(MarkKind::Checkpoint, &key, json!({"rows": rows})));
    }
    Ok(rows_lost.len())
}

/// Forgets the marks of appends that have no recorded source and have lost every split, so that they
/// can be made again. Returns their batch ids.
fn forget_lost_appends<'a>(
    gone: &[&SplitMetadata],
    commits: impl Iterator<Item = &'a Commit>,
    transaction: &mut Transaction,
    commit: &mut Commit,
) -> Result<Vec<String>> {
    let without_source = gone.iter().filter(|split| split.sources.is_empty());
    let gone: HashSet<_> = without_source.map(|split| &split.split_id).collect();
    let is_gone = |c: &&Commit| !c.added.is_empty() && c.added.iter().all(|id| gone.contains(id));
    let appends = commits.filter(|earlier| earlier.operation == Operation::Append);
    let mut batch_ids = Vec::new();
    for mark in appends.filter(is_gone).flat_map(|append| &append.marks) {
        if transaction.mark(mark.kind, &mark.key)?.as_ref() == Some(mark) {
            let (kind, key) = (mark.kind, mark.key.clone());
            batch_ids.extend((kind == MarkKind::Batch).then(|| key.clone()));
            commit.removed_marks.push(MarkKey { kind, key });
        }
    }
    Ok(batch_ids)
}
