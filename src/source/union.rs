//! Several files as one stream with one schema.
//!
//! JSON and exposition text show their columns only as they are read, so such files are read ahead.
//! What fits a budget is kept, and the rest is read a second time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexMap;

use super::cells::shown;
use super::columns::MAX_COLUMNS;
use super::dictionary::text_type;
use super::reshape::cast_exactly;
use super::{FileReader, ReadOptions, Reading, SourceFile, list};
use crate::schema::types::{is_binary, is_string, stored_type, value_type};
use crate::{Error, Job, Result, Table};

const KEPT_BYTES: usize = 256 << 20;

/// The type that holds the values of both.
fn joined(a: &DataType, b: &DataType) -> Option<DataType> {
    let is_label = |data_type: &DataType| {
        is_string(data_type) || data_type.is_integer() || *data_type == DataType::Boolean
    };
    Some(match (value_type(a), value_type(b)) {
        _ if a == b => a.clone(),
        (DataType::Null, _) => b.clone(),
        (_, DataType::Null) => a.clone(),
        (a, b) if (is_string(a) && is_label(b)) || (is_label(a) && is_string(b)) => text_type(),
        (a, b) if is_binary(a) && is_binary(b) => DataType::Binary,
        (DataType::Timestamp(a, _), DataType::Timestamp(b, _)) => {
            DataType::Timestamp(*a.max(b), Some("UTC".into()))
        }
        (a, b) if a.is_integer() && b.is_integer() => DataType::Int64,
        (a, b)
            if [a, b]
                .iter()
                .all(|number| number.is_integer() || number.is_floating()) =>
        {
            DataType::Float64
        }
        (a, b)
            if stored_type(a).equals_datatype(&stored_type(b))
                && !matches!(a, DataType::Struct(_)) =>
        {
            stored_type(a)
        }
        _ => return None,
    })
}

/// Each column, and the file that it was first seen in.
#[derive(Default)]
struct Union<'a>(IndexMap<String, (Field, &'a str)>);

impl<'a> Union<'a> {
    fn add(&mut self, schema: &Schema, path: &'a str) -> Result<()> {
        for new in schema.fields() {
            let (field, first) = self
                .0
                .entry(new.name().clone())
                .or_insert_with(|| (new.as_ref().clone().with_nullable(true), path));
            let (old_type, new_type) = (field.data_type(), new.data_type());
            let data_type = joined(old_type, new_type).ok_or_else(|| {
                Error::Source(format!(
                    "column {} is {} in {first} but {} in {path}; give it one type with types= \
                     (--type)",
                    shown(new.name()),
                    value_type(old_type),
                    value_type(new_type)
                ))
            })?;
            if data_type != *old_type {
                *field = Field::new(new.name(), data_type, true);
            }
        }
        if self.0.len() > MAX_COLUMNS {
            return Err(Error::Limit(format!(
                "with {path}, the files have more columns than the limit of {MAX_COLUMNS}"
            )));
        }
        Ok(())
    }
}

/// The rows of several files, in order, under the union of their columns.
pub struct Reader {
    schema: SchemaRef,
    /// The files to come, each with its batches if they were kept.
    files: VecDeque<(SourceFile, Option<VecDeque<RecordBatch>>)>,
    open: Option<FileReader>,
    reading: Reading,
    source_bytes: u64,
    job: Job,
}

fn tell_skipped(reader: &FileReader, path: &str, job: &Job) {
    if let Some((count, saved)) = reader.skipped() {
        job.warn(format!(
            "{path}: skipped {count} bad record(s), saved in {saved}"
        ));
    }
}

/// Opens files, folders, globs and URLs in any input format.
pub fn read(sources: &[String], options: &ReadOptions, job: &Job) -> Result<Reader> {
    let reading = Reading::new(options, &[])?;
    let listed = list(sources, &options.storage, None, job)?;
    let source_bytes = listed.iter().map(|file| file.size_bytes).sum();
    let (mut union, mut files) = (Union::default(), VecDeque::new());
    let (mut kept_bytes, mut done_bytes) = (0, 0);
    for file in &listed {
        job.check()?;
        let mut reader = FileReader::open(file, &reading, job)?;
        let mut kept = None;
        if let Some(schema) = reader.fixed_schema()? {
            union.add(&schema, &file.path)?;
        } else {
            kept = Some(VecDeque::new());
            while let Some(batch) = reader.next().transpose()? {
                union.add(batch.schema_ref(), &file.path)?;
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
                tell_skipped(&reader, &file.path, job);
            }
        }
        done_bytes += file.size_bytes;
        files.push_back((file.clone(), kept));
    }
    let schema = Arc::new(Schema::new(
        union
            .0
            .into_values()
            .map(|(field, _)| field)
            .collect::<Vec<_>>(),
    ));
    Ok(Reader {
        schema,
        files,
        open: None,
        reading,
        source_bytes,
        job: job.clone(),
    })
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
                tell_skipped(&reader, &file.path, &self.job);
            }
            self.files.pop_front();
        }
        Ok(None)
    }
}

/// `batch` with the columns and types of `schema`.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut own: foldhash::HashMap<&str, &ArrayRef> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .zip(batch.columns())
        .collect();
    let column = |field: &Arc<Field>| {
        let Some(array) = own.remove(field.name().as_str()) else {
            return Ok(new_null_array(field.data_type(), batch.num_rows()));
        };
        cast_exactly(array, field.data_type())
            .map_err(|error| error.context(format!("column {}", shown(field.name()))))
    };
    let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
    if !own.is_empty() {
        return Err(Error::Source(
            "it gained a column while it was being read; read it again".to_owned(),
        ));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance()
            .inspect_err(|_| self.files.clear())
            .transpose()
    }
}
