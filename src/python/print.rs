//! Bindings for the command line's output. Each function writes to a binary file object.

use std::io::{self, Write};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3_arrow::{PyRecordBatch, PySchema};

use super::batches::Data;
use super::call::run;
use crate::print::{self, Lines};
use crate::{Error, split};

struct Sink(Py<PyAny>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Python::attach(|py| self.0.call_method1(py, "write", (PyBytes::new(py, bytes),)))
            .map_err(Error::from)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns whether a cell was kept from being a formula.
fn write_all(pieces: Vec<Lines>, sink: &Bound<'_, PyAny>) -> PyResult<bool> {
    pieces.into_iter().try_fold(false, |quoted, lines| {
        sink.call_method1("write", (PyBytes::new(sink.py(), lines.text.as_bytes()),))?;
        Ok(quoted | lines.has_quoted_formula)
    })
}

#[pyfunction]
fn write_json_lines(batch: PyRecordBatch, sink: &Bound<'_, PyAny>) -> PyResult<()> {
    let pieces = run(sink.py(), |job| print::json_lines(batch.as_ref(), job))?;
    write_all(pieces, sink).map(drop)
}

#[pyfunction]
fn write_csv_header(schema: PySchema, sink: &Bound<'_, PyAny>, verbatim: bool) -> PyResult<bool> {
    write_all(
        vec![print::csv_header(&schema.into_inner(), verbatim)],
        sink,
    )
}

#[pyfunction]
fn write_csv_lines(
    batch: PyRecordBatch,
    sink: &Bound<'_, PyAny>,
    verbatim: bool,
) -> PyResult<bool> {
    let pieces = run(sink.py(), |job| {
        print::csv_lines(batch.as_ref(), verbatim, job)
    })?;
    write_all(pieces, sink)
}

#[pyfunction]
fn write_parquet(py: Python<'_>, rows: Data, sink: Py<PyAny>) -> PyResult<()> {
    run(py, |job| split::write_plain(rows.reader, Sink(sink), job))
}

#[pyfunction]
fn cells(py: Python<'_>, batch: PyRecordBatch) -> PyResult<Vec<Vec<Option<String>>>> {
    run(py, |_| print::cells(batch.as_ref()))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(write_json_lines, m)?)?;
    m.add_function(wrap_pyfunction!(write_csv_header, m)?)?;
    m.add_function(wrap_pyfunction!(write_csv_lines, m)?)?;
    m.add_function(wrap_pyfunction!(write_parquet, m)?)?;
    m.add_function(wrap_pyfunction!(cells, m)?)
}
