//! Formats that cut their own input into parts, since it is not lines that stand alone.

use rayon::prelude::*;

use super::cells::Fault;
use super::columns::ColumnRules;
use super::follow::Follow;
use super::rejects::Rejects;
use super::reshape::{self, Resolved, field_of};
use super::rows::Source;
use super::tags::KeyColumns;
use super::text::Parsed;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// A record that cannot be read.
pub(crate) struct BadRecord {
    /// Its place in the file, from 1.
    pub number: u64,
    pub fault: Fault,
    pub bytes: Vec<u8>,
}

/// The rows of some neighbouring records, and those records that gave none.
pub(crate) struct Part {
    pub parsed: Parsed,
    pub bad: Vec<BadRecord>,
}

/// One file's parts, in order.
pub(crate) trait Parts: Send {
    /// What a message calls a record, such as "line".
    const RECORD: &str;

    /// Some more parts, which take about `budget_bytes` at most; None at the end. It runs in the
    /// thread pool. Unless it `skips` bad records, a part may end at its first.
    fn next(&mut self, budget_bytes: usize, skips: bool, job: &Job) -> Result<Option<Vec<Part>>>;
}

/// Where a file's tags, its bad records and the news of its reading go.
pub(crate) struct Outlets {
    pub homes: KeyColumns,
    /// None where a bad record fails the file.
    pub rejects: Option<Rejects>,
    /// None unless the file may grow.
    pub follow: Option<Follow>,
}

impl Outlets {
    /// The rows of `parts`.
    pub fn read(self, parts: impl Parts + 'static) -> Box<dyn Source> {
        Box::new(PartReader {
            parts,
            outlets: self,
            rows_read: 0,
            values_rounded: 0,
        })
    }
}

struct PartReader<P> {
    parts: P,
    outlets: Outlets,
    rows_read: u64,
    values_rounded: u64,
}

impl<P: Parts> Source for PartReader<P> {
    fn next(
        &mut self,
        budget_bytes: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>> {
        let Outlets { homes, rejects, .. } = &mut self.outlets;
        let skips = rejects.is_some();
        let Some(parts) = job.parallel(|| self.parts.next(budget_bytes, skips, job))? else {
            return (rejects.as_mut().map_or(Ok(()), Rejects::commit)).map(|()| None);
        };
        let mut accepted = Vec::new();
        for Part { parsed, bad } in parts {
            for record in bad {
                let (number, cause) = (record.number, record.fault.cause);
                match rejects.as_mut().filter(|_| record.fault.skippable) {
                    Some(rejects) => rejects.add(number, &cause, &record.bytes, job)?,
                    None => return Err(Error::Source(format!("{} {number}: {cause}", P::RECORD))),
                }
            }
            let first_row = self.rows_read;
            self.rows_read += parsed.rows as u64;
            self.values_rounded += parsed.values_rounded;
            accepted.push((homes.settle(&parsed.tags.0), parsed, first_row));
        }
        let resolve = |(has_column, parsed, first_row): (Vec<bool>, Parsed, u64)| {
            let tags = parsed.tags.0.into_columns(&parsed.tags.1, &has_column)?;
            let columns = (tags.into_iter().chain(parsed.columns))
                .map(|(name, array)| (field_of(&name, &array), array));
            let resolved = reshape::resolve(columns.collect(), plan, first_row)?;
            Ok((resolved, parsed.rows))
        };
        job.parallel(|| accepted.into_par_iter().map(resolve).collect())
            .map(Some)
    }

    fn fixed_columns(&self, _plan: &ColumnRules) -> Result<Option<Resolved>> {
        Ok(None)
    }

    fn skipped(&self) -> Option<(u64, &Location)> {
        self.outlets.rejects.as_ref()?.skipped()
    }

    fn values_rounded(&self) -> u64 {
        self.values_rounded
    }
}
