//! Turning the keys of label maps into columns.
//!
//! Rows repeat their maps, so all work is done once per distinct map of a batch. The new columns
//! are dictionaries that share one array of codes: the number of each row's map.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::builder::{ArrayBuilder, LargeStringBuilder, MapBuilder, StringBuilder};
use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, LargeStringArray, MapArray, RecordBatch, UInt32Array,
};
use arrow::compute::kernels::{cmp::neq, zip::zip};
use arrow::compute::{is_not_null, take};
use foldhash::HashMap;
use indexmap::IndexMap;
use indexmap::map::Entry;
use rayon::prelude::*;

use super::cast::as_text;
use super::label::LabelName;
use crate::series::Series;
use crate::{Error, Job, Result, Table};

/// How many labels get a column, besides those that a schema or an option names. The rest share a
/// map, so that a flood of rare labels cannot make a table of endless width.
pub const MAX_LABEL_COLUMNS: usize = 256;
/// Keys are lifted out of this many rows at once, which bounds the memory for sparse ones.
const MAX_BATCH_ROWS: usize = 1 << 17;

/// The entries of an array of string maps.
pub struct MapEntries {
    maps: MapArray,
    keys: LargeStringArray,
    values: LargeStringArray,
}

impl MapEntries {
    /// Reads keys and values in any encoding.
    pub fn new(maps: &MapArray) -> Result<Self> {
        Ok(Self {
            keys: as_text(maps.keys())?,
            values: as_text(maps.values())?,
            maps: maps.clone(),
        })
    }

    /// One map's labels and values. An entry without a value says nothing, and is left out.
    pub fn of(&self, row: usize) -> impl Iterator<Item = (LabelName<'_>, &str)> {
        let offsets = self.maps.value_offsets();
        let end = offsets[row + usize::from(self.maps.is_valid(row))];
        (offsets[row] as usize..end as usize)
            .filter(|&entry| self.values.is_valid(entry))
            .map(|at| (LabelName::new(self.keys.value(at)), self.values.value(at)))
    }
}

/// A table whose label maps have been looked through.
pub struct LabelMaps {
    /// The rows, in batches that are short enough to lift keys from.
    pub table: Table,
    /// Each map column's position, and the distinct maps of each batch.
    maps: Vec<(usize, Vec<DistinctMaps>)>,
}

impl LabelMaps {
    /// Finds the distinct maps of the columns at `positions`.
    pub fn new(mut table: Table, positions: &[usize], job: &Job) -> Result<Self> {
        let mut maps = Vec::new();
        for &position in positions {
            table.batches = table.batches.iter().flat_map(in_slices).collect();
            let distinct = |batch| DistinctMaps::new(batch, position, job);
            let distinct = job.parallel(|| table.batches.par_iter().map(distinct).collect())?;
            maps.push((position, distinct));
        }
        Ok(Self { table, maps })
    }

    /// Whether the table has no such maps.
    pub fn is_empty(&self) -> bool {
        self.maps.is_empty()
    }

    /// Each label with the position of a map that has it, commonest first.
    pub fn labels(&self) -> Vec<(LabelName<'_>, usize)> {
        let mut rows_with: HashMap<_, usize> = HashMap::default();
        for (position, batches) in &self.maps {
            for DistinctMaps { entries, of_row } in batches {
                let mut rows = vec![0; entries.maps.len()];
                (of_row.values().iter()).for_each(|map| rows[*map as usize] += 1);
                for (map, rows) in rows.into_iter().enumerate() {
                    for (label, _) in entries.of(map) {
                        *rows_with.entry((label, *position)).or_default() += rows;
                    }
                }
            }
        }
        let mut labels: Vec<_> = rows_with.into_iter().collect();
        labels.sort_by_key(|(label, rows)| (Reverse(*rows), *label));
        labels.into_iter().map(|(label, _)| label).collect()
    }

