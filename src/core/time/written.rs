//! The one parser of times: epoch numbers, and the usual spellings of a date.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::epoch::{compact_date, epoch_nanos, likely_nanos};
use super::unit::TimeUnit;
use crate::core::fault::{Fault, shown};

/// The order of the parts of a date that is written in numbers alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
/// The position of the name that `word` abbreviates.
fn named(names: &[&str], word: &str) -> Option<usize> {
    let abbreviates = |name: &&str| {
        name.get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    names
        .iter()
        .position(abbreviates)
        .filter(|_| word.len() >= 3)
}

/// Whether digits are a date such as 081109. A count has no leading zero, and would lie in 1970.
#[inline]
fn is_short_date(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', _, _, _, _]) && !text.contains('.')
}

/// A written date and time, taken apart.
struct DateParts<'a> {
    date: [&'a str; 3],
    time: Time,
    offset: Option<Offset>,
}

impl<'a> DateParts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let digits_before = |end: usize| {
            text[..end]
                .bytes()
                .rev()
                .take_while(u8::is_ascii_digit)
                .count()
        };
        // In 10/Oct/2000:13:55:36 the first colon follows the year.
        let colon = text
            .match_indices(':')
            .map(|(at, _)| at)
            .find(|&at| (1..=2).contains(&digits_before(at)));
        let (date, rest) = text.split_at(colon.map_or(text.len(), |at| at - digits_before(at)));
        let clock_end = rest
            .find(|c: char| !matches!(c, '0'..='9' | ':' | '.' | ','))
            .unwrap_or(rest.len());
        let (clock, tail) = rest.split_at(clock_end);

        let words = date
            .strip_suffix('T')
            .unwrap_or(date)
            .split([' ', '-', '/', '.', ',', '@', ':', '_', '\u{a0}']);
        let mut date: Vec<_> = words
            .filter(|word| !matches!(*word, "" | "at") && named(&WEEKDAYS, word).is_none())
            .collect();
        let (mut afternoon, mut offset) = (None, None);
        for word in tail.split_whitespace() {
            let zone = word.trim_start_matches("UTC").trim_start_matches("GMT");
            match word {
                "AM" | "am" | "a.m." => afternoon = Some(false),
                "PM" | "pm" | "p.m." => afternoon = Some(true),
                _ if matches!(zone, "" | "Z" | "z") => offset = offset.or(Some(Offset::UTC)),
                _ if zone.starts_with(['+', '-']) => offset = Some(Self::offset(zone)?),
                _ if date.len() == 2 && word.len() == 4 && word.parse::<u16>().is_ok() => {
                    date.push(word)
                }
                // A name such as CST means several zones, so it is only a remark on an offset.
                _ => drop(offset?),
            }
        }
        Some(Self {
            date: date.try_into().ok()?,
            time: Self::time(clock, afternoon)?,
            offset,
        })
    }

    fn time(clock: &str, afternoon: Option<bool>) -> Option<Time> {
        if clock.is_empty() {
            return Some(Time::midnight());
        }
        let mut fields = clock.splitn(3, ':');
        let (hour, minute): (i8, i8) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let nanos = epoch_nanos(fields.next().unwrap_or("0"), TimeUnit::Second)?;
        let hour = match afternoon {
            Some(_) if !(1..=12).contains(&hour) => return None,
            Some(afternoon) => hour % 12 + 12 * i8::from(afternoon),
            None => hour,
        };
        Time::new(
            hour,
            minute,
            (nanos / 1_000_000_000).try_into().ok()?,
            (nanos % 1_000_000_000) as i32,
        )
        .ok()
    }

    fn offset(text: &str) -> Option<Offset> {
        let digits = &text[1..];
        let (hours, minutes) = digits
            .split_once(':')
            .or(digits.split_at_checked(2).filter(|_| digits.len() == 4))
            .unwrap_or((digits, "0"));
        let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
        let seconds = i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes) * 60;
        Offset::from_seconds(if text.starts_with('-') {
            -seconds
        } else {
            seconds
        })
        .ok()
    }

    /// The order that this date alone proves. With a two-digit year, no order of numbers is sure.
    fn evident_order(&self) -> Option<DateOrder> {
        let [first, second, third] = self.date;
        let past_twelve = |word: &str| word.parse::<u8>().is_ok_and(|number| number > 12);
        match () {
            _ if first.len() == 4 && first.parse::<u16>().is_ok() => Some(DateOrder::Ymd),
            _ if named(&MONTHS, first).is_some() => Some(DateOrder::Mdy),
            _ if named(&MONTHS, second).is_some() => Some(DateOrder::Dmy),
            _ if third.len() != 4 => None,
            _ if past_twelve(first) => Some(DateOrder::Dmy),
            _ if past_twelve(second) => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    /// Whether the order of day and month is a matter of the writer's habit.
    fn needs_order(&self) -> bool {
        self.date[0].len() <= 2 && self.date.iter().all(|word| word.parse::<u16>().is_ok())
    }

    fn date(&self, order: DateOrder) -> Option<Date> {
        let [first, second, third] = self.date;
        let (year, month, day) = match order {
            DateOrder::Ymd => (first, second, third),
            DateOrder::Dmy => (third, second, first),
            DateOrder::Mdy => (third, first, second),
        };
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (2, year @ 69..) => 1900 + year,
            (2, year) => 2000 + year,
            (4, year) => year,
            _ => return None,
        };
        let month = named(&MONTHS, month)
            .map(|index| index as i8 + 1)
            .or(month.parse().ok())?;
        let day = ["st", "nd", "rd", "th"]
            .iter()
            .find_map(|ending| day.strip_suffix(ending))
            .unwrap_or(day);
        Date::new(year, month, day.parse().ok()?).ok()
    }
}

