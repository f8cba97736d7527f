//! What an Arrow type means, whatever its encoding.

use std::sync::Arc;

use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use arrow::util::display::FormatOptions;

use crate::{Error, Result};

/// Makes a cast fail on a value that does not fit, where Arrow's default would make it null.
pub const STRICT: CastOptions<'static> = CastOptions {
    safe: false,
    format_options: FormatOptions::new(),
};

/// The type of the values behind a dictionary or run-end encoding.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

/// Whether a column holds text, in any encoding.
pub fn is_string(data_type: &DataType) -> bool {
    matches!(
        value_type(data_type),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View
    )
}

/// Whether a column holds byte strings of varying length, in any encoding.
pub fn is_binary(data_type: &DataType) -> bool {
    matches!(
        value_type(data_type),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView
    )
}

/// Whether a column holds maps from text to text.
pub fn is_string_map(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Map(entries, _)
        if matches!(entries.data_type(), DataType::Struct(fields)
            if fields.iter().all(|field| is_string(field.data_type()))))
}

/// Whether a column's values read as a label's text: strings, integers, booleans or only nulls.
pub fn is_label(data_type: &DataType) -> bool {
    let values = value_type(data_type);
    is_string(values) || values.is_integer() || matches!(values, DataType::Boolean | DataType::Null)
}

/// Whether a column holds single or double floats.
pub fn is_float(data_type: &DataType) -> bool {
    matches!(value_type(data_type), DataType::Float32 | DataType::Float64)
}

/// Whether a column's values have an order, so that a sort schema may name it.
pub fn is_sortable(data_type: &DataType) -> bool {
    let values = value_type(data_type);
    !values.is_nested() && !matches!(values, DataType::Interval(_))
}

/// Refuses a column that nests deeper than an Arrow schema in a footer can be read back.
pub fn check_depth(field: &Field) -> Result<()> {
    const MAX_LEVELS: usize = 60;
    fn levels(data_type: &DataType) -> usize {
        let below = |field: &FieldRef| 1 + levels(field.data_type());
        match value_type(data_type) {
            DataType::Struct(fields) => fields.iter().map(below).max().unwrap_or(0),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => below(item),
            _ => 0,
        }
    }
    match levels(field.data_type()) <= MAX_LEVELS {
        true => Ok(()),
        false => Err(Error::Limit(format!(
            "column \"{}\" nests deeper than the limit of {MAX_LEVELS} levels; flatten it or leave \
             it out",
            field.name()
        ))),
    }
}

/// The type that a split stores for a column.
///
/// Encodings become plain, since readers prune those best. Parquet has no unit of seconds and no
/// date in milliseconds; written as they are, other readers would see bare integers.
pub fn stored_type(data_type: &DataType) -> DataType {
    match value_type(data_type) {
        text if is_string(text) => DataType::Utf8,
        bytes if is_binary(bytes) => DataType::Binary,
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        // Older readers cannot open a file whose Arrow schema names these.
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
            DataType::Decimal128(*digits, *scale)
        }
        DataType::List(item) | DataType::ListView(item) => DataType::List(stored_field(item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => {
            DataType::LargeList(stored_field(item))
        }
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(stored_field(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(stored_field(entries), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| stored_field(field)).collect())
        }
        other => other.clone(),
    }
}

/// `field` with its [`stored_type`].
pub fn stored_field(field: &Field) -> FieldRef {
    let stored = Field::new(
        field.name(),
        stored_type(field.data_type()),
        field.is_nullable(),
    );
    let mut metadata = field.metadata().clone();
    // Polars marks its categoricals so, and would expect a dictionary.
    metadata.retain(|key, _| !key.starts_with("_PL_CATEGORICAL") && !key.starts_with("_PL_ENUM"));
    Arc::new(stored.with_metadata(metadata))
}
