//! Gathering sorted rows into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, LargeBinaryArray,
    RecordBatch, RecordBatchOptions, make_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast_with_options, interleave};
use arrow::datatypes::{DataType, Field, Schema};
use rayon::prelude::*;

use super::Sorted;
use crate::core::types::{self, STRICT};
use crate::series::{Coded, NULL};
use crate::{Job, Result, Table};

const BATCH_ROWS: usize = 1 << 17;

/// A dictionary column: the distinct values, and a code for each series or else each input row.
struct Dictionary {
    values: ArrayRef,
    of_rows: Option<Coded>,
}

/// Arrow's own kernel copies booleans as it does any type, at some 25 ns each.
fn interleave_booleans(chunks: &[&dyn Array], places: &[(usize, usize)]) -> BooleanArray {
    let chunks: Vec<_> = chunks.iter().map(|chunk| chunk.as_boolean()).collect();
    let bits = |bit: fn(&BooleanArray, usize) -> bool| {
        BooleanBuffer::collect_bool(places.len(), |at| bit(chunks[places[at].0], places[at].1))
    };
    let has_nulls = chunks.iter().any(|chunk| chunk.null_count() > 0);
    let nulls = has_nulls.then(|| bits(BooleanArray::is_valid).into());
    BooleanArray::new(bits(BooleanArray::value), nulls)
}

impl Sorted {
    /// These rows of one of [`Sorted::columns`], in the type of its chunks.
    pub fn take(&self, column: usize) -> Result<ArrayRef> {
        self.take_from(column, self.columns()[column].chunks.iter())
    }

