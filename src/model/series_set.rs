//! Series, and merging them from any number of splits or stores.

use std::cmp::Reverse;

use super::{Histogram, Labels, STALE_BITS, change_unit, labels_text};
use crate::Result;
use crate::core::time::{TimeUnit, time_text};

/// Warnings name this many series, and count the rest.
const MAX_NAMED_CONFLICTS: usize = 10;

/// One series' samples.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// What identifies it.
    pub labels: Labels,
    /// Ticks of its set's unit.
    pub timestamps: Vec<i64>,
    /// One for each timestamp.
    pub values: Vec<f64>,
    /// The samples that are native histograms, each with its time. No float has one of these times.
    pub histograms: Vec<(i64, Histogram)>,
}

impl Series {
    /// How many samples it has.
    pub fn num_samples(&self) -> usize {
        self.values.len() + self.histograms.len()
    }

    /// Leaves it its labels, and the room that its samples took.
    pub(crate) fn clear_samples(&mut self) {
        self.timestamps.clear();
        self.values.clear();
        self.histograms.clear();
    }

    /// Splits keep a series newest first by default.
    pub(crate) fn turn_oldest_first(&mut self) {
        if self.timestamps.first() > self.timestamps.last() {
            self.timestamps.reverse();
            self.values.reverse();
        }
        self.histograms.sort_by_key(|(time, _)| *time);
    }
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
            for mut series in set.series {
                if set.unit != unit {
                    let ticks = change_unit(&series.timestamps.into(), set.unit, unit, false)?;
                    series.timestamps = ticks.values().to_vec();
                    let times = series.histograms.iter().map(|(time, _)| *time).collect();
                    let ticks = change_unit(&times, set.unit, unit, false)?;
                    for (sample, tick) in series.histograms.iter_mut().zip(ticks.values()) {
                        sample.0 = *tick;
                    }
                }
                parts.add(series, rank);
            }
        }
        let mut merged = parts.into_set(unit);
        warnings.append(&mut merged.warnings);
        merged.warnings = warnings;
        Ok(merged)
    }
}

/// Parts of series that are being collected, each with the rank of its source.
#[derive(Default)]
struct Parts(hashbrown::HashMap<Labels, Vec<(Series, usize)>>);

impl Parts {
    fn add(&mut self, mut part: Series, rank: usize) {
        if part.num_samples() == 0 {
            return;
        }
        part.turn_oldest_first();
        let parts = self.0.entry(std::mem::take(&mut part.labels)).or_default();
        match parts.last_mut() {
            // Splits mostly come in order of time, and many short parts outweigh their samples.
            Some((last, last_rank))
                if *last_rank == rank && last.timestamps.last() < part.timestamps.first() =>
            {
                last.timestamps.extend(part.timestamps);
                last.values.extend(part.values);
                last.histograms.extend(part.histograms);
            }
            _ => parts.push((part, rank)),
        }
    }

    fn into_set(self, unit: TimeUnit) -> SeriesSet {
        let mut grouped: Vec<_> = self.0.into_iter().collect();
        grouped.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut conflicts = Conflicts::default();
        let series = grouped.into_iter().map(|(labels, parts)| {
            let (series, ties) = join(parts);
            conflicts.note(&ties, || labels.clone(), unit);
            Series { labels, ..series }
        });
        SeriesSet {
            unit,
            series: series.collect(),
            warnings: conflicts.warnings(),
        }
    }
}

/// One series from its parts, and each time that has several rows, with whether their values differ.
/// At a conflict the lowest rank wins and then the greatest value, whatever was compacted.
pub(crate) fn join(mut parts: Vec<(Series, usize)>) -> (Series, Vec<(i64, bool)>) {
    let mut histograms = Vec::new();
    for (part, rank) in &mut parts {
        histograms
            .extend((part.histograms.drain(..)).map(|(time, own)| (time, *rank, Reverse(own))));
    }
    let (mut joined, mut ties) = join_floats(parts);
    if histograms.is_empty() {
        return (joined, ties);
    }
    histograms.sort();
    for (time, _, Reverse(histogram)) in histograms {
        if let Ok(at) = joined.timestamps.binary_search(&time) {
            // A float stands before a histogram, unless it only marks the end of the floats.
            let is_stale = joined.values[at].to_bits() == STALE_BITS;
            ties.push((time, !(is_stale && histogram.is_stale())));
            if !is_stale || histogram.is_stale() {
                continue;
            }
            joined.timestamps.remove(at);
            joined.values.remove(at);
        }
        match joined.histograms.last().filter(|last| last.0 == time) {
            Some((_, kept)) => ties.push((time, kept.digest() != histogram.digest())),
            None => joined.histograms.push((time, histogram)),
        }
    }
    ties.sort_by_key(|&(time, differs)| (time, !differs));
    ties.dedup_by_key(|tie| tie.0);
    (joined, ties)
}

fn join_floats(mut parts: Vec<(Series, usize)>) -> (Series, Vec<(i64, bool)>) {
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
    let mut ties = Vec::new();
    for copies in samples.chunk_by(|a, b| a.0 == b.0) {
        let (time, _, value) = copies[0];
        joined.timestamps.push(time);
        joined.values.push(value);
        if copies.len() > 1 {
            ties.push((
                time,
                copies
                    .iter()
                    .any(|copy| copy.2.to_bits() != value.to_bits()),
            ));
        }
    }
    (joined, ties)
}

/// The series that had several values at one time.
#[derive(Default)]
pub(crate) struct Conflicts {
    named: Vec<String>,
    others: usize,
}

impl Conflicts {
    /// `ties` are those that [`join`] gave for one series.
    pub fn note(&mut self, ties: &[(i64, bool)], labels: impl FnOnce() -> Labels, unit: TimeUnit) {
        let mut conflicts = ties.iter().filter(|tie| tie.1);
        match conflicts.next() {
            None => {}
            Some(_) if self.named.len() == MAX_NAMED_CONFLICTS => self.others += 1,
            Some((first, _)) => self.named.push(format!(
                "{} has conflicting values at {} of its timestamps, first at {}; one value was \
                 kept for each",
                labels_text(&labels()),
                1 + conflicts.count(),
                time_text(unit.to_nanos(*first))
            )),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let others = self.others;
        let rest = (others > 0).then(|| format!("{others} more series have conflicting values"));
        self.named.iter().cloned().chain(rest).collect()
    }
}
