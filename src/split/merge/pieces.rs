//! Cutting sorted inputs into pieces, each of which sorts wholly before the next.
//!
//! Rows that sort before every input's last loaded row can have no later rival. They are cut off in
//! bulk, by binary search, and put in order by the sorter, which is at its fastest on such runs.

use std::cmp::{Ordering, Reverse};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::omit::MergeInput;
use crate::core::types;
use crate::model::{RowOrigins, SchemaUnion, SharedNulls, Slot, SortSpec, with_types};
use crate::series::column::Column;
use crate::sort::Duplicates;
use crate::split::decoded_bytes;
use crate::split::origins::OriginReader;
use crate::split::read::{ParquetFile, Query, ReadOptions, Scan, Strings};
use crate::{Error, Job, MemoryCount, Result, Table};

/// However short the pieces are, a batch is worth its overhead only with this many rows.
const MIN_BATCH_ROWS: usize = 256;
const MAX_BATCH_ROWS: usize = 1 << 16;
/// Where rows are left out more often than this, a copy of the rest is cheaper than its slices.
const MIN_STRETCH_ROWS: usize = 1 << 12;

/// A piece ends once it has this many rows, or takes this much memory.
#[derive(Clone, Copy)]
pub(super) struct PieceSize {
    pub rows: usize,
    pub bytes: usize,
}

impl PieceSize {
    /// How many rows of `file` to load at once, so that a batch of each of `inputs` files is half a
    /// piece at most.
    fn batch_rows(self, file: &ParquetFile, inputs: usize) -> usize {
        let row_bytes = (file.parquet().row_groups().iter())
            .map(|group| decoded_bytes(group, |_| true) / group.num_rows().max(1).cast_unsigned());
        let fitting = self.bytes / 2 / inputs / row_bytes.max().unwrap_or(0).max(1) as usize;
        let rows = (self.rows / 2 / inputs).clamp(MIN_BATCH_ROWS, MAX_BATCH_ROWS);
        rows.min(fitting.max(1))
    }
}

/// A row's sort columns, as values that order as the schema does.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum KeyPart {
    Ascending(Vec<u8>),
    Descending(Reverse<Vec<u8>>),
    Null,
}

/// A batch, and its sort columns with their directions.
struct LoadedBatch {
    batch: RecordBatch,
    keys: Vec<(Column, bool)>,
    /// The memory that a row takes, on average.
    row_bytes: usize,
    /// Rows before this one have been handed on.
    taken: usize,
}

impl LoadedBatch {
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
    /// Which of the rows that are yet to be loaded count, if not all do.
    kept: Option<BooleanBuffer>,
    /// The rows that count of the last batch that was read, as far as they are not loaded yet.
    stretches: VecDeque<RecordBatch>,
    origins: OriginReader,
    /// Whether pieces need their rows' origins.
    reads_origins: bool,
    /// The origins of the rows that are loaded and in no piece yet, as runs of the reader's codes.
    origin_runs: VecDeque<(u32, u32)>,
    batch_rows: usize,
    loaded: VecDeque<LoadedBatch>,
    /// The dictionaries of the last batch, as a batch without rows. Later batches share them.
    dictionaries: Option<RecordBatch>,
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

