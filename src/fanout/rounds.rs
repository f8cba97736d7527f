//! One round of delivery: everything that is pending for one destination, until it fails.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backlog::{Backlog, OwedSplit};
use crate::index::{Delivery, DeliveryState, Index};
use crate::prometheus::write::{RemoteWrite, Transfer};
use crate::split::read::Query;
use crate::storage::Retrier;
use crate::{Error, Job, Result};

/// Small commits of the primary share a commit of the secondary, up to about this many splits.
const SPLITS_PER_COMMIT: usize = 256;
/// How much of a remote write a crash can make us send again.
pub(super) const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// Acknowledgements of secondary indexes, gathered to share one commit of the primary. Losing them
/// is harmless, as an index never takes a split twice.
pub(super) type Acknowledgements = Mutex<Vec<Delivery>>;

pub struct Round<'a> {
    pub backlog: Backlog<'a>,
    pub retrier: &'a Retrier,
    /// Where to gather acknowledgements. With none, each is stored at once.
    pub acknowledgements: Option<&'a Acknowledgements>,
    pub job: &'a Job,
}

impl Round<'_> {
    /// Stores `owed` in `state`, with the retries that were spent on them.
    pub fn store(&self, owed: &mut [OwedSplit], state: DeliveryState) -> Result<()> {
        owed[0].note.retries += self.retrier.take_retries();
        self.backlog.store(owed, state)
    }

    fn acknowledge(&self, owed: &mut [OwedSplit]) -> Result<()> {
        let Some(acknowledgements) = self.acknowledgements else {
            return self.store(owed, DeliveryState::Delivered);
        };
        owed[0].note.retries += self.retrier.take_retries();
        let records = Backlog::records(owed, DeliveryState::Delivered)?;
        acknowledgements.lock().extend(records);
        Ok(())
    }

    /// Leaves `owed` pending, and keeps the count of the retries spent on them.
    pub fn fail(&self, owed: &mut [OwedSplit], error: Error) -> Result<()> {
        let retries = self.retrier.take_retries();
        if retries > 0 {
            owed[0].note.retries += retries;
            self.backlog.store(&mut owed[..1], DeliveryState::Pending)?;
        }
        Err(error)
    }

    /// Passes over the unloads, for a destination that cannot take rows back.
    pub fn without_unloads(&self, owed: Vec<OwedSplit>) -> Result<Vec<OwedSplit>> {
        let (splits, mut unloads): (_, Vec<_>) =
            owed.into_iter().partition(|own| own.note.unload.is_empty());
        if !unloads.is_empty() {
            self.job.warn(format!(
                "{} keeps the rows of the sources that were unloaded or replaced, as rows can \
                 only be added to it",
                self.backlog.destination
            ));
        }
        self.backlog.store(&mut unloads, DeliveryState::Delivered)?;
        Ok(splits)
    }

    /// Copies whole commits, so that the secondary never shows half of one.
    pub fn copy(&self, owed: &mut [OwedSplit], secondary: &Index) -> Result<()> {
        let (total, mut done) = (owed.len(), 0);
        while done < total {
            (self.job).progress("delivering", "splits", done as u64, Some(total as u64));
            let last = owed[total.min(done + SPLITS_PER_COMMIT) - 1]
                .delivery
                .commit;
            // What a commit unloads must go after the earlier rows have come, and before the later.
            let unloading = owed[done..]
                .iter()
                .find(|split| !split.note.unload.is_empty());
            let last = match unloading.map(|split| split.delivery.commit) {
                Some(commit) if commit == owed[done].delivery.commit => commit,
                Some(commit) => last.min(commit - 1),
                None => last,
            };
            let end = owed.partition_point(|split| split.delivery.commit <= last);
            self.adopt(&mut owed[done..end], secondary)?;
            done = end;
        }
        Ok(())
    }

    fn adopt(&self, owed: &mut [OwedSplit], secondary: &Index) -> Result<()> {
        let unloading = owed.iter().find(|split| !split.note.unload.is_empty());
        let unload = unloading.map(|it| (it.delivery.split_id.clone(), it.note.unload.clone()));
        let splits = owed.iter().filter(|split| split.note.unload.is_empty());
        let splits: Vec<_> = splits.map(|split| split.delivery.clone()).collect();
        let adopt = || {
            // Rejected rows of those sources could otherwise be sent again after they were unloaded.
            if unload.is_some() && self.backlog.rejection_of(None, self.job)?.is_some() {
                return Err(Error::Delivery(
                    "an unload waits for rows that were rejected; resend or discard them".into(),
                ));
            }
            // A rejected unload that is sent again would likewise take later rows of its sources.
            let rejected = self
                .backlog
                .splits_in(&[DeliveryState::Rejected], self.job)?;
            if rejected.iter().any(|split| !split.note.unload.is_empty()) {
                return Err(Error::Delivery(
                    "later rows wait for a replace that was rejected; resend or discard it".into(),
                ));
            }
            secondary.adopt(self.backlog.primary, &splits, unload.as_ref(), self.job)
        };
        let same_commit = |a: &OwedSplit, b: &OwedSplit| a.delivery.commit == b.delivery.commit;
        match self.retrier.govern(adopt) {
            Ok(_) => self.acknowledge(owed),
            Err(Error::Rejected(_)) if owed.chunk_by(same_commit).count() > 1 => {
                (owed.chunk_by_mut(same_commit)).try_for_each(|one| self.adopt(one, secondary))
            }
            Err(Error::Rejected(refusal)) => {
                owed[0].note.refusal = Some(refusal);
                self.store(owed, DeliveryState::Rejected)
            }
            Err(error) => self.fail(owed, error),
        }
    }

    /// Sends window by window, oldest first, and within a window first the splits whose transfer has
    /// begun.
    pub fn send(&self, owed: Vec<OwedSplit>, receiver: &RemoteWrite) -> Result<()> {
        let mut begun = HashMap::new();
        for (number, split) in owed.iter().enumerate() {
            let ids = split.note.transfer.iter().flat_map(|t| &t.split_ids);
            begun.extend(ids.map(|id| (id.clone(), number)));
        }
        let total: u64 = owed.iter().map(|split| split.delivery.num_rows).sum();
        let mut groups = BTreeMap::<_, Vec<OwedSplit>>::new();
        for split in owed {
            let transfer = begun.get(&split.delivery.split_id).unwrap_or(&usize::MAX);
            let key = (split.delivery.window_start_secs, *transfer);
            groups.entry(key).or_default().push(split);
        }
        let mut done = 0;
        for mut group in groups.into_values() {
            group.sort_by_key(|split| split.note.transfer.is_none());
            let rows = group.iter().map(|split| split.delivery.num_rows).sum();
            let mut transfer = (group[0].note.transfer.clone())
                .unwrap_or_else(|| Transfer::new(split_ids(&group), rows));
            let before = transfer.pending();
            let mut saved = Instant::now();
            let mut answered = |transfer: &Transfer| {
                let sent = done + rows - transfer.pending();
                self.job.progress("sending", "rows", sent, Some(total));
                if saved.elapsed() >= CHECKPOINT_EVERY {
                    self.checkpoint(&mut group, transfer)?;
                    saved = Instant::now();
                }
                Ok(())
            };
            let all = (self.backlog.primary, &Query::default());
            match transfer.run(all, receiver, self.retrier, &mut answered, self.job) {
                // With nothing sent, later commits to this window can still be merged in.
                Err(error) if transfer.pending() == before => return self.fail(&mut group, error),
                outcome => {
                    self.checkpoint(&mut group, &transfer)?;
                    outcome?;
                }
            }
            done += rows;
        }
        Ok(())
    }

    fn checkpoint(&self, group: &mut [OwedSplit], transfer: &Transfer) -> Result<()> {
        let state = match (transfer.pending(), transfer.rejected()) {
            (0, 0) => DeliveryState::Delivered,
            (0, _) => DeliveryState::Rejected,
            _ => DeliveryState::Pending,
        };
        let only_progress = state == DeliveryState::Pending && group[0].note.in_transfer;
        let changed = if only_progress { 1 } else { group.len() };
        for split in &mut *group {
            split.note.in_transfer = true;
        }
        group[0].note.transfer = Some(transfer.clone());
        self.store(&mut group[..changed], state)
    }
}

fn split_ids(owed: &[OwedSplit]) -> Vec<String> {
    (owed.iter().map(|split| split.delivery.split_id.clone())).collect()
}
