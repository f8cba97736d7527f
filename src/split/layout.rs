//! Whose conventions a split follows, and what that asks of a table.

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use ulid::Ulid;

use super::{WriteOptions, quickwit};
use crate::schema::SortSpec;
use crate::series::is_sketch;
use crate::sort::{self, Sorted};
use crate::{Error, Job, Result, Table};

const HOUR_SECS: u64 = 3600;

/// Whose conventions a split follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// The input's columns, order and types.
    #[default]
    Default,
    /// The form that Quickwit's engine writes and merges.
    Quickwit,
}

impl Layout {
    /// The window that the layout brings with it, if any.
    pub fn default_window_secs(self) -> Option<u64> {
        (self == Self::Quickwit).then_some(quickwit::DEFAULT_WINDOW_SECS)
    }

    /// Refuses a window, or the lack of one, that the layout cannot have.
    pub fn check_window(self, window_secs: Option<u64>) -> Result<()> {
        if self == Self::Default
            || window_secs.is_some_and(|secs| secs > 0 && HOUR_SECS.is_multiple_of(secs))
        {
            return Ok(());
        }
        let given = window_secs.map_or("none".into(), |secs| format!("{secs} s"));
        Err(Error::Argument(format!(
            "the Quickwit layout needs a window that divides an hour, not {given}; use one such \
             as \"15m\""
        )))
    }
}

/// Gives a table the columns and types of the layout, with the spec that then reads it.
pub fn conform(table: Table, spec: &SortSpec, options: &WriteOptions) -> Result<(Table, SortSpec)> {
    match options.layout {
        Layout::Default => Ok((table, spec.clone())),
        Layout::Quickwit => quickwit::conform(table, spec, options),
    }
}

/// Conforms and sorts a table, ready for [`super::encode`].
pub fn prepare(
    table: &Table,
    spec: &SortSpec,
    options: &WriteOptions,
    job: &Job,
) -> Result<Sorted> {
    let (table, spec) = conform(table.clone(), spec, options)?;
    match options.layout {
        Layout::Default => sort::sort(&table, &spec, job),
        Layout::Quickwit => sort::sort_by_series_keys(&table, &spec, job),
    }
}

/// A fresh id for a split of these columns. Its file is named `<id>.parquet`.
pub fn new_split_id(options: &WriteOptions, columns: &Schema) -> String {
    let prefix = match options.layout {
        Layout::Default => "",
        Layout::Quickwit if is_sketch(columns) => "sketches_",
        Layout::Quickwit => "metrics_",
    };
    format!("{prefix}{}", Ulid::generate().to_string().to_lowercase())
}
