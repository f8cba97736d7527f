//! Times that are written as numbers.

use jiff::civil::DateTime;

use super::unit::TimeUnit;

/// More digits than an instant has in nanoseconds, and fewer than an i128 holds.
const MAX_DIGITS: i64 = 36;

/// A decimal number of `unit`s as nanoseconds, exactly; digits past the nanosecond are cut.
/// None if it is no number. A huge number saturates.
#[inline]
pub fn epoch_nanos(text: &str, unit: TimeUnit) -> Option<i128> {
    // Up to 19 digits fit 64 bits, which settles nearly every time in one pass.
    let (mut number, mut point) = (0_u64, None);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if at < 19 => number = number * 10 + u64::from(byte - b'0'),
            b'.' if point.is_none() && at > 0 => point = Some(at),
            b'-' | b'/' | b':' if at > 0 => return None,
            _ => return decimal_nanos(text, unit),
        }
    }
    let decimals = point.map_or(0, |at| text.len() - at - 1) as u32;
    match (9 - 3 * unit as u32).checked_sub(decimals) {
        Some(shift) if !text.is_empty() => Some(i128::from(number) * i128::from(10_u32.pow(shift))),
        _ => decimal_nanos(text, unit),
    }
}

fn decimal_nanos(text: &str, unit: TimeUnit) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let zeros = digits().take_while(|&digit| digit == b'0').count();
    if zeros == whole.len() + fraction.len() {
        return exponent.parse::<i32>().ok().map(|_| 0);
    }
    let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(unit.to_nanos(1).ilog10());
    let kept = (whole.len() as i64 - zeros as i64 + shift).clamp(0, MAX_DIGITS) as usize;
    let padded = digits()
        .skip(zeros)
        .chain(std::iter::repeat(b'0'))
        .take(kept);
    let nanos = padded.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    Some(if text.starts_with('-') { -nanos } else { nanos })
}

/// The instant of an epoch number, in the one unit that puts it between 2001 and 2200.
pub(super) fn likely_nanos(text: &str) -> Option<i128> {
    let ticks = i64::try_from(epoch_nanos(text, TimeUnit::Nanosecond)?).ok()?;
    epoch_nanos(text, TimeUnit::guess(ticks, ticks)?)
}

/// A date of this century or the last without separators, to the day, hour, minute or second, as
/// in `20240131` and `20240131120000`.
pub(super) fn compact_date(text: &str) -> Option<DateTime> {
    let is_compact = matches!(text.len(), 8 | 10 | 12 | 14)
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && (text.starts_with("19") || text.starts_with("20"));
    let iso = is_compact.then(|| format!("{}T{:0<6}", &text[..8], &text[8..]))?;
    iso.parse().ok()
}
