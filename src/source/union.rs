//! Several files as one stream with one schema.
//!
//! Most text shows its columns, or their types, only as it is read, so such files are read ahead.
//! What fits a budget is kept, and the rest is read a second time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use hashbrown::{HashMap, HashSet};

use super::block_overlap::without_repeats;
use super::cells::shown;
use super::columns::MAX_COLUMNS;
use super::dictionary::text_type;
use super::reshape::needs_type;
use super::runs::{written_field, written_out};
use super::{FileReader, PipeCopies, Reading, ReadingOptions, SourceFile, list};
use crate::core::types::is_string;
use crate::core::words::counted;
use crate::model::{SchemaUnion, fit, names};
use crate::{Error, Job, Result, Table};

const KEPT_BYTES: usize = 256 << 20;

/// The columns of several files, and the file that each was first seen in.
#[derive(Default)]
struct FileColumns<'a> {
    union: SchemaUnion,
    first_seen: HashMap<String, &'a str>,
}

impl<'a> FileColumns<'a> {
    fn add(&mut self, schema: &Schema, path: &'a str) -> Result<()> {
        for field in schema.fields() {
            self.first_seen.entry_ref(field.name()).or_insert(path);
        }
        if self.first_seen.len() > MAX_COLUMNS {
            return Err(Error::Limit(format!(
                "with {path}, the files have more columns than the limit of {MAX_COLUMNS}"
            )));
        }
        let fields = schema.fields().iter().map(|field| written_field(field));
        self.union.add(&fields.collect()).map_err(|conflict| {
            Error::Source(format!(
                "column {} is {} in {} but {} in {path}; give it one type with types=",
                shown(&conflict.column),
                conflict.first,
                self.first_seen[&conflict.column],
                conflict.second
            ))
        })
    }
}

/// The files to come, each with its batches if they were kept.
type PendingFiles = VecDeque<(SourceFile, Option<VecDeque<RecordBatch>>)>;

/// The rows of several files, in order, under the union of their columns.
pub struct Reader {
    schema: SchemaRef,
    files: PendingFiles,
    open: Option<FileReader>,
    reading: Reading,
    source_bytes: u64,
    _pipes: PipeCopies,
    job: Job,
}

fn tell_losses(reader: &FileReader, path: &str, job: &Job) -> Result<()> {
    if let Some((count, saved)) = reader.skipped() {
        if !reader.has_given_rows() {
            return Err(Error::Source(format!(
                "{path}: it has {} and no good one; {saved} has the causes",
                counted(count, "bad record")
            )));
        }
        job.warn(format!(
            "{path}: skipped {}, saved in {saved}",
            counted(count, "bad record")
        ));
    }
    if let count @ 1.. = reader.values_rounded() {
        job.warn(format!(
            "{path}: rounded {} past 2^53 to the nearest float64",
            counted(count, "integer")
        ));
    }
    Ok(())
}

/// Opens files, folders, globs and URLs in any input format.
pub fn read(sources: &[String], options: &ReadingOptions, job: &Job) -> Result<Reader> {
    let mut reading = Reading::new(options, &[])?;
    let mut sources = sources.to_vec();
    let pipes = PipeCopies::replace(&mut sources, job)?;
    let listed = list(&sources, &options.storage, None, job)?;
    reading.refuse_unused_options(&listed, job)?;
    let listed = without_repeats(listed, &reading);
    let (schema, files) = loop {
        match look_through(&listed, &reading, job)? {
            Some(_) if reading.must_read_again() => {}
            Some(found) => break found,
            None => {
                let mut options = options.clone();
                options.time_name = Some(names::TIMESTAMP.to_owned());
                reading = Reading::new(&options, &[])?;
            }
        }
    };
    Ok(Reader {
        schema,
        files,
        open: None,
        reading,
        source_bytes: listed.iter().map(|file| file.size_bytes).sum(),
        _pipes: pipes,
        job: job.clone(),
    })
}

