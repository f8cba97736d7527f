//! Puts pages together as a column chunk, with its statistics and page index.

use arrow::datatypes::DataType;
use parquet::basic::{self, BoundaryOrder, PageType, Type};
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::properties::DEFAULT_BLOOM_FILTER_FPP;
use parquet::file::statistics::Statistics;

use super::codec::Compressor;
use super::column::ColumnEncoder;
use super::pages::ChunkPages;
use super::stored::EncodedChunk;
use super::value::FlatValue;
use crate::Result;
use crate::series::bytes::word;
use crate::series::column::{Number, ValueOrder};
use crate::split::shorten;

/// Longer strings are shortened in the page index.
const PAGE_BOUND_BYTES: usize = 64;
/// A chunk whose least or greatest string is longer gets no bounds. Shortened ones will not do,
/// since DataFusion 45 returns them as the answers of `min` and `max`.
pub const CHUNK_BOUND_BYTES: usize = 16 << 10;

impl ColumnEncoder<'_> {
    pub(super) fn chunk<V: FlatValue>(&self, pages: ChunkPages<V>) -> Result<EncodedChunk> {
        let (leaf, kind, data) = (&self.leaves[0], self.column.flat().kind, pages.data);
        let extremes: Vec<(V, V)> = data.iter().filter_map(|page| page.extremes).collect();
        let candidates: Vec<V> = extremes.iter().copied().flat_map(<[V; 2]>::from).collect();
        let overall = V::extremes(&candidates, kind);
        // With bounds on a chunk that holds NaN, DuckDB and DataFusion take the NaN for a match.
        let has_nan = overall.is_some_and(|(_, max)| is_nan(&max.stored(kind), kind));
        let bounds = overall.filter(|&(min, max)| {
            !has_nan && V::string_bytes(&[min]).max(V::string_bytes(&[max])) <= CHUNK_BOUND_BYTES
        });

        let mut index = ColumnIndexBuilder::new(leaf.physical_type());
        index.set_boundary_order(boundary_order(&extremes, kind, |value| {
            value.stored(kind).len() <= PAGE_BOUND_BYTES
        }));
        let (mut offsets, mut rows, mut count, mut nulls) = (OffsetIndexBuilder::new(), 0, 0, 0);
        for page in &data {
            // The offset and size are known once the pages are joined.
            offsets.append_offset_and_size(0, 0);
            offsets.append_row_count(page.rows as i64);
            let bounds = page
                .extremes
                .map(|both| self.bounds(both, PAGE_BOUND_BYTES));
            let (min, max) = bounds.unwrap_or_default();
            index.append(page.extremes.is_none(), min, max, page.nulls as i64);
            (rows, count, nulls) = (
                rows + page.rows,
                count + page.stored.count,
                nulls + page.nulls,
            );
        }

        let of_dictionary = pages.dictionary.as_ref().map(|_| PageEncodingStats {
            page_type: PageType::DICTIONARY_PAGE,
            encoding: basic::Encoding::PLAIN,
            count: 1,
        });
        let mut counts: Vec<_> = of_dictionary.into_iter().collect();
        for encoding in data.iter().filter_map(|page| page.stored.encoding) {
            let is_it = |of: &&mut PageEncodingStats| {
                (of.page_type, of.encoding) == (PageType::DATA_PAGE, encoding)
            };
            match counts.iter_mut().find(is_it) {
                Some(known) => known.count += 1,
                None => counts.push(PageEncodingStats {
                    page_type: PageType::DATA_PAGE,
                    encoding,
                    count: 1,
                }),
            }
        }
        let encodings = counts.iter().map(|count| count.encoding);
        let is_string = leaf.physical_type() == Type::BYTE_ARRAY;
        let metadata = ColumnChunkMetaData::builder(leaf.clone())
            .set_encodings(encodings.chain([basic::Encoding::RLE]).collect())
            .set_num_values(count as i64)
            .set_unencoded_byte_array_data_bytes(is_string.then_some(pages.string_bytes as i64))
            .set_page_encoding_stats(counts)
            .set_statistics(self.statistics(bounds, nulls as u64));
        let description = ColumnCloseResult {
            bytes_written: 0,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: self
                .has_bloom_filter()
                .then(|| bloom_filter(&pages.values, kind))
                .transpose()?,
            column_index: (!has_nan).then(|| index.build()).transpose()?,
            offset_index: Some(offsets.build()),
        };
        let data = data.into_iter().map(|page| page.stored);
        let stored = pages.dictionary.into_iter().chain(data).collect();
        EncodedChunk::new(
            stored,
            Compressor::usual(self.options).parquet()?,
            description,
        )
    }

    /// Bounds as Parquet stores them: long strings shortened, and a zero of either sign as both.
    fn bounds<V: FlatValue>(&self, (min, max): (V, V), limit: usize) -> (Vec<u8>, Vec<u8>) {
        let kind = self.column.flat().kind;
        let (mut min, mut max) = (min.stored(kind), max.stored(kind));
        match kind {
            ValueOrder::Bytes if self.leaves[0].physical_type() == Type::BYTE_ARRAY => {
                let data_type = match self.column.field.data_type() {
                    DataType::Map(..) => &DataType::Utf8,
                    flat => flat,
                };
                return shorten::bounds(&min, &max, data_type, limit);
            }
            ValueOrder::Number(Number::Float(width)) => {
                for (bound, sign) in [(&mut min, 0x80), (&mut max, 0)] {
                    if word(bound, width, 0) << (65 - 8 * width) == 0 {
                        bound[width - 1] = sign;
                    }
                }
            }
            _ => {}
        }
        (min, max)
    }

    fn statistics<V: FlatValue>(&self, extremes: Option<(V, V)>, nulls: u64) -> Statistics {
        let (min, max) = extremes.map(|both| self.bounds(both, usize::MAX)).unzip();
        let bits =
            |bound: &Option<Vec<u8>>| bound.as_ref().map(|bytes| word(bytes, bytes.len(), 0));
        macro_rules! numbers {
            ($make:ident, $from_bits:expr) => {
                Statistics::$make(
                    bits(&min).map($from_bits),
                    bits(&max).map($from_bits),
                    None,
                    Some(nulls),
                    false,
                )
            };
        }
        match self.leaves[0].physical_type() {
            Type::INT32 => numbers!(int32, |bits| bits as i32),
            Type::INT64 => numbers!(int64, |bits| bits as i64),
            Type::FLOAT => numbers!(float, |bits| f32::from_bits(bits as u32)),
            Type::DOUBLE => numbers!(double, f64::from_bits),
            Type::FIXED_LEN_BYTE_ARRAY => Statistics::fixed_len_byte_array(
                min.map(Into::into),
                max.map(Into::into),
                None,
                Some(nulls),
                false,
            ),
            _ => Statistics::byte_array(
                min.map(Into::into),
                max.map(Into::into),
                None,
                Some(nulls),
                false,
            ),
        }
    }
}

