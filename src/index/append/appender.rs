//! Appending: rows are buffered, written as staged splits, and published all at once.

use arrow::array::RecordBatchReader;
use rayon::prelude::*;
use serde::Deserialize;

use super::buffer::Buffer;
use super::conform::{Incoming, Placement};
use super::digest;
use super::times::check_age;
use crate::core::given::{Size, TextOrNumber};
use crate::core::time::TimeUnit;
use crate::index::catalog::commit::{MarkKind, now_ms};
use crate::index::catalog::publish::ids_of;
use crate::index::{Column, Columns, Committed, Index, Lease, Settings, Staged, State};
use crate::model::{Origin, RowOrigins, SourceId};
use crate::sort::{Duplicates, Sorted};
use crate::split::{self, SplitMetadata};
use crate::{Error, Job, MemoryCount, Result, Table};

pub(in crate::index) const DEFAULT_MEMORY_LIMIT_BYTES: u64 = 1 << 30;
/// The most splits that are open for writing at once.
const MAX_OPEN_SPLITS: usize = 8;
/// How many slices of how many rows are encoded to estimate a window's size.
const SAMPLE_SLICES: usize = 4;
const SAMPLE_ROWS: usize = 32_768;
/// Keeps a target below the size of a footer from making a file of every row.
const MIN_PIECE_ROWS: usize = 64;

/// How one appender works.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AppendOptions {
    /// Makes the commit safe to repeat.
    #[serde(deserialize_with = "TextOrNumber::field")]
    pub batch_id: Option<String>,
    /// The memory for buffering and sorting rows; 1 GiB by default.
    #[serde(rename = "memory_limit", deserialize_with = "Size::field")]
    pub memory_limit_bytes: Option<u64>,
    /// In place of the index's own.
    #[serde(skip)]
    pub target_split_bytes: Option<u64>,
    /// The unit of these rows' integer times, in place of the index's own.
    pub time_unit: Option<TimeUnit>,
    /// The id of the [`Lease`] to stage under. Such an appender ends with [`Appender::stage`], and
    /// any other with [`Appender::commit`].
    #[serde(skip)]
    pub lease: Option<String>,
    /// The ids of the received requests that the rows come from, in place of a batch id. If the
    /// index has any of them, the commit stores nothing. The receiver has applied `max_age` itself,
    /// as each request arrived.
    #[serde(skip)]
    pub request_ids: Vec<String>,
}

/// Adds rows to an index: all of them or, if it is dropped, none.
pub struct Appender {
    index: Index,
    options: AppendOptions,
    /// Its columns include those that this appender has claimed.
    state: State,
    /// What it writes with, if that is not whatever the index's settings are at the time.
    own_settings: Option<Settings>,
    buffer: Buffer,
    /// That of the rows that it takes next.
    origin: Origin,
    staged: Staged,
    /// Every split begun, finished or not.
    begun: Vec<String>,
    /// Whether the metastore may hold a claim of new columns.
    has_claimed: bool,
    sorted_runs: usize,
    digest: u128,
    /// Whether the batch id is committed already, so that only the rows' digest is needed.
    is_repeat: bool,
    /// Whether a call failed after some of its rows were taken.
    is_broken: bool,
    process_id: u32,
    own_lease: Option<Lease>,
}

impl Index {
    /// Begins an append.
    pub fn appender(&self, options: AppendOptions, job: &Job) -> Result<Appender> {
        if options.batch_id.as_deref() == Some("") {
            return Err(Error::Argument(
                "batch_id is empty; give an id, or None".into(),
            ));
        }
        let (state, is_repeat) = self.peek_caught_up(job, |transaction| {
            let id = options
                .batch_id
                .as_deref()
                .filter(|_| options.lease.is_none());
            let mark = id
                .map(|id| transaction.mark(MarkKind::Batch, id))
                .transpose()?;
            Ok((transaction.state()?, mark.flatten().is_some()))
        })?;
        let own_lease = options
            .lease
            .is_none()
            .then(|| self.lease(job))
            .transpose()?;
        let lease_id = own_lease
            .as_ref()
            .map(Lease::id)
            .or(options.lease.as_deref());
        Ok(Appender {
            index: self.clone(),
            staged: Staged {
                lease_id: lease_id.unwrap_or_default().to_owned(),
                memory_limit_bytes: options.memory_limit_bytes,
                ..Staged::default()
            },
            options,
            state,
            own_settings: None,
            buffer: Buffer::default(),
            origin: Origin::default(),
            begun: Vec::new(),
            has_claimed: false,
            sorted_runs: 0,
            digest: 0,
            is_repeat,
            is_broken: false,
            process_id: std::process::id(),
            own_lease,
        })
    }

