//! Casts that change no value, and fitting rows to a schema with them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, Int64Array, LargeListArray,
    LargeStringArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, SchemaRef};
use arrow::util::display::array_value_to_string;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::widen::{SchemaUnion, always_fits, widen};
use crate::core::time::{TimeUnit, time_text};
use crate::core::types::{STRICT, is_binary, is_float, is_string, stored_type, value_type};
use crate::series::expand::expand_dictionary;
use crate::{Error, Result, Table};

/// A float as a label: in the fewest digits, so that 200.0 is the same label as the integer 200.
pub fn float_text(number: f64) -> String {
    match number {
        f64::INFINITY => "+Inf".to_owned(),
        f64::NEG_INFINITY => "-Inf".to_owned(),
        _ => number.to_string(),
    }
}

/// A column's values as a label spells them.
pub fn as_text(array: &dyn Array) -> Result<LargeStringArray> {
    if !is_float(array.data_type()) {
        return Ok(cast(array, &DataType::LargeUtf8)?.as_string().clone());
    }
    let floats = cast(array, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>().iter();
    Ok(floats.map(|number| number.map(float_text)).collect())
}

/// `array` as the type `to`. It fails with [`Error::Data`] rather than change a value, and never
/// parses text. A naive time is UTC, and a struct gets nulls for the fields that it lacks.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (from, target) = (value_type(array.data_type()), value_type(to));
    let refuse = |value: String| Error::Data(format!("{target} cannot hold {value} exactly"));
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if let (DataType::Utf8, Some(codes)) = (to, array.as_dictionary_opt())
        && let Some(values) = codes.values().as_string_opt()
    {
        return expand_dictionary(codes, values);
    }
    if (is_string(from) && is_string(to)) || (is_binary(from) && is_binary(to)) {
        return Ok(cast_with_options(array, to, &STRICT)?);
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    let plain = cast(array, from)?;
    let exact = match (from, target) {
        (_, text) if is_string(text) && !from.is_nested() => Arc::new(as_text(&plain)?),
        _ if from.is_nested() && target.is_nested() => cast_nested(&plain, target)?,
        _ if is_string(from) || from.is_nested() || target.is_nested() || target.is_null() => {
            return Err(refuse(format!("values of type {from}")));
        }
        _ if always_fits(from, target) => cast(&plain, target)?,
        _ => {
            let (stored, changed) = cast_what_fits(&plain, target)?;
            // NumPy spells a missing integer as NaN, which the cast has made a null.
            let is_missing = |row| target.is_integer() && is_nan(&plain, row);
            if let Some(row) = changed.values().set_indices().find(|row| !is_missing(*row)) {
                return Err(refuse(array_value_to_string(&plain, row)?));
            }
            stored
        }
    };
    Ok(cast_with_options(&exact, to, &STRICT)?)
}

/// Flat values as the type `to`, and which of them that has changed.
pub fn cast_what_fits(array: &ArrayRef, to: &DataType) -> Result<(ArrayRef, BooleanArray)> {
    let array: ArrayRef = match (value_type(array.data_type()), to) {
        (text, _) if is_string(text) => Arc::new(as_text(array)?),
        // Arrow would take a naive time for the other zone's wall clock; to us it is UTC.
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            let ticks = cast(array, &DataType::Int64)?;
            cast(&ticks, &DataType::Timestamp(*unit, zone.clone()))?
        }
        (DataType::Date32 | DataType::Date64, DataType::Timestamp(unit, Some(_))) => {
            return cast_what_fits(&cast_exactly(array, &DataType::Timestamp(*unit, None))?, to);
        }
        (DataType::Timestamp(unit, Some(_)), _) => {
            cast_exactly(array, &DataType::Timestamp(*unit, None))?
        }
        (plain, _) => cast(array, plain)?,
    };
    let stored = cast(&array, to)?;
    let back: ArrayRef = match is_string(array.data_type()) {
        true => Arc::new(as_text(&stored)?),
        false => cast(&stored, array.data_type())?,
    };
    Ok((stored, distinct(&back, &array)?))
}

/// The type for a column that is stored as `current` and gets these `chunks`: `current` if it holds
/// them all, else a wider one. None if there is no such type.
pub fn type_holding<'a>(
    current: &DataType,
    chunks: impl Iterator<Item = &'a ArrayRef>,
) -> Option<DataType> {
    let mut holding = current.clone();
    for chunk in chunks.filter(|chunk| stored_type(chunk.data_type()) != *current) {
        let wider = stored_type(&widen(&holding, chunk.data_type())?);
        if wider != holding && cast_exactly(chunk, &holding).is_err() {
            holding = wider;
        }
    }
    Some(holding)
}

fn is_nan(array: &ArrayRef, row: usize) -> bool {
    array.data_type().is_floating()
        && cast(&array.slice(row, 1), &DataType::Float64)
            .is_ok_and(|one| one.as_primitive::<Float64Type>().value(0).is_nan())
}

