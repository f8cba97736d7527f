//! Durable, all-or-nothing files in local folders.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::failure::already_exists;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 256 << 10;
/// The disk starts on a file after every so many bytes.
const SENT_BYTES: usize = 1 << 20;
/// Leaves room for the rest of a temporary name within the usual limit of 255 bytes.
const MAX_KEPT_NAME_BYTES: usize = 200;
/// macOS's `ENOTSUP`, which has no `ErrorKind`.
const APPLE_NOT_SUPPORTED: i32 = 45;

/// Names the action and the path in an I/O error.
pub(super) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| match error.kind() {
        io::ErrorKind::AlreadyExists if verb == "write" => already_exists(&path.display()),
        _ => Error::io(format!("cannot {verb} {}", path.display()), error),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Whether the file system lacks the call, as some network, FUSE and FAT file systems do.
fn is_unsupported(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, Unsupported};
    matches!(error.kind(), InvalidInput | Unsupported)
        || (cfg!(target_vendor = "apple") && error.raw_os_error() == Some(APPLE_NOT_SUPPORTED))
}

/// Makes a file or folder survive a power cut, where its file system can.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if is_unsupported(&error) => Ok(()),
        result => result,
    }
}

/// Has the disk start on what is written so far, so that [`sync`] has less to wait for. It is only a
/// hint, and [`sync`] reports what fails.
#[allow(unsafe_code)]
fn start_sync(_file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: The descriptor is open, and the call touches no memory of ours.
    unsafe {
        use std::os::fd::AsRawFd;
        libc::sync_file_range(_file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
}

/// Makes the folder's entries survive a power cut. Windows has no such call.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    (File::open(folder).and_then(|folder| sync(&folder))).map_err(failed("sync", folder))
}

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    let missing = folder.ancestors().take_while(|f| !f.is_dir()).count();
    if missing > 0 {
        fs::create_dir_all(folder).map_err(|error| {
            let folder = folder.display();
            Error::Storage(format!("cannot create the folder {folder}: {error}"))
        })?;
    }
    let mut changed = folder.ancestors().skip(1).take(missing);
    changed.try_for_each(sync_folder)
}

/// The path without links and `..`, as far as it exists.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|known| {
        let mut real = known.canonicalize().ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

/// Fills `buffer` from `offset`, whatever other threads do with the file.
pub(super) fn read_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, buffer, offset);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, buffer, offset);
        match read {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                buffer = &mut buffer[count..];
                offset += count as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A file under the name `.<final name>.<random>.tmp`, which no `*.parquet` pattern matches.
pub(super) struct LocalUpload {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    /// How much has been written since the disk was last asked to start.
    unsent_bytes: usize,
    overwrite: bool,
    pub sync_folder: bool,
}

impl LocalUpload {
    pub fn new(path: &Path, scratch: Option<&Path>, overwrite: bool) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::Argument(format!(
                "{} is a folder; give the name of a file",
                path.display()
            )));
        }
        let scratch = scratch.unwrap_or(folder_of(path));
        create_folder(folder_of(path))?;
        create_folder(scratch)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let prefix = format!(
            ".{}.",
            &name[..name.floor_char_boundary(MAX_KEPT_NAME_BYTES)]
        );
        // Opened by hand, as tempfile's own files ignore the umask and are private.
        let file = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".tmp")
            .make_in(scratch, |name| File::create_new(name))
            .map_err(failed("create", path))?;
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, file),
            path: path.to_owned(),
            unsent_bytes: 0,
            overwrite,
            sync_folder: true,
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for bytes in bytes.chunks(SENT_BYTES) {
            (self.file.write_all(bytes)).map_err(failed("write", &self.path))?;
            self.unsent_bytes += bytes.len();
            if self.unsent_bytes >= SENT_BYTES {
                start_sync(self.file.get_ref().as_file());
                self.unsent_bytes = 0;
            }
        }
        Ok(())
    }

    /// Gives the file these bytes and its name, and waits for neither to reach the disk. Its length
    /// is set first, so that a file system's journal has that before it has the name.
    pub fn commit_unsynced(self, bytes: &[u8]) -> Result<()> {
        let failed = failed("write", &self.path);
        let file = self.file.into_inner().map_err(|e| failed(e.into_error()))?;
        let (mut file, name) = file.into_parts();
        file.set_len(bytes.len() as u64).map_err(&failed)?;
        file.write_all(bytes).map_err(&failed)?;
        rename(name, &self.path, self.overwrite).map_err(&failed)
    }

    pub fn commit(self) -> Result<()> {
        let failed = failed("write", &self.path);
        let file = self.file.into_inner().map_err(|e| failed(e.into_error()))?;
        sync(file.as_file()).map_err(&failed)?;
        let (file, name) = file.into_parts();
        rename(name, &self.path, self.overwrite).map_err(&failed)?;
        // In place of syncing the folder: NTFS stores a file's new name when it is flushed.
        if cfg!(windows) {
            sync(&file).map_err(&failed)?;
        }
        if self.sync_folder {
            sync_folder(folder_of(&self.path))?;
        }
        Ok(())
    }
}

/// Keeps an existing file on a file system that has neither an exclusive rename nor hard links.
fn rename_under_lock(from: TempPath, to: &Path) -> io::Result<()> {
    let folder = File::open(folder_of(to))?;
    folder.lock()?;
    let renamed = match to.try_exists() {
        Ok(true) => Err(io::ErrorKind::AlreadyExists.into()),
        found => found.and_then(|_| rename(from, to, true)),
    };
    // A child that was forked meanwhile would keep the lock past the closing of the folder.
    folder.unlock().and(renamed)
}

fn rename(mut from: TempPath, to: &Path, overwrite: bool) -> io::Result<()> {
    if !overwrite {
        let Err(failure) = from.persist_noclobber(to) else {
            return Ok(());
        };
        // Without an exclusive rename it tries a hard link, which Linux denies where it has none.
        let is_denied = failure.error.kind() == io::ErrorKind::PermissionDenied;
        if !is_denied && !is_unsupported(&failure.error) {
            return Err(failure.error);
        }
        return rename_under_lock(failure.path, to);
    }
    // Unlike tempfile's `persist`, this replaces a file that a reader has open on Windows too.
    fs::rename(&from, to)?;
    from.disable_cleanup(true);
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn one_of_many_renames_under_the_lock_wins() {
        let folder = tempfile::tempdir().unwrap();
        for round in 0..50 {
            let (to, start) = (
                folder.path().join(round.to_string()),
                std::sync::Barrier::new(4),
            );
            let race = || {
                let from = NamedTempFile::new_in(&folder).unwrap().into_temp_path();
                start.wait();
                rename_under_lock(from, &to).is_ok()
            };
            let won = std::thread::scope(|scope| {
                [(); 4]
                    .map(|()| scope.spawn(race))
                    .map(|racer| racer.join().unwrap())
            });
            assert_eq!(won.iter().filter(|won| **won).count(), 1);
        }
    }
}