    /// Writes a split that has been staged. The caller syncs the data folder.
    pub(in crate::index) fn write_split<T>(
        &self,
        split_id: &str,
        job: &Job,
        encode: impl FnOnce(&mut crate::storage::Upload) -> Result<T>,
    ) -> Result<T> {
        let mut upload =
            self.split_location(split_id)
                .create_via(Some(&self.scratch()), false, job)?;
        upload.defer_folder_sync();
        let written = encode(&mut upload)?;
        upload.commit()?;
        Ok(written)
    }
}

impl Appender {
    /// Says which source the rows come from that are appended from now on.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        self.origin = Origin::new([source]);
    }

    /// Makes it write with these settings, and know `columns` beside the index's.
    pub(in crate::index) fn write_as(
        &mut self,
        settings: Settings,
        columns: &Columns,
    ) -> Result<()> {
        self.state.settings = settings.clone();
        self.own_settings = Some(settings);
        self.state.columns.absorb(columns)?;
        self.staged.columns.absorb(columns)
    }

    /// Takes a table's rows. After an error the appender is as it was, or else refuses to commit.
    pub fn append(&mut self, table: Table, job: &Job) -> Result<()> {
        let origins = RowOrigins::uniform(&self.origin, table.num_rows());
        self.append_from(table, &origins, job)
    }

    /// The same for rows that each have an origin of their own.
    pub(in crate::index) fn append_from(
        &mut self,
        table: Table,
        origins: &RowOrigins,
        job: &Job,
    ) -> Result<()> {
        self.check_usable()?;
        if table.num_rows() == 0 {
            return Ok(());
        }
        let incoming = Incoming::new(table, &self.state.settings, self.options.time_unit, job)?;
        let placement = self.pin(&incoming, job)?;
        let numbers: Vec<_> = (0..incoming.num_batches()).collect();
        let at_once = if incoming.has_maps() {
            crate::core::job::threads()
        } else {
            numbers.len()
        };
        let mut rows = 0..0;
        for numbers in numbers.chunks(at_once) {
            let convert = |number: &usize| incoming.convert(*number, &placement);
            let batches: Vec<_> = match numbers {
                [only] => vec![convert(only)?],
                _ => job.parallel(|| numbers.par_iter().map(convert).collect())?,
            };
            if let (Some(secs), Some(time)) =
                (self.state.settings.max_age_secs, &placement.columns.time)
                && self.options.request_ids.is_empty()
            {
                let oldest = i128::from(now_ms()) * 1_000_000 - i128::from(secs) * 1_000_000_000;
                batches
                    .iter()
                    .try_for_each(|batch| check_age(batch, time, oldest))?;
            }
            self.is_broken = true;
            self.staged.columns.absorb(&placement.columns)?;
            for batch in batches.into_iter().filter(|batch| batch.num_rows() > 0) {
                rows = rows.end..rows.end + batch.num_rows();
                self.buffer.push_from(batch, origins, rows.clone());
            }
            if self.buffer.size_bytes() >= self.buffer_limit_bytes() {
                self.write_buffer(job)?;
            }
        }
        self.is_broken = false;
        Ok(())
    }

    /// Takes a stream's rows, holding no more of them than the memory limit allows.
    pub fn append_stream(&mut self, stream: impl RecordBatchReader, job: &Job) -> Result<()> {
        self.check_usable()?;
        let mut rows_taken = 0;
        let taken = self.take_stream(stream, &mut rows_taken, job);
        self.is_broken |= taken.is_err() && rows_taken > 0;
        taken
    }

    /// Hands on as many batches at once as fit, which gives a fair count of their map keys.
    fn take_stream(
        &mut self,
        stream: impl RecordBatchReader,
        rows_taken: &mut u64,
        job: &Job,
    ) -> Result<()> {
        let schema = stream.schema();
        let (mut batches, mut footprint, mut rows_read) = (Vec::new(), MemoryCount::default(), 0);
        for batch in stream {
            job.check()?;
            let batch = batch?;
            footprint.add(&batch);
            rows_read += batch.num_rows() as u64;
            batches.push(batch);
            job.progress("appending", "rows", rows_read, None);
            if self.buffer.size_bytes() + footprint.sorting_bytes() >= self.buffer_limit_bytes() {
                self.append(
                    Table::new(schema.clone(), std::mem::take(&mut batches)),
                    job,
                )?;
                (footprint, *rows_taken) = (MemoryCount::default(), rows_read);
            }
        }
        self.append(Table::new(schema, batches), job)
    }

    /// Writes the buffered rows as staged splits, in the schema that the index has now.
    pub fn flush(&mut self, job: &Job) -> Result<()> {
        self.check_usable()?;
        self.is_broken = true;
        self.write_buffer(job)?;
        self.is_broken = false;
        Ok(())
    }

    /// Publishes every row at once.
    pub fn commit(mut self, job: &Job) -> Result<Committed> {
        if self.own_lease.is_none() {
            return Err(Error::Internal(
                "an appender under a lease stages, and never commits".into(),
            ));
        }
        let staged = self.finish(job)?;
        let digest = format!("{:032x}", self.digest);
        let batch_id = self.options.batch_id.as_deref();
        let committed = match &self.options.request_ids[..] {
            [] => self.index.publish_batch(staged, batch_id, &digest, job)?,
            ids => self.index.publish_requests(staged, ids, job)?,
        };
        let is_clean = !self.has_claimed && ids_of(&committed.splits) == self.begun;
        if is_clean && let Some(lease) = self.own_lease.take() {
            self.begun.clear();
            lease.end_clean();
        }
        Ok(committed)
    }

    /// Writes every row, and leaves publishing to the holder of the lease.
    pub fn stage(mut self, job: &Job) -> Result<Staged> {
        if self.own_lease.is_some() {
            return Err(Error::Internal(
                "staging needs a lease that outlives the appender".into(),
            ));
        }
        let staged = self.finish(job)?;
        self.begun.clear();
        Ok(staged)
    }

    fn finish(&mut self, job: &Job) -> Result<Staged> {
        self.flush(job)?;
        let (staged, settings) = (&self.staged, &self.state.settings);
        // Copies of a point may have gone into different flushes.
        match settings.duplicates {
            Duplicates::Drop if self.sorted_runs > 1 => {
                return self.index.merge_staged(staged.clone(), None, settings, job);
            }
            Duplicates::Error if self.sorted_runs > 1 => {
                let limit = self.buffer_limit_bytes() as u64;
                (self.index).check_conflicts(
                    &staged.splits,
                    (&staged.columns, settings),
                    limit,
                    job,
                )?;
            }
            _ => {}
        }
        Ok(staged.clone())
    }

    /// The name under which appended rows must have their times, if the index has settled on one.
    pub fn time_column(&self) -> Option<&str> {
        let State {
            settings, columns, ..
        } = &self.state;
        // Another layout makes its own time column.
        let is_plain = settings.options.layout == Default::default();
        let pinned = columns.time.as_ref().filter(|_| is_plain);
        (settings.time_column.as_deref()).or(pinned.map(|time| time.name.as_str()))
    }

    /// Whether its rows may have claimed the types of new columns under its lease.
    pub fn has_claimed(&self) -> bool {
        self.has_claimed
    }

    fn check_usable(&self) -> Result<()> {
        if self.is_broken {
            return Err(Error::Argument(
                "an earlier call of this appender failed part of the way, so it stores nothing; \
                 start a new one"
                    .into(),
            ));
        }
        if self.process_id != std::process::id() {
            return Err(Error::Argument(
                "this appender belongs to the parent process; start a new one in the child".into(),
            ));
        }
        Ok(())
    }

    /// The rest of the limit is for the sort's keys and the encoded pages.
    fn buffer_limit_bytes(&self) -> usize {
        (self
            .options
            .memory_limit_bytes
            .unwrap_or(DEFAULT_MEMORY_LIMIT_BYTES)
            / 3
            * 2) as usize
    }

    /// Settles a table's columns. New ones are claimed under the lease: writers that run side by
    /// side agree on them, and yet an append that is rolled back pins nothing.
    fn pin(&mut self, incoming: &Incoming, job: &Job) -> Result<Placement> {
        let with = |columns: &Columns, more: &Columns| {
            let mut columns = columns.clone();
            columns.absorb(more).map(|()| columns)
        };
        let mut placement = incoming.place(&self.state.columns, &self.state.settings, job)?;
        if with(&self.state.columns, &placement.columns)? == self.state.columns {
            return Ok(placement);
        }
        self.has_claimed = true;
        let lease_id = &self.staged.lease_id;
        let mut known_at_overflow = None;
        (placement, self.state) = self.index.write(job, |transaction| {
            let mut state = transaction.state()?;
            state.settings = self.own_settings.clone().unwrap_or(state.settings);
            let (mut known, mut own) = (
                with(&state.columns, &self.staged.columns)?,
                Columns::default(),
            );
            for (id, claimed) in transaction.claims()? {
                known.absorb(&claimed)?;
                if id == *lease_id {
                    own = claimed;
                }
            }
            let placement = incoming.place(&known, &state.settings, job)?;
            known_at_overflow = placement.columns.keys_overflowed.then(|| {
                let pinned = known
                    .pinned()
                    .into_keys()
                    .chain(placement.columns.pinned().into_keys());
                pinned.map(str::to_owned).collect()
            });
            let widened = with(&state.columns, &placement.columns)?;
            let change = (&state.columns, &widened);
            self.index
                .check_widening(transaction, change, &self.staged.splits, job)?;
            own.absorb(&placement.columns)?;
            transaction.claim(lease_id, &own)?;
            state.columns.absorb(&own)?;
            state.columns.absorb(&self.staged.columns)?;
            Ok((placement, state))
        })?;
        let earlier = self.staged.known_at_overflow.take();
        self.staged.known_at_overflow = earlier.or(known_at_overflow);
        Ok(placement)
    }

    fn write_buffer(&mut self, job: &Job) -> Result<()> {
        let job = &job.within(self.options.memory_limit_bytes.unwrap_or(u64::MAX));
        let buffer = std::mem::take(&mut self.buffer);
        let size_bytes = buffer.size_bytes() as u64;
        for (table, origins) in buffer.into_tables(&self.staged.columns)? {
            if self.own_settings.is_none() {
                self.state.settings = self.index.settings(job)?;
            }
            let settings = &self.state.settings;
            let spec = self.staged.columns.spec(&settings.schema, &table.schema);
            // Columns come and go, so only a name that the index has never seen can be a mistake.
            for warning in spec.bind(&self.state.columns.schema())?.warnings {
                job.warn(warning);
            }
            let sorted =
                split::prepare(&table, &spec, &settings.options, job)?.with_origins(origins)?;
            if self.own_lease.is_some() && self.options.request_ids.is_empty() {
                self.digest = self.digest.wrapping_add(digest::digest(
                    &table,
                    &sorted,
                    &self.staged.columns,
                    job,
                )?);
            }
            if self.is_repeat {
                continue;
            }
            let (sorted, dropped) = sorted.without_duplicates(settings.duplicates, job)?;
            self.staged.duplicates_dropped += dropped;
            let target = self
                .options
                .target_split_bytes
                .unwrap_or(settings.target_split_bytes);
            let windows = match settings.window_secs {
                Some(secs) => sorted.windows(secs, job)?,
                None => vec![(None, sorted.clone())],
            };
            let mut pieces = Vec::new();
            for (_, window) in windows {
                let raw_bytes =
                    size_bytes as f64 * window.num_rows() as f64 / table.num_rows() as f64;
                pieces.extend(cut(window, raw_bytes, target, settings, job)?);
            }
            self.pin_computed(&sorted, &table)?;
            self.write_splits(&pieces, job)?;
            self.sorted_runs += 1;
        }
        Ok(())
    }

    /// Pins the columns that the writer adds, such as `timeseries_id`.
    fn pin_computed(&mut self, sorted: &Sorted, table: &Table) -> Result<()> {
        let schema = sorted.schema();
        let added = schema
            .fields()
            .iter()
            .filter(|field| table.schema.index_of(field.name()).is_err());
        self.staged.columns.absorb(&Columns {
            columns: added.map(|field| Column::new(field, false)).collect(),
            ..Columns::default()
        })
    }

    fn write_splits(&mut self, pieces: &[Sorted], job: &Job) -> Result<()> {
        let (index, options) = (&self.index, &self.state.settings.options);
        let ids: Vec<_> = pieces
            .iter()
            .map(|piece| split::new_split_id(options, &piece.schema()))
            .collect();
        self.begun.extend_from_slice(&ids);
        index.stage_splits(&ids, &self.staged.lease_id, job)?;
        let write = |(piece, id): (&Sorted, &String)| -> Result<SplitMetadata> {
            let split = index.write_split(id, job, |file| {
                split::encode(piece, file, id.clone(), options, job)
            })?;
            Ok(index.with_path(split))
        };
        let chunks = pieces
            .chunks(MAX_OPEN_SPLITS)
            .zip(ids.chunks(MAX_OPEN_SPLITS));
        for (number, (some, ids)) in chunks.enumerate() {
            job.progress(
                "writing",
                "splits",
                (number * MAX_OPEN_SPLITS) as u64,
                Some(pieces.len() as u64),
            );
            let written: Vec<_> = match some {
                [only] => vec![write((only, &ids[0]))?],
                _ => job.parallel(|| {
                    some.par_iter()
                        .zip(ids)
                        .with_max_len(1)
                        .map(write)
                        .collect()
                })?,
            };
            self.staged.splits.extend(written);
        }
        index.data().sync_folder()
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        // A lease of its own cleans up by itself. What fails here is left to the lease's holder.
        if self.own_lease.is_none() && self.process_id == std::process::id() {
            let _ = self
                .index
                .discard_splits(&self.begun, &self.staged.lease_id, &Job::new(None));
        }
    }
}

