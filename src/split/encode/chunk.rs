//! Puts pages together as a column chunk, with its statistics and page index.

use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{self, BoundaryOrder, PageType, Type};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{self, CompressedPage, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::properties::DEFAULT_BLOOM_FILTER_FPP;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use super::codec::Compressor;
use super::pages::{Page, Pages};
use super::value::Value;
use super::{ColumnEncoder, EncodedChunk};
use crate::Result;
use crate::series::cells::word;
use crate::series::column::{Kind, Number};
use crate::split::{Encoding, shorten};

/// Longer strings are shortened in Parquet's statistics.
const BOUND_BYTES: usize = 64;
/// More than a page's header takes.
const HEADER_BYTES: usize = 48;

impl ColumnEncoder<'_> {
    pub(super) fn chunk<V: Value>(&self, pages: Pages<V>) -> Result<EncodedChunk> {
        let Pages {
            encoding,
            dictionary,
            data,
            values,
        } = pages;
        let (leaf, kind) = (&self.leaves[0], self.column.flat().kind);
        let encoding = parquet_encoding(encoding, kind == Kind::Bytes);
        let total = |of: fn(&Page<V>) -> usize| data.iter().map(of).sum::<usize>();
        let (rows, count, nulls) = (
            total(|page| page.rows),
            total(|page| page.count),
            total(|page| page.nulls),
        );
        let extremes: Vec<(V, V)> = data.iter().filter_map(|page| page.extremes).collect();
        let overall = V::extremes(
            &extremes
                .iter()
                .flat_map(|&(min, max)| [min, max])
                .collect::<Vec<_>>(),
            kind,
        );
        // With bounds on a chunk that holds NaN, DuckDB and DataFusion take the NaN for a match.
        let has_nan = overall.is_some_and(|(_, max)| is_nan(&max.stored(kind), kind));
        let mut index = ColumnIndexBuilder::new(leaf.physical_type());
        index.set_boundary_order(boundary_order(&extremes, kind, |value| {
            value.stored(kind).len() <= BOUND_BYTES
        }));

        let stored = dictionary
            .iter()
            .chain(&data)
            .map(|page| page.bytes.len() + HEADER_BYTES);
        let mut sink = TrackedWrite::new(Vec::with_capacity(stored.sum()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let (mut offsets, mut raw_bytes, mut data_offset) = (OffsetIndexBuilder::new(), 0, 0);
        let mut counts = vec![PageEncodingStats {
            page_type: PageType::DATA_PAGE,
            encoding,
            count: data.len() as i32,
        }];
        if let Some(Page {
            bytes,
            raw_bytes: size,
            count,
            ..
        }) = dictionary
        {
            let encoding = basic::Encoding::PLAIN;
            let page = page::Page::DictionaryPage {
                buf: bytes.into(),
                num_values: count as u32,
                encoding,
                is_sorted: false,
            };
            let written = writer.write_page(CompressedPage::new(page, size))?;
            (raw_bytes, data_offset) = (written.uncompressed_size, written.bytes_written as i64);
            counts.insert(
                0,
                PageEncodingStats {
                    page_type: PageType::DICTIONARY_PAGE,
                    encoding,
                    count: 1,
                },
            );
        }
        for Page {
            bytes,
            raw_bytes: size,
            rows,
            count,
            nulls,
            extremes,
        } in data
        {
            let levels = basic::Encoding::RLE;
            let page = page::Page::DataPage {
                buf: bytes.into(),
                num_values: count as u32,
                encoding,
                def_level_encoding: levels,
                rep_level_encoding: levels,
                statistics: None,
            };
            let written = writer.write_page(CompressedPage::new(page, size))?;
            raw_bytes += written.uncompressed_size;
            offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            offsets.append_row_count(rows as i64);
            let (min, max) = extremes
                .map(|extremes| self.bounds(extremes))
                .unwrap_or_default();
            index.append(extremes.is_none(), min, max, nulls as i64);
        }
        let bytes = Bytes::from(sink.into_inner()?);

        let metadata = ColumnChunkMetaData::builder(leaf.clone())
            .set_compression(Compressor::usual(self.options).parquet()?)
            .set_encodings(
                counts
                    .iter()
                    .map(|count| count.encoding)
                    .chain([basic::Encoding::RLE])
                    .collect(),
            )
            .set_num_values(count as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(raw_bytes as i64)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset)
            .set_page_encoding_stats(counts)
            .set_statistics(self.statistics(overall.filter(|_| !has_nan), nulls as u64));
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: self
                .has_bloom_filter()
                .then(|| bloom_filter(&values, kind))
                .transpose()?,
            column_index: (!has_nan).then(|| index.build()).transpose()?,
            offset_index: Some(offsets.build()),
        };
        Ok(EncodedChunk::Flat(bytes, close))
    }

    /// Bounds as Parquet stores them: long strings shortened, and a zero of either sign as both.
    fn bounds<V: Value>(&self, (min, max): (V, V)) -> (Vec<u8>, Vec<u8>) {
        let kind = self.column.flat().kind;
        let (mut min, mut max) = (min.stored(kind), max.stored(kind));
        match kind {
            Kind::Bytes if self.leaves[0].physical_type() == Type::BYTE_ARRAY => {
                let data_type = match self.column.field.data_type() {
                    DataType::Map(..) => &DataType::Utf8,
                    flat => flat,
                };
                return shorten::bounds(&min, &max, data_type, BOUND_BYTES);
            }
            Kind::Number(Number::Float(width)) => {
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

    fn statistics<V: Value>(&self, extremes: Option<(V, V)>, nulls: u64) -> Statistics {
        let kind = self.column.flat().kind;
        let (min, max) = extremes.map(|extremes| self.bounds(extremes)).unzip();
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
            _ => {
                let (whole_min, whole_max) = extremes
                    .map(|(min, max)| (min.stored(kind), max.stored(kind)))
                    .unzip();
                let exact = (
                    min.is_some() && min == whole_min,
                    max.is_some() && max == whole_max,
                );
                let bounds = ValueStatistics::new(
                    min.map(ByteArray::from),
                    max.map(ByteArray::from),
                    None,
                    Some(nulls),
                    false,
                );
                Statistics::ByteArray(bounds.with_min_is_exact(exact.0).with_max_is_exact(exact.1))
            }
        }
    }
}

pub(super) fn parquet_encoding(encoding: Encoding, is_bytes: bool) -> basic::Encoding {
    match encoding {
        Encoding::Plain => basic::Encoding::PLAIN,
        Encoding::Dictionary => basic::Encoding::RLE_DICTIONARY,
        Encoding::Delta if is_bytes => basic::Encoding::DELTA_BYTE_ARRAY,
        Encoding::Delta | Encoding::DeltaBytes => basic::Encoding::DELTA_BINARY_PACKED,
        Encoding::DeltaLength => basic::Encoding::DELTA_LENGTH_BYTE_ARRAY,
        Encoding::ByteStreamSplit => basic::Encoding::BYTE_STREAM_SPLIT,
    }
}

fn is_nan(stored: &[u8], kind: Kind) -> bool {
    match kind {
        Kind::Number(float @ Number::Float(_)) => float.key(float.bits(stored)) == u64::MAX,
        _ => false,
    }
}

/// Shortening can upset an order, so only `whole` bounds claim one.
fn boundary_order<V: Value>(
    extremes: &[(V, V)],
    kind: Kind,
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

fn bloom_filter<V: Value>(values: &[V], kind: Kind) -> Result<Sbbf> {
    let mut filter = Sbbf::new_with_ndv_fpp(values.len().max(1) as u64, DEFAULT_BLOOM_FILTER_FPP)?;
    values
        .iter()
        .for_each(|value| filter.insert(&value.stored(kind)[..]));
    filter.fold_to_target_fpp(DEFAULT_BLOOM_FILTER_FPP);
    Ok(filter)
}
