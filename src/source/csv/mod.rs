//! CSV and TSV, as programs write them and as people save them.

mod header;
pub(crate) mod split;

use std::collections::HashSet;

pub use self::header::given_delimiter;
use self::header::{Record, records};
use self::split::{Broken, Cell, Splitter};
use super::ReadingOptions;
use super::cells::{
    CellType, Fault, NO_TIME, Notation, Times, TypedCells, has_unit, is_missing, is_quantity, shown,
};
use super::columns::{ColumnRule, ColumnRules, MAX_COLUMNS, Treatment, fold};
use super::dictionary::{NULL, TextDictionary};
use super::text::blocks::Block;
use super::text::{Faults, Parsed, Parser};
use crate::model::names;
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::reshape::Resolved;
use crate::{Error, Job, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::Field;

/// How many records are looked at to learn the decimal mark and the unnamed columns.
const SAMPLED: usize = 500;
/// How many cells of a column tell what it is like.
const LOOKED_AT: usize = 16;
const TOTALS: [&str; 5] = ["total", "totals", "grandtotal", "subtotal", "sum"];
const TOTALS_ROW: &str =
    "this is a row of totals, not a sample; remove it, or give on_error=\"skip\"";

inventory::submit!(Format {
    names: &["csv", "tsv"],
    decoder: FormatDecoder::Text(
        |_, ending| Some(if matches!(ending, "csv" | "tsv") {
            Evidence::Name
        } else {
            Evidence::None
        }),
        |head, options, plan, job| Ok(Box::new(Csv::new(head, options, plan, job)?)),
    ),
});

struct Csv {
    delimiter: u8,
    header: Vec<String>,
    /// None for a column without a name, which must stay empty.
    columns: Vec<Option<ColumnRule>>,
    /// The positions of the time column, or of those that are joined into it.
    time: Vec<usize>,
    notation: Notation,
    /// The rules, with the notation for columns whose cells decide their type.
    plan: ColumnRules,
    /// Whether there are any such columns.
    has_guesses: bool,
}

enum Builder {
    Text {
        values: TextDictionary,
        codes: Vec<i32>,
        verbatim: bool,
    },
    Typed(TypedCells),
    Dropped,
    Unnamed,
}

fn texts<'a>(sample: &'a [Record], column: usize) -> impl Iterator<Item = &'a str> {
    sample
        .iter()
        .filter_map(move |record| record.cells.get(column))
        .map(Cell::trimmed)
        .filter(|text| !text.is_empty())
}

fn is_total(label: &str) -> bool {
    TOTALS.contains(&fold(label).trim_end_matches(':'))
}

/// The time of a record, which may stand in several cells. It is empty if one of them is.
fn joined(cells: &[Cell], parts: &[usize], text: &mut String) {
    text.clear();
    for &part in parts {
        match cells.get(part).map(Cell::trimmed) {
            Some(cell) if !cell.is_empty() => {
                text.extend([if text.is_empty() { "" } else { " " }, cell])
            }
            _ => return text.clear(),
        }
    }
}

/// Whether cells are measurements with units, unlike a tag such as `16 GB` or `5 min`.
fn have_units(cells: &[&str]) -> bool {
    let filled = || {
        cells
            .iter()
            .filter(|cell| !is_missing(cell))
            .take(LOOKED_AT)
    };
    filled().all(|cell| has_unit(cell) || cell.parse::<f64>().is_ok())
        && filled().any(|cell| has_unit(cell))
        && (filled().any(|cell| cell.contains('.')) || filled().collect::<HashSet<_>>().len() > 4)
}

/// Learns the order of day and month from the time columns at `parts`. A log may take many rows to
/// pass the twelfth of a month, so all of the first block counts.
fn settle_date_order(times: &mut Times, splitter: Splitter, parts: &[usize]) {
    let time_of = |record: Record| {
        let mut text = String::new();
        joined(&record.cells, parts, &mut text);
        Some(text).filter(|text| !text.is_empty())
    };
    if !parts.is_empty() {
        times.settle(records(splitter, 0).filter_map(time_of));
    }
}

