//! Idle connections of all metastores. They are kept in one place because a forked child has to
//! let go of every inherited connection before it opens its first.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::connection::Connection;
use super::forks::NoFork;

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

impl Idle {
    fn disown_inherited(&mut self) {
        if self.process_id != std::process::id() {
            self.process_id = std::process::id();
            for (_, connection) in self.connections.drain(..) {
                connection.disown();
            }
        }
    }
}

fn idle() -> MutexGuard<'static, Idle> {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    idle.disown_inherited();
    idle
}

/// Lets transactions go on after a fork. A child also lets go of its connections. Its copies of the descriptors would otherwise keep the
/// parent's file locks in force after the parent's death.
pub fn after_fork(is_child: bool) {
    super::forks::after_fork(is_child);
    if is_child && let Ok(mut idle) = IDLE.try_lock() {
        idle.disown_inherited();
    }
}

/// One metastore's share of the idle connections.
pub struct Pool(u64);

impl Pool {
    pub fn new() -> Self {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        Self(POOLS.fetch_add(1, Relaxed))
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
        if connection.may_stay_open() && held.count() < MAX_IDLE_PER_METASTORE {
            idle.connections.push((self.0, connection));
        }
    }

    /// Closes the connections, and keeps forks away meanwhile.
    pub fn clear(&self) {
        let _no_fork = NoFork::enter_at_once();
        while self.take().is_some() {}
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.clear();
    }
}
