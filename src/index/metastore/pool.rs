//! Idle connections of all metastores. They are kept in one place because a forked child has to
//! let go of every inherited connection before it opens its first.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::connection::Connection;

/// Enough for a lease and a transaction in each of a few threads.
const MAX_IDLE_PER_METASTORE: usize = 8;

struct Idle {
    process_id: u32,
    connections: Vec<(u64, Box<dyn Connection>)>,
}

static IDLE: Mutex<Idle> = Mutex::new(Idle {
    process_id: 0,
    connections: Vec::new(),
});

fn idle() -> MutexGuard<'static, Idle> {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    if idle.process_id != std::process::id() {
        idle.process_id = std::process::id();
        for (_, connection) in idle.connections.drain(..) {
            connection.disown();
        }
    }
    idle
}

/// One metastore's share of the idle connections.
pub struct Pool(u64);

impl Pool {
    pub fn new() -> Self {
        Self(rand::random())
    }

    pub fn take(&self) -> Option<Box<dyn Connection>> {
        let mut idle = idle();
        let position = idle
            .connections
            .iter()
            .rposition(|(pool, _)| *pool == self.0)?;
        Some(idle.connections.remove(position).1)
    }

    pub fn put(&self, connection: Box<dyn Connection>) {
        let mut idle = idle();
        let held = idle.connections.iter().filter(|(pool, _)| *pool == self.0);
        if held.count() < MAX_IDLE_PER_METASTORE {
            idle.connections.push((self.0, connection));
        }
    }

    pub fn clear(&self) {
        while self.take().is_some() {}
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.clear();
    }
}
