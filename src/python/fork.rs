//! What has to happen around `os.fork()`, which `multiprocessing` calls on Linux.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::{Error, index};

#[pyfunction]
fn before(py: Python<'_>) {
    py.detach(index::before_fork);
}

#[pyfunction]
fn after_in_parent() {
    index::after_fork(false);
}

/// A child inherits its parent's random generators, so it would repeat the ids, temporary names,
/// retry delays and nonces of its siblings. The generators belong to threads, and this thread is
/// the only one that the child has.
#[pyfunction]
fn after_in_child() -> PyResult<()> {
    index::after_fork(true);
    rand::rng()
        .reseed()
        .map_err(|error| Error::Internal(format!("the system gives no random numbers: {error}")))?;
    // `tempfile` draws its names from this generator.
    fastrand::seed(rand::random());
    Ok(())
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    if cfg!(windows) {
        return Ok(());
    }
    let hooks = PyDict::new(m.py());
    hooks.set_item("before", wrap_pyfunction!(before, m)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(after_in_parent, m)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(after_in_child, m)?)?;
    let os = m.py().import("os")?;
    os.call_method("register_at_fork", (), Some(&hooks))
        .map(drop)
}
