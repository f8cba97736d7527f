//! Which files an index has, by its checkpoints.
//!
//! ```text
//! file/2/<id>       a source: one content, however it has grown, moved or been compressed
//! path/2/<path>     the version of the file that was last seen at a path, and its source
//! lost/1/<source>   a repair took rows of this source out
//! undone/1/<key>    a source as it was before a restore; see `undone`
//! file/1/, path/1/  what release 0.2.0 wrote; see `older`
//! ```

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::change::RowOptions;
use super::older::{self, OlderPath};
use super::times::Times;
use crate::index::{Checkpoint, SourceId};
use crate::source::fingerprint::{Fingerprint, Prefixes};
use crate::source::follow::TextPosition;
use crate::storage::{Location, StorageOptions};
use crate::{Error, Result};

pub(super) const FILE: &str = "file/2/";
pub(super) const PATH: &str = "path/2/";
const LOST: &str = "lost/1/";

/// The columns that a file's path gives, sorted.
pub(super) type PathValues = Vec<(String, Option<String>)>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A source that is a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredFile {
    /// Where it was last seen.
    pub path: String,
    /// The rows that were read from it, its tail's included.
    pub rows: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub values: PathValues,
    /// None where release 0.2.0 loaded it.
    pub options: Option<RowOptions>,
    /// What was read. Its other prefixes are those at which the file, or a copy of it, has lately
    /// ended. None where release 0.2.0 loaded it, until the file has been read again.
    pub content: Option<Fingerprint>,
    /// Where reading goes on, if it is text.
    pub text: Option<TextPosition>,
    /// The rows of its last line, if no line break ended that. They have a source id of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub tail_rows: u64,
    /// Whether its last rows may be of a half-written line, though they are no tail.
    #[serde(skip_serializing_if = "is_default")]
    pub may_have_cut_rows: bool,
    /// The first line that could not be read yet.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_line: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_grown: bool,
    pub times: Option<Times>,
    /// What commits after this one removed on purpose stays out when it is loaded again.
    pub since_commit: Option<u64>,
    /// The head and the end of each content that it took the place of.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced: Prefixes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SeenAtPath {
    pub version: String,
    /// The key of its source.
    pub source: String,
    /// Whether it held only the start of the source, or a version that the source replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_partial: bool,
}

/// Records that the file of this `version` at `place` belongs to `source`.
pub(super) fn seen_at(place: &str, version: &str, source: &str, is_partial: bool) -> Checkpoint {
    let seen = SeenAtPath {
        version: version.to_owned(),
        source: source.to_owned(),
        is_partial,
    };
    set(format!("{PATH}{place}"), seen)
}

pub(super) fn forget_path(place: &str) -> [Checkpoint; 2] {
    [PATH, older::PATH].map(|kind| forget(format!("{kind}{place}")))
}

/// The source of the rows of a file's last line.
pub(super) fn tail_id(key: &str) -> SourceId {
    SourceId::of(&format!("{key}@tail"))
}

/// The sources of all rows that were stored with the checkpoint `key`.
pub(super) fn ids_of(key: &str) -> [SourceId; 2] {
    [SourceId::of(key), tail_id(key)]
}

/// The checkpoints by which a repair asks for what was stored with `key` to be loaded again.
pub(super) fn losses(key: &str, checkpoints: &BTreeMap<String, Value>) -> Vec<String> {
    let first = checkpoints.range(LOST.to_owned()..).next();
    if first.is_none_or(|(first, _)| !first.starts_with(LOST)) {
        return Vec::new();
    }
    let keys = ids_of(key).map(|id| format!("{LOST}{id}")).into_iter();
    keys.filter(|key| checkpoints.contains_key(key)).collect()
}

pub(super) fn set(key: String, value: impl Serialize) -> Checkpoint {
    Checkpoint {
        key,
        value: json!(value),
        replace: true,
    }
}

pub(super) fn forget(key: String) -> Checkpoint {
    set(key, Value::Null)
}

pub(super) fn parse<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    T::deserialize(value)
        .map_err(|error| Error::Corrupt(format!("the checkpoint {key} is damaged: {error}")))
}

pub(super) fn is_file_key(key: &str) -> bool {
    key.starts_with(FILE) || key.starts_with(older::FILE)
}

/// Text that is equal for two spellings of a path.
pub(super) fn place_of(path: &str, storage: &StorageOptions) -> String {
    // A path in a store that these options do not reach can only be compared as it is written.
    Location::parse(path, storage).map_or(path.to_owned(), |location| location.identity())
}

/// An index's checkpoints about files. A source goes by its position in `files`.
#[derive(Default)]
pub(super) struct LoadedFiles {
    /// By key.
    pub files: IndexMap<String, StoredFile>,
    /// By place.
    pub paths: HashMap<String, SeenAtPath>,
    pub older_paths: HashMap<String, OlderPath>,
    /// The [`losses`] of the sources that have any.
    pub losses: HashMap<usize, Vec<String>>,
}

impl LoadedFiles {
    pub fn new(checkpoints: &BTreeMap<String, Value>) -> Result<Self> {
        let mut loaded = Self::default();
        for (key, value) in checkpoints {
            if is_file_key(key) {
                let (source, _) = loaded.files.insert_full(key.clone(), parse(key, value)?);
                let lost = Some(losses(key, checkpoints)).filter(|keys| !keys.is_empty());
                loaded.losses.extend(lost.map(|keys| (source, keys)));
            } else if let Some(place) = key.strip_prefix(PATH) {
                loaded.paths.insert(place.to_owned(), parse(key, value)?);
            } else if let Some(place) = key.strip_prefix(older::PATH) {
                let seen: Option<_> = parse(key, value)?;
                (loaded.older_paths).extend(seen.map(|seen| (place.to_owned(), seen)));
            } else if key.starts_with("file/") || key.starts_with("path/") {
                return Err(Error::Version(format!(
                    "the checkpoint {key} is from a later release of sortsplit; upgrade"
                )));
            }
        }
        for (place, older) in &loaded.older_paths {
            let seen = || SeenAtPath {
                version: older.version.clone(),
                source: older::file_key(&older.digest, &older::values_at(place)),
                is_partial: false,
            };
            loaded.paths.entry(place.clone()).or_insert_with(seen);
        }
        Ok(loaded)
    }

    /// What was last seen at a place, and its source, unless that was unloaded.
    pub fn at(&self, place: &str) -> Option<(&SeenAtPath, usize)> {
        let seen = self.paths.get(place)?;
        Some((seen, self.files.get_index_of(&seen.source)?))
    }

    /// The source that was last seen whole at a place.
    pub fn source_at(&self, place: &str) -> Option<usize> {
        let (seen, source) = self.at(place)?;
        (!seen.is_partial).then_some(source)
    }

    pub fn key(&self, source: usize) -> &str {
        self.files.get_index(source).map_or("", |(key, _)| key)
    }
}
