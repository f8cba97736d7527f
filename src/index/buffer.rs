//! An appender's rows between two flushes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use super::Columns;
use crate::schema::{names, types};
use crate::{MemoryCount, Result, Table};

/// What sorting and encoding need for each row, beside the row itself.
const WORKING_BYTES_PER_ROW: usize = 32;

/// Batches with pinned types, which may differ in their columns and their strings' encodings.
#[derive(Default)]
pub(super) struct Buffer {
    batches: Vec<RecordBatch>,
    footprint: Footprint,
}

impl Buffer {
    pub fn push(&mut self, batch: RecordBatch) {
        self.footprint.add(&batch);
        self.batches.push(batch);
    }

    /// The memory that the rows take until they are written.
    pub fn size_bytes(&self) -> usize {
        self.footprint.size_bytes
    }

    /// The rows as tables with the union of their columns. Rows that bring a `timeseries_id` and
    /// rows that need one computed cannot share a table.
    pub fn into_tables(self, columns: &Columns) -> Result<Vec<Table>> {
        let has_id = |batch: &RecordBatch| batch.column_by_name(names::TIMESERIES_ID).is_some();
        let (with_id, without): (Vec<_>, Vec<_>) = self.batches.into_iter().partition(has_id);
        let parts = [with_id, without]
            .into_iter()
            .filter(|batches| !batches.is_empty());
        parts.map(|batches| unite(batches, columns)).collect()
    }
}

/// The memory that batches take until they are written.
#[derive(Default)]
pub(super) struct Footprint {
    count: MemoryCount,
    rows: usize,
    pub size_bytes: usize,
}

impl Footprint {
    pub fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows();
        self.size_bytes = self.count.add(batch) + self.rows * WORKING_BYTES_PER_ROW;
    }
}

fn unite(batches: Vec<RecordBatch>, columns: &Columns) -> Result<Table> {
    let mut encodings: HashMap<&str, DataType> = HashMap::new();
    for field in batches.iter().flat_map(|batch| batch.schema_ref().fields()) {
        let encoding = encodings
            .entry(field.name())
            .or_insert_with(|| field.data_type().clone());
        if encoding != field.data_type() {
            *encoding = common_encoding(encoding, field.data_type());
        }
    }
    let fields = columns.columns.iter().filter_map(|column| {
        Some(Field::clone(&column.field).with_data_type(encodings.get(column.name())?.clone()))
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let longest = batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
    let mut nulls: HashMap<&DataType, ArrayRef> = HashMap::new();
    let mut united = Vec::new();
    for batch in batches {
        let names = batch.schema_ref().fields().iter().map(|field| field.name());
        let present: HashMap<_, _> = names.zip(batch.columns()).collect();
        let arrays = schema
            .fields()
            .iter()
            .map(|field| match present.get(field.name()) {
                Some(array) if array.data_type() == field.data_type() => Ok(ArrayRef::clone(array)),
                Some(array) => cast(array, field.data_type()),
                None => {
                    let all = nulls
                        .entry(field.data_type())
                        .or_insert_with(|| new_null_array(field.data_type(), longest));
                    Ok(all.slice(0, batch.num_rows()))
                }
            });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let arrays = arrays.collect::<Result<_, _>>()?;
        united.push(RecordBatch::try_new_with_options(
            schema.clone(),
            arrays,
            &rows,
        )?);
    }
    Ok(Table::new(schema.clone(), united))
}

/// An encoding that holds both without growing either much.
fn common_encoding(a: &DataType, b: &DataType) -> DataType {
    let values = if types::is_string(a) {
        DataType::LargeUtf8
    } else {
        DataType::LargeBinary
    };
    match (a, b) {
        (DataType::Dictionary(..), _) | (_, DataType::Dictionary(..)) => {
            DataType::Dictionary(Box::new(DataType::Int32), Box::new(values))
        }
        _ => values,
    }
}
