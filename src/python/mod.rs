//! The extension module. Bindings convert, release the GIL, call the core and map errors.
//!
//! [`given`] reads their arguments, and [`returned`] builds their results.

mod arguments;
mod backfill;
mod batches;
mod call;
mod error;
mod executor;
mod fanout;
mod fork;
mod given;
mod history;
mod index;
mod mending;
mod metadata;
mod print;
mod profiles;
mod read;
mod remote;
mod returned;
mod serve;
mod source;
mod split;
mod study;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _core(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add("__version__", env!("CARGO_PKG_VERSION"))?;

    m.add_class::<metadata::PySplit>()?;
    split::register(m)?;
    read::register(m)?;
    print::register(m)?;
    study::register(m)?;
    source::register(m)?;
    index::register(m)?;
    history::register(m)?;
    mending::register(m)?;
    backfill::register(m)?;
    remote::register(m)?;
    fanout::register(m)?;
    serve::register(m)?;
    fork::register(m)?;
    profiles::register(m.py())?;
    // The module is private, so it lists no public names.
    m.delattr("__all__")
}
