//! Turning the keys of attribute maps into columns.
//!
//! Rows repeat their maps, so all work is done once per distinct map of a batch. The new columns
//! are dictionaries that share one array of codes: the number of each row's map.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::builder::{LargeStringBuilder, MapBuilder, StringBuilder};
use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, LargeStringArray, RecordBatch, UInt32Array,
};
use arrow::compute::kernels::{cmp::neq, zip::zip};
use arrow::compute::{cast, is_not_null, take};
use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;

use crate::schema::{names, types};
use crate::series::{Series, column_of_label};
use crate::{Error, Job, Result};

/// Whether a column is a map whose keys are labels.
pub(super) fn is_attribute_map(field: &Field) -> bool {
    types::is_string_map(field.data_type()) && !names::is_exemplar(field.name())
}

/// The entries of an array of string maps.
pub(super) struct Entries {
    maps: ArrayRef,
    keys: LargeStringArray,
    values: LargeStringArray,
}

impl Entries {
    pub fn new(maps: ArrayRef) -> Result<Self> {
        let text = |array| Ok::<_, Error>(cast(array, &DataType::LargeUtf8)?.as_string().clone());
        Ok(Self {
            keys: text(maps.as_map().keys())?,
            values: text(maps.as_map().values())?,
            maps,
        })
    }

    /// One map's keys and values. An entry without a value says nothing, and is left out.
    pub fn of(&self, row: usize) -> impl Iterator<Item = (&str, &str)> {
        let offsets = self.maps.as_map().value_offsets();
        let end = offsets[row + usize::from(self.maps.is_valid(row))];
        (offsets[row] as usize..end as usize)
            .filter(|&entry| self.values.is_valid(entry))
            .map(|entry| (self.keys.value(entry), self.values.value(entry)))
    }
}

/// One batch of a map column, reduced to its distinct maps.
pub(super) struct DistinctMaps {
    entries: Entries,
    of_row: UInt32Array,
}

/// What became of a map column.
pub(super) struct Lifted {
    pub columns: Vec<(String, ArrayRef)>,
    /// The entries that stay, if there are any.
    pub rest: Option<ArrayRef>,
}

impl DistinctMaps {
    pub fn new(batch: &RecordBatch, column: usize, job: &Job) -> Result<Self> {
        let series = Series::of(&batch.clone().into(), &[column], job)?;
        let first_rows = UInt32Array::from(series.first_rows);
        Ok(Self {
            entries: Entries::new(take(batch.column(column), &first_rows, None)?)?,
            of_row: series.of_row.into(),
        })
    }

    /// Adds the number of rows that have each key.
    pub fn count_keys(&self, counts: &mut HashMap<String, u64>) {
        let mut rows = vec![0; self.entries.maps.len()];
        self.of_row
            .values()
            .iter()
            .for_each(|map| rows[*map as usize] += 1);
        for (map, rows) in rows.into_iter().enumerate() {
            for (key, _) in self.entries.of(map) {
                match counts.get_mut(key) {
                    Some(count) => *count += rows,
                    None => drop(counts.insert(key.to_owned(), rows)),
                }
            }
        }
    }

    /// Moves the keys for whose column `has_column` holds out of the maps.
    pub fn lift(&self, has_column: impl Fn(&str) -> bool) -> Result<Lifted> {
        use arrow::array::ArrayBuilder;
        let count = self.entries.maps.len();
        let mut columns: IndexMap<&str, Option<LargeStringBuilder>, foldhash::fast::RandomState> =
            IndexMap::default();
        let mut rest = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for map in 0..count {
            for (key, value) in self.entries.of(map) {
                let home = columns.entry(key).or_insert_with(|| {
                    has_column(&column_of_label(key))
                        .then(|| LargeStringBuilder::with_capacity(0, 0))
                });
                match home {
                    None => {
                        rest.keys().append_value(key);
                        rest.values().append_value(value);
                    }
                    Some(column) if column.len() <= map => {
                        column.append_nulls(map - column.len());
                        column.append_value(value);
                    }
                    Some(_) => {
                        if let Some((_, first)) =
                            self.entries.of(map).find(|(k, v)| *k == key && *v != value)
                        {
                            return Err(two_values(key, first, value));
                        }
                    }
                }
            }
            rest.append(true)?;
        }
        let columns = columns
            .into_iter()
            .filter_map(|(key, column)| Some((key, column?)));
        let columns = columns.map(|(key, mut values)| {
            values.append_nulls(count - values.len());
            let column = DictionaryArray::try_new(self.of_row.clone(), Arc::new(values.finish()))?;
            Ok((
                column_of_label(key).into_owned(),
                Arc::new(column) as ArrayRef,
            ))
        });
        let rest = Some(rest.finish()).filter(|rest| !rest.entries().is_empty());
        Ok(Lifted {
            columns: columns.collect::<Result<_>>()?,
            rest: rest
                .map(|rest| take(&rest, &self.of_row, None))
                .transpose()?,
        })
    }
}

/// One column from two homes of a label, which must agree wherever both have a value.
pub(super) fn coalesce(name: &str, first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef> {
    let (first, second) = (
        cast(first, &DataType::LargeUtf8)?,
        cast(second, &DataType::LargeUtf8)?,
    );
    if let Some(row) = neq(&first, &second)?
        .iter()
        .position(|differs| differs == Some(true))
    {
        let value = |array: &ArrayRef| array.as_string::<i64>().value(row).to_owned();
        return Err(two_values(name, &value(&first), &value(&second)));
    }
    Ok(zip(&is_not_null(&first)?, &first, &second)?)
}

fn two_values(key: &str, first: &str, second: &str) -> Error {
    Error::Data(format!(
        "a row gives the key \"{key}\" two values, {first:?} and {second:?}; map keys become \
         columns in an index, so rename or drop one of them"
    ))
}
