//! What all requests share: limits, counts, the log, and the threads that may block.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::metrics::Exposition;
use super::options::Limits;
use super::refusal::Refusal;
use crate::core::job::catch_panic;
use crate::{Error, Job, Result};

/// All bodies together may take the memory of this many of the largest.
const LARGEST_BODIES_AT_ONCE: usize = 4;
const MIN_BODY_ROOM_BYTES: usize = 64 << 20;
const LOG_PERIOD: Duration = Duration::from_secs(60);
const LOG_LINES_PER_PERIOD: usize = 60;

pub(super) struct Shared {
    pub limits: Limits,
    /// A permit for each byte that request bodies may still take.
    pub body_room: Arc<Semaphore>,
    /// A permit for each connection that may still be opened.
    pub connection_room: Arc<Semaphore>,
    pub connections_refused: AtomicU64,
    /// By route and status.
    responses: Mutex<BTreeMap<(String, u16), u64>>,
    /// When this period began, and its lines.
    logged: Mutex<(Instant, HashSet<String>)>,
}

impl Shared {
    pub fn new(limits: Limits) -> Self {
        let largest = limits.body_bytes + limits.decompressed_bytes;
        let body_room = (LARGEST_BODIES_AT_ONCE * largest).max(MIN_BODY_ROOM_BYTES);
        Self {
            body_room: Arc::new(Semaphore::new(body_room)),
            connection_room: Arc::new(Semaphore::new(limits.connections)),
            connections_refused: AtomicU64::new(0),
            responses: Mutex::default(),
            logged: Mutex::new((Instant::now(), HashSet::new())),
            limits,
        }
    }

    /// Writes a line to standard error. Clients can neither flood the log nor forge a line in it.
    pub fn log(&self, message: impl AsRef<str>) {
        let line = format!("{:.1000}", message.as_ref()).replace(char::is_control, " ");
        let mut logged = self.logged.lock();
        if logged.0.elapsed() > LOG_PERIOD {
            *logged = (Instant::now(), HashSet::new());
        }
        if logged.1.len() < LOG_LINES_PER_PERIOD && logged.1.insert(line.clone()) {
            drop(logged);
            let _ = writeln!(std::io::stderr(), "{:.0} {line}", jiff::Timestamp::now());
        }
    }

    /// Runs `work` on a thread that may block. Its job stops if the client leaves.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Job) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let waiting = Arc::new(());
        let (shared, client) = (Arc::clone(self), Arc::downgrade(&waiting));
        let task = tokio::task::spawn_blocking(move || shared.work_for(client, work));
        task.await.map_err(|_| Error::Interrupted)?
    }

    /// Runs `work` here, as a job that stops once `client` is dropped, and logs its warnings.
    pub fn work_for<T>(
        &self,
        client: Weak<()>,
        work: impl FnOnce(&Job) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let is_awaited = move |_| client.upgrade().map(drop).ok_or(Error::Interrupted);
        let job = Job::new(Some(Box::new(is_awaited)));
        let outcome = catch_panic(|| Ok(work(&job)));
        for warning in job.take_warnings() {
            self.log(format!("Warning: {warning}"));
        }
        outcome?
    }

    pub fn count_response(&self, route: &str, status: u16) {
        let key = (route.to_owned(), status);
        *self.responses.lock().entry(key).or_default() += 1;
    }

    pub fn metrics(&self, out: &mut Exposition) {
        let name = "sortsplit_http_requests_total";
        out.family(name, "counter", "Requests, by route and status.");
        for ((route, status), count) in &*self.responses.lock() {
            let labels = [("code", &*status.to_string()), ("handler", route)];
            out.sample(name, &labels, *count as f64);
        }
        let name = "sortsplit_http_connections";
        out.family(name, "gauge", "Open connections.");
        let open = self.limits.connections - self.connection_room.available_permits();
        out.sample(name, &[], open as f64);
        let name = "sortsplit_http_connections_refused_total";
        out.family(name, "counter", "Connections past the limit.");
        out.sample(name, &[], self.connections_refused.load(Relaxed) as f64);
    }
}
