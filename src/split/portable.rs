//! Copies of splits that every tested engine reads rightly.
//!
//! A copy keeps the split's pages and gets a footer of its own, which declares less of the order.
//! Only a split with an encoding or a type that some engine lacks, or with a narrower type than
//! the other splits of its index, is encoded again.

use std::collections::BTreeSet;
use std::io::Write;

use arrow::array::RecordBatchIterator;
use arrow::datatypes::FieldRef;
use parquet::basic;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FileMetaData, KeyValue, ParquetMetaDataOptions, ParquetMetaDataReader,
};

use super::footer::{self, EXPORT_KEY};
use super::metadata::SplitMetadata;
use super::options::{Effort, Encoding, WriteOptions};
use super::read::{ParquetFile, Query, ReadOptions, Strings};
use super::write::Destination;
use crate::core::types;
use crate::model::{fit, with_types};
use crate::storage::Location;
use crate::{Job, Result};

const COPY_BYTES: u64 = 8 << 20;
const SORT_BYTES: usize = 1 << 30;

/// The `unbounded` that [`write_portable`] made this file with; none for any other file.
pub fn portable_mark(file: &ParquetFile) -> Option<BTreeSet<String>> {
    file.split()?;
    serde_json::from_str(footer::key(file.parquet(), EXPORT_KEY)?).ok()
}

/// Whether a file has any of the `widened` columns in another type.
pub fn has_narrower_types(file: &ParquetFile, widened: &[FieldRef]) -> bool {
    let schema = file.schema();
    widened.iter().any(|wider| {
        let own = schema.field_with_name(wider.name());
        own.is_ok_and(|own| !types::stored_type(own.data_type()).equals_datatype(wider.data_type()))
    })
}

/// Copies a split to `sink`. `options` are those that it was written with, and `unbounded` has the
/// [`footer::unbounded_leaves`] of all splits that will be read together. The `widened` columns take
/// their type from there. The metadata has no path yet.
pub fn write_portable(
    file: &ParquetFile,
    options: &WriteOptions,
    unbounded: &BTreeSet<String>,
    widened: &[FieldRef],
    sink: &mut impl Write,
    job: &Job,
) -> Result<SplitMetadata> {
    let file = match needs_encoding(file) || has_narrower_types(file, widened) {
        true => &encode_again(file, options, widened, job)?,
        false => file,
    };
    let (split, size) = (file.split_metadata()?, file.size_bytes());
    let start = size - footer::size_bytes(&file.bytes(size - FOOTER_SIZE as u64..size)?)? as u64;
    for offset in (0..start).step_by(COPY_BYTES as usize) {
        job.check()?;
        sink.write_all(&file.bytes(offset..start.min(offset + COPY_BYTES))?)?;
    }

    // An open file keeps only the set of each chunk's page encodings, so it is read again whole.
    let whole = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    let stored = file.bytes(start..size - FOOTER_SIZE as u64)?;
    let parquet = ParquetMetaDataReader::decode_metadata_with_options(&stored, Some(&whole))?;
    let old = parquet.file_metadata();
    let sorting = footer::portable_sorting_columns(split, &file.schema(), old.schema_descr());
    let sorting = Some(sorting).filter(|sorting| !sorting.is_empty());
    let groups = parquet.row_groups().iter().map(|group| {
        (group
            .clone()
            .into_builder()
            .set_sorting_columns(sorting.clone()))
        .build()
    });
    let mut keys = old.key_value_metadata().cloned().unwrap_or_default();
    keys.push(KeyValue::new(
        EXPORT_KEY.into(),
        serde_json::json!(unbounded).to_string(),
    ));
    let marked = FileMetaData::new(
        old.version(),
        old.num_rows(),
        old.created_by().map(str::to_owned),
        Some(keys),
        old.schema_descr_ptr(),
        old.column_orders().cloned(),
    );
    let tail = footer::encode(marked, groups.collect::<Result<_, _>>()?, unbounded)?;
    sink.write_all(&tail)?;
    Ok(SplitMetadata {
        size_bytes: start + tail.len() as u64,
        ..split.clone()
    })
}

/// Spark 3.5 cannot read byte streams. A split of an earlier release may also declare a type that
/// is no longer stored, because some reader cannot open it.
fn needs_encoding(file: &ParquetFile) -> bool {
    let chunks = file
        .parquet()
        .row_groups()
        .iter()
        .flat_map(|group| group.columns());
    let schema = file.schema();
    let mut types = schema
        .fields()
        .iter()
        .map(|field| types::value_type(field.data_type()));
    (chunks.flat_map(|chunk| chunk.encodings()))
        .any(|used| used == basic::Encoding::BYTE_STREAM_SPLIT)
        || types.any(|declared| types::stored_type(declared) != *declared)
}

fn encode_again(
    file: &ParquetFile,
    options: &WriteOptions,
    widened: &[FieldRef],
    job: &Job,
) -> Result<ParquetFile> {
    let (split, schema) = (file.split_metadata()?, file.schema());
    let has = |name: &String| schema.fields().find(name).is_some();
    let mut options = WriteOptions {
        effort: Effort::Default,
        ..options.clone()
    };
    (options.encodings)
        .retain(|name, encoding| has(name) && *encoding != Encoding::ByteStreamSplit);
    options.bloom_filters.retain(has);
    let as_stored = ReadOptions {
        strings: Strings::Stored,
        ..ReadOptions::default()
    };
    let scan = file.scan(&Query::default(), &as_stored, job)?;
    let schema = with_types(&scan.schema(), widened);
    let rows = scan.map(|batch| Ok(fit(&batch?, &schema)?));
    // A key that has become text orders otherwise, so the rows are sorted anew.
    let destination = Destination {
        location: &Location::local(std::env::temp_dir().join(&split.split_id)),
        overwrite: false,
        spec: &split.spec(),
        options: &options,
    };
    let (rows, mut bytes) = (RecordBatchIterator::new(rows, schema.clone()), Vec::new());
    destination.sort_into(
        &mut bytes,
        split.split_id.clone(),
        rows,
        Some(SORT_BYTES),
        job,
    )?;
    ParquetFile::from_bytes(bytes.into(), file.name().into())
}
