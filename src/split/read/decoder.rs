//! Column chunks into Arrow arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData};
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::chunk::Chunk;
use super::coded::CodedColumn;
use super::file::ParquetFile;
use super::projection::{Method, Piece};
use super::rows::Rows;
use crate::{Error, Result};

pub(super) fn wrong_row_count() -> Error {
    Error::Data("its pages and its footer disagree on the number of rows".into())
}

/// Some rows of some columns of one row group.
pub(super) struct Source<'a> {
    pub file: &'a ParquetFile,
    pub group: &'a RowGroupMetaData,
    /// By leaf.
    pub chunks: BTreeMap<usize, Arc<Chunk>>,
    pub rows: &'a Rows,
}

/// Decoders flatten a failed fetch into text. This gives the failure back.
pub(super) fn true_cause(chunks: &BTreeMap<usize, Arc<Chunk>>, error: Error) -> Error {
    let failure = chunks.values().find_map(|chunk| chunk.take_failure());
    failure.unwrap_or(error)
}

enum Reader {
    Coded(Box<CodedColumn>),
    General(ParquetRecordBatchReader),
}

/// The pieces of a [`Source`].
pub(super) struct Decoder {
    reader: Reader,
    batch_rows: usize,
    rows_left: usize,
    chunks: BTreeMap<usize, Arc<Chunk>>,
}

impl Decoder {
    pub fn new(source: Source, method: &Method, batch_rows: usize) -> Result<Self> {
        let rows_left = source.rows.count();
        let reader = match method {
            Method::Coded(data_type) => Reader::Coded(CodedColumn::new(&source, data_type)?.into()),
            Method::General(levels) => {
                Reader::General(ParquetRecordBatchReader::try_new_with_row_groups(
                    levels,
                    &source,
                    // Buffers are reserved for a whole batch. One row more shows a footer that
                    // counts too few.
                    batch_rows.min(rows_left + 1),
                    source.rows.selection(),
                )?)
            }
        };
        Ok(Self {
            reader,
            batch_rows,
            rows_left,
            chunks: source.chunks,
        })
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        Ok(match &mut self.reader {
            Reader::Coded(column) => column.next(self.batch_rows)?.map(|column| Piece {
                rows: column.len(),
                columns: vec![column],
            }),
            Reader::General(reader) => match reader.next().transpose()? {
                Some(batch) if batch.columns().iter().any(|column| has_null_key(column)) => {
                    return Err(Error::Data("a map has a null key".into()));
                }
                batch => batch.map(|batch| Piece {
                    rows: batch.num_rows(),
                    columns: batch.into_parts().1,
                }),
            },
        })
    }
}

/// The crate lets such a map pass, and pyarrow would end the process on receiving it.
fn has_null_key(column: &dyn Array) -> bool {
    fn within(data: &ArrayData) -> bool {
        let is_map = matches!(data.data_type(), DataType::Map(..));
        data.child_data().iter().any(|child| {
            let keys = child.child_data().first().filter(|_| is_map);
            keys.is_some_and(|keys| keys.null_count() > 0) || within(child)
        })
    }
    column.data_type().is_nested() && within(&column.to_data())
}

impl Iterator for Decoder {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.next_piece() {
            Err(error) => Some(Err(true_cause(&self.chunks, error))),
            Ok(None) if self.rows_left == 0 => None,
            Ok(Some(piece)) if piece.rows <= self.rows_left => {
                self.rows_left -= piece.rows;
                Some(Ok(piece))
            }
            Ok(_) => Some(Err(wrong_row_count())),
        }
    }
}

impl RowGroups for Source<'_> {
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
