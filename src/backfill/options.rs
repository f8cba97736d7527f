//! What to load, and how.

use serde::Deserialize;

use super::Changed;
use crate::core::given::Size;
use crate::model::{LOGS, METRICS, TRACES};
use crate::prometheus::read::RemoteRead;
use crate::source::{self, FileReader, Reading, ReadingOptions};
use crate::{Job, Result};

/// What to load, and how.
#[derive(Deserialize)]
pub struct BackfillOptions {
    /// Files, folders, globs and URLs.
    #[serde(skip)]
    pub paths: Vec<String>,
    /// Prometheus servers.
    #[serde(skip)]
    pub remotes: Vec<RemoteRead>,
    /// How files are read.
    #[serde(skip)]
    pub reading: ReadingOptions,
    /// The memory that each running task may take.
    #[serde(rename = "memory_limit", deserialize_with = "Size::field")]
    pub memory_limit_bytes: u64,
    /// What to do with files that changed after they were loaded.
    pub changed: Changed,
    /// Read and count, but write nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl BackfillOptions {
    /// The preset that fits the first rows that can be read. A missing source is an error.
    pub fn preset(&self, job: &Job) -> Result<&'static str> {
        let mut reading = Reading::new(&self.reading, &[])?;
        (reading.buffer_bytes, reading.saves_rejects) = (0, false);
        let files = source::list(&self.paths, &self.reading.storage, None, job)?;
        let first_rows = |file| FileReader::open(file, &reading, job).ok()?.next()?.ok();
        let first = files.iter().find_map(first_rows);
        let has = |name: &&str| (first.iter()).any(|rows| rows.column_by_name(name).is_some());
        let signs: [(&[&str], _); 3] = [
            (&["value", "metric_name"], METRICS),
            (&["operation_name"], TRACES),
            (&["level", "message", "service_name"], LOGS),
        ];
        let fitting = signs.iter().find(|(columns, _)| columns.iter().any(has));
        Ok(fitting.map_or(METRICS, |(_, preset)| preset))
    }
}
