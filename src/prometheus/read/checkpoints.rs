//! What an index has stored from a server, by its checkpoints.
//!
//! ```text
//! <server> as <account><selectors>@<start>..<end>  {rows}     a slice was stored
//! <server><selector>@<start>..<end>                {rows}     the same, from release 0.2.0
//! <server><selector> belongs to                    <account>  whose those older slices are
//! ```
//!
//! A slice that a later run has made longer keeps its key, and has its `end_ms` in its value.
//!
//! Each selector starts with `{`, and several have a line break between them. Release 0.2.0 did
//! not record who was signed in, so its slices belong to the first account that reads them again.

use std::collections::BTreeMap;

use serde_json::Value;

use super::slices::Slice;
use crate::Result;
use crate::model::names;
use crate::model::selector::{METRIC_LABEL, Matcher, Selector};
use crate::storage::Endpoint;

const PREFIX: &str = "remote-read:";

/// The slices that were stored under one list of selectors.
pub(super) struct Recorded {
    /// What their keys start with.
    pub source: String,
    pub selectors: Vec<Selector>,
    /// Each with its key.
    pub slices: Vec<(String, Slice)>,
    /// The key under which an account can take these slices, if none has them yet.
    pub unclaimed: Option<String>,
}

fn server(endpoint: &Endpoint) -> String {
    format!("{PREFIX}{}", endpoint.identity())
}

/// The start of the keys of this server, account and selectors.
pub(super) fn source_name(endpoint: &Endpoint, selectors: &[String]) -> String {
    let (server, account) = (server(endpoint), endpoint.account());
    format!("{server} as {account}{}", selectors.join("\n"))
}

pub(super) fn slice_key(source: &str, slice: &Slice) -> String {
    format!("{source}@{}..{}", slice.start_ms, slice.end_ms)
}

pub(super) fn parse_key(key: &str) -> Option<(&str, Slice)> {
    let (source, range) = key.rsplit_once('@')?;
    let (start, end) = range.split_once("..")?;
    let (start_ms, end_ms) = (start.parse().ok()?, end.parse().ok()?);
    Some((source, Slice { start_ms, end_ms }))
}

/// The source and the whole time of a slice's checkpoint.
pub(super) fn parse<'a>(key: &'a str, value: &Value) -> Option<(&'a str, Slice)> {
    let (source, mut slice) = parse_key(key).filter(|_| key.starts_with(PREFIX))?;
    slice.end_ms = value["end_ms"].as_i64().unwrap_or(slice.end_ms);
    Some((source, slice))
}

/// Whether a source is of this server, under any account or tenant.
pub(super) fn is_of_server(source: &str, endpoint: &Endpoint) -> bool {
    let address = |name: &str| name.split(['#', ' ', '{']).next().map(str::to_owned);
    address(source) == address(&server(endpoint))
}

/// The server and selectors, and the time, of the slice with this key, if it is a slice's.
pub fn describe_slice(key: &str, value: &Value) -> Option<(String, Slice)> {
    let (source, slice) = parse(key, value)?;
    let source = source.strip_prefix(PREFIX)?;
    let (server, selectors) = source.split_at(source.find('{')?);
    let server = server.split(" as ").next()?;
    Some((
        format!("{server} {}", selectors.replace('\n', " or ")),
        slice,
    ))
}

/// What was stored from this server under this account, or under one that is not known.
pub(super) fn recorded(
    endpoint: &Endpoint,
    checkpoints: &BTreeMap<String, Value>,
) -> Result<Vec<Recorded>> {
    let (server, own) = (server(endpoint), source_name(endpoint, &[]));
    let mut by_source = BTreeMap::<&str, Vec<(String, Slice)>>::new();
    for (key, value) in checkpoints {
        if let Some((source, slice)) = parse(key, value) {
            (by_source.entry(source).or_default()).push((key.clone(), slice));
        }
    }
    let mut found = Vec::new();
    for (source, slices) in by_source {
        let after = |start: &str| source.strip_prefix(start).filter(|s| s.starts_with('{'));
        let owner_key = format!("{source} belongs to");
        let (selectors, is_older, unclaimed) = match (after(&own), after(&server)) {
            (Some(selectors), _) => (selectors, false, None),
            (_, Some(selector)) => match checkpoints.get(&owner_key) {
                None => (selector, true, Some(owner_key)),
                Some(owner) if *owner == endpoint.account() => (selector, true, None),
                Some(_) => continue,
            },
            _ => continue,
        };
        // Release 0.2.0 wrote the metric's name as `metric_name`, which is now a label like any other.
        let parse = |text: &str| {
            let selector = Selector::parse(text)?;
            let matchers = selector.matchers().iter().map(|own| match own.label() {
                names::METRIC_NAME if is_older => Matcher::new(METRIC_LABEL, own.op(), own.value()),
                _ => Ok(own.clone()),
            });
            matchers.collect::<Result<_>>().map(Selector::new)
        };
        found.push(Recorded {
            source: source.to_owned(),
            selectors: selectors.lines().map(parse).collect::<Result<_>>()?,
            slices,
            unclaimed,
        });
    }
    Ok(found)
}
