//! The names of labels, and of the columns that hold them.
//!
//! | Label | Column | Why |
//! |---|---|---|
//! | `host` | `host` | |
//! | `__name__` | `metric_name` | |
//! | `value` | `label.value` | `value` is reserved for the sample |
//! | `Mode` beside `mode` | `Mode~1` | Many engines ignore letter case; see [`LabelName::marked_column`] |
//! | `label.value` | `label.value~0` | Its own name is taken by the label `value` |
//!
//! The two are different types, so a name cannot be escaped twice. Maps hold label names.

use std::borrow::Cow;
use std::fmt;

use super::names::{self, MARK};

const ESCAPE: &str = "label.";

/// The name of a label, as Prometheus, a selector or a map's key spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LabelName<'a>(&'a str);

/// The name of the column that holds a label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnName<'a>(Cow<'a, str>);

impl<'a> LabelName<'a> {
    /// The label that holds the metric's name.
    pub const METRIC: LabelName<'static> = LabelName("__name__");

    /// A label under the name that the outside world gives it.
    pub fn new(name: &'a str) -> Self {
        Self(name)
    }

    /// The label that a column holds. Any number of prefixes count as one, since indexes of
    /// release 0.2.0 may hold the label `value` as `label.label.value`.
    pub fn of_column(column: &'a str) -> Self {
        // Not `trim_start_matches`, which prepares a search and so is several times slower.
        let mut bare = column;
        while let Some(rest) = bare.strip_prefix(ESCAPE) {
            bare = rest;
        }
        match column {
            names::METRIC_NAME => Self::METRIC,
            _ if bare.len() < column.len() && is_taken(bare) => Self(bare),
            _ => Self(unmarked(column).unwrap_or(column)),
        }
    }

    /// The name as text.
    pub fn as_str(self) -> &'a str {
        self.0
    }

    /// The column that holds it, unless another differs from that in letter case alone.
    pub fn column(self) -> ColumnName<'a> {
        match self.0 {
            _ if self == Self::METRIC => ColumnName(names::METRIC_NAME.into()),
            name if is_taken(name) => ColumnName(format!("{ESCAPE}{name}").into()),
            name if Self::of_column(name) != self => self.marked_column(),
            name => ColumnName(name.into()),
        }
    }

    /// Its other column: the name, `~`, and a hexadecimal digit for every four characters, whose
    /// bits say which are capitals. No two of these differ in letter case alone.
    pub fn marked_column(self) -> ColumnName<'static> {
        ColumnName(format!("{}{MARK}{}", self.0, capitals(self.0)).into())
    }

    /// Whether `column` is one of its columns. A reserved column holds no label of its own name.
    pub fn is_held_by(self, column: &str) -> bool {
        let may_be = column.starts_with(self.0) || column.ends_with(self.0) || self == Self::METRIC;
        may_be && LabelName::of_column(column) == self && (column != self.0 || !is_taken(column))
    }

    /// Whether a reserved column of this name describes a row's series, and so answers a selector
    /// in data that has no such label.
    pub fn has_stand_in(self) -> bool {
        [names::METRIC_NAME, names::METRIC_TYPE, names::TIMESERIES_ID].contains(&self.0)
    }
}

impl ColumnName<'_> {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<ColumnName<'_>> for String {
    fn from(name: ColumnName<'_>) -> Self {
        name.0.into_owned()
    }
}

impl fmt::Display for LabelName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Whether a label cannot have a column of its own name.
fn is_taken(name: &str) -> bool {
    names::is_reserved(name) || [names::ATTRIBUTES, names::HISTOGRAM].contains(&name)
}

fn capitals(name: &str) -> String {
    let is_capital: Vec<bool> = name.chars().map(|c| c.to_lowercase().ne([c])).collect();
    let digit = |four: &[bool]| {
        let bits = (four.iter().rev()).fold(0, |bits, bit| bits << 1 | usize::from(*bit));
        char::from(b"0123456789abcdef"[bits])
    };
    let digits: String = is_capital.chunks(4).map(digit).collect();
    format!("{:0<1}", digits.trim_end_matches('0'))
}

/// The label of a [`LabelName::marked_column`].
fn unmarked(column: &str) -> Option<&str> {
    let name = (column.trim_end_matches(|c: char| c.is_ascii_hexdigit())).strip_suffix(MARK)?;
    let digits = &column[name.len() + MARK.len_utf8()..];
    (digits == capitals(name)).then_some(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn either_column_gives_its_label_back(
            name in r"(label\.){0,2}(value|Value|metric_name|attributes|exemplar_a|__name__|[aAß]{0,6})(~[01]){0,2}"
        ) {
            let label = LabelName::new(&name);
            for column in [label.column(), label.marked_column()] {
                prop_assert_eq!(LabelName::of_column(column.as_str()), label);
                prop_assert!(label.is_held_by(column.as_str()));
            }
        }
    }
}
