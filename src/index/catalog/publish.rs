//! Making staged splits live.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::commit::{Commit, Mark, MarkKind, Operation};
use super::metastore::Transaction;
use super::window;
use crate::core::types;
use crate::index::{Columns, Delivery, DeliveryState, Index, State};
use crate::model::{SourceId, names};
use crate::split::SplitMetadata;
use crate::{Error, Job, Result};

/// Splits that are written but not yet part of the index. It may travel between processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Staged {
    pub(in crate::index) lease_id: String,
    pub(in crate::index) splits: Vec<SplitMetadata>,
    /// The columns of the rows that went into the splits.
    pub(in crate::index) columns: Columns,
    /// If map keys stayed in their maps for want of a place, the columns that the writer knew of.
    /// A writer that shares no metastore with it may have given other keys a column.
    pub(in crate::index) known_at_overflow: Option<HashSet<String>>,
    pub(in crate::index) duplicates_dropped: u64,
    /// The appender's limit, which also binds merges of these splits.
    pub(in crate::index) memory_limit_bytes: Option<u64>,
    /// Set if only samples that the index does not have may be published.
    pub(in crate::index) compared: Option<Compared>,
}

/// Staged rows repeat none of the index's as of this commit, apart from those of these sources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::index) struct Compared {
    pub commit: u64,
    pub ignored: Vec<SourceId>,
    pub other_value: OtherValue,
}

/// What it means that a series has two values at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OtherValue {
    /// The sources contradict each other. The first value stands, with a warning.
    #[default]
    Conflict,
    /// Two replicas have measured the same thing. The first value stands.
    Replica,
    /// Reading options may have made one series of several. Each value is stored.
    Sample,
}

impl Staged {
    /// How many splits there are.
    pub fn num_splits(&self) -> usize {
        self.splits.len()
    }

    /// Their rows.
    pub fn num_rows(&self) -> u64 {
        self.splits.iter().map(|split| split.num_rows).sum()
    }

    /// Their size.
    pub fn size_bytes(&self) -> u64 {
        self.splits.iter().map(|split| split.size_bytes).sum()
    }

    /// The exact repeats that were left out of them.
    pub fn duplicates_dropped(&self) -> u64 {
        self.duplicates_dropped
    }

    pub(in crate::index) fn join(parts: &[Self]) -> Result<Self> {
        let mut all = Self::default();
        for part in parts {
            all.lease_id.clone_from(&part.lease_id);
            all.memory_limit_bytes = part.memory_limit_bytes;
            all.splits.extend_from_slice(&part.splits);
            all.columns.absorb(&part.columns)?;
            if let Some(known) = &part.known_at_overflow {
                let by_all = all.known_at_overflow.get_or_insert_with(|| known.clone());
                by_all.retain(|name| known.contains(name));
            }
            if let Some(own) = &part.compared {
                let joined = all.compared.get_or_insert_with(|| own.clone());
                joined.commit = joined.commit.min(own.commit);
                joined.ignored.extend(&own.ignored);
                joined.ignored.sort_unstable();
                joined.ignored.dedup();
            }
            all.duplicates_dropped += part.duplicates_dropped;
        }
        Ok(all)
    }
}

pub(in crate::index) fn ids_of(splits: &[SplitMetadata]) -> Vec<String> {
    splits.iter().map(|split| split.split_id.clone()).collect()
}

/// A loader's record of what it has stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// What was loaded.
    pub key: String,
    /// Anything that the loader wants back. Null removes the checkpoint.
    pub value: Value,
    /// Whether it may take the place of a checkpoint of the same key.
    pub replace: bool,
}

/// What a commit stored.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Committed {
    /// The new splits.
    pub splits: Vec<SplitMetadata>,
    /// The exact repeats that were left out.
    pub duplicates_dropped: u64,
    /// Whether nothing was stored because the batch had been committed before.
    pub repeated: bool,
    /// The rows of the sources that it replaced or unloaded.
    pub rows_removed: u64,
    /// Its number, if anything changed.
    pub commit: Option<u64>,
}

