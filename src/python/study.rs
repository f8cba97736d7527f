//! Bindings for the study, and for the costs of a study or an index.

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatch;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use super::arguments::Rows;
use super::batches::Data;
use super::call::run;
use super::given::{Given, argument};
use super::index::PyIndex;
use super::returned::Returned;
use crate::Result;
use crate::core::given::{Size, TextOrNumber};
use crate::core::time::{Seconds, Time, TimeUnit};
use crate::model::SortSchema;
use crate::split::WriteOptions;
use crate::study::{BestLayout, Input, Report, Study, StudyQuery};

#[derive(Deserialize)]
struct QueryRequest {
    selector: Option<String>,
    start: Option<Time>,
    end: Option<Time>,
    columns: Option<Vec<String>>,
    /// Only the report shows it.
    #[serde(rename = "name")]
    _name: Option<String>,
    weight: Option<f64>,
}

/// A duration, or "none".
struct WindowRequest(Option<u64>);

impl<'de> Deserialize<'de> for WindowRequest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = from.deserialize_any(TextOrNumber("a duration such as \"1d\", or None"))?;
        Ok(Self(match text.eq_ignore_ascii_case("none") {
            true => None,
            false => Some(Seconds::field(text.into_deserializer())?),
        }))
    }
}

#[derive(Deserialize)]
struct Request {
    schemas: Vec<SortSchema>,
    queries: Vec<QueryRequest>,
    #[serde(default)]
    window: Vec<WindowRequest>,
    #[serde(default)]
    options: Vec<WriteOptions>,
    nodes: Option<usize>,
    target_split_size: Option<Size>,
    time_column: Option<String>,
    time_unit: Option<TimeUnit>,
    tags: Option<Vec<String>>,
    max_rows: Option<u64>,
    memory_limit: Size,
}

impl Request {
    fn parse(self) -> Result<Study> {
        let queries = self.queries.into_iter().map(|given| {
            let (selector, start, end) = (given.selector, given.start, given.end);
            let rows = Rows {
                selector,
                start,
                end,
            };
            Ok(StudyQuery {
                query: rows.query()?,
                columns: given.columns,
                weight: given.weight.unwrap_or(1.0),
            })
        });
        Ok(Study {
            schemas: self.schemas,
            queries: queries.collect::<Result<_>>()?,
            windows: self.window.into_iter().map(|window| window.0).collect(),
            options: self.options,
            nodes: self.nodes.unwrap_or(1),
            target_split_bytes: self.target_split_size.map(|size| size.0),
            time_column: self.time_column,
            time_unit: self.time_unit,
            tags: self.tags,
            max_rows: self.max_rows,
            memory_limit: self.memory_limit.0 as usize,
        })
    }
}

/// Finds the mistakes that show without the data, whose opening can be slow.
#[pyfunction]
fn check_study(request: Given<Request>) -> PyResult<()> {
    Ok(request.0.parse()?.check()?)
}

#[pyclass(name = "BestLayout", module = "sortsplit._core", frozen)]
struct PyBestLayout(BestLayout);

#[pymethods]
impl PyBestLayout {
    fn costs<'py>(&self, by: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let label: String = argument("by", by)?;
        to_python(by.py(), run(by.py(), |job| self.0.costs(&label, job))?)
    }
}

fn to_python(py: Python<'_>, batch: RecordBatch) -> PyResult<Bound<'_, PyAny>> {
    PyRecordBatch::new(batch).into_pyarrow(py)
}

fn studied((report, best): (Report, BestLayout)) -> (Returned<Report>, PyBestLayout) {
    (
        Returned("_study_figures.Report", report),
        PyBestLayout(best),
    )
}

#[pyfunction]
fn study(
    py: Python<'_>,
    data: Data,
    request: Given<Request>,
) -> PyResult<(Returned<Report>, PyBestLayout)> {
    run(py, |job| {
        let mut study = request.0.parse()?;
        if !data.is_stream {
            study.memory_limit = usize::MAX;
        }
        let schema = data.reader.schema();
        let batches = Box::new(data.reader.map(|batch| Ok(batch?)));
        study.run(Input::Rows(schema, batches), job).map(studied)
    })
}

#[pyfunction]
fn study_index(
    py: Python<'_>,
    index: &PyIndex,
    request: Given<Request>,
) -> PyResult<(Returned<Report>, PyBestLayout)> {
    let input = || Input::Index(&index.inner);
    run(py, |job| request.0.parse()?.run(input(), job).map(studied))
}

#[pyfunction]
fn index_costs<'py>(index: &PyIndex, by: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let label: String = argument("by", by)?;
    to_python(by.py(), run(by.py(), |job| index.inner.costs(&label, job))?)
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyBestLayout>()?;
    m.add_function(wrap_pyfunction!(check_study, m)?)?;
    m.add_function(wrap_pyfunction!(index_costs, m)?)?;
    m.add_function(wrap_pyfunction!(study_index, m)?)?;
    m.add_function(wrap_pyfunction!(study, m)?)
}
