//! Copies of the live splits, for other engines.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::index::Index;
use crate::index::catalog::handle::file_name;
use crate::split::read::{ParquetFile, Query};
use crate::split::{SplitMetadata, footer, has_narrower_types, portable_mark, write_portable};
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

impl Index {
    /// Copies the live splits into a folder that then holds nothing else, in the form that other
    /// engines read rightly, and returns the copies. With `overwrite`, it deletes the copies that an
    /// earlier export left there and that are no longer live, and replaces those that were changed.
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
        let snapshot = self.snapshot(&Query::default(), job)?;
        let live: HashMap<_, _> = (snapshot.splits.iter())
            .map(|split| (file_name(&split.split_id), split))
            .collect();
        let open =
            |split: &SplitMetadata| ParquetFile::open(&self.split_location(&split.split_id), job);
        let mut unbounded = BTreeSet::new();
        for split in &snapshot.splits {
            job.check()?;
            unbounded.extend(footer::unbounded_leaves(open(split)?.parquet()));
        }
        let widened = snapshot.state.columns.widened_fields();
        let (mut present, mut outdated) = (HashMap::new(), Vec::new());
        for file in folder.list(job)? {
            let Some(split) = live.get(&file.name) else {
                outdated.push(file);
                continue;
            };
            match earlier_copy(&file, split, job)? {
                Some(copy)
                    if portable_mark(&copy).as_ref() == Some(&unbounded)
                        && !has_narrower_types(&copy, &widened) =>
                {
                    present.insert(file.name, copy.split_metadata()?.clone());
                }
                // A copy that has other types, or leaves out other bounds, than the rest is made again.
                Some(_) => {}
                // The split itself, which may be a hard link into the index, gives way to a copy.
                None if file.size == split.size_bytes => {}
                None => outdated.push(file),
            }
        }
        if let Some(first) = outdated.first() {
            let commits = self.commits(1..=snapshot.state.last_commit, job)?;
            let known: HashSet<_> = (commits.iter().flat_map(|commit| &commit.removed))
                .map(|id| file_name(id))
                .chain(live.into_keys())
                .collect();
            if let Some(file) = outdated.iter().find(|file| !known.contains(&file.name)) {
                return Err(Error::AlreadyExists(format!(
                    "{folder} holds {}, which is no split of this index; export to an empty folder",
                    file.name
                )));
            }
            if !overwrite {
                return Err(Error::AlreadyExists(format!(
                    "{folder} holds {} from an earlier export, which is no longer live or has been \
                     changed; export to an empty folder, or pass overwrite=True to delete such files",
                    first.name
                )));
            }
            (outdated.iter()).try_for_each(|file| file.location.delete(job))?;
        }

        folder.create_folder()?;
        let (mut exported, total) = (Vec::new(), snapshot.splits.len() as u64);
        for split in &snapshot.splits {
            job.check()?;
            job.progress("exporting", "splits", exported.len() as u64, Some(total));
            let name = file_name(&split.split_id);
            let target = folder.join(&name);
            let copy = match present.remove(&name) {
                Some(copy) => copy,
                None => {
                    let mut upload = target.create(true, job)?;
                    let options = &snapshot.state.settings.options;
                    let copy = write_portable(
                        &open(split)?,
                        options,
                        &unbounded,
                        &widened,
                        &mut upload,
                        job,
                    )?;
                    upload.commit().map(|()| copy)?
                }
            };
            exported.push(SplitMetadata {
                path: target.to_string(),
                ..copy
            });
        }
        Ok(exported)
    }
}

/// `file`, opened, if it is the copy that an export made of `split`.
fn earlier_copy(file: &Entry, split: &SplitMetadata, job: &Job) -> Result<Option<ParquetFile>> {
    let opened = match ParquetFile::open(&file.location, job) {
        Err(Error::Corrupt(_)) => return Ok(None),
        opened => opened?,
    };
    let is_same = opened
        .split()
        .is_some_and(|copy| copy.split_id == split.split_id);
    Ok((is_same && portable_mark(&opened).is_some()).then_some(opened))
}
