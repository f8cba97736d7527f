//! The compression study: what each sort schema does to a table's size and to its queries.
//!
//! Every figure comes from the real writer and the real reader. A search ranks many orders on a
//! small sample, and only its finalists are measured on all the rows, from disk if need be.
//!
//! Samples rank well and estimate badly: on real metrics, a quarter of the rows can miss the size
//! by a tenth or more, however they are picked. So figures are estimates only when the caller asks.

mod cut;
mod finals;
mod keys;
mod measure;
mod order;
mod report;
mod sample;
mod search;
mod spool;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use self::measure::{Bench, Trial, Trials};
pub use self::report::{Candidate, ColumnSize, IdEffect, QueryCost, Report};
use self::sample::Sample;
use crate::core::time::TimeUnit;
use crate::model::{Roles, SchemaColumn, Slot, SortSchema, SortSpec, names, no_such_column};
use crate::split::WriteOptions;
use crate::split::read::Query;
use crate::{Error, Job, Result, Table};

/// Fewer rows than this say nothing about a larger input.
const MIN_SAMPLE_ROWS: usize = 1000;
const MIN_MEMORY_BYTES: usize = 4 << 20;

/// A query to count pages and bytes for.
#[derive(Clone, Debug)]
pub struct StudyQuery {
    /// The rows.
    pub query: Query,
    /// The columns that it returns; all by default.
    pub columns: Option<Vec<String>>,
}

/// What to study.
#[derive(Clone, Debug)]
pub struct Study {
    /// The candidates. With none, the study searches.
    pub schemas: Vec<SortSchema>,
    /// The queries.
    pub queries: Vec<StudyQuery>,
    /// How every candidate is written.
    pub options: WriteOptions,
    /// See [`SortSpec::time_column`].
    pub time_column: Option<String>,
    /// See [`SortSpec::time_unit`].
    pub time_unit: Option<TimeUnit>,
    /// See [`SortSpec::tags`].
    pub tags: Option<Vec<String>>,
    /// If given, input past this or past the memory limit is sampled, and its figures are
    /// estimates.
    pub max_rows: Option<usize>,
    /// About the most bytes to hold.
    pub memory_limit: usize,
}

impl Study {
    /// Runs the study on one pass over `batches`.
    pub fn run(
        &self,
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        job: &Job,
    ) -> Result<Report> {
        let mut warnings = self.check(&schema, job)?;
        let (mut sample, spool) = Sample::collect(self, schema, batches, job)?;
        warnings.extend(job.take_warnings());
        if sample.total_rows == 0 {
            return Err(Error::Data(
                "the data has no rows, so there is nothing to study".into(),
            ));
        }
        let ranking = self
            .schemas
            .is_empty()
            .then(|| search::rank(self, &sample, job))
            .transpose()?;
        let measured_rows = match spool {
            Some(_) => {
                let nothing = Sample::whole(Table::new(sample.table.schema.clone(), Vec::new()));
                let total_rows = sample.total_rows;
                sample = Sample {
                    total_rows,
                    ..nothing
                };
                total_rows
            }
            None => sample.table.num_rows() as u64,
        };
        let mut bench = Bench::new(self, &sample, job);
        bench.spool = spool.as_ref();
        let mut trials = Trials::new(bench);
        let standard = trials.get(Trial::UnsortedStandard)?;
        let baseline = trials.get(Trial::Unsorted)?;
        let schemas = match &ranking {
            Some(ranking) => ranking.decide(&mut trials)?,
            None => self.schemas.clone(),
        };
        let mut candidates = Vec::new();
        for schema in schemas {
            let mut candidate = trials.sorted(&schema)?;
            if let Some(without) = without_id(&schema) {
                candidate.id = Some(IdEffect::between(&candidate, &trials.get(without)?));
            }
            candidate.unsorted_labels = self.unlisted_labels(&schema, &sample.table.schema);
            candidate.schema = Some(schema);
            candidates.push(candidate);
        }
        // The writer's own warnings are of schemas that the study made up.
        job.take_warnings();
        warnings.into_iter().for_each(|text| job.warn(text));
        Ok(Report {
            num_rows: sample.total_rows,
            measured_rows,
            sampled_by: sample.method(),
            orders_tried: ranking.map_or(0, |ranking| ranking.orders_tried),
            best: (0..candidates.len())
                .min_by(|&a, &b| candidates[a].cost().total_cmp(&candidates[b].cost()))
                .unwrap_or(0),
            candidates,
            baseline,
            standard,
        })
    }

