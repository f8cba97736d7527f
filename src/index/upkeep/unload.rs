//! Counting the rows of sources, and taking sources out.

use std::collections::BTreeMap;

use super::remove::{Removal, Unwanted};
use crate::index::catalog::commit::{MarkKind, Operation};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{add_checkpoints, add_staged};
use crate::index::{Checkpoint, Committed, Index, Staged};
use crate::model::SourceId;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Error, Job, Result};

/// What a loader takes out of an index.
#[derive(Clone, Debug, Default)]
pub struct Unload {
    /// The sources whose rows go. A row that another source also brought stays.
    pub sources: Vec<SourceId>,
    /// The keys of the checkpoints that are forgotten.
    pub checkpoints: Vec<String>,
    /// The values that these checkpoints must still have, where null is none.
    pub only_if: Vec<(String, serde_json::Value)>,
}

impl Unload {
    fn check_conditions(&self, transaction: &mut Transaction) -> Result<()> {
        for (key, value) in &self.only_if {
            let mark = transaction.mark(MarkKind::Checkpoint, key)?;
            if mark.map(|mark| mark.value).unwrap_or_default() != *value {
                let message = format!("another run has just changed the checkpoint {key}");
                return Err(Error::CheckpointKnown(message));
            }
        }
        Ok(())
    }
}

/// The rows of each source in `splits`. None stands for rows with no recorded source. A row that
/// took the place of its repeats counts for the source of each.
pub(in crate::index) fn source_rows<'a>(
    splits: impl IntoIterator<Item = &'a SplitMetadata>,
) -> Result<BTreeMap<Option<SourceId>, u64>> {
    let mut counts = BTreeMap::new();
    for split in splits {
        for (origin, rows) in split.origins()? {
            for source in origin.sources() {
                *counts.entry(*source).or_default() += rows;
            }
        }
    }
    Ok(counts)
}

impl Index {
    /// The live rows of each source, where None is no recorded source. No file is opened.
    pub fn source_rows(&self, job: &Job) -> Result<BTreeMap<Option<SourceId>, u64>> {
        let snapshot = self.snapshot(&Query::default(), job)?;
        source_rows(snapshot.splits.iter().map(AsRef::as_ref))
    }

    /// As [`Index::publish`], and the same commit first takes out what is `old`. The staged rows
    /// may have the same sources. If a checkpoint to forget is gone, or `only_if` is not met, it fails with
    /// [`Error::CheckpointKnown`] and changes nothing.
    pub fn publish_replacing(
        &self,
        staged: &[Staged],
        checkpoints: &[Checkpoint],
        old: &Unload,
        job: &Job,
    ) -> Result<Committed> {
        let mut staged = Staged::join(staged)?;
        loop {
            match self.try_replacing(staged.clone(), checkpoints, old, job)? {
                Committed { repeated: true, .. } => self.keep_still_new(&mut staged, &[], job)?,
                committed => return Ok(committed),
            }
        }
    }

    /// Commits nothing, and says `repeated`, if `staged` must first be compared with newer splits.
    fn try_replacing(
        &self,
        staged: Staged,
        checkpoints: &[Checkpoint],
        old: &Unload,
        job: &Job,
    ) -> Result<Committed> {
        if old.sources.is_empty() && old.checkpoints.is_empty() {
            return self.publish_if(staged.clone(), job, |transaction, commit| {
                old.check_conditions(transaction)?;
                add_checkpoints(transaction, commit, checkpoints)?;
                Ok(staged.unseen_splits(transaction)?.is_empty())
            });
        }
        let is_guard = |own: &Checkpoint| old.only_if.iter().any(|(key, _)| *key == own.key);
        let stores_nothing = (checkpoints.iter()).all(|own| own.value.is_null() || is_guard(own));
        let operation = match staged.splits.is_empty() && stores_nothing {
            true => Operation::Unload,
            false => Operation::Replace,
        };
        let forgotten = old.checkpoints.iter().map(|key| Checkpoint {
            key: key.clone(),
            value: serde_json::Value::Null,
            replace: true,
        });
        let checkpoints: Vec<_> = forgotten.chain(checkpoints.iter().cloned()).collect();
        let unwanted = Unwanted::Sources(old.sources.iter().copied().collect());
        let mut repeated = false;
        let removal = Removal::new(self, &unwanted, &[]);
        let removed = removal.commit(operation, &staged.splits, job, |t, state, commit| {
            old.check_conditions(t)?;
            for key in &old.checkpoints {
                if t.mark(MarkKind::Checkpoint, key)?.is_none() {
                    return Err(Error::CheckpointKnown(format!(
                        "another run has just replaced or unloaded {key}"
                    )));
                }
            }
            repeated = !staged.unseen_splits(t)?.is_empty();
            if repeated {
                return Ok(false);
            }
            add_checkpoints(t, commit, &checkpoints)?;
            self.owe_unload(&old.sources, commit);
            self.owe(&staged.splits, &state, commit);
            add_staged(t, &state, commit, &staged)?;
            commit.rows_added = Some(staged.num_rows());
            Ok(!(commit.added.is_empty() && commit.removed.is_empty() && checkpoints.is_empty()))
        })?;
        if removed.rows > 0 && !repeated {
            self.warn_of_other_copies(job)?;
        }
        Ok(Committed {
            splits: staged.splits,
            duplicates_dropped: staged.duplicates_dropped,
            repeated,
            rows_removed: removed.rows,
            commit: removed.commit,
        })
    }
}
