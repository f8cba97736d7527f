//! One end of a time range.

use jiff::Timestamp;
use jiff::civil::{DateTime, date};

use crate::schema::time::TimeUnit;
use crate::{Error, Result};

/// Beyond any tick of any column, and small enough to turn into nanoseconds.
const MAX_NUMBER: i128 = 1 << 80;

/// An instant, as a user gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// Nanoseconds since 1970 UTC.
    Nanos(i128),
    /// An epoch number. Its unit is the one that gives a date from 2001 to 2200, else the column's.
    Number(i128),
}

impl Time {
    /// Parses ISO 8601 (UTC unless it has an offset) or an epoch number.
    pub fn parse(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        Self::from_number(trimmed)
            .or_else(|| Self::from_iso(trimmed.strip_suffix(" UTC").unwrap_or(trimmed)))
            .ok_or_else(|| {
                Error::Argument(format!(
                    "{text:?} is not a time; give ISO 8601, such as \"2024-05-01\" or \
                     \"2024-05-01T12:30:00+02:00\", or an epoch number"
                ))
            })
    }

    fn from_number(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Number(whole));
        }
        let number = text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
        let whole = number as i64;
        let Some(unit) = TimeUnit::guess(whole, whole) else {
            return Some(Self::Number(number.ceil() as i128));
        };
        // A double holds today's times to a microsecond; digits past that are noise.
        let micros = (number.fract() * unit.to_nanos(1) as f64 / 1e3).round();
        Some(Self::Nanos(unit.to_nanos(whole) + micros as i128 * 1000))
    }

    fn from_iso(text: &str) -> Option<Self> {
        if let Ok(instant) = text.parse::<Timestamp>() {
            return Some(Self::Nanos(instant.as_nanosecond()));
        }
        // A zone's name without an offset would be ignored.
        let naive: DateTime = text.parse().ok().filter(|_| !text.contains('['))?;
        let since = naive.duration_since(date(1970, 1, 1).at(0, 0, 0, 0));
        Some(Self::Nanos(since.as_nanos()))
    }

    /// Nanoseconds since 1970, for a column that counts in `unit`.
    pub fn nanos(self, unit: impl Into<TimeUnit>) -> i128 {
        match self {
            Self::Nanos(nanos) => nanos,
            Self::Number(number) => {
                let by_size = i64::try_from(number)
                    .ok()
                    .and_then(|n| TimeUnit::guess(n, n));
                number.clamp(-MAX_NUMBER, MAX_NUMBER) * by_size.unwrap_or(unit.into()).to_nanos(1)
            }
        }
    }

    /// The first tick that is not before this time. Only a number fits a column of unknown unit.
    pub fn ticks(self, unit: Option<TimeUnit>) -> Option<i128> {
        match (self, unit) {
            (_, Some(unit)) => {
                let (nanos, tick) = (self.nanos(unit), unit.to_nanos(1));
                Some(nanos.div_euclid(tick) + i128::from(nanos.rem_euclid(tick) != 0))
            }
            (Self::Number(number), None) => Some(number),
            (Self::Nanos(_), None) => None,
        }
    }
}
