//! Checking the view, making it anew, and deleting its old files.

use std::time::{Duration, SystemTime};

use parquet::file::metadata::ParquetMetaDataReader;
use serde::de::IgnoredAny;

use super::files::{HINT, ViewFile, ViewFiles};
use crate::index::Index;
use crate::index::catalog::log::record_location;
use crate::storage::Entry;
use crate::{Error, Job, Result};

impl Index {
    /// Writes the view anew, and deletes its earlier versions with the bounds that they hold.
    pub(in crate::index) fn rebuild_view(&self, job: &Job) -> Result<()> {
        let files = ViewFiles::of(self, job);
        // Listed first, so that a version beyond the restated one cannot be a true one.
        let listed = files.list()?;
        files.check_is_ours(&listed)?;
        self.catch_up(job)?;
        let number = self.restate_view(&files, job)?;
        files.delete(listed.into_iter().filter(|file| file.version != number))
    }

    /// As [`Self::rebuild_view`], for work that must go on if the view cannot be written. False
    /// if it is worth another try.
    pub(in crate::index) fn rebuild_view_or_warn(&self, job: &Job) -> Result<bool> {
        match self.rebuild_view(job) {
            Err(error @ (Error::Storage(_) | Error::AlreadyExists(_))) => {
                job.warn(format!("the Delta view was not written anew: {error}"));
                Ok(matches!(error, Error::AlreadyExists(_)))
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Readies the view for the deletion of splits that commits up to `last` removed. It also
    /// deletes the files that readers have had no need of for `grace`.
    pub(in crate::index) fn trim_view(&self, last: u64, grace: Duration, job: &Job) -> Result<()> {
        self.catch_view_up(last, job)?;
        let is_old = |file: &Entry| {
            let age = SystemTime::now().duration_since(file.modified);
            age.unwrap_or_default() >= grace
        };
        for (name, file) in self.temporary_files(job)? {
            let location = file.location.clone();
            // The file of a commit after the last is still on its way.
            if is_old(&file)
                && (name == HINT || ViewFile::of(&name, file).is_some_and(|f| f.version <= last))
            {
                location.delete(job)?;
            }
        }
        let files = ViewFiles::of(self, job);
        let listed = files.list()?;
        let base = listed
            .iter()
            .rfind(|file| file.is_checkpoint && is_old(&file.entry));
        match (base.map(|file| file.version), files.check_is_ours(&listed)) {
            (Some(base), Ok(_)) => files.delete(listed.into_iter().filter(|f| f.version < base)),
            (_, Ok(_) | Err(Error::AlreadyExists(_))) => Ok(()),
            (_, Err(failure)) => Err(failure),
        }
    }

    /// What is wrong with the files that a reader of the view needs, if there is a view.
    pub(in crate::index) fn view_problem(&self, job: &Job) -> Result<Option<String>> {
        let files = ViewFiles::of(self, job);
        let listed = files.list()?;
        let Some(newest) = listed.last().map(|file| file.version) else {
            return Ok(None);
        };
        let problem = |what: String| Ok(Some(format!("the Delta view is damaged: {what}")));
        let owner = match files.check_is_ours(&listed) {
            Err(Error::AlreadyExists(_)) => return Ok(None),
            checked => checked?,
        };
        if owner.is_some_and(|uid| uid != self.uid()) {
            return problem(format!("{} describes another index", files.folder));
        }
        if !record_location(self.location(), newest).exists(job)? {
            return problem(format!(
                "it has a version {newest}, and the index no such commit"
            ));
        }
        let Some(base) = listed.iter().rfind(|file| file.is_checkpoint) else {
            return problem(format!("{} has no checkpoint", files.folder));
        };
        let versions = (base.version + 1..=newest).map(|number| (files.version(number), false));
        for (file, is_checkpoint) in versions.chain([(base.entry.location.clone(), true)]) {
            let is_whole = match file.read(job) {
                // gc may have deleted it since the listing, and then the checkpoint before it.
                Err(Error::NotFound(_)) => !base.entry.location.exists(job)?,
                bytes if is_checkpoint => ParquetMetaDataReader::new()
                    .parse_and_finish(&bytes?)
                    .is_ok(),
                bytes => {
                    let bytes = bytes?;
                    let mut actions =
                        serde_json::Deserializer::from_slice(&bytes).into_iter::<IgnoredAny>();
                    bytes.ends_with(b"\n") && actions.all(|action| action.is_ok())
                }
            };
            if !is_whole {
                return problem(format!("{file} is missing or cut short"));
            }
        }
        Ok(None)
    }
}
