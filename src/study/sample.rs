//! The few rows that a search ranks orders on. No reported figure comes from them.
//!
//! They are whole windows, from among the earlier ones. A window that is too large is thinned in a
//! way that keeps the runs which sorting makes: to a stretch of time, and to all the metrics of
//! some of its hosts or pods.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Schema;

use super::keys::Keys;
use super::measure::{Bench, time_ends};
use super::request::{StudyQuery, queried_columns};
use super::windows::{pick, project, time_range};
use crate::core::time::Time;
use crate::index::Rehearsal;
use crate::model::{LabelSets, is_sketch, names, time};
use crate::series::Series;
use crate::split::page_rows;
use crate::{Result, Table};

/// A sample is this much work, within these rows.
const SAMPLE_WORK: usize = 3 << 20;
const SAMPLE_ROWS: (usize, usize) = (24_576, 131_072);
const MAX_WINDOWS: usize = 3;
/// Time is cut only as far as it leaves a series this many points.
const MIN_POINTS: f64 = 100.0;
/// What writing a column of a split costs, however few its rows, in bytes of work.
const CHUNK_WORK: usize = 4000;
/// About the writer's row groups, and how far a sample's pages and row groups may shrink.
const USUAL_GROUP_ROWS: usize = 1_000_000;
const MIN_PAGE_ROWS: usize = 2048;
const MIN_GROUP_ROWS: usize = 65_536;

/// Some windows, each of which becomes one split.
pub(super) struct Sample {
    pub tables: Vec<Table>,
    /// The index, with pages that are as large a part of a thinned window as of a whole one.
    pub index: Rehearsal,
    /// The queries that count, with their ranges of time moved into the sample.
    pub queries: Vec<StudyQuery>,
    pub keys: Keys,
    /// Whether the rows are points of series, rather than events.
    pub has_series: bool,
    /// The work of writing the sample, and that of writing all measured windows.
    pub work: (usize, usize),
}

impl Sample {
    /// `favoured` are the columns that a search should try in any case.
    pub fn of(bench: &Bench, queries: &[StudyQuery], favoured: &[String]) -> Result<Self> {
        let (index, job) = (&bench.index, bench.job);
        let earlier = &bench.drawn[..bench.earlier.unwrap_or(bench.drawn.len())];
        let earlier_rows: u64 = earlier.iter().map(|(_, window)| window.num_rows).sum();
        // The window that holds the row at this share of the earlier rows.
        let window_at = |share: f64| {
            let mut before = 0;
            let ends_later = earlier.iter().position(|(_, window)| {
                before += window.num_rows;
                before as f64 > share * earlier_rows as f64
            });
            ends_later.unwrap_or(0)
        };
        let load = |at: usize| -> Result<Table> {
            let first_run = bench.windows.runs(&[earlier[at].1], index, job).next();
            Ok(first_run.expect("a window has rows")?.0.table)
        };
        let typical = load(window_at(0.5))?;
        let has = |name| typical.schema.fields().find(name).is_some();
        let has_series = has(names::VALUE) || has(names::METRIC_NAME) || is_sketch(&typical.schema);
        let row_work = work_per_row(index, &typical, has_series);
        let rows = (SAMPLE_WORK / row_work).clamp(SAMPLE_ROWS.0, SAMPLE_ROWS.1);
        let count = (rows / typical.num_rows()).clamp(1, MAX_WINDOWS);
        let mut chosen: Vec<_> = (0..count)
            .map(|number| window_at((number as f64 + 0.5) / count as f64))
            .collect();
        chosen.dedup();

        let (mut tables, mut labels) = (Vec::new(), Vec::new());
        for &at in &chosen {
            let whole = if count == 1 {
                typical.clone()
            } else {
                load(at)?
            };
            let (thinned, series) = thin(bench, &whole, rows / count, has_series, queries)?;
            labels.extend(series.batches);
            tables.push(thinned);
        }
        let labels = index.unite(labels)?.into_iter().next();
        let labels = labels.unwrap_or_else(|| Table::new(Schema::empty().into(), Vec::new()));

        let whole_rows = chosen.iter().map(|&at| earlier[at].1.num_rows as usize);
        let (whole_rows, kept): (usize, usize) =
            (whole_rows.sum(), tables.iter().map(Table::num_rows).sum());
        let mut scaled = index.clone();
        if kept < whole_rows {
            let (own, options) = (&index.settings.options, &mut scaled.settings.options);
            let shrunk = |rows: usize, least| Some((rows * kept / whole_rows).max(rows.min(least)));
            options.page_rows = shrunk(page_rows(whole_rows / chosen.len(), own), MIN_PAGE_ROWS);
            let group_rows = own.row_group_rows.unwrap_or(USUAL_GROUP_ROWS);
            options.row_group_rows = shrunk(group_rows, MIN_GROUP_ROWS);
        }
        let split_work = CHUNK_WORK * typical.schema.fields().len();
        let measured_rows: f64 = bench.drawn.iter().map(|(drawn, _)| drawn.rows).sum();
        let moved = |query| moved(query, bench, &tables[0], earlier[chosen[0]].1.times);
        Ok(Self {
            queries: queries.iter().map(moved).collect::<Result<_>>()?,
            keys: Keys::of(&labels, favoured, has_series, job)?,
            work: (
                kept * row_work + tables.len() * split_work,
                measured_rows as usize * row_work + bench.drawn.len() * split_work,
            ),
            index: scaled,
            tables,
            has_series,
        })
    }
}

