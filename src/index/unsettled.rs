//! A load that creates an index and then stores nothing must not bind the next one to its guesses.

use super::catalog::commit::Operation;
use super::catalog::handle::Index;
use super::catalog::settings::Settings;
use crate::{Job, Result};

impl Index {
    /// Leaves the settings of an index that has never had a row open to [`Self::resettle`]. The mark
    /// is a commit that repeats them, which nothing else makes.
    pub fn unsettle(&self, job: &Job) -> Result<()> {
        self.commit(Operation::SetSchema, &[], job, |_, state, commit| {
            commit.settings = Some(state.settings);
            Ok(state.columns.columns.is_empty())
        })?;
        Ok(())
    }

    /// Whether [`Self::unsettle`] was the last thing to happen to this index.
    pub fn is_unsettled(&self, job: &Job) -> Result<bool> {
        let commits = self.peek(job, |transaction| transaction.commits_with_settings())?;
        let is_repeated =
            matches!(&commits[..], [.., before, last] if before.settings == last.settings);
        Ok(is_repeated && self.state(job)?.columns.columns.is_empty())
    }

    /// Replaces all the settings of an index, unless it has had a row by now.
    pub fn resettle(&self, settings: Settings, job: &Job) -> Result<()> {
        let settings = settings.checked()?;
        self.commit(Operation::SetSchema, &[], job, |_, state, commit| {
            commit.settings = Some(settings.clone());
            Ok(state.columns.columns.is_empty() && state.settings != settings)
        })?;
        Ok(())
    }
}
