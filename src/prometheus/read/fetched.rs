//! Fetched series as batches of the metrics table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::exemplars::Exemplars;
use super::spool::{AnswerSpool, SeriesPiece};
use crate::model::{LabelName, histogram_field, names};
use crate::prometheus::chunk::Samples;
use crate::prometheus::proto::NAME_LABEL;
use crate::prometheus::rows::{SampleRows, plan_for_samples, resolved};
use crate::source::columns::ColumnRules;
use crate::source::tags::{KeyColumns, TagSets, string_map};
use crate::source::text::rows::exemplar_columns;
use crate::source::{ReadingOptions, conform, reshape};
use crate::{Error, Job, Result};

const BATCH_ROWS: usize = 1 << 17;
/// A batch also ends with the piece that brings its histograms to this size.
const BATCH_HISTOGRAM_BYTES: usize = 16 << 20;

/// Batches of one schema: `metric_name`, a dictionary column per label, `timestamp` and `value`.
pub struct Fetched {
    spool: AnswerSpool,
    /// The columns before the reading options are applied, and after.
    raw_schema: SchemaRef,
    schema: SchemaRef,
    plan: ColumnRules,
    homes: KeyColumns,
    /// A piece that did not fit the last batch, and how many of its samples did.
    carried: Option<(SeriesPiece, usize)>,
    exemplars: Exemplars,
    job: Job,
}

impl Fetched {
    /// Checks the options, fetches, and looks through the labels once, to know the columns before
    /// the first batch.
    pub(super) fn new(
        options: &ReadingOptions,
        fetch: impl FnOnce() -> Result<AnswerSpool>,
        job: &Job,
    ) -> Result<Self> {
        let mut plan = ColumnRules::new(options, &[])?;
        plan_for_samples(&mut plan)?;
        let mut spool = fetch()?;
        let mut counts = BTreeMap::<String, u64>::new();
        let mut has_histograms = false;
        while let Some(piece) = spool.next(false, job)? {
            has_histograms |= !piece.histograms.is_empty();
            for label in piece.labels {
                *counts.entry(label.name).or_default() += 1;
            }
        }
        spool.rewind();
        counts.remove(NAME_LABEL);
        let mut labels: Vec<_> = counts.into_iter().collect();
        labels.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let columns: Vec<_> = labels
            .iter()
            .map(|(l, _)| LabelName::new(l).column())
            .collect();
        let mut keys = TagSets::default();
        for column in &columns {
            keys.key(column.as_str());
        }
        let homes = KeyColumns::new(plan.wanted(), &[]);
        let has_column = homes.settle(&keys);
        let mut tags: Vec<&str> = (columns.iter().zip(&has_column))
            .filter_map(|(column, has)| has.then_some(column.as_str()))
            .collect();
        tags.sort_unstable();
        let text = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let mut fields: Vec<Field> = ([names::METRIC_NAME].into_iter().chain(tags))
            .map(|name| Field::new(name, text.clone(), true))
            .collect();
        if has_column.contains(&false) {
            let map = string_map().finish().data_type().clone();
            fields.push(Field::new(names::ATTRIBUTES, map, true));
        }
        let time = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        fields.push(Field::new(names::TIMESTAMP, time, true));
        fields.push(Field::new(names::VALUE, DataType::Float64, true));
        fields.extend(has_histograms.then(histogram_field));
        let raw_schema = Arc::new(Schema::new(fields));
        Ok(Self {
            spool,
            schema: shaped(RecordBatch::new_empty(raw_schema.clone()), &plan)?.schema(),
            raw_schema,
            plan,
            homes,
            carried: None,
            exemplars: Exemplars::default(),
            job: job.clone(),
        })
    }

