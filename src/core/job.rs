//! One call's link to its caller: threads, interruption, warnings and progress.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once, mpsc};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

/// How often the calling thread reports progress and looks for Ctrl-C.
const POLL: Duration = Duration::from_millis(50);
const MAX_THREADS: usize = 1024;
/// What a thread may come to hold beside the rows: a page before and after compression, a codec's
/// state, and the freed blocks that the allocator keeps for it.
const THREAD_BYTES: u64 = 96 << 20;

static THREADS: AtomicUsize = AtomicUsize::new(0);
/// The thread pools, by their number of threads.
static POOLS: PerProcess<Mutex<HashMap<usize, Arc<ThreadPool>>>> = PerProcess::new();

thread_local! {
    /// Set where a panic becomes an error, so that it is not also printed.
    static CAUGHT: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread's last panic was raised by a line of this crate.
    static PANIC_IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// A global that owns threads. A forked child has none of its parent's threads, so it makes its
/// own.
pub struct PerProcess<T>(Mutex<Option<(u32, Arc<T>)>>);

impl<T> PerProcess<T> {
    /// An empty slot.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// This process's value, made on first use.
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let process = std::process::id();
        let mut slot = self.0.lock();
        match slot.take() {
            Some((owner, value)) if owner == process => {
                *slot = Some((owner, Arc::clone(&value)));
                return Ok(value);
            }
            // Dropping the parent's value would wait for threads that do not exist here.
            inherited => std::mem::forget(inherited),
        }
        let value = Arc::new(make()?);
        *slot = Some((process, Arc::clone(&value)));
        Ok(value)
    }

    /// Lets go of this process's value; calls that hold it finish undisturbed.
    pub fn reset(&self) {
        let process = std::process::id();
        self.0.lock().take_if(|(owner, _)| *owner == process);
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Sets how many threads later calls use.
pub fn set_threads(count: i64) -> Result<()> {
    let count = usize::try_from(count)
        .ok()
        .filter(|count| (1..=MAX_THREADS).contains(count))
        .ok_or_else(|| {
            Error::Argument(format!(
                "cannot use {count} threads; give a number from 1 to {MAX_THREADS}"
            ))
        })?;
    THREADS.store(count, Relaxed);
    POOLS.reset();
    Ok(())
}

/// How many threads calls use: one per available core unless set.
pub fn threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        THREADS.store(
            thread::available_parallelism().map_or(1, usize::from),
            Relaxed,
        );
    }
    THREADS.load(Relaxed)
}

/// Runs `work`, and turns a panic in it into [`Error::Internal`].
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let sources = file!()
                .rfind("src")
                .map_or("", |at| &file!()[..at + "src".len()]);
            PANIC_IS_OURS.set(
                info.location()
                    .is_some_and(|at| at.file().starts_with(sources)),
            );
            if !CAUGHT.get() || std::env::var_os("RUST_BACKTRACE").is_some() {
                print(info);
            }
        }));
    });
    let outer = CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CAUGHT.set(outer);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a panic").to_owned()))
    })
}

/// Runs a decoder of another crate on this thread. Those panic on some damaged input, so their
/// panic becomes [`Error::Data`]. One in our code that the decoder calls is still a fault of ours.
pub fn catch_decoder_panic<T, E: Into<Error>>(decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_panic(|| Ok(decode())) {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(ours) if PANIC_IS_OURS.get() => Err(ours),
        // The panic's own text would tell a user nothing.
        Err(_) => Err(Error::Data("some of its bytes cannot be decoded".into())),
    }
}

fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    let pools = POOLS.get(|| Ok(Mutex::default()))?;
    let mut pools = pools.lock();
    if let Some(pool) = pools.get(&threads) {
        return Ok(Arc::clone(pool));
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|number| format!("sortsplit-{number}"))
        .start_handler(|_| CAUGHT.set(true))
        .build()
        .map_err(|error| {
            Error::Limit(format!(
                "cannot start threads ({error}); lower set_threads()"
            ))
        })?;
    Ok(Arc::clone(pools.entry(threads).or_insert(Arc::new(pool))))
}

/// Works through `items` in their order, with at most `workers` in hand, and stops at an error.
/// Call it inside [`Job::parallel`].
///
/// With a parallel iterator, a thread that waits within one item would start another, and so hold
/// the memory of any number of them.
pub fn in_turn<T>(
    items: impl Iterator<Item = T> + Send,
    workers: usize,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let queue = Mutex::new(Some(items));
    let next = || queue.lock().as_mut().and_then(Iterator::next);
    let workers = 0..workers.clamp(1, rayon::current_num_threads());
    workers.into_par_iter().with_max_len(1).try_for_each(|_| {
        let outcome = std::iter::from_fn(next).try_for_each(&work);
        outcome.inspect_err(|_| *queue.lock() = None)
    })
}

