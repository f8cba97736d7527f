//! Encoding one column of one row group.
//!
//! Strings and numbers are encoded here, straight from the unsorted input: a tag costs one step per
//! series rather than per row, and pages compress in parallel. The parquet crate keeps its encoders
//! private and feeds them row by row; it encodes all other types, and writes the footer.

mod bits;
mod choose;
mod chunk;
mod codec;
mod column;
mod cuts;
mod dense;
mod dictionary;
mod frames;
mod general;
mod map;
mod matches;
mod pages;
mod raw;
mod stored;
#[cfg(test)]
mod tests;
mod trial;
mod value;

use arrow::datatypes::{DataType, Field, Schema};
use parquet::basic::Type;

use super::options::{Encoding, WriteOptions};
use crate::core::types;
use crate::model::no_such_column;
use crate::series::column::ValueOrder;
use crate::{Error, Result};
pub(super) use bits::transpose;
pub use column::ColumnEncoder;
use dense::Dense;
pub use stored::EncodedChunk;
use value::{FixedBytes, FlatValue};

/// Whether a type is one that we encode ourselves.
fn is_flat(data_type: &DataType) -> bool {
    match types::value_type(data_type) {
        DataType::Utf8 | DataType::Binary | DataType::Float32 | DataType::Float64 => true,
        DataType::FixedSizeBinary(_) => true,
        DataType::Interval(_) => false,
        other => other.is_integer() || other.is_temporal(),
    }
}

impl ColumnEncoder<'_> {
    /// One chunk per leaf.
    pub fn run(&self) -> Result<Vec<EncodedChunk>> {
        self.job.check()?;
        if let Some(per_series) = &self.column.per_series
            && types::is_string_map(self.field.data_type())
            && self
                .fixed()
                .is_none_or(|fixed| fixed == Encoding::Dictionary)
            && let Some(chunks) = self.map_chunks(per_series)?
        {
            return Ok(chunks);
        }
        if let Some(position) = self.position.filter(|_| !is_flat(self.field.data_type())) {
            return self.general_chunks(position);
        }
        let cells = self.column.flat();
        let chunk = match (cells.kind, cells.words()) {
            (ValueOrder::Number(_), Some(words)) if self.column.per_series.is_none() => {
                self.chunk(self.dense_pages(Dense::of_words(&words, self.rows))?)
            }
            (ValueOrder::Number(number), _) => self.flat_chunk(|bytes| number.bits(bytes)),
            _ if self.leaves[0].physical_type() == Type::BYTE_ARRAY => {
                self.flat_chunk(|bytes| bytes)
            }
            _ => self.flat_chunk(FixedBytes),
        };
        Ok(vec![chunk?])
    }

    fn flat_chunk<'a, V: FlatValue>(
        &'a self,
        value: impl Fn(&'a [u8]) -> V + Sync,
    ) -> Result<EncodedChunk> {
        self.chunk(match self.run_pages(&value)? {
            Some(pages) => pages,
            None => self.dense_pages(Dense::gather(self.rows, self.column, value))?,
        })
    }
}

/// Refuses per-column options that name no column of `schema`, or do not fit its type.
pub fn check_options(schema: &Schema, options: &WriteOptions) -> Result<()> {
    let field = |argument, name: &String| -> Result<&Field> {
        schema
            .field_with_name(name)
            .map_err(|_| no_such_column(argument, name, schema))
    };
    for (name, encoding) in &options.encodings {
        let data_type = types::value_type(field("encodings", name)?.data_type());
        let fitting: &[Encoding] = match data_type {
            DataType::Utf8 | DataType::Binary => &[Encoding::Delta, Encoding::DeltaLength],
            DataType::Float32 | DataType::Float64 => &[Encoding::ByteStreamSplit],
            DataType::FixedSizeBinary(_) => &[],
            other if is_flat(other) => &[Encoding::Delta, Encoding::ByteStreamSplit],
            _ => &[],
        };
        let fitting = [&[Encoding::Plain, Encoding::Dictionary], fitting].concat();
        if !fitting.contains(encoding) {
            return Err(Error::Argument(format!(
                "column \"{name}\", of type {data_type}, cannot have the encoding {}; use one of \
                 {}",
                serde_json::json!(encoding),
                serde_json::json!(fitting)
            )));
        }
    }
    for name in &options.bloom_filters {
        let data_type = field("bloom_filters", name)?.data_type();
        if data_type.is_floating()
            || types::value_type(data_type).is_nested()
            || *data_type == DataType::Boolean
        {
            return Err(Error::Argument(format!(
                "column \"{name}\", of type {data_type}, cannot have a bloom filter, as readers \
                 would miss rows or gain nothing; leave it out"
            )));
        }
    }
    Ok(())
}
