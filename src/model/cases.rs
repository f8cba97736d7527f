//! Column names that differ beyond letter case. DuckDB confuses others, and Spark refuses them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::Schema;

use super::label::LabelName;
use super::{SortSpec, names};
use crate::{Error, Result};

/// The names that stored columns have, and the choice of one for a new column.
#[derive(Default)]
pub struct StoredNames {
    exact: HashSet<String>,
    lower_case: HashSet<String>,
}

impl StoredNames {
    /// Starts from names that are in use.
    pub fn new<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        let mut stored = Self::default();
        taken.into_iter().for_each(|name| stored.insert(name));
        stored
    }

    fn insert(&mut self, name: &str) {
        self.exact.insert(name.to_owned());
        self.lower_case.insert(name.to_lowercase());
    }

    /// The name that a column is stored under: its own, unless another has that in other case.
    pub fn name(&self, column: &str) -> String {
        let marked = String::from(LabelName::of_column(column).marked_column());
        let clashes =
            self.exact.contains(&marked) || self.lower_case.contains(&column.to_lowercase());
        match clashes && !self.exact.contains(column) {
            true => marked,
            false => column.to_owned(),
        }
    }

    /// As [`Self::name`], and the name is in use from then on.
    pub fn take(&mut self, column: &str) -> Result<String> {
        let name = self.name(column);
        if name != column && names::is_reserved(column) {
            return Err(Error::Data(format!(
                "column \"{column}\" differs only in letter case from one that is stored already, \
                 and many engines cannot tell such columns apart; rename it"
            )));
        }
        self.insert(&name);
        Ok(name)
    }

    /// Takes a name for each column of a table. Reserved names choose first, then those that `spec`
    /// gives, then those in lower case.
    pub fn take_all(&mut self, table: &Schema, spec: &SortSpec) -> Result<Vec<String>> {
        if spec.schema.contains(names::TIMESERIES_ID) {
            self.insert(names::TIMESERIES_ID);
        }
        let mut columns: Vec<_> = table.fields().iter().map(|f| f.name().clone()).collect();
        let mut in_turn: Vec<_> = columns.iter_mut().collect();
        in_turn.sort_by_cached_key(|name| {
            let is_time = spec.time_column.as_ref() == Some(*name);
            let ranks = [
                names::is_reserved(name),
                is_time,
                spec.schema.contains(name),
            ];
            std::cmp::Reverse((ranks, name.to_string()))
        });
        for name in in_turn {
            // Rows that were stored elsewhere may bring a marked name that is not needed here.
            let usual = String::from(LabelName::of_column(name).column());
            let is_spare = name.starts_with(&usual) && table.fields().find(&usual).is_none();
            *name = match is_spare && self.exact.contains(&usual) {
                true => usual,
                false => self.take(name)?,
            };
        }
        Ok(columns)
    }
}

/// The same rows, under column names that differ beyond letter case.
pub fn separate_cases(
    rows: impl RecordBatchReader,
    spec: &SortSpec,
) -> Result<impl RecordBatchReader> {
    let given = rows.schema();
    let stored = StoredNames::default().take_all(&given, spec)?;
    let renamed = (given.fields().iter().map(|field| field.name()).ne(&stored)).then(|| {
        let fields = given.fields().iter().zip(stored);
        let fields: Vec<_> = fields
            .map(|(field, name)| (**field).clone().with_name(name))
            .collect();
        let mut metadata = given.metadata().clone();
        // It lists the columns under their former names.
        metadata.remove("pandas");
        Arc::new(Schema::new_with_metadata(fields, metadata))
    });
    let schema = renamed.clone().unwrap_or(given);
    let batches = rows.map(move |batch| match &renamed {
        Some(schema) => RecordBatch::try_new(schema.clone(), batch?.columns().into()),
        None => batch,
    });
    Ok(RecordBatchIterator::new(batches, schema))
}
