//! The `external_labels` of a Prometheus that reads.
//!
//! It adds a matcher for each to the end of every query, in the order of their names, and strips
//! them from the answer. Taken at their word, they would hide all series that were stored without
//! them. And Prometheus merges the answer with its own series, so the answer must be in the order
//! that it has without them, or a series counts twice.
//!
//! Nothing marks these matchers. But the name in `up{job="a"}` is sent after the user's matchers, so
//! those that follow a name are taken to be external, and are known again in selectors that have no
//! such name. That would mistake the `job` of `{__name__="up",job="a"}`, so a guess never widens a
//! matcher on a label that the index has, and a label is ruled out once a query on the same
//! connection lacks it. Where the URL states the labels, nothing is guessed.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::underscores::{respelled, stored_labels};
use crate::Result;
use crate::index::Columns;
use crate::model::Labels;
use crate::model::selector::{METRIC_LABEL, Matcher, Op};
use crate::serve::connections::CommonLabels;

const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_BYTES: usize = 1024;

type Label = (String, String);

/// The labels that have followed a metric's name.
#[derive(Default)]
pub(super) struct SeenLabels(Mutex<HashSet<Label>>);

/// What a request tells of its sender's external labels.
pub(super) enum External {
    /// In the URL. A client that is not Prometheus has none unless it says so.
    Stated(Vec<Label>),
    /// The flag says whether the answer's order counts. Prometheus 2 sorts for itself.
    Guessed(CommonLabels, bool),
}

/// How the labels of a query's series differ from the stored ones.
#[derive(Default)]
pub(super) struct Relabelling {
    /// These neither order series nor tell them apart.
    pub ignored: Vec<String>,
    /// These are put back, since the user may have asked for them.
    pub restored: Labels,
}

fn label_of(matcher: &Matcher) -> Label {
    (matcher.label().into(), matcher.value().into())
}

/// Where the matchers begin that have the form of external labels.
fn possible_start(matchers: &[Matcher]) -> usize {
    let fits = |at: &usize| {
        let (own, next) = (&matchers[*at], matchers.get(at + 1));
        (own.op() == Op::Equal && own.label() != METRIC_LABEL && !own.value().is_empty())
            && next.is_none_or(|next| own.label() < next.label())
            && matchers[..*at].iter().all(|m| m.label() != own.label())
    };
    ((1..matchers.len()).rev().take_while(fits).last()).unwrap_or(matchers.len())
}

impl External {
    /// How many of the last matchers are external labels.
    fn count(&self, matchers: &[Matcher], seen: &SeenLabels) -> usize {
        let (own, possible) = matchers.split_at(possible_start(matchers));
        let last = possible.iter().rev().map(label_of);
        let common = match self {
            Self::Stated(stated) => return last.take_while(|it| stated.contains(it)).count(),
            Self::Guessed(common, _) => common.narrow(matchers.iter().map(Matcher::label)),
        };
        let mut seen = seen.0.lock();
        let follows_name = own.last().is_some_and(|name| {
            (name.label(), name.op()) == (METRIC_LABEL, Op::Equal)
                && respelled(name.value(), true).is_none()
        });
        if follows_name && last.clone().all(|(name, _)| common.contains(&name)) {
            if seen.len() > MAX_REMEMBERED {
                seen.clear();
            }
            let is_short = |(name, value): &Label| name.len() + value.len() < MAX_REMEMBERED_BYTES;
            seen.extend(last.filter(is_short));
            return possible.len();
        }
        (last.take_while(|it| seen.contains(it) && common.contains(&it.0))).count()
    }

    /// Turns a query's matchers into those for the stored series. `columns` gives the index's.
    pub fn apply(
        &self,
        matchers: &mut Vec<Matcher>,
        seen: &SeenLabels,
        columns: impl FnOnce() -> Result<Columns>,
    ) -> Result<Relabelling> {
        let (count, mut relabelling) = (self.count(matchers, seen), Relabelling::default());
        if count == 0 {
            return Ok(relabelling);
        }
        let columns = columns()?;
        for matcher in matchers.split_off(matchers.len() - count) {
            let (name, value) = (matcher.label(), matcher.value());
            let Self::Guessed(_, is_ordered) = self else {
                let or_none = format!("{}|", regex::escape(value));
                matchers.push(Matcher::new(name, Op::Matches, &or_none)?);
                relabelling.ignored.push(name.into());
                continue;
            };
            let has_column = stored_labels(name, &columns).next().is_some();
            if has_column && *is_ordered {
                relabelling.ignored.push(name.into());
                relabelling.restored.push((name.into(), value.into()));
            }
            if has_column || columns.keys_overflowed || columns.get(name).is_some() {
                matchers.push(matcher);
            }
        }
        Ok(relabelling)
    }
}

impl Relabelling {
    pub fn restore(&self, labels: &mut Labels) {
        for label in &self.restored {
            if let Err(at) = labels.binary_search_by(|own| own.0.cmp(&label.0)) {
                labels.insert(at, label.clone());
            }
        }
    }
}
