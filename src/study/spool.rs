//! A temporary file for the rows that memory cannot hold.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use parking_lot::Mutex;

use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{self, Codec, WriteOptions};
use crate::{Error, Job, Result, Table, sort};

/// The file has no name, so it goes when it is dropped or the process dies.
pub(super) struct Spool(Mutex<File>);

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new(tempfile::tempfile().map_err(explain)?)))
    }

    /// Keeps `bytes`, and says where.
    pub fn put(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let mut file = self.0.lock();
        let start = file.seek(SeekFrom::End(0)).map_err(explain)?;
        file.write_all(bytes).map_err(explain)?;
        Ok(start..start + bytes.len() as u64)
    }

    pub fn get(&self, range: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut file = self.0.lock();
        file.seek(SeekFrom::Start(range.start)).map_err(explain)?;
        file.read_exact(&mut bytes).map_err(explain)?;
        Ok(bytes)
    }

    /// Keeps rows in their order.
    pub fn put_rows(&self, table: &Table, job: &Job) -> Result<Range<u64>> {
        let options = WriteOptions {
            compression: Codec::Lz4,
            ..WriteOptions::default()
        };
        let (rows, mut bytes) = (sort::arrival_order(table, job)?, Vec::new());
        let id = split::new_split_id(&options, &table.schema);
        split::encode(&rows, &mut bytes, id, &options, job)?;
        self.put(&bytes)
    }

    pub fn get_rows(&self, range: &Range<u64>, job: &Job) -> Result<Table> {
        let options = ReadOptions {
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        let file = ParquetFile::from_bytes(self.get(range)?.into(), "the study's rows".into())?;
        Ok(file.read(&Query::default(), &options, job)?.0)
    }
}

fn explain(cause: std::io::Error) -> Error {
    Error::Storage(format!(
        "the study cannot keep its rows in {}: {cause}; set TMPDIR to a folder with room, or raise \
         memory_limit",
        std::env::temp_dir().display()
    ))
}
