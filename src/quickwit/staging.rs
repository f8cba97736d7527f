//! The JSON that Quickwit's metastore stages a split with.

use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use ulid::Ulid;

use super::keys::{self, QuickwitSummary};
use super::{NAME, dialect};
use crate::split::SplitMetadata;
use crate::{Error, Result};

/// Two days, as Quickwit's own uploader gives. A split that is marked mature is never compacted.
const MATURATION_MILLIS: u64 = 172_800_000;

impl SplitMetadata {
    /// The metadata for `StageMetricsSplits` or `StageSketchSplits`.
    pub fn to_quickwit(&self, index_uid: &str) -> Result<Value> {
        if index_uid
            .rsplit_once(':')
            .is_none_or(|(id, ulid)| id.is_empty() || Ulid::from_string(ulid).is_err())
        {
            return Err(Error::Argument(format!(
                "index_uid={index_uid:?} is not of the form \"<index id>:<ULID>\"; copy it from \
                 the index's metadata in Quickwit"
            )));
        }
        let parts = || {
            let summary = QuickwitSummary::deserialize(self.layout_fields.get(NAME)?).ok()?;
            let row_keys = BASE64_STANDARD.decode(&summary.row_keys).ok()?;
            let time = self.time.as_ref()?;
            let (kind, ulid) = self.split_id.split_once('_')?;
            let created = Ulid::from_string(ulid)
                .ok()?
                .datetime()
                .duration_since(UNIX_EPOCH)
                .ok()?;
            Some((summary, time.min?, time.max?, kind, created, row_keys))
        };
        let Some((summary, earliest, latest, kind, created, row_keys)) = parts() else {
            return Err(Error::Argument(format!(
                "{} was not written by sortsplit in the Quickwit layout; write it with \
                 WriteOptions(layout=\"quickwit\")",
                self.path
            )));
        };
        Ok(json!({
            "kind": if kind == "sketches" { "Sketches" } else { "Metrics" },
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
            "zonemap_regexes": keys::zonemap_regexes(self),
            "maturity": {"type": "immature", "maturation_period_millis": MATURATION_MILLIS},
        }))
    }
}
