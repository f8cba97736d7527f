//! The columns that a search may sort by, and which of them add nothing to others.

use std::collections::BTreeSet;

use arrow::datatypes::Schema;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Study;
use crate::core::types;
use crate::model::{Roles, SchemaColumn, SortSchema, names, time};
use crate::series::Series;
use crate::{Job, Result, Table};

/// The candidate sort columns of a table. A key is a position in `names`.
pub(super) struct Keys {
    /// By rising number of distinct values.
    pub names: Vec<String>,
    /// Per key, its value's code in each series.
    codes: Vec<Vec<u32>>,
    series: usize,
    groups: HashMap<BTreeSet<usize>, usize>,
}

impl Keys {
    pub fn of(study: &Study, table: &Table, job: &Job) -> Result<Self> {
        let schema = &table.schema;
        let time_column = time::find_column(schema, study.time_column.as_deref())?;
        let mut identity: BTreeSet<_> = [names::METRIC_NAME, names::METRIC_TYPE]
            .into_iter()
            .filter_map(|name| schema.index_of(name).ok())
            .collect();
        identity.extend(Roles::of(schema, time_column, study.tags.as_deref())?.tags());
        identity.extend(study.queried_columns(schema));
        let identity: Vec<_> = identity.into_iter().collect();

        let firsts = Series::of(table, &identity, job)?.first_rows;
        let series = one_row_each(table, &identity, firsts)?;
        let usable: Vec<_> = (0..identity.len())
            .filter(|&at| is_usable(&series.schema, at))
            .collect();
        let mut columns: Vec<_> = job.parallel(|| {
            let coded = |&at: &usize| Ok((at, Series::of(&series, &[at], job)?));
            usable.par_iter().map(coded).collect::<Result<_>>()
        })?;
        columns.retain(|(_, values)| values.first_rows.len() > 1);
        columns.sort_by_key(|(_, values)| values.first_rows.len());
        Ok(Self {
            names: (columns.iter())
                .map(|(at, _)| series.schema.field(*at).name().clone())
                .collect(),
            codes: columns
                .into_iter()
                .map(|(_, values)| values.of_row)
                .collect(),
            series: series.num_rows(),
            groups: HashMap::default(),
        })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// How many groups of rows `keys` tell apart.
    pub fn groups(&mut self, keys: &[usize]) -> usize {
        let set: BTreeSet<_> = keys.iter().copied().collect();
        *self.groups.entry(set).or_insert_with(|| {
            let mut hashes = vec![0; self.series];
            for &key in keys {
                for (hash, code) in hashes.iter_mut().zip(&self.codes[key]) {
                    *hash = xxh3_64_with_seed(&code.to_le_bytes(), *hash);
                }
            }
            hashes.into_iter().collect::<HashSet<_>>().len()
        })
    }

    /// Whether `keys` tell every series apart.
    pub fn are_complete(&mut self, keys: &[usize]) -> bool {
        self.groups(keys) >= self.series
    }

    /// `keys` less those that split no group of the ones before, and so cannot move a row.
    pub fn effective(&mut self, keys: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut kept = Vec::new();
        for key in keys {
            let before = self.groups(&kept);
            if before < self.series && !kept.contains(&key) {
                kept.push(key);
                if self.groups(&kept) == before {
                    kept.pop();
                }
            }
        }
        kept
    }

    /// `keys`, then as few more as it takes to tell series apart.
    pub fn completed(&mut self, mut keys: Vec<usize>) -> Vec<usize> {
        let mut left: Vec<_> = (0..self.names.len()).collect();
        while !self.are_complete(&keys) {
            let before = self.groups(&keys);
            let mut groups_with = |key: usize| self.groups(&[&keys[..], &[key]].concat());
            left.retain(|&key| groups_with(key) > before);
            let Some(&most) = left.iter().max_by_key(|&&key| groups_with(key)) else {
                break;
            };
            keys.push(most);
        }
        keys
    }
}

/// Whether a schema can name the column and sort by it.
fn is_usable(table: &Schema, column: usize) -> bool {
    let field = table.field(column);
    types::is_sortable(field.data_type())
        && field.name() != names::TIMESERIES_ID
        && SortSchema::new(&[SchemaColumn::new(field.name())], &[]).is_ok()
}

/// The `columns` of the given rows.
fn one_row_each(table: &Table, columns: &[usize], mut rows: Vec<u32>) -> Result<Table> {
    rows.sort_unstable();
    let (mut rows, mut start) = (&rows[..], 0);
    let mut picked = Table::new(table.schema.project(columns)?.into(), Vec::new());
    for batch in &table.batches {
        let end = start + batch.num_rows() as u32;
        let (own, rest) = rows.split_at(rows.partition_point(|&row| row < end));
        if !own.is_empty() && !columns.is_empty() {
            let own: arrow::array::UInt32Array = own.iter().map(|row| row - start).collect();
            let taken = arrow::compute::take_record_batch(&batch.project(columns)?, &own)?;
            picked.batches.push(taken);
        }
        (rows, start) = (rest, end);
    }
    Ok(picked)
}