    /// Hands on the leading rows whose key passes, and adds them to `size`.
    fn take(
        &mut self,
        passes: impl Fn(Vec<KeyPart>) -> bool,
        taken: &mut Vec<RecordBatch>,
        size: &mut PieceSize,
    ) {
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
            let rows = low - loaded.taken;
            taken.extend((rows > 0).then(|| loaded.batch.slice(loaded.taken, rows)));
            size.rows += rows;
            size.bytes += rows * loaded.row_bytes;
            loaded.taken = low;
            if low < loaded.batch.num_rows() {
                break;
            }
            self.loaded.pop_front();
        }
    }

    /// The next batch of rows that count.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.stretches.is_empty()
            && let Some(batch) = self.scan.as_mut().and_then(Iterator::next).transpose()?
        {
            let (rows, mut start) = (batch.num_rows(), 0);
            let note = |code, length| {
                let count = |kept: &BooleanBuffer| kept.slice(start, length).count_set_bits();
                let rows = self.kept.as_ref().map_or(length, count);
                (self.origin_runs).extend((rows > 0).then_some((code, rows as u32)));
                start += length;
            };
            if self.reads_origins {
                self.origins.read_runs(&batch, note)?;
            }
            let Some(kept) = &mut self.kept else {
                return Ok(Some(batch));
            };
            let own = kept.slice(0, rows);
            *kept = kept.slice(rows, kept.len() - rows);
            // Whole series mostly go together, and the few stretches between them need no copy.
            if own.set_slices().nth(1 + rows / MIN_STRETCH_ROWS).is_none() {
                let stretch = |(start, end)| batch.slice(start, end - start);
                self.stretches.extend(own.set_slices().map(stretch));
            } else {
                (self.stretches).push_back(filter_record_batch(&batch, &own.into())?);
            }
        }
        Ok(self.stretches.pop_front())
    }

    /// Moves the origins of the next `rows` rows to those of a piece.
    fn take_origins(&mut self, mut rows: usize, piece: &mut RowOrigins) {
        let mut codes = vec![None; self.origins.origins.len()];
        while rows > 0
            && let Some((own, left)) = self.origin_runs.front_mut()
        {
            let (own, taken) = (*own as usize, rows.min(*left as usize));
            let code = *codes[own].get_or_insert_with(|| piece.code(&self.origins.origins[own]));
            piece.push(code, taken);
            (*left, rows) = (*left - taken as u32, rows - taken);
            if *left == 0 {
                self.origin_runs.pop_front();
            }
        }
    }

    /// Loads one more batch, or finds that there is none.
    fn load(&mut self, columns: &MergedColumns) -> Result<()> {
        let Some(batch) = self.next_batch()? else {
            self.scan = None;
            return Ok(());
        };
        let (batch, own) = columns.fit(&batch)?;
        let dictionaries = own.slice(0, 0);
        let mut memory = MemoryCount::default();
        let shared_bytes = memory.add(self.dictionaries.as_ref().unwrap_or(&dictionaries));
        memory.add(&own);
        self.dictionaries = Some(dictionaries);
        let keys = (columns.keys.iter())
            .map(|&(index, descending)| Ok((Column::single(batch.column(index))?, descending)));
        self.loaded.push_back(LoadedBatch {
            keys: keys.collect::<Result<_>>()?,
            row_bytes: (memory.sorting_bytes() - shared_bytes).div_ceil(batch.num_rows()),
            batch,
            taken: 0,
        });
        Ok(())
    }
}

/// The columns of every piece.
struct MergedColumns {
    schema: SchemaRef,
    /// The positions of the sort columns, and whether they descend.
    keys: Vec<(usize, bool)>,
    nulls: SharedNulls,
}

impl MergedColumns {
    /// The batch under the schema, and those of its columns that take memory of their own.
    fn fit(&self, batch: &RecordBatch) -> Result<(RecordBatch, RecordBatch)> {
        let has_values = |column: &ArrayRef| column.logical_null_count() < column.len();
        let mut valued: Vec<_> = (0..batch.num_columns()).collect();
        valued.retain(|position| has_values(batch.column(*position)));
        let batch = self.nulls.fit(&batch.project(&valued)?, &self.schema)?;
        let mut own: Vec<_> = (0..batch.num_columns()).collect();
        own.retain(|position| has_values(batch.column(*position)));
        Ok((batch.clone(), batch.project(&own)?))
    }
}

/// The inputs' rows as tables, each of which sorts wholly before the next.
pub(super) struct Pieces {
    inputs: Vec<Input>,
    columns: MergedColumns,
    size: PieceSize,
    /// Duplicates can be seen only where the rows with equal keys are all in one piece.
    may_cut_ties: bool,
}

impl Pieces {
    pub fn open(
        given: &[MergeInput],
        widened: &[FieldRef],
        (spec, duplicates): (&SortSpec, Duplicates),
        size: PieceSize,
        job: &Job,
    ) -> Result<Self> {
        let files: Vec<_> = given.iter().map(|input| input.file.clone()).collect();
        let batch_rows = |file| size.batch_rows(file, files.len());
        let scans = given.iter().map(|input| {
            let file = &input.file;
            let is_derived = |name: &String| {
                file.split().and_then(|split| split.layout.derived_column()) == Some(name.as_str())
            };
            let columns = file
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .filter(|name| !is_derived(name) && !input.omitted_columns.contains(name))
                .collect();
            let options = ReadOptions {
                columns: Some(columns),
                strings: Strings::Stored,
                batch_rows: Some(batch_rows(file)),
                ..ReadOptions::default()
            };
            file.scan(&Query::default(), &options, job)
        });
        let scans = scans.collect::<Result<Vec<_>>>()?;
        let schemas: Vec<_> = scans.iter().map(Scan::schema).collect();
        let schema = with_usual_encodings(&union(&schemas, widened)?, &schemas, &files);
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
        let inputs = scans.into_iter().zip(given).map(|(scan, input)| {
            Ok(Input {
                scan: Some(scan),
                kept: input.kept.clone(),
                origins: input.origins()?,
                reads_origins: true,
                origin_runs: VecDeque::new(),
                stretches: VecDeque::new(),
                batch_rows: batch_rows(&input.file),
                loaded: VecDeque::new(),
                dictionaries: None,
            })
        });
        Ok(Self {
            inputs: inputs.collect::<Result<_>>()?,
            columns: MergedColumns {
                keys: keys.collect(),
                schema,
                nulls: SharedNulls::default(),
            },
            size,
            may_cut_ties: duplicates == Duplicates::Keep,
        })
    }

