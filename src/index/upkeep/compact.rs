//! Compaction: merging splits of one schema and window.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::merges::{Damage, MergeInputs, MergeWriter, OpenMerge, batches, live_among, size_of};
use crate::core::executor::{Executor, Task, run_all};
use crate::core::given::Size;
use crate::index::catalog::commit::Operation;
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{add_splits, ids_of};
use crate::index::catalog::window;
use crate::index::{Columns, Index, Settings, Staged};
use crate::sort::Duplicates;
use crate::split::{MAX_INPUT_BYTES, MergeInput, SplitMetadata, fan_in, merge_in_rounds};
use crate::{Error, Job, Result};

pub(in crate::index) const MERGE_MEMORY_BYTES: usize = 512 << 20;
/// A split is rewritten only together with others of at least half its size in all. Each rewrite so
/// grows a row's split by half, and the number of rewrites is logarithmic.
const MAX_IMBALANCE: u64 = 2;
/// Below this size a rewrite costs no more than a commit does, so balance does not matter.
const SMALL_SPLIT_BYTES: u64 = 128 << 10;

/// Splits of fewer rows are all of one tier.
const FIRST_TIER_ROWS: u64 = 1 << 12;

/// How far to compact.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CompactOptions {
    /// In place of the index's own.
    #[serde(rename = "target_split_size", deserialize_with = "Size::field")]
    pub target_split_bytes: Option<u64>,
    /// Whether to rewrite a large split even to add a small one to it.
    pub full: bool,
    /// What a merge may hold, in place of 512 MiB. It takes as many splits, in shorter row groups.
    #[serde(skip)]
    pub merge_memory_bytes: Option<usize>,
}

/// What a compaction did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compaction {
    /// Splits that were replaced, intermediate ones included.
    pub splits_merged: u64,
    /// Splits that replaced them.
    pub splits_written: u64,
    /// The size of the former.
    pub bytes_read: u64,
    /// The size of the latter.
    pub bytes_written: u64,
    /// Exact repeats that were removed.
    pub duplicates_dropped: u64,
}

impl std::ops::AddAssign for Compaction {
    fn add_assign(&mut self, other: Self) {
        self.splits_merged += other.splits_merged;
        self.splits_written += other.splits_written;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.duplicates_dropped += other.duplicates_dropped;
    }
}

/// Merges splits into new ones, which it stages under a lease.
struct Merger<'a> {
    index: &'a Index,
    settings: &'a Settings,
    columns: &'a Columns,
    options: CompactOptions,
    duplicates: Duplicates,
    lease_id: &'a str,
    memory_limit: usize,
}

/// Orders a merge's inputs as their schema orders time. A series' rows then mostly arrive in order,
/// and the sorter has nothing to compare.
fn time_rank(split: &SplitMetadata) -> Option<i128> {
    let time = Some(&split.time.as_ref()?.column);
    let mut keys = split
        .sort_schema
        .sort_columns()
        .iter()
        .zip(&split.slot_columns);
    let (key, _) = keys.find(|(_, column)| column.as_ref() == time)?;
    let (min, _) = split.time_range_nanos()?;
    Some(if key.descending { -min } else { min })
}

/// Decides which splits of one schema and window are merged.
pub(in crate::index) struct MergePolicy {
    pub target_bytes: u64,
    /// See [`CompactOptions::full`].
    pub full: bool,
    pub memory_limit: usize,
}

impl MergePolicy {
    /// Deals splits into the merges of one round. One that is not to be merged is a group by itself.
    pub fn group(&self, splits: Vec<SplitMetadata>) -> Vec<MergeInputs> {
        let mut rest: Vec<_> = splits.into_iter().enumerate().collect();
        // The smallest are taken from the end.
        rest.sort_by_key(|(position, split)| Reverse((split.size_bytes, *position)));
        let mut groups = Vec::new();
        while !rest.is_empty() {
            let count = self.mergeable(rest.iter().rev().map(|(_, split)| split.size_bytes));
            let mut inputs = rest.split_off(rest.len() - count);
            inputs.sort_by_key(|(position, split)| (time_rank(split), *position));
            groups.push(inputs.into_iter().map(|(_, split)| split).collect());
        }
        groups
    }

