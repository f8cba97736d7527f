//! Finding and loading the files that an index does not have yet.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::change::row_options;
use super::driver::{Driver, MAX_PASSES};
use super::identify::Candidate;
use super::judge::{Evidence, Judge};
use super::loaded_files::{LoadedFiles, place_of};
use super::rotation::LogName;
use super::splits::without_loaded_rows;
use super::task::{FileLoad, Unit};
use super::turn::Turns;
use super::undone::{UndoneFiles, undone};
use super::{Changed, SourceReport, Status};
use crate::Result;
use crate::index::{Again, Index};
use crate::source::fingerprint::Fingerprint;
use crate::source::{self, OnError, PathColumns, Reading, SourceFile};

/// How often a file is tried that fails while it is being written.
const MAX_TRIES: usize = 4;
/// How long a rotation or a compression gets to end, times the number of the try.
const PAUSE: Duration = Duration::from_millis(50);

impl Driver<'_> {
    /// Loads the files. It lists them again if one was written while it failed, as when a log is
    /// rotated meanwhile, or if another run stored some of the same content first.
    pub(super) fn load_files(&mut self, index: Option<&Index>) -> Result<()> {
        let (options, mut earlier) = (self.options, Vec::new());
        let storage = &options.reading.storage;
        // The files that have failed for good, with their versions.
        let mut failed = HashMap::default();
        for pass in 1..=MAX_PASSES {
            self.turns = Turns::read(index, self.job)?;
            let files = source::list(
                &options.paths,
                storage,
                index.map(Index::location),
                self.job,
            )?;
            if pass == 1 {
                Reading::new(&options.reading, &[])?.refuse_unused_options(&files, self.job)?;
            }
            let has_failed = |file: &SourceFile| failed.get(&file.path) == Some(&file.version);
            let (given_up, open): (Vec<_>, Vec<_>) = files.into_iter().partition(has_failed);
            let given_up: HashSet<_> = given_up.into_iter().map(|file| file.path).collect();
            let (blocks, others): (Vec<_>, Vec<_>) =
                open.iter().cloned().partition(|file| file.block.is_some());
            let units = self.new_files(&others)?;
            self.load_all(units)?;
            self.load_blocks(blocks)?;

            let mut reports = std::mem::take(&mut self.report.sources);
            let overtaken = std::mem::take(&mut self.overtaken);
            let mut is_unsettled = !overtaken.is_empty();
            let failures: HashMap<_, _> = (reports.iter())
                .filter(|own| matches!(own.status, Status::Failed | Status::Changed))
                .map(|own| (&own.source, own.status))
                .collect();
            for file in open.iter().filter(|file| !overtaken.contains(&file.path)) {
                match failures.get(&file.path) {
                    Some(_)
                        if pass < MAX_TRIES && file.check_unchanged(storage, self.job).is_err() =>
                    {
                        is_unsettled = true;
                    }
                    Some(Status::Failed) => {
                        drop(failed.insert(file.path.clone(), file.version.clone()))
                    }
                    _ => {}
                }
            }
            // What an earlier pass loaded or gave up stands. This pass has the last word on the rest.
            earlier.retain(|own: &SourceReport| match own.status {
                Status::Loaded => own.bytes_in > 0,
                Status::Failed => given_up.contains(&own.source),
                _ => false,
            });
            let done: HashSet<_> = earlier.iter().map(|own| own.source.clone()).collect();
            reports
                .retain(|own| own.status != Status::AlreadyLoaded || !done.contains(&own.source));
            earlier.extend(reports);
            if !is_unsettled || self.index.is_none() {
                break;
            }
            std::thread::sleep(PAUSE * pass.min(MAX_TRIES) as u32);
        }
        self.report.sources = earlier;
        Ok(())
    }

    /// Keeps what was removed on purpose out of the files that are loaded whole once more.
    fn heed_removals(&self, loads: &mut [FileLoad]) -> Result<()> {
        let Some(index) = self.index.filter(|_| !loads.is_empty()) else {
            return Ok(());
        };
        let commit = index.state(self.job)?.last_commit;
        for load in loads.iter_mut().filter(|own| own.record.content.is_none()) {
            if let Some(since_commit) = load.record.since_commit
                && index.has_removed(since_commit, i128::MIN..i128::MAX, false, self.job)?
            {
                load.again = Some(Again {
                    since_commit,
                    before_ms: i64::MAX,
                    replaces: true,
                });
            }
            load.record.since_commit.get_or_insert(commit);
        }
        Ok(())
    }

    /// The files to load. The others are reported.
    fn new_files(&mut self, files: &[SourceFile]) -> Result<Vec<Unit>> {
        let mut loaded = LoadedFiles::new(&self.turns.checkpoints)?;
        let undone = undone(self.index, &self.turns.checkpoints);
        let undone = UndoneFiles::new(&undone, &loaded, &self.reading.storage)?;
        let options = row_options(&self.options.reading);
        let needs_reading = |source: usize| {
            let stored = &loaded.files[source];
            let reads_otherwise = stored.options.as_ref().is_some_and(|then| *then != options);
            (loaded.losses.contains_key(&source) && stored.options.is_some())
                || (reads_otherwise && self.options.changed == Changed::Replace)
                || (stored.waiting_line.is_some() && self.reading.on_error == OnError::Skip)
        };
        let is_unchanged = |(file, place): &(SourceFile, String)| {
            loaded.at(place).is_some_and(|(seen, source)| {
                seen.version == file.version && (seen.is_partial || !needs_reading(source))
            })
        };
        let with_place = |file: SourceFile| {
            let place = place_of(&file.path, &self.reading.storage);
            (file, place)
        };
        // A split that was loaded as it is gets judged like any other file.
        let is_known = |file: &SourceFile| {
            file.lineage.is_some()
                && loaded
                    .at(&place_of(&file.path, &self.reading.storage))
                    .is_some()
        };
        let (known, rest): (Vec<_>, Vec<_>) = files.iter().cloned().partition(is_known);
        let paths = loaded.files.values().map(|stored| &*stored.path);
        let rest = without_loaded_rows(rest, paths, &mut self.report.sources);
        let (mut unchanged, mut others): (Vec<_>, Vec<_>) = known
            .into_iter()
            .chain(rest)
            .map(with_place)
            .partition(is_unchanged);

        // Release 0.2.0 did not look inside a compressed file, whose twin may be among the others.
        if !loaded.older_paths.is_empty() {
            let bases = others
                .iter()
                .map(|(file, _)| LogName::of(&file.path).base.to_owned());
            let bases: HashSet<_> = bases.collect();
            others.extend(unchanged.extract_if(.., |(file, place)| {
                let name = LogName::of(&file.path);
                let is_unread = |source: usize| loaded.files[source].content.is_none();
                name.is_compressed
                    && bases.contains(name.base)
                    && loaded.source_at(place).is_some_and(is_unread)
            }));
        }

        let (path_columns, mut candidates) = (PathColumns::new(&self.reading)?, Vec::new());
        for (file, place) in others {
            match path_columns.of(&file) {
                Ok(mut values) => {
                    values.sort();
                    let content = Fingerprint::default();
                    candidates.push(Candidate {
                        file,
                        place,
                        values,
                        content,
                    });
                }
                Err(error) => self.fail(file.path, &error.to_string()),
            }
        }
        let mut notes = self.identify(
            &mut candidates,
            &mut loaded,
            &Vec::from_iter(undone.contents()),
        )?;
        let evidence = Evidence {
            options: &self.reading,
            job: self.job,
        };
        let judge = Judge::new(&loaded, &undone, &options, self.options.changed, evidence);
        let mut judgement = judge.judge(&unchanged, &candidates);
        self.job.check()?;
        self.heed_removals(&mut judgement.loads)?;
        notes.extend(judgement.notes);
        self.report.sources.extend(judgement.reports);
        let units = judgement
            .loads
            .into_iter()
            .map(|load| Unit::File(Box::new(load)));
        self.after_notes(notes, units.collect())
    }
}
