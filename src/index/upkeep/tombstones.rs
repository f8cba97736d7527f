//! Remembering what was removed on purpose, so that a source that is read again does not bring it
//! back.
//!
//! Each such commit leaves the checkpoint `removed/1/<commit>`, so a restore takes it back too. It
//! holds a span of time and a keyed hash of each series, and never a selector or a label.

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::samples::{Part, label_columns, read_keys, time_unit};
use crate::index::Index;
use crate::index::catalog::commit::{Commit, Mark, MarkKind};
use crate::index::catalog::metastore::Transaction;
use crate::model::LabelName;
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query};
use crate::{Error, Job, Result};

const REMOVED: &str = "removed/1/";
/// More series than this would weigh down every backfill, so only their time is kept.
const MAX_SERIES: usize = 200_000;

/// The rows that one commit removed, or gave other labels.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tombstone {
    /// Their first and last time, as text, since JSON has no room for so many nanoseconds.
    nanos: [String; 2],
    /// The hashes of their series, which have no other rows in that time. Without them, it is only
    /// known that some rows of that time are gone.
    series: Option<String>,
    /// Whether all rows of that time are gone.
    #[serde(default)]
    pub is_total: bool,
}

/// A tombstone that is ready to be asked.
pub(super) struct Gone {
    /// Both ends are inclusive.
    pub nanos: (i128, i128),
    series: Option<HashSet<u64>>,
    is_total: bool,
    seed: u64,
}

fn hash(series: u128, seed: u64) -> u64 {
    xxh3_64_with_seed(&series.to_le_bytes(), seed)
}

impl Gone {
    /// Whether it stands only for rows that are surely gone.
    pub fn is_exact(&self) -> bool {
        self.series.is_some() || self.is_total
    }

    pub fn may_have(&self, series: u128) -> bool {
        (self.series.as_ref()).is_none_or(|all| all.contains(&hash(series, self.seed)))
    }
}

fn hull(spans: impl Iterator<Item = (i128, i128)>) -> Option<(i128, i128)> {
    spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

impl Tombstone {
    fn new((first, last): (i128, i128), series: Option<String>) -> Self {
        let nanos = [first.to_string(), last.to_string()];
        Self {
            nanos,
            series,
            is_total: false,
        }
    }

    /// For the time of these splits.
    pub fn of_splits(splits: &[SplitMetadata]) -> Option<Self> {
        let span = hull(splits.iter().filter_map(SplitMetadata::time_range_nanos))?;
        Some(Self::new(span, None))
    }

    /// Puts it into a commit. An index that no backfill has loaded needs none.
    pub fn record(&self, transaction: &mut Transaction, commit: &mut Commit) -> Result<()> {
        if !transaction.marks(MarkKind::Checkpoint)?.is_empty() {
            let (key, value) = (
                format!("{REMOVED}{}", commit.number),
                serde_json::json!(self),
            );
            (commit.marks).push(Mark::new(MarkKind::Checkpoint, &key, value));
        }
        Ok(())
    }

    fn parse(&self, seed: u64) -> Option<Gone> {
        let series = match &self.series {
            None => None,
            Some(text) => {
                let bytes = BASE64_STANDARD.decode(text).ok()?;
                let hashes = bytes.as_chunks().0.iter();
                Some(hashes.map(|hash| u64::from_le_bytes(*hash)).collect())
            }
        };
        let nanos = (self.nanos[0].parse().ok()?, self.nanos[1].parse().ok()?);
        Some(Gone {
            nanos,
            series,
            is_total: self.is_total,
            seed,
        })
    }
}

/// Whether a selector tests only labels, and so takes all of a series or none of it.
fn tests_only_labels(query: &Query, file: &ParquetFile) -> Result<bool> {
    let (labels, schema) = (label_columns(file)?, file.schema());
    Ok(query.selector.matchers().iter().all(|matcher| {
        let column = LabelName::new(matcher.label()).column();
        [matcher.label(), column.as_str()]
            .iter()
            .all(|name| schema.index_of(name).is_err() || labels.iter().any(|own| own == name))
    }))
}

impl Index {
    fn tombstone_seed(&self) -> u64 {
        xxh3_64(self.uid().as_bytes())
    }

    /// The tombstone of the rows that pass `query`, if they need one.
    pub(super) fn tombstone_of(&self, query: &Query, job: &Job) -> Result<Option<Tombstone>> {
        if self.checkpoints(job)?.is_empty() {
            return Ok(None);
        }
        let snapshot = self.snapshot(query, job)?;
        let part = Part {
            query: snapshot.query,
            ..Part::default()
        };
        let (seed, mut series) = (self.tombstone_seed(), HashSet::default());
        let (mut spans, mut is_exact) = (Vec::new(), true);
        for split in &snapshot.splits {
            let Some(unit) = time_unit(split) else {
                continue;
            };
            let file = self.open_split(split, job)?;
            is_exact &= tests_only_labels(&part.query, &file)?;
            read_keys(&file, &part, job, |keys| {
                let span = crate::model::time::range([&keys.ticks]);
                spans.extend(span.map(|(min, max)| (unit.to_nanos(min), unit.to_nanos(max))));
                is_exact &= series.len() <= MAX_SERIES;
                if is_exact {
                    series.extend(keys.series.iter().map(|key| hash(*key, seed)));
                }
                Ok(true)
            })?;
        }
        let series = (is_exact && series.len() <= MAX_SERIES).then(|| {
            let bytes: Vec<_> = series.into_iter().flat_map(u64::to_le_bytes).collect();
            BASE64_STANDARD.encode(bytes)
        });
        Ok(hull(spans.into_iter()).map(|span| Tombstone::new(span, series)))
    }

    /// What the commits after `commit` removed.
    pub(super) fn gone_since(&self, commit: u64, job: &Job) -> Result<Vec<Gone>> {
        let mut found = Vec::new();
        for (key, value) in self.checkpoints(job)? {
            let number = key.strip_prefix(REMOVED).and_then(|n| n.parse().ok());
            if number.is_some_and(|number: u64| number > commit) {
                let tombstone = Tombstone::deserialize(&value).ok();
                let gone = tombstone.and_then(|own| own.parse(self.tombstone_seed()));
                let damaged = || Error::Corrupt(format!("the checkpoint {key} is damaged"));
                found.push(gone.ok_or_else(damaged)?);
            }
        }
        Ok(found)
    }

    /// Whether a commit after `commit` has removed or relabeled rows of this time on purpose. With
    /// `vaguely`, only one counts that did not record their series.
    pub fn has_removed(
        &self,
        commit: u64,
        nanos: std::ops::Range<i128>,
        vaguely: bool,
        job: &Job,
    ) -> Result<bool> {
        let overlaps = |gone: &Gone| gone.nanos.0 < nanos.end && nanos.start <= gone.nanos.1;
        let counts = |gone: &&Gone| !vaguely || gone.series.is_none();
        Ok(self
            .gone_since(commit, job)?
            .iter()
            .filter(counts)
            .any(overlaps))
    }
}
