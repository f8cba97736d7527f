//! Running one task.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::runs::Runs;
use super::task::{Load, Unit, Work};
use super::{Outcome, SourceReport, Status, Task};
use crate::index::{Index, Staged};
use crate::job::threads;
use crate::source::remote::Fetched;
use crate::source::{FileReader, ReadOptions, Reading, SourceFile};
use crate::storage::{Location, StorageOptions};
use crate::{Error, Job, MemoryCount, Result};

/// A digest is the BLAKE3 hash of the hashes of pieces of this size, so threads can share a file.
const DIGEST_PIECE_BYTES: u64 = 1 << 20;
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
) -> Result<Outcome> {
    let mut outcome = match &task.0 {
        Work::Digest(files, storage) => {
            let done = AtomicU64::new(0);
            let advance = |bytes| progress(done.fetch_add(bytes, Relaxed) + bytes);
            let each =
                |file| digest(file, storage, &advance, job).map_err(|error| error.to_string());
            let digests = job.parallel(|| Ok(files.par_iter().map(each).collect()))?;
            Outcome {
                digests,
                ..Outcome::default()
            }
        }
        Work::Load(load) => load.run(index, progress, job)?,
    };
    job.check()?;
    outcome.warnings = job.take_warnings();
    Ok(outcome)
}

fn digest(
    file: &SourceFile,
    storage: &StorageOptions,
    advance: &(dyn Fn(u64) + Sync),
    job: &Job,
) -> Result<String> {
    let object = Location::parse(&file.path, storage)?.open_sized(file.size_bytes, job)?;
    // An object store is asked for several pieces at a time.
    let step = if object.is_local() {
        DIGEST_PIECE_BYTES
    } else {
        8 * DIGEST_PIECE_BYTES
    };
    let hashes = (0..object.size().div_ceil(step))
        .into_par_iter()
        .map(|number| {
            job.check()?;
            let bytes = object.read(number * step..object.size().min((number + 1) * step))?;
            advance(bytes.len() as u64);
            Ok(bytes
                .chunks(DIGEST_PIECE_BYTES as usize)
                .flat_map(|piece| *blake3::hash(piece).as_bytes())
                .collect())
        });
    Ok(
        blake3::hash(&hashes.collect::<Result<Vec<Vec<u8>>>>()?.concat())
            .to_hex()
            .to_string(),
    )
}

/// Whether an error of the index lies with the rows that it was given.
pub(super) fn blames_rows(error: &Error) -> bool {
    matches!(
        error,
        Error::Data(_)
            | Error::Schema(_)
            | Error::Argument(_)
            | Error::Limit(_)
            | Error::DuplicateSample(_)
            | Error::TooOldSample(_)
    )
}

enum Stream {
    File(Box<FileReader>, SourceFile),
    Slice(Box<Fetched>),
    Ended,
}

/// A source that is being read.
struct Open<'a> {
    stream: Stream,
    /// Batches that were read ahead; an error, if there is one, is alone here.
    ahead: VecDeque<Result<RecordBatch>>,
    report: SourceReport,
    options: &'a ReadOptions,
    job: &'a Job,
}

impl<'a> Open<'a> {
    /// Opens a source and reads up to `ahead_bytes` of its rows.
    fn new(
        unit: &Unit,
        reading: &Reading,
        ahead_bytes: usize,
        options: &'a ReadOptions,
        job: &'a Job,
    ) -> Self {
        let report = SourceReport::new(unit.name(), Status::Loaded, None);
        let mut open = Self {
            stream: Stream::Ended,
            ahead: VecDeque::new(),
            report,
            options,
            job,
        };
        let mut read_ahead = || {
            open.stream = match unit {
                Unit::File { file, .. } => Stream::File(
                    Box::new(FileReader::open(file, reading, job)?),
                    file.clone(),
                ),
                Unit::Slice { remote, slice } => {
                    Stream::Slice(Box::new(remote.read(&[*slice], options, job)?))
                }
            };
            let (mut bytes, mut held) = (0, MemoryCount::default());
            while bytes < ahead_bytes
                && let Some(batch) = open.read()?
            {
                bytes = held.add(&batch);
                open.ahead.push_back(Ok(batch));
            }
            Ok(())
        };
        if let Err(error) = read_ahead() {
            open.ahead = [Err(error)].into();
        }
        open
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match &mut self.stream {
            Stream::File(reader, _) => reader.next().transpose()?,
            Stream::Slice(fetched) => fetched.next().transpose()?,
            Stream::Ended => None,
        };
        match &batch {
            Some(batch) => self.report.rows_read += batch.num_rows() as u64,
            None => self.close()?,
        }
        Ok(batch)
    }

