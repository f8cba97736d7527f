//! The files of `_delta_log/`.

use std::io::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use super::actions::ENGINE;
use super::checkpoint;
use crate::index::Index;
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

const VERSION: &str = ".json";
const CHECKPOINT: &str = ".checkpoint.parquet";
pub(super) const HINT: &str = "_last_checkpoint";
const DIGITS: usize = 20;
const BLOCK_BYTES: usize = 4096;
const MAX_WRITES: u32 = 4;

/// The Delta log of one index.
pub(super) struct ViewFiles<'a> {
    pub folder: Location,
    scratch: Location,
    job: &'a Job,
}

/// A version's or a checkpoint's file.
pub(super) struct ViewFile {
    pub version: u64,
    pub is_checkpoint: bool,
    pub entry: Entry,
}

impl ViewFile {
    pub fn of(name: &str, entry: Entry) -> Option<Self> {
        let (digits, ending) = name.split_at_checked(DIGITS)?;
        Some(Self {
            version: digits
                .parse()
                .ok()
                .filter(|_| [VERSION, CHECKPOINT].contains(&ending))?,
            is_checkpoint: ending == CHECKPOINT,
            entry,
        })
    }
}

impl<'a> ViewFiles<'a> {
    pub fn of(index: &Index, job: &'a Job) -> Self {
        Self {
            folder: index.location().join("_delta_log"),
            scratch: index.scratch(),
            job,
        }
    }

    pub fn version(&self, number: u64) -> Location {
        self.folder.join(&format!("{number:0DIGITS$}{VERSION}"))
    }

    /// The file that names a recent checkpoint. Every view has it from the start.
    pub fn hint(&self) -> Location {
        self.folder.join(HINT)
    }

    /// The versions and checkpoints, oldest first.
    pub fn list(&self) -> Result<Vec<ViewFile>> {
        let entries = self.folder.list(self.job)?.into_iter();
        Ok(entries
            .filter_map(|entry| ViewFile::of(&entry.name.clone(), entry))
            .collect())
    }

    /// A version's `commitInfo`: none if the version is missing, and null if it has none.
    pub fn commit_info(&self, number: u64) -> Result<Option<Value>> {
        let bytes = match self.version(number).read(self.job) {
            Err(Error::NotFound(_)) => return Ok(None),
            bytes => bytes?,
        };
        let first = serde_json::Deserializer::from_slice(&bytes)
            .into_iter::<Value>()
            .next();
        // A damaged file counts as our own, so that it can be replaced.
        Ok(Some(match first {
            Some(Ok(action)) => action["commitInfo"].clone(),
            _ => json!({"engineInfo": ENGINE}),
        }))
    }

    /// Fails if the folder holds the log of a table that another program wrote. It returns the id
    /// of the index whose view this is, if the newest version tells.
    pub fn check_is_ours(&self, listed: &[ViewFile]) -> Result<Option<String>> {
        let Some(newest) = listed.iter().rfind(|file| !file.is_checkpoint) else {
            return Ok(None);
        };
        let Some(info) = self.commit_info(newest.version)? else {
            return Ok(None);
        };
        if info["engineInfo"] != ENGINE {
            return Err(Error::AlreadyExists(format!(
                "{} is the log of another Delta table; move it away, and repair the index",
                self.folder
            )));
        }
        Ok(info["indexUid"].as_str().map(String::from))
    }

    /// Fails with [`Error::AlreadyExists`] if another writer was first.
    pub fn add_version(&self, number: u64, actions: &[Value]) -> Result<()> {
        let (file, bytes) = (self.version(number), Bytes::from(lines(actions)));
        // A sync would add a fifth to a small commit. Readers refuse the zeros that a power cut may
        // leave in place of one block, and the next writer sees them at the start of the file.
        despite_gc(|| match bytes.len() <= BLOCK_BYTES {
            true => file.put_new_unsynced(&self.scratch, bytes.clone(), self.job),
            false => file.put_new(&self.scratch, bytes.clone(), self.job),
        })
    }

    pub fn replace_version(&self, number: u64, actions: &[Value]) -> Result<()> {
        self.replace(&self.version(number), lines(actions).as_bytes())
    }

    pub fn write_checkpoint(&self, number: u64, actions: &[Value]) -> Result<()> {
        let file = self.folder.join(&format!("{number:0DIGITS$}{CHECKPOINT}"));
        self.replace(&file, &checkpoint::encode(actions)?)?;
        let hint = json!({"version": number, "size": actions.len()});
        self.replace(&self.hint(), hint.to_string().as_bytes())
    }

    fn replace(&self, file: &Location, bytes: &[u8]) -> Result<()> {
        despite_gc(|| {
            let mut upload = file.create_via(Some(&self.scratch), true, self.job)?;
            upload.write_all(bytes)?;
            upload.commit()
        })
    }

    pub fn delete(&self, files: impl Iterator<Item = ViewFile>) -> Result<()> {
        let names: Vec<_> = files.map(|file| file.entry.name).collect();
        self.folder.delete_files(&names, self.job)
    }
}

/// Writes a file again if gc took it while it was unfinished. The view's writers hold no lease, so
/// a gc with a short grace cannot tell their files from those of the dead.
fn despite_gc(write: impl Fn() -> Result<()>) -> Result<()> {
    for _ in 1..MAX_WRITES {
        match write() {
            Err(Error::NotFound(_)) => {}
            outcome => return outcome,
        }
    }
    write()
}

fn lines(actions: &[Value]) -> String {
    actions
        .iter()
        .map(|action| action.to_string() + "\n")
        .collect()
}
