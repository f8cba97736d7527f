//! The units that times count in.

use arrow::datatypes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The seconds from 2001 to 2200. One unit at most puts an integer in this range.
const PLAUSIBLE_SECS: std::ops::Range<i64> = 978_307_200..7_289_654_400;

/// What one tick of a time column is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeUnit {
    /// Seconds.
    #[serde(rename = "s")]
    Second,
    /// Milliseconds.
    #[serde(rename = "ms")]
    Millisecond,
    /// Microseconds.
    #[serde(rename = "us")]
    Microsecond,
    /// Nanoseconds.
    #[serde(rename = "ns")]
    Nanosecond,
}

impl TimeUnit {
    const ALL: [Self; 4] = [
        Self::Second,
        Self::Millisecond,
        Self::Microsecond,
        Self::Nanosecond,
    ];

    /// Parses "s", "ms", "us" or "ns".
    pub fn parse(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|unit| unit.name() == text)
            .ok_or_else(|| {
                Error::Argument(format!(
                    "time_unit={text:?} is not a unit; use \"s\", \"ms\", \"us\" or \"ns\""
                ))
            })
    }

    /// "s", "ms", "us" or "ns".
    pub fn name(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }

    /// How many ticks a second has.
    pub fn per_second(self) -> i64 {
        [1, 1000, 1_000_000, 1_000_000_000][self as usize]
    }

    /// Nanoseconds since 1970, wide enough for any tick of any unit.
    pub fn to_nanos(self, ticks: i64) -> i128 {
        i128::from(ticks) * i128::from(1_000_000_000 / self.per_second())
    }

    /// The ticks of this unit that `ticks` of `from` make. None if they do not fit 64 bits, or if
    /// digits would be lost and `cut` does not allow that.
    #[inline]
    pub fn convert(self, ticks: i64, from: Self, cut: bool) -> Option<i64> {
        if self >= from {
            return ticks.checked_mul(self.per_second() / from.per_second());
        }
        let rate = from.per_second() / self.per_second();
        (cut || ticks % rate == 0).then(|| ticks.div_euclid(rate))
    }

    /// The unit that puts both integers between 2001 and 2200.
    pub fn guess(min: i64, max: i64) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| {
            [min, max]
                .iter()
                .all(|ticks| PLAUSIBLE_SECS.contains(&(ticks / unit.per_second())))
        })
    }
}

impl From<datatypes::TimeUnit> for TimeUnit {
    fn from(unit: datatypes::TimeUnit) -> Self {
        match unit {
            datatypes::TimeUnit::Second => Self::Second,
            datatypes::TimeUnit::Millisecond => Self::Millisecond,
            datatypes::TimeUnit::Microsecond => Self::Microsecond,
            datatypes::TimeUnit::Nanosecond => Self::Nanosecond,
        }
    }
}

impl From<TimeUnit> for datatypes::TimeUnit {
    fn from(unit: TimeUnit) -> Self {
        [
            Self::Second,
            Self::Millisecond,
            Self::Microsecond,
            Self::Nanosecond,
        ][unit as usize]
    }
}