    /// Gives the rows the exemplars that `fetch` finds, and columns for them if there are any.
    pub(super) fn add_exemplars(
        &mut self,
        fetch: impl FnOnce(&mut AnswerSpool) -> Result<Exemplars>,
    ) -> Result<()> {
        self.exemplars = fetch(&mut self.spool)?;
        if !self.exemplars.is_empty() {
            let mut fields = self.raw_schema.fields().to_vec();
            for (name, array) in exemplar_columns(Vec::new(), 0)? {
                fields.push(Field::new(name, array.data_type().clone(), true).into());
            }
            self.raw_schema = Arc::new(Schema::new(fields));
            let empty = RecordBatch::new_empty(self.raw_schema.clone());
            self.schema = shaped(empty, &self.plan)?.schema();
        }
        Ok(())
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// How many bytes the server sent.
    pub fn size_bytes(&self) -> u64 {
        self.spool.size_bytes()
    }

    /// A digest of the samples that the server sent, once all batches are read.
    pub fn digest(&self) -> u64 {
        self.spool.digest
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut exemplars, mut histogram_bytes) = (SampleRows::default(), Vec::new(), 0);
        while rows.num_rows() < BATCH_ROWS && histogram_bytes < BATCH_HISTOGRAM_BYTES {
            let (mut piece, used) = match self.carried.take() {
                Some(carried) => carried,
                None => match self.spool.next(true, &self.job)? {
                    Some(piece) => (piece, 0),
                    None => break,
                },
            };
            let first = rows.num_rows();
            let end = piece.samples.len().min(used + BATCH_ROWS - first);
            let floats = piece.samples[used..end].iter();
            let mut samples = Samples {
                times_ms: floats.clone().map(|own| own.timestamp_ms).collect(),
                values: floats.map(|own| f64::from_bits(own.value_bits)).collect(),
                histograms: std::mem::take(&mut piece.histograms),
            };
            let sizes = samples.histograms.iter().map(|own| own.1.size_bytes());
            histogram_bytes += sizes.sum::<usize>();
            let labels = piece.labels.iter().map(|own| (&*own.name, &*own.value));
            rows.push(labels, &mut samples);
            let own = self
                .exemplars
                .take(&piece.labels, &rows.times_ms()[first..]);
            exemplars.extend(own.into_iter().map(|(at, own)| (first + at, own)));
            self.carried = (end < piece.samples.len()).then_some((piece, end));
        }
        let count @ 1.. = rows.num_rows() else {
            return Ok(None);
        };
        let mut columns = rows.finish(&self.homes, &self.plan)?;
        if !self.exemplars.is_empty() {
            columns.extend(resolved(
                exemplar_columns(exemplars, count)?.into(),
                &self.plan,
            )?);
        }
        let batch = reshape::batches(columns, count, &[], &self.plan)?.swap_remove(0);
        conform(&batch, &self.schema).map(Some)
    }
}

/// Drops, renames and converts columns as for a file.
fn shaped(batch: RecordBatch, plan: &ColumnRules) -> Result<RecordBatch> {
    let (schema, arrays, rows) = batch.into_parts();
    let fields = schema.fields().iter().map(|field| Field::clone(field));
    let columns = reshape::resolve(fields.zip(arrays).collect(), plan, 0)?;
    Ok(reshape::batches(columns, rows, &[], plan)?.swap_remove(0))
}

impl ReadingOptions {
    /// Refuses the options that mean nothing where every source is a Prometheus server.
    pub fn refuse_file_options(&self) -> Result<()> {
        self.refuse_block_options("a RemoteRead")?;
        let given = [
            ("format", self.format.is_some()),
            ("encoding", self.encoding.is_some()),
            ("delimiter", self.delimiter.is_some()),
            ("header_line", self.header_line.is_some()),
            ("column_names", !self.column_names.is_empty()),
            ("decimal", self.decimal.is_some()),
            ("time_format", self.time_format.is_some()),
            ("time_unit", self.time_unit.is_some()),
            ("time_zone", self.time_zone.is_some()),
            ("date_order", self.date_order.is_some()),
            ("path_columns", self.path_columns.is_some()),
            ("default_time", self.default_time.is_some()),
        ];
        match given.iter().find(|(_, is_given)| *is_given) {
            Some((name, _)) => Err(Error::Argument(format!(
                "{name}= is an option for files, and no file is read; leave it out"
            ))),
            None => Ok(()),
        }
    }
}

impl Iterator for Fetched {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
