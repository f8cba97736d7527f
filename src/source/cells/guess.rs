//! Which columns of CSV and JSON text hold numbers or times, where no option or role says so.
//!
//! Such a column is parsed as text, and typed block by block from its distinct values. What the
//! blocks show is pooled over all the files of one read, and one cell that is no number makes the
//! whole column text. If some rows have been given out under the other type by then, the caller
//! reads again, so that no cell's spelling is lost.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, NullArray, Time64MicrosecondArray};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use parking_lot::Mutex;

use super::number::{Number, is_quantity};
use super::{CellType, Notation, Times, TypedCells, is_missing, shown};
use crate::{Error, Job, Result};

/// The most columns that evidence is kept for. Any others are text.
const MAX_GUESSED: usize = 20_000;
/// How many distinct cells tell what a column mostly holds.
const LOOKED_AT: usize = 64;
/// Last words of the names of columns whose digits name something, and measure nothing.
const NAMING_WORDS: [&str; 22] = [
    "ids", "version", "ver", "release", "revision", "rev", "build", "firmware", "fw", "sdk",
    "hash", "sha", "commit", "serial", "zip", "zipcode", "postcode", "phone", "name", "ip", "le",
    "quantile",
];
/// Words that end in "id", and are no ids.
const NOT_IDS: [&str; 8] = [
    "valid", "invalid", "paid", "grid", "humid", "liquid", "fluid", "mid",
];

/// What a column's cells have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Holding {
    /// No cell so far, or only words such as `NA`.
    #[default]
    Unknown,
    Integers,
    /// Integers, some of which a float would round.
    LargeIntegers,
    Floats,
    Instants,
    /// Times of day.
    Clocks,
    Text,
}

impl Holding {
    fn is_number(self) -> bool {
        matches!(self, Self::Integers | Self::LargeIntegers | Self::Floats)
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::Integers, wider @ (Self::Floats | Self::LargeIntegers))
            | (wider @ (Self::Floats | Self::LargeIntegers), Self::Integers) => wider,
            _ if self == other => self,
            _ => Self::Text,
        }
    }
}

#[derive(Default)]
struct ColumnEvidence {
    holding: Holding,
    /// Whether the column has a JSON string, which is no number whatever its digits.
    has_quotes: bool,
    was_text: bool,
    was_typed: bool,
    /// The cell that made text of what seemed to be numbers, until the user is told.
    odd_cell: Option<String>,
}

/// What the files of one read have shown of their columns. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Guesses(Arc<Mutex<HashMap<String, ColumnEvidence>>>);

/// What a column may turn out to hold, other than text, going by its name and its file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowed {
    pub numbers: bool,
    /// Whether the destination has numbers in this column.
    pub expects_numbers: bool,
    /// Whether it would tell series apart if it were text.
    pub is_beside_samples: bool,
    /// Dates with a time of day.
    pub instants: bool,
    /// Also epoch numbers, and dates alone.
    pub any_times: bool,
    /// Times of day alone.
    pub clocks: bool,
}

/// Whether a column's name says that it holds ids, versions or the like.
pub(crate) fn names_things(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| !c.is_alphabetic());
    let is_start = |&(at, c): &(usize, char)| {
        let before = name[..at].chars().next_back();
        before.is_some_and(|b| !b.is_alphabetic() || (b.is_lowercase() && c.is_uppercase()))
    };
    let start = name.char_indices().rfind(is_start).map_or(0, |(at, _)| at);
    let word = name[start..].to_lowercase();
    NAMING_WORDS.contains(&&*word)
        || word.ends_with("version")
        || (word.ends_with("id") && !NOT_IDS.contains(&&*word))
}

/// Whether numbers are really versions. No program prints both 1.9 and 1.10 as measurements.
fn are_versions<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> bool {
    let parts = cells.map(|cell| cell.split_once('.').unwrap_or_default());
    let is_minor = |minor: &str| matches!(minor.as_bytes(), [_] | [b'1'..=b'9', _]);
    if !parts
        .clone()
        .all(|(major, minor)| major.len() <= 2 && is_minor(minor))
    {
        return false;
    }
    let short: std::collections::HashSet<_> = (parts.clone())
        .filter_map(|(major, minor)| (minor.len() == 1).then_some(major))
        .collect();
    { parts }
        .any(|(major, minor)| minor.len() == 2 && minor.ends_with('0') && short.contains(major))
}

