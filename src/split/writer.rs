//! The one writer: sorted rows in, a Parquet file with our footer out.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use parquet::arrow::{
    ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata, parquet_to_arrow_schema,
};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::encode::{self, EncodedChunk};
use super::groups::GroupEncoder;
use super::layout::FooterKeys;
use super::origins::OriginWriter;
use super::sink::{self, FileSink};
use super::summary::SplitSummary;
use super::{Effort, SplitMetadata, WriteOptions, footer};
use crate::core::types;
use crate::sort::Sorted;
use crate::{Error, Job, Result};

const ROW_GROUP_ROWS: usize = 1 << 20;
const ARCHIVE_ROW_GROUP_ROWS: usize = 1 << 23;
const ARCHIVE_PAGE_ROWS: usize = 1 << 20;
/// Smaller pages compress badly; larger ones make a selective read fetch too much.
const PAGE_ROWS: Range<usize> = 1 << 16..1 << 17;
/// Parquet counts a file's row groups in 16 bits.
const MAX_ROW_GROUPS: usize = i16::MAX as usize;

/// Writes a split from one or more pieces, each sorted and following the one before.
pub(super) struct SplitWriter<'a> {
    file: SerializedFileWriter<FileSink<'a>>,
    encoder: GroupEncoder,
    summary: SplitSummary,
    origins: OriginWriter,
    layout_keys: Option<Box<dyn FooterKeys>>,
    split_id: String,
}

/// The usual rows of a page, in a split of `total_rows`.
pub fn page_rows(total_rows: usize, options: &WriteOptions) -> usize {
    options.page_rows.unwrap_or(match options.effort {
        Effort::Default => (total_rows / 48).clamp(PAGE_ROWS.start, PAGE_ROWS.end),
        Effort::Smallest => ARCHIVE_PAGE_ROWS,
    })
}

/// The most rows in a row group.
pub(super) fn row_group_rows(options: &WriteOptions) -> usize {
    options.row_group_rows.unwrap_or(match options.effort {
        _ if options.layout.has_one_row_group() => usize::MAX,
        Effort::Default => ROW_GROUP_ROWS,
        Effort::Smallest => ARCHIVE_ROW_GROUP_ROWS,
    })
}

