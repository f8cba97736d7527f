//! Destinations that take whole splits, and are no index.

use std::fmt::Display;

use super::backlog::{Backlog, OwedSplit};
use super::report::Account;
use super::rounds::Round;
use crate::index::{Index, Snapshot};
use crate::storage::Retrier;
use crate::{Job, Result};

/// It displays as the name under which the primary records what it is owed, so without credentials.
pub trait SplitStore: Display + Send + Sync {
    /// Text that is equal for two spellings of one store.
    fn identity(&self) -> String;

    /// Delivers pending splits, which come oldest commit first, and records their state in `round`.
    fn deliver(&self, round: &Round<'_>, owed: Vec<OwedSplit>) -> Result<()>;

    /// Gives it those rows of a snapshot of `from` that it lacks.
    fn send(
        &self,
        from: &Index,
        snapshot: &Snapshot,
        retrier: &Retrier,
        job: &Job,
    ) -> Result<Account>;

    /// Its account, checked against what it holds.
    fn audit(&self, backlog: &Backlog<'_>, job: &Job) -> Result<Account>;
}
