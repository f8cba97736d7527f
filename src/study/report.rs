//! The figures of a study.

use serde::Serialize;

use crate::model::{SortSchema, names};
use crate::source::Summary;
use crate::split::WriteOptions;

/// A whole study.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The rows of the input.
    pub num_rows: u64,
    /// The earliest and the latest time.
    pub time_range: Option<[String; 2]>,
    /// The length of that range, less the pauses that are longer than a window.
    pub covered_secs: Option<f64>,
    /// What was understood of the columns, as an index stores them. It counts no rows.
    pub understood: Summary,
    /// The selectors that were assumed, if no queries were given.
    pub assumed_queries: Vec<String>,
    /// How many orders the search ranked; 0 without a search.
    pub orders_tried: usize,
    /// The studied index, if the input is one.
    pub present: Option<Present>,
    /// One for each window with each of the options.
    pub setups: Vec<Setup>,
    /// The setup whose best candidate costs least.
    pub best: usize,
}

/// An index as it is.
#[derive(Clone, Debug, Serialize)]
pub struct Present {
    pub schema: SortSchema,
    pub window_secs: Option<u64>,
    pub options: WriteOptions,
    pub size_bytes: u64,
    pub num_splits: usize,
    /// Whether some splits are still in the order of an earlier schema.
    pub has_other_schemas: bool,
}

/// The candidates under one window and one way of writing.
#[derive(Clone, Debug, Serialize)]
pub struct Setup {
    pub window_secs: Option<u64>,
    pub options: WriteOptions,
    /// The windows that have rows.
    pub num_windows: usize,
    /// Those that were written. If they are fewer, every figure is an estimate.
    pub measured_windows: usize,
    pub measured_rows: u64,
    /// The rows as they arrived, with the encodings that other writers use.
    pub standard: Layout,
    /// The rows as they arrived, written as the candidates are.
    pub baseline: Layout,
    pub candidates: Vec<Layout>,
    /// A position in `candidates`.
    pub best: usize,
    /// The candidate that the earlier windows chose, if there are later ones. It is `best` unless
    /// the later ones spoke against it.
    pub first_choice: Option<usize>,
    /// Whether the later windows bore that choice out.
    pub confirmed: Option<bool>,
}

/// One way to write the rows. Its figures are those after compaction.
#[derive(Clone, Debug, Serialize)]
pub struct Layout {
    pub schema: SortSchema,
    pub size_bytes: u64,
    /// For an estimate, half the width of its 95% interval.
    pub margin_bytes: Option<u64>,
    pub num_splits: u64,
    /// As the nodes wrote the rows.
    pub uncompacted_bytes: u64,
    pub uncompacted_splits: u64,
    /// The size of the earlier windows and of the later ones, if there are both.
    pub halves: Option<[u64; 2]>,
    /// The time to sort, encode and merge, in memory.
    pub write_secs: f64,
    pub columns: Vec<ColumnSize>,
    /// One per query.
    pub queries: Vec<QueryCost>,
    /// The geometric mean of the bytes that the queries read, by their weights.
    pub bytes_read: Option<u64>,
    /// If the schema sorts by `timeseries_id`.
    pub id: Option<IdEffect>,
    /// Queried columns that the schema could list after `&`.
    pub unsorted_labels: Vec<String>,
}

/// One column of a layout.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnSize {
    pub name: String,
    /// Its compressed pages.
    pub size_bytes: u64,
    /// The encodings of its data pages.
    pub encoding: String,
}

/// One query on a layout.
#[derive(Clone, Debug, Serialize)]
pub struct QueryCost {
    /// Rows that it returns.
    pub rows: u64,
    /// Data pages that it fetches.
    pub pages_read: u64,
    /// Bytes that it fetches, footers included.
    pub bytes_read: u64,
}

/// A schema with `timeseries_id`, against the same one without.
#[derive(Clone, Debug, Serialize)]
pub struct IdEffect {
    /// The bytes that the column adds.
    pub cost_bytes: i64,
    /// The bytes that the other columns lose; negative if they grow.
    pub saved_bytes: i64,
}

impl IdEffect {
    pub fn between(with: &Layout, without: &Layout) -> Self {
        let id_bytes = |layout: &Layout| {
            let id = (layout.columns.iter()).find(|column| column.name == names::TIMESERIES_ID);
            id.map_or(0, |column| column.size_bytes as i64)
        };
        // Where the table brings its own ids, the splits have the column either way.
        let cost_bytes = match id_bytes(without) {
            0 => id_bytes(with),
            _ => 0,
        };
        Self {
            cost_bytes,
            saved_bytes: without.size_bytes as i64 - (with.size_bytes as i64 - cost_bytes),
        }
    }
}
