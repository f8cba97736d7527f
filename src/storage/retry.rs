//! The one retry layer: back-off with full jitter, `Retry-After`, and a budget per destination.
//!
//! The budget keeps retries from adding much to the load of a destination that is down. One that
//! only asks for a lower rate is not down: the back-off slows the caller to that rate, and a call
//! that then succeeds gets its retries back.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Error, Job, Result};

/// Retries that a destination may spend before any first attempt has earned one.
const STARTING_BUDGET: f64 = 10.0;
/// The most that a healthy destination saves up, which bounds the burst when it fails.
const MAX_BUDGET: f64 = 50.0;
/// A server that asks for a longer pause is not waited for: calls fail until the pause is over.
const MAX_WAITED_PAUSE: Duration = Duration::from_secs(120);
/// Keeps an absurd `Retry-After` from shutting a destination out for good.
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// When to try a failed call again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// Tries per call, the first included.
    pub attempts: u32,
    /// Retry `n`, from 0, waits a uniformly random time up to `base * 2^n`.
    pub base: Duration,
    /// The longest back-off.
    pub cap: Duration,
    /// Retries that each first attempt earns for its destination.
    pub budget_ratio: f64,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 6,
            base: Duration::from_millis(200),
            cap: Duration::from_secs(20),
            budget_ratio: 0.1,
        }
    }
}

/// A policy and the budget of one destination. Clones share the budget.
#[derive(Clone, Debug)]
pub struct Retrier {
    policy: Retry,
    state: Arc<Mutex<RetryState>>,
}

#[derive(Debug)]
struct RetryState {
    /// The retries that may still be made.
    budget: f64,
    retries: u64,
    paused_until: Option<Instant>,
    last_success: Option<Instant>,
}

/// The tries that one call has made.
#[derive(Default)]
struct Tries {
    failed: u32,
    /// Those of the failed ones in which the destination asked for a pause.
    throttled: u32,
}

thread_local! {
    static GOVERNOR: RefCell<Option<Retrier>> = const { RefCell::new(None) };
}

impl Default for Retrier {
    fn default() -> Self {
        Self::new(Retry::default())
    }
}

