//! One part of a query, bound to a file's columns.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};

use super::summary::Summary;
use crate::Result;
use crate::model::selector::{Matcher, Verdict};
use crate::model::{LabelHomes, LabelName, LabelType, as_text, time};

/// A test that every returned row passes.
#[derive(Debug)]
pub(super) enum Condition {
    Label { matcher: Matcher, homes: LabelHomes },
    Time { column: usize, ticks: Range<i128> },
}

impl Condition {
    /// The column whose statistics count.
    pub fn column(&self) -> Option<usize> {
        match self {
            Self::Label { homes, .. } => homes.column,
            Self::Time { column, .. } => Some(*column),
        }
    }

    /// The columns that [`Self::test`] needs.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Label { homes, .. } => homes.columns().collect(),
            Self::Time { column, .. } => vec![*column],
        }
    }

    pub fn judge(&self, summary: &Summary) -> Verdict {
        match self {
            Self::Label { matcher, homes } => {
                summary.judge_label(matcher, !homes.others.is_empty())
            }
            Self::Time { ticks, .. } => summary.judge_time(ticks),
        }
    }

    /// Which rows pass. `batch` has just [`Self::columns`], or just [`Self::column`] if no map
    /// can matter.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let passes = match self {
            Self::Label { matcher, homes }
                if homes.column.is_some() && batch.num_columns() == 1 =>
            {
                test_column(matcher, batch.column(0))?
            }
            Self::Label { matcher, .. } => {
                let label = LabelName::new(matcher.label());
                test_column(
                    matcher,
                    &LabelHomes::values(label, matcher.is_known, batch)?,
                )?
            }
            Self::Time { ticks, .. } => {
                let times = time::ticks(batch.column(0))?;
                let within = within(times.values(), ticks);
                match times.nulls() {
                    Some(nulls) => &within & nulls.inner(),
                    None => within,
                }
            }
        };
        Ok(BooleanArray::new(passes, None))
    }
}

/// The ticks of a range that a column can hold, if there are any.
pub(super) fn held_ticks(ticks: &Range<i128>) -> Option<RangeInclusive<i64>> {
    let clamp = |tick: i128| tick.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let (first, last) = (clamp(ticks.start), clamp(ticks.end.saturating_sub(1)));
    ticks.contains(&first.into()).then_some(first..=last)
}

fn within(values: &[i64], ticks: &Range<i128>) -> BooleanBuffer {
    let Some((first, last)) = held_ticks(ticks).map(RangeInclusive::into_inner) else {
        return BooleanBuffer::new_unset(values.len());
    };
    // One comparison and one shift for a row, four times as fast as Arrow's `collect_bool`.
    let passes = |value: &i64| value.wrapping_sub(first).cast_unsigned() <= last.abs_diff(first);
    let word = |values: &[i64]| {
        (values.iter().rev()).fold(0_u64, |word, value| word << 1 | u64::from(passes(value)))
    };
    BooleanBuffer::new(values.chunks(64).map(word).collect(), 0, values.len())
}

fn test_column(matcher: &Matcher, column: &ArrayRef) -> Result<BooleanBuffer> {
    let null_passes = matcher.matches(b"");
    if let Some(dictionary) = column.as_dictionary_opt::<Int32Type>()
        && dictionary.values().len() <= column.len()
    {
        let entries = test_column(matcher, dictionary.values())?;
        let entries: Vec<bool> = entries.iter().collect();
        let keys = dictionary.keys().values();
        // A null row's key is arbitrary.
        let passes = BooleanBuffer::collect_bool(keys.len(), |row| {
            entries.get(keys[row] as usize) == Some(&true)
        });
        return Ok(match dictionary.nulls() {
            Some(nulls) if null_passes => &passes | &!nulls.inner(),
            Some(nulls) => &passes & nulls.inner(),
            None => passes,
        });
    }
    let texts = match LabelType::of(column.data_type()) {
        LabelType::Bytes => column.clone(),
        _ => Arc::new(as_text(column)?),
    };
    let texts = cast(&texts, &DataType::LargeBinary)?;
    // Sorted rows repeat their value, so most need no second test.
    let mut last = (&b""[..], null_passes);
    let passes = texts.as_binary::<i64>().iter().map(|text| {
        let text = text.unwrap_or_default();
        if text != last.0 {
            last = (text, matcher.matches(text));
        }
        last.1
    });
    Ok(passes.collect())
}
