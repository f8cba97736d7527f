//! Writing the drawn windows under one schema, running the queries on them, and adding up.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::estimate::{self, Drawn};
use super::report::{ColumnSize, Layout, QueryCost};
use super::request::StudyQuery;
use super::windows::{Stored, Window, Windows};
use crate::core::time::{Time, TimeUnit};
use crate::index::{HeldSplit, Rehearsal};
use crate::model::SortSchema;
use crate::split::read::{Query, ReadStats};
use crate::split::{Codec, Encoding, WriteOptions};
use crate::{Job, Result};

/// What pyarrow and the `parquet` crate do by default, with zstd at its own default.
const STANDARD_ZSTD_LEVEL: i32 = 3;
const STANDARD_PAGE_ROWS: usize = 20_000;
/// The earlier and the later windows must each have this share of the rows to be told apart.
const MIN_HALF_SHARE: f64 = 0.1;

/// Measures schemas on windows of one length, each schema once.
pub(super) struct Bench<'a> {
    pub index: Rehearsal,
    pub windows: &'a Windows,
    /// The windows to write, in order of time.
    pub drawn: Vec<(Drawn, &'a Window)>,
    /// How many of those are the earlier ones, if there are later ones.
    pub earlier: Option<usize>,
    /// The queries, bound to the index's columns.
    pub queries: &'a [StudyQuery],
    /// For each query, the weight of each drawn window.
    query_weights: Vec<Vec<f64>>,
    done: HashMap<SortSchema, Layout>,
    pub job: &'a Job,
}

/// The figures of one window.
struct Written {
    size_bytes: u64,
    num_splits: u64,
    uncompacted_bytes: u64,
    uncompacted_splits: u64,
    secs: f64,
    reads: Vec<ReadStats>,
}

impl<'a> Bench<'a> {
    pub fn new(
        index: Rehearsal,
        windows: &'a Windows,
        queries: &'a [StudyQuery],
        max_rows: Option<u64>,
        job: &'a Job,
    ) -> Self {
        let all: Vec<_> = windows.by_start.values().collect();
        let rows: Vec<_> = all.iter().map(|window| window.num_rows).collect();
        let mut drawn = estimate::draw(&rows, max_rows);
        let in_range = |query: &StudyQuery| -> Vec<usize> {
            let touched = (0..all.len()).filter(|&at| touches(&query.query, all[at]));
            touched.collect()
        };
        // A short range of time may have no drawn window. It gets one, which counts only for it.
        for range in queries.iter().map(in_range).filter(|r| !r.is_empty()) {
            if !(drawn.iter()).any(|drawn| range.binary_search(&drawn.window).is_ok()) {
                let middle = range[range.len() / 2];
                drawn.push(Drawn::beside(middle, rows[middle]));
                drawn.sort_by_key(|drawn| drawn.window);
            }
        }
        let weights_for = |range: Vec<usize>| {
            let weight = |drawn: &Drawn| match range.binary_search(&drawn.window) {
                Ok(_) => drawn.weight.max(f64::EPSILON),
                Err(_) => 0.0,
            };
            let seen: f64 = drawn.iter().map(|drawn| weight(drawn) * drawn.rows).sum();
            let total: f64 = range.iter().map(|&at| rows[at] as f64).sum();
            let scale = if seen > 0.0 { total / seen } else { 0.0 };
            drawn.iter().map(|drawn| weight(drawn) * scale).collect()
        };
        Self {
            index,
            windows,
            query_weights: queries.iter().map(in_range).map(weights_for).collect(),
            earlier: earlier_windows(&drawn),
            drawn: drawn.iter().map(|d| (*d, all[d.window])).collect(),
            queries,
            done: HashMap::default(),
            job,
        }
    }

    /// The figures of the index under `schema`.
    pub fn sorted(&mut self, schema: &SortSchema) -> Result<Layout> {
        if !self.done.contains_key(schema) {
            (self.job).progress("measuring", "schemas", self.done.len() as u64, None);
            let layout = self.measure(&self.index.sorted_by(schema))?;
            self.done.insert(schema.clone(), layout);
        }
        Ok(Layout {
            schema: schema.clone(),
            ..self.done[schema].clone()
        })
    }

    /// The same with the encodings and pages of other writers, and still the index's codec.
    pub fn standard(&self, schema: &SortSchema) -> Result<Layout> {
        let (mut index, own) = (self.index.sorted_by(schema), &self.index.settings.options);
        let names = index.columns.columns.iter().map(|c| c.name().to_owned());
        let usual_level = (own.compression == Codec::Zstd).then_some(STANDARD_ZSTD_LEVEL);
        index.settings.options = WriteOptions {
            compression: own.compression,
            compression_level: own.compression_level.or(usual_level),
            encodings: names.map(|name| (name, Encoding::Dictionary)).collect(),
            page_rows: Some(STANDARD_PAGE_ROWS),
            ..WriteOptions::default()
        };
        self.measure(&index)
    }

