//! Sorted runs in temporary files, for a stream that does not fit in memory.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{MAX_INPUT_BYTES, Merge, fan_in, merge_in_rounds};
use crate::model::SortSpec;
use crate::sort::{self, Duplicates};
use crate::split::read::ParquetFile;
use crate::split::{SplitMetadata, WriteOptions, encode};
use crate::storage::Location;
use crate::{Error, Job, Result, Table};

/// Pages are short, so that many runs can be open at once.
const PAGE_ROWS: usize = 1 << 14;

/// The runs of one stream, in its order. Dropping them deletes them.
pub struct SpilledRuns {
    folder: TempDir,
    files: Vec<PathBuf>,
    spec: SortSpec,
    memory_limit: usize,
    /// The most memory that one page of every column of a run takes.
    page_bytes: usize,
    rows: u64,
}

fn run_options() -> WriteOptions {
    WriteOptions {
        compression_level: Some(1),
        page_rows: Some(PAGE_ROWS),
        row_group_rows: Some(1 << 18),
        ..WriteOptions::default()
    }
}

impl SpilledRuns {
    /// Runs go beside a local destination, where there is room for the result. The system's
    /// temporary folder is often memory.
    pub fn new(destination: &Location, spec: SortSpec, memory_limit: usize) -> Result<Self> {
        let parent = (destination.local_path().and_then(Path::parent))
            .map_or_else(std::env::temp_dir, PathBuf::from);
        let folder = tempfile::Builder::new()
            .prefix(".sortsplit-")
            .tempdir_in(&parent)
            .map_err(|error| Error::io(parent.display(), error))?;
        Ok(Self {
            folder,
            files: Vec::new(),
            spec,
            memory_limit,
            page_bytes: 1,
            rows: 0,
        })
    }

    fn write_run(&self, write: impl FnOnce(File) -> Result<SplitMetadata>) -> Result<PathBuf> {
        let path = (self.folder.path()).join(ulid::Ulid::generate().to_string());
        let written = File::create(&path).map_err(Error::from).and_then(write);
        written.map_err(|error| error.context(path.display()))?;
        Ok(path)
    }

    /// Sorts the next rows, which take `size_bytes` in memory, and writes them as a run.
    pub fn spill(&mut self, table: &Table, size_bytes: usize, job: &Job) -> Result<()> {
        let sorted = sort::sort(table, &self.spec, job)?;
        let run =
            self.write_run(|file| encode(&sorted, file, String::new(), &run_options(), job))?;
        self.files.push(run);
        let page_bytes = size_bytes / table.num_rows().div_ceil(PAGE_ROWS).max(1);
        self.page_bytes = self.page_bytes.max(page_bytes);
        self.rows += table.num_rows() as u64;
        job.progress("sorting", "rows", self.rows, None);
        Ok(())
    }

    /// Merges all runs into one split.
    pub fn merge(
        self,
        sink: impl Write + Send,
        split_id: String,
        options: &WriteOptions,
        job: &Job,
    ) -> Result<SplitMetadata> {
        let fan_in = fan_in(self.memory_limit, self.page_bytes.min(MAX_INPUT_BYTES));
        // Neighbours are merged and only the first run can be left alone, so ties keep their order.
        let group = |runs: Vec<PathBuf>| {
            let size = if runs.len() > fan_in { fan_in } else { 1 };
            runs.rchunks(size).rev().map(<[_]>::to_vec).collect()
        };
        let merge = |runs: &Vec<PathBuf>| {
            self.write_run(|file| self.merge_runs(runs, file, String::new(), &run_options(), job))
        };
        let last = merge_in_rounds(self.files.clone(), group, |merges| {
            merges.iter().map(merge).collect()
        })?;
        self.merge_runs(&last, sink, split_id, options, job)
    }

    fn merge_runs(
        &self,
        runs: &[PathBuf],
        sink: impl Write + Send,
        split_id: String,
        options: &WriteOptions,
        job: &Job,
    ) -> Result<SplitMetadata> {
        let open = |path| Ok(ParquetFile::open(&Location::local(path), job)?.into());
        let inputs = runs.iter().map(open).collect::<Result<Vec<_>>>()?;
        let merge = Merge {
            spec: &self.spec,
            duplicates: Duplicates::Keep,
            options,
            memory_limit: self.memory_limit,
        };
        let (split, _) = merge.write(&inputs, &[], sink, split_id, job)?;
        drop(inputs);
        runs.iter().try_for_each(fs::remove_file)?;
        Ok(split)
    }
}
