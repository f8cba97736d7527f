//! Finding a file's delimiter and its header, below any title.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::split::{Broken, Cell, Splitter};
use crate::source::ReadingOptions;
use crate::source::cells::Times;
use crate::source::columns::{ColumnRules, MAX_COLUMNS};
use crate::source::text::at_line;
use crate::source::text::blocks::{Block, count_lines};
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// How many records are searched for the header.
const SEARCHED: usize = 100;

/// A record that is not blank.
pub struct Record<'a> {
    pub cells: Vec<Cell<'a>>,
    start: usize,
    pub end: usize,
}

impl Record<'_> {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(Cell::trimmed)
            .filter(|text| !text.is_empty())
    }

    fn looks_like_data(&self) -> bool {
        let is_epoch = |text: &str| {
            text.parse::<f64>()
                .is_ok_and(|number| number.is_finite() && number > 1e8)
        };
        self.filled()
            .any(|text| Times::is_date(text) || is_epoch(text))
            || self.filled().all(|text| text.parse::<f64>().is_ok())
    }
}

/// The records from `at` on that are not blank; `None` for each line that cannot be split.
fn attempts(splitter: Splitter<'_>, mut at: usize) -> impl Iterator<Item = Option<Record<'_>>> {
    let mut width = 0;
    let all = std::iter::from_fn(move || {
        (at < splitter.text.len()).then(|| {
            let (start, mut cells) = (at, Vec::with_capacity(width));
            let end = splitter.record(start, &mut cells).ok();
            (at, width) = (
                end.unwrap_or_else(|| splitter.next_line(start)),
                cells.len(),
            );
            end.map(|end| Record { cells, start, end })
        })
    });
    all.filter(|record| (record.as_ref()).is_none_or(|record| record.filled().next().is_some()))
}

/// The records from `at` on that can be split and are not blank.
pub fn records(splitter: Splitter<'_>, at: usize) -> impl Iterator<Item = Record<'_>> {
    attempts(splitter, at).flatten()
}

/// The header among the first records, and how well the delimiter fits: the count of expected
/// names, then of records as wide as the header, then its width.
fn candidate<'a>(
    splitter: Splitter<'a>,
    start: usize,
    plan: &ColumnRules,
    fixed: bool,
) -> Option<(Record<'a>, [usize; 3])> {
    // Under a wrong delimiter no line with quoted cells can be split, so the search gives up on one
    // that has split none of the first lines.
    let splits = |record: Record| record.cells.len() > 1;
    let is_likely = (attempts(splitter, start).take(SEARCHED).flatten()).any(splits);
    let lines = attempts(splitter, start).take(if is_likely { usize::MAX } else { SEARCHED });
    let mut sample: Vec<_> = lines.flatten().take(SEARCHED).collect();
    let mut widths = BTreeMap::new();
    for record in &sample {
        *widths.entry(record.filled().count()).or_insert(0) += 1;
    }
    let (usual, _) = widths
        .into_iter()
        .max_by_key(|&(width, count)| (count, width))?;
    let known = |record: &Record| record.filled().filter(|name| plan.knows(name)).count();
    // Whatever stands above a header is a title, a remark, a "name, value" pair or sparse group
    // names. So no row that is as full as the header is passed over, unless it is such a pair.
    let (mut fullest, mut best) = (0, None);
    for (index, record) in sample
        .iter()
        .enumerate()
        .take(if fixed { 1 } else { SEARCHED })
    {
        let filled = record.filled().count();
        let is_remark = record.cells[0].trimmed().starts_with('#') && known(record) < 2;
        let may_follow = filled > fullest || (fullest <= 2 && filled >= 2 && known(record) >= 2);
        if may_follow && !is_remark && !record.looks_like_data() && filled * 2 > usual {
            best = best.max(Some((known(record), Reverse(index))));
        }
        if !is_remark {
            fullest = fullest.max(filled);
        }
        if (best.is_some_and(|(known, _)| known > 0) || filled > 2) && record.looks_like_data() {
            break;
        }
    }
    let index = best.map_or(0, |(_, Reverse(index))| index);
    let width = sample[index].cells.len();
    let as_wide = sample[index..]
        .iter()
        .filter(|record| width > 1 && record.cells.len() == width)
        .count();
    let header = sample.swap_remove(index);
    let fit = [known(&header), as_wide, width];
    Some((header, fit))
}

/// The shape of a file.
pub struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// Whether a space follows each delimiter.
    pub padded: bool,
    /// Where the data starts.
    pub end: usize,
}

