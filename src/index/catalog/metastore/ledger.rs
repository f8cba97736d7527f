//! Reading and replacing all that an index has published.

use std::collections::HashMap;

use super::transaction::Transaction;
use crate::Result;
use crate::index::catalog::commit::{Commit, Operation, from_json};
use crate::index::catalog::ledger::Ledger;
use crate::index::catalog::outline::SplitOutline;
use crate::split::SplitMetadata;

impl Transaction<'_> {
    /// The index as its rows have it. Of the removed splits it has those that gc has yet to delete.
    pub fn ledger(&mut self) -> Result<Ledger> {
        let state = self.state()?;
        let mut sum = Commit::new(self.index_uid, state.last_commit, Operation::Create);
        (sum.settings, sum.columns) = (Some(state.settings), Some(state.columns));
        for text in self.live_splits(0)? {
            let split: SplitMetadata = from_json(&text)?;
            sum.added.push(split.split_id.clone());
            (sum.outlines).insert(split.split_id.clone(), SplitOutline::of(&split));
        }
        let removed = self.removed_splits()?.into_iter();
        sum.removed = removed.map(|split| split.split_id).collect();
        sum.marks = self.documents("SELECT mark FROM sortsplit_marks WHERE index_uid = $1", &[])?;
        let sql = "SELECT delivery FROM sortsplit_deliveries WHERE index_uid = $1";
        sum.deliveries = self.documents(sql, &[])?;
        Ok(Ledger::of([&sum]))
    }

    /// Replaces all that is published with `state`, which is a ledger as one commit, and keeps these
    /// records of the commits that led there. Writers' staged splits and claims stay.
    pub fn reset(
        &mut self,
        state: &Commit,
        records: &[(String, Commit)],
        splits: &HashMap<&str, &SplitMetadata>,
    ) -> Result<()> {
        self.forget_index()?;
        self.execute("DELETE FROM sortsplit_marks WHERE index_uid = $1", &[])?;
        self.execute("DELETE FROM sortsplit_deliveries WHERE index_uid = $1", &[])?;
        self.execute(
            "UPDATE sortsplit_splits SET state = 'removed', state_since_ms = $2
             WHERE index_uid = $1 AND state = 'live'",
            &[state.time_ms.into()],
        )?;
        (records.iter()).try_for_each(|(record, commit)| self.keep_record(commit, record))?;
        self.carry_out(state, splits)?;
        // Which commits removed these is no longer known.
        let sql = "UPDATE sortsplit_splits SET commit_number = 0
                   WHERE index_uid = $1 AND state = 'removed'";
        self.execute(sql, &[]).map(drop)
    }
}