impl Index {
    /// Publishes staged splits and checkpoints in one commit. If a checkpoint's key is there
    /// already, it fails with [`Error::CheckpointKnown`] and stores nothing.
    pub fn publish(
        &self,
        staged: &[Staged],
        checkpoints: &[Checkpoint],
        job: &Job,
    ) -> Result<Committed> {
        self.publish_if(Staged::join(staged)?, job, |transaction, commit| {
            add_checkpoints(transaction, commit, checkpoints).map(|()| true)
        })
    }

    /// Every checkpoint's value by its key. Checkpoints outlast compaction and expiry.
    pub fn checkpoints(&self, job: &Job) -> Result<BTreeMap<String, Value>> {
        let marks =
            self.peek_caught_up(job, |transaction| transaction.marks(MarkKind::Checkpoint))?;
        Ok(marks
            .into_iter()
            .map(|mark| (mark.key, mark.value))
            .collect())
    }

    /// Deletes staged splits. Published ones are left alone.
    pub fn discard(&self, staged: &[Staged], job: &Job) -> Result<()> {
        staged
            .iter()
            .try_for_each(|part| self.discard_splits(&ids_of(&part.splits), &part.lease_id, job))
    }

    /// Publishes an appender's splits, unless `batch_id` has been committed before.
    pub(in crate::index) fn publish_batch(
        &self,
        staged: Staged,
        batch_id: Option<&str>,
        digest: &str,
        job: &Job,
    ) -> Result<Committed> {
        let is_empty = staged.splits.is_empty();
        let mut earlier = None;
        let committed = self.publish_if(staged, job, |transaction, commit| {
            if let Some(batch_id) = batch_id {
                if is_repeat(transaction, batch_id, digest)? {
                    return Ok(false);
                }
                commit
                    .marks
                    .push(Mark::new(MarkKind::Batch, batch_id, digest));
            }
            earlier = transaction
                .mark(MarkKind::Content, digest)?
                .map(|mark| mark.value);
            if earlier.is_none() && !is_empty {
                commit
                    .marks
                    .push(Mark::new(MarkKind::Content, digest, commit.number));
            }
            Ok(!(self.skips_repeats && batch_id.is_none() && earlier.is_some()))
        })?;
        if let (None, Some(commit)) = (batch_id, earlier) {
            job.warn(match committed.repeated {
                true => format!(
                    "commit {commit} stored these same rows, so they were not stored again; pass a \
                     new batch_id= to store them twice"
                ),
                false => format!(
                    "commit {commit} stored these same rows, and they are now stored again; pass \
                     batch_id= to make an append safe to repeat"
                ),
            });
        }
        Ok(committed)
    }

    pub(in crate::index) fn publish_if(
        &self,
        staged: Staged,
        job: &Job,
        mut admit: impl FnMut(&mut Transaction, &mut Commit) -> Result<bool>,
    ) -> Result<Committed> {
        let (mut repeated, mut number) = (false, None);
        self.commit(
            Operation::Append,
            &staged.splits,
            job,
            |transaction, state, commit| {
                repeated = !admit(transaction, commit)?;
                if repeated
                    || (staged.splits.is_empty()
                        && commit.marks.is_empty()
                        && commit.removed_marks.is_empty())
                {
                    return Ok(false);
                }
                number = Some(commit.number);
                self.owe(&staged.splits, &state, commit);
                add_staged(transaction, &state, commit, &staged)?;
                Ok(true)
            },
        )?;
        Ok(match repeated {
            true => Committed {
                repeated,
                ..Committed::default()
            },
            false => Committed {
                splits: staged.splits,
                duplicates_dropped: staged.duplicates_dropped,
                repeated,
                rows_removed: 0,
                commit: number,
            },
        })
    }