pub fn given_delimiter(options: &ReadingOptions) -> Result<Option<u8>> {
    let check = |delimiter: char| match u8::try_from(delimiter) {
        Ok(byte) if byte.is_ascii() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(Error::Argument(format!(
            "delimiter={delimiter:?} cannot separate cells; give one ASCII character, such as \
             \";\""
        ))),
    };
    options.delimiter.map(check).transpose()
}

pub fn find(head: &Block, options: &ReadingOptions, plan: &ColumnRules) -> Result<Header> {
    let text = &*head.text;
    // Excel reads, and some tools write, a first line such as sep=;
    let hint = text
        .lines()
        .next()
        .and_then(|line| line.trim_matches('"').strip_prefix("sep="));
    let hint = hint
        .and_then(|rest| rest.bytes().next())
        .filter(u8::is_ascii);
    let skipped = options
        .header_line
        .map_or(usize::from(hint.is_some()), |line| line.saturating_sub(1));
    let start = text.split_inclusive('\n').take(skipped).map(str::len).sum();
    let headless = !options.column_names.is_empty() && options.header_line.is_none();
    let fixed = headless || options.header_line.is_some();

    let delimiters = given_delimiter(options)?
        .or(hint)
        .map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let splitters = delimiters.iter().map(|&delimiter| Splitter {
        text,
        delimiter,
        is_last: head.is_last,
    });
    if splitters.clone().any(|splitter| {
        matches!(
            splitter.record(start, &mut Vec::new()),
            Err(Broken::TooWide)
        )
    }) {
        return Err(Error::Limit(format!(
            "it has more columns than the limit of {MAX_COLUMNS}"
        )));
    }
    let candidates = splitters.rev().filter_map(|splitter| {
        Some((splitter.delimiter, candidate(splitter, start, plan, fixed)?))
    });
    let best = candidates.max_by_key(|(delimiter, (header, fit))| {
        // A tab after each comma or semicolon only lines the cells up.
        let but_last = &header.cells[..header.cells.len() - 1];
        let is_padding = *delimiter == b'\t'
            && but_last
                .iter()
                .all(|cell| cell.trimmed().ends_with([',', ';', '|']));
        (
            !is_padding,
            header.cells.len() == options.column_names.len(),
            *fit,
        )
    });
    let Some((delimiter, (header, _))) = best else {
        if text[start..].contains(char::is_alphanumeric) {
            return Err(at_line(
                skipped as u64 + 1,
                "no header can be read; close its quotes, or give header_line=",
            ));
        }
        return Ok(Header {
            delimiter: delimiters[0],
            names: options.column_names.clone(),
            padded: false,
            end: start,
        });
    };
    if !fixed && header.looks_like_data() {
        return Err(at_line(
            head.line + count_lines(&text.as_bytes()[..header.start]),
            "this looks like data, and no header stands above it; give column_names= \
             or header_line=, or format=",
        ));
    }
    let padded = header
        .cells
        .get(1)
        .is_some_and(|cell| cell.text.starts_with([' ', '\t']));
    let mut names: Vec<_> = header
        .cells
        .iter()
        .map(|cell| cell.trimmed().to_owned())
        .collect();
    if let Some(name) = names[0].strip_prefix('#').filter(|name| plan.knows(name)) {
        names[0] = name.trim().to_owned();
    }
    if !options.column_names.is_empty() {
        names.clone_from(&options.column_names);
    }
    Ok(Header {
        delimiter,
        names,
        padded,
        end: if headless { start } else { header.end },
    })
}
