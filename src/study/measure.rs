//! Writing one candidate, running the queries on it, and scaling the figures to the whole input.

use std::collections::hash_map::Entry;
use std::time::Instant;

use foldhash::HashMap;

use super::Study;
use super::report::{Candidate, ColumnSize, QueryCost};
use super::sample::{Sample, has_series};
use super::spool::Spool;
use crate::model::{Roles, SortSchema, names, time};
use crate::series::Series;
use crate::split::read::{ParquetFile, Query, ReadOptions};
use crate::split::{self, Encoding, SplitMetadata, WriteOptions};
use crate::{Job, Result, sort};

/// What pyarrow and the `parquet` crate do by default, with zstd at its own default.
const STANDARD_LEVEL: i32 = 3;
const STANDARD_PAGE_ROWS: usize = 20_000;

/// One file to write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Trial {
    /// The rows as they arrived, with dictionaries everywhere and small pages.
    UnsortedStandard,
    Unsorted,
    Sorted(SortSchema),
}

/// Measures each trial once, one at a time, so that its time is its own.
pub(super) struct Trials<'a> {
    bench: Bench<'a>,
    done: HashMap<Trial, Candidate>,
}

impl<'a> Trials<'a> {
    pub fn new(bench: Bench<'a>) -> Self {
        Self {
            bench,
            done: HashMap::default(),
        }
    }

    pub fn get(&mut self, trial: Trial) -> Result<Candidate> {
        let written = self.done.len() as u64;
        self.bench.job.progress("measuring", "files", written, None);
        Ok(match self.done.entry(trial) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let measured = self.bench.measure(new.key())?;
                new.insert(measured).clone()
            }
        })
    }

    pub fn sorted(&mut self, schema: &SortSchema) -> Result<Candidate> {
        self.get(Trial::Sorted(schema.clone()))
    }
}

/// Measures trials on one sample.
pub(super) struct Bench<'a> {
    study: &'a Study,
    sample: &'a Sample,
    pub options: WriteOptions,
    /// All the rows, to be written in place of the sample's.
    pub spool: Option<&'a Spool>,
    job: &'a Job,
}

impl<'a> Bench<'a> {
    pub fn new(study: &'a Study, sample: &'a Sample, job: &'a Job) -> Self {
        Self {
            study,
            sample,
            options: study.options.clone(),
            spool: None,
            job,
        }
    }

    pub fn measure(&self, trial: &Trial) -> Result<Candidate> {
        let (table, job) = (&self.sample.table, self.job);
        let options = match trial {
            Trial::UnsortedStandard => &self.standard_options(),
            _ => &self.options,
        };
        let schema = match trial {
            Trial::Sorted(schema) => Some(schema.clone()),
            _ => None,
        };
        let started = Instant::now();
        let sorted = match &schema {
            Some(schema) => split::prepare(table, &self.study.spec(schema.clone()), options, job)?,
            None => sort::arrival_order(table, job)?,
        };
        if let Some(spool) = self.spool {
            let report = |written: &_, file: &_| self.report(schema, started, written, Some(file));
            return spool.write(sorted.spec(), options, self.study.memory_limit, job, report);
        }
        let id = split::new_split_id(options, &table.schema);
        if self.study.queries.is_empty() {
            let written = split::encode(&sorted, std::io::sink(), id, options, job)?;
            return self.report(schema, started, &written, None);
        }
        let mut bytes = Vec::new();
        let written = split::encode(&sorted, &mut bytes, id, options, job)?;
        let file = ParquetFile::from_bytes(bytes.into(), "the data".into())?;
        self.report(schema, started, &written, Some(&file))
    }