impl<'a> SplitWriter<'a> {
    /// Starts a file for about `total_rows` rows with the columns and order of `like`.
    pub fn new(
        like: &Sorted,
        total_rows: usize,
        sink: &'a mut (dyn Write + Send),
        split_id: String,
        options: &WriteOptions,
    ) -> Result<Self> {
        options.validate()?;
        let stored = like.schema();
        let columns = options.layout.file_columns(like);
        if columns.is_empty() {
            return Err(Error::Data(
                "the table has no columns, and Parquet needs at least one".into(),
            ));
        }
        (columns.iter()).try_for_each(|(field, _)| types::check_depth(field))?;
        if let Some((field, _)) = columns
            .iter()
            .find(|(field, _)| !is_storable(field.data_type()))
        {
            return Err(Error::Data(format!(
                "column \"{}\" has type {}, which Parquet cannot hold; cast or drop it",
                field.name(),
                field.data_type()
            )));
        }
        let mut metadata = stored.metadata().clone();
        metadata.retain(|key, _| !footer::is_split_key(key));
        let mut keys: Vec<KeyValue> = metadata
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()))
            .collect();
        keys.sort_by(|a, b| a.key.cmp(&b.key));
        let schema = Schema::new_with_metadata(
            columns
                .iter()
                .map(|column| Arc::clone(&column.0))
                .collect::<Vec<_>>(),
            metadata,
        );
        encode::check_options(&schema, options)?;
        let parquet = ArrowSchemaConverter::new().convert(&schema)?;

        let summary = SplitSummary::new(like);
        let sorting =
            footer::sorting_columns(&summary.metadata(String::new(), options.layout), &parquet);
        let mut properties = WriterProperties::builder()
            .set_created_by(footer::CREATED_BY.into())
            .set_key_value_metadata(Some(keys))
            .set_sorting_columns(Some(sorting).filter(|sorting| !sorting.is_empty()))
            .build();
        if !is_implied(&schema, &parquet) {
            add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        }
        let page_rows = page_rows(total_rows, options);
        Ok(Self {
            file: SerializedFileWriter::new(
                FileSink::new(sink),
                parquet.root_schema_ptr(),
                Arc::new(properties),
            )?,
            encoder: GroupEncoder {
                schema,
                parquet,
                columns,
                options: options.clone(),
                page_rows,
            },
            summary,
            origins: OriginWriter::default(),
            layout_keys: options.layout.footer_keys(),
            split_id,
        })
    }

    /// Writes the next rows as one or more row groups of even size.
    pub fn write(&mut self, rows: &Sorted, job: &Job) -> Result<()> {
        let Self {
            file,
            encoder,
            summary,
            origins,
            layout_keys,
            ..
        } = self;
        let total = rows.num_rows();
        let groups = total.div_ceil(row_group_rows(&encoder.options));
        if file.flushed_row_groups().len() + groups > MAX_ROW_GROUPS {
            return Err(Error::Limit(format!(
                "the file would have over {MAX_ROW_GROUPS} row groups; raise row_group_rows"
            )));
        }
        let group_rows = encoder
            .options
            .row_group_rows
            .unwrap_or(total.div_ceil(groups.max(1)).max(1));
        if let Some(layout_keys) = layout_keys {
            layout_keys.add(rows)?;
        }
        let append = |chunks: Vec<EncodedChunk>| {
            let mut group = file.next_row_group()?;
            (chunks.into_iter()).try_for_each(|chunk| chunk.append_to(&mut group))?;
            Ok(group.close().map(drop)?)
        };
        job.parallel(|| {
            let (encoded, summarised) = rayon::join(
                || encoder.encode(rows, group_rows, append, job),
                || summary.add(rows, job).and_then(|()| origins.add(rows)),
            );
            encoded.and(summarised)
        })
    }

    /// Gives it the origins of all its rows, before the first is written.
    pub(super) fn set_origins(&mut self, origins: OriginWriter) {
        self.origins = origins;
    }

    /// Writes a footer without the keys of a split.
    pub fn finish_plain(mut self) -> Result<()> {
        sink::finish(&mut self.file).map(drop)
    }

    /// Writes the footer. The metadata has no path yet.
    pub fn finish(mut self) -> Result<SplitMetadata> {
        let mut split = self
            .summary
            .metadata(self.split_id, self.encoder.options.layout);
        let mut keys = self
            .layout_keys
            .map(|layout_keys| layout_keys.finish(&mut split, &self.encoder.options))
            .transpose()?
            .unwrap_or_default();
        let blocks;
        (split.sources, blocks) = self.origins.finish()?;
        if !blocks.is_empty() {
            let start = self.file.bytes_written();
            self.file.write_all(&blocks)?;
            let place = format!("[{start},{}]", start + blocks.len());
            keys.push(KeyValue::new(footer::ORIGINS_KEY.into(), place));
        }
        keys.extend(footer::keys(&split));
        keys.into_iter()
            .for_each(|key| self.file.append_key_value_metadata(key));
        let (parquet, size_bytes) = sink::finish(&mut self.file)?;
        Ok(SplitMetadata {
            size_bytes,
            columns: footer::columns(&parquet, &self.encoder.schema),
            ..split
        })
    }
}

/// Whether every reader finds `schema` from Parquet's own types, so that the footer can do without
/// a copy of it. Readers differ in what they call the parts of a nested type.
fn is_implied(schema: &Schema, parquet: &SchemaDescriptor) -> bool {
    let is_flat = |field: &FieldRef| !field.data_type().is_nested();
    schema.fields().iter().all(is_flat)
        && parquet_to_arrow_schema(parquet, None).is_ok_and(|implied| implied == *schema)
}

fn is_storable(data_type: &DataType) -> bool {
    match data_type {
        DataType::FixedSizeBinary(width) => *width > 0,
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale >= 0,
        DataType::Union(..) | DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano) => {
            false
        }
        DataType::Struct(fields) => {
            !fields.is_empty() && fields.iter().all(|field| is_storable(field.data_type()))
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => is_storable(item.data_type()),
        _ => true,
    }
}
