//! The parser of `[name=]column[+|-]|...[&column[+|-]|...]/V2`.

use std::fmt;

use super::names;
use crate::{Error, Result};

const MAX_COLUMNS: usize = 64;
const MAX_BYTES: usize = 4096;
const DIRECTIONS: [char; 2] = ['+', '-'];

/// A column of a sort schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaColumn {
    /// The column's literal name.
    pub name: String,
    /// Whether greater values come first. Nulls come last either way.
    pub descending: bool,
}

impl SchemaColumn {
    /// A column in its default direction: descending for time, else ascending.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            descending: names::is_time(&name),
            name,
        }
    }
}

impl fmt::Display for SchemaColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = match (self.descending, names::is_time(&self.name)) {
            (true, false) => "-",
            (false, true) => "+",
            _ => "",
        };
        write!(f, "{}{direction}", self.name)
    }
}

/// An error that shows `text` with a caret under byte `at`.
fn refuse(text: &str, at: usize, problem: impl AsRef<str>) -> Error {
    let column = text[..at].chars().count();
    Error::Schema(format!(
        "invalid sort schema at character {}: {}\n  {}\n  {}^",
        column + 1,
        problem.as_ref(),
        text.replace(char::is_control, " "),
        " ".repeat(column),
    ))
}

/// A schema's name, its columns, and how many of them sort.
pub(super) fn parse(text: &str) -> Result<(Option<String>, Vec<SchemaColumn>, usize)> {
    if text.len() > MAX_BYTES {
        return Err(Error::Schema(format!(
            "the sort schema has {} bytes, and the limit is {MAX_BYTES} (4 KiB); name fewer \
             columns",
            text.len()
        )));
    }
    let body = without_version(text)?;
    let (name, mut at) = match body.split_once('=') {
        Some((name, _)) => (Some(parse_name(text, name)?), name.len() + 1),
        None => (None, 0),
    };
    let mut columns: Vec<SchemaColumn> = Vec::new();
    let mut sorted = None;
    for piece in body[at..].split(['|', '&']) {
        let end = at + piece.len();
        let before_cutoff = body[end..].starts_with('&');
        if before_cutoff && sorted.is_some() {
            let problem =
                "a second '&'; write one, and separate the metadata-only columns after it with '|'";
            return Err(refuse(text, end, problem));
        }
        if piece.trim().is_empty() {
            let problem = match (columns.is_empty(), before_cutoff) {
                (true, _) if before_cutoff || end == body.len() => {
                    "no sort column; name at least one, as in \"metric_name|timestamp/V2\""
                }
                (false, true) => {
                    "'|&' is Quickwit's spelling, where the columns after it still sort the rows. \
                     Write '|' alone to sort by them, or '&' alone to give them statistics only"
                }
                _ => "an empty column name; name a column here, or remove the separator",
            };
            return Err(refuse(text, end, problem));
        }
        let start = end - piece.trim_start().len();
        let column = parse_column(text, start, piece.trim())?;
        if columns.iter().any(|earlier| earlier.name == column.name) {
            let problem = format!("column \"{}\" is repeated; name it once", column.name);
            return Err(refuse(text, start, problem));
        }
        if columns.len() == MAX_COLUMNS {
            let problem =
                format!("more than {MAX_COLUMNS} columns; keep those that queries use most");
            return Err(refuse(text, start, problem));
        }
        columns.push(column);
        if before_cutoff {
            sorted = Some(columns.len());
        }
        at = end + 1;
    }
    let sorted = sorted.unwrap_or(columns.len());
    Ok((name, columns, sorted))
}

/// Names may hold slashes, so only the last one can begin the version.
fn without_version(text: &str) -> Result<&str> {
    let is_version = |tail: &str| {
        tail.trim_start_matches(['V', 'v'])
            .chars()
            .all(|c| c.is_ascii_digit())
    };
    match text
        .rsplit_once('/')
        .map(|(body, tail)| (body, tail.trim()))
    {
        Some((body, "V2")) => Ok(body),
        Some((body, tail)) if is_version(tail) => {
            let problem =
                format!("version \"/{tail}\" is not supported; end the schema with \"/V2\"");
            Err(refuse(text, body.len(), problem))
        }
        _ => Err(refuse(
            text,
            text.trim_end().len(),
            "the version is missing; end the schema with \"/V2\"",
        )),
    }
}

fn parse_name(text: &str, name: &str) -> Result<String> {
    if name.trim().is_empty() {
        Err(refuse(
            text,
            name.len(),
            "an empty schema name; write a name before '=', or remove the '='",
        ))
    } else if name.contains(['|', '&']) {
        Err(refuse(
            text,
            name.len(),
            "'=' inside the columns; it may only follow the schema's name, at the start",
        ))
    } else {
        Ok(name.trim().to_owned())
    }
}

fn parse_column(text: &str, start: usize, piece: &str) -> Result<SchemaColumn> {
    let name = piece.strip_suffix(DIRECTIONS).unwrap_or(piece).trim_end();
    let directed = name.len() < piece.len();
    if let Some(offset) = name.find('=') {
        return Err(refuse(
            text,
            start + offset,
            "a second '='; only the schema's name is followed by one",
        ));
    }
    if name.is_empty() {
        return Err(refuse(
            text,
            start,
            "an empty column name; write the name before its direction",
        ));
    }
    if name.ends_with(DIRECTIONS) || (directed && name.starts_with(DIRECTIONS)) {
        let problem =
            format!("\"{piece}\" has two directions; write one '+' or '-' after the name");
        return Err(refuse(text, start + piece.len() - 1, problem));
    }
    if name.starts_with(DIRECTIONS) {
        let (direction, name) = name.split_at(1);
        let problem = format!("the direction goes after the name; write \"{name}{direction}\"");
        return Err(refuse(text, start, problem));
    }
    let mut column = SchemaColumn::new(name);
    if directed {
        column.descending = piece.ends_with('-');
    }
    Ok(column)
}
