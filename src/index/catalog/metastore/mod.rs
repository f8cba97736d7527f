//! The metastore: an index's state in SQLite or PostgreSQL.

mod cache;
mod connection;
mod file;
#[cfg(all(
    any(target_os = "linux", target_os = "macos"),
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod file_locks;
mod forks;
mod lease_files;
mod ledger;
mod migrations;
mod pool;
mod postgres;
mod removed;
mod server;
mod splits;
mod sqlite;
mod tls;
mod transaction;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(in crate::index) use connection::Access;
use connection::{Connection, Param};
pub use forks::before_fork;
use pool::Pool;
pub use pool::after_fork;
pub(in crate::index) use removed::Removed;
use server::Server;
pub(in crate::index) use transaction::Transaction;

use crate::storage::{Location, Retrier, Retry};
use crate::{Error, Job, Result};

const DEFAULT_FILE_NAME: &str = "metastore.sqlite";
/// Transactions take milliseconds, so a lock held this long belongs to a process that hangs.
const LOCK_PATIENCE: Duration = Duration::from_secs(600);
const LOCK_POLL: Duration = Duration::from_millis(5);

enum Database {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

/// A database that holds any number of indexes.
pub(in crate::index) struct Metastore {
    database: Database,
    is_cache: bool,
    pool: Pool,
    retrier: Retrier,
    /// Whether the tables have been seen to be of the newest version.
    is_current: AtomicBool,
}

impl Metastore {
    /// `address` is a PostgreSQL URL or a SQLite file; by default the file beside a local index,
    /// or this machine's cache of an index in a bucket.
    pub fn new(location: &Location, address: Option<&str>) -> Result<Self> {
        let file = |path: &str| match std::path::absolute(path) {
            Ok(path) => Ok(Database::Sqlite(path)),
            Err(error) => Err(Error::io("metastore", error)),
        };
        let database = match address.map(|text| (text, text.split_once("://"))) {
            Some((url, Some(("postgresql" | "postgres", _)))) => {
                Database::Postgres(Box::new(Server::parse(url)?))
            }
            // On Windows `sqlite:///C:/a.db` has a slash too many.
            Some((_, Some(("sqlite", path)))) if cfg!(windows) && path.get(2..3) == Some(":") => {
                file(path.trim_start_matches('/'))?
            }
            Some((_, Some(("sqlite", path)))) => file(path)?,
            // The last condition keeps libpq's `host=... password=...` from becoming a file's name.
            Some((path, None))
                if !path.is_empty() && !looks_like_keywords(path) && !looks_like_url(path) =>
            {
                file(path)?
            }
            Some(_) => {
                return Err(Error::Argument(
                    "metastore is neither a postgresql:// URL nor the path of a SQLite file".into(),
                ));
            }
            None => Database::Sqlite(match location.local_path() {
                Some(folder) => folder.join(DEFAULT_FILE_NAME),
                None => cache::file_for(location)?,
            }),
        };
        Ok(Self {
            database,
            is_cache: address.is_none() && location.local_path().is_none(),
            pool: Pool::new(),
            is_current: AtomicBool::new(false),
            retrier: Retrier::new(Retry {
                attempts: 7,
                base: Duration::from_millis(100),
                cap: Duration::from_secs(2),
                ..Retry::default()
            }),
        })
    }

    /// Whether this is the file that stands in where no metastore is named for a bucket.
    pub fn is_cache(&self) -> bool {
        self.is_cache
    }

    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<&Path> {
        match &self.database {
            Database::Sqlite(path) => Some(path),
            Database::Postgres(_) => None,
        }
    }

    /// With `create`, makes the tables or brings them up to date. Without, it changes nothing, since
    /// older tables can be read as they are, and a database that has none is `NotFound`.
    pub fn prepare(&self, create: bool, job: &Job) -> Result<()> {
        let name = self.to_string();
        self.session(create, job, |connection| {
            let version = migrations::version(connection, &name)?;
            if version == 0 && !create {
                return Err(Error::NotFound(format!("the metastore {name} is empty")));
            }
            if create && !migrations::is_current(version) {
                connection.begin_write("sortsplit_version")?;
                migrations::migrate(connection, &name)?;
                connection.script("COMMIT")?;
            }
            (self.is_current).store(create || migrations::is_current(version), Relaxed);
            Ok(())
        })
    }

    /// Brings the tables up to date before a commit, which older releases could misread.
    pub fn upgrade(&self, job: &Job) -> Result<()> {
        match self.is_current.load(Relaxed) {
            true => Ok(()),
            false => self.prepare(true, job),
        }
    }

    /// The index that has commits past its creation, if this metastore holds exactly one.
    pub fn only_index(&self, job: &Job) -> Result<Option<String>> {
        match self.prepare(false, job) {
            Err(Error::NotFound(_)) => return Ok(None),
            prepared => prepared?,
        }
        let sql = "SELECT index_uid FROM sortsplit_indexes WHERE last_commit > 1";
        let mut uids = self.uids(sql, &[], job)?;
        Ok(uids.pop().filter(|_| uids.is_empty()))
    }

    /// The index that has one of these splits live, where no other has it too.
    pub fn index_with_any<'a>(
        &self,
        split_ids: impl Iterator<Item = &'a str>,
        job: &Job,
    ) -> Result<Option<String>> {
        match self.prepare(false, job) {
            Err(Error::NotFound(_)) => return Ok(None),
            prepared => prepared?,
        }
        let sql = "SELECT index_uid FROM sortsplit_splits WHERE split_id = $1 AND state = 'live'";
        for split_id in split_ids {
            let mut uids = self.uids(sql, &[split_id.into()], job)?;
            if uids.len() == 1 {
                return Ok(uids.pop());
            }
        }
        Ok(None)
    }

