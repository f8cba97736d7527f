//! The one merge: sorted files in, one split out, in bounded memory.
//!
//! Rows that sort before every input's last loaded row can have no later rival. They are cut off in
//! bulk, by binary search, and put in order by the sorter, which is at its fastest on such runs.

use std::cmp::{Ordering, Reverse};
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::read::{ParquetFile, Query, ReadOptions, Scan, Strings};
use super::writer::row_group_rows;
use super::{SplitMetadata, SplitWriter, WriteOptions, prepare};
use crate::schema::types::{self, STRICT};
use crate::schema::{Slot, SortSpec};
use crate::series::column::Column;
use crate::sort::Duplicates;
use crate::{Error, Job, Result, Table};

const MIN_BATCH_ROWS: usize = 256;
/// Beside a piece there are the inputs' loaded rows, the sorter's arrays and the encoded pages.
const PIECES_IN_MEMORY: usize = 6;

/// How to merge.
pub struct Merge<'a> {
    /// The order of every input, and of the result.
    pub spec: &'a SortSpec,
    /// What to do about repeated points.
    pub duplicates: Duplicates,
    /// How to write the result.
    pub options: &'a WriteOptions,
    /// About how many bytes to hold, beside a page of each column of each input. A layout with
    /// one row group in a file holds all rows.
    pub memory_limit: usize,
}

impl Merge<'_> {
    /// Writes every row of `inputs`, under the union of their columns. Ties keep the order of the
    /// inputs. Also returns how many duplicates were dropped.
    pub fn write(
        &self,
        inputs: &[ParquetFile],
        mut sink: impl Write + Send,
        split_id: String,
        job: &Job,
    ) -> Result<(SplitMetadata, u64)> {
        let total: usize = inputs.iter().map(|input| input.num_rows() as usize).sum();
        let most = (self.memory_limit / PIECES_IN_MEMORY / row_bytes(inputs)).clamp(
            MIN_BATCH_ROWS,
            row_group_rows(self.options).max(MIN_BATCH_ROWS),
        );
        let batch_rows = (most / 2 / inputs.len().max(1)).clamp(MIN_BATCH_ROWS, 1 << 16);
        let piece_rows = if self.options.layout.has_one_row_group() {
            usize::MAX
        } else {
            total.div_ceil(total.div_ceil(most).max(1))
        };
        let mut pieces = Pieces::open(inputs, self, batch_rows, job)?;

        let mut piece = job.parallel(|| pieces.next(piece_rows))?;
        let (mut writer, mut split_id, mut sink) = (None, Some(split_id), Some(&mut sink));
        let (mut done, mut dropped) = (0, 0);
        loop {
            let mut write = |piece: Table| {
                let (rows, repeats) = prepare(&piece, self.spec, self.options, job)?
                    .without_duplicates(self.duplicates, job)?;
                if let Some((sink, split_id)) = sink.take().zip(split_id.take()) {
                    writer = Some(SplitWriter::new(
                        &rows,
                        total,
                        sink,
                        split_id,
                        self.options,
                    )?);
                }
                (done, dropped) = (done + piece.num_rows(), dropped + repeats);
                job.progress("merging", "rows", done as u64, Some(total as u64));
                writer
                    .as_mut()
                    .map_or(Ok(()), |writer| writer.write(&rows, job))
            };
            piece = job.parallel(|| {
                let (next, written) = rayon::join(|| pieces.next(piece_rows), || write(piece));
                written.and(next)
            })?;
            if piece.batches.is_empty() {
                let writer = writer.expect("the first piece, even an empty one, starts the writer");
                return Ok((writer.finish()?, dropped));
            }
        }
    }
}

/// A guess at the bytes that a row takes in memory.
fn row_bytes(inputs: &[ParquetFile]) -> usize {
    let each = inputs.iter().map(|input| {
        let stored: i64 = input
            .parquet()
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size())
            .sum();
        8 * input.parquet().file_metadata().schema_descr().num_columns()
            + stored.max(0) as usize / input.num_rows().max(1) as usize
    });
    16 + each.max().unwrap_or(0)
}

