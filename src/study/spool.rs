//! A copy on disk of input that memory cannot hold, to be written once for every candidate.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use tempfile::TempDir;

use crate::model::SortSpec;
use crate::split::read::ParquetFile;
use crate::split::{Destination, SplitMetadata, WriteOptions};
use crate::storage::Location;
use crate::{Error, Job, Result};

/// Rows in their order of arrival, in a temporary folder. Dropping it deletes the folder.
pub(super) struct Spool {
    writer: StreamWriter<BufWriter<File>>,
    path: PathBuf,
    folder: TempDir,
}

impl Spool {
    pub fn new(schema: &Schema) -> Result<Self> {
        let open = || {
            let folder = tempfile::Builder::new()
                .prefix("sortsplit-study-")
                .tempdir()?;
            let path = folder.path().join("rows.arrows");
            let file = BufWriter::new(File::create(&path)?);
            let options =
                IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD))?;
            let writer = StreamWriter::try_new_with_options(file, schema, options)?;
            Ok(Self {
                writer,
                path,
                folder,
            })
        };
        open().map_err(explain)
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer
            .write(batch)
            .map_err(|error| explain(error.into()))
    }

    pub fn finish(&mut self) -> Result<()> {
        let finished = self.writer.finish().and_then(|()| self.writer.flush());
        finished.map_err(|error| explain(error.into()))
    }

    /// Writes every row as one split, as `write_split` does with a stream, and lends it to
    /// `inspect`.
    pub fn write<T>(
        &self,
        spec: &SortSpec,
        options: &WriteOptions,
        memory_limit: usize,
        job: &Job,
        inspect: impl FnOnce(&SplitMetadata, &ParquetFile) -> Result<T>,
    ) -> Result<T> {
        let location = Location::local(self.folder.path().join("trial.parquet"));
        let destination = Destination {
            location: &location,
            overwrite: false,
            spec,
            options,
        };
        let rows = StreamReader::try_new_buffered(File::open(&self.path)?, None)?;
        let written = destination
            .write(rows, Some(memory_limit), job)
            .map_err(explain)?;
        let found = inspect(&written, &ParquetFile::open(&location, job)?)?;
        location.delete(job)?;
        Ok(found)
    }
}

fn explain(error: Error) -> Error {
    match error {
        Error::Storage(cause) | Error::NotFound(cause) => Error::Storage(format!(
            "the study cannot keep its rows in {}: {cause}; set TMPDIR to a folder with room, or \
             give max_rows to estimate from a sample",
            std::env::temp_dir().display()
        )),
        other => other,
    }
}
