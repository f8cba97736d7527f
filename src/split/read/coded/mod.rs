//! Decodes the columns that make up most of telemetry: strings that are stored as dictionary codes,
//! numbers of 8 bytes, and integers of 4 bytes that are stored as deltas.
//!
//! In a split, tags are nearly all runs, and cost a step per run here. The `parquet` crate would
//! expand each run into codes, then look up, copy and check a value for every row. It also takes
//! long over each stretch of chosen rows, and a time range leaves one in every series.

mod codes;
mod delta;
mod entries;
mod hybrid;
mod keys;
mod pages;
mod strings;
mod times;
mod words;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::basic::{Encoding, Type};

use super::chunk::ChosenRows;
use super::file::ParquetFile;
use crate::model::selector::Matcher;
use crate::series::NULL;
use crate::{Job, Result};
use codes::{BY_DICTIONARY, Codes};
use entries::{Entries, Texts};
use pages::PageWalker;
use strings::CodeRuns;
pub(super) use times::within;
use words::Numbers;

/// Whether a column, read as `data_type`, is one for this module.
pub(super) fn is_coded(file: &ParquetFile, column: usize, data_type: &DataType) -> bool {
    let stored = match data_type {
        DataType::Utf8 => Type::BYTE_ARRAY,
        DataType::Dictionary(keys, values)
            if **keys == DataType::Int32 && **values == DataType::Utf8 =>
        {
            Type::BYTE_ARRAY
        }
        DataType::Int64 | DataType::UInt64 | DataType::Timestamp(..) => Type::INT64,
        DataType::Float64 => Type::DOUBLE,
        // The `parquet` crate refuses to skip 4-byte deltas whose sum wraps around.
        DataType::Int32 | DataType::UInt32 | DataType::Date32 | DataType::Time32(_) => Type::INT32,
        _ => return false,
    };
    file.parquet().row_groups().iter().all(|group| {
        let chunk = group.column(file.leaves(column).start);
        // Without the pages' own statistics, the levels may be in the oldest writers' encoding.
        let is_known = |used: Encoding| match stored {
            Type::BYTE_ARRAY => BY_DICTIONARY.contains(&used),
            Type::INT32 => used == Encoding::DELTA_BINARY_PACKED,
            _ => true,
        };
        // An empty list of page encodings says nothing, unless there are no pages.
        let of_pages = (chunk.page_encoding_stats_mask())
            .filter(|all| all.encodings().next().is_some() || group.num_rows() == 0);
        chunk.column_type() == stored && of_pages.is_some_and(|all| all.encodings().all(is_known))
    })
}

/// The chosen rows of one column chunk.
pub(super) enum CodedColumn {
    /// With the runs that are decoded and not yet returned.
    Strings(PageWalker<Codes<Texts>>, CodeRuns),
    /// With the dictionary's values, once they are made.
    Keys(PageWalker<Codes<Texts>>, Option<ArrayRef>),
    Words(PageWalker<Numbers>, DataType),
}

impl CodedColumn {
    pub fn new(source: &ChosenRows, data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Utf8 => Self::Strings(PageWalker::new(source)?, CodeRuns::default()),
            DataType::Dictionary(..) => Self::Keys(PageWalker::new(source)?, None),
            _ => Self::Words(PageWalker::new(source)?, data_type.clone()),
        })
    }

    /// The next rows: `most`, or fewer if they are long or the last.
    pub fn next(&mut self, most: usize) -> Result<Option<ArrayRef>> {
        match self {
            Self::Strings(pages, runs) => {
                if runs.as_slice().is_empty() {
                    pages.read(most, runs)?;
                }
                runs.take_strings(&pages.values.entries)
            }
            Self::Keys(pages, values) if pages.rows_left > 0 => {
                keys::next(pages, most.min(pages.rows_left), values).map(Some)
            }
            Self::Words(pages, data_type) if pages.rows_left > 0 => {
                words::next(pages, most.min(pages.rows_left), data_type).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// Which of the chosen rows of a string column pass. Each entry is tested at most once.
pub(super) fn matching(source: &ChosenRows, matcher: &Matcher, job: &Job) -> Result<RowSelection> {
    const STEP_ROWS: usize = 1 << 16;
    let mut pages = PageWalker::<Codes<Texts>>::new(source)?;
    let (mut verdicts, mut selectors) = (Vec::new(), Vec::<RowSelector>::new());
    let null_passes = matcher.matches(b"");
    while pages.rows_left > 0 {
        job.check()?;
        let mut runs = CodeRuns::default();
        pages.read(STEP_ROWS, &mut runs)?;
        let entries = &pages.values.entries;
        verdicts.resize(entries.len(), None);
        for &(code, length) in runs.as_slice() {
            let skip = !match code {
                NULL => null_passes,
                _ => *verdicts[code as usize]
                    .get_or_insert_with(|| matcher.matches(entries.get(code))),
            };
            let row_count = length as usize;
            match selectors.last_mut() {
                Some(last) if last.skip == skip => last.row_count += row_count,
                _ => selectors.push(RowSelector { row_count, skip }),
            }
        }
    }
    Ok(selectors.into())
}
