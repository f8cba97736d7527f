//! Metrics and sketches, which Quickwit keeps in different indexes.

use std::fmt;

use crate::{Error, Result};

/// What a split or an index holds. Its `Debug` form is Quickwit's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SplitKind {
    Metrics,
    Sketches,
}

impl SplitKind {
    pub fn holding(sketches: bool) -> Self {
        if sketches {
            Self::Sketches
        } else {
            Self::Metrics
        }
    }

    /// What the ids of such splits start with.
    pub fn split_prefix(self) -> &'static str {
        ["metrics_", "sketches_"][self as usize]
    }

    /// Quickwit tells what an index holds by the start of its id.
    fn index_prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Metrics => &["metrics-", "otel-metrics", "datadog-metrics"],
            Self::Sketches => &["sketches-", "datadog-sketches"],
        }
    }

    pub fn of_index(index_id: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let fits = |kind: &Self| (kind.index_prefixes().iter()).any(|p| index_id.starts_with(p));
        let kind = [Self::Metrics, Self::Sketches].into_iter().find(fits);
        kind.filter(|_| index_id.chars().all(is_plain)).ok_or_else(|| {
            Error::Argument(format!(
                "{index_id:?} is not the id of a Quickwit index of Parquet splits; such an id has \
                 only letters, digits and \"-_.\", and starts with one of {:?} or, for sketches, \
                 {:?}",
                Self::Metrics.index_prefixes(),
                Self::Sketches.index_prefixes()
            ))
        })
    }

    /// Refuses an index that holds the other kind.
    pub fn check_index(self, index_id: &str) -> Result<()> {
        match Self::of_index(index_id)? {
            own if own == self => Ok(()),
            own => Err(Error::Argument(format!(
                "the split holds {self}, and the Quickwit index {index_id} holds {own}; give an \
                 index whose id starts with one of {:?}",
                self.index_prefixes()
            ))),
        }
    }
}

impl fmt::Display for SplitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["metrics", "sketches"][*self as usize])
    }
}
