//! The units of a batch's times. Text is parsed to nanoseconds, which many engines refuse or cut.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit as ArrowUnit};

use crate::core::time::TimeUnit;
use crate::model::{change_unit, time};
use crate::{Error, Result};

/// Whether a column holds timestamps in nanoseconds.
pub(crate) fn is_in_nanos(field: &Field) -> bool {
    matches!(
        field.data_type(),
        DataType::Timestamp(ArrowUnit::Nanosecond, _)
    )
}

/// The batch with all its timestamps cut to `resolution`. Without one, each column of nanoseconds
/// gets the coarsest unit that loses nothing.
pub(crate) fn with_units(batch: RecordBatch, resolution: Option<TimeUnit>) -> Result<RecordBatch> {
    let (mut fields, mut arrays) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
    for (field, array) in fields.iter_mut().zip(&mut arrays) {
        let DataType::Timestamp(own, zone) = field.data_type().clone() else {
            continue;
        };
        let unit = match resolution {
            Some(unit) => unit,
            None if is_in_nanos(field) => time::coarsest_unit(array)?,
            None => continue,
        };
        if unit != own.into() {
            let ticks =
                change_unit(&time::ticks(array)?, own.into(), unit, true).map_err(|error| {
                    Error::Source(format!("{error}; give a coarser time_resolution="))
                })?;
            *array = cast(&ticks, &DataType::Timestamp(unit.into(), zone))?;
            *field = Arc::new(Field::clone(field).with_data_type(array.data_type().clone()));
        }
    }
    match fields[..] == batch.schema().fields()[..] {
        true => Ok(batch),
        false => Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?),
    }
}
