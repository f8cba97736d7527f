//! A time that a user gives as an argument, such as one end of a range.

use super::duration::duration_secs;
use super::epoch::compact_date;
use super::unit::TimeUnit;
use super::written::Times;
use crate::{Error, Result};

/// Beyond any tick of any column, and small enough to turn into nanoseconds.
const MAX_NUMBER: i128 = 1 << 80;

/// An instant, as a user gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// Nanoseconds since 1970 UTC.
    Nanos(i128),
    /// A number: an epoch time from 2001 to 2200, else a date such as 20240131, else ticks of the
    /// column that it is compared with.
    Number(i128),
}

impl Time {
    /// Parses a date in any spelling that a file may use, a number, `now` or `now-90d`.
    pub fn parse(text: &str) -> Result<Self> {
        let (trimmed, times) = (text.trim(), Times::default());
        if let Some(nanos) = relative_nanos(trimmed)? {
            return Ok(Self::Nanos(nanos));
        }
        if let Ok(whole) = trimmed.parse() {
            return Ok(Self::Number(whole));
        }
        if let Some(number) = trimmed
            .parse::<f64>()
            .ok()
            .filter(|number| !number.is_nan())
        {
            let ticks = Self::Number(number.ceil() as i128);
            return Ok(times.unitless(trimmed).map_or(ticks, Self::Nanos));
        }
        times.written(trimmed).map(Self::Nanos).map_err(|_| {
            Error::Argument(format!(
                "{text:?} is not a time; give ISO 8601, such as \"2024-05-01\" or \
                 \"2024-05-01T12:30:00+02:00\", an epoch number, or a time such as \"now-90d\""
            ))
        })
    }

    /// Nanoseconds since 1970, unless this is a number that only a column's unit could place.
    fn evident_nanos(self) -> Option<i128> {
        match self {
            Self::Nanos(nanos) => Some(nanos),
            Self::Number(number) => Times::default().unitless(&number.to_string()).ok(),
        }
    }

    /// Nanoseconds since 1970, for a call that removes rows and so must not guess. `name` is the
    /// argument's.
    pub fn certain_nanos(self, name: &str) -> Result<i128> {
        let (nanos, now) = (self.evident_nanos(), now_nanos());
        match (self, nanos) {
            (Self::Number(number), None) => Err(Error::Argument(format!(
                "{name}={number} is no date, and no epoch time from 2001 to 2200; give a time \
                 such as \"2024-01-31\" or \"now-90d\""
            ))),
            // 2024013112 is an hour of 2024, and in epoch seconds a day of 2034.
            (Self::Number(number @ 1_000_000_000..10_000_000_000), Some(nanos))
                if nanos > now && compact_date(&number.to_string()).is_some() =>
            {
                Err(Error::Argument(format!(
                    "{name}={number} may be a date and hour, or the epoch seconds of {}; give a \
                     time such as \"2024-01-31T12:00\"",
                    time_text(nanos)
                )))
            }
            _ => Ok(self.nanos(TimeUnit::Nanosecond)),
        }
    }

    /// Nanoseconds since 1970, for a column that counts in `unit`.
    pub fn nanos(self, unit: impl Into<TimeUnit>) -> i128 {
        let (Self::Nanos(number) | Self::Number(number)) = self;
        let as_ticks = || number.clamp(-MAX_NUMBER, MAX_NUMBER) * unit.into().to_nanos(1);
        self.evident_nanos().unwrap_or_else(as_ticks)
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

fn now_nanos() -> i128 {
    jiff::Timestamp::now().as_nanosecond()
}

/// The instant of `now`, `now-90d` or `now+1h`; None for any other text.
pub fn relative_nanos(text: &str) -> Result<Option<i128>> {
    let Some((_, shift)) =
        (text.split_at_checked(3)).filter(|(word, _)| word.eq_ignore_ascii_case("now"))
    else {
        return Ok(None);
    };
    let nanos = |duration| {
        let secs =
            duration_secs(duration).map_err(|error| error.context(format!("in {text:?}")))?;
        Ok::<_, Error>(TimeUnit::Second.to_nanos(secs.cast_signed()))
    };
    Ok(match shift.trim_start().split_at_checked(1) {
        Some(("-", duration)) => Some(now_nanos() - nanos(duration)?),
        Some(("+", duration)) => Some(now_nanos() + nanos(duration)?),
        _ => shift.is_empty().then(now_nanos),
    })
}

/// An instant as RFC 3339 text, for messages.
pub fn time_text(nanos: i128) -> String {
    jiff::Timestamp::from_nanosecond(nanos).map_or_else(
        |_| format!("{nanos} ns after 1970"),
        |time| time.to_string(),
    )
}
