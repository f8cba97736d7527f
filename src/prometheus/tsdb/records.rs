//! The checksummed records that a block's files are made of, fetched in few reads.
//!
//! ```text
//! length | body | CRC-32C of the body, big-endian
//! ```

use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::storage::Object;
use crate::{Error, Result};

/// Records that start no further apart than this are read together.
const NEAR_BYTES: u64 = 32 << 10;
/// What is read from the start of the last record of a read. A longer one takes another.
const LAST_RECORD_BYTES: u64 = 8 << 10;
const CHECKSUM_BYTES: u64 = 4;

/// How a record says how long it is.
#[derive(Clone, Copy)]
pub(super) enum Framing {
    /// Four bytes, big-endian.
    Section,
    /// A varint.
    Series,
    /// A varint that does not count the body's first byte, which is the encoding.
    Chunk,
}

pub(super) enum Stored {
    Object(Object),
    /// A fuzzer's bytes, whose checksums are not checked.
    Unchecked(Bytes),
}

/// A file of a block.
pub(super) struct BlockFile {
    /// Its path in the block.
    pub name: String,
    pub stored: Stored,
}

/// The numbers and strings of a record's body. Each call gives None if they end too soon.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn unsigned(&mut self) -> Option<u64> {
        prost::encoding::decode_varint(&mut self.0).ok()
    }

    /// A zigzag varint.
    pub fn signed(&mut self) -> Option<i64> {
        (self.unsigned()).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
    }

    pub fn fixed32(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.unsigned()?;
        self.0.split_off(..usize::try_from(length).ok()?)
    }
}

impl BlockFile {
    /// What precedes the checksum at the end of `bytes`, if that is right.
    pub fn checked<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let is_right = crc_fast::crc32_iscsi(body) == u32::from_be_bytes(*checksum);
        (is_right || matches!(self.stored, Stored::Unchecked(_))).then_some(body)
    }

    pub fn size(&self) -> u64 {
        match &self.stored {
            Stored::Object(object) => object.size(),
            Stored::Unchecked(bytes) => bytes.len() as u64,
        }
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::Data(format!(
            "its file {} {cause}; restore the block from a copy, or move it away",
            self.name
        ))
    }

    pub fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(range) = (ranges.iter()).find(|r| r.start > r.end || r.end > self.size()) {
            let last = range.start.max(range.end);
            return Err(self.damaged(format_args!("ends before byte {last}")));
        }
        match &self.stored {
            Stored::Object(object) => object.read_ranges(ranges),
            Stored::Unchecked(bytes) => Ok((ranges.iter())
                .map(|range| bytes.slice(range.start as usize..range.end as usize))
                .collect()),
        }
    }

    /// The bodies of the records at `offsets`, which are best in ascending order.
    pub fn records(&self, offsets: &[u64], framing: Framing) -> Result<Vec<Bytes>> {
        let groups = || offsets.chunk_by(|a, b| a <= b && b - a <= NEAR_BYTES);
        let span = |group: &[u64]| {
            let last = group[group.len() - 1];
            last.saturating_add(LAST_RECORD_BYTES)
                .min(self.size())
                .max(last)
        };
        let spans: Vec<_> = groups().map(|group| group[0]..span(group)).collect();
        let (mut bodies, mut free_from) = (Vec::with_capacity(offsets.len()), 0);
        for (group, bytes) in groups().zip(self.read(&spans)?) {
            for (position, &offset) in group.iter().enumerate() {
                let bad = |what| self.damaged(format_args!("{what} at byte {offset}"));
                let mut rest = Fields(&bytes[(offset - group[0]) as usize..]);
                let length = match framing {
                    Framing::Section => rest.fixed32().map(u64::from),
                    Framing::Series => rest.unsigned(),
                    Framing::Chunk => rest.unsigned().map(|length| length.saturating_add(1)),
                };
                // Records that lay within each other could cost far more than the file's size.
                let is_apart =
                    position == 0 || offset >= free_from || offset == group[position - 1];
                let length = (length.filter(|_| is_apart)).ok_or_else(|| bad("has no record"))?;
                let start = group[0] + (bytes.len() - rest.0.len()) as u64;
                free_from = (start.saturating_add(length)).saturating_add(CHECKSUM_BYTES);
                let mut record = match free_from - group[0] <= bytes.len() as u64 {
                    true => {
                        bytes.slice((start - group[0]) as usize..(free_from - group[0]) as usize)
                    }
                    false => (self.read(std::slice::from_ref(&(start..free_from)))?).swap_remove(0),
                };
                self.checked(&record)
                    .ok_or_else(|| bad("fails the checksum of the record"))?;
                record.truncate(length as usize);
                bodies.push(record);
            }
        }
        Ok(bodies)
    }
}
