//! The labels of rows, and the names and values that an index has.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use hashbrown::HashSet;
use rayon::prelude::*;

use super::keys::{Entries, is_attribute_map};
use super::{Columns, Index, Labels};
use crate::schema::{names, types};
use crate::series::{self, label_of_column};
use crate::split::SplitMetadata;
use crate::split::read::{Query, ReadOptions, Strings};
use crate::{Job, Result, Table};

/// A table's distinct label sets.
pub(super) struct LabelSets {
    /// Each row's set. Two sets may be equal, as a null and an empty value mean the same.
    pub of_row: Vec<u32>,
    pub sets: Vec<Labels>,
}

impl LabelSets {
    /// The labels that these columns hold. A label's own column wins over a map.
    pub fn of(table: &Table, columns: &[usize], job: &Job) -> Result<Self> {
        let series = series::Series::of(table, columns, job)?;
        let mut firsts: Vec<(u32, usize)> = series.first_rows.iter().copied().zip(0..).collect();
        firsts.sort_unstable();
        let mut columns = columns.to_vec();
        columns.sort_by_key(|at| types::is_string_map(table.schema.field(*at).data_type()));
        let mut sets = vec![Labels::with_capacity(columns.len()); firsts.len()];
        let mut texts: HashSet<Arc<str>> = HashSet::new();
        let mut shared = |text: &str| texts.get_or_insert_with(text, |text| text.into()).clone();
        let (mut rest, mut start) = (firsts.as_slice(), 0);
        for batch in &table.batches {
            let end = start + batch.num_rows() as u32;
            let (within, later) = rest.split_at(rest.partition_point(|(row, _)| *row < end));
            let rows: UInt32Array = within.iter().map(|(row, _)| row - start).collect();
            (rest, start) = (later, end);
            for at in columns.iter().filter(|_| !within.is_empty()) {
                let values = take(batch.column(*at), &rows, None)?;
                if values.as_map_opt().is_some() {
                    let entries = Entries::new(values)?;
                    for (row, (_, set)) in within.iter().enumerate() {
                        let entries = entries.of(row).filter(|(_, value)| !value.is_empty());
                        sets[*set].extend(entries.map(|(key, value)| (shared(key), shared(value))));
                    }
                } else {
                    let name = shared(label_of_column(table.schema.field(*at).name()));
                    for (value, (_, set)) in as_text(&values)?.as_string::<i64>().iter().zip(within)
                    {
                        sets[*set].extend(
                            value
                                .filter(|v| !v.is_empty())
                                .map(|v| (name.clone(), shared(v))),
                        );
                    }
                }
            }
        }
        for set in &mut sets {
            set.sort_by(|a, b| a.0.cmp(&b.0));
            set.dedup_by(|a, b| a.0 == b.0);
        }
        Ok(Self {
            of_row: series.of_row,
            sets,
        })
    }
}

fn as_text(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(array, &DataType::LargeUtf8)?)
}

impl Columns {
    /// Whether a column holds labels.
    pub(super) fn holds_labels(&self, name: &str) -> bool {
        name == names::METRIC_NAME || self.get(name).is_some_and(|column| column.tag)
    }
}

impl Index {
    /// The rows of a split that pass, with those of its columns that are `wanted`.
    pub(super) fn read_split(
        &self,
        split: &SplitMetadata,
        query: &Query,
        wanted: impl Fn(&str) -> bool,
        job: &Job,
    ) -> Result<Table> {
        let names = split.columns.iter().map(|column| &column.name);
        let options = ReadOptions {
            columns: Some(names.filter(|name| wanted(name)).cloned().collect()),
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        Ok(self.open_split(split, job)?.read(query, &options, job)?.0)
    }

    /// The names of the labels that matching rows have, in order.
    pub fn label_names(&self, query: &Query, job: &Job) -> Result<Vec<String>> {
        self.collect_labels(query, None, job)
    }

    /// The values that matching rows have for a label, in order.
    pub fn label_values(&self, name: &str, query: &Query, job: &Job) -> Result<Vec<String>> {
        let name = if name == names::METRIC_NAME {
            "__name__"
        } else {
            name
        };
        self.collect_labels(query, Some(name), job)
    }

    /// The values of one label, or else the names of all.
    fn collect_labels(&self, query: &Query, label: Option<&str>, job: &Job) -> Result<Vec<String>> {
        let snapshot = self.snapshot(query, job)?;
        let columns = &snapshot.state.columns;
        let mut found: BTreeSet<Arc<str>> = BTreeSet::new();
        for splits in snapshot.splits.chunks(crate::job::threads()) {
            // A column is read until it has shown its name once.
            let wanted = |name: &str| {
                columns.holds_labels(name)
                    && (columns
                        .get(name)
                        .is_some_and(|column| is_attribute_map(&column.field))
                        || match label {
                            Some(label) => label == label_of_column(name),
                            None => !found.contains(label_of_column(name)),
                        })
            };
            let of_split = |split: &Arc<SplitMetadata>| {
                let mut texts = HashSet::new();
                for column in split.columns.iter().filter(|column| wanted(&column.name)) {
                    let table = self.read_split(split, query, |name| name == column.name, job)?;
                    for (name, value) in
                        LabelSets::of(&table, &[0], job)?.sets.into_iter().flatten()
                    {
                        match label {
                            None => texts.insert(name),
                            Some(label) => label == &*name && texts.insert(value),
                        };
                    }
                }
                Ok(texts)
            };
            if splits
                .iter()
                .flat_map(|split| &split.columns)
                .any(|column| wanted(&column.name))
            {
                let texts: Vec<_> = job.parallel(|| splits.par_iter().map(of_split).collect())?;
                found.extend(texts.into_iter().flatten());
            }
        }
        Ok(found.iter().map(ToString::to_string).collect())
    }
}
