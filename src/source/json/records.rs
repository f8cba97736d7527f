//! A sequence of JSON objects: one a line, spread over lines, or the items of one array.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::source::cells::{Fault, shown};
use crate::source::text::Faults;

/// Strings, braces, line ends, and the bare NaN and infinities that Python writes and JSON forbids.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\\n]|\\.)*"|[{}\n]|-?Infinity|NaN"#).expect("the pattern is valid")
});

/// A JSON string, borrowed unless it has escapes.
#[derive(Default, serde::Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A key, and its value as JSON text.
pub type Member<'a> = (Text<'a>, &'a str);

/// An object's members in order.
pub struct Members<'a>(pub Vec<Member<'a>>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;
        impl<'de> Visitor<'de> for InOrder {
            type Value = Members<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((key, value)) = map.next_entry::<_, &RawValue>()? {
                    members.push((key, value.get()));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}

/// The value that `text` starts with, and its length.
pub fn first<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

/// The cause of a syntax error, without a line number that counts from the record.
pub fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let what: String = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(what, _)| what)
        .chars()
        .take(200)
        .collect();
    match error.line() {
        0 | 1 => format!("bad JSON at character {}: {what}", error.column()),
        line => format!("bad JSON in line {line} of the record that starts here: {what}"),
    }
}

/// What reading one record gave: its length, and whether its content was acceptable.
pub type Outcome = serde_json::Result<(usize, Result<(), Fault>)>;

/// Calls `read` with the text from each record's start on. Returns where a record starts that the
/// text does not finish.
pub fn each(
    text: &str,
    is_last: bool,
    faults: &mut Faults,
    mut read: impl FnMut(&str) -> Outcome,
) -> Option<usize> {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|c: char| {
            c.is_whitespace() || matches!(c, ',' | '[' | ']' | '\u{feff}' | '\u{1e}')
        });
        if rest.is_empty() {
            return None;
        }
        let start = text.len() - rest.len();
        let line = || rest.split('\n').next().unwrap_or(rest);
        let outcome = match rest.starts_with('{') {
            true => read(rest),
            false => Ok((
                line().len(),
                Err(format!("expected a JSON object at {}", shown(line())).into()),
            )),
        };
        let (length, result) = match outcome {
            Ok(done) => done,
            Err(error) if error.is_eof() && !is_last => return Some(start),
            Err(error) => {
                let retried = match with_specials_quoted(rest) {
                    Some((patched, length)) => read(&patched).map(|(_, result)| (length, result)),
                    None => Err(error),
                };
                match retried {
                    Ok(done) => done,
                    Err(error) if error.is_eof() && !is_last && is_spread(line()) => {
                        return Some(start);
                    }
                    Err(error) => {
                        // The later lines of a spread record would pass for records themselves.
                        let (cause, skippable) = (cause(&error), !is_spread(line()));
                        (line().len(), Err(Fault { cause, skippable }))
                    }
                }
            }
        };
        if let Err(fault) = result
            && !faults.add(start..start + length, fault)
        {
            return None;
        }
        rest = &rest[length..];
    }
}

/// Whether a record's first line shows that it goes on in the next.
fn is_spread(first_line: &str) -> bool {
    first_line.trim_end().ends_with(['{', '['])
}

/// The record that `text` starts with, with quotes around its bare NaN and infinities, and its
/// length in `text`. None if it has none.
fn with_specials_quoted(text: &str) -> Option<(String, usize)> {
    let (mut patched, mut copied, mut end) = (String::new(), 0, text.len());
    let (mut depth, mut spread) = (0, false);
    for token in TOKEN.find_iter(text) {
        match token.as_str() {
            "{" => depth += 1,
            "}" => depth -= 1,
            "\n" if spread || is_spread(&text[..token.start()]) => spread = true,
            "\n" => depth = 0,
            string if string.starts_with('"') => {}
            special => {
                patched.extend([&text[copied..token.start()], "\"", special, "\""]);
                copied = token.end();
            }
        }
        if depth == 0 {
            end = token.end();
            break;
        }
    }
    (copied > 0).then(|| (patched + &text[copied..end], end))
}
