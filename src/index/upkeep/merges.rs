//! Running merges side by side, within a memory limit, and staging what they write.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::FieldRef;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::core::job::{in_turn, threads};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::ids_of;
use crate::index::{Index, Staged};
use crate::model::SortSpec;
use crate::sort::Duplicates;
use crate::split::read::ParquetFile;
use crate::split::{self, Merge, MergeInput, SplitMetadata, WriteOptions};
use crate::{Error, Job, Result};

/// Small merges run side by side up to this many input bytes and files.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_INPUTS: usize = 128;
/// Each merge that runs beside others has one file open at a time.
const MAX_MERGES_AT_ONCE: usize = 16;

/// The splits that go into one merge.
pub(in crate::index) type MergeInputs = Vec<SplitMetadata>;

pub(super) fn size_of(splits: &[SplitMetadata]) -> u64 {
    splits.iter().map(|split| split.size_bytes).sum()
}

/// Cuts merges into batches that can be open at once.
pub(super) fn batches(mut merges: &[MergeInputs]) -> impl Iterator<Item = &[MergeInputs]> {
    std::iter::from_fn(move || {
        let (mut bytes, mut inputs) = (0, 0);
        let small = merges.iter().take_while(|merge| {
            bytes += size_of(merge);
            inputs += merge.len();
            bytes <= BATCH_BYTES && inputs <= BATCH_INPUTS
        });
        merges.split_off(..small.count().max(1))
    })
}

/// What becomes one split.
pub(super) struct OpenMerge {
    pub inputs: Vec<MergeInput>,
    pub spec: SortSpec,
    /// The columns that the inputs may hold in narrower types.
    pub widened: Vec<FieldRef>,
}

/// How merges write their splits.
pub(super) struct MergeWriter<'a> {
    pub index: &'a Index,
    pub options: &'a WriteOptions,
    pub duplicates: Duplicates,
    pub lease_id: &'a str,
    pub memory_limit: usize,
}

impl MergeWriter<'_> {
    /// Opens the inputs of a batch. Small ones are many, so they are read into memory.
    pub fn open(&self, merges: &[MergeInputs], job: &Job) -> Result<Vec<ParquetFile>> {
        let inputs: Vec<_> = merges.iter().flatten().collect();
        let are_small = inputs.iter().map(|split| split.size_bytes).sum::<u64>() <= BATCH_BYTES;
        let open = |split: &&SplitMetadata| {
            let file = match are_small {
                true => self.index.fetch_split(split, job)?,
                false => self.index.open_split(split, job)?,
            };
            check_rows(split, &file).map(|()| file)
        };
        let per_task = inputs.len().div_ceil(MAX_MERGES_AT_ONCE);
        job.parallel(|| inputs.par_iter().with_min_len(per_task).map(open).collect())
    }

    /// Stages one split for each merge, in their order.
    pub fn stage(&self, merges: Vec<OpenMerge>, job: &Job) -> Result<Staged> {
        let (index, options) = (self.index, self.options);
        let ids: Vec<_> = (merges.iter())
            .map(|merge| split::new_split_id(options, &merge.inputs[0].file.schema()))
            .collect();
        if ids.is_empty() {
            return Ok(Staged::default());
        }
        index.stage_splits(&ids, self.lease_id, job)?;
        // A merge that is short of memory writes short row groups, which compress worse. So merges
        // share the limit only as far as each still gets all that it can use.
        let ample = (merges
            .iter()
            .map(|merge| Merge::ample_memory(&merge.inputs)))
        .max();
        let at_once = (self.memory_limit / ample.unwrap_or(0).max(1))
            .clamp(1, merges.len().min(threads()).min(MAX_MERGES_AT_ONCE));
        // The allocator keeps freed pages for each thread, so small pages leave room for more threads.
        let has_large_pages = (merges.iter()).any(|merge| Merge::has_large_pages(&merge.inputs));
        let job = &job.within(self.memory_limit as u64 * 3 / if has_large_pages { 4 } else { 1 });
        let merged = Mutex::new(BTreeMap::new());
        let run = |(number, open): (usize, OpenMerge)| {
            let (inputs, id) = (&open.inputs, &ids[number]);
            // A rewrite of some windows may have taken a column that the options name.
            let has = |name: &String| {
                inputs
                    .iter()
                    .any(|i| i.file.schema().index_of(name).is_ok())
            };
            let mut options = options.clone();
            options.encodings.retain(|name, _| has(name));
            options.bloom_filters.retain(has);
            let merge = Merge {
                spec: &open.spec,
                duplicates: self.duplicates,
                options: &options,
                memory_limit: self.memory_limit / at_once,
            };
            let (split, dropped) = index.write_split(id, job, |file| {
                merge.write(inputs, &open.widened, file, id.clone(), job)
            })?;
            let rows: u64 = inputs.iter().map(MergeInput::num_rows).sum();
            if split.num_rows + dropped != rows {
                return Err(Error::Corrupt(format!(
                    "splits whose footers count {rows} rows hold {}; verify {} and the others of \
                     its window",
                    split.num_rows + dropped,
                    inputs[0].file.name()
                )));
            }
            (merged.lock()).insert(number, (index.with_path(split), dropped));
            Ok(())
        };
        job.parallel(|| in_turn(merges.into_iter().enumerate(), at_once, run))?;
        index.data().sync_folder()?;
        let (splits, dropped): (_, Vec<u64>) = merged.into_inner().into_values().unzip();
        Ok(Staged {
            lease_id: self.lease_id.to_owned(),
            duplicates_dropped: dropped.iter().sum(),
            splits,
            ..Staged::default()
        })
    }
}

