//! Where tasks run: in this process, or on the caller's processes or cluster.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Job, Result};

/// How many tasks to make for each worker, so that one slow task does not leave the rest idle.
const TASKS_PER_WORKER: usize = 4;

/// A piece of a job that can travel to a worker, and be run any number of times.
pub trait Task: Serialize + DeserializeOwned {
    /// What comes back.
    type Outcome: Serialize + DeserializeOwned;
}

/// Is told how many bytes a running task has read.
pub type BytesRead<'a> = &'a (dyn Fn(u64) + Sync);

/// Runs tasks anywhere and in any order.
pub trait Executor<T: Task> {
    /// How many tasks can run at once.
    fn workers(&self) -> usize;

    /// Starts or queues a task.
    fn submit(&mut self, id: usize, task: T) -> Result<()>;

    /// Waits for a task to end, and gives its outcome or the reason why it was lost.
    fn wait(
        &mut self,
        progress: BytesRead<'_>,
        job: &Job,
    ) -> Result<(usize, Result<T::Outcome, String>)>;
}

/// Runs one task after another, each on all of this process's threads.
pub struct InProcess<T, F> {
    run: F,
    queue: VecDeque<(usize, T)>,
}

impl<T: Task, F: Fn(&T, BytesRead<'_>, &Job) -> Result<T::Outcome>> InProcess<T, F> {
    /// `run` carries a task out.
    pub fn new(run: F) -> Self {
        let queue = VecDeque::new();
        Self { run, queue }
    }
}

impl<T: Task, F: Fn(&T, BytesRead<'_>, &Job) -> Result<T::Outcome>> Executor<T>
    for InProcess<T, F>
{
    fn workers(&self) -> usize {
        1
    }

    fn submit(&mut self, id: usize, task: T) -> Result<()> {
        self.queue.push_back((id, task));
        Ok(())
    }

    fn wait(
        &mut self,
        progress: BytesRead<'_>,
        job: &Job,
    ) -> Result<(usize, Result<T::Outcome, String>)> {
        let (id, task) = (self.queue.pop_front()).expect("a job waits only for its own tasks");
        Ok((id, Ok((self.run)(&task, progress, job)?)))
    }
}

/// Deals independent `items` to tasks, runs them all, and gives their outcomes in order. If a task
/// is lost, the others still run, and the call then fails.
pub fn run_all<I, T: Task>(
    executor: &mut dyn Executor<T>,
    items: &[I],
    task: impl Fn(&[I]) -> T,
    stage: &'static str,
    job: &Job,
) -> Result<Vec<T::Outcome>> {
    let wanted = match executor.workers() {
        1 => 1,
        workers => workers * TASKS_PER_WORKER,
    };
    let shares = items.chunks(items.len().div_ceil(wanted).max(1));
    let (count, mut ended) = (shares.len(), Vec::new());
    (shares.enumerate()).try_for_each(|(id, share)| executor.submit(id, task(share)))?;
    while ended.len() < count {
        if count > 1 {
            job.progress(stage, "tasks", ended.len() as u64, Some(count as u64));
        }
        ended.push(executor.wait(&|_| (), job)?);
    }
    ended.sort_by_key(|(id, _)| *id);
    let lost = |cause| Error::Transient {
        message: format!("{stage} did not finish: {cause}"),
        retry_after: None,
    };
    (ended.into_iter().map(|(_, outcome)| outcome.map_err(lost))).collect()
}
