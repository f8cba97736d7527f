//! What a study is asked, and the mistakes that a request can have.

use arrow::datatypes::Schema;
use indexmap::IndexSet;

use crate::core::time::TimeUnit;
use crate::model::{Roles, Slot, SortSchema, SortSpec, no_such_column};
use crate::split::read::Query;
use crate::split::{LayoutName, WriteOptions};
use crate::{Error, Result};

/// Fewer rows than this say nothing about a larger input.
const MIN_SAMPLE_ROWS: u64 = 1000;
const MIN_MEMORY_BYTES: usize = 4 << 20;
const MAX_NODES: usize = 1000;

/// A query to count pages and bytes for.
#[derive(Clone, Debug)]
pub struct StudyQuery {
    /// The rows.
    pub query: Query,
    /// The columns that it returns; all by default.
    pub columns: Option<Vec<String>>,
    /// How much it counts beside the others.
    pub weight: f64,
}

/// What to study. What is left out is as in the studied index, or else as in a new one.
#[derive(Clone, Debug)]
pub struct Study {
    /// The candidates. With none, the study searches.
    pub schemas: Vec<SortSchema>,
    /// With none, the study assumes the usual ones.
    pub queries: Vec<StudyQuery>,
    /// The windows to compare, in seconds. None is one file.
    pub windows: Vec<Option<u64>>,
    /// The ways of writing to compare.
    pub options: Vec<WriteOptions>,
    /// How many writers the rows are dealt to.
    pub nodes: usize,
    /// See [`crate::index::Settings::target_split_bytes`].
    pub target_split_bytes: Option<u64>,
    /// See [`SortSpec::time_column`].
    pub time_column: Option<String>,
    /// See [`SortSpec::time_unit`].
    pub time_unit: Option<TimeUnit>,
    /// See [`SortSpec::tags`].
    pub tags: Option<Vec<String>>,
    /// Of longer input, only whole windows with about this many rows are measured.
    pub max_rows: Option<u64>,
    /// About the most bytes to hold.
    pub memory_limit: usize,
}

impl Study {
    /// Finds the mistakes that show without the data.
    pub fn check(&self) -> Result<()> {
        let refuse = |message: String| Err(Error::Argument(message));
        self.options.iter().try_for_each(check_layout)?;
        if let Some(rows) = self.max_rows.filter(|&rows| rows < MIN_SAMPLE_ROWS) {
            return refuse(format!(
                "max_rows={rows} is too few to estimate from; give at least {MIN_SAMPLE_ROWS}"
            ));
        }
        if self.memory_limit < MIN_MEMORY_BYTES {
            return refuse(format!(
                "memory_limit={} bytes is too little; give at least \"4MiB\"",
                self.memory_limit
            ));
        }
        if !(1..=MAX_NODES).contains(&self.nodes) {
            let nodes = self.nodes;
            return refuse(format!(
                "nodes={nodes} is out of range; give 1 to {MAX_NODES}"
            ));
        }
        let mut weights = self.queries.iter().map(|query| query.weight);
        match weights.find(|weight| !(weight.is_finite() && *weight > 0.0)) {
            Some(bad) => refuse(format!(
                "weight={bad} cannot be used; give a number above 0"
            )),
            None => Ok(()),
        }
    }

    /// Finds the mistakes that the data's columns show, and returns warnings.
    pub(super) fn check_columns(&self, table: &Schema) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for schema in &self.schemas {
            let spec = SortSpec {
                time_column: self.time_column.clone(),
                ..schema.clone().into()
            };
            let binding = spec.bind(table)?;
            let mut columns = schema.columns().iter().zip(&binding.slots);
            let missing = columns.find(|(_, slot)| **slot == Slot::Missing);
            if let Some((column, _)) = missing.filter(|_| !schema.is_preset()) {
                let argument = format!("the schema \"{schema}\"");
                let error = no_such_column(&argument, &column.name, table);
                return Err(Error::Schema(error.to_string()));
            }
            warnings.extend(binding.warnings);
        }
        for query in &self.queries {
            let absent = query.query.selector.absent_labels(table)?;
            if let Some((_, sentence, _)) = absent.into_iter().next() {
                return Err(Error::Selector(sentence));
            }
            let mut columns = query.columns.iter().flatten();
            if let Some(name) = columns.find(|name| table.index_of(name).is_err()) {
                return Err(no_such_column("columns", name, table));
            }
        }
        Roles::of(table, None, self.tags.as_deref())?;
        Ok(warnings)
    }
}

pub(super) fn check_layout(options: &WriteOptions) -> Result<()> {
    match options.layout == LayoutName::DEFAULT {
        true => Ok(()),
        false => Err(Error::Argument(
            "a study compares orders that the Quickwit layout does not allow; give options that \
             leave layout out"
                .into(),
        )),
    }
}

/// The columns that the queries select on, in order of first use.
pub(super) fn queried_columns(queries: &[StudyQuery], table: &Schema) -> Vec<String> {
    let matchers = (queries.iter()).flat_map(|query| query.query.selector.matchers());
    let columns: IndexSet<_> = matchers
        .filter_map(|matcher| matcher.homes(table).ok()?.column)
        .collect();
    let name = |at: usize| table.field(at).name().clone();
    columns.into_iter().map(name).collect()
}
