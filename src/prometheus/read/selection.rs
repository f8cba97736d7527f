//! Which samples of a server are wanted, and the matchers that ask it for them.
//!
//! Prometheus applies matchers to a series' own labels, and only then adds its external labels to
//! the series that lack them. So a request asks for a superset, and the answer is filtered here.

use super::slices::Slice;
use crate::Result;
use crate::model::selector::{Matcher, Op, Selector};
use crate::prometheus::proto::{LabelMatcher, NAME_LABEL, WireLabel};

/// The series that match any of `selectors`, less the samples that are stored already.
#[derive(Default)]
pub(super) struct Selection {
    pub selectors: Vec<Selector>,
    pub stored: Vec<(Selector, Slice)>,
}

/// The value of a series' label, if it has that label.
pub(super) fn value_of<'a>(labels: &'a [WireLabel], name: &str) -> Option<&'a str> {
    let found = labels.iter().find(|label| label.name == name);
    found.map(|label| label.value.as_str())
}

fn selects(selector: &Selector, labels: &[WireLabel]) -> bool {
    selector.matches(|label| value_of(labels, label))
}

impl Selection {
    /// Which selector's answer a series is taken from. It is the first that matches, so that a
    /// series that several match is taken once.
    pub fn first_match(&self, labels: &[WireLabel]) -> Option<usize> {
        (self.selectors.iter()).position(|selector| selects(selector, labels))
    }

    /// Removes those samples of a series that were stored under any selector.
    pub fn drop_stored<T>(
        &self,
        labels: &[WireLabel],
        samples: &mut Vec<T>,
        time_ms: fn(&T) -> i64,
    ) {
        for (selector, slice) in &self.stored {
            if selects(selector, labels) {
                samples.retain(|sample| !slice.contains(time_ms(sample)));
            }
        }
    }
}

fn wire(label: &str, op: Op, value: &str) -> LabelMatcher {
    LabelMatcher {
        kind: match op {
            Op::Equal => 0,
            Op::NotEqual => 1,
            Op::Matches => 2,
            Op::NotMatches => 3,
        },
        name: label.to_owned(),
        value: value.to_owned(),
    }
}

/// Matchers under which the server finds every series that `selector` selects once the external
/// labels are added. `first_series` asks the server, and gives the labels of one series that it found.
pub(super) fn matchers_for(
    selector: &Selector,
    mut first_series: impl FnMut(Vec<LabelMatcher>) -> Result<Vec<WireLabel>>,
) -> Result<Vec<LabelMatcher>> {
    let as_written = |matcher: &Matcher| wire(matcher.label(), matcher.op(), matcher.value());
    let (on_name, on_labels): (Vec<_>, Vec<_>) =
        (selector.matchers().iter()).partition(|matcher| matcher.label() == NAME_LABEL);
    let mut base: Vec<_> = on_name.iter().copied().map(as_written).collect();
    // Prometheus finds nothing unless some matcher requires a label.
    let any_name = wire(NAME_LABEL, Op::NotEqual, "");
    let has_name = on_name.iter().any(|matcher| !matcher.matches(b""));
    let mut sent = base.clone();
    let mut requires_label = has_name;
    base.extend((!has_name).then(|| any_name.clone()));
    for matcher in on_labels {
        if !matcher.matches(b"") {
            // A series that is found for lacking the label, and comes with it, shows the external
            // value. The server turns an `=` on that value into "lacks the label" too, so with an
            // `=` added, the question finds nothing at once unless the value is the external one.
            let mut lacking = base.clone();
            lacking.push(wire(matcher.label(), Op::Equal, ""));
            lacking.extend((matcher.op() == Op::Equal).then(|| as_written(matcher)));
            let labels = first_series(lacking)?;
            let external = value_of(&labels, matcher.label());
            if external.is_some_and(|value| matcher.matches(value.as_bytes())) {
                continue;
            }
            requires_label = true;
        }
        sent.push(as_written(matcher));
    }
    sent.extend((!requires_label).then_some(any_name));
    Ok(sent)
}
