//! One index with several destinations.
//!
//! A commit of the primary also records which secondaries its splits are owed to. That record is
//! the only queue: couriers work it off in the background, and [`Fanout::sync`] on demand.

mod courier;
mod ledger;
mod report;
mod rounds;
mod secondary;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Deserialize;

pub use courier::wait_for_couriers;
pub use report::Account;
pub use secondary::{Replica, Secondary};

use self::courier::Courier;
use self::rounds::Receipts;
use self::secondary::Target;
use crate::index::{Index, SeriesSet};
use crate::job::catch_panic;
use crate::source::remote::RemoteRead;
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
    couriers: Vec<Arc<Courier>>,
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
        let (mut targets, mut readers) = (Vec::new(), Vec::new());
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
                    targets.push(Target::Index(replica));
                }
                Secondary::Write(receiver) => {
                    claim(receiver.to_string(), vec![receiver.endpoint.identity()])?;
                    targets.push(Target::Write(receiver));
                }
                Secondary::Read(reader) => {
                    claim(reader.to_string(), vec![reader.identity()])?;
                    readers.push(reader);
                }
            }
        }
        for target in &targets {
            if let Target::Index(replica) = target {
                replica.prepare(primary, job)?;
            }
        }
        let couriers: Vec<_> = (targets.into_iter())
            .map(|target| Arc::new(Courier::new(primary.clone(), target, retry)))
            .collect();
        let names = couriers.iter().map(|courier| courier.name.clone());
        Ok(Self {
            primary: primary.owing(names.collect(), mode == Mode::Joined),
            couriers,
            readers,
            mode,
        })
    }

    /// The primary. What is committed through this handle is owed to the secondaries.
    pub fn primary(&self) -> &Index {
        &self.primary
    }

    /// Follows a commit of `split_ids` through [`Fanout::primary`]: wakes the couriers or, when
    /// joined, delivers. The splits of a repeated commit are not known, so all that was
    /// rejected is then sent again.
    pub fn committed(&self, split_ids: Option<&[String]>, job: &Job) -> Result<()> {
        if self.mode == Mode::Independent {
            return self.couriers.iter().try_for_each(|c| c.wake(job));
        }
        let receipts = Receipts::default();
        let outcomes = each(&self.couriers, job, |courier| {
            let ledger = courier.ledger();
            if split_ids.is_none() {
                ledger.requeue(job)?;
            }
            courier.deliver(Some(&receipts), job)?;
            ledger.rejection_of(split_ids, job)?.map_or(Ok(()), Err)
        });
        let settled = ledger::settle(&self.primary, &receipts.into_inner());
        for (courier, outcome) in self.couriers.iter().zip(outcomes?) {
            outcome.map_err(|error| {
                let what = format!(
                    "the primary has the rows, but {} has not acknowledged them (repeat the \
                     append or call sync(); neither stores them twice)",
                    courier.name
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

    /// Marks the start or the end of a load that commits in any order. Meanwhile secondary indexes
    /// follow it by themselves, and remote writes wait.
    pub fn set_loading(&self, loading: bool, job: &Job) -> Result<()> {
        (self.couriers.iter()).try_for_each(|courier| courier.set_loading(loading, job))
    }

    /// Delivers all that is owed, to all destinations at once. With `resend`, rejected rows too.
    /// A destination's failure is in its account.
    pub fn sync(&self, resend: bool, job: &Job) -> Result<Vec<Account>> {
        let outcomes = each(&self.couriers, job, |courier| {
            if resend {
                courier.ledger().requeue(job)?;
            }
            courier.deliver(None, job)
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
        let checked = each(&self.couriers, job, |courier| match &courier.target {
            Target::Index(replica) => report::audit(&courier.ledger(), replica, job).map(Some),
            Target::Write(_) => Ok(None),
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

    /// Gives up what `destination` is still owed, so that gc may delete it, or with
    /// `redirect` owes it to this fan-out's destinations instead. Returns the rows.
    pub fn discard(&self, destination: &str, redirect: bool, job: &Job) -> Result<u64> {
        let accounts = self.status(job)?;
        let Some(account) = accounts.iter().find(|a| a.destination == destination) else {
            let names: Vec<_> = accounts.iter().map(|a| a.destination.as_str()).collect();
            return Err(Error::Argument(format!(
                "there is no destination {destination:?}; the names are {names:?}"
            )));
        };
        let ledger = ledger::Ledger::new(&self.primary, destination);
        if redirect {
            let heirs = self.primary.owed_to();
            if heirs.is_empty() || heirs.iter().any(|heir| heir == destination) {
                return Err(Error::Argument(format!(
                    "to redirect {destination}, give the secondaries that replace it, and not \
                     itself"
                )));
            }
            for heir in heirs {
                ledger.copy_debts(heir, job)?;
            }
        }
        ledger.discard(job)?;
        Ok(account.rows_pending + account.rows_rejected)
    }

    /// One account per destination, in order, then those of others that the primary knows.
    pub fn status(&self, job: &Job) -> Result<Vec<Account>> {
        let names: Vec<&str> = self.couriers.iter().map(|c| c.name.as_str()).collect();
        report::accounts(&self.primary, &names, job)
    }

    /// The series of the primary and of every secondary that answers in full, each sample once.
    pub fn select(&self, query: &Query, job: &Job) -> Result<SeriesSet> {
        type Read<'a> = Box<dyn Fn() -> Result<SeriesSet> + Sync + 'a>;
        let mut stores: Vec<(String, Read<'_>)> = Vec::new();
        for courier in &self.couriers {
            if let Target::Index(replica) = &courier.target {
                let read = move || replica.open(job)?.select(query, job);
                stores.push((courier.name.clone(), Box::new(read)));
            }
        }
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
        for ((name, _), outcome) in stores.iter().zip(each(&stores, job, |(_, read)| read())?) {
            match outcome {
                Ok(set) => sets.push(set),
                Err(error) => warnings.push(format!("the secondary {name} is left out: {error}")),
            }
        }
        let mut merged = SeriesSet::merge(sets)?;
        merged.warnings.extend(warnings);
        Ok(merged)
    }
}

impl Drop for Fanout {
    fn drop(&mut self) {
        self.couriers.iter().for_each(|courier| courier.dismiss());
    }
}

/// Runs `work` on all `items` at once. Each has a thread, as they mostly wait, and for their own
/// servers. Only an interruption fails the whole.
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
