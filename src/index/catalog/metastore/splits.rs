//! The rows of splits. A row exists before its file and outlives it, so gc needs no listing and
//! can never take a file that the index did not write.
//!
//! ```text
//! staged -> live <-> removed -> condemned -> (no row)
//!    \----> abandoned ---------------------> (no row)
//! ```
//!
//! A staged row belongs to the lease of its writer, and an abandoned one to that of its deleter.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::connection::Param;
use super::transaction::Transaction;
use crate::Result;
use crate::index::catalog::commit::{Commit, from_json, now_ms, to_json};
use crate::index::catalog::window::time_range_secs;
use crate::split::SplitMetadata;

/// A split that was never published.
pub struct Unpublished {
    pub split_id: String,
    pub lease_id: String,
    pub since_ms: i64,
}

impl Transaction<'_> {
    /// Records that the lease is about to write a split, in place of any unpublished row.
    pub fn stage(&mut self, split_id: &str, lease_id: &str) -> Result<bool> {
        let changed = self.execute(
            "INSERT INTO sortsplit_splits (index_uid, split_id, state, state_since_ms, lease_id)
             VALUES ($1, $2, 'staged', $3, $4) ON CONFLICT (index_uid, split_id)
             DO UPDATE SET state = 'staged', state_since_ms = $3, lease_id = $4
             WHERE sortsplit_splits.state IN ('staged', 'abandoned')",
            &[split_id.into(), now_ms().into(), lease_id.into()],
        )?;
        Ok(changed == 1)
    }

    pub(super) fn is_in_state(&mut self, split_id: &str, state: &str) -> Result<bool> {
        let sql = "SELECT state FROM sortsplit_splits WHERE index_uid = $1 AND split_id = $2";
        Ok(self.texts(sql, &[split_id.into()])? == [state])
    }

    /// Runs `work` as though those of these splits that have no row were staged here.
    pub fn as_if_staged<T>(
        &mut self,
        split_ids: &[&str],
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        for split_id in split_ids {
            self.execute(
                "INSERT INTO sortsplit_splits (index_uid, split_id, state, state_since_ms, lease_id)
                 VALUES ($1, $2, 'staged', 0, '') ON CONFLICT DO NOTHING",
                &[(*split_id).into()],
            )?;
        }
        let value = work(self)?;
        if !split_ids.is_empty() {
            let sql = "DELETE FROM sortsplit_splits
                       WHERE index_uid = $1 AND state = 'staged' AND lease_id = ''";
            self.execute(sql, &[])?;
        }
        Ok(value)
    }

    /// Those of these splits that are neither live nor removed. gc forgets the ones that it deletes.
    pub fn never_published(&mut self, split_ids: &[String]) -> Result<Vec<String>> {
        let sql = "SELECT state FROM sortsplit_splits WHERE index_uid = $1 AND split_id = $2
                   AND state NOT IN ('staged', 'abandoned')";
        let mut found = Vec::new();
        for split_id in split_ids {
            if self.texts(sql, &[split_id.into()])?.is_empty() {
                found.push(split_id.clone());
            }
        }
        Ok(found)
    }

    pub fn is_staged(&mut self, split_id: &str) -> Result<bool> {
        self.is_in_state(split_id, "staged")
    }

    pub fn is_live(&mut self, split_id: &str) -> Result<bool> {
        self.is_in_state(split_id, "live")
    }

    /// How many rows a split has, if it is live.
    pub fn live_rows(&mut self, split_id: &str) -> Result<Option<u64>> {
        #[derive(serde::Deserialize)]
        struct Counted {
            num_rows: u64,
        }
        let sql = "SELECT metadata FROM sortsplit_splits
                   WHERE index_uid = $1 AND split_id = $2 AND state = 'live'";
        let mut found = self.rows(sql, &[split_id.into()], |row| from_json(row.text(0)?))?;
        Ok(found.pop().map(|split: Counted| split.num_rows))
    }

    pub(super) fn publish_split(
        &mut self,
        commit: &Commit,
        position: usize,
        split: Option<&SplitMetadata>,
    ) -> Result<()> {
        let split_id = &commit.added[position];
        let times = split.and_then(time_range_secs);
        let sort_schema = split.map(|split| split.sort_schema.to_string());
        let metadata = split.map(stored_metadata);
        self.execute(
            "INSERT INTO sortsplit_splits VALUES ($1, $2, 'live', $3, NULL, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (index_uid, split_id) DO UPDATE
             SET state = 'live', state_since_ms = $3, lease_id = NULL, commit_number = $4,
                 position_in_commit = $5, min_time_secs = $6, max_time_secs = $7,
                 sort_schema = $8, metadata = $9",
            &[
                split_id.into(),
                commit.time_ms.into(),
                commit.number.into(),
                (position as u64).into(),
                Param::Int(times.map(|(min, _)| min)),
                Param::Int(times.map(|(_, max)| max)),
                Param::Text(sort_schema.as_deref()),
                Param::Text(metadata.transpose()?.as_deref()),
            ],
        )?;
        Ok(())
    }

    /// Replaces the metadata of a live split with that of its footer.
    pub fn describe_anew(&mut self, split: &SplitMetadata) -> Result<()> {
        let times = time_range_secs(split);
        self.execute(
            "UPDATE sortsplit_splits
             SET min_time_secs = $3, max_time_secs = $4, sort_schema = $5, metadata = $6
             WHERE index_uid = $1 AND split_id = $2 AND state = 'live'",
            &[
                (&split.split_id).into(),
                Param::Int(times.map(|(min, _)| min)),
                Param::Int(times.map(|(_, max)| max)),
                (&split.sort_schema.to_string()).into(),
                (&stored_metadata(split)?).into(),
            ],
        )?;
        Ok(())
    }

    pub fn live_split_ids(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT split_id FROM sortsplit_splits WHERE index_uid = $1 AND state = 'live'";
        self.texts(sql, &[])
    }

    /// The metadata of the live and removed splits, as JSON, by id.
    pub fn described_splits(&mut self) -> Result<HashMap<String, String>> {
        let sql = "SELECT split_id, metadata FROM sortsplit_splits
                   WHERE index_uid = $1 AND metadata IS NOT NULL";
        let found = self.rows(sql, &[], |row| {
            Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()))
        })?;
        Ok(found.into_iter().collect())
    }

    /// The metadata of the live splits that were published after commit `after`, as JSON.
    pub fn live_splits(&mut self, after: u64) -> Result<Vec<String>> {
        self.in_commit_order(
            "SELECT commit_number, position_in_commit, metadata FROM sortsplit_splits
             WHERE index_uid = $1 AND state = 'live' AND commit_number > $2",
            &[after.into()],
        )
    }

    /// The metadata of the live splits whose time range meets these seconds, as JSON.
    pub fn live_splits_in(&mut self, secs: &RangeInclusive<i64>) -> Result<Vec<String>> {
        self.in_commit_order(
            "SELECT commit_number, position_in_commit, metadata FROM sortsplit_splits
             WHERE index_uid = $1 AND state = 'live'
                 AND max_time_secs >= $2 AND min_time_secs <= $3",
            &[(*secs.start()).into(), (*secs.end()).into()],
        )
    }

    /// The rows are sorted here, because a database would copy all their metadata to sort them.
    fn in_commit_order(&mut self, sql: &'static str, params: &[Param]) -> Result<Vec<String>> {
        let mut found = self.rows(sql, params, |row| {
            Ok(((row.count(0)?, row.count(1)?), row.text(2)?.to_owned()))
        })?;
        found.sort_by_key(|(order, _)| *order);
        Ok(found.into_iter().map(|(_, metadata)| metadata).collect())
    }

    /// The metadata of a live or removed split, as JSON.
    pub fn split(&mut self, split_id: &str) -> Result<Option<String>> {
        let sql = "SELECT metadata FROM sortsplit_splits
                   WHERE index_uid = $1 AND split_id = $2 AND metadata IS NOT NULL";
        Ok(self.texts(sql, &[split_id.into()])?.pop())
    }

    pub fn unpublished_splits(&mut self) -> Result<Vec<Unpublished>> {
        let sql = "SELECT split_id, lease_id, state_since_ms FROM sortsplit_splits
                   WHERE index_uid = $1 AND state IN ('staged', 'abandoned')";
        self.rows(sql, &[], |row| {
            Ok(Unpublished {
                split_id: row.text(0)?.to_owned(),
                lease_id: row.text(1)?.to_owned(),
                since_ms: row.nullable_int(2)?.unwrap_or_default(),
            })
        })
    }

    /// Makes sure that a split of the lease `from` is never published, and leaves its deletion to
    /// the lease `to`. False if it has been published, or has passed to another lease.
    pub fn abandon(&mut self, split_id: &str, from: &str, to: &str) -> Result<bool> {
        let changed = self.execute(
            "UPDATE sortsplit_splits SET state = 'abandoned', lease_id = $4
             WHERE index_uid = $1 AND split_id = $2 AND lease_id IN ($3, $4)",
            &[split_id.into(), from.into(), to.into()],
        )?;
        Ok(changed == 1)
    }
}

/// The index may be moved, so its rows hold no paths.
fn stored_metadata(split: &SplitMetadata) -> Result<String> {
    to_json(&SplitMetadata {
        path: String::new(),
        ..split.clone()
    })
}
