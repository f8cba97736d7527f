//! An appender's rows between two flushes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::core::types;
use crate::index::catalog::columns::{Column, Columns};
use crate::model::{Origin, RowOrigins, names, unite};
use crate::{MemoryCount, Result, Table};

/// Batches with pinned types, which may differ in their columns and their strings' encodings.
#[derive(Default)]
pub(in crate::index) struct Buffer {
    /// Rows that bring a `timeseries_id` and rows that need one computed cannot share a table.
    parts: [(Vec<RecordBatch>, RowOrigins); 2],
    memory: MemoryCount,
}

impl Buffer {
    pub fn push(&mut self, batch: RecordBatch) {
        let rows = batch.num_rows();
        self.push_from(
            batch,
            &RowOrigins::uniform(&Origin::default(), rows),
            0..rows,
        );
    }

    /// Takes a batch whose origins are those of these `rows`.
    pub fn push_from(&mut self, batch: RecordBatch, origins: &RowOrigins, rows: Range<usize>) {
        self.memory.add(&batch);
        let lacks_id = batch.column_by_name(names::TIMESERIES_ID).is_none();
        let (batches, own) = &mut self.parts[usize::from(lacks_id)];
        batches.push(batch);
        own.extend(origins, rows);
    }

    /// The memory that the rows take until they are written.
    pub fn size_bytes(&self) -> usize {
        self.memory.sorting_bytes()
    }

    /// The rows as tables with the union of their columns.
    pub fn into_tables(self, columns: &Columns) -> Result<Vec<(Table, RowOrigins)>> {
        let parts = self.parts.into_iter();
        parts
            .filter(|(batches, _)| !batches.is_empty())
            .map(|(batches, origins)| {
                let table = unite(batches, |union| in_index_order(&union, columns))?;
                Ok((table, origins))
            })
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
