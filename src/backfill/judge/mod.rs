//! Saying of each file whether it is new, known, grown or changed, and planning what follows.
//!
//! `verdict` has the rules, which docs/backfill.md states for users.

mod evidence;
mod knowledge;
mod verdict;

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

pub(super) use self::evidence::Evidence;
pub(super) use self::knowledge::Judge;
use self::knowledge::{Holder, Judgement, Lookups};
use self::verdict::Verdict;
use super::change::{Changed, RowOptions, options_change};
use super::identify::Candidate;
use super::loaded_files::{
    FILE, LoadedFiles, StoredFile, forget, forget_path, ids_of, place_of, seen_at, set, tail_id,
};
use super::report::waiting;
use super::rotation::is_finished;
use super::task::{FileLoad, Swap};
use super::undone::UndoneFiles;
use super::{SourceReport, Status};
use crate::source::SourceFile;
use crate::source::fingerprint::Prefix;
use crate::source::follow::Patience;

impl<'a> Judge<'a> {
    pub fn new(
        loaded: &'a LoadedFiles,
        undone: &'a UndoneFiles,
        options: &'a RowOptions,
        changed: Changed,
        evidence: Evidence<'a>,
    ) -> Self {
        Self {
            loaded,
            undone,
            options,
            changed,
            evidence,
            known: Lookups::default(),
            judgement: Judgement::default(),
        }
    }

    /// Judges the files that are as the index last saw them, each with its place, and the others.
    pub fn judge(
        mut self,
        unchanged: &'a [(SourceFile, String)],
        candidates: &'a [Candidate],
    ) -> Judgement {
        if !candidates.is_empty() {
            self.survey(unchanged, candidates);
        }
        // A file is loaded before its shorter copies, and at a known path before its equals.
        let mut order: Vec<_> = candidates.iter().collect();
        order.sort_by_cached_key(|own| {
            let is_stranger = self.loaded.source_at(&own.place).is_none();
            (Reverse(own.content.end.length), is_stranger)
        });
        for candidate in order {
            self.carry_out(candidate, self.verdict(candidate));
        }
        // Files that are listed together are loaded together, as they mostly share their windows.
        let paths = candidates.iter().map(|own| &own.file.path);
        let listed: HashMap<_, usize> = paths.zip(0..).collect();
        (self.judgement.loads).sort_by_cached_key(|load| listed.get(&load.file.path).copied());
        for (file, place) in unchanged {
            let Some((seen, source)) = self.loaded.at(place) else {
                continue;
            };
            match self.options_change(&file.path, source) {
                _ if seen.is_partial => self.report_within(file, source),
                Some(message) => self.report(file, Status::Changed, Some(message)),
                None => self.report_known(file, place, source),
            }
        }
        self.judgement
    }

    fn survey(&mut self, unchanged: &'a [(SourceFile, String)], candidates: &'a [Candidate]) {
        let known = &mut self.known;
        // Most of what the sources start with is in no candidate, and needs no place here.
        let wanted: HashSet<_> = candidates
            .iter()
            .flat_map(|own| own.content.prefixes())
            .collect();
        let is_wanted = |prefix: &Prefix| wanted.contains(prefix);
        for (source, stored) in self.loaded.files.values().enumerate() {
            if let Some(content) = stored.content.as_ref().filter(|_| stored.rows > 0) {
                (known.by_end).add(Some(content.end).filter(is_wanted), source);
                (known.by_prefix).add(content.prefixes().filter(is_wanted), source);
            }
            known.by_replaced.add(stored.replaced.0.clone(), source);
        }
        for (file, place) in unchanged {
            if let Some(source) = self.loaded.source_at(place) {
                let (path, grown) = (&file.path, None);
                (known.holders.entry(source).or_default()).push(Holder { path, grown });
            }
        }
        for Candidate { file, content, .. } in candidates {
            for prefix in content.prefixes() {
                for source in known.by_end.get(prefix) {
                    let (path, grown) =
                        (&file.path, Some(content.end).filter(|end| *end != prefix));
                    (known.holders.entry(source).or_default()).push(Holder { path, grown });
                }
            }
        }
    }

