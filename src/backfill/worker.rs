//! Running one task.
//!
//! The sources of a task share one appender, and so their splits. That is a bet that none of them
//! fails after some of its rows went in. If one does, the task stages nothing, and tells the driver
//! which sources to read again without it.

use rayon::prelude::*;

use super::open_source::{Appended, OpenSource};
use super::task::{Load, Unit, Work};
use super::{SourceReport, Task, TaskOutcome, blames_rows};
use crate::core::job::threads;
use crate::index::{AppendOptions, Appender, Index};
use crate::source::Reading;
use crate::{Error, Job, Result};

/// A file up to this size cannot keep the threads busy alone, so several are read at once.
const SMALL_FILE_BYTES: u64 = 4 << 20;
/// The least memory that an open file needs.
const READER_BYTES: usize = 16 << 20;
/// Reading gets one part in this many of the memory limit, and holds as much again of rows.
const READING_SHARE: u64 = 8;

/// Runs a task. A source that cannot be read or stored is part of the outcome; an error means that
/// the destination failed. `progress` is told how many bytes of the sources have been read.
pub fn run_task(
    task: &Task,
    index: Option<&Index>,
    progress: &(dyn Fn(u64) + Sync),
    job: &Job,
) -> Result<TaskOutcome> {
    let mut outcome = match &task.0 {
        Work::Measure(measure) => TaskOutcome {
            answers: measure.run(progress, job)?,
            ..TaskOutcome::default()
        },
        Work::Load(load) => load.run(index, progress, &job.within(load.memory_limit_bytes))?,
    };
    job.check()?;
    outcome.warnings = job.take_warnings();
    Ok(outcome)
}

impl Load {
    fn run(
        &self,
        index: Option<&Index>,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<TaskOutcome> {
        let reading = self.reading(index)?;
        self.run_with(&reading, index, progress, job)
    }

    fn run_with(
        &self,
        reading: &Reading,
        index: Option<&Index>,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<TaskOutcome> {
        let mut appender = self.appender(index, reading, job)?;
        let mut tally = Tally::default();
        let (mut position, mut done) = (0, 0);
        while position < self.units.len() {
            let sources = self.open(&self.units[position..], reading, job)?;
            // Small files are read ahead, so a wrong guess shows before it claims a type.
            if position == 0 && reading.must_read_again() {
                continue;
            }
            for mut source in sources {
                match source.append_to(appender.as_mut(), &|bytes| progress(done + bytes))? {
                    Appended::Whole => tally.appended.push((position, source.report)),
                    Appended::Nothing(error) => tally.fail(position, source.report, &error),
                    Appended::Part(error) => {
                        tally.outcome.has_stale_claims = appender.is_some_and(|a| a.has_claimed());
                        let unread = (position + 1..self.units.len()).collect();
                        return Ok(tally.give_up_at(position, source.report, &error, unread));
                    }
                }
                done += self.units[position].size();
                position += 1;
                progress(done);
            }
        }
        if reading.must_read_again() {
            drop(appender);
            return self.run_with(reading, index, progress, job);
        }
        if let Some((index, appender)) = index.zip(appender) {
            let has_claimed = appender.has_claimed();
            let keep_new = |staged| match self.units.first().and_then(Unit::new_only) {
                Some(rule) => index.keep_new(staged, &rule, job),
                None => Ok(staged),
            };
            let staged = appender.stage(job).and_then(keep_new);
            match staged.and_then(|runs| index.consolidate(&[runs], job)) {
                Ok(staged) => tally.outcome.staged = staged,
                Err(error) if blames_rows(&error) => {
                    tally.outcome.has_stale_claims = has_claimed;
                    return Ok(tally.give_up_at_end(&error));
                }
                Err(error) => return Err(error),
            }
        }
        tally.outcome.reports.extend(tally.appended);
        Ok(tally.outcome)
    }

    fn reading(&self, index: Option<&Index>) -> Result<Reading> {
        let mut reading = Reading::new(&self.options, &self.columns)?;
        let reading_bytes = self.memory_limit_bytes / READING_SHARE;
        reading.buffer_bytes = reading.buffer_bytes.min(reading_bytes as usize);
        reading.saves_rejects = self.lease.is_some();
        if let Some(index) = index.filter(|_| self.options.rejects.is_none()) {
            reading.rejects = reading.rejects.map(|_| index.location().join("rejects"));
        }
        Ok(reading)
    }

    /// An appender with the memory that reading leaves. A dry run has none.
    fn appender(
        &self,
        index: Option<&Index>,
        reading: &Reading,
        job: &Job,
    ) -> Result<Option<Appender>> {
        let options = AppendOptions {
            lease: self.lease.clone(),
            memory_limit_bytes: Some(self.memory_limit_bytes - 2 * reading.buffer_bytes as u64),
            ..AppendOptions::default()
        };
        let index = index.filter(|_| self.lease.is_some());
        index.map(|index| index.appender(options, job)).transpose()
    }

    /// Opens the next sources: a run of small files at once, or one other source.
    fn open<'a>(
        &'a self,
        units: &'a [Unit],
        reading: &Reading,
        job: &'a Job,
    ) -> Result<Vec<OpenSource<'a>>> {
        let is_small =
            |unit: &&Unit| matches!(unit, Unit::File(_)) && unit.size() <= SMALL_FILE_BYTES;
        let width = (reading.buffer_bytes / READER_BYTES).clamp(1, 4 * threads());
        let count = units.iter().take(width).take_while(is_small).count();
        if count == 0 {
            return Ok(vec![OpenSource::new(
                &units[0],
                reading,
                0,
                &self.options,
                job,
            )]);
        }
        let mut shared = reading.clone();
        shared.buffer_bytes /= count;
        let open = |unit| OpenSource::new(unit, &shared, shared.buffer_bytes, &self.options, job);
        job.parallel(|| Ok(units[..count].par_iter().map(open).collect()))
    }
}

/// What has become of a task's sources so far.
#[derive(Default)]
struct Tally {
    outcome: TaskOutcome,
    /// The sources whose rows are all in the appender, by their position in the task.
    appended: Vec<(usize, SourceReport)>,
}

impl Tally {
    fn appended_positions(&self) -> Vec<usize> {
        self.appended.iter().map(|(at, _)| *at).collect()
    }

    fn fail(&mut self, position: usize, report: SourceReport, error: &Error) {
        if matches!(error, Error::Data(_)) {
            self.outcome.refused.push(position);
        }
        self.outcome.reports.push((position, report.failed(error)));
    }

    /// Ends a task whose source at `position` failed after some of its rows went in.
    fn give_up_at(
        mut self,
        position: usize,
        report: SourceReport,
        error: &Error,
        unread: Vec<usize>,
    ) -> TaskOutcome {
        self.outcome.again.push(self.appended_positions());
        if blames_rows(error) && !self.appended.is_empty() {
            // The append may have written, and so refused, the rows of an earlier source.
            self.outcome.again.push(vec![position]);
        } else {
            self.fail(position, report, error);
        }
        self.outcome.again.push(unread);
        self.outcome
    }

    /// Ends a task whose rows the index refused when they were written. Where they came from
    /// several sources, each half of those is tried by itself.
    fn give_up_at_end(mut self, error: &Error) -> TaskOutcome {
        let mut first = self.appended_positions();
        if first.len() > 1 {
            let second = first.split_off(first.len().div_ceil(2));
            self.outcome.again = vec![first, second];
        } else if let Some((position, report)) = self.appended.pop() {
            self.outcome.reports.push((position, report.failed(error)));
        }
        self.outcome
    }
}