impl Allowed {
    /// Whether a cell speaks against its column being text.
    pub fn fits(self, cell: &str, notation: &Notation) -> bool {
        !matches!(self.cell(cell, notation), Ok((Holding::Text, _)))
    }

    /// Whether `cell`, which makes its column text, is a stray among numbers. Digits such as `007`
    /// are no surprise, unless the destination has numbers.
    fn is_odd(self, cell: &str, block: &[&str], before: Holding, notation: &Notation) -> bool {
        let filled = || block.iter().filter(|cell| !cell.is_empty()).take(LOOKED_AT);
        let is_number = |cell: &&&str| {
            self.cell(cell, notation)
                .is_ok_and(|(own, _)| own.is_number())
        };
        let is_usual =
            before.is_number() || filled().filter(is_number).count() * 2 > filled().count();
        self.expects_numbers
            || (self.numbers
                && is_usual
                && !cell
                    .bytes()
                    .all(|byte| byte.is_ascii_digit() || byte == b'.'))
    }

    /// What a cell holds, and its value as 64 bits.
    #[inline]
    fn cell(self, cell: &str, notation: &Notation) -> Result<(Holding, i64)> {
        if self.any_times || (self.instants && cell.contains(':')) {
            // The unit and the format that were given are the time column's, and may not be this one's.
            let usual = Times {
                unit: None,
                format: None,
                order: notation.times.order,
                zone: notation.times.zone.clone(),
            };
            let read = usual
                .nanos(cell)
                .or_else(|fault| match notation.times.format {
                    Some(_) => notation.times.nanos(cell).map_err(|_| fault),
                    None => Err(fault),
                });
            match read {
                Ok(nanos) => return Ok((Holding::Instants, nanos)),
                // As a tag, the column would give each row a series of its own.
                Err(fault)
                    if !fault.skippable && self.is_beside_samples && Times::is_date(cell) =>
                {
                    return Err(Error::Source(fault.cause));
                }
                Err(_) => {}
            }
        }
        if self.clocks
            && let Some(nanos) = Times::clock_nanos(cell)
        {
            return Ok((Holding::Clocks, nanos));
        }
        let number = match self.numbers && is_quantity(cell) {
            true => notation.numbers.number(cell),
            false => Err("".into()),
        };
        Ok(match number {
            Ok(Number::Integer(integer)) if integer.unsigned_abs() <= 1 << 53 => {
                (Holding::Integers, integer)
            }
            Ok(Number::Integer(integer)) => (Holding::LargeIntegers, integer),
            Ok(Number::Float(float)) => (Holding::Floats, float.to_bits().cast_signed()),
            Err(fault) if !fault.skippable => return Err(Error::Source(fault.cause)),
            Err(_) if is_missing(cell) => (Holding::Unknown, 0),
            Err(_) => (Holding::Text, 0),
        })
    }
}

impl Guesses {
    fn with<T>(&self, name: &str, change: impl FnOnce(&mut ColumnEvidence) -> T) -> T {
        let mut columns = self.0.lock();
        if !columns.contains_key(name) && columns.len() < MAX_GUESSED {
            columns.insert(name.to_owned(), ColumnEvidence::default());
        }
        change(columns.get_mut(name).unwrap_or(&mut ColumnEvidence {
            holding: Holding::Text,
            ..ColumnEvidence::default()
        }))
    }

    /// Notes that a column is text, whatever its cells look like.
    pub fn keep_text(&self, name: &str) {
        self.with(name, |column| {
            (column.holding, column.was_text) = (Holding::Text, true)
        });
    }

    /// Notes that a column has a JSON string.
    pub fn note_quotes(&self, name: &str) {
        self.with(name, |column| {
            column.has_quotes = true;
            if column.holding.is_number() {
                column.holding = Holding::Text;
            }
        });
    }

    /// Warns, once, of each column that a stray cell has made text.
    pub fn warn_of_odd_cells(&self, job: &Job) {
        for (name, column) in self.0.lock().iter_mut() {
            if let Some(cell) = column.odd_cell.take() {
                let (name, cell) = (shown(name), shown(&cell));
                job.warn(format!(
                    "column {name} has numbers, but is read as text because of the cell {cell}; \
                     to treat such cells as bad records, give types={{{name}: \"float64\"}}"
                ));
            }
        }
    }

