//! One run of a backfill. Its steps are in `discover`, `blocks`, `slices`, `schedule` and `publish`.

use std::collections::{HashMap, HashSet, VecDeque};

use super::task::{Unit, Work};
use super::turn::Turns;
use super::{BackfillOptions, BackfillReport, SourceReport, Status, Task, TaskOutcome};
use crate::core::executor::Executor;
use crate::index::{Index, Lease, Staged};
use crate::prometheus::read::RemoteRead;
use crate::source::ReadingOptions;
use crate::storage::Location;
use crate::{Job, Result};

/// A task, and a commit, should fill this many splits, so that few come out short.
const SPLITS_PER_COMMIT: u64 = 4;
/// What a split of a dry run is taken to weigh.
const DRY_SPLIT_BYTES: u64 = 256 << 20;

/// How often a run looks at its sources, if other runs keep getting ahead of it.
pub(super) const MAX_PASSES: usize = 20;

/// A task that waits or is under way. One that runs `alone` is published by itself, to find
/// whose rows the index refuses.
pub(super) struct PendingTask {
    pub units: Vec<Unit>,
    pub alone: bool,
}

/// Staged splits, and the sources whose rows they hold.
#[derive(Default)]
pub(super) struct StagedSources {
    pub staged: Vec<Staged>,
    pub sources: Vec<(Unit, SourceReport)>,
}

pub(super) struct Driver<'a> {
    pub options: &'a BackfillOptions,
    pub reading: ReadingOptions,
    pub columns: Vec<String>,
    pub commit_bytes: u64,
    /// The index to write to. A dry run has none.
    pub index: Option<&'a Index>,
    pub lease: Option<Lease>,
    /// Whether the lease claims column types for rows that failed. Claims end only with their
    /// lease, so no task starts until the rest is published and a new lease is taken.
    pub has_stale_claims: bool,
    /// Whether tasks run side by side, and so see the claims of rows that may yet fail.
    pub is_parallel: bool,
    /// Sources that the index refused while tasks ran side by side. They get a turn of their own.
    pub refused: Vec<Unit>,
    pub waiting: VecDeque<PendingTask>,
    /// The staged slices that wait for the rest of their block, by its key.
    pub staged_slices: HashMap<String, StagedSources>,
    pub turns: Turns,
    /// The sources of this pass that another run may have stored first.
    pub overtaken: HashSet<String>,
    pub executor: &'a mut dyn Executor<Task>,
    pub running: HashMap<usize, PendingTask>,
    pub submitted: usize,
    pub report: BackfillReport,
    pub job: &'a Job,
}

/// Loads the sources that `index` does not have yet. A dry run needs no index.
pub fn backfill(
    options: &BackfillOptions,
    index: Option<&Index>,
    executor: &mut dyn Executor<Task>,
    job: &Job,
) -> Result<BackfillReport> {
    let job = &job.within(options.memory_limit_bytes);
    RemoteRead::refuse_lookalikes(&options.remotes)?;
    if options.paths.is_empty() {
        options.reading.refuse_file_options()?;
    }
    let mut driver = Driver {
        options,
        reading: options.reading.clone(),
        columns: Vec::new(),
        commit_bytes: DRY_SPLIT_BYTES,
        index: index.filter(|_| !options.dry_run),
        lease: None,
        has_stale_claims: false,
        is_parallel: false,
        refused: Vec::new(),
        waiting: VecDeque::new(),
        staged_slices: HashMap::new(),
        turns: Turns::default(),
        overtaken: HashSet::new(),
        executor,
        running: HashMap::new(),
        submitted: 0,
        report: BackfillReport::default(),
        job,
    };
    // Workers have other working folders.
    let rejects = options
        .reading
        .rejects
        .as_deref()
        .map(|folder| Location::parse(folder, &options.reading.storage));
    driver.reading.rejects = rejects.transpose()?.map(|folder| folder.to_string());
    index.map_or(Ok(()), |index| driver.adapt_to(index))?;
    if !options.paths.is_empty() {
        driver.load_files(index)?;
    }
    for remote in &options.remotes {
        driver.load_slices(remote, index)?;
    }
    // The old rows may have been the last with nanoseconds, which keep engines from the Delta view.
    if let Some(index) = driver.index.filter(|_| driver.report.rows_replaced > 0)
        && let Err(error) = index.note_whole_micros(job)
    {
        job.check()?;
        job.warn(format!(
            "the rows are stored, but the index needs repair(): {error}"
        ));
    }
    driver
        .report
        .sources
        .sort_by(|a, b| a.source.cmp(&b.source));
    Ok(driver.report)
}

impl Driver<'_> {
    /// Has files take the index's columns, and commits the size of its splits.
    fn adapt_to(&mut self, index: &Index) -> Result<()> {
        self.columns = index.adapt(&mut self.reading, self.job)?;
        let state = index.state(self.job)?;
        self.commit_bytes = state
            .settings
            .target_split_bytes
            .saturating_mul(SPLITS_PER_COMMIT);
        Ok(())
    }

    pub(super) fn submit(&mut self, work: Work) -> Result<usize> {
        self.submitted += 1;
        self.executor.submit(self.submitted, Task(work))?;
        Ok(self.submitted)
    }

    pub(super) fn wait(
        &mut self,
        stage: &'static str,
        unit: &'static str,
        done: u64,
        total: u64,
    ) -> Result<(usize, Result<TaskOutcome, String>)> {
        let job = self.job;
        let progress = |more: u64| job.progress(stage, unit, total.min(done + more), Some(total));
        progress(0);
        let (id, outcome) = self.executor.wait(&progress, job)?;
        outcome
            .iter()
            .flat_map(|outcome| &outcome.warnings)
            .for_each(|warning| job.warn(warning));
        Ok((id, outcome))
    }

    pub(super) fn fail(&mut self, source: String, cause: &str) {
        self.report
            .sources
            .push(SourceReport::new(source, Status::Failed, None).failed(cause));
    }
}
