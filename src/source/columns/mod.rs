//! What a file's column is called and what it holds, given the user's options.

mod time;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use jiff::tz::TimeZone;

use super::cells::guess::{Allowed, Guesses, names_things};
use super::cells::{CellType, Notation, NumberNotation, Times, TypedCells, shown};
use super::options::{ColumnType, ReadingOptions};
use super::path_columns::PathColumns;
use super::time_column::TIME_NAMES;
use crate::core::time::TimeUnit;
use crate::core::time::relative_nanos;
use crate::model::{LabelName, likely_name, names};
use crate::{Error, Job, Result};

/// The most columns that a file may have.
pub(crate) const MAX_COLUMNS: usize = 10_000;
/// Folded names of free text, where spaces at either end are content.
pub(super) const FREE_TEXT: [&str; 5] = ["message", "msg", "body", "log", "line"];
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
    if name.is_ascii() {
        let mut folded = name.to_ascii_lowercase();
        folded.retain(|c| !c.is_whitespace() && !matches!(c, '_' | '-'));
        return folded;
    }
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
    /// One of several columns that together give the time, and which of them.
    TimePart(usize),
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
    /// The time of rows that have none.
    pub default_nanos: Option<i64>,
    pub options: Arc<ReadingOptions>,
    pub path_columns: PathColumns,
    pub guesses: Guesses,
    /// The usual name of this file's format, and whether that is text.
    pub format: &'static str,
    pub is_text: bool,
    /// Names that differ from another of this file's in case or underscores alone, and so keep
    /// their spelling.
    twins: HashSet<String>,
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
    time_name: Option<String>,
    /// The folded names of this file's time column, or of the columns that are joined into it.
    time: Vec<String>,
    /// Whether each row of this file is a sample, so that its other columns are tags.
    pub has_samples: bool,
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
        let spellings = STANDARD.into_iter().chain(
            options
                .time_column
                .iter()
                .chain(existing)
                .chain(&options.spellings)
                .map(String::as_str),
        );
        let mut notation = Notation {
            numbers: NumberNotation {
                mark: options.decimal,
                wary: false,
            },
            times: Times {
                unit: options.time_unit,
                order: options.date_order,
                zone,
                format: None,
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
        notation.times.format.clone_from(&options.time_format);
        if let Some(format) = &options.time_format {
            let problem = match options.time_unit {
                _ if !format.contains('%') => {
                    Some("write it as for strptime, as in \"%y%m%d %H%M%S\"")
                }
                Some(_) => Some("it leaves no use for time_unit=, so give only one"),
                None => None,
            };
            if let Some(problem) = problem {
                return Err(Error::Argument(format!(
                    "time_format={format:?} cannot be used; {problem}"
                )));
            }
        }
        let mut rules = Self {
            default_nanos: default_nanos.transpose()?,
            options: Arc::new(options.clone()),
            path_columns: PathColumns::new(options)?,
            guesses: Guesses::default(),
            format: "",
            is_text: false,
            twins: HashSet::new(),
            notation,
            resolution: options.time_resolution,
            exact: existing.iter().chain(&options.spellings).cloned().collect(),
            spellings: spellings
                .map(|name| (fold(name), name.to_owned()))
                .collect(),
            rename: HashMap::new(),
            types: HashMap::new(),
            drop: Vec::new(),
            keep: Vec::new(),
            unpivot: Vec::new(),
            patterns: patterns.build().map_err(bad_pattern)?,
            mentioned: mentioned
                .map(|(option, name)| (option, name.clone()))
                .collect(),
            time_name: options.time_name.clone(),
            time: Vec::new(),
            has_samples: false,
            is_log: false,
            hive_keys: Vec::new(),
        };
        rules.look_options_up();
        Ok(rules)
    }

    /// What a name is looked up by.
    fn key(&self, name: &str) -> String {
        match self.twins.contains(name) {
            // No folded name has a space.
            true => format!(" {name}"),
            false => fold(name),
        }
    }

    /// Whether `drop` names this column.
    pub fn drops(&self, name: &str) -> bool {
        self.drop.contains(&self.key(name))
    }

    fn look_options_up(&mut self) {
        let options = Arc::clone(&self.options);
        let keys = |names: &[String]| names.iter().map(|name| self.key(name)).collect();
        let rename = options
            .rename
            .iter()
            .map(|(old, new)| (self.key(old), new.clone()));
        let types = options
            .types
            .iter()
            .map(|(name, given)| (self.key(name), *given));
        let (rename, types): (_, Vec<_>) = (rename.collect(), types.collect());
        (self.drop, self.keep, self.unpivot) = (
            keys(&options.drop),
            keys(&options.keep),
            keys(&options.unpivot),
        );
        self.rename = rename;
        self.types.extend(types);
    }

    /// Of names in one record that fold alike, lets only one take the standard spelling and the
    /// options for it. Returns whether that changes anything.
    pub fn keep_apart(&mut self, raw: &[&str]) -> bool {
        let mut groups: HashMap<_, Vec<&str>> = HashMap::new();
        for name in raw {
            groups.entry(self.key(name)).or_default().push(name);
        }
        let before = self.twins.len();
        for (key, group) in groups {
            let standard = self.spellings.get(&key).unwrap_or(&key);
            let first = group
                .iter()
                .find(|name| *name == standard)
                .unwrap_or(&group[0]);
            let others = group.iter().filter(|name| *name != first);
            self.twins.extend(others.map(|name| (*name).to_owned()));
        }
        let has_changed = self.twins.len() > before;
        if has_changed {
            let given: Vec<_> = self.options.types.keys().map(|name| fold(name)).collect();
            self.types.retain(|key, _| !given.contains(key));
            self.look_options_up();
        }
        has_changed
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
        let old = self.key(raw);
        [
            self.rename
                .get(&old)
                .map_or_else(|| old.clone(), |new| fold(new)),
            old,
        ]
    }

    /// Learns from a file's columns, each with its first cells, whether it is a log or has a sample
    /// in each row. In a log, a `value` that is no number is text.
    pub fn settle_value(&mut self, columns: &[(&str, Vec<&str>)]) {
        let named = |wanted: &[&str]| {
            (columns.iter()).find(|(name, _)| wanted.contains(&&*self.aliases(name)[0]))
        };
        let is_log = named(&FREE_TEXT).or(named(&["level"])).is_some();
        let (value, has_name) = (named(&[names::VALUE]), named(&["metricname"]).is_some());
        self.is_log = is_log && !has_name && !self.unpivots();
        // A sensor's rows may well have a line or a level, but a log has no value in every record.
        let rows = columns
            .iter()
            .map(|(_, cells)| cells.len())
            .max()
            .unwrap_or(0);
        let is_number = |text: &&str| TypedCells::may_be_number(text, &self.notation);
        let is_sample = |cells: &[&str]| cells.len() * 2 > rows && cells.iter().all(is_number);
        self.has_samples =
            self.unpivots() || value.is_some_and(|(_, cells)| !self.is_log || is_sample(cells));
        if self.is_log
            && value.is_some_and(|(name, cells)| {
                self.given_type(name).is_none() && !cells.iter().all(is_number)
            })
        {
            self.types
                .insert(names::VALUE.to_owned(), ColumnType::String);
        }
    }

    /// What the cells of the text column that is finally called `name` may make of it.
    pub fn allowed(&self, name: &str) -> Allowed {
        let folded = fold(LabelName::of_column(name).as_str());
        let numbers = Allowed {
            numbers: true,
            expects_numbers: true,
            ..Allowed::default()
        };
        let is_standard = STANDARD.iter().any(|standard| {
            standard
                .bytes()
                .filter(|byte| *byte != b'_')
                .eq(folded.bytes())
        });
        let is_time = TIME_NAMES.contains(&&*folded);
        match self.options.stored_types.get(name) {
            Some(ColumnType::Int64 | ColumnType::Float64) => numbers,
            Some(ColumnType::Timestamp) => Allowed {
                any_times: true,
                ..Allowed::default()
            },
            Some(_) => Allowed::default(),
            None if (is_standard && !is_time) || self.keep.contains(&folded) => Allowed::default(),
            None => Allowed {
                numbers: !self.has_samples && !names_things(name),
                expects_numbers: false,
                is_beside_samples: self.has_samples,
                instants: self.has_time(),
                any_times: self.has_time() && is_time && self.has_samples,
                clocks: self.has_samples && folded.contains("time"),
            },
        }
    }

    /// A block's column of text, under the type that its cells show.
    pub fn guessed(&self, name: &str, text: ArrayRef) -> Result<ArrayRef> {
        let allowed = self.allowed(name);
        match allowed.numbers || allowed.instants || allowed.any_times {
            true => self.guesses.typed(name, text, allowed, &self.notation),
            false => Ok(text),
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
        let part = self.time_part(raw);
        let (is_time, is_joined) = (part.is_some(), self.time.len() > 1);
        let name = match (
            self.rename.get(&aliases[1]),
            self.spellings.get(&aliases[1]),
        ) {
            (Some(new), _) => new,
            (None, Some(spelling)) if respelled && !self.exact.contains(raw) => spelling,
            _ => raw,
        };
        // Another column must not pass for the time.
        let is_open = self.time_name.is_some() || is_joined || self.options.time_column.is_empty();
        let aside = (is_open && !is_time && self.has_time() && name == self.made_time_name())
            .then(|| format!("label.{name}"));
        let name = match &self.time_name {
            _ if let Some(aside) = &aside => aside,
            _ if is_time && is_joined => self.made_time_name(),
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
            _ if is_joined && let Some(part) = part => Treatment::TimePart(part),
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
            _ if respelled && self.options.stored_types.get(name) == Some(&ColumnType::Bool) => {
                Treatment::Typed(CellType::Boolean)
            }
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
        let hint = |name: &str| {
            let likely = likely_name(name, raw.iter().copied())?;
            Some(format!("; did you mean {}?", shown(likely)))
        };
        if let Some(name) =
            (self.options.time_column.iter()).find(|name| !present.contains(&self.key(name)))
        {
            let some: Vec<_> = raw.iter().take(20).map(|name| shown(name)).collect();
            return Err(Error::Source(format!(
                "time_column={name:?} is not among its columns{}",
                hint(name).unwrap_or_else(|| format!(": {}", some.join(", ")))
            )));
        }
        for (option, name) in self.mentioned.iter().filter(|(_, name)| {
            !present.contains(&self.key(name)) && !self.options.constants.contains_key(name)
        }) {
            job.warn(format!(
                "{option} names the column {name:?}, which at least one file lacks{}",
                hint(name).unwrap_or_default()
            ));
        }
        Ok(())
    }
}
