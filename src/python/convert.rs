//! Options and results cross the language boundary as JSON.

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// An argument that Python passes as JSON text, or a result that it gets so.
pub struct Json<T>(pub T);

impl<'py, T: DeserializeOwned> FromPyObject<'_, 'py> for Json<T> {
    type Error = PyErr;

    fn extract(text: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let parsed = serde_json::from_str(&text.extract::<String>()?).map_err(|error| {
            // The position is in our JSON, which the caller never saw.
            let message = error.to_string();
            Error::Argument(
                message
                    .split(" at line ")
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            )
        })?;
        Ok(Self(parsed))
    }
}

impl<'py, T: Serialize> IntoPyObject<'py> for Json<T> {
    type Target = pyo3::types::PyString;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let text =
            serde_json::to_string(&self.0).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(pyo3::types::PyString::new(py, &text))
    }
}
