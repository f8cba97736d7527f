//! Rows past the memory limit: staged as sorted runs, and merged a few at a time.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef};
use foldhash::HashSet;

use crate::index::{AppendOptions, Appender, Index, Staged};
use crate::sort::Duplicates;
use crate::{Job, MemoryCount, Result};

/// What one input of a merge may hold: a page and a dictionary of its widest column.
const MERGE_INPUT_BYTES: u64 = 16 << 20;
const MIN_FAN_IN: u64 = 4;
/// What sorting needs for each row, beside the row itself.
const SORT_BYTES_PER_ROW: usize = 32;

/// Joins staged sets and merges their small splits, with no more inputs open than the limit allows.
pub(super) fn merged(
    index: &Index,
    mut sets: Vec<Staged>,
    memory_limit_bytes: u64,
    job: &Job,
) -> Result<Staged> {
    let fan_in = (memory_limit_bytes / MERGE_INPUT_BYTES).max(MIN_FAN_IN) as usize;
    while sets.len() > fan_in {
        let round = sets
            .chunks(fan_in)
            .map(|some| index.consolidate(some.to_vec(), job));
        sets = round.collect::<Result<_>>()?;
    }
    index.consolidate(sets, job)
}

/// One task's rows. What is staged and never published ends with the lease.
pub(super) struct Runs<'a> {
    index: &'a Index,
    options: AppendOptions,
    memory_limit_bytes: u64,
    /// Just short of where the appender would write a run by itself. An index that looks for
    /// duplicates must see all the runs at once, so there the appender keeps them.
    run_bytes: usize,
    appender: Appender,
    held: (MemoryCount, usize),
    staged: Vec<Staged>,
    /// The columns whose types the index has committed.
    pinned: HashSet<String>,
    /// Whether any row has brought another column. The lease then holds a claim on its type.
    pub may_have_claimed: bool,
}

impl<'a> Runs<'a> {
    pub fn new(index: &'a Index, lease: &str, memory_limit_bytes: u64, job: &Job) -> Result<Self> {
        let options = AppendOptions {
            lease: Some(lease.to_owned()),
            memory_limit_bytes: Some(memory_limit_bytes),
            ..AppendOptions::default()
        };
        let state = index.state(job)?;
        let keeps_duplicates = state.settings.duplicates == Duplicates::Keep;
        let pinned = state
            .columns
            .columns
            .iter()
            .filter(|column| !column.only_nulls);
        Ok(Self {
            index,
            appender: index.appender(options.clone(), job)?,
            options,
            memory_limit_bytes,
            run_bytes: if keeps_duplicates {
                (memory_limit_bytes / 5 * 3) as usize
            } else {
                usize::MAX
            },
            held: Default::default(),
            staged: Vec::new(),
            pinned: pinned.map(|column| column.name().to_owned()).collect(),
            may_have_claimed: false,
        })
    }

    pub fn append(&mut self, batch: RecordBatch, job: &Job) -> Result<()> {
        // The keys of a map become columns too.
        let is_new = |field: &FieldRef| {
            !self.pinned.contains(field.name()) || matches!(field.data_type(), DataType::Map(..))
        };
        self.may_have_claimed |= batch.schema_ref().fields().iter().any(is_new);
        self.held.1 += batch.num_rows() * SORT_BYTES_PER_ROW;
        let bytes = self.held.0.add(&batch) + self.held.1;
        self.appender.append(batch.into(), job)?;
        if bytes >= self.run_bytes {
            let next = self.index.appender(self.options.clone(), job)?;
            self.staged
                .push(std::mem::replace(&mut self.appender, next).stage(job)?);
            self.held = Default::default();
        }
        Ok(())
    }

    pub fn finish(mut self, job: &Job) -> Result<Staged> {
        self.staged.push(self.appender.stage(job)?);
        merged(self.index, self.staged, self.memory_limit_bytes, job)
    }
}
