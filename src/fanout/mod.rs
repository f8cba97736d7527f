//! One index with several destinations.
//!
//! A commit of the primary also records which secondaries its splits are owed to. That record is
//! the only queue. A thread per destination delivers from it in the background, and
//! [`Fanout::sync`] does so on demand.

mod backlog;
mod destination;
mod quickwit;
mod report;
mod rounds;
mod secondary;
mod send;
mod store;
mod summing;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Deserialize;

pub use destination::wait_for_deliveries;
pub use report::Account;
pub use secondary::{Replica, Secondary};
pub use send::send;
pub use store::SplitStore;

use self::destination::FanoutDestination;
use self::rounds::Acknowledgements;
use self::secondary::Recipient;
use crate::core::job::catch_panic;
use crate::index::{Committed, Deletion, Index};
use crate::model::SeriesSet;
use crate::prometheus::read::RemoteRead;
use crate::prometheus::write::restore_read_back;
use crate::split::read::Query;
use crate::storage::Retry;
use crate::{Error, Job, Result, Table};

/// When an append counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Once the primary has committed.
    Independent,
    /// Once every destination has acknowledged.
    Joined,
}

/// A primary index and its secondaries.
pub struct Fanout {
    primary: Index,
    destinations: Vec<Arc<FanoutDestination>>,
    readers: Vec<RemoteRead>,
    mode: Mode,
}

impl Fanout {
    /// Refuses two destinations that are one store. A secondary that is down is no error.
    pub fn new(
        primary: &Index,
        secondaries: Vec<Secondary>,
        mode: Mode,
        retry: Retry,
        job: &Job,
    ) -> Result<Self> {
        let (mut recipients, mut readers) = (Vec::new(), Vec::new());
        let mut seen = HashMap::new();
        let mut claim = |name: String, identities: Vec<String>| {
            let mut earlier = identities.iter().filter_map(|identity| seen.get(identity));
            if let Some(other) = earlier.next() {
                return Err(Error::Argument(format!(
                    "{other} and {name} are the same store, which would get every row twice; \
                     give it once"
                )));
            }
            seen.extend(identities.into_iter().map(|id| (id, name.clone())));
            Ok(())
        };
        let itself = Replica::opened(primary.clone());
        claim(format!("the primary {itself}"), itself.identities())?;
        for secondary in secondaries {
            match secondary {
                Secondary::Index(replica) => {
                    claim(replica.to_string(), replica.identities())?;
                    recipients.push(Recipient::Index(replica));
                }
                Secondary::Write(receiver) => {
                    claim(receiver.to_string(), vec![receiver.endpoint.identity()])?;
                    recipients.push(Recipient::Write(receiver));
                }
                Secondary::Splits(store) => {
                    claim(store.to_string(), vec![store.identity()])?;
                    recipients.push(Recipient::Splits(store));
                }
                Secondary::Read(reader) => {
                    claim(reader.to_string(), vec![reader.identity()])?;
                    readers.push(reader);
                }
            }
        }
        for recipient in &recipients {
            if let Recipient::Index(replica) = recipient {
                replica.prepare(primary, job)?;
            }
        }
        let destinations: Vec<_> = (recipients.into_iter())
            .map(|recipient| Arc::new(FanoutDestination::new(primary.clone(), recipient, retry)))
            .collect();
        let names = destinations
            .iter()
            .map(|destination| destination.name.clone());
        Ok(Self {
            primary: primary.owing(names.collect(), mode == Mode::Joined),
            destinations,
            readers,
            mode,
        })
    }

    /// The primary. What is committed through this handle is owed to the secondaries.
    pub fn primary(&self) -> &Index {
        &self.primary
    }

    /// The secondary indexes that have been reached so far.
    pub fn open_indexes(&self) -> impl Iterator<Item = &Index> {
        (self.destinations.iter()).filter_map(|destination| match &destination.recipient {
            Recipient::Index(replica) => replica.if_open(),
            _ => None,
        })
    }

