//! A selector, and its parser.
//!
//! PromQL refuses a selector whose matchers all accept the empty string, and names with dots
//! unless they are quoted. Both are natural on a file, so this grammar accepts them.

use std::fmt;

use arrow::datatypes::Schema;

use super::Matcher;
use super::matcher::{METRIC_LABEL, Op, is_name_character};
use crate::core::types;
use crate::model::{LabelName, Labels, float_text, likely_name};
use crate::{Error, Result};

/// Room for a regex that lists tens of thousands of hosts.
const MAX_SELECTOR_BYTES: usize = 1 << 20;
const QUOTES: [char; 3] = ['"', '\'', '`'];

type MakeMatcher<'a> = &'a mut dyn FnMut(&str, Op, &str) -> Result<Matcher>;

/// Matchers that must all hold. The default selects every row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    matchers: Vec<Matcher>,
}

impl Selector {
    /// A selector of these matchers.
    pub fn new(matchers: Vec<Matcher>) -> Self {
        Self { matchers }
    }

    /// Parses `name`, `name{label="value", ...}` or `{label="value", ...}`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, &mut Matcher::new)
    }

    /// The same, where `make` may refuse a matcher before its regex is compiled.
    pub fn parse_with(text: &str, make: MakeMatcher) -> Result<Self> {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(Error::Limit(format!(
                "the selector has {} bytes and the limit is {MAX_SELECTOR_BYTES}; \
                 split it into several queries",
                text.len()
            )));
        }
        SelectorParser { text, rest: text }
            .selector(make)
            .map(Self::new)
    }

    /// The matchers, in the order written.
    pub fn matchers(&self) -> &[Matcher] {
        &self.matchers
    }

    /// The selector for every split of one index, which has the label `columns`. Splits that lack
    /// such a column then answer as those that have it do.
    #[must_use]
    pub fn knowing<'a>(&self, columns: impl Iterator<Item = &'a str> + Clone) -> Self {
        let mut known = self.clone();
        for matcher in &mut known.matchers {
            let label = LabelName::new(matcher.label());
            matcher.is_known = columns.clone().any(|column| label.is_held_by(column));
        }
        known
    }

    /// For each matcher that no row of `table` can answer as it was meant to: a sentence that says
    /// so, and whether it looks like a mistake rather than a label that these rows happen to lack.
    pub fn absent_labels(&self, table: &Schema) -> Result<Vec<(&Matcher, String, bool)>> {
        let mut absent = Vec::new();
        for matcher in &self.matchers {
            let (label, homes) = (matcher.label(), matcher.homes(table)?);
            let is_float = homes
                .column
                .is_some_and(|at| types::is_float(table.field(at).data_type()));
            let spelling = (matcher.value().parse().ok().map(float_text)).filter(|spelling| {
                is_float && matcher.op() == Op::Equal && spelling != matcher.value()
            });
            if let Some(spelling) = spelling {
                let sentence = format!("\"{label}\" holds numbers; write {label}={spelling:?}");
                absent.push((matcher, sentence, true));
            }
            if homes.columns().next().is_some() {
                continue;
            }
            let columns = table.fields().iter().map(|field| field.name().as_str());
            let hint = match likely_name(label, columns) {
                _ if label == METRIC_LABEL => Some(
                    "a bare name selects on the column \"metric_name\", so write {label=\"value\"}"
                        .to_owned(),
                ),
                Some(same) if same == label => Some("that column holds no label".to_owned()),
                Some(likely) => Some(format!("did you mean \"{likely}\"?")),
                None => None,
            };
            let lacks = format!("the selector names \"{label}\", and the data has no such label");
            absent.push(match hint {
                Some(hint) => (matcher, format!("{lacks}; {hint}"), true),
                None => (matcher, lacks, false),
            });
        }
        Ok(absent)
    }

    /// Whether the series with these labels is selected.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.matches(|name| Some(&*labels.iter().find(|pair| *pair.0 == *name)?.1))
    }

    /// Whether a series is selected, given a lookup of its labels.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.matchers
            .iter()
            .all(|matcher| matcher.matches(label(matcher.label()).unwrap_or("").as_bytes()))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matchers: Vec<_> = self.matchers.iter().map(Matcher::to_string).collect();
        write!(f, "{{{}}}", matchers.join(", "))
    }
}

