//! Reading one file, or one slice of a remote read, into an appender.

use std::collections::VecDeque;

use arrow::array::RecordBatch;

use super::task::Unit;
use super::{SourceReport, Status, blames_rows};
use crate::index::Appender;
use crate::prometheus::read::Fetched;
use crate::source::{FileReader, Reading, ReadingOptions, SourceFile};
use crate::{Error, Job, MemoryCount, Result};

/// How much of a source went into an appender.
pub(super) enum Appended {
    Whole,
    /// It failed before its first row, so the appender is as it was.
    Nothing(Error),
    /// It failed later, so nothing that the appender holds may be stored.
    Part(Error),
}

enum Stream {
    File(Box<FileReader>, SourceFile),
    Slice(Box<Fetched>),
    Ended,
}

/// A source that is being read.
pub(super) struct OpenSource<'a> {
    stream: Stream,
    /// The batches that were read ahead, or else the one error that reading them met.
    ahead: VecDeque<Result<RecordBatch>>,
    pub report: SourceReport,
    options: &'a ReadingOptions,
    job: &'a Job,
}

impl<'a> OpenSource<'a> {
    /// Opens a source and reads up to `ahead_bytes` of its rows.
    pub fn new(
        unit: &Unit,
        reading: &Reading,
        ahead_bytes: usize,
        options: &'a ReadingOptions,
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
                self.report.values_rounded = reader.values_rounded();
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

    /// Appends the source's rows, or only counts them in a dry run. An error is a failure of the
    /// destination, and not of this source.
    pub fn append_to(
        &mut self,
        mut appender: Option<&mut Appender>,
        progress: &dyn Fn(u64),
    ) -> Result<Appended> {
        let mut has_begun = false;
        loop {
            let batch = match self.ahead.pop_front().or_else(|| self.read().transpose()) {
                None => return Ok(Appended::Whole),
                Some(Err(Error::Interrupted)) => return Err(Error::Interrupted),
                Some(Err(error)) if has_begun => return Ok(Appended::Part(error)),
                Some(Err(error)) => return Ok(Appended::Nothing(error)),
                Some(Ok(batch)) => batch,
            };
            if let Stream::File(reader, _) = &self.stream {
                progress(reader.bytes_read());
            }
            if let Some(appender) = &mut appender {
                has_begun = true;
                match appender.append(batch.into(), self.job) {
                    Err(error) if blames_rows(&error) => return Ok(Appended::Part(error)),
                    other => other?,
                }
            }
        }
    }
}
