//! An appender's rows between two flushes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::core::types;
use crate::index::catalog::columns::{Column, Columns};
use crate::model::{names, unite};
use crate::{MemoryCount, Result, Table};

/// Batches with pinned types, which may differ in their columns and their strings' encodings.
#[derive(Default)]
pub(in crate::index) struct Buffer {
    batches: Vec<RecordBatch>,
    memory: MemoryCount,
}

impl Buffer {
    pub fn push(&mut self, batch: RecordBatch) {
        self.memory.add(&batch);
        self.batches.push(batch);
    }

    /// The memory that the rows take until they are written.
    pub fn size_bytes(&self) -> usize {
        self.memory.sorting_bytes()
    }

    /// The rows as tables with the union of their columns. Rows that bring a `timeseries_id` and
    /// rows that need one computed cannot share a table.
    pub fn into_tables(self, columns: &Columns) -> Result<Vec<Table>> {
        let has_id = |batch: &RecordBatch| batch.column_by_name(names::TIMESERIES_ID).is_some();
        let (with_id, without): (Vec<_>, Vec<_>) = self.batches.into_iter().partition(has_id);
        let parts = [with_id, without]
            .into_iter()
            .filter(|batches| !batches.is_empty());
        parts
            .map(|batches| unite(batches, |union| in_index_order(&union, columns)))
            .collect()
    }
}

/// The columns of `union` in the index's order and types. Strings keep their encoding, which the
/// sorter puts to use.
fn in_index_order(union: &Schema, columns: &Columns) -> SchemaRef {
    let field = |column: &Column| {
        let (own, pinned) = (union.field_with_name(column.name()).ok()?, &column.field);
        Some(
            match types::stored_type(own.data_type()) == *pinned.data_type() {
                true => Field::clone(pinned).with_data_type(own.data_type().clone()),
                false => Field::clone(pinned),
            },
        )
    };
    let fields = columns.columns.iter().filter_map(field);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