/// Cuts a window's rows into equal pieces that come out near the target size.
pub(in crate::index) fn cut(
    window: Sorted,
    raw_bytes: f64,
    target_bytes: u64,
    settings: &Settings,
    job: &Job,
) -> Result<Vec<Sorted>> {
    let rows = window.num_rows();
    // Encoding makes no rows larger, and a split of up to 1.5 times the target is near it.
    if raw_bytes < 1.5 * target_bytes as f64 {
        return Ok(vec![window]);
    }
    // A first guess from one short slice settles the common case: a window far below the target.
    let mut piece_rows = rows.min(SAMPLE_ROWS / 4);
    let mut pieces = 1;
    for slices in [1, SAMPLE_SLICES, SAMPLE_SLICES] {
        let mut sample_bytes = 0;
        for slice in 0..slices {
            let start = (rows - piece_rows) * (2 * slice + 1) / (2 * slices);
            let sample = window.slice(start..start + piece_rows);
            let id = split::new_split_id(&settings.options, &window.schema());
            sample_bytes +=
                split::encode(&sample, std::io::sink(), id, &settings.options, job)?.size_bytes;
        }
        let estimate = sample_bytes as f64 * rows as f64 / (slices * piece_rows) as f64;
        let share = estimate / target_bytes as f64;
        pieces = (share.round() as usize).clamp(1, rows.div_ceil(MIN_PIECE_ROWS));
        // Footers and dictionaries weigh more in a short slice, so measure again at the new length.
        let next_rows = (rows / pieces).min(SAMPLE_ROWS);
        if share < 0.25 || next_rows == piece_rows {
            break;
        }
        piece_rows = next_rows;
    }
    Ok((0..pieces)
        .map(|piece| window.slice(rows * piece / pieces..rows * (piece + 1) / pieces))
        .collect())
}
