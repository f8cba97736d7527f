//! Delivery to one destination in the background. It has a thread only while it has work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::backlog::Backlog;
use super::rounds::{Acknowledgements, Round};
use super::secondary::Recipient;
use crate::core::job::{PerProcess, catch_panic};
use crate::index::Index;
use crate::storage::{Retrier, Retry};
use crate::{Error, Job, Result};

/// The pause between rounds, in which small commits pile up to share the cost of one.
const ROUND_PAUSE: Duration = Duration::from_millis(200);
/// The pause after a round that failed doubles from the first of these to the second.
const FAILURE_PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const POLL: Duration = Duration::from_millis(20);

/// How many destinations have a thread at work whose last round did not fail.
static UNDER_WAY: PerProcess<AtomicUsize> = PerProcess::new();

pub(super) struct FanoutDestination {
    pub name: String,
    pub recipient: Recipient,
    primary: Index,
    retry: Retry,
    sending: PerProcess<Sending>,
}

/// The state of delivery in one process. A forked child starts with its own.
struct Sending {
    retrier: Retrier,
    /// Held for a whole round, so that one process never sends anything twice.
    round_lock: Mutex<()>,
    state: Mutex<Background>,
    changed: Condvar,
}

#[derive(Default)]
struct Background {
    has_thread: bool,
    has_work: bool,
    loads: usize,
    closed: bool,
    /// Rounds that failed in a row.
    failures: u32,
    /// A permanent failure ends background delivery until a round on demand succeeds.
    halted: bool,
    /// Why the destination is behind, until the caller has been told.
    failure_warning: Option<String>,
    warnings: Vec<String>,
}

/// Counts a thread in [`UNDER_WAY`] until it is dropped.
struct UnderWay(Arc<AtomicUsize>);

