//! The sources that a restore took from an index, and that its secondaries still have.
//!
//! A restore keeps the checkpoint of each as `undone/1/<key>`. A load through a fan-out that brings
//! the same rows again drops that source in its commit. The primary has nothing to drop, but its
//! secondaries are owed the unload. Until then they keep their copy, which may be the only one.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::Value;

use super::identify::Candidate;
use super::loaded_files::{LoadedFiles, StoredFile, forget, ids_of, is_file_key, parse, place_of};
use super::rotation::LogName;
use super::task::{SliceLoad, Swap};
use crate::Result;
use crate::index::{Index, UNDONE};
use crate::prometheus::read::RemoteRead;
use crate::source::fingerprint::Fingerprint;
use crate::storage::StorageOptions;

/// The undone checkpoints by the keys that they had. There are none unless `index` is a fan-out's.
pub(super) fn undone(
    index: Option<&Index>,
    checkpoints: &BTreeMap<String, Value>,
) -> BTreeMap<String, Value> {
    if index.is_none_or(|index| index.owed_to().is_empty()) {
        return BTreeMap::new();
    }
    (checkpoints.range(UNDONE.to_owned()..))
        .map_while(|(key, value)| Some((key.strip_prefix(UNDONE)?.to_owned(), value.clone())))
        .collect()
}

impl Swap {
    pub(super) fn drop_undone(&mut self, key: &str) {
        self.dropped.extend(ids_of(key));
        self.notes.push(forget(format!("{UNDONE}{key}")));
    }
}

/// Undone files, as they were before the restore.
#[derive(Default)]
pub(super) struct UndoneFiles {
    /// By key.
    files: IndexMap<String, StoredFile>,
    /// The positions of those that the index no longer has at all, by their place and their length.
    by_place: foldhash::HashMap<String, Vec<usize>>,
    by_length: foldhash::HashMap<u64, Vec<usize>>,
}

fn length(file: &StoredFile) -> u64 {
    file.content.as_ref().map_or(0, |own| own.end.length)
}

impl UndoneFiles {
    pub fn new(
        undone: &BTreeMap<String, Value>,
        loaded: &LoadedFiles,
        storage: &StorageOptions,
    ) -> Result<Self> {
        let mut found = Self::default();
        for (key, value) in undone.iter().filter(|(key, _)| is_file_key(key)) {
            let (file, at): (StoredFile, _) = (parse(key, value)?, found.files.len());
            if !loaded.files.contains_key(key) {
                let place = place_of(&file.path, storage);
                found.by_place.entry(place).or_default().push(at);
                found.by_length.entry(length(&file)).or_default().push(at);
            }
            found.files.insert(key.clone(), file);
        }
        Ok(found)
    }

    pub fn contents(&self) -> impl Iterator<Item = &Fingerprint> {
        self.files.values().filter_map(|own| own.content.as_ref())
    }

    /// Whether the secondaries have more of a source than the index has. Its rows all have one id,
    /// so it can then only be replaced whole.
    pub fn has_more_of(&self, key: &str, stored: &StoredFile) -> bool {
        let is_longer = |undone| length(undone) > length(stored);
        stored.options.is_some() && self.files.get(key).is_some_and(is_longer)
    }

    /// Makes a load of all of `candidate` drop the undone files whose place it takes: those that
    /// it starts with, and the one that had its name, unless that was a log.
    pub fn drop_for(&self, candidate: &Candidate, replaced: Option<&str>, swap: &mut Swap) {
        let is_start = |at: &usize| {
            let (file, content) = (&self.files[*at], &candidate.content);
            // One record may be a banner that many files start with.
            let is_telling = file.rows > 1
                || length(file) == content.end.length
                || LogName::of(&file.path).base == candidate.name().base;
            let end = file.content.as_ref().map(|own| own.end);
            is_telling
                && file.values == candidate.values
                && end.is_some_and(|end| content.starts_with(end))
        };
        let is_no_log = |at: &usize| !candidate.name().is_log() && !self.files[*at].has_grown;
        let prefixes = candidate.content.prefixes();
        let starts = prefixes.filter_map(|prefix| self.by_length.get(&prefix.length));
        let namesakes = self.by_place.get(&candidate.place).into_iter().flatten();
        let mut found: Vec<_> = (starts.flatten().copied().filter(is_start))
            .chain(namesakes.copied().filter(is_no_log))
            .chain(replaced.and_then(|key| self.files.get_index_of(key)))
            .collect();
        found.sort_unstable();
        found.dedup();
        for (key, _) in found.into_iter().filter_map(|at| self.files.get_index(at)) {
            swap.drop_undone(key);
        }
    }
}

/// Makes `loads` drop the undone slices whose time they fetch again.
pub(super) fn drop_undone_slices(
    mut undone: BTreeMap<String, Value>,
    checkpoints: &BTreeMap<String, Value>,
    remote: &RemoteRead,
    loads: &mut [SliceLoad],
) -> Result<()> {
    undone.retain(|key, _| !checkpoints.contains_key(key));
    let stored = remote.stored_slices(&undone)?.into_iter();
    for old in stored.filter(|old| old.has_same_selectors) {
        let shared_ms = |load: &SliceLoad| {
            let (new, old) = (load.slice, old.slice);
            (new.end_ms.min(old.end_ms) - new.start_ms.max(old.start_ms)).max(0)
        };
        if loads.iter().map(shared_ms).sum::<i64>() == old.slice.end_ms - old.slice.start_ms
            && let Some(load) = loads.iter_mut().find(|load| shared_ms(load) > 0)
        {
            load.swap.drop_undone(&old.key);
        }
    }
    Ok(())
}