    /// Whether a column's type is this module's choice.
    pub fn knows(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    /// Whether some column was found to hold instants.
    pub fn has_instants(&self) -> bool {
        (self.0.lock().values()).any(|column| column.holding == Holding::Instants)
    }

    /// Whether some rows were given a type that later ones proved wrong.
    pub fn is_stale(&self) -> bool {
        (self.0.lock().values()).any(|column| column.was_text && column.was_typed)
    }

    /// As [`Self::is_stale`]; if so, the rows given out so far no longer count.
    pub fn must_read_again(&self) -> bool {
        let is_stale = self.is_stale();
        for column in self.0.lock().values_mut().filter(|_| is_stale) {
            (column.was_text, column.was_typed) = (false, false);
        }
        is_stale
    }

    /// A block's column under the type that its cells and all earlier ones show. One without any
    /// cell has no type yet.
    pub fn typed(
        &self,
        name: &str,
        array: ArrayRef,
        mut allowed: Allowed,
        notation: &Notation,
    ) -> Result<ArrayRef> {
        let Some(text) = array.as_dictionary_opt::<Int32Type>() else {
            return Ok(array);
        };
        let (before, has_quotes) = self.with(name, |column| (column.holding, column.has_quotes));
        if before != Holding::Text && text.null_count() == text.len() {
            return Ok(Arc::new(NullArray::new(text.len())));
        }
        allowed.numbers &= !has_quotes;
        let cells = match before {
            Holding::Text => Vec::new(),
            _ => used_cells(text),
        };
        let (mut holding, mut values) = (before, Vec::with_capacity(cells.len()));
        let mut odd_cell = None;
        for cell in &cells {
            let (own, value) = match cell.is_empty() {
                true => (Holding::Unknown, 0),
                false => (allowed.cell(cell, notation)).map_err(|error| {
                    Error::Source(format!(
                        "column {name:?}: {error}, or give it a type in types="
                    ))
                })?,
            };
            holding = holding.and(own);
            if holding == Holding::Text {
                odd_cell = allowed
                    .is_odd(cell, &cells, before, notation)
                    .then(|| (*cell).to_owned());
                break;
            }
            values.push((own, value));
        }
        let filled = cells
            .iter()
            .zip(&values)
            .filter(|(_, (own, _))| *own != Holding::Unknown);
        if holding == Holding::Floats && are_versions(filled.map(|(cell, _)| *cell)) {
            holding = Holding::Text;
        }
        let holding = self.with(name, |column| {
            if column.holding != Holding::Text {
                column.odd_cell = odd_cell;
            }
            column.holding = column.holding.and(holding);
            match column.holding {
                Holding::Text | Holding::Unknown => column.was_text = true,
                _ => column.was_typed = true,
            }
            column.holding
        });
        let distinct: ArrayRef = match holding {
            Holding::Text | Holding::Unknown => return Ok(array),
            Holding::Clocks => {
                Arc::new(Time64MicrosecondArray::from_iter(values.iter().map(
                    |(own, nanos)| (*own == Holding::Clocks).then_some(nanos / 1000),
                )))
            }
            _ => {
                let mut typed = TypedCells::new(match holding {
                    Holding::Floats => CellType::Float,
                    Holding::Instants => CellType::Nanos,
                    _ => CellType::Integer,
                });
                for (row, &(own, bits)) in values.iter().enumerate() {
                    match (own, holding) {
                        (Holding::Unknown, _) => {}
                        (Holding::Integers, Holding::Floats) => typed.set_float(row, bits as f64),
                        _ => typed.set(row, bits),
                    }
                }
                typed.finish(values.len())
            }
        };
        Ok(take(&distinct, text.keys(), None)?)
    }
}

/// A dictionary's texts. Those that only a skipped record had are empty.
fn used_cells(text: &DictionaryArray<Int32Type>) -> Vec<&str> {
    let values = text.values().as_string::<i32>();
    let is_used = text.occupancy();
    (0..values.len())
        .map(|code| {
            if is_used.value(code) {
                values.value(code).trim()
            } else {
                ""
            }
        })
        .collect()
}
