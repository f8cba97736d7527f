//! Deleting the rows that a selector and a time range pick.

use serde::Serialize;

use super::remove::{Removal, Unwanted};
use crate::core::time::Time;
use crate::index::Index;
use crate::index::catalog::commit::Operation;
use crate::model::is_label_map;
use crate::split::read::Query;
use crate::{Error, Job, Result};

/// What a delete did, or in a dry run would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Deletion {
    /// The rows that matched.
    pub rows_deleted: u64,
    /// Splits that were written again without them.
    pub splits_rewritten: u64,
    /// Splits that held no other rows.
    pub splits_dropped: u64,
    /// The number of the commit, if there was one.
    pub commit: Option<u64>,
    /// Whether the rows were only counted.
    pub dry_run: bool,
}

impl Query {
    /// The query with its times as instants, for a call that changes rows and so must not guess.
    /// `now-1h` then also means the same however often the call looks at the index.
    pub fn certain(&self) -> Result<Self> {
        let nanos = |time: Option<Time>, name| time.map(|t| t.certain_nanos(name)).transpose();
        let (start, end) = (nanos(self.start, "start")?, nanos(self.end, "end")?);
        if start.zip(end).is_some_and(|(start, end)| start > end) {
            return Err(Error::Argument("start is after end; swap them".into()));
        }
        Ok(Self {
            selector: self.selector.clone(),
            start: start.map(Time::Nanos),
            end: end.map(Time::Nanos),
        })
    }
}

impl Index {
    /// Removes the rows that a scan for `query` returns, in one commit.
    pub fn delete(&self, query: &Query, dry_run: bool, job: &Job) -> Result<Deletion> {
        self.check_deletable(query, job)?;
        let done = self.delete_unchecked(query, dry_run, job)?;
        if done.commit.is_some() {
            self.warn_of_other_copies(job)?;
        }
        Ok(done)
    }

    /// The same for a query that another index has found to be no mistake.
    pub(crate) fn delete_unchecked(
        &self,
        query: &Query,
        dry_run: bool,
        job: &Job,
    ) -> Result<Deletion> {
        let query = query.certain()?;
        let unwanted = Unwanted::Rows(query.clone());
        let removal = Removal::new(self, &unwanted, &[]);
        let removed = if dry_run {
            removal.dry_run(job)?
        } else {
            let tombstone = self.despite_gc(job, || self.tombstone_of(&query, job))?;
            removal.commit(Operation::Delete, &[], job, |transaction, _, commit| {
                if let Some(tombstone) = &tombstone {
                    tombstone.record(transaction, commit)?;
                }
                Ok(!commit.removed.is_empty())
            })?
        };
        Ok(Deletion {
            rows_deleted: removed.rows,
            splits_rewritten: removed.splits_rewritten,
            splits_dropped: removed.splits_dropped,
            commit: removed.commit,
            dry_run,
        })
    }

    /// Refuses a query that would delete more than its author can have meant.
    fn check_deletable(&self, query: &Query, job: &Job) -> Result<()> {
        if query.selector.matchers().is_empty() && !query.has_time_range() {
            return Err(Error::Argument(
                "delete needs a selector, a start or an end, since it would otherwise remove \
                 every row"
                    .into(),
            ));
        }
        let columns = self.state(job)?.columns;
        let schema = columns.schema();
        if schema.fields().is_empty() || schema.fields().iter().any(|field| is_label_map(field)) {
            return Ok(());
        }
        // Every row passes `{hots!="a"}`, as it lacks that label.
        let selector = columns.bind(query, job)?.selector;
        match (selector.absent_labels(&schema)?.iter()).find(|absent| absent.0.matches(b"")) {
            Some((matcher, sentence, _)) => Err(Error::Selector(format!(
                "nothing was deleted, as every row would pass the test of \"{}\": {sentence}",
                matcher.label()
            ))),
            None => Ok(()),
        }
    }
}
