//! Planning a backfill, and publishing what its workers stage.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::ledger::Ledger;
use super::task::{Load, Unit, Work};
use super::worker::blames_rows;
use super::{Changed, Executor, Outcome, Report, SourceReport, Status, Task, runs};
use crate::index::{Checkpoint, Index, Lease, Staged};
use crate::schema::{LOGS, METRICS, TRACES, names};
use crate::source::remote::RemoteRead;
use crate::source::{self, FileReader, ReadOptions, Reading, SourceFile};
use crate::storage::Location;
use crate::time::Size;
use crate::{Error, Job, Result};

/// A task, and a commit, should fill this many splits, so that few come out short.
const SPLITS_PER_COMMIT: u64 = 4;
/// The longest that finished work waits for more to share its splits with.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);
/// Tasks differ in length, so each worker gets several.
const TASKS_PER_WORKER: u64 = 2;
/// Bounds a commit's record, and the work that one failure can spoil.
const MAX_TASK_FILES: usize = 2_000;
const DIGEST_TASK_BYTES: u64 = 4 << 30;
/// What a split of a dry run is taken to weigh.
const DRY_SPLIT_BYTES: u64 = 256 << 20;

/// What to load, and how.
#[derive(Deserialize)]
pub struct BackfillOptions {
    /// Files, folders, globs and URLs.
    #[serde(skip)]
    pub paths: Vec<String>,
    /// Prometheus servers.
    #[serde(skip)]
    pub remotes: Vec<RemoteRead>,
    /// How files are read.
    #[serde(skip)]
    pub reading: ReadOptions,
    /// The memory that each running task may take.
    #[serde(rename = "memory_limit", deserialize_with = "Size::field")]
    pub memory_limit_bytes: u64,
    /// What to do with files that changed after they were loaded.
    pub changed: Changed,
    /// Read and count, but write nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl BackfillOptions {
    /// The preset that fits the first rows that can be read. A missing source is an error.
    pub fn preset(&self, job: &Job) -> Result<&'static str> {
        let mut reading = Reading::new(&self.reading, &[])?;
        (reading.buffer_bytes, reading.saves_rejects) = (0, false);
        let files = source::list(&self.paths, &self.reading.storage, None, job)?;
        let first_rows = |file| FileReader::open(file, &reading, job).ok()?.next()?.ok();
        let first = files.iter().find_map(first_rows);
        let has = |name: &&str| (first.iter()).any(|rows| rows.column_by_name(name).is_some());
        let signs: [(&[&str], _); 3] = [
            (&["value", "metric_name"], METRICS),
            (&["operation_name"], TRACES),
            (&["level", "message", "service_name"], LOGS),
        ];
        let fitting = signs.iter().find(|(columns, _)| columns.iter().any(has));
        Ok(fitting.map_or(METRICS, |(_, preset)| preset))
    }
}

/// A guess at what a unit's splits weigh. Plain text shrinks far more than compressed files do.
fn expected_bytes(unit: &Unit) -> u64 {
    let Unit::File { file, .. } = unit else {
        return u64::MAX;
    };
    let name = file.path.to_ascii_lowercase();
    let is_packed = [".parquet", ".pq", ".gz", ".zst", ".zstd"]
        .iter()
        .any(|ending| name.ends_with(ending));
    file.size_bytes / if is_packed { 2 } else { 20 } + 1
}

