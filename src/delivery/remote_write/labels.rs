//! Label sets as the specification wants them: legal names, sorted, unique and not empty.

use prost::encoding::message;

use crate::index::Labels;
use crate::source::remote::proto::Label;

pub(super) const NAME: &str = "__name__";

/// `name` with `_` for each character that Prometheus 2 does not allow, and before a leading digit.
fn legal(name: &str, is_metric: bool) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || (is_metric && c == ':');
    let lead = name.starts_with(|c: char| c.is_ascii_digit()) || name.is_empty();
    let rest = name.chars().map(|c| if allowed(c) { c } else { '_' });
    lead.then_some('_').into_iter().chain(rest).collect()
}

/// The labels to send. The values of labels whose names become one are joined by `;`, as when
/// OpenTelemetry attributes are exported to Prometheus.
pub(super) fn outgoing(labels: &Labels, utf8_names: bool) -> Vec<Label> {
    let present = labels.iter().filter(|(_, value)| !value.is_empty());
    let mut sent: Vec<Label> = present
        .map(|(name, value)| match &**name {
            _ if utf8_names && !name.is_empty() => (name.to_string(), value.to_string()),
            NAME => (name.to_string(), legal(value, true)),
            _ => (legal(name, false), value.to_string()),
        })
        .map(|(name, value)| Label { name, value })
        .collect();
    sent.sort_by(|a, b| a.name.cmp(&b.name));
    sent.dedup_by(|later, first| {
        let is_repeat = later.name == first.name;
        if is_repeat {
            first.value = format!("{};{}", first.value, later.value);
        }
        is_repeat
    });
    sent
}

/// The `labels` field of a `TimeSeries`.
pub(super) fn encode(labels: &[Label]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(message::encoded_len_repeated(1, labels));
    message::encode_repeated(1, labels, &mut encoded);
    encoded
}
