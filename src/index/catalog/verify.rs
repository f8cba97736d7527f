//! Checking a whole index: its log, its metastore and every page of its live splits.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::commit::from_json;
use super::handle::file_name;
use super::ledger::Ledger;
use super::log::fetch_all;
use crate::core::executor::{Executor, Task, run_all};
use crate::index::Index;
use crate::split::{self, SplitMetadata};
use crate::storage::{Location, StorageOptions};
use crate::{Error, Job, Result};

/// What [`Index::verify`] found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct IndexVerification {
    /// A sentence for each thing that is wrong.
    pub problems: Vec<String>,
    /// How many commits were checked.
    pub num_commits: u64,
    /// How many live splits were checked.
    pub num_splits: u64,
    /// Files in `data/` that no commit or writer names. They are never read, and gc leaves them.
    pub unknown_files: Vec<String>,
}

/// The outcome of reading all of a split's file.
#[derive(Serialize, Deserialize)]
pub enum Condition {
    /// It is sound, and has this footer.
    Sound(Box<SplitMetadata>),
    /// The sentence says that it is missing, or how it is damaged.
    Lost(String),
    /// The sentence says that its footer names a later format, which may be damage too.
    Newer(String),
}

/// Splits to read and check. It needs no metastore, so it also serves an index that does not open.
#[derive(Serialize, Deserialize)]
pub struct VerifyTask {
    folder: String,
    storage: StorageOptions,
    split_ids: Vec<String>,
}

impl Task for VerifyTask {
    type Outcome = Vec<Condition>;
}

impl VerifyTask {
    /// The condition of each of its splits.
    pub fn run(&self, job: &Job) -> Result<Vec<Condition>> {
        let folder = Location::parse(&self.folder, &self.storage)?;
        fetch_all(&self.split_ids, ("verifying", "splits"), job, |split_id| {
            condition_of(&folder.join(&file_name(split_id)), split_id, job)
        })
    }
}

pub(super) fn condition_of(file: &Location, split_id: &str, job: &Job) -> Result<Condition> {
    let read = split::verify(file, job).and_then(|problems| match problems.first() {
        Some(first) => Err(Error::Corrupt(first.clone())),
        None => split::read_metadata(file, job),
    });
    Ok(Condition::Lost(match read {
        Ok(footer) if footer.split_id == split_id => return Ok(Condition::Sound(footer.into())),
        Ok(footer) => format!("the file {file} holds another split, {}", footer.split_id),
        Err(Error::NotFound(_)) => format!("the split {file} is missing"),
        Err(Error::Corrupt(damage)) => format!("the split {file} is damaged: {damage}"),
        Err(Error::Version(refusal)) => return Ok(Condition::Newer(refusal)),
        Err(error) => return Err(error),
    }))
}

/// Whether the metastore's `stored` metadata would plan and prune as the footer does.
pub(super) fn describes(stored: &str, footer: &SplitMetadata) -> bool {
    from_json(stored).is_ok_and(|stored: SplitMetadata| {
        (stored.num_rows, stored.size_bytes) == (footer.num_rows, footer.size_bytes)
            && (&stored.time, &stored.sources) == (&footer.time, &footer.sources)
            && (&stored.min_values, &stored.max_values) == (&footer.min_values, &footer.max_values)
            && (&stored.regexes, &stored.null_counts) == (&footer.regexes, &footer.null_counts)
            && (&stored.split_id, &stored.sort_schema) == (&footer.split_id, &footer.sort_schema)
    })
}

impl Index {
    /// Checks the log, the metastore and the live splits against each other. Others may write
    /// meanwhile, and the index need not open.
    pub fn verify(
        &self,
        executor: &mut dyn Executor<VerifyTask>,
        job: &Job,
    ) -> Result<IndexVerification> {
        // Files are listed before the rows are read, since a row is older than its file.
        let files = self.data().list(job)?;
        let audit = self.audit(job)?;
        let mut report = IndexVerification {
            problems: audit.faults.iter().map(ToString::to_string).collect(),
            num_commits: audit.records.len() as u64,
            ..IndexVerification::default()
        };
        let Some(ledger) = &audit.ledger else {
            let unknown = "lost records leave it unknown which splits are live";
            report.problems.push(unknown.into());
            return Ok(report);
        };
        let conditions = self.conditions(ledger, executor, job)?;
        report.num_splits = conditions.len() as u64;
        let mut lost = Vec::new();
        for (split_id, condition) in conditions {
            match (condition, audit.stored_splits.get(&split_id)) {
                (Condition::Lost(how), _) => lost.push((split_id, how)),
                (Condition::Sound(footer), Some(stored)) if !describes(stored, &footer) => {
                    report.problems.push(format!(
                        "the metastore does not describe the split {} as its footer does",
                        footer.path
                    ));
                }
                _ => {}
            }
        }
        let mut known: HashSet<_> = (audit.records.iter())
            .flat_map(|(_, commit)| &commit.added)
            .chain(&ledger.live())
            .map(|split_id| file_name(split_id))
            .collect();
        if audit.stored_commit > 0 {
            // A split that was replaced and collected while this ran is no loss.
            let last = self.last_commit(job)?;
            let later = self.commits(ledger.number + 1..=last, job)?;
            let replaced: HashSet<_> = later.iter().flat_map(|commit| &commit.removed).collect();
            lost.retain(|(split_id, _)| !replaced.contains(split_id));
            known.extend(audit.unpublished.iter().map(|split_id| file_name(split_id)));
        }
        report.problems.extend(lost.into_iter().map(|(_, how)| how));
        report.problems.extend(self.view_problem(job)?);
        for file in files.iter().filter(|file| !known.contains(&file.name)) {
            if file.location.exists(job)? {
                report.unknown_files.push(file.location.to_string());
            }
        }
        Ok(report)
    }

    /// The condition of each live split of a ledger, oldest commit first.
    pub(super) fn conditions(
        &self,
        ledger: &Ledger,
        executor: &mut dyn Executor<VerifyTask>,
        job: &Job,
    ) -> Result<Vec<(String, Condition)>> {
        let task = |split_ids: &[String]| VerifyTask {
            folder: self.data().to_string(),
            storage: self.location().options().clone(),
            split_ids: split_ids.to_vec(),
        };
        let live = ledger.live();
        let conditions = run_all(executor, &live, task, "verifying", job)?;
        let decide = |(split_id, condition): (String, Condition)| {
            let Condition::Newer(refusal) = condition else {
                return Ok((split_id, condition));
            };
            match self.split(&split_id, job) {
                Ok(stored) if (1..=split::FORMAT_VERSION).contains(&stored.format_version) => {
                    let how = format!("the split {} is damaged: its version changed", stored.path);
                    Ok((split_id, Condition::Lost(how)))
                }
                _ => Err(Error::Version(refusal)),
            }
        };
        let conditions = conditions.into_iter().flatten();
        live.into_iter().zip(conditions).map(decide).collect()
    }
}
