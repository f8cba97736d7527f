//! The calls of Quickwit's metastore service. Each is made once, and the caller retries.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::kind::SplitKind;
use super::staging::parse_uid;
use crate::storage::Endpoint;
use crate::{Error, Job, Result};

const SERVICE: &str = "/quickwit.metastore.MetastoreService";
/// How many splits are asked for at once, unless the answer is too large for the server.
const PAGE_SPLITS: usize = 500;
/// The splits that are staged at once stay well below the server's usual limit of 20 MiB.
const STAGE_BYTES: usize = 2 << 20;

/// Every message of one field that we use has text there.
#[derive(Message)]
struct Texts {
    #[prost(string, repeated, tag = "1")]
    texts: Vec<String>,
}

/// Staging, publishing and listing each take an index and text: metadata, split ids or a query.
#[derive(Message)]
struct IndexRequest {
    #[prost(message, optional, tag = "1")]
    index_uid: Option<IndexUid>,
    #[prost(string, repeated, tag = "2")]
    texts: Vec<String>,
}

#[derive(Message)]
struct IndexUid {
    #[prost(string, tag = "1")]
    index_id: String,
    #[prost(bytes, tag = "2")]
    incarnation_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum SplitState {
    Staged,
    Published,
    MarkedForDeletion,
}

/// A split that the metastore knows.
#[derive(Deserialize)]
pub(super) struct Listed {
    pub state: SplitState,
    pub metadata: ListedMetadata,
}

#[derive(Deserialize)]
pub(super) struct ListedMetadata {
    pub split_id: String,
    pub time_range: ListedTimes,
    pub num_rows: u64,
    pub size_bytes: u64,
    pub metric_names: HashSet<String>,
    pub window_start: Option<u64>,
    #[serde(default)]
    pub num_merge_ops: u32,
}

#[derive(Deserialize)]
pub(super) struct ListedTimes {
    pub start_secs: u64,
    /// Exclusive.
    pub end_secs: u64,
}

/// Splits by their id.
pub(super) struct Listing(BTreeMap<String, Listed>);

impl Listing {
    pub fn state(&self, split_id: &str) -> Option<SplitState> {
        self.0.get(split_id).map(|split| split.state)
    }

    pub fn published(&self) -> impl Iterator<Item = &ListedMetadata> {
        let published = (self.0.values()).filter(|split| split.state == SplitState::Published);
        published.map(|split| &split.metadata)
    }
}

/// One index of a server.
pub(super) struct Metastore {
    endpoint: Endpoint,
    pub kind: SplitKind,
    pub index_uid: String,
    /// The index's configuration, as Quickwit gives it.
    pub config: Value,
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::Remote(format!(
            "the metastore's answer is not what Quickwit 0.9 gives: {error}"
        ))
    })
}

impl Metastore {
    pub fn open(endpoint: Endpoint, index_id: &str, job: &Job) -> Result<Self> {
        #[derive(Deserialize)]
        struct IndexMetadata {
            index_uid: String,
            index_config: Value,
        }
        let texts = vec![index_id.to_owned()];
        let answer: Texts =
            endpoint.call_grpc(&format!("{SERVICE}/IndexMetadata"), Texts { texts }, job)?;
        let index: IndexMetadata = decode(&answer.texts.concat())?;
        Ok(Self {
            endpoint,
            kind: SplitKind::of_index(index_id)?,
            index_uid: index.index_uid,
            config: index.index_config,
        })
    }

    fn call(&self, verb: &str, texts: Vec<String>, job: &Job) -> Result<Vec<String>> {
        let (index_id, incarnation) = parse_uid(&self.index_uid)?;
        let index_uid = Some(IndexUid {
            index_id: index_id.to_owned(),
            incarnation_id: incarnation.to_bytes().into(),
        });
        let path = match self.kind {
            SplitKind::Metrics => format!("{SERVICE}/{verb}MetricsSplits"),
            SplitKind::Sketches => format!("{SERVICE}/{verb}SketchSplits"),
        };
        let answer: Texts =
            (self.endpoint).call_grpc(&path, IndexRequest { index_uid, texts }, job)?;
        Ok(answer.texts)
    }

    /// This may be repeated until the splits are published.
    pub fn stage(&self, splits: &[String], job: &Job) -> Result<()> {
        let largest = splits.iter().map(String::len).max().unwrap_or(1);
        (splits.chunks(STAGE_BYTES.div_ceil(largest)))
            .try_for_each(|some| self.call("Stage", some.to_vec(), job).map(drop))
    }

    /// Publishes all or none. It fails for splits that are published already.
    pub fn publish(&self, split_ids: Vec<String>, job: &Job) -> Result<()> {
        self.call("Publish", split_ids, job).map(drop)
    }

    /// The splits in any state that touch these seconds, or all.
    pub fn list(&self, secs: Option<&Range<u64>>, job: &Job) -> Result<Listing> {
        let all = json!({"start": "Unbounded", "end": "Unbounded"});
        let time_range = secs.map_or(
            all.clone(),
            |secs| json!({"start": {"Included": secs.start}, "end": {"Included": secs.end}}),
        );
        let (mut splits, mut limit) = (BTreeMap::<String, Listed>::new(), PAGE_SPLITS);
        loop {
            let query = json!({
                "index_uid": self.index_uid,
                "split_states": ["Staged", "Published", "MarkedForDeletion"],
                "time_range": time_range,
                "delete_opstamp": all,
                "update_timestamp": all,
                "create_timestamp": all,
                "mature": "Unbounded",
                "limit": limit,
                "after_split_id": splits.keys().next_back().map_or("", String::as_str),
            });
            let page = match self.call("List", vec![query.to_string()], job) {
                Err(Error::Limit(_)) if limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                page => page?,
            };
            let known = splits.len();
            for text in &page {
                let split: Listed = decode(text)?;
                splits.insert(split.metadata.split_id.clone(), split);
            }
            // Some file-backed metastores ignore the limit and the cursor, and give all at once.
            if page.len() != limit || splits.len() == known {
                return Ok(Listing(splits));
            }
        }
    }
}
