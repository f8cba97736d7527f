//! The rows of splits that are no longer live, on their way to deletion.
//!
//! A removed split can be restored. gc first condemns it, which ends that and drops its metadata,
//! and only then deletes its file. The `commit_number` of such a row is the commit that removed it.

use super::transaction::Transaction;
use crate::Result;
use crate::index::catalog::commit::{Commit, MarkKind};

/// A split that was live, and whose file gc has yet to delete.
#[derive(Clone)]
pub struct Removed {
    pub split_id: String,
    /// The commit that removed it, or an earlier one.
    pub commit: u64,
    pub since_ms: i64,
    /// The seconds that hold its earliest and latest time.
    pub secs: Option<(i64, i64)>,
    pub is_condemned: bool,
    /// Whether a fan-out has yet to deliver it.
    pub is_owed: bool,
}

impl Transaction<'_> {
    pub(super) fn remove_split(&mut self, split_id: &str, commit: &Commit) -> Result<()> {
        self.execute(
            "INSERT INTO sortsplit_splits (index_uid, split_id, state, state_since_ms, commit_number)
             VALUES ($1, $2, 'removed', $3, $4) ON CONFLICT (index_uid, split_id)
             DO UPDATE SET state = 'removed', state_since_ms = $3, commit_number = $4, lease_id = NULL
             WHERE sortsplit_splits.state <> 'condemned'",
            &[split_id.into(), commit.time_ms.into(), commit.number.into()],
        )?;
        Ok(())
    }

    pub fn removed_splits(&mut self) -> Result<Vec<Removed>> {
        let sql = "SELECT split_id, commit_number, state_since_ms, min_time_secs, max_time_secs, state,
                       (SELECT count(*) FROM sortsplit_deliveries d
                        WHERE d.index_uid = $1 AND d.split_id = s.split_id AND d.state <> 'delivered')
                   FROM sortsplit_splits s WHERE index_uid = $1 AND state IN ('removed', 'condemned')";
        self.rows(sql, &[], |row| {
            Ok(Removed {
                split_id: row.text(0)?.to_owned(),
                commit: row.count(1)?,
                since_ms: row.nullable_int(2)?.unwrap_or_default(),
                secs: row.nullable_int(3)?.zip(row.nullable_int(4)?),
                is_condemned: row.text(5)? == "condemned",
                is_owed: row.count(6)? > 0,
            })
        })
    }

    /// Makes sure that a split is never live again. False if it has been restored since it was seen.
    pub fn condemn(&mut self, split: &Removed) -> Result<bool> {
        let changed = self.execute(
            "UPDATE sortsplit_splits
             SET state = 'condemned', metadata = NULL, min_time_secs = NULL, max_time_secs = NULL
             WHERE index_uid = $1 AND split_id = $2 AND commit_number = $3
                 AND state IN ('removed', 'condemned')",
            &[(&split.split_id).into(), split.commit.into()],
        )?;
        Ok(changed == 1)
    }

    pub fn is_condemned(&mut self, split_id: &str) -> Result<bool> {
        Ok(self.is_in_state(split_id, "condemned")?
            || self.mark(MarkKind::Condemned, split_id)?.is_some())
    }

    /// Does to the rows what gc, on any machine, has announced in a commit's marks.
    pub(super) fn follow_gc(&mut self, commit: &Commit) -> Result<()> {
        for mark in (commit.marks.iter()).filter(|mark| mark.kind == MarkKind::Condemned) {
            self.execute(
                "UPDATE sortsplit_splits
                 SET state = 'condemned', metadata = NULL, min_time_secs = NULL, max_time_secs = NULL
                 WHERE index_uid = $1 AND split_id = $2 AND state = 'removed'",
                &[(&mark.key).into()],
            )?;
        }
        (commit
            .removed_marks
            .iter()
            .filter(|mark| mark.kind == MarkKind::Condemned))
        .try_for_each(|mark| self.forget_deleted(&mark.key))
    }

    /// Whether commit `first` or a later one may have taken values out of the index.
    pub fn may_have_erased_since(&mut self, first: u64) -> Result<bool> {
        let sql =
            "SELECT count(*) FROM sortsplit_commits WHERE index_uid = $1 AND commit_number >= $2
                   AND operation IN ('set_schema', 'append', 'adopt', 'compact', 'settle', 'gc')";
        let harmless: u64 = self
            .rows(sql, &[first.into()], |row| row.count(0))?
            .iter()
            .sum();
        Ok(first + harmless <= self.last_commit()?)
    }

    /// Drops the row of a split whose file has been deleted.
    pub fn forget_deleted(&mut self, split_id: &str) -> Result<()> {
        self.execute(
            "DELETE FROM sortsplit_splits
             WHERE index_uid = $1 AND split_id = $2 AND state IN ('abandoned', 'condemned')",
            &[split_id.into()],
        )?;
        Ok(())
    }
}
