//! A table in memory.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;

use crate::{Job, Result};

/// Record batches of one schema. Cloning copies no data.
#[derive(Clone, Debug)]
pub struct Table {
    /// The schema of every batch.
    pub schema: SchemaRef,
    /// The rows, in order.
    pub batches: Vec<RecordBatch>,
}

impl Table {
    /// A table of `batches`, which all have `schema`.
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches }
    }

    /// Reads a stream to its end.
    pub fn read(reader: impl RecordBatchReader, job: &Job) -> Result<Self> {
        let mut table = Self::new(reader.schema(), Vec::new());
        for batch in reader {
            job.check()?;
            table.batches.push(batch?);
        }
        Ok(table)
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The chunks of the column at `index`.
    pub fn chunks(&self, index: usize) -> impl Iterator<Item = &ArrayRef> {
        self.batches.iter().map(move |batch| batch.column(index))
    }
}

impl From<RecordBatch> for Table {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), vec![batch])
    }
}

/// Adds up the memory of batches. Arrow's own measures count all of a slice's parent, and a shared
/// dictionary again and again.
#[derive(Default)]
pub struct MemoryCount {
    bytes: usize,
    rows: usize,
    /// The addresses of the dictionaries counted so far.
    dictionaries: HashSet<usize>,
}

impl MemoryCount {
    /// Counts a batch that is kept, and returns the total.
    pub fn add(&mut self, batch: &RecordBatch) -> usize {
        /// What an array and the sorter's view of it take, however short it is.
        const BYTES_PER_ARRAY: usize = 512;
        self.rows += batch.num_rows();
        for array in batch.columns() {
            self.bytes += BYTES_PER_ARRAY + self.array_bytes(array);
        }
        self.bytes
    }

    /// The total, and what sorting and encoding these rows take beside it.
    pub fn sorting_bytes(&self) -> usize {
        const WORKING_BYTES_PER_ROW: usize = 32;
        self.bytes + self.rows * WORKING_BYTES_PER_ROW
    }

    fn array_bytes(&mut self, array: &dyn Array) -> usize {
        const VIEW_BYTES: usize = 16;
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            let values = dictionary.values();
            let address = values
                .to_data()
                .buffers()
                .first()
                .map(|buffer| buffer.as_ptr().addr());
            let is_new = address.is_none_or(|address| self.dictionaries.insert(address));
            return self.array_bytes(dictionary.keys())
                + if is_new { self.array_bytes(values) } else { 0 };
        }
        if let Some(views) = array.as_string_view_opt() {
            return views.len() * VIEW_BYTES + views.total_buffer_bytes_used();
        }
        array
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| array.get_array_memory_size())
    }
}
