//! One file of any format, as batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::columnar::Columnar;
use super::columns::Plan;
use super::format::{Content, text_format};
use super::rejects::Rejects;
use super::reshape::{self, field_of};
use super::tags::{Columns, Homes};
use super::text::blocks::{BLOCK_BYTES, Blocks};
use super::text::csv::{Csv, given_delimiter};
use super::text::exposition::Exposition;
use super::text::json::JsonLines;
use super::text::otlp::Otlp;
use super::text::{Parser, TextReader, UNDECODABLE, at_line};
use super::{Format, OnError, ReadOptions, SourceFile};
use crate::job::threads;
use crate::schema::{names, time};
use crate::storage::Location;
use crate::{Error, Job, Result};

/// A block's text, the next block's, and the columns in the making, in blocks.
const BLOCK_FOOTPRINT: usize = 4;
/// Where skipped records go unless the user says.
const REJECTS: &str = "sortsplit-rejects";

/// Checked options, and what the files of one read share.
#[derive(Clone)]
pub struct Reading {
    options: Arc<ReadOptions>,
    plan: Arc<Plan>,
    homes: Homes,
    encoding: Option<&'static Encoding>,
    default_nanos: Option<i64>,
    /// Where skipped records go; None where a bad record fails its file.
    pub rejects: Option<Location>,
    /// About how much memory one open file may take.
    pub buffer_bytes: usize,
    /// Whether skipped records are saved, or only counted.
    pub saves_rejects: bool,
}

impl Reading {
    /// `taken` are the columns that the destination has already.
    pub fn new(options: &ReadOptions, taken: &[String]) -> Result<Self> {
        let plan = Plan::new(options, taken)?;
        given_delimiter(options)?;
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
        let default_nanos = options.default_time.as_deref().map(|text| {
            plan.notation
                .times
                .nanos(text)
                .map_err(|fault| Error::Argument(format!("default_time: {}", fault.cause)))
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
            homes: Homes::new(Plan::new(options, &[])?.wanted(), taken),
            plan: Arc::new(plan),
            // Bytes that claim to be UTF-8 are checked line by line, rather than patched.
            encoding: encoding
                .transpose()?
                .filter(|encoding| *encoding != encoding_rs::UTF_8),
            default_nanos: default_nanos.transpose()?,
            rejects,
            buffer_bytes: 256 << 20,
            saves_rejects: true,
        })
    }
}

enum Body {
    Columnar(Columnar),
    /// Text whose parser has applied the options, with the columns to unpivot if it has a header.
    Table(TextReader, Option<Vec<String>>),
    /// Text whose format names the columns.
    Telemetry(TextReader),
}

/// The batches of one file. Their columns may differ. Errors name the file.
pub struct FileReader {
    file: SourceFile,
    hive: Vec<(String, Option<String>)>,
    body: Body,
    plan: Plan,
    reading: Reading,
    ready: VecDeque<RecordBatch>,
    rows_decoded: u64,
    position: Arc<AtomicU64>,
    ended: bool,
    job: Job,
}

/// Runs a step of reading `path`. Decoders call damage bad data.
fn in_file<T>(path: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    step().map_err(|error| match error {
        Error::Data(cause) => Error::Source(format!("{path} is damaged or cut short: {cause}")),
        other => other.context(path),
    })
}

/// Parses text in memory as a file's would be, and counts its rows. The fuzzers call it.
pub fn count_rows(bytes: &[u8], format: Option<Format>) -> Result<usize> {
    let (reading, job) = (
        Reading::new(
            &ReadOptions {
                format,
                ..ReadOptions::default()
            },
            &[],
        )?,
        Job::default(),
    );
    let blocks = Blocks::new(Box::new(std::io::Cursor::new(bytes.to_vec())));
    let mut rows = 0;
    if let Body::Table(mut reader, _) | Body::Telemetry(mut reader) = FileReader::text(
        blocks,
        "",
        None,
        &reading,
        &mut Plan::clone(&reading.plan),
        &job,
    )? {
        while let Some(blocks) = reader.next(1, &reading.homes, &job)? {
            rows += blocks.iter().map(|(_, rows)| rows).sum::<usize>();
        }
    }
    Ok(rows)
}

