//! Committing what the workers staged, together with the checkpoints of its sources.

use super::driver::{Driver, StagedSources};
use super::loaded_files::{seen_at, set};
use super::task::Unit;
use super::turn::OthersWork;
use super::{SourceReport, blames_rows};
use crate::index::{Checkpoint, Index, Staged};
use crate::{Error, Result};

impl Unit {
    /// The checkpoints that record it as stored.
    fn checkpoints(&self, report: &SourceReport) -> Vec<Checkpoint> {
        let mut checkpoints = self.swap().notes.clone();
        checkpoints.push(match self {
            Self::Block(load) => load.checkpoint(report.rows_read),
            _ => set(self.key().to_owned(), &report.record),
        });
        if let Self::File(load) = self {
            checkpoints.push(seen_at(&load.place, &load.file.version, &load.key, false));
        }
        checkpoints
    }

    /// Whether other runs may have stored some of its rows since it was planned.
    fn is_overtaken(&self, others: &OthersWork) -> bool {
        let keys = &others.keys;
        let is_touched = |own: &Checkpoint| keys.contains(&own.key);
        keys.contains(self.key())
            || self.swap().notes.iter().any(is_touched)
            || match self {
                Self::File(load) => {
                    is_touched(&seen_at(&load.place, "", "", false))
                        || others.has_content_like(&load.seen)
                }
                // The index compares a block's samples with what was committed meanwhile.
                Self::Block(_) => false,
                Self::Slice(load) => keys
                    .iter()
                    .any(|key| load.remote.may_overlap(&load.slice, key)),
            }
    }
}

impl Driver<'_> {
    /// Records `notes`, and gives the `units` that may then be loaded. If another run has changed
    /// what the notes are about, all are left to the next pass.
    pub(super) fn after_notes(
        &mut self,
        notes: Vec<Checkpoint>,
        units: Vec<Unit>,
    ) -> Result<Vec<Unit>> {
        if let Some(index) = self.index.filter(|_| !notes.is_empty())
            && (self
                .turns
                .commit(index, (&[], &[]), notes, |_| false, self.job)?)
            .is_none()
        {
            self.overtake(units);
            return Ok(Vec::new());
        }
        Ok(units)
    }

    /// Leaves units to the next pass. They have failed if there is none.
    fn overtake(&mut self, units: Vec<Unit>) {
        for unit in units {
            self.fail(
                unit.name(),
                "other runs kept loading it at the same time; run again",
            );
            self.overtaken.insert(unit.name());
        }
    }

    /// Commits finished work and reports its sources. What the index refuses is tried again in
    /// halves, until the source at fault is alone.
    pub(super) fn publish(&mut self, finished: StagedSources) -> Result<()> {
        let StagedSources { staged, sources } = finished;
        let committed = match self.index.filter(|_| !sources.is_empty()) {
            Some(index) => self.commit(index, staged, &sources),
            None => Ok(true),
        };
        self.has_stale_claims |= !matches!(committed, Ok(true));
        let (units, reports): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        match committed {
            Ok(true) => {
                let without_record = |own| SourceReport {
                    record: None,
                    ..own
                };
                (self.report.sources).extend(reports.into_iter().map(without_record));
            }
            Ok(false) => {
                let is_overtaken = |unit: &Unit| unit.is_overtaken(&self.turns.others);
                let (overtaken, left) = units.into_iter().partition(is_overtaken);
                self.overtake(overtaken);
                self.retry(left, false);
            }
            Err(error) if !blames_rows(&error) => return Err(error),
            Err(_) if units.len() > 1 => {
                let (first, second) = units.split_at(units.len() / 2);
                self.retry(first.to_vec(), true);
                self.retry(second.to_vec(), true);
            }
            Err(error) => {
                let failed = reports.into_iter().map(|report| report.failed(&error));
                self.report.sources.extend(failed);
            }
        }
        Ok(())
    }

    /// Starts units again as one task, apart from those that need a task each.
    fn retry(&mut self, units: Vec<Unit>, alone: bool) {
        let (single, rest): (Vec<_>, _) = units.into_iter().partition(|u| u.new_only().is_some());
        (single.into_iter()).for_each(|unit| self.enqueue(vec![unit], alone));
        self.enqueue(rest, alone);
    }

    /// False if another run has overtaken some of the sources, so that nothing was committed.
    fn commit(
        &mut self,
        index: &Index,
        mut staged: Vec<Staged>,
        sources: &[(Unit, SourceReport)],
    ) -> Result<bool> {
        let rows = |report: &SourceReport| report.rows_read - report.rows_skipped;
        if staged.len() > 1 {
            index.keep_apart(&mut staged, self.job)?;
            staged = vec![index.consolidate(&staged, self.job)?];
        }
        let read: u64 = sources.iter().map(|(_, report)| rows(report)).sum();
        let written: u64 = staged
            .iter()
            .map(|part| part.num_rows() + part.duplicates_dropped())
            .sum();
        if read != written {
            return Err(Error::Internal(format!(
                "{read} rows were read but {written} were written, so none was published"
            )));
        }
        let units = || sources.iter().map(|(unit, _)| unit);
        let checkpoints = sources
            .iter()
            .flat_map(|(unit, report)| unit.checkpoints(report));
        let dropped: Vec<_> = units()
            .flat_map(|unit| unit.swap().dropped.clone())
            .collect();
        let clashes = |others: &OthersWork| {
            !others.keys.is_empty() && units().any(|unit| unit.is_overtaken(others))
        };
        let rows = (&staged[..], &dropped[..]);
        let Some(committed) =
            (self.turns).commit(index, rows, checkpoints.collect(), clashes, self.job)?
        else {
            return Ok(false);
        };
        for split in &committed.splits {
            self.report.rows_stored += split.num_rows;
            self.report.bytes_out += split.size_bytes;
        }
        self.report.num_splits += committed.splits.len() as u64;
        self.report.duplicates_dropped += committed.duplicates_dropped;
        self.report.rows_replaced += committed.rows_removed;
        Ok(true)
    }
}