    fn report(
        &self,
        schema: Option<SortSchema>,
        started: Instant,
        written: &SplitMetadata,
        file: Option<&ParquetFile>,
    ) -> Result<Candidate> {
        let write_secs = started.elapsed().as_secs_f64() / self.sample.share();
        let columns = self.scaled_columns(written)?;
        let stored: u64 = written.columns.iter().map(|column| column.size_bytes).sum();
        let scaled: u64 = columns.iter().map(|column| column.size_bytes).sum();
        Ok(Candidate {
            schema,
            size_bytes: scaled + (written.size_bytes - stored),
            write_secs,
            columns,
            queries: match file {
                Some(file) => self.run_queries(file, scaled as f64 / stored.max(1) as f64)?,
                None => Vec::new(),
            },
            id: None,
            unsorted_labels: Vec::new(),
        })
    }

    fn standard_options(&self) -> WriteOptions {
        let fields = self.sample.table.schema.fields().iter();
        WriteOptions {
            compression_level: Some(STANDARD_LEVEL),
            encodings: fields
                .map(|f| (f.name().clone(), Encoding::Dictionary))
                .collect(),
            page_rows: Some(STANDARD_PAGE_ROWS),
            ..WriteOptions::default()
        }
    }

    /// A column grows with the rows, except that the tags of series that lie together grow only
    /// with the series.
    fn scaled_columns(&self, written: &SplitMetadata) -> Result<Vec<ColumnSize>> {
        let per_series = self.per_series_columns(written)?;
        let columns = written.columns.iter().map(|column| {
            let share = match per_series.contains(&column.name) {
                true => self.sample.cut.series_share(),
                false => self.sample.share(),
            };
            ColumnSize {
                name: column.name.clone(),
                size_bytes: (column.size_bytes as f64 / share).round() as u64,
                encoding: column.encoding.clone(),
            }
        });
        Ok(columns.collect())
    }

    fn per_series_columns(&self, written: &SplitMetadata) -> Result<Vec<String>> {
        let table = &self.sample.table;
        if !self.sample.cut.cuts_time() || !has_series(&table.schema) {
            return Ok(Vec::new());
        }
        let position = |name: &str| table.schema.index_of(name).ok();
        let time_column = time::find_column(&table.schema, self.study.time_column.as_deref())?;
        let identity = Roles::of(&table.schema, time_column, self.study.tags.as_deref())?.hashed();

        let sorted = written.slot_columns.iter();
        let keys: Vec<_> = (sorted
            .take(written.sort_schema.sort_columns().len())
            .flatten())
        .take_while(|name| time_column.is_none() || position(name) != time_column)
        .collect();
        let count =
            |columns: &[usize]| Series::of(table, columns, self.job).map(|s| s.first_rows.len());
        let columns: Vec<_> = keys.iter().filter_map(|name| position(name)).collect();
        let lie_together = keys.iter().any(|name| *name == names::TIMESERIES_ID)
            || !columns.is_empty() && count(&columns)? >= count(&identity)?;
        let names = identity
            .iter()
            .map(|&at| table.schema.field(at).name().clone());
        let names = names.chain([names::TIMESERIES_ID.to_owned()]);
        Ok(names.filter(|_| lie_together).collect())
    }

    /// `growth` is how many times larger the whole input's columns are.
    fn run_queries(&self, file: &ParquetFile, growth: f64) -> Result<Vec<QueryCost>> {
        let nothing = ReadOptions {
            row_groups: Some(0..0),
            ..ReadOptions::default()
        };
        let footer = file
            .measure(&Query::default(), &nothing, self.job)?
            .bytes_read;
        let scaled = |count: u64, by: f64| (count as f64 * by).round() as u64;
        let costs = self.study.queries.iter().map(|query| {
            let options = ReadOptions {
                columns: query.columns.clone(),
                time_column: self.study.time_column.clone(),
                time_unit: self.study.time_unit,
                ..ReadOptions::default()
            };
            let stats = file.measure(&query.query, &options, self.job)?;
            Ok(QueryCost {
                rows: scaled(stats.rows_returned, self.sample.share().recip()),
                pages_read: scaled(stats.pages_read, self.sample.share().recip()),
                bytes_read: footer + scaled(stats.bytes_read - footer, growth),
            })
        });
        costs.collect()
    }
}