    fn stored(&self, source: usize) -> &'a StoredFile {
        &self.loaded.files[source]
    }

    fn options_change(&self, path: &str, source: usize) -> Option<String> {
        options_change(path, self.stored(source).options.as_ref(), self.options)
    }

    fn patience(&self, candidate: &Candidate) -> Patience {
        match candidate.name().is_log() {
            _ if is_finished(&candidate.file, &self.evidence.options.storage) => Patience::Never,
            true => Patience::LastRecord,
            false => Patience::LastLine,
        }
    }

    fn carry_out(&mut self, candidate: &Candidate, verdict: Verdict) {
        let (file, place, loaded) = (&candidate.file, &candidate.place, self.loaded);
        let notes = &mut self.judgement.notes;
        match verdict {
            Verdict::New => self.load(candidate, None, false),
            Verdict::Grown(source) => {
                let replaces = (self.undone).has_more_of(loaded.key(source), self.stored(source));
                self.load(candidate, Some(source), replaces);
            }
            Verdict::Replaces(source) => self.load(candidate, Some(source), true),
            Verdict::Known(source) => {
                notes.push(seen_at(place, &file.version, loaded.key(source), false));
                self.report_known(file, place, source);
            }
            Verdict::Within(source) => {
                notes.push(seen_at(place, &file.version, loaded.key(source), true));
                self.report_within(file, source);
            }
            Verdict::WithinLoad(at) => {
                let (load, end) = (&mut self.judgement.loads[at], candidate.content.end);
                let is_partial = load.seen.end != end;
                let seen = seen_at(place, &file.version, &load.key, is_partial);
                load.swap.notes.push(seen);
                load.copies.push(end.length);
                let share = if is_partial { "first rows" } else { "content" };
                let message = format!("{} has the {share} of {}", file.path, load.file.path);
                self.report(file, Status::Copy, Some(message));
            }
            Verdict::Forks(source, message) => {
                // From now on it counts as a file that has changed, however the source grows.
                notes.push(seen_at(place, "", loaded.key(source), false));
                self.report(file, Status::Changed, Some(message));
            }
            Verdict::LeftOut(status, message) => self.report(file, status, message),
        }
    }

    /// Plans to load a candidate: as a new source, as more of an `old` one, or in that one's place.
    fn load(&mut self, candidate: &Candidate, old: Option<usize>, replaces: bool) {
        let content = &candidate.content;
        let mut load = FileLoad {
            file: candidate.file.clone(),
            place: candidate.place.clone(),
            key: format!("{FILE}{:016x}", rand::random::<u64>()),
            record: StoredFile {
                values: candidate.values.clone(),
                options: Some(self.options.clone()),
                ..StoredFile::default()
            },
            seen: content.clone(),
            patience: self.patience(candidate),
            copies: Vec::new(),
            again: None,
            swap: Swap::default(),
        };
        self.known.taken.extend(old);
        let own = self.loaded.source_at(&candidate.place);
        let empty = own.filter(|own| self.stored(*own).rows == 0);
        let retired = old.filter(|_| replaces).into_iter().chain(empty);
        (load.swap.notes).extend(retired.map(|source| forget(self.loaded.key(source).to_owned())));
        if let Some(source) = old {
            let (key, stored) = (self.loaded.key(source), self.stored(source));
            if replaces {
                load.swap.dropped.extend(ids_of(key));
                let losses = self.loaded.losses.get(&source).into_iter().flatten();
                load.swap.notes.extend(losses.cloned().map(forget));
                let gives_same_rows = stored.options == load.record.options
                    && stored.values == candidate.values
                    && (stored.content.as_ref()).is_some_and(|old| content.starts_with(old.end));
                load.record.since_commit = stored.since_commit.filter(|_| gives_same_rows);
                let gone = stored
                    .content
                    .iter()
                    .filter(|old| !content.starts_with(old.end));
                load.record.replaced.clone_from(&stored.replaced);
                (load.record.replaced.0).extend(gone.flat_map(|old| [old.head(), old.end]));
            } else {
                (load.key, load.record) = (key.to_owned(), stored.clone());
                (load.swap.dropped).extend((stored.tail_rows > 0).then(|| tail_id(key)));
                load.patience = Patience::LastRecord;
            }
        }
        if old.is_none() || replaces {
            let replaced = old.map(|source| self.loaded.key(source));
            self.undone.drop_for(candidate, replaced, &mut load.swap);
        }
        if content.is_whole {
            let position = self.judgement.loads.len();
            self.known.loads_by_prefix.add(content.prefixes(), position);
        }
        self.judgement.loads.push(load);
    }

    fn report(&mut self, file: &SourceFile, status: Status, message: Option<String>) {
        let report = SourceReport::new(file.path.clone(), status, message);
        self.judgement.reports.push(report);
    }

    fn report_within(&mut self, file: &SourceFile, source: usize) {
        let (own, loaded) = (&file.path, &self.stored(source).path);
        let message = format!("{own} is an earlier state of {loaded}, which is loaded");
        self.report(file, Status::Copy, Some(message));
    }

    /// Reports a file that is all of a source, and moves the source there if it has left its path.
    fn report_known(&mut self, file: &SourceFile, place: &str, source: usize) {
        let (stored, storage) = (self.stored(source), &self.evidence.options.storage);
        let moved = self.known.moved.get(&source);
        let old = moved.unwrap_or(&stored.path);
        if *old == file.path || place_of(old, storage) == place {
            let message = stored.waiting_line.map(|line| waiting(&file.path, line));
            return self.report(file, Status::AlreadyLoaded, message);
        }
        if moved.is_some()
            || self.known.taken.contains(&source)
            || !self.evidence.has_left(self.loaded, source, file)
        {
            let message = format!("{} has the content of {old}, which is loaded", file.path);
            return self.report(file, Status::Copy, Some(message));
        }
        let (notes, old_place) = (&mut self.judgement.notes, place_of(old, storage));
        let record = StoredFile {
            path: file.path.clone(),
            ..stored.clone()
        };
        notes.push(set(self.loaded.key(source).to_owned(), record));
        if self.loaded.source_at(&old_place) == Some(source) && self.evidence.is_gone(old, file) {
            notes.extend(forget_path(&old_place));
        }
        self.known.moved.insert(source, file.path.clone());
        let message = format!("{} was loaded as {}", file.path, stored.path);
        self.report(file, Status::Moved, Some(message));
    }
}