/// Refuses a file that cannot be the split which the metastore describes.
pub(super) fn check_rows(split: &SplitMetadata, file: &ParquetFile) -> Result<()> {
    if file.num_rows() == split.num_rows {
        return Ok(());
    }
    Err(Error::Corrupt(format!(
        "a split that the metastore credits with {} rows holds {}; verify {}",
        split.num_rows,
        file.num_rows(),
        split.path
    )))
}

/// Those of `splits` that are still live.
pub(super) fn live_among(
    splits: &[SplitMetadata],
    transaction: &mut Transaction,
) -> Result<MergeInputs> {
    let mut live = Vec::new();
    for split in splits {
        live.extend(transaction.is_live(&split.split_id)?.then(|| split.clone()));
    }
    Ok(live)
}

/// Whether an error says that a split is lost or damaged.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Corrupt(_) | Error::NotFound(_))
}

/// The groups of splits that a job had to pass over, since one in each is lost or damaged.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Damage {
    split_ids: HashSet<String>,
    /// For each group, whether a file is missing, and the message.
    causes: Vec<(bool, String)>,
}

impl Damage {
    /// Does `work` for a batch of groups. If it meets damage, it does it for each group by itself.
    pub fn sparing(
        &mut self,
        batch: &[MergeInputs],
        mut work: impl FnMut(&[MergeInputs]) -> Result<()>,
    ) -> Result<()> {
        if batch.len() > 1 {
            match work(batch) {
                Err(error) if is_damage(&error) => {}
                outcome => return outcome,
            }
        }
        for group in batch.chunks(1) {
            match work(group) {
                Err(error) if is_damage(&error) => {
                    self.split_ids.extend(ids_of(&group[0]));
                    (self.causes).push((matches!(error, Error::NotFound(_)), error.to_string()));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Whether any of `splits` was passed over.
    pub fn touches(&self, splits: &[SplitMetadata]) -> bool {
        (splits.iter()).any(|split| self.split_ids.contains(&split.split_id))
    }

    pub fn extend(&mut self, other: Self) {
        self.split_ids.extend(other.split_ids);
        self.causes.extend(other.causes);
    }

    /// Fails if anything was passed over. `done` says what became of the other splits.
    pub fn check(self, done: &str) -> Result<()> {
        let Some((is_missing, cause)) = self.causes.first() else {
            return Ok(());
        };
        let message = format!(
            "{cause}. Damage kept {} splits from being {done}, and all others were; verify() \
             lists it, and repair() takes it out",
            self.split_ids.len()
        );
        Err(match is_missing {
            true => Error::NotFound(message),
            false => Error::Corrupt(message),
        })
    }
}
