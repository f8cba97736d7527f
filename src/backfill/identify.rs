//! Learning as much of each file's content as it takes to say whose it is.
//!
//! Most new files are told from all others by their heads, and are read only once more, to load
//! them. A file that begins like another is read whole, and hashed at the lengths of those that it
//! may have grown from.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::driver::Driver;
use super::loaded_files::{LoadedFiles, PathValues, place_of, set};
use super::measure::{Answer, Measure, Question};
use super::older::{self, OlderDigests};
use super::rotation::LogName;
use super::schedule::grouped;
use super::task::Work;
use crate::Result;
use crate::index::Checkpoint;
use crate::source::SourceFile;
use crate::source::fingerprint::{Fingerprint, HEAD_BYTES, Prefix};

/// The most bytes that one task hashes.
const MEASURE_TASK_BYTES: u64 = 4 << 30;

/// A file that may have rows to load.
pub(super) struct Candidate {
    pub file: SourceFile,
    pub place: String,
    pub values: PathValues,
    pub content: Fingerprint,
}

impl Candidate {
    pub fn name(&self) -> LogName<'_> {
        LogName::of(&self.file.path)
    }

    /// Whether it could be the start of a longer file. Many files have a header and one line, and
    /// none of those is taken for that.
    pub fn may_be_earlier_copy(&self) -> bool {
        self.content.is_whole && (self.content.lines > 1 || self.name().is_log())
    }

    fn question(&self, limit: u64, wanted: Vec<u64>) -> Question {
        Question {
            file: self.file.clone(),
            limit,
            wanted,
            seen: Some(self.content.end).filter(|seen| seen.length > 0),
        }
    }
}

/// A digest of release 0.2.0, the content that it stands for, and the path at which that is.
type OlderFind = (String, Fingerprint, String);

/// The lengths of whole contents, by their last milestones.
#[derive(Default)]
struct Lengths(HashMap<Prefix, BTreeSet<u64>>);

impl Lengths {
    fn add(&mut self, content: &Fingerprint) {
        let lengths = self.0.entry(content.last_milestone()).or_default();
        lengths.insert(content.end.length);
    }

    /// The lengths of the contents that `content` may start with, where its hash is not known.
    fn missing(&self, content: &Fingerprint) -> Vec<u64> {
        let sets = (content.milestones.0.iter()).filter_map(|own| self.0.get(own));
        let lengths = sets.flat_map(|lengths| lengths.range(..content.end.length));
        let is_new = |length: &u64| content.prefixes().all(|known| known.length != *length);
        lengths.copied().filter(is_new).collect()
    }
}

