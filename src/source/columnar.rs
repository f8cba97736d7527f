//! Parquet and Arrow IPC.

use std::io::{self, BufReader};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use parquet::basic::Type;
use tempfile::NamedTempFile;

use super::columns::ColumnRules;
use super::content::Content;
use super::format::{self, Evidence, Format};
use super::ipc::IpcReader;
use super::reshape::{self, Resolved};
use super::rows::Source;
use super::time_units::is_in_nanos;
use crate::model::{names, time};
use crate::split::decoded_bytes;
use crate::split::read::{ParquetFile, Query, ReadOptions, Scan, Strings};
use crate::storage::{Location, Object};
use crate::{Job, Result};

const ARROW_FILE: &[u8] = b"ARROW1";
const ARROW_STREAM: &[u8] = &[0xff; 4];

inventory::submit!(Format {
    names: &["parquet"],
    decoder: format::FormatDecoder::Bytes(
        |content, ending| evidence(content, &[b"PAR1"], ["parquet", "pq"].contains(&ending)),
        |object, content, _, plan, job| Columnar::parquet(object, content, plan, job)?
            .ready(plan, job),
    ),
});
inventory::submit!(Format {
    names: &["arrow"],
    decoder: format::FormatDecoder::Bytes(
        |content, ending| {
            let is_named = ["arrow", "arrows", "feather", "ipc"].contains(&ending);
            evidence(content, &[ARROW_FILE, ARROW_STREAM], is_named)
        },
        |object, content, _, plan, job| Columnar::arrow(object, content, job)?.ready(plan, job),
    ),
});

fn evidence(content: &Content, signatures: &[&[u8]], is_named: bool) -> Option<Evidence> {
    let is_signed = signatures
        .iter()
        .any(|start| content.magic.starts_with(start));
    (is_signed.then_some(Evidence::Signature)).or(is_named.then_some(Evidence::Name))
}

/// The footer key that marks a split in Quickwit's layout.
const QUICKWIT_KEY: &str = "qh.sort_fields";
/// What a value takes once decoded, beside its stored bytes.
const VALUE_BYTES: u64 = 8;
/// A reader's usual budget. A larger row group would be decoded in pieces, on one thread.
const PLAIN_GROUP_BYTES: u64 = 256 << 20;
/// The rows of one piece of a row group that is too large to decode at once.
const PIECE_ROWS: std::ops::Range<usize> = 64..1 << 16;

enum ColumnarFile {
    Parquet {
        file: ParquetFile,
        strings: Strings,
        next_group: usize,
        large_group: Option<Box<Scan>>,
    },
    Arrow(Box<IpcReader>),
}

pub(crate) struct Columnar {
    decoder: ColumnarFile,
    pub schema: SchemaRef,
    /// Whether `sorted_series` is Quickwit's key, which is derived from the other columns.
    pub is_quickwit: bool,
    /// Both formats keep their index at the end, so a compressed file is unpacked first.
    _unpacked: Option<NamedTempFile>,
    rows_read: u64,
}

fn seekable(
    object: Option<Object>,
    mut content: Content,
    job: &Job,
) -> Result<(Object, Option<NamedTempFile>)> {
    if let Some(object) = object.filter(|_| !content.is_compressed) {
        return Ok((object, None));
    }
    let mut unpacked = NamedTempFile::new()?;
    io::copy(&mut content.bytes, &mut unpacked)?;
    Ok((Location::local(unpacked.path()).open(job)?, Some(unpacked)))
}

fn decoding(strings: Strings, row_groups: std::ops::Range<usize>) -> ReadOptions {
    ReadOptions {
        strings,
        row_groups: Some(row_groups),
        ..ReadOptions::default()
    }
}

/// Whether the footer shows that each row group can be decoded at once with its text spelled out.
fn fits_as_plain_text(file: &ParquetFile) -> bool {
    file.parquet().row_groups().iter().all(|group| {
        let mut texts = (group.columns().iter()).filter(|it| it.column_type() == Type::BYTE_ARRAY);
        texts.all(|chunk| chunk.unencoded_byte_array_data_bytes().is_some())
            && decoded_bytes(group, |_| true) <= PLAIN_GROUP_BYTES
    })
}

