//! Some rows of a staged split, held so that they can be looked for in other splits.

use std::collections::BTreeSet;

use arrow::array::Array;
use foldhash::HashMap;

use super::samples::{Part, read_keys, time_unit};
use super::tombstones::Gone;
use crate::core::time::{Time, TimeUnit};
use crate::model::selector::{METRIC_LABEL, Matcher, Op, Selector};
use crate::model::{LabelSets, names};
use crate::split::read::{ParquetFile, Query};
use crate::{Job, Result};

/// A search for more metrics than this reads them all.
const MAX_NAMES: usize = 500;

#[derive(Clone, Copy)]
struct Row {
    tick: i64,
    /// As [`super::samples::SampleKeys::values`].
    value: u64,
    /// Its position in its split.
    number: u64,
}

/// Is told the position of a row that was found, and whether it was found with its own value.
pub(super) trait Found: FnMut(u64, bool) {}
impl<F: FnMut(u64, bool)> Found for F {}

pub(super) struct Sought {
    /// Each series' rows, in the order of their keys.
    series: HashMap<u128, Vec<Row>>,
    unit: TimeUnit,
    /// Whether a row is found only with its own value.
    by_value: bool,
    /// What finds them all, and little else.
    pub query: Query,
}

impl Sought {
    /// `number` is the position of the part's first row.
    pub fn read(
        file: &ParquetFile,
        part: &Part,
        (mut number, unit): (u64, TimeUnit),
        by_value: bool,
        job: &Job,
    ) -> Result<Self> {
        let (mut series, mut metrics) = (HashMap::<_, Vec<_>>::default(), BTreeSet::new());
        read_keys(file, part, job, |keys| {
            let values = keys.values()?;
            for (position, rows) in keys.runs() {
                let timed = rows.filter(|row| keys.ticks.is_valid(*row));
                (series.entry(keys.series[position]).or_default()).extend(timed.map(|row| Row {
                    tick: keys.ticks.value(row),
                    value: values[row],
                    number: number + row as u64,
                }));
            }
            number += keys.of_row.len() as u64;
            let name = Vec::from_iter(keys.rows.schema().index_of(names::METRIC_NAME));
            for labels in LabelSets::of(&keys.rows.clone().into(), &name, job)?.sets {
                metrics.insert(labels.first().map(|(_, name)| name.clone()));
            }
            Ok(true)
        })?;
        for rows in series.values_mut() {
            rows.sort_by_key(|row| (row.tick, row.value * u64::from(by_value)));
        }
        let firsts = series.values().filter_map(|rows| rows.first());
        let lasts = series.values().filter_map(|rows| rows.last());
        let quoted = metrics.iter().flatten().map(|name| regex::escape(name));
        let mut matchers = Vec::new();
        if metrics.len() <= MAX_NAMES && !metrics.contains(&None) {
            let any = quoted.collect::<Vec<_>>().join("|");
            matchers.extend(Matcher::new(METRIC_LABEL, Op::Matches, &any).ok());
        }
        let instant = |tick, after| Time::Nanos(unit.to_nanos(tick) + after);
        let query = Query {
            selector: Selector::new(matchers),
            start: firsts.map(|row| row.tick).min().map(|t| instant(t, 0)),
            end: lasts.map(|row| row.tick).max().map(|t| instant(t, 1)),
        };
        Ok(Self {
            series,
            unit,
            by_value,
            query,
        })
    }

    /// What two rows of a series have in common if one is found as the other.
    fn key(&self, tick: i64, value: u64) -> (i64, u64) {
        (tick, value * u64::from(self.by_value))
    }

    /// Reports each row that repeats an earlier one.
    pub fn find_repeats(&self, found: &mut impl Found) {
        for pair in self.series.values().flat_map(|rows| rows.windows(2)) {
            let (first, next) = (pair[0], pair[1]);
            if self.key(first.tick, first.value) == self.key(next.tick, next.value) {
                found(next.number, first.value == next.value);
            }
        }
    }

    /// The positions of the rows that a tombstone may stand for.
    pub fn under<'a>(&'a self, gone: &'a Gone) -> impl Iterator<Item = u64> + 'a {
        let series = self.series.iter().filter(|(key, _)| gone.may_have(**key));
        let inside =
            |row: &&Row| (gone.nanos.0..=gone.nanos.1).contains(&self.unit.to_nanos(row.tick));
        (series.flat_map(|(_, rows)| rows).filter(inside)).map(|row| row.number)
    }

    /// Reports each row that a part of `file` has too.
    pub fn find_in(
        &self,
        file: &ParquetFile,
        part: &Part,
        job: &Job,
        found: &mut impl Found,
    ) -> Result<()> {
        let Some(unit) = time_unit(file.split_metadata()?) else {
            return Ok(());
        };
        let own_tick = |tick: i64| {
            if unit == self.unit {
                return Some(tick);
            }
            let (nanos, step) = (unit.to_nanos(tick), self.unit.to_nanos(1));
            i64::try_from(nanos / step)
                .ok()
                .filter(|_| nanos % step == 0)
        };
        let key_of = |row: &Row| self.key(row.tick, row.value);
        read_keys(file, part, job, |keys| {
            let sought: Vec<_> = keys.series.iter().map(|key| self.series.get(key)).collect();
            let values = keys.values()?;
            for (position, rows) in keys.runs() {
                let Some(sought) = sought[position] else {
                    continue;
                };
                let timed = rows.filter(|row| keys.ticks.is_valid(*row));
                let timed = timed.filter_map(|at| Some((own_tick(keys.ticks.value(at))?, at)));
                let mut at = 0;
                for (tick, value) in timed.map(|(tick, at)| (tick, values[at])) {
                    let key = self.key(tick, value);
                    // Both sides mostly have the same times, in the same order.
                    if sought.get(at).is_none_or(|next| key_of(next) != key) {
                        at = sought.partition_point(|row| key_of(row) < key);
                    }
                    while let Some(row) = sought.get(at).filter(|row| key_of(row) == key) {
                        found(row.number, row.value == value);
                        at += 1;
                    }
                }
            }
            Ok(true)
        })
    }
}
