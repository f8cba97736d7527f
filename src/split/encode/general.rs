//! Columns that the parquet crate encodes: nested types, booleans, decimals and the like.
//!
//! It hands over their pages uncompressed. They are then compressed and stored as all others are,
//! so that they too have checksums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Schema, i256};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::basic::Type;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescriptor;
use rayon::prelude::*;

use super::chunk::CHUNK_BOUND_BYTES;
use super::codec::Compressor;
use super::column::ColumnEncoder;
use super::pages::parquet_encoding;
use super::raw::RawPage;
use super::stored::EncodedChunk;
use crate::model::is_histogram_field;
use crate::sort::Sorted;
use crate::split::Encoding;
use crate::split::footer::drop_bounds;
use crate::{Error, Result};

/// Lower levels of zstd often miss that a bucket repeats the row before, and take up to six times the bytes.
const HISTOGRAM_LEVEL: i32 = 9;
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
        let bytes = |encoding| -> Result<usize> {
            Ok(self
                .write(&sample, position, encoding)?
                .iter()
                .map(EncodedChunk::size_bytes)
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
            None if is_histogram_field(self.field) => Encoding::Dictionary,
            None if bytes(Encoding::Plain)? < bytes(Encoding::Dictionary)? => Encoding::Plain,
            None => Encoding::Dictionary,
        };
        self.write(self.rows, position, encoding)
    }

    fn write(
        &self,
        rows: &Sorted,
        position: usize,
        encoding: Encoding,
    ) -> Result<Vec<EncodedChunk>> {
        let mut properties = WriterProperties::builder()
            .set_statistics_truncate_length(Some(CHUNK_BOUND_BYTES))
            .set_data_page_row_count_limit(self.page_rows)
            .set_write_batch_size(self.page_rows.min(1024))
            .set_dictionary_enabled(encoding == Encoding::Dictionary)
            .set_bloom_filter_enabled(self.has_bloom_filter());
        if encoding != Encoding::Dictionary {
            properties = properties.set_encoding(parquet_encoding(encoding, false));
        }
        if is_histogram_field(self.field) && self.fixed().is_none() {
            // Totals rise from row to row. Most buckets repeat the row before, which zstd finds
            // only among plain values. What describes the buckets seldom changes.
            for leaf in self.leaves {
                let own = match leaf.path().parts()[1].as_str() {
                    "count" | "zero_count" if leaf.physical_type() == Type::INT64 => {
                        Encoding::Delta
                    }
                    name if name == "sum"
                        || name.ends_with("buckets")
                        || name.ends_with("count") =>
                    {
                        Encoding::Plain
                    }
                    _ => continue,
                };
                properties = properties
                    .set_column_dictionary_enabled(leaf.path().clone(), false)
                    .set_column_encoding(leaf.path().clone(), parquet_encoding(own, false));
            }
        }
        let schema = Arc::new(Schema::new([Arc::clone(self.field)]));
        let (file, factory) =
            ArrowWriter::try_new(std::io::sink(), schema, Some(properties.build()))?
                .into_serialized_writer()?;
        let (mut writers, mut has_nan) = (factory.create_column_writers(0)?, false);
        for start in (0..rows.num_rows()).step_by(STEP_ROWS) {
            self.job.check()?;
            let array = rows
                .slice(start..rows.num_rows().min(start + STEP_ROWS))
                .take(position)?;
            for (values, leaf) in leaf_arrays(&array).iter().zip(self.leaves) {
                has_nan = has_nan || holds_nan(values)?;
                check_decimals(values, leaf)?;
            }
            writers
                .par_iter_mut()
                .zip(compute_leaves(self.field, &array)?)
                .try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        }
        let chunks = writers.into_iter().map(|writer| writer.close());
        let chunks = chunks.collect::<Result<Vec<_>, _>>()?;
        let descriptions: Vec<_> = chunks.iter().map(|chunk| chunk.close().clone()).collect();

        // The crate gives up a chunk's bytes only by writing them into a row group.
        let size = descriptions
            .iter()
            .map(|chunk| chunk.bytes_written as usize);
        let mut sink = TrackedWrite::new(Vec::with_capacity(size.sum()));
        let (leaves, properties) = (file.schema_descr().clone(), file.properties().clone());
        let mut group =
            SerializedRowGroupWriter::new(leaves.into(), properties, &mut sink, 0, None);
        (chunks.into_iter()).try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        let (group, bytes) = (group.close()?, Bytes::from(sink.into_inner()?));

        let leaves = descriptions.into_par_iter().zip(group.columns());
        let chunks = leaves.map(|(mut description, written)| {
            let may_be_float = matches!(
                written.column_type(),
                Type::FLOAT | Type::DOUBLE | Type::FIXED_LEN_BYTE_ARRAY
            );
            // The crate leaves NaN out of its bounds, and readers then take it for a match.
            if has_nan && may_be_float {
                drop_bounds(&mut description.metadata)?;
                description.column_index = None;
            }
            self.compress_chunk(bytes.clone(), written, description)
        });
        chunks.collect()
    }

    /// Compresses the pages of the chunk that `written` places among `bytes`.
    fn compress_chunk(
        &self,
        bytes: Bytes,
        written: &ColumnChunkMetaData,
        description: ColumnCloseResult,
    ) -> Result<EncodedChunk> {
        let compressor = match Compressor::untried(self.options) {
            Compressor::ZstdUsual if is_histogram_field(self.field) => {
                Compressor::Zstd(HISTOGRAM_LEVEL)
            }
            other => other,
        };
        let rows = description.rows_written as usize;
        let pages = SerializedPageReader::new(Arc::new(bytes), written, rows, None)?;
        let pages = pages.collect::<Result<Vec<_>, _>>()?;
        let stored = pages.into_par_iter().map(|page| {
            let mut raw = RawPage::default();
            raw.bytes.extend_from_slice(page.buffer());
            let encoding = page.is_data_page().then(|| page.encoding());
            compressor.page(&raw, page.num_values() as usize, encoding, self.job)
        });
        EncodedChunk::new(
            stored.collect::<Result<_>>()?,
            compressor.parquet()?,
            description,
        )
    }
}

