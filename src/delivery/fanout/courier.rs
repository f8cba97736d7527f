//! Delivery to one destination in the background. A courier has a thread only while it has work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::ledger::Ledger;
use super::rounds::{Receipts, Round};
use super::secondary::Target;
use crate::index::Index;
use crate::job::{PerProcess, catch_panic};
use crate::storage::{Retrier, Retry};
use crate::{Error, Job, Result};

/// The pause between rounds, in which small commits pile up to share the cost of one.
const LINGER: Duration = Duration::from_millis(200);
/// The pause after a round that failed doubles from the first of these to the second.
const REST: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const POLL: Duration = Duration::from_millis(20);

/// How many couriers have work and no failure behind them.
static UNDER_WAY: PerProcess<AtomicUsize> = PerProcess::new();

pub(super) struct Courier {
    pub name: String,
    pub target: Target,
    primary: Index,
    retry: Retry,
    desk: PerProcess<Desk>,
}

/// What a forked child must not inherit.
struct Desk {
    retrier: Retrier,
    /// Held for a whole round, so that one process never sends anything twice.
    turn: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    has_thread: bool,
    has_work: bool,
    loads: usize,
    dismissed: bool,
    /// Rounds that failed in a row.
    failures: u32,
    /// A permanent failure ends background delivery until a round on demand succeeds.
    halted: bool,
    /// Why the destination is behind, until the caller has been told.
    alarm: Option<String>,
    warnings: Vec<String>,
}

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

/// Gives the healthy couriers of this process `patience` to finish. False if some have not.
pub fn wait_for_couriers(patience: Duration, job: &Job) -> Result<bool> {
    let (count, started) = (UNDER_WAY.get(|| Ok(AtomicUsize::new(0)))?, Instant::now());
    while count.load(SeqCst) > 0 && started.elapsed() < patience {
        job.sleep(POLL)?;
    }
    Ok(count.load(SeqCst) == 0)
}

impl Courier {
    pub fn new(primary: Index, target: Target, retry: Retry) -> Self {
        let name = match &target {
            Target::Index(replica) => replica.to_string(),
            Target::Write(receiver) => receiver.to_string(),
        };
        Self {
            name,
            target,
            primary,
            retry,
            desk: PerProcess::new(),
        }
    }

    pub fn ledger(&self) -> Ledger<'_> {
        Ledger::new(&self.primary, &self.name)
    }

    fn desk(&self) -> Result<Arc<Desk>> {
        self.desk.get(|| {
            Ok(Desk {
                retrier: Retrier::new(self.retry),
                turn: Mutex::default(),
                state: Mutex::default(),
                changed: Condvar::new(),
            })
        })
    }

    /// Runs a round now, after any that is under way.
    pub fn deliver(&self, receipts: Option<&Receipts>, job: &Job) -> Result<()> {
        let desk = self.desk()?;
        self.round(&desk, receipts, job)?;
        let mut state = desk.state.lock();
        (state.failures, state.halted) = (0, false);
        state.alarm = None;
        state.warnings.drain(..).for_each(|text| job.warn(text));
        desk.changed.notify_all();
        Ok(())
    }

    fn round(&self, desk: &Desk, receipts: Option<&Receipts>, job: &Job) -> Result<()> {
        let _turn = loop {
            match desk.turn.try_lock_for(POLL) {
                Some(turn) => break turn,
                None => job.check()?,
            }
        };
        let round = Round {
            ledger: self.ledger(),
            retrier: &desk.retrier,
            receipts,
            job,
        };
        catch_panic(|| round.run(&self.target))
    }

    /// Asks for a round in the background, and passes on what earlier ones have to say.
    pub fn wake(self: &Arc<Self>, job: &Job) -> Result<()> {
        let desk = self.desk()?;
        let mut state = desk.state.lock();
        state.warnings.drain(..).for_each(|text| job.warn(text));
        if let Some(alarm) = state.alarm.take() {
            job.warn(alarm);
        }
        state.has_work = true;
        if !state.has_thread && self.may_run(&state) {
            let (courier, desk, counted) = (self.clone(), desk.clone(), UnderWay::new()?);
            let thread = thread::Builder::new().name("sortsplit-courier".into());
            // Without a thread the work stays owed, and the next commit tries again.
            state.has_thread = thread.spawn(move || courier.work(&desk, counted)).is_ok();
        }
        Ok(())
    }

    pub fn set_loading(self: &Arc<Self>, loading: bool, job: &Job) -> Result<()> {
        let desk = self.desk()?;
        let mut state = desk.state.lock();
        state.loads = (state.loads).saturating_add_signed(if loading { 1 } else { -1 });
        drop(state);
        if loading { self.wake(job) } else { Ok(()) }
    }

    /// Lets the thread finish what it can deliver, but not wait for a destination that is down.
    pub fn dismiss(&self) {
        if let Ok(desk) = self.desk() {
            desk.state.lock().dismissed = true;
            desk.changed.notify_all();
        }
    }

    fn may_run(&self, state: &State) -> bool {
        let is_held = state.loads > 0 && matches!(self.target, Target::Write(_));
        let is_given_up = state.halted || (state.dismissed && state.failures > 0);
        (state.has_work || state.loads > 0) && !is_held && !is_given_up
    }

    fn work(&self, desk: &Desk, counted: UnderWay) {
        let mut counted = Some(counted);
        let mut state = desk.state.lock();
        while self.may_run(&state) {
            state.has_work = false;
            drop(state);
            let job = Job::default();
            let outcome = self.watched_round(desk, &job);
            state = desk.state.lock();
            let pause = match outcome {
                Ok(()) => {
                    (state.failures, state.alarm) = (0, None);
                    counted = counted.or_else(|| UnderWay::new().ok());
                    LINGER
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
            desk.changed.wait_for(&mut state, pause);
        }
        state.has_thread = false;
    }

    /// A round that warns of the first rejection, as no caller sees its result.
    fn watched_round(&self, desk: &Desk, job: &Job) -> Result<()> {
        let was_clean = self.ledger().rejection_of(None, job)?.is_none();
        self.round(desk, None, job)?;
        if was_clean && let Some(error) = self.ledger().rejection_of(None, job)? {
            job.warn(format!(
                "{} rejected rows, which sync(resend=True) sends again: {error}",
                self.name
            ));
        }
        Ok(())
    }

    /// Warns once per outage, and gives the pause before the next round.
    fn note_failure(&self, state: &mut State, error: &Error) -> Duration {
        state.halted = !error.is_transient();
        if state.failures == 0 || state.halted {
            state.alarm = Some(format!(
                "{} is falling behind, and sync() catches it up: {error}",
                self.name
            ));
        }
        let longest = REST.1.min(REST.0 * (1 << state.failures.min(10)));
        state.failures = state.failures.saturating_add(1);
        state.has_work = true;
        match state.halted || state.dismissed {
            true => Duration::ZERO,
            false => longest.mul_f64(rand::random_range(0.5..1.0)),
        }
    }
}
