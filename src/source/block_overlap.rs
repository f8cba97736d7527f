//! Which blocks of one read may have the same samples, and what the options choose of them.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::files::{Block, Labels, SourceFile};
use super::{Reading, ReadingOptions};
use crate::core::time::{Time, TimeUnit};
use crate::model::LabelName;
use crate::model::selector::Selector;
use crate::{Error, Result};

impl ReadingOptions {
    /// A series of a block is read if it matches any of these.
    pub fn selectors(&self) -> Result<Vec<Selector>> {
        match self.selector.is_empty() {
            true => Ok(vec![Selector::default()]),
            false => (self.selector.iter().map(|text| Selector::parse(text))).collect(),
        }
    }

    /// The time that is read of a block.
    pub fn time_ms(&self) -> Result<Range<i64>> {
        let millis = |time: Option<Time>| {
            let ticks = time?.ticks(Some(TimeUnit::Millisecond))?;
            Some(ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        };
        let range = millis(self.start).unwrap_or(i64::MIN)..millis(self.end).unwrap_or(i64::MAX);
        match range.start <= range.end {
            true => Ok(range),
            false => Err(Error::Argument("start is after end; swap them".into())),
        }
    }

    /// Fails if a selector or a time is given, though `source` is no block.
    pub fn refuse_block_options(&self, source: &str) -> Result<()> {
        match self.selector.is_empty() && self.start.is_none() && self.end.is_none() {
            true => Ok(()),
            false => Err(Error::Argument(format!(
                "selector, start and end apply to Prometheus sources alone: to TSDB blocks, and to \
                 a RemoteRead, which takes them itself; leave them out for {source}"
            ))),
        }
    }
}

/// Whether a label of this name tells the replicas of an HA pair apart, as `replica`,
/// `prometheus_replica` and `__replica__` do.
pub fn is_replica_label(name: &str) -> bool {
    let name = name.trim_end_matches('_').to_ascii_lowercase();
    name.ends_with("replica")
}

impl Reading {
    /// The labels that all rows of a block get, from its external labels and from its path.
    /// One that is dropped still tells two blocks' samples apart, unless it is a replica's.
    fn constant_labels(&self, file: &SourceFile, block: &Block) -> Labels {
        let mut labels = block.external_labels();
        // A path that does not fit `path_columns` fails when the block is opened.
        let of_path = self.rules().path_columns.of(file).unwrap_or_default();
        for (name, value) in of_path {
            labels.entry(name).or_insert(value.unwrap_or_default());
        }
        let drops = |name: &str| (self.rules()).drops(LabelName::new(name).column().as_str());
        labels.retain(|name, _| !(is_replica_label(name) && drops(name)));
        labels
    }
}

/// Blocks with more sources come first, and so does the later state of one block.
pub fn precedence(block: &Block) -> impl Ord + use<> {
    let contents = &block.contents;
    let size = (contents.sources.len(), block.tombstone_bytes());
    let is_shard = contents.shard.is_some();
    (
        Reverse(size),
        is_shard,
        contents.time_ms.start,
        block.ulid.clone(),
    )
}

/// Makes the blocks among `files` give each sample once. A block that another was compacted from
/// is left out, and one that overlaps others is told which of them take precedence.
pub fn without_repeats(files: Vec<SourceFile>, reading: &Reading) -> Vec<SourceFile> {
    let sound = |(at, file): (usize, &SourceFile)| {
        let block = &file.block.as_ref()?.block;
        let labels = reading.constant_labels(file, block);
        block
            .fault
            .is_none()
            .then(|| (at, Arc::clone(block), labels))
    };
    let mut blocks: Vec<_> = files.iter().enumerate().filter_map(sound).collect();
    blocks.sort_by_cached_key(|(_, block, labels)| (labels.clone(), precedence(block)));
    let mut files: Vec<_> = files.into_iter().map(Some).collect();
    for stream in blocks.chunk_by(|a, b| a.2 == b.2) {
        let mut kept: Vec<&Arc<Block>> = Vec::new();
        for (at, block, _) in stream {
            let own = &block.contents;
            let earlier = kept.iter().filter(|other| other.contents.may_overlap(own));
            let earlier: Vec<_> = earlier.map(|other| Arc::clone(other)).collect();
            if earlier.iter().any(|other| other.contents.has_all_of(own)) {
                files[*at] = None;
            } else if let Some(part) = files[*at].as_mut().and_then(|file| file.block.as_mut()) {
                part.earlier = earlier;
                kept.push(block);
            }
        }
    }
    files.into_iter().flatten().collect()
}
