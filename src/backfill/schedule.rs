//! Dealing sources into tasks, and starting again those that a failure spoiled.

use std::time::{Duration, Instant};

use super::driver::{Driver, PendingTask, StagedSources};
use super::task::{Load, Unit, Work};
use super::{Status, TaskOutcome};
use crate::Result;
use crate::index::Staged;

/// The longest that finished work waits for more to share its splits with.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);
/// Tasks differ in length, so each worker gets several.
const TASKS_PER_WORKER: u64 = 2;
/// Bounds a commit's record, and the work that one failure can spoil.
const MAX_TASK_FILES: usize = 2_000;

/// A guess at what a unit's splits weigh. Plain text shrinks far more than compressed files do.
fn expected_bytes(unit: &Unit) -> u64 {
    let file = match unit {
        Unit::File(load) if load.again.is_none() => &load.file,
        _ => return u64::MAX,
    };
    let name = file.path.to_ascii_lowercase();
    let is_packed = [".parquet", ".pq", ".gz", ".zst", ".zstd"]
        .iter()
        .any(|ending| name.ends_with(ending));
    file.size_bytes / if is_packed { 2 } else { 20 } + 1
}

/// Cuts `items` into runs of about `limit` by weight, and into enough to keep the workers busy.
pub(super) fn grouped<T>(
    items: Vec<T>,
    weight: impl Fn(&T) -> u64,
    limit: u64,
    workers: usize,
) -> Vec<Vec<T>> {
    let total = items
        .iter()
        .map(&weight)
        .filter(|weight| *weight != u64::MAX)
        .sum::<u64>();
    let limit = if workers > 1 {
        limit.min(total.div_ceil(workers as u64 * TASKS_PER_WORKER))
    } else {
        limit
    };
    let (mut groups, mut filled): (Vec<Vec<T>>, u64) = (Vec::new(), 0);
    for item in items {
        filled = filled.saturating_add(weight(&item));
        match groups.last_mut() {
            Some(group) if filled <= limit && group.len() < MAX_TASK_FILES => group.push(item),
            _ => {
                filled = weight(&item);
                groups.push(vec![item]);
            }
        }
    }
    groups
}

impl Driver<'_> {
    /// Loads `units` side by side, and then one at a time those that the index refused meanwhile.
    pub(super) fn load_all(&mut self, units: Vec<Unit>) -> Result<()> {
        self.is_parallel = self.executor.workers() > 1;
        self.load(units)?;
        self.is_parallel = false;
        let refused = std::mem::take(&mut self.refused);
        self.load(refused)?;
        // What is left belongs to blocks that failed.
        self.has_stale_claims |= !std::mem::take(&mut self.staged_slices).is_empty();
        Ok(())
    }

    pub(super) fn enqueue(&mut self, units: Vec<Unit>, alone: bool) {
        if !units.is_empty() {
            self.waiting.push_back(PendingTask { units, alone });
        }
    }

    /// Starts the waiting tasks that may start.
    fn start(&mut self) -> Result<()> {
        if self.has_stale_claims && self.running.is_empty() {
            (self.lease, self.has_stale_claims) = (None, false);
            self.restart_slices();
        }
        while !self.has_stale_claims
            && (self.is_parallel || self.running.is_empty())
            && let Some(task) = self.waiting.pop_front()
        {
            if self.lease.is_none() {
                self.lease = self.index.map(|index| index.lease(self.job)).transpose()?;
            }
            let id = self.submit(Work::Load(Box::new(Load {
                units: task.units.clone(),
                options: self.reading.clone(),
                columns: self.columns.clone(),
                lease: self.lease.as_ref().map(|lease| lease.id().to_owned()),
                memory_limit_bytes: self.options.memory_limit_bytes,
            })))?;
            self.running.insert(id, task);
        }
        Ok(())
    }

    fn load(&mut self, units: Vec<Unit>) -> Result<()> {
        let size = |units: &[Unit]| units.iter().map(Unit::size).sum::<u64>();
        let total = size(&units);
        let unit = if matches!(units.first(), Some(Unit::Slice(_))) {
            "slices"
        } else {
            "B"
        };
        let workers = if self.is_parallel {
            self.executor.workers()
        } else {
            1
        };
        for group in grouped(units, expected_bytes, self.commit_bytes, workers) {
            self.enqueue(group, false);
        }
        let (mut held, mut last_commit) = (StagedSources::default(), Instant::now());
        while !self.running.is_empty() || !self.waiting.is_empty() {
            self.start()?;
            if self.running.is_empty() {
                continue;
            }
            let tasks = self.running.values().chain(&self.waiting);
            let left: u64 = tasks.map(|task| size(&task.units)).sum();
            let (id, outcome) = self.wait("loading", unit, total.saturating_sub(left), total)?;
            let Some(task) = self.running.remove(&id) else {
                continue;
            };
            let finished = self.accept(&task, outcome);
            let finished = self.admit_slices(&task.units, finished);
            if task.alone {
                self.publish(finished)?;
            } else {
                held.staged.extend(finished.staged);
                held.sources.extend(finished.sources);
            }
            let is_full = held.staged.iter().map(Staged::size_bytes).sum::<u64>()
                >= self.commit_bytes
                || held.sources.len() >= MAX_TASK_FILES;
            let ends_lease =
                self.running.is_empty() && (self.has_stale_claims || self.waiting.is_empty());
            if is_full || ends_lease || last_commit.elapsed() >= COMMIT_INTERVAL {
                self.publish(std::mem::take(&mut held))?;
                last_commit = Instant::now();
            }
        }
        Ok(())
    }

    /// Reports a task's failures, and starts again what they spoiled.
    fn accept(
        &mut self,
        task: &PendingTask,
        outcome: Result<TaskOutcome, String>,
    ) -> StagedSources {
        let mut finished = StagedSources::default();
        match outcome {
            Err(cause) => {
                self.has_stale_claims = true;
                task.units
                    .iter()
                    .for_each(|unit| self.fail(unit.name(), &cause));
            }
            Ok(outcome) => {
                self.has_stale_claims |= outcome.has_stale_claims;
                for group in outcome.again {
                    let units = group
                        .into_iter()
                        .map(|position| task.units[position].clone());
                    self.enqueue(units.collect(), task.alone);
                }
                for (position, report) in outcome.reports {
                    match report.status {
                        Status::Loaded => finished
                            .sources
                            .push((task.units[position].clone(), report)),
                        _ if self.is_parallel && outcome.refused.contains(&position) => {
                            self.refused.push(task.units[position].clone())
                        }
                        _ => self.report.sources.push(report),
                    }
                }
                finished.staged.extend(
                    Some(outcome.staged)
                        .filter(|own| own.num_rows() + own.duplicates_dropped() > 0),
                );
            }
        }
        finished
    }
}