    /// Follows a commit through [`Fanout::primary`]: starts delivery in the background or, when
    /// joined, delivers. The splits of a repeated commit are not known, so all that was rejected is
    /// then sent again.
    pub fn committed(&self, commit: &Committed, job: &Job) -> Result<()> {
        if self.mode == Mode::Independent {
            return self.destinations.iter().try_for_each(|d| d.wake(job));
        }
        let ids: Vec<_> = commit.splits.iter().map(|s| s.split_id.clone()).collect();
        let split_ids = (!commit.repeated).then_some(ids.as_slice());
        let acknowledgements = Acknowledgements::default();
        let outcomes = each(&self.destinations, job, |destination| {
            let backlog = destination.backlog();
            if split_ids.is_none() {
                backlog.requeue(job)?;
            }
            destination.deliver(Some(&acknowledgements), job)?;
            backlog.rejection_of(split_ids, job)?.map_or(Ok(()), Err)
        });
        let settled = backlog::settle(&self.primary, &acknowledgements.into_inner());
        for (destination, outcome) in self.destinations.iter().zip(outcomes?) {
            outcome.map_err(|error| {
                let what = format!(
                    "the primary has the rows, but {} has not acknowledged them (repeat the \
                     append or call sync(); neither stores them twice)",
                    destination.name
                );
                match error {
                    Error::DuplicateSample(_)
                    | Error::OutOfOrderSample(_)
                    | Error::OutOfBounds(_) => error.context(what),
                    _ => Error::Delivery(format!("{what}: {error}")),
                }
            })?;
        }
        settled.map_err(|error| {
            Error::Delivery(format!(
                "every destination has the rows, but the primary has not recorded that (repeat \
                 the append or call sync(); neither stores them twice): {error}"
            ))
        })
    }

    /// Deletes rows from the primary and from every secondary index. A selector must not be stored,
    /// so this cannot be owed: all of them have to be in reach.
    pub fn delete(&self, query: &Query, job: &Job) -> Result<Deletion> {
        let query = &query.certain()?;
        let in_secondary = |index: &Index| index.delete_unchecked(query, false, job).map(drop);
        let in_primary = &mut || self.primary.delete(query, false, job);
        let deletion = self.change_everywhere(in_primary, in_secondary, job)?;
        // Rows that were appended meanwhile stay in the primary, but a secondary may have got them
        // just before its own delete.
        let quiet = Job::default();
        let spared = self.primary.snapshot(query, &quiet)?;
        for destination in &self.destinations {
            if let Recipient::Index(replica) = &destination.recipient {
                send::fill(destination, replica, &spared, job)?;
            }
        }
        Ok(deletion)
    }

    /// Makes a change that is safe to repeat to the primary, and then to each secondary index.
    /// These first get all that they are owed, or the old rows would reach them afterwards.
    pub fn change_everywhere<T>(
        &self,
        in_primary: &mut dyn FnMut() -> Result<T>,
        in_secondary: impl Fn(&Index) -> Result<()>,
        job: &Job,
    ) -> Result<T> {
        let mut secondaries = Vec::new();
        for destination in &self.destinations {
            let name = &destination.name;
            let Recipient::Index(replica) = &destination.recipient else {
                job.warn(format!(
                    "{name} keeps the old rows, as rows can only be added to it"
                ));
                continue;
            };
            let caught_up = destination.deliver(None, job).and_then(|()| {
                (destination.backlog().rejection_of(None, job)?).map_or(Ok(()), Err)?;
                replica.open_or_create(&self.primary, job)
            });
            job.check()?;
            let secondary = caught_up.map_err(|error| {
                Error::Delivery(format!(
                    "nothing was changed, since {name} is behind ({error}); sync() it first, or \
                     change the primary alone"
                ))
            })?;
            secondaries.push((destination, secondary));
        }
        let done = in_primary()?;
        for (destination, secondary) in secondaries {
            // Others may have appended meanwhile.
            let changed = (destination.deliver(None, job)).and_then(|()| in_secondary(secondary));
            changed.map_err(|error| {
                Error::Delivery(format!(
                    "the primary has changed, but {} has not ({error}); repeat the call",
                    destination.name
                ))
            })?;
        }
        Ok(done)
    }

    /// Marks the start or the end of a load that commits in any order. Meanwhile secondary indexes
    /// follow it by themselves, and remote writes wait.
    pub fn set_loading(&self, loading: bool, job: &Job) -> Result<()> {
        (self.destinations.iter()).try_for_each(|destination| destination.set_loading(loading, job))
    }

    /// Delivers all that is owed, to all destinations at once. With `resend`, rejected rows too.
    /// A destination's failure is in its account.
    pub fn sync(&self, resend: bool, job: &Job) -> Result<Vec<Account>> {
        let outcomes = each(&self.destinations, job, |destination| {
            if resend {
                destination.backlog().requeue(job)?;
            }
            destination.deliver(None, job)
        })?;
        let mut accounts = self.status(job)?;
        for (account, outcome) in accounts.iter_mut().zip(outcomes) {
            account.error = outcome.err().or(account.error.take());
        }
        Ok(accounts)
    }

    /// Counts what each destination was owed and got, and checks secondary indexes against that.
    pub fn reconcile(&self, job: &Job) -> Result<Vec<Account>> {
        let mut accounts = self.status(job)?;
        let checked = each(&self.destinations, job, |destination| {
            match &destination.recipient {
                Recipient::Index(replica) => {
                    report::audit(&destination.backlog(), replica.open_latest(job)?, job).map(Some)
                }
                Recipient::Splits(store) => store.audit(&destination.backlog(), job).map(Some),
                Recipient::Write(_) => Ok(None),
            }
        })?;
        for (account, outcome) in accounts.iter_mut().zip(checked) {
            match outcome {
                Ok(None) => {}
                Ok(Some(audited)) => *account = audited,
                Err(error) => account.problems.push(format!("not checked: {error}")),
            }
        }
        Ok(accounts)
    }

