//! Column chunks into Arrow batches, through the `parquet` crate's decoder.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::chunk::Chunk;
use super::file::ParquetFile;
use crate::{Error, Result};

/// Some rows of some columns of one row group.
pub(super) struct Source<'a> {
    pub file: &'a ParquetFile,
    pub group: &'a RowGroupMetaData,
    /// By leaf.
    pub chunks: BTreeMap<usize, Arc<Chunk>>,
    /// `None` is every row.
    pub selection: Option<&'a RowSelection>,
}

/// The batches of a [`Source`].
pub(super) struct Decoder {
    reader: ParquetRecordBatchReader,
    rows_left: usize,
    chunks: BTreeMap<usize, Arc<Chunk>>,
}

impl Decoder {
    pub fn new(source: Source, levels: &FieldLevels, batch_rows: usize) -> Result<Self> {
        let rows_left = (source.selection).map_or(source.num_rows(), RowSelection::row_count);
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            levels,
            &source,
            // Buffers are reserved for a whole batch. One row more shows a footer that counts too few.
            batch_rows.min(rows_left + 1),
            source.selection.cloned(),
        )?;
        Ok(Self {
            reader,
            rows_left,
            chunks: source.chunks,
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.reader.next().transpose().map_err(|error| {
            let failure = self.chunks.values().find_map(|chunk| chunk.take_failure());
            failure.unwrap_or_else(|| error.into())
        })?;
        match batch {
            None if self.rows_left == 0 => Ok(None),
            Some(batch) if batch.num_rows() <= self.rows_left => {
                self.rows_left -= batch.num_rows();
                Ok(Some(batch))
            }
            _ => Err(Error::Data(
                "its pages and its footer disagree on the number of rows".into(),
            )),
        }
    }
}

impl RowGroups for Source<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let chunk = (self.chunks.get(&leaf)).ok_or(ParquetError::IndexOutOfBound(leaf, 0))?;
        let pages = chunk.page_reader(self.selection.is_some())?;
        Ok(Box::new(OneChunk(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new([self.group].into_iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file.parquet()
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
