//! What became of one split, and whether the server's list bears that out.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::metastore::{Listing, SplitState};
use super::server::QuickwitIndex;
use super::staging::now;
use crate::storage::Retrier;
use crate::{Job, Result};

/// Quickwit deletes a split that stays staged for a day. This is safely less.
const STAGED_LIFE_SECS: u64 = 12 * 3600;

/// One split that was made for Quickwit. This is a stored record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Its id there.
    pub split_id: String,
    pub(super) window_start: u64,
    /// The second after its last sample.
    pub(super) end_secs: u64,
    pub(super) rows: u64,
}

/// Where the rows of one of our splits went. Those that it does not count had no value. This is a
/// stored record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub(super) index_uid: String,
    pub(super) staged_at_secs: u64,
    /// The splits that were staged, at most one for each of Quickwit's windows.
    pub parts: Vec<Part>,
    /// Rows that Quickwit had in other splits.
    pub rows_held: u64,
    /// Rows that its retention would delete.
    pub rows_expired: u64,
}

impl Receipt {
    /// The rows of its parts.
    pub fn rows_sent(&self) -> u64 {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Whether the list proves that a part was published. One that is gone too soon for Quickwit's
    /// janitor was merged, and only published splits are.
    pub(super) fn was_published(&self, part: &Part, listing: &Listing) -> bool {
        let is_recent = now().as_secs().abs_diff(self.staged_at_secs) < STAGED_LIFE_SECS;
        match listing.state(&part.split_id) {
            Some(SplitState::Published) => true,
            Some(SplitState::Staged) => false,
            Some(SplitState::MarkedForDeletion) | None => {
                is_recent
                    && listing.published().any(|other| {
                        other.num_merge_ops > 0
                            && other.window_start == Some(part.window_start)
                            && other.time_range.end_secs >= part.end_secs
                            && other.num_rows > part.rows
                    })
            }
        }
    }
}

/// The digits of a split's id that give its time. A part has those of the split it was made from.
pub(super) fn time_digits(split_id: &str) -> &str {
    let ulid = split_id.rsplit('_').next().unwrap_or_default();
    ulid.get(..10).unwrap_or(ulid)
}

impl QuickwitIndex {
    /// The rows that it holds, and what is missing of the `parts` that it acknowledged. A part
    /// may be gone if it has expired, or if its window has as many rows in merged splits, or in
    /// those that were sent again from the splits `sources`.
    pub fn audit(
        &self,
        parts: &[&Part],
        sources: &[&str],
        job: &Job,
    ) -> Result<(u64, Vec<String>)> {
        let listing = Retrier::default().run(job, || self.metastore.list(None, job))?;
        let parts: HashMap<&str, &Part> = parts.iter().map(|p| (&*p.split_id, *p)).collect();
        let mut gone = BTreeMap::<u64, u64>::new();
        for part in parts
            .values()
            .filter(|part| part.end_secs > self.expired_secs)
        {
            if listing.state(&part.split_id) != Some(SplitState::Published) {
                *gone.entry(part.window_start).or_default() += part.rows;
            }
        }
        let sources: HashSet<_> = sources.iter().map(|id| time_digits(id)).collect();
        let files = (self.files).list_starting(self.metastore.kind.split_prefix(), job)?;
        let sizes: HashMap<_, _> = files.iter().map(|file| (&*file.name, file.size)).collect();
        let (mut stored, mut unreadable, mut problems) = (0, Vec::new(), Vec::new());
        for split in listing.published() {
            let id = split.split_id.as_str();
            stored += split.num_rows;
            if parts.contains_key(id) {
                let is_whole = sizes.get(&*format!("{id}.parquet")) == Some(&split.size_bytes);
                unreadable.extend((!is_whole).then_some(split));
            } else if (split.num_merge_ops > 0 || sources.contains(time_digits(id)))
                && let Some(rows) = split.window_start.and_then(|start| gone.get_mut(&start))
            {
                *rows = rows.saturating_sub(split.num_rows);
            }
        }
        if let Some((start, _)) = gone.iter().find(|(_, rows)| **rows > 0) {
            problems.push(format!(
                "{} rows that it acknowledged are in no published split, the first in the window \
                 from {}; send() the index to it again",
                gone.values().sum::<u64>(),
                crate::core::time::time_text(i128::from(*start) * 1_000_000_000)
            ));
        }
        if let Some(first) = unreadable.first() {
            let rows: u64 = unreadable.iter().map(|split| split.num_rows).sum();
            stored -= rows;
            problems.push(format!(
                "{rows} rows are in files that are missing or have the wrong size, such as {}",
                self.file(&first.split_id)
            ));
        }
        Ok((stored, problems))
    }
}
