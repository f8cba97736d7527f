//! What a summary of some rows says about a condition. Splits, row groups and pages all come here.

use std::ops::Range;

use crate::model::selector::{Matcher, Verdict};

/// Inclusive bounds of the values that are not null. They need not be values themselves.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bounds<'a> {
    Unknown,
    Text(&'a [u8], &'a [u8]),
    Integer(i128, i128),
    Boolean(bool, bool),
}

/// One column over some rows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summary<'a> {
    pub bounds: Bounds<'a>,
    pub nulls: Option<u64>,
    pub rows: u64,
}

impl Summary<'_> {
    /// With `in_maps`, a row that is null here may carry the label in a map.
    pub fn judge_label(&self, matcher: &Matcher, in_maps: bool) -> Verdict {
        let on_boolean = |value| {
            matcher
                .matches(if value { b"true" } else { b"false" })
                .into()
        };
        let on_values = match self.bounds {
            Bounds::Text(min, max) if min <= max => matcher.on_texts(min, max),
            Bounds::Integer(min, max) if min <= max => matcher.on_integers(min, max),
            Bounds::Boolean(min, max) => Verdict::with(on_boolean(min), on_boolean(max)),
            _ => Verdict::Unknown,
        };
        let on_nulls = match in_maps {
            true => Verdict::Unknown,
            false => matcher.matches(b"").into(),
        };
        self.combine(on_values, on_nulls)
    }

    /// A null time lies in no range.
    pub fn judge_time(&self, ticks: &Range<i128>) -> Verdict {
        let on_values = match self.bounds {
            _ if ticks.is_empty() => Verdict::NoRow,
            Bounds::Integer(min, max) if min > max => Verdict::Unknown,
            Bounds::Integer(min, max) if max < ticks.start || min >= ticks.end => Verdict::NoRow,
            Bounds::Integer(min, max) if ticks.start <= min && max < ticks.end => Verdict::EveryRow,
            _ => Verdict::Unknown,
        };
        self.combine(on_values, Verdict::NoRow)
    }

    fn combine(&self, on_values: Verdict, on_nulls: Verdict) -> Verdict {
        let has_bounds = !matches!(self.bounds, Bounds::Unknown);
        match self.nulls {
            Some(0) => on_values,
            Some(nulls) if nulls == self.rows && !has_bounds => on_nulls,
            _ => on_values.with(on_nulls),
        }
    }
}
