//! The checkpoints of release 0.2.0, which knew a file by a digest of its stored bytes.
//!
//! ```text
//! file/1/<hash of the digest and the Hive values>  {path, rows}
//! path/1/<path>                                    {digest, version}; null once it was moved away
//! ```
//!
//! A file that is still as it was is not read again. Any other is digested at the sizes that those
//! versions state. Where a digest is known, its source gets a fingerprint and is from then on like
//! any other, except that the rows that it had have no recorded source.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::rotation::size_and_time;
use crate::source::fingerprint::{Fingerprint, copy_content};
use crate::source::hive_values;
use crate::storage::Object;
use crate::{Job, Result};

pub(super) const FILE: &str = "file/1/";
pub(super) const PATH: &str = "path/1/";
/// A digest is the BLAKE3 hash of the hashes of pieces of this size.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
pub(super) struct OlderPath {
    pub digest: String,
    pub version: String,
}

pub(super) fn file_key(digest: &str, values: &[(String, Option<String>)]) -> String {
    let hash = blake3::hash(json!([digest, values]).to_string().as_bytes());
    format!("{FILE}{}", &hash.to_hex()[..32])
}

/// The advice for a source whose rows cannot be told from others.
pub(super) fn unrecorded(name: &str) -> String {
    format!(
        "release 0.2.0 loaded {name}, so its rows have no recorded source; remove them with \
         delete, by their labels and times"
    )
}

/// The Hive values of a path, sorted.
pub(super) fn values_at(path: &str) -> Vec<(String, Option<String>)> {
    let mut values = hive_values(path);
    values.sort();
    values
}

/// What to look for in files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct OlderDigests {
    digests: HashSet<String>,
    /// The sizes of all files. They are tried where they fall at a line break.
    sizes: BTreeSet<u64>,
    /// The sizes of the files that have changed. They are tried wherever they fall.
    changed_sizes: BTreeSet<u64>,
}

impl OlderDigests {
    pub fn add(&mut self, older: &OlderPath, has_changed: bool) {
        let size = size_and_time(&older.version).map(|(size, _)| size);
        self.digests.insert(older.digest.clone());
        self.sizes.extend(size);
        self.changed_sizes.extend(size.filter(|_| has_changed));
    }

    /// The digests that a file has, each with the fingerprint of the content that it stands for:
    /// those of its starts that are known, and in any case those of all of it.
    pub fn find(&self, object: &Object, job: &Job) -> Result<Vec<(String, Fingerprint)>> {
        let mut content = Digester::new(self);
        let (whole, is_compressed) = copy_content(object, u64::MAX, &[], &mut content, job)?;
        let mut found = vec![(content.digest(), whole.clone())];
        if is_compressed {
            let nothing = Self::default();
            let mut stored = Digester::new(&nothing);
            object.copy_to(&mut stored)?;
            found.push((stored.digest(), whole));
        }
        for (digest, length) in content.known {
            if length < content.length {
                found.push((digest, Fingerprint::of(object, length, &[], job)?));
            }
        }
        Ok(found)
    }
}

struct Digester<'a> {
    wanted: &'a OlderDigests,
    pieces: blake3::Hasher,
    piece: blake3::Hasher,
    length: u64,
    known: Vec<(String, u64)>,
}

impl<'a> Digester<'a> {
    fn new(wanted: &'a OlderDigests) -> Self {
        Self {
            wanted,
            pieces: blake3::Hasher::new(),
            piece: blake3::Hasher::new(),
            length: 0,
            known: Vec::new(),
        }
    }

    fn digest(&self) -> String {
        let mut pieces = self.pieces.clone();
        if !self.length.is_multiple_of(PIECE_BYTES) {
            pieces.update(self.piece.finalize().as_bytes());
        }
        pieces.finalize().to_hex().to_string()
    }
}

impl Write for Digester<'_> {
    /// Takes the bytes up to the next size that is to be tried, or to the end of the piece.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (start, room) = (self.length, PIECE_BYTES - self.length % PIECE_BYTES);
        let end = start + room.min(bytes.len() as u64);
        // A file may have had no last line break, and got one when it grew.
        let is_at_break = |size: u64| {
            let at = (size - start) as usize;
            bytes[at - 1] == b'\n' || matches!(bytes.get(at), None | Some(b'\n' | b'\r'))
        };
        let is_tried = |size: &u64| is_at_break(*size) || self.wanted.changed_sizes.contains(size);
        let sizes = self.wanted.sizes.range(start + 1..end + 1);
        let size = sizes.copied().find(is_tried);
        self.length = size.unwrap_or(end);
        let count = (self.length - start) as usize;
        self.piece.update(&bytes[..count]);
        if count as u64 == room {
            self.pieces.update(self.piece.finalize().as_bytes());
            self.piece.reset();
        }
        let digest = size.map(|_| self.digest());
        let known = digest.filter(|digest| self.wanted.digests.contains(digest));
        self.known.extend(known.map(|digest| (digest, self.length)));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
