//! Bindings for servers: Prometheus remote read and write, and Quickwit.

use std::collections::BTreeMap;
use std::time::Duration;

use pyo3::prelude::*;
use serde::Deserialize;

use super::batches::to_reader;
use super::call::Call;
use super::given::Given;
use super::returned::Packed;
use crate::core::given::TextOrNumber;
use crate::core::time::{Seconds, Time, parse_duration};
use crate::model::selector::Selector;
use crate::prometheus::read::RemoteRead;
use crate::prometheus::write::{RemoteWrite, Sending};
use crate::quickwit::{Quickwit, QuickwitOptions};
use crate::source::ReadingOptions;
use crate::storage::{Auth, Endpoint};
use crate::{Error, Result};

const MAX_TIMEOUT_SECS: f64 = 86_400.0;

/// How to reach a server.
#[derive(Deserialize)]
struct ServerOptions {
    url: String,
    basic_auth: Option<Vec<String>>,
    bearer_token: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "TextOrNumber::field")]
    timeout: Option<String>,
    ca_pem: Option<String>,
}

impl ServerOptions {
    fn endpoint(self, default_path: &str) -> Result<Endpoint> {
        let refuse = |message: &str| Err(Error::Argument(message.into()));
        let auth = match (self.basic_auth.as_deref(), self.bearer_token) {
            (None, token) => token.map(Auth::Bearer),
            (Some([user, password]), None) => Some(Auth::Basic(user.clone(), password.clone())),
            (Some(_), None) => return refuse("basic_auth is a pair; give (user, password)"),
            (Some(_), _) => return refuse("both basic_auth and bearer_token are given; keep one"),
        };
        // Unlike other durations, a timeout may have a fraction of a second.
        let timeout = self.timeout.unwrap_or_default();
        let whole_secs = |_| parse_duration("timeout", &timeout).map(|secs| secs as f64);
        let secs = timeout.trim_end_matches('s').parse().or_else(whole_secs)?;
        if !(secs > 0.0 && secs <= MAX_TIMEOUT_SECS) {
            return refuse(&format!(
                "timeout={timeout}; give seconds, above 0 and up to a day"
            ));
        }
        let timeout = Duration::from_secs_f64(secs);
        let url = self.url.strip_prefix("prometheus+").unwrap_or(&self.url);
        Endpoint::new(url, default_path, auth, self.headers, timeout, self.ca_pem)
    }
}

#[derive(Deserialize)]
struct Fetching {
    #[serde(default)]
    selector: Vec<String>,
    start: Option<Time>,
    end: Option<Time>,
    slice: Seconds,
    #[serde(default)]
    skip_native_histograms: bool,
}

#[pyclass(name = "RemoteRead", module = "sortsplit._core", frozen)]
pub struct PyRemoteRead(pub RemoteRead);

#[pymethods]
impl PyRemoteRead {
    #[new]
    fn new(packed: Packed<RemoteRead>) -> Self {
        Self(packed.0)
    }

    fn __getnewargs__(&self) -> (Packed<&RemoteRead>,) {
        (Packed(&self.0),)
    }

    #[staticmethod]
    fn create(connection: Given<ServerOptions>, options: Given<Fetching>) -> PyResult<Self> {
        let selectors = options.0.selector.iter().map(|text| Selector::parse(text));
        Ok(Self(RemoteRead::new(
            connection.0.endpoint("/api/v1/read")?,
            &selectors.collect::<Result<Vec<_>>>()?,
            options.0.start..options.0.end,
            options.0.slice.0.try_into().unwrap_or(u32::MAX),
            options.0.skip_native_histograms,
        )?))
    }

    #[getter]
    fn url(&self) -> String {
        self.0.to_string()
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        reading: Given<ReadingOptions>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let call = Call::new();
        let fetched = call.run(py, |job| self.0.read_all(&reading.0, job))?;
        to_reader(py, call, fetched.schema(), fetched)
    }
}

#[pyclass(name = "RemoteWrite", module = "sortsplit._core", frozen)]
pub struct PyRemoteWrite(pub RemoteWrite);

#[pymethods]
impl PyRemoteWrite {
    #[new]
    fn new(packed: Packed<RemoteWrite>) -> Self {
        Self(packed.0)
    }

    fn __getnewargs__(&self) -> (Packed<&RemoteWrite>,) {
        (Packed(&self.0),)
    }

    #[staticmethod]
    fn create(connection: Given<ServerOptions>, options: Given<Sending>) -> PyResult<Self> {
        let endpoint = connection.0.endpoint("/api/v1/write")?;
        Ok(Self(RemoteWrite::new(endpoint, options.0)?))
    }

    #[getter]
    fn url(&self) -> String {
        self.0.endpoint.to_string()
    }

    #[getter]
    fn name(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(name = "Quickwit", module = "sortsplit._core", frozen)]
pub struct PyQuickwit(pub Quickwit);

#[pymethods]
impl PyQuickwit {
    #[new]
    fn new(packed: Packed<Quickwit>) -> Self {
        Self(packed.0)
    }

    fn __getnewargs__(&self) -> (Packed<&Quickwit>,) {
        (Packed(&self.0),)
    }

    #[staticmethod]
    fn create(connection: Given<ServerOptions>, options: Given<QuickwitOptions>) -> PyResult<Self> {
        Ok(Self(Quickwit::new(connection.0.endpoint("")?, options.0)?))
    }

    #[getter]
    fn name(&self) -> String {
        self.0.to_string()
    }
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyQuickwit>()?;
    m.add_class::<PyRemoteRead>()?;
    m.add_class::<PyRemoteWrite>()
}
