//! Counting both sides of each destination.

use indexmap::IndexMap;
use serde::Serialize;

use super::backlog::{ALL_STATES, Backlog, OwedSplit};
use crate::index::{DeliveryState, Index};
use crate::split::read::Query;
use crate::{Error, Job, Result};

/// Where a destination stands. The admitted rows are the sum of the next five counts.
#[derive(Debug, Default, Serialize)]
pub struct Account {
    /// Its name, without credentials.
    pub destination: String,
    /// Rows that the primary committed for it.
    pub rows_admitted: u64,
    /// Rows that it acknowledged.
    pub rows_delivered: u64,
    /// Rows still to be sent.
    pub rows_pending: u64,
    /// Rows that it refused. They are kept, and can be sent again.
    pub rows_rejected: u64,
    /// Rows that are no sample of their own, and so were not for remote write to send.
    pub rows_skipped: u64,
    /// Rows that were given up.
    pub rows_discarded: u64,
    /// Requests that were repeats.
    pub retries: u64,
    /// The rows that a secondary index holds, where that was looked at.
    pub rows_stored: Option<u64>,
    /// Where the store and these counts disagree.
    pub problems: Vec<String>,
    /// Why rows are pending or rejected, if known.
    #[serde(skip)]
    pub error: Option<Error>,
}

impl Account {
    pub(super) fn new(destination: &str) -> Self {
        Self {
            destination: destination.to_owned(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, split: &OwedSplit) {
        let (rows, note) = (split.delivery.num_rows, &split.note);
        let (delivered, pending, rejected) = match (&note.transfer, split.delivery.state) {
            (Some(transfer), _) => {
                self.rows_skipped += transfer.skipped();
                (transfer.delivered, transfer.pending(), transfer.rejected())
            }
            _ if let Some((delivered, skipped)) = note.summed => {
                self.rows_skipped += skipped;
                (delivered, 0, 0)
            }
            _ if note.in_transfer => (0, 0, 0),
            _ if let Some(receipt) = split.published() => {
                let delivered = receipt.rows_sent() + receipt.rows_held;
                self.rows_skipped += rows.saturating_sub(delivered + receipt.rows_expired);
                (delivered, 0, receipt.rows_expired)
            }
            (_, DeliveryState::Rejected) => (0, 0, rows),
            (_, DeliveryState::Delivered) if !note.discarded => (rows, 0, 0),
            _ => (0, rows, 0),
        };
        self.rows_admitted += rows;
        self.rows_delivered += delivered;
        self.retries += note.retries;
        if note.discarded {
            self.rows_discarded += pending + rejected;
        } else {
            self.rows_pending += pending;
            self.rows_rejected += rejected;
        }
        self.error = self.error.take().or_else(|| split.rejection());
    }
}

/// The accounts of `names`, in order, then those of the primary's other destinations.
pub(super) fn accounts(primary: &Index, names: &[&str], job: &Job) -> Result<Vec<Account>> {
    let named = names.iter().map(|&n| (n.to_owned(), Account::new(n)));
    let mut accounts: IndexMap<String, Account> = named.collect();
    for delivery in primary.deliveries(None, &ALL_STATES, job)? {
        let account = accounts.entry(delivery.destination.clone());
        let account = account.or_insert_with_key(|name| Account::new(name));
        account.add(&OwedSplit::new(delivery)?);
    }
    Ok(accounts.into_values().collect())
}

/// The account of a secondary index, checked against its own metastore and files.
pub(super) fn audit(backlog: &Backlog<'_>, secondary: &Index, job: &Job) -> Result<Account> {
    // In this order, a delivery made meanwhile looks neither lost nor foreign.
    let owed = backlog.splits_in(&ALL_STATES, job)?;
    let live = secondary.snapshot(&Query::default(), job)?.splits;
    let adopted = secondary.adopted(job)?;
    let sent = secondary.receipt(backlog.primary, job)?;
    let ours = (backlog.primary).deliveries(Some(backlog.destination), &ALL_STATES, job)?;

    let mut account = Account::new(backlog.destination);
    let mut lost = 0;
    for split in &owed {
        account.add(split);
        let delivery = &split.delivery;
        if split.is_acknowledged() && delivery.commit > sent.all_through {
            let held = adopted.get(&delivery.split_id).copied().unwrap_or(0);
            lost += delivery.num_rows.saturating_sub(held);
        }
    }
    if lost > 0 {
        let problem =
            format!("it has no record of {lost} rows that it acknowledged; send() fills it");
        account.problems.push(problem);
    }
    let missing = secondary.missing_files(job)?;
    let unreadable: u64 = missing.iter().map(|split| split.num_rows).sum();
    if let Some(first) = missing.first() {
        account.problems.push(format!(
            "{unreadable} rows are in files that are missing or have the wrong size, such as {}",
            secondary.split_location(&first.split_id)
        ));
    }
    let stored: u64 = live.iter().map(|split| split.num_rows).sum();
    let delivered: u64 = ours.iter().filter_map(|d| adopted.get(&d.split_id)).sum();
    let received = delivered + sent.rows;
    if stored > received {
        account.problems.push(format!(
            "it holds {} rows more than this primary sent, so something else writes to it",
            stored - received
        ));
    }
    account.rows_stored = Some(stored.saturating_sub(unreadable));
    Ok(account)
}
