//! The SQLite driver.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Assign;
use rusqlite::{ErrorCode, OpenFlags, ToSql, ffi, params_from_iter};

use super::connection::{Connection, Param, Row, locked, misshapen};
use super::lease_files;
use crate::{Error, Result};

/// Short, since the caller waits again after looking for Ctrl-C.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
    /// Whether it keeps all other connections out for as long as it is open.
    is_exclusive: bool,
}

impl Sqlite {
    pub fn connect(path: &Path, create: bool) -> Result<Self> {
        #[cfg(all(
            any(target_os = "linux", target_os = "macos"),
            any(target_arch = "x86_64", target_arch = "aarch64")
        ))]
        super::file_locks::install();
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if create {
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
            if let Some(folder) = path.parent() {
                fs::create_dir_all(folder).map_err(|error| Error::io(folder.display(), error))?;
            }
        } else if !path.exists() {
            return Err(Error::NotFound(format!(
                "the metastore {} does not exist",
                path.display()
            )));
        }
        let open = |is_exclusive| {
            let connection = rusqlite::Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(64);
            if is_exclusive {
                connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
            }
            // A power cut may then cost the last transactions, but never the file. No acknowledged
            // commit is lost: its log record is synced, and is replayed when the index is opened.
            // On macOS only a full sync keeps a checkpoint's writes in order.
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 PRAGMA checkpoint_fullfsync = ON",
            )?;
            Ok(Self {
                connection,
                path: path.to_owned(),
                is_exclusive,
            })
        };
        // Connections share an index of the write-ahead log in a file. One that excludes all others
        // keeps that index in memory, so it can still read on a full disk.
        match open(false) {
            Err(error) if is_disk_full(&error) => open(true),
            opened => opened,
        }
        .map_err(|error| classify(path, error))
    }

    fn statement(&self, sql: &str) -> rusqlite::Result<rusqlite::CachedStatement<'_>> {
        // SQLite numbers `$n` by first appearance, and `?n` by n.
        self.connection.prepare_cached(&sql.replace('$', "?"))
    }
}

fn is_disk_full(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error().map(|error| error.extended_code.get());
    matches!(code, Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_SHMSIZE))
}

fn classify(path: &Path, error: rusqlite::Error) -> Error {
    let path = path.display();
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => locked(path),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::Corrupt(format!(
            "the metastore {path} is damaged ({error}); run `sortsplit index repair`, or move it \
             away and rebuild the index"
        )),
        _ if is_disk_full(&error) => Error::Storage(format!(
            "cannot write the metastore {path}: no space is left on its disk; free some space, and \
             try again"
        )),
        _ => Error::Metastore(format!("the metastore {path} failed: {error}")),
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self {
            Param::Int(value) => value.to_sql(slot),
            Param::Text(text) => text.to_sql(slot),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn nullable_int(&self, column: usize) -> Result<Option<i64>> {
        self.get(column).map_err(misshapen)
    }

    fn text(&self, column: usize) -> Result<&str> {
        let value = self.get_ref(column).map_err(misshapen)?;
        value.as_str().map_err(misshapen)
    }
}

impl Connection for Sqlite {
    fn begin_read(&mut self) -> Result<()> {
        self.script("BEGIN")
    }

    // There is one lock, for the whole database.
    fn begin_write(&mut self, _name: &str) -> Result<()> {
        self.script("BEGIN IMMEDIATE")
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        let done = self.connection.execute_batch(sql);
        done.map_err(|error| classify(&self.path, error))
    }

    fn execute(&mut self, sql: &'static str, params: &[Param]) -> Result<u64> {
        self.statement(sql)
            .and_then(|mut statement| statement.execute(params_from_iter(params)))
            .map(|changed| changed as u64)
            .map_err(|error| classify(&self.path, error))
    }

    fn query(
        &mut self,
        sql: &'static str,
        params: &[Param],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let failed = |error| classify(&self.path, error);
        let mut statement = self.statement(sql).map_err(failed)?;
        let mut rows = statement.query(params_from_iter(params)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            each(row)?;
        }
        Ok(())
    }

    fn has_tables(&mut self) -> Result<bool> {
        self.statement("SELECT 1 FROM sqlite_master WHERE name = 'sortsplit_version'")
            .and_then(|mut statement| statement.exists([]))
            .map_err(|error| classify(&self.path, error))
    }

    fn lease_is_held(&mut self, lease_id: &str) -> Result<bool> {
        lease_files::is_held(&lease_files::path(&self.path, lease_id))
    }

    fn may_stay_open(&self) -> bool {
        !self.is_exclusive
    }

    // SQLite tracks file locks per process, and a child inherits that record but not the locks. So
    // it must close what it inherited before it connects, and leave the parent's WAL alone.
    fn disown(self: Box<Self>) {
        let no_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        let _ = self.connection.set_db_config(no_checkpoint, true);
    }
}
