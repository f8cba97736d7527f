//! Our page encoders and decoders against the parquet crate's. The property tests and the fuzz
//! target `pages` both run these checks.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, MapBuilder, RecordBatch, StringArray,
    StringBuilder,
};
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic;
use parquet::file::properties::{WriterProperties, WriterVersion};

use crate::model::SortSchema;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{self, Codec, Encoding, WriteOptions};
use crate::{Error, Job};

/// `length` rows from `start` on, each `step` above the last; or as many nulls. The last field says
/// whether a filtered read picks them.
pub type Stretch = (Option<(i64, i64)>, u8, bool);

/// A column, and how to write it. Every value of every field is valid.
#[derive(Debug)]
pub struct Case {
    pub stretches: Vec<Stretch>,
    pub data_type: u8,
    pub encoding: u8,
    pub page_rows: u8,
}

type Encodings = &'static [(Encoding, basic::Encoding)];

const PLAIN: (Encoding, basic::Encoding) = (Encoding::Plain, basic::Encoding::PLAIN);
const DICTIONARY: (Encoding, basic::Encoding) = (Encoding::Dictionary, basic::Encoding::PLAIN);
const STREAMS: (Encoding, basic::Encoding) = (
    Encoding::ByteStreamSplit,
    basic::Encoding::BYTE_STREAM_SPLIT,
);
const OF_ANY: Encodings = &[PLAIN, DICTIONARY];
const OF_FLOATS: Encodings = &[PLAIN, DICTIONARY, STREAMS];
const OF_INTEGERS: Encodings = &[
    PLAIN,
    DICTIONARY,
    STREAMS,
    (Encoding::Delta, basic::Encoding::DELTA_BINARY_PACKED),
];
const OF_STRINGS: Encodings = &[
    PLAIN,
    DICTIONARY,
    (Encoding::Delta, basic::Encoding::DELTA_BYTE_ARRAY),
    (
        Encoding::DeltaLength,
        basic::Encoding::DELTA_LENGTH_BYTE_ARRAY,
    ),
];

impl Case {
    fn each_row(&self) -> impl Iterator<Item = (Option<i64>, bool)> {
        self.stretches
            .iter()
            .flat_map(|&(values, length, is_picked)| {
                (0..i64::from(length)).map(move |row| {
                    let value =
                        values.map(|(start, step)| start.wrapping_add(step.wrapping_mul(row)));
                    (value, is_picked)
                })
            })
    }

    /// The column, and the encodings that fit it.
    fn column(&self) -> (ArrayRef, Encodings) {
        let values = || self.each_row().map(|row| row.0);
        let as_type = |array: ArrayRef, to| cast(&array, &to).expect("the cast is supported");
        let integers = |change: fn(i64) -> i64| {
            Arc::new(Int64Array::from_iter(
                values().map(|value| value.map(change)),
            ))
        };
        let bits = values().map(|value| value.map(|bits| f64::from_bits(bits as u64)));
        let floats = Arc::new(Float64Array::from_iter(bits));
        let text = |value: i64| format!("{value}é").repeat(value as usize % 3);
        match self.data_type % 8 {
            0 => (integers(|value| value), OF_INTEGERS),
            1 => (
                as_type(integers(|value| (value as i32).into()), DataType::Int32),
                OF_INTEGERS,
            ),
            2 => (
                as_type(integers(|value| (value as u8).into()), DataType::UInt8),
                OF_INTEGERS,
            ),
            3 => (floats, OF_FLOATS),
            4 => (as_type(floats, DataType::Float32), OF_FLOATS),
            5 => (
                Arc::new(StringArray::from_iter(
                    values().map(|value| value.map(text)),
                )),
                OF_STRINGS,
            ),
            6 => (
                as_type(integers(|value| value % 2), DataType::Boolean),
                OF_ANY,
            ),
            _ => {
                let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
                for value in values() {
                    for key in 0..value.map_or(0, |value| value.rem_euclid(3)) {
                        maps.keys().append_value(key.to_string());
                        maps.values().append_option(value.map(text));
                    }
                    maps.append(value.is_some()).expect("each key has a value");
                }
                (Arc::new(maps.finish()), OF_ANY)
            }
        }
    }

