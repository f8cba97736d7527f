//! What a file's name and age say about it.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use regex::Regex;

use crate::source::SourceFile;
use crate::storage::StorageOptions;

/// A file that has not been written for so long is finished.
const FINISHED_AFTER: Duration = Duration::from_secs(3600);
const COMPRESSIONS: [&str; 4] = [".gz", ".gzip", ".zst", ".zstd"];

/// The number or date that rotation adds to a name.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[.-][0-9][0-9_-]*$").expect("the pattern is valid"));

/// A path in parts, such as `app.log`, `.2` and `.gz`.
pub(super) struct LogName<'a> {
    /// What all rotations of a log have in common.
    pub base: &'a str,
    pub number: &'a str,
    pub is_compressed: bool,
}

impl<'a> LogName<'a> {
    pub fn of(path: &'a str) -> Self {
        let inner = COMPRESSIONS.iter().find_map(|end| path.strip_suffix(end));
        let name = inner.unwrap_or(path);
        let (base, number) = name.split_at(NUMBER.find(name).map_or(name.len(), |at| at.start()));
        Self {
            base,
            number,
            is_compressed: inner.is_some(),
        }
    }

    pub fn is_log(&self) -> bool {
        !self.number.is_empty() || self.base.ends_with(".log")
    }

    /// Whether rotation would give this name to the file that was called `other`.
    pub fn is_rotation_of(&self, other: &Self) -> bool {
        self.base == other.base && !self.number.is_empty() && self.number != other.number
    }
}

/// A file's size and the nanoseconds at which it was written, which its version starts with.
pub(super) fn size_and_time(version: &str) -> Option<(u64, u64)> {
    let mut parts = version.split('-').map(|part| part.parse().ok());
    parts.next()?.zip(parts.next()?)
}

/// Whether nothing is likely to be added to a file: it is old, compressed, or the copy of a pipe.
pub(super) fn is_finished(file: &SourceFile, storage: &StorageOptions) -> bool {
    let written = size_and_time(&file.version).map(|(_, at)| UNIX_EPOCH + Duration::from_nanos(at));
    written.is_some_and(|at| at.elapsed().is_ok_and(|age| age > FINISHED_AFTER))
        || LogName::of(&file.path).is_compressed
        || (file.location(storage)).is_ok_and(|bytes| bytes.to_string() != file.path)
}
