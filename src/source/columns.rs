//! What a file's column is called and what it holds, given the user's options.

use std::collections::{HashMap, HashSet};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use jiff::tz::TimeZone;

use super::cells::{CellType, Notation, NumberNotation, Times, TypedCells, shown};
use super::{ColumnType, ReadingOptions};
use crate::core::time::TimeUnit;
use crate::core::time::relative_nanos;
use crate::model::names;
use crate::{Error, Job, Result};

/// The most columns that a file may have.
pub(crate) const MAX_COLUMNS: usize = 10_000;
/// Folded names of time columns, the likeliest first.
const TIME_NAMES: [&str; 9] = [
    "timestamp",
    "timestampsecs",
    "@timestamp",
    "datetime",
    "time",
    "ts",
    "eventtime",
    "epoch",
    "date",
];
/// Folded names of free text, where spaces at either end are content.
const FREE_TEXT: [&str; 5] = ["message", "msg", "body", "log", "line"];
/// Names that are spelled so even where no schema is given: the reserved ones and the presets'.
const STANDARD: [&str; 19] = [
    names::METRIC_NAME,
    names::METRIC_TYPE,
    names::METRIC_UNIT,
    names::TIMESTAMP,
    names::TIMESTAMP_SECS,
    names::VALUE,
    names::TIMESERIES_ID,
    names::EXEMPLAR_VALUE,
    names::EXEMPLAR_TIMESTAMP,
    "service",
    "env",
    "datacenter",
    "region",
    "host",
    "service_name",
    "level",
    "operation_name",
    "trace_id",
    "message",
];

/// A name without its letter case, spaces, hyphens and underscores.
pub(crate) fn fold(name: &str) -> String {
    name.chars()
        .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether a column of this name would be taken for the time of day, as `ts` or `Time` would.
pub fn is_time_name(name: &str) -> bool {
    TIME_NAMES.contains(&&*fold(name)) && fold(name) != "date"
}

/// What becomes of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Treatment {
    /// Text without the spaces around it; in a typed file, whatever it is.
    Plain,
    /// Text as it stands.
    Verbatim,
    Typed(CellType),
    Dropped,
}

/// A column's name, role and whether it is unpivoted.
#[derive(Clone, Debug)]
pub(crate) struct ColumnRule {
    pub name: String,
    pub role: Treatment,
    pub is_metric: bool,
}

