//! The permutation that sorts a table.
//!
//! Telemetry has far fewer series than rows. So the series are found first, and sorted by their
//! keys' ranks; a counting sort then places the rows; and only the keys that vary within a series,
//! such as the time, are ever compared row by row.

mod duplicates;
mod place;
mod plan;
mod refine;
mod sorted;
mod source;
mod take;
#[cfg(test)]
mod tests;
mod timetable;
mod windows;
mod words;

use std::sync::Arc;

use rayon::prelude::*;

pub use duplicates::{Duplicates, check_samples};
pub use sorted::{Run, Sorted};
pub use source::SourceColumn;
pub use timetable::{BY_TIME, Timetable};

use crate::model::{SortSchema, SortSpec};
use crate::series::Coded;
use crate::series::column::Number;
use crate::{Job, Result, Table};
use place::Buckets;
use refine::Key;
use source::{Purpose, SortInput};

/// Fewer series than this are not worth a thread.
const MIN_STEP: usize = 16_384;

/// Sorts stably by `spec`. Nothing is gathered: the result is the order of the rows.
pub fn sort(table: &Table, spec: &SortSpec, job: &Job) -> Result<Sorted> {
    sort_for(Purpose::Rows, table, spec, job)
}

/// As [`sort`], and every string or integer key but the time has [`SourceColumn::per_series`].
pub fn sort_by_series_keys(table: &Table, spec: &SortSpec, job: &Job) -> Result<Sorted> {
    sort_for(Purpose::RowsBySeriesKeys, table, spec, job)
}

fn sort_for(purpose: Purpose, table: &Table, spec: &SortSpec, job: &Job) -> Result<Sorted> {
    job.parallel(|| {
        let source = SortInput::new(table, spec, purpose, job)?;
        let (order, runs) = order(&source, job)?;
        let runs = runs.unwrap_or_else(|| sorted::runs_of(&order, &source.series.of_row));
        Ok(Sorted::new(Arc::new(source), order, runs))
    })
}

/// The input's row numbers in sorted order.
pub fn sort_indices(table: &Table, spec: &SortSpec, job: &Job) -> Result<Vec<u32>> {
    job.parallel(|| Ok(order(&SortInput::new(table, spec, Purpose::Order, job)?, job)?.0))
}

/// The rows as they came, under a schema whose only column the table lacks.
pub fn arrival_order(table: &Table, job: &Job) -> Result<Sorted> {
    let mut name = String::from("unsorted");
    while table.schema.fields().find(&name).is_some() {
        name.push('_');
    }
    sort(
        table,
        &SortSchema::parse(&format!("{name}/V2"))?.into(),
        job,
    )
}

/// The positions of `keys` in ascending order. Call it inside [`Job::parallel`].
pub fn order_of(keys: &[u64], job: &Job) -> Result<Vec<u32>> {
    let mut order: Vec<u32> = (0..keys.len() as u32).collect();
    refine::sort(
        &mut order,
        &[Key::Ranks {
            ranks: keys,
            via: None,
        }],
        job,
    )?;
    Ok(order)
}

/// A step of the order.
enum Level<'a> {
    /// The ranks of one or more neighbouring keys, packed into an integer for each series.
    Series(Vec<u64>),
    /// A key that varies within a series, and whether it descends.
    Rows(&'a SourceColumn, bool),
}

fn levels<'a>(source: &'a SortInput, job: &Job) -> Result<Vec<Level<'a>>> {
    let mut levels = Vec::new();
    let mut free_bits = 0;
    for (key, slot) in source.spec.schema.sort_columns().iter().zip(source.slots()) {
        let Some(index) = slot else { continue };
        let column = &source.columns[index];
        match &column.per_series {
            None => {
                levels.push(Level::Rows(column, key.descending));
                free_bits = 0;
            }
            Some(coded) if index == source.table.schema.fields().len() => {
                let (id, flip) = (Number::Signed(8), if key.descending { u64::MAX } else { 0 });
                let rank = |&row: &u32| {
                    column
                        .flat()
                        .get(row)
                        .map_or(0, |value| id.key(id.bits(value)) ^ flip)
                };
                let rows = coded.rows.par_iter().with_min_len(MIN_STEP);
                levels.push(Level::Series(rows.map(rank).collect()));
                free_bits = 0;
            }
            Some(coded) => {
                let ranks = ranks(coded, column, key.descending, job)?;
                let null_rank = ranks.len() as u32;
                let bits = u32::BITS - null_rank.leading_zeros();
                if bits >= free_bits {
                    levels.push(Level::Series(vec![0; coded.codes.len()]));
                    free_bits = u64::BITS;
                }
                free_bits -= bits;
                if let Some(Level::Series(packed)) = levels.last_mut() {
                    packed
                        .par_iter_mut()
                        .zip(&coded.codes)
                        .with_min_len(MIN_STEP)
                        .for_each(|(word, &code)| {
                            *word = *word << bits
                                | u64::from(*ranks.get(code as usize).unwrap_or(&null_rank));
                        });
                }
            }
        }
    }
    Ok(levels)
}

/// Each code's place in the order of the values.
fn ranks(coded: &Coded, column: &SourceColumn, descending: bool, job: &Job) -> Result<Vec<u32>> {
    let mut sorted = coded.rows.clone();
    refine::sort(&mut sorted, &[Key::column(column.flat(), descending)], job)?;
    // Codes ascend with their rows.
    let mut ranked: Vec<(u32, u32)> = sorted.into_iter().zip(0..).collect();
    ranked.par_sort_unstable();
    Ok(ranked.into_iter().map(|(_, rank)| rank).collect())
}

/// The permutation, and its runs if they come for free.
fn order(source: &SortInput, job: &Job) -> Result<(Vec<u32>, Option<Vec<Run>>)> {
    let levels = levels(source, job)?;
    let leading: Vec<&[u64]> = (levels.iter())
        .map_while(|level| match level {
            Level::Series(ranks) => Some(&ranks[..]),
            Level::Rows(..) => None,
        })
        .collect();
    let mut series: Vec<u32> = (0..source.series.first_rows.len() as u32).collect();
    let ties = refine::sort(
        &mut series,
        &leading
            .iter()
            .map(|ranks| Key::Ranks { ranks, via: None })
            .collect::<Vec<_>>(),
        job,
    )?;

    // Series that tie on the leading keys share a bucket.
    let (mut firsts, mut bucket_of_series) = (Vec::new(), Vec::new());
    if !ties.is_empty() {
        let mut follows = vec![false; series.len()];
        (ties.iter()).for_each(|tie| follows[tie.followers()].fill(true));
        bucket_of_series.resize(series.len(), 0);
        for (&number, follows) in series.iter().zip(follows) {
            firsts.extend((!follows).then_some(number));
            bucket_of_series[number as usize] = firsts.len() as u32 - 1;
        }
    }
    let rest = levels[leading.len()..].iter().map(|level| match level {
        Level::Series(ranks) => Key::Ranks {
            ranks,
            via: Some(&source.series.of_row),
        },
        Level::Rows(column, descending) => Key::column(column.flat(), *descending),
    });
    let buckets = Buckets {
        series_of_row: &source.series.of_row,
        of_series: (!ties.is_empty()).then_some(&bucket_of_series),
        firsts: if ties.is_empty() { &series } else { &firsts },
    };
    let (order, ends) = buckets.sort(&rest.collect::<Vec<_>>(), job)?;
    let runs = ties.is_empty().then(|| {
        let runs = series.par_iter().zip(ends).with_min_len(MIN_STEP);
        runs.map(|(&series, end)| Run { series, end }).collect()
    });
    Ok((order, runs))
}