/// The positions of the name, the type and the tags.
pub(super) fn label_columns(index: &Rehearsal, table: &Schema) -> Vec<usize> {
    let tags = index.columns.columns.iter().filter(|column| column.tag);
    let names: foldhash::HashSet<_> = (tags.map(|column| column.name()))
        .chain([names::METRIC_NAME, names::METRIC_TYPE])
        .collect();
    let is_label = |&at: &usize| names.contains(table.field(at).name().as_str());
    (0..table.fields().len()).filter(is_label).collect()
}

/// Roughly the bytes that writing a row moves. The tags of series are written as runs.
fn work_per_row(index: &Rehearsal, table: &Table, has_series: bool) -> usize {
    let (labels, batch) = (label_columns(index, &table.schema), &table.batches[0]);
    let own = |array: &dyn Array| array.to_data().get_slice_memory_size().unwrap_or(0);
    let bytes = |(at, column): (usize, &ArrayRef)| match column.as_any_dictionary_opt() {
        _ if has_series && labels.binary_search(&at).is_ok() => 0,
        Some(codes) => own(codes.values()) / codes.values().len().max(1),
        None => own(column) / column.len(),
    };
    batch.columns().iter().enumerate().map(bytes).sum::<usize>() + batch.num_columns()
}

/// About `rows` rows of a window, and the labels of all its series.
fn thin(
    bench: &Bench,
    table: &Table,
    rows: usize,
    has_series: bool,
    queries: &[StudyQuery],
) -> Result<(Table, Table)> {
    let (index, job, total) = (&bench.index, bench.job, table.num_rows());
    let share = match total > rows * 3 / 2 {
        true => rows as f64 / total as f64,
        false => 1.0,
    };
    let queried = queried_columns(queries, &table.schema);
    let queried = Vec::from_iter(queried.iter().flat_map(|name| table.schema.index_of(name)));
    let mut labels = [label_columns(index, &table.schema), queried.clone()].concat();
    labels.sort_unstable();
    labels.dedup();
    if !has_series || labels.is_empty() {
        let thinned = pick(table, &stretch(index, table, share)?, job)?;
        let labels = project(&thinned, &labels)?;
        return Ok((thinned, labels));
    }
    let series = Series::of(table, &labels, job)?;
    let mut firsts = series.first_rows.clone();
    firsts.sort_unstable();
    let labelled = pick(&project(table, &labels)?, &firsts, job)?;
    if share == 1.0 {
        return Ok((table.clone(), labelled));
    }
    // A target is the series that differ only in their metric.
    let of_metric = [names::METRIC_NAME, names::METRIC_TYPE, names::METRIC_UNIT];
    let is_tag = |&at: &usize| !of_metric.contains(&labelled.schema.field(at).name().as_str());
    let tags: Vec<_> = (0..labels.len()).filter(is_tag).collect();
    let targets = Series::of(&labelled, &tags, job)?;
    let long_enough = MIN_POINTS * firsts.len() as f64 / total as f64;
    let some_targets = (8.0 / targets.first_rows.len() as f64).min(1.0);
    let target_share = (share / long_enough.clamp(share, 1.0)).max(some_targets);
    // Steps of the golden ratio spread evenly, and fall into no period of the targets' order.
    let is_drawn = |target: usize| (target as f64 * 0.618_033_988_75).fract() < target_share;
    let mut is_kept: Vec<_> = (0..targets.first_rows.len()).map(is_drawn).collect();
    let queried = Vec::from_iter(queried.iter().flat_map(|at| labels.binary_search(at)));
    let sets = LabelSets::of(&labelled, &queried, job)?;
    for query in queries {
        let matches = |set: &u32| {
            let labels = &sets.sets[*set as usize];
            let value = |name: &str| Some(&*labels.iter().find(|pair| *pair.0 == *name)?.1);
            query.query.selector.matches(value)
        };
        if let Some(first) = sets.of_row.iter().position(matches) {
            is_kept[targets.of_row[first] as usize] = true;
        }
    }
    let mut keeps_series = vec![false; firsts.len()];
    for (first, target) in firsts.iter().zip(&targets.of_row) {
        keeps_series[series.of_row[*first as usize] as usize] = is_kept[*target as usize];
    }
    let kept = (0..).zip(&series.of_row);
    let kept = kept.filter_map(|(row, series)| keeps_series[*series as usize].then_some(row));
    let kept: Vec<u32> = kept.collect();
    let share = rows as f64 / kept.len() as f64;
    let few = pick(table, &kept, job)?;
    Ok((pick(&few, &stretch(index, &few, share)?, job)?, labelled))
}

