//! Time windows: spans of equal length, counted from 1970.

use crate::split::SplitMetadata;
use crate::{Error, Result};

const DAY_SECS: u64 = 86_400;
pub(in crate::index) const NANOS_PER_SEC: i128 = 1_000_000_000;

pub(in crate::index) fn check(window_secs: Option<u64>) -> Result<()> {
    match window_secs {
        Some(secs)
            if secs == 0 || !(DAY_SECS.is_multiple_of(secs) || secs.is_multiple_of(DAY_SECS)) =>
        {
            Err(Error::Argument(format!(
                "a window of {secs} seconds does not divide a day, and is not whole days; use one such \
             as \"15m\", \"1d\" or \"30d\", or window=None for no windows"
            )))
        }
        _ => Ok(()),
    }
}

/// The second that holds an instant.
pub(in crate::index) fn floor_secs(nanos: i128) -> i64 {
    nanos
        .div_euclid(NANOS_PER_SEC)
        .clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The seconds that hold a split's earliest and latest time.
pub(in crate::index) fn time_range_secs(split: &SplitMetadata) -> Option<(i64, i64)> {
    let (min, max) = split.time_range_nanos()?;
    Some((floor_secs(min), floor_secs(max)))
}

/// The start of a split's window. None in an index without windows, and for null times.
pub(in crate::index) fn start_secs(split: &SplitMetadata, window_secs: Option<u64>) -> Option<i64> {
    let (min, _) = time_range_secs(split)?;
    Some(min.saturating_sub(min.rem_euclid(window_secs?.cast_signed())))
}

/// Whether a split's rows lie in more than one window. Rows without a time have one of their own.
pub(in crate::index) fn crosses(split: &SplitMetadata, window_secs: Option<u64>) -> bool {
    let length = window_secs.map(u64::cast_signed);
    (time_range_secs(split).zip(length)).is_some_and(|((min, max), length)| {
        min.div_euclid(length) != max.div_euclid(length) || has_null_times(split)
    })
}

/// Whether some of a split's rows may have no time.
pub(in crate::index) fn has_null_times(split: &SplitMetadata) -> bool {
    let name = split.time.as_ref().map(|time| &time.column);
    let column = split
        .columns
        .iter()
        .find(|column| Some(&column.name) == name);
    column.is_none_or(|column| column.null_count != Some(0))
}
