//! Every column but the fixed ones is stored as text, as Quickwit's own are.
//!
//! Its merges fail on a column that has different types in two splits, and its streaming merge on
//! times, decimals and several other types. A writer cannot know what other splits hold, so only
//! one type for all is safe.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeStringArray};
use arrow::compute::{cast, kernels::cmp::eq, nullif};
use arrow::datatypes::{DataType, Field, Schema};

use super::conform::{assemble, fixed_columns};
use super::refuse;
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::model::{Roles, SortSpec, as_text, change_unit, is_sketch, names, time};
use crate::split::{Encoding, WriteOptions};
use crate::{Error, Result, Table};

/// The column in which OTLP points say when they began.
const START_TIMESTAMP: &str = "start_timestamp";

/// Whether a column of this name has a type of its own.
pub(super) fn is_fixed(name: &str, is_sketch: bool) -> bool {
    let computed = [
        names::METRIC_TYPE,
        names::TIMESTAMP_SECS,
        names::TIMESERIES_ID,
        names::SORTED_SERIES,
    ];
    computed.contains(&name) || fixed_columns(is_sketch).iter().any(|own| own.0 == name)
}

/// Text is declared as a dictionary, into which pyarrow cannot read deltas.
pub(super) fn check_encodings(table: &Schema, options: &WriteOptions) -> Result<()> {
    for (name, encoding) in &options.encodings {
        if matches!(encoding, Encoding::Delta | Encoding::DeltaLength)
            && !is_fixed(name, is_sketch(table))
        {
            return Err(Error::Argument(format!(
                "the Quickwit layout declares column \"{name}\" as a dictionary, which pyarrow \
                 cannot read from deltas; give it the encoding \"plain\" or \"dictionary\""
            )));
        }
    }
    Ok(())
}

/// Makes text of the other columns of a conformed table. One that was no tag does not become one.
pub(super) fn with_text(
    table: Table,
    mut spec: SortSpec,
    options: &WriteOptions,
) -> Result<(Table, SortSpec)> {
    let (schema, sketches) = (&table.schema, is_sketch(&table.schema));
    let stays =
        |field: &Field| types::is_string(field.data_type()) || is_fixed(field.name(), sketches);
    if schema.fields().iter().all(|field| stays(field)) {
        return Ok((table, spec));
    }
    let time = schema.index_of(names::TIMESTAMP_SECS).ok();
    let tags = Roles::of(schema, time, spec.tags.as_deref())?.tags();
    let has_start_secs = schema.index_of(names::START_TIMESTAMP_SECS).is_ok();
    let convert = |(position, field): (usize, &Arc<Field>)| {
        let chunks = table.chunks(position).cloned();
        if stays(field) {
            return Ok((Field::clone(field), chunks.collect()));
        }
        let is_start = field.name() == names::START_TIMESTAMP_SECS
            || (field.name() == START_TIMESTAMP && !has_start_secs);
        let (name, unit) = match types::value_type(field.data_type()) {
            DataType::Timestamp(..) if is_start => (
                names::START_TIMESTAMP_SECS,
                time::unit_of(field, None, None),
            ),
            _ => (field.name().as_str(), None),
        };
        let chunks = chunks.map(|chunk| match unit {
            Some(unit) => text(&start_secs(&chunk, unit, options)?, name),
            None => text(&chunk, name),
        });
        let field = Field::new(name, DataType::LargeUtf8, true);
        Ok((field, chunks.collect::<Result<_>>()?))
    };
    let columns = schema.fields().iter().enumerate().map(convert);
    let converted = assemble(&columns.collect::<Result<Vec<_>>>()?, &table)?;
    if Roles::of(&converted.schema, time, spec.tags.as_deref())?.tags() != tags {
        let name = |position: usize| schema.field(position).name().clone();
        spec.tags = Some(tags.into_iter().map(name).collect());
    }
    Ok((converted, spec))
}

/// Start times as Quickwit keeps them: in seconds, and left out where they are zero.
fn start_secs(chunk: &ArrayRef, unit: TimeUnit, options: &WriteOptions) -> Result<ArrayRef> {
    let ticks = time::ticks(chunk)?;
    let secs = change_unit(&ticks, unit, TimeUnit::Second, options.truncate_times);
    let secs = secs.or_else(|error| {
        refuse(format!(
            "stores start times in whole seconds, and {error}; round them, or pass the option \
             truncate_times=True"
        ))
    })?;
    Ok(nullif(&secs, &eq(&ticks, &Int64Array::new_scalar(0))?)?)
}

/// Bytes become hexadecimal digits, and times ISO 8601.
fn text(chunk: &ArrayRef, name: &str) -> Result<ArrayRef> {
    let plain = cast(chunk, types::value_type(chunk.data_type()))?;
    let is_bytes = types::is_binary(plain.data_type())
        || matches!(plain.data_type(), DataType::FixedSizeBinary(_));
    let text = if is_bytes {
        let bytes = cast(&plain, &DataType::LargeBinary)?;
        let digits = bytes.as_binary::<i64>().iter().map(|b| b.map(hex::encode));
        Ok(digits.collect::<LargeStringArray>())
    } else {
        as_text(&plain)
    };
    match text {
        Ok(text) if text.null_count() == plain.logical_null_count() => Ok(Arc::new(text)),
        _ => refuse(format!(
            "stores column \"{name}\" as text, and one of its values of type {} has none; cast or \
             drop it",
            plain.data_type()
        )),
    }
}
