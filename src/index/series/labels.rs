//! The label names and values that an index has.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashSet;
use parking_lot::RwLock;

use crate::index::Index;
use crate::index::catalog::columns::Columns;
use crate::model::{LabelName, LabelSets, is_label_map};
use crate::series::column::{Chunking, Column};
use crate::split::read::{Query, ReadOptions, Strings};
use crate::split::{ColumnSummary, SplitMetadata};
use crate::{Error, Job, Result, Table};

/// About what a text in a set takes beside its letters.
const ENTRY_BYTES: usize = 64;

impl Index {
    /// The rows of a split that pass, with those of its columns that are `wanted`, under the types
    /// that the index has now.
    pub(in crate::index) fn read_split(
        &self,
        split: &SplitMetadata,
        columns: &Columns,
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
        columns.widened(self.open_split(split, job)?.read(query, &options, job)?.0)
    }

    /// The names of the labels that matching rows have, in order.
    pub fn label_names(&self, query: &Query, job: &Job) -> Result<Vec<String>> {
        self.collect_labels(query, None, usize::MAX, job)
    }

    /// The values that matching rows have for a label, in order.
    pub fn label_values(&self, name: &str, query: &Query, job: &Job) -> Result<Vec<String>> {
        self.label_values_within(name, query, usize::MAX, job)
    }

    /// The same, but it fails with [`Error::Limit`] once they take more than `most_bytes`.
    pub fn label_values_within(
        &self,
        name: &str,
        query: &Query,
        most_bytes: usize,
        job: &Job,
    ) -> Result<Vec<String>> {
        self.collect_labels(query, Some(LabelName::new(name)), most_bytes, job)
    }

    /// The values of one label, or else the names of all.
    fn collect_labels(
        &self,
        query: &Query,
        label: Option<LabelName>,
        most_bytes: usize,
        job: &Job,
    ) -> Result<Vec<String>> {
        let rows = self.matching_rows(query, job)?;
        let columns = &rows.columns;
        let pinned = columns.pinned();
        // As in a selector, the metric's name stands in for a label `metric_name` that no row has.
        let label = label.map(
            |label| match pinned.keys().any(|name| label.is_held_by(name)) {
                false if label.has_stand_in() => LabelName::of_column(label.as_str()),
                _ => label,
            },
        );
        let found: RwLock<BTreeSet<Arc<str>>> = RwLock::default();
        // For the names of labels, a column is read only until it has shown its own once.
        let may_tell = |name: &str| match label {
            _ if !columns.holds_labels(name) => false,
            _ if pinned.get(name).is_some_and(|c| is_label_map(&c.field)) => true,
            Some(label) => label == LabelName::of_column(name),
            None => !found.read().contains(LabelName::of_column(name).as_str()),
        };
        let wanted = |split: &SplitMetadata, column: &ColumnSummary| {
            column.null_count != Some(split.num_rows) && may_tell(&column.name)
        };
        let held = AtomicUsize::new(0);
        let add = |table: &Table| {
            let texts = match label {
                Some(label) => values_in(table, label, job)?,
                None => names_in(table, job)?,
            };
            let mut found = found.write();
            let new = texts.into_iter().filter(|text| found.insert(text.clone()));
            let bytes: usize = new.map(|text| ENTRY_BYTES + text.len()).sum();
            if bytes + held.fetch_add(bytes, Relaxed) > most_bytes {
                return Err(Error::Limit(format!(
                    "the label's values take more than {most_bytes} bytes; select fewer series or \
                     a shorter time"
                )));
            }
            Ok(())
        };
        rows.for_pieces(wanted, add, job)?;
        Ok(found.into_inner().iter().map(ToString::to_string).collect())
    }
}

fn values_in(table: &Table, label: LabelName, job: &Job) -> Result<Vec<Arc<str>>> {
    let all: Vec<_> = (0..table.schema.fields().len()).collect();
    let labels = LabelSets::of(table, &all, job)?.sets.into_iter().flatten();
    let own = labels.filter(|(name, _)| **name == *label.as_str());
    Ok(own.map(|(_, value)| value).collect())
}

fn names_in(table: &Table, job: &Job) -> Result<Vec<Arc<str>>> {
    let (chunking, mut names) = (Chunking::of(table)?, HashSet::new());
    for (position, field) in table.schema.fields().iter().enumerate() {
        if is_label_map(field) {
            let labels = LabelSets::of(table, &[position], job)?
                .sets
                .into_iter()
                .flatten();
            names.extend(labels.map(|(name, _)| name));
            continue;
        }
        let column = Column::of(table, position, &chunking)?;
        let is_set = |value: &[u8]| !value.is_empty();
        let mut chunks = table.chunks(position).zip(&column.chunks);
        if chunks.any(|(array, cells)| {
            array.null_count() < array.len()
                && (0..array.len()).any(|row| cells.get(row).is_some_and(is_set))
        }) {
            names.insert(LabelName::of_column(field.name()).as_str().into());
        }
    }
    Ok(names.into_iter().collect())
}
