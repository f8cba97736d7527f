//! The bindings of series and exemplars.

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::index::SeriesList;
use crate::model::{BucketSpan, ExemplarSeries, Histogram, Labels};
use crate::python::batches::to_table;
use crate::python::call::run;

type Dict<'py> = Bound<'py, PyDict>;
type SeriesParts<'py> = (
    Dict<'py>,
    Bound<'py, PyArray1<i64>>,
    Bound<'py, PyArray1<f64>>,
    Vec<(i64, Dict<'py>)>,
);
pub(super) type ExemplarParts<'py> = (Dict<'py>, Vec<(Dict<'py>, f64, i64)>);

fn dict<'py>(py: Python<'py>, labels: &Labels) -> PyResult<Dict<'py>> {
    labels
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .into_py_dict(py)
}

/// The fields of `sortsplit.Histogram`, but for its time.
fn histogram_fields<'py>(py: Python<'py>, histogram: &Histogram) -> PyResult<Dict<'py>> {
    let (fields, layout) = (PyDict::new(py), &*histogram.layout);
    let number = |count: &u64| match histogram.is_float {
        true => f64::from_bits(*count).into_bound_py_any(py),
        false => count.into_bound_py_any(py),
    };
    let numbers = |counts: &[u64]| counts.iter().map(number).collect::<PyResult<Vec<_>>>();
    let spans = |spans: &[BucketSpan]| -> Vec<_> {
        spans
            .iter()
            .map(|span| (span.offset, span.length))
            .collect()
    };
    let (positive, negative) = histogram.sides();
    let hint = ["unknown", "reset", "no_reset", "gauge"][histogram.reset_hint as usize];
    let custom = layout.custom_bound_bits.iter().copied().map(f64::from_bits);
    fields.set_item("count", number(&histogram.count)?)?;
    fields.set_item("sum", f64::from_bits(histogram.sum_bits))?;
    fields.set_item("schema", layout.schema)?;
    fields.set_item("zero_threshold", f64::from_bits(layout.zero_threshold_bits))?;
    fields.set_item("zero_count", number(&histogram.zero_count)?)?;
    fields.set_item("positive_spans", spans(&layout.positive_spans))?;
    fields.set_item("positive_counts", numbers(positive)?)?;
    fields.set_item("negative_spans", spans(&layout.negative_spans))?;
    fields.set_item("negative_counts", numbers(negative)?)?;
    fields.set_item("custom_values", custom.collect::<Vec<_>>())?;
    fields.set_item("bounds", layout.bounds().collect::<Vec<_>>())?;
    fields.set_item("reset_hint", hint)?;
    fields.set_item("is_stale", histogram.is_stale())?;
    Ok(fields)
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
            (series.histograms.iter())
                .map(|(tick, own)| Ok((*tick, histogram_fields(py, own)?)))
                .collect::<PyResult<_>>()?,
        ))
    }
}
