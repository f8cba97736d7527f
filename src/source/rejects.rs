//! Skipped records, saved aside as JSON Lines.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::storage::{Location, Upload};
use crate::{Error, Job, Result};

/// How the name of a file of skipped records ends.
pub(crate) const SUFFIX: &str = ".rejects.jsonl";
/// Leaves room for the rest of the name within the 255 bytes that file systems allow.
const NAME_CHARS: usize = 40;

/// The skipped records of one source file. Nothing is saved unless [`Rejects::commit`] is reached.
pub(crate) struct Rejects {
    source: String,
    location: Location,
    upload: Option<Upload>,
    saves: bool,
    count: u64,
}

impl Rejects {
    /// The name depends on the source's path and version alone, so a rerun replaces its own file.
    pub fn new(source: &Location, version: &str, folder: &Location, saves: bool) -> Self {
        let safe = |c: char| {
            if c.is_alphanumeric() || c == '.' || c == '-' {
                c
            } else {
                '_'
            }
        };
        let name: String = source
            .file_name()
            .trim_start_matches('.')
            .chars()
            .take(NAME_CHARS)
            .map(safe)
            .collect();
        let digest = blake3::hash(format!("{source}\n{version}").as_bytes()).to_hex();
        let location = folder.join(&format!("{name}-{}{SUFFIX}", &digest[..16]));
        Self {
            source: source.to_string(),
            location,
            upload: None,
            saves,
            count: 0,
        }
    }

    pub fn add(&mut self, line: u64, cause: &str, record: &[u8], job: &Job) -> Result<()> {
        self.count += 1;
        if !self.saves {
            return Ok(());
        }
        let text = String::from_utf8_lossy(record);
        let mut entry = json!({"file": self.source, "line": line, "cause": cause, "record": text});
        if str::from_utf8(record).is_err() {
            entry["record_base64"] = BASE64_STANDARD.encode(record).into();
        }
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.location.create(true, job)?),
        };
        upload
            .write_all(format!("{entry}\n").as_bytes())
            .map_err(|error| Error::io(&self.location, error))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.upload.take().map_or(Ok(()), Upload::commit)
    }

    /// How many records there are and where, if there are any.
    pub fn skipped(&self) -> Option<(u64, &Location)> {
        (self.count > 0).then_some((self.count, &self.location))
    }
}
