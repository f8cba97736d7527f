//! What a user can say about how files are read.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

pub use crate::core::time::DateOrder;
use crate::core::time::{Time, TimeUnit};
use crate::core::types::{is_string, value_type};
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

impl ColumnType {
    /// The nearest to an Arrow type, if text can be read as such.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match value_type(data_type) {
            text if is_string(text) => Self::String,
            integer if integer.is_integer() => Self::Int64,
            number if number.is_numeric() => Self::Float64,
            DataType::Boolean => Self::Bool,
            DataType::Timestamp(..) => Self::Timestamp,
            _ => return None,
        })
    }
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
    /// The column that holds each row's time, or several whose cells are joined with a space.
    pub time_column: Vec<String>,
    /// How times are spelled, in the notation of `strptime`.
    pub time_format: Option<String>,
    /// The unit of times that are given as numbers.
    pub time_unit: Option<TimeUnit>,
    /// The unit to give every column of timestamps. Finer digits are cut.
    pub time_resolution: Option<TimeUnit>,
    /// The zone of times that name none; UTC by default.
    pub time_zone: Option<String>,
    /// How to read a date such as 01/02/2024.
    pub date_order: Option<DateOrder>,
    /// The time of rows that have none.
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
    /// How a file's path ends, with the names of columns in braces, as in `{host}.csv`.
    pub path_columns: Option<String>,
    /// Columns to add, and the text that each has in every row.
    pub constants: BTreeMap<String, String>,
    /// The series to read from blocks: those that match any of these, or all.
    pub selector: Vec<String>,
    /// The first instant to read from blocks.
    pub start: Option<Time>,
    /// The instant to stop before.
    pub end: Option<Time>,
    /// What a bad record does.
    pub on_error: OnError,
    /// The folder for skipped records.
    pub rejects: Option<String>,
    /// Names whose spelling wins over a text file's, and that always get a column.
    #[serde(rename = "_spellings")]
    pub spellings: Vec<String>,
    /// Whether the caller will spell out all text, so that a format need make no dictionaries.
    #[serde(skip)]
    pub wants_plain_text: bool,
    /// The name to give the time column, whatever a file calls it.
    #[serde(rename = "_time_name")]
    pub time_name: Option<String>,
    /// Whether the destination takes no rows without a time.
    #[serde(rename = "_needs_time")]
    pub needs_time: bool,
    /// The types that the destination has for its columns. They take the place of any guess.
    #[serde(rename = "_stored_types")]
    pub stored_types: BTreeMap<String, ColumnType>,
    /// Credentials and settings for object stores.
    #[serde(rename = "_storage")]
    pub storage: StorageOptions,
}
