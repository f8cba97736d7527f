//! Arrow data across the language boundary.
//!
//! Streams cross batch by batch as Python calls. The C stream interface would flatten an exception
//! into text, in either direction.

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use parking_lot::Mutex;
use pyo3::exceptions::PyStopIteration;
use pyo3::prelude::*;
use pyo3_arrow::{PyRecordBatch, PyRecordBatchReader, PySchema};

use super::call::Call;
use crate::{Error, Job, Result, Table};

/// A `data` argument, as `sortsplit._arrow.as_arrow` leaves it: a pyarrow table or reader.
pub struct Data {
    /// The batches. Read them inside [`Call::run`].
    pub reader: Box<dyn RecordBatchReader + Send>,
    /// Whether the rows are still to be produced, rather than in memory already.
    pub is_stream: bool,
}

impl Data {
    /// Reads every batch.
    pub fn into_table(self, job: &Job) -> Result<Table> {
        Table::read(self.reader, job)
    }
}

impl<'py> FromPyObject<'_, 'py> for Data {
    type Error = PyErr;

    fn extract(data: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::import(data).map_err(|cause| {
            Error::Data(format!(
                "the table's schema cannot be read ({cause}); names and metadata must be UTF-8"
            ))
            .into()
        })
    }
}

impl Data {
    fn import(data: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if !data.hasattr("read_next_batch")? {
            let reader = data.extract::<PyRecordBatchReader>()?.into_reader()?;
            return Ok(Self {
                reader,
                is_stream: false,
            });
        }
        let schema = data.getattr("schema")?.extract::<PySchema>()?.into_inner();
        let (stream, declared) = (data.to_owned().unbind(), schema.clone());
        let batches = std::iter::from_fn(move || {
            next_batch(&stream, &declared)
                .map_err(ArrowError::from)
                .transpose()
        });
        Ok(Self {
            reader: Box::new(RecordBatchIterator::new(batches, schema)),
            is_stream: true,
        })
    }
}

fn next_batch(stream: &Py<PyAny>, declared: &SchemaRef) -> Result<Option<RecordBatch>> {
    Python::attach(|py| match stream.call_method0(py, "read_next_batch") {
        Err(end) if end.is_instance_of::<PyStopIteration>(py) => Ok(None),
        outcome => {
            let batch = outcome?.extract::<PyRecordBatch>(py)?.into_inner();
            // By name: a producer may well list its columns in another order.
            let columns = declared.fields().iter().enumerate().map(|(at, field)| {
                match batch.schema_ref().fields().get(at) {
                    // Names may repeat.
                    Some(own) if own.name() == field.name() => Some(batch.column(at).clone()),
                    _ => batch.column_by_name(field.name()).cloned(),
                }
            });
            let columns = columns
                .collect::<Option<Vec<_>>>()
                .filter(|columns| columns.len() == batch.num_columns());
            let columns = columns.ok_or_else(|| Error::Data("it has other columns".into()));
            let checked =
                columns.and_then(|columns| Ok(RecordBatch::try_new(declared.clone(), columns)?));
            checked
                .map(Some)
                .map_err(|error| error.context("a batch differs from its stream's schema"))
        }
    })
}

/// A file can hold what Arrow's C interface cannot, such as a NUL in a name.
fn blame_column(py: Python<'_>, schema: &SchemaRef, error: PyErr) -> PyErr {
    let alone = |field: &FieldRef| PySchema::new(Schema::new([field.clone()]).into());
    let mut fields = schema.fields().iter();
    let Some(field) = fields.find(|&field| alone(field).into_pyarrow(py).is_err()) else {
        return error;
    };
    let (name, cause) = (field.name(), error.value(py));
    Error::Data(format!(
        "column {name:?} cannot be handed to pyarrow ({cause}); leave it out or rename it"
    ))
    .into()
}

/// A `pyarrow.Table`.
pub fn to_table(py: Python<'_>, table: Table) -> PyResult<Bound<'_, PyAny>> {
    let batches = RecordBatchIterator::new(table.batches.into_iter().map(Ok), table.schema.clone());
    PyRecordBatchReader::new(Box::new(batches))
        .into_pyarrow(py)
        .map_err(|error| blame_column(py, &table.schema, error))?
        .call_method0("read_all")
}

/// A `pyarrow.RecordBatchReader` that pulls `batches` within `call`, and raises our own exceptions.
pub fn to_reader(
    py: Python<'_>,
    call: Call,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> PyResult<Bound<'_, PyAny>> {
    let batches = PyBatches {
        call,
        batches: Mutex::new(Box::new(batches)),
    };
    let schema = (PySchema::new(schema.clone()).into_pyarrow(py))
        .map_err(|error| blame_column(py, &schema, error))?;
    py.import("pyarrow")?
        .getattr("RecordBatchReader")?
        .call_method1("from_batches", (schema, batches))
}

#[pyclass(name = "Batches", module = "sortsplit._core", frozen)]
pub struct PyBatches {
    call: Call,
    batches: Mutex<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>>,
}

#[pymethods]
impl PyBatches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// It owns a reference: pyarrow drops its own once any thread has come to the end.
    fn __next__(this: Py<Self>, py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
        let stream = this.get();
        let batch = stream.call.run(py, |job| {
            job.check()?;
            stream.batches.lock().next().transpose()
        })?;
        batch
            .map(|batch| PyRecordBatch::new(batch).into_pyarrow(py))
            .transpose()
    }
}
