//! Our keys in a Parquet footer.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::datatypes::Schema;
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::{Encoding, Type};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, KeyValue, PageIndexPolicy, ParquetMetaData,
    ParquetMetaDataPushDecoder, ParquetMetaDataWriter, RowGroupMetaData, SortingColumn,
};
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescriptor;
use serde_json::{Map, Value};

use super::layout::layouts;
use super::{ColumnSummary, FORMAT_VERSION, SplitMetadata, outline};
use crate::core::job::catch_decoder_panic;
use crate::core::types;
use crate::{Error, Result};

/// Names this library and its version as the writer of a file.
pub(super) const CREATED_BY: &str = concat!("sortsplit version ", env!("CARGO_PKG_VERSION"));
/// Holds the format version, and the metadata that has no key of its own.
const OWN_KEY: &str = "sortsplit";
/// Marks a copy of a split that was made for other engines. It lists the leaves whose bounds the
/// export left out.
pub(super) const EXPORT_KEY: &str = "sortsplit_export";
/// Where in the file the blocks of its rows' origins start and end.
pub(super) const ORIGINS_KEY: &str = "sortsplit_sources";
const SCHEMA_KEY: &str = "sort_schema";
/// The specification's keys, each with its field of [`SplitMetadata`].
const VECTOR_KEYS: [(&str, &str); 3] = [
    ("schema_column_min_values", "min_values"),
    ("schema_column_max_values", "max_values"),
    ("schema_column_regexes", "regexes"),
];

/// Whether a key describes one split, and so must not pass from a table into another file.
pub(super) fn is_split_key(key: &str) -> bool {
    [
        OWN_KEY,
        EXPORT_KEY,
        ORIGINS_KEY,
        SCHEMA_KEY,
        ARROW_SCHEMA_META_KEY,
    ]
    .contains(&key)
        || VECTOR_KEYS.iter().any(|pair| pair.0 == key)
        || layouts().any(|layout| layout.owns_key(key))
}

/// The keys for `split`.
pub(super) fn keys(split: &SplitMetadata) -> Vec<KeyValue> {
    let mut rest = serde_json::json!(split)
        .as_object()
        .cloned()
        .unwrap_or_default();
    let mut keys = vec![KeyValue::new(
        SCHEMA_KEY.into(),
        split.sort_schema.to_string(),
    )];
    keys.extend(VECTOR_KEYS.map(|(key, field)| KeyValue::new(key.into(), rest[field].to_string())));
    rest.retain(|field, _| {
        ![SCHEMA_KEY, "size_bytes", "columns"].contains(&field.as_str())
            && VECTOR_KEYS.iter().all(|pair| pair.1 != field)
    });
    keys.push(KeyValue::new(OWN_KEY.into(), Value::from(rest).to_string()));
    keys
}

/// The leaves of each top-level column.
pub(super) fn leaves(schema: &SchemaDescriptor) -> Vec<Range<usize>> {
    let roots: Vec<usize> = (0..schema.num_columns())
        .map(|leaf| schema.get_column_root_idx(leaf))
        .collect();
    let columns = 0..schema.root_schema().get_fields().len();
    columns
        .map(|column| {
            roots.partition_point(|&root| root < column)
                ..roots.partition_point(|&root| root <= column)
        })
        .collect()
}

/// Parquet's own statement of the order: the sort columns that the file has, by leaf.
pub(super) fn sorting_columns(
    split: &SplitMetadata,
    schema: &SchemaDescriptor,
) -> Vec<SortingColumn> {
    let keys = split
        .sort_schema
        .sort_columns()
        .iter()
        .zip(&split.slot_columns);
    let sorting = keys.filter_map(|(key, column)| {
        let leaf = schema
            .columns()
            .iter()
            .position(|leaf| leaf.path().parts() == column.as_slice())?;
        Some(SortingColumn {
            column_idx: leaf as i32,
            descending: key.descending,
            nulls_first: false,
        })
    });
    sorting.collect()
}

/// Leaves a chunk's statistics with only its count of nulls.
pub(super) fn drop_bounds(chunk: &mut ColumnChunkMetaData) -> Result<()> {
    let nulls = chunk.statistics().and_then(Statistics::null_count_opt);
    let unbounded = match chunk.column_type() {
        Type::FLOAT => Statistics::float(None, None, None, nulls, false),
        Type::DOUBLE => Statistics::double(None, None, None, nulls, false),
        Type::BYTE_ARRAY => Statistics::byte_array(None, None, None, nulls, false),
        Type::FIXED_LEN_BYTE_ARRAY => {
            Statistics::fixed_len_byte_array(None, None, None, nulls, false)
        }
        // The other types always have exact bounds.
        _ => return Ok(()),
    };
    *chunk = chunk
        .clone()
        .into_builder()
        .set_statistics(unbounded)
        .build()?;
    Ok(())
}

