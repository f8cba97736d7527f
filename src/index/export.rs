//! Copies of the live splits, for other engines.

use std::collections::HashSet;

use super::commit::Operation;
use super::{Index, file_name};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::Location;
use crate::{Error, Job, Result};

impl Index {
    /// Links or copies the live splits into a folder that then holds nothing else, and returns them
    /// with their new paths. With `overwrite`, it deletes what an earlier export left there.
    pub fn export(
        &self,
        folder: &Location,
        overwrite: bool,
        job: &Job,
    ) -> Result<Vec<SplitMetadata>> {
        let own = self.location();
        let mut around = std::iter::successors(Some(folder.clone()), Location::parent);
        if around.any(|place| place.identity() == own.identity()) {
            return Err(Error::Argument(format!(
                "{folder} is inside the index; export to a folder of its own"
            )));
        }
        let splits = self.snapshot(&Query::default(), job)?.splits;
        let live: HashSet<_> = splits
            .iter()
            .map(|split| (file_name(&split.split_id), split.size_bytes))
            .collect();
        let (present, others): (Vec<_>, Vec<_>) = folder
            .list(job)?
            .into_iter()
            .partition(|file| live.contains(&(file.name.clone(), file.size)));
        if let Some(first) = others.first() {
            let removals = self.peek(job, |t| {
                t.commits(0, [Operation::Compact, Operation::Expire])
            })?;
            let former: HashSet<_> = removals
                .iter()
                .flat_map(|commit| &commit.removed)
                .map(|id| file_name(id))
                .collect();
            if let Some(file) = others.iter().find(|file| !former.contains(&file.name)) {
                return Err(Error::AlreadyExists(format!(
                    "{folder} holds {}, which is no split of this index; export to an empty folder",
                    file.name
                )));
            }
            if !overwrite {
                return Err(Error::AlreadyExists(format!(
                    "{folder} holds {} from an earlier export, which is no longer live; export to \
                     an empty folder, or pass overwrite=True to delete such files",
                    first.name
                )));
            }
            others
                .iter()
                .try_for_each(|file| file.location.delete(job))?;
        }
        folder.create_folder()?;
        let present: HashSet<_> = present.into_iter().map(|file| file.name).collect();
        let mut exported = Vec::new();
        for split in &splits {
            job.check()?;
            job.progress(
                "exporting",
                "splits",
                exported.len() as u64,
                Some(splits.len() as u64),
            );
            let name = file_name(&split.split_id);
            let target = folder.join(&name);
            if !present.contains(&name) {
                self.split_location(&split.split_id)
                    .link_or_copy(&target, job)?;
            }
            exported.push(SplitMetadata {
                path: target.to_string(),
                ..SplitMetadata::clone(split)
            });
        }
        Ok(exported)
    }
}
