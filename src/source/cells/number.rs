//! Numbers with either decimal mark, and with or without grouped thousands.

use super::{Fault, shown};

/// Every integer up to here is a double.
const EXACT: f64 = (1_u64 << 53) as f64;

/// An integer as a double, unless that would round it.
pub fn exact_float(integer: i128) -> Result<f64, Fault> {
    let float = integer as f64;
    if float as i128 == integer {
        return Ok(float);
    }
    Err(format!(
        "a float64 value cannot hold the integer {integer} exactly; to round it, give the column \
         the type float64 in types="
    )
    .into())
}

/// A number as a cell spells it.
pub enum Number {
    Integer(i64),
    Float(f64),
}

/// How a file writes numbers.
#[derive(Clone, Copy, Default)]
pub struct NumberNotation {
    /// The decimal mark, where it is known.
    pub mark: Option<char>,
    /// Whether 1.234 may well mean 1234 here.
    pub wary: bool,
}

/// Whether a text is spelled as a measurement would be, unlike `007`, `+4412` or `10.100.100.100`.
#[inline]
pub fn is_quantity(text: &str) -> bool {
    let dots = || text.bytes().filter(|byte| *byte == b'.').count();
    match text.strip_prefix('-').unwrap_or(text).as_bytes() {
        [b'0', b'0'..=b'9', ..] => false,
        [b'+', ..] => text.contains(['.', ',']) || text.eq_ignore_ascii_case("+inf"),
        digits => digits.len() < 13 || text.contains(',') || dots() < 3,
    }
}

/// Whether a text is a number with a unit, as dashboards show it: `1.27 GiB` or `45%`.
pub fn has_unit(text: &str) -> bool {
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || matches!(c, '%' | '/' | '°'));
    let is_apart = number.ends_with([' ', '\u{a0}']) || text.ends_with('%');
    let is_number = number.trim_end().replace(',', ".").parse::<f64>().is_ok();
    is_apart && is_number && (1..=6).contains(&(text.len() - number.len()))
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_first_group(text: &str) -> bool {
    let digits = text.trim_start_matches(['+', '-']);
    (1..=3).contains(&digits.len()) && !digits.starts_with('0')
}

/// The decimal mark that a number's own text proves.
fn evident_mark(text: &str) -> Option<char> {
    let at = text.rfind(['.', ','])?;
    let (last, other) = if text.as_bytes()[at] == b'.' {
        ('.', ',')
    } else {
        (',', '.')
    };
    let (before, after) = (&text[..at], &text[at + 1..]);
    if before.contains(last) {
        return Some(other);
    }
    (before.contains(other) || !is_group(after) || !is_first_group(before)).then_some(last)
}

impl NumberNotation {
    /// Learns the decimal mark from some of the file's numbers, if they agree on one.
    pub fn settle<'a>(&mut self, sample: impl Iterator<Item = &'a str>) {
        let is_number = |text: &&str| {
            text.parse::<f64>().is_ok()
                || Self::default()
                    .plain(text)
                    .is_ok_and(|plain| plain.parse::<f64>().is_ok())
        };
        let mut marks = sample.filter(is_number).filter_map(evident_mark);
        if self.mark.is_none()
            && let Some(first) = marks.next()
        {
            self.mark = marks.all(|mark| mark == first).then_some(first);
            self.wary = true;
        }
    }

    /// `text` with a decimal point and no grouping.
    fn plain(&self, text: &str) -> Result<String, Fault> {
        let signed = text.replace('\u{2212}', "-");
        let mark = match self.mark.or_else(|| evident_mark(&signed)) {
            Some(mark) => mark,
            None if text.contains(',') || (self.wary && text.contains('.')) => {
                return Err(Fault::fatal(format!(
                    "{} may have a decimal mark or grouped thousands; give decimal=\",\" or \
                     decimal=\".\"",
                    shown(text)
                )));
            }
            None => '.',
        };
        let (whole, fraction) = signed
            .split_once(mark)
            .map_or((&*signed, None), |(whole, rest)| (whole, Some(rest)));
        let groups: Vec<_> = whole
            .split(['.', ',', '\'', '\u{2019}', ' ', '\u{a0}', '\u{202f}'])
            .collect();
        if groups.len() > 1
            && !(is_first_group(groups[0]) && groups[1..].iter().all(|group| is_group(group)))
        {
            return Err(self.not_a_number(text));
        }
        Ok(groups.concat() + &fraction.map_or(String::new(), |fraction| format!(".{fraction}")))
    }

    fn not_a_number(&self, text: &str) -> Fault {
        if has_unit(text) {
            return format!(
                "{} is not a number, as it has a unit; export the values without units (in \
                 Grafana, turn \"Formatted data\" off)",
                shown(text)
            )
            .into();
        }
        let mark = self
            .mark
            .filter(|_| text.contains(['.', ',']))
            .map(|mark| format!(" with the decimal mark \"{mark}\""));
        format!(
            "{} is not a number{}",
            shown(text),
            mark.unwrap_or_default()
        )
        .into()
    }

    /// A double. With `exact`, an integer that would be rounded is refused.
    #[inline]
    pub fn float(&self, text: &str, exact: bool) -> Result<f64, Fault> {
        let point_is_decimal = self.mark.map_or(!self.wary, |mark| mark == '.');
        match fast_float2::parse::<f64, _>(text) {
            Ok(value) if value.abs() < EXACT && (point_is_decimal || !text.contains('.')) => {
                Ok(value)
            }
            _ => self.unusual_float(text, exact),
        }
    }

    fn unusual_float(&self, text: &str, exact: bool) -> Result<f64, Fault> {
        let plain = self.plain(text)?;
        let value: f64 = fast_float2::parse(&plain).map_err(|_| self.not_a_number(text))?;
        if value.is_infinite() && plain.contains(|digit: char| digit.is_ascii_digit()) {
            return Err(format!("{} is too large for a float64", shown(text)).into());
        }
        match plain.parse() {
            Ok(integer) if exact && integer != 0 => exact_float(integer),
            _ => Ok(value),
        }
    }

    /// A number, which is an integer unless it has a fraction or an exponent.
    #[inline]
    pub fn number(&self, text: &str) -> Result<Number, Fault> {
        if let Ok(integer) = text.parse() {
            return Ok(Number::Integer(integer));
        }
        let is_digit = |byte: u8| byte.is_ascii_digit() || matches!(byte, b'.' | b',' | b'-');
        let value = self.float(text, false).map_err(|fault| Fault {
            // Words with a comma among them are text under either decimal mark.
            skippable: fault.skippable || !text.bytes().all(is_digit),
            ..fault
        })?;
        // Infinities and NaN have no fraction that is zero either.
        match value.fract() != 0.0 || text.contains([self.mark.unwrap_or('.'), 'e', 'E']) {
            true => Ok(Number::Float(value)),
            false => self.integer(text).map(Number::Integer),
        }
    }

    /// An integer; 3.0 is one.
    pub fn integer(&self, text: &str) -> Result<i64, Fault> {
        text.parse().or_else(|_| {
            let plain = self.plain(text)?;
            let whole = plain
                .split_once('.')
                .filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
            let whole = whole.map_or(&*plain, |(whole, _)| whole);
            whole
                .parse()
                .map_err(|_| format!("{} is not a 64-bit integer", shown(text)).into())
        })
    }
}
