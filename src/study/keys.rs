//! The few columns that a search may sort by, and which of them add nothing to others.
//!
//! Trying a column means writing all of them, so only a shortlist is tried. Making that list takes
//! a few passes over each column, which keeps a search linear in the number of tags.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::core::types;
use crate::model::{SchemaColumn, SortSchema, names};
use crate::series::Series;
use crate::series::bytes::mix;
use crate::{Job, Result, Table};

/// The most tags in an order.
pub(super) const MAX_KEYS: usize = 10;
/// The shortlist is filled up to this length with the columns that say most about a row.
const SHORTLIST: usize = 14;

struct Key {
    name: String,
    /// Its value's code in each series.
    codes: Vec<u32>,
    distinct: usize,
    /// The information in its values, in nats.
    entropy: f64,
}

/// The candidate sort columns of a table. A key is a position among them.
pub(super) struct Keys {
    keys: Vec<Key>,
    series: usize,
    groups: HashMap<BTreeSet<usize>, usize>,
}

impl Keys {
    /// `labels` has a row for each series or, if rows are events, for each of a sample of them.
    /// The `favoured` columns are always on the list, and come first.
    pub fn of(labels: &Table, favoured: &[String], are_series: bool, job: &Job) -> Result<Self> {
        let (fields, rows) = (labels.schema.fields(), labels.num_rows());
        let is_usable = |&at: &usize| {
            types::is_sortable(fields[at].data_type())
                && fields[at].name() != names::TIMESERIES_ID
                && SortSchema::new(&[SchemaColumn::new(fields[at].name())], &[]).is_ok()
        };
        let usable: Vec<_> = (0..fields.len()).filter(is_usable).collect();
        let key = |&at: &usize| {
            let values = Series::of(labels, &[at], job)?;
            let mut counts = vec![0.0; values.first_rows.len()];
            (values.of_row.iter()).for_each(|&code| counts[code as usize] += 1.0 / rows as f64);
            Ok(Key {
                name: fields[at].name().clone(),
                distinct: counts.len(),
                entropy: counts.iter().map(|share: &f64| -share * share.ln()).sum(),
                codes: values.of_row,
            })
        };
        let mut keys: Vec<Key> = job.parallel(|| usable.par_iter().map(key).collect())?;
        let rank = |key: &Key| favoured.iter().position(|name| *name == key.name);
        // Sorting events by a column that hardly repeats only scatters them.
        let repeats = |key: &Key| are_series || key.distinct <= (rows / 2).max(SHORTLIST);
        keys.retain(|key| key.distinct > 1 && (repeats(key) || rank(key).is_some()));
        keys.sort_by_cached_key(|key| {
            let information = Reverse((key.entropy * 1e6) as u64);
            (rank(key).unwrap_or(usize::MAX), information, key.name.len())
        });
        let mut seen = HashSet::default();
        keys.retain(|key| seen.insert(key.codes.clone()) || rank(key).is_some());

        let all: Vec<_> = (0..fields.len()).collect();
        let mut found = Self {
            series: Series::of(labels, &all, job)?.first_rows.len(),
            groups: HashMap::default(),
            keys,
        };
        let favoured = found.keys.iter().take_while(|key| rank(key).is_some());
        let mut listed: BTreeSet<_> = (0..favoured.count()).collect();
        if are_series {
            let name = found.find(names::METRIC_NAME).into_iter().collect();
            listed.extend(found.completed(name));
        }
        let room = SHORTLIST.saturating_sub(listed.len()).max(SHORTLIST / 3);
        let others = (0..found.keys.len()).filter(|key| !listed.contains(key));
        listed.extend(others.take(room).collect::<Vec<_>>());
        let mut is_listed = (0..).map(|key| listed.contains(&key));
        found.keys.retain(|_| is_listed.next() == Some(true));
        found.groups.clear();
        Ok(found)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn name(&self, key: usize) -> &str {
        &self.keys[key].name
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.keys.iter().position(|key| key.name == name)
    }

    /// All keys, those with few values first.
    pub fn coarse_to_fine(&self) -> Vec<usize> {
        let mut keys: Vec<_> = (0..self.len()).collect();
        keys.sort_by_key(|&key| self.keys[key].distinct);
        keys
    }

    /// How many groups of rows `keys` tell apart.
    fn groups(&mut self, keys: &[usize]) -> usize {
        let set: BTreeSet<_> = keys.iter().copied().collect();
        *self.groups.entry(set).or_insert_with(|| {
            let mut hashes = vec![0; self.keys.first().map_or(1, |key| key.codes.len())];
            for &key in keys {
                let codes = hashes.iter_mut().zip(&self.keys[key].codes);
                codes.for_each(|(hash, &code)| mix(hash, code.into()));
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
            if before < self.series && kept.len() < MAX_KEYS && !kept.contains(&key) {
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
        let mut left: Vec<_> = (0..self.len()).rev().collect();
        while keys.len() < MAX_KEYS && !self.are_complete(&keys) {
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
