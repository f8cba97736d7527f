//! A file being written.

use std::io::{self, Write};

use bytes::Bytes;

use super::failure::already_exists;
use super::local::LocalUpload;
use super::location::{Address, Location};
use super::multipart::CloudUpload;
use crate::{Job, Result};

/// A file that appears at [`commit`](Self::commit), whole. Dropped, it leaves nothing.
pub struct Upload(UploadKind);

enum UploadKind {
    Local(LocalUpload),
    Cloud(CloudUpload),
}

impl Location {
    /// Starts writing the file, and makes missing folders. Without `overwrite`, an existing file
    /// is [`Error::AlreadyExists`], both now and at the commit.
    pub fn create(&self, overwrite: bool, job: &Job) -> Result<Upload> {
        if !overwrite && self.exists(job)? {
            return Err(already_exists(self));
        }
        self.create_via(None, overwrite, job)
    }

    /// As [`create`](Self::create), but an existing file is noticed only at the commit. The
    /// unfinished file is in the folder `scratch`, which must be on the same file system.
    pub fn create_via(&self, scratch: Option<&Self>, overwrite: bool, job: &Job) -> Result<Upload> {
        Ok(Upload(match &self.address {
            Address::Local(path) => {
                let scratch = scratch.and_then(Self::local_path);
                UploadKind::Local(LocalUpload::new(path, scratch, overwrite)?)
            }
            Address::Cloud(key) => UploadKind::Cloud(CloudUpload::new(key.clone(), overwrite, job)),
        }))
    }

    /// Writes a small new file at once, by way of the folder `scratch`. Of several writers exactly
    /// one succeeds, and the others get [`Error::AlreadyExists`].
    pub fn put_new(&self, scratch: &Self, bytes: Bytes, job: &Job) -> Result<()> {
        if let Address::Cloud(key) = &self.address {
            return key.put(bytes, false, job);
        }
        let mut upload = self.create_via(Some(scratch), false, job)?;
        upload.write_all(&bytes)?;
        upload.commit()
    }

    /// As [`put_new`](Self::put_new), for a file that can be made again. After a power cut it may
    /// be missing or hold zeros.
    pub fn put_new_unsynced(&self, scratch: &Self, bytes: Bytes, job: &Job) -> Result<()> {
        match &self.address {
            Address::Local(path) => {
                LocalUpload::new(path, scratch.local_path(), false)?.commit_unsynced(&bytes)
            }
            Address::Cloud(_) => self.put_new(scratch, bytes, job),
        }
    }
}

impl Upload {
    /// Leaves it to the caller to call `sync_folder`, once for many files.
    pub fn defer_folder_sync(&mut self) {
        if let UploadKind::Local(upload) = &mut self.0 {
            upload.sync_folder = false;
        }
    }

    /// Makes the file visible and durable.
    pub fn commit(self) -> Result<()> {
        match self.0 {
            UploadKind::Local(upload) => upload.commit(),
            UploadKind::Cloud(upload) => upload.commit(),
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.0 {
            UploadKind::Local(upload) => upload.write(bytes).map(|()| bytes.len()),
            UploadKind::Cloud(upload) => upload.write(bytes),
        };
        written.map_err(io::Error::other)
    }

    /// Does nothing, as no one can read the file before it is committed.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