struct SelectorParser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl SelectorParser<'_> {
    fn selector(mut self, make: MakeMatcher) -> Result<Vec<Matcher>> {
        let mut matchers = Vec::new();
        if let Some(name) = self.name()? {
            matchers.push(make(METRIC_LABEL, Op::Equal, &name)?);
        }
        if self.eat("{") {
            while !self.eat("}") {
                matchers.push(self.matcher(make)?);
                if !self.eat(",") && !self.rest.starts_with('}') {
                    return Err(self.error("expected `,` or `}`"));
                }
            }
        } else if self.rest.starts_with(['=', '!']) {
            return Err(self.error("label matchers go inside braces"));
        } else if matchers.is_empty() {
            return Err(self.error("expected a metric name or `{`"));
        }
        self.rest = self.rest.trim_start();
        if !self.rest.is_empty() {
            return Err(self.error(
                "expected the end: functions, operators and ranges are not part of a selector, and \
                 a name with other signs goes in quotes, as in {\"usage(%)\"}",
            ));
        }
        Ok(matchers)
    }

    fn matcher(&mut self, make: MakeMatcher) -> Result<Matcher> {
        let quoted = self.rest.starts_with(QUOTES);
        let Some(name) = self.name()? else {
            return Err(self.error("expected a label name or `}`"));
        };
        let op = [Op::Matches, Op::NotMatches, Op::NotEqual, Op::Equal]
            .into_iter()
            .find(|op| self.eat(op.symbol()));
        match op {
            Some(op) => match self.string()? {
                Some(value) => make(&name, op, &value),
                None => Err(self.error("expected a value in quotes")),
            },
            None if quoted => make(METRIC_LABEL, Op::Equal, &name),
            None => Err(self.error("expected `=`, `!=`, `=~` or `!~`")),
        }
    }

    fn name(&mut self) -> Result<Option<String>> {
        if let Some(quoted) = self.string()? {
            return Ok(Some(quoted));
        }
        let end = self.rest.find(|c| !is_name_character(c));
        let (name, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Ok((!name.is_empty()).then(|| name.to_owned()))
    }

    /// A Go string literal: escapes count between `"` or `'`, and not between backticks.
    fn string(&mut self) -> Result<Option<String>> {
        self.rest = self.rest.trim_start();
        let Some(quote) = self.rest.chars().next().filter(|c| QUOTES.contains(c)) else {
            return Ok(None);
        };
        self.next();
        let mut bytes = Vec::new();
        loop {
            match self.next() {
                None => return Err(self.error(&format!("the closing {quote} is missing"))),
                Some(c) if c == quote => break,
                Some('\\') if quote != '`' => self.escape(&mut bytes)?,
                Some(c) => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        String::from_utf8(bytes)
            .map(Some)
            .map_err(|_| self.error("the escapes in this string are not UTF-8"))
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let start = self.rest;
        let byte = match self.next() {
            Some('a') => Some(0x07),
            Some('b') => Some(0x08),
            Some('f') => Some(0x0c),
            Some('n') => Some(0x0a),
            Some('r') => Some(0x0d),
            Some('t') => Some(0x09),
            Some('v') => Some(0x0b),
            Some(c @ ('\\' | '"' | '\'')) => Some(c.into()),
            Some('x') => self.digits(2, 16),
            Some('0'..='7') => {
                self.rest = start;
                self.digits(3, 8)
            }
            Some(kind @ ('u' | 'U')) => {
                let code = self.digits(if kind == 'u' { 4 } else { 8 }, 16);
                if let Some(c) = code.and_then(char::from_u32) {
                    bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
                    return Ok(());
                }
                None
            }
            _ => None,
        };
        let Some(byte) = byte.and_then(|code| u8::try_from(code).ok()) else {
            self.rest = start;
            return Err(
                self.error("unknown escape; double the backslash, or put the value in backticks")
            );
        };
        bytes.push(byte);
        Ok(())
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        (0..count).try_fold(0, |sum, _| {
            Some(sum * radix + self.next()?.to_digit(radix)?)
        })
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn error(&self, problem: &str) -> Error {
        let before = &self.text[..self.text.len() - self.rest.len()];
        Error::Selector(format!(
            "bad selector `{:.200}` at character {}: {problem}. \
             A selector looks like cpu{{host=~\"web-.*\", env!=\"dev\"}}",
            self.text,
            before.chars().count() + 1
        ))
    }
}
