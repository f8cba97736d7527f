//! How a split is written.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::LayoutName;
use crate::core::time::Seconds;
use crate::{Error, Result};

/// A compression codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    /// Zstandard.
    #[default]
    Zstd,
    /// Snappy.
    Snappy,
    /// gzip.
    Gzip,
    /// Parquet's LZ4_RAW.
    Lz4,
    /// No compression.
    None,
}

/// How much time to spend on a smaller file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    /// Measures encodings on a sample.
    #[default]
    Default,
    /// For archives: measures on more rows and compresses harder.
    Smallest,
}

/// A Parquet encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// PLAIN.
    Plain,
    /// RLE_DICTIONARY.
    Dictionary,
    /// DELTA_BINARY_PACKED for integers and times, DELTA_BYTE_ARRAY for strings.
    Delta,
    /// DELTA_BINARY_PACKED in whole bytes, among which zstd can find repeats. Only trials choose
    /// it.
    #[serde(skip)]
    DeltaBytes,
    /// DELTA_LENGTH_BYTE_ARRAY, for strings.
    DeltaLength,
    /// BYTE_STREAM_SPLIT, for numbers.
    ByteStreamSplit,
}

/// How a split is written. What is left unset is chosen by measuring.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteOptions {
    /// The codec of every column.
    pub compression: Codec,
    /// The codec's level.
    pub compression_level: Option<i32>,
    /// How much time to spend on a smaller file.
    pub effort: Effort,
    /// Encodings by column name.
    pub encodings: BTreeMap<String, Encoding>,
    /// The most rows in a page.
    pub page_rows: Option<usize>,
    /// The most rows in a row group.
    pub row_group_rows: Option<usize>,
    /// Columns that get a bloom filter.
    pub bloom_filters: Vec<String>,
    /// Whose conventions the file follows.
    pub layout: LayoutName,
    /// The window that a split lies in, for a layout that has windows.
    #[serde(rename = "window", deserialize_with = "Seconds::field")]
    pub window_secs: Option<u64>,
    /// Whether such a layout may round times down to whole seconds.
    pub truncate_times: bool,
}

impl WriteOptions {
    /// Refuses values that cannot take effect.
    pub fn validate(&self) -> Result<()> {
        const ROWS: RangeInclusive<usize> = 1..=i32::MAX as usize;
        let refuse = |message: String| Err(Error::Argument(message));
        for (name, rows) in [
            ("page_rows", self.page_rows),
            ("row_group_rows", self.row_group_rows),
        ] {
            if let Some(rows) = rows.filter(|rows| !ROWS.contains(rows)) {
                return refuse(format!(
                    "{name}={rows} is out of range; give 1 to {}",
                    ROWS.end()
                ));
            }
        }
        self.layout.check_options(self)?;
        match (self.compression, self.compression_level) {
            (_, None) | (Codec::Zstd, Some(1..=22)) | (Codec::Gzip, Some(0..=9)) => {}
            (_, Some(level)) => {
                return refuse(format!(
                    "compression_level={level} does not fit the codec; zstd takes 1 to 22, gzip 0 \
                     to 9, and the others none"
                ));
            }
        }
        Ok(())
    }
}
