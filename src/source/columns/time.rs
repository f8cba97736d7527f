//! The rules about a file's time: which columns hold it, and when to ask.

use arrow::datatypes::Schema;
use jiff::tz::TimeZone;

use super::{ColumnRules, Treatment, fold};
use crate::core::time::TimeUnit;
use crate::model::names;
use crate::source::cells::{Times, shown};
use crate::source::options::ColumnType;
use crate::source::time_column::{self, TimeCandidate};
use crate::{Error, Result};

/// Whether a header names a zone other than UTC, as `Time (CET)` and `Time (UTC+2)` do.
fn names_zone(header: &str) -> bool {
    let remark = header
        .rsplit_once(['(', '['])
        .map_or("", |(_, rest)| rest.trim_end_matches([')', ']']));
    match remark.strip_prefix("UTC").or(remark.strip_prefix("GMT")) {
        Some(offset) => offset.contains(|digit| matches!(digit, '1'..='9')),
        None => {
            remark.eq_ignore_ascii_case("local")
                || ((2..=4).contains(&remark.len())
                    && remark.ends_with('T')
                    && remark.bytes().all(|byte| byte.is_ascii_uppercase()))
                || (remark.contains('/') && TimeZone::get(remark).is_ok())
        }
    }
}

impl ColumnRules {
    /// Picks the time among a file's columns, each with its first cells: the given one, else by
    /// [`time_column::choose`].
    pub fn choose_time(&mut self, columns: &[(&str, Vec<&str>)]) {
        let is_free = |name: &String| {
            let retyped =
                (self.types.get(name)).is_some_and(|given| *given != ColumnType::Timestamp);
            !retyped && !self.drop.contains(name)
        };
        let free: Vec<_> = (columns.iter())
            .map(|(name, cells)| (self.aliases(name), cells))
            .filter(|(aliases, _)| aliases.iter().all(is_free))
            .collect();
        let sorted: Vec<_> = self
            .options
            .spellings
            .iter()
            .map(|name| fold(name))
            .collect();
        let candidates: Vec<_> = (free.iter())
            .map(|([name, _], cells)| TimeCandidate {
                name,
                cells,
                is_sorted: sorted.contains(name),
            })
            .collect();
        let chosen =
            time_column::choose(&candidates, self.time_name.as_deref().map(fold).as_deref());
        self.set_time(
            chosen
                .iter()
                .map(|&at| candidates[at].name.to_owned())
                .collect(),
        );
    }

    /// Takes the given time columns, or else these.
    fn set_time(&mut self, found: Vec<String>) {
        self.time = match &self.options.time_column[..] {
            [] => found,
            given => given.iter().map(|name| self.key(name)).collect(),
        };
        if self.time == ["timestampsecs"] {
            let times = &mut self.notation.times;
            times.unit = times.unit.or(Some(TimeUnit::Second));
        }
        // A sort schema may call the time what the file does, in an index that has no name for it.
        let sorted = (self.options.spellings.iter()).find(|name| self.time == [fold(name)]);
        if self
            .time_name
            .as_ref()
            .is_some_and(|name| name == names::TIMESTAMP && !self.exact.contains(name))
            && let Some(name) = sorted
        {
            self.time_name = Some(name.clone());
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
            Some(name) => self.set_time(vec![self.aliases(name)[0].clone()]),
            None if self.time_name.is_some() => self.choose_time(
                &raw.iter()
                    .map(|name| (*name, Vec::new()))
                    .collect::<Vec<_>>(),
            ),
            None => self.set_time(Vec::new()),
        }
    }

    pub fn has_time(&self) -> bool {
        !self.time.is_empty()
    }

    /// How many columns give the time together.
    pub fn time_parts(&self) -> usize {
        self.time.len()
    }

    /// Which of the time's columns this is, if any.
    pub fn time_part(&self, raw: &str) -> Option<usize> {
        let aliases = self.aliases(raw);
        self.time.iter().position(|time| aliases.contains(time))
    }

    /// The name of a time column that has none in the file, as when several are joined.
    pub fn made_time_name(&self) -> &str {
        self.time_name.as_deref().unwrap_or(names::TIMESTAMP)
    }

    /// Whether the column that is finally called `name` is the time.
    pub fn is_time_named(&self, name: &str) -> bool {
        match &self.time[..] {
            [_] => {
                self.time_part(name).is_some()
                    || self.time_name.as_deref() == Some(name)
                    || (self.rename.iter()).any(|(old, new)| new == name && *old == self.time[0])
            }
            _ => name == self.made_time_name(),
        }
    }

    /// The final name of the time column, among those of a batch.
    pub fn time_in<'a>(&self, batch: &'a Schema) -> Option<&'a str> {
        let mut names = batch.fields().iter().map(|field| field.name().as_str());
        names.find(|name| self.is_time_named(name))
    }

    /// Refuses a file that has no time where the destination needs one, and one of its columns may
    /// well hold it, and a file whose header says that its times are local.
    pub fn ask_for_time(&self, columns: &[(&str, Vec<&str>)]) -> Result<()> {
        let is_local = |(name, cells): &&(&str, Vec<&str>)| {
            self.time_part(name).is_some()
                && names_zone(name)
                && cells.first().is_some_and(|cell| !Times::is_absolute(cell))
        };
        if let Some((name, _)) = columns
            .iter()
            .find(is_local)
            .filter(|_| self.notation.times.zone.is_none())
        {
            return Err(Error::Source(format!(
                "the times in {} are not in UTC; give their zone, as in time_zone=\"Europe/Paris\"",
                shown(name)
            )));
        }
        let is_time = |cell: &&str| Times::is_date(cell) || Times::is_epoch(cell);
        let likely: Vec<_> = (columns.iter())
            .filter(|(name, cells)| {
                cells.first().is_some_and(is_time)
                    && self.column(name, true, false).role != Treatment::Dropped
            })
            .map(|(name, _)| format!("time_column={}", shown(name)))
            .take(5)
            .collect();
        if self.has_time()
            || !self.options.needs_time
            || self.default_nanos.is_some()
            || likely.is_empty()
        {
            return Ok(());
        }
        Err(Error::Source(format!(
            "its time column is not clear; give {}",
            likely.join(" or ")
        )))
    }
}
