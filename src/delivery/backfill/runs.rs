//! Rows past the memory limit: staged as sorted runs, and merged a few at a time.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef};
use foldhash::HashSet;

use crate::index::{AppendOptions, Appender, Index, Staged};
use crate::{Job, Result};

pub(super) fn merged(index: &Index, sets: Vec<Staged>, _: u64, job: &Job) -> Result<Staged> {
    index.consolidate(&sets, job)
}

/// One task's rows. What is staged and never published ends with the lease.
pub(super) struct Runs<'a> {
    index: &'a Index,
    appender: Appender,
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
        let pinned = state
            .columns
            .columns
            .iter()
            .filter(|column| !column.only_nulls);
        Ok(Self {
            index,
            appender: index.appender(options, job)?,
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
        self.appender.append(batch.into(), job)
    }

    pub fn finish(self, job: &Job) -> Result<Staged> {
        self.index.consolidate(&[self.appender.stage(job)?], job)
    }
}