fn is_nan(stored: &[u8], kind: ValueOrder) -> bool {
    match kind {
        ValueOrder::Number(float @ Number::Float(_)) => float.key(float.bits(stored)) == u64::MAX,
        _ => false,
    }
}

/// How the pages' bounds follow each other. Shortening can upset an order, so none is claimed
/// unless every bound stays `whole`.
fn boundary_order<V: FlatValue>(
    extremes: &[(V, V)],
    kind: ValueOrder,
    whole: impl Fn(V) -> bool,
) -> BoundaryOrder {
    let ascends =
        |a: &(V, V), b: &(V, V)| a.0.order(b.0, kind).is_le() && a.1.order(b.1, kind).is_le();
    if !extremes.iter().all(|&(min, max)| whole(min) && whole(max)) {
        BoundaryOrder::UNORDERED
    } else if extremes.is_sorted_by(ascends) {
        BoundaryOrder::ASCENDING
    } else if extremes.is_sorted_by(|a, b| ascends(b, a)) {
        BoundaryOrder::DESCENDING
    } else {
        BoundaryOrder::UNORDERED
    }
}

fn bloom_filter<V: FlatValue>(values: &[V], kind: ValueOrder) -> Result<Sbbf> {
    let mut filter = Sbbf::new_with_ndv_fpp(values.len().max(1) as u64, DEFAULT_BLOOM_FILTER_FPP)?;
    values
        .iter()
        .for_each(|value| filter.insert(&value.stored(kind)[..]));
    filter.fold_to_target_fpp(DEFAULT_BLOOM_FILTER_FPP);
    Ok(filter)
}
