//! A temporary file for the rows that memory cannot hold.

use std::ops::Range;

use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{self, Codec, WriteOptions};
use crate::{Job, Result, Table, sort, storage};

pub(super) struct Spool(pub storage::Spool);

impl Spool {
    pub fn new() -> Result<Self> {
        storage::Spool::new("raise memory_limit").map(Self)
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
        self.0.put(&bytes)
    }

    pub fn get_rows(&self, range: &Range<u64>, job: &Job) -> Result<Table> {
        let options = ReadOptions {
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        let file = ParquetFile::from_bytes(self.0.get(range)?.into(), "the study's rows".into())?;
        Ok(file.read(&Query::default(), &options, job)?.0)
    }
}
