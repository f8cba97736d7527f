//! Where tasks run.

use std::collections::VecDeque;

use super::{Task, TaskOutcome, run_task};
use crate::index::Index;
use crate::{Job, Result};

/// Runs each [`Task`] with [`run_task`], anywhere and in any order.
pub trait Executor {
    /// How many tasks can run at once.
    fn workers(&self) -> usize;

    /// Starts or queues a task.
    fn submit(&mut self, id: usize, task: Task) -> Result<()>;

    /// Waits for a task to end, and gives its outcome or the reason why it was lost. `progress` may
    /// be told how many bytes the running task has read.
    fn wait(
        &mut self,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<(usize, Result<TaskOutcome, String>)>;
}

/// Runs one task after another, each on all of this process's threads.
pub struct InProcess<'a> {
    index: Option<&'a Index>,
    queue: VecDeque<(usize, Task)>,
}

impl<'a> InProcess<'a> {
    /// A dry run needs no index.
    pub fn new(index: Option<&'a Index>) -> Self {
        Self {
            index,
            queue: VecDeque::new(),
        }
    }
}

impl Executor for InProcess<'_> {
    fn workers(&self) -> usize {
        1
    }

    fn submit(&mut self, id: usize, task: Task) -> Result<()> {
        self.queue.push_back((id, task));
        Ok(())
    }

    fn wait(
        &mut self,
        progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<(usize, Result<TaskOutcome, String>)> {
        let (id, task) = self
            .queue
            .pop_front()
            .expect("the driver waits only for tasks that it submitted");
        Ok((id, Ok(run_task(&task, self.index, progress, job)?)))
    }
}
