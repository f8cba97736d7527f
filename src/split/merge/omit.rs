//! Leaving some of a file's rows out of a merge.

use std::collections::HashSet;

use arrow::array::{Array, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;

use crate::model::{Origin, SortSpec, SourceId};
use crate::split::origins::OriginReader;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::{Job, Result};

/// The rows and columns of a file that a merge takes.
#[derive(Clone)]
pub struct MergeInput {
    /// The file.
    pub file: ParquetFile,
    /// Which rows, if not all.
    pub(super) kept: Option<BooleanBuffer>,
    /// The sources that its rows no longer count as coming from.
    forgotten: HashSet<SourceId>,
    pub(super) omitted_columns: Vec<String>,
}

impl From<ParquetFile> for MergeInput {
    fn from(file: ParquetFile) -> Self {
        Self {
            file,
            kept: None,
            forgotten: HashSet::new(),
            omitted_columns: Vec::new(),
        }
    }
}

impl MergeInput {
    /// The rows that a scan for `query` would not return.
    pub fn without_rows(file: ParquetFile, query: &Query, job: &Job) -> Result<Self> {
        let kept = !&file.passing_rows(query, job)?;
        Ok(Self::of_rows(file, kept))
    }

    /// The rows whose bits are set.
    pub fn of_rows(file: ParquetFile, kept: BooleanBuffer) -> Self {
        Self {
            kept: Some(kept),
            ..file.into()
        }
    }

    /// For each row that a scan for `query` returns, whether the merge takes it. None for all.
    pub fn kept_among(&self, query: &Query, job: &Job) -> Result<Option<BooleanBuffer>> {
        let Some(kept) = &self.kept else {
            return Ok(None);
        };
        let passing = self.file.passing_rows(query, job)?;
        Ok(Some(
            passing.set_indices().map(|at| kept.value(at)).collect(),
        ))
    }

    /// The rows that any other source than these brought.
    pub fn without_sources(
        file: ParquetFile,
        sources: &HashSet<SourceId>,
        job: &Job,
    ) -> Result<Self> {
        let rows = file.num_rows() as usize;
        let mut input = Self {
            forgotten: sources.clone(),
            ..file.into()
        };
        let (reader, mut kept) = (input.origins()?, BooleanBufferBuilder::new(rows));
        let stays: Vec<_> = reader
            .origins
            .iter()
            .map(|origin| !origin.sources().is_empty())
            .collect();
        reader.read_all(job, |code, length| {
            kept.append_n(length, stays[code as usize])
        })?;
        input.kept = Some(kept.finish());
        Ok(input)
    }

    /// Whether the merge takes every row, with the origin that it has.
    pub(super) fn is_whole(&self) -> bool {
        self.kept.is_none() && self.forgotten.is_empty()
    }

    /// How many rows the merge takes.
    pub fn num_rows(&self) -> u64 {
        (self.kept.as_ref()).map_or(self.file.num_rows(), |kept| kept.count_set_bits() as u64)
    }

    /// Leaves a column out too.
    pub fn omit_column(&mut self, name: &str) {
        self.omitted_columns.push(name.to_owned());
    }

    /// What sorts these rows and columns as their split is sorted.
    pub fn spec(&self) -> Result<SortSpec> {
        let mut spec = self.file.split_metadata()?.spec();
        if let Some(tags) = &mut spec.tags {
            tags.retain(|tag| !self.omitted_columns.contains(tag));
        }
        Ok(spec)
    }

    /// Whether any row that the merge takes has a value in this column.
    pub fn has_values(&self, name: &str, job: &Job) -> Result<bool> {
        let columns = &self.file.split_metadata()?.columns;
        let summary = columns.iter().find(|column| column.name == name);
        match summary.and_then(|column| column.null_count) {
            Some(nulls) if nulls < self.num_rows() => return Ok(true),
            Some(nulls) if nulls == self.file.num_rows() => return Ok(false),
            _ => {}
        }
        let options = ReadOptions {
            columns: Some(vec![name.to_owned()]),
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        let mut start = 0;
        for batch in self.file.scan(&Query::default(), &options, job)? {
            let values = batch?.column(0).clone();
            let mut valued = (values.logical_nulls())
                .map_or(BooleanBuffer::new_set(values.len()), |n| n.into_inner());
            if let Some(kept) = &self.kept {
                valued = &valued & &kept.slice(start, values.len());
            }
            if valued.count_set_bits() > 0 {
                return Ok(true);
            }
            start += values.len();
        }
        Ok(false)
    }

    /// The origins of all its rows, less the sources that are forgotten.
    pub(super) fn origins(&self) -> Result<OriginReader> {
        let mut reader = OriginReader::new(&self.file)?;
        let stays = |id: &Option<SourceId>| id.is_none_or(|id| !self.forgotten.contains(&id));
        for origin in &mut reader.origins {
            *origin = Origin::new(origin.sources().iter().copied().filter(stays));
        }
        Ok(reader)
    }
}
