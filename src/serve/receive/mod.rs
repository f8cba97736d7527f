//! Receiving remote write and OTLP.
//!
//! A request is decoded on a thread of its own (`routes`, `rows`), and waits in the `queue`. One
//! thread stores all that wait in one commit (`store`), and only then are they answered. Another
//! thread compacts and collects (`upkeep`).

mod counts;
mod inbox;
mod queue;
mod routes;
mod rows;
mod signal;
mod store;
mod upkeep;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;

use self::inbox::Inbox;
use super::metrics::Exposition;
use super::service::Service;
use super::shared::Shared;
use crate::fanout::Fanout;
use crate::index::Index;
use crate::{Error, Job, Result};

pub(super) struct Receiving {
    inbox: Arc<Inbox>,
    upkeep: Job,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Receiving {
    /// Files that compaction has replaced are deleted after `grace`.
    pub fn start(
        index: &Index,
        fanout: Option<Arc<Fanout>>,
        grace: Duration,
        shared: &Arc<Shared>,
        job: &Job,
    ) -> Result<Self> {
        let receiving = Self {
            inbox: Arc::new(Inbox::new(index, fanout, shared, job)?),
            upkeep: Job::new(None),
            threads: Mutex::default(),
        };
        let upkeep = receiving.upkeep.clone();
        receiving.spawn("sortsplit-commit", Inbox::commit_all)?;
        receiving.spawn("sortsplit-upkeep", move |inbox| {
            upkeep::keep_up(&inbox.store, grace, &inbox.shared, &upkeep);
        })?;
        Ok(receiving)
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&Inbox) + Send + 'static) -> Result<()> {
        let inbox = Arc::clone(&self.inbox);
        let thread = (thread::Builder::new().name(name.into())).spawn(move || work(&inbox));
        let thread = thread.map_err(|error| Error::io("cannot start a thread", error))?;
        self.threads.lock().push(thread);
        Ok(())
    }

    fn stop(&self) {
        self.inbox.queue.close();
        self.upkeep.stop();
    }
}

impl Service for Receiving {
    fn routes(self: Arc<Self>) -> Router {
        routes::router(Arc::clone(&self.inbox))
    }

    fn metrics(&self, out: &mut Exposition) {
        self.inbox.store.metrics(out);
        let name = "sortsplit_buffer_bytes";
        out.family(
            name,
            "gauge",
            "The size of the rows that wait for a commit.",
        );
        out.sample(name, &[], self.inbox.queue.held_bytes() as f64);
    }

    fn drain(&self) {
        self.inbox.queue.hurry();
        self.upkeep.stop();
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.stop();
        while !self.threads.lock().iter().all(JoinHandle::is_finished) {
            job.sleep(Duration::from_millis(5))?;
        }
        Ok(())
    }
}

impl Drop for Receiving {
    fn drop(&mut self) {
        self.stop();
    }
}
