//! Copying the file of another index's split, under its id.

use crate::index::catalog::commit::MarkKind;
use crate::index::{Columns, Index, Settings};
use crate::split::SplitMetadata;
use crate::{Error, Job, Result};

impl Index {
    /// The columns that these splits bring, which are live or owed here.
    pub(super) fn columns_of(&self, splits: &[&SplitMetadata], job: &Job) -> Result<Columns> {
        let mut columns = self.state(job)?.columns;
        columns.retain(|name| (splits.iter()).any(|s| s.columns.iter().any(|c| c.name == name)));
        for split in splits {
            let is_known =
                |name| columns.get(name).is_some() || split.layout.derived_column() == Some(name);
            if !(split.columns.iter()).all(|column| is_known(column.name.as_str())) {
                columns.add_forgotten(&self.open_split(split, job)?)?;
            }
        }
        Ok(columns)
    }

    pub(super) fn check_layout(&self, split: &SplitMetadata, settings: &Settings) -> Result<()> {
        if split.layout != settings.options.layout {
            return Err(Error::Rejected(format!(
                "split {} has another layout than the index at {}; give both indexes the same",
                split.split_id,
                self.location()
            )));
        }
        Ok(())
    }

    /// Copies a split that has been staged here. The caller syncs the data folder.
    pub(super) fn copy_split(&self, from: &Self, split: &SplitMetadata, job: &Job) -> Result<()> {
        let source = (from.split_location(&split.split_id)).open_sized(split.size_bytes, job)?;
        if source.size() != split.size_bytes {
            return Err(Error::Corrupt(format!(
                "{} has {} bytes and should have {}; restore it, or discard() what is owed",
                source.location(),
                source.size(),
                split.size_bytes
            )));
        }
        let target = self.split_location(&split.split_id);
        let copy = |overwrite| {
            let mut upload = target.create_via(Some(&self.scratch()), overwrite, job)?;
            upload.defer_folder_sync();
            source.copy_to(&mut upload)?;
            upload.commit()
        };
        match copy(false) {
            // The row is ours, so that file is what an earlier attempt left.
            Err(Error::AlreadyExists(_)) => copy(true),
            copied => copied,
        }
    }

    /// Stages the splits that are new here, once no other process is busy with any of them. In a
    /// bucket they get no row and are never cleaned up, as another machine may be adopting the same
    /// files. A copy that is left there is taken up by the next attempt.
    pub(super) fn stage_adoption(
        &self,
        split_ids: &[String],
        lease_id: &str,
        job: &Job,
    ) -> Result<Vec<String>> {
        const POLL: std::time::Duration = std::time::Duration::from_millis(20);
        loop {
            let staged = self.write(job, |transaction| {
                for other in transaction.unpublished_splits()? {
                    if other.lease_id != lease_id
                        && split_ids.contains(&other.split_id)
                        && transaction.lease_is_alive(&other.lease_id)?
                    {
                        return Ok(None);
                    }
                }
                let mut wanted = Vec::new();
                for split_id in split_ids {
                    if transaction.mark(MarkKind::Adopted, split_id)?.is_none()
                        && !wanted.contains(split_id)
                        && (self.is_in_bucket() || transaction.stage(split_id, lease_id)?)
                    {
                        wanted.push(split_id.clone());
                    }
                }
                Ok(Some(wanted))
            })?;
            match staged {
                Some(wanted) => return Ok(wanted),
                None => job.sleep(POLL)?,
            }
        }
    }
}
