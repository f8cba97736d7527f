//! Decodes columns that are stored as dictionary codes, at a cost per run.
//!
//! In a split, tags are most of the values and nearly all runs. The `parquet` crate would expand
//! each run into codes, then look up, copy and check a value for every row.

mod codes;
mod entries;
mod hybrid;
mod keys;
mod strings;
mod words;

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::basic::{Encoding, Type};

use super::decoder::Source;
use super::file::ParquetFile;
use super::matcher::Matcher;
use crate::series::NULL;
use crate::{Job, Result};
use codes::Codes;
use entries::{Entries, Texts, Words};
use strings::Runs;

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
        _ => return false,
    };
    let by_dictionary = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
    file.parquet().row_groups().iter().all(|group| {
        let chunk = group.column(file.leaves(column).start);
        let of_pages = chunk.page_encoding_stats_mask();
        chunk.column_type() == stored
            && of_pages.is_some_and(|all| all.encodings().all(|used| by_dictionary.contains(&used)))
    })
}

/// The chosen rows of one column chunk.
pub(super) enum CodedColumn {
    /// With the runs that are decoded and not yet returned.
    Strings(Codes<Texts>, Runs),
    /// With the dictionary's values, once they are made.
    Keys(Codes<Texts>, Option<ArrayRef>),
    Words(Codes<Words>, DataType),
}

impl CodedColumn {
    pub fn new(source: &Source, data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Utf8 => Self::Strings(Codes::new(source)?, Runs::default()),
            DataType::Dictionary(..) => Self::Keys(Codes::new(source)?, None),
            _ => Self::Words(Codes::new(source)?, data_type.clone()),
        })
    }

    /// The next rows: `most`, or fewer if they are long or the last.
    pub fn next(&mut self, most: usize) -> Result<Option<ArrayRef>> {
        match self {
            Self::Strings(codes, runs) => {
                if runs.as_slice().is_empty() {
                    codes.read(most, runs)?;
                }
                runs.take_strings(&codes.entries)
            }
            Self::Keys(codes, values) if codes.rows_left > 0 => {
                keys::next(codes, most.min(codes.rows_left), values).map(Some)
            }
            Self::Words(codes, data_type) if codes.rows_left > 0 => {
                words::next(codes, most.min(codes.rows_left), data_type).map(Some)
            }
            _ => Ok(None),
        }
    }
}

#[inline(always)]
fn mark(nulls: &mut NullBufferBuilder, is_valid: bool, rows: usize) {
    match is_valid {
        true => nulls.append_n_non_nulls(rows),
        false if rows > 0 => nulls.append_n_nulls(rows),
        false => {}
    }
}

/// Which of the chosen rows of a string column pass. Each entry is tested at most once.
pub(super) fn matching(source: &Source, matcher: &Matcher, job: &Job) -> Result<RowSelection> {
    const STEP_ROWS: usize = 1 << 16;
    let mut codes = Codes::<Texts>::new(source)?;
    let (mut verdicts, mut selectors) = (Vec::new(), Vec::<RowSelector>::new());
    let null_passes = matcher.matches(b"");
    while codes.rows_left > 0 {
        job.check()?;
        let mut runs = Runs::default();
        codes.read(STEP_ROWS, &mut runs)?;
        let entries = &codes.entries;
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
