//! Passing splits between indexes: what one owes its destinations, and what another adopts.

mod copying;
mod fill;
mod metric_types;
mod receipts;
mod summing;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use self::receipts::Receipts;
use crate::index::catalog::commit::{Commit, Mark, MarkKind, Operation, from_json};
use crate::index::catalog::delivery::{Delivery, DeliveryState};
use crate::index::catalog::metastore::Transaction;
use crate::index::catalog::publish::{add_checkpoints, add_staged};
use crate::index::catalog::window;
use crate::index::upkeep::remove::{Removal, Unwanted};
use crate::index::{Checkpoint, Columns, Index, Snapshot, Staged, State};
use crate::model::SourceId;
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Error, Job, Result};

impl Index {
    /// A handle whose appends also record, in their commit, that each new split is owed to each
    /// destination. With `skips_repeats`, rows without a batch id that were committed before are
    /// not stored again.
    #[must_use]
    pub fn owing(&self, destinations: Vec<String>, skips_repeats: bool) -> Self {
        Self {
            shared: self.shared.clone(),
            owed_to: destinations,
            skips_repeats,
        }
    }

    /// The destinations of this handle.
    pub fn owed_to(&self) -> &[String] {
        &self.owed_to
    }

    /// Whether this handle leaves out rows that were committed before.
    pub fn skips_repeats(&self) -> bool {
        self.skips_repeats
    }

    /// Records in a commit that this handle's destinations are to unload `sources` too.
    pub(in crate::index) fn owe_unload(&self, sources: &[SourceId], commit: &mut Commit) {
        for destination in self.owed_to.iter().filter(|_| !sources.is_empty()) {
            commit.deliveries.push(Delivery {
                destination: destination.clone(),
                split_id: commit.id.clone(),
                num_rows: 0,
                commit: commit.number,
                window_start_secs: None,
                state: DeliveryState::Pending,
                note: json!({"unload": sources}),
            });
        }
    }

    /// Warns that a removal leaves the copies of destinations which this handle does not have.
    pub(in crate::index) fn warn_of_other_copies(&self, job: &Job) -> Result<()> {
        let states = [DeliveryState::Pending, DeliveryState::Delivered];
        for Delivery { destination, .. } in self.deliveries(None, &states, job)? {
            if !self.owed_to.contains(&destination) {
                job.warn(format!(
                    "the secondary {destination} keeps its copy of these rows; to remove that too, \
                     go through a Fanout, or give --also"
                ));
            }
        }
        Ok(())
    }

    /// The deliveries in these states, to one destination or to all, oldest commit first.
    pub fn deliveries(
        &self,
        destination: Option<&str>,
        states: &[DeliveryState],
        job: &Job,
    ) -> Result<Vec<Delivery>> {
        let find = |transaction: &mut Transaction| {
            (states
                .iter()
                .map(|state| transaction.deliveries(destination, *state)))
            .collect()
        };
        self.catch_up(job)?;
        let found: Vec<_> = match states {
            [_] => self.peek(job, find)?,
            _ => self.read(job, find)?,
        };
        let mut found: Vec<Delivery> = found.into_iter().flatten().collect();
        found.sort_by_cached_key(|d| (d.commit, d.window_start_secs, d.split_id.clone()));
        Ok(found)
    }

    /// Stores the state and note of deliveries. A delivered one stays so, as its file may be gone.
    pub fn settle(&self, deliveries: &[Delivery], job: &Job) -> Result<()> {
        self.commit(Operation::Settle, &[], job, |transaction, _, commit| {
            for delivery in deliveries {
                if transaction.is_owed(delivery)? {
                    commit.deliveries.push(delivery.clone());
                }
            }
            Ok(!commit.deliveries.is_empty())
        })?;
        Ok(())
    }

    /// Stores how far a send has come.
    pub fn note_progress(&self, checkpoints: &[Checkpoint], job: &Job) -> Result<()> {
        if !checkpoints.is_empty() {
            self.commit(Operation::Settle, &[], job, |transaction, _, commit| {
                add_checkpoints(transaction, commit, checkpoints).map(|()| true)
            })?;
        }
        Ok(())
    }

    /// Makes the splits of those `deliveries` that are still owed pending for `destination` too.
    pub fn owe_also(&self, deliveries: &[Delivery], destination: &str, job: &Job) -> Result<()> {
        self.commit(Operation::Settle, &[], job, |transaction, _, commit| {
            for delivery in deliveries {
                if transaction.is_owed(delivery)? {
                    commit.deliveries.push(Delivery {
                        destination: destination.to_owned(),
                        state: DeliveryState::Pending,
                        // An unload is described by its note alone.
                        note: (delivery.note.get("unload"))
                            .map_or(Value::Null, |sources| json!({"unload": sources})),
                        ..delivery.clone()
                    });
                }
            }
            Ok(!commit.deliveries.is_empty())
        })?;
        Ok(())
    }

    /// A split that is live or owed.
    pub fn split(&self, split_id: &str, job: &Job) -> Result<SplitMetadata> {
        match self.peek(job, |transaction| transaction.split(split_id))? {
            Some(text) => Ok(self.with_path(from_json(&text)?)),
            None => Err(Error::NotFound(format!(
                "the index at {} has no split {split_id}",
                self.location()
            ))),
        }
    }

