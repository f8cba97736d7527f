//! Histograms as one struct column, and back.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Float64Array, Int32Array, Int64Array, ListArray,
    PrimitiveArray, RecordBatch, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, Int32Type, Int64Type};

use parking_lot::Mutex;

use super::{BucketLayout, BucketSpan, Histogram, ResetHint};
use crate::model::names::HISTOGRAM;
use crate::{Error, Result};

static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let empty = build(&[]).expect("no rows pass no limit");
    empty.fields().clone()
});

/// The column that holds histograms.
pub fn histogram_field() -> Field {
    Field::new(HISTOGRAM, DataType::Struct(FIELDS.clone()), true)
}

/// Whether a column holds histograms.
pub fn is_histogram_field(field: &Field) -> bool {
    let has_all = |own: &Fields| FIELDS.iter().all(|field| own.find(field.name()).is_some());
    field.name() == HISTOGRAM && matches!(field.data_type(), DataType::Struct(own) if has_all(own))
}

/// A column of the type of [`histogram_field`], which is null in the rows without a histogram.
pub fn histogram_column<'a>(rows: impl Iterator<Item = Option<&'a Histogram>>) -> Result<ArrayRef> {
    Ok(Arc::new(build(&rows.collect::<Vec<_>>())?))
}

type Rows<'a> = [Option<&'a Histogram>];

fn numbers<T: ArrowPrimitiveType>(
    rows: &Rows,
    number: impl Fn(&Histogram) -> Option<T::Native>,
) -> ArrayRef {
    let numbers = rows.iter().map(|row| row.and_then(&number));
    Arc::new(numbers.collect::<PrimitiveArray<T>>())
}

/// A list for each row that has `items`. `array` turns the items of all rows into an array.
fn lists<T: Copy>(
    rows: &Rows,
    items: impl Fn(&Histogram) -> Option<&[T]>,
    array: impl Fn(Vec<T>) -> ArrayRef,
) -> Result<ArrayRef> {
    let lists: Vec<_> = rows.iter().map(|row| row.and_then(&items)).collect();
    let lengths = lists.iter().map(|list| list.map_or(0, <[T]>::len));
    let total: usize = lengths.clone().sum();
    if i32::try_from(total).is_err() {
        return Err(Error::Limit(format!(
            "a batch of histograms has {total} buckets, and Arrow holds 2^31; pass fewer at a time"
        )));
    }
    let mut all = Vec::with_capacity(total);
    (lists.iter().flatten()).for_each(|list| all.extend_from_slice(list));
    let values = array(all);
    Ok(Arc::new(ListArray::try_new(
        Field::new_list_field(values.data_type().clone(), true).into(),
        OffsetBuffer::from_lengths(lengths),
        values,
        Some(lists.iter().map(Option::is_some).collect()),
    )?))
}

fn record(columns: Vec<(&str, ArrayRef)>, nulls: Option<NullBuffer>) -> StructArray {
    let field =
        |(name, array): &(&str, ArrayRef)| Field::new(*name, array.data_type().clone(), true);
    let fields = columns.iter().map(field).collect();
    StructArray::new(fields, columns.into_iter().map(|c| c.1).collect(), nulls)
}

fn build(rows: &Rows) -> Result<StructArray> {
    let integers = |all: Vec<u64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(
            all.into_iter().map(|n| n as i64),
        ))
    };
    let floats = |all: Vec<u64>| -> ArrayRef {
        Arc::new(Float64Array::from_iter_values(
            all.into_iter().map(f64::from_bits),
        ))
    };
    let spans = |all: Vec<BucketSpan>| -> ArrayRef {
        let offsets = Int32Array::from_iter_values(all.iter().map(|span| span.offset));
        let lengths = Int32Array::from_iter_values(all.iter().map(|span| span.length as i32));
        Arc::new(record(
            vec![("offset", Arc::new(offsets)), ("length", Arc::new(lengths))],
            None,
        ))
    };
    let integer = |count: fn(&Histogram) -> u64| {
        numbers::<Int64Type>(rows, |h| (!h.is_float).then(|| count(h) as i64))
    };
    let float = |count: fn(&Histogram) -> u64| {
        numbers::<Float64Type>(rows, |h| h.is_float.then(|| f64::from_bits(count(h))))
    };
    let always = |bits: fn(&Histogram) -> u64| {
        numbers::<Float64Type>(rows, |h| Some(f64::from_bits(bits(h))))
    };
    let columns = vec![
        ("count", integer(|h| h.count)),
        ("sum", always(|h| h.sum_bits)),
        ("zero_count", integer(|h| h.zero_count)),
        ("zero_threshold", always(|h| h.layout.zero_threshold_bits)),
        (
            "schema",
            numbers::<Int32Type>(rows, |h| Some(h.layout.schema)),
        ),
        (
            "reset_hint",
            numbers::<Int32Type>(rows, |h| Some(h.reset_hint as i32)),
        ),
        (
            "positive_spans",
            lists(rows, |h| Some(&h.layout.positive_spans), spans)?,
        ),
        (
            "negative_spans",
            lists(rows, |h| Some(&h.layout.negative_spans), spans)?,
        ),
        (
            "custom_values",
            lists(rows, |h| Some(&h.layout.custom_bound_bits), floats)?,
        ),
        (
            "buckets",
            lists(rows, |h| (!h.is_float).then_some(&h.buckets), integers)?,
        ),
        ("float_count", float(|h| h.count)),
        ("float_zero_count", float(|h| h.zero_count)),
        (
            "float_buckets",
            lists(rows, |h| h.is_float.then_some(&h.buckets), floats)?,
        ),
    ];
    Ok(record(
        columns,
        Some(rows.iter().map(Option::is_some).collect()),
    ))
}

