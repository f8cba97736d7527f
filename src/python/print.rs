//! Bindings for the command line's output. A `sink` is a binary file object.

use std::io::{self, Write};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3_arrow::PyRecordBatch;

use super::batches::Data;
use super::call::run;
use crate::print::{self, PrintFormat};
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

#[pyfunction]
fn write_json_lines(py: Python<'_>, rows: Data, sink: Py<PyAny>) -> PyResult<()> {
    run(py, |job| {
        print::write(rows.reader, PrintFormat::JsonLines, Sink(sink), job).map(drop)
    })
}

/// Returns whether a cell was kept from being a formula.
#[pyfunction]
fn write_csv(py: Python<'_>, rows: Data, sink: Py<PyAny>, verbatim: bool) -> PyResult<bool> {
    run(py, |job| {
        print::write(rows.reader, PrintFormat::Csv { verbatim }, Sink(sink), job)
    })
}

#[pyfunction]
fn write_parquet(py: Python<'_>, rows: Data, sink: Py<PyAny>) -> PyResult<()> {
    run(py, |job| split::write_plain(rows.reader, Sink(sink), job))
}

#[pyfunction]
fn cells(py: Python<'_>, batch: PyRecordBatch) -> PyResult<Vec<Vec<Option<String>>>> {
    run(py, |_| print::cells(batch.as_ref()))
}

#[pyfunction]
fn duration_text(secs: u64) -> String {
    crate::core::time::duration_text(secs)
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(write_json_lines, m)?)?;
    m.add_function(wrap_pyfunction!(duration_text, m)?)?;
    m.add_function(wrap_pyfunction!(write_csv, m)?)?;
    m.add_function(wrap_pyfunction!(write_parquet, m)?)?;
    m.add_function(wrap_pyfunction!(cells, m)?)
}
