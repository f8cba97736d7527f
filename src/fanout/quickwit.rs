//! Quickwit as a destination: its receipts, in the primary's records.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::slice;

use super::backlog::{ALL_STATES, Backlog, OwedSplit};
use super::report::Account;
use super::rounds::Round;
use super::store::SplitStore;
use crate::index::{CommitSummary, DeliveryState, Index, Snapshot};
use crate::quickwit::{Quickwit, QuickwitIndex, Receipt, Shipment};
use crate::split::read::{ParquetFile, Query, ReadOptions};
use crate::storage::Retrier;
use crate::{Error, Job, Result};

fn expiry(receipt: &Receipt) -> Option<String> {
    (receipt.rows_expired > 0).then(|| {
        "the retention of the Quickwit index would delete these rows; lengthen its period".into()
    })
}

/// The splits of Quickwit's that hold other rows than any that is still owed. Those from before
/// the primary last lost rows may not, as the same rows may have been loaded again.
fn delivered_parts(backlog: &Backlog<'_>, job: &Job) -> Result<HashSet<String>> {
    let history = backlog.primary.history(None, job)?;
    let has_lost = |commit: &&CommitSummary| {
        commit.rows_removed > Some(0) || ["restore", "repair"].contains(&commit.operation)
    };
    let since = history
        .iter()
        .rfind(has_lost)
        .map_or(0, |commit| commit.number);
    let delivered = backlog.splits_in(&[DeliveryState::Delivered], job)?;
    let receipts = (delivered.into_iter())
        .filter(|split| split.is_acknowledged() && split.delivery.commit >= since);
    let parts = receipts
        .filter_map(|split| split.note.receipt)
        .flat_map(|own| own.parts);
    Ok(parts.map(|part| part.split_id).collect())
}

/// Delivers the splits in turn, and stores what became of each.
fn deliver(to: &QuickwitIndex, round: &Round<'_>, owed: &mut [OwedSplit]) -> Result<()> {
    let (primary, job, total) = (round.backlog.primary, round.job, owed.len() as u64);
    let (before, since) = (OnceCell::new(), RefCell::new(HashSet::new()));
    let holds_others = |id: &str| {
        if before.get().is_none() {
            let _ = before.set(delivered_parts(&round.backlog, job)?);
        }
        Ok(before.get().is_some_and(|ids| ids.contains(id)) || since.borrow().contains(id))
    };
    for (done, split) in (0..).zip(owed) {
        job.progress("delivering", "splits", done, Some(total));
        let earlier = split.note.receipt.clone();
        let shipment = Shipment {
            to,
            split: primary.split_location(&split.delivery.split_id).open(job)?,
            query: None,
            earlier: earlier.as_ref(),
            may_be_repeat: false,
            holds_others: &holds_others,
            job,
        };
        let outcome = shipment.deliver(&mut |receipt| {
            split.note.receipt = Some(receipt.clone());
            round.store(slice::from_mut(split), DeliveryState::Pending)
        });
        match outcome {
            Ok(receipt) => {
                let ids = receipt.parts.iter().map(|part| part.split_id.clone());
                since.borrow_mut().extend(ids);
                (split.note.refusal, split.note.receipt) = (expiry(&receipt), Some(receipt));
            }
            Err(Error::Rejected(refusal)) => split.note.refusal = Some(refusal),
            Err(error) => return round.fail(slice::from_mut(split), error),
        }
        let state = match split.note.refusal {
            Some(_) => DeliveryState::Rejected,
            None => DeliveryState::Delivered,
        };
        round.store(slice::from_mut(split), state)?;
    }
    Ok(())
}

impl SplitStore for Quickwit {
    fn identity(&self) -> String {
        Quickwit::identity(self)
    }

    fn deliver(&self, round: &Round<'_>, mut owed: Vec<OwedSplit>) -> Result<()> {
        if owed.is_empty() {
            return Ok(());
        }
        round.retrier.govern(|| match self.open(round.job) {
            Ok(index) => deliver(&index, round, &mut owed),
            Err(error) => round.fail(&mut owed, error),
        })
    }

    fn send(
        &self,
        from: &Index,
        snapshot: &Snapshot,
        retrier: &Retrier,
        job: &Job,
    ) -> Result<Account> {
        let to = &retrier.govern(|| self.open(job))?;
        let (mut account, mut sent) = (Account::new(&self.to_string()), HashSet::new());
        let no_columns = ReadOptions {
            columns: Some(Vec::new()),
            ..ReadOptions::default()
        };
        for (done, split) in (0..).zip(&snapshot.splits) {
            job.progress(
                "sending",
                "splits",
                done,
                Some(snapshot.splits.len() as u64),
            );
            let object = from.split_location(&split.split_id).open(job)?;
            let file = ParquetFile::from_object(object.clone(), split.path.clone())?;
            let (passing, _) = file.read(&snapshot.query, &no_columns, job)?;
            let rows = passing.num_rows() as u64;
            if rows == 0 {
                continue;
            }
            let shipment = Shipment {
                to,
                split: object,
                query: (rows < split.num_rows).then_some(&snapshot.query),
                earlier: None,
                may_be_repeat: true,
                holds_others: &|id| Ok(sent.contains(id)),
                job,
            };
            let (receipt, rejected, refusal) = match retrier
                .govern(|| shipment.deliver(&mut |_| Ok(())))
            {
                Ok(receipt) => {
                    let (expired, refusal) = (receipt.rows_expired, expiry(&receipt));
                    (receipt, expired, refusal)
                }
                Err(Error::Rejected(refusal)) => (Receipt::default(), rows, Some(refusal)),
                Err(error) => return Err(error.context("the send stopped, and is safe to repeat")),
            };
            account.rows_admitted += rows;
            account.rows_delivered += receipt.rows_sent();
            account.rows_rejected += rejected;
            account.rows_skipped += rows - receipt.rows_sent() - rejected;
            account.error = account.error.or(refusal.map(Error::Rejected));
            sent.extend(receipt.parts.into_iter().map(|part| part.split_id));
        }
        Ok(account)
    }

    fn audit(&self, backlog: &Backlog<'_>, job: &Job) -> Result<Account> {
        // In this order, a delivery made meanwhile does not look lost.
        let owed = backlog.splits_in(&ALL_STATES, job)?;
        let mut account = Account::new(backlog.destination);
        owed.iter().for_each(|split| account.add(split));
        let receipts = owed.iter().filter_map(OwedSplit::published);
        let parts: Vec<_> = receipts.flat_map(|receipt| &receipt.parts).collect();
        let live = backlog.primary.snapshot(&Query::default(), job)?.splits;
        let sources: Vec<_> = live.iter().map(|split| split.split_id.as_str()).collect();
        let (stored, problems) = self.open(job)?.audit(&parts, &sources, job)?;
        (account.rows_stored, account.problems) = (Some(stored), problems);
        Ok(account)
    }
}
