//! Committing what the workers staged, together with the checkpoints of its sources.

use super::driver::Driver;
use super::task::Unit;
use super::{SourceReport, Status, blames_rows};
use crate::index::{Index, Staged};
use crate::{Error, Result};

/// Staged splits, and the sources whose rows they hold.
#[derive(Default)]
pub(super) struct StagedSources {
    pub staged: Vec<Staged>,
    pub sources: Vec<(Unit, SourceReport)>,
}

impl Driver<'_> {
    /// Commits finished work and reports its sources. What the index refuses is tried again in
    /// halves, until the source at fault is alone.
    pub(super) fn publish(&mut self, finished: StagedSources) -> Result<()> {
        let StagedSources { staged, sources } = finished;
        let committed = match self.index.filter(|_| !sources.is_empty()) {
            Some(index) => self.commit(index, staged, &sources),
            None => Ok(()),
        };
        self.has_stale_claims |= committed.is_err();
        let (units, reports): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        match (committed, self.index) {
            (Ok(()), _) => self.report.sources.extend(reports),
            (Err(Error::CheckpointKnown(_)), Some(index)) => {
                let was_alone = units.len() == 1;
                match &self.not_stored_meanwhile(index, units)?[..] {
                    [unit] if was_alone => self.report_changed(unit),
                    left => self.retry_in_halves(left),
                }
            }
            (Err(error), _) if !blames_rows(&error) => return Err(error),
            (Err(_), _) if units.len() > 1 => self.retry_in_halves(&units),
            (Err(error), _) => {
                let failed = reports.into_iter().map(|report| report.failed(&error));
                self.report.sources.extend(failed);
            }
        }
        Ok(())
    }

    fn retry_in_halves(&mut self, units: &[Unit]) {
        let (first, second) = units.split_at(units.len() / 2);
        self.enqueue(first.to_vec(), true);
        self.enqueue(second.to_vec(), true);
    }

    fn report_changed(&mut self, unit: &Unit) {
        let name = unit.name();
        let message = format!(
            "another run has just loaded {name} with other content, and loading it again could \
             double rows"
        );
        let report = SourceReport::new(name, Status::Changed, Some(message));
        self.report.sources.push(report);
    }

    /// Reports the sources that another run has stored by now, and returns the others.
    fn not_stored_meanwhile(&mut self, index: &Index, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let (stored, mut left) = (index.checkpoints(self.job)?, Vec::new());
        for unit in units {
            match stored.contains_key(&self.loaded_files.stored(&unit, 0)?[0].key) {
                true => self.report.sources.push(SourceReport::new(
                    unit.name(),
                    Status::AlreadyLoaded,
                    None,
                )),
                false => left.push(unit),
            }
        }
        Ok(left)
    }

    fn commit(
        &mut self,
        index: &Index,
        mut staged: Vec<Staged>,
        sources: &[(Unit, SourceReport)],
    ) -> Result<()> {
        let rows = |report: &SourceReport| report.rows_read - report.rows_skipped;
        if staged.len() > 1 {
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
        // A source whose every record was skipped, as a wrong option does, may be tried again.
        let checkpoints = sources
            .iter()
            .filter(|(_, report)| rows(report) > 0 || report.rows_skipped == 0)
            .map(|(unit, report)| self.loaded_files.stored(unit, rows(report)));
        let committed = index.publish(
            &staged,
            &checkpoints.collect::<Result<Vec<_>>>()?.concat(),
            self.job,
        )?;
        for split in &committed.splits {
            self.report.rows_stored += split.num_rows;
            self.report.bytes_out += split.size_bytes;
        }
        self.report.num_splits += committed.splits.len() as u64;
        self.report.duplicates_dropped += committed.duplicates_dropped;
        Ok(())
    }
}
