//! Sending rows that an index already has to one destination.
//!
//! An index is asked which rows it lacks, so nothing needs to be remembered. A receiver cannot be
//! asked. The sender therefore keeps the progress of each window as a checkpoint, until the send
//! has come to its end.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use super::destination::FanoutDestination;
use super::report::Account;
use super::rounds::CHECKPOINT_EVERY;
use super::secondary::{Recipient, Replica, Secondary};
use crate::core::time::TimeUnit;
use crate::index::{Checkpoint, Index, Snapshot};
use crate::prometheus::write::{RemoteWrite, Transfer};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::storage::{Retrier, Retry};
use crate::{Error, Job, Result};

/// Sends the rows of `from` that pass `query`. With `restart`, a receiver gets all of them, however
/// far an earlier send came. Rejected samples are in the account, and other failures are errors.
pub fn send(
    from: &Index,
    secondary: Secondary,
    query: &Query,
    restart: bool,
    retry: Retry,
    job: &Job,
) -> Result<Account> {
    let recipient = match secondary {
        Secondary::Index(replica) => Recipient::Index(replica),
        Secondary::Write(receiver) => Recipient::Write(receiver),
        Secondary::Splits(store) => Recipient::Splits(store),
        Secondary::Read(reader) => {
            return Err(Error::Argument(format!(
                "{reader} is a RemoteRead, which takes no rows; pass a RemoteWrite"
            )));
        }
    };
    let destination = FanoutDestination::new(from.clone(), recipient, retry);
    let (snapshot, retrier) = (from.snapshot(&query.certain()?, job)?, Retrier::new(retry));
    let mut account = match &destination.recipient {
        Recipient::Write(receiver) => {
            let progress = Progress::new(from, receiver, &snapshot.query, restart, job)?;
            write(&snapshot, receiver, progress, &retrier, job)?
        }
        Recipient::Splits(store) => {
            destination.deliver(None, job)?;
            store.send(from, &snapshot, &retrier, job)?
        }
        Recipient::Index(replica) => {
            let index = retrier.govern(|| replica.open_or_begin(from, job))?;
            let filled = retrier.govern(|| fill(&destination, replica, &snapshot, job))?;
            if query.is_everything() {
                index.note_filled(from, snapshot.state.last_commit, job)?;
            }
            filled
        }
    };
    account.retries += retrier.take_retries();
    Ok(account)
}

/// Gives a secondary index what it is owed, and then those rows of `snapshot` that it still lacks.
pub(super) fn fill(
    destination: &FanoutDestination,
    replica: &Replica,
    snapshot: &Snapshot,
    job: &Job,
) -> Result<Account> {
    destination.deliver(None, job)?;
    let filled = (replica.open(job)?).fill(destination.backlog().primary, snapshot, job)?;
    Ok(Account {
        rows_admitted: filled.rows,
        rows_delivered: filled.rows_stored,
        rows_skipped: filled.rows - filled.rows_stored,
        ..Account::new(&destination.name)
    })
}

/// Sends window by window, oldest first.
fn write(
    snapshot: &Snapshot,
    receiver: &RemoteWrite,
    mut progress: Progress<'_>,
    retrier: &Retrier,
    job: &Job,
) -> Result<Account> {
    let (from, query) = (progress.index, &snapshot.query);
    let mut account = Account::new(&receiver.to_string());
    let total = snapshot.splits.iter().map(|split| split.num_rows).sum();
    let (mut done, mut resumed) = (0, 0);
    for splits in snapshot.by_window() {
        let rows = splits.iter().map(|split| split.num_rows).sum();
        let key = progress.key(&splits, query);
        let ids = splits.iter().map(|split| split.split_id.clone()).collect();
        let mut transfer = progress.earlier(&key).unwrap_or(Transfer::new(ids, rows));
        transfer.requeue();
        resumed += transfer.delivered;
        let mut answered = |transfer: &Transfer| {
            job.progress(
                "sending",
                "rows",
                done + rows - transfer.pending(),
                Some(total),
            );
            progress.note(&key, transfer, job);
            Ok(())
        };
        let outcome = match transfer.pending() {
            0 => Ok(()),
            _ => transfer.run((from, query), receiver, retrier, &mut answered, job),
        };
        if transfer.delivered > 0 {
            progress.note(&key, &transfer, job);
        }
        if let Err(error) = outcome {
            progress.save(job);
            return Err(match error {
                Error::Remote(_) | Error::Transient { .. } => {
                    error.context("the send stopped, and goes on from here if it is repeated")
                }
                _ => error,
            });
        }
        account.rows_delivered += transfer.delivered;
        account.rows_rejected += transfer.rejected();
        account.error = (account.error).or(transfer.rejection.map(|own| own.to_error()));
        done += rows;
    }
    progress.forget(job);
    account.rows_admitted = account.rows_delivered + account.rows_rejected;
    if resumed > 0 {
        job.warn(format!(
            "{resumed} of the samples went in a send that was stopped; if {} has lost them since, \
             send again",
            account.destination
        ));
        let doubt = "a send was resumed, so the receiver may hold these samples from before";
        account.error = account.error.map(|error| error.context(doubt));
    }
    Ok(account)
}

