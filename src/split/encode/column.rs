//! What every step of encoding knows of the column at hand.

use arrow::datatypes::FieldRef;
use parquet::schema::types::ColumnDescPtr;

use crate::Job;
use crate::sort::{Sorted, SourceColumn};
use crate::split::options::{Encoding, WriteOptions};

/// One column of one row group, to be encoded.
pub struct ColumnEncoder<'a> {
    pub rows: &'a Sorted,
    pub column: &'a SourceColumn,
    /// The column's position among those of `rows`; none for one that the layout adds.
    pub position: Option<usize>,
    /// How the file declares it.
    pub field: &'a FieldRef,
    pub leaves: &'a [ColumnDescPtr],
    /// Whether it is a sort column that queries name, as they do not name a series' id.
    pub is_key: bool,
    /// The rows at which a value of the first sort column ends, if it is constant in a series.
    pub key_ends: &'a [usize],
    /// The usual rows of a page.
    pub page_rows: usize,
    pub options: &'a WriteOptions,
    pub job: &'a Job,
}

impl ColumnEncoder<'_> {
    /// The encoding that the options name for this column.
    pub(super) fn fixed(&self) -> Option<Encoding> {
        self.options.encodings.get(self.field.name()).copied()
    }

    pub(super) fn has_bloom_filter(&self) -> bool {
        self.options.bloom_filters.contains(self.field.name())
    }
}
