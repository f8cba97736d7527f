//! An index as a source: its live splits, and what each was made from.
//!
//! A backfill knows files by their content, but compaction moves the same rows into new files. The
//! index's log says which splits each commit replaced, and so whether a new split has new rows.
//! The log also needs no metastore, wherever that is.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use serde::Deserialize;

use crate::index::Index;
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

/// The first record of an index's log.
pub(super) const INDEX_MARK: &str = "log/00000000000000000001.json";
/// The operations whose splits hold no row that those which they replace lacked.
const ADD_NO_ROWS: [&str; 5] = ["compact", "expire", "delete", "unload", "rewrite"];

/// What a record of the log says about splits.
#[derive(Debug, Deserialize)]
struct Step {
    number: usize,
    operation: String,
    #[serde(default)]
    added: Vec<String>,
    #[serde(default)]
    removed: Vec<String>,
}

/// How much of a split's rows a destination has.
#[derive(Clone, Copy, PartialEq)]
enum Loaded {
    None,
    All,
    /// Some. The split is a compaction, by the step at this position, of splits of which it has some.
    Merged(usize),
    /// Some, or it cannot be told.
    Some,
}

/// What a backfill is to do about a live split.
pub enum SplitPlan<'a> {
    /// The destination has all its rows.
    Skip,
    /// Load these files, which hold the rows that it lacks. Other splits may name them too.
    Load(Vec<&'a Entry>),
    /// The destination has some of its rows, and no file holds just the others.
    Refuse,
}

/// The splits of one index, live and replaced.
#[derive(Debug)]
pub struct Lineage {
    steps: Vec<Step>,
    live: HashSet<String>,
    /// The splits that have a file, by id.
    files: HashMap<String, Entry>,
}

/// The id of the split in the file at `path`, if that is a split.
pub fn split_id(path: &str) -> Option<&str> {
    (path.rsplit(std::path::is_separator).next())?.strip_suffix(".parquet")
}

impl Lineage {
    pub(super) fn read(index: &Location, job: &Job) -> Result<Self> {
        // Opening checks the format's version, and completes the log after a crash.
        // It fails where the metastore is elsewhere, and then the log serves as it is.
        match Index::open(index, None, job) {
            Ok(_) | Err(Error::Metastore(_) | Error::Argument(_)) => {}
            Err(error) => return Err(error),
        }
        let damaged = |what: String| {
            Error::Corrupt(format!(
                "the index at {index} {what}; mend it with Index.repair()"
            ))
        };
        let mut records = index.join("log").list(job)?;
        let is_number = |stem: &str| stem.bytes().all(|digit| digit.is_ascii_digit());
        records.retain(|record| record.name.strip_suffix(".json").is_some_and(is_number));
        let step = |(position, record): (usize, &Entry)| {
            let step = serde_json::from_slice::<Step>(&record.location.read(job)?).ok();
            (step.filter(|step| step.number == position + 1))
                .ok_or_else(|| damaged(format!("has no sound record of commit {}", position + 1)))
        };
        let steps: Vec<_> = job.parallel(|| records.par_iter().enumerate().map(step).collect())?;
        if let Some(lost) = steps.iter().find(|step| step.operation == "lost") {
            return Err(Error::Source(format!(
                "the log of the index at {index} lacks commit {}; export() its splits to a folder, \
                 and read those",
                lost.number
            )));
        }
        let mut live = HashSet::new();
        for step in &steps {
            step.removed.iter().for_each(|id| drop(live.take(id)));
            live.extend(step.added.iter().cloned());
        }
        let files = index.join("data").list(job)?.into_iter();
        let files: HashMap<_, _> =
            (files.filter_map(|file| Some((split_id(&file.name)?.to_owned(), file)))).collect();
        match live.iter().find(|id| !files.contains_key(*id)) {
            Some(id) => Err(damaged(format!("has lost the file of its split {id}"))),
            None => Ok(Self { steps, live, files }),
        }
    }

    /// The files of the live splits, oldest first.
    pub(super) fn live_files(&self) -> impl Iterator<Item = &Entry> {
        let added = self.steps.iter().flat_map(|step| &step.added);
        (added.filter(|id| self.live.contains(*id))).map(|id| &self.files[id])
    }

    /// The plan for each live split, by id, for a destination that has `loaded` these splits.
    pub fn plans(&self, loaded: &HashSet<&str>) -> HashMap<&str, SplitPlan<'_>> {
        let (states, intact) = (self.states(loaded), self.intact());
        let plan = |id: &str| {
            let (mut waiting, mut seen, mut files) = (vec![id], HashSet::new(), Vec::new());
            while let Some(id) = waiting.pop() {
                match (states.get(id), self.files.get(id)) {
                    (Some(Loaded::All), _) => {}
                    (Some(Loaded::None), Some(file)) => files.push(file),
                    (Some(&Loaded::Merged(step)), _) if intact.contains(&step) => {
                        let parts = self.steps[step].removed.iter().map(String::as_str);
                        waiting.extend(parts.filter(|part| seen.insert(*part)));
                    }
                    _ => return SplitPlan::Refuse,
                }
            }
            match files.is_empty() {
                true => SplitPlan::Skip,
                false => SplitPlan::Load(files),
            }
        };
        self.live.iter().map(|id| (&**id, plan(id))).collect()
    }

    fn states(&self, loaded: &HashSet<&str>) -> HashMap<&str, Loaded> {
        // The splits whose rows went into one that was loaded. A restore can bring them back.
        let mut passed_on = HashSet::new();
        for step in self
            .steps
            .iter()
            .rev()
            .filter(|step| step.operation != "restore")
        {
            if (step.added.iter()).any(|id| loaded.contains(&**id) || passed_on.contains(id)) {
                passed_on.extend(&step.removed);
            }
        }
        let mut states = HashMap::new();
        for (position, step) in self.steps.iter().enumerate() {
            let all = |state| (step.removed.iter()).all(|id| states.get(&**id) == Some(&state));
            let inherited = match &*step.operation {
                _ if all(Loaded::None) => Loaded::None,
                operation if all(Loaded::All) && ADD_NO_ROWS.contains(&operation) => Loaded::All,
                "compact" => Loaded::Merged(position),
                _ => Loaded::Some,
            };
            for id in &step.added {
                let state = match states.get(&**id) {
                    _ if loaded.contains(&**id) => Loaded::All,
                    None => inherited,
                    Some(Loaded::All) => Loaded::All,
                    Some(_) if passed_on.contains(id) => Loaded::Some,
                    Some(earlier) => *earlier,
                };
                states.insert(&**id, state);
            }
        }
        states
    }

    /// The positions of the compactions whose rows are all still live.
    fn intact(&self) -> HashSet<usize> {
        let (mut splits, mut steps) = (self.live.iter().collect::<HashSet<_>>(), HashSet::new());
        for (position, step) in self.steps.iter().enumerate().rev() {
            if step.operation == "compact" && step.added.iter().all(|id| splits.contains(id)) {
                splits.extend(&step.removed);
                steps.insert(position);
            }
        }
        steps
    }
}

/// Two are the same only if they are one reading of the log.
impl PartialEq for Lineage {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Lineage {}