    fn spec(&self, schema: SortSchema) -> SortSpec {
        SortSpec {
            schema,
            time_column: self.time_column.clone(),
            time_unit: self.time_unit,
            tags: self.tags.clone(),
        }
    }

    /// Finds every mistake that the columns alone can show, and returns warnings.
    fn check(&self, table: &SchemaRef, job: &Job) -> Result<Vec<String>> {
        if self.options.layout != crate::split::LayoutName::DEFAULT {
            return Err(Error::Argument(
                "a study compares orders that the Quickwit layout does not allow; leave layout out"
                    .into(),
            ));
        }
        if let Some(rows) = self.max_rows.filter(|&rows| rows < MIN_SAMPLE_ROWS) {
            return Err(Error::Argument(format!(
                "max_rows={rows} is too few to estimate from; give at least {MIN_SAMPLE_ROWS}"
            )));
        }
        if self.memory_limit < MIN_MEMORY_BYTES {
            return Err(Error::Argument(format!(
                "memory_limit={} bytes is too little; give at least \"4MiB\"",
                self.memory_limit
            )));
        }
        let mut warnings = Vec::new();
        for schema in &self.schemas {
            let binding = self.spec(schema.clone()).bind(table)?;
            let mut columns = schema.columns().iter().zip(&binding.slots);
            let missing = columns.find(|(_, slot)| **slot == Slot::Missing);
            if let Some((column, _)) = missing.filter(|_| !schema.is_preset()) {
                let argument = format!("the schema \"{schema}\"");
                let error = no_such_column(&argument, &column.name, table);
                return Err(Error::Schema(error.to_string()));
            }
            warnings.extend(binding.warnings);
        }
        for query in &self.queries {
            let absent = query.query.selector.absent_labels(table)?;
            if let Some((_, sentence, _)) = absent.into_iter().next() {
                return Err(Error::Selector(sentence));
            }
        }
        Roles::of(table, None, self.tags.as_deref())?;
        // A trial on no rows meets what the writer and the reader would refuse.
        let nothing = Sample::whole(Table::new(table.clone(), Vec::new()));
        Bench::new(self, &nothing, job).measure(&Trial::Unsorted)?;
        Ok(warnings)
    }

    /// The columns that the queries select on, in order of first use.
    fn queried_columns(&self, table: &Schema) -> Vec<usize> {
        let matchers = (self.queries.iter()).flat_map(|query| query.query.selector.matchers());
        let columns = matchers.filter_map(|m| m.homes(table).ok()?.column);
        columns
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// The queried columns that `schema` keeps no statistics for.
    fn unlisted_labels(&self, schema: &SortSchema, table: &Schema) -> Vec<String> {
        let queried = self.queried_columns(table).into_iter();
        let names = queried.map(|column| table.field(column).name().clone());
        names.filter(|name| !schema.contains(name)).collect()
    }
}

/// `schema` less `timeseries_id`, if it sorts by that.
fn without_id(schema: &SortSchema) -> Option<Trial> {
    let is_other = |column: &&SchemaColumn| column.name != names::TIMESERIES_ID;
    let others: Vec<_> = schema
        .sort_columns()
        .iter()
        .filter(is_other)
        .cloned()
        .collect();
    (others.len() < schema.sort_columns().len()).then(|| {
        SortSchema::new(&others, schema.metadata_columns()).map_or(Trial::Unsorted, Trial::Sorted)
    })
}
