//! The splits that one destination is or was owed, as the primary's metastore records them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::index::{Delivery, DeliveryState, Index, SourceId};
use crate::prometheus::write::Transfer;
use crate::quickwit::Receipt;
use crate::{Error, Job, Result};

pub(super) const ALL_STATES: [DeliveryState; 3] = [
    DeliveryState::Pending,
    DeliveryState::Delivered,
    DeliveryState::Rejected,
];
const OPEN_STATES: [DeliveryState; 2] = [DeliveryState::Pending, DeliveryState::Rejected];
const NOTE_VERSION: u32 = 1;

/// What is stored beside a delivery's state.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeliveryNote {
    version: u32,
    /// Retries of the round that began with this split.
    pub retries: u64,
    /// Why a secondary index or Quickwit rejected the split.
    pub refusal: Option<String>,
    /// Remote write sends several splits together. The first of them holds the progress of all.
    pub transfer: Option<Transfer>,
    /// Whether this split is one of those.
    pub in_transfer: bool,
    /// Where its rows went in Quickwit, or were about to go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// The split was given up, and not delivered.
    pub discarded: bool,
    /// If there are any, this is no split: the destination is to unload these sources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unload: Vec<SourceId>,
    /// If given, this is no split but the sum of many, with their delivered and skipped rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summed: Option<(u64, u64)>,
}

/// One split owed to one destination.
pub struct OwedSplit {
    pub delivery: Delivery,
    pub note: DeliveryNote,
}

impl OwedSplit {
    pub fn new(mut delivery: Delivery) -> Result<Self> {
        let note: Option<DeliveryNote> = serde_json::from_value(delivery.note.take())
            .unwrap_or_else(|_| {
                Some(DeliveryNote {
                    version: u32::MAX,
                    ..DeliveryNote::default()
                })
            });
        let note = note.unwrap_or_default();
        if note.version > NOTE_VERSION {
            return Err(Error::Version(format!(
                "the deliveries to {} were recorded by a newer sortsplit; upgrade",
                delivery.destination
            )));
        }
        Ok(Self { delivery, note })
    }

    /// The typed error of a rejection that is recorded with this split.
    pub fn rejection(&self) -> Option<Error> {
        let transfer = self.note.transfer.as_ref();
        let by_receiver = transfer.and_then(|t| t.rejection.as_ref().map(|r| r.to_error()));
        let error = by_receiver.or_else(|| self.note.refusal.clone().map(Error::Rejected));
        error.filter(|_| !self.note.discarded)
    }

    /// Whether it was delivered, and not given up.
    pub fn is_acknowledged(&self) -> bool {
        self.delivery.state == DeliveryState::Delivered && !self.note.discarded
    }

    /// Its receipt from Quickwit, if the parts that it lists are known to have been published.
    pub fn published(&self) -> Option<&Receipt> {
        let is_partial = |own: &Receipt| own.rows_expired > 0 && self.note.refusal.is_some();
        (self.note.receipt.as_ref()).filter(|own| self.is_acknowledged() || is_partial(own))
    }

    /// Whether this split, or the transfer whose progress it holds, has one of `split_ids`.
    fn covers(&self, split_ids: &[String]) -> bool {
        match &self.note.transfer {
            Some(transfer) => transfer.split_ids.iter().any(|id| split_ids.contains(id)),
            None => split_ids.contains(&self.delivery.split_id),
        }
    }
}

/// Stores deliveries to any destinations in one commit. It ignores interruption: what a destination
/// has acknowledged should not be sent again.
pub(super) fn settle(primary: &Index, deliveries: &[Delivery]) -> Result<()> {
    match deliveries.is_empty() {
        true => Ok(()),
        false => primary.settle(deliveries, &Job::default()),
    }
}

pub struct Backlog<'a> {
    pub primary: &'a Index,
    pub destination: &'a str,
}

impl<'a> Backlog<'a> {
    pub fn new(primary: &'a Index, destination: &'a str) -> Self {
        Self {
            primary,
            destination,
        }
    }

    /// Oldest commit first.
    pub fn splits_in(&self, states: &[DeliveryState], job: &Job) -> Result<Vec<OwedSplit>> {
        let deliveries = (self.primary).deliveries(Some(self.destination), states, job)?;
        deliveries.into_iter().map(OwedSplit::new).collect()
    }

    /// Stores `owed` in `state`, all or none.
    pub fn store(&self, owed: &mut [OwedSplit], state: DeliveryState) -> Result<()> {
        settle(self.primary, &Self::records(owed, state)?)
    }

    /// Puts `owed` in `state`, and gives them in the form that [`settle`] stores.
    pub fn records(owed: &mut [OwedSplit], state: DeliveryState) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::with_capacity(owed.len());
        for OwedSplit { delivery, note } in owed {
            delivery.state = state;
            let mut stored = delivery.clone();
            if *note != DeliveryNote::default() {
                note.version = NOTE_VERSION;
                stored.note = serde_json::to_value(&*note)
                    .map_err(|error| Error::Internal(error.to_string()))?;
            }
            deliveries.push(stored);
        }
        Ok(deliveries)
    }

    /// Makes rejected rows pending again.
    pub fn requeue(&self, job: &Job) -> Result<()> {
        let mut owed = self.splits_in(&[DeliveryState::Rejected], job)?;
        for OwedSplit { note, .. } in &mut owed {
            note.refusal = None;
            note.transfer.iter_mut().for_each(Transfer::requeue);
        }
        self.store(&mut owed, DeliveryState::Pending)
    }

    /// Why any split, or any of `split_ids`, stands rejected.
    pub fn rejection_of(&self, split_ids: Option<&[String]>, job: &Job) -> Result<Option<Error>> {
        let owed = self.splits_in(&[DeliveryState::Rejected], job)?;
        let mut covering = owed
            .iter()
            .filter(|split| split_ids.is_none_or(|ids| split.covers(ids)));
        Ok(covering.find_map(OwedSplit::rejection))
    }

    /// Owes the pending and rejected splits to `replacement` too, apart from those it was ever owed.
    pub fn owe_also(&self, replacement: &str, job: &Job) -> Result<()> {
        let known = self
            .primary
            .deliveries(Some(replacement), &ALL_STATES, job)?;
        let known: HashSet<_> = known.into_iter().map(|known| known.split_id).collect();
        let mut open = (self.primary).deliveries(Some(self.destination), &OPEN_STATES, job)?;
        open.retain(|delivery| !known.contains(&delivery.split_id));
        self.primary.owe_also(&open, replacement, job)
    }

    /// Gives up every split that is pending or rejected.
    pub fn discard(&self, job: &Job) -> Result<()> {
        let mut owed = self.splits_in(&OPEN_STATES, job)?;
        for split in &mut owed {
            split.note.discarded = true;
        }
        self.store(&mut owed, DeliveryState::Delivered)
    }
}
