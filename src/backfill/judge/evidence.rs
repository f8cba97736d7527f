//! Closer looks at files, for the few whose fingerprints leave a doubt.

use std::cmp::Reverse;

use crate::backfill::identify::Candidate;
use crate::backfill::loaded_files::{LoadedFiles, StoredFile, place_of};
use crate::backfill::rotation::{LogName, size_and_time};
use crate::backfill::times::{START_RECORDS, Times};
use crate::source::fingerprint::{Fingerprint, Prefix};
use crate::source::follow::{Follow, Patience, TextPosition};
use crate::source::{self, FileReader, Reading, ReadingOptions, SourceFile};
use crate::storage::Location;
use crate::{Job, Result};

/// How many of a log's latest rotations are searched for the content that it had.
const ROTATIONS_SEARCHED: usize = 3;

/// A file's first records.
pub(super) struct FirstRecords {
    /// How many were read. It is all of them, if they are few.
    pub count: u64,
    pub times: Option<Times>,
}

pub(in crate::backfill) struct Evidence<'a> {
    pub options: &'a ReadingOptions,
    pub job: &'a Job,
}

impl Evidence<'_> {
    pub(super) fn first_records(&self, candidate: &Candidate) -> Result<FirstRecords> {
        let mut reading = Reading::new(self.options, &[])?;
        (reading.buffer_bytes, reading.saves_rejects) = (0, false);
        let (start, limit) = (TextPosition::default(), candidate.content.limit());
        reading.follow = Some(Follow::new(start, limit, &[], Patience::LastRecord));
        let mut reader = FileReader::open(&candidate.file, &reading, self.job)?;
        let (mut count, mut times) = (0, None);
        while count < START_RECORDS
            && let Some(batch) = reader.next().transpose()?
        {
            Times::add(&mut times, count, &batch, self.options);
            count += batch.num_rows() as u64;
        }
        Ok(FirstRecords { count, times })
    }

    /// The file at `path` now, if there is one. None if that cannot be told: only the stores that
    /// this run reads are asked.
    fn look_up(&self, path: &str, beside: &SourceFile) -> Option<Option<SourceFile>> {
        let store = |path: &str| {
            path.split_once("://")
                .map(|(scheme, rest)| format!("{scheme} {:?}", rest.split('/').next()))
        };
        if store(path).is_some() && store(path) != store(&beside.path) {
            return None;
        }
        let entry = Location::parse(path, &self.options.storage).and_then(|at| at.stat(self.job));
        Some(entry.ok()?.as_ref().map(SourceFile::from))
    }

    pub(super) fn is_gone(&self, path: &str, beside: &SourceFile) -> bool {
        self.look_up(path, beside) == Some(None)
    }

    /// The fingerprint of a file that begins with `start`, with a prefix of `length` bytes too.
    fn starting_with(&self, file: &SourceFile, start: Prefix, length: u64) -> Option<Fingerprint> {
        let location = file.location(&self.options.storage).ok()?;
        let (object, wanted) = (location.open(self.job).ok()?, [start.length, length]);
        let content = Fingerprint::of(&object, start.length + 1, &wanted, self.job);
        content.ok().filter(|content| content.starts_with(start))
    }

    /// Whether a source is surely no longer where it was last seen.
    pub(super) fn has_left(
        &self,
        loaded: &LoadedFiles,
        source: usize,
        beside: &SourceFile,
    ) -> bool {
        let stored = &loaded.files[source];
        let Some(Some(file)) = self.look_up(&stored.path, beside) else {
            return self.is_gone(&stored.path, beside);
        };
        let seen = loaded.at(&place_of(&stored.path, &self.options.storage));
        let is_as_seen =
            seen.is_some_and(|(seen, own)| own == source && seen.version == file.version);
        let lacks = |content: &Fingerprint| self.starting_with(&file, content.end, 0).is_none();
        !is_as_seen && stored.content.as_ref().is_some_and(lacks)
    }

    /// Whether a source starts with all of a candidate, if its file is still there to tell.
    pub(super) fn is_start_of(&self, candidate: &Candidate, stored: &StoredFile) -> Option<bool> {
        let file = self.look_up(&stored.path, &candidate.file)??;
        let end = candidate.content.end;
        let content = self.starting_with(&file, stored.content.as_ref()?.end, end.length)?;
        Some(content.starts_with(end))
    }

    /// The file beside a log that now starts with its `old` content, and whether it has more.
    pub(super) fn rotated_to(&self, log: &SourceFile, old: Prefix) -> Option<(SourceFile, bool)> {
        let name = LogName::of(&log.path);
        let pattern = [format!("{}[.-][0-9]*", name.base)];
        let mut files = source::list(&pattern, &self.options.storage, None, self.job).ok()?;
        files.retain(|file| LogName::of(&file.path).is_rotation_of(&name));
        files.sort_by_key(|file| Reverse(size_and_time(&file.version).map(|(_, at)| at)));
        files.into_iter().take(ROTATIONS_SEARCHED).find_map(|file| {
            let content = self.starting_with(&file, old, 0)?;
            Some((file, content.end != old))
        })
    }
}