    fn close(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.stream, Stream::Ended) {
            Stream::File(reader, file) => {
                // The checkpoint must describe the very bytes that were read.
                file.check_unchanged(&self.options.storage, self.job)?;
                self.report.bytes_in = file.size_bytes;
                if let Some((count, saved)) = reader.skipped() {
                    self.report.rows_read += count;
                    (self.report.rows_skipped, self.report.rejects) =
                        (count, Some(saved.to_string()));
                }
            }
            Stream::Slice(fetched) => self.report.bytes_in = fetched.size_bytes(),
            Stream::Ended => {}
        }
        Ok(())
    }

    /// Appends the source. If it fails, gives the cause and whether rows of it were appended.
    fn append_to(
        &mut self,
        mut runs: Option<&mut Runs>,
        progress: &dyn Fn(u64),
    ) -> Result<Option<(Error, bool)>> {
        let mut appended = false;
        loop {
            let batch = match self.ahead.pop_front().or_else(|| self.read().transpose()) {
                None => return Ok(None),
                Some(Err(Error::Interrupted)) => return Err(Error::Interrupted),
                Some(Err(error)) => return Ok(Some((error, appended))),
                Some(Ok(batch)) => batch,
            };
            if let Stream::File(reader, _) = &self.stream {
                progress(reader.bytes_read());
            }
            if let Some(runs) = &mut runs {
                appended = true;
                match runs.append(batch, self.job) {
                    Err(error) if blames_rows(&error) => return Ok(Some((error, true))),
                    other => other?,
                }
            }
        }
    }
}

impl Load {
    /// Opens the next sources: a run of small files at once, or one other source.
    fn open<'a>(
        &'a self,
        units: &[Unit],
        reading: &Reading,
        job: &'a Job,
    ) -> Result<Vec<Open<'a>>> {
        let is_small =
            |unit: &&Unit| matches!(unit, Unit::File { .. }) && unit.size() <= SMALL_FILE_BYTES;
        let width = (reading.buffer_bytes / READER_BYTES).clamp(1, 4 * threads());
        let count = units.iter().take(width).take_while(is_small).count();
        if count == 0 {
            return Ok(vec![Open::new(&units[0], reading, 0, &self.options, job)]);
        }
        let mut shared = reading.clone();
        shared.buffer_bytes /= count;
        let open = |unit| Open::new(unit, &shared, shared.buffer_bytes, &self.options, job);
        job.parallel(|| Ok(units[..count].par_iter().map(open).collect()))
    }

    /// The sources share their splits, on the bet that none fails after some of its rows went in.
    fn run(
        &self,
        index: Option<&Index>,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<Outcome> {
        let mut reading = Reading::new(&self.options, &self.columns)?;
        let reading_bytes = self.memory_limit_bytes / READING_SHARE;
        reading.buffer_bytes = reading.buffer_bytes.min(reading_bytes as usize);
        reading.saves_rejects = self.lease.is_some();
        if let Some(index) = index.filter(|_| self.options.rejects.is_none()) {
            reading.rejects = reading.rejects.map(|_| index.location().join("rejects"));
        }
        let sorting_bytes = self.memory_limit_bytes - 2 * reading.buffer_bytes as u64;
        let destination = index.zip(self.lease.as_deref());
        let mut runs = destination
            .map(|(index, lease)| Runs::new(index, lease, sorting_bytes, job))
            .transpose()?;
        let (mut outcome, mut good) = (Outcome::default(), Vec::new());
        let (mut position, mut done) = (0, 0);
        let positions = |good: &[(usize, SourceReport)]| {
            good.iter()
                .map(|(position, _)| *position)
                .collect::<Vec<_>>()
        };
        let may_have_claimed =
            |runs: &Option<Runs>| runs.as_ref().is_some_and(|runs| runs.may_have_claimed);
        while position < self.units.len() {
            for mut open in self.open(&self.units[position..], &reading, job)? {
                match open.append_to(runs.as_mut(), &|bytes| progress(done + bytes))? {
                    None => good.push((position, open.report)),
                    Some((error, appended)) => {
                        let after = (position + 1..self.units.len()).collect();
                        outcome.has_stale_claims = appended && may_have_claimed(&runs);
                        // An append may also write, and so refuse, the rows of earlier sources.
                        if appended && blames_rows(&error) && !good.is_empty() {
                            outcome.again = vec![positions(&good), vec![position], after];
                            return Ok(outcome);
                        }
                        if matches!(error, Error::Data(_)) {
                            outcome.refused.push(position);
                        }
                        outcome.reports.push((position, open.report.failed(error)));
                        if appended {
                            outcome.again = vec![positions(&good), after];
                            return Ok(outcome);
                        }
                    }
                }
                done += self.units[position].size();
                position += 1;
                progress(done);
            }
        }
        let has_claims = may_have_claimed(&runs);
        let finished = runs.map_or(Ok(Staged::default()), |runs| runs.finish(job));
        outcome.has_stale_claims = has_claims && finished.is_err();
        match finished {
            Ok(staged) => {
                outcome.staged = staged;
                outcome.reports.extend(good);
            }
            Err(error) if !blames_rows(&error) => return Err(error),
            Err(_) if good.len() > 1 => {
                outcome.again = positions(&good)
                    .chunks(good.len().div_ceil(2))
                    .map(<[_]>::to_vec)
                    .collect()
            }
            Err(error) => outcome.reports.extend(
                good.into_iter()
                    .map(|(position, report)| (position, report.failed(&error))),
            ),
        }
        Ok(outcome)
    }
}
