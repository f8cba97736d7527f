//! Which files an index has, by its checkpoints.
//!
//! ```text
//! file/1/<identity>  {path, rows}       a content with its Hive values was stored; never twice
//! path/1/<path>      {digest, version}  what was last seen at a path; null once it was moved away
//! ```

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::task::Unit;
use super::{SourceReport, Status};
use crate::index::Checkpoint;
use crate::source::SourceFile;
use crate::storage::{Location, StorageOptions};
use crate::{Error, Job, Result};

const FILE: &str = "file/1/";
const PATH: &str = "path/1/";

/// What to do with a file whose path was loaded with other content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Changed {
    /// Leave it out, since some of its rows may be stored already.
    #[default]
    Report,
    /// Load all of it, as is right where a name is reused for new rows.
    Load,
}

#[derive(Deserialize)]
struct StoredFile {
    path: String,
    rows: u64,
}

#[derive(Deserialize)]
struct SeenAtPath {
    digest: String,
    version: String,
}

/// An index's checkpoints as they were when the run began.
pub(super) struct LoadedFiles<'a> {
    checkpoints: BTreeMap<String, Value>,
    storage: &'a StorageOptions,
    /// The path of each identity that this run is to load.
    claimed: HashMap<String, String>,
    /// What is to be recorded about files that are not loaded.
    pub notes: Vec<Checkpoint>,
}

fn file_key(file: &SourceFile, digest: &str) -> String {
    let mut hive = file.hive();
    hive.sort();
    format!(
        "{FILE}{}",
        &blake3::hash(json!([digest, hive]).to_string().as_bytes()).to_hex()[..32]
    )
}

impl<'a> LoadedFiles<'a> {
    pub fn new(checkpoints: BTreeMap<String, Value>, storage: &'a StorageOptions) -> Result<Self> {
        let is_newer = |key: &&String| {
            (key.starts_with("file/") && !key.starts_with(FILE))
                || (key.starts_with("path/") && !key.starts_with(PATH))
        };
        if let Some(key) = checkpoints.keys().find(is_newer) {
            return Err(Error::Version(format!(
                "the checkpoint {key} is from a later release of sortsplit; upgrade"
            )));
        }
        Ok(Self {
            checkpoints,
            storage,
            claimed: HashMap::new(),
            notes: Vec::new(),
        })
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.checkpoints.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value)
            .map_err(|error| Error::Corrupt(format!("the checkpoint {key} is damaged: {error}")))
    }

    fn path_key(&self, path: &str) -> Result<String> {
        // A path in a store that these options do not reach can only be compared as it is written.
        let place = Location::parse(path, self.storage)
            .map_or(path.to_owned(), |location| location.identity());
        Ok(format!("{PATH}{place}"))
    }

    fn seen(&self, file: &SourceFile, digest: &str) -> Result<Checkpoint> {
        Ok(Checkpoint {
            key: self.path_key(&file.path)?,
            value: json!({"digest": digest, "version": file.version}),
            replace: true,
        })
    }

    /// A file's digest, if it has not been written since that was taken.
    pub fn known_digest(&self, file: &SourceFile) -> Result<Option<String>> {
        let seen = self.get::<SeenAtPath>(&self.path_key(&file.path)?)?;
        Ok(seen
            .filter(|seen| seen.version == file.version)
            .map(|seen| seen.digest))
    }

    /// Why a file is not to be loaded, if it is not.
    pub fn judge(
        &mut self,
        file: &SourceFile,
        digest: &str,
        changed: Changed,
        job: &Job,
    ) -> Result<Option<SourceReport>> {
        let verdict =
            |status, message| Ok(Some(SourceReport::new(file.path.clone(), status, message)));
        let (key, place) = (file_key(file, digest), self.path_key(&file.path)?);
        let seen = self.get::<SeenAtPath>(&place)?;
        if let Some(stored) = self.get::<StoredFile>(&key)? {
            if seen.is_none_or(|seen| seen.version != file.version) {
                self.notes.push(self.seen(file, digest)?);
            }
            let old_place = self.path_key(&stored.path)?;
            if old_place == place {
                return verdict(Status::AlreadyLoaded, None);
            }
            if !self.is_gone(&stored.path, file, job) {
                return verdict(
                    Status::Copy,
                    Some(format!(
                        "{} has the content of {}, which is loaded",
                        file.path, stored.path
                    )),
                );
            }
            self.notes.push(Checkpoint {
                key,
                value: json!({"path": file.path, "rows": stored.rows}),
                replace: true,
            });
            if self
                .get::<SeenAtPath>(&old_place)?
                .is_some_and(|seen| seen.digest == digest)
            {
                self.notes.push(Checkpoint {
                    key: old_place,
                    value: Value::Null,
                    replace: true,
                });
            }
            return verdict(
                Status::Moved,
                Some(format!("{} was loaded as {}", file.path, stored.path)),
            );
        }
        // A link can show one file under other Hive values.
        if seen.as_ref().is_some_and(|seen| seen.digest == digest) {
            return verdict(Status::AlreadyLoaded, None);
        }
        if let Some(seen) = seen.filter(|_| changed == Changed::Report)
            && self
                .get::<StoredFile>(&file_key(file, &seen.digest))?
                .is_none_or(|stored| stored.rows > 0)
        {
            let message = format!(
                "{} changed after it was loaded, and loading it again could double rows; put the \
                 new rows in a file of their own or, if all its rows are new, give \
                 changed=\"load\" (--changed load)",
                file.path
            );
            return verdict(Status::Changed, Some(message));
        }
        if let Some(first) = self.claimed.get(&key) {
            return verdict(
                Status::Copy,
                Some(format!("{} has the content of {first}", file.path)),
            );
        }
        self.claimed.insert(key, file.path.clone());
        Ok(None)
    }

    /// Whether there is surely no file at `path`. Only stores that this run reads are asked.
    fn is_gone(&self, path: &str, beside: &SourceFile, job: &Job) -> bool {
        let store = |path: &str| {
            path.split_once("://")
                .map(|(scheme, rest)| format!("{scheme} {:?}", rest.split('/').next()))
        };
        let in_reach = store(path).is_none() || store(path) == store(&beside.path);
        in_reach
            && Location::parse(path, self.storage)
                .and_then(|old| old.exists(job))
                .is_ok_and(|exists| !exists)
    }

    /// The checkpoints that record `unit` as stored with this many rows.
    pub fn stored(&self, unit: &Unit, rows: u64) -> Result<Vec<Checkpoint>> {
        let once = |key, value| Checkpoint {
            key,
            value,
            replace: false,
        };
        Ok(match unit {
            Unit::File { file, digest } => vec![
                once(
                    file_key(file, digest),
                    json!({"path": file.path, "rows": rows}),
                ),
                // Should another run record this path first, the file has changed between the two.
                Checkpoint {
                    replace: self.checkpoints.contains_key(&self.path_key(&file.path)?),
                    ..self.seen(file, digest)?
                },
            ],
            Unit::Slice { remote, slice } => {
                vec![once(remote.slice_key(slice), json!({"rows": rows}))]
            }
        })
    }
}
