//! How much memory a file's rows take once they are decoded, as far as its footer tells.

use parquet::basic::{Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

/// The length that is assumed of long texts whose true length is unknown.
const LONG_TEXT_BYTES: u64 = 4 << 10;

fn count(number: i64) -> u64 {
    u64::try_from(number).unwrap_or(0)
}

/// The bytes of the `wanted` columns of a row group, with every text spelled out.
pub fn decoded_bytes(group: &RowGroupMetaData, wanted: impl Fn(&str) -> bool) -> u64 {
    let chunk_bytes = |chunk: &ColumnChunkMetaData| {
        let (value_bytes, more) = match chunk.column_type() {
            Type::BOOLEAN => (1, 0),
            Type::INT32 | Type::FLOAT => (4, 0),
            Type::INT64 | Type::INT96 | Type::DOUBLE => (8, 0),
            Type::FIXED_LEN_BYTE_ARRAY => (count(chunk.column_descr().type_length().into()), 0),
            Type::BYTE_ARRAY => (4, text_bytes(chunk)),
        };
        (count(chunk.num_values()).saturating_mul(value_bytes)).saturating_add(more)
    };
    (group.columns().iter())
        .filter(|chunk| wanted(&chunk.column_path().parts()[0]))
        .map(chunk_bytes)
        .fold(0, u64::saturating_add)
}

/// The total length of a chunk's texts. Where the footer does not give it, the size of the pages
/// stands in for it, unless they store repeated text only once and a shortened bound shows that
/// some texts are long.
fn text_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    if let Some(bytes) = chunk.unencoded_byte_array_data_bytes() {
        return count(bytes);
    }
    let pages = count(chunk.uncompressed_size());
    let hides_repeats = (chunk.encodings())
        .any(|used| matches!(used, Encoding::RLE_DICTIONARY | Encoding::DELTA_BYTE_ARRAY));
    let has_long_texts = chunk.statistics().is_some_and(|bounds| {
        bounds.min_bytes_opt().is_some() && !(bounds.min_is_exact() && bounds.max_is_exact())
    });
    match hides_repeats && has_long_texts {
        true => count(chunk.num_values()).saturating_mul(pages.min(LONG_TEXT_BYTES)),
        false => pages,
    }
}