    /// How many splits of these rising sizes go into one merge: the most that fit the target and
    /// are balanced, or else the first alone.
    fn mergeable(&self, sizes: impl Iterator<Item = u64>) -> usize {
        let (mut count, mut total) = (1, 0_u64);
        for (size, taken) in sizes.zip(1..=fan_in(self.memory_limit, MAX_INPUT_BYTES)) {
            if total + size > self.target_bytes {
                break;
            }
            if self.full || size <= SMALL_SPLIT_BYTES.max(total * MAX_IMBALANCE) {
                count = taken;
            }
            total += size;
        }
        count
    }
}

/// Some windows of a compaction, as the ids of their splits. The worker commits them itself.
#[derive(Serialize, Deserialize)]
pub struct CompactTask {
    target_split_bytes: Option<u64>,
    full: bool,
    merge_memory_bytes: Option<usize>,
    split_ids: HashSet<String>,
}

/// What a [`CompactTask`] did.
#[derive(Default, Serialize, Deserialize)]
pub struct CompactOutcome {
    done: Compaction,
    damage: Damage,
}

impl Task for CompactTask {
    type Outcome = CompactOutcome;
}

impl CompactTask {
    /// Merges those of its splits that are still live.
    pub fn run(&self, index: &Index, job: &Job) -> Result<CompactOutcome> {
        let lease = index.lease(job)?;
        let snapshot = index.snapshot(&Default::default(), job)?;
        let settings = &snapshot.state.settings;
        let merger = Merger {
            index,
            settings,
            columns: &snapshot.state.columns,
            options: CompactOptions {
                target_split_bytes: self.target_split_bytes,
                full: self.full,
                merge_memory_bytes: self.merge_memory_bytes,
            },
            duplicates: match settings.duplicates {
                Duplicates::Drop => Duplicates::Drop,
                _ => Duplicates::Keep,
            },
            lease_id: lease.id(),
            memory_limit: MERGE_MEMORY_BYTES,
        };
        let own = (snapshot.splits.iter()).filter(|split| self.split_ids.contains(&split.split_id));
        let CompactOutcome {
            mut done,
            mut damage,
        } = CompactOutcome::default();
        merger.in_rounds(
            own.map(|split| (**split).clone()).collect(),
            |batch, bytes_left| {
                let total = done.bytes_read + bytes_left;
                job.progress("compacting", "B", done.bytes_read, Some(total));
                let mut next_round = Vec::new();
                damage.sparing(batch, |merges| {
                    let inputs = merges.concat();
                    let Some(staged) = merger.replace(merges, &inputs, job)? else {
                        next_round.extend(index.read(job, |t| live_among(&inputs, t))?);
                        return Ok(());
                    };
                    done += Compaction {
                        splits_merged: inputs.len() as u64,
                        splits_written: staged.splits.len() as u64,
                        bytes_read: size_of(&inputs),
                        bytes_written: staged.size_bytes(),
                        duplicates_dropped: staged.duplicates_dropped,
                    };
                    next_round.extend(staged.splits);
                    Ok(())
                })?;
                Ok(next_round)
            },
        )?;
        Ok(CompactOutcome { done, damage })
    }
}