impl Columnar {
    pub fn parquet(
        object: Option<Object>,
        content: Content,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Self> {
        let name = object.as_ref().map(|object| object.location().to_string());
        let (object, unpacked) = seekable(object, content, job)?;
        let file = ParquetFile::from_object(object, name.unwrap_or_default())?;
        // Text that is dropped, or repeated for each metric of a wide table, is far cheaper as codes.
        let keeps_text = plan.options.drop.is_empty() && !plan.unpivots();
        let strings = match plan.options.wants_plain_text && keeps_text && fits_as_plain_text(&file)
        {
            true => Strings::Plain,
            false => Strings::Stored,
        };
        let keys = file.parquet().file_metadata().key_value_metadata();
        Ok(Self {
            schema: file
                .scan(&Query::default(), &decoding(strings, 0..0), job)?
                .schema(),
            is_quickwit: keys
                .is_some_and(|keys| keys.iter().any(|entry| entry.key == QUICKWIT_KEY)),
            decoder: ColumnarFile::Parquet {
                file,
                strings,
                next_group: 0,
                large_group: None,
            },
            _unpacked: unpacked,
            rows_read: 0,
        })
    }

    pub fn arrow(object: Option<Object>, content: Content, job: &Job) -> Result<Self> {
        let (reader, unpacked) = if content.magic.starts_with(ARROW_FILE) {
            let (object, unpacked) = seekable(object, content, job)?;
            (IpcReader::of_file(object)?, unpacked)
        } else {
            (IpcReader::of_stream(BufReader::new(content.bytes))?, None)
        };
        Ok(Self {
            schema: reader.schema.clone(),
            is_quickwit: false,
            decoder: ColumnarFile::Arrow(reader.into()),
            _unpacked: unpacked,
            rows_read: 0,
        })
    }

    /// Settles the time column, and holds the options against the file's columns.
    fn ready(self, plan: &mut ColumnRules, job: &Job) -> Result<Box<dyn Source>> {
        let raw: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        plan.choose_typed_time(
            &raw,
            time::find_column(&self.schema, None)?.map(|at| raw[at]),
        );
        plan.check(&raw, job)?;
        Ok(Box::new(self))
    }

    fn resolve(&self, batch: RecordBatch, plan: &ColumnRules) -> Result<Resolved> {
        // pandas saves the row numbers of a filtered frame.
        let is_derived = |field: &Field| {
            let is_row_number =
                field.name().starts_with("__index_level_") && field.data_type().is_integer();
            (self.is_quickwit && field.name() == names::SORTED_SERIES)
                || (plan.unpivots() && is_row_number)
        };
        let (schema, arrays, _) = batch.into_parts();
        let columns = schema
            .fields()
            .iter()
            .map(|field| Field::clone(field))
            .zip(arrays);
        reshape::resolve(
            columns.filter(|(field, _)| !is_derived(field)).collect(),
            plan,
            self.rows_read,
        )
    }

    /// The next batches: as many row groups as fit `budget_bytes`, or a piece of one that does not.
    fn decode(&mut self, budget_bytes: u64, job: &Job) -> Result<Option<Vec<RecordBatch>>> {
        let (file, strings, next_group, large_group) = match &mut self.decoder {
            ColumnarFile::Arrow(reader) => return reader.next(budget_bytes, job),
            ColumnarFile::Parquet {
                file,
                strings,
                next_group,
                large_group,
            } => (file, *strings, next_group, large_group),
        };
        if let Some(batch) = large_group.as_mut().and_then(Iterator::next) {
            return Ok(Some(vec![batch?]));
        }
        *large_group = None;
        let (first, mut total) = (*next_group, 0_u64);
        let groups = &file.parquet().row_groups()[first..];
        let fitting = groups.iter().take_while(|group| {
            let values =
                (group.num_rows() as u64).saturating_mul(group.num_columns() as u64 * VALUE_BYTES);
            total = total.saturating_add(match strings {
                Strings::Plain => decoded_bytes(group, |_| true),
                _ => values.saturating_add(group.total_byte_size() as u64),
            });
            total <= budget_bytes
        });
        match fitting.count() {
            0 if groups.is_empty() => Ok(None),
            0 => {
                *next_group += 1;
                let rows = groups[0].num_rows() as f64 * budget_bytes as f64 / total as f64;
                let options = ReadOptions {
                    batch_rows: Some((rows as usize).clamp(PIECE_ROWS.start, PIECE_ROWS.end)),
                    ..decoding(strings, first..*next_group)
                };
                *large_group = Some(Box::new(file.scan(&Query::default(), &options, job)?));
                Ok(Some(Vec::new()))
            }
            count => {
                *next_group += count;
                Ok(Some(
                    file.read(
                        &Query::default(),
                        &decoding(strings, first..*next_group),
                        job,
                    )?
                    .0
                    .batches,
                ))
            }
        }
    }
}

impl Source for Columnar {
    fn next(
        &mut self,
        budget_bytes: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>> {
        let batches = self.decode(budget_bytes as u64, job)?;
        let resolve = |batch: RecordBatch| {
            let rows = batch.num_rows();
            let resolved = self.resolve(batch, plan)?;
            self.rows_read += rows as u64;
            Ok((resolved, rows))
        };
        batches
            .map(|batches| batches.into_iter().map(resolve).collect())
            .transpose()
    }

    fn fixed_columns(&self, plan: &ColumnRules) -> Result<Option<Resolved>> {
        self.resolve(RecordBatch::new_empty(self.schema.clone()), plan)
            .map(Some)
    }

    fn stores_nanos(&self) -> bool {
        self.schema.fields().iter().any(|field| is_in_nanos(field))
    }

    fn share_read(&self) -> Option<f64> {
        match &self.decoder {
            ColumnarFile::Parquet { file, .. } => {
                Some(self.rows_read as f64 / file.num_rows().max(1) as f64)
            }
            ColumnarFile::Arrow(_) => None,
        }
    }
}
