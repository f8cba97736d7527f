//! Finding a sort schema's columns in a table.

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::lookup::{check_unique_names, column_list, find_field, likely_name};
use super::{SortSchema, names, time};
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::{Error, Result};

/// A sort schema, and how to read the table that it is applied to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortSpec {
    /// The order.
    pub schema: SortSchema,
    /// The time column, where [`time::find_column`] would not find it.
    pub time_column: Option<String>,
    /// The unit of an integer time column.
    pub time_unit: Option<TimeUnit>,
    /// The columns that identify a series, in place of the default choice.
    pub tags: Option<Vec<String>>,
}

impl From<SortSchema> for SortSpec {
    fn from(schema: SortSchema) -> Self {
        Self {
            schema,
            time_column: None,
            time_unit: None,
            tags: None,
        }
    }
}

/// Where a schema column's values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The table's column at this position.
    Column(usize),
    /// `timeseries_id`, which the table lacks.
    ComputedId,
    /// Nowhere: the column is all null.
    Missing,
}

/// A sort schema applied to a table's columns.
#[derive(Clone, Debug)]
pub struct Binding {
    /// One per schema column.
    pub slots: Vec<Slot>,
    /// The position of the time column.
    pub time_column: Option<usize>,
    /// What looks like a mistake, for the caller to pass on.
    pub warnings: Vec<String>,
}

impl SortSpec {
    /// Finds the schema's columns among `table`'s.
    pub fn bind(&self, table: &Schema) -> Result<Binding> {
        check_unique_names(table)?;
        let time_column = time::find_column(table, self.time_column.as_deref())?;
        let unnamed_time =
            time_column.filter(|&index| !self.schema.contains(table.field(index).name()));
        let mut slots = Vec::new();
        for column in self.schema.columns() {
            let found = find_field(table, &column.name);
            let found = found.or(unnamed_time.filter(|_| column.name == names::TIMESTAMP));
            slots.push(match found {
                Some(index) if !types::is_sortable(table.field(index).data_type()) => {
                    return Err(Error::Schema(format!(
                        "column \"{}\" has type {}, whose values have no order; leave it out of \
                         the sort schema",
                        column.name,
                        table.field(index).data_type()
                    )));
                }
                Some(index) => Slot::Column(index),
                None if column.name == names::TIMESERIES_ID => Slot::ComputedId,
                None => Slot::Missing,
            });
        }
        Ok(Binding {
            warnings: self.warnings(table, &slots, unnamed_time),
            slots,
            time_column,
        })
    }

    fn warnings(&self, table: &Schema, slots: &[Slot], time_column: Option<usize>) -> Vec<String> {
        let unused = (table.fields().iter().enumerate())
            .filter(|(index, _)| !slots.contains(&Slot::Column(*index)))
            .map(|(_, field)| field.name().as_str());
        let mut hints: Vec<String> = (self.schema.columns().iter().zip(slots))
            .filter(|(_, slot)| **slot == Slot::Missing)
            .filter_map(|(column, _)| {
                if column.name.contains(',') {
                    return Some(format!(
                        "the table has no column \"{}\"; separate a schema's columns with '|'",
                        column.name
                    ));
                }
                let time = time_column
                    .filter(|_| names::is_time(&column.name))
                    .map(|index| table.field(index).name().as_str());
                let likely = time.or_else(|| likely_name(&column.name, unused.clone()))?;
                Some(format!(
                    "the table has no column \"{}\", so it counts as all null; did you mean \
                     \"{likely}\"?",
                    column.name
                ))
            })
            .collect();
        let keys = &slots[..self.schema.sort_columns().len()];
        let only_id = keys.iter().all(|slot| *slot == Slot::ComputedId);
        if !only_id && !keys.iter().any(|slot| matches!(slot, Slot::Column(_))) {
            hints.insert(
                0,
                format!(
                    "the table has none of the sort columns of \"{}\"; its columns are {}",
                    self.schema,
                    column_list(table)
                ),
            );
            vec![hints.join("; ")]
        } else if self.schema.is_preset() {
            Vec::new()
        } else {
            hints
        }
    }
}