impl Driver<'_> {
    /// Takes the fingerprints of `candidates`. Those that cannot be read are reported and left out.
    /// Sources of release 0.2.0 that are found get theirs too, which the result records.
    /// The candidates are compared with the `undone` contents as with the loaded ones.
    pub(super) fn identify(
        &mut self,
        candidates: &mut Vec<Candidate>,
        loaded: &mut LoadedFiles,
        undone: &[&Fingerprint],
    ) -> Result<Vec<Checkpoint>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let older = older_digests(candidates, loaded);
        let head = |own: &Candidate| Some(own.question(HEAD_BYTES, Vec::new()));
        let found = self.ask(candidates, head, older)?;
        let notes = self.adopt(found, loaded);

        let stored = || {
            let contents = loaded.files.values().filter_map(|own| own.content.as_ref());
            contents.chain(undone.iter().copied())
        };
        let mut heads = HashMap::<_, u32>::default();
        let mut count = |content: &Fingerprint| {
            *heads.entry(content.head()).or_default() += u32::from(content.end.length > 0);
        };
        stored().for_each(&mut count);
        candidates.iter().for_each(|own| count(&own.content));
        for old in loaded.files.values().flat_map(|own| &own.replaced.0) {
            *heads.entry(*old).or_default() += 1;
        }
        let whole = |own: &Candidate| {
            let count = |milestone| heads.get(milestone).copied().unwrap_or(0);
            let alike: u32 = own.content.head_milestones().iter().map(count).sum();
            let old = loaded
                .at(&own.place)
                .map(|(_, source)| &loaded.files[source]);
            let wanted = old.and_then(|old| Some(old.content.as_ref()?.end.length));
            (!own.content.is_whole && (alike > 1 || old.is_some()))
                .then(|| own.question(u64::MAX, Vec::from_iter(wanted)))
        };
        self.ask(candidates, whole, None)?;

        let mut lengths = Lengths::default();
        let copies = candidates.iter().filter(|own| own.may_be_earlier_copy());
        copies.for_each(|own| lengths.add(&own.content));
        stored().for_each(|content| lengths.add(content));
        let at_lengths = |own: &Candidate| {
            let mut wanted = lengths.missing(&own.content);
            let lacks_some = own.content.is_whole && !wanted.is_empty();
            wanted.extend(own.content.others.0.iter().map(|known| known.length));
            lacks_some.then(|| own.question(own.content.end.length, wanted))
        };
        self.ask(candidates, at_lengths, None)?;
        Ok(notes)
    }

    /// Has workers answer the questions about candidates.
    fn ask(
        &mut self,
        candidates: &mut Vec<Candidate>,
        question: impl Fn(&Candidate) -> Option<Question>,
        older: Option<OlderDigests>,
    ) -> Result<Vec<OlderFind>> {
        let asked = candidates.iter().enumerate();
        let asked = asked.filter_map(|(at, own)| Some((at, question(own)?)));
        let mut answers = self.measure(asked.collect(), older)?;
        let mut found = Vec::new();
        for (at, mut candidate) in std::mem::take(candidates).into_iter().enumerate() {
            match answers.remove(&at) {
                None => {}
                Some(Ok(Answer { mut content, older })) => {
                    content.is_whole |= candidate.content.is_whole;
                    candidate.content = content;
                    let with_path = |(digest, old)| (digest, old, candidate.file.path.clone());
                    found.extend(older.into_iter().map(with_path));
                }
                Some(Err(cause)) => {
                    self.fail(candidate.file.path, &cause);
                    continue;
                }
            }
            candidates.push(candidate);
        }
        Ok(found)
    }

    fn measure(
        &mut self,
        questions: Vec<(usize, Question)>,
        older: Option<OlderDigests>,
    ) -> Result<HashMap<usize, Result<Answer, String>>> {
        let weight = |(_, question): &(usize, Question)| question.size_bytes();
        let (mut done, total) = (0, questions.iter().map(weight).sum());
        let (mut running, mut answers) = (HashMap::default(), HashMap::default());
        let workers = self.executor.workers();
        for group in grouped(questions, weight, MEASURE_TASK_BYTES, workers) {
            let bytes: u64 = group.iter().map(weight).sum();
            let (positions, questions): (Vec<_>, _) = group.into_iter().unzip();
            let id = self.submit(Work::Measure(Measure {
                questions,
                older: older.clone(),
                storage: self.reading.storage.clone(),
            }))?;
            running.insert(id, (positions, bytes));
        }
        while !running.is_empty() {
            let (id, outcome) = self.wait("identifying", "B", done, total)?;
            let (positions, bytes) = running.remove(&id).unwrap_or_default();
            done += bytes;
            let lost = |cause| vec![Err(cause); positions.len()];
            let found = outcome.map_or_else(lost, |outcome| outcome.answers);
            answers.extend(positions.into_iter().zip(found));
        }
        Ok(answers)
    }

    /// Gives the sources of release 0.2.0 the fingerprints that were `found` for their digests.
    fn adopt(&self, found: Vec<OlderFind>, loaded: &mut LoadedFiles) -> Vec<Checkpoint> {
        // A file that has moved may have been loaded under other values than it has now.
        let mut paths = HashMap::<&str, Vec<String>>::default();
        for stored in loaded.files.values().filter(|own| own.content.is_none()) {
            let place = place_of(&stored.path, &self.reading.storage);
            if let Some(seen) = loaded.older_paths.get(&place) {
                let known = paths.entry(&seen.digest).or_default();
                known.push(stored.path.clone());
            }
        }
        let mut notes = Vec::new();
        for (digest, content, path) in found {
            for path in paths.get(&*digest).into_iter().flatten().chain([&path]) {
                let values = older::values_at(path);
                let key = older::file_key(&digest, &values);
                let stored = loaded.files.get_mut(&key);
                if let Some(stored) = stored.filter(|own| own.content.is_none()) {
                    (stored.content, stored.values) = (Some(content.clone()), values);
                    notes.push(set(key, &*stored));
                }
            }
        }
        notes
    }
}

/// What to look for in the candidates, if any source still lacks its fingerprint.
fn older_digests(candidates: &[Candidate], loaded: &LoadedFiles) -> Option<OlderDigests> {
    loaded.files.values().find(|own| own.content.is_none())?;
    let changed: HashSet<_> = candidates.iter().map(|own| &own.place).collect();
    let mut older = OlderDigests::default();
    for (place, seen) in &loaded.older_paths {
        older.add(seen, changed.contains(place));
    }
    Some(older)
}
