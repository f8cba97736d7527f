//! Parquet and Arrow IPC.

use std::io::{self, BufReader};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tempfile::NamedTempFile;

use super::format::{ARROW_FILE, Content};
use super::ipc::IpcReader;
use crate::split::read::{ParquetFile, Query, ReadOptions, Scan, Strings};
use crate::storage::{Location, Object};
use crate::{Job, Result};

/// The footer key that marks a split in Quickwit's layout.
const QUICKWIT_KEY: &str = "qh.sort_fields";
/// What a value takes once decoded, beside its stored bytes.
const VALUE_BYTES: u64 = 8;
/// The rows of one piece of a row group that is too large to decode at once.
const PIECE_ROWS: std::ops::Range<usize> = 64..1 << 16;

enum Decoder {
    Parquet {
        file: ParquetFile,
        next_group: usize,
        large_group: Option<Box<Scan>>,
    },
    Arrow(Box<IpcReader>),
}

pub(super) struct Columnar {
    decoder: Decoder,
    pub schema: SchemaRef,
    /// Whether `sorted_series` is Quickwit's key, which is derived from the other columns.
    pub is_quickwit: bool,
    /// Both formats keep their index at the end, so a compressed file is unpacked first.
    _unpacked: Option<NamedTempFile>,
}

fn seekable(
    object: Object,
    mut content: Content,
    job: &Job,
) -> Result<(Object, Option<NamedTempFile>)> {
    if !content.is_compressed {
        return Ok((object, None));
    }
    let mut unpacked = NamedTempFile::new()?;
    io::copy(&mut content.bytes, &mut unpacked)?;
    Ok((Location::local(unpacked.path()).open(job)?, Some(unpacked)))
}

fn decoding(row_groups: std::ops::Range<usize>) -> ReadOptions {
    ReadOptions {
        strings: Strings::Stored,
        row_groups: Some(row_groups),
        ..ReadOptions::default()
    }
}

impl Columnar {
    pub fn parquet(object: Object, content: Content, job: &Job) -> Result<Self> {
        let name = object.location().to_string();
        let (object, unpacked) = seekable(object, content, job)?;
        let file = ParquetFile::from_object(object, name)?;
        let keys = file.parquet().file_metadata().key_value_metadata();
        Ok(Self {
            schema: file.scan(&Query::default(), &decoding(0..0), job)?.schema(),
            is_quickwit: keys
                .is_some_and(|keys| keys.iter().any(|entry| entry.key == QUICKWIT_KEY)),
            decoder: Decoder::Parquet {
                file,
                next_group: 0,
                large_group: None,
            },
            _unpacked: unpacked,
        })
    }

    pub fn arrow(object: Object, content: Content, job: &Job) -> Result<Self> {
        let (reader, unpacked) = if content.magic.starts_with(ARROW_FILE) {
            let (object, unpacked) = seekable(object, content, job)?;
            (IpcReader::of_file(object)?, unpacked)
        } else {
            (IpcReader::of_stream(BufReader::new(content.bytes))?, None)
        };
        Ok(Self {
            schema: reader.schema.clone(),
            is_quickwit: false,
            decoder: Decoder::Arrow(reader.into()),
            _unpacked: unpacked,
        })
    }

    /// How many rows the file has, where its footer says.
    pub fn num_rows(&self) -> Option<u64> {
        match &self.decoder {
            Decoder::Parquet { file, .. } => Some(file.num_rows()),
            Decoder::Arrow(_) => None,
        }
    }

    /// The next batches: as many row groups as fit `budget_bytes`, or a piece of one that does not.
    pub fn next(&mut self, budget_bytes: u64, job: &Job) -> Result<Option<Vec<RecordBatch>>> {
        let (file, next_group, large_group) = match &mut self.decoder {
            Decoder::Arrow(reader) => return reader.next(budget_bytes, job),
            Decoder::Parquet {
                file,
                next_group,
                large_group,
            } => (file, next_group, large_group),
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
            total = total
                .saturating_add(values)
                .saturating_add(group.total_byte_size() as u64);
            total <= budget_bytes
        });
        match fitting.count() {
            0 if groups.is_empty() => Ok(None),
            0 => {
                *next_group += 1;
                let rows = groups[0].num_rows() as f64 * budget_bytes as f64 / total as f64;
                let options = ReadOptions {
                    batch_rows: Some((rows as usize).clamp(PIECE_ROWS.start, PIECE_ROWS.end)),
                    ..decoding(first..*next_group)
                };
                *large_group = Some(Box::new(file.scan(&Query::default(), &options, job)?));
                Ok(Some(Vec::new()))
            }
            count => {
                *next_group += count;
                Ok(Some(
                    file.read(&Query::default(), &decoding(first..*next_group), job)?
                        .0
                        .batches,
                ))
            }
        }
    }
}
