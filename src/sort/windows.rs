//! Cutting sorted rows into windows of time.

use std::collections::BTreeMap;

use arrow::array::Int64Array;
use rayon::prelude::*;

use super::Sorted;
use crate::model::time;
use crate::{Error, Job, Result};

impl Sorted {
    /// The rows of each epoch-aligned window, with its start in seconds, earliest first. Rows with
    /// a null time come before them, with no start.
    pub fn windows(&self, window_secs: u64, job: &Job) -> Result<Vec<(Option<i64>, Self)>> {
        let column = self
            .time_column()
            .map(|index| &self.columns()[index])
            .filter(|column| time::has_ticks(column.field.data_type()));
        let column = column.ok_or_else(|| {
            Error::Data(
                "the table has no time column of timestamps or integers; name one with \
                 time_column="
                    .into(),
            )
        })?;
        job.parallel(|| {
            let chunks = column
                .chunks
                .par_iter()
                .map(|chunk| time::ticks(chunk))
                .collect::<Result<Vec<Int64Array>>>()?;
            let range = time::range(&chunks);
            let Some((earliest, latest)) = range else {
                return Ok((self.num_rows() > 0)
                    .then(|| (None, self.clone()))
                    .into_iter()
                    .collect());
            };
            let unit = time::unit_of(&column.field, self.spec().time_unit, range)
                .ok_or_else(|| time::unknown_unit(column.field.name(), earliest, latest))?;
            let length = (window_secs.max(1) as i64).saturating_mul(unit.per_second());
            let start_secs = |window: i64| window.saturating_mul(window_secs as i64);
            let has_nulls = column
                .chunks
                .iter()
                .any(|chunk| chunk.logical_null_count() > 0);
            if !has_nulls && earliest.div_euclid(length) == latest.div_euclid(length) {
                return Ok(vec![(
                    Some(start_secs(earliest.div_euclid(length))),
                    self.clone(),
                )]);
            }
            let mut parts = BTreeMap::new();
            // Neighbours mostly share a window, which saves the division and the look-up.
            let (mut current, mut part) = (0..0, 0);
            let mut part_of_row = Vec::with_capacity(self.source.chunking.rows());
            for chunk in &chunks {
                job.check()?;
                part_of_row.extend(chunk.iter().map(|tick| {
                    if !tick.is_some_and(|tick| current.contains(&tick)) {
                        let (window, next) =
                            (tick.map(|tick| tick.div_euclid(length)), parts.len() as u32);
                        current = window.map_or(0..0, |window| {
                            window.saturating_mul(length)
                                ..window.saturating_add(1).saturating_mul(length)
                        });
                        part = *parts.entry(window).or_insert(next);
                    }
                    part
                }));
            }
            let dealt = self.partition(parts.len(), &part_of_row);
            let windows = parts
                .into_iter()
                .map(|(window, part)| (window.map(start_secs), dealt[part as usize].clone()));
            Ok(windows.filter(|(_, rows)| rows.num_rows() > 0).collect())
        })
    }
}
