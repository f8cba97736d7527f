//! What the metastore needs of a database. Everything above this is written once, in SQL that
//! SQLite and PostgreSQL both accept, with `BIGINT` and `TEXT` as the only types.

use crate::{Error, Result};

/// A statement's parameter, `$1` onwards.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl From<u64> for Param<'_> {
    fn from(value: u64) -> Self {
        Self::Int(Some(i64::try_from(value).unwrap_or(i64::MAX)))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(value: &'a String) -> Self {
        Self::Text(Some(value))
    }
}

/// One row of a result.
pub trait Row {
    fn nullable_int(&self, column: usize) -> Result<Option<i64>>;
    fn text(&self, column: usize) -> Result<&str>;

    fn count(&self, column: usize) -> Result<u64> {
        self.nullable_int(column)?
            .and_then(|value| u64::try_from(value).ok())
            .ok_or_else(|| Error::Corrupt("the metastore holds a null or negative count".into()))
    }
}

/// Another process has held a lock for longer than one wait.
pub fn locked(metastore: impl std::fmt::Display) -> Error {
    Error::Busy(format!(
        "the metastore {metastore} is locked by another process"
    ))
}

/// A row does not have the types that its table was made with.
pub fn misshapen(error: impl std::fmt::Display) -> Error {
    Error::Corrupt(format!("the metastore holds an unexpected value: {error}"))
}

/// What a transaction may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Reads without a transaction, which saves two round trips. Each statement stands alone.
    Peek,
    /// Sees one snapshot and blocks nobody.
    Read,
    /// Waits for other writers, and sees what they committed.
    Write,
}

/// An open connection. A lock that is held by another is `Error::Busy`; a connection that is
/// lost is `Error::Transient`.
pub trait Connection: Send {
    fn begin_read(&mut self) -> Result<()>;

    /// Keeps out other writers that give the same `name`, until the transaction ends.
    fn begin_write(&mut self, name: &str) -> Result<()>;

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &'static str, params: &[Param]) -> Result<u64>;

    fn query(
        &mut self,
        sql: &'static str,
        params: &[Param],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()>;

    /// Whether the table of versions exists.
    fn has_tables(&mut self) -> Result<bool>;

    /// Whether a living process holds the lease. Only valid inside a write transaction.
    fn lease_is_held(&mut self, lease_id: &str) -> Result<bool>;

    /// Whether it can wait for later transactions without hindering other connections.
    fn may_stay_open(&self) -> bool {
        true
    }

    /// Lets go of a connection inherited through `fork` without disturbing the parent's use of it.
    fn disown(self: Box<Self>);
}
