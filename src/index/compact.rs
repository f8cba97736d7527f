//! Compaction: merging splits of one schema and window.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use rayon::prelude::*;
use serde::Serialize;

use super::commit::Operation;
use super::publish::{add_staged, ids_of};
use super::{Columns, Index, Settings, Staged, window};
use crate::sort::Duplicates;
use crate::split::{self, SplitMetadata};
use crate::{Error, Job, Result};

/// The most inputs of one merge, which bounds its memory and its open files.
const MAX_INPUTS: usize = 32;
const MERGE_MEMORY_BYTES: u64 = 512 << 20;
/// A split is rewritten only together with others of at least half its size in all. Each rewrite so
/// grows a row's split by half, and the number of rewrites is logarithmic.
const MAX_IMBALANCE: u64 = 2;
/// Below this size a rewrite costs no more than a commit does, so balance does not matter.
const SMALL_SPLIT_BYTES: u64 = 128 << 10;
/// Small merges run side by side, and share a commit, up to this many input bytes and files.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_INPUTS: usize = 128;

/// How far to compact.
#[derive(Clone, Copy, Debug, Default)]
pub struct CompactOptions {
    /// In place of the index's own.
    pub target_split_bytes: Option<u64>,
    /// Whether to rewrite a large split even to add a small one to it.
    pub full: bool,
}

/// What a compaction did.
#[derive(Clone, Debug, Default, Serialize)]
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

type Inputs = Vec<SplitMetadata>;

/// What a set of merges shares.
struct Merging<'a> {
    settings: &'a Settings,
    columns: &'a Columns,
    duplicates: Duplicates,
    lease_id: &'a str,
    memory_limit_bytes: u64,
}

fn size_of(splits: &[SplitMetadata]) -> u64 {
    splits.iter().map(|split| split.size_bytes).sum()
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

/// The merges of one round.
fn plan<'a>(
    splits: impl Iterator<Item = &'a SplitMetadata>,
    settings: &Settings,
    options: CompactOptions,
) -> Vec<Inputs> {
    let target = options
        .target_split_bytes
        .unwrap_or(settings.target_split_bytes);
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (position, split) in splits
        .enumerate()
        .filter(|(_, split)| split.size_bytes < target)
    {
        let has_times = split.time_range_nanos().is_some();
        let window = window::start_secs(split, settings.window_secs);
        let key = (window, has_times, split.sort_schema.meaning());
        groups.entry(key).or_default().push((position, split));
    }
    let mut merges = Vec::new();
    for mut group in groups.into_values() {
        group.sort_by_key(|(position, split)| (split.size_bytes, *position));
        let mut rest = group.as_slice();
        while rest.len() > 1 {
            // The longest run of smallest splits that fits the target and is balanced.
            let (mut count, mut total) = (1, 0_u64);
            for (taken, (_, split)) in rest.iter().enumerate().take(MAX_INPUTS) {
                let size = split.size_bytes;
                if total + size > target {
                    break;
                }
                if options.full || size <= SMALL_SPLIT_BYTES.max(total * MAX_IMBALANCE) {
                    count = taken + 1;
                }
                total += size;
            }
            let mut inputs = rest[..count].to_vec();
            rest = &rest[count..];
            if count > 1 {
                inputs.sort_by_key(|(position, split)| (time_rank(split), *position));
                merges.push(inputs.into_iter().map(|(_, split)| split.clone()).collect());
            }
        }
    }
    merges
}

/// The merges that go into the next commit.
fn next_batch(merges: &[Inputs]) -> &[Inputs] {
    let (mut bytes, mut inputs) = (0, 0);
    let small = merges.iter().take_while(|merge| {
        bytes += size_of(merge);
        inputs += merge.len();
        bytes <= BATCH_BYTES && inputs <= BATCH_INPUTS
    });
    &merges[..small.count().max(1)]
}

impl Index {
    /// Merges splits of the same schema and window up to the target size. Each merge is swapped in
    /// atomically, and others may append, read and compact meanwhile.
    pub fn compact(&self, options: CompactOptions, job: &Job) -> Result<Compaction> {
        let lease = self.lease(job)?;
        let mut report = Compaction::default();
        // Splits that others add later are left for the next call, so that this one ends.
        let mut known: Option<HashSet<String>> = None;
        loop {
            let snapshot = self.snapshot(&Default::default(), job)?;
            let splits = snapshot.splits.iter().map(Arc::as_ref);
            let known =
                known.get_or_insert_with(|| splits.clone().map(|s| s.split_id.clone()).collect());
            let (settings, columns) = (&snapshot.state.settings, &snapshot.state.columns);
            let merges = plan(
                splits.filter(|s| known.contains(&s.split_id)),
                settings,
                options,
            );
            if merges.is_empty() {
                return Ok(report);
            }
            let how = Merging {
                settings,
                columns,
                duplicates: match settings.duplicates {
                    Duplicates::Drop => Duplicates::Drop,
                    _ => Duplicates::Keep,
                },
                lease_id: lease.id(),
                memory_limit_bytes: MERGE_MEMORY_BYTES,
            };
            let total = report.bytes_read + merges.iter().map(|merge| size_of(merge)).sum::<u64>();
            let mut rest = merges.as_slice();
            while !rest.is_empty() {
                job.progress("compacting", "B", report.bytes_read, Some(total));
                let batch = next_batch(rest);
                rest = &rest[batch.len()..];
                let inputs = batch.concat();
                let all_live = |t: &mut super::Transaction| {
                    inputs
                        .iter()
                        .try_fold(true, |live, input| Ok(live && t.is_live(&input.split_id)?))
                };
                if !self.read(job, all_live)? {
                    continue;
                }
                let staged = match self.merge(batch, &how, job) {
                    // Another compactor was first, and gc has followed it.
                    Err(Error::NotFound(_)) if !self.read(job, all_live)? => continue,
                    merged => merged?,
                };
                let swapped = self.commit(
                    Operation::Compact,
                    &staged.splits,
                    job,
                    |t, state, commit| {
                        commit.removed = ids_of(&inputs);
                        add_staged(t, &state, commit, &staged)?;
                        all_live(t)
                    },
                )?;
                if swapped {
                    known.extend(ids_of(&staged.splits));
                    report.splits_merged += inputs.len() as u64;
                    report.splits_written += staged.splits.len() as u64;
                    report.bytes_read += size_of(&inputs);
                    report.bytes_written += staged.size_bytes();
                    report.duplicates_dropped += staged.duplicates_dropped;
                } else {
                    self.discard(&[staged], job)?;
                }
            }
        }
    }

