//! Text as people write it, turned into numbers, booleans and instants.

pub(crate) mod guess;
mod number;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, TimestampMillisecondArray,
    TimestampNanosecondArray,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};

pub(crate) use number::{NumberNotation, exact_float, has_unit, is_quantity};

pub(crate) use crate::core::fault::{Fault, shown};
pub(crate) use crate::core::time::{Times, epoch_nanos};

/// How spreadsheets and data frames write a missing number or time.
const MISSING: [&str; 9] = [
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "null",
    "none",
    "nat",
    "\\n",
    "undefined",
];

/// Whether a cell says that it has no number or time.
pub(crate) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The fault of a record that does not say when it happened.
pub(crate) const NO_TIME: &str = "it has no time; give one for such records, as in \
    default_time=\"2024-01-31T12:00Z\", or leave them out with on_error=\"skip\"";

/// What a column that is not text holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellType {
    /// A sample's value: a double that holds integers exactly.
    Value,
    Float,
    Integer,
    Boolean,
    Nanos,
    Millis,
}

/// How one file writes numbers and times.
#[derive(Clone)]
pub(crate) struct Notation {
    pub numbers: NumberNotation,
    pub times: Times,
}

/// A column of fixed-size values. Rows that are never set are null.
pub(crate) struct TypedCells {
    kind: CellType,
    /// Doubles are kept as their bits, so that NaN payloads survive.
    bits: Vec<i64>,
    valid: Vec<bool>,
    /// The rows of one scrape share their time.
    last_time: (String, i64),
}

impl TypedCells {
    pub fn new(kind: CellType) -> Self {
        Self {
            kind,
            bits: Vec::new(),
            valid: Vec::new(),
            last_time: (String::new(), 0),
        }
    }

    /// Whether a cell's text could stand in a column of numbers.
    pub fn may_be_number(text: &str, notation: &Notation) -> bool {
        Self::new(CellType::Float)
            .read(0, text, notation)
            .err()
            .is_none_or(|fault| !fault.skippable)
    }

    /// One past the last row that was set.
    pub fn len(&self) -> usize {
        self.bits.len()
    }

    pub fn resize(&mut self, rows: usize) {
        self.bits.resize(rows, 0);
        self.valid.resize(rows, false);
    }

    /// Forgets the rows from `rows` on.
    pub fn truncate(&mut self, rows: usize) {
        self.resize(rows.min(self.len()));
    }

    #[inline]
    pub fn set(&mut self, row: usize, bits: i64) {
        if row != self.len() {
            self.resize(row);
        }
        self.bits.push(bits);
        self.valid.push(true);
    }

    #[inline]
    pub fn set_float(&mut self, row: usize, value: f64) {
        self.set(row, value.to_bits() as i64);
    }

    /// Sets a row from a cell's text, which has no spaces around it.
    #[inline]
    pub fn read(&mut self, row: usize, text: &str, notation: &Notation) -> Result<(), Fault> {
        if text.is_empty() {
            return Ok(());
        }
        match self.parse(text, notation) {
            Ok(bits) => self.set(row, bits),
            Err(_) if is_missing(text) => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    #[inline]
    fn parse(&mut self, text: &str, notation: &Notation) -> Result<i64, Fault> {
        match self.kind {
            CellType::Value | CellType::Float => Ok(notation
                .numbers
                .float(text, self.kind == CellType::Value)?
                .to_bits() as i64),
            CellType::Integer => notation.numbers.integer(text),
            CellType::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Ok(1),
                "false" | "f" | "no" | "n" | "0" => Ok(0),
                _ => Err(format!("{} is neither true nor false", shown(text)).into()),
            },
            CellType::Nanos | CellType::Millis => {
                if self.last_time.0 != text {
                    self.last_time.1 = notation.times.nanos(text)?;
                    text.clone_into(&mut self.last_time.0);
                }
                Ok(if self.kind == CellType::Nanos {
                    self.last_time.1
                } else {
                    self.last_time.1.div_euclid(1_000_000)
                })
            }
        }
    }

    pub fn finish(mut self, rows: usize) -> ArrayRef {
        self.resize(rows);
        self.bits.shrink_to_fit();
        let nulls = self
            .valid
            .contains(&false)
            .then(|| NullBuffer::from(self.valid));
        match self.kind {
            CellType::Value | CellType::Float => Arc::new(Float64Array::new(
                ScalarBuffer::new(Buffer::from_vec(self.bits), 0, rows),
                nulls,
            )),
            CellType::Integer => Arc::new(Int64Array::new(self.bits.into(), nulls)),
            CellType::Boolean => Arc::new(BooleanArray::new(
                self.bits.iter().map(|&bit| bit != 0).collect(),
                nulls,
            )),
            CellType::Nanos => Arc::new(
                TimestampNanosecondArray::new(self.bits.into(), nulls).with_timezone("UTC"),
            ),
            CellType::Millis => Arc::new(
                TimestampMillisecondArray::new(self.bits.into(), nulls).with_timezone("UTC"),
            ),
        }
    }
}
