//! Columns that the parquet crate encodes: nested types, booleans, decimals and the like.

use std::sync::Arc;

use arrow::array::{Array, AsArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, compute_leaves};
use parquet::basic::Type;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use rayon::prelude::*;

use super::chunk::parquet_encoding;
use super::codec::Compressor;
use super::{ColumnEncoder, EncodedChunk};
use crate::Result;
use crate::sort::Sorted;
use crate::split::Encoding;

const STEP_ROWS: usize = 1 << 13;
const TRIAL_ROWS: usize = 1 << 12;

impl ColumnEncoder<'_> {
    /// One chunk per leaf of the column at `position`, with or without a dictionary as a trial
    /// decides.
    pub(super) fn general_chunks(&self, position: usize) -> Result<Vec<EncodedChunk>> {
        let rows = self.rows.num_rows();
        let sample = self
            .rows
            .slice(rows.saturating_sub(TRIAL_ROWS) / 2..(rows + TRIAL_ROWS.min(rows)) / 2);
        let bytes = |encoding| -> Result<u64> {
            Ok(self
                .write(&sample, position, encoding)?
                .iter()
                .map(|chunk| chunk.close().bytes_written)
                .sum())
        };
        let encoding = match self.fixed() {
            Some(fixed) => fixed,
            None if self
                .leaves
                .iter()
                .all(|leaf| leaf.physical_type() == Type::BOOLEAN) =>
            {
                Encoding::Plain
            }
            None if bytes(Encoding::Plain)? < bytes(Encoding::Dictionary)? => Encoding::Plain,
            None => Encoding::Dictionary,
        };
        Ok(self
            .write(self.rows, position, encoding)?
            .into_iter()
            .map(EncodedChunk::General)
            .collect())
    }

    fn write(
        &self,
        rows: &Sorted,
        position: usize,
        encoding: Encoding,
    ) -> Result<Vec<ArrowColumnChunk>> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compressor::tuned(self.options, &[], self.job)?.parquet()?)
            .set_data_page_row_count_limit(self.page_rows)
            .set_write_batch_size(self.page_rows.min(1024))
            .set_dictionary_enabled(encoding == Encoding::Dictionary)
            .set_bloom_filter_enabled(self.has_bloom_filter());
        if encoding != Encoding::Dictionary {
            properties = properties.set_encoding(parquet_encoding(encoding, false));
        }
        let schema = Arc::new(Schema::new([Arc::clone(self.field)]));
        let (_, factory) = ArrowWriter::try_new(std::io::sink(), schema, Some(properties.build()))?
            .into_serialized_writer()?;
        let (mut writers, mut has_nan) = (factory.create_column_writers(0)?, false);
        for start in (0..rows.num_rows()).step_by(STEP_ROWS) {
            self.job.check()?;
            let array = rows
                .slice(start..rows.num_rows().min(start + STEP_ROWS))
                .take(position)?;
            has_nan = has_nan || holds_nan(&array)?;
            writers
                .par_iter_mut()
                .zip(compute_leaves(self.field, &array)?)
                .try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        }
        let chunks = writers.into_iter().map(|writer| {
            let mut chunk = writer.close()?;
            let close = chunk.close_mut();
            let nulls = close
                .metadata
                .statistics()
                .and_then(Statistics::null_count_opt);
            let unbounded = match close.metadata.column_type() {
                Type::FLOAT => Some(Statistics::float(None, None, None, nulls, false)),
                Type::DOUBLE => Some(Statistics::double(None, None, None, nulls, false)),
                Type::FIXED_LEN_BYTE_ARRAY => Some(Statistics::fixed_len_byte_array(
                    None, None, None, nulls, false,
                )),
                _ => None,
            };
            // The crate leaves NaN out of its bounds, and readers then take it for a match.
            if let Some(unbounded) = unbounded.filter(|_| has_nan) {
                close.metadata = close
                    .metadata
                    .clone()
                    .into_builder()
                    .set_statistics(unbounded)
                    .build()?;
                close.column_index = None;
            }
            Ok(chunk)
        });
        chunks.collect()
    }
}

fn holds_nan(array: &dyn Array) -> Result<bool> {
    if array.data_type().is_floating() {
        let wide = cast(array, &DataType::Float64)?;
        return Ok(wide
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .any(f64::is_nan));
    }
    let data = array.to_data();
    data.child_data().iter().try_fold(false, |found, child| {
        Ok(found || holds_nan(&make_array(child.clone()))?)
    })
}
