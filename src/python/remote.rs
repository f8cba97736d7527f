//! Bindings for Prometheus remote read and write. Python keeps each in its serde form.

use std::collections::BTreeMap;
use std::time::Duration;

use pyo3::prelude::*;
use serde::Deserialize;

use super::batches::to_reader;
use super::call::Call;
use super::convert::Json;
use super::read::query;
use crate::Result;
use crate::delivery::remote_write::RemoteWrite;
use crate::source::ReadOptions;
use crate::source::remote::RemoteRead;
use crate::split::read::Selector;
use crate::storage::{Auth, Endpoint};

#[derive(Deserialize)]
struct Connection {
    url: String,
    basic_auth: Option<(String, String)>,
    bearer_token: Option<String>,
    headers: BTreeMap<String, String>,
    timeout_ms: u64,
    ca_pem: Option<String>,
}

impl Connection {
    fn endpoint(self, default_path: &str) -> Result<Endpoint> {
        let basic = (self.basic_auth).map(|(user, password)| Auth::Basic(user, password));
        let auth = basic.or(self.bearer_token.map(Auth::Bearer));
        let timeout = Duration::from_millis(self.timeout_ms);
        Endpoint::new(
            &self.url,
            default_path,
            auth,
            self.headers,
            timeout,
            self.ca_pem,
        )
    }
}

#[derive(Deserialize)]
struct Scope {
    selectors: Vec<String>,
    start: Option<String>,
    end: Option<String>,
    slice_secs: u32,
    skip_native_histograms: bool,
}

/// The URL without credentials, and the serde form.
#[pyfunction]
fn remote_read(
    connection: Json<Connection>,
    scope: Json<Scope>,
) -> PyResult<(String, Json<RemoteRead>)> {
    let (endpoint, scope) = (connection.0.endpoint("/api/v1/read")?, scope.0);
    let (start, end) = (scope.start.as_deref(), scope.end.as_deref());
    let query = query(None, start, end)?;
    let selectors = scope.selectors.iter().map(|text| Selector::parse(text));
    let source = RemoteRead::new(
        endpoint,
        &selectors.collect::<Result<Vec<_>>>()?,
        query.start..query.end,
        scope.slice_secs,
        scope.skip_native_histograms,
    )?;
    Ok((source.to_string(), Json(source)))
}

#[pyfunction]
fn read_remote(
    py: Python<'_>,
    source: Json<RemoteRead>,
    options: Json<ReadOptions>,
) -> PyResult<Bound<'_, PyAny>> {
    let (call, source) = (Call::new(), source.0);
    let fetched = call.run(py, |job| source.read_all(&options.0, job))?;
    to_reader(py, call, fetched.schema(), fetched)
}

/// The URL without credentials, the destination's name, and the serde form.
#[pyfunction]
fn remote_write(
    connection: Json<Connection>,
    max_samples: usize,
    utf8_names: bool,
) -> PyResult<(String, String, Json<RemoteWrite>)> {
    let receiver = RemoteWrite {
        endpoint: connection.0.endpoint("/api/v1/write")?,
        max_samples,
        utf8_names,
    };
    let (url, name) = (receiver.endpoint.to_string(), receiver.to_string());
    Ok((url, name, Json(receiver)))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(remote_read, m)?)?;
    m.add_function(wrap_pyfunction!(read_remote, m)?)?;
    m.add_function(wrap_pyfunction!(remote_write, m)?)
}
