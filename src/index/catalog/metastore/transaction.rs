//! Reading and changing one index's rows: its state, commits, marks, claims and deliveries.

use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::connection::{Connection, Param, Row};
use crate::index::catalog::commit::{Commit, FORMAT_VERSION, Mark, MarkKind, Operation};
use crate::index::catalog::commit::{from_json, to_json};
use crate::index::{Columns, Delivery, DeliveryState, Settings, State};
use crate::split::SplitMetadata;
use crate::{Error, Result};

/// A transaction on one index. In every statement `$1` is the index's uid.
pub struct Transaction<'a> {
    pub(super) connection: &'a mut dyn Connection,
    pub(super) index_uid: &'a str,
    /// Whether a statement failed, rather than the work refusing to go on.
    pub(super) has_failed: bool,
}

impl Transaction<'_> {
    pub(super) fn execute(&mut self, sql: &'static str, params: &[Param]) -> Result<u64> {
        let params = [&[self.index_uid.into()], params].concat();
        (self.connection.execute(sql, &params)).inspect_err(|_| self.has_failed = true)
    }

    pub(super) fn rows<T>(
        &mut self,
        sql: &'static str,
        params: &[Param],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let params = [&[self.index_uid.into()], params].concat();
        let mut found = Vec::new();
        let mut keep = |row: &dyn Row| read(row).map(|value| found.push(value));
        (self.connection.query(sql, &params, &mut keep)).inspect_err(|_| self.has_failed = true)?;
        Ok(found)
    }

    pub(super) fn texts(&mut self, sql: &'static str, params: &[Param]) -> Result<Vec<String>> {
        self.rows(sql, params, |row| Ok(row.text(0)?.to_owned()))
    }

    pub(super) fn documents<T: DeserializeOwned>(
        &mut self,
        sql: &'static str,
        params: &[Param],
    ) -> Result<Vec<T>> {
        self.rows(sql, params, |row| from_json(row.text(0)?))
    }

    /// The number of the last commit; 0 if the metastore does not know the index.
    pub fn last_commit(&mut self) -> Result<u64> {
        let sql = "SELECT last_commit FROM sortsplit_indexes WHERE index_uid = $1";
        Ok(self.rows(sql, &[], |row| row.count(0))?.pop().unwrap_or(0))
    }

    pub fn state(&mut self) -> Result<State> {
        let sql = "SELECT last_commit, settings, pinned_columns FROM sortsplit_indexes
                   WHERE index_uid = $1";
        let mut found = self.rows(sql, &[], |row| {
            Ok(State {
                last_commit: row.count(0)?,
                settings: stored_settings(row.text(1)?)?,
                columns: from_json(row.text(2)?)?,
            })
        })?;
        found.pop().ok_or_else(|| {
            Error::NotFound("the index is no longer in its metastore; rebuild it".into())
        })
    }

    /// A commit's record, byte for byte as the log holds it.
    pub fn record(&mut self, number: u64) -> Result<Option<String>> {
        let sql =
            "SELECT record FROM sortsplit_commits WHERE index_uid = $1 AND commit_number = $2";
        Ok(self.texts(sql, &[number.into()])?.pop())
    }

    /// The records that it has of these commits, by number.
    pub fn records(&mut self, numbers: RangeInclusive<u64>) -> Result<BTreeMap<u64, String>> {
        let sql = "SELECT commit_number, record FROM sortsplit_commits
                   WHERE index_uid = $1 AND commit_number >= $2 AND commit_number <= $3";
        self.numbered(sql, &[(*numbers.start()).into(), (*numbers.end()).into()])
    }

    /// The records of the commits that may have changed the settings, by number.
    pub fn records_with_settings(&mut self) -> Result<BTreeMap<u64, String>> {
        let sql = r#"SELECT commit_number, record FROM sortsplit_commits
                     WHERE index_uid = $1 AND record LIKE '%"settings":%'"#;
        self.numbered(sql, &[])
    }

    /// The same commits, oldest first.
    pub fn commits_with_settings(&mut self) -> Result<Vec<Commit>> {
        let records = self.records_with_settings()?;
        records.values().map(|text| Commit::parse(text)).collect()
    }

    fn numbered(&mut self, sql: &'static str, params: &[Param]) -> Result<BTreeMap<u64, String>> {
        let found = self.rows(sql, params, |row| {
            Ok((row.count(0)?, row.text(1)?.to_owned()))
        })?;
        Ok(found.into_iter().collect())
    }

    /// The splits that commits after commit `after` have removed. Some may be live again.
    pub fn removed_since(&mut self, after: u64) -> Result<HashSet<String>> {
        // The pattern only spares the parsing of records that cannot matter.
        let sql = r#"SELECT record FROM sortsplit_commits
                     WHERE index_uid = $1 AND commit_number > $2 AND record LIKE '%"removed":%'"#;
        let commits: Vec<Commit> = self.documents(sql, &[after.into()])?;
        Ok(commits.into_iter().flat_map(|c| c.removed).collect())
    }

    /// Whether its records tell all that happened between commit `after` and the `last`. They do not
    /// if some are only in the log, or a repair came between.
    pub fn tells_all(&mut self, after: u64, last: u64) -> Result<bool> {
        let sql = "SELECT count(*) FROM sortsplit_commits
                   WHERE index_uid = $1 AND commit_number > $2 AND operation <> 'repair'";
        Ok(self.rows(sql, &[after.into()], |row| row.count(0))? == [last - after])
    }

    /// Carries out a commit. This is the only way in which published state changes, so replaying
    /// the log restores it. A split that `splits` lacks must be removed by a later commit.
    pub fn apply(
        &mut self,
        commit: &Commit,
        record: &str,
        splits: &HashMap<&str, &SplitMetadata>,
    ) -> Result<()> {
        self.keep_record(commit, record)?;
        self.carry_out(commit, splits)
    }

    pub(super) fn keep_record(&mut self, commit: &Commit, record: &str) -> Result<()> {
        self.execute(
            "INSERT INTO sortsplit_commits VALUES ($1, $2, $3, $4)",
            &[
                commit.number.into(),
                commit.operation.name().into(),
                record.into(),
            ],
        )?;
        Ok(())
    }

    pub(super) fn carry_out(
        &mut self,
        commit: &Commit,
        splits: &HashMap<&str, &SplitMetadata>,
    ) -> Result<()> {
        let settings = (commit.settings.as_ref())
            .map(|settings| to_json(&(FORMAT_VERSION, settings)))
            .transpose()?;
        let columns = commit.columns.as_ref().map(to_json).transpose()?;
        self.execute(
            match commit.operation {
                Operation::Create => "INSERT INTO sortsplit_indexes VALUES ($1, $2, $3, $4)",
                _ => {
                    "UPDATE sortsplit_indexes
                     SET last_commit = $2, settings = COALESCE($3, settings),
                         pinned_columns = COALESCE($4, pinned_columns)
                     WHERE index_uid = $1"
                }
            },
            &[
                commit.number.into(),
                Param::Text(settings.as_deref()),
                Param::Text(columns.as_deref()),
            ],
        )?;
        for (position, split_id) in commit.added.iter().enumerate() {
            self.publish_split(commit, position, splits.get(split_id.as_str()).copied())?;
        }
        for split_id in &commit.removed {
            self.remove_split(split_id, commit)?;
        }
        for mark in &commit.removed_marks {
            self.execute(
                "DELETE FROM sortsplit_marks WHERE index_uid = $1 AND kind = $2 AND key_hash = $3",
                &[mark.kind.name().into(), (&key_hash(&mark.key)).into()],
            )?;
        }
        for mark in &commit.marks {
            self.execute(
                "INSERT INTO sortsplit_marks VALUES ($1, $2, $3, $4)
                 ON CONFLICT (index_uid, kind, key_hash) DO UPDATE SET mark = excluded.mark",
                &[
                    mark.kind.name().into(),
                    (&key_hash(&mark.key)).into(),
                    (&to_json(mark)?).into(),
                ],
            )?;
        }
        self.follow_gc(commit)?;
        for (split_id, destination) in &commit.removed_deliveries {
            self.execute(
                "DELETE FROM sortsplit_deliveries
                 WHERE index_uid = $1 AND split_id = $2 AND destination = $3",
                &[split_id.into(), destination.into()],
            )?;
        }
        for delivery in &commit.deliveries {
            self.execute(
                "INSERT INTO sortsplit_deliveries VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (index_uid, split_id, destination)
                 DO UPDATE SET state = excluded.state, delivery = excluded.delivery",
                &[
                    (&delivery.split_id).into(),
                    (&delivery.destination).into(),
                    delivery.state.name().into(),
                    (&to_json(delivery)?).into(),
                ],
            )?;
        }
        Ok(())
    }

    /// Drops the index's own row and its commits.
    pub fn forget_index(&mut self) -> Result<()> {
        self.execute("DELETE FROM sortsplit_indexes WHERE index_uid = $1", &[])?;
        self.execute("DELETE FROM sortsplit_commits WHERE index_uid = $1", &[])?;
        Ok(())
    }

    pub fn mark(&mut self, kind: MarkKind, key: &str) -> Result<Option<Mark>> {
        let sql = "SELECT mark FROM sortsplit_marks
                   WHERE index_uid = $1 AND kind = $2 AND key_hash = $3";
        Ok(self
            .documents(sql, &[kind.name().into(), (&key_hash(key)).into()])?
            .pop())
    }

    pub fn marks(&mut self, kind: MarkKind) -> Result<Vec<Mark>> {
        let sql = "SELECT mark FROM sortsplit_marks WHERE index_uid = $1 AND kind = $2";
        self.documents(sql, &[kind.name().into()])
    }

    pub fn deliveries(
        &mut self,
        destination: Option<&str>,
        state: DeliveryState,
    ) -> Result<Vec<Delivery>> {
        let all = "SELECT delivery FROM sortsplit_deliveries WHERE index_uid = $1 AND state = $2";
        let one = "SELECT delivery FROM sortsplit_deliveries
                   WHERE index_uid = $1 AND state = $2 AND destination = $3";
        match destination {
            None => self.documents(all, &[state.name().into()]),
            Some(name) => self.documents(one, &[state.name().into(), name.into()]),
        }
    }

    pub fn has_delivery(&mut self, split_id: &str, destination: &str) -> Result<bool> {
        let sql = "SELECT state FROM sortsplit_deliveries
                   WHERE index_uid = $1 AND split_id = $2 AND destination = $3";
        Ok(!(self.texts(sql, &[split_id.into(), destination.into()])?).is_empty())
    }

    pub fn is_owed(&mut self, delivery: &Delivery) -> Result<bool> {
        let sql = "SELECT state FROM sortsplit_deliveries
                   WHERE index_uid = $1 AND split_id = $2 AND destination = $3
                       AND state <> 'delivered'";
        let key = [(&delivery.split_id).into(), (&delivery.destination).into()];
        Ok(!self.texts(sql, &key)?.is_empty())
    }

    pub fn lease_is_alive(&mut self, lease_id: &str) -> Result<bool> {
        self.connection.lease_is_held(lease_id)
    }

    /// The columns that living writers are about to commit. Dead writers' claims are dropped.
    pub fn claims(&mut self) -> Result<Vec<(String, Columns)>> {
        let sql = "SELECT lease_id, pinned_columns FROM sortsplit_claims WHERE index_uid = $1
                   ORDER BY lease_id";
        let mut alive = Vec::new();
        for (lease_id, columns) in self.rows(sql, &[], |row| {
            Ok((row.text(0)?.to_owned(), from_json(row.text(1)?)?))
        })? {
            if self.lease_is_alive(&lease_id)? {
                alive.push((lease_id, columns));
            } else {
                self.drop_claim(&lease_id)?;
            }
        }
        Ok(alive)
    }

    pub fn claim(&mut self, lease_id: &str, columns: &Columns) -> Result<()> {
        self.execute(
            "INSERT INTO sortsplit_claims VALUES ($1, $2, $3) ON CONFLICT (index_uid, lease_id)
             DO UPDATE SET pinned_columns = excluded.pinned_columns",
            &[lease_id.into(), (&to_json(columns)?).into()],
        )?;
        Ok(())
    }

    pub fn drop_claim(&mut self, lease_id: &str) -> Result<()> {
        let sql = "DELETE FROM sortsplit_claims WHERE index_uid = $1 AND lease_id = $2";
        self.execute(sql, &[lease_id.into()])?;
        Ok(())
    }
}

/// Tables of version 1 hold the bare settings, and later ones a pair of a version and the settings.
fn stored_settings(text: &str) -> Result<Settings> {
    match text.starts_with('[') {
        true => from_json(text).map(|(_, settings): (u32, _)| settings),
        false => from_json(text),
    }
}

/// A mark is found by the hash of its key. A key is a user's text, and PostgreSQL could neither
/// index a long one nor store one that holds NUL.
fn key_hash(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_hex().to_string()
}