/// The paths of the leaves that lack exact bounds in some row group where they have values.
///
/// DataFusion takes whatever bounds it finds for those of all rows. It answers `min` and `max` with
/// them, and where they are equal it reads the column as that constant. So a leaf must have exact
/// bounds everywhere or nowhere.
pub fn unbounded_leaves(parquet: &ParquetMetaData) -> BTreeSet<String> {
    let chunks = parquet
        .row_groups()
        .iter()
        .flat_map(|group| group.columns());
    let unbounded = chunks.filter(|chunk| {
        chunk.statistics().is_some_and(|of| {
            let has_values = of.null_count_opt() != Some(chunk.num_values() as u64);
            has_values && !(of.min_is_exact() && of.max_is_exact())
        })
    });
    unbounded
        .map(|chunk| chunk.column_path().string())
        .collect()
}

/// The last bytes of a file: a footer with no bounds for the `unbounded` leaves, its length and the
/// magic. The page index stays where `groups` place it.
pub(super) fn encode(
    file: FileMetaData,
    mut groups: Vec<RowGroupMetaData>,
    unbounded: &BTreeSet<String>,
) -> Result<Vec<u8>> {
    let chunks = groups.iter_mut().flat_map(|group| group.columns_mut());
    chunks
        .filter(|chunk| unbounded.contains(&chunk.column_path().string()))
        .try_for_each(drop_bounds)?;
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(file, groups)).finish()?;
    Ok(bytes)
}

/// How many bytes the footer takes with its length and the magic, which are the file's `tail`.
pub(super) fn size_bytes(tail: &[u8]) -> Result<usize> {
    let last = &tail[tail.len().saturating_sub(FOOTER_SIZE)..];
    Ok(FooterTail::try_from(last)?.metadata_length() + FOOTER_SIZE)
}

/// The start of [`sorting_columns`] that every tested reader handles rightly.
pub(super) fn portable_sorting_columns(
    split: &SplitMetadata,
    schema: &Schema,
    leaves: &SchemaDescriptor,
) -> Vec<SortingColumn> {
    let mut sorting = sorting_columns(split, leaves);
    let slots = split.slot_columns.iter().zip(&split.null_counts);
    let keys =
        slots.filter_map(|(name, nulls)| Some((schema.fields().find(name.as_ref()?)?.1, nulls)));
    let portable = keys.enumerate().take_while(|&(place, (field, &nulls))| {
        // DataFusion orders files by their bounds, which say nothing of nulls and NaN. Polars
        // before 1.28 takes every integer key for sorted by itself, which only the first is.
        let data_type = field.data_type();
        nulls == 0 && !data_type.is_floating() && (place == 0 || !data_type.is_integer())
    });
    sorting.truncate(portable.count());
    sorting
}

/// Reads a file's footer, and its page index as `page_index` says.
pub fn read_parquet(
    size: u64,
    page_index: PageIndexPolicy,
    read: &dyn Fn(Range<u64>) -> Result<Bytes>,
) -> Result<ParquetMetaData> {
    let mut decoder = ParquetMetaDataPushDecoder::try_new(size)?.with_page_index_policy(page_index);
    loop {
        match catch_decoder_panic(|| decoder.try_decode())? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    let bytes = read(range.clone())?;
                    if range.end + FOOTER_SIZE as u64 == size {
                        outline::check(&bytes)?;
                    }
                    decoder.push_range(range, bytes)?;
                }
            }
            DecodeResult::Finished => return Err(Error::Data("it has no footer".into())),
        }
    }
}

/// Whether the file's writer is known to give every page a CRC. We have done so since 0.3.
pub(super) fn has_page_crcs(parquet: &ParquetMetaData) -> bool {
    let writer = parquet.file_metadata().created_by().unwrap_or_default();
    (writer.strip_prefix("sortsplit version "))
        .is_some_and(|version| !version.starts_with("0.1.") && !version.starts_with("0.2."))
}

/// The value of a footer key.
pub fn key<'a>(parquet: &'a ParquetMetaData, name: &str) -> Option<&'a str> {
    parquet
        .file_metadata()
        .key_value_metadata()?
        .iter()
        .find(|pair| pair.key == name)?
        .value
        .as_deref()
}

