//! The set of texts that a value or a regex stands for.

use regex::{Regex, RegexBuilder};
use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, Look};

use super::Verdict;
use crate::{Error, Result};

/// The most prefixes kept for one regex. Past it they are shortened, which only prunes less.
const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 512;
const MAX_CLASS_SIZE: usize = 64;
const MAX_COMPILED_BYTES: usize = 128 << 20;

/// How the texts that a regex matches begin: each equals a whole entry or extends a partial one.
#[derive(Debug)]
pub(super) struct Prefixes(Vec<(Vec<u8>, bool)>);

impl Prefixes {
    /// `None` if the regex is invalid, is not anchored at both ends or can begin with anything.
    pub fn of_anchored(regex: &str) -> Option<Self> {
        let hir = regex_syntax::parse(regex).ok()?;
        let properties = hir.properties();
        (properties.look_set_prefix().contains(Look::Start)
            && properties.look_set_suffix().contains(Look::End))
        .then(|| Self::of(&hir))?
    }

    fn of(hir: &Hir) -> Option<Self> {
        let sequence = Extractor::new()
            .limit_total(MAX_PREFIXES)
            .limit_literal_len(MAX_PREFIX_BYTES)
            .limit_class(MAX_CLASS_SIZE)
            .extract(hir);
        let literals = sequence.literals()?.iter();
        let entries = literals.map(|literal| (literal.as_bytes().to_vec(), literal.is_exact()));
        Some(Self(entries.collect()))
    }

    /// Each prefix, and whether it is a whole text.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.0.iter().map(|(start, whole)| (&start[..], *whole))
    }
}

/// A literal value or an anchored regex.
#[derive(Debug)]
pub(super) struct Pattern {
    test: Test,
    prefixes: Option<Prefixes>,
}

#[derive(Debug)]
enum Test {
    Equals(Vec<u8>),
    StartsWith(Vec<u8>),
    Regex(Regex),
}

impl Pattern {
    pub fn literal(value: &str) -> Self {
        Self {
            test: Test::Equals(value.into()),
            prefixes: Some(Prefixes(vec![(value.into(), true)])),
        }
    }

    /// As in Prometheus, the regex must match the whole value and `.` matches a line break.
    pub fn regex(label: &str, source: &str) -> Result<Self> {
        if let Some(start) = source.strip_suffix(".*")
            && !start.contains(|c| r"\.+*?()|[]{}^$".contains(c))
        {
            return Ok(Self {
                test: Test::StartsWith(start.into()),
                prefixes: Some(Prefixes(vec![(start.into(), false)])),
            });
        }
        let invalid = |problem: String| {
            let cause = problem.lines().last().unwrap_or_default();
            Error::Selector(format!(
                "bad regex `{source:.200}` for label `{label}`: {}. \
                 The syntax is RE2's: `.*` is any text, and `\\\\.` in quotes is a dot",
                cause.trim_start_matches("error: ").trim_end_matches('.')
            ))
        };
        let translated = from_re2(source);
        // Parsed alone first, so that `a)|(b` cannot break out of the anchors.
        let hir = regex_syntax::parse(&translated).map_err(|e| invalid(e.to_string()))?;
        let regex = RegexBuilder::new(&format!("^(?s:{translated})$"))
            .size_limit(MAX_COMPILED_BYTES)
            .build()
            .map_err(|e| invalid(e.to_string()))?;
        Ok(Self {
            test: Test::Regex(regex),
            prefixes: Prefixes::of(&hir),
        })
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        match &self.test {
            Test::Equals(text) => text == value,
            Test::StartsWith(start) => value.starts_with(start),
            Test::Regex(regex) => regex.is_match(&String::from_utf8_lossy(value)),
        }
    }

    pub fn on_texts(&self, min: &[u8], max: &[u8]) -> Verdict {
        if min == max {
            return self.matches(min).into();
        }
        if self.takes_all_after(min) && self.takes_all_after(max) {
            return Verdict::EveryRow;
        }
        self.unless_no_prefix(|start, is_whole| {
            start <= max && (min <= start || !is_whole && min.starts_with(start))
        })
    }

    pub fn on_integers(&self, min: i128, max: i128) -> Verdict {
        if min == max {
            return self.matches(min.to_string().as_bytes()).into();
        }
        self.unless_no_prefix(|start, is_whole| {
            let number = str::from_utf8(start).ok().and_then(|s| s.parse().ok());
            !is_whole || number.is_some_and(|number| (min..=max).contains(&number))
        })
    }