    /// Adds the labels of one batch to `columns`, each under the name that `column_of` gives it.
    /// One that is given none stays in its map, and the result has such maps by their position.
    pub fn lift<'a>(
        &self,
        batch_number: usize,
        column_of: impl Fn(LabelName) -> Option<&'a str>,
        columns: &mut IndexMap<&'a str, ArrayRef>,
    ) -> Result<Vec<(usize, ArrayRef)>> {
        let mut kept = Vec::new();
        for (position, batches) in &self.maps {
            let rest = batches[batch_number].lift(&column_of, columns)?;
            kept.extend(rest.map(|rest| (*position, rest)));
        }
        Ok(kept)
    }
}

fn in_slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let starts = (0..batch.num_rows()).step_by(MAX_BATCH_ROWS);
    starts.map(|start| batch.slice(start, MAX_BATCH_ROWS.min(batch.num_rows() - start)))
}

/// One batch of a map column, reduced to its distinct maps.
struct DistinctMaps {
    entries: MapEntries,
    of_row: UInt32Array,
}

impl DistinctMaps {
    fn new(batch: &RecordBatch, column: usize, job: &Job) -> Result<Self> {
        let series = Series::of(&batch.clone().into(), &[column], job)?;
        let first_rows = UInt32Array::from(series.first_rows);
        Ok(Self {
            entries: MapEntries::new(take(batch.column(column), &first_rows, None)?.as_map())?,
            of_row: series.of_row.into(),
        })
    }

    /// Returns the entries that stay in the maps, if there are any.
    fn lift<'a>(
        &self,
        column_of: impl Fn(LabelName) -> Option<&'a str>,
        columns: &mut IndexMap<&'a str, ArrayRef>,
    ) -> Result<Option<ArrayRef>> {
        let count = self.entries.maps.len();
        let mut lifted = IndexMap::with_hasher(foldhash::fast::RandomState::default());
        let mut rest = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for map in 0..count {
            for (label, value) in self.entries.of(map) {
                let home = lifted.entry(label).or_insert_with(|| {
                    column_of(label).map(|name| (name, LargeStringBuilder::with_capacity(0, 0)))
                });
                match home {
                    None => {
                        rest.keys().append_value(label.as_str());
                        rest.values().append_value(value);
                    }
                    Some((_, values)) if values.len() <= map => {
                        values.append_nulls(map - values.len());
                        values.append_value(value);
                    }
                    Some(_) => {
                        let mut same_key = self.entries.of(map).filter(|entry| entry.0 == label);
                        if let Some((_, first)) = same_key.find(|entry| entry.1 != value) {
                            return Err(two_values(label, first, value));
                        }
                    }
                }
            }
            rest.append(true)?;
        }
        for (label, home) in lifted {
            let Some((name, mut values)) = home else {
                continue;
            };
            values.append_nulls(count - values.len());
            let array = DictionaryArray::try_new(self.of_row.clone(), Arc::new(values.finish()))?;
            match columns.entry(name) {
                Entry::Vacant(place) => drop(place.insert(Arc::new(array))),
                Entry::Occupied(mut own) => drop(own.insert(coalesce(label, own.get(), &array)?)),
            }
        }
        let rest = Some(rest.finish()).filter(|rest| !rest.entries().is_empty());
        Ok((rest.map(|rest| take(&rest, &self.of_row, None))).transpose()?)
    }
}

/// One column from two homes of a label, which must agree wherever both have a value.
fn coalesce(label: LabelName, first: &dyn Array, second: &dyn Array) -> Result<ArrayRef> {
    let (first, second) = (as_text(first)?, as_text(second)?);
    let differs = neq(&first, &second)?;
    if let Some(row) = differs.iter().position(|differs| differs == Some(true)) {
        return Err(two_values(label, first.value(row), second.value(row)));
    }
    Ok(zip(&is_not_null(&first)?, &first, &second)?)
}

fn two_values(label: LabelName, first: &str, second: &str) -> Error {
    Error::Data(format!(
        "a row gives the key \"{label}\" two values, {first:?} and {second:?}; map keys become \
         columns here, so rename or drop one of them"
    ))
}
