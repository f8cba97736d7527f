//! Writing rows as they come, as a Parquet file that is no split.

use std::io::Write;

use arrow::array::RecordBatchReader;

use super::WriteOptions;
use super::writer::{SplitWriter, row_group_rows};
use crate::sort::arrival_order;
use crate::{Job, MemoryCount, Result, Table};

/// A row group ends early once its rows take this much memory.
const MAX_GROUP_BYTES: usize = 256 << 20;

/// Writes `input` in bounded memory, with a split's encodings and without its footer keys.
pub fn write_plain(
    mut input: impl RecordBatchReader,
    mut sink: impl Write + Send,
    job: &Job,
) -> Result<()> {
    let (options, schema) = (WriteOptions::default(), input.schema());
    let (most, empty) = (row_group_rows(&options), Table::new(schema, Vec::new()));
    let like = arrival_order(&empty, job)?;
    let mut writer = SplitWriter::new(&like, most, &mut sink, String::new(), &options)?;
    loop {
        let (mut group, mut held, mut rows) = (empty.clone(), MemoryCount::default(), 0);
        for batch in &mut input {
            let batch = batch?;
            rows += batch.num_rows();
            let is_full = held.add(&batch) > MAX_GROUP_BYTES || rows + batch.num_rows() > most;
            group.batches.push(batch);
            if is_full {
                break;
            }
        }
        if group.batches.is_empty() {
            return writer.finish_plain();
        }
        writer.write(&arrival_order(&group, job)?, job)?;
    }
}
