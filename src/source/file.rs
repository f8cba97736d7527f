//! One file of any format, as batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rayon::prelude::*;

use super::columns::ColumnRules;
use super::content::{Content, extension};
use super::csv::given_delimiter;
use super::files::SourceFile;
use super::follow::Follow;
use super::format::{Format, FormatDecoder};
use super::lookalikes::{refuse_binary, refuse_text};
use super::options::{OnError, ReadingOptions};
use super::parts::Outlets;
use super::rejects::Rejects;
use super::reshape;
use super::rows::Source;
use super::tags::KeyColumns;
use super::text::blocks::Blocks;
use super::text::{TextReader, UNDECODABLE, at_line};
use super::time_units::{is_in_nanos, with_units};
use crate::storage::{Location, Object};
use crate::{Error, Job, Result};

/// Where skipped records go unless the user says.
const REJECTS: &str = "sortsplit-rejects";
/// The name of the format of blocks.
const TSDB: &str = "tsdb";

/// Checked options, and what the files of one read share.
#[derive(Clone)]
pub struct Reading {
    options: Arc<ReadingOptions>,
    plan: Arc<ColumnRules>,
    homes: KeyColumns,
    encoding: Option<&'static Encoding>,
    format: Option<&'static Format>,
    /// Where skipped records go; None where a bad record fails its file.
    pub rejects: Option<Location>,
    /// About how much memory one open file may take.
    pub buffer_bytes: usize,
    /// Whether skipped records are saved, or only counted.
    pub saves_rejects: bool,
    /// For the reading of one file that may grow.
    pub follow: Option<Follow>,
}

impl Reading {
    /// `taken` are the columns that the destination has already.
    pub fn new(options: &ReadingOptions, taken: &[String]) -> Result<Self> {
        let plan = ColumnRules::new(options, taken)?;
        given_delimiter(options)?;
        options.selectors().and(options.time_ms())?;
        let encoding = options.encoding.as_deref().map(|label| {
            let spellings = [
                label.to_owned(),
                label.replace(['-', '_'], ""),
                label.replace('_', "-").replace("-sig", ""),
            ];
            spellings
                .iter()
                .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
                .ok_or_else(|| {
                    Error::Argument(format!(
                        "encoding={label:?} is unknown; give a name such as \"windows-1252\" or \
                         \"utf-16le\""
                    ))
                })
        });
        let rejects = match (options.on_error, options.rejects.as_deref()) {
            (OnError::Fail, None) => None,
            (OnError::Fail, Some(_)) => {
                return Err(Error::Argument(
                    "rejects= needs on_error=\"skip\"".to_owned(),
                ));
            }
            (OnError::Skip, folder) => Some(Location::parse(
                folder.unwrap_or(REJECTS),
                &options.storage,
            )?),
        };
        Ok(Self {
            options: Arc::new(options.clone()),
            homes: KeyColumns::new(ColumnRules::new(options, &[])?.wanted(), taken),
            plan: Arc::new(plan),
            // Bytes that claim to be UTF-8 are checked line by line, rather than patched.
            encoding: encoding
                .transpose()?
                .filter(|encoding| *encoding != encoding_rs::UTF_8),
            format: options.format.as_deref().map(Format::named).transpose()?,
            rejects,
            buffer_bytes: 256 << 20,
            saves_rejects: true,
            follow: None,
        })
    }

    pub(super) fn rules(&self) -> &ColumnRules {
        &self.plan
    }

    fn outlets(&self, rejects: Option<Rejects>) -> Outlets {
        Outlets {
            homes: self.homes.clone(),
            rejects,
            follow: self.follow.clone(),
        }
    }

    /// Whether some rows were given a type that later ones proved wrong. Reading the same files
    /// again gives every row the right one.
    pub fn must_read_again(&self) -> bool {
        self.plan.guesses.must_read_again()
    }

