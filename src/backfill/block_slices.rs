//! The slices of large blocks. They are staged apart, but a block is stored whole or not at all.

use super::driver::{Driver, StagedSources};
use super::loaded_files::set;
use super::task::{BlockLoad, Unit};
use super::{SourceReport, Status};
use crate::index::Checkpoint;

impl BlockLoad {
    /// One of `slices` parts of the block.
    pub fn slice(&self, slice: usize, slices: usize) -> Unit {
        let mut load = self.clone();
        if let Some(part) = &mut load.file.block {
            (part.slice, part.slices) = (slice, slices);
        }
        Unit::Block(Box::new(load))
    }

    /// What records it, once so many rows were read.
    pub fn checkpoint(&self, rows: u64) -> Checkpoint {
        let mut record = self.record.clone();
        record.rows = record.rows.max(rows);
        set(self.key.clone(), record)
    }

    pub fn slices(&self) -> usize {
        self.file.block.as_ref().map_or(1, |part| part.slices)
    }
}

impl Driver<'_> {
    /// Takes what a task of these `units` has finished, and gives what can now be published.
    pub(super) fn admit_slices(
        &mut self,
        units: &[Unit],
        finished: StagedSources,
    ) -> StagedSources {
        let load = match units {
            [Unit::Block(load)] if load.slices() > 1 => load,
            _ => return finished,
        };
        let is_failure =
            |own: &mut SourceReport| own.status == Status::Failed && own.source == load.file.path;
        let failures: Vec<_> = self.report.sources.extract_if(.., is_failure).collect();
        if let Some(failure) = failures.into_iter().next() {
            self.report.sources.push(failure);
            self.staged_slices.remove(&load.key);
            (self.waiting).retain(|task| task.units.iter().all(|own| own.key() != load.key));
            self.has_stale_claims = true;
            return StagedSources::default();
        }
        let held = self.staged_slices.entry(load.key.clone()).or_default();
        held.staged.extend(finished.staged);
        held.sources.extend(finished.sources);
        if held.sources.len() < load.slices() {
            return StagedSources::default();
        }
        let mut whole = self.staged_slices.remove(&load.key).unwrap_or_default();
        let reports = whole.sources.drain(..).map(|(_, report)| report);
        let report = reports.reduce(|mut all, own| {
            all.rows_read += own.rows_read;
            all
        });
        (whole.sources).extend(report.map(|report| (load.slice(0, 1), report)));
        whole
    }

    /// Has the slices read again that were staged under a lease that has ended.
    pub(super) fn restart_slices(&mut self) {
        let held = std::mem::take(&mut self.staged_slices).into_values();
        for (unit, _) in held.flat_map(|own| own.sources) {
            self.enqueue(vec![unit], false);
        }
    }
}
