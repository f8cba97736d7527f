//! Looking after a SQLite metastore's file. PostgreSQL looks after its own.

use super::Metastore;
use super::connection::locked;
use crate::storage::Location;
use crate::{Error, Job, Result};

impl Metastore {
    /// Fails with [`Error::Corrupt`] if the file is damaged.
    pub fn check_file(&self, job: &Job) -> Result<()> {
        if self.file().is_none() {
            return Ok(());
        }
        // An open connection would answer from its cache of pages.
        self.disconnect();
        self.session(false, job, |connection| {
            connection.query(
                "PRAGMA integrity_check(1)",
                &[],
                &mut |row| match row.text(0)? {
                    "ok" => Ok(()),
                    damage => Err(Error::Corrupt(format!(
                        "the metastore {self} is damaged ({damage})"
                    ))),
                },
            )
        })
    }

    /// Writes the file anew and empties its write-ahead log, so that neither keeps a trace of rows
    /// that were deleted or changed.
    pub fn scrub_file(&self, job: &Job) -> Result<()> {
        if self.file().is_none() {
            return Ok(());
        }
        self.session(false, job, |connection| connection.script("VACUUM"))?;
        self.session(false, job, |connection| {
            let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
            connection.query(sql, &[], &mut |row| match row.count(0)? {
                0 => Ok(()),
                _ => Err(locked(self)),
            })
        })
    }

    /// Deletes a damaged file.
    pub fn delete_file(&self, job: &Job) -> Result<()> {
        self.disconnect();
        (self.file()).map_or(Ok(()), |file| Location::local(file).delete(job))
    }

    /// Makes the tables or brings them up to date, also where the file has been lost.
    pub fn create_anew(&self, job: &Job) -> Result<()> {
        let Some(file) = self.file().filter(|file| !file.exists()) else {
            return self.prepare(true, job);
        };
        // Of several processes, one must not delete what another has just made.
        let turn = self.hold_lease("creating", job)?;
        let create = || {
            // They belong to the lost database, and processes may still have them open.
            for suffix in ["-wal", "-shm"].iter().filter(|_| !file.exists()) {
                let mut name = file.as_os_str().to_owned();
                name.push(suffix);
                Location::local(name).delete(job)?;
            }
            self.prepare(true, job)
        };
        let created = create();
        self.release_lease("creating", turn);
        created
    }
}
