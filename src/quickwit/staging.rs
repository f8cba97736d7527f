//! The JSON that Quickwit's metastore stages a split with.

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use ulid::Ulid;

use super::keys::{self, QuickwitSummary};
use super::kind::SplitKind;
use super::text::is_fixed;
use super::{NAME, dialect};
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Error, Result};

/// Two days, as Quickwit's own uploader gives. A split that is marked mature is never compacted.
const MATURATION_MILLIS: u64 = 172_800_000;

/// The id and the incarnation of an index. PostgreSQL files a split under this very text, so only
/// Quickwit's own spelling will do.
pub(super) fn parse_uid(index_uid: &str) -> Result<(&str, Ulid)> {
    let parts = index_uid.rsplit_once(':').and_then(|(id, text)| {
        let ulid = Ulid::from_string(text).ok()?;
        (ulid.to_string() == text).then_some((id, ulid))
    });
    parts.ok_or_else(|| {
        Error::Argument(format!(
            "index_uid={index_uid:?} is not of the form \"<index id>:<ULID in upper case>\"; copy \
             it from the index's metadata in Quickwit"
        ))
    })
}

/// The time since 1970.
pub(super) fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl SplitMetadata {
    /// None unless we wrote the split in Quickwit's layout.
    pub(super) fn quickwit_summary(&self) -> Option<QuickwitSummary> {
        QuickwitSummary::deserialize(self.layout_fields.get(NAME)?).ok()
    }

    /// A column that Quickwit may fail to merge, as release 0.2.0 wrote them.
    pub(super) fn unmergeable_column(&self) -> Option<&ColumnSummary> {
        let sketches = self.quickwit_kind() == SplitKind::Sketches;
        (self.columns.iter()).find(|own| own.data_type != "Utf8" && !is_fixed(&own.name, sketches))
    }

    fn quickwit_kind(&self) -> SplitKind {
        SplitKind::holding(
            self.split_id
                .starts_with(SplitKind::Sketches.split_prefix()),
        )
    }

    /// The metadata for `StageMetricsSplits` or `StageSketchSplits`.
    pub fn to_quickwit(&self, index_uid: &str) -> Result<Value> {
        let (index_id, _) = parse_uid(index_uid)?;
        let parts = || {
            let summary = self.quickwit_summary()?;
            let row_keys = BASE64_STANDARD.decode(&summary.row_keys).ok()?;
            let time = self.time.as_ref()?;
            Some((summary, time.min?, time.max?, row_keys))
        };
        let Some((summary, earliest, latest, row_keys)) = parts() else {
            return Err(Error::Argument(format!(
                "{} was not written by sortsplit in the Quickwit layout; write it with \
                 WriteOptions(layout=\"quickwit\")",
                self.path
            )));
        };
        let kind = self.quickwit_kind();
        kind.check_index(index_id)?;
        if let Some(column) = self.unmergeable_column() {
            return Err(Error::Data(format!(
                "Quickwit may fail to merge {}, whose column \"{}\" is {} and not text; write the \
                 split again",
                self.path, column.name, column.data_type
            )));
        }
        // PostgreSQL cannot store a NUL. A regex only prunes, so it may be left out.
        let mut listed = summary.metric_names.iter().chain(&summary.services);
        if let Some(name) = listed.find(|name| name.contains('\0')) {
            return Err(Error::Data(format!(
                "Quickwit's metastore cannot list the metric or service {name:?}, as it holds a \
                 NUL; rename it"
            )));
        }
        let mut regexes = keys::zonemap_regexes(self);
        regexes.retain(|_, regex| !regex.contains('\0'));
        // The two days in which Quickwit merges a split count from this time.
        let created = now();
        Ok(json!({
            "kind": format!("{kind:?}"),
            "split_id": self.split_id,
            "index_uid": index_uid,
            "partition_id": 0,
            "time_range": {"start_secs": earliest, "end_secs": latest as u64 + 1},
            "num_rows": self.num_rows,
            "size_bytes": self.size_bytes,
            "metric_names": summary.metric_names,
            "low_cardinality_tags": match summary.services.is_empty() {
                true => json!({}),
                false => json!({"service": summary.services}),
            },
            "high_cardinality_tag_keys": [],
            "created_at": {
                "secs_since_epoch": created.as_secs(),
                "nanos_since_epoch": created.subsec_nanos(),
            },
            "parquet_file": format!("{}.parquet", self.split_id),
            "window_start": summary.window_start,
            "window_duration_secs": summary.window_duration_secs,
            "sort_fields": dialect::to_quickwit(&self.sort_schema)?,
            "num_merge_ops": 0,
            "row_keys_proto": row_keys,
            "zonemap_regexes": regexes,
            "maturity": {"type": "immature", "maturation_period_millis": MATURATION_MILLIS},
        }))
    }
}
