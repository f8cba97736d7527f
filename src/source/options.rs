//! What a user can say about how files are read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::core::time::DateOrder;
use crate::core::time::TimeUnit;
use crate::storage::StorageOptions;

/// A type that a user can give a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    /// Text, with the spaces around it.
    #[serde(alias = "str", alias = "text")]
    String,
    /// Signed 64-bit integers.
    #[serde(alias = "int")]
    Int64,
    /// Doubles, rounded where need be.
    #[serde(alias = "float", alias = "double")]
    Float64,
    /// True or false.
    #[serde(alias = "boolean")]
    Bool,
    /// Instants.
    Timestamp,
}

/// What a bad record does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    /// It fails its file.
    #[default]
    Fail,
    /// It is counted and saved aside.
    Skip,
}

/// How to read files. Column names here match whatever their letter case and spacing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadingOptions {
    /// The format of every file; by default each file's content tells.
    pub format: Option<String>,
    /// The encoding of text without a byte-order mark; UTF-8 by default.
    pub encoding: Option<String>,
    /// What separates the cells of a CSV file.
    pub delimiter: Option<char>,
    /// The decimal mark, `.` or `,`.
    pub decimal: Option<char>,
    /// The line, counted from 1, that names a CSV file's columns.
    pub header_line: Option<usize>,
    /// The columns of a CSV file that has no header.
    pub column_names: Vec<String>,
    /// The column that holds each row's time.
    pub time_column: Option<String>,
    /// The unit of times that are given as numbers.
    pub time_unit: Option<TimeUnit>,
    /// The unit to give the time column. Finer digits are cut.
    pub time_resolution: Option<TimeUnit>,
    /// The zone of times that name none; UTC by default.
    pub time_zone: Option<String>,
    /// How to read a date such as 01/02/2024.
    pub date_order: Option<DateOrder>,
    /// The time of exposition samples that have none.
    pub default_time: Option<String>,
    /// New names by old name.
    pub rename: BTreeMap<String, String>,
    /// Types by column name.
    pub types: BTreeMap<String, ColumnType>,
    /// Columns to leave out.
    pub drop: Vec<String>,
    /// Columns, or patterns with `*`, that each hold one metric.
    pub unpivot: Vec<String>,
    /// Columns that stay tags though a pattern in `unpivot` matches them.
    pub keep: Vec<String>,
    /// What a bad record does.
    pub on_error: OnError,
    /// The folder for skipped records.
    pub rejects: Option<String>,
    /// Names whose spelling wins over a text file's, and that always get a column.
    #[serde(rename = "_spellings")]
    pub spellings: Vec<String>,
    /// The name to give the time column, whatever a file calls it.
    #[serde(rename = "_time_name")]
    pub time_name: Option<String>,
    /// Credentials and settings for object stores.
    #[serde(rename = "_storage")]
    pub storage: StorageOptions,
}
