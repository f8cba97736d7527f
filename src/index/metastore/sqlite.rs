//! The SQLite driver. Leases are file locks in a folder beside the database.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Assign;
use rusqlite::{ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::connection::{Connection, Param, Row, locked, misshapen};
use crate::{Error, Result};

/// Short, since the caller waits again after looking for Ctrl-C.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
}

impl Sqlite {
    pub fn connect(path: &Path, create: bool) -> Result<Self> {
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
        let open = || {
            let connection = rusqlite::Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(64);
            // A power cut may then cost the last transactions, but never the file. No acknowledged
            // commit is lost: its log record is synced, and is replayed when the index is opened.
            // On macOS only a full sync keeps a checkpoint's writes in order.
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 PRAGMA checkpoint_fullfsync = ON",
            )?;
            Ok(connection)
        };
        Ok(Self {
            connection: open().map_err(|error| classify(path, error))?,
            path: path.to_owned(),
        })
    }

    fn statement(&self, sql: &str) -> rusqlite::Result<rusqlite::CachedStatement<'_>> {
        // SQLite numbers `$n` by first appearance, and `?n` by n.
        self.connection.prepare_cached(&sql.replace('$', "?"))
    }
}

pub fn lease_path(database: &Path, lease_id: &str) -> PathBuf {
    let mut folder = database.as_os_str().to_owned();
    folder.push("-leases");
    Path::new(&folder).join(lease_id)
}

/// Takes a lock that lasts until the file is closed. It keeps no connection, which a forked child
/// would inherit and could not let go of.
pub fn hold_lease(path: &Path) -> Result<File> {
    let hold = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(path)?;
        file.lock()?;
        Ok(file)
    };
    hold().map_err(|error| Error::io(path.display(), error))
}

fn classify(path: &Path, error: rusqlite::Error) -> Error {
    let path = path.display();
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => locked(path),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::Corrupt(format!(
            "the metastore {path} is damaged ({error}); move it away and rebuild the index"
        )),
        Some(ErrorCode::DiskFull) => Error::Storage(format!(
            "cannot write the metastore {path}: no space left on its disk"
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
        let path = lease_path(&self.path, lease_id);
        let failed = |error| Error::io(path.display(), error);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.map_err(failed)?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Ok(()) => {
                drop(file);
                // Its holder died. Should the file stay, it is found unlocked again.
                let _ = fs::remove_file(&path);
                Ok(false)
            }
        }
    }

    // SQLite tracks file locks per process, and a child inherits that record but not the locks. So
    // it must close what it inherited before it connects, and leave the parent's WAL alone.
    fn disown(self: Box<Self>) {
        let no_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        let _ = self.connection.set_db_config(no_checkpoint, true);
    }
}
