//! An open Parquet file.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use crate::core::job::catch_decoder_panic;
use crate::split::{SplitMetadata, footer};
use crate::storage::{Location, Object};
use crate::{Error, Job, Result};

/// A Parquet file of any writer, with its footer read. Cloning is cheap.
#[derive(Clone)]
pub struct ParquetFile(Arc<Opened>);

struct Opened {
    name: String,
    store: Store,
    parquet: ParquetMetaData,
    split: Option<SplitMetadata>,
    schema: SchemaRef,
    leaves: Vec<Range<usize>>,
    num_rows: u64,
    footer_bytes: u64,
}

enum Store {
    Object(Object),
    Memory(Bytes),
}

impl Store {
    fn size(&self) -> u64 {
        match self {
            Self::Object(object) => object.size(),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let size = self.size();
        if let Some(Range { start, end }) = ranges.iter().find(|r| r.start > r.end || r.end > size)
        {
            return Err(Error::Data(format!(
                "its footer points at bytes {start} to {end}, and it has {size}"
            )));
        }
        match self {
            Self::Object(object) => object.read_ranges(ranges),
            Self::Memory(bytes) => Ok((ranges.iter())
                .map(|range| bytes.slice(range.start as usize..range.end as usize))
                .collect()),
        }
    }
}

impl ParquetFile {
    /// Opens a file and reads its footer.
    pub fn open(location: &Location, job: &Job) -> Result<Self> {
        Self::from_object(location.open(job)?, location.to_string())
    }

    /// Reads the footer of an open object. Errors call it `name`.
    pub fn from_object(object: Object, name: String) -> Result<Self> {
        Self::new(Store::Object(object), name)
    }

    /// Reads the footer of a file in memory. Errors call it `name`.
    pub fn from_bytes(bytes: Bytes, name: String) -> Result<Self> {
        Self::new(Store::Memory(bytes), name)
    }

    fn new(store: Store, name: String) -> Result<Self> {
        let opened = Opened::read(store, &name);
        Ok(Self(Arc::new(opened.map_err(|e| e.in_file(&name))?)))
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The columns, with the types that the file declares.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// The split's metadata; none for another writer's file.
    pub fn split(&self) -> Option<&SplitMetadata> {
        self.0.split.as_ref()
    }

    /// The split's metadata; an error for another writer's file.
    pub fn split_metadata(&self) -> Result<&SplitMetadata> {
        self.split().ok_or_else(|| {
            Error::Data(format!(
                "{} is Parquet, but not a split: it has no sort schema, or another program rewrote \
                 it; sort it with write_split() or `sortsplit write`",
                self.name()
            ))
        })
    }

    /// The footer, without the page index.
    pub fn parquet(&self) -> &ParquetMetaData {
        &self.0.parquet
    }

    /// How many rows the row groups have.
    pub fn num_rows(&self) -> u64 {
        self.0.num_rows
    }

    /// The size of the file.
    pub fn size_bytes(&self) -> u64 {
        self.0.store.size()
    }

    pub(super) fn footer_bytes(&self) -> u64 {
        self.0.footer_bytes
    }

    pub(super) fn leaves(&self, column: usize) -> Range<usize> {
        self.0.leaves[column].clone()
    }

    /// Whether a request costs enough to make batching worth its memory.
    pub(super) fn is_remote(&self) -> bool {
        matches!(&self.0.store, Store::Object(object) if !object.is_local())
    }

    pub(super) fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.store.read(ranges)
    }

    pub(in crate::split) fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.fetch(&[range])?.pop().unwrap_or_default())
    }

    /// Runs a step of decoding, where bad data means that the file is damaged.
    pub(super) fn decoding<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        step().map_err(|error| error.in_file(self.name()))
    }
}

impl Opened {
    fn read(store: Store, name: &str) -> Result<Self> {
        let footer_bytes = Cell::new(0);
        let parquet = footer::read_parquet(store.size(), PageIndexPolicy::Skip, &|range| {
            let bytes = store.read(&[range])?.pop().unwrap_or_default();
            footer_bytes.set(footer_bytes.get() + bytes.len() as u64);
            Ok(bytes)
        })
        .map_err(with_way_out)?;
        let file = parquet.file_metadata();
        let columns = file.schema_descr();

        // The other footer keys describe this file, and would be wrong for a table made from it.
        let mut keys = file.key_value_metadata().cloned().unwrap_or_default();
        keys.retain(|pair| pair.key == ARROW_SCHEMA_META_KEY);
        let schema = catch_decoder_panic(|| parquet_to_arrow_schema(columns, Some(&keys)))?;
        if schema.fields().len() != columns.root_schema().get_fields().len() {
            return Err(Error::Data("its schema has an empty group".into()));
        }

        let num_rows = parquet.row_groups().iter().try_fold(0_u64, |sum, group| {
            let rows = u64::try_from(group.num_rows()).ok()?;
            sum.checked_add(rows).filter(|&sum| sum < 1 << 48)
        });
        Ok(Self {
            name: name.to_owned(),
            split: footer::split_metadata(&parquet, &schema, name, store.size())?,
            schema: Arc::new(schema),
            leaves: footer::leaves(columns),
            num_rows: num_rows.ok_or_else(|| Error::Data("its row counts are absurd".into()))?,
            footer_bytes: footer_bytes.get().min(store.size()),
            store,
            parquet,
        })
    }
}

/// Some readers let pass a footer that breaks the format, so the rows may not be lost.
fn with_way_out(error: Error) -> Error {
    match error {
        Error::Data(cause) => Error::Data(format!(
            "{cause}. Its footer is missing or breaks the format's definition; if another reader \
             opens the file, write it again with that one"
        )),
        other => other,
    }
}

/// Reads a split's metadata, from its footer alone.
pub fn read_metadata(location: &Location, job: &Job) -> Result<SplitMetadata> {
    ParquetFile::open(location, job)?.split_metadata().cloned()
}