    /// Makes the pieces come without origins. Call it before the first.
    pub fn skip_origins(&mut self) {
        (self.inputs.iter_mut()).for_each(|input| input.reads_origins = false);
    }

    /// The next piece, which has no batches after the last. Call it inside [`Job::parallel`].
    pub fn next(&mut self) -> Result<(Table, Option<RowOrigins>)> {
        let mut taken = vec![Vec::new(); self.inputs.len()];
        let mut size = PieceSize { rows: 0, bytes: 0 };
        while size.rows == 0 || (size.rows < self.size.rows && size.bytes < self.size.bytes) {
            let inputs = self.inputs.par_iter_mut().with_max_len(1);
            inputs.try_for_each(|input| {
                while input.scan.is_some() && input.rows() <= input.batch_rows / 2 {
                    input.load(&self.columns)?;
                }
                Ok::<_, Error>(())
            })?;
            let frontier = (self.inputs.iter().enumerate())
                .filter_map(|(number, input)| Some((input.frontier()?, number)))
                .min();
            let rows_before = size.rows;
            for (number, (input, taken)) in self.inputs.iter_mut().zip(&mut taken).enumerate() {
                let passes = |key: Vec<KeyPart>| match &frontier {
                    None => true,
                    Some((frontier, owner)) => match key.cmp(frontier) {
                        Ordering::Equal => self.may_cut_ties && number <= *owner,
                        order => order.is_lt(),
                    },
                };
                input.take(passes, taken, &mut size);
            }
            let Some((_, owner)) = frontier else { break };
            if size.rows == rows_before {
                // All of its loaded rows tie, so it has to read on to where they end.
                self.inputs[owner].load(&self.columns)?;
            }
        }
        let mut origins = RowOrigins::default();
        for (input, taken) in self.inputs.iter_mut().zip(&taken) {
            let rows = taken.iter().map(RecordBatch::num_rows).sum();
            input.take_origins(rows, &mut origins);
        }
        let piece = Table::new(Arc::clone(&self.columns.schema), taken.concat());
        let has_origins = self.inputs.iter().all(|input| input.reads_origins);
        Ok((piece, has_origins.then_some(origins)))
    }
}

/// Makes each text column a dictionary if it is one in most rows of the inputs, and plain otherwise.
/// So one small input neither expands the long, repeated texts of the others, nor has their distinct
/// ones hashed.
fn with_usual_encodings(union: &Schema, schemas: &[SchemaRef], files: &[ParquetFile]) -> SchemaRef {
    let mut rows_by_type: HashMap<&String, IndexMap<&DataType, u64>> = HashMap::new();
    for (schema, file) in schemas.iter().zip(files) {
        for field in (schema.fields().iter()).filter(|field| types::is_string(field.data_type())) {
            let rows = rows_by_type.entry(field.name()).or_default();
            *rows.entry(field.data_type()).or_default() += file.num_rows();
        }
    }
    let fields = union.fields().iter().map(|field| {
        let usual = (rows_by_type.get(field.name()).into_iter().flatten())
            .max_by_key(|(_, rows)| **rows)
            .map_or(field.data_type(), |(data_type, _)| data_type);
        Field::clone(field).with_data_type(usual.clone())
    });
    let fields: Vec<_> = fields.collect();
    Arc::new(Schema::new_with_metadata(fields, union.metadata().clone()))
}

/// Every column, with the first input's metadata. Those among `widened` take their type from there.
fn union(schemas: &[SchemaRef], widened: &[FieldRef]) -> Result<Schema> {
    let mut union = SchemaUnion::default();
    for schema in schemas {
        union.add(with_types(schema, widened).fields())?;
    }
    let metadata = schemas.first().map(|schema| schema.metadata().clone());
    Ok(Schema::clone(&union.schema()).with_metadata(metadata.unwrap_or_default()))
}
