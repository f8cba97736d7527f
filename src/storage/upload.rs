//! A file being written.

use std::fmt::Display;
use std::io::{self, Write};

use super::local::{LocalUpload, failed};
use super::multipart::CloudUpload;
use crate::{Error, Result};

/// A file that appears at [`commit`](Self::commit), whole. Dropped, it leaves nothing.
pub struct Upload(pub(super) Target);

pub(super) enum Target {
    Local(LocalUpload),
    Cloud(CloudUpload),
}

pub(super) fn already_exists(location: &dyn Display) -> Error {
    Error::AlreadyExists(format!(
        "{location} already exists; choose another name, or ask to overwrite it"
    ))
}

impl Upload {
    /// Leaves it to the caller to call `sync_folder`, once for many files.
    pub fn defer_folder_sync(&mut self) {
        if let Target::Local(upload) = &mut self.0 {
            upload.sync_folder = false;
        }
    }

    /// Makes the file visible and durable.
    pub fn commit(self) -> Result<()> {
        match self.0 {
            Target::Local(upload) => upload.commit(),
            Target::Cloud(upload) => upload.commit(),
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.0 {
            Target::Local(LocalUpload { file, path, .. }) => {
                (file.write_all(bytes).map(|()| bytes.len())).map_err(failed("write", path))
            }
            Target::Cloud(upload) => upload.write(bytes),
        };
        written.map_err(io::Error::other)
    }

    /// Does nothing, as no one can read the file before it is committed.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
