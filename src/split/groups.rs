//! Encodes row groups in parallel, and hands them on in order.
//!
//! Columns wait in one queue, and each thread works on one at a time. So no thread waits for the
//! end of a row group, and only a few columns are ever gathered at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use parking_lot::Mutex;
use parquet::schema::types::SchemaDescriptor;

use super::encode::{ColumnEncoder, EncodedChunk};
use super::layout::FileColumn;
use super::{WriteOptions, footer};
use crate::core::job::in_turn;
use crate::model::names;
use crate::sort::{Run, Sorted};
use crate::{Job, Result};

/// A row of bits takes as long as one of so many bytes.
const MIN_ROW_WEIGHT: usize = 4;

/// What is the same for every row group of a file.
pub(super) struct GroupEncoder {
    pub schema: Schema,
    pub parquet: SchemaDescriptor,
    pub columns: Vec<FileColumn>,
    pub options: WriteOptions,
    pub page_rows: usize,
}

impl GroupEncoder {
    /// Gives `append` the chunks of each group of `group_rows` rows. Call it inside
    /// [`Job::parallel`].
    pub fn encode(
        &self,
        rows: &Sorted,
        group_rows: usize,
        append: impl FnMut(Vec<EncodedChunk>) -> Result<()> + Send,
        job: &Job,
    ) -> Result<()> {
        let (total, columns) = (rows.num_rows(), self.heaviest_first(rows));
        let leaves = footer::leaves(&self.parquet);
        let groups = (0..total).step_by(group_rows);
        let groups =
            groups.map(|start| rows.slice(start..total.min(start.saturating_add(group_rows))));
        let tasks = groups.enumerate().flat_map(|(group, rows)| {
            let rows = Arc::new((key_ends(&rows), rows));
            (columns.iter()).map(move |&column| (group, column, rows.clone()))
        });

        let (waiting, writer) = (Mutex::new(BTreeMap::new()), Mutex::new((0, append)));
        let whole_group = |group: usize| {
            let mut waiting = waiting.lock();
            let first = waiting.first_entry().filter(|first| *first.key() == group);
            let is_whole = |chunks: &BTreeMap<_, _>| chunks.len() == columns.len();
            Some(first.filter(|first| is_whole(first.get()))?.remove())
        };
        in_turn(tasks, usize::MAX, |(group, column, rows)| {
            let chunks = self.encode_column(&rows, column, leaves[column].clone(), job)?;
            let is_whole = {
                let mut waiting = waiting.lock();
                let done: &mut BTreeMap<_, _> = waiting.entry(group).or_default();
                done.insert(column, chunks);
                done.len() == columns.len()
            };
            // Waiting for the group before keeps encoding from running far ahead of the sink.
            if is_whole {
                let (written, append) = &mut *writer.lock();
                while let Some(chunks) = whole_group(*written) {
                    append(chunks.into_values().flatten().collect())?;
                    *written += 1;
                }
            }
            Ok(())
        })
    }

    /// So that no thread is left alone with a heavy column at the end.
    fn heaviest_first(&self, rows: &Sorted) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..self.columns.len()).collect();
        numbers.sort_by_cached_key(|&number| {
            let column = self.columns[number]
                .1
                .map(|position| &rows.columns()[position]);
            Reverse(column.map_or(0, |column| {
                let chunk = column.chunks.first().filter(|chunk| !chunk.is_empty());
                let row_bytes =
                    chunk.map_or(0, |chunk| chunk.get_buffer_memory_size() / chunk.len());
                // Of a column that is constant in a series, only the distinct values are written.
                row_bytes.max(MIN_ROW_WEIGHT)
                    * (column.per_series.as_ref())
                        .map_or(rows.input_rows(), |coded| coded.rows.len())
            }))
        });
        numbers
    }

    fn encode_column(
        &self,
        (key_ends, rows): &(Vec<usize>, Sorted),
        number: usize,
        leaves: Range<usize>,
        job: &Job,
    ) -> Result<Vec<EncodedChunk>> {
        let (field, position) = &self.columns[number];
        let keys = &rows.slots()[..rows.spec().schema.sort_columns().len()];
        let added;
        let column = match position {
            Some(position) => &rows.columns()[*position],
            None => {
                added = self.options.layout.derive_column(rows)?;
                &added
            }
        };
        let encoder = ColumnEncoder {
            rows,
            column,
            position: *position,
            field,
            leaves: &self.parquet.columns()[leaves],
            is_key: position.is_some()
                && keys.contains(position)
                && field.name() != names::TIMESERIES_ID,
            key_ends,
            page_rows: self.page_rows,
            options: &self.options,
            job,
        };
        let named = |error: crate::Error| error.context(format!("column \"{}\"", field.name()));
        encoder.run().map_err(named)
    }
}

/// The rows at which a value of the first sort column ends, if it is constant in a series.
fn key_ends(rows: &Sorted) -> Vec<usize> {
    let first = rows.slots().into_iter().flatten().next();
    let Some(coded) = first.and_then(|first| rows.columns()[first].per_series.as_ref()) else {
        return Vec::new();
    };
    let code = |run: &Run| coded.codes[run.series as usize];
    let alike = rows.runs().chunk_by(|a, b| code(a) == code(b));
    alike
        .map(|runs| runs[runs.len() - 1].end as usize)
        .collect()
}