/// Maps `items` in parallel, starting them in their order, with few in hand at once.
pub fn map_in_turn<T: Send, U: Send>(
    items: Vec<T>,
    job: &Job,
    map: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let (count, mut results) = (items.len(), Vec::new());
    results.resize_with(count, || None);
    let work = |(item, result): (T, &mut Option<U>)| map(item).map(|done| *result = Some(done));
    job.parallel(|| in_turn(items.into_iter().zip(&mut results), count, work))?;
    Ok(results.into_iter().flatten().collect())
}

/// How far a stage of a job has come.
#[derive(Clone, Debug)]
pub struct Progress {
    /// What is being done, such as "compacting".
    pub stage: &'static str,
    /// What is being counted, such as "rows"; "B" for bytes.
    pub unit: &'static str,
    /// How many are done.
    pub done: u64,
    /// How many there are, where that is known.
    pub total: Option<u64>,
}

/// Called now and then on the thread that started the job. An error stops the job.
pub type Host = Box<dyn Fn(Option<Progress>) -> Result<()> + Send + Sync>;

struct JobState {
    host: Option<Host>,
    caller: ThreadId,
    polled: Mutex<Instant>,
    stopped: AtomicBool,
    cause: Mutex<Option<Error>>,
    warnings: Mutex<Vec<String>>,
    progress: Mutex<Option<Progress>>,
}

/// A running call. Clones share their state.
#[derive(Clone)]
pub struct Job {
    shared: Arc<JobState>,
    max_threads: usize,
}

impl Default for Job {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Job {
    /// A job started by this thread.
    pub fn new(host: Option<Host>) -> Self {
        let shared = Arc::new(JobState {
            host,
            caller: thread::current().id(),
            polled: Mutex::new(Instant::now()),
            stopped: AtomicBool::new(false),
            cause: Mutex::new(None),
            warnings: Mutex::default(),
            progress: Mutex::default(),
        });
        Self {
            shared,
            max_threads: MAX_THREADS,
        }
    }

    /// The same job, on no more threads than `memory_limit_bytes` has room for.
    #[must_use]
    pub fn within(&self, memory_limit_bytes: u64) -> Self {
        let room = (memory_limit_bytes / THREAD_BYTES).clamp(2, MAX_THREADS as u64);
        Self {
            shared: Arc::clone(&self.shared),
            max_threads: self.max_threads.min(room as usize),
        }
    }

    /// Fails with [`Error::Interrupted`] once the job should stop. Cheap enough to call per block
    /// of rows.
    pub fn check(&self) -> Result<()> {
        let shared = &*self.shared;
        if shared.stopped.load(Relaxed) {
            return Err(Error::Interrupted);
        }
        if let Some(host) = &shared.host
            && thread::current().id() == shared.caller
            && shared.polled.lock().elapsed() >= POLL
        {
            *shared.polled.lock() = Instant::now();
            let progress = shared.progress.lock().take();
            if let Err(cause) = host(progress) {
                *shared.cause.lock() = Some(cause);
                self.stop();
                return Err(Error::Interrupted);
            }
        }
        Ok(())
    }

    /// Makes every later [`Job::check`] fail.
    pub fn stop(&self) {
        self.shared.stopped.store(true, Relaxed);
    }

    /// The host's error, if that is what stopped the job.
    pub fn take_cause(&self) -> Option<Error> {
        self.shared.cause.lock().take()
    }

    /// Runs `work` in the thread pool, where it may use rayon, while this thread stays responsive.
    pub fn parallel<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.parallel_beside(work, || ())
    }

    /// As [`Job::parallel`], and this thread does `meanwhile`.
    pub fn parallel_beside<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
        meanwhile: impl FnOnce(),
    ) -> Result<T> {
        self.check()?;
        if rayon::current_thread_index().is_some() {
            meanwhile();
            return work();
        }
        let pool = pool(threads().min(self.max_threads))?;
        let (sender, receiver) = mpsc::channel();
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(catch_panic(work))));
            meanwhile();
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(outcome) => return outcome,
                    // The work sees the stop at its own next check.
                    Err(_) => drop(self.check()),
                }
            }
        })
    }

    /// Waits, but not past an interruption.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            self.check()?;
            thread::sleep(left.min(POLL));
        }
        self.check()
    }

    /// Tells the caller something when the call returns, once.
    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        let mut warnings = self.shared.warnings.lock();
        if !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    /// The warnings so far.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.warnings.lock())
    }

    /// Records how far the job has come, for a progress bar.
    pub fn progress(&self, stage: &'static str, unit: &'static str, done: u64, total: Option<u64>) {
        *self.shared.progress.lock() = Some(Progress {
            stage,
            unit,
            done,
            total,
        });
    }
}
