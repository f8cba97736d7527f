//! What a read skipped and what it cost.

use std::ops::AddAssign;

use serde::Serialize;

/// Counts for one read, or the sum over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReadStats {
    /// Files opened.
    pub splits: u64,
    /// Files ruled out by their split metadata.
    pub splits_skipped: u64,
    /// Row groups in the files that were not ruled out.
    pub row_groups: u64,
    /// Row groups ruled out by statistics or a bloom filter.
    pub row_groups_skipped: u64,
    /// Data pages of the columns needed, in the row groups that were not ruled out. A column chunk
    /// whose page index is absent, or is not needed, counts as one page.
    pub pages: u64,
    /// Data pages fetched.
    pub pages_read: u64,
    /// Rows in the files.
    pub rows: u64,
    /// Rows that the page index did not rule out.
    pub rows_examined: u64,
    /// Rows that passed.
    pub rows_returned: u64,
    /// The size of the files.
    pub size_bytes: u64,
    /// Bytes fetched: footers, page indexes, bloom filters, dictionaries and data pages.
    pub bytes_read: u64,
}

impl AddAssign for ReadStats {
    fn add_assign(&mut self, other: Self) {
        self.splits += other.splits;
        self.splits_skipped += other.splits_skipped;
        self.row_groups += other.row_groups;
        self.row_groups_skipped += other.row_groups_skipped;
        self.pages += other.pages;
        self.pages_read += other.pages_read;
        self.rows += other.rows;
        self.rows_examined += other.rows_examined;
        self.rows_returned += other.rows_returned;
        self.size_bytes += other.size_bytes;
        self.bytes_read += other.bytes_read;
    }
}
