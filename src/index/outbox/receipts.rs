//! What an index remembers of the sends that have filled it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::index::Index;
use crate::index::catalog::commit::{Mark, MarkKind, from_json, to_json};
use crate::index::catalog::metastore::Transaction;
use crate::{Job, Result};

/// It is a content mark, so a restore takes it back along with the rows.
const KEY: &str = "sent/1";

/// What was sent from one index. Commits are that index's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Some rows of commits up to this one may have come, whether or not their splits did.
    pub some_through: u64,
    /// All the rows that were live after this commit have come.
    pub all_through: u64,
    /// The rows that were stored.
    pub rows: u64,
}

/// By the id of the sending index. Each commit of a send that stores rows changes them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipts(BTreeMap<String, Receipt>);

impl Receipts {
    pub fn read(transaction: &mut Transaction) -> Result<Self> {
        let mark = transaction.mark(MarkKind::Content, KEY)?;
        mark.map_or_else(
            || Ok(Self::default()),
            |mark| from_json(&mark.value.to_string()),
        )
    }

    pub fn of(&mut self, from: &Index) -> &mut Receipt {
        self.0.entry(from.uid().to_owned()).or_default()
    }

    pub fn to_mark(&self) -> Result<Mark> {
        let value: serde_json::Value = from_json(&to_json(self)?)?;
        Ok(Mark::new(MarkKind::Content, KEY, value))
    }
}

impl Index {
    /// What `from` has sent to this index.
    pub fn receipt(&self, from: &Self, job: &Job) -> Result<Receipt> {
        Ok(*self.peek_caught_up(job, Receipts::read)?.of(from))
    }
}
