//! The binding of the server.

use std::mem::ManuallyDrop;

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::call::run;
use super::given::Given;
use super::index::PyIndex;
use crate::serve::{ServeOptions, Server};

#[pyclass(name = "Server", module = "sortsplit._core", frozen)]
struct PyServer {
    #[pyo3(get)]
    url: String,
    /// A forked child has none of the server's threads, and must leave its sockets alone. So only
    /// `close` in the process that started the server ends it.
    server: ManuallyDrop<Mutex<Option<Server>>>,
    process: u32,
}

#[pymethods]
impl PyServer {
    #[staticmethod]
    fn start(py: Python<'_>, index: &PyIndex, options: Given<ServeOptions>) -> PyResult<Self> {
        let server = run(py, |job| {
            Server::start(&index.inner, index.fanout.clone(), &options.0, job)
        })?;
        Ok(Self {
            url: server.url().to_owned(),
            server: ManuallyDrop::new(Mutex::new(Some(server))),
            process: std::process::id(),
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.process != std::process::id() {
            return Ok(());
        }
        let server = self.server.lock().take();
        run(py, |job| server.map_or(Ok(()), |server| server.close(job)))
    }
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyServer>()
}
