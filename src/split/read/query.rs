//! A query, and pruning by a split's metadata alone.

use std::ops::Range;

use arrow::datatypes::Schema;
use serde::Serialize;
use serde_json::Value;

use super::summary::{Bounds, Summary};
use crate::core::time::{Time, TimeUnit};
use crate::model::selector::{Matcher, Selector, Verdict};
use crate::model::{LabelHomes, LabelName, LabelType};
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Job, Result};

/// Which rows to read. The default reads all.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The series.
    pub selector: Selector,
    /// The earliest time, inclusive.
    pub start: Option<Time>,
    /// The latest time, exclusive.
    pub end: Option<Time>,
}

/// What ruled a split out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    /// Its time range.
    Time,
    /// A column's minimum, maximum or null count, or the absence of a label.
    Bounds,
    /// A column's regex.
    Regex,
}

impl SplitMetadata {
    /// Whether an index made this up for a split whose footer it could not read. Only its time is
    /// then known.
    pub fn is_stand_in(&self) -> bool {
        self.layout_fields.contains_key("stand_in")
    }
}

impl Query {
    /// Why no row of the split can pass; `None` if one may. Does no I/O.
    pub fn skips(&self, split: &SplitMetadata) -> Option<Skip> {
        if self.misses_time(split) {
            return Some(Skip::Time);
        }
        if split.is_stand_in() {
            return (split.time.is_none() && self.has_time_range()).then_some(Skip::Time);
        }
        self.skips_by_labels(split)
    }

    pub(super) fn skips_by_labels(&self, split: &SplitMetadata) -> Option<Skip> {
        let labels = || (self.selector.matchers().iter()).filter_map(|m| SplitLabel::of(m, split));
        if labels().any(|label| label.is_out_of_bounds()) {
            Some(Skip::Bounds)
        } else {
            labels().any(|l| l.misses_regex()).then_some(Skip::Regex)
        }
    }

    /// Warns of what looks like a mistake in a query on a file with these columns.
    pub fn warn_of_mistakes(&self, table: &Schema, job: &Job) -> Result<()> {
        self.warn(table, false, job)
    }

    /// The same for a whole index. One file may well lack a label, but a query that needs a label
    /// which no split has is a mistake too.
    pub fn warn_of_mistakes_in_index(&self, table: &Schema, job: &Job) -> Result<()> {
        self.warn(table, true, job)
    }

    fn warn(&self, table: &Schema, is_whole: bool, job: &Job) -> Result<()> {
        for (matcher, sentence, is_mistake) in self.selector.absent_labels(table)? {
            if is_mistake || (is_whole && !matcher.matches(b"")) {
                job.warn(sentence);
            }
        }
        let is_reversed = |unit| {
            self.ticks(Some(unit))
                .is_some_and(|ticks| ticks.start > ticks.end)
        };
        if is_reversed(TimeUnit::Second) && is_reversed(TimeUnit::Nanosecond) {
            job.warn("start is after end, so no row can match; swap them");
        }
        Ok(())
    }

    /// Whether it has neither a selector nor a time.
    pub fn is_everything(&self) -> bool {
        self.selector.matchers().is_empty() && !self.has_time_range()
    }

    /// Whether either end of the time range is given.
    pub fn has_time_range(&self) -> bool {
        self.start.is_some() || self.end.is_some()
    }

    /// The range in a column's ticks; `None` if that needs a unit which the column lacks.
    pub(super) fn ticks(&self, unit: Option<TimeUnit>) -> Option<Range<i128>> {
        let ticks = |time: Option<Time>, open| time.map_or(Some(open), |time| time.ticks(unit));
        Some(ticks(self.start, i128::MIN)?..ticks(self.end, i128::MAX)?)
    }

    pub(super) fn misses_time(&self, split: &SplitMetadata) -> bool {
        let Some(time) = split.time.as_ref().filter(|_| self.has_time_range()) else {
            return false;
        };
        let summary = Summary {
            bounds: match (time.min, time.max) {
                (Some(min), Some(max)) => Bounds::Integer(min.into(), max.into()),
                _ => Bounds::Unknown,
            },
            nulls: column(split, &time.column).and_then(|column| column.null_count),
            rows: split.num_rows,
        };
        (self.ticks(time.unit)).is_some_and(|ticks| summary.judge_time(&ticks) == Verdict::NoRow)
    }
}

/// What a split's metadata says of a matcher's label.
struct SplitLabel<'a> {
    matcher: &'a Matcher,
    summary: Summary<'a>,
    regex: Option<&'a str>,
    in_maps: bool,
}

impl<'a> SplitLabel<'a> {
    fn of(matcher: &'a Matcher, split: &'a SplitMetadata) -> Option<Self> {
        let type_of = |position: usize| LabelType::of_name(&split.columns[position].data_type);
        let names = split.columns.iter().map(|column| column.name.as_str());
        let homes = LabelHomes::find(
            LabelName::new(matcher.label()),
            matcher.is_known,
            names,
            type_of,
        );
        let in_maps = !homes.others.is_empty();
        let mut label = Self {
            matcher,
            summary: Summary {
                bounds: Bounds::Unknown,
                nulls: Some(split.num_rows),
                rows: split.num_rows,
            },
            regex: None,
            in_maps,
        };
        let found = homes.column.map(|at| (&split.columns[at], type_of(at)));
        let Some((column, kind)) = found else {
            return (!split.columns.is_empty()).then_some(label);
        };
        label.summary.nulls = column.null_count;
        let names = &mut split.slot_columns.iter();
        if let Some(slot) = names.position(|name| name.as_ref() == Some(&column.name)) {
            label.summary.bounds = bounds(
                kind,
                split.min_values.get(slot)?,
                split.max_values.get(slot)?,
            );
            label.regex = split.regexes.get(slot)?.as_deref();
        }
        (kind != LabelType::Other).then_some(label)
    }

    fn is_out_of_bounds(&self) -> bool {
        self.summary.judge_label(self.matcher, self.in_maps) == Verdict::NoRow
    }

    fn misses_regex(&self) -> bool {
        let nulls_fail =
            self.summary.nulls == Some(0) || !self.in_maps && !self.matcher.matches(b"");
        nulls_fail && (self.regex).is_some_and(|regex| !self.matcher.may_match_within(regex))
    }
}

fn column<'a>(split: &'a SplitMetadata, name: &str) -> Option<&'a ColumnSummary> {
    split.columns.iter().find(|column| column.name == name)
}

fn bounds<'a>(kind: LabelType, min: &'a Value, max: &'a Value) -> Bounds<'a> {
    match (kind, min, max) {
        (LabelType::Text, Value::String(min), Value::String(max)) => {
            Bounds::Text(min.as_bytes(), max.as_bytes())
        }
        (LabelType::Boolean, Value::Bool(min), Value::Bool(max)) => Bounds::Boolean(*min, *max),
        (LabelType::Integer, Value::Number(min), Value::Number(max)) => (min.as_i128())
            .zip(max.as_i128())
            .map_or(Bounds::Unknown, |(min, max)| Bounds::Integer(min, max)),
        _ => Bounds::Unknown,
    }
}
