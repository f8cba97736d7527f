//! The bridge from blocking calls to the asynchronous network libraries.

use std::pin::pin;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::core::job::PerProcess;
use crate::{Error, Job, Result};

/// How long a caller waits for the network before it looks for an interrupt.
const INTERRUPT_POLL: Duration = Duration::from_millis(50);
/// These threads only move bytes and run TLS.
const NETWORK_THREADS: usize = 2;

static RUNTIME: PerProcess<Runtime> = PerProcess::new();

/// Makes ring the process's rustls provider, unless another is already installed.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without CMake"
)]
pub fn install_tls() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// This process's runtime. A forked child gets its own, as the parent's threads are gone.
pub(super) fn handle() -> Result<Handle> {
    let runtime = RUNTIME.get(|| {
        Builder::new_multi_thread()
            .worker_threads(NETWORK_THREADS)
            .thread_name("sortsplit-net")
            .enable_all()
            .build()
            .map_err(|error| Error::io("cannot start the network threads", error))
    })?;
    Ok(runtime.handle().clone())
}

/// Waits for `future`, and drops it if the job is interrupted.
pub(super) fn wait<T>(future: impl Future<Output = Result<T>>, job: &Job) -> Result<T> {
    let handle = handle()?;
    let mut future = pin!(future);
    loop {
        job.check()?;
        let step = async { tokio::time::timeout(INTERRUPT_POLL, &mut future).await };
        if let Ok(result) = handle.block_on(step) {
            return result;
        }
    }
}
