//! What to load, and how.

use serde::Deserialize;

use super::Changed;
use crate::core::given::Size;
use crate::prometheus::read::RemoteRead;
use crate::source::ReadingOptions;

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