    fn measure(&self, index: &Rehearsal) -> Result<Layout> {
        let job = self.job;
        let columns = Mutex::new(IndexMap::<String, (f64, BTreeSet<String>)>::new());
        let inspect = |stored: Stored| {
            let (splits, weight) = (stored.splits, self.drawn[stored.number].0.weight);
            let written = Written {
                secs: stored.secs,
                size_bytes: splits.iter().map(|split| split.metadata.size_bytes).sum(),
                num_splits: splits.len() as u64,
                uncompacted_bytes: stored.uncompacted.iter().sum(),
                uncompacted_splits: stored.uncompacted.len() as u64,
                reads: read(index, &splits, self.queries, job)?,
            };
            let mut columns = columns.lock();
            for column in splits.into_iter().flat_map(|split| split.metadata.columns) {
                let (bytes, encodings) = columns.entry(column.name).or_default();
                *bytes += column.size_bytes as f64 * weight;
                encodings.extend(column.encoding.split('+').map(str::to_owned));
            }
            Ok(written)
        };
        let windows: Vec<_> = self.drawn.iter().map(|(_, window)| *window).collect();
        let written = self.windows.write(&windows, index, job, inspect)?;

        let drawn: Vec<_> = self.drawn.iter().map(|(drawn, _)| *drawn).collect();
        let weights: Vec<_> = drawn.iter().map(|drawn| drawn.weight).collect();
        let total = |weights: &[f64], of: &dyn Fn(&Written) -> u64| {
            let each = weights
                .iter()
                .zip(&written)
                .map(|(w, one)| w * of(one) as f64);
            each.sum::<f64>().round() as u64
        };
        let cost = |(at, weights): (usize, &Vec<f64>)| QueryCost {
            rows: total(weights, &|one| one.reads[at].rows_returned),
            pages_read: total(weights, &|one| one.reads[at].pages_read),
            bytes_read: total(weights, &|one| one.reads[at].bytes_read),
        };
        let queries: Vec<_> = self.query_weights.iter().enumerate().map(cost).collect();
        let size_bytes = total(&weights, &|one| one.size_bytes);
        let sizes: Vec<_> = written.iter().map(|one| one.size_bytes as f64).collect();
        let secs = weights.iter().zip(&written).map(|(w, one)| w * one.secs);
        let column = |(name, (bytes, encodings)): (String, (f64, BTreeSet<String>))| ColumnSize {
            name,
            size_bytes: bytes.round() as u64,
            encoding: Vec::from_iter(encodings).join("+"),
        };
        let earlier = |count| total(&weights[..count], &|one| one.size_bytes);
        Ok(Layout {
            schema: index.settings.schema.clone(),
            size_bytes,
            margin_bytes: estimate::margin(&drawn, &sizes).map(|bytes| bytes as u64),
            num_splits: total(&weights, &|one| one.num_splits),
            uncompacted_bytes: total(&weights, &|one| one.uncompacted_bytes),
            uncompacted_splits: total(&weights, &|one| one.uncompacted_splits),
            halves: (self.earlier.map(earlier)).map(|bytes| [bytes, size_bytes - bytes]),
            write_secs: secs.sum(),
            columns: columns.into_inner().into_iter().map(column).collect(),
            bytes_read: mean_read(self.queries, queries.iter().map(|cost| cost.bytes_read)),
            queries,
            id: None,
            unsorted_labels: Vec::new(),
        })
    }
}

/// What each query reads of `splits`.
pub(super) fn read(
    index: &Rehearsal,
    splits: &[HeldSplit],
    queries: &[StudyQuery],
    job: &Job,
) -> Result<Vec<ReadStats>> {
    let read = |query: &StudyQuery| {
        let mut total = ReadStats::default();
        for split in splits {
            total += index.explain(split, &query.query, query.columns.as_deref(), job)?;
        }
        Ok(total)
    };
    job.parallel(|| queries.par_iter().with_max_len(1).map(read).collect())
}

/// The geometric mean of the `bytes` that the queries read, by their weights. A query that skips
/// every split counts as a small request would, or it would outweigh all others.
pub(super) fn mean_read(queries: &[StudyQuery], bytes: impl Iterator<Item = u64>) -> Option<u64> {
    const LEAST_BYTES: u64 = 1000;
    let weight: f64 = queries.iter().map(|query| query.weight).sum();
    let logarithms = (queries.iter().zip(bytes))
        .map(|(query, bytes)| query.weight / weight * (bytes.max(LEAST_BYTES) as f64).ln());
    (!queries.is_empty()).then(|| logarithms.sum::<f64>().exp().round() as u64)
}

/// The ends of a bound query's range of time, in nanoseconds since 1970.
pub(super) fn time_ends(query: &Query) -> (i128, i128) {
    let nanos = |time: Option<Time>, open| time.map_or(open, |t| t.nanos(TimeUnit::Nanosecond));
    (nanos(query.start, i128::MIN), nanos(query.end, i128::MAX))
}

fn touches(query: &Query, window: &Window) -> bool {
    let (start, end) = time_ends(query);
    !query.has_time_range() || (window.times).is_some_and(|(min, max)| min < end && max >= start)
}

/// How many of the first windows come closest to half of the rows.
fn earlier_windows(drawn: &[Drawn]) -> Option<usize> {
    let rows = || drawn.iter().map(|drawn| drawn.rows * drawn.weight);
    let total: f64 = rows().sum();
    let misses = rows().scan(0.0, |before, rows| {
        *before += rows;
        Some((*before / total - 0.5).abs())
    });
    let (count, miss) = (1..).zip(misses).min_by(|a, b| a.1.total_cmp(&b.1))?;
    (miss <= 0.5 - MIN_HALF_SHARE).then_some(count)
}
