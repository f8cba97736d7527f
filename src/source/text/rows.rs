//! Rows with sparse columns, which a bad record can be taken back from.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::Result;
use crate::model::names;
use crate::source::cells::{CellType, TypedCells, exact_float};
use crate::source::tags::{TagSets, string_map};

/// The rows of a block.
#[derive(Default)]
pub(crate) struct Parsed {
    pub rows: usize,
    /// Sparse text columns, and each row's set.
    pub tags: (TagSets, Vec<u32>),
    pub columns: Vec<(String, ArrayRef)>,
    /// Where a record starts that the block does not finish.
    pub unfinished: Option<usize>,
    /// How many integers were rounded to become a sample's value.
    pub values_rounded: u64,
}

/// An example of what a sample measured.
pub struct ParsedExemplar {
    pub labels: Vec<(String, String)>,
    pub value: f64,
    pub nanos: Option<i64>,
}

/// The exemplar columns of so many rows. Each exemplar comes with its row, in rising order.
pub fn exemplar_columns(
    exemplars: Vec<(usize, ParsedExemplar)>,
    rows: usize,
) -> Result<[(String, arrow::array::ArrayRef); 3]> {
    let (mut labels, mut values, mut times) = (
        string_map(),
        TypedCells::new(CellType::Float),
        TypedCells::new(CellType::Nanos),
    );
    let mut exemplars = exemplars.into_iter().peekable();
    for row in 0..rows {
        let found = exemplars.next_if(|(at, _)| *at == row);
        if let Some((_, exemplar)) = &found {
            for (key, value) in &exemplar.labels {
                labels.keys().append_value(key);
                labels.values().append_value(value);
            }
            values.set_float(row, exemplar.value);
            (exemplar.nanos.into_iter()).for_each(|nanos| times.set(row, nanos));
        }
        labels.append(found.is_some())?;
    }
    Ok([
        (names::EXEMPLAR_LABELS.to_owned(), Arc::new(labels.finish())),
        (names::EXEMPLAR_VALUE.to_owned(), values.finish(rows)),
        (names::EXEMPLAR_TIMESTAMP.to_owned(), times.finish(rows)),
    ])
}

#[derive(Default)]
pub struct ParsedRows {
    pub tags: TagSets,
    sets: Vec<u32>,
    typed: Vec<(String, TypedCells)>,
    exemplars: Vec<(usize, ParsedExemplar)>,
    /// How many typed columns exist even if no row has a value.
    required: usize,
    /// The rows whose value is a rounded integer.
    rounded: Vec<usize>,
}

impl ParsedRows {
    pub fn with_columns(required: &[(&str, CellType)]) -> Self {
        let typed = required
            .iter()
            .map(|(name, kind)| ((*name).to_owned(), TypedCells::new(*kind)))
            .collect();
        Self {
            typed,
            required: required.len(),
            ..Self::default()
        }
    }

    /// How many rows are finished, which is also the number of the open row.
    #[inline]
    pub fn len(&self) -> usize {
        self.sets.len()
    }

    /// The number of a typed column, which is added if it is new.
    pub fn column(&mut self, name: &str, kind: CellType) -> usize {
        self.typed
            .iter()
            .position(|(known, _)| known == name)
            .unwrap_or_else(|| {
                self.typed.push((name.to_owned(), TypedCells::new(kind)));
                self.typed.len() - 1
            })
    }

    #[inline]
    pub fn cells(&mut self, column: usize) -> &mut TypedCells {
        &mut self.typed[column].1
    }

    /// Sets a typed column of the open row.
    #[inline]
    pub fn set(&mut self, column: usize, bits: i64) {
        let row = self.len();
        self.cells(column).set(row, bits);
    }

    /// Sets a sample's value to the float that is nearest to `integer`, as Prometheus does.
    #[inline]
    pub fn set_rounded(&mut self, column: usize, integer: i128) {
        // Floats hold every integer of 53 bits, and the conversion of 64 bits is the fast one.
        let float = match i64::try_from(integer) {
            Ok(small) if small.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => small as f64,
            _ => exact_float(integer).unwrap_or_else(|_| {
                self.rounded.push(self.len());
                integer as f64
            }),
        };
        self.set(column, float.to_bits() as i64);
    }

    pub fn set_exemplar(&mut self, exemplar: ParsedExemplar) {
        self.exemplars.push((self.len(), exemplar));
    }

    #[inline]
    pub fn end_row(&mut self, set: u32) {
        self.sets.push(set);
    }

    /// Keeps the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        self.tags.abandon_set();
        self.sets.truncate(rows);
        self.rounded
            .truncate(self.rounded.partition_point(|row| *row < rows));
        self.typed
            .iter_mut()
            .for_each(|(_, cells)| cells.truncate(rows));
        self.exemplars
            .truncate(self.exemplars.partition_point(|(row, _)| *row < rows));
    }

    pub fn finish(self, unfinished: Option<usize>) -> Result<Parsed> {
        let rows = self.len();
        let used = self
            .typed
            .into_iter()
            .enumerate()
            .filter(|(index, (_, cells))| *index < self.required || cells.len() > 0);
        let mut columns: Vec<_> = used
            .map(|(_, (name, cells))| (name, cells.finish(rows)))
            .collect();
        if !self.exemplars.is_empty() {
            columns.extend(exemplar_columns(self.exemplars, rows)?);
        }
        Ok(Parsed {
            rows,
            tags: (self.tags, self.sets),
            columns,
            unfinished,
            values_rounded: self.rounded.len() as u64,
        })
    }
}