impl Retrier {
    /// A retrier with a fresh budget.
    pub fn new(policy: Retry) -> Self {
        let state = RetryState {
            budget: STARTING_BUDGET,
            retries: 0,
            paused_until: None,
            last_success: None,
        };
        Self {
            policy,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Calls `attempt` until it gives anything but [`Error::Transient`], or may not be retried.
    pub fn run<T>(&self, job: &Job, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let retrier = self.in_force();
        let mut delay = retrier.admit()?;
        let mut tries = Tries::default();
        loop {
            if !delay.is_zero() {
                job.sleep(delay)?;
            }
            match attempt() {
                Err(error) => delay = retrier.back_off(error, &mut tries)?,
                done => return done.inspect(|_| retrier.succeeded(&tries)),
            }
        }
    }

    /// [`run`](Self::run) for concurrent requests. `attempt` is told whether it is a repeat.
    pub(super) async fn run_async<T, F>(self, mut attempt: impl FnMut(bool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut delay = self.admit()?;
        let mut tries = Tries::default();
        loop {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            match attempt(tries.failed > 0).await {
                Err(error) => delay = self.back_off(error, &mut tries)?,
                done => return done.inspect(|_| self.succeeded(&tries)),
            }
        }
    }

    /// Runs `work` with this policy and budget in place of those of every call that it makes on
    /// this thread. A destination of many calls is so governed as one, and retries never nest.
    pub fn govern<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Retrier>);
        impl Drop for Restore {
            fn drop(&mut self) {
                GOVERNOR.set(self.0.take());
            }
        }
        let _restore = Restore(GOVERNOR.replace(Some(self.clone())));
        work()
    }

    /// The retries made since this was last called.
    pub fn take_retries(&self) -> u64 {
        std::mem::take(&mut self.state.lock().retries)
    }

    /// The retrier that governs this thread, or else this one.
    pub(super) fn in_force(&self) -> Self {
        GOVERNOR.with_borrow(|governor| governor.as_ref().unwrap_or(self).clone())
    }

    /// Counts a first attempt, and gives what is left of a pause that the server asked for.
    fn admit(&self) -> Result<Duration> {
        let mut state = self.state.lock();
        let pause = state.paused_until.map_or(Duration::ZERO, |until| {
            until.saturating_duration_since(Instant::now())
        });
        if pause > MAX_WAITED_PAUSE {
            return Err(Error::Transient {
                message: format!(
                    "the server asked for no requests for another {} s; try again then",
                    pause.as_secs()
                ),
                retry_after: Some(pause),
            });
        }
        state.budget = (state.budget + self.policy.budget_ratio).min(MAX_BUDGET);
        Ok(pause)
    }

    fn succeeded(&self, tries: &Tries) {
        let mut state = self.state.lock();
        state.budget = (state.budget + f64::from(tries.throttled)).min(MAX_BUDGET);
        state.last_success = Some(Instant::now());
    }

    /// The wait before the next try, or the error if there is to be none.
    fn back_off(&self, error: Error, tries: &mut Tries) -> Result<Duration> {
        let Error::Transient { retry_after, .. } = &error else {
            return Err(error);
        };
        let pause = retry_after.unwrap_or_default().min(MAX_PAUSE);
        let mut state = self.state.lock();
        state.paused_until = state.paused_until.max(Some(Instant::now() + pause));
        tries.failed += 1;
        tries.throttled += u32::from(retry_after.is_some());
        // Waiting for a turn at a destination that has lately worked is bounded by the budget alone.
        let is_healthy = (state.last_success).is_some_and(|at| at.elapsed() < MAX_WAITED_PAUSE);
        let counted = match is_healthy {
            true => (tries.failed - tries.throttled).max(1),
            false => tries.failed,
        };
        if counted >= self.policy.attempts || state.budget < 1.0 || pause > MAX_WAITED_PAUSE {
            return Err(error);
        }
        state.budget -= 1.0;
        state.retries += 1;
        let doubled = self
            .policy
            .base
            .saturating_mul(1 << (tries.failed - 1).min(30));
        Ok(pause + doubled.min(self.policy.cap).mul_f64(rand::random()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transient(retry_after: Option<Duration>) -> Error {
        Error::Transient {
            message: "busy".into(),
            retry_after,
        }
    }

    fn instant(attempts: u32) -> Retrier {
        Retrier::new(Retry {
            attempts,
            base: Duration::ZERO,
            ..Retry::default()
        })
    }

    fn requests(retrier: &Retrier, calls: u32, error: fn() -> Error) -> u32 {
        let mut requests = 0;
        for _ in 0..calls {
            let result: Result<()> = retrier.run(&Job::default(), || {
                requests += 1;
                Err(error())
            });
            assert!(result.is_err());
        }
        requests
    }

    #[test]
    fn an_outage_adds_only_the_budgeted_share_of_requests() {
        let sent = requests(&instant(6), 1000, || transient(None));
        assert!((1100..=1110).contains(&sent), "{sent}");
    }

    #[test]
    fn throttling_is_waited_out_only_while_the_destination_works() {
        let (retrier, throttled) = (instant(6), || transient(Some(Duration::ZERO)));
        for call in 0..1000 {
            let mut refusals = 0..call % 9;
            let attempt = || refusals.next().map_or(Ok(()), |_| Err(throttled()));
            retrier.run(&Job::default(), attempt).unwrap();
        }
        let sent = requests(&retrier, 1000, throttled);
        assert!((1100..=1150).contains(&sent), "{sent}");
    }

    #[test]
    fn a_permanent_failure_is_tried_once() {
        assert_eq!(requests(&instant(6), 1, || Error::Remote("no".into())), 1);
    }

    #[test]
    fn a_long_pause_stops_later_calls_too() {
        let error = || transient(Some(Duration::from_secs(600)));
        assert_eq!(requests(&instant(6), 5, error), 1);
    }

    #[test]
    fn the_governor_replaces_the_inner_policy() {
        let outer = instant(2);
        let sent = outer.govern(|| requests(&instant(6), 1, || transient(None)));
        assert_eq!((sent, outer.take_retries()), (2, 1));
    }

    #[test]
    fn back_off_is_spread_over_the_whole_doubled_range() {
        let waits: Vec<Duration> = (0..500)
            .map(|_| {
                let mut tries = Tries {
                    failed: 2,
                    throttled: 0,
                };
                Retrier::default()
                    .back_off(transient(None), &mut tries)
                    .unwrap()
            })
            .collect();
        let ms = Duration::from_millis;
        assert!(waits.iter().all(|wait| *wait <= ms(800)));
        assert!(waits.iter().any(|wait| *wait < ms(200)));
        assert!(waits.iter().any(|wait| *wait > ms(600)));
    }
}