/// How a file or a user writes times.
#[derive(Clone, Default)]
pub struct Times {
    /// The unit of epoch numbers; by default their size tells.
    pub unit: Option<TimeUnit>,
    /// The order of a date in numbers alone, where the date itself does not prove it.
    pub order: Option<DateOrder>,
    /// The zone of times that name none; UTC by default.
    pub zone: Option<TimeZone>,
    /// The one spelling that every time has, in the notation of `strptime`.
    pub format: Option<String>,
}

impl Times {
    /// Whether a text is a written date, whatever the order of its parts.
    pub fn is_date(text: &str) -> bool {
        let orders = [DateOrder::Ymd, DateOrder::Dmy, DateOrder::Mdy];
        // Without a clock or a full year, 1.10.24 is as likely a version.
        let is_full =
            |parts: &DateParts| text.contains(':') || parts.date.iter().any(|word| word.len() >= 3);
        DateParts::of(text)
            .filter(is_full)
            .is_some_and(|parts| orders.iter().any(|&order| parts.date(order).is_some()))
    }

    /// Whether a time, or a time of day, is the same instant in any zone.
    pub fn is_absolute(text: &str) -> bool {
        let after_clock = text.split_once(':').map_or("", |(_, rest)| rest);
        Self::is_epoch(text) || after_clock.contains(['+', '-', 'Z', 'z']) || text.ends_with("UTC")
    }

    /// Whether a text is an epoch number from 2001 to 2200.
    pub fn is_epoch(text: &str) -> bool {
        likely_nanos(text).is_some()
    }

    /// Whether a text is a time of day without a date, perhaps with a zone.
    pub fn is_clock(text: &str) -> bool {
        text.find(':').is_some_and(|colon| colon <= 2) && !Self::is_date(text)
    }

    /// The nanoseconds since midnight of a time of day such as `12:30:05`.
    pub fn clock_nanos(text: &str) -> Option<i64> {
        let time = DateParts::time(Some(text).filter(|text| text.contains(':'))?, None)?;
        time.duration_since(Time::midnight())
            .as_nanos()
            .try_into()
            .ok()
    }

    /// Learns the order of day and month from the first of these dates that proves it.
    pub fn settle(&mut self, sample: impl Iterator<Item = impl AsRef<str>>) {
        let mut orders = sample.map_while(|text| {
            let parts = DateParts::of(text.as_ref()).filter(DateParts::needs_order)?;
            Some(parts.evident_order())
        });
        self.order = self.order.or_else(|| orders.find_map(|order| order));
    }

    /// Nanoseconds since 1970 UTC.
    pub fn nanos(&self, text: &str) -> Result<i64, Fault> {
        let nanos = match epoch_nanos(text, self.unit.unwrap_or(TimeUnit::Nanosecond)) {
            _ if let Some(format) = &self.format => self.formatted(text, format)?,
            Some(nanos) if self.unit.is_some() && !is_short_date(text) => nanos,
            Some(_) => self.unitless(text)?,
            None => self.written(text)?,
        };
        nanos.try_into().map_err(|_| {
            format!(
                "the time {} lies outside the years 1678 to 2261",
                shown(text)
            )
            .into()
        })
    }

