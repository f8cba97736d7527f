//! The binding of a split's metadata.

use std::sync::Arc;

use pyo3::prelude::*;
use pythonize::pythonize;

use super::returned::{Packed, Returned};
use crate::split::{ColumnSummary, SplitMetadata};

/// Metadata becomes Python values only if it is looked at, as a listing may have 100,000 splits.
#[pyclass(name = "Split", module = "sortsplit._core", frozen)]
pub struct PySplit(Arc<SplitMetadata>);

impl PySplit {
    pub fn of(split: impl Into<Arc<SplitMetadata>>) -> Self {
        Self(split.into())
    }

    pub fn list(splits: Vec<impl Into<Arc<SplitMetadata>>>) -> Vec<Self> {
        splits.into_iter().map(Self::of).collect()
    }
}

#[pymethods]
impl PySplit {
    #[new]
    fn new(packed: Packed<SplitMetadata>) -> Self {
        Self::of(packed.0)
    }

    fn __getnewargs__(&self) -> (Packed<&SplitMetadata>,) {
        (Packed(&self.0),)
    }

    fn columns(&self) -> Returned<&[ColumnSummary]> {
        Returned("_metadata.ColumnSummary", &self.0.columns)
    }

    fn time_range_nanos(&self) -> Option<(i128, i128)> {
        self.0.time_range_nanos()
    }

    fn missing_columns(&self) -> Vec<&str> {
        self.0.missing_columns().collect()
    }

    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0)?)
    }

    fn to_quickwit<'py>(&self, py: Python<'py>, index_uid: &str) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0.to_quickwit(index_uid)?)?)
    }
}
