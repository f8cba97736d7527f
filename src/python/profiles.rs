//! Tells the core how to start this interpreter, in which botocore reads AWS profiles.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::storage::read_profiles_with;

pub fn register(py: Python<'_>) -> PyResult<()> {
    let sys = py.import("sys")?;
    let folders = sys.getattr("path")?.try_iter()?;
    let folders = folders.filter_map(|folder| folder.ok()?.extract::<PathBuf>().ok());
    let module_path = std::env::join_paths(folders.filter(|folder| folder.is_absolute()));
    // An embedded interpreter may have no program.
    let python = sys.getattr("executable")?.extract::<Option<PathBuf>>()?;
    if let Some(python) = python.filter(|python| python.is_file()) {
        read_profiles_with(python, module_path.unwrap_or_default());
    }
    Ok(())
}