    /// Refuses an option that means nothing to any of the files. It may serve only some of them.
    pub fn refuse_unused_options(&self, files: &[SourceFile], job: &Job) -> Result<()> {
        type Serves = fn(&ColumnRules) -> bool;
        let options = &*self.options;
        if let Some(file) = files.iter().find(|file| file.block.is_none()) {
            options.refuse_block_options(&file.path)?;
        }
        let is_csv: Serves = |rules| rules.format.ends_with("csv");
        let is_table: Serves =
            |rules| matches!(rules.format, "csv" | "jsonl" | "parquet" | "arrow");
        let given: [(_, _, Serves); 6] = [
            ("delimiter", options.delimiter.is_some(), is_csv),
            ("header_line", options.header_line.is_some(), is_csv),
            ("column_names", !options.column_names.is_empty(), is_csv),
            ("encoding", options.encoding.is_some(), |rules| {
                rules.is_text
            }),
            ("decimal", options.decimal.is_some(), is_table),
            ("time_format", options.time_format.is_some(), is_table),
        ];
        let mut unused: Vec<_> = given
            .into_iter()
            .filter(|(_, is_given, _)| *is_given)
            .collect();
        let mut format = "";
        for file in files {
            if unused.is_empty() {
                break;
            }
            // A file that cannot be opened has a better message of its own.
            let Ok(reader) = FileReader::open(file, self, job) else {
                return job.check();
            };
            unused.retain(|(.., serves)| !serves(&reader.plan));
            format = reader.plan.format;
        }
        match unused.first().filter(|_| !files.is_empty()) {
            Some((name, ..)) => Err(Error::Argument(format!(
                "{name}= has no effect on files of the format {format}; leave it out"
            ))),
            None => Ok(()),
        }
    }
}

/// The batches of one file. Their columns may differ. Errors name the file.
pub struct FileReader {
    file: SourceFile,
    hive: Vec<(String, Option<String>)>,
    source: Box<dyn Source>,
    plan: ColumnRules,
    reading: Reading,
    ready: VecDeque<RecordBatch>,
    position: Arc<AtomicU64>,
    ended: bool,
    has_given_rows: bool,
    job: Job,
}

/// Runs a step of reading `path`. Decoders call damage bad data.
fn in_file<T>(path: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    step().map_err(|error| match error {
        Error::Data(cause) => Error::Source(format!("{path} is damaged or cut short: {cause}")),
        other => other.context(path),
    })
}

/// Parses bytes in memory as a file's would be, and counts its rows. The fuzzers call it.
pub fn count_rows(bytes: &[u8], format: Option<&str>) -> Result<usize> {
    let options = ReadingOptions {
        format: format.map(str::to_owned),
        ..ReadingOptions::default()
    };
    let (reading, job) = (Reading::new(&options, &[])?, Job::default());
    let content = Content::of(Box::new(std::io::Cursor::new(bytes.to_vec())))?;
    let (mut plan, mut rows) = (ColumnRules::clone(&reading.plan), 0);
    let mut source = FileReader::decode(None, content, "", None, &reading, &mut plan, &job)?;
    while let Some(stretches) = source.next(0, &plan, &job)? {
        rows += stretches.iter().map(|(_, rows)| rows).sum::<usize>();
    }
    Ok(rows)
}

impl FileReader {
    /// Finds the file's format and reads its header.
    pub fn open(file: &SourceFile, reading: &Reading, job: &Job) -> Result<Self> {
        let (mut plan, position) = (ColumnRules::clone(&reading.plan), Arc::default());
        let hive = reading.plan.path_columns.of(file)?;
        plan.hive_keys = hive.iter().map(|(key, _)| key.clone()).collect();
        let source = in_file(&file.path, || {
            Self::source(file, reading, &mut plan, Arc::clone(&position), job)
        })?;
        Ok(Self {
            file: file.clone(),
            hive,
            source,
            plan,
            reading: reading.clone(),
            ready: VecDeque::new(),
            position,
            ended: false,
            has_given_rows: false,
            job: job.clone(),
        })
    }

