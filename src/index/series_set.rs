//! Series, and merging them from any number of splits or stores.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::window::time_text;
use crate::schema::time::TimeUnit;
use crate::{Error, Result};

/// Warnings name this many series, and count the rest.
const MAX_NAMED_CONFLICTS: usize = 10;

/// Names and values, sorted by name. The metric's name is `__name__`, and no value is empty.
pub type Labels = Vec<(Arc<str>, Arc<str>)>;

/// One series' samples.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// What identifies it.
    pub labels: Labels,
    /// Ticks of its set's unit.
    pub timestamps: Vec<i64>,
    /// One for each timestamp.
    pub values: Vec<f64>,
}

/// Series in label order, each with one sample per timestamp, oldest first.
#[derive(Clone, Debug)]
pub struct SeriesSet {
    /// The unit of the timestamps.
    pub unit: TimeUnit,
    /// The series.
    pub series: Vec<Series>,
    /// What the caller should know of the answer.
    pub warnings: Vec<String>,
}

/// A sample of a single event, attached to a series.
#[derive(Clone, Debug)]
pub struct Exemplar {
    /// Its own labels, such as `trace_id`.
    pub labels: Labels,
    /// Its value.
    pub value: f64,
    /// Its time, or else that of its row.
    pub timestamp_nanos: i64,
}

/// One series' exemplars, oldest first.
#[derive(Clone, Debug)]
pub struct ExemplarSeries {
    /// What identifies the series.
    pub labels: Labels,
    /// The exemplars.
    pub exemplars: Vec<Exemplar>,
}

/// For each series, the times at which it had different values.
pub(super) type Conflicts = BTreeMap<Labels, Vec<i64>>;

impl SeriesSet {
    /// Merges sets whose series and samples may be in any order. Where a series has two values at
    /// one time, the earlier set's stays, and within one set the greater.
    pub fn merge(sets: Vec<Self>) -> Result<Self> {
        let unit = sets
            .iter()
            .map(|set| set.unit)
            .max()
            .unwrap_or(TimeUnit::Millisecond);
        let (mut warnings, mut parts) = (Vec::new(), Parts::default());
        for (rank, set) in sets.into_iter().enumerate() {
            warnings.extend(set.warnings);
            let factor = unit.per_second() / set.unit.per_second();
            for mut series in set.series {
                for time in series.timestamps.iter_mut().filter(|_| factor > 1) {
                    *time = time.checked_mul(factor).ok_or_else(|| {
                        Error::Data(format!("a time is out of range in {}", unit.name()))
                    })?;
                }
                parts.add(series, rank);
            }
        }
        let (mut merged, _) = parts.into_set(unit);
        warnings.append(&mut merged.warnings);
        merged.warnings = warnings;
        Ok(merged)
    }
}

/// Parts of series that are being collected, each with the rank of its source.
#[derive(Default)]
pub(super) struct Parts(hashbrown::HashMap<Labels, Vec<(Series, usize)>>);

impl Parts {
    pub fn add(&mut self, mut part: Series, rank: usize) {
        if part.values.is_empty() {
            return;
        }
        // Splits keep a series newest first by default.
        if part.timestamps.first() > part.timestamps.last() {
            part.timestamps.reverse();
            part.values.reverse();
        }
        let parts = self.0.entry(std::mem::take(&mut part.labels)).or_default();
        match parts.last_mut() {
            // Splits mostly come in order of time, and many short parts outweigh their samples.
            Some((last, last_rank))
                if *last_rank == rank && last.timestamps.last() < part.timestamps.first() =>
            {
                last.timestamps.extend(part.timestamps);
                last.values.extend(part.values);
            }
            _ => parts.push((part, rank)),
        }
    }

    /// At a conflict the lowest rank wins and then the greatest value, whatever was compacted.
    pub fn into_set(self, unit: TimeUnit) -> (SeriesSet, Conflicts) {
        let mut grouped: Vec<_> = self.0.into_iter().collect();
        grouped.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut conflicts = Conflicts::new();
        let series = grouped.into_iter().map(|(labels, parts)| {
            let (series, times) = join(parts);
            if !times.is_empty() {
                conflicts.insert(labels.clone(), times);
            }
            Series { labels, ..series }
        });
        let series = series.collect();
        let warnings = warnings_of(&conflicts, unit);
        (
            SeriesSet {
                unit,
                series,
                warnings,
            },
            conflicts,
        )
    }
}

/// One series from its parts, and the times at which they conflict.
fn join(mut parts: Vec<(Series, usize)>) -> (Series, Vec<i64>) {
    parts.sort_by_key(|(part, _)| part.timestamps.first().copied());
    let mut joined = Series::default();
    if parts
        .iter()
        .flat_map(|(part, _)| &part.timestamps)
        .is_sorted_by(|a, b| a < b)
    {
        let mut parts = parts.into_iter().map(|(part, _)| part);
        joined = parts.next().unwrap_or_default();
        for part in parts {
            joined.timestamps.extend(part.timestamps);
            joined.values.extend(part.values);
        }
        return (joined, Vec::new());
    }
    let mut samples: Vec<_> = (parts.iter())
        .flat_map(|(part, rank)| {
            part.timestamps
                .iter()
                .zip(&part.values)
                .map(move |(t, v)| (*t, *rank, *v))
        })
        .collect();
    samples.sort_by(|a, b| {
        let numbers_first = a.2.is_nan().cmp(&b.2.is_nan());
        (a.0, a.1)
            .cmp(&(b.0, b.1))
            .then(numbers_first)
            .then(b.2.total_cmp(&a.2))
    });
    let mut conflicts = Vec::new();
    for copies in samples.chunk_by(|a, b| a.0 == b.0) {
        let (time, _, value) = copies[0];
        joined.timestamps.push(time);
        joined.values.push(value);
        if copies
            .iter()
            .any(|copy| copy.2.to_bits() != value.to_bits())
        {
            conflicts.push(time);
        }
    }
    (joined, conflicts)
}

/// Labels as a selector spells them.
pub fn labels_text(labels: &Labels) -> String {
    let pairs: Vec<_> = labels
        .iter()
        .map(|(name, value)| format!("{name}={value:?}"))
        .collect();
    format!("{{{}}}", pairs.join(", "))
}

fn warnings_of(conflicts: &Conflicts, unit: TimeUnit) -> Vec<String> {
    let named = conflicts
        .iter()
        .take(MAX_NAMED_CONFLICTS)
        .map(|(labels, times)| {
            format!(
                "{} has conflicting values at {} of its timestamps, first at {}; one value was \
             kept for each",
                labels_text(labels),
                times.len(),
                time_text(unit.to_nanos(times[0]))
            )
        });
    let others = conflicts.len().saturating_sub(MAX_NAMED_CONFLICTS);
    named
        .chain((others > 0).then(|| format!("{others} more series have conflicting values")))
        .collect()
}
