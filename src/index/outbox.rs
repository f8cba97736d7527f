//! Passing splits between indexes: what one owes its destinations, and what another adopts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::catalog::commit::{Commit, Mark, MarkKind, Operation, from_json};
use super::catalog::delivery::{Delivery, DeliveryState};
use super::catalog::metastore::Transaction;
use super::catalog::publish::add_staged;
use super::catalog::window;
use super::upkeep::remove::{Removal, Unwanted};
use super::{Columns, Index, Staged, State};
use crate::model::SourceId;
use crate::split::SplitMetadata;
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
    pub(super) fn owe_unload(&self, sources: &[SourceId], commit: &mut Commit) {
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
    pub(super) fn warn_of_other_copies(&self, job: &Job) -> Result<()> {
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

    /// The rows of every split that was ever adopted, by its id.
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
        self.catch_up(job)?;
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
        let mut columns = from.state(job)?.columns;
        columns.retain(|name| {
            splits
                .iter()
                .any(|s| s.columns.iter().any(|c| c.name == name))
        });
        for split in &splits {
            let is_known =
                |name| columns.get(name).is_some() || split.layout.derived_column() == Some(name);
            if !(split.columns.iter()).all(|column| is_known(column.name.as_str())) {
                columns.add_forgotten(&from.open_split(split, job)?)?;
            }
        }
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

    /// Copies a split that has been staged here. The caller syncs the data folder.
    fn copy_split(&self, from: &Self, split: &SplitMetadata, job: &Job) -> Result<()> {
        let source = (from.split_location(&split.split_id)).open_sized(split.size_bytes, job)?;
        if source.size() != split.size_bytes {
            return Err(Error::Corrupt(format!(
                "{} has {} bytes and should have {}; restore it, or discard() what is owed",
                source.location(),
                source.size(),
                split.size_bytes
            )));
        }
        let target = self.split_location(&split.split_id);
        let copy = |overwrite| {
            let mut upload = target.create_via(Some(&self.scratch()), overwrite, job)?;
            upload.defer_folder_sync();
            source.copy_to(&mut upload)?;
            upload.commit()
        };
        match copy(false) {
            // The row is ours, so that file is what an earlier attempt left.
            Err(Error::AlreadyExists(_)) => copy(true),
            copied => copied,
        }
    }

    /// Stages the splits that are new here, once no other process is busy with any of them. In a
    /// bucket they get no row and are never cleaned up, as another machine may be adopting the same
    /// files. A copy that is left there is taken up by the next attempt.
    fn stage_adoption(
        &self,
        split_ids: &[String],
        lease_id: &str,
        job: &Job,
    ) -> Result<Vec<String>> {
        const POLL: std::time::Duration = std::time::Duration::from_millis(20);
        loop {
            let staged = self.write(job, |transaction| {
                for other in transaction.unpublished_splits()? {
                    if other.lease_id != lease_id
                        && split_ids.contains(&other.split_id)
                        && transaction.lease_is_alive(&other.lease_id)?
                    {
                        return Ok(None);
                    }
                }
                let mut wanted = Vec::new();
                for split_id in split_ids {
                    if transaction.mark(MarkKind::Adopted, split_id)?.is_none()
                        && !wanted.contains(split_id)
                        && (self.is_in_bucket() || transaction.stage(split_id, lease_id)?)
                    {
                        wanted.push(split_id.clone());
                    }
                }
                Ok(Some(wanted))
            })?;
            match staged {
                Some(wanted) => return Ok(wanted),
                None => job.sleep(POLL)?,
            }
        }
    }

    fn check_fit(&self, split: &SplitMetadata, settings: &super::Settings) -> Result<()> {
        let (id, here) = (&split.split_id, self.location());
        if split.layout != settings.options.layout {
            return Err(Error::Rejected(format!(
                "split {id} has another layout than the index at {here}; give both indexes the same"
            )));
        }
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
