//! What became of the rows that were received.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::serve::metrics::Exposition;

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Once its request is answered, an admitted row is one of stored, refused and repeated.
#[derive(Default)]
pub(super) struct RowCounts {
    pub admitted: Counter,
    pub stored: Counter,
    pub refused: Counter,
    pub repeated: Counter,
    pub commits: Counter,
    pub requests_stored: Counter,
    pub upkeep_failures: Counter,
}

impl RowCounts {
    pub fn write(&self, out: &mut Exposition) {
        for (name, counter, help) in [
            (
                "rows_admitted",
                &self.admitted,
                "Rows of the requests that could be read.",
            ),
            ("rows_stored", &self.stored, "Rows that were committed."),
            (
                "rows_refused",
                &self.refused,
                "Rows that were not valid, or whose commit failed.",
            ),
            (
                "rows_repeated",
                &self.repeated,
                "Rows that were dropped as repeats.",
            ),
            ("commits", &self.commits, "Commits of received rows."),
            (
                "upkeep_failures",
                &self.upkeep_failures,
                "Rounds of compaction or gc that failed.",
            ),
        ] {
            let name = format!("sortsplit_{name}_total");
            out.family(&name, "counter", help);
            out.sample(&name, &[], counter.get() as f64);
        }
    }
}
