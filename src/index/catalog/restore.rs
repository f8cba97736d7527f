//! Making an earlier commit's state current again, as a new commit.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::commit::{Commit, Mark, MarkKey, MarkKind, Operation, from_json};
use super::handle::file_name;
use super::history::CommitSummary;
use super::ledger::Ledger;
use super::log::fetch_all;
use super::metastore::Transaction;
use super::replay::check_not_lost;
use crate::index::Index;
use crate::split::SplitMetadata;
use crate::{Error, Job, Result};

/// The marks that go back with the rows. A split that was adopted stays so, as after its expiry.
const RESTORED_MARKS: [MarkKind; 4] = [
    MarkKind::Batch,
    MarkKind::Content,
    MarkKind::Checkpoint,
    MarkKind::Request,
];

/// With a source's key, this is the key under which a restore keeps the checkpoint that it undid.
pub const UNDONE: &str = "undone/1/";

impl Index {
    /// Gives the index the splits, settings, columns, batch ids and checkpoints that it had after
    /// commit `number`, and returns the new commit.
    pub fn restore(&self, number: u64, job: &Job) -> Result<CommitSummary> {
        let last = self.catch_up(job)?;
        if !(1..=last).contains(&number) {
            return Err(Error::Argument(format!(
                "the index has no commit {number}; its commits go from 1 to {last}, and history() \
                 lists them"
            )));
        }
        let wanted = self.ledger_at(number, job)?;
        let splits = self.live_splits_of(&wanted, job)?;
        let mut made = number;
        let decide = |transaction: &mut Transaction, _, commit: &mut Commit| {
            let now = transaction.ledger()?;
            let revived: Vec<_> = (splits.iter().filter(|s| !now.is_live(&s.split_id))).collect();
            self.check_revivable(transaction, &revived, number, job)?;
            commit.added = revived.iter().map(|s| s.split_id.clone()).collect();
            commit.removed = now.live();
            commit.removed.retain(|split_id| !wanted.is_live(split_id));
            restore_marks(&now, &wanted, commit);
            commit.settings = (wanted.settings.clone()).filter(|_| wanted.settings != now.settings);
            commit.columns = (wanted.columns.clone()).filter(|_| wanted.columns != now.columns);
            (commit.restored, made) = (Some(number), commit.number);
            Ok(true)
        };
        self.commit(Operation::Restore, &splits, job, decide)?;
        let commits = self.commits(made..=made, &Job::new(None))?;
        Ok(CommitSummary::new(&commits[0], true))
    }

    fn ledger_at(&self, number: u64, job: &Job) -> Result<Ledger> {
        let checkpoint = self.newest_log_checkpoint(..=number, job)?;
        let mut ledger = Ledger::of(checkpoint.as_ref().map(|checkpoint| &checkpoint.state));
        for commit in self.commits(ledger.number + 1..=number, job)? {
            check_not_lost(&commit)?;
            ledger.apply(&commit);
        }
        Ok(ledger)
    }

    /// The metadata of a ledger's live splits, from the metastore or else from their files.
    fn live_splits_of(&self, ledger: &Ledger, job: &Job) -> Result<Vec<SplitMetadata>> {
        let stored = self.peek(job, |transaction| transaction.described_splits())?;
        fetch_all(&ledger.live(), ("reading footers", "splits"), job, |id| {
            let known: Option<SplitMetadata> =
                stored.get(id).map(|text| from_json(text)).transpose()?;
            match known {
                Some(split) if !split.is_stand_in() => Ok(split),
                _ => (self.footer(id, job)?.or(known))
                    .ok_or_else(|| self.not_restorable(id, ledger.number)),
            }
        })
    }

    /// Fails unless gc has left these removed splits alone. It cannot begin on them while
    /// `transaction` lasts.
    pub(in crate::index) fn check_revivable(
        &self,
        transaction: &mut Transaction,
        splits: &[&SplitMetadata],
        number: u64,
        job: &Job,
    ) -> Result<()> {
        if splits.is_empty() {
            return Ok(());
        }
        let files = self.data().list(job)?.into_iter();
        let sizes: HashMap<_, _> = files.map(|file| (file.name, file.size)).collect();
        for split in splits {
            if sizes.get(&file_name(&split.split_id)) != Some(&split.size_bytes)
                || transaction.is_condemned(&split.split_id)?
            {
                return Err(self.not_restorable(&split.split_id, number));
            }
        }
        Ok(())
    }

    fn not_restorable(&self, split_id: &str, number: u64) -> Error {
        Error::NotFound(format!(
            "commit {number} cannot be restored, as gc has taken its split {} or the file is lost; \
             nothing was changed, and history() shows which commits can be restored",
            self.split_location(split_id)
        ))
    }
}

fn restore_marks(now: &Ledger, wanted: &Ledger, commit: &mut Commit) {
    let mut marks = wanted.marks.clone();
    if now.has_deliveries() {
        marks.extend(undone_sources(now, wanted));
    }
    let later = (now.marks.keys())
        .filter(|mark| RESTORED_MARKS.contains(&mark.kind) && !marks.contains_key(mark));
    commit.removed_marks = later.cloned().collect();
    for (mark, value) in marks {
        if RESTORED_MARKS.contains(&mark.kind) && now.marks.get(&mark) != Some(&value) {
            (commit.marks).push(Mark::new(mark.kind, &mark.key, value));
        }
    }
}

/// The checkpoints of rows that secondaries may have and `wanted` does not, under [`UNDONE`].
fn undone_sources(now: &Ledger, wanted: &Ledger) -> BTreeMap<MarkKey, Value> {
    let (kind, mut undone) = (MarkKind::Checkpoint, BTreeMap::new());
    for (mark, value) in now.marks.iter().filter(|(mark, _)| mark.kind == kind) {
        let earlier = mark.key.strip_prefix(UNDONE);
        let key = earlier.unwrap_or(&mark.key).to_owned();
        let kept = MarkKey {
            kind,
            key: format!("{UNDONE}{key}"),
        };
        // What an earlier restore kept is nearer to what the secondaries have.
        if value["rows"].as_u64().is_some_and(|rows| rows > 0)
            && wanted.marks.get(&MarkKey { kind, key }) != Some(value)
            && (earlier.is_some() || !undone.contains_key(&kept))
        {
            undone.insert(kept, value.clone());
        }
    }
    undone
}