impl FileReader {
    /// Finds the file's format and reads its header.
    pub fn open(file: &SourceFile, reading: &Reading, job: &Job) -> Result<Self> {
        let (mut plan, position) = (Plan::clone(&reading.plan), Arc::default());
        let body = in_file(&file.path, || {
            Self::body(file, reading, &mut plan, Arc::clone(&position), job)
        })?;
        Ok(Self {
            file: file.clone(),
            hive: file.hive(),
            body,
            plan,
            reading: reading.clone(),
            ready: VecDeque::new(),
            rows_decoded: 0,
            position,
            ended: false,
            job: job.clone(),
        })
    }

    fn body(
        file: &SourceFile,
        reading: &Reading,
        plan: &mut Plan,
        position: Arc<AtomicU64>,
        job: &Job,
    ) -> Result<Body> {
        let options = &*reading.options;
        let location = Location::parse(&file.path, &options.storage)?;
        let object = location.open(job)?;
        let content = Content::open(&object, position)?;
        let name = location.file_name();
        plan.hive_keys = file.hive().into_iter().map(|(key, _)| key).collect();
        let columnar = match options
            .format
            .map_or_else(|| content.binary_format(name), |given| Ok(Some(given)))?
        {
            Some(Format::Parquet) => Columnar::parquet(object, content, job)?,
            Some(Format::Arrow) => Columnar::arrow(object, content, job)?,
            _ => {
                let mut decoder = DecodeReaderBytesBuilder::new();
                decoder
                    .encoding(reading.encoding)
                    .bom_override(true)
                    .utf8_passthru(true)
                    .strip_bom(true);
                let blocks = Blocks::new(Box::new(decoder.build(content.bytes)));
                let rejects = reading.rejects.as_ref().map(|folder| {
                    Rejects::new(&location, &file.version, folder, reading.saves_rejects)
                });
                return Self::text(blocks, name, rejects, reading, plan, job);
            }
        };
        let raw: Vec<_> = columnar
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        plan.choose_typed_time(
            &raw,
            time::find_column(&columnar.schema, None)?.map(|index| raw[index]),
        );
        plan.check(&raw, job)?;
        Ok(Body::Columnar(columnar))
    }

    fn text(
        mut blocks: Blocks,
        name: &str,
        rejects: Option<Rejects>,
        reading: &Reading,
        plan: &mut Plan,
        job: &Job,
    ) -> Result<Body> {
        let options = &*reading.options;
        let mut head = blocks.next()?.unwrap_or_default();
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
        let format = options.format.unwrap_or_else(|| text_format(&head, name));
        let mut metrics = None;
        let parser: Box<dyn Parser> = match format {
            Format::Csv => {
                let csv = Csv::new(&mut head, options, plan, job)?;
                metrics = Some(csv.metrics());
                Box::new(csv)
            }
            Format::Jsonl => Box::new(JsonLines::new(&head, plan)),
            Format::Otlp => Box::new(Otlp),
            _ => Box::new(Exposition::new(
                format,
                options.time_unit,
                options.format.is_none(),
                reading.default_nanos,
            )),
        };
        let reader = TextReader::new(head, blocks, parser, rejects);
        if matches!(format, Format::Csv | Format::Jsonl) {
            return Ok(Body::Table(reader, metrics));
        }
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        Ok(Body::Telemetry(reader))
    }

    /// The schema of every batch, where a header or footer settles it.
    pub fn fixed_schema(&self) -> Result<Option<SchemaRef>> {
        let batches = in_file(&self.file.path, || match &self.body {
            Body::Columnar(columnar) => {
                self.shape_batch(&RecordBatch::new_empty(columnar.schema.clone()))
            }
            Body::Table(reader, Some(_)) => self.shape_columns(reader.empty()?, 0),
            _ => Ok(Vec::new()),
        })?;
        Ok(batches.first().map(RecordBatch::schema))
    }