fn cast_nested(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    if stored_type(array.data_type()) == *to {
        return Ok(cast_with_options(array, to, &STRICT)?);
    }
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (Struct(own), Struct(fields))
            if own.iter().all(|own| fields.find(own.name()).is_some()) =>
        {
            let columns = array.as_struct().columns();
            let columns = fit_columns(own, columns, array.len(), fields, &SharedNulls::default())?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                nulls,
                array.len(),
            )?)
        }
        (Map(..), Map(entries, is_sorted)) if let Struct(fields) = entries.data_type() => {
            let map = array.as_map();
            let pair = map.entries().columns().iter().zip(fields);
            let pair = pair.map(|(array, field)| cast_exactly(array, field.data_type()));
            let pair = StructArray::try_new(fields.clone(), pair.collect::<Result<_>>()?, None)?;
            let offsets = map.offsets().clone();
            Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pair,
                nulls,
                *is_sorted,
            )?)
        }
        (FixedSizeList(_, own), FixedSizeList(item, size)) if own == size => {
            let items = cast_exactly(array.as_fixed_size_list().values(), item.data_type())?;
            Arc::new(FixedSizeListArray::try_new(
                item.clone(),
                *size,
                items,
                nulls,
            )?)
        }
        (
            List(own) | LargeList(own) | ListView(own) | LargeListView(own) | FixedSizeList(own, _),
            List(item) | LargeList(item),
        ) => {
            let lists = cast(array, &LargeList(own.clone()))?;
            let lists = lists.as_list::<i64>();
            let items = cast_exactly(lists.values(), item.data_type())?;
            Arc::new(LargeListArray::try_new(
                item.clone(),
                lists.offsets().clone(),
                items,
                nulls,
            )?)
        }
        (from, _) => {
            return Err(Error::Data(format!(
                "{to} cannot hold values of type {from}"
            )));
        }
    })
}

/// Ticks of `from` as ticks of `to`. With `cut`, finer digits are dropped rather than refused.
pub fn change_unit(
    ticks: &Int64Array,
    from: TimeUnit,
    to: TimeUnit,
    cut: bool,
) -> Result<Int64Array> {
    if from == to {
        return Ok(ticks.clone());
    }
    // Neighbouring rows mostly share their time, and dividing is slow.
    let last = std::cell::Cell::new((0, 0));
    ticks.try_unary(|tick| {
        if last.get().0 != tick {
            let converted = to.convert(tick, from, cut).ok_or_else(|| {
                let time = time_text(from.to_nanos(tick));
                Error::Data(format!("the unit {} cannot hold {time} exactly", to.name()))
            })?;
            last.set((tick, converted));
        }
        Ok(last.get().1)
    })
}

/// Arrays of nulls by their type. Columns without a value share them, and so cost no memory.
#[derive(Default)]
pub struct SharedNulls(Mutex<HashMap<DataType, ArrayRef>>);

impl SharedNulls {
    fn get(&self, data_type: &DataType, rows: usize) -> ArrayRef {
        let mut arrays = self.0.lock();
        match arrays.get(data_type) {
            Some(all) if all.len() >= rows => all.slice(0, rows),
            _ => {
                let all = new_null_array(data_type, rows);
                arrays.insert(data_type.clone(), all.clone());
                all
            }
        }
    }

    /// As [`fit`], with these nulls.
    pub fn fit(&self, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (own, rows) = (batch.schema_ref().fields(), batch.num_rows());
        let columns = fit_columns(own, batch.columns(), rows, schema.fields(), self)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &options,
        )?)
    }
}

fn fit_columns(
    own: &Fields,
    arrays: &[ArrayRef],
    rows: usize,
    fields: &Fields,
    nulls: &SharedNulls,
) -> Result<Vec<ArrayRef>> {
    let present: HashMap<_, _> = own.iter().map(|field| field.name()).zip(arrays).collect();
    let column = |field: &Arc<Field>| match present.get(field.name()) {
        Some(array) => cast_exactly(array, field.data_type())
            .map_err(|error| error.context(format!("column \"{}\"", field.name()))),
        None => Ok(nulls.get(field.data_type(), rows)),
    };
    fields.iter().map(column).collect()
}

/// `batch` with the columns and types of `schema`. A column that it lacks is null, and one that
/// `schema` lacks is left out.
pub fn fit(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    match batch.schema_ref() == schema {
        true => Ok(batch.clone()),
        false => SharedNulls::default().fit(batch, schema),
    }
}

/// Batches as one table, under the union of their columns. `shape` may reorder or retype those.
pub fn unite(
    batches: Vec<RecordBatch>,
    shape: impl FnOnce(SchemaRef) -> SchemaRef,
) -> Result<Table> {
    let (mut union, nulls) = (SchemaUnion::default(), SharedNulls::default());
    for batch in &batches {
        union.add(batch.schema_ref().fields())?;
    }
    let schema = shape(union.schema());
    let fitted = (batches.into_iter()).map(|batch| nulls.fit(&batch, &schema));
    Ok(Table::new(schema.clone(), fitted.collect::<Result<_>>()?))
}
