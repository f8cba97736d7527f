//! The samples that were deleted from a block, and that its chunks still hold.
//!
//! ```text
//! magic: 4 bytes | version: 1 | (series id, first time, last time)* | CRC-32C of the triples
//! ```

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::records::{BlockFile, Fields};
use crate::Result;

const HEADER: [u8; 5] = [0x01, 0x30, 0xba, 0x30, 1];

/// The deleted times of each series that has any, in milliseconds.
pub(super) type Tombstones = HashMap<u64, Vec<RangeInclusive<i64>>>;

pub(super) fn read(file: &BlockFile) -> Result<Tombstones> {
    let bytes = (file.read(std::slice::from_ref(&(0..file.size())))?).swap_remove(0);
    let parse = || {
        let mut fields = Fields(file.checked(bytes.strip_prefix(&HEADER)?)?);
        let mut found = Tombstones::default();
        while !fields.0.is_empty() {
            let (series, first, last) = (fields.unsigned()?, fields.signed()?, fields.signed()?);
            found.entry(series).or_default().push(first..=last);
        }
        Some(found)
    };
    parse().ok_or_else(|| file.damaged("fails its checksum"))
}
