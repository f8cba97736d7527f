//! What an index is created with. Only the sort schema can change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::window;
use crate::core::time::TimeUnit;
use crate::index::Columns;
use crate::model::{SortSchema, SortSpec};
use crate::sort::Duplicates;
use crate::split::{self, Codec, Effort, Encoding, LayoutName, WriteOptions};
use crate::{Error, Result, Table};

/// How an index stores what it is given. Its serde form is the stored record.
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
    #[serde(with = "StoredWriteOptions")]
    pub options: WriteOptions,
    /// What becomes of repeated points.
    pub duplicates: Duplicates,
    /// Rows older than this, by the appending machine's clock, are refused.
    pub max_age_secs: Option<u64>,
    /// The size that appends cut splits to, and that compaction merges them up to.
    pub target_split_bytes: u64,
}

/// What an index stores of its [`WriteOptions`]. A new option does not compile until it is listed
/// here: with `#[serde(skip)]` if it is not stored, or else in a way that leaves the records of
/// indexes without it as they are, such as `#[serde(default, skip_serializing_if = "...")]`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "WriteOptions", deny_unknown_fields)]
struct StoredWriteOptions {
    compression: Codec,
    compression_level: Option<i32>,
    effort: Effort,
    encodings: BTreeMap<String, Encoding>,
    page_rows: Option<usize>,
    row_group_rows: Option<usize>,
    bloom_filters: Vec<String>,
    layout: LayoutName,
    window_secs: Option<u64>,
    truncate_times: bool,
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
    /// The settings of an index that asks for nothing more in particular.
    pub fn new(schema: SortSchema, options: WriteOptions) -> Self {
        const DAY_SECS: u64 = 86_400;
        let window_secs = options.window_secs.or(options.layout.default_window_secs());
        Self {
            schema,
            window_secs: window_secs.or(Some(DAY_SECS)),
            time_column: None,
            time_unit: None,
            tags: None,
            options,
            duplicates: Duplicates::Keep,
            max_age_secs: None,
            target_split_bytes: 128 << 20,
        }
    }

    /// A sentence for each of an existing index's settings that is not as `wanted`.
    pub(in crate::index) fn differences(&self, mut wanted: Self) -> Vec<String> {
        // The options only repeat the index's window, which is compared by itself.
        wanted.options.window_secs = self.options.window_secs;
        wanted.sort_tags();
        let (own, wanted) = (json!(self), json!(wanted));
        let settings = own.as_object().into_iter().flatten();
        let sentence = |(name, kept): (&String, &Value)| {
            let way = match name.as_str() {
                "schema" => "change it with set_schema() or `sortsplit index set-schema`",
                _ => "it cannot change",
            };
            let wanted = &wanted[name];
            (wanted != kept).then(|| {
                format!("the index exists, and keeps {name}={kept} instead of {wanted}; {way}")
            })
        };
        settings.filter_map(sentence).collect()
    }

    fn sort_tags(&mut self) {
        if let Some(tags) = &mut self.tags {
            tags.sort();
            tags.dedup();
        }
    }

    pub(in crate::index) fn checked(mut self) -> Result<Self> {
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
        self.sort_tags();
        Ok(self)
    }

    /// Gives an appended table the form that the layout demands.
    pub(in crate::index) fn in_layout(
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
