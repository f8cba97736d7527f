//! The requests that wait for a commit, and the choice of when to make it.
//!
//! A sender waits for each answer, so a fixed delay would bound its rate. With no delay, senders
//! fall into groups that take turns, and every commit is small. A commit therefore waits for as many
//! requests as were under way during the last one. A lone sender never waits, and the shards of one
//! sender come to share each commit. Where requests come from many senders at their own pace, that
//! number keeps rising until [`MAX_WAIT`] sets the pace of commits.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The longest that a commit waits for more requests, from the end of the one before it.
const MAX_WAIT: Duration = Duration::from_millis(100);
/// A commit waits for no more once it has this much, and takes no more.
const COMMIT_BYTES: usize = 32 << 20;
/// The most that may wait or be in a commit.
pub(super) const BUFFER_BYTES: usize = 128 << 20;

struct Waiting<T> {
    /// Each with its size.
    requests: VecDeque<(T, usize)>,
    bytes: usize,
    /// The number and the size of the requests that were taken last.
    taken: (usize, usize),
    /// How many requests the next commit waits for.
    expected: usize,
    is_hurried: bool,
    is_closed: bool,
}

impl<T> Waiting<T> {
    fn is_enough(&self) -> bool {
        self.is_hurried || self.requests.len() >= self.expected || self.bytes >= COMMIT_BYTES
    }
}

pub(super) struct CommitQueue<T> {
    waiting: Mutex<Waiting<T>>,
    changed: Condvar,
}

impl<T> CommitQueue<T> {
    pub fn new() -> Self {
        Self {
            waiting: Mutex::new(Waiting {
                requests: VecDeque::new(),
                bytes: 0,
                taken: (0, 0),
                expected: 1,
                is_hurried: false,
                is_closed: false,
            }),
            changed: Condvar::new(),
        }
    }

    /// False if there is no room. An empty buffer has room for any one request.
    pub fn offer(&self, request: T, bytes: usize) -> bool {
        let mut waiting = self.waiting.lock();
        let held = waiting.bytes + waiting.taken.1;
        if waiting.is_closed || (held > 0 && held + bytes > BUFFER_BYTES) {
            return false;
        }
        waiting.requests.push_back((request, bytes));
        waiting.bytes += bytes;
        if waiting.requests.len() == 1 || waiting.is_enough() {
            self.changed.notify_one();
        }
        true
    }

    /// The requests of the next commit. None once the queue is closed and empty.
    pub fn take(&self) -> Option<Vec<T>> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut waiting = self.waiting.lock();
        let is_idle = |w: &mut Waiting<T>| w.requests.is_empty() && !w.is_closed;
        self.changed.wait_while(&mut waiting, is_idle);
        (self.changed).wait_while_until(&mut waiting, |w| !w.is_enough(), deadline);
        let (mut taken, mut taken_bytes) = (Vec::new(), 0);
        while taken_bytes < COMMIT_BYTES
            && let Some((request, bytes)) = waiting.requests.pop_front()
        {
            taken.push(request);
            taken_bytes += bytes;
        }
        waiting.bytes -= taken_bytes;
        waiting.taken = (taken.len(), taken_bytes);
        (!taken.is_empty()).then_some(taken)
    }

    /// Frees the room of the requests that were taken. Call it before they are answered, or their
    /// senders' next requests would count as further senders.
    pub fn release(&self) {
        let mut waiting = self.waiting.lock();
        waiting.expected = std::mem::take(&mut waiting.taken).0 + waiting.requests.len();
    }

    /// From now on no commit waits for more requests.
    pub fn hurry(&self) {
        self.waiting.lock().is_hurried = true;
        self.changed.notify_one();
    }

    /// Takes no more requests. Those that wait are still handed out.
    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.hurry();
    }

    pub fn held_bytes(&self) -> usize {
        let waiting = self.waiting.lock();
        waiting.bytes + waiting.taken.1
    }
}
