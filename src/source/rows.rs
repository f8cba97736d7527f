//! The rows of one open input.

use super::columns::ColumnRules;
use super::reshape::Resolved;
use crate::storage::Location;
use crate::{Job, Result};

/// One open input, in any format.
pub(crate) trait Source: Send {
    /// Some more stretches of rows, each as its columns and its length, with the options of `plan`
    /// applied. Together they take about `budget_bytes` at most. None at the end.
    fn next(
        &mut self,
        budget_bytes: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>>;

    /// The columns without any rows, where a header or a footer settles them.
    fn fixed_columns(&self, plan: &ColumnRules) -> Result<Option<Resolved>>;

    /// Whether the file stores timestamps in nanoseconds itself. They then keep that unit.
    fn stores_nanos(&self) -> bool {
        false
    }

    /// How much has been read, from 0 to 1, where the position in the file does not tell.
    fn share_read(&self) -> Option<f64> {
        None
    }

    /// How many records were skipped so far, and the file that holds them once the reading ends.
    fn skipped(&self) -> Option<(u64, &Location)> {
        None
    }

    /// How many integers so far were rounded to become a sample's value.
    fn values_rounded(&self) -> u64 {
        0
    }
}
