//! Durations as users type them, such as `15m` or `1h30m`.

use super::epoch::epoch_nanos;
use super::unit::TimeUnit;
use crate::{Error, Result};

const DAY_SECS: u64 = 86_400;
/// The units, longest first. As in Prometheus, a year has 365 days.
const UNITS: [(&str, u64); 7] = [
    ("y", 365 * DAY_SECS),
    ("w", 7 * DAY_SECS),
    ("d", DAY_SECS),
    ("h", 3600),
    ("m", 60),
    ("min", 60),
    ("s", 1),
];
/// Far more than any duration that is meant, and exact in a double.
const MAX_SECS: u64 = 1 << 53;

/// Whole seconds from the argument `name`. A number without a unit counts seconds.
pub fn parse_duration(name: &str, text: &str) -> Result<u64> {
    duration_secs(text).map_err(|error| Error::Argument(format!("{name}={error}")))
}

pub(super) fn duration_secs(text: &str) -> Result<u64> {
    let refuse = |problem: &str| Error::Argument(format!("{text:?} {problem}"));
    let unknown =
        || refuse("is not a duration in whole seconds; give text such as \"15m\" or \"1d\"");
    let (mut rest, mut nanos) = (text.trim(), 0_i128);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after, char::is_alphabetic);
        let unit = match unit {
            "M" => {
                return Err(refuse(
                    "is not a duration, as M may mean months or minutes; write minutes as in \
                     \"6m\", and months in days, as in \"180d\"",
                ));
            }
            "" if after.is_empty() => "s",
            unit => unit,
        };
        let secs = UNITS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let (count, (_, secs)) =
            (epoch_nanos(number, TimeUnit::Second).zip(secs)).ok_or_else(unknown)?;
        nanos = nanos.saturating_add(count.saturating_mul((*secs).into()));
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    let second = TimeUnit::Second.to_nanos(1);
    let secs = u64::try_from(nanos / second).ok();
    (secs.filter(|secs| nanos % second == 0 && *secs < MAX_SECS)).ok_or_else(unknown)
}

/// The characters that `text` starts with and that pass, and the rest without leading spaces.
fn split_while(text: &str, passes: impl Fn(char) -> bool) -> (&str, &str) {
    let (start, rest) = text.split_at(text.find(|c| !passes(c)).unwrap_or(text.len()));
    (start, rest.trim_start())
}

/// Seconds as [`parse_duration`] reads them, in the largest unit up to a day that fits.
pub fn duration_text(secs: u64) -> String {
    let mut units = UNITS.into_iter().filter(|(_, length)| *length <= DAY_SECS);
    let (unit, length) =
        (units.find(|(_, length)| secs.is_multiple_of(*length))).unwrap_or(("s", 1));
    format!("{}{unit}", secs / length)
}
