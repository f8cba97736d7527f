//! Keeps `fork` out of SQLite transactions.
//!
//! SQLite records its locks in the process's memory. A child that is forked while another thread
//! is in a transaction inherits the record without the thread, and waits for that lock for good.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// A transaction that takes longer belongs to a hung disk, and a fork does not wait for it.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(200);

static FORKS: AtomicUsize = AtomicUsize::new(0);
static USERS: AtomicUsize = AtomicUsize::new(0);

/// While this lives, its thread may use SQLite and no fork begins.
pub(super) struct NoFork;

impl NoFork {
    pub fn enter() -> Self {
        loop {
            USERS.fetch_add(1, SeqCst);
            if FORKS.load(SeqCst) == 0 {
                return Self;
            }
            USERS.fetch_sub(1, SeqCst);
            thread::sleep(POLL);
        }
    }

    /// Does not wait for a fork that has been announced. A destructor needs this, since it may hold
    /// Python's lock, which that fork is waiting for.
    pub fn enter_at_once() -> Self {
        USERS.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        USERS.fetch_sub(1, SeqCst);
    }
}

/// Waits for the transactions under way, and holds back new ones until [`after_fork`].
pub fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let started = Instant::now();
    while USERS.load(SeqCst) > 0 && started.elapsed() < PATIENCE {
        thread::sleep(POLL);
    }
}

/// Lets transactions go on. A child has no other threads, whatever the counts say.
pub(super) fn after_fork(is_child: bool) {
    if is_child {
        FORKS.store(0, SeqCst);
        USERS.store(0, SeqCst);
    } else {
        // The hooks may have been registered between the two halves of another thread's fork.
        let _ = FORKS.try_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
    }
}
