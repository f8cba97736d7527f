//! The figures of a study.

use serde::Serialize;

use crate::model::{SortSchema, names};

/// A whole study.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The rows of the input.
    pub num_rows: u64,
    /// The rows that were written. If they are fewer, every figure is an estimate.
    pub measured_rows: u64,
    /// How those rows were picked, if they are fewer.
    pub sampled_by: Option<&'static str>,
    /// How many orders the search ranked; 0 without a search.
    pub orders_tried: usize,
    /// The rows as they arrived, with the encodings that other writers use.
    pub standard: Candidate,
    /// The rows as they arrived, written as the candidates are.
    pub baseline: Candidate,
    /// The sorted files.
    pub candidates: Vec<Candidate>,
    /// The candidate of least [`Candidate::cost`].
    pub best: usize,
}

/// One way to write the rows.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// None for rows as they arrived.
    pub schema: Option<SortSchema>,
    /// The size of the file.
    pub size_bytes: u64,
    /// The time to sort and encode, in memory.
    pub write_secs: f64,
    /// In file order.
    pub columns: Vec<ColumnSize>,
    /// One per query.
    pub queries: Vec<QueryCost>,
    /// If the schema sorts by `timeseries_id`.
    pub id: Option<IdEffect>,
    /// Queried columns that the schema could list after `&`.
    pub unsorted_labels: Vec<String>,
}

impl Candidate {
    /// What a study minimises: the size, times the geometric mean of the bytes that queries read.
    /// It is given as a logarithm.
    pub fn cost(&self) -> f64 {
        let logarithm = |bytes: u64| (bytes.max(1) as f64).ln();
        let reads = self.queries.iter().map(|query| logarithm(query.bytes_read));
        logarithm(self.size_bytes) + reads.sum::<f64>() / self.queries.len().max(1) as f64
    }

    fn id_bytes(&self) -> u64 {
        let id = self.columns.iter().find(|c| c.name == names::TIMESERIES_ID);
        id.map_or(0, |column| column.size_bytes)
    }
}

/// One column of a candidate.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnSize {
    /// Its name.
    pub name: String,
    /// Its compressed pages.
    pub size_bytes: u64,
    /// The encodings of its data pages.
    pub encoding: String,
}

/// One query on a candidate.
#[derive(Clone, Debug, Serialize)]
pub struct QueryCost {
    /// Rows that it returns.
    pub rows: u64,
    /// Data pages that it fetches.
    pub pages_read: u64,
    /// Bytes that it fetches, the footer included.
    pub bytes_read: u64,
}

/// A schema with `timeseries_id`, against the same one without.
#[derive(Clone, Debug, Serialize)]
pub struct IdEffect {
    /// The bytes that the column adds.
    pub cost_bytes: i64,
    /// The bytes that the rest of the file loses; negative if it grows.
    pub saved_bytes: i64,
}

impl IdEffect {
    pub(super) fn between(with: &Candidate, without: &Candidate) -> Self {
        // Where the table brings its own ids, the file has the column either way.
        let cost_bytes = match without.id_bytes() {
            0 => with.id_bytes() as i64,
            _ => 0,
        };
        Self {
            cost_bytes,
            saved_bytes: without.size_bytes as i64 - (with.size_bytes as i64 - cost_bytes),
        }
    }
}
