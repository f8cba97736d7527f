//! A file being read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};

use super::cloud::ObjectKey;
use super::local::{failed, read_at};
use super::location::{Address, Location};
use super::runtime::wait;
use crate::{Error, Job, Result};

/// Ranges closer than this are fetched as one: a request costs more than the gap.
const MAX_GAP_BYTES: u64 = 1 << 20;
/// The end of an object is fetched once and kept. It holds a footer and its page index, and all of
/// a small split, which would otherwise take a request each.
const TAIL_BYTES: u64 = 256 << 10;
/// A stream's first request is small, for those who only look at the head of a file.
const STREAM_REQUEST_BYTES: Range<u64> = (256 << 10)..(8 << 20);
const COPY_BYTES: u64 = 8 << 20;

/// An open file that threads can read at once. It keeps the job that opened it.
#[derive(Clone)]
pub struct Object(Arc<OpenObject>);

struct OpenObject {
    location: Location,
    size: u64,
    source: Backing,
    tail: OnceLock<Bytes>,
    job: Job,
}

enum Backing {
    File(File),
    Cloud {
        key: ObjectKey,
        e_tag: Option<String>,
    },
}

impl Location {
    /// Opens the file for reading.
    pub fn open(&self, job: &Job) -> Result<Object> {
        Object::open(self, None, job)
    }

    /// Opens a file of known size, which saves an object store one request.
    pub fn open_sized(&self, size: u64, job: &Job) -> Result<Object> {
        Object::open(self, Some(size), job)
    }
}

impl Object {
    fn open(location: &Location, size: Option<u64>, job: &Job) -> Result<Self> {
        let (source, size) = match (&location.address, size) {
            (Address::Local(path), _) => open_file(path)?,
            (Address::Cloud(key), size) => {
                let (size, e_tag) = match size {
                    Some(size) => (size, None),
                    None => (key.head(job)?.map(|meta| (meta.size, meta.e_tag)))
                        .ok_or_else(|| Error::NotFound(format!("{key} does not exist")))?,
                };
                let key = key.clone();
                (Backing::Cloud { key, e_tag }, size)
            }
        };
        Ok(Self(Arc::new(OpenObject {
            location: location.clone(),
            size,
            source,
            tail: OnceLock::new(),
            job: job.clone(),
        })))
    }

    /// Where the file is.
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// Whether reads come from a local file.
    pub fn is_local(&self) -> bool {
        matches!(self.0.source, Backing::File(_))
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Exactly these bytes. A range outside the file is [`Error::Corrupt`], before any allocation.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut read = self.read_ranges(std::slice::from_ref(&range))?;
        Ok(read.swap_remove(0))
    }

    /// Several ranges. From an object store, near ones are joined and far ones fetched at once.
    pub fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(range) = (ranges.iter()).find(|r| r.start > r.end || r.end > self.size()) {
            return Err(self.too_short(range));
        }
        match &self.0.source {
            Backing::File(file) => (ranges.iter())
                .map(|range| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    self.fill(file, &mut bytes, range.start)?;
                    Ok(bytes.into())
                })
                .collect(),
            Backing::Cloud { key, e_tag } => {
                let fetch = |range: Range<u64>| async move {
                    if range.is_empty() {
                        return Ok(Bytes::new());
                    }
                    let bytes = key.get(Some(range.clone()), e_tag.clone())?.await?;
                    match bytes.len() as u64 == range.end - range.start {
                        true => Ok(bytes),
                        false => Err(self.too_short(&range)),
                    }
                };
                let start = self.size().saturating_sub(TAIL_BYTES);
                if ranges.is_empty() || ranges.iter().any(|range| range.start < start) {
                    let fetched = object_store::coalesce_ranges(ranges, fetch, MAX_GAP_BYTES);
                    return wait(fetched, &self.0.job);
                }
                let tail = match self.0.tail.get() {
                    Some(tail) => tail,
                    None => {
                        let fetched = wait(fetch(start..self.size()), &self.0.job)?;
                        self.0.tail.get_or_init(|| fetched)
                    }
                };
                let cut = |r: &Range<u64>| (r.start - start) as usize..(r.end - start) as usize;
                Ok(ranges.iter().map(|range| tail.slice(cut(range))).collect())
            }
        }
    }

    /// Writes the whole file to `to`.
    pub fn copy_to(&self, to: &mut impl Write) -> Result<()> {
        for start in (0..self.size()).step_by(COPY_BYTES as usize) {
            self.0.job.check()?;
            to.write_all(&self.read(start..self.size().min(start + COPY_BYTES))?)?;
        }
        Ok(())
    }

    /// The file from its start. Local reads are not buffered.
    pub fn stream(&self) -> ObjectStream {
        ObjectStream {
            object: self.clone(),
            position: 0,
            ahead: Bytes::new(),
            request_bytes: STREAM_REQUEST_BYTES.start,
        }
    }

    fn fill(&self, file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
        read_at(file, buffer, offset)
            .map_err(|error| Error::io(format!("cannot read {}", self.location()), error))
    }

    fn too_short(&self, range: &Range<u64>) -> Error {
        Error::Corrupt(format!(
            "{} does not have bytes {} to {}; it is damaged or was cut short",
            self.location(),
            range.start,
            range.end
        ))
    }
}

fn open_file(path: &Path) -> Result<(Backing, u64)> {
    let metadata = path.metadata().map_err(failed("open", path))?;
    if !metadata.is_file() {
        let kind = if metadata.is_dir() {
            "folder"
        } else {
            "pipe or device"
        };
        return Err(Error::Argument(format!(
            "{} is a {kind}; give the name of a file",
            path.display()
        )));
    }
    let file = File::open(path).map_err(failed("open", path))?;
    let size = file.metadata().map_err(failed("open", path))?.len();
    Ok((Backing::File(file), size))
}

/// Sequential reads of an [`Object`]. A broken connection costs one request, not the file.
pub struct ObjectStream {
    object: Object,
    position: u64,
    /// Fetched bytes from `position` on.
    ahead: Bytes,
    request_bytes: u64,
}

impl ObjectStream {
    fn next(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let left = self.object.size().saturating_sub(self.position);
        let mut count = left.min(buffer.len() as u64) as usize;
        if let Backing::File(file) = &self.object.0.source {
            self.object
                .fill(file, &mut buffer[..count], self.position)?;
        } else if count > 0 {
            if self.ahead.is_empty() {
                let end = self.position + left.min(self.request_bytes);
                self.ahead = self.object.read(self.position..end)?;
                self.request_bytes = STREAM_REQUEST_BYTES.end.min(self.request_bytes * 4);
            }
            count = count.min(self.ahead.len());
            self.ahead.copy_to_slice(&mut buffer[..count]);
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Read for ObjectStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.next(buffer).map_err(io::Error::other)
    }
}