    fn uids(&self, sql: &'static str, params: &[Param], job: &Job) -> Result<Vec<String>> {
        self.session(false, job, |connection| {
            let mut uids = Vec::new();
            connection.query(sql, params, &mut |row| {
                row.text(0).map(|uid| uids.push(uid.to_owned()))
            })?;
            Ok(uids)
        })
    }

    /// Runs `work` in a transaction on one index. After a lost connection it is run again, even if
    /// the loss hid that it had been committed, so it has to be idempotent.
    pub fn transact<T>(
        &self,
        index_uid: &str,
        access: Access,
        job: &Job,
        mut work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.session(false, job, |connection| {
            match access {
                Access::Peek => {}
                Access::Read => connection.begin_read()?,
                Access::Write => connection.begin_write(index_uid)?,
            }
            let mut transaction = Transaction {
                connection,
                index_uid,
                has_failed: false,
            };
            // After a failure of the database the connection is closed, and the work may be run again.
            let outcome = work(&mut transaction);
            match outcome {
                Err(error) if transaction.has_failed || error.is_transient() => return Err(error),
                _ if access == Access::Peek => {}
                Err(_) => connection.script("ROLLBACK").unwrap_or_default(),
                Ok(_) => connection.script("COMMIT")?,
            }
            Ok(outcome)
        })?
    }

    /// Shows other processes that `lease_id` is alive, for as long as the result is kept.
    pub fn hold_lease(&self, lease_id: &str, job: &Job) -> Result<HeldLease> {
        if let Some(database) = self.file() {
            let path = lease_files::path(database, lease_id);
            return Ok(HeldLease::File(lease_files::hold(&path)?, path));
        }
        self.patiently(job, || {
            let mut connection = self.connection(false)?;
            postgres::hold_lease(connection.as_mut(), lease_id)?;
            Ok(HeldLease::Session(connection))
        })
    }

    pub fn release_lease(&self, lease_id: &str, held: HeldLease) {
        match held {
            HeldLease::File(file, path) => {
                drop(file);
                // A file that stays is unlocked, and so no lease.
                let _ = std::fs::remove_file(path);
            }
            // On failure the connection is closed, which releases the lease as well.
            HeldLease::Session(mut connection) => {
                if postgres::release_lease(connection.as_mut(), lease_id).is_ok() {
                    self.pool.put(connection);
                }
            }
        }
    }

    /// Deletes what is left of the leases of dead writers. PostgreSQL does that by itself.
    pub fn delete_dead_leases(&self) -> Result<()> {
        self.file().map_or(Ok(()), lease_files::delete_dead)
    }

    /// Closes the idle connections. Later calls open new ones.
    pub fn disconnect(&self) {
        self.pool.clear();
    }

    /// A connection is kept only after success; closing it rolls back whatever was begun.
    fn session<T>(
        &self,
        create: bool,
        job: &Job,
        mut work: impl FnMut(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        self.patiently(job, || {
            let mut connection = self.connection(create)?;
            let value = work(connection.as_mut())?;
            self.pool.put(connection);
            Ok(value)
        })
    }

    /// Waits for locks, and retries lost connections.
    fn patiently<T>(&self, job: &Job, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        self.retrier.run(job, || {
            loop {
                let no_fork = self.file().map(|_| forks::NoFork::enter());
                let outcome = attempt();
                drop(no_fork);
                match outcome {
                    Err(Error::Busy(_)) if started.elapsed() < LOCK_PATIENCE => {
                        job.sleep(LOCK_POLL)?;
                    }
                    Err(error) if error.is_transient() => {
                        // The idle connections went the same way.
                        self.pool.clear();
                        return Err(error);
                    }
                    outcome => return outcome,
                }
            }
        })
    }

    fn connection(&self, create: bool) -> Result<Box<dyn Connection>> {
        // An open connection would go on committing to a file that was deleted.
        if self.file().is_some_and(|file| !file.exists()) {
            self.pool.clear();
        }
        Ok(match (self.pool.take(), &self.database) {
            (Some(idle), _) => idle,
            (None, Database::Sqlite(path)) => Box::new(sqlite::Sqlite::connect(path, create)?),
            (None, Database::Postgres(server)) => Box::new(postgres::Postgres::connect(server)?),
        })
    }
}

fn looks_like_keywords(text: &str) -> bool {
    let mut words = text
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    words.any(|(key, _)| ["host", "dbname", "user", "password"].contains(&key))
}

impl fmt::Display for Metastore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Database::Sqlite(path) => path.display().fmt(f),
            Database::Postgres(server) => f.write_str(&server.name),
        }
    }
}

/// The lock behind a lease.
pub(in crate::index) enum HeldLease {
    File(std::fs::File, PathBuf),
    Session(Box<dyn Connection>),
}

impl HeldLease {
    /// For a forked child, which must leave the lease to its parent.
    pub fn disown(self) {
        if let Self::Session(connection) = self {
            connection.disown();
        }
    }
}

/// `pathlib` makes one slash of a URL's two, and the password would become a folder's name.
fn looks_like_url(path: &str) -> bool {
    let scheme = path
        .split_once(':')
        .map(|(scheme, _)| scheme.split('+').next());
    matches!(scheme.flatten(), Some("postgres" | "postgresql"))
}
