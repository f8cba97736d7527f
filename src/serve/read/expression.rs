//! Finding the selectors in a PromQL expression, which is how Grafana asks for exemplars.

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// Words that a list of labels may follow.
const GROUPINGS: [&str; 6] = [
    "by",
    "without",
    "on",
    "ignoring",
    "group_left",
    "group_right",
];
const KEYWORDS: [&str; 8] = [
    "and", "or", "unless", "atan2", "bool", "offset", "inf", "nan",
];

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// The word that `text` starts with, and what follows it after any spaces.
fn word(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_:.".contains(c));
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (word, rest.trim_start())
}

/// What follows the first `end` after the opening sign, unless that is within a string.
fn after(text: &str, end: char) -> &str {
    let mut quote = QUOTES.contains(&end).then_some(end);
    let mut chars = text[1..].chars();
    while let Some(c) = chars.next() {
        match quote {
            Some('"' | '\'') if c == '\\' => drop(chars.next()),
            _ if c == end && quote.is_none_or(|quote| quote == end) => break,
            Some(open) if c == open => quote = None,
            None if QUOTES.contains(&c) => quote = Some(c),
            _ => {}
        }
    }
    chars.as_str()
}

/// The text of each selector. The expression is not checked.
pub(super) fn selectors_in(mut text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while let Some(first) = text.chars().next() {
        let (name, rest) = word(text);
        text = match first {
            '[' => after(text, ']'),
            '#' => text.split_once('\n').map_or("", |(_, rest)| rest),
            '"' | '\'' | '`' => after(text, first),
            '0'..='9' | '.' => rest,
            _ if name.is_empty() && first != '{' => &text[first.len_utf8()..],
            _ if is_one_of(name, &GROUPINGS) && rest.starts_with('(') => after(rest, ')'),
            _ if is_one_of(name, &GROUPINGS) || is_one_of(name, &KEYWORDS) => rest,
            _ if rest.starts_with('(') || is_one_of(word(rest).0, &GROUPINGS[..2]) => rest,
            _ => {
                let rest = if rest.starts_with('{') {
                    after(rest, '}')
                } else {
                    rest
                };
                found.push(text[..text.len() - rest.len()].trim_end());
                rest
            }
        };
    }
    found
}