    /// Records in a commit that its new splits are owed to this handle's destinations.
    pub(in crate::index) fn owe(
        &self,
        splits: &[SplitMetadata],
        state: &State,
        commit: &mut Commit,
    ) {
        for split in splits {
            let deliveries = self.owed_to.iter().map(|destination| Delivery {
                destination: destination.clone(),
                split_id: split.split_id.clone(),
                num_rows: split.num_rows,
                commit: commit.number,
                window_start_secs: window::start_secs(split, state.settings.window_secs),
                state: DeliveryState::Pending,
                note: Value::Null,
            });
            commit.deliveries.extend(deliveries);
        }
    }
}

/// Puts checkpoints into a commit. It fails with [`Error::CheckpointKnown`] if one is there already
/// and may not be replaced.
pub(in crate::index) fn add_checkpoints(
    transaction: &mut Transaction,
    commit: &mut Commit,
    checkpoints: &[Checkpoint],
) -> Result<()> {
    let mut are_set = HashMap::new();
    for Checkpoint {
        key,
        value,
        replace,
    } in checkpoints
    {
        let is_known = match are_set.insert(key, !value.is_null()) {
            Some(is_set) => is_set,
            None => transaction.mark(MarkKind::Checkpoint, key)?.is_some(),
        };
        if is_known && !replace {
            return Err(Error::CheckpointKnown(format!(
                "the index has the checkpoint {key} already"
            )));
        }
        match value {
            Value::Null => commit.remove_mark(MarkKind::Checkpoint, key),
            _ => (commit.marks).push(Mark::new(MarkKind::Checkpoint, key, value.clone())),
        }
    }
    Ok(())
}

/// Puts staged splits, and the columns that they bring, into a commit.
pub(in crate::index) fn add_staged(
    transaction: &mut Transaction,
    state: &State,
    commit: &mut Commit,
    staged: &Staged,
) -> Result<()> {
    let window_secs = state.settings.window_secs;
    if let Some(split) = (staged.splits.iter()).find(|split| window::crosses(split, window_secs)) {
        return Err(Error::Conflict(format!(
            "the index's window changed while split {} was written; nothing was stored, so try \
             again",
            split.split_id
        )));
    }
    add_splits(transaction, commit, &staged.splits)?;
    let mut columns = state.columns.clone();
    columns.absorb(&staged.columns)?;
    for column in &mut columns.columns {
        let name = column.name();
        let in_new = (staged.known_at_overflow.as_ref()).is_some_and(|known| !known.contains(name));
        let in_old = state.columns.keys_overflowed && state.columns.get(name).is_none();
        let is_label = types::is_string(column.field.data_type()) && !names::is_reserved(name);
        column.also_in_maps |= is_label && (in_new || in_old);
    }
    if columns != state.columns {
        commit.columns = Some(columns);
    }
    Ok(())
}

/// Puts staged splits into a commit, whose rows the index has had before.
pub(in crate::index) fn add_splits(
    transaction: &mut Transaction,
    commit: &mut Commit,
    splits: &[SplitMetadata],
) -> Result<()> {
    let mut seen = HashSet::new();
    for split_id in splits.iter().map(|split| &split.split_id) {
        if !seen.insert(split_id) || !transaction.is_staged(split_id)? {
            return Err(Error::Conflict(format!(
                "split {split_id} is no longer staged: it was published already, or gc took it \
                 after its writer lost touch with the metastore; nothing was stored, so append \
                 again"
            )));
        }
    }
    commit.added.extend(ids_of(splits));
    Ok(())
}

fn is_repeat(transaction: &mut Transaction, batch_id: &str, digest: &str) -> Result<bool> {
    match transaction.mark(MarkKind::Batch, batch_id)? {
        Some(mark) if mark.value != digest => Err(Error::Conflict(format!(
            "batch_id={batch_id:?} was committed before with other rows; nothing was stored, so \
             give these rows an id of their own"
        ))),
        known => Ok(known.is_some()),
    }
}
