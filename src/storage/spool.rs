//! A temporary file for what memory cannot hold.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;

use parking_lot::RwLock;

use super::local::read_at;
use crate::{Error, Result};

/// The file has no name, so it goes when it is dropped or the process dies.
pub struct Spool {
    file: RwLock<File>,
    way_out: &'static str,
}

impl Spool {
    /// `way_out` tells a user whose disk is full how to need no such file.
    pub fn new(way_out: &'static str) -> Result<Self> {
        let file = tempfile::tempfile().map_err(|cause| explain(&cause, way_out))?;
        let file = RwLock::new(file);
        Ok(Self { file, way_out })
    }

    /// Keeps `bytes`, and says where.
    pub fn put(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let mut file = self.file.write();
        let start =
            (file.seek(SeekFrom::End(0))).and_then(|start| file.write_all(bytes).map(|()| start));
        let start = start.map_err(|cause| explain(&cause, self.way_out))?;
        Ok(start..start + bytes.len() as u64)
    }

    /// What [`Spool::put`] kept.
    pub fn get(&self, range: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        read_at(&self.file.read(), &mut bytes, range.start)
            .map_err(|cause| explain(&cause, self.way_out))?;
        Ok(bytes)
    }
}

fn explain(cause: &std::io::Error, way_out: &str) -> Error {
    Error::Storage(format!(
        "cannot keep rows in {}: {cause}; set TMPDIR to a folder with room, or {way_out}",
        std::env::temp_dir().display()
    ))
}
