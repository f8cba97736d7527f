//! Finding out whether nanoseconds are needless. Appends keep track of that, but release 0.2.0 did
//! not, and it stored every time from text in nanoseconds.

use std::collections::HashSet;

use crate::core::time::TimeUnit;
use crate::index::Index;
use crate::index::catalog::commit::Operation;
use crate::model::time::coarsest_unit;
use crate::split::read::Query;
use crate::{Job, Result};

impl Index {
    /// Reads the columns that may have digits past the microsecond, and commits which have none.
    pub(crate) fn note_whole_micros(&self, job: &Job) -> Result<()> {
        let snapshot = self.snapshot(&Query::default(), job)?;
        let columns = &snapshot.state.columns;
        let mut whole = HashSet::new();
        'columns: for column in columns.columns.iter().filter(|c| c.may_have_nanos()) {
            for split in &snapshot.splits {
                let wanted = |name: &str| name == column.name();
                let table = self.read_split(split, columns, &Query::default(), wanted, job)?;
                for chunk in table.batches.iter().flat_map(|batch| batch.columns()) {
                    if coarsest_unit(chunk)? == TimeUnit::Nanosecond {
                        continue 'columns;
                    }
                }
            }
            whole.insert(column.name());
        }
        if whole.is_empty() {
            return Ok(());
        }
        self.commit(Operation::Repair, &[], job, |_, mut state, commit| {
            for column in &mut state.columns.columns {
                column.whole_micros |= whole.contains(column.name());
            }
            commit.columns = Some(state.columns);
            // A commit in between may have brought finer times.
            Ok(state.last_commit == snapshot.state.last_commit)
        })
        .map(drop)
    }
}