/// The arrays within `array` that have no parts, in the order of Parquet's leaves.
fn leaf_arrays(array: &dyn Array) -> Vec<ArrayRef> {
    let data = array.to_data();
    if data.child_data().is_empty() {
        return vec![make_array(data)];
    }
    let children = data.child_data().iter().cloned().map(make_array);
    children.flat_map(|child| leaf_arrays(&child)).collect()
}

fn holds_nan(values: &dyn Array) -> Result<bool> {
    if !values.data_type().is_floating() {
        return Ok(false);
    }
    let wide = cast(values, &DataType::Float64)?;
    let mut floats = wide.as_primitive::<Float64Type>().iter().flatten();
    Ok(floats.any(f64::is_nan))
}

/// Arrow lets a decimal have more digits than its type states, as after an unchecked cast. The crate
/// would cut it to the bytes that the type calls for, and so store another number.
fn check_decimals(values: &dyn Array, leaf: &ColumnDescriptor) -> Result<()> {
    let bytes = match leaf.physical_type() {
        Type::INT32 => 4,
        Type::INT64 => 8,
        _ => leaf.type_length(),
    };
    let is_cut = |value: &i256| {
        let beyond = *value >> (8 * bytes - 1) as u8;
        beyond != i256::ZERO && beyond != i256::MINUS_ONE
    };
    let cut = match values.data_type() {
        DataType::Decimal128(..) => (values.as_primitive::<Decimal128Type>().iter().flatten())
            .map(i256::from_i128)
            .find(is_cut),
        DataType::Decimal256(..) => {
            (values.as_primitive::<Decimal256Type>().iter().flatten()).find(is_cut)
        }
        _ => None,
    };
    cut.map_or(Ok(()), |digits| {
        Err(Error::Data(format!(
            "a value has the digits {digits}, too many for its type {}; cast it to a decimal of \
             higher precision",
            values.data_type()
        )))
    })
}
