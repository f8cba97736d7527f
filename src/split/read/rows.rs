//! A choice among the rows of a row group.

use std::ops::Range;
use std::sync::Arc;

use parquet::arrow::arrow_reader::{RowSelection, RowSelector};

use crate::Error;

pub(super) fn wrong_row_count() -> Error {
    Error::Data("its pages and its footer disagree on the number of rows".into())
}

/// How many rows lie before some place, and how many of those are chosen.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub rows: usize,
    pub chosen: usize,
}

impl Tally {
    /// After so many more `rows`.
    pub fn after(self, rows: usize, skip: bool) -> Self {
        Self {
            rows: self.rows + rows,
            chosen: self.chosen + if skip { 0 } else { rows },
        }
    }
}

/// Stretches to skip and to read, in turn. Cloning is cheap.
#[derive(Clone, Default)]
pub(super) struct RowRanges {
    selectors: Arc<[RowSelector]>,
    /// Before each selector, and after the last.
    tallies: Arc<[Tally]>,
    /// The stretches to read.
    ranges: Arc<[Range<usize>]>,
    count: usize,
    is_all: bool,
}

impl RowRanges {
    pub fn all(rows: usize) -> Self {
        Self::new(vec![RowSelector::select(rows)].into(), rows)
    }

    /// `selection` among so many `rows`.
    pub fn new(selection: RowSelection, rows: usize) -> Self {
        let (count, mut end) = (selection.row_count(), 0);
        let ranges = selection.iter().filter_map(|selector| {
            end += selector.row_count;
            (!selector.skip).then_some(end - selector.row_count..end)
        });
        let tallies = selection.iter().scan(Tally::default(), |tally, selector| {
            *tally = tally.after(selector.row_count, selector.skip);
            Some(*tally)
        });
        Self {
            tallies: std::iter::once(Tally::default()).chain(tallies).collect(),
            ranges: ranges.collect(),
            selectors: Vec::from(selection).into(),
            count,
            is_all: count == rows,
        }
    }

    /// How many are chosen.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn is_all(&self) -> bool {
        self.is_all
    }

    pub fn has_any(&self, among: Range<usize>) -> bool {
        let first = self
            .ranges
            .partition_point(|range| range.end <= among.start);
        self.ranges
            .get(first)
            .is_some_and(|range| range.start < among.end)
    }

    /// The stretches to read.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    pub fn selectors(&self) -> &[RowSelector] {
        &self.selectors
    }

    /// The tally before each selector, and after the last.
    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    /// As the `parquet` crate takes it; `None` is every row.
    pub fn selection(&self) -> Option<RowSelection> {
        (!self.is_all).then(|| self.selectors.to_vec().into())
    }
}