/// A row's sort columns, as values that order as the schema does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum KeyPart {
    Ascending(Vec<u8>),
    Descending(Reverse<Vec<u8>>),
    Null,
}

/// A batch, and its sort columns with their directions.
struct Loaded {
    batch: RecordBatch,
    keys: Vec<(Column, bool)>,
    /// Rows before this one have been handed on.
    taken: usize,
}

impl Loaded {
    fn key(&self, row: usize) -> Vec<KeyPart> {
        let parts =
            self.keys
                .iter()
                .map(|(column, descending)| match column.order_key(row as u32) {
                    None => KeyPart::Null,
                    Some(bytes) if *descending => KeyPart::Descending(Reverse(bytes)),
                    Some(bytes) => KeyPart::Ascending(bytes),
                });
        parts.collect()
    }
}

struct Input {
    scan: Option<Scan>,
    loaded: VecDeque<Loaded>,
}

impl Input {
    fn rows(&self) -> usize {
        self.loaded
            .iter()
            .map(|loaded| loaded.batch.num_rows() - loaded.taken)
            .sum()
    }

    /// The key that no later row of this input is before; none if all its rows are loaded.
    fn frontier(&self) -> Option<Vec<KeyPart>> {
        self.scan
            .as_ref()
            .and(self.loaded.back())
            .map(|last| last.key(last.batch.num_rows() - 1))
    }

    /// Hands on the leading rows whose key passes.
    fn take(
        &mut self,
        passes: impl Fn(Vec<KeyPart>) -> bool,
        taken: &mut Vec<RecordBatch>,
    ) -> usize {
        let mut count = 0;
        while let Some(loaded) = self.loaded.front_mut() {
            let (mut low, mut high) = (loaded.taken, loaded.batch.num_rows());
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if passes(loaded.key(middle)) {
                    (middle + 1, high)
                } else {
                    (low, middle)
                };
            }
            taken.extend(
                (low > loaded.taken).then(|| loaded.batch.slice(loaded.taken, low - loaded.taken)),
            );
            count += low - std::mem::replace(&mut loaded.taken, low);
            if low < loaded.batch.num_rows() {
                break;
            }
            self.loaded.pop_front();
        }
        count
    }
}

/// The inputs' rows as tables, each of which sorts wholly before the next.
struct Pieces {
    inputs: Vec<Input>,
    schema: SchemaRef,
    keys: Vec<(usize, bool)>,
    batch_rows: usize,
    may_cut_ties: bool,
}

impl Pieces {
    fn open(files: &[ParquetFile], merge: &Merge, batch_rows: usize, job: &Job) -> Result<Self> {
        let spec = merge.spec;
        let scans = files.iter().map(|file| {
            let is_derived = |name: &String| {
                file.split().and_then(|split| split.layout.derived_column()) == Some(name.as_str())
            };
            let columns = file
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .filter(|name| !is_derived(name))
                .collect();
            let options = ReadOptions {
                columns: Some(columns),
                strings: Strings::Stored,
                batch_rows: Some(batch_rows),
                ..ReadOptions::default()
            };
            file.scan(&Query::default(), &options, job)
        });
        let scans = scans.collect::<Result<Vec<_>>>()?;
        let schema = union(&scans.iter().map(Scan::schema).collect::<Vec<_>>())?;
        let slots = spec
            .schema
            .sort_columns()
            .iter()
            .zip(spec.bind(&schema)?.slots);
        let keys = slots.filter_map(|(key, slot)| {
            if let Slot::Column(index) = slot {
                Some((index, key.descending))
            } else {
                None
            }
        });
        let inputs = scans.into_iter().map(|scan| Input {
            scan: Some(scan),
            loaded: VecDeque::new(),
        });
        Ok(Self {
            inputs: inputs.collect(),
            keys: keys.collect(),
            schema,
            batch_rows,
            may_cut_ties: merge.duplicates == Duplicates::Keep,
        })
    }

