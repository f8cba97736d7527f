//! One round of delivery: everything that is pending for one destination, until it fails.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ledger::{Debt, Ledger};
use super::secondary::Target;
use crate::delivery::remote_write::{RemoteWrite, Transfer};
use crate::index::{Delivery, DeliveryState, Index};
use crate::storage::Retrier;
use crate::{Error, Job, Result};

/// Small commits of the primary share a commit of the secondary, up to about this many splits.
const SPLITS_PER_COMMIT: usize = 256;
/// How much of a remote write a crash can make us send again.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// Acknowledgements of secondary indexes, gathered to share one commit of the primary. Losing them
/// is harmless, as an index never takes a split twice.
pub(super) type Receipts = Mutex<Vec<Delivery>>;

pub(super) struct Round<'a> {
    pub ledger: Ledger<'a>,
    pub retrier: &'a Retrier,
    /// Without these, acknowledgements are stored at once.
    pub receipts: Option<&'a Receipts>,
    pub job: &'a Job,
}

impl Round<'_> {
    pub fn run(&self, target: &Target) -> Result<()> {
        let mut debts = self.ledger.debts(&[DeliveryState::Pending], self.job)?;
        if debts.is_empty() {
            return Ok(());
        }
        match target {
            Target::Write(receiver) => self.send(debts, receiver),
            Target::Index(replica) => {
                let open = || replica.open_or_create(self.ledger.primary, self.job);
                match self.retrier.govern(open) {
                    Ok(index) => self.copy(&mut debts, index),
                    Err(error) => self.fail(&mut debts, error),
                }
            }
        }
    }

    fn store(&self, debts: &mut [Debt], state: DeliveryState) -> Result<()> {
        debts[0].note.retries += self.retrier.take_retries();
        self.ledger.store(debts, state)
    }

    fn acknowledge(&self, debts: &mut [Debt]) -> Result<()> {
        let Some(receipts) = self.receipts else {
            return self.store(debts, DeliveryState::Delivered);
        };
        debts[0].note.retries += self.retrier.take_retries();
        let records = Ledger::records(debts, DeliveryState::Delivered)?;
        receipts.lock().extend(records);
        Ok(())
    }

    /// Leaves `debts` pending, and keeps the count of the retries spent on them.
    fn fail(&self, debts: &mut [Debt], error: Error) -> Result<()> {
        let retries = self.retrier.take_retries();
        if retries > 0 {
            debts[0].note.retries += retries;
            self.ledger.store(&mut debts[..1], DeliveryState::Pending)?;
        }
        Err(error)
    }

    /// Copies whole commits, so that the secondary never shows half of one.
    fn copy(&self, debts: &mut [Debt], secondary: &Index) -> Result<()> {
        let (total, mut done) = (debts.len(), 0);
        while done < total {
            (self.job).progress("delivering", "splits", done as u64, Some(total as u64));
            let last = debts[total.min(done + SPLITS_PER_COMMIT) - 1]
                .delivery
                .commit;
            let end = debts.partition_point(|debt| debt.delivery.commit <= last);
            self.adopt(&mut debts[done..end], secondary)?;
            done = end;
        }
        Ok(())
    }

    fn adopt(&self, debts: &mut [Debt], secondary: &Index) -> Result<()> {
        let ids = split_ids(debts);
        let adopt = || secondary.adopt(self.ledger.primary, &ids, self.job);
        let same_commit = |a: &Debt, b: &Debt| a.delivery.commit == b.delivery.commit;
        match self.retrier.govern(adopt) {
            Ok(_) => self.acknowledge(debts),
            Err(Error::Schema(_)) if debts.chunk_by(same_commit).count() > 1 => {
                (debts.chunk_by_mut(same_commit)).try_for_each(|one| self.adopt(one, secondary))
            }
            Err(Error::Schema(refusal)) => {
                debts[0].note.refusal = Some(refusal);
                self.store(debts, DeliveryState::Rejected)
            }
            Err(error) => self.fail(debts, error),
        }
    }

    /// Sends window by window, oldest first, and in each first what was begun.
    fn send(&self, debts: Vec<Debt>, receiver: &RemoteWrite) -> Result<()> {
        let mut begun = HashMap::new();
        for (number, debt) in debts.iter().enumerate() {
            let ids = debt.note.transfer.iter().flat_map(|t| &t.split_ids);
            begun.extend(ids.map(|id| (id.clone(), number)));
        }
        let total: u64 = debts.iter().map(|debt| debt.delivery.num_rows).sum();
        let mut groups = BTreeMap::<_, Vec<Debt>>::new();
        for debt in debts {
            let transfer = begun.get(&debt.delivery.split_id).unwrap_or(&usize::MAX);
            let key = (debt.delivery.window_start_secs, *transfer);
            groups.entry(key).or_default().push(debt);
        }
        let mut done = 0;
        for mut group in groups.into_values() {
            group.sort_by_key(|debt| debt.note.transfer.is_none());
            let rows = group.iter().map(|debt| debt.delivery.num_rows).sum();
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
            let primary = self.ledger.primary;
            match transfer.run(primary, receiver, self.retrier, &mut answered, self.job) {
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

    fn checkpoint(&self, group: &mut [Debt], transfer: &Transfer) -> Result<()> {
        let state = match (transfer.pending(), transfer.rejected()) {
            (0, 0) => DeliveryState::Delivered,
            (0, _) => DeliveryState::Rejected,
            _ => DeliveryState::Pending,
        };
        let only_progress = state == DeliveryState::Pending && group[0].note.in_transfer;
        let changed = if only_progress { 1 } else { group.len() };
        for debt in &mut *group {
            debt.note.in_transfer = true;
        }
        group[0].note.transfer = Some(transfer.clone());
        self.store(&mut group[..changed], state)
    }
}

fn split_ids(debts: &[Debt]) -> Vec<String> {
    (debts.iter().map(|debt| debt.delivery.split_id.clone())).collect()
}