impl Index {
    /// Merges splits of the same schema and window up to the target size. Each merge is swapped in
    /// atomically, and others may append, read and compact meanwhile. Damage fails the call only
    /// after all other windows are done.
    pub fn compact(
        &self,
        options: CompactOptions,
        executor: &mut dyn Executor<CompactTask>,
        job: &Job,
    ) -> Result<Compaction> {
        // Splits that others add later are left for the next call, so that this one ends.
        let snapshot = self.snapshot(&Default::default(), job)?;
        let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in &snapshot.splits {
            let window = window::start_secs(split, snapshot.state.settings.window_secs);
            windows
                .entry(window)
                .or_default()
                .push(split.split_id.clone());
        }
        let windows: Vec<_> = windows.into_values().filter(|ids| ids.len() > 1).collect();
        let task = |windows: &[Vec<String>]| CompactTask {
            target_split_bytes: options.target_split_bytes,
            full: options.full,
            merge_memory_bytes: options.merge_memory_bytes,
            split_ids: windows.iter().flatten().cloned().collect(),
        };
        let CompactOutcome {
            mut done,
            mut damage,
        } = CompactOutcome::default();
        for outcome in run_all(executor, &windows, task, "compacting", job)? {
            done += outcome.done;
            damage.extend(outcome.damage);
        }
        damage.check("merged").map(|()| done)
    }

    /// Compacts an index that small commits keep arriving in. Splits of a window are merged only
    /// once there is a whole merge of them of about one size, so a row is rewritten only a few times.
    pub fn compact_tiers(&self, merge_memory_bytes: usize, job: &Job) -> Result<()> {
        let width = fan_in(MERGE_MEMORY_BYTES, MAX_INPUT_BYTES);
        let snapshot = self.snapshot(&Default::default(), job)?;
        let settings = &snapshot.state.settings;
        let mut tiers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in &snapshot.splits {
            let window = window::start_secs(split, settings.window_secs);
            let tier = (split.num_rows / FIRST_TIER_ROWS).checked_ilog(width as u64 / 2);
            let key = (tier, window, split.sort_schema.meaning());
            if split.size_bytes <= settings.target_split_bytes / 2 {
                tiers.entry(key).or_default().push(split.split_id.clone());
            }
        }
        for split_ids in tiers.values().flat_map(|ids| ids.chunks_exact(width)) {
            let task = CompactTask {
                target_split_bytes: None,
                full: true,
                merge_memory_bytes: Some(merge_memory_bytes),
                split_ids: split_ids.iter().cloned().collect(),
            };
            task.run(self, job)?.damage.check("merged")?;
        }
        Ok(())
    }

    /// Joins sets that were staged under one lease, and merges their small splits up to the target
    /// size. The sets given are used up.
    pub fn consolidate(&self, staged: &[Staged], job: &Job) -> Result<Staged> {
        let settings = self.settings(job)?;
        self.merge_staged(
            Staged::join(staged)?,
            Some(settings.target_split_bytes),
            &settings,
            job,
        )
    }

    /// Merges staged splits up to `target_bytes`, or else into one for each window.
    pub(in crate::index) fn merge_staged(
        &self,
        mut staged: Staged,
        target_bytes: Option<u64>,
        settings: &Settings,
        job: &Job,
    ) -> Result<Staged> {
        let limit = staged.memory_limit_bytes.unwrap_or(u64::MAX);
        let merger = Merger {
            index: self,
            settings,
            columns: &staged.columns,
            options: CompactOptions {
                target_split_bytes: Some(target_bytes.unwrap_or(u64::MAX)),
                full: target_bytes.is_none(),
                merge_memory_bytes: None,
            },
            duplicates: settings.duplicates,
            lease_id: &staged.lease_id,
            memory_limit: limit.min(MERGE_MEMORY_BYTES as u64) as usize,
        };
        staged.splits = merger.in_rounds(std::mem::take(&mut staged.splits), |batch, _| {
            let merged = merger.merge(batch, job)?;
            self.discard_splits(&ids_of(&batch.concat()), merger.lease_id, job)?;
            staged.duplicates_dropped += merged.duplicates_dropped;
            Ok(merged.splits)
        })?;
        Ok(staged)
    }
}

