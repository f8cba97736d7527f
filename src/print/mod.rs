//! Rows as JSON Lines, as CSV and as cells of a table, for the command line.

mod column;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rayon::prelude::*;

use crate::{Job, Result};
use column::Printer;

/// Rows that one thread prints at a time.
const PIECE_ROWS: usize = 4096;

/// Some lines of text.
#[derive(Default)]
pub struct Lines {
    /// They end with a line break.
    pub text: String,
    /// Whether a cell was kept from being a formula.
    pub has_quoted_formula: bool,
}

/// One JSON object per row.
///
/// Times are ISO 8601, binary is hex, and decimals and floats that are not finite are strings.
pub fn json_lines(batch: &RecordBatch, job: &Job) -> Result<Vec<Lines>> {
    in_pieces(batch, job, |piece, lines| {
        let printer = Printer::object(piece.schema_ref().fields(), piece.columns())?;
        (0..piece.num_rows()).try_for_each(|row| {
            printer.json(row, &mut lines.text)?;
            lines.text.push('\n');
            Ok(())
        })
    })
}

/// The first line of CSV. See [`csv_lines`].
pub fn csv_header(schema: &Schema, verbatim: bool) -> Lines {
    let mut lines = Lines::default();
    for field in schema.fields() {
        lines.push_quoted(field.name(), verbatim);
        lines.text.push(',');
    }
    lines.end_record();
    lines
}

/// Text is quoted, nested values are JSON, binary is hex and a null is nothing. Unless `verbatim`,
/// text that a spreadsheet would take for a formula has a `'` before it.
pub fn csv_lines(batch: &RecordBatch, verbatim: bool, job: &Job) -> Result<Vec<Lines>> {
    in_pieces(batch, job, |piece, lines| {
        let (printers, mut scratch) = (printers(piece)?, String::new());
        for row in 0..piece.num_rows() {
            for printer in &printers {
                match printer.text(row, &mut scratch)? {
                    Some(text) if printer.is_text() => lines.push_quoted(text, verbatim),
                    text => lines.text.push_str(text.unwrap_or_default()),
                }
                lines.text.push(',');
            }
            lines.end_record();
        }
        Ok(())
    })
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

fn in_pieces(
    batch: &RecordBatch,
    job: &Job,
    print: impl Fn(&RecordBatch, &mut Lines) -> Result<()> + Sync,
) -> Result<Vec<Lines>> {
    let rows = batch.num_rows();
    let pieces = (0..rows).into_par_iter().step_by(PIECE_ROWS).map(|start| {
        let mut lines = Lines::default();
        print(
            &batch.slice(start, PIECE_ROWS.min(rows - start)),
            &mut lines,
        )
        .map(|()| lines)
    });
    job.parallel(|| pieces.collect())
}

impl Lines {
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
