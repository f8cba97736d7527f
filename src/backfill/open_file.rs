//! Reading what is new in one file, and what its checkpoint is to say afterwards.

use arrow::array::RecordBatch;

use super::SourceReport;
use super::loaded_files::{StoredFile, tail_id};
use super::measure::rewritten;
use super::report::waiting;
use super::task::FileLoad;
use super::times::Times;
use crate::index::SourceId;
use crate::source::fingerprint::Fingerprint;
use crate::source::follow::{Follow, Patience, TextPosition};
use crate::source::{FileReader, Reading, ReadingOptions};
use crate::{Error, Job, Result};

/// How many of the places at which a file has ended are remembered. An earlier copy of a source,
/// such as copytruncate leaves, is known by them once the file itself is gone.
const ENDS_KEPT: usize = 16;

pub(super) struct OpenFile<'a> {
    load: &'a FileLoad,
    pub reader: FileReader,
    follow: Follow,
    /// The source as it is after the rows that were read so far.
    record: StoredFile,
    /// The stored rows that are still to be passed over, where reading cannot start in the middle.
    old_rows: u64,
    options: &'a ReadingOptions,
    job: &'a Job,
}

fn open_following(
    load: &FileLoad,
    reading: &Reading,
    follow: &Follow,
    job: &Job,
) -> Result<FileReader> {
    let mut reading = reading.clone();
    reading.follow = Some(follow.clone());
    FileReader::open(&load.file, &reading, job)
}

/// Where the text ends that release 0.2.0 loaded, which did not record it.
fn older_end(load: &FileLoad, length: u64, reading: &Reading, job: &Job) -> Result<TextPosition> {
    let past_all = TextPosition {
        offset: u64::MAX,
        is_inside_line: false,
    };
    let follow = Follow::new(past_all, length, &[], Patience::Never);
    let mut reader = open_following(load, reading, &follow, job)?;
    if follow.text().is_some() {
        reader.next().transpose()?;
    }
    let text = follow.text().unwrap_or_default();
    Ok(TextPosition {
        offset: text.end,
        is_inside_line: text.ends_inside_line,
    })
}

impl<'a> OpenFile<'a> {
    pub fn new(
        load: &'a FileLoad,
        reading: &Reading,
        options: &'a ReadingOptions,
        job: &'a Job,
    ) -> Result<Self> {
        let mut record = load.record.clone();
        let old_length = record.content.as_ref().map(|old| old.end.length);
        let start = match (record.text, old_length) {
            (None, Some(length)) if record.options.is_none() => {
                older_end(load, length, reading, job)?
            }
            (text, _) => text.unwrap_or_default(),
        };
        let wanted = [&load.copies[..], &[load.seen.end.length]].concat();
        let follow = Follow::new(start, load.seen.limit(), &wanted, load.patience);
        let reader = open_following(load, reading, &follow, job)?;
        record.rows -= std::mem::take(&mut record.tail_rows);
        Ok(Self {
            old_rows: if follow.text().is_some() {
                0
            } else {
                record.rows
            },
            load,
            reader,
            follow,
            record,
            options,
            job,
        })
    }

    /// The next new rows, and their source.
    pub fn next(&mut self) -> Result<Option<(RecordBatch, SourceId)>> {
        while let Some(batch) = self.reader.next().transpose()? {
            let old = self.old_rows.min(batch.num_rows() as u64);
            self.old_rows -= old;
            let rows = batch.num_rows() as u64 - old;
            if rows == 0 {
                continue;
            }
            let batch = batch.slice(old as usize, rows as usize);
            let (record, key) = (&mut self.record, &self.load.key);
            let is_tail = self.follow.text().is_some_and(|text| text.is_in_tail);
            // The time of a half-written line may be cut too.
            if !is_tail || record.rows < 2 {
                Times::add(&mut record.times, record.rows, &batch, self.options);
            }
            record.rows += rows;
            record.tail_rows += if is_tail { rows } else { 0 };
            let source = if is_tail {
                tail_id(key)
            } else {
                SourceId::of(key)
            };
            return Ok(Some((batch, source)));
        }
        Ok(None)
    }

    /// The fingerprint of the very bytes that were read. The file may have grown or moved since.
    fn content(&self) -> Result<Fingerprint> {
        let (seen, file) = (&self.load.seen, &self.load.file);
        let unchanged = file.check_unchanged(&self.options.storage, self.job);
        let again = |limit| {
            let object = self.follow.object().ok_or_else(rewritten)?;
            Fingerprint::of(&object, limit, &[seen.end.length], self.job)
        };
        let content = match self.follow.fingerprint() {
            Some(read) if unchanged.is_ok() || again(read.end.length)?.end == read.end => read,
            Some(_) => return Err(rewritten()),
            None if seen.is_whole => unchanged.map(|()| seen.clone())?,
            None => unchanged.and_then(|()| again(u64::MAX))?,
        };
        (content.starts_with(seen.end).then_some(content)).ok_or_else(rewritten)
    }

    /// Completes the report of a file that was read to its end.
    pub fn close(self, report: &mut SourceReport) -> Result<()> {
        let (mut content, text) = (self.content()?, self.follow.text());
        let (path, mut record) = (&self.load.file.path, self.record);
        if let Some((count, saved)) = self.reader.skipped() {
            report.rows_read += count;
            (report.rows_skipped, report.rejects) = (count, Some(saved.to_string()));
            if record.rows == 0 {
                return Err(Error::Source(format!(
                    "every record was skipped ({count} in all), which a wrong option may cause; \
                     the reasons are in {saved}"
                )));
            }
        }
        report.bytes_in = self.load.file.size_bytes;
        report.values_rounded = self.reader.values_rounded();
        let copies = &self.load.copies;
        content.others.0.retain(|own| copies.contains(&own.length));
        if let Some(old) = record.content.take() {
            record.has_grown |= old.end != content.end;
            let ends = &mut content.others.0;
            ends.extend(old.others.0.into_iter().chain([old.end]));
            ends.sort_unstable();
            ends.dedup();
            ends.drain(..ends.len().saturating_sub(ENDS_KEPT));
        }
        record.waiting_line = text.and_then(|text| text.waiting_line);
        report.message = record.waiting_line.map(|line| waiting(path, line));
        if let Some(line) = text.and_then(|text| text.cut_line) {
            self.job.warn(format!(
                "{path}: release 0.2.0 stored line {line} while it was half written, so its row \
                 has no recorded source and stays as it is; remove it with delete"
            ));
        }
        record.text = text.map(|text| text.whole);
        record.may_have_cut_rows = self.follow.may_have_cut_rows();
        (record.path, record.content) = (path.clone(), Some(content));
        report.record = Some(serde_json::json!(record));
        Ok(())
    }
}
