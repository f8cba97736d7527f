//! The ids of received requests, by which a request that is sent again is stored once.
//!
//! Unlike a batch id, one commit has many of them, and only the latest are kept.

use crate::index::catalog::commit::{Mark, MarkKind, Operation};
use crate::index::catalog::metastore::Transaction;
use crate::index::{Committed, Index, Staged};
use crate::{Job, Result};

fn are_stored(transaction: &mut Transaction, ids: &[String]) -> Result<Vec<bool>> {
    let is_stored = |id: &String| Ok(transaction.mark(MarkKind::Request, id)?.is_some());
    ids.iter().map(is_stored).collect()
}

impl Index {
    /// For each id, whether a commit has stored that request.
    pub fn has_requests(&self, ids: &[String], job: &Job) -> Result<Vec<bool>> {
        self.peek_caught_up(job, |transaction| are_stored(transaction, ids))
    }

    /// Publishes the rows of these requests, unless any of them has been committed before.
    pub(super) fn publish_requests(
        &self,
        staged: Staged,
        ids: &[String],
        job: &Job,
    ) -> Result<Committed> {
        self.publish_if(staged, job, |transaction, commit| {
            let mark = |id: &String| Mark::new(MarkKind::Request, id, commit.number);
            commit.marks = ids.iter().map(mark).collect();
            Ok(!are_stored(transaction, ids)?.contains(&true))
        })
    }

    /// Forgets all requests but the `latest`.
    pub fn forget_requests(&self, latest: usize, job: &Job) -> Result<()> {
        let mut marks = self.peek_caught_up(job, |t| t.marks(MarkKind::Request))?;
        marks.sort_by_cached_key(|mark| mark.value.as_u64());
        marks.truncate(marks.len().saturating_sub(latest));
        if !marks.is_empty() {
            self.commit(Operation::Gc, &[], job, |_, _, commit| {
                (marks.iter()).for_each(|mark| commit.remove_mark(mark.kind, &mark.key));
                Ok(true)
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::Settings;
    use crate::model::{METRICS, SortSchema};
    use crate::storage::Location;

    #[test]
    fn only_the_oldest_requests_are_forgotten() -> Result<()> {
        let (folder, job) = (tempfile::tempdir()?, &Job::default());
        let settings = Settings::new(SortSchema::parse(METRICS)?, Default::default());
        let index = Index::create(&Location::local(folder.path()), None, settings, false, job)?;
        let ids: Vec<_> = (0..12).map(|number| number.to_string()).collect();
        for pair in ids.chunks(2) {
            assert!(!(index.publish_requests(Staged::default(), pair, job)?).repeated);
        }
        assert!((index.publish_requests(Staged::default(), &ids[..1], job)?).repeated);
        index.forget_requests(4, job)?;
        let expected: Vec<_> = (0..12).map(|number| number >= 8).collect();
        assert_eq!(index.has_requests(&ids, job)?, expected);
        Ok(())
    }
}
