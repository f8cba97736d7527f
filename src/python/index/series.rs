//! The bindings of series and exemplars.

use numpy::PyArray1;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::index::SeriesList;
use crate::model::{ExemplarSeries, Labels};
use crate::python::batches::to_table;
use crate::python::call::run;

type Dict<'py> = Bound<'py, PyDict>;
type SeriesParts<'py> = (
    Dict<'py>,
    Bound<'py, PyArray1<i64>>,
    Bound<'py, PyArray1<f64>>,
);
pub(super) type ExemplarParts<'py> = (Dict<'py>, Vec<(Dict<'py>, f64, i64)>);

fn dict<'py>(py: Python<'py>, labels: &Labels) -> PyResult<Dict<'py>> {
    labels
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .into_py_dict(py)
}

pub(super) fn exemplar_parts<'py>(
    py: Python<'py>,
    series: &ExemplarSeries,
) -> PyResult<ExemplarParts<'py>> {
    let exemplars = series
        .exemplars
        .iter()
        .map(|e| Ok((dict(py, &e.labels)?, e.value, e.timestamp_nanos)));
    Ok((
        dict(py, &series.labels)?,
        exemplars.collect::<PyResult<_>>()?,
    ))
}

/// Series become Python objects one by one, as they are asked for.
#[pyclass(name = "SeriesSet", module = "sortsplit._core", frozen)]
pub struct PySeriesSet(pub SeriesList);

#[pymethods]
impl PySeriesSet {
    #[getter]
    fn unit(&self) -> &'static str {
        self.0.unit.name()
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn __len__(&self) -> usize {
        self.0.num_series()
    }

    fn to_table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_table(py, run(py, |job| self.0.to_set(job)?.to_table())?)
    }

    fn series<'py>(&self, py: Python<'py>, position: usize) -> PyResult<SeriesParts<'py>> {
        if position >= self.0.num_series() {
            return Err(PyIndexError::new_err(position));
        }
        let series = self.0.get(position)?;
        Ok((
            dict(py, &series.labels)?,
            PyArray1::from_slice(py, &series.timestamps),
            PyArray1::from_slice(py, &series.values),
        ))
    }
}
