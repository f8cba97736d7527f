//! The task that takes the fingerprints of files.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::older::OlderDigests;
use crate::source::SourceFile;
use crate::source::fingerprint::{Fingerprint, Prefix};
use crate::storage::StorageOptions;
use crate::{Error, Job, Result};

/// The error for a file whose bytes are not those that were seen a moment ago.
pub(super) fn rewritten() -> Error {
    Error::Source("it changed while it was being read; run again once it is complete".into())
}

/// What is asked about one file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Question {
    pub file: SourceFile,
    /// The most bytes of its content to read.
    pub limit: u64,
    /// The lengths to hash it at.
    pub wanted: Vec<u64>,
    /// What it must still start with.
    pub seen: Option<Prefix>,
}

impl Question {
    pub fn size_bytes(&self) -> u64 {
        self.file.size_bytes.min(self.limit)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Answer {
    pub content: Fingerprint,
    /// What [`OlderDigests::find`] found.
    pub older: Vec<(String, Fingerprint)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Measure {
    pub questions: Vec<Question>,
    pub older: Option<OlderDigests>,
    pub storage: StorageOptions,
}

impl Measure {
    /// Each file's answer, or why it has none. `progress` is told how many bytes have been read.
    pub fn run(
        &self,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<Vec<Result<Answer, String>>> {
        let done = AtomicU64::new(0);
        let each = |question: &Question| {
            let (answer, bytes) = (self.answer(question, job), question.size_bytes());
            progress(done.fetch_add(bytes, Relaxed) + bytes);
            answer.map_err(|error| match error {
                Error::Data(cause) => format!("it is damaged or cut short: {cause}"),
                other => other.to_string(),
            })
        };
        job.parallel(|| Ok(self.questions.par_iter().map(each).collect()))
    }

    fn answer(&self, question: &Question, job: &Job) -> Result<Answer> {
        job.check()?;
        let Question { file, seen, .. } = question;
        let object = (file.location(&self.storage)?).open_sized(file.size_bytes, job)?;
        let mut wanted = question.wanted.clone();
        wanted.extend(seen.map(|seen| seen.length));
        let content = Fingerprint::of(&object, question.limit, &wanted, job)?;
        if seen.is_some_and(|seen| !content.starts_with(seen)) {
            return Err(rewritten());
        }
        let older = self.older.as_ref().map(|older| older.find(&object, job));
        Ok(Answer {
            content,
            older: older.transpose()?.unwrap_or_default(),
        })
    }
}