/// The files' columns, and the batches that were kept on the way. None if their time must be
/// called `timestamp` to be told as the time: where they call it different things, or have others.
fn look_through(
    listed: &[SourceFile],
    reading: &Reading,
    job: &Job,
) -> Result<Option<(SchemaRef, PendingFiles)>> {
    let source_bytes = listed.iter().map(|file| file.size_bytes).sum();
    let (mut union, mut files) = (FileColumns::default(), VecDeque::new());
    let (mut kept_bytes, mut done_bytes, mut first_time) = (0, 0, None);
    let (guesses, options) = (&reading.rules().guesses, &reading.rules().options);
    let mut is_time_clear = |reader: &FileReader, schema: &Schema| {
        let is_open = options.time_name.is_none() && options.time_column.is_empty();
        let time = reader.rules().time_in(schema);
        time.filter(|time| is_open && *time != names::TIMESTAMP_SECS)
            .is_none_or(|time| {
                let is_named =
                    time == names::TIMESTAMP || options.spellings.iter().any(|name| name == time);
                first_time.get_or_insert_with(|| time.to_owned()) == time
                    && (is_named || !guesses.has_instants())
            })
    };
    for file in listed {
        job.check()?;
        let mut reader = FileReader::open(file, reading, job)?;
        let mut kept = None;
        if let Some(schema) = reader.fixed_schema()? {
            if !is_time_clear(&reader, &schema) {
                return Ok(None);
            }
            union.add(&schema, &file.path)?;
        } else {
            kept = Some(VecDeque::new());
            while let Some(batch) = reader.next().transpose()? {
                if !is_time_clear(&reader, batch.schema_ref()) {
                    return Ok(None);
                }
                // Rows whose types were guessed wrongly need not agree, as they are read again.
                if !guesses.is_stale() {
                    union.add(batch.schema_ref(), &file.path)?;
                }
                kept_bytes += batch.get_array_memory_size();
                kept = kept.filter(|_| kept_bytes <= KEPT_BYTES);
                kept.iter_mut()
                    .for_each(|kept| kept.push_back(batch.clone()));
                job.progress(
                    "reading",
                    "B",
                    done_bytes + reader.bytes_read(),
                    Some(source_bytes),
                );
            }
            if kept.is_some() {
                tell_losses(&reader, &file.path, job)?;
            }
        }
        done_bytes += file.size_bytes;
        files.push_back((file.clone(), kept));
    }
    // Text from a typed file, too, makes the column text in all the others.
    let is_complete = !guesses.is_stale();
    let field = |field: &FieldRef| {
        let field = (**field).clone().with_nullable(true);
        let is_guessed = guesses.knows(field.name());
        if is_complete && is_guessed && is_string(field.data_type()) {
            guesses.keep_text(field.name());
        }
        match is_guessed && field.data_type().is_null() {
            true => field.with_data_type(text_type()),
            false => field,
        }
    };
    let mut fields: Vec<_> = union.union.schema().fields().iter().map(field).collect();
    if listed.iter().all(|file| file.block.is_some()) {
        fields = as_in_remote_read(fields);
    }
    Ok(Some((Arc::new(Schema::new(fields)), files)))
}

/// The columns of blocks in the order of a remote read's: the name, the labels and the samples.
fn as_in_remote_read(mut fields: Vec<Field>) -> Vec<Field> {
    if fields.is_empty() {
        let time = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        fields = vec![
            Field::new(names::METRIC_NAME, text_type(), true),
            Field::new(names::TIMESTAMP, time, true),
            Field::new(names::VALUE, DataType::Float64, true),
        ];
    }
    fields.sort_by_key(|field| match field.data_type() {
        _ if field.name() == names::METRIC_NAME => (0, None),
        text if is_string(text) => (1, Some(field.name().clone())),
        DataType::Map(..) => (2, None),
        _ => (3, None),
    });
    fields
}

impl Reader {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The size of the files as stored.
    pub fn source_bytes(&self) -> u64 {
        self.source_bytes
    }

    /// Reads every batch.
    pub fn into_table(self) -> Result<Table> {
        Ok(Table::new(self.schema(), self.collect::<Result<_>>()?))
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        while let Some((file, kept)) = self.files.front_mut() {
            let batch = match (kept, &mut self.open) {
                (Some(kept), _) => kept.pop_front(),
                (None, Some(reader)) => reader.next().transpose()?,
                (None, closed) => closed
                    .insert(FileReader::open(file, &self.reading, &self.job)?)
                    .next()
                    .transpose()?,
            };
            if let Some(batch) = batch {
                return conform(&batch, &self.schema)
                    .map(Some)
                    .map_err(|error| error.context(&file.path));
            }
            if let Some(reader) = self.open.take() {
                tell_losses(&reader, &file.path, &self.job)?;
            }
            self.files.pop_front();
        }
        Ok(None)
    }
}

/// `batch` with the columns and types of `schema`.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let known: HashSet<_> = schema.fields().iter().map(|field| field.name()).collect();
    if !(batch.schema_ref().fields().iter()).all(|field| known.contains(field.name())) {
        return Err(Error::Source(
            "it gained a column while it was being read; read it again".to_owned(),
        ));
    }
    let own = batch.schema_ref().fields();
    if own.iter().all(|field| written_field(field) == **field) {
        return fit(batch, schema).map_err(needs_type);
    }
    let columns = batch
        .columns()
        .iter()
        .map(written_out)
        .collect::<Result<_>>()?;
    let own = Schema::new(Vec::from_iter(own.iter().map(|field| written_field(field))));
    fit(&RecordBatch::try_new(own.into(), columns)?, schema).map_err(needs_type)
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance()
            .inspect_err(|_| self.files.clear())
            .transpose()
    }
}
