//! How much memory a file's rows take once they are decoded, as far as its footer tells.

use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

/// The bytes of the `wanted` columns of a row group, with every text spelled out.
///
/// A footer need not say how long its texts are. Their pages then stand in for them, which is too
/// little where texts repeat.
pub fn decoded_bytes(group: &RowGroupMetaData, wanted: impl Fn(&str) -> bool) -> u64 {
    let count = |number: i64| u64::try_from(number).unwrap_or(0);
    let chunk_bytes = |chunk: &ColumnChunkMetaData| {
        let (value_bytes, text_bytes) = match chunk.column_type() {
            Type::BOOLEAN => (1, 0),
            Type::INT32 | Type::FLOAT => (4, 0),
            Type::INT64 | Type::INT96 | Type::DOUBLE => (8, 0),
            Type::FIXED_LEN_BYTE_ARRAY => (count(chunk.column_descr().type_length().into()), 0),
            Type::BYTE_ARRAY => {
                let texts = chunk.unencoded_byte_array_data_bytes();
                (4, count(texts.unwrap_or(chunk.uncompressed_size())))
            }
        };
        (count(chunk.num_values()).saturating_mul(value_bytes)).saturating_add(text_bytes)
    };
    (group.columns().iter())
        .filter(|chunk| wanted(&chunk.column_path().parts()[0]))
        .map(chunk_bytes)
        .fold(0, u64::saturating_add)
}
