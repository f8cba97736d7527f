//! What a decoder is given: the chunks of some columns, and the rows that are wanted of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::fetch::ChunkFetcher;
use crate::Error;
use crate::split::read::file::ParquetFile;
use crate::split::read::rows::RowRanges;

/// Some rows of some columns of one row group.
pub struct ChosenRows<'a> {
    pub file: &'a ParquetFile,
    pub group: &'a RowGroupMetaData,
    /// By leaf.
    pub chunks: BTreeMap<usize, Arc<ChunkFetcher>>,
    pub rows: &'a RowRanges,
    /// See [`crate::split::read::plan::ReadPlan::is_parallel`].
    pub is_parallel: bool,
}

/// Decoders flatten a failed fetch into text. This gives the failure back.
pub fn true_cause(chunks: &BTreeMap<usize, Arc<ChunkFetcher>>, error: Error) -> Error {
    let failure = chunks.values().find_map(|chunk| chunk.take_failure());
    failure.unwrap_or(error)
}

impl RowGroups for ChosenRows<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let chunk = (self.chunks.get(&leaf)).ok_or(ParquetError::IndexOutOfBound(leaf, 0))?;
        let pages = chunk.page_reader(!self.rows.is_all())?;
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