    /// A number is an epoch time if its size allows, and else a date without separators.
    pub(super) fn unitless(&self, text: &str) -> Result<i128, Fault> {
        if let Some(nanos) = likely_nanos(text) {
            return Ok(nanos);
        }
        let local = compact_date(text).ok_or_else(|| {
            let as_count = match is_short_date(text) {
                true => "",
                false => " If it counts from 1970, give time_unit= as s, ms, us or ns.",
            };
            format!(
                "{} is no time from 2001 to 2200 in any unit. If it is a date, give its spelling, \
                 such as time_format=\"%y%m%d\".{as_count} Otherwise name another time_column=, \
                 or save spreadsheet dates as text",
                shown(text)
            )
        })?;
        self.instant(local, None, text)
    }

    fn formatted(&self, text: &str, format: &str) -> Result<i128, Fault> {
        let refuse = |cause: jiff::Error| {
            Fault::from(format!(
                "{} does not fit time_format={format:?}: {cause}",
                shown(text)
            ))
        };
        // Python spells a zone's name %Z, which is sure only where it says UTC.
        let (text, format, named) = match format
            .strip_suffix("%Z")
            .zip(text.strip_suffix("UTC").or(text.strip_suffix("GMT")))
        {
            Some((format, text)) => (text, format, Some(Offset::UTC)),
            None => (text, format, None),
        };
        let parts = jiff::fmt::strtime::parse(format, text).map_err(refuse)?;
        match parts.timestamp() {
            Some(instant) => Ok(instant.as_nanosecond()),
            None => self.instant(
                parts.to_datetime().map_err(refuse)?,
                parts.offset().or(named),
                text,
            ),
        }
    }

    pub(super) fn written(&self, text: &str) -> Result<i128, Fault> {
        let (local, offset) = match Pieces::parse(text) {
            Ok(iso) if iso.time_zone_annotation().is_none() || iso.offset().is_some() => (
                iso.date().to_datetime(iso.time().unwrap_or_default()),
                iso.to_numeric_offset(),
            ),
            _ => self.spelled(text)?,
        };
        self.instant(local, offset, text)
    }

    fn instant(&self, local: DateTime, offset: Option<Offset>, text: &str) -> Result<i128, Fault> {
        let offset = match (offset, &self.zone) {
            (None, Some(zone)) => match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                _ => {
                    return Err(format!(
                        "a change of clocks in the time_zone skips or repeats {}; add its offset, \
                         such as +01:00",
                        shown(text)
                    )
                    .into());
                }
            },
            _ => offset.unwrap_or(Offset::UTC),
        };
        let since = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Ok(since.as_nanos() - TimeUnit::Second.to_nanos(offset.seconds().into()))
    }

    fn spelled(&self, text: &str) -> Result<(DateTime, Option<Offset>), Fault> {
        let unknown = || {
            let way_out = match Self::is_clock(text) {
                true => "name the date's column too, as in time_column=[\"Date\", \"Time\"]",
                false => "give its spelling, such as time_format=\"%y%m%d %H%M%S\"",
            };
            format!(
                "{} is not a date and time, such as 2024-01-31 12:00:00+01:00, or an epoch \
                 number; {way_out}",
                shown(text)
            )
        };
        let parts = DateParts::of(text).ok_or_else(unknown)?;
        let order = match self
            .order
            .filter(|_| parts.needs_order())
            .or(parts.evident_order())
        {
            Some(order) => order,
            None if !parts.needs_order() => return Err(unknown().into()),
            None if parts.date[2].len() == 4
                && parts.date(DateOrder::Dmy) == parts.date(DateOrder::Mdy) =>
            {
                DateOrder::Dmy
            }
            None => {
                return Err(Fault::fatal(format!(
                    "the day and month of {} are ambiguous; give date_order= as \
                     dmy, mdy or ymd",
                    shown(text)
                )));
            }
        };
        let date = parts.date(order).ok_or_else(|| {
            format!(
                "{} is not a date in the order {}",
                shown(text),
                format!("{order:?}").to_lowercase()
            )
        })?;
        Ok((date.to_datetime(parts.time), parts.offset))
    }
}