/// The options about columns, ready for look-up, and one file's choice of time column.
#[derive(Clone)]
pub(crate) struct ColumnRules {
    pub notation: Notation,
    pub resolution: Option<TimeUnit>,
    /// The time of samples that have none.
    pub default_nanos: Option<i64>,
    spellings: HashMap<String, String>,
    /// Names that are right as they are, even if two of them fold alike.
    exact: HashSet<String>,
    rename: HashMap<String, String>,
    types: HashMap<String, ColumnType>,
    drop: Vec<String>,
    keep: Vec<String>,
    unpivot: Vec<String>,
    patterns: GlobSet,
    /// Each name that an option gives, and that option.
    mentioned: Vec<(&'static str, String)>,
    given_time: Option<String>,
    time_name: Option<String>,
    /// The folded name of this file's time column.
    time: Option<String>,
    /// Whether this file is a log, in which `value` may be a field like any other.
    pub is_log: bool,
    /// The columns that this file gets from its folders.
    pub hive_keys: Vec<String>,
}

impl ColumnRules {
    /// Headers also take the spelling of the `existing` columns.
    pub fn new(options: &ReadingOptions, existing: &[String]) -> Result<Self> {
        let zone = options.time_zone.as_deref().map(|name| {
            jiff::fmt::temporal::DateTimeParser::new()
                .parse_time_zone(name)
                .map_err(|_| {
                    Error::Argument(format!(
                        "time_zone={name:?} is unknown; give a name such as \"Europe/Paris\" or \
                         an offset such as \"+01:00\""
                    ))
                })
        });
        let zone: Option<TimeZone> = zone.transpose()?;
        if let Some(mark) = options.decimal.filter(|mark| !matches!(mark, '.' | ',')) {
            return Err(Error::Argument(format!(
                "decimal={mark:?} is no decimal mark; give \".\" or \",\""
            )));
        }
        let bad_pattern = |error: globset::Error| Error::Argument(format!("unpivot: {error}"));
        let mut patterns = GlobSetBuilder::new();
        for pattern in options
            .unpivot
            .iter()
            .filter(|pattern| pattern.contains('*'))
        {
            let literal: Vec<_> = fold(pattern).split('*').map(globset::escape).collect();
            patterns.add(
                GlobBuilder::new(&literal.join("*"))
                    .backslash_escape(false)
                    .build()
                    .map_err(bad_pattern)?,
            );
        }
        let literal = options.unpivot.iter().filter(|name| !name.contains('*'));
        let mentioned = (options.rename.keys().map(|name| ("rename", name)))
            .chain(options.types.keys().map(|name| ("types", name)))
            .chain(options.drop.iter().map(|name| ("drop", name)))
            .chain(options.keep.iter().map(|name| ("keep", name)))
            .chain(literal.map(|name| ("unpivot", name)));
        let folded = |names: &[String]| names.iter().map(|name| fold(name)).collect();
        let spellings = STANDARD.into_iter().chain(
            options
                .time_column
                .iter()
                .chain(existing)
                .chain(&options.spellings)
                .map(String::as_str),
        );
        let notation = Notation {
            numbers: NumberNotation {
                mark: options.decimal,
                wary: false,
            },
            times: Times {
                unit: options.time_unit,
                order: options.date_order,
                zone,
            },
        };
        let default_nanos =
            options
                .default_time
                .as_deref()
                .map(|text| match relative_nanos(text)? {
                    Some(nanos) => Ok(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
                    None => (notation.times.nanos(text))
                        .map_err(|fault| Error::Argument(format!("default_time: {}", fault.cause))),
                });
        Ok(Self {
            default_nanos: default_nanos.transpose()?,
            notation,
            resolution: options.time_resolution,
            exact: existing.iter().chain(&options.spellings).cloned().collect(),
            spellings: spellings
                .map(|name| (fold(name), name.to_owned()))
                .collect(),
            rename: options
                .rename
                .iter()
                .map(|(old, new)| (fold(old), new.clone()))
                .collect(),
            types: options
                .types
                .iter()
                .map(|(name, given)| (fold(name), *given))
                .collect(),
            drop: folded(&options.drop),
            keep: folded(&options.keep),
            unpivot: folded(&options.unpivot),
            patterns: patterns.build().map_err(bad_pattern)?,
            mentioned: mentioned
                .map(|(option, name)| (option, name.clone()))
                .collect(),
            given_time: options.time_column.clone(),
            time_name: options.time_name.clone(),
            time: None,
            is_log: false,
            hive_keys: Vec::new(),
        })
    }

    /// The names that must get a column of their own, for options and schemas to find them.
    pub fn wanted(&self) -> impl Iterator<Item = String> {
        let mentioned = self.mentioned.iter().map(|(_, name)| name);
        self.spellings
            .values()
            .chain(self.rename.values())
            .chain(mentioned)
            .cloned()
    }

    /// Whether a header may be expected to have this name.
    pub fn knows(&self, raw: &str) -> bool {
        let folded = fold(raw);
        self.spellings.contains_key(&folded)
            || TIME_NAMES.contains(&&*folded)
            || self.mentioned.iter().any(|(_, name)| fold(name) == folded)
    }

    /// A column's folded names before and after `rename`. An option may use either.
    fn aliases(&self, raw: &str) -> [String; 2] {
        let old = fold(raw);
        [
            self.rename
                .get(&old)
                .map_or_else(|| old.clone(), |new| fold(new)),
            old,
        ]
    }

    /// Picks the time column among a file's: the given one, else by name, else `fallback`.
    pub fn choose_time(&mut self, raw: &[&str], fallback: Option<&str>) {
        let free = |aliases: &[String; 2]| {
            let retyped = |name: &String| {
                self.types
                    .get(name)
                    .is_some_and(|given| *given != ColumnType::Timestamp)
            };
            !aliases
                .iter()
                .any(|name| retyped(name) || self.drop.contains(name))
        };
        let present: Vec<_> = raw
            .iter()
            .map(|name| self.aliases(name))
            .filter(free)
            .map(|[new, _]| new)
            .collect();
        let expected = self.time_name.iter().map(|name| fold(name));
        let mut likely = expected.chain(TIME_NAMES.map(String::from));
        self.time = (self.given_time.as_deref().map(fold))
            .or_else(|| likely.find(|name| present.contains(name)))
            .or(fallback.map(fold));
        let times = &mut self.notation.times;
        if self.time.as_deref() == Some("timestampsecs") {
            times.unit = times.unit.or(Some(TimeUnit::Second));
        }
    }

    /// Learns from a file's columns whether it is a log. If so, and if `first_values`, which gives
    /// the first cells of a column, shows that its `value` is no number, that column is text.
    pub fn settle_value<'a, I>(&mut self, raw: &[&str], first_values: impl Fn(&str) -> I)
    where
        I: Iterator<Item = &'a str>,
    {
        let named = |wanted: &[&str]| {
            raw.iter()
                .find(|name| wanted.contains(&&*self.aliases(name)[0]))
        };
        let is_log = named(&FREE_TEXT).or(named(&["level"])).is_some();
        let value = named(&[names::VALUE]).filter(|name| self.given_type(name).is_none());
        self.is_log = is_log && named(&["metricname"]).is_none() && !self.unpivots();
        let is_number = |text| TypedCells::may_be_number(text, &self.notation);
        if self.is_log && value.is_some_and(|name| !first_values(name).all(is_number)) {
            self.types
                .insert(names::VALUE.to_owned(), ColumnType::String);
        }
    }

    /// Picks the time column of a file that has types: the given one, else the one that they show.
    /// A name alone counts only where the caller needs a time column.
    pub fn choose_typed_time(&mut self, raw: &[&str], evident: Option<&str>) {
        let renamed = raw.iter().find(|name| {
            self.rename
                .get(&fold(name))
                .is_some_and(|new| names::is_time(new))
        });
        let expected = raw
            .iter()
            .find(|name| self.time_name.as_deref() == Some(**name));
        match renamed.or(expected).copied().or(evident) {
            Some(name) => self.choose_time(&[name], Some(name)),
            None if self.time_name.is_some() => self.choose_time(raw, None),
            None => self.choose_time(&[], None),
        }
    }

    /// Whether the numeric column that is finally called `name` is unpivoted.
    pub fn is_metric_named(&self, name: &str) -> bool {
        let sources = self
            .rename
            .iter()
            .filter(|(_, new)| *new == name)
            .map(|(old, _)| old.as_str());
        self.unpivots()
            && sources
                .chain([name])
                .any(|raw| self.column(raw, true, true).is_metric)
    }

    pub fn has_time(&self) -> bool {
        self.time.is_some()
    }

    pub fn is_time(&self, raw: &str) -> bool {
        self.time
            .as_ref()
            .is_some_and(|time| self.aliases(raw).contains(time))
    }

    /// Whether the column that is finally called `name` is the time.
    pub fn is_time_named(&self, name: &str) -> bool {
        self.is_time(name) || self.time_name.as_deref() == Some(name)
    }

    /// The type that the user gave a column.
    pub fn given_type(&self, raw: &str) -> Option<ColumnType> {
        self.aliases(raw)
            .iter()
            .find_map(|name| self.types.get(name))
            .copied()
    }

    pub fn unpivots(&self) -> bool {
        !self.unpivot.is_empty()
    }

    /// Decides about a column. Only names that people type are `respelled`, and only a column that
    /// `may_be_number` is unpivoted by a pattern.
    pub fn column(&self, raw: &str, respelled: bool, may_be_number: bool) -> ColumnRule {
        let aliases = self.aliases(raw);
        let among = |names: &[String]| aliases.iter().any(|name| names.contains(name));
        let is_time = self.is_time(raw);
        let name = match (
            self.rename.get(&aliases[1]),
            self.spellings.get(&aliases[1]),
        ) {
            (Some(new), _) => new,
            (None, Some(spelling)) if respelled && !self.exact.contains(raw) => spelling,
            _ => raw,
        };
        let name = match &self.time_name {
            Some(expected) if is_time && name != names::TIMESTAMP_SECS => expected,
            _ => name,
        };
        let given = self.given_type(raw);
        let by_pattern = may_be_number
            && matches!(given, None | Some(ColumnType::Float64 | ColumnType::Int64))
            && !among(&self.keep)
            && aliases.iter().any(|name| self.patterns.is_match(name));
        let is_metric = !is_time && !among(&self.drop) && (among(&self.unpivot) || by_pattern);
        let role = match (given, name) {
            _ if among(&self.drop) => Treatment::Dropped,
            (Some(ColumnType::String), _) => Treatment::Verbatim,
            (Some(ColumnType::Int64), _) => Treatment::Typed(CellType::Integer),
            (Some(ColumnType::Float64), _) => Treatment::Typed(CellType::Float),
            (Some(ColumnType::Bool), _) => Treatment::Typed(CellType::Boolean),
            (Some(ColumnType::Timestamp), _)
            | (None, names::TIMESTAMP | names::EXEMPLAR_TIMESTAMP) => {
                Treatment::Typed(CellType::Nanos)
            }
            _ if is_time => Treatment::Typed(CellType::Nanos),
            _ if is_metric => Treatment::Typed(CellType::Value),
            (None, names::VALUE | names::EXEMPLAR_VALUE) => Treatment::Typed(CellType::Value),
            (None, names::TIMESERIES_ID) => Treatment::Typed(CellType::Integer),
            _ if respelled && FREE_TEXT.contains(&&*aliases[0]) => Treatment::Verbatim,
            _ => Treatment::Plain,
        };
        ColumnRule {
            name: name.to_owned(),
            role,
            is_metric,
        }
    }

    /// Holds the options against all the columns of a file. Files may differ, so only a missing
    /// time column is an error.
    pub fn check(&self, raw: &[&str], job: &Job) -> Result<()> {
        let all = raw
            .iter()
            .copied()
            .chain(self.hive_keys.iter().map(String::as_str));
        let present: Vec<_> = all.flat_map(|name| self.aliases(name)).collect();
        if let Some(name) = self
            .given_time
            .as_ref()
            .filter(|name| !present.contains(&fold(name)))
        {
            let some: Vec<_> = raw.iter().take(20).map(|name| shown(name)).collect();
            return Err(Error::Source(format!(
                "time_column={name:?} is not among its columns: {}",
                some.join(", ")
            )));
        }
        for (option, name) in self
            .mentioned
            .iter()
            .filter(|(_, name)| !present.contains(&fold(name)))
        {
            job.warn(format!(
                "{option} names the column {name:?}, which at least one file lacks"
            ));
        }
        Ok(())
    }
}
