//! Standard input and pipes. A source may be read several times, so each is first saved as a file.
//!
//! A copy goes by the name of its pipe and a hash of its bytes. A backfill therefore takes the same
//! bytes for the same source, and other bytes from the same pipe for a new one.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Error, Job, Result};

const FOLDER_PREFIX: &str = "sortsplit-pipe-";
/// The file beside a copy that holds the name of its pipe.
const NAME_FILE: &str = ".name";
const STANDARD_INPUT: &str = "/dev/stdin";
const POLL: Duration = Duration::from_millis(50);

/// The copies of some pipes. They are deleted with it.
#[derive(Default)]
pub struct PipeCopies(Vec<TempDir>);

impl PipeCopies {
    /// Reads each pipe among `sources` to its end, and puts the path of its copy in its place.
    pub fn replace(sources: &mut Vec<String>, job: &Job) -> Result<Self> {
        let (mut copies, mut seen) = (Self::default(), Vec::new());
        for source in std::mem::take(sources) {
            let pipe = match &*source {
                "-" => STANDARD_INPUT,
                path if path == STANDARD_INPUT || is_pipe(path) => path,
                _ => {
                    sources.push(source);
                    continue;
                }
            };
            if !seen.iter().any(|known| known == pipe) {
                seen.push(pipe.to_owned());
                sources.push(copies.copy(pipe, job)?);
            }
        }
        Ok(copies)
    }

    fn copy(&mut self, pipe: &str, job: &Job) -> Result<String> {
        let failed = |error: io::Error| {
            Error::Storage(format!(
                "cannot copy {pipe} to the temporary folder: {error}"
            ))
        };
        if pipe == STANDARD_INPUT && io::stdin().is_terminal() {
            return Err(Error::Argument(
                "standard input is a terminal; pipe the data in, or name a file".into(),
            ));
        }
        let folder = TempDir::with_prefix(FOLDER_PREFIX).map_err(failed)?;
        let place = std::path::absolute(pipe).map_err(failed)?;
        let path = folder.path().join(place.file_name().unwrap_or_default());
        let mut copy = File::create(&path).map_err(failed)?;
        // A pipe may block for ever, so a thread of its own waits for it, and Ctrl-C still works.
        let ((sender, receiver), from) = (mpsc::channel(), pipe.to_owned());
        std::thread::spawn(move || {
            sender.send(match &*from {
                STANDARD_INPUT => io::copy(&mut io::stdin(), &mut copy),
                _ => File::open(from).and_then(|mut pipe| io::copy(&mut pipe, &mut copy)),
            })
        });
        let size_bytes = loop {
            match receiver.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => job.check()?,
                outcome => {
                    break outcome
                        .map_err(io::Error::other)
                        .flatten()
                        .map_err(failed)?;
                }
            }
        };
        if size_bytes == 0 {
            return Err(Error::Source(format!(
                "{pipe} gave no bytes; check the command that writes to it"
            )));
        }
        let mut hasher = blake3::Hasher::new();
        (File::open(&path).and_then(|copy| hasher.update_reader(copy))).map_err(failed)?;
        let name = format!("{}#{}", place.display(), &hasher.finalize().to_hex()[..16]);
        fs::write(folder.path().join(NAME_FILE), name).map_err(failed)?;
        self.0.push(folder);
        Ok(path.to_string_lossy().into_owned())
    }
}

/// The name of the pipe that `path` is a copy of, if it is one.
pub(super) fn copied_from(path: &Path) -> Option<String> {
    let folder = path.parent()?;
    let is_copy = folder.file_name()?.to_str()?.starts_with(FOLDER_PREFIX);
    is_copy.then(|| fs::read_to_string(folder.join(NAME_FILE)).ok())?
}

#[cfg(unix)]
fn is_pipe(path: &str) -> bool {
    use std::os::unix::fs::FileTypeExt;
    fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo())
}

#[cfg(not(unix))]
fn is_pipe(path: &str) -> bool {
    path.starts_with(r"\\.\pipe\")
}
