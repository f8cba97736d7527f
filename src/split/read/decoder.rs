//! Column chunks into Arrow arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef};
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::chunk::{ChosenRows, ChunkFetcher, true_cause};
use super::coded::CodedColumn;
use super::projection::{DecodedRows, Method};
use super::rows::wrong_row_count;
use crate::core::job::catch_decoder_panic;
use crate::{Error, Result};

enum ChunkReader {
    /// A column that is decoded already.
    Ready(ArrayRef),
    Coded(Box<CodedColumn>),
    General(ParquetRecordBatchReader),
}

/// Decodes a [`ChosenRows`], a batch of rows at a time.
pub(super) struct Decoder {
    reader: ChunkReader,
    batch_rows: usize,
    rows_left: usize,
    chunks: BTreeMap<usize, Arc<ChunkFetcher>>,
}

impl Decoder {
    pub fn new(source: ChosenRows, method: &Method, batch_rows: usize) -> Result<Self> {
        let rows_left = source.rows.count();
        let reader = match method {
            Method::Coded(data_type) => {
                ChunkReader::Coded(CodedColumn::new(&source, data_type)?.into())
            }
            Method::General(levels) => {
                ChunkReader::General(catch_decoder_panic(|| {
                    ParquetRecordBatchReader::try_new_with_row_groups(
                        levels,
                        &source,
                        // Buffers are reserved for a whole batch. One row more shows a footer that
                        // counts too few.
                        batch_rows.min(rows_left + 1),
                        source.rows.selection(),
                    )
                })?)
            }
        };
        Ok(Self {
            reader,
            batch_rows,
            rows_left,
            chunks: source.chunks,
        })
    }

    /// Hands out a column that is decoded already.
    pub fn ready(column: ArrayRef, batch_rows: usize) -> Self {
        Self {
            rows_left: column.len(),
            reader: ChunkReader::Ready(column),
            batch_rows,
            chunks: BTreeMap::new(),
        }
    }

    fn next_piece(&mut self) -> Result<Option<DecodedRows>> {
        Ok(match &mut self.reader {
            ChunkReader::Ready(column) => {
                let rows = self.rows_left.min(self.batch_rows);
                let columns = vec![column.slice(column.len() - self.rows_left, rows)];
                (rows > 0).then_some(DecodedRows { rows, columns })
            }
            ChunkReader::Coded(column) => column.next(self.batch_rows)?.map(|column| DecodedRows {
                rows: column.len(),
                columns: vec![column],
            }),
            ChunkReader::General(reader) => {
                match catch_decoder_panic(|| reader.next().transpose())? {
                    Some(batch) if batch.columns().iter().any(|column| has_null_key(column)) => {
                        return Err(Error::Data("a map has a null key".into()));
                    }
                    batch => batch.map(|batch| DecodedRows {
                        rows: batch.num_rows(),
                        columns: batch.into_parts().1,
                    }),
                }
            }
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
    type Item = Result<DecodedRows>;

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
