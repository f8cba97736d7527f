//! Bindings for fan-out.

use std::time::Duration;

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use serde::Deserialize;

use super::call::run;
use super::convert::Json;
use super::index::{PyIndex, PySeriesSet, Request};
use crate::delivery::fanout::{self, Account, Fanout, Mode, Replica, Secondary};
use crate::delivery::remote_write::RemoteWrite;
use crate::index;
use crate::source::remote::RemoteRead;
use crate::storage::{Location, Retry, StorageOptions};

/// A secondary that is not an open index.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Described {
    Place(String, Option<String>, StorageOptions),
    Write(RemoteWrite),
    Read(RemoteRead),
}

fn secondary(given: &Bound<'_, PyAny>) -> PyResult<Secondary> {
    if let Ok(index) = given.cast::<PyIndex>() {
        return Ok(Secondary::Index(Replica::opened(index.get().inner.clone())));
    }
    Ok(match given.extract::<Json<Described>>()?.0 {
        Described::Place(text, metastore, storage) => {
            Secondary::Index(Replica::at(Location::parse(&text, &storage)?, metastore))
        }
        Described::Write(receiver) => Secondary::Write(receiver),
        Described::Read(reader) => Secondary::Read(reader),
    })
}

type Report = Vec<(Json<Account>, Option<Py<PyBaseException>>)>;

fn report(py: Python<'_>, accounts: Vec<Account>) -> Report {
    let with_exception = |mut account: Account| {
        let error = account.error.take();
        (Json(account), error.map(|e| PyErr::from(e).into_value(py)))
    };
    accounts.into_iter().map(with_exception).collect()
}

#[pyclass(name = "Fanout", module = "sortsplit._core", frozen)]
struct PyFanout(Fanout);

#[pymethods]
impl PyFanout {
    #[new]
    fn new(
        py: Python<'_>,
        primary: &PyIndex,
        secondaries: Vec<Bound<'_, PyAny>>,
        mode: Json<Mode>,
        retry: (u32, u64, u64, f64),
    ) -> PyResult<Self> {
        let secondaries = secondaries.iter().map(secondary).collect::<PyResult<_>>()?;
        let (attempts, base_us, cap_us, budget_ratio) = retry;
        let retry = Retry {
            attempts,
            base: Duration::from_micros(base_us),
            cap: Duration::from_micros(cap_us),
            budget_ratio,
        };
        let create = |job: &_| Fanout::new(&primary.inner, secondaries, mode.0, retry, job);
        run(py, create).map(Self)
    }

    fn owes(&self) -> (Vec<String>, bool) {
        let primary = self.0.primary();
        (primary.owed_to().to_vec(), primary.skips_repeats())
    }

    fn committed(&self, py: Python<'_>, split_ids: Option<Vec<String>>) -> PyResult<()> {
        run(py, |job| self.0.committed(split_ids.as_deref(), job))
    }

    fn set_loading(&self, py: Python<'_>, loading: bool) -> PyResult<()> {
        run(py, |job| self.0.set_loading(loading, job))
    }

    fn status(&self, py: Python<'_>) -> PyResult<Report> {
        Ok(report(py, run(py, |job| self.0.status(job))?))
    }

    fn sync(&self, py: Python<'_>, resend: bool) -> PyResult<Report> {
        Ok(report(py, run(py, |job| self.0.sync(resend, job))?))
    }

    fn reconcile(&self, py: Python<'_>) -> PyResult<Report> {
        Ok(report(py, run(py, |job| self.0.reconcile(job))?))
    }

    fn discard(&self, py: Python<'_>, destination: &str, redirect: bool) -> PyResult<u64> {
        run(py, |job| self.0.discard(destination, redirect, job))
    }

    fn select(&self, py: Python<'_>, request: Json<Request>) -> PyResult<PySeriesSet> {
        run(py, |job| self.0.select(&request.0.query()?, job)).map(PySeriesSet)
    }
}

#[pyfunction]
fn wait_for_deliveries(py: Python<'_>, patience_secs: u64) -> PyResult<bool> {
    let patience = Duration::from_secs(patience_secs);
    run(py, |job| fanout::wait_for_deliveries(patience, job))
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    py.detach(index::before_fork);
}

#[pyfunction]
fn after_fork(is_child: bool) {
    index::after_fork(is_child);
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(before_fork, m)?)?;
    m.add_function(wrap_pyfunction!(after_fork, m)?)?;
    m.add_class::<PyFanout>()?;
    m.add_function(wrap_pyfunction!(wait_for_deliveries, m)?)
}
