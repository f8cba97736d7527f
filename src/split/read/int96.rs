//! INT96 times, which Spark and Impala write. They can hold years that nanoseconds cannot, and the
//! decoder would wrap those silently.

use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::schema::types::ColumnDescPtr;

use crate::core::job::catch_decoder_panic;
use crate::{Error, Result};

const MAX_SECS: i64 = i64::MAX / 1_000_000_000;
const BLOCK_ROWS: usize = 8192;

/// Fails if a value of the column chunk does not fit in nanoseconds.
pub(super) fn check_range(column: ColumnDescPtr, pages: Box<dyn PageReader>) -> Result<()> {
    let name = column.path().clone();
    let mut reader = ColumnReaderImpl::<Int96Type>::new(column, pages);
    loop {
        let (mut defined, mut repeated, mut times) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = catch_decoder_panic(|| {
            reader.read_records(
                BLOCK_ROWS,
                Some(&mut defined),
                Some(&mut repeated),
                &mut times,
            )
        })?;
        if times
            .iter()
            .any(|time| !(-MAX_SECS..MAX_SECS).contains(&time.to_seconds()))
        {
            return Err(Error::Limit(format!(
                "column {name} has INT96 times outside the years 1678 to 2261, which are \
                 unsupported; leave it out, or export it as TIMESTAMP_MICROS"
            )));
        }
        if levels == 0 {
            return Ok(());
        }
    }
}
