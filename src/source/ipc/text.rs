//! Checks a batch that was decoded unchecked.
//!
//! Arrow's own check of text takes a step for every row, and so longer than unpacking them does.

use std::ops::Range;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use multiversion::multiversion;

use super::lz4::addresses;
use crate::Result;

/// Whether the columns are only text and numbers. Arrow builds those without reading their buffers.
pub fn is_text_and_numbers(schema: &Schema) -> bool {
    let mut types = schema.fields().iter().map(|field| field.data_type());
    types.all(|data_type| data_type.is_primitive() || *data_type == DataType::Utf8)
}

/// `batch`, if it passes all that Arrow would have checked. `ascii` has the addresses of buffers that
/// are alive, and known to be ASCII.
pub fn checked(batch: RecordBatch, ascii: &[Range<usize>]) -> Result<RecordBatch> {
    let is_ascii = |bytes: &[u8]| ascii.contains(&addresses(bytes)) || bytes.is_ascii();
    for data in batch.columns().iter().map(|column| column.to_data()) {
        // Among other things, this holds the first and the last offset against the text.
        data.validate()?;
        data.validate_nulls()?;
        let is_plain = *data.data_type() == DataType::Utf8
            && never_fall(data.buffers()[0].typed_data())
            && is_ascii(&data.buffers()[1]);
        if !is_plain {
            data.validate_values()?;
        }
    }
    let (schema, columns, rows) = batch.into_parts();
    let rows = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &rows)?)
}

#[multiversion(targets("x86_64+avx2"))]
fn never_fall(offsets: &[i32]) -> bool {
    let mut falls = false;
    for (before, after) in offsets.iter().zip(offsets.get(1..).unwrap_or_default()) {
        falls |= after < before;
    }
    !falls
}
