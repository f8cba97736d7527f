//! The Parquet footer.

use std::ops::Range;

use bytes::Bytes;
use parquet::DecodeResult;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use crate::{Error, Result};

pub fn read_parquet(
    size: u64,
    read: &dyn Fn(Range<u64>) -> Result<Bytes>,
) -> Result<ParquetMetaData> {
    let mut decoder =
        ParquetMetaDataPushDecoder::try_new(size)?.with_page_index_policy(PageIndexPolicy::Skip);
    loop {
        match decoder.try_decode()? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    decoder.push_range(range.clone(), read(range)?)?;
                }
            }
            DecodeResult::Finished => return Err(Error::Data("it has no footer".into())),
        }
    }
}
