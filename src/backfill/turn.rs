//! Committing beside other runs.
//!
//! What a run loads depends on the checkpoints as it read them. So each of its commits replaces the
//! checkpoint `turn/1`, and is made only if that is still as the run last saw it. If it is not, the
//! run reads what the others have committed, and goes on if that has nothing to do with its own.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde_json::Value;

use super::loaded_files::{StoredFile, is_file_key, parse, set};
use crate::index::{Checkpoint, Committed, Index, SourceId, Staged, Unload};
use crate::source::fingerprint::{Fingerprint, Prefix};
use crate::{Error, Job, Result};

const TURN: &str = "turn/1";

/// What other runs have committed since this one read the checkpoints.
#[derive(Default)]
pub(super) struct OthersWork {
    /// The checkpoints that they set or removed.
    pub keys: HashSet<String>,
    /// The last milestone in the head of each content that they stored, and all milestones there.
    heads: HashSet<Prefix>,
    milestones: HashSet<Prefix>,
}

impl OthersWork {
    /// Whether they stored a content that `content` may start with, or be the start of.
    pub fn has_content_like(&self, content: &Fingerprint) -> bool {
        self.milestones.contains(&content.head())
            || (content.head_milestones().iter()).any(|own| self.heads.contains(own))
    }
}

/// An index's checkpoints, as one run knows them.
#[derive(Default)]
pub(super) struct Turns {
    pub checkpoints: BTreeMap<String, Value>,
    pub others: OthersWork,
}

impl Turns {
    pub fn read(index: Option<&Index>, job: &Job) -> Result<Self> {
        let checkpoints = index.map(|index| index.checkpoints(job)).transpose()?;
        Ok(Self {
            checkpoints: checkpoints.unwrap_or_default(),
            others: OthersWork::default(),
        })
    }

    /// Publishes splits and checkpoints, in place of the rows of the `dropped` sources. It gives
    /// None and does nothing if the others' work `clashes` with that, or touches its checkpoints.
    pub fn commit(
        &mut self,
        index: &Index,
        (staged, dropped): (&[Staged], &[SourceId]),
        mut checkpoints: Vec<Checkpoint>,
        clashes: impl Fn(&OthersWork) -> bool,
        job: &Job,
    ) -> Result<Option<Committed>> {
        checkpoints.push(set(
            TURN.to_owned(),
            format!("{:016x}", rand::random::<u64>()),
        ));
        loop {
            let is_touched = |own: &Checkpoint| self.others.keys.contains(&own.key);
            if checkpoints.iter().any(is_touched) || clashes(&self.others) {
                return Ok(None);
            }
            let turn = self.checkpoints.get(TURN).cloned().unwrap_or_default();
            let old = Unload {
                sources: dropped.to_vec(),
                only_if: vec![(TURN.to_owned(), turn)],
                ..Unload::default()
            };
            match index.publish_replacing(staged, &checkpoints, &old, job) {
                Err(Error::CheckpointKnown(_)) => self.catch_up(index, job)?,
                Err(error) => return Err(error),
                Ok(committed) => {
                    for Checkpoint { key, value, .. } in checkpoints {
                        match value {
                            Value::Null => self.checkpoints.remove(&key),
                            value => self.checkpoints.insert(key, value),
                        };
                    }
                    return Ok(Some(committed));
                }
            }
        }
    }

    fn catch_up(&mut self, index: &Index, job: &Job) -> Result<()> {
        let mut before = std::mem::replace(&mut self.checkpoints, index.checkpoints(job)?);
        for (key, value) in &self.checkpoints {
            if before.remove(key).as_ref() == Some(value) || key == TURN {
                continue;
            }
            self.others.keys.insert(key.clone());
            if is_file_key(key)
                && let StoredFile {
                    content: Some(content),
                    rows: 1..,
                    ..
                } = parse(key, value)?
            {
                self.others.heads.insert(content.head());
                self.others.milestones.extend(content.head_milestones());
            }
        }
        (self.others.keys).extend(before.into_keys().filter(|key| key != TURN));
        Ok(())
    }
}