/// The rules for the columns whose cells decide their type, and whether there are any. A column
/// whose first cells are mostly words is text from the start.
fn rules_for_guessing(
    plan: &ColumnRules,
    notation: &Notation,
    columns: &[Option<ColumnRule>],
    first_cells: &[(&str, Vec<&str>)],
) -> (ColumnRules, bool) {
    let mut guessing = plan.clone();
    guessing.notation = notation.clone();
    let may_be_typed = |(column, (_, cells)): (&Option<ColumnRule>, &(&str, Vec<&'_ str>))| {
        let column = column
            .as_ref()
            .filter(|column| column.role == Treatment::Plain)?;
        let allowed = plan.allowed(&column.name);
        let cells = &cells[..cells.len().min(LOOKED_AT)];
        let fitting = cells.iter().filter(|cell| {
            allowed.fits(cell, notation) || (allowed.instants && Times::is_date(cell))
        });
        let is_open = (allowed.numbers || allowed.instants) && fitting.count() * 2 >= cells.len();
        if !is_open && !cells.is_empty() {
            plan.guesses.keep_text(&column.name);
        }
        is_open.then_some(allowed)
    };
    let open: Vec<_> = columns.iter().zip(first_cells).map(may_be_typed).collect();
    let open_cells =
        || (open.iter().zip(first_cells)).filter_map(|(open, (_, cells))| Some(((*open)?, cells)));
    let numbers = open_cells()
        .filter(|(allowed, _)| allowed.numbers)
        .flat_map(|(_, cells)| cells);
    (guessing.notation.numbers).settle(numbers.copied().filter(|cell| is_quantity(cell)));
    for (_, cells) in open_cells() {
        guessing.notation.times.settle(cells.iter().copied());
    }
    (guessing, open.iter().any(Option::is_some))
}

impl Csv {
    /// Learns the file's shape from `head`, and takes the header off it.
    pub fn new(
        head: &mut Block,
        options: &ReadingOptions,
        plan: &mut ColumnRules,
        job: &Job,
    ) -> Result<Self> {
        let found = header::find(head, options, plan)?;
        head.advance(found.end);
        let splitter = Splitter {
            text: &head.text,
            delimiter: found.delimiter,
            is_last: head.is_last,
        };
        let sample: Vec<_> = records(splitter, 0).take(SAMPLED).collect();
        let mut names = found.names.clone();
        while names.pop_if(|name| name.is_empty()).is_some() {}

        let is_dates = |column: &usize| {
            texts(&sample, *column).next().is_some()
                && texts(&sample, *column).take(5).all(Times::is_date)
        };
        let dated: Vec<_> = (0..names.len()).filter(is_dates).collect();
        // A data frame saves its index, of times or of row numbers, as an unnamed first column.
        let has_index =
            names.first().is_some_and(String::is_empty) && texts(&sample, 0).next().is_some();
        let is_numbered = has_index
            && texts(&sample, 0).all(|text| text.parse::<u32>().is_ok_and(|row| row < 900_000_000));
        if has_index && dated == [0] && !names.iter().any(|name| fold(name) == names::TIMESTAMP) {
            names::TIMESTAMP.clone_into(&mut names[0]);
        } else if is_numbered {
            job.warn(
                "a first column of row numbers without a name was left out; name it in the header \
                 to keep it",
            );
        }
        let raw: Vec<_> = names.iter().map(String::as_str).collect();
        let first_cells: Vec<(&str, Vec<_>)> = (raw.iter().enumerate())
            .map(|(index, name)| (*name, texts(&sample, index).collect()))
            .collect();
        plan.keep_apart(&raw);
        plan.choose_time(&first_cells);
        if !raw.is_empty() {
            plan.check(&raw, job)?;
        }
        plan.ask_for_time(&first_cells)?;
        plan.settle_value(&first_cells);

        let column = |(index, (name, cells)): (usize, &(&str, Vec<&str>))| {
            let is_numeric = |text: &&str| TypedCells::may_be_number(text, &plan.notation);
            let may_be_number = plan.unpivots()
                && (cells.is_empty() || cells.iter().any(is_numeric) || have_units(cells));
            let mut column = plan.column(name, true, may_be_number);
            match column.role {
                _ if index == 0 && is_numbered => column.role = Treatment::Dropped,
                _ if name.is_empty() => return None,
                Treatment::Verbatim => {
                    plan.guesses.keep_text(&column.name);
                    if found.padded {
                        column.role = Treatment::Plain;
                    }
                }
                Treatment::Plain if !plan.is_log && have_units(cells) => job.warn(format!(
                    "columns stay text where their numbers have units, as in {}; export the \
                     values without units (in Grafana, turn \"Formatted data\" off)",
                    shown(name)
                )),
                _ => {}
            }
            Some(column)
        };
        let columns: Vec<_> = first_cells.iter().enumerate().map(column).collect();
        let position = |part| {
            raw.iter()
                .position(|name| plan.time_part(name) == Some(part))
        };
        let time: Vec<_> = (0..plan.time_parts()).filter_map(position).collect();

        let mut notation = plan.notation.clone();
        let is_number = |column: &ColumnRule| {
            matches!(
                column.role,
                Treatment::Typed(CellType::Value | CellType::Float | CellType::Integer)
            )
        };
        let numeric = (columns.iter().zip(&first_cells))
            .filter(|(column, _)| column.as_ref().is_some_and(is_number));
        notation.numbers.wary = found.delimiter == b';';
        (notation.numbers).settle(numeric.flat_map(|(_, (_, cells))| cells).copied());
        settle_date_order(&mut notation.times, splitter, &time);
        let (guessing, has_guesses) = rules_for_guessing(plan, &notation, &columns, &first_cells);
        if let [only] = &raw[..]
            && !plan.knows(only)
            && options.format.is_none()
            && options.delimiter.is_none()
        {
            return Err(Error::Source(format!(
                "its format is unknown: as CSV it has the one column {}; give format= or \
                 delimiter=",
                shown(only)
            )));
        }
        Ok(Self {
            delimiter: found.delimiter,
            has_guesses: has_guesses && !(sample.is_empty() && head.is_last),
            plan: guessing,
            header: found.names,
            columns,
            time,
            notation,
        })
    }

    #[inline]
    fn read(
        &self,
        cells: &[Cell],
        row: usize,
        builders: &mut [Builder],
        time: &mut String,
    ) -> Result<(), Fault> {
        if cells.len() < builders.len() {
            return Err(format!(
                "it has {} cells where the header names {}, and starts with {}; complete or \
                 remove the line, or give on_error=\"skip\"",
                cells.len(),
                builders.len(),
                shown(cells[0].trimmed())
            )
            .into());
        }
        if cells[builders.len()..]
            .iter()
            .any(|cell| !cell.trimmed().is_empty())
        {
            return Err(format!(
                "it has {} cells where the header names {}; put quotes around cells that hold \
                 {:?}, and give every column a name",
                cells.len(),
                builders.len(),
                char::from(self.delimiter)
            )
            .into());
        }
        if self.time.is_empty() {
            self.refuse_totals(cells)?;
        }
        for (index, (cell, builder)) in cells.iter().zip(builders).enumerate() {
            match builder {
                Builder::Text {
                    values,
                    codes,
                    verbatim,
                } => {
                    let text = match cell.quoted {
                        true => &cell.text,
                        false if *verbatim => cell.text.trim_end_matches('\r'),
                        false => cell.trimmed(),
                    };
                    codes.push(if text.is_empty() {
                        NULL
                    } else {
                        values.code(text)
                    });
                }
                Builder::Typed(typed) => {
                    let is_time = self.time.first() == Some(&index);
                    let text = match is_time && self.time.len() > 1 {
                        true => {
                            joined(cells, &self.time, time);
                            &**time
                        }
                        false => cell.trimmed(),
                    };
                    let read = typed.read(row, text, &self.notation);
                    if is_time && typed.len() <= row {
                        if cells.iter().any(|cell| is_total(cell.trimmed()))
                            && !cell.text.contains(char::is_numeric)
                        {
                            return Err(TOTALS_ROW.into());
                        }
                        if read.is_ok() && self.plan.default_nanos.is_none() {
                            return Err(NO_TIME.into());
                        }
                    }
                    read.map_err(|fault| fault.in_column(&self.header[index]))?;
                }
                Builder::Unnamed if !cell.trimmed().is_empty() => {
                    return Err(format!(
                        "column {} holds {} but has no name; name it in the header",
                        index + 1,
                        shown(&cell.text)
                    )
                    .into());
                }
                Builder::Dropped | Builder::Unnamed => {}
            }
        }
        Ok(())
    }

    /// A spreadsheet's sum has a label and numbers, but no time and no other text.
    fn refuse_totals(&self, cells: &[Cell]) -> Result<(), Fault> {
        let is_text = |column: &Option<ColumnRule>| {
            column
                .as_ref()
                .is_some_and(|column| matches!(column.role, Treatment::Plain | Treatment::Verbatim))
        };
        let labels = cells
            .iter()
            .zip(&self.columns)
            .filter(|(_, column)| is_text(column));
        let mut labels = labels
            .map(|(cell, _)| cell.trimmed())
            .filter(|text| !text.is_empty());
        let has_gap = || {
            cells
                .iter()
                .take(self.columns.len())
                .any(|cell| cell.trimmed().is_empty())
        };
        match (labels.next(), labels.next()) {
            (Some(label), None) if has_gap() && is_total(label) => Err(TOTALS_ROW.into()),
            _ => Ok(()),
        }
    }

    /// Files that were joined with `cat` repeat their header.
    fn is_header(&self, cells: &[Cell]) -> bool {
        cells
            .iter()
            .map(|cell| cell.trimmed().trim_start_matches('\u{feff}'))
            .eq(self.header.iter().map(String::as_str))
    }
}

impl Parser for Csv {
    fn has_header(&self) -> bool {
        !self.has_guesses
    }

    fn resolve(
        &self,
        columns: Vec<(Field, ArrayRef)>,
        _: &ColumnRules,
        _: u64,
    ) -> Result<Resolved> {
        let metrics = || {
            self.columns
                .iter()
                .flatten()
                .filter(|column| column.is_metric)
        };
        let resolved = |(field, array): (Field, _)| {
            let is_metric = metrics().any(|column| column.name == *field.name());
            (field, array, is_metric)
        };
        Ok(columns.into_iter().map(resolved).collect())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let builder = |column: &Option<ColumnRule>| match column.as_ref().map(|column| column.role)
        {
            Some(Treatment::Typed(kind)) => Builder::Typed(TypedCells::new(kind)),
            Some(Treatment::TimePart(0)) => Builder::Typed(TypedCells::new(CellType::Nanos)),
            Some(Treatment::Dropped | Treatment::TimePart(_)) => Builder::Dropped,
            Some(role) => Builder::Text {
                values: TextDictionary::default(),
                codes: Vec::new(),
                verbatim: role == Treatment::Verbatim,
            },
            None => Builder::Unnamed,
        };
        let mut builders: Vec<_> = self.columns.iter().map(builder).collect();
        let splitter = Splitter {
            text,
            delimiter: self.delimiter,
            is_last,
        };
        let (mut cells, mut rows, mut at, mut unfinished) = (Vec::new(), 0, 0, None);
        let mut time = String::new();
        while at < text.len() {
            let start = at;
            let split = splitter.record(start, &mut cells);
            at = *split.as_ref().unwrap_or(&start);
            let fault = match split {
                Ok(_) if cells.iter().all(|cell| cell.trimmed().is_empty()) => continue,
                Ok(_) => match self.read(&cells, rows, &mut builders, &mut time) {
                    Ok(()) => {
                        rows += 1;
                        continue;
                    }
                    Err(fault) => fault,
                },
                Err(Broken::Unclosed) if !is_last => {
                    unfinished = Some(start);
                    break;
                }
                Err(Broken::Unclosed) => "a quote is never closed".into(),
                Err(Broken::AfterQuote) => "text follows a closing quote; close each quote, and \
                                            write a quote inside quotes twice"
                    .into(),
                Err(Broken::TooWide) => {
                    format!("it has more cells than the limit of {MAX_COLUMNS}").into()
                }
            };
            for builder in &mut builders {
                match builder {
                    Builder::Text { codes, .. } => codes.truncate(rows),
                    Builder::Typed(typed) => typed.truncate(rows),
                    Builder::Dropped | Builder::Unnamed => {}
                }
            }
            if at == start {
                at = splitter.next_line(start);
            }
            if !self.is_header(&cells) && !faults.add(start..at, fault) {
                break;
            }
        }
        let mut columns = Vec::new();
        for (column, builder) in self.columns.iter().zip(builders) {
            match (column, builder) {
                (Some(column), Builder::Text { values, codes, .. }) => {
                    let text = values.into_column(codes)?;
                    columns.push((column.name.clone(), self.plan.guessed(&column.name, text)?))
                }
                (Some(column), Builder::Typed(typed)) => {
                    columns.push((column.name.clone(), typed.finish(rows)))
                }
                _ => {}
            }
        }
        Ok(Parsed {
            rows,
            columns,
            unfinished,
            ..Parsed::default()
        })
    }
}