    fn source(
        file: &SourceFile,
        reading: &Reading,
        plan: &mut ColumnRules,
        position: Arc<AtomicU64>,
        job: &Job,
    ) -> Result<Box<dyn Source>> {
        let options = &*reading.options;
        let format = options.format.as_deref();
        if let Some(part) = &file.block {
            let FormatDecoder::Block(open) = Format::named(format.unwrap_or(TSDB))?.decoder else {
                return Err(Error::Source(
                    "it is a TSDB block; leave format= out".into(),
                ));
            };
            plan.format = TSDB;
            return open(part, reading.outlets(None), plan, job);
        } else if format == Some(TSDB) {
            return Err(Error::Source(
                "it is a file, and a block is a folder".into(),
            ));
        }
        let location = file.location(&options.storage)?;
        let object = location.open(job)?;
        let mut content = Content::open(&object, position)?;
        if let Some(follow) = &reading.follow {
            content = follow.watch(&object, content);
        }
        let extension = extension(location.file_name());
        let named = Location::parse(&file.path, &options.storage)?;
        let rejects = (reading.rejects.as_ref())
            .map(|folder| Rejects::new(&named, &file.version, folder, reading.saves_rejects));
        Self::decode(
            Some(object),
            content,
            &extension,
            rejects,
            reading,
            plan,
            job,
        )
    }

    /// `object` is the file that `content` comes from, if there is one.
    fn decode(
        object: Option<Object>,
        content: Content,
        extension: &str,
        rejects: Option<Rejects>,
        reading: &Reading,
        plan: &mut ColumnRules,
        job: &Job,
    ) -> Result<Box<dyn Source>> {
        if reading.format.is_none() {
            content.check_supported()?;
        }
        let likeliest = Format::likeliest(|decoder| match decoder {
            FormatDecoder::Bytes(evidence, _) => evidence(&content, extension),
            _ => None,
        });
        let likeliest = likeliest.map(|(_, format)| format);
        // One name may stand for a format's text and for its binary form.
        let format = match reading.format {
            Some(given) => likeliest
                .filter(|found| found.is_form_of(given))
                .or(Some(given)),
            None => likeliest,
        };
        plan.format = format.map_or("", |format| format.names[0]);
        if let Some(FormatDecoder::Bytes(_, open)) = format.map(|format| &format.decoder) {
            return open(object, content, reading.outlets(rejects), plan, job);
        }
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder
            .encoding(reading.encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true);
        let blocks =
            Blocks::new(Box::new(decoder.build(content.bytes))).following(reading.follow.clone());
        Self::text(blocks, extension, rejects, reading, plan, job)
    }

    fn text(
        mut blocks: Blocks,
        extension: &str,
        rejects: Option<Rejects>,
        reading: &Reading,
        plan: &mut ColumnRules,
        job: &Job,
    ) -> Result<Box<dyn Source>> {
        let options = &*reading.options;
        let mut head = blocks.next()?.unwrap_or_default();
        refuse_binary(&head, options)?;
        // Without its first lines, nothing sound can be said about a file.
        if let Some((line, _)) = head
            .undecodable
            .first()
            .filter(|(line, _)| *line == 1 || rejects.is_none())
        {
            return Err(at_line(*line, UNDECODABLE));
        }
        if head.text.bytes().take(4).any(|byte| byte == 0) {
            return Err(at_line(1, UNDECODABLE));
        }
        let mut format = reading.format;
        if format.is_none()
            && let Some((evidence, likeliest)) = Format::likeliest(|decoder| match decoder {
                FormatDecoder::Text(evidence, _) | FormatDecoder::Sequence(evidence, _) => {
                    evidence(&head, extension)
                }
                FormatDecoder::Bytes(..) | FormatDecoder::Block(_) => None,
            })
        {
            refuse_text(&head, evidence, options)?;
            format = Some(likeliest);
        }
        (plan.format, plan.is_text) = (format.map_or("", |format| format.names[0]), true);
        let homes = reading.homes.clone();
        match format.map(|format| &format.decoder) {
            Some(FormatDecoder::Text(_, open)) => {
                let parser = open(&mut head, options, plan, job)?;
                Ok(Box::new(TextReader::new(
                    head, blocks, parser, homes, rejects,
                )))
            }
            Some(FormatDecoder::Sequence(_, open)) => {
                blocks.stop_following(&mut head);
                open(head, blocks, reading.outlets(rejects), plan, job)
            }
            _ => Err(Error::Source("it is text, which its format is not".into())),
        }
    }

