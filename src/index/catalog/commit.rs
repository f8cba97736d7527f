//! A commit: one atomic change to an index, in the form that the metastore and the log hold.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::outline::SplitOutline;
use crate::index::{Columns, Delivery, Settings};
use crate::{Error, Result};

/// The version of the log records that this release writes, and the newest that it reads.
pub(super) const FORMAT_VERSION: u32 = 2;

pub(in crate::index) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}

pub(in crate::index) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::Corrupt(format!("a record of the index is damaged ({error})")))
}

pub(in crate::index) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub(in crate::index) fn new_id() -> String {
    ulid::Ulid::generate().to_string()
}

/// What made a commit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::index) enum Operation {
    Create,
    SetSchema,
    Append,
    Adopt,
    Compact,
    Expire,
    Settle,
    Delete,
    Unload,
    Replace,
    Rewrite,
    Restore,
    Repair,
    Gc,
    /// Fills the place of a commit of which no record was left.
    Lost,
}

impl Operation {
    pub fn name(self) -> &'static str {
        [
            "create",
            "set_schema",
            "append",
            "adopt",
            "compact",
            "expire",
            "settle",
            "delete",
            "unload",
            "replace",
            "rewrite",
            "restore",
            "repair",
            "gc",
            "lost",
        ][self as usize]
    }
}

/// What a [`Mark`] remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::index) enum MarkKind {
    /// A batch id, with the digest of its rows.
    Batch,
    /// A digest of appended rows, with the number of its commit.
    Content,
    /// A loader's key, with a value of its own.
    Checkpoint,
    /// The id of a split taken from another index, with its row count.
    Adopted,
    /// The id of a split that a rewrite wrote, with a digest of what was asked of it; or the hash
    /// of a column's name that a rewrite took away.
    Rewritten,
    /// The id of a split that gc may delete from a bucket, with the reason.
    Condemned,
    /// The id of a request that a server received, with the number of its commit.
    Request,
}

impl MarkKind {
    pub fn name(self) -> &'static str {
        [
            "batch",
            "content",
            "checkpoint",
            "adopted",
            "rewritten",
            "condemned",
            "request",
        ][self as usize]
    }
}

/// A fact that outlasts the splits that it came with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::index) struct Mark {
    pub kind: MarkKind,
    pub key: String,
    pub value: Value,
}

impl Mark {
    pub fn new(kind: MarkKind, key: &str, value: impl Into<Value>) -> Self {
        Self {
            kind,
            key: key.to_owned(),
            value: value.into(),
        }
    }
}

/// What a [`Mark`] is found by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::index) struct MarkKey {
    pub kind: MarkKind,
    pub key: String,
}

/// It holds no value of any row, and no selector, because records outlast deleted rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::index) struct Commit {
    pub format_version: u32,
    pub index_uid: String,
    /// Counts from 1, without gaps.
    pub number: u64,
    /// Tells this commit from another that took its number.
    pub id: String,
    pub time_ms: i64,
    pub operation: Operation,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// Those of the added splits, by id. Records of version 1 have none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outlines: BTreeMap<String, SplitOutline>,
    /// For a restore, the commit that it went back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<u64>,
    /// The rows that are new to the index. Those that only move between splits do not count.
    /// Records of version 1 have neither count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_added: Option<u64>,
    /// The rows that leave the index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_removed: Option<u64>,
    /// The marks that are forgotten, before `marks` are set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_marks: Vec<MarkKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<Delivery>,
    /// The split and the destination of each delivery that is forgotten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_deliveries: Vec<(String, String)>,
    /// All settings, if any changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
    /// All columns, if any changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Columns>,
}

impl Commit {
    /// A commit that changes nothing yet.
    pub fn new(index_uid: &str, number: u64, operation: Operation) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            index_uid: index_uid.to_owned(),
            number,
            id: new_id(),
            time_ms: now_ms(),
            operation,
            added: Vec::new(),
            removed: Vec::new(),
            outlines: BTreeMap::new(),
            restored: None,
            rows_added: None,
            rows_removed: None,
            removed_marks: Vec::new(),
            marks: Vec::new(),
            deliveries: Vec::new(),
            removed_deliveries: Vec::new(),
            settings: None,
            columns: None,
        }
    }

    /// Makes the commit forget a mark, if there is one.
    pub fn remove_mark(&mut self, kind: MarkKind, key: &str) {
        (self.marks).retain(|mark| mark.kind != kind || mark.key != key);
        let key = key.to_owned();
        self.removed_marks.push(MarkKey { kind, key });
    }

    /// Sets the counts of rows from the rows of the added and the removed splits. A commit that
    /// both brings and drops rows has set `rows_added` itself; for any other, the difference tells.
    pub fn count_rows(&mut self, in_added: u64, in_removed: u64) {
        let added = *(self.rows_added).get_or_insert(in_added.saturating_sub(in_removed));
        self.rows_removed = Some((in_removed + added).saturating_sub(in_added));
    }

    pub fn parse(record: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let Versioned { format_version } = from_json(record)?;
        if format_version > FORMAT_VERSION {
            return Err(Error::Version(format!(
                "the index's log has a record of version {format_version}, and this release reads \
                 up to version {FORMAT_VERSION}; upgrade sortsplit"
            )));
        }
        let commit: Self = from_json(record)?;
        (commit.added.iter().chain(&commit.removed)).try_for_each(|id| check_split_id(id))?;
        Ok(commit)
    }
}

/// Split ids become file names, so one that comes from outside must not be a path.
pub(in crate::index) fn check_split_id(split_id: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if split_id.is_empty() || !split_id.bytes().all(is_plain) {
        return Err(Error::Corrupt(format!("{split_id:?} is not a split id")));
    }
    Ok(())
}
