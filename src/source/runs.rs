//! Columns whose values come once for each series, rather than for each row.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RunArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int32Type};

use crate::Result;
use crate::core::types::is_string;

/// Each of `values` in the rows up to its one of `ends`. Text is not written out for each row.
pub(crate) fn repeated(values: &ArrayRef, ends: &Int32Array) -> Result<ArrayRef> {
    let runs: ArrayRef = Arc::new(RunArray::try_new(ends, values)?);
    match is_string(values.data_type()) {
        true => Ok(runs),
        false => written_out(&runs),
    }
}

/// A column that [`repeated`] made, with a value in each row; any other as it is.
pub(crate) fn written_out(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(runs) = array.as_run_opt::<Int32Type>() else {
        return Ok(Arc::clone(array));
    };
    let (mut of_row, first) = (
        Vec::with_capacity(runs.len()),
        runs.get_start_physical_index(),
    );
    for (run, end) in (first as u32..).zip(runs.run_ends().sliced_values()) {
        of_row.extend(repeat_n(run, end as usize - of_row.len()));
    }
    Ok(take(runs.values(), &UInt32Array::from(of_row), None)?)
}

/// The field of a column once it is [`written_out`].
pub(crate) fn written_field(field: &Field) -> Field {
    match field.data_type() {
        DataType::RunEndEncoded(ends, values) if *ends.data_type() == DataType::Int32 => {
            field.clone().with_data_type(values.data_type().clone())
        }
        _ => field.clone(),
    }
}