    /// The rows, and the encoding of their column `x` as we and as the parquet crate name it.
    fn rows(&self) -> (RecordBatch, (Encoding, basic::Encoding)) {
        let (column, encodings) = self.column();
        let picks = Arc::new(BooleanArray::from_iter(
            self.each_row().map(|row| Some(row.1)),
        ));
        let same = Arc::new(StringArray::from(vec!["a"; column.len()]));
        let columns: [(_, ArrayRef); 3] = [("x", column), ("picked", picks), ("same", same)];
        let batch = RecordBatch::try_from_iter(columns).expect("the columns are equally long");
        (
            batch,
            encodings[usize::from(self.encoding) % encodings.len()],
        )
    }

    /// The parquet crate reads what we write, in a named encoding and in the one that we choose.
    pub fn check_encoders(&self) -> crate::Result<()> {
        let ((batch, (encoding, _)), job) = (self.rows(), Job::default());
        let named = WriteOptions {
            compression: Codec::None,
            encodings: [("x".into(), encoding)].into(),
            page_rows: Some(usize::from(self.page_rows) + 1),
            ..WriteOptions::default()
        };
        // All rows tie, and so keep their order.
        let spec = SortSchema::parse("same/V2")?.into();
        for options in [named, WriteOptions::default()] {
            let sorted = split::prepare(&batch.clone().into(), &spec, &options, &job)?;
            let mut file = Vec::new();
            split::encode(&sorted, &mut file, String::new(), &options, &job)?;
            let reader = ParquetRecordBatchReader::try_new(Bytes::from(file), 1000)?;
            let batches = reader.collect::<Result<Vec<_>, _>>()?;
            assert_eq!(concat_batches(&batch.schema(), &batches)?, batch);
        }
        Ok(())
    }

    /// We read what the parquet crate writes, whole and filtered. After `damage`, which has places
    /// and the bits to flip there, a read may fail or give other rows, but not by a fault of ours.
    pub fn check_decoders(&self, damage: &[(u16, u8)]) -> crate::Result<()> {
        let (batch, (ours, encoding)) = self.rows();
        let page_rows = usize::from(self.page_rows) + 1;
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let properties = WriterProperties::builder()
            .set_writer_version(versions[page_rows % 2])
            .set_column_encoding("x".into(), encoding)
            .set_dictionary_enabled(ours == Encoding::Dictionary)
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
        writer.write(&batch)?;
        let mut file = writer.into_inner()?;
        for &(place, bits) in damage {
            let place = usize::from(place) % file.len();
            file[place] ^= bits;
        }

        let picks = BooleanArray::from_iter(self.each_row().map(|row| Some(row.1)));
        let picked = filter_record_batch(&batch, &picks)?;
        for (selector, expected) in [("{}", &batch), (r#"{picked="true"}"#, &picked)] {
            for strings in [Strings::Declared, Strings::Stored] {
                match read(file.clone().into(), selector, strings) {
                    Err(fault @ Error::Internal(_)) => return Err(fault),
                    _ if !damage.is_empty() => {}
                    found => {
                        let (mut done, expected) = (0, expected.column(0));
                        for piece in found? {
                            let column = cast(piece.column(0), expected.data_type())?;
                            assert_eq!(&column, &expected.slice(done, column.len()));
                            done += column.len();
                        }
                        assert_eq!(done, expected.len());
                    }
                }
            }
        }
        Ok(())
    }
}

fn read(file: Bytes, selector: &str, strings: Strings) -> crate::Result<Vec<RecordBatch>> {
    let query = Query {
        selector: crate::model::selector::Selector::parse(selector)?,
        ..Query::default()
    };
    let options = ReadOptions {
        strings,
        batch_rows: Some(100),
        ..ReadOptions::default()
    };
    let file = ParquetFile::from_bytes(file, "a case".into())?;
    file.scan(&query, &options, &Job::default())?.collect()
}
