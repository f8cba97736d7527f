//! What the primary's metastore says of one destination.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::delivery::remote_write::Transfer;
use crate::index::{Delivery, DeliveryState, Index};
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
pub(super) struct Note {
    version: u32,
    /// Retries of the round that began with this split.
    pub retries: u64,
    /// Why a secondary index rejected the split.
    pub refusal: Option<String>,
    /// Remote write sends splits together. The first holds their progress, and all are marked.
    pub transfer: Option<Transfer>,
    pub in_transfer: bool,
    /// The debt was given up, not paid.
    pub discarded: bool,
}

/// One split owed to one destination.
pub(super) struct Debt {
    pub delivery: Delivery,
    pub note: Note,
}

impl Debt {
    pub fn new(mut delivery: Delivery) -> Result<Self> {
        let note: Option<Note> =
            serde_json::from_value(delivery.note.take()).unwrap_or_else(|_| {
                Some(Note {
                    version: u32::MAX,
                    ..Note::default()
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

    /// The typed error of a rejection that this debt records.
    pub fn rejection(&self) -> Option<Error> {
        let transfer = self.note.transfer.as_ref();
        let by_receiver = transfer.and_then(|t| t.rejection.as_ref().map(|r| r.to_error()));
        let error = by_receiver.or_else(|| self.note.refusal.clone().map(Error::Schema));
        error.filter(|_| !self.note.discarded)
    }

    /// Whether this debt, or the transfer that it leads, has one of `split_ids`.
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

pub(super) struct Ledger<'a> {
    pub primary: &'a Index,
    pub destination: &'a str,
}

impl<'a> Ledger<'a> {
    pub fn new(primary: &'a Index, destination: &'a str) -> Self {
        Self {
            primary,
            destination,
        }
    }

    /// Oldest commit first.
    pub fn debts(&self, states: &[DeliveryState], job: &Job) -> Result<Vec<Debt>> {
        let deliveries = (self.primary).deliveries(Some(self.destination), states, job)?;
        deliveries.into_iter().map(Debt::new).collect()
    }

    /// Stores `debts` in `state`, all or none.
    pub fn store(&self, debts: &mut [Debt], state: DeliveryState) -> Result<()> {
        settle(self.primary, &Self::records(debts, state)?)
    }

    /// Puts `debts` in `state`, and gives them in the form that [`settle`] stores.
    pub fn records(debts: &mut [Debt], state: DeliveryState) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::with_capacity(debts.len());
        for Debt { delivery, note } in debts {
            delivery.state = state;
            let mut stored = delivery.clone();
            if *note != Note::default() {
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
        let mut debts = self.debts(&[DeliveryState::Rejected], job)?;
        for Debt { note, .. } in &mut debts {
            note.refusal = None;
            note.transfer.iter_mut().for_each(Transfer::requeue);
        }
        self.store(&mut debts, DeliveryState::Pending)
    }

    /// Why any split, or any of `split_ids`, stands rejected.
    pub fn rejection_of(&self, split_ids: Option<&[String]>, job: &Job) -> Result<Option<Error>> {
        let debts = self.debts(&[DeliveryState::Rejected], job)?;
        let mut covering = debts
            .iter()
            .filter(|debt| split_ids.is_none_or(|ids| debt.covers(ids)));
        Ok(covering.find_map(Debt::rejection))
    }

    /// Makes `heir` owed what is open here, unless it has been owed that already.
    pub fn copy_debts(&self, heir: &str, job: &Job) -> Result<()> {
        let known = self.primary.deliveries(Some(heir), &ALL_STATES, job)?;
        let known: HashSet<_> = known.into_iter().map(|known| known.split_id).collect();
        let mut open = (self.primary).deliveries(Some(self.destination), &OPEN_STATES, job)?;
        open.retain(|delivery| !known.contains(&delivery.split_id));
        self.primary.owe_also(&open, heir, job)
    }

    /// Closes every open debt unpaid.
    pub fn discard(&self, job: &Job) -> Result<()> {
        let mut debts = self.debts(&OPEN_STATES, job)?;
        for debt in &mut debts {
            debt.note.discarded = true;
        }
        self.store(&mut debts, DeliveryState::Delivered)
    }
}
