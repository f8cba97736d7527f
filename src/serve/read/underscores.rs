//! Names for Prometheus 2, which refuses a whole answer if one name in it has a dot.
//!
//! It is shown `http.server.duration` as `http_server_duration`, and selects by that name.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::index::{Columns, Index};
use crate::model::selector::{METRIC_LABEL, Matcher, Op, Selector};
use crate::model::{LabelName, Labels, is_label_map};
use crate::split::read::Query;
use crate::{Job, Result};

/// The name that is shown, if it differs. Only the name of a metric may have colons.
pub(super) fn respelled(name: &str, is_metric: bool) -> Option<String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_' || is_metric && c == ':';
    let prefix = match name.starts_with(|c: char| c.is_ascii_digit()) {
        true => "_",
        false if name.chars().all(fits) => return None,
        false => "",
    };
    Some(format!("{prefix}{}", name.replace(|c| !fits(c), "_")))
}

/// Respells a series' names. Labels that come to share a name have
/// their values joined by `;`, as in Prometheus's own translation of OTLP.
pub(super) fn respell(labels: &mut Labels) {
    let mut changed = false;
    for (name, value) in labels.iter_mut() {
        let is_metric = **name == *METRIC_LABEL;
        let text = if is_metric { value } else { name };
        if let Some(shown) = respelled(text, is_metric) {
            (*text, changed) = (shown.into(), true);
        }
    }
    if changed {
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                kept.1 = Arc::from(format!("{};{}", kept.1, later.1));
            }
            is_same
        });
    }
}

/// A query for at least the stored series that match `query` once they are respelled.
pub(super) fn stored_query(index: &Index, query: &Query, job: &Job) -> Result<Query> {
    let (columns, mut matchers) = (index.state(job)?.columns, Vec::new());
    let (on_name, on_labels): (Vec<_>, Vec<_>) =
        (query.selector.matchers().iter()).partition(|matcher| matcher.label() == METRIC_LABEL);
    for matcher in on_labels {
        matchers.extend(on_stored_label(matcher, &columns)?);
    }
    let with = |matchers: &[Matcher]| Query {
        selector: Selector::new(matchers.to_vec()),
        ..query.clone()
    };
    let exact = on_name.iter().find(|matcher| matcher.op() == Op::Equal);
    if let Some(&name) = exact.filter(|name| !name.value().contains('_')) {
        matchers.push(name.clone());
    } else if let Some(name) = exact {
        let any_sign = regex::escape(name.value()).replace('_', "[^a-zA-Z0-9:]");
        let optional = if name.value().starts_with('_') {
            "]?"
        } else {
            "]"
        };
        let spellings = any_sign.replacen(']', optional, 1);
        matchers.push(Matcher::new(METRIC_LABEL, Op::Matches, &spellings)?);
    } else if !on_name.is_empty() {
        let mut names = index.label_values(METRIC_LABEL, &with(&matchers), job)?;
        // The empty name stands for the series that have none.
        names.push(String::new());
        names.retain(|name| {
            let shown = respelled(name, true);
            let shown = shown.as_ref().unwrap_or(name).as_bytes();
            on_name.iter().all(|matcher| matcher.matches(shown))
        });
        let names: Vec<_> = names.iter().map(|name| regex::escape(name)).collect();
        matchers.push(Matcher::new(METRIC_LABEL, Op::Matches, &names.join("|"))?);
    }
    Ok(with(&matchers))
}

/// The labels with a column that have this name, as they are stored or as they are shown.
pub(super) fn stored_labels<'a>(name: &str, columns: &'a Columns) -> impl Iterator<Item = &'a str> {
    let tags = columns.columns.iter().filter(|column| column.tag);
    (tags.map(|column| LabelName::of_column(column.name()).as_str()))
        .filter(move |label| *label == name || respelled(label, false).as_deref() == Some(name))
}

/// The matcher on the one stored label that is shown under its name. None if there may be several.
fn on_stored_label(matcher: &Matcher, columns: &Columns) -> Result<Option<Matcher>> {
    let shown = matcher.label();
    let has_map = || columns.columns.iter().any(|it| is_label_map(&it.field));
    if columns.keys_overflowed && shown.contains('_') && has_map() {
        return Ok(None);
    }
    let stored: BTreeSet<_> = stored_labels(shown, columns).collect();
    match stored.first() {
        _ if stored.len() > 1 => Ok(None),
        Some(&label) if label != shown => {
            Matcher::new(label, matcher.op(), matcher.value()).map(Some)
        }
        _ => Ok(Some(matcher.clone())),
    }
}
