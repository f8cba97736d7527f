//! A TSDB block, as its folder and its `meta.json` describe it. `prometheus::tsdb` reads its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

/// The label by which Mimir's and Cortex's queries tell tenants apart.
const TENANT_LABEL: &str = "__tenant_id__";
const CORTEX_TENANT_LABEL: &str = "__org_id__";
const SHARD_LABEL: &str = "__compactor_shard_id__";

/// Names and values.
pub type Labels = BTreeMap<String, String>;

/// A finished block of raw samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The path or URL of its folder.
    pub path: String,
    /// The size of each file, by its path in the folder.
    pub files: BTreeMap<String, u64>,
    /// Why its `meta.json` cannot be used. What follows is then empty.
    pub fault: Option<String>,
    /// Its id.
    pub ulid: String,
    /// Which samples it stands for.
    pub contents: BlockContents,
    /// The blocks that were last compacted into it, and their times.
    pub parents: Vec<(String, Range<i64>)>,
    /// How many samples it has. Some writers leave this at 0.
    pub num_samples: u64,
    /// The tenant, where Mimir or Cortex wrote it.
    pub tenant: Option<String>,
    /// Whether its series get the tenant as a label.
    pub shows_tenant: bool,
}

/// What tells whether one block's samples are another's. Checkpoints store it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockContents {
    /// Its time, in milliseconds.
    pub time_ms: Range<i64>,
    /// The ids of the first-level blocks that went into it.
    pub sources: BTreeSet<String>,
    /// Its external labels, less those that only the store's compactor uses.
    pub labels: Labels,
    /// Which part of its sources' series it has, if not all.
    pub shard: Option<String>,
}

/// What is to be read of a block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockPart {
    /// The block.
    pub block: Arc<Block>,
    /// Its series are dealt into `slices` equal stretches, and this one is read.
    pub slice: usize,
    /// See `slice`.
    pub slices: usize,
    /// The time to read, as far as the reading options allow.
    pub time_ms: Range<i64>,
    /// Blocks whose samples are read elsewhere, and so are left out of this one.
    pub earlier: Vec<Arc<Block>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetaSpan {
    ulid: String,
    min_time: i64,
    max_time: i64,
}

#[derive(Deserialize)]
struct MetaFile {
    #[serde(flatten)]
    span: MetaSpan,
    version: u32,
    #[serde(default)]
    stats: Value,
    #[serde(default)]
    compaction: MetaCompaction,
    thanos: Option<MetaThanos>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetaCompaction {
    sources: Option<BTreeSet<String>>,
    parents: Option<Vec<MetaSpan>>,
    deletable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetaThanos {
    labels: Option<Labels>,
    downsample: Value,
    extensions: Value,
}

/// Why a block is not read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PassedOver {
    Unfinished,
    Deleted,
    Downsampled,
    InSnapshot,
}

impl Block {
    /// Takes in the text of `meta.json`. `parent` is the name of the folder above the block's.
    pub(super) fn describe(&mut self, meta: &[u8], parent: &str) -> Result<(), PassedOver> {
        let meta = match serde_json::from_slice::<MetaFile>(meta) {
            Ok(meta) if meta.version == 1 && meta.span.min_time <= meta.span.max_time => meta,
            other => {
                self.fault = Some(match other {
                    Ok(meta) if meta.version == 1 => "meta.json ends before it starts".into(),
                    Ok(meta) => format!("meta.json has the unknown version {}", meta.version),
                    Err(error) => format!("meta.json cannot be read: {error}"),
                });
                return Ok(());
            }
        };
        let is_from_bucket = meta.thanos.is_some();
        let thanos = meta.thanos.unwrap_or_default();
        if meta.compaction.deletable {
            return Err(PassedOver::Deleted);
        }
        if thanos.downsample["resolution"].as_i64().unwrap_or(0) > 0 {
            return Err(PassedOver::Downsampled);
        }
        let (internal, mut labels): (Labels, Labels) = (thanos.labels.into_iter().flatten())
            .partition(|(name, _)| name.starts_with("__") && name.ends_with("__"));
        labels.retain(|_, value| !value.is_empty());
        // Thanos refuses a block without external labels. Mimir has a folder for each tenant.
        let by_folder = (is_from_bucket && labels.is_empty()).then(|| parent.to_owned());
        self.tenant = internal.get(CORTEX_TENANT_LABEL).cloned().or(by_folder);
        let partition = &thanos.extensions["partition_info"];
        let partition = (partition["partition_count"].as_u64())
            .filter(|count| *count > 1)
            .map(|count| format!("partition {} of {count}", partition["partition_id"]));
        let sources = meta.compaction.sources.filter(|ids| !ids.is_empty());
        self.contents = BlockContents {
            time_ms: meta.span.min_time..meta.span.max_time,
            sources: sources.unwrap_or_else(|| [meta.span.ulid.clone()].into()),
            labels,
            shard: internal.get(SHARD_LABEL).cloned().or(partition),
        };
        let parents = meta.compaction.parents.into_iter().flatten();
        self.parents = (parents.map(|own| (own.ulid, own.min_time..own.max_time))).collect();
        self.num_samples = meta.stats["numSamples"].as_u64().unwrap_or(0);
        self.ulid = meta.span.ulid;
        Ok(())
    }

    /// Fails if its `meta.json` cannot be used.
    pub fn check(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| {
            Err(Error::Source(format!(
                "{} is damaged: {fault}; restore the block from a copy, or move it away",
                self.path
            )))
        })
    }

    /// The labels that each of its series gets, in place of any of its own of the same name.
    pub fn external_labels(&self) -> Labels {
        let mut labels = self.contents.labels.clone();
        let tenant = self.tenant.clone().filter(|_| self.shows_tenant);
        labels.extend(tenant.map(|tenant| (TENANT_LABEL.to_owned(), tenant)));
        labels
    }

    /// The size of its tombstones, which grow as samples are deleted.
    pub fn tombstone_bytes(&self) -> u64 {
        self.files.get("tombstones").copied().unwrap_or(0)
    }
}

impl BlockContents {
    /// Whether it has all that `other` has from those of its sources that they share.
    pub fn has_series_of(&self, other: &Self) -> bool {
        self.labels == other.labels && (self.shard.is_none() || self.shard == other.shard)
    }

    /// Whether `other` is the same block, or went into this one.
    pub fn has_all_of(&self, other: &Self) -> bool {
        self.may_overlap(other)
            && self.has_series_of(other)
            && self.sources.is_superset(&other.sources)
    }

    /// Whether the two may have a sample in common, if their labels are set aside.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let shards = |own: &Self| Some(own.shard.as_ref()?.rsplit_once("of")?.1.to_owned());
        let are_disjoint =
            || self.shard != other.shard && shards(self).is_some() && shards(self) == shards(other);
        self.time_ms.start < other.time_ms.end
            && other.time_ms.start < self.time_ms.end
            && !are_disjoint()
    }
}

impl From<Block> for BlockPart {
    fn from(block: Block) -> Self {
        Self {
            block: Arc::new(block),
            slice: 0,
            slices: 1,
            time_ms: i64::MIN..i64::MAX,
            earlier: Vec::new(),
        }
    }
}
