//! Bindings for fan-out.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use serde::Deserialize;

use super::arguments::{Place, Rows};
use super::call::run;
use super::given::{Given, argument};
use super::index::PyIndex;
use super::remote::{PyQuickwit, PyRemoteRead, PyRemoteWrite};
use super::returned::Returned;
use crate::fanout::{self, Account, Fanout, Replica, Secondary};
use crate::storage::Retry;

fn secondary(given: &Bound<'_, PyAny>) -> PyResult<Secondary> {
    Ok(if let Ok(index) = given.cast::<PyIndex>() {
        Secondary::Index(Replica::opened(index.get().inner.clone()))
    } else if let Ok(receiver) = given.cast::<PyRemoteWrite>() {
        Secondary::Write(receiver.get().0.clone())
    } else if let Ok(quickwit) = given.cast::<PyQuickwit>() {
        Secondary::Splits(Box::new(quickwit.get().0.clone()))
    } else if let Ok(reader) = given.cast::<PyRemoteRead>() {
        Secondary::Read(reader.get().0.clone())
    } else {
        let (place, metastore): (Given<Place>, _) = given.extract()?;
        Secondary::Index(Replica::at(place.0.parse()?, metastore))
    })
}

/// A `sortsplit.Retry`, which has checked its own ranges.
#[derive(Deserialize)]
struct RetryOptions {
    attempts: u32,
    base_secs: f64,
    cap_secs: f64,
    budget_ratio: f64,
}

impl RetryOptions {
    fn policy(&self) -> Retry {
        Retry {
            attempts: self.attempts,
            base: Duration::from_secs_f64(self.base_secs),
            cap: Duration::from_secs_f64(self.cap_secs),
            budget_ratio: self.budget_ratio,
        }
    }
}

type Report<'py> = Vec<Bound<'py, PyAny>>;

/// Each account's error becomes the exception that it would raise.
fn report(py: Python<'_>, accounts: Vec<Account>) -> PyResult<Report<'_>> {
    let convert = |account: Account| {
        let made = Returned("_accounts.Account", &account).into_pyobject(py)?;
        let error = account.error.map(|e| PyErr::from(e).into_value(py));
        made.getattr("__dict__")?.set_item("error", error)?;
        Ok(made)
    };
    accounts.into_iter().map(convert).collect()
}

#[pyclass(name = "Fanout", module = "sortsplit._core", frozen)]
struct PyFanout(Arc<Fanout>);

#[pymethods]
impl PyFanout {
    #[new]
    fn new(
        py: Python<'_>,
        primary: &PyIndex,
        secondaries: Vec<Bound<'_, PyAny>>,
        delivery: &Bound<'_, PyAny>,
        retry: Given<RetryOptions>,
    ) -> PyResult<Self> {
        let mode = argument("delivery", delivery)?;
        let secondaries = secondaries.iter().map(secondary).collect::<PyResult<_>>()?;
        let retry = retry.0.policy();
        let create = |job: &_| Fanout::new(&primary.inner, secondaries, mode, retry, job);
        Ok(Self(Arc::new(run(py, create)?)))
    }

    /// A handle on `primary` whose appends, backfills and selects go through this fan-out.
    fn through(&self, primary: &PyIndex) -> PyIndex {
        PyIndex {
            inner: self.0.primary().clone(),
            metastore: primary.metastore.clone(),
            fanout: Some(Arc::clone(&self.0)),
        }
    }

    fn status<'py>(&self, py: Python<'py>) -> PyResult<Report<'py>> {
        report(py, run(py, |job| self.0.status(job))?)
    }

    fn sync<'py>(&self, py: Python<'py>, resend: bool) -> PyResult<Report<'py>> {
        report(py, run(py, |job| self.0.sync(resend, job))?)
    }

    fn reconcile<'py>(&self, py: Python<'py>) -> PyResult<Report<'py>> {
        report(py, run(py, |job| self.0.reconcile(job))?)
    }

    fn discard(&self, py: Python<'_>, destination: &str, redirect: bool) -> PyResult<u64> {
        run(py, |job| self.0.discard(destination, redirect, job))
    }
}

#[pyfunction]
fn send<'py>(
    py: Python<'py>,
    index: &PyIndex,
    destination: &Bound<'py, PyAny>,
    rows: Given<Rows>,
    restart: bool,
    retry: Given<RetryOptions>,
) -> PyResult<Report<'py>> {
    let (destination, query, retry) = (secondary(destination)?, rows.0.query()?, retry.0.policy());
    let send = |job: &_| fanout::send(&index.inner, destination, &query, restart, retry, job);
    report(py, vec![run(py, send)?])
}

#[pyfunction]
fn wait_for_deliveries(py: Python<'_>, patience_secs: u64) -> PyResult<bool> {
    let patience = Duration::from_secs(patience_secs);
    run(py, |job| fanout::wait_for_deliveries(patience, job))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyFanout>()?;
    m.add_function(wrap_pyfunction!(send, m)?)?;
    m.add_function(wrap_pyfunction!(wait_for_deliveries, m)?)
}
