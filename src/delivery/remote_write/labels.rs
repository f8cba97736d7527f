//! Label sets as the specification wants them: legal names, sorted, unique and not empty.

use prost::encoding::message;

use crate::index::{Labels, labels_text};
use crate::source::remote::proto::Label;
use crate::{Error, Result};

const NAME: &str = "__name__";

/// `name` with `_` for each character that Prometheus 2 does not allow, and before a leading digit.
fn legal(name: &str, is_metric: bool) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || (is_metric && c == ':');
    let lead = name.starts_with(|c: char| c.is_ascii_digit()) || name.is_empty();
    let rest = name.chars().map(|c| if allowed(c) { c } else { '_' });
    lead.then_some('_').into_iter().chain(rest).collect()
}

/// The labels to send.
pub(super) fn outgoing(labels: &Labels, utf8_names: bool) -> Result<Vec<Label>> {
    let present = labels.iter().filter(|(_, value)| !value.is_empty());
    let mut sent: Vec<Label> = present
        .map(|(name, value)| match &**name {
            _ if utf8_names => (name.to_string(), value.to_string()),
            NAME => (name.to_string(), legal(value, true)),
            _ => (legal(name, false), value.to_string()),
        })
        .map(|(name, value)| Label { name, value })
        .collect();
    sent.sort_by(|a, b| a.name.cmp(&b.name));
    match sent.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(clash(&format!(
            "two labels of {} are both sent as {:?}",
            labels_text(labels),
            pair[0].name
        ))),
        None => Ok(sent),
    }
}

/// The `labels` field of a `TimeSeries`.
pub(super) fn encode(labels: &[Label]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(message::encoded_len_repeated(1, labels));
    message::encode_repeated(1, labels, &mut encoded);
    encoded
}

pub(super) fn clash(what: &str) -> Error {
    Error::Data(format!(
        "{what}, once characters such as dots are made underscores; if the receiver takes any \
         name, as Prometheus 3 does, pass utf8_names"
    ))
}