fn digest(value: &Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..32].to_owned()
}

/// How far the windows of a send have come. The checkpoints hold digests, and no selector.
struct Progress<'a> {
    index: &'a Index,
    /// Begins the keys of all sends of one selector to one receiver.
    prefix: String,
    /// What the index has under it.
    stored: BTreeMap<String, Value>,
    unsaved: BTreeMap<String, Value>,
    saved_at: Instant,
}

impl<'a> Progress<'a> {
    fn new(
        index: &'a Index,
        receiver: &RemoteWrite,
        query: &Query,
        restart: bool,
        job: &Job,
    ) -> Result<Self> {
        let send = json!([
            receiver.to_string(),
            receiver.endpoint.account(),
            query.selector.to_string()
        ]);
        let prefix = format!("send/1/{}/", digest(&send));
        let mut stored = index.checkpoints(job)?;
        stored.retain(|key, _| key.starts_with(&prefix));
        let mut progress = Self {
            index,
            prefix,
            stored,
            unsaved: BTreeMap::new(),
            saved_at: Instant::now(),
        };
        if restart {
            progress.forget(job);
        }
        Ok(progress)
    }

    /// A window's progress holds while its splits stay, and the part of the range that cuts them.
    /// A send from `now-30d` thus resumes too.
    fn key(&self, splits: &[&SplitMetadata], query: &Query) -> String {
        let ranges = || splits.iter().filter_map(|split| split.time_range_nanos());
        let [start, end] = [query.start, query.end].map(|t| Some(t?.nanos(TimeUnit::Nanosecond)));
        let start = start.filter(|start| ranges().any(|(first, _)| first < *start));
        let end = end.filter(|end| ranges().any(|(_, last)| last >= *end));
        let ids: Vec<_> = splits.iter().map(|split| &split.split_id).collect();
        let cuts = [start, end].map(|nanos| nanos.map(|nanos| nanos.to_string()));
        format!("{}{}", self.prefix, digest(&json!([ids, cuts])))
    }

    fn earlier(&self, key: &str) -> Option<Transfer> {
        serde_json::from_value(self.stored.get(key)?["transfer"].clone()).ok()
    }

    fn note(&mut self, key: &str, transfer: &Transfer, job: &Job) {
        self.unsaved
            .insert(key.to_owned(), json!({"transfer": transfer}));
        if self.saved_at.elapsed() >= CHECKPOINT_EVERY {
            self.save(job);
        }
    }

    fn forget(&mut self, job: &Job) {
        self.unsaved = (self.stored.keys().map(|key| (key.clone(), Value::Null))).collect();
        self.save(job);
        self.stored.clear();
    }

    /// It ignores interruption. An index that can only be read can still be sent.
    fn save(&mut self, job: &Job) {
        let mut changed = std::mem::take(&mut self.unsaved);
        changed.retain(|key, value| self.stored.get(key) != Some(value));
        let checkpoints: Vec<_> = (changed.clone().into_iter())
            .map(|(key, value)| Checkpoint {
                key,
                value,
                replace: true,
            })
            .collect();
        match self.index.note_progress(&checkpoints, &Job::default()) {
            Ok(()) => self.stored.extend(changed),
            Err(error) => job.warn(format!("the progress of the send is not recorded: {error}")),
        }
        self.saved_at = Instant::now();
    }
}
