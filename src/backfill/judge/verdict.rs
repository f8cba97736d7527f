//! The rules that say whose content a file has.

use super::knowledge::{Holder, Judge};
use crate::backfill::identify::Candidate;
use crate::backfill::loaded_files::PathValues;
use crate::backfill::report::waiting;
use crate::backfill::rotation::LogName;
use crate::backfill::task::FileLoad;
use crate::backfill::{Changed, Status, older};
use crate::source::OnError;
use crate::source::fingerprint::{Fingerprint, Prefix};
use crate::source::follow::Patience;

/// How many sources that begin like a file are looked at more closely.
const SOURCES_ASKED: usize = 4;

pub(super) enum Verdict {
    /// Nothing of it is stored.
    New,
    /// It is all of this source.
    Known(usize),
    /// It is this source, and more.
    Grown(usize),
    /// Its rows take the place of this source's.
    Replaces(usize),
    /// It is the start of this source, or a version that the source replaced.
    Within(usize),
    /// It is the start, or all, of this file that the run loads.
    WithinLoad(usize),
    /// It starts with this source, which goes on otherwise in another file.
    Forks(usize, String),
    /// It is not loaded in this run.
    LeftOut(Status, Option<String>),
}

fn ask(message: String) -> Verdict {
    Verdict::LeftOut(Status::Changed, Some(message))
}

