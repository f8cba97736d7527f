//! The kinds of destination.

use std::fmt;
use std::sync::OnceLock;

use super::rounds::Round;
use super::store::SplitStore;
use crate::index::{DeliveryState, Index};
use crate::prometheus::read::RemoteRead;
use crate::prometheus::write::RemoteWrite;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// A store beside the primary.
pub enum Secondary {
    /// It gets the primary's splits, and is read.
    Index(Replica),
    /// It gets the primary's samples.
    Write(RemoteWrite),
    /// It gets the primary's splits.
    Splits(Box<dyn SplitStore>),
    /// It is only read.
    Read(RemoteRead),
}

/// A secondary that is delivered to.
pub(super) enum Recipient {
    Index(Replica),
    Write(RemoteWrite),
    Splits(Box<dyn SplitStore>),
}

impl Recipient {
    /// Delivers all that is pending.
    pub fn deliver(&self, round: &Round<'_>) -> Result<()> {
        let mut owed = (round.backlog).splits_in(&[DeliveryState::Pending], round.job)?;
        if owed.is_empty() {
            return Ok(());
        }
        match self {
            Self::Write(receiver) => round.send(round.without_unloads(owed)?, receiver),
            Self::Splits(store) => store.deliver(round, round.without_unloads(owed)?),
            Self::Index(replica) => {
                let open = || replica.open_or_create(round.backlog.primary, round.job);
                match round.retrier.govern(open) {
                    Ok(index) => match round.copy(&mut owed, index) {
                        Err(Error::Conflict(_)) if replica.follow_successor(round.job) => {
                            self.deliver(round)
                        }
                        outcome => outcome,
                    },
                    Err(error) => round.fail(&mut owed, error),
                }
            }
        }
    }

    /// What the primary's records call it.
    pub fn name(&self) -> String {
        match self {
            Self::Index(replica) => replica.to_string(),
            Self::Write(receiver) => receiver.to_string(),
            Self::Splits(store) => store.to_string(),
        }
    }
}

/// A secondary index, which may be out of reach or not exist yet. It displays as the name under
/// which the primary records what it is owed, which is the same from any working folder.
pub struct Replica {
    name: String,
    location: Location,
    metastore: Option<String>,
    index: OnceLock<Index>,
    /// The index that has taken the place of a lost one. None is looked for if that was given open.
    successor: Option<OnceLock<Box<Self>>>,
}

impl Replica {
    /// The index at `location`. If there is none, it is made with the primary's settings.
    pub fn at(location: Location, metastore: Option<String>) -> Self {
        Self {
            name: match location.local_path() {
                Some(_) => location.identity(),
                None => location.to_string(),
            },
            location,
            metastore,
            index: OnceLock::new(),
            successor: Some(OnceLock::new()),
        }
    }

    /// An index that is open already.
    pub fn opened(index: Index) -> Self {
        let location = index.location().clone();
        Self {
            index: index.into(),
            successor: None,
            ..Self::at(location, None)
        }
    }

    /// Two replicas that share any of these cannot be told apart.
    pub(super) fn identities(&self) -> Vec<String> {
        let uid = self.index.get().map(|index| index.uid().to_owned());
        let places = [self.name.clone(), self.location.identity()];
        places.into_iter().chain(uid).collect()
    }

    /// Sets up a local index now, so that it can be read before the first delivery.
    pub(super) fn prepare(&self, primary: &Index, job: &Job) -> Result<()> {
        if self.index.get().is_some()
            || self.metastore.is_some()
            || self.location.local_path().is_none()
        {
            return Ok(());
        }
        match self.open_or_create(primary, job) {
            Err(error @ (Error::Argument(_) | Error::Interrupted)) => Err(error),
            // Any other failure comes up again with the first delivery.
            _ => Ok(()),
        }
    }

    pub(super) fn if_open(&self) -> Option<&Index> {
        self.current().index.get()
    }

    fn current(&self) -> &Self {
        let successor = self.successor.as_ref().and_then(OnceLock::get);
        successor.map_or(self, |successor| successor.current())
    }

    /// Goes over to another index that a send has begun in the place of this one. False if there
    /// is none.
    fn follow_successor(&self, job: &Job) -> bool {
        let current = self.current();
        let (Some(lost), Some(successor)) = (current.index.get(), &current.successor) else {
            return false;
        };
        let fresh = Self::at(self.location.clone(), self.metastore.clone());
        let is_other = fresh.open(job).is_ok_and(|index| index.uid() != lost.uid());
        is_other && successor.set(Box::new(fresh)).is_ok()
    }

    /// As [`Self::open`], after a look at whether another index has taken its place.
    pub(super) fn open_latest(&self, job: &Job) -> Result<&Index> {
        self.follow_successor(job);
        self.open(job)
    }

    pub(super) fn open(&self, job: &Job) -> Result<&Index> {
        if let Some(index) = self.current().index.get() {
            return Ok(index);
        }
        let index = Index::open(&self.location, self.metastore.as_deref(), job)?;
        Ok(self.index.get_or_init(|| index))
    }

    pub(super) fn open_or_create(&self, primary: &Index, job: &Job) -> Result<&Index> {
        let was_filled = || {
            let delivered = primary.deliveries(Some(&self.name), &[DeliveryState::Delivered], job);
            delivered.map(|delivered| !delivered.is_empty())
        };
        match self.open(job) {
            // One that was filled and is gone, as on an unmounted disk, must not be begun anew.
            Err(error @ Error::NotFound(_)) if was_filled()? => {
                Err(error.context("if the secondary is lost for good, send() fills it anew"))
            }
            Ok(_) | Err(Error::NotFound(_)) => self.open_or_begin(primary, job),
            Err(error) => Err(error),
        }
    }

    /// The same, but one that is gone is begun anew.
    pub(super) fn open_or_begin(&self, primary: &Index, job: &Job) -> Result<&Index> {
        let index = match self.open(job) {
            Err(Error::NotFound(_)) => {
                let (metastore, settings) = (self.metastore.as_deref(), primary.settings(job)?);
                let index = Index::create(&self.location, metastore, settings, true, job)?;
                self.index.get_or_init(|| index)
            }
            opened => opened?,
        };
        if index.uid() == primary.uid() {
            return Err(Error::Argument(format!(
                "{self} is the same store as the primary, or a copy of its folder; give another \
                 index"
            )));
        }
        Ok(index)
    }
}

impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