    /// The verdict on texts that begin with `prefix`.
    pub fn on_prefix(&self, prefix: &[u8]) -> Verdict {
        if self.takes_all_after(prefix) {
            return Verdict::EveryRow;
        }
        self.unless_no_prefix(|start, is_whole| {
            start.starts_with(prefix) || !is_whole && prefix.starts_with(start)
        })
    }

    fn takes_all_after(&self, prefix: &[u8]) -> bool {
        matches!(&self.test, Test::StartsWith(start) if prefix.starts_with(start))
    }

    fn unless_no_prefix(&self, fits: impl Fn(&[u8], bool) -> bool) -> Verdict {
        match &self.prefixes {
            Some(all) if !all.iter().any(|(start, whole)| fits(start, whole)) => Verdict::NoRow,
            _ => Verdict::Unknown,
        }
    }
}

/// What it costs to compile a regex, in plain characters, found without compiling it.
pub fn regex_weight(source: &str) -> u64 {
    const CLASS: u64 = 16;
    /// A Unicode class has hundreds of ranges, and to ignore case in a class walks all of it.
    const WIDE_CLASS: u64 = 5000;
    fn weight(node: &Ast, class: u64) -> u64 {
        let sum = |nodes: &[Ast]| {
            let weights = nodes.iter().map(|node| weight(node, class));
            weights.fold(1, u64::saturating_add)
        };
        match node {
            Ast::Concat(all) => sum(&all.asts),
            Ast::Alternation(any) => sum(&any.asts),
            Ast::Group(group) => weight(&group.ast, class).saturating_add(2),
            Ast::Repetition(repeat) => {
                use RepetitionRange::{AtLeast, Bounded, Exactly};
                let times = match repeat.op.kind {
                    RepetitionKind::Range(Exactly(n) | AtLeast(n) | Bounded(_, n)) => n.max(1),
                    _ => 1,
                };
                weight(&repeat.ast, class).saturating_mul(times.into())
            }
            Ast::ClassBracketed(_) | Ast::ClassUnicode(_) => class,
            Ast::Dot(_) => CLASS / 2,
            _ => 1,
        }
    }
    let translated = from_re2(source);
    let mut flags =
        (translated.split("(?").skip(1)).filter_map(|rest| rest.split([')', ':', '<']).next());
    let properties = translated.matches(r"\p").count() + translated.matches(r"\P").count();
    let is_wide = properties > 0 || flags.any(|flags| flags.contains('i'));
    let class = if is_wide { WIDE_CLASS } else { CLASS };
    let parsed = ast::parse::Parser::new().parse(&translated);
    let own = parsed.map_or(0, |root| weight(&root, class));
    own.max(source.len() as u64)
        .max(properties as u64 * WIDE_CLASS)
}

/// Respells what RE2 and the `regex` crate read differently. In RE2 `\d`, `\w`, `\s` and `\b`
/// are ASCII, `\Q...\E` quotes, a brace that starts no count is literal, and classes have no
/// nesting or set operators.
fn from_re2(source: &str) -> String {
    let mut out = String::with_capacity(source.len());
    let mut rest = source;
    let mut in_class = false;
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let mut length = c.len_utf8();
        let mut respelled = None;
        match (c, after.chars().next()) {
            ('\\', Some('Q')) => {
                length = through(r"\E");
                let quoted = &rest[2..length];
                respelled = Some(regex::escape(quoted.strip_suffix(r"\E").unwrap_or(quoted)));
            }
            ('\\', Some('p' | 'P' | 'x')) if after[1..].starts_with('{') => length = through("}"),
            ('\\', Some(escaped)) => {
                length += escaped.len_utf8();
                respelled = ascii_escape(escaped).map(str::to_owned);
            }
            ('[', Some(':')) if in_class && rest.contains(":]") => length = through(":]"),
            ('[' | '&' | '~', _) if in_class => respelled = Some(format!("\\{c}")),
            ('[', _) => {
                in_class = true;
                length += usize::from(after.starts_with('^'));
                length += usize::from(rest[length..].starts_with(']'));
            }
            (']', _) => in_class = false,
            ('{', _) if !in_class && !starts_count(after) => respelled = Some(r"\{".to_owned()),
            _ => {}
        }
        out.push_str(respelled.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
}

fn ascii_escape(escaped: char) -> Option<&'static str> {
    Some(match escaped {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

/// Whether the text after a `{` is `n}`, `n,}` or `n,m}`.
fn starts_count(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').unwrap_or(rest);
    text.starts_with(is_digit) && rest.trim_start_matches(is_digit).starts_with('}')
}
