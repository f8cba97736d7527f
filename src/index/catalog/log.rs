//! The records under `log/`, which are the index's history.
//!
//! Where the log is ahead, the metastore catches up. Where it has lost records at its end, or
//! release 0.2.0 died before it wrote them, they are copied from the metastore.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::commit::Commit;
use crate::index::Index;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// Whoever makes a commit with a multiple of this number looks whether a log checkpoint is due.
pub(super) const CHECKPOINT_INTERVAL: u64 = 50;
/// How many files are fetched between two reports of progress.
const MAX_FILES_AT_ONCE: usize = 256;
/// How a user mends an index that does not open.
pub(in crate::index) const REPAIR_ADVICE: &str =
    "run `sortsplit index repair`, or Index.open(..., unchecked=True).repair()";

/// Fetches something for each item, in parallel, and reports progress in this stage and unit.
pub(in crate::index) fn fetch_all<T: Sync, U: Send>(
    items: &[T],
    (stage, unit): (&'static str, &'static str),
    job: &Job,
    fetch: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let mut fetched = Vec::new();
    for items_now in items.chunks(MAX_FILES_AT_ONCE) {
        job.progress(stage, unit, fetched.len() as u64, Some(items.len() as u64));
        let one = |item| job.check().and_then(|()| fetch(item));
        fetched.extend(job.parallel(|| items_now.par_iter().map(one).collect::<Result<Vec<_>>>())?);
    }
    Ok(fetched)
}

/// Adds the way out to an error about a damaged log.
pub(in crate::index) fn advising_repair(error: Error) -> Error {
    match error {
        Error::Corrupt(damage) => Error::Corrupt(format!("{damage}; {REPAIR_ADVICE}")),
        other => other,
    }
}

pub(in crate::index) fn record_location(index: &Location, number: u64) -> Location {
    index.join(&format!("log/{number:020}.json"))
}

/// A record's text and content, if it exists.
pub(in crate::index) fn read_record(
    index: &Location,
    number: u64,
    job: &Job,
) -> Result<Option<(String, Commit)>> {
    let location = record_location(index, number);
    let text = match location.read(job) {
        Err(Error::NotFound(_)) => return Ok(None),
        bytes => String::from_utf8_lossy(&bytes?).into_owned(),
    };
    let commit = Commit::parse(&text).map_err(|error| error.context(&location))?;
    if commit.number != number {
        return Err(Error::Corrupt(format!(
            "{location} holds commit {}",
            commit.number
        )));
    }
    Ok(Some((text, commit)))
}

impl Index {
    /// Writes the records up to `last` that the log lacks at its end.
    pub(in crate::index) fn write_log(&self, last: u64, job: &Job) -> Result<()> {
        let mut logged = last;
        while logged > 0 && !self.is_logged(logged, job)? {
            logged -= 1;
        }
        (logged + 1..=last).try_for_each(|number| self.copy_to_log(number, job))
    }

    pub(super) fn is_logged(&self, number: u64, job: &Job) -> Result<bool> {
        let location = record_location(self.location(), number);
        match location.read(job) {
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
            Ok(logged) if logged == self.record(number, job)?.as_bytes() => Ok(true),
            Ok(_) => self
                .check_not_replaced(job)
                .and(Err(Error::Conflict(format!(
                    "{location} differs from commit {number} in the metastore {}: the file was \
                 changed, or two metastores wrote to this index; {REPAIR_ADVICE}",
                    self.shared.metastore
                )))),
        }
    }

    fn record(&self, number: u64, job: &Job) -> Result<String> {
        self.peek(job, |transaction| transaction.record(number))?
            .ok_or_else(|| {
                advising_repair(Error::Corrupt(format!(
                    "the metastore lacks commit {number}"
                )))
            })
    }

    pub(in crate::index) fn copy_to_log(&self, number: u64, job: &Job) -> Result<()> {
        self.write_record(number, self.record(number, job)?, job)
    }

    pub(in crate::index) fn write_record(
        &self,
        number: u64,
        record: String,
        job: &Job,
    ) -> Result<()> {
        let location = record_location(self.location(), number);
        match location.put_new(&self.scratch(), record.into(), job) {
            // Another process may have written it meanwhile, but perhaps not synced it yet.
            Err(_) if self.is_logged(number, job)? => self.location().join("log").sync_folder(),
            outcome => outcome,
        }
    }

    /// A record's text and content. It is damage if there is none, or one of another index.
    pub(in crate::index) fn read_own_record(
        &self,
        number: u64,
        job: &Job,
    ) -> Result<(String, Commit)> {
        let file = record_location(self.location(), number);
        match read_record(self.location(), number, job)? {
            Some(record) if record.1.index_uid == self.uid() => Ok(record),
            Some(_) => Err(Error::Corrupt(format!("{file} belongs to another index"))),
            None => Err(Error::Corrupt(format!("{file} is missing"))),
        }
    }

    pub(super) fn read_records(&self, numbers: &[u64], job: &Job) -> Result<Vec<(String, Commit)>> {
        fetch_all(numbers, ("reading the log", "commits"), job, |number| {
            self.read_own_record(*number, job).map_err(advising_repair)
        })
    }

    /// The commits after commit `after` that the log has a record of. Unless that is 0, the log is
    /// searched a hundred numbers at a time, up to the first hundred that it has none of.
    pub(in crate::index) fn logged_after(&self, after: u64, job: &Job) -> Result<BTreeSet<u64>> {
        let log = self.location().join("log");
        let listed = |start: &str| -> Result<Vec<u64>> {
            let files = log.list_starting(start, job)?;
            Ok(files
                .iter()
                .filter_map(|f| record_number(&f.name))
                .collect())
        };
        if after == 0 {
            return Ok(listed("")?.into_iter().collect());
        }
        let mut found = BTreeSet::new();
        for hundred in after / 100.. {
            let first = hundred * 100;
            if log.local_path().is_none() {
                found.extend(listed(&format!("{hundred:018}"))?);
            } else {
                // A local folder can only be listed whole.
                for number in first.max(after)..first + 100 {
                    let exists = record_location(self.location(), number).exists(job)?;
                    found.extend(exists.then_some(number));
                }
            }
            if first > after && found.last().is_none_or(|last| *last < first) {
                break;
            }
        }
        Ok(found.split_off(&(after + 1)))
    }
}

/// The commit number in a record's file name.
pub(in crate::index) fn record_number(name: &str) -> Option<u64> {
    name.strip_suffix(".json")
        .filter(|digits| digits.len() == 20)?
        .parse()
        .ok()
}
