//! What an index is created with. Only the sort schema can change.

use serde::{Deserialize, Serialize};

use super::{Columns, window};
use crate::schema::time::TimeUnit;
use crate::schema::{SortSchema, SortSpec};
use crate::sort::Duplicates;
use crate::split::{self, WriteOptions};
use crate::{Error, Result, Table};

/// How an index stores what it is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The order of new splits.
    pub schema: SortSchema,
    /// The length of the windows that no split crosses.
    pub window_secs: Option<u64>,
    /// The time column, where it is not found by itself.
    pub time_column: Option<String>,
    /// The unit of integer times.
    pub time_unit: Option<TimeUnit>,
    /// The columns and map keys that identify a series, in place of the default choice.
    pub tags: Option<Vec<String>>,
    /// How splits are written.
    pub options: WriteOptions,
    /// What becomes of repeated points.
    pub duplicates: Duplicates,
    /// Rows older than this, by the appending machine's clock, are refused.
    pub max_age_secs: Option<u64>,
    /// The size that appends cut splits to, and that compaction merges them up to.
    pub target_split_bytes: u64,
}

/// An index after one commit, apart from its splits.
#[derive(Clone, Debug, Serialize)]
pub struct State {
    /// That commit's number.
    pub last_commit: u64,
    /// The settings.
    pub settings: Settings,
    /// The columns seen so far.
    pub columns: Columns,
}

impl Settings {
    /// The window of an index that asks for none in particular.
    pub fn default_window_secs(options: &WriteOptions) -> u64 {
        const DAY_SECS: u64 = 86_400;
        (options.window_secs)
            .or(options.layout.default_window_secs())
            .unwrap_or(DAY_SECS)
    }

    pub(super) fn checked(mut self) -> Result<Self> {
        window::check(self.window_secs)?;
        self.options.layout.check_window(self.window_secs)?;
        if self
            .options
            .window_secs
            .is_some_and(|secs| Some(secs) != self.window_secs)
        {
            return Err(Error::Argument(
                "window= and the window of options= differ; give only one".into(),
            ));
        }
        if self.options.layout.default_window_secs().is_some() {
            self.options.window_secs = self.window_secs;
        }
        self.options.validate()?;
        if let Some(tags) = &mut self.tags {
            tags.sort();
            tags.dedup();
        }
        Ok(self)
    }

    /// Gives an appended table the form that the layout demands.
    pub(super) fn in_layout(
        &self,
        table: Table,
        time_unit: Option<TimeUnit>,
    ) -> Result<(Table, SortSpec)> {
        let present = |tag: &&String| table.schema.fields().find(tag).is_some();
        let spec = SortSpec {
            schema: self.schema.clone(),
            time_column: self.time_column.clone(),
            time_unit: time_unit.or(self.time_unit),
            tags: self
                .tags
                .as_ref()
                .map(|tags| tags.iter().filter(present).cloned().collect()),
        };
        split::conform(table, &spec, &self.options)
    }
}
