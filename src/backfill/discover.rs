//! Finding the files and slices that an index does not have yet.

use std::collections::HashMap;

use super::driver::Driver;
use super::schedule::grouped;
use super::task::{Unit, Work};
use crate::Result;
use crate::index::{Checkpoint, Index};
use crate::prometheus::read::RemoteRead;
use crate::source::SourceFile;

/// The most bytes that one task hashes.
const DIGEST_TASK_BYTES: u64 = 4 << 30;

impl Driver<'_> {
    /// The files to load. The others are reported.
    pub(super) fn new_files(&mut self, files: Vec<SourceFile>) -> Result<Vec<Unit>> {
        let (digests, mut units) = (self.digests(&files)?, Vec::new());
        for (file, digest) in files.into_iter().zip(digests) {
            match digest {
                Err(cause) => self.fail(file.path, &cause),
                Ok(digest) => {
                    let changed = self.options.changed;
                    match self.loaded_files.judge(&file, &digest, changed, self.job)? {
                        Some(report) => self.report.sources.push(report),
                        None => units.push(Unit::File { file, digest }),
                    }
                }
            }
        }
        let notes = &self.loaded_files.notes;
        if let Some(index) = self.index.filter(|_| !notes.is_empty()) {
            index.publish(&[], notes, self.job)?;
        }
        Ok(units)
    }

    /// Each file's digest, or why it has none. Workers hash the files that were written since the
    /// index last saw them.
    fn digests(&mut self, files: &[SourceFile]) -> Result<Vec<Result<String, String>>> {
        let mut digests = files
            .iter()
            .map(|file| Ok(self.loaded_files.known_digest(file)?.map(Ok)))
            .collect::<Result<Vec<_>>>()?;
        let unknown: Vec<_> = (0..files.len())
            .filter(|&position| digests[position].is_none())
            .collect();
        let bytes = |group: &[usize]| {
            group
                .iter()
                .map(|&position| files[position].size_bytes)
                .sum::<u64>()
        };
        let (mut done, total) = (0, bytes(&unknown));
        let mut groups = HashMap::new();
        for group in grouped(
            unknown,
            |&position| files[position].size_bytes,
            DIGEST_TASK_BYTES,
            self.executor.workers(),
        ) {
            let members = group
                .iter()
                .map(|&position| files[position].clone())
                .collect();
            groups.insert(
                self.submit(Work::Digest(members, self.reading.storage.clone()))?,
                group,
            );
        }
        while !groups.is_empty() {
            let (id, outcome) = self.wait("identifying", "B", done, total)?;
            let group = groups.remove(&id).unwrap_or_default();
            done += bytes(&group);
            let found = outcome.map_or_else(
                |cause| vec![Err(cause); group.len()],
                |outcome| outcome.digests,
            );
            group
                .into_iter()
                .zip(found)
                .for_each(|(position, digest)| digests[position] = Some(digest));
        }
        let answer = |digest: Option<_>| digest.expect("a task answers for each of its files");
        Ok(digests.into_iter().map(answer).collect())
    }

    /// The slices to load from a server. The checkpoints are read anew, since an earlier source of
    /// this run may have stored some of the same series.
    pub(super) fn new_slices(
        &self,
        mut remote: RemoteRead,
        index: Option<&Index>,
    ) -> Result<Vec<Unit>> {
        let checkpoints = index.map(|index| index.checkpoints(self.job)).transpose()?;
        let record = |key, value| {
            let replace = true;
            let notes = [Checkpoint {
                key,
                value,
                replace,
            }];
            (self.index).map_or(Ok(()), |index| {
                index.publish(&[], &notes, self.job).map(drop)
            })
        };
        let slices = remote.resume(&checkpoints.unwrap_or_default(), record, self.job)?;
        let unit = |slice| Unit::Slice {
            remote: Box::new(remote.clone()),
            slice,
        };
        Ok(slices.into_iter().map(unit).collect())
    }
}
