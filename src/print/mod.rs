//! Rows as JSON Lines, as CSV and as cells of a table, for the command line.

mod column;
mod time;

use std::io::Write;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::Schema;
use rayon::prelude::*;

use crate::{Job, Result};
use column::Printer;

/// Rows that one thread prints at a time.
const PIECE_ROWS: usize = 4096;

/// A form of text.
#[derive(Clone, Copy)]
pub enum PrintFormat {
    /// One object per row. Times are ISO 8601, binary is hex, and decimals and floats that are not
    /// finite are strings.
    JsonLines,
    /// Text is quoted, nested values are JSON, binary is hex and a null is nothing.
    Csv {
        /// Without it, text that a spreadsheet would take for a formula has a `'` before it.
        verbatim: bool,
    },
}

/// Prints `rows` to `sink`. Returns whether a cell was kept from being a formula.
pub fn write(
    mut rows: impl RecordBatchReader,
    format: PrintFormat,
    mut sink: impl Write,
    job: &Job,
) -> Result<bool> {
    let (mut printed, mut has_quoted_formula) = (Vec::new(), false);
    if let PrintFormat::Csv { verbatim } = format {
        printed.push(Lines::csv_header(&rows.schema(), verbatim));
    }
    let mut batch = rows.next().transpose()?;
    while batch.is_some() || !printed.is_empty() {
        let print = || {
            batch
                .as_ref()
                .map_or(Ok(Vec::new()), |batch| in_pieces(batch, format))
        };
        let mut pass_on = || {
            for lines in &printed {
                sink.write_all(lines.text.as_bytes())?;
                has_quoted_formula |= lines.has_quoted_formula;
            }
            Result::<_>::Ok(batch.as_ref().and_then(|_| rows.next()).transpose()?)
        };
        // On this thread, Ctrl-C can end a write to a full pipe.
        let mut next = Ok(None);
        printed = job.parallel_beside(print, || next = pass_on())?;
        batch = next?;
    }
    Ok(has_quoted_formula)
}

/// For each column, the text of each value.
pub fn cells(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let mut scratch = String::new();
    let column = |printer: Printer| {
        let text = |row| Ok(printer.text(row, &mut scratch)?.map(str::to_owned));
        (0..batch.num_rows()).map(text).collect()
    };
    printers(batch)?.into_iter().map(column).collect()
}

fn printers(batch: &RecordBatch) -> Result<Vec<Printer<'_>>> {
    let columns = batch.columns().iter();
    columns.map(|column| Printer::new(column, false)).collect()
}

fn in_pieces(batch: &RecordBatch, format: PrintFormat) -> Result<Vec<Lines>> {
    let rows = batch.num_rows();
    let pieces = (0..rows)
        .into_par_iter()
        .step_by(PIECE_ROWS)
        .with_max_len(1)
        .map(|start| {
            let piece = batch.slice(start, PIECE_ROWS.min(rows - start));
            match format {
                PrintFormat::JsonLines => Lines::json(&piece),
                PrintFormat::Csv { verbatim } => Lines::csv(&piece, verbatim),
            }
        });
    pieces.collect()
}

/// Whole lines of text.
#[derive(Default)]
struct Lines {
    text: String,
    has_quoted_formula: bool,
}

impl Lines {
    fn json(rows: &RecordBatch) -> Result<Self> {
        let printer = Printer::object(rows.schema_ref().fields(), rows.columns())?;
        let mut lines = Self::default();
        for row in 0..rows.num_rows() {
            printer.json(row, &mut lines.text)?;
            lines.text.push('\n');
        }
        Ok(lines)
    }

    fn csv_header(schema: &Schema, verbatim: bool) -> Self {
        let mut lines = Self::default();
        for field in schema.fields() {
            lines.push_quoted(field.name(), verbatim);
            lines.text.push(',');
        }
        lines.end_record();
        lines
    }

    fn csv(rows: &RecordBatch, verbatim: bool) -> Result<Self> {
        let (printers, mut scratch, mut lines) = (printers(rows)?, String::new(), Self::default());
        for row in 0..rows.num_rows() {
            for printer in &printers {
                match printer.text(row, &mut scratch)? {
                    Some(text) if printer.is_text() => lines.push_quoted(text, verbatim),
                    // Readers skip an empty line.
                    None if printers.len() == 1 => lines.push_quoted("", verbatim),
                    text => lines.text.push_str(text.unwrap_or_default()),
                }
                lines.text.push(',');
            }
            lines.end_record();
        }
        Ok(lines)
    }

    #[inline]
    fn push_quoted(&mut self, text: &str, verbatim: bool) {
        self.text.push('"');
        if !verbatim && is_formula(text) {
            self.text.push('\'');
            self.has_quoted_formula = true;
        }
        match text
            .bytes()
            .fold(false, |found, byte| found | (byte == b'"'))
        {
            true => self.text.push_str(&text.replace('"', "\"\"")),
            false => self.text.push_str(text),
        }
        self.text.push('"');
    }

    /// Replaces the comma after the last cell.
    fn end_record(&mut self) {
        self.text.pop();
        self.text.push('\n');
    }
}

/// Whether a spreadsheet would compute this text. A number with a sign is only a number to it.
#[inline]
fn is_formula(text: &str) -> bool {
    !text
        .as_bytes()
        .first()
        .is_some_and(u8::is_ascii_alphanumeric)
        && text.trim_start().starts_with(['=', '+', '-', '@'])
        && !text.parse().is_ok_and(f64::is_finite)
}