/// Reads histograms out of a column.
pub struct HistogramColumn {
    rows: StructArray,
    /// The layout of the last row that was read, which the next one mostly shares.
    layout: Mutex<Arc<BucketLayout>>,
}

impl HistogramColumn {
    /// Refuses a column that holds something else.
    pub fn new(column: &ArrayRef) -> Result<Self> {
        let rows = arrow::compute::cast(column, histogram_field().data_type())?;
        Ok(Self {
            rows: rows.as_struct().clone(),
            layout: Mutex::default(),
        })
    }

    /// The histograms of a batch, if it has any.
    pub fn of(batch: &RecordBatch) -> Result<Option<Self>> {
        let fields = batch.schema_ref().fields().iter();
        let mut columns = fields.zip(batch.columns());
        let found = columns
            .find(|(field, rows)| is_histogram_field(field) && rows.null_count() < rows.len());
        found.map(|(_, rows)| Self::new(rows)).transpose()
    }

    /// Whether a row has a histogram.
    pub fn has(&self, row: usize) -> bool {
        self.rows.is_valid(row)
    }

    /// The histogram of a row, if it has one.
    pub fn get(&self, row: usize) -> Result<Option<Histogram>> {
        if self.rows.is_null(row) {
            return Ok(None);
        }
        let read = self.read(row).map_err(|cause| {
            Error::Data(format!(
                "column \"{HISTOGRAM}\" holds no valid histogram: {cause}"
            ))
        });
        read.map(Some)
    }

    fn read(&self, row: usize) -> Result<Histogram, String> {
        let column = |at: usize| self.rows.column(at);
        let float = |at| {
            column(at)
                .as_primitive::<Float64Type>()
                .value(row)
                .to_bits()
        };
        let integer = |at| column(at).as_primitive::<Int64Type>().value(row) as u64;
        let small = |at| column(at).as_primitive::<Int32Type>().value(row);
        let list = |at| {
            let lists = column(at).as_list::<i32>();
            let ends = lists.value_offsets();
            (lists.values(), ends[row] as usize..ends[row + 1] as usize)
        };
        let floats = |at| -> Vec<u64> {
            let (items, range) = list(at);
            let items = &items.as_primitive::<Float64Type>().values()[range];
            items.iter().map(|item| item.to_bits()).collect()
        };
        let spans = |at| {
            let (items, range) = list(at);
            let part = |at| items.as_struct().column(at).as_primitive::<Int32Type>();
            let (offsets, lengths) = (part(0), part(1));
            let span = |at| BucketSpan {
                offset: offsets.value(at),
                length: lengths.value(at) as u32,
            };
            range.map(span).collect()
        };
        let is_float = column(0).is_null(row);
        let (count, zero_count, buckets) = match is_float {
            true => (float(10), float(11), floats(12)),
            false => {
                let (items, range) = list(9);
                let items = &items.as_primitive::<Int64Type>().values()[range];
                (
                    integer(0),
                    integer(2),
                    items.iter().map(|item| *item as u64).collect(),
                )
            }
        };
        let layout = BucketLayout {
            schema: small(4),
            zero_threshold_bits: float(3),
            positive_spans: spans(6),
            negative_spans: spans(7),
            custom_bound_bits: floats(8),
        };
        let positive = layout.positive_len().min(buckets.len());
        layout.check(positive, buckets.len() - positive)?;
        let mut shared = self.layout.lock();
        if **shared != layout {
            *shared = Arc::new(layout);
        }
        Ok(Histogram {
            is_float,
            count,
            zero_count,
            sum_bits: float(1),
            buckets,
            layout: shared.clone(),
            reset_hint: ResetHint::of_code(small(5))?,
        })
    }
}