    /// Joins sets that were staged under one lease, and merges their small splits up to the target
    /// size. The sets given are used up.
    pub fn consolidate(&self, staged: Vec<Staged>, job: &Job) -> Result<Staged> {
        let target = self.settings(job)?.target_split_bytes;
        self.merge_staged(Staged::join(&staged)?, Some(target), job)
    }

    /// Merges staged splits up to `target_bytes`, or else into one for each window.
    pub(super) fn merge_staged(
        &self,
        mut staged: Staged,
        target_bytes: Option<u64>,
        job: &Job,
    ) -> Result<Staged> {
        let settings = self.settings(job)?;
        let options = CompactOptions {
            target_split_bytes: Some(target_bytes.unwrap_or(u64::MAX)),
            full: target_bytes.is_none(),
        };
        loop {
            let merges = plan(staged.splits.iter(), &settings, options);
            if merges.is_empty() {
                return Ok(staged);
            }
            let mut rest = merges.as_slice();
            while !rest.is_empty() {
                let batch = next_batch(rest);
                rest = &rest[batch.len()..];
                let lease_id = &staged.lease_id;
                let how = Merging {
                    settings: &settings,
                    columns: &staged.columns,
                    duplicates: settings.duplicates,
                    lease_id,
                    memory_limit_bytes: staged
                        .memory_limit_bytes
                        .unwrap_or(u64::MAX)
                        .min(MERGE_MEMORY_BYTES),
                };
                let merged = self.merge(batch, &how, job)?;
                let used_up = ids_of(&batch.concat());
                self.discard_splits(&used_up, lease_id, job)?;
                let used_up: HashSet<_> = used_up.into_iter().collect();
                staged
                    .splits
                    .retain(|split| !used_up.contains(&split.split_id));
                staged.splits.extend(merged.splits);
                staged.duplicates_dropped += merged.duplicates_dropped;
            }
        }
    }

    /// Stages one split for each merge.
    fn merge(&self, merges: &[Inputs], how: &Merging, job: &Job) -> Result<Staged> {
        let Merging {
            settings,
            columns,
            duplicates,
            lease_id,
            ..
        } = *how;
        let at_once = merges.len().min(crate::job::threads());
        let union = |inputs: &Inputs| {
            let names: HashSet<_> = inputs
                .iter()
                .flat_map(|s| &s.columns)
                .map(|c| c.name.as_str())
                .collect();
            let present = columns
                .columns
                .iter()
                .filter(|column| names.contains(column.name()));
            Schema::new(
                present
                    .map(|column| column.field.clone())
                    .collect::<Vec<_>>(),
            )
        };
        let options = &settings.options;
        let ids: Vec<_> = merges
            .iter()
            .map(|inputs| split::new_split_id(options, &union(inputs)))
            .collect();
        self.stage_splits(&ids, lease_id, job)?;
        let run = |(inputs, id): (&Inputs, &String)| {
            let spec = columns.spec(&inputs[0].sort_schema, &union(inputs));
            let files: Vec<_> = inputs
                .iter()
                .map(|split| self.open_split(split, job))
                .collect::<Result<_>>()?;
            let merge = split::Merge {
                spec: &spec,
                duplicates,
                options,
                memory_limit: how.memory_limit_bytes as usize / at_once,
            };
            let (split, dropped) =
                self.write_split(id, job, |file| merge.write(&files, file, id.clone(), job))?;
            let rows: u64 = inputs.iter().map(|input| input.num_rows).sum();
            if split.num_rows + dropped != rows {
                return Err(Error::Corrupt(format!(
                    "splits that the metastore credits with {rows} rows hold {}; verify {} and the \
                     others of its window",
                    split.num_rows + dropped,
                    inputs[0].path
                )));
            }
            Ok((self.with_path(split), dropped))
        };
        let merged: Vec<_> = job.parallel(|| merges.par_iter().zip(&ids).map(run).collect())?;
        self.location().join("data").sync_folder()?;
        Ok(Staged {
            lease_id: lease_id.to_owned(),
            duplicates_dropped: merged.iter().map(|(_, dropped)| dropped).sum(),
            splits: merged.into_iter().map(|(split, _)| split).collect(),
            ..Staged::default()
        })
    }
}
