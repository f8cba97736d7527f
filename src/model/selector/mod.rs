//! Prometheus series selectors, such as `cpu{host=~"web-.*"}`.

mod grammar;
mod matcher;
mod pattern;
mod verdict;

pub use grammar::Selector;
pub use matcher::{METRIC_LABEL, Matcher, Op};
pub(crate) use pattern::regex_weight;
pub(crate) use verdict::Verdict;
