//! The leases of a SQLite metastore: locked files in a folder beside the database.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

fn folder(database: &Path) -> PathBuf {
    let mut folder = database.as_os_str().to_owned();
    folder.push("-leases");
    folder.into()
}

pub fn path(database: &Path, lease_id: &str) -> PathBuf {
    folder(database).join(lease_id)
}

/// Takes a lock that lasts until the file is closed. It keeps no connection, which a forked child
/// would inherit and could not let go of.
pub fn hold(path: &Path) -> Result<File> {
    let hold = || loop {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(path)?;
        file.lock()?;
        // Before it was locked, gc may have taken the file for that of a dead writer.
        if path.try_exists()? {
            return Ok(file);
        }
    };
    hold().map_err(|error| Error::io(path.display(), error))
}

/// Whether a living process holds the lease. The file of a dead one is deleted.
pub fn is_held(path: &Path) -> Result<bool> {
    let failed = |error| Error::io(path.display(), error);
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        opened => opened.map_err(failed)?,
    };
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(failed(error)),
        Ok(()) => {
            // Should the file stay, it is found unlocked again.
            let _ = fs::remove_file(path);
            Ok(false)
        }
    }
}

/// Deletes the files of all writers that died, also of those that had staged nothing.
pub fn delete_dead(database: &Path) -> Result<()> {
    let folder = folder(database);
    let entries = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| Error::io(folder.display(), error))?;
    entries
        .iter()
        .try_for_each(|entry| is_held(&entry.path()).map(drop))
}
