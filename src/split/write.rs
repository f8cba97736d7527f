//! Writing a table or a stream as one split.

use std::io::Write;

use arrow::array::RecordBatchReader;

use super::merge::SpilledRuns;
use super::writer::SplitWriter;
use super::{SplitMetadata, WriteOptions, conform, new_split_id};
use crate::model::{SortSpec, separate_cases};
use crate::sort::Sorted;
use crate::storage::Location;
use crate::{Job, MemoryCount, Result, Table};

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
        input: impl RecordBatchReader,
        memory_limit: Option<usize>,
        job: &Job,
    ) -> Result<SplitMetadata> {
        self.options.validate()?;
        let job = &job.within(memory_limit.map_or(u64::MAX, |limit| limit as u64));
        let warnings = self.spec.bind(&input.schema())?.warnings;
        let input = separate_cases(input, self.spec)?;
        let split_id = new_split_id(self.options, &input.schema());
        let location = self.file(&split_id);
        let mut upload = location.create(self.overwrite, job)?;
        let file = Destination {
            location: &location,
            ..*self
        };
        let split = file.sort_into(&mut upload, split_id, input, memory_limit, job)?;
        job.check()?;
        upload.commit()?;
        warnings.into_iter().for_each(|warning| job.warn(warning));
        Ok(SplitMetadata {
            path: location.to_string(),
            ..split
        })
    }

    /// As [`Self::write`], to `sink`. The location only says where runs are spilled.
    pub fn sort_into(
        &self,
        sink: &mut (impl Write + Send),
        split_id: String,
        input: impl RecordBatchReader,
        memory_limit: Option<usize>,
        job: &Job,
    ) -> Result<SplitMetadata> {
        let (schema, mut runs) = (input.schema(), None);
        let mut spill = |table, held: MemoryCount, limit| {
            let (table, spec) = conform(table, self.spec, self.options)?;
            let runs = match &mut runs {
                Some(runs) => runs,
                None => runs.insert(SpilledRuns::new(self.location, spec, limit)?),
            };
            runs.spill(&table, held.sorting_bytes(), job)
        };
        let empty = || {
            (
                Table::new(schema.clone(), Vec::new()),
                MemoryCount::default(),
            )
        };
        let ((mut table, mut held), mut has_spilled) = (empty(), false);
        for batch in input {
            job.check()?;
            let batch = batch?;
            if batch.num_rows() == 0 {
                continue;
            }
            held.add(&batch);
            table.batches.push(batch);
            // The other half of the limit is left for encoding.
            if let Some(limit) = memory_limit.filter(|limit| held.sorting_bytes() > limit / 2) {
                spill(table, held, limit)?;
                ((table, held), has_spilled) = (empty(), true);
            }
        }
        if let Some(limit) = memory_limit.filter(|_| has_spilled && table.num_rows() > 0) {
            spill(table, held, limit)?;
            (table, _) = empty();
        }
        match runs {
            Some(runs) => runs.merge(sink, split_id, self.options, job),
            None => {
                let (table, spec) = conform(table, self.spec, self.options)?;
                let sorted = self.options.layout.sort(&table, &spec, job)?;
                encode(&sorted, sink, split_id, self.options, job)
            }
        }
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
