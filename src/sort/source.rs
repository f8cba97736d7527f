//! The table behind a permutation, prepared for reading in any order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, make_array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Date64Type, Field, FieldRef};
use arrow::temporal_conversions::MILLISECONDS_IN_DAY;
use rayon::prelude::*;

use super::plan;
use crate::core::types;
use crate::model::{Binding, Identity, Roles, Slot, SortSpec, names};
use crate::series::cells::Cells;
use crate::series::column::{Chunking, Column};
use crate::series::{Coded, Series};
use crate::{Error, Job, Result, Table};

/// A column of a sorted table, in the order of the input.
pub struct SourceColumn {
    /// Its name and stored type.
    pub field: FieldRef,
    /// Its chunks: strings as they came, everything else in the stored type.
    pub chunks: Vec<ArrayRef>,
    /// Its values, where they are flat or make up a series.
    pub cells: Option<Column>,
    /// Each series' value, where the column is constant in a series.
    pub per_series: Option<Coded>,
}

impl SourceColumn {
    fn new(field: &Field, chunks: Vec<ArrayRef>, chunking: &Arc<Chunking>) -> Result<Self> {
        let stored = types::stored_field(field);
        let is_text = matches!(stored.data_type(), DataType::Utf8 | DataType::Binary);
        let chunks = if is_text {
            chunks
        } else {
            chunks
                .iter()
                .map(|chunk| store(chunk, stored.data_type()))
                .collect::<Result<_>>()?
        };
        let has_cells =
            types::is_sortable(stored.data_type()) || types::is_string_map(stored.data_type());
        let cells = has_cells
            .then(|| Column::new(stored.data_type(), chunks.iter(), chunking))
            .transpose()?;
        Ok(Self {
            field: stored,
            chunks,
            cells,
            per_series: None,
        })
    }

    /// A column that is not the table's: `values` has one for each series.
    pub fn of_series(name: &str, values: ArrayRef) -> Result<Self> {
        let numbers: Vec<u32> = (0..values.len() as u32).collect();
        Ok(Self {
            field: Arc::new(Field::new(name, values.data_type().clone(), false)),
            cells: Some(Column::single(&values)?),
            per_series: Some(Coded {
                codes: numbers.clone(),
                rows: numbers,
            }),
            chunks: vec![values],
        })
    }

    /// The values of a column of a flat type.
    pub fn flat(&self) -> &Column {
        self.cells
            .as_ref()
            .expect("binding admits only flat columns to a schema, and those have cells")
    }
}

/// Casts to the stored type, and refuses to change a value.
fn store(chunk: &ArrayRef, stored: &DataType) -> Result<ArrayRef> {
    if chunk.data_type() == stored {
        return Ok(Arc::clone(chunk));
    }

    let cast = cast_with_options(chunk, stored, &types::STRICT)?;
    if has_time_of_day(chunk) {
        return Err(Error::Data(
            "a date64 has a time of day, which dates cannot hold; cast it to a timestamp".into(),
        ));
    }
    Ok(cast)
}

fn has_time_of_day(array: &dyn Array) -> bool {
    match array.as_primitive_opt::<Date64Type>() {
        Some(dates) => dates
            .iter()
            .flatten()
            .any(|millis| millis % MILLISECONDS_IN_DAY != 0),
        None => array
            .to_data()
            .child_data()
            .iter()
            .any(|child| has_time_of_day(&make_array(child.clone()))),
    }
}

/// What a sort is for, which decides the columns that are handled once per series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Only the order is wanted.
    Order,
    /// The rows will be written, so every repetitive column gains.
    Rows,
    /// As `Rows`, and each key but the time is constant in a series, whatever that costs.
    RowsBySeriesKeys,
}

/// A table with its series found.
pub struct SortInput {
    pub table: Table,
    pub spec: SortSpec,
    pub binding: Binding,
    pub roles: Roles,
    pub chunking: Arc<Chunking>,
    pub series: Series,
    /// The columns that tell the series apart.
    pub series_columns: Vec<usize>,
    /// The table's columns, then `timeseries_id` if it is computed.
    pub columns: Vec<SourceColumn>,
}

impl SortInput {
    /// Call it inside [`Job::parallel`].
    pub fn new(table: &Table, spec: &SortSpec, purpose: Purpose, job: &Job) -> Result<Self> {
        let binding = spec.bind(&table.schema)?;
        let mut table = table.clone();
        table.batches.retain(|batch| batch.num_rows() > 0);
        let chunking = Chunking::of(&table)?;
        let mut columns = (table.schema.fields().par_iter().enumerate())
            .map(|(index, field)| {
                SourceColumn::new(field, table.chunks(index).cloned().collect(), &chunking)
                    .map_err(|error| error.context(format!("column \"{}\"", field.name())))
            })
            .collect::<Result<Vec<_>>>()?;

        let roles = Roles::of(&table.schema, binding.time_column, spec.tags.as_deref())?;
        let hashed = (binding.slots.contains(&Slot::ComputedId)).then(|| roles.hashed());
        let mut required = hashed.clone().unwrap_or_default();
        Identity::check_types(&table.schema, &required)?;
        let keys = binding.slots.iter().filter_map(|slot| match slot {
            Slot::Column(index) => Some(*index),
            _ => None,
        });
        let keys: Vec<usize> = keys.collect();
        let repetitive = (0..columns.len()).filter(|index| {
            let field = &columns[*index].field;
            let repeats = matches!(field.data_type(), DataType::Utf8 | DataType::Binary)
                || types::is_string_map(field.data_type())
                || field.name() == names::METRIC_TYPE;
            repeats && purpose != Purpose::Order && !keys.contains(index)
        });
        let mut candidates: Vec<usize> = (keys.iter().copied().chain(repetitive))
            .filter(|index| {
                let data_type = columns[*index].field.data_type();
                (types::is_label(data_type)
                    || types::is_binary(data_type)
                    || types::is_string_map(data_type))
                    && !required.contains(index)
                    && binding.time_column != Some(*index)
            })
            .collect();
        if purpose == Purpose::RowsBySeriesKeys {
            required.extend(candidates.extract_if(.., |index| keys.contains(index)));
        }
        let chosen = plan::series_columns(
            &required,
            &candidates,
            &keys,
            |index| columns[index].flat(),
            chunking.rows(),
        );
        let (series, coded) = Series::of_columns(
            &chosen
                .iter()
                .map(|&index| columns[index].flat())
                .collect::<Vec<_>>(),
            &chunking,
            job,
        )?;

        for (index, coded) in chosen.iter().copied().zip(coded) {
            let column = &mut columns[index];
            let is_exact = types::is_sortable(column.field.data_type())
                || Cells::has_plain_maps(&column.flat().chunks);
            column.per_series = is_exact.then_some(coded);
        }
        if let Some(hashed) = hashed {
            let identity = Identity::new(&table.schema, &hashed, |index| columns[index].flat());
            let ids = identity.ids(&series.first_rows, job)?;
            columns.push(SourceColumn::of_series(
                names::TIMESERIES_ID,
                Arc::new(Int64Array::from(ids)),
            )?);
        }
        Ok(Self {
            table,
            spec: spec.clone(),
            binding,
            roles,
            chunking,
            series,
            series_columns: chosen,
            columns,
        })
    }

    /// The position in [`SortInput::columns`] of each schema column that is not missing.
    pub fn slots(&self) -> impl Iterator<Item = Option<usize>> {
        self.binding.slots.iter().map(|slot| match slot {
            Slot::Column(index) => Some(*index),
            Slot::ComputedId => Some(self.table.schema.fields().len()),
            Slot::Missing => None,
        })
    }
}
