//! Sort schemas: the columns that order a split.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::grammar::{self, SchemaColumn};
use crate::{Error, Result};

/// The preset for metrics.
pub const METRICS: &str =
    "metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2";
/// The preset for logs.
pub const LOGS: &str = "service_name|level|host|timestamp/V2";
/// The preset for traces.
pub const TRACES: &str = "service_name|operation_name|trace_id|timestamp/V2";

/// The columns that order a split, and further ones that only get statistics.
///
/// Schemas are equal when they mean the same: the name and the directions of metadata-only
/// columns do not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SortSchema {
    name: Option<String>,
    columns: Vec<SchemaColumn>,
    sorted: usize,
}

impl SortSchema {
    /// Parses `[name=]column[+|-]|...[&column[+|-]|...]/V2`.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, columns, sorted) = grammar::parse(text)?;
        Ok(Self {
            name,
            columns,
            sorted,
        })
    }

    /// Builds a schema from columns. Fails where the grammar cannot spell a name.
    pub fn new(sort_columns: &[SchemaColumn], metadata_columns: &[SchemaColumn]) -> Result<Self> {
        let columns = [sort_columns, metadata_columns].concat();
        let schema = Self {
            name: None,
            columns,
            sorted: sort_columns.len(),
        };
        if Self::parse(&schema.to_string())? == schema {
            Ok(schema)
        } else {
            Err(Error::Schema(format!(
                "a column name in \"{schema}\" holds one of | & = or ends in a space or a \
                 direction; rename the column"
            )))
        }
    }

    /// The label before `=`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Sort columns, then metadata-only columns: one per slot of a split's statistics.
    pub fn columns(&self) -> &[SchemaColumn] {
        &self.columns
    }

    /// The columns that order the rows.
    pub fn sort_columns(&self) -> &[SchemaColumn] {
        &self.columns[..self.sorted]
    }

    /// The columns after `&`.
    pub fn metadata_columns(&self) -> &[SchemaColumn] {
        &self.columns[self.sorted..]
    }

    /// Whether any slot has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Whether this is [`METRICS`], [`LOGS`] or [`TRACES`].
    pub fn is_preset(&self) -> bool {
        [METRICS, LOGS, TRACES].contains(&self.meaning().as_str())
    }

    /// A text that is the same for equal schemas.
    pub fn meaning(&self) -> String {
        let plain = self
            .metadata_columns()
            .iter()
            .map(|column| SchemaColumn::new(&column.name));
        let columns = self.sort_columns().iter().cloned().chain(plain).collect();
        Self {
            name: None,
            columns,
            sorted: self.sorted,
        }
        .to_string()
    }
}

impl fmt::Display for SortSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}=")?;
        }
        for (position, column) in self.columns.iter().enumerate() {
            let separator = match position {
                0 => "",
                _ if position == self.sorted => "&",
                _ => "|",
            };
            write!(f, "{separator}{column}")?;
        }
        f.write_str("/V2")
    }
}

impl PartialEq for SortSchema {
    fn eq(&self, other: &Self) -> bool {
        self.sort_columns() == other.sort_columns()
            && (self.columns.iter().map(|column| &column.name))
                .eq(other.columns.iter().map(|column| &column.name))
    }
}

impl Eq for SortSchema {}

impl Hash for SortSchema {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sort_columns().hash(state);
    }
}

impl FromStr for SortSchema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl TryFrom<String> for SortSchema {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<SortSchema> for String {
    fn from(schema: SortSchema) -> Self {
        schema.to_string()
    }
}
