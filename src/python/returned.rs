//! Handing Python any Rust value that derives `Serialize`.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// A result, or a list of them, and the Python class that it becomes, as `module.Class` within the
/// package. `sortsplit._values.build` fills the class, and refuses fields that it does not have.
pub struct Returned<T>(pub &'static str, pub T);

impl<'py, T: Serialize> IntoPyObject<'py> for Returned<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let fields = pythonize::pythonize(py, &self.1)?;
        (py.import("sortsplit._values")?).call_method1("build", (self.0, fields))
    }
}

/// A value as bytes that Python never looks into, but only carries to another process.
pub struct Packed<T>(pub T);

impl<'py, T: DeserializeOwned> FromPyObject<'_, 'py> for Packed<T> {
    type Error = PyErr;

    fn extract(bytes: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let refuse = |_| {
            let advice = "install the same release in every process";
            Error::Version(format!(
                "another release of sortsplit pickled this; {advice}"
            ))
        };
        let value = serde_json::from_slice(bytes.cast::<PyBytes>()?.as_bytes());
        Ok(Self(value.map_err(refuse)?))
    }
}

impl<'py, T: Serialize> IntoPyObject<'py> for Packed<T> {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let bytes = serde_json::to_vec(&self.0).map_err(|e| Error::Internal(e.to_string()))?;
        Ok(PyBytes::new(py, &bytes))
    }
}