/// The metadata of a split that we or a layout's own system wrote; none for any other file.
///
/// pyarrow copies footer keys when it rewrites a table, whatever became of the rows. So keys count
/// only in a file of the writer that made them.
pub fn split_metadata(
    parquet: &ParquetMetaData,
    schema: &Schema,
    path: &str,
    size_bytes: u64,
) -> Result<Option<SplitMetadata>> {
    let writer = parquet.file_metadata().created_by().unwrap_or_default();
    let is_original = match key(parquet, OWN_KEY) {
        Some(_) => writer.starts_with("sortsplit "),
        None => (layouts().filter_map(|layout| layout.native_writer()))
            .any(|native| writer.starts_with(native)),
    };
    if is_original {
        claimed_metadata(parquet, schema, path, size_bytes)
    } else {
        Ok(None)
    }
}

/// What the footer keys say, whoever wrote the file.
pub(super) fn claimed_metadata(
    parquet: &ParquetMetaData,
    schema: &Schema,
    path: &str,
    size_bytes: u64,
) -> Result<Option<SplitMetadata>> {
    let columns = || columns(parquet, schema);
    let split = match key(parquet, OWN_KEY) {
        Some(own) => Some(SplitMetadata {
            columns: columns(),
            ..parse(parquet, own)?
        }),
        None => (layouts())
            .find_map(|layout| layout.native_metadata(parquet, path, &columns).transpose())
            .transpose()?,
    };
    Ok(split.map(|split| SplitMetadata {
        path: path.to_owned(),
        size_bytes,
        ..split
    }))
}

fn parse(parquet: &ParquetMetaData, own: &str) -> Result<SplitMetadata> {
    let damaged = |name: &str, cause: &dyn std::fmt::Display| {
        Error::Data(format!("its footer key \"{name}\" is invalid ({cause})"))
    };
    let mut fields: Map<String, Value> =
        serde_json::from_str(own).map_err(|cause| damaged(OWN_KEY, &cause))?;
    if let Some(version) = fields
        .get("format_version")
        .and_then(Value::as_u64)
        .filter(|&version| version > FORMAT_VERSION.into())
    {
        return Err(Error::Version(format!(
            "the split has format version {version}, and this release reads up to \
             {FORMAT_VERSION}; upgrade sortsplit"
        )));
    }
    let text = |name| key(parquet, name).ok_or_else(|| damaged(name, &"it is missing"));
    fields.insert(SCHEMA_KEY.into(), text(SCHEMA_KEY)?.into());
    for (name, field) in VECTOR_KEYS {
        fields.insert(
            field.into(),
            serde_json::from_str(text(name)?).map_err(|cause| damaged(name, &cause))?,
        );
    }
    let split: SplitMetadata =
        serde_json::from_value(fields.into()).map_err(|cause| damaged(OWN_KEY, &cause))?;
    let slots = split.sort_schema.columns().len();
    let lengths = [
        split.min_values.len(),
        split.max_values.len(),
        split.regexes.len(),
        split.slot_columns.len(),
        split.null_counts.len(),
    ];
    if lengths != [slots; 5] {
        return Err(damaged(
            SCHEMA_KEY,
            &format!("it has {slots} columns, and the statistics have {lengths:?} slots"),
        ));
    }
    Ok(split)
}

/// Each column's size, encoding and nulls, from Parquet's own metadata.
pub(super) fn columns(parquet: &ParquetMetaData, schema: &Schema) -> Vec<ColumnSummary> {
    let summaries = schema
        .fields()
        .iter()
        .zip(leaves(parquet.file_metadata().schema_descr()))
        .map(|(field, leaves)| {
            let chunks = || {
                parquet
                    .row_groups()
                    .iter()
                    .flat_map(|group| &group.columns()[leaves.clone()])
            };
            let nulls = chunks().try_fold(0_u64, |sum, chunk| {
                sum.checked_add(chunk.statistics()?.null_count_opt()?)
            });
            ColumnSummary {
                name: field.name().clone(),
                data_type: types::stored_type(field.data_type()).to_string(),
                size_bytes: chunks().fold(0, |sum, chunk| {
                    sum.saturating_add(chunk.compressed_size() as u64)
                }),
                encoding: chunks()
                    .map(encoding_name)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect::<Vec<_>>()
                    .join("+"),
                null_count: nulls.filter(|_| !field.data_type().is_nested()),
            }
        });
    summaries.collect()
}

/// As [`super::Encoding`] spells it.
fn encoding_name(chunk: &ColumnChunkMetaData) -> &'static str {
    let name = chunk.encodings().find_map(|encoding| match encoding {
        Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => Some("dictionary"),
        Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_BYTE_ARRAY => Some("delta"),
        Encoding::DELTA_LENGTH_BYTE_ARRAY => Some("delta_length"),
        Encoding::BYTE_STREAM_SPLIT => Some("byte_stream_split"),
        _ => None,
    });
    name.unwrap_or("plain")
}
