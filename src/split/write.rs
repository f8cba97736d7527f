//! Writing a table or a stream as one split.

use std::io::Write;
use std::path::PathBuf;

use arrow::array::RecordBatchReader;
use tempfile::TempDir;

use super::read::ParquetFile;
use super::{Merge, SplitMetadata, SplitWriter, WriteOptions, conform, new_split_id, prepare};
use crate::schema::SortSpec;
use crate::sort::{self, Duplicates, Sorted};
use crate::storage::Location;
use crate::{Error, Job, MemoryCount, Result, Table};

/// The most runs that are merged at once. Each holds a page of every column.
const FAN_IN: usize = 16;
/// What the sorter needs beside the rows. Half of a memory limit is left for encoding.
const SORT_BYTES_PER_ROW: usize = 32;

/// Writes sorted rows to `sink` as a whole split. The metadata has no path yet.
pub fn encode(
    rows: &Sorted,
    mut sink: impl Write + Send,
    split_id: String,
    options: &WriteOptions,
    job: &Job,
) -> Result<SplitMetadata> {
    let mut writer = SplitWriter::new(rows, rows.num_rows(), &mut sink, split_id, options)?;
    writer.write(rows, job)?;
    writer.finish()
}

/// Where and how to write one split.
pub struct Destination<'a> {
    /// The file, or a folder in which the split takes its own name.
    pub location: &'a Location,
    /// Whether an existing file may be replaced.
    pub overwrite: bool,
    /// The order.
    pub spec: &'a SortSpec,
    /// The encoding.
    pub options: &'a WriteOptions,
}

impl Destination<'_> {
    /// Sorts `input` and writes it, atomically. Where `memory_limit` is given, input that would not
    /// fit is sorted in runs, which are spilled to disk and merged.
    pub fn write(
        &self,
        mut input: impl RecordBatchReader,
        memory_limit: Option<usize>,
        job: &Job,
    ) -> Result<SplitMetadata> {
        self.options.validate()?;
        let schema = input.schema();
        let warnings = self.spec.bind(&schema)?.warnings;
        let split_id = new_split_id(self.options, &schema);
        let location = self.file(&split_id);
        let mut upload = location.create(self.overwrite, job)?;

        let mut table = Table::new(schema, Vec::new());
        let (mut held, mut rows) = (MemoryCount::default(), 0);
        let mut runs: Option<Runs> = None;
        for batch in &mut input {
            job.check()?;
            let batch = batch?;
            rows += batch.num_rows();
            let full = memory_limit.filter(|&limit| {
                held.add(&batch) + rows * SORT_BYTES_PER_ROW > limit / 2 && rows > 0
            });
            table.batches.push(batch);
            if let Some(limit) = full {
                let runs = match &mut runs {
                    Some(runs) => runs,
                    None => runs.insert(Runs::new(&location, limit)?),
                };
                runs.spill(
                    Table::new(table.schema.clone(), std::mem::take(&mut table.batches)),
                    self,
                    job,
                )?;
                (held, rows) = Default::default();
            }
        }
        let split = match runs {
            None => encode(
                &prepare(&table, self.spec, self.options, job)?,
                &mut upload,
                split_id,
                self.options,
                job,
            ),
            Some(mut runs) => runs
                .spill(table, self, job)
                .and_then(|()| runs.merge(&mut upload, split_id, self.options, job)),
        }?;
        job.check()?;
        upload.commit()?;
        warnings.into_iter().for_each(|warning| job.warn(warning));
        Ok(SplitMetadata {
            path: location.to_string(),
            ..split
        })
    }

    fn file(&self, split_id: &str) -> Location {
        if self.location.is_folder()
            || (self.options.layout.names_its_files()
                && !self.location.file_name().ends_with(".parquet"))
        {
            return self.location.join(&format!("{split_id}.parquet"));
        }

        self.location.clone()
    }
}

/// Sorted runs on disk, in the order of the input. Dropping them deletes them.
struct Runs {
    folder: TempDir,
    files: Vec<PathBuf>,
    made: usize,
    rows: u64,
    spec: Option<SortSpec>,
    memory_limit: usize,
}

impl Runs {
    /// Beside a local destination, where there is room for the result; the system's temporary
    /// folder is often memory.
    fn new(destination: &Location, memory_limit: usize) -> Result<Self> {
        let parent = destination
            .local_path()
            .and_then(|path| path.parent())
            .map_or_else(std::env::temp_dir, PathBuf::from);
        let folder = tempfile::Builder::new()
            .prefix(".sortsplit-")
            .tempdir_in(&parent)
            .map_err(|error| Error::io(parent.display(), error))?;
        Ok(Self {
            folder,
            files: Vec::new(),
            made: 0,
            rows: 0,
            spec: None,
            memory_limit,
        })
    }

    /// Quick to write, with pages small enough that many runs can be open at once.
    fn options() -> WriteOptions {
        WriteOptions {
            compression_level: Some(1),
            page_rows: Some(1 << 14),
            row_group_rows: Some(1 << 18),
            ..WriteOptions::default()
        }
    }

    fn create(&mut self) -> Result<(PathBuf, std::fs::File)> {
        self.made += 1;
        let path = self.folder.path().join(format!("run-{}", self.made));
        let file =
            std::fs::File::create(&path).map_err(|error| Error::io(path.display(), error))?;
        Ok((path, file))
    }

    fn spill(&mut self, table: Table, destination: &Destination<'_>, job: &Job) -> Result<()> {
        if table.num_rows() == 0 && self.spec.is_some() {
            return Ok(());
        }
        let (table, spec) = conform(table, destination.spec, destination.options)?;
        let (path, file) = self.create()?;
        encode(
            &sort::sort(&table, &spec, job)?,
            file,
            String::new(),
            &Self::options(),
            job,
        )
        .map_err(|error| error.context(path.display()))?;
        self.rows += table.num_rows() as u64;
        job.progress("sorting", "rows", self.rows, None);
        self.files.push(path);
        self.spec = Some(spec);
        Ok(())
    }

    fn merge(
        mut self,
        sink: impl Write + Send,
        split_id: String,
        options: &WriteOptions,
        job: &Job,
    ) -> Result<SplitMetadata> {
        let spec = self
            .spec
            .take()
            .expect("a run was spilled before any merge");
        let memory_limit = self.memory_limit;
        let merge =
            |paths: &[PathBuf], sink: &mut (dyn Write + Send), split_id, options: &WriteOptions| {
                let inputs = paths
                    .iter()
                    .map(|path| ParquetFile::open(&Location::local(path), job))
                    .collect::<Result<Vec<_>>>()?;
                let merge = Merge {
                    spec: &spec,
                    duplicates: Duplicates::Keep,
                    options,
                    memory_limit,
                };
                let (split, _) = merge.write(&inputs, sink, split_id, job)?;
                drop(inputs);
                paths.iter().try_for_each(std::fs::remove_file)?;
                Ok::<_, Error>(split)
            };
        while self.files.len() > FAN_IN {
            for paths in std::mem::take(&mut self.files).chunks(FAN_IN) {
                let (path, mut file) = self.create()?;
                merge(paths, &mut file, String::new(), &Self::options())?;
                self.files.push(path);
            }
        }
        merge(&self.files, &mut { sink }, split_id, options)
    }
}
