//! Which TSDB blocks an index has, by its checkpoints.
//!
//! ```text
//! block/1/<ulid><labels>   a block, what it was compacted from, and which parts of it were read
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::change::RowOptions;
use super::loaded_files::{losses, parse, set};
use crate::index::Checkpoint;
use crate::model::selector::Selector;
use crate::prometheus::read::describe_slice;
use crate::source::{BlockContents, ReadingOptions};
use crate::{Error, Result};

const BLOCK: &str = "block/1/";

/// The samples of one selector in one stretch of time.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Scope {
    selector: String,
    time_ms: Range<i64>,
}

/// A source that is a block.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredBlock {
    /// Where it was last read.
    pub path: String,
    /// The rows that were read from it, in the run that read the most.
    pub rows: u64,
    pub options: RowOptions,
    pub ulid: String,
    /// Its labels include its tenant and the values in its path.
    pub contents: BlockContents,
    pub tombstone_bytes: u64,
    /// What commits after this one removed on purpose stays out when its samples are read again.
    pub since_commit: u64,
    /// The index has these of its samples, from it or from another source.
    pub scopes: Vec<Scope>,
}

impl Scope {
    /// What these options choose.
    pub fn all_of(options: &ReadingOptions) -> Result<Vec<Self>> {
        let time_ms = options.time_ms()?;
        let scope = |selector: &Selector| Self {
            selector: selector.to_string(),
            time_ms: time_ms.clone(),
        };
        Ok(options.selectors()?.iter().map(scope).collect())
    }

    /// Whether `known` hold all that `wanted` do within `time_ms`.
    pub fn cover(known: &[Self], wanted: &[Self], time_ms: &Range<i64>) -> bool {
        let every_series = Selector::default().to_string();
        wanted.iter().all(|own| {
            let holds = |other: &&Self| [&own.selector, &every_series].contains(&&other.selector);
            let mut start = own.time_ms.start.max(time_ms.start);
            while start < own.time_ms.end.min(time_ms.end) {
                match (known.iter().filter(holds)).find(|other| other.time_ms.contains(&start)) {
                    Some(other) => start = other.time_ms.end,
                    None => return false,
                }
            }
            true
        })
    }

    /// Adds `more` to `known`, less what they have.
    pub fn extend(known: &mut Vec<Self>, more: &[Self], time_ms: &Range<i64>) {
        known.retain(|own| !Self::cover(more, std::slice::from_ref(own), time_ms));
        known.extend_from_slice(more);
    }
}

impl StoredBlock {
    pub fn key(&self) -> String {
        let labels = serde_json::json!(self.contents.labels);
        format!("{BLOCK}{}{labels}", self.ulid)
    }
}

/// An index's checkpoints about blocks.
#[derive(Default)]
pub(super) struct LoadedBlocks {
    /// By key. One that a repair took rows of has no scopes.
    pub blocks: IndexMap<String, StoredBlock>,
    /// The positions of those that each first-level block went into.
    by_source: HashMap<String, Vec<usize>>,
}

impl LoadedBlocks {
    pub fn new(checkpoints: &BTreeMap<String, Value>) -> Result<Self> {
        let mut loaded = Self::default();
        let own = checkpoints.range("block/".to_owned()..);
        for (key, value) in own.take_while(|(key, _)| key.starts_with("block/")) {
            if !key.starts_with(BLOCK) {
                return Err(Error::Version(format!(
                    "the checkpoint {key} is from a later release of sortsplit; upgrade"
                )));
            }
            let mut block: StoredBlock = parse(key, value)?;
            if !losses(key, checkpoints).is_empty() {
                block.scopes.clear();
            }
            for source in &block.contents.sources {
                (loaded.by_source.entry(source.clone()).or_default()).push(loaded.blocks.len());
            }
            loaded.blocks.insert(key.clone(), block);
        }
        Ok(loaded)
    }

    /// Those that have all that `contents` has of one of its sources.
    pub fn holding<'a>(
        &'a self,
        source: &str,
        contents: &'a BlockContents,
    ) -> impl Iterator<Item = &'a StoredBlock> + use<'a> {
        let positions = self.by_source.get(source).into_iter().flatten();
        (positions.map(|at| &self.blocks[*at])).filter(|own| own.contents.has_series_of(contents))
    }

    /// A sample that two sources share is stored as the first one's. These checkpoints have the
    /// blocks read again that may have shared some with the sources whose keys are `gone`.
    pub fn read_again_without(
        gone: &[String],
        checkpoints: &BTreeMap<String, Value>,
    ) -> Result<Vec<Checkpoint>> {
        let loaded = Self::new(checkpoints)?.blocks;
        let blocks: Vec<_> = gone.iter().filter_map(|key| loaded.get(key)).collect();
        let slices = gone
            .iter()
            .filter_map(|key| describe_slice(key, checkpoints.get(key)?));
        let times: Vec<_> = slices.map(|(_, own)| own.start_ms..own.end_ms).collect();
        let shares = |own: &StoredBlock| {
            let (contents, drops) = (&own.contents, own.options.contains_key("drop"));
            let meets = |time: &Range<i64>| {
                time.start < contents.time_ms.end && contents.time_ms.start < time.end
            };
            times.iter().any(meets)
                || blocks.iter().any(|other| {
                    other.contents.may_overlap(contents)
                        && (drops || other.contents.labels == contents.labels)
                })
        };
        let unread = |(key, own): (&String, &StoredBlock)| {
            let scopes = Vec::new();
            set(
                key.clone(),
                StoredBlock {
                    scopes,
                    ..own.clone()
                },
            )
        };
        let left = loaded.iter().filter(|(key, _)| !gone.contains(key));
        Ok(left.filter(|(_, own)| shares(own)).map(unread).collect())
    }
}
