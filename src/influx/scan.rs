//! The syntax of line protocol:
//!
//! ```text
//! measurement,tag=value,tag=value field=1.5,field=2i,field="text" 1706702400000000000
//! ```
//!
//! As in InfluxDB 1 and 2, a backslash escapes a comma, a space or an equals sign in a name or in a
//! tag's value, and otherwise stands for itself.

use std::borrow::Cow;

use super::samples::FieldValue;
use crate::source::cells::{Fault, shown};
use crate::source::text::search::{equal, first_marked};

const MAX_FIELDS: usize = 10_000;

/// One point. Its names and strings still have their escapes.
#[derive(Default)]
pub struct InfluxPoint<'a> {
    /// The measurement and the tags.
    pub series: &'a str,
    pub fields: Vec<(&'a str, FieldValue<'a>)>,
    /// Empty if the point has none.
    pub time: &'a str,
}

/// Why a point cannot be read.
pub enum Unscanned {
    /// The text ends inside a string.
    Unclosed,
    Bad(Fault),
}

impl From<String> for Unscanned {
    fn from(cause: String) -> Self {
        Self::Bad(cause.into())
    }
}

/// The text before the first line end, `a` or `b` that is not escaped, and the rest.
#[inline(always)]
fn until(text: &str, a: u8, b: u8) -> (&str, &str) {
    let (bytes, mut end) = (text.as_bytes(), 0);
    loop {
        end += first_marked(&bytes[end..], |word| {
            equal(word, a) | equal(word, b) | equal(word, b'\n')
        });
        if end == 0 || bytes[end - 1] != b'\\' || bytes.get(end).is_none_or(|at| *at == b'\n') {
            return text.split_at(end);
        }
        end += 1;
    }
}

/// The text after the string whose content `text` starts with.
fn after_string(text: &str) -> Option<&str> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.as_bytes().get(at..)?)?;
        if text.as_bytes()[at] == b'"' {
            return Some(&text[at + 1..]);
        }
        at += 2;
    }
}

#[cold]
fn expected(what: &str, rest: &str) -> Unscanned {
    match rest.lines().next().unwrap_or_default() {
        "" => format!("expected {what}, but the line ends"),
        found => format!("expected {what} at {}", shown(found)),
    }
    .into()
}

#[inline]
pub fn field_value(text: &str) -> Option<FieldValue<'static>> {
    match text.strip_suffix(['i', 'u']) {
        Some(digits) => FieldValue::integer(digits),
        None => FieldValue::float(text).or_else(|| FieldValue::boolean(text)),
    }
}

impl<'a> InfluxPoint<'a> {
    /// Reads the point that `text` starts with, and returns the text from its line's end on.
    #[inline]
    pub fn scan(&mut self, text: &'a str) -> Result<&'a str, Unscanned> {
        let mut rest;
        (self.series, rest) = until(text, b' ', b' ');
        rest = rest.trim_start_matches(' ');
        self.fields.clear();
        loop {
            let (name, after) = until(rest, b'=', b' ');
            let Some(after) = after.strip_prefix('=').filter(|_| !name.is_empty()) else {
                return Err(expected("a field, as name=value", rest));
            };
            let value = if let Some(content) = after.strip_prefix('"') {
                rest = after_string(content).ok_or(Unscanned::Unclosed)?;
                FieldValue::Text(&content[..content.len() - rest.len() - 1])
            } else {
                let written;
                (written, rest) = until(after, b',', b' ');
                field_value(written.trim_ascii_end()).ok_or_else(|| {
                    format!(
                        "the field {} has the value {}, which is no number, boolean or quoted string",
                        shown(name),
                        shown(written)
                    )
                })?
            };
            if self.fields.len() == MAX_FIELDS {
                return Err(
                    format!("the point has more fields than the limit of {MAX_FIELDS}").into(),
                );
            }
            self.fields.push((name, value));
            match rest.strip_prefix(',') {
                Some(more) => rest = more,
                None => break,
            }
        }
        let (time, end) = until(rest, b'\n', b'\n');
        self.time = time.trim_ascii();
        let digits = self.time.strip_prefix('-').unwrap_or(self.time);
        match digits.bytes().all(|digit| digit.is_ascii_digit()) {
            true => Ok(end),
            false => Err(expected("a time in digits", self.time)),
        }
    }

    /// The measurement, and each tag's name and value.
    pub fn tags(
        &self,
    ) -> (
        &'a str,
        impl Iterator<Item = Result<[Cow<'a, str>; 2], Fault>>,
    ) {
        let (measurement, mut rest) = until(self.series, b',', b',');
        let tags = std::iter::from_fn(move || {
            let tag;
            (tag, rest) = until(rest.strip_prefix(',')?, b',', b',');
            let (name, value) = until(tag, b'=', b'=');
            Some(match value.strip_prefix('=') {
                Some(value) if !name.is_empty() && !value.is_empty() => {
                    Ok([name, value].map(unescaped))
                }
                _ => Err(format!("expected a tag, as name=value, at {}", shown(tag)).into()),
            })
        });
        (measurement, tags)
    }
}

/// The text of a string, in which a backslash escapes only a quote or a backslash.
pub fn unescaped_string(content: &str) -> Cow<'_, str> {
    if !content.contains('\\') {
        return content.into();
    }
    let pieces = content
        .split(r"\\")
        .map(|piece| piece.replace("\\\"", "\""));
    pieces.collect::<Vec<_>>().join("\\").into()
}

#[inline]
pub fn unescaped(name: &str) -> Cow<'_, str> {
    match name.bytes().any(|byte| byte == b'\\') {
        true => (name
            .replace("\\,", ",")
            .replace("\\ ", " ")
            .replace("\\=", "="))
        .into(),
        false => name.into(),
    }
}