impl Judge<'_> {
    pub(super) fn verdict(&self, candidate: &Candidate) -> Verdict {
        if !candidate.content.is_whole {
            return Verdict::New;
        }
        let own = self.loaded.source_at(&candidate.place);
        let start = self.source_at_start(candidate);
        let is_equal = start.is_some_and(|source| self.end_of(source) == candidate.content.end);
        let is_at_home = start.is_some_and(|source| own == start && self.stored(source).rows > 1);
        let is_taken = start.is_some_and(|source| self.known.taken.contains(&source));
        if (is_taken || !is_at_home && !is_equal)
            && let Some(verdict) = self.within_load(candidate)
        {
            return verdict;
        }
        let around = (!is_equal && !is_at_home).then(|| self.source_around(candidate));
        let around = around.flatten();
        let verdict = match (around, start, own) {
            (Some(source), ..) if own != around => Verdict::Within(source),
            (None, Some(source), _) => self.beyond(candidate, source),
            (.., Some(own)) if self.stored(own).rows > 0 => self.at_reused_path(candidate, own),
            _ => Verdict::New,
        };
        match (verdict, around) {
            (Verdict::New, _)
                if self.changed == Changed::Load && own.is_some() && around.is_none() =>
            {
                Verdict::New
            }
            (Verdict::New, Some(source)) => Verdict::Within(source),
            (Verdict::New, None) if start.is_none() => self.unknown(candidate),
            (verdict, _) => verdict,
        }
    }

    fn end_of(&self, source: usize) -> Prefix {
        let content = self.stored(source).content.as_ref();
        content.map(|content| content.end).unwrap_or_default()
    }

    fn holders(&self, source: usize) -> &[Holder<'_>] {
        self.known.holders.get(&source).map_or(&[], Vec::as_slice)
    }

    /// Whether a rotation of the file called `name` is listed, and has a source.
    fn is_in_rotation_of(&self, source: usize, name: &LogName) -> bool {
        (self.holders(source).iter()).any(|holder| LogName::of(holder.path).is_rotation_of(name))
    }

    /// The source that a candidate starts with and is likeliest to be.
    fn source_at_start(&self, candidate: &Candidate) -> Option<usize> {
        let own = self.loaded.source_at(&candidate.place);
        let sources = (candidate.content.prefixes()).flat_map(|at| self.known.by_end.get(at));
        let sources = sources.filter(|source| self.may_have_grown_to(*source, candidate));
        sources.max_by_key(|&source| {
            let (stored, is_own) = (self.stored(source), own == Some(source));
            let reads_alike = (stored.options.as_ref()).is_none_or(|then| then == self.options);
            let gives_same_rows = stored.values == candidate.values && reads_alike;
            let length = self.end_of(source).length;
            (is_own && stored.rows > 1, gives_same_rows, length, is_own)
        })
    }

    /// One record may be a banner that many files start with. So a source of one record has grown
    /// into a candidate only if no other file is likelier to be that source.
    fn may_have_grown_to(&self, source: usize, candidate: &Candidate) -> bool {
        let (stored, name) = (self.stored(source), candidate.name());
        if stored.rows > 1 || self.end_of(source) == candidate.content.end {
            return true;
        }
        let is_likeliest = match self.loaded.source_at(&candidate.place) == Some(source) {
            true => !self.is_in_rotation_of(source, &name),
            false => {
                name.base == LogName::of(&stored.path).base
                    || self.evidence.has_left(self.loaded, source, &candidate.file)
            }
        };
        is_likeliest && !self.known.taken.contains(&source)
    }

    /// Whether a candidate that is the start of the file at `path` is an earlier copy of that. One
    /// record alone does not show it.
    fn is_earlier_copy(&self, candidate: &Candidate, path: &str) -> bool {
        let has_many =
            || (self.evidence.first_records(candidate)).is_ok_and(|first| first.count > 1);
        candidate.name().base == LogName::of(path).base || has_many()
    }

    /// The source that is known to start with all of a candidate, or to have replaced it.
    fn source_around(&self, candidate: &Candidate) -> Option<usize> {
        let (end, own) = (
            candidate.content.end,
            self.loaded.source_at(&candidate.place),
        );
        let is_longer =
            |at: &usize| self.end_of(*at) != end && self.stored(*at).values == candidate.values;
        let mut longer = (self.known.by_prefix.get(end).filter(is_longer)).take(SOURCES_ASKED);
        let replacing = (self.known.by_replaced.get(end)).find(|source| own != Some(*source));
        let is_copy = |source: &usize| self.is_earlier_copy(candidate, &self.stored(*source).path);
        replacing.or_else(|| longer.find(is_copy))
    }

    /// For a candidate that a file of this run starts with, if there is one.
    fn within_load(&self, candidate: &Candidate) -> Option<Verdict> {
        let (end, values) = (candidate.content.end, &candidate.values);
        let loads =
            || (self.known.loads_by_prefix.get(end)).map(|at| (at, &self.judgement.loads[at]));
        let is_equal = |(_, load): &(usize, &FileLoad)| load.seen.end == end;
        let is_longer =
            |(_, load): &(usize, &FileLoad)| self.is_earlier_copy(candidate, &load.file.path);
        let alike = || loads().filter(|(_, load)| load.record.values == *values);
        let found =
            (alike().find(is_equal)).or_else(|| alike().take(SOURCES_ASKED).find(is_longer));
        if let Some((at, _)) = found {
            return Some(Verdict::WithinLoad(at));
        }
        // Partitions of one table may have equal bytes. Under other keys, a file is a copy.
        let keys = |values: &PathValues| Vec::from_iter(values.iter().map(|(key, _)| key.clone()));
        let (_, load) = loads().find(is_equal)?;
        (keys(&load.record.values) != keys(values) && self.changed != Changed::Load).then(|| {
            ask(format!(
                "{} has the content of {}, but its path gives other columns; leave one out, or \
                 give changed=\"load\" to store both",
                candidate.file.path, load.file.path
            ))
        })
    }

    /// For a candidate that starts with all of a source.
    fn beyond(&self, candidate: &Candidate, source: usize) -> Verdict {
        let (stored, path) = (self.stored(source), &candidate.file.path);
        let is_own = self.loaded.source_at(&candidate.place) == Some(source);
        if let Some(message) = self.options_change(path, source) {
            return match self.changed {
                Changed::Load if is_own => ask(message),
                _ => self.as_told(source, message),
            };
        }
        // A link can show one file under other values.
        if stored.values != candidate.values && !is_own {
            let message = format!(
                "{path} has the rows of {}, which is loaded, but its path gives other columns; \
                 give changed=\"replace\" to swap those rows for these, or changed=\"load\" to \
                 store both",
                stored.path
            );
            return self.as_told(source, message);
        }
        let (is_taken, is_lost) = (
            self.known.taken.contains(&source),
            self.loaded.losses.contains_key(&source),
        );
        let skips_last_line =
            self.evidence.options.on_error == OnError::Skip && stored.waiting_line.is_some();
        let is_equal = self.end_of(source) == candidate.content.end;
        if is_equal && (is_taken || !is_lost && !skips_last_line) {
            return Verdict::Known(source);
        }
        let grows_otherwise = |holder: &Holder| {
            let is_apart = |end| !candidate.content.starts_with(end);
            holder.path == stored.path && stored.rows > 1 && holder.grown.is_some_and(is_apart)
        };
        if is_taken || self.holders(source).iter().any(grows_otherwise) {
            let message = format!(
                "{path} starts with the rows of {}, which has grown in another way; take those \
                 rows out of it, or give changed=\"load\" to store them twice",
                stored.path
            );
            return match self.changed {
                Changed::Load => Verdict::New,
                _ => Verdict::Forks(source, message),
            };
        }
        // The rows of release 0.2.0 cannot be taken out, so loading them again would double them.
        match (is_lost || stored.may_have_cut_rows) && stored.options.is_some() {
            true => Verdict::Replaces(source),
            false => Verdict::Grown(source),
        }
    }

    /// What `changed` says to do with a file that may repeat rows of a source.
    fn as_told(&self, source: usize, message: String) -> Verdict {
        let stored = self.stored(source);
        match self.changed {
            Changed::Load => Verdict::New,
            Changed::Replace if stored.options.is_none() => {
                let advice = older::unrecorded(&stored.path);
                ask(format!("{advice}, and then give changed=\"load\""))
            }
            Changed::Replace if !self.known.taken.contains(&source) => Verdict::Replaces(source),
            _ => ask(message),
        }
    }

    /// For a candidate whose path had another content: a rotated log, or a mended export.
    fn at_reused_path(&self, candidate: &Candidate, source: usize) -> Verdict {
        let (file, stored, name) = (&candidate.file, self.stored(source), candidate.name());
        let is_kept = !self.holders(source).is_empty();
        let mut is_rotated = self.is_in_rotation_of(source, &name);
        if let Some(old) = stored.content.as_ref().filter(|_| !is_kept)
            && let Some((rotated, has_more)) = self.evidence.rotated_to(file, old.end)
        {
            is_rotated = true;
            if has_more {
                self.evidence.job.warn(format!(
                    "{} has lines that {} got after it was last loaded; name it among the sources",
                    rotated.path, file.path
                ));
            }
        }
        let is_log = stored.has_grown || name.is_log();
        // An export whose times were mended may start later too, but it has as many lines.
        let lines = stored.content.as_ref().map(|old| old.lines);
        let may_go_on = match lines == Some(candidate.content.lines) {
            true => is_kept && is_log,
            false => is_kept || is_log,
        };
        let is_new = match self.evidence.first_records(candidate) {
            // The path keeps its source until there is a record to judge by.
            Ok(first) if first.count == 0 && is_log && !is_rotated => {
                return Verdict::LeftOut(Status::AlreadyLoaded, None);
            }
            Ok(first) => match first.times.zip(stored.times) {
                Some((new, old)) if is_rotated => !new.repeat(&old),
                Some((new, old)) => may_go_on && new.follow(&old),
                None => is_rotated,
            },
            // Loading it will say what is wrong, and store nothing.
            Err(_) => is_rotated || is_log,
        };
        let message = format!(
            "{} changed after it was loaded, and loading it again could double rows; give \
             changed=\"replace\" to swap its old rows for these, or changed=\"load\" if all its \
             rows are new",
            file.path
        );
        match is_new {
            true => Verdict::New,
            false => self.as_told(source, message),
        }
    }

    /// For a candidate that no source is known to hold, though one may start with all of it.
    fn unknown(&self, candidate: &Candidate) -> Verdict {
        let Candidate { file, content, .. } = candidate;
        if content.lines == 0
            && self.patience(candidate) == Patience::LastRecord
            && self.evidence.first_records(candidate).is_err()
        {
            return Verdict::LeftOut(Status::Loaded, Some(waiting(&file.path, 1)));
        }
        let last = content.last_milestone();
        if content.end == last || !candidate.may_be_earlier_copy() {
            return Verdict::New;
        }
        let may_go_past = |old: &Fingerprint| {
            let next = old.milestones.0.iter().find(|own| own.length > last.length);
            next.unwrap_or(&old.end).length > content.end.length
        };
        let may_hold = |source: &usize| {
            let stored = self.stored(*source);
            stored.values == candidate.values && stored.content.as_ref().is_some_and(may_go_past)
        };
        for source in (self.known.by_prefix.get(last).filter(may_hold)).take(SOURCES_ASKED) {
            let stored = self.stored(source);
            let starts_alike = || {
                let first = self.evidence.first_records(candidate).ok();
                let times = first.and_then(|first| first.times.filter(|_| first.count > 2));
                (times.zip(stored.times)).is_some_and(|(new, old)| new.start == old.start)
            };
            match self.evidence.is_start_of(candidate, stored) {
                Some(true) if self.is_earlier_copy(candidate, &stored.path) => {
                    return Verdict::Within(source);
                }
                None if self.changed != Changed::Load && starts_alike() => {
                    return ask(format!(
                        "{} starts as {} did, and may be an earlier copy of it; leave it out, or \
                         give changed=\"load\" if all its rows are new",
                        file.path, stored.path
                    ));
                }
                _ => {}
            }
        }
        Verdict::New
    }
}
