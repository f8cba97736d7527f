//! All that an index has published as of one commit, as the sum of the commits up to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::commit::{Commit, Mark, MarkKey, Operation};
use super::outline::SplitOutline;
use crate::index::{Columns, Delivery, DeliveryState, Settings};
use crate::split::SplitMetadata;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(in crate::index) struct Ledger {
    /// The last commit's number.
    pub number: u64,
    time_ms: i64,
    pub settings: Option<Settings>,
    pub columns: Option<Columns>,
    /// Each live split's place in the order of publication, and its outline if the log has one.
    live: HashMap<String, (u64, Option<SplitOutline>)>,
    splits_added: u64,
    /// The splits that are no longer live. gc may have taken their files.
    removed: BTreeSet<String>,
    pub marks: BTreeMap<MarkKey, Value>,
    /// By split and destination.
    deliveries: BTreeMap<(String, String), Delivery>,
}

impl Ledger {
    pub fn of<'a>(commits: impl IntoIterator<Item = &'a Commit>) -> Self {
        let mut ledger = Self::default();
        commits.into_iter().for_each(|commit| ledger.apply(commit));
        ledger
    }

    /// Does what the metastore does with a commit.
    pub fn apply(&mut self, commit: &Commit) {
        (self.number, self.time_ms) = (commit.number, commit.time_ms);
        self.settings = commit.settings.clone().or(self.settings.take());
        self.columns = commit.columns.clone().or(self.columns.take());
        for split_id in &commit.added {
            let outline = commit.outlines.get(split_id).cloned();
            (self.live).insert(split_id.clone(), (self.splits_added, outline));
            self.splits_added += 1;
            self.removed.remove(split_id);
        }
        for split_id in &commit.removed {
            self.live.remove(split_id);
            self.removed.insert(split_id.clone());
        }
        for key in &commit.removed_marks {
            self.marks.remove(key);
        }
        for Mark { kind, key, value } in commit.marks.iter().cloned() {
            self.marks.insert(MarkKey { kind, key }, value);
        }
        for key in &commit.removed_deliveries {
            self.deliveries.remove(key);
        }
        for delivery in &commit.deliveries {
            let key = (delivery.split_id.clone(), delivery.destination.clone());
            self.deliveries.insert(key, delivery.clone());
        }
    }

    pub fn is_live(&self, split_id: &str) -> bool {
        self.live.contains_key(split_id)
    }

    /// Whether anything was ever owed to a destination.
    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    /// The live splits, oldest commit first.
    pub fn live(&self) -> Vec<String> {
        let mut live: Vec<_> = self.live.iter().collect();
        live.sort_by_key(|(_, (place, _))| *place);
        live.into_iter().map(|(id, _)| id.clone()).collect()
    }

    /// Metadata for a split whose footer cannot be read.
    pub fn stand_in(&self, split_id: &str) -> Result<SplitMetadata> {
        let outline = self.live.get(split_id).and_then(|(_, o)| o.clone());
        let no_settings = || Error::Corrupt("the index's log holds no settings".into());
        let settings = self.settings.as_ref().ok_or_else(no_settings)?;
        outline
            .unwrap_or_else(SplitOutline::unknown)
            .stand_in(split_id, settings)
    }

    /// The splits whose files must be there: those that are removed but owed, then the live ones.
    pub fn needed(&self) -> Vec<String> {
        let owed = (self.deliveries.values())
            .filter(|d| d.state != DeliveryState::Delivered && self.removed.contains(&d.split_id));
        let mut needed: Vec<_> = owed.map(|delivery| delivery.split_id.clone()).collect();
        needed.dedup();
        needed.extend(self.live());
        needed
    }

    /// The one commit that would take an empty index here.
    pub fn as_commit(&self, index_uid: &str) -> Commit {
        let outlines = (self.live.iter())
            .filter_map(|(split_id, (_, outline))| Some((split_id.clone(), outline.clone()?)));
        let marks = (self.marks.iter()).map(|(k, value)| Mark::new(k.kind, &k.key, value.clone()));
        Commit {
            time_ms: self.time_ms,
            added: self.needed(),
            removed: self.removed.iter().cloned().collect(),
            outlines: outlines.collect(),
            marks: marks.collect(),
            deliveries: self.deliveries.values().cloned().collect(),
            settings: self.settings.clone(),
            columns: self.columns.clone(),
            ..Commit::new(index_uid, self.number, Operation::Create)
        }
    }

    /// The names of the parts in which another account of the same commit differs.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let deliveries = |ledger: &Self| json!(Vec::from_iter(ledger.deliveries.values()));
        let is_same_live = self.live.len() == other.live.len()
            && self.live.keys().all(|split_id| other.is_live(split_id));
        let parts = [
            ("live splits", is_same_live),
            ("settings", self.settings == other.settings),
            ("columns", self.columns == other.columns),
            ("batch ids or checkpoints", self.marks == other.marks),
            ("deliveries", deliveries(self) == deliveries(other)),
        ];
        let differing = parts.into_iter().filter(|(_, is_same)| !is_same);
        differing.map(|(name, _)| name).collect()
    }
}
