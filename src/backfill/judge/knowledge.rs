//! What a judge knows of the index and of the files, and what it has decided so far.

use foldhash::{HashMap, HashSet};

use super::evidence::Evidence;
use crate::backfill::SourceReport;
use crate::backfill::change::{Changed, RowOptions};
use crate::backfill::loaded_files::LoadedFiles;
use crate::backfill::task::FileLoad;
use crate::backfill::undone::UndoneFiles;
use crate::index::Checkpoint;
use crate::source::fingerprint::Prefix;

/// Sources, or loads, by the prefixes that they have.
#[derive(Default)]
pub(super) struct ByPrefix(HashMap<Prefix, Vec<usize>>);

impl ByPrefix {
    pub fn add(&mut self, prefixes: impl IntoIterator<Item = Prefix>, position: usize) {
        for prefix in prefixes.into_iter().filter(|prefix| prefix.length > 0) {
            self.0.entry(prefix).or_default().push(position);
        }
    }

    pub fn get(&self, prefix: Prefix) -> impl Iterator<Item = usize> {
        self.0.get(&prefix).into_iter().flatten().copied()
    }
}

/// A listed file that has all of a source.
pub(super) struct Holder<'a> {
    pub path: &'a str,
    /// All of the file, if it has more.
    pub grown: Option<Prefix>,
}

/// What a run does about its files.
#[derive(Default)]
pub(in crate::backfill) struct Judgement {
    pub loads: Vec<FileLoad>,
    /// The files that are not loaded, and what is to be recorded about them.
    pub reports: Vec<SourceReport>,
    pub notes: Vec<Checkpoint>,
}

/// What the judge looks things up in.
#[derive(Default)]
pub(super) struct Lookups<'a> {
    pub by_end: ByPrefix,
    pub by_prefix: ByPrefix,
    pub by_replaced: ByPrefix,
    pub loads_by_prefix: ByPrefix,
    pub holders: HashMap<usize, Vec<Holder<'a>>>,
    /// The sources that a load of this run changes.
    pub taken: HashSet<usize>,
    /// Where this run has found the sources that left their paths.
    pub moved: HashMap<usize, String>,
}

pub(in crate::backfill) struct Judge<'a> {
    pub(super) loaded: &'a LoadedFiles,
    pub(super) undone: &'a UndoneFiles,
    pub(super) options: &'a RowOptions,
    pub(super) changed: Changed,
    pub(super) evidence: Evidence<'a>,
    pub(super) known: Lookups<'a>,
    pub(super) judgement: Judgement,
}