    /// Gives up what the destination `name` is still owed, so that gc may delete it, or with
    /// `redirect` owes it to this fan-out's destinations instead. Returns the rows.
    pub fn discard(&self, name: &str, redirect: bool, job: &Job) -> Result<u64> {
        let accounts = self.status(job)?;
        let Some(account) = accounts.iter().find(|a| a.destination == name) else {
            let names: Vec<_> = accounts.iter().map(|a| a.destination.as_str()).collect();
            return Err(Error::Argument(format!(
                "there is no destination {name:?}; the names are {names:?}"
            )));
        };
        let backlog = backlog::Backlog::new(&self.primary, name);
        if redirect {
            let replacements = self.primary.owed_to();
            if replacements.is_empty() || replacements.iter().any(|replacement| replacement == name)
            {
                return Err(Error::Argument(format!(
                    "to redirect {name}, give the secondaries that replace it, and not \
                     itself"
                )));
            }
            for replacement in replacements {
                backlog.owe_also(replacement, job)?;
            }
        }
        backlog.discard(job)?;
        Ok(account.rows_pending + account.rows_rejected)
    }

    /// One account per destination, in order, then those of others that the primary knows.
    pub fn status(&self, job: &Job) -> Result<Vec<Account>> {
        let names: Vec<&str> = self.destinations.iter().map(|d| d.name.as_str()).collect();
        report::accounts(&self.primary, &names, job)
    }

    /// The series of the primary and of every secondary that answers in full, each sample once.
    pub fn select(&self, query: &Query, job: &Job) -> Result<SeriesSet> {
        type Read<'a> = Box<dyn Fn() -> Result<SeriesSet> + Sync + 'a>;
        let mut stores: Vec<(String, Read<'_>)> = Vec::new();
        for destination in &self.destinations {
            if let Recipient::Index(replica) = &destination.recipient {
                let read = move || replica.open(job)?.select(query, job);
                stores.push((destination.name.clone(), Box::new(read)));
            }
        }
        let indexes = stores.len();
        for reader in &self.readers {
            let read = move || {
                let fetched = reader.query(query, job)?;
                let table = Table::new(fetched.schema(), fetched.collect::<Result<_>>()?);
                SeriesSet::from_table(&table, job)
            };
            stores.push((reader.to_string(), Box::new(read)));
        }
        let mut sets = vec![self.primary.select(query, job)?];
        let mut warnings = Vec::new();
        let mut from_servers = Vec::new();
        let outcomes = each(&stores, job, |(_, read)| read())?;
        for (position, ((name, _), outcome)) in stores.iter().zip(outcomes).enumerate() {
            match outcome {
                Ok(mut set) if position >= indexes => {
                    restore_read_back(&mut set, &sets);
                    from_servers.push(set);
                }
                Ok(set) => sets.push(set),
                Err(error) => warnings.push(format!("the secondary {name} is left out: {error}")),
            }
        }
        sets.extend(from_servers);
        let mut merged = SeriesSet::merge(sets)?;
        merged.warnings.extend(warnings);
        Ok(merged)
    }
}

impl Drop for Fanout {
    fn drop(&mut self) {
        self.destinations
            .iter()
            .for_each(|destination| destination.close());
    }
}

/// Runs `work` on all `items` at once. Each gets a thread of its own, because each mostly waits
/// for its own server. Only an interruption fails the whole.
fn each<I: Sync, T: Send>(
    items: &[I],
    job: &Job,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<Result<T>>> {
    let (alive, all_done) = std::sync::mpsc::channel::<()>();
    let outcomes = thread::scope(|scope| {
        let start = |item| {
            let (alive, work) = (alive.clone(), &work);
            thread::Builder::new().spawn_scoped(scope, move || {
                let _alive = alive;
                catch_panic(|| work(item))
            })
        };
        let threads: Vec<_> = items.iter().map(start).collect();
        drop(alive);
        let timeout = Err(std::sync::mpsc::RecvTimeoutError::Timeout);
        while all_done.recv_timeout(Duration::from_millis(50)) == timeout {
            // The threads see the stop at their own next check.
            drop(job.check());
        }
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, Result<T>>>| {
            (thread?.join()).unwrap_or_else(|_| Err(Error::Internal("a thread died".into())))
        };
        threads.into_iter().map(join).collect()
    });
    job.check().map(|()| outcomes)
}