    /// At least `rows` rows, or all that are left. Call it inside [`Job::parallel`].
    fn next(&mut self, rows: usize) -> Result<Table> {
        let mut taken = vec![Vec::new(); self.inputs.len()];
        let (mut count, mut wanted) = (0, self.batch_rows);
        while count < rows {
            let (schema, keys) = (&self.schema, &self.keys);
            self.inputs
                .par_iter_mut()
                .with_max_len(1)
                .try_for_each(|input| load(input, wanted, schema, keys))?;
            let frontier = self
                .inputs
                .iter()
                .enumerate()
                .filter_map(|(number, input)| Some((input.frontier()?, number)))
                .min();
            // Equal keys stay in one piece, where duplicates can be seen. Unless those matter, they
            // may not fill it.
            let cuts_ties = self.may_cut_ties && wanted >= rows;
            let before = count;
            for (number, (input, taken)) in self.inputs.iter_mut().zip(&mut taken).enumerate() {
                count += input.take(
                    |key| match frontier
                        .as_ref()
                        .map(|(frontier, owner)| (key.cmp(frontier), *owner))
                    {
                        None | Some((Ordering::Less, _)) => true,
                        Some((Ordering::Equal, owner)) => cuts_ties && number <= owner,
                        Some((Ordering::Greater, _)) => false,
                    },
                    taken,
                );
            }
            let Some((_, owner)) = frontier else { break };
            wanted = self.batch_rows;
            if count == before {
                wanted = self.inputs[owner].rows() * 2;
            }
        }
        Ok(Table::new(Arc::clone(&self.schema), taken.concat()))
    }
}

/// Loads batches until the input has more than half of `wanted` rows in hand, or ends.
fn load(
    input: &mut Input,
    wanted: usize,
    schema: &SchemaRef,
    keys: &[(usize, bool)],
) -> Result<()> {
    while input.rows() <= wanted / 2 {
        let Some(batch) = input.scan.as_mut().and_then(Iterator::next).transpose()? else {
            input.scan = None;
            break;
        };
        let columns =
            schema
                .fields()
                .iter()
                .map(|field| match batch.column_by_name(field.name()) {
                    Some(column) => cast_with_options(column, field.data_type(), &STRICT),
                    None => Ok(new_null_array(field.data_type(), batch.num_rows())),
                });
        let batch = RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?;
        let keys = keys
            .iter()
            .map(|&(index, descending)| Ok((Column::single(batch.column(index))?, descending)))
            .collect::<Result<_>>()?;
        input
            .loaded
            .extend((batch.num_rows() > 0).then_some(Loaded {
                batch,
                keys,
                taken: 0,
            }));
    }
    Ok(())
}

/// Every column, in order of first sight. One is a dictionary only if it is so in every input.
fn union(schemas: &[SchemaRef]) -> Result<SchemaRef> {
    let mut fields: IndexMap<&String, (Field, usize)> = IndexMap::new();
    for field in schemas.iter().flat_map(|schema| schema.fields()) {
        let (known, seen) = fields
            .entry(field.name())
            .or_insert_with(|| (field.as_ref().clone(), 0));
        let (ours, theirs) = (
            types::stored_type(known.data_type()),
            types::stored_type(field.data_type()),
        );
        if ours == DataType::Null || (ours == theirs && known.data_type() != field.data_type()) {
            known.set_data_type(theirs);
        } else if ours != theirs && theirs != DataType::Null {
            return Err(Error::Data(format!(
                "column \"{}\" is {ours} in one split and {theirs} in another, so they cannot be \
                 merged",
                field.name()
            )));
        }
        known.set_nullable(known.is_nullable() || field.is_nullable());
        *seen += 1;
    }
    let fields = fields.into_values().map(|(field, seen)| {
        field
            .clone()
            .with_nullable(field.is_nullable() || seen < schemas.len())
    });
    let metadata = schemas
        .first()
        .map(|schema| schema.metadata().clone())
        .unwrap_or_default();
    Ok(Arc::new(Schema::new_with_metadata(
        fields.collect::<Vec<_>>(),
        metadata,
    )))
}
