//! Keeping the records of deliveries few, where commits never end.

use super::Fanout;
use super::backlog::{Backlog, DeliveryNote, OwedSplit};
use super::report::Account;
use super::secondary::Recipient;
use crate::index::{Delivery, DeliveryState, Index};
use crate::{Job, Result};

/// The fewest and the most records that become one.
const SUMMED_AT_ONCE: (usize, usize) = (32, 20_000);

impl Fanout {
    /// Replaces the records of splits that were delivered and then collected by their sums.
    /// Accounts stay the same. Quickwit's receipts are kept, since its audit reads them.
    pub fn sum_deliveries(&self, job: &Job) -> Result<()> {
        self.destinations.iter().try_for_each(|destination| {
            let backlog = destination.backlog();
            match &destination.recipient {
                Recipient::Index(replica) => {
                    (replica.if_open()).map_or(Ok(()), |index| sum(&backlog, Some(index), job))
                }
                Recipient::Write(_) => sum(&backlog, None, job),
                Recipient::Splits(_) => Ok(()),
            }
        })
    }
}

fn sum(backlog: &Backlog<'_>, secondary: Option<&Index>, job: &Job) -> Result<()> {
    let spent = backlog.primary.spent_deliveries(backlog.destination, job)?;
    let mut spent = (spent.into_iter().map(OwedSplit::new)).collect::<Result<Vec<_>>>()?;
    let adopted = secondary.map(|index| index.adopted(job)).transpose()?;
    spent.retain(|own @ OwedSplit { delivery, note }| {
        let rows = Some(&delivery.num_rows);
        let is_held = (adopted.as_ref()).is_none_or(|all| all.get(&delivery.split_id) == rows);
        own.is_acknowledged() && is_held && note.unload.is_empty() && note.summed.is_none()
    });
    let (fewest, most) = SUMMED_AT_ONCE;
    for splits in spent.chunks(most).filter(|splits| splits.len() >= fewest) {
        let mut account = Account::default();
        splits.iter().for_each(|split| account.add(split));
        let mut note = DeliveryNote::default();
        note.retries = account.retries;
        note.summed = Some((account.rows_delivered, account.rows_skipped));
        let delivery = Delivery {
            num_rows: account.rows_admitted,
            ..splits[splits.len() - 1].delivery.clone()
        };
        let ids: Vec<_> = splits.iter().map(|s| s.delivery.split_id.clone()).collect();
        for sum in Backlog::records(
            &mut [OwedSplit { delivery, note }],
            DeliveryState::Delivered,
        )? {
            backlog.primary.sum_deliveries(&ids, sum, secondary, job)?;
        }
    }
    Ok(())
}
