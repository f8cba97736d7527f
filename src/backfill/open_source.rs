//! Reading one file, one block, or one slice of a remote read, into an appender.

use std::collections::VecDeque;

use arrow::array::RecordBatch;

use super::open_file::OpenFile;
use super::task::{BlockLoad, SliceLoad, Unit};
use super::{SourceReport, Status, blames_rows};
use crate::index::{Appender, SourceId};
use crate::prometheus::read::Fetched;
use crate::source::{FileReader, Reading, ReadingOptions};
use crate::{Error, Job, MemoryCount, Result};

/// How much of a source went into an appender.
pub(super) enum Appended {
    Whole,
    /// It failed before its first row, so the appender is as it was.
    Nothing(Error),
    /// It failed later, so nothing that the appender holds may be stored.
    Part(Error),
}

enum Stream<'a> {
    File(Box<OpenFile<'a>>),
    Slice(Box<Fetched>, &'a SliceLoad),
    Block(Box<FileReader>, &'a BlockLoad),
    Ended,
}

/// A source that is being read.
pub(super) struct OpenSource<'a> {
    stream: Stream<'a>,
    /// The batches that were read ahead, or else the one error that reading them met.
    ahead: VecDeque<Result<(RecordBatch, SourceId)>>,
    pub report: SourceReport,
    job: &'a Job,
}

impl<'a> OpenSource<'a> {
    /// Opens a source and reads up to `ahead_bytes` of its rows.
    pub fn new(
        unit: &'a Unit,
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
            job,
        };
        let mut read_ahead = || {
            open.stream = match unit {
                Unit::File(load) => {
                    Stream::File(Box::new(OpenFile::new(load, reading, options, job)?))
                }
                Unit::Block(load) => {
                    Stream::Block(Box::new(FileReader::open(&load.file, reading, job)?), load)
                }
                Unit::Slice(load) => Stream::Slice(
                    Box::new(load.remote.read(&[load.slice], options, job)?),
                    load,
                ),
            };
            let (mut bytes, mut held) = (0, MemoryCount::default());
            while bytes < ahead_bytes
                && let Some(batch) = open.read()?
            {
                bytes = held.add(&batch.0);
                open.ahead.push_back(Ok(batch));
            }
            Ok(())
        };
        if let Err(error) = read_ahead() {
            open.ahead = [Err(error)].into();
        }
        open
    }

    fn read(&mut self) -> Result<Option<(RecordBatch, SourceId)>> {
        let batch = match &mut self.stream {
            Stream::File(file) => file.next()?,
            Stream::Slice(fetched, load) => {
                (fetched.next().transpose()?).map(|batch| (batch, SourceId::of(&load.key)))
            }
            Stream::Block(reader, load) => {
                (reader.next().transpose()?).map(|batch| (batch, SourceId::of(&load.key)))
            }
            Stream::Ended => None,
        };
        match &batch {
            Some((batch, _)) => self.report.rows_read += batch.num_rows() as u64,
            None => self.close()?,
        }
        Ok(batch)
    }

    fn close(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.stream, Stream::Ended) {
            Stream::File(file) => file.close(&mut self.report)?,
            Stream::Slice(fetched, load) => {
                let mut record = load.record.clone();
                let is_gone = self.report.rows_read == 0 && record.rows > 0;
                if load.swap.dropped.contains(&SourceId::of(&load.key)) {
                    if is_gone {
                        return Err(Error::Source(
                            "the server no longer has its samples, so the stored ones stay".into(),
                        ));
                    }
                    if load.mends && self.report.rows_read < record.rows {
                        return Err(Error::Source(
                            "the server no longer has all its samples, so the stored ones stay; \
                             changed=\"replace\" swaps them for those that it has"
                                .into(),
                        ));
                    }
                    record.rows = 0;
                }
                record.rows = record.rows.max(self.report.rows_read);
                if !is_gone {
                    record.samples = Some(fetched.digest());
                }
                self.report.bytes_in = fetched.size_bytes();
                self.report.record = Some(serde_json::json!(record));
            }
            Stream::Block(_, load) => self.report.bytes_in = load.file.size_bytes,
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
            let (batch, source) = match self.ahead.pop_front().or_else(|| self.read().transpose()) {
                None => return Ok(Appended::Whole),
                Some(Err(Error::Interrupted)) => return Err(Error::Interrupted),
                Some(Err(error)) if has_begun => return Ok(Appended::Part(error)),
                Some(Err(error)) => return Ok(Appended::Nothing(error)),
                Some(Ok(batch)) => batch,
            };
            match &self.stream {
                Stream::File(file) => progress(file.reader.bytes_read()),
                Stream::Block(reader, load) => progress(reader.bytes_read() / load.slices() as u64),
                _ => {}
            }
            if let Some(appender) = &mut appender {
                has_begun = true;
                appender.set_source(Some(source));
                match appender.append(batch.into(), self.job) {
                    Err(error) if blames_rows(&error) => return Ok(Appended::Part(error)),
                    other => other?,
                }
            }
        }
    }
}