/// The numbers of about `share` of the rows, from the middle of the table's time.
fn stretch(index: &Rehearsal, table: &Table, share: f64) -> Result<Vec<u32>> {
    let mut rows: Vec<u32> = (0..table.num_rows() as u32).collect();
    if share >= 1.0 {
        return Ok(rows);
    }
    let mut times = Vec::new();
    if let Some(at) = time_position(index, table) {
        for chunk in table.chunks(at) {
            times.extend(time::ticks(chunk)?.iter().map(|tick| tick.unwrap_or(0)));
        }
    }
    let count = ((rows.len() as f64 * share) as usize).max(1);
    let (start, key) = ((rows.len() - count) / 2, |&row: &u32| {
        (times.get(row as usize), row)
    });
    rows.select_nth_unstable_by_key(start, key);
    rows[start..].select_nth_unstable_by_key(count - 1, key);
    let mut kept = rows[start..start + count].to_vec();
    kept.sort_unstable();
    Ok(kept)
}

fn time_position(index: &Rehearsal, table: &Table) -> Option<usize> {
    table
        .schema
        .index_of(&index.columns.time.as_ref()?.name)
        .ok()
}

/// `query` with a range that takes as much of the sample's time as it would of a whole window.
fn moved(
    query: &StudyQuery,
    bench: &Bench,
    sample: &Table,
    window: Option<(i128, i128)>,
) -> Result<StudyQuery> {
    let mut moved = query.clone();
    (moved.query.start, moved.query.end) = (None, None);
    let (index, (start, end)) = (&bench.index, time_ends(&query.query));
    if let (Some(all), Some(window)) = (bench.windows.times(), window)
        && let (Some(time), Some(at)) = (&index.columns.time, time_position(index, sample))
        && let Some((first, last)) = time_range(sample, at)?
    {
        let length = end.min(all.1).saturating_sub(start.max(all.0));
        let share = length as f64 / (window.1 - window.0).max(1) as f64;
        if query.query.has_time_range() && share < 1.0 {
            let (first, last) = (time.unit.to_nanos(first), time.unit.to_nanos(last));
            let length = ((last - first) as f64 * share.max(0.0)) as i128;
            moved.query.start = Some(Time::Nanos(last - length));
        }
    }
    Ok(moved)
}
