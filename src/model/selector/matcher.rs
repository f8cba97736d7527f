//! One test on one label, and what can be said about it from bounds alone.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::Verdict;
use super::pattern::{Pattern, Prefixes};
use crate::Result;
use crate::model::{LabelHomes, LabelName};

/// The label that a bare name selects on.
pub const METRIC_LABEL: &str = "__name__";
/// Bounds the memory that a query spends on remembering the regexes of splits.
const MAX_REMEMBERED_REGEXES: usize = 16_384;

/// How a matcher compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `=~`
    Matches,
    /// `!~`
    NotMatches,
}

impl Op {
    /// The operator as a selector spells it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Matches => "=~",
            Self::NotMatches => "!~",
        }
    }
}

/// A test such as `host=~"web-.*"`. A missing label has the value `""`.
#[derive(Clone, Debug)]
pub struct Matcher {
    label: String,
    /// Whether the index that is being read has a column for the label; see [`LabelHomes::find`].
    pub(crate) is_known: bool,
    op: Op,
    value: String,
    pattern: Arc<Pattern>,
    split_regexes: Arc<RwLock<HashMap<String, bool>>>,
}

impl Matcher {
    /// Fails if `op` takes a regex and `value` is not one.
    pub fn new(label: &str, op: Op, value: &str) -> Result<Self> {
        let pattern = match op {
            Op::Equal | Op::NotEqual => Pattern::literal(value),
            Op::Matches | Op::NotMatches => Pattern::regex(label, value)?,
        };
        Ok(Self {
            label: label.to_owned(),
            is_known: false,
            op,
            value: value.to_owned(),
            pattern: Arc::new(pattern),
            split_regexes: Arc::default(),
        })
    }

    /// The label's name; [`METRIC_LABEL`] for the metric name.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Where a table keeps the label. Fails if its column cannot be compared with text.
    pub fn homes(&self, table: &Schema) -> Result<LabelHomes> {
        LabelHomes::of(LabelName::new(&self.label), self.is_known, table)
    }

    /// The comparison.
    pub fn op(&self) -> Op {
        self.op
    }

    /// The value or regex, without quotes and escapes.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether a label with this value passes.
    pub fn matches(&self, value: &[u8]) -> bool {
        self.pattern.matches(value) != self.is_negated()
    }

    /// The verdict on texts that lie in `min..=max`.
    pub(crate) fn on_texts(&self, min: &[u8], max: &[u8]) -> Verdict {
        self.signed(self.pattern.on_texts(min, max))
    }

    /// The verdict on integers in `min..=max`, written in decimal.
    pub(crate) fn on_integers(&self, min: i128, max: i128) -> Verdict {
        self.signed(self.pattern.on_integers(min, max))
    }

    /// Whether any value that a split's `regex` covers could pass.
    pub(crate) fn may_match_within(&self, regex: &str) -> bool {
        // Saying yes is always safe, and here it is nearly always right and saves a parse.
        if self.op == Op::Equal && regex.contains(&self.value) {
            return true;
        }
        if let Some(&known) = self.split_regexes.read().get(regex) {
            return known;
        }
        let possible = Prefixes::of_anchored(regex).is_none_or(|values| {
            values.iter().any(|(start, is_whole)| match is_whole {
                true => self.matches(start),
                false => self.signed(self.pattern.on_prefix(start)) != Verdict::NoRow,
            })
        });
        let mut remembered = self.split_regexes.write();
        if remembered.len() < MAX_REMEMBERED_REGEXES {
            remembered.insert(regex.to_owned(), possible);
        }
        possible
    }

    fn is_negated(&self) -> bool {
        matches!(self.op, Op::NotEqual | Op::NotMatches)
    }

    fn signed(&self, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::NoRow if self.is_negated() => Verdict::EveryRow,
            Verdict::EveryRow if self.is_negated() => Verdict::NoRow,
            other => other,
        }
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (&self.label, self.op, &self.value) == (&other.label, other.op, &other.value)
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every escape that JSON writes is also one of Go's.
        let quoted = serde_json::Value::from;
        if !self.label.is_empty() && self.label.chars().all(is_name_character) {
            f.write_str(&self.label)?;
        } else {
            write!(f, "{}", quoted(self.label.as_str()))?;
        }
        write!(f, "{}{}", self.op.symbol(), quoted(self.value.as_str()))
    }
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || "_:./-".contains(c)
}
