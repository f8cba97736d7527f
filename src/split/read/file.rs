//! An open Parquet file.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::file::metadata::{KeyValue, PageIndexPolicy, ParquetMetaData};
use parquet::schema::types::SchemaDescPtr;

use crate::core::job::catch_decoder_panic;
use crate::split::{FORMAT_VERSION, SplitMetadata, footer};
use crate::storage::{Location, Object};
use crate::{Error, Job, Result};

/// A Parquet file of any writer, with its footer read. Cloning is cheap.
#[derive(Clone)]
pub struct ParquetFile(Arc<Opened>);

struct Opened {
    name: String,
    store: Store,
    footer: Footer,
}

/// What a file's footer says. It keeps no file open, and cloning is cheap.
#[derive(Clone)]
pub struct Footer {
    parquet: Arc<ParquetMetaData>,
    split: Option<Arc<SplitMetadata>>,
    columns: Arc<FileColumns>,
    num_rows: u64,
    size_bytes: u64,
}

/// A file's columns, with the two parts of its footer that they come from.
struct FileColumns {
    stored: SchemaDescPtr,
    declared: Vec<KeyValue>,
    schema: SchemaRef,
    leaves: Vec<Range<usize>>,
}

thread_local! {
    /// The splits of an index mostly have the same columns, which take long to work out.
    static LAST_COLUMNS: Cell<Option<Arc<FileColumns>>> = const { Cell::new(None) };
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
        let footer = Footer::read(&store, &name, None).map_err(|e| e.in_file(&name))?;
        Ok(Self(Arc::new(Opened {
            name,
            store,
            footer,
        })))
    }

    /// Opens a split whose metadata is known, and perhaps its whole footer, for less work.
    pub fn of_known_split(
        object: Object,
        split: &Arc<SplitMetadata>,
        footer: Option<Footer>,
    ) -> Result<Self> {
        let (name, store) = (object.location().to_string(), Store::Object(object));
        // Another size means another file, and a newer format is refused as its footer is read.
        let is_same = store.size() == split.size_bytes && split.format_version <= FORMAT_VERSION;
        let footer = match footer.filter(|_| is_same) {
            Some(footer) => footer,
            None => Footer::read(&store, &name, is_same.then_some(split))
                .map_err(|e| e.in_file(&name))?,
        };
        Ok(Self(Arc::new(Opened {
            name,
            store,
            footer,
        })))
    }

    /// What [`Self::of_known_split`] takes to open the file again.
    pub fn footer(&self) -> &Footer {
        &self.0.footer
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The columns, with the types that the file declares.
    pub fn schema(&self) -> SchemaRef {
        self.0.footer.columns.schema.clone()
    }

    /// The split's metadata; none for another writer's file.
    pub fn split(&self) -> Option<&SplitMetadata> {
        self.0.footer.split.as_deref()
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
        &self.0.footer.parquet
    }

    /// How many rows the row groups have.
    pub fn num_rows(&self) -> u64 {
        self.0.footer.num_rows
    }

    /// The size of the file.
    pub fn size_bytes(&self) -> u64 {
        self.0.store.size()
    }

    pub(super) fn footer_bytes(&self) -> u64 {
        self.0.footer.size_bytes
    }

    pub(super) fn leaves(&self, column: usize) -> Range<usize> {
        self.0.footer.columns.leaves[column].clone()
    }

    /// Whether a request costs enough to make batching worth its memory.
    pub fn is_remote(&self) -> bool {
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

impl FileColumns {
    fn of(parquet: &ParquetMetaData) -> Result<Arc<Self>> {
        let stored = parquet.file_metadata().schema_descr_ptr();
        // The other footer keys describe this file, and would be wrong for a table made from it.
        let keys = parquet
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten();
        let declared = keys.filter(|pair| pair.key == ARROW_SCHEMA_META_KEY);
        let declared: Vec<_> = declared.cloned().collect();
        let is_same = |last: &Arc<Self>| {
            last.declared == declared && last.stored.root_schema() == stored.root_schema()
        };
        let columns = match LAST_COLUMNS.take().filter(is_same) {
            Some(last) => last,
            None => {
                let schema =
                    catch_decoder_panic(|| parquet_to_arrow_schema(&stored, Some(&declared)))?;
                if schema.fields().len() != stored.root_schema().get_fields().len() {
                    return Err(Error::Data("its schema has an empty group".into()));
                }
                Arc::new(Self {
                    schema: Arc::new(schema),
                    leaves: footer::leaves(&stored),
                    stored,
                    declared,
                })
            }
        };
        LAST_COLUMNS.set(Some(Arc::clone(&columns)));
        Ok(columns)
    }
}

impl Footer {
    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        const BYTES_PER_COLUMN: usize = 1024;
        let chunks = self.columns.leaves.len() * (1 + self.parquet.num_row_groups());
        self.size_bytes as usize + chunks * BYTES_PER_COLUMN
    }

    fn read(store: &Store, name: &str, known: Option<&Arc<SplitMetadata>>) -> Result<Self> {
        let footer_bytes = Cell::new(0);
        let parquet = footer::read_parquet(store.size(), PageIndexPolicy::Skip, &|range| {
            let bytes = store.read(&[range])?.pop().unwrap_or_default();
            footer_bytes.set(footer_bytes.get() + bytes.len() as u64);
            Ok(bytes)
        })
        .map_err(with_way_out)?;
        let columns = FileColumns::of(&parquet)?;
        let num_rows = parquet.row_groups().iter().try_fold(0_u64, |sum, group| {
            let rows = u64::try_from(group.num_rows()).ok()?;
            sum.checked_add(rows).filter(|&sum| sum < 1 << 48)
        });
        let split = match known {
            Some(split) => Some(Arc::clone(split)),
            None => {
                footer::split_metadata(&parquet, &columns.schema, name, store.size())?.map(Arc::new)
            }
        };
        Ok(Self {
            num_rows: num_rows.ok_or_else(|| Error::Data("its row counts are absurd".into()))?,
            size_bytes: footer_bytes.get().min(store.size()),
            parquet: Arc::new(parquet),
            split,
            columns,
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