/// Cuts `items` into runs of about `limit` by weight, and into enough to keep the workers busy.
fn grouped<T>(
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

/// Staged splits, and the sources whose rows they hold.
#[derive(Default)]
struct Finished {
    staged: Vec<Staged>,
    sources: Vec<(Unit, SourceReport)>,
}

/// A task that waits or is under way. One that runs `alone` is published by itself, to find
/// whose rows the index refuses.
struct Running {
    units: Vec<Unit>,
    alone: bool,
}

struct Driver<'a> {
    options: &'a BackfillOptions,
    reading: ReadOptions,
    columns: Vec<String>,
    commit_bytes: u64,
    /// None in a dry run.
    index: Option<&'a Index>,
    lease: Option<Lease>,
    /// Whether the lease claims column types for rows that failed. Claims end only with their
    /// lease, so no task starts until the rest is published and a new lease is taken.
    has_stale_claims: bool,
    /// Whether tasks run side by side, and so see the claims of rows that may yet fail.
    is_parallel: bool,
    /// Sources that the index refused while tasks ran side by side. They get a turn of their own.
    refused: Vec<Unit>,
    waiting: VecDeque<Running>,
    ledger: Ledger<'a>,
    executor: &'a mut dyn Executor,
    running: HashMap<usize, Running>,
    submitted: usize,
    report: Report,
    job: &'a Job,
}

/// Loads the sources that `index` does not have yet. A dry run needs no index.
pub fn backfill(
    options: &BackfillOptions,
    index: Option<&Index>,
    executor: &mut dyn Executor,
    job: &Job,
) -> Result<Report> {
    RemoteRead::refuse_lookalikes(&options.remotes)?;
    if options.paths.is_empty() {
        options.reading.refuse_file_options()?;
    }
    let checkpoints = index.map(|index| index.checkpoints(job)).transpose()?;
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
        ledger: Ledger::new(checkpoints.unwrap_or_default(), &options.reading.storage)?,
        executor,
        running: HashMap::new(),
        submitted: 0,
        report: Report::default(),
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
    let files = source::list(
        &options.paths,
        &options.reading.storage,
        index.map(Index::location),
        job,
    )?;
    let units = driver.new_files(files)?;
    driver.load_all(units)?;
    for remote in &options.remotes {
        let units = driver.new_slices(remote.clone(), index)?;
        driver.load_all(units)?;
    }
    driver
        .report
        .sources
        .sort_by(|a, b| a.source.cmp(&b.source));
    Ok(driver.report)
}

