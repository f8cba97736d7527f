//! Replacing the records of old deliveries by their sum, on both sides.

use crate::index::Index;
use crate::index::catalog::commit::{Mark, MarkKind, Operation, new_id};
use crate::index::catalog::delivery::{Delivery, DeliveryState};
use crate::{Job, Result};

impl Index {
    /// The finished deliveries to `destination` whose splits gc has taken, oldest commit first.
    /// Those can never be sent again, so only their counts still matter.
    pub fn spent_deliveries(&self, destination: &str, job: &Job) -> Result<Vec<Delivery>> {
        let delivered = self.deliveries(Some(destination), &[DeliveryState::Delivered], job)?;
        self.read(job, |transaction| {
            let mut spent = Vec::new();
            for delivery in &delivered {
                let is_gone = transaction.split(&delivery.split_id)?.is_none();
                spent.extend(is_gone.then(|| delivery.clone()));
            }
            Ok(spent)
        })
    }

    /// Puts `sum`, under a new id, in the place of the deliveries of `split_ids` to its destination.
    /// `secondary` is that destination if it is an index, and has adopted them all.
    ///
    /// It gains its mark of the sum first, and loses the others last, so that the two sides agree
    /// wherever this stops.
    pub fn sum_deliveries(
        &self,
        split_ids: &[String],
        mut sum: Delivery,
        secondary: Option<&Self>,
        job: &Job,
    ) -> Result<()> {
        sum.split_id = new_id();
        if let Some(secondary) = secondary {
            secondary.commit(Operation::Gc, &[], job, |_, _, commit| {
                (commit.marks).push(Mark::new(MarkKind::Adopted, &sum.split_id, sum.num_rows));
                Ok(true)
            })?;
        }
        let is_summed = self.commit(Operation::Settle, &[], job, |transaction, _, commit| {
            for split_id in split_ids {
                // Another server may just have summed it.
                if !transaction.has_delivery(split_id, &sum.destination)? {
                    return Ok(false);
                }
                (commit.removed_deliveries).push((split_id.clone(), sum.destination.clone()));
            }
            commit.deliveries.push(sum.clone());
            Ok(true)
        })?;
        if let Some(secondary) = secondary.filter(|_| is_summed) {
            secondary.commit(Operation::Gc, &[], job, |_, _, commit| {
                (split_ids.iter()).for_each(|id| commit.remove_mark(MarkKind::Adopted, id));
                Ok(true)
            })?;
        }
        Ok(())
    }
}
