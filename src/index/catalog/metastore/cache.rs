//! Where a machine keeps the SQLite file of an index in a bucket, if no metastore is named.

use std::path::PathBuf;
use std::{env, fs};

use crate::storage::Location;
use crate::{Error, Result};

/// The file for the index at `location`. Its folder is made, for this user alone, since the
/// metadata of splits holds values of their rows.
pub fn file_for(location: &Location) -> Result<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("SORTSPLIT_CACHE").or_else(|| Some(caches()?.join("sortsplit")));
    let folder = folder.unwrap_or_else(|| ".cache/sortsplit".into());
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let made = builder.recursive(true).create(&folder);
    let folder = made.and_then(|()| std::path::absolute(&folder)).map_err(|error| {
        Error::Storage(format!(
            "cannot make the folder {} for the cache of {location}: {error}; set SORTSPLIT_CACHE \
             to a folder on a local disk",
            folder.display()
        ))
    })?;
    // The machines of a cluster often share a home folder, and must not share a SQLite file.
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let name = blake3::hash(format!("{host}{}", location.identity()).as_bytes()).to_hex();
    Ok(folder.join(format!("{}.sqlite", &name[..32])))
}