    fn take_from<'a>(
        &self,
        column: usize,
        chunks: impl Iterator<Item = &'a ArrayRef>,
    ) -> Result<ArrayRef> {
        let mut places = Vec::with_capacity(self.num_rows());
        if self.columns()[column].per_series.is_some() {
            let chunking = &self.columns()[column].flat().chunking;
            for run in self.runs() {
                let row = self.row_in(column, self.source.series.first_rows[run.series as usize]);
                places.resize(run.end as usize, chunking.locate(row));
            }
        } else {
            places.extend(
                self.order()
                    .iter()
                    .map(|&row| self.source.chunking.locate(row)),
            );
        }
        let chunks: Vec<&dyn Array> = chunks.map(AsRef::as_ref).collect();
        match chunks.first().map(|chunk| chunk.data_type()) {
            Some(DataType::Boolean) => Ok(Arc::new(interleave_booleans(&chunks, &places))),
            _ => Ok(interleave(&chunks, &places)?),
        }
    }

    /// The rows as a table, in the input's types. A dictionary that all chunks share is kept.
    /// Other dictionaries and runs of strings get a new one; the rest become plain.
    pub fn to_table(&self, job: &Job) -> Result<Table> {
        job.parallel(|| {
            let (input, indexes) = (&self.source.table, 0..self.columns().len());
            let dictionaries = indexes
                .clone()
                .into_par_iter()
                .map(|column| self.dictionary(column, job))
                .collect::<Result<Vec<_>>>()?;
            let fields = indexes.map(|column| {
                let stored = &self.columns()[column].field;
                let Some(field) = input.schema.fields().get(column) else {
                    return stored.as_ref().clone();
                };
                match (&dictionaries[column], field.data_type()) {
                    (None, DataType::Dictionary(..)) if self.has_one_dictionary(column) => {
                        field.as_ref().clone()
                    }
                    (Some(dictionary), given) => {
                        let keys = match given {
                            DataType::Dictionary(keys, _)
                                if (dictionary.values.len() as u64)
                                    < 1 << (8 * keys.primitive_width().unwrap_or(4) - 1) =>
                            {
                                keys.clone()
                            }
                            _ => Box::new(DataType::Int32),
                        };
                        let encoded = DataType::Dictionary(
                            keys,
                            Box::new(dictionary.values.data_type().clone()),
                        );
                        Field::new(field.name(), encoded, field.is_nullable())
                            .with_metadata(field.metadata().clone())
                    }
                    (None, given) if types::value_type(given) != given || given.is_nested() => {
                        stored.as_ref().clone()
                    }
                    _ => field.as_ref().clone(),
                }
            });
            let schema = Arc::new(Schema::new_with_metadata(
                fields.collect::<Vec<_>>(),
                input.schema.metadata().clone(),
            ));
            let starts: Vec<usize> = (0..self.num_rows()).step_by(BATCH_ROWS).collect();
            let batches = starts.into_par_iter().map(|start| {
                job.check()?;
                self.slice(start..self.num_rows().min(start + BATCH_ROWS))
                    .batches(&schema, &dictionaries)
            });
            Ok(Table::new(
                Arc::clone(&schema),
                batches.collect::<Result<Vec<_>>>()?.concat(),
            ))
        })
    }

    /// One batch, or more where its strings would pass Arrow's 2 GiB.
    fn batches(
        &self,
        schema: &Arc<Schema>,
        dictionaries: &[Option<Dictionary>],
    ) -> Result<Vec<RecordBatch>> {
        let rows = self.num_rows();
        let too_long = self.columns().iter().enumerate().any(|(index, column)| {
            let bytes = |chunks: &[ArrayRef]| {
                chunks
                    .iter()
                    .map(|chunk| chunk.get_buffer_memory_size())
                    .sum::<usize>()
            };
            let gathered = || {
                self.order()
                    .iter()
                    .map(|&row| column.flat().get(row).map_or(0, <[u8]>::len))
                    .sum::<usize>()
            };
            matches!(
                schema.field(index).data_type(),
                DataType::Utf8 | DataType::Binary
            ) && bytes(&column.chunks) > i32::MAX as usize
                && gathered() > i32::MAX as usize
        });
        if too_long && rows > 1 {
            let halves = [0..rows / 2, rows / 2..rows]
                .map(|half| self.slice(half).batches(schema, dictionaries));
            return Ok(halves.into_iter().collect::<Result<Vec<_>>>()?.concat());
        }
        let columns = schema
            .fields()
            .par_iter()
            .enumerate()
            .map(|(column, field)| match &dictionaries[column] {
                Some(dictionary) => self.take_keys(column, dictionary, field.data_type()),
                None if matches!(field.data_type(), DataType::Dictionary(..)) => {
                    let chunks = || {
                        self.source
                            .table
                            .chunks(column)
                            .map(|chunk| chunk.as_any_dictionary())
                    };
                    let keys: Vec<ArrayRef> = chunks()
                        .map(|chunk| make_array(chunk.keys().to_data()))
                        .collect();
                    let values = chunks()
                        .take(1)
                        .map(|chunk| chunk.values().to_data())
                        .collect();
                    let keys = self
                        .take_from(column, keys.iter())?
                        .to_data()
                        .into_builder();
                    Ok(make_array(
                        keys.data_type(field.data_type().clone())
                            .child_data(values)
                            .build()?,
                    ))
                }
                None if self.source.table.schema.fields().get(column) == Some(field) => {
                    self.take_from(column, self.source.table.chunks(column))
                }
                None => self.take(column),
            });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(vec![RecordBatch::try_new_with_options(
            Arc::clone(schema),
            columns.collect::<Result<_>>()?,
            &options,
        )?])
    }

    /// A column whose chunks share one dictionary keeps it, as a categorical's order lies in it.
    fn has_one_dictionary(&self, column: usize) -> bool {
        let chunks = self
            .source
            .table
            .chunks(column)
            .map(|chunk| Some(chunk.as_any_dictionary_opt()?.values().to_data()));
        chunks.collect::<Option<Vec<_>>>().is_some_and(|all| {
            all.windows(2)
                .all(|pair| pair[0].ptr_eq(&pair[1]) || pair[0] == pair[1])
        })
    }

    fn dictionary(&self, index: usize, job: &Job) -> Result<Option<Dictionary>> {
        let Some(given) = self
            .source
            .table
            .schema
            .fields()
            .get(index)
            .map(|field| field.data_type())
        else {
            return Ok(None);
        };
        let plain = types::value_type(given);
        if plain == given
            || self.has_one_dictionary(index)
            || !(types::is_string(plain) || types::is_binary(plain))
        {
            return Ok(None);
        }
        let column = &self.columns()[index];
        let of_rows = match column.per_series {
            Some(_) => None,
            None => Some(Coded::of_rows(column.flat(), job)?),
        };
        let rows = of_rows
            .iter()
            .chain(&column.per_series)
            .flat_map(|coded| &coded.rows);
        let values: LargeBinaryArray = rows
            .map(|&row| column.flat().get(row))
            .collect::<Vec<_>>()
            .into();
        Ok(Some(Dictionary {
            values: cast_with_options(&values, plain, &STRICT)?,
            of_rows,
        }))
    }

    fn take_keys(
        &self,
        column: usize,
        dictionary: &Dictionary,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let mut codes = Vec::with_capacity(self.num_rows());
        match (&dictionary.of_rows, &self.columns()[column].per_series) {
            (Some(coded), _) => codes.extend(
                self.order()
                    .iter()
                    .map(|&row| coded.codes[row as usize] as i32),
            ),
            (None, coded) => self.runs().iter().for_each(|run| {
                codes.resize(
                    run.end as usize,
                    coded
                        .as_ref()
                        .map_or(NULL, |coded| coded.codes[run.series as usize])
                        as i32,
                );
            }),
        }
        let nulls = codes
            .contains(&(NULL as i32))
            .then(|| codes.iter().map(|&code| code != NULL as i32).collect());
        codes.iter_mut().for_each(|code| *code = (*code).max(0));
        let array = DictionaryArray::try_new(
            Int32Array::new(codes.into(), nulls),
            Arc::clone(&dictionary.values),
        )?;
        Ok(cast_with_options(&array, data_type, &STRICT)?)
    }
}