impl Merger<'_> {
    /// Merges `splits` as far as the options allow. `replace` gets each batch of merges, and the
    /// input bytes that are left in its round; it returns the splits that take their place.
    fn in_rounds(
        &self,
        splits: Vec<SplitMetadata>,
        mut replace: impl FnMut(&[MergeInputs], u64) -> Result<Vec<SplitMetadata>>,
    ) -> Result<Vec<SplitMetadata>> {
        let merge_round = |merges: Vec<MergeInputs>| {
            let mut merged = Vec::new();
            let mut bytes_left = merges.iter().map(|group| size_of(group)).sum();
            for batch in batches(&merges) {
                merged.extend(replace(batch, bytes_left)?);
                bytes_left -= batch.iter().map(|group| size_of(group)).sum::<u64>();
            }
            Ok(merged)
        };
        merge_in_rounds(splits, |splits| self.group(splits), merge_round)
    }

    /// Deals splits into the merges of one round. One that is not to be merged is a group by itself.
    fn group(&self, splits: Vec<SplitMetadata>) -> Vec<MergeInputs> {
        let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in splits {
            let has_times = split.time_range_nanos().is_some();
            let window = window::start_secs(&split, self.settings.window_secs);
            let narrow_keys = self.columns.keys_in_another_order(&split);
            // A layout may have kinds of split that share no file, and starts their ids with the kind.
            let kind = (split.split_id.split_once('_')).map(|(kind, _)| kind.to_owned());
            let key = (
                window,
                has_times,
                kind,
                split.sort_schema.meaning(),
                narrow_keys,
            );
            windows.entry(key).or_default().push(split);
        }
        let policy = MergePolicy {
            target_bytes: (self.options.target_split_bytes)
                .unwrap_or(self.settings.target_split_bytes),
            full: self.options.full,
            memory_limit: self.memory_limit,
        };
        let groups = windows.into_values().map(|splits| policy.group(splits));
        groups.flatten().collect()
    }

    /// Merges live splits, and commits the result in their place. It does nothing if another writer
    /// removes one of them first.
    fn replace(
        &self,
        merges: &[MergeInputs],
        inputs: &[SplitMetadata],
        job: &Job,
    ) -> Result<Option<Staged>> {
        let index = self.index;
        let all_live = |t: &mut Transaction| Ok(live_among(inputs, t)?.len() == inputs.len());
        if !index.peek_caught_up(job, all_live)? {
            return Ok(None);
        }
        let staged = match self.merge(merges, job) {
            // Another compactor was first, and gc has followed it.
            Err(Error::NotFound(_)) if !index.peek_caught_up(job, all_live)? => return Ok(None),
            merged => merged?,
        };
        let swapped = index.commit(Operation::Compact, &staged.splits, job, |t, _, commit| {
            commit.removed = ids_of(inputs);
            add_splits(t, commit, &staged.splits)?;
            all_live(t)
        })?;
        if !swapped {
            return index.discard(&[staged], job).map(|()| None);
        }
        Ok(Some(staged))
    }

    /// The index's columns that any of `inputs` has.
    fn columns_of(&self, inputs: &[SplitMetadata]) -> Schema {
        let columns = inputs.iter().flat_map(|split| &split.columns);
        let names: HashSet<_> = columns.map(|column| column.name.as_str()).collect();
        let present = (self.columns.columns.iter()).filter(|column| names.contains(column.name()));
        let fields: Vec<_> = present.map(|column| column.field.clone()).collect();
        Schema::new(fields)
    }

    /// Stages one split for each merge.
    fn merge(&self, merges: &[MergeInputs], job: &Job) -> Result<Staged> {
        let writer = MergeWriter {
            index: self.index,
            options: &self.settings.options,
            duplicates: self.duplicates,
            lease_id: self.lease_id,
            memory_limit: self.options.merge_memory_bytes.unwrap_or(self.memory_limit),
        };
        let mut files = writer.open(merges, job)?.into_iter().map(MergeInput::from);
        let opened = merges.iter().map(|inputs| {
            let narrow_keys = self.columns.keys_in_another_order(&inputs[0]);
            let mut widened = self.columns.widened_fields();
            widened.retain(|field| !narrow_keys.contains_key(field.name()));
            OpenMerge {
                inputs: files.by_ref().take(inputs.len()).collect(),
                spec: (self.columns).spec(&inputs[0].sort_schema, &self.columns_of(inputs)),
                widened,
            }
        });
        writer.stage(opened.collect(), job)
    }
}