    fn shape_batch(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let is_quickwit = matches!(&self.body, Body::Columnar(columnar) if columnar.is_quickwit);
        // pandas saves the row numbers of a filtered frame.
        let is_derived = |field: &arrow::datatypes::Field| {
            (is_quickwit && field.name() == names::SORTED_SERIES)
                || (self.plan.unpivots()
                    && field.name().starts_with("__index_level_")
                    && field.data_type().is_integer())
        };
        let columns = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, _)| !is_derived(field));
        let columns = columns
            .map(|(field, array)| (field.as_ref().clone(), Arc::clone(array)))
            .collect();
        reshape::batches(
            reshape::resolve(columns, &self.plan, self.rows_decoded)?,
            batch.num_rows(),
            &self.hive,
            &self.plan,
        )
    }

    fn shape_columns(&self, columns: Columns, rows: usize) -> Result<Vec<RecordBatch>> {
        let columns = columns
            .into_iter()
            .map(|(name, array)| (field_of(&name, &array), array));
        let resolved = match &self.body {
            Body::Table(_, metrics) => {
                let is_metric = |field: &arrow::datatypes::Field| match metrics {
                    Some(metrics) => metrics.contains(field.name()),
                    None => {
                        field.data_type().is_numeric() && self.plan.is_metric_named(field.name())
                    }
                };
                columns
                    .map(|(field, array)| (field.clone(), array, is_metric(&field)))
                    .collect()
            }
            _ => reshape::resolve(columns.collect(), &self.plan, self.rows_decoded)?,
        };
        reshape::batches(resolved, rows, &self.hive, &self.plan)
    }

    fn refill(&mut self) -> Result<()> {
        let (job, budget) = (&self.job, self.reading.buffer_bytes);
        match &mut self.body {
            Body::Columnar(columnar) => {
                let batches = columnar.next(budget as u64, job)?;
                self.ended = batches.is_none();
                for batch in batches.unwrap_or_default() {
                    self.ready.extend(self.shape_batch(&batch)?);
                    self.rows_decoded += batch.num_rows() as u64;
                }
            }
            Body::Table(reader, _) | Body::Telemetry(reader) => {
                let width = (budget / BLOCK_BYTES / BLOCK_FOOTPRINT).clamp(1, 3 * threads());
                let blocks = job.parallel(|| reader.next(width, &self.reading.homes, job))?;
                self.ended = blocks.is_none();
                for (columns, rows) in blocks.unwrap_or_default() {
                    self.ready.extend(self.shape_columns(columns, rows)?);
                    self.rows_decoded += rows as u64;
                }
            }
        }
        self.ready.retain(|batch| batch.num_rows() > 0);
        Ok(())
    }

    /// About how many of the file's stored bytes have been read.
    pub fn bytes_read(&self) -> u64 {
        let size = self.file.size_bytes;
        match &self.body {
            _ if self.ended => size,
            Body::Columnar(columnar) => columnar.num_rows().map_or(0, |rows| {
                (size as f64 * self.rows_decoded as f64 / rows.max(1) as f64) as u64
            }),
            _ => self.position.load(Relaxed),
        }
        .min(size)
    }

    /// How many records were skipped so far, and the file that holds them once the reading ends.
    pub fn skipped(&self) -> Option<(u64, &Location)> {
        match &self.body {
            Body::Table(reader, _) | Body::Telemetry(reader) => reader.rejects.as_ref()?.skipped(),
            Body::Columnar(_) => None,
        }
    }
}

impl Iterator for FileReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.ended {
            let path = self.file.path.clone();
            if let Err(error) = in_file(&path, || self.job.check().and_then(|()| self.refill())) {
                self.ended = true;
                self.ready.clear();
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
