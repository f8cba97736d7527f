//! The columns of a Quickwit split: their order, their declared types, and `sorted_series`.

use std::sync::Arc;

use arrow::array::LargeBinaryBuilder;
use arrow::datatypes::{DataType, Field};

use crate::model::names;
use crate::series::NULL;
use crate::series::column::Number;
use crate::sort::{Sorted, SourceColumn};
use crate::split::FileColumn;
use crate::{Error, Result};

/// The sort columns, `sorted_series`, then the rest by the bytes of their names.
pub(super) fn columns(like: &Sorted) -> Vec<FileColumn> {
    let keys: Vec<usize> = like.slots()[..like.spec().schema.sort_columns().len()]
        .iter()
        .flatten()
        .copied()
        .collect();
    let mut rest: Vec<usize> = (0..like.columns().len())
        .filter(|position| !keys.contains(position))
        .collect();
    rest.sort_by_key(|&position| like.columns()[position].field.name());
    let declare = |position: usize| {
        let field = &like.columns()[position].field;
        let field = match field.data_type() {
            DataType::Utf8 => Field::new_dictionary(
                field.name(),
                DataType::Int32,
                DataType::Utf8,
                field.name() != names::METRIC_NAME,
            ),
            _ => field.as_ref().clone(),
        };
        (Arc::new(field), Some(position))
    };
    let sorted_series = (
        Arc::new(Field::new(names::SORTED_SERIES, DataType::Binary, false)),
        None,
    );
    keys.iter()
        .copied()
        .map(declare)
        .chain([sorted_series])
        .chain(rest.into_iter().map(declare))
        .collect()
}

/// A key whose bytes order as the sort columns do, computed once per series.
///
/// ```text
/// each tag that is not null:  its place in the schema, its text as storekey escapes and ends it
///                             (complemented if it descends)
/// then:                       the place of timeseries_id, and the id, big-endian with its top bit
///                             flipped
/// ```
pub(super) fn sorted_series(rows: &Sorted) -> Result<SourceColumn> {
    let schema = rows.spec().schema.sort_columns();
    let keys = (0_u8..)
        .zip(schema.iter().zip(rows.slots()))
        .take(schema.len() - 1)
        .filter_map(|(place, (key, slot))| {
            let column = &rows.columns()[slot?];
            Some(
                column
                    .per_series
                    .as_ref()
                    .map(|coded| (place, key, column.flat(), coded)),
            )
        });
    let keys: Vec<_> = keys.collect::<Option<_>>().ok_or_else(|| {
        Error::Internal("the rows were not prepared for the Quickwit layout".into())
    })?;
    let mut used = vec![false; rows.num_series()];
    rows.runs()
        .iter()
        .for_each(|run| used[run.series as usize] = true);
    let (mut built, mut bytes) = (LargeBinaryBuilder::with_capacity(used.len(), 0), Vec::new());
    for (series, used) in used.into_iter().enumerate() {
        bytes.clear();
        for &(place, key, cells, coded) in keys.iter().filter(|_| used) {
            let code = coded.codes[series];
            let Some(value) = (code != NULL)
                .then(|| cells.get(coded.rows[code as usize]))
                .flatten()
            else {
                continue;
            };
            bytes.push(place);
            let start = bytes.len();
            if key.name == names::TIMESERIES_ID {
                bytes.extend(
                    Number::Signed(8)
                        .key(Number::Signed(8).bits(value))
                        .to_be_bytes(),
                );
            } else {
                storekey::Writer::new(&mut bytes)
                    .write_slice(value)
                    .map_err(|error| Error::Internal(error.to_string()))?;
                bytes[start..]
                    .iter_mut()
                    .filter(|_| key.descending)
                    .for_each(|byte| *byte = !*byte);
            }
        }
        built.append_value(&bytes);
    }
    SourceColumn::of_series(names::SORTED_SERIES, Arc::new(built.finish()))
}