impl UnderWay {
    fn new() -> Result<Self> {
        let count = UNDER_WAY.get(|| Ok(AtomicUsize::new(0)))?;
        count.fetch_add(1, SeqCst);
        Ok(Self(count))
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Waits up to `patience` for this process's background deliveries, apart from those that are
/// failing. Returns whether they all finished.
pub fn wait_for_deliveries(patience: Duration, job: &Job) -> Result<bool> {
    let (count, started) = (UNDER_WAY.get(|| Ok(AtomicUsize::new(0)))?, Instant::now());
    while count.load(SeqCst) > 0 && started.elapsed() < patience {
        job.sleep(POLL)?;
    }
    Ok(count.load(SeqCst) == 0)
}

impl FanoutDestination {
    pub fn new(primary: Index, recipient: Recipient, retry: Retry) -> Self {
        Self {
            name: recipient.name(),
            recipient,
            primary,
            retry,
            sending: PerProcess::new(),
        }
    }

    pub fn backlog(&self) -> Backlog<'_> {
        Backlog::new(&self.primary, &self.name)
    }

    fn sending(&self) -> Result<Arc<Sending>> {
        self.sending.get(|| {
            Ok(Sending {
                retrier: Retrier::new(self.retry),
                round_lock: Mutex::default(),
                state: Mutex::default(),
                changed: Condvar::new(),
            })
        })
    }

    /// Runs a round now, after any that is under way.
    pub fn deliver(&self, acknowledgements: Option<&Acknowledgements>, job: &Job) -> Result<()> {
        let sending = self.sending()?;
        self.round(&sending, acknowledgements, job)?;
        let mut state = sending.state.lock();
        (state.failures, state.halted) = (0, false);
        state.failure_warning = None;
        state.warnings.drain(..).for_each(|text| job.warn(text));
        sending.changed.notify_all();
        Ok(())
    }

    fn round(
        &self,
        sending: &Sending,
        acknowledgements: Option<&Acknowledgements>,
        job: &Job,
    ) -> Result<()> {
        let _round = loop {
            match sending.round_lock.try_lock_for(POLL) {
                Some(round_lock) => break round_lock,
                None => job.check()?,
            }
        };
        let round = Round {
            backlog: self.backlog(),
            retrier: &sending.retrier,
            acknowledgements,
            job,
        };
        catch_panic(|| self.recipient.deliver(&round))
    }

    /// Asks for a round in the background, and passes on what earlier ones have to say.
    pub fn wake(self: &Arc<Self>, job: &Job) -> Result<()> {
        let sending = self.sending()?;
        let mut state = sending.state.lock();
        state.warnings.drain(..).for_each(|text| job.warn(text));
        if let Some(failure_warning) = state.failure_warning.take() {
            job.warn(failure_warning);
        }
        state.has_work = true;
        if !state.has_thread && self.may_run(&state) {
            let (destination, sending, counted) = (self.clone(), sending.clone(), UnderWay::new()?);
            let thread = thread::Builder::new().name("sortsplit-delivery".into());
            // Without a thread the work stays owed, and the next commit tries again.
            state.has_thread = thread
                .spawn(move || destination.work(&sending, counted))
                .is_ok();
        }
        Ok(())
    }

    pub fn set_loading(self: &Arc<Self>, loading: bool, job: &Job) -> Result<()> {
        let sending = self.sending()?;
        let mut state = sending.state.lock();
        state.loads = (state.loads).saturating_add_signed(if loading { 1 } else { -1 });
        drop(state);
        if loading { self.wake(job) } else { Ok(()) }
    }

    /// Lets the thread finish what it can deliver, but not wait for a destination that is down.
    pub fn close(&self) {
        if let Ok(sending) = self.sending() {
            sending.state.lock().closed = true;
            sending.changed.notify_all();
        }
    }

    fn may_run(&self, state: &Background) -> bool {
        let is_held = state.loads > 0 && matches!(self.recipient, Recipient::Write(_));
        let is_given_up = state.halted || (state.closed && state.failures > 0);
        (state.has_work || state.loads > 0) && !is_held && !is_given_up
    }

    fn work(&self, sending: &Sending, counted: UnderWay) {
        let mut counted = Some(counted);
        let mut state = sending.state.lock();
        while self.may_run(&state) {
            state.has_work = false;
            drop(state);
            let job = Job::default();
            let outcome = self.watched_round(sending, &job);
            state = sending.state.lock();
            let pause = match outcome {
                Ok(()) => {
                    (state.failures, state.failure_warning) = (0, None);
                    counted = counted.or_else(|| UnderWay::new().ok());
                    ROUND_PAUSE
                }
                Err(error) => {
                    counted = None;
                    self.note_failure(&mut state, &error)
                }
            };
            for warning in job.take_warnings() {
                if !state.warnings.contains(&warning) {
                    state.warnings.push(warning);
                }
            }
            sending.changed.wait_for(&mut state, pause);
        }
        state.has_thread = false;
    }

    /// A round that warns of the first rejection, as no caller sees its result.
    fn watched_round(&self, sending: &Sending, job: &Job) -> Result<()> {
        let was_clean = self.backlog().rejection_of(None, job)?.is_none();
        self.round(sending, None, job)?;
        if was_clean && let Some(error) = self.backlog().rejection_of(None, job)? {
            job.warn(format!(
                "{} rejected rows, which sync(resend=True) sends again: {error}",
                self.name
            ));
        }
        Ok(())
    }

    /// Warns once per outage, and gives the pause before the next round.
    fn note_failure(&self, state: &mut Background, error: &Error) -> Duration {
        state.halted = !error.is_transient();
        if state.failures == 0 || state.halted {
            state.failure_warning = Some(format!(
                "{} is falling behind, and sync() catches it up: {error}",
                self.name
            ));
        }
        let longest = FAILURE_PAUSE
            .1
            .min(FAILURE_PAUSE.0 * (1 << state.failures.min(10)));
        state.failures = state.failures.saturating_add(1);
        state.has_work = true;
        match state.halted || state.closed {
            true => Duration::ZERO,
            false => longest.mul_f64(rand::random_range(0.5..1.0)),
        }
    }
}
