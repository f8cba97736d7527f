//! The page index of a single column chunk. The `parquet` crate would load a whole file's.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::DecodeResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData,
    ParquetMetaDataPushDecoder, RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::schema::types::{SchemaDescriptor, Type};

use crate::core::job::catch_decoder_panic;
use crate::{Error, Result};

/// Where the pages are.
pub(super) fn offset_index_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    range(chunk.offset_index_offset()?, chunk.offset_index_length()?)
}

/// Whether the offset index at `range` is long enough for two pages. With one, nothing can be skipped.
pub(super) fn may_list_several(chunk: &ColumnChunkMetaData, range: &Range<u64>) -> bool {
    // In Thrift, the list takes 3 bytes and a page at least 7. Sizes of texts, where the writer
    // records them, take 2 and at least 1 for a page.
    let of_texts = (chunk.unencoded_byte_array_data_bytes()).map_or(0, |_| 2 + 2);
    range.end - range.start >= 3 + 2 * 7 + of_texts
}

/// What the pages hold.
pub(super) fn column_index_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    range(chunk.column_index_offset()?, chunk.column_index_length()?)
}

pub(super) fn range(offset: i64, length: i32) -> Option<Range<u64>> {
    let (offset, length) = (u64::try_from(offset).ok()?, u64::try_from(length).ok()?);
    (length > 0).then_some(offset..offset + length)
}

/// The pages of `chunk`, unless they fail to tile its `extent` and its `rows`.
pub(super) fn decode_locations(
    chunk: &ColumnChunkMetaData,
    bytes: Bytes,
    extent: &Range<u64>,
    rows: usize,
) -> Result<Option<Vec<PageLocation>>> {
    let mut decoded = decode(chunk, offset_index_range(chunk), bytes, false)?.into_builder();
    let index = decoded.take_offset_index().into_iter().flatten().flatten();
    let pages: Vec<_> = index.flat_map(|index| index.page_locations).collect();
    let (Some(first), Some(last)) = (pages.first(), pages.last()) else {
        return Ok(None);
    };
    let end = |page: &PageLocation| page.offset.saturating_add(page.compressed_page_size.into());
    let is_sound = first.first_row_index == 0
        && first.offset >= extent.start as i64
        && last.first_row_index < rows as i64
        && end(last) <= extent.end as i64
        && pages.iter().all(|page| page.compressed_page_size > 0)
        && pages.windows(2).all(|pair| {
            pair[0].first_row_index < pair[1].first_row_index && end(&pair[0]) == pair[1].offset
        });
    Ok(is_sound.then_some(pages))
}

/// The statistics of `chunk`'s pages, unless they are not one for each of its `pages`.
pub(super) fn decode_statistics(
    chunk: &ColumnChunkMetaData,
    bytes: Bytes,
    pages: usize,
) -> Result<Option<ColumnIndexMetaData>> {
    let mut decoded = decode(chunk, column_index_range(chunk), bytes, true)?.into_builder();
    let mut index = decoded.take_column_index().into_iter().flatten().flatten();
    Ok(
        index
            .find(|index| *index != ColumnIndexMetaData::NONE && index.num_pages() == pages as u64),
    )
}

/// Decodes one half of the index, by presenting the chunk as a file of its own.
fn decode(
    chunk: &ColumnChunkMetaData,
    range: Option<Range<u64>>,
    bytes: Bytes,
    is_column_index: bool,
) -> Result<ParquetMetaData> {
    let root = Type::group_type_builder("chunk")
        .with_fields(vec![chunk.column_descr().self_type_ptr()])
        .build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
    let group = RowGroupMetaData::builder(schema.clone())
        .add_column_metadata(chunk.clone())
        .build()?;
    let file = FileMetaData::new(1, 0, None, None, schema, None);
    let range = range.unwrap_or_default();
    let policy = |wanted| match wanted {
        true => PageIndexPolicy::Required,
        false => PageIndexPolicy::Skip,
    };
    let alone = ParquetMetaData::new(file, vec![group]);
    let mut decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(range.end, alone)?
        .with_column_index_policy(policy(is_column_index))
        .with_offset_index_policy(policy(!is_column_index));
    decoder.push_range(range, bytes)?;
    match catch_decoder_panic(|| decoder.try_decode())? {
        DecodeResult::Data(decoded) => Ok(decoded),
        _ => Err(Error::Data("a page index is cut short".into())),
    }
}