impl Driver<'_> {
    /// Has files take the index's spelling of columns, and its name for the time.
    fn adapt_to(&mut self, index: &Index) -> Result<()> {
        let state = index.state(self.job)?;
        let sorted: Vec<_> = state
            .settings
            .schema
            .columns()
            .iter()
            .map(|column| column.name.clone())
            .collect();
        let is_time = |name: &&String| {
            Some(*name) == self.reading.time_column.as_ref() || source::is_time_name(name)
        };
        let pinned = state.columns.time.as_ref().map(|time| time.name.clone());
        let time = pinned
            .or(state.settings.time_column)
            .or(sorted.iter().find(is_time).cloned());
        self.reading.time_name = Some(time.unwrap_or(names::TIMESTAMP.to_owned()));
        self.columns = state
            .columns
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        self.reading.spellings = sorted;
        self.commit_bytes = state
            .settings
            .target_split_bytes
            .saturating_mul(SPLITS_PER_COMMIT);
        Ok(())
    }

    fn submit(&mut self, work: Work) -> Result<usize> {
        self.submitted += 1;
        self.executor.submit(self.submitted, Task(work))?;
        Ok(self.submitted)
    }

    fn wait(
        &mut self,
        stage: &'static str,
        unit: &'static str,
        done: u64,
        total: u64,
    ) -> Result<(usize, Result<Outcome, String>)> {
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

    fn fail(&mut self, source: String, cause: &str) {
        self.report
            .sources
            .push(SourceReport::new(source, Status::Failed, None).failed(cause));
    }

    /// The files to load. The others are reported.
    fn new_files(&mut self, files: Vec<SourceFile>) -> Result<Vec<Unit>> {
        let mut digests = files
            .iter()
            .map(|file| Ok(self.ledger.known_digest(file)?.map(Ok)))
            .collect::<Result<Vec<_>>>()?;
        let unknown: Vec<_> = (0..files.len())
            .filter(|&position| digests[position].is_none())
            .collect();
        let bytes = |group: &[usize]| {
            group
                .iter()
                .map(|&position| files[position].size_bytes)
                .sum::<u64>()
        };
        let (mut done, total) = (0, bytes(&unknown));
        let mut groups = HashMap::new();
        for group in grouped(
            unknown,
            |&position| files[position].size_bytes,
            DIGEST_TASK_BYTES,
            self.executor.workers(),
        ) {
            let members = group
                .iter()
                .map(|&position| files[position].clone())
                .collect();
            groups.insert(
                self.submit(Work::Digest(members, self.reading.storage.clone()))?,
                group,
            );
        }
        while !groups.is_empty() {
            let (id, outcome) = self.wait("identifying", "B", done, total)?;
            let group = groups.remove(&id).unwrap_or_default();
            done += bytes(&group);
            let found = outcome.map_or_else(
                |cause| vec![Err(cause); group.len()],
                |outcome| outcome.digests,
            );
            group
                .into_iter()
                .zip(found)
                .for_each(|(position, digest)| digests[position] = Some(digest));
        }
        let mut units = Vec::new();
        for (file, digest) in files.into_iter().zip(digests) {
            match digest.expect("a digest task answers for each of its files") {
                Err(cause) => self.fail(file.path, &cause),
                Ok(digest) => {
                    match self
                        .ledger
                        .judge(&file, &digest, self.options.changed, self.job)?
                    {
                        Some(report) => self.report.sources.push(report),
                        None => units.push(Unit::File { file, digest }),
                    }
                }
            }
        }
        if let Some(index) = self.index.filter(|_| !self.ledger.notes.is_empty()) {
            index.publish(&[], &self.ledger.notes, self.job)?;
        }
        Ok(units)
    }

    /// The slices to load from a server. The checkpoints are read anew, since an earlier source of
    /// this run may have stored some of the same series.
    fn new_slices(&self, mut remote: RemoteRead, index: Option<&Index>) -> Result<Vec<Unit>> {
        let checkpoints = index.map(|index| index.checkpoints(self.job)).transpose()?;
        let record = |key, value| {
            let replace = true;
            let notes = [Checkpoint {
                key,
                value,
                replace,
            }];
            (self.index).map_or(Ok(()), |index| {
                index.publish(&[], &notes, self.job).map(drop)
            })
        };
        let slices = remote.resume(&checkpoints.unwrap_or_default(), record, self.job)?;
        let unit = |slice| Unit::Slice {
            remote: Box::new(remote.clone()),
            slice,
        };
        Ok(slices.into_iter().map(unit).collect())
    }

    /// Loads `units` side by side, and then one at a time those that the index refused meanwhile.
    fn load_all(&mut self, units: Vec<Unit>) -> Result<()> {
        self.is_parallel = self.executor.workers() > 1;
        self.load(units)?;
        self.is_parallel = false;
        let refused = std::mem::take(&mut self.refused);
        self.load(refused)
    }

    fn enqueue(&mut self, units: Vec<Unit>, alone: bool) {
        if !units.is_empty() {
            self.waiting.push_back(Running { units, alone });
        }
    }

    /// Starts the waiting tasks that may start.
    fn start(&mut self) -> Result<()> {
        if self.has_stale_claims && self.running.is_empty() {
            (self.lease, self.has_stale_claims) = (None, false);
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
        let unit = if matches!(units.first(), Some(Unit::Slice { .. })) {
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
        let (mut held, mut last_commit) = (Finished::default(), Instant::now());
        while !self.running.is_empty() || !self.waiting.is_empty() {
            self.start()?;
            let tasks = self.running.values().chain(&self.waiting);
            let left: u64 = tasks.map(|task| size(&task.units)).sum();
            let (id, outcome) = self.wait("loading", unit, total - left, total)?;
            let Some(task) = self.running.remove(&id) else {
                continue;
            };
            let finished = self.accept(&task, outcome);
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
    fn accept(&mut self, task: &Running, outcome: Result<Outcome, String>) -> Finished {
        let mut finished = Finished::default();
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
                finished
                    .staged
                    .extend(Some(outcome.staged).filter(|staged| staged.num_splits() > 0));
            }
        }
        finished
    }

    fn publish(
        &mut self,
        Finished {
            staged,
            mut sources,
        }: Finished,
    ) -> Result<()> {
        if let Some(index) = self.index.filter(|_| !sources.is_empty()) {
            let committed = self.commit(index, staged, &sources);
            self.has_stale_claims |= committed.is_err();
            match committed {
                Ok(()) => {}
                // Another run has stored one of them, or their columns contradict each other.
                Err(error) if !blames_rows(&error) && !matches!(error, Error::AlreadyExists(_)) => {
                    return Err(error);
                }
                Err(error) if sources.len() > 1 => {
                    let mut units: Vec<_> = sources.into_iter().map(|(unit, _)| unit).collect();
                    if matches!(error, Error::AlreadyExists(_)) {
                        units = self.not_stored_meanwhile(index, units)?;
                    }
                    let second = units.split_off(units.len() / 2);
                    self.enqueue(units, true);
                    self.enqueue(second, true);
                    return Ok(());
                }
                Err(Error::AlreadyExists(_)) => {
                    for unit in self.not_stored_meanwhile(index, vec![sources.remove(0).0])? {
                        let message = format!(
                            "another run has just loaded {} with other content, and loading it \
                             again could double rows",
                            unit.name()
                        );
                        self.report.sources.push(SourceReport::new(
                            unit.name(),
                            Status::Changed,
                            Some(message),
                        ));
                    }
                }
                Err(error) => sources[0].1 = sources[0].1.clone().failed(error),
            }
        }
        self.report
            .sources
            .extend(sources.into_iter().map(|(_, report)| report));
        Ok(())
    }

    fn not_stored_meanwhile(&mut self, index: &Index, units: Vec<Unit>) -> Result<Vec<Unit>> {
        let (stored, mut left) = (index.checkpoints(self.job)?, Vec::new());
        for unit in units {
            match stored.contains_key(&self.ledger.stored(&unit, 0)?[0].key) {
                true => self.report.sources.push(SourceReport::new(
                    unit.name(),
                    Status::AlreadyLoaded,
                    None,
                )),
                false => left.push(unit),
            }
        }
        Ok(left)
    }

    fn commit(
        &mut self,
        index: &Index,
        mut staged: Vec<Staged>,
        sources: &[(Unit, SourceReport)],
    ) -> Result<()> {
        let rows = |report: &SourceReport| report.rows_read - report.rows_skipped;
        if staged.len() > 1 {
            staged = vec![runs::merged(
                index,
                staged,
                self.options.memory_limit_bytes,
                self.job,
            )?];
        }
        let read: u64 = sources.iter().map(|(_, report)| rows(report)).sum();
        let written: u64 = staged
            .iter()
            .map(|part| part.num_rows() + part.duplicates_dropped())
            .sum();
        if read != written {
            return Err(Error::Internal(format!(
                "{read} rows were read but {written} were written, so none was published"
            )));
        }
        // A source whose every record was skipped, as a wrong option does, may be tried again.
        let checkpoints = sources
            .iter()
            .filter(|(_, report)| rows(report) > 0 || report.rows_skipped == 0)
            .map(|(unit, report)| self.ledger.stored(unit, rows(report)));
        let committed = index.publish(
            &staged,
            &checkpoints.collect::<Result<Vec<_>>>()?.concat(),
            self.job,
        )?;
        self.report.rows_stored += committed
            .splits
            .iter()
            .map(|split| split.num_rows)
            .sum::<u64>();
        self.report.bytes_out += committed
            .splits
            .iter()
            .map(|split| split.size_bytes)
            .sum::<u64>();
        self.report.num_splits += committed.splits.len() as u64;
        self.report.duplicates_dropped += committed.duplicates_dropped;
        Ok(())
    }
}