    /// The rows of every split that was ever adopted, by its id or that of a sum of them.
    pub fn adopted(&self, job: &Job) -> Result<BTreeMap<String, u64>> {
        let marks = self.peek_caught_up(job, |transaction| transaction.marks(MarkKind::Adopted))?;
        let rows = |mark: Mark| (mark.key, mark.value.as_u64().unwrap_or_default());
        Ok(marks.into_iter().map(rows).collect())
    }

    /// Takes over splits of another index under their ids, in one commit, and returns how many
    /// were new. A split is never adopted twice, even after it was compacted or expired here,
    /// and neither are the rows of an append that `from` forgot and stored again.
    /// That commit first takes out the sources of `unload`, which has an id like a split's.
    pub fn adopt(
        &self,
        from: &Self,
        owed: &[Delivery],
        unload: Option<&(String, Vec<SourceId>)>,
        job: &Job,
    ) -> Result<u64> {
        let sent_through = self.receipt(from, job)?.some_through;
        let (early, later) = owed.split_at(owed.partition_point(|own| own.commit <= sent_through));
        if !early.is_empty() {
            self.adopt(from, &[], unload, job)?;
            self.adopt_lacking(from, early, job)?;
            return self.adopt(from, later, None, job);
        }
        let lease = self.lease(job)?;
        let arrivals = self.arrivals(from, owed, job)?;
        let wanted = self.stage_adoption(&arrivals.split_ids, lease.id(), job)?;
        let is_new = |t: &mut Transaction, id| Ok(t.mark(MarkKind::Adopted, id)?.is_none());
        let unload = match unload {
            Some((id, _)) if !self.peek(job, |t| is_new(t, id))? => None,
            unload => unload,
        };
        if wanted.is_empty() && unload.is_none() && arrivals.marks.is_empty() {
            lease.end_clean();
            return Ok(0);
        }
        let state = self.state(job)?;
        let splits: Vec<_> = wanted
            .iter()
            .map(|id| from.split(id, job))
            .collect::<Result<_>>()?;
        let columns = from.columns_of(&Vec::from_iter(&splits), job)?;
        // An unload may take the columns that do not fit with it, so then only the commit tells.
        if unload.is_none() {
            check_columns(&state, &columns)?;
        }
        for split in &splits {
            self.check_fit(split, &state.settings)?;
            self.copy_split(from, split, job)?;
        }
        self.data().sync_folder()?;
        let staged = Staged {
            splits,
            columns,
            ..Staged::default()
        };
        let mut is_overtaken = false;
        let mut add = |transaction: &mut Transaction, state: State, commit: &mut Commit| {
            let sent_through = Receipts::read(transaction)?.of(from).some_through;
            is_overtaken |= owed.first().is_some_and(|own| own.commit <= sent_through);
            for split_id in &wanted {
                is_overtaken |= transaction.mark(MarkKind::Adopted, split_id)?.is_some();
            }
            if is_overtaken {
                return Ok(false);
            }
            check_columns(&state, &staged.columns)?;
            commit.marks.extend_from_slice(&arrivals.marks);
            let mark = |s: &SplitMetadata| Mark::new(MarkKind::Adopted, &s.split_id, s.num_rows);
            commit.marks.extend(staged.splits.iter().map(mark));
            commit.rows_added = Some(staged.num_rows());
            add_staged(transaction, &state, commit, &staged).map(|()| true)
        };
        match unload {
            None => drop(self.commit(Operation::Adopt, &staged.splits, job, add)?),
            Some((id, sources)) => {
                let unwanted = Unwanted::Sources(sources.iter().copied().collect());
                let removal = Removal::new(self, &unwanted, &[]);
                removal.commit(Operation::Adopt, &staged.splits, job, |t, state, commit| {
                    commit.marks.push(Mark::new(MarkKind::Adopted, id, 0));
                    Ok(is_new(t, id)? && add(t, state, commit)?)
                })?;
            }
        }
        if is_overtaken {
            drop(lease);
            return self.adopt(from, owed, unload, job);
        }
        lease.end_clean();
        Ok(wanted.len() as u64)
    }

    /// Takes what it lacks of splits whose rows a send may have brought already.
    fn adopt_lacking(&self, from: &Self, owed: &[Delivery], job: &Job) -> Result<()> {
        let adopted = self.adopted(job)?;
        let new = owed
            .iter()
            .filter(|own| !adopted.contains_key(&own.split_id));
        let splits = new.map(|own| from.split(&own.split_id, job).map(Arc::new));
        let mut source = Snapshot {
            state: from.state(job)?,
            query: Query::default(),
            splits: splits.collect::<Result<_>>()?,
        };
        source.state.last_commit = owed.last().map_or(0, |own| own.commit);
        self.fill(from, &source, job).map(drop)
    }

    fn check_fit(&self, split: &SplitMetadata, settings: &crate::index::Settings) -> Result<()> {
        let (id, here) = (&split.split_id, self.location());
        self.check_layout(split, settings)?;
        if let Some(length) = settings.window_secs
            && window::crosses(split, Some(length))
        {
            return Err(Error::Rejected(format!(
                "split {id} does not lie in one {length}-second window of the index at {here}; \
                 give both indexes the same window"
            )));
        }
        Ok(())
    }
}

fn check_columns(state: &State, new: &Columns) -> Result<()> {
    let joined = state.columns.clone().absorb(new);
    joined
        .map(drop)
        .map_err(|error| Error::Rejected(error.to_string()))
}
