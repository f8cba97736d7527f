//! What the selectors of one request may cost.

use crate::model::selector::{Matcher, Op, regex_weight};
use crate::{Error, Result};

const MAX_REQUEST_BYTES: usize = 2 << 20;
const MAX_SELECTORS: usize = 64;
const MAX_MATCHERS: usize = 256;
/// Room for a list of 20,000 hosts, which compiles in a fraction of a second.
const MAX_REGEX_WEIGHT: u64 = 500_000;

fn at_most(count: usize, limit: usize, what: &str) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => Err(Error::Limit(format!(
            "the request has more than {limit} {what}; split it into several"
        ))),
    }
}

pub(super) fn check_request_bytes(bytes: usize) -> Result<()> {
    at_most(bytes, MAX_REQUEST_BYTES, "bytes")
}

pub(super) fn check_selectors(count: usize) -> Result<()> {
    at_most(count, MAX_SELECTORS, "selectors")
}

/// Makes the matchers of one request, and refuses those past its limits before they are compiled.
#[derive(Default)]
pub(super) struct Matchers {
    count: usize,
    weight: u64,
}

impl Matchers {
    pub fn make(&mut self, label: &str, op: Op, value: &str) -> Result<Matcher> {
        self.count += 1;
        at_most(self.count, MAX_MATCHERS, "matchers")?;
        if matches!(op, Op::Matches | Op::NotMatches) {
            self.weight = self.weight.saturating_add(regex_weight(value));
        }
        if self.weight > MAX_REGEX_WEIGHT {
            return Err(Error::Limit(format!(
                "with the regex for {label:.100}, the request's regexes are too large; shorten \
                 them, or use fewer counted repeats and Unicode classes"
            )));
        }
        Matcher::new(label, op, value)
    }
}