    /// The schema of every batch, where a header or footer settles it.
    pub fn fixed_schema(&self) -> Result<Option<SchemaRef>> {
        in_file(&self.file.path, || {
            let Some(columns) = self.source.fixed_columns(&self.plan)? else {
                return Ok(None);
            };
            let batches = reshape::batches(columns, 0, &self.hive, &self.plan)?;
            let Some(empty) = batches.into_iter().next() else {
                return Ok(None);
            };
            // Only its values tell the unit of a time that is parsed.
            let is_open = self.plan.resolution.is_none()
                && !self.source.stores_nanos()
                && empty.schema_ref().fields().iter().any(|f| is_in_nanos(f));
            (!is_open)
                .then(|| Ok(self.in_units()(empty)?.schema()))
                .transpose()
        })
    }

    /// Gives a batch's times their final units.
    fn in_units(&self) -> impl Fn(RecordBatch) -> Result<RecordBatch> + use<> {
        let (resolution, stores_nanos) = (self.plan.resolution, self.source.stores_nanos());
        move |batch| match resolution {
            None if stores_nanos => Ok(batch),
            resolution => with_units(batch, resolution),
        }
    }

    /// Call it in the thread pool.
    fn refill(&mut self) -> Result<()> {
        let stretches = self
            .source
            .next(self.reading.buffer_bytes, &self.plan, &self.job)?;
        self.ended = stretches.is_none();
        self.plan.guesses.warn_of_odd_cells(&self.job);
        let mut batches = Vec::new();
        for (columns, rows) in stretches.unwrap_or_default() {
            batches.extend(reshape::batches(columns, rows, &self.hive, &self.plan)?);
        }
        let in_units = self.in_units();
        let batches: Vec<_> = batches.into_par_iter().map(in_units).collect();
        self.ready = batches.into_iter().collect::<Result<_>>()?;
        self.ready.retain(|batch| batch.num_rows() > 0);
        self.has_given_rows |= !self.ready.is_empty();
        Ok(())
    }

    pub(super) fn rules(&self) -> &ColumnRules {
        &self.plan
    }

    /// Whether any record so far was sound.
    pub fn has_given_rows(&self) -> bool {
        self.has_given_rows
    }

    /// Whether the next batch is there without more reading.
    pub(super) fn has_batches_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// About how many of the file's stored bytes have been read.
    pub fn bytes_read(&self) -> u64 {
        let size = self.file.size_bytes;
        match self.source.share_read() {
            _ if self.ended => size,
            Some(share) => (size as f64 * share.min(1.0)) as u64,
            None => self.position.load(Relaxed).min(size),
        }
    }

    /// How many records were skipped so far, and the file that holds them once the reading ends.
    pub fn skipped(&self) -> Option<(u64, &Location)> {
        self.source.skipped()
    }

    /// How many integers so far were rounded to become a sample's value.
    pub fn values_rounded(&self) -> u64 {
        self.source.values_rounded()
    }
}

impl Iterator for FileReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.ended {
            let (path, job) = (self.file.path.clone(), self.job.clone());
            if let Err(error) = in_file(&path, || job.parallel(|| self.refill())) {
                self.ended = true;
                self.ready.clear();
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
