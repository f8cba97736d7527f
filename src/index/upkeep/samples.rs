//! The series and time of each row of a split, which together name a sample.

use std::ops::Range;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::core::time::TimeUnit;
use crate::model::{Identity, Roles, is_histogram_field, names, time};
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::{Job, Result, Table};

/// Each batch hashes its series anew, so batches are long.
const BATCH_ROWS: usize = 1 << 20;

/// Some rows of a split, in its order.
pub(super) struct SampleKeys<'a> {
    /// The key of each series, which is the same in any split.
    pub series: Vec<u128>,
    /// Each row's position in `series`.
    pub of_row: Vec<u32>,
    pub ticks: Int64Array,
    pub rows: &'a RecordBatch,
    /// The columns from this one on say what was measured.
    first_measure: usize,
}

impl SampleKeys<'_> {
    /// A number for each row, which is equal for equal values. A histogram goes by its count and
    /// its sum, since a server adds empty buckets to those that it has stored.
    pub fn values(&self) -> Result<Vec<u64>> {
        let mut values = vec![0_u64; self.of_row.len()];
        let columns = self
            .rows
            .schema_ref()
            .fields()
            .iter()
            .zip(self.rows.columns());
        for (field, column) in columns.skip(self.first_measure) {
            let parts = match column.as_struct_opt() {
                Some(histograms) => ["count", "sum"].map(|name| histograms.column_by_name(name)),
                None => [Some(column), None],
            };
            for (seed, part) in (0..).zip(parts.into_iter().flatten()) {
                let weight = xxh3_64_with_seed(field.name().as_bytes(), seed) | 1;
                let part = cast(part, &DataType::Float64)?;
                let numbers = values.iter_mut().zip(part.as_primitive::<Float64Type>());
                for (row, (value, number)) in numbers.enumerate() {
                    let bits = number
                        .filter(|_| column.is_valid(row))
                        .map_or(0, f64::to_bits);
                    // Round numbers differ only in their high bits, which a product would lose.
                    *value = value.wrapping_add((bits ^ bits >> 32).wrapping_mul(weight));
                }
            }
        }
        Ok(values)
    }

    /// The stretches of rows that have one series, each with that series' position.
    pub fn runs(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let runs = self.of_row.chunk_by(|a, b| a == b);
        runs.scan(0, |start, run| {
            let rows = *start..*start + run.len();
            *start = rows.end;
            Some((run[0] as usize, rows))
        })
    }
}

/// Which part of a split is read.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub query: Query,
    pub row_groups: Option<Range<usize>>,
    /// Whether the values are read beside the labels and the time.
    pub with_values: bool,
    /// Labels that are taken to tell no series apart.
    pub without: &'a [String],
    /// A bit for each row that is read, which says whether it counts.
    pub mask: Option<BooleanBuffer>,
}

pub(super) fn time_unit(split: &SplitMetadata) -> Option<TimeUnit> {
    split.time.as_ref()?.unit
}

/// The columns of a split that tell its series apart. An index's `tags` may leave out labels, but
/// rows that differ in those are still different samples.
pub(super) fn label_columns(file: &ParquetFile) -> Result<Vec<String>> {
    let (schema, split) = (file.schema(), file.split_metadata()?);
    let time = (split.time.as_ref()).and_then(|time| schema.index_of(&time.column).ok());
    let mut labels = Roles::of(&schema, time, None)?.labels();
    labels.extend(Roles::of(&schema, time, split.tags.as_deref())?.labels());
    labels.sort_unstable();
    labels.dedup();
    let name = |at: usize| schema.field(at).name().clone();
    Ok(labels.into_iter().map(name).collect())
}

/// Calls `visit` with the rows of `part`, batch by batch, for as long as it returns true.
pub(super) fn read_keys(
    file: &ParquetFile,
    part: &Part,
    job: &Job,
    mut visit: impl FnMut(SampleKeys) -> Result<bool>,
) -> Result<()> {
    let Some(time) = &file.split_metadata()?.time else {
        return Ok(());
    };
    let mut columns = label_columns(file)?;
    columns.retain(|name| !part.without.contains(name));
    let labels: Vec<_> = (0..columns.len()).collect();
    columns.push(time.column.clone());
    let is_measure = |field: &&FieldRef| {
        let (name, data_type) = (field.name(), field.data_type());
        let is_float = data_type.is_floating() && !names::is_exemplar(name);
        let is_value = is_float || (name == names::VALUE && data_type.is_numeric());
        part.with_values && !columns.contains(name) && (is_value || is_histogram_field(field))
    };
    let schema = file.schema();
    let measures = schema.fields().iter().filter(is_measure);
    let measures: Vec<_> = measures.map(|field| field.name().clone()).collect();
    columns.extend(measures);
    let options = ReadOptions {
        columns: Some(columns),
        strings: Strings::Stored,
        batch_rows: Some(BATCH_ROWS),
        row_groups: part.row_groups.clone(),
        ..ReadOptions::default()
    };
    let mut start = 0;
    for batch in file.scan(&part.query, &options, job)? {
        let mut rows = batch?;
        if let Some(mask) = &part.mask {
            let own = mask.slice(start, rows.num_rows());
            start += own.len();
            rows = filter_record_batch(&rows, &own.into())?;
        }
        if rows.num_rows() == 0 {
            continue;
        }
        let table = Table::from(rows.clone());
        let (series, of_row) = Identity::of_table(&table, &labels, job, |groups, identity| {
            let keys = identity.series_keys(&groups.first_rows, job)?;
            Ok((keys, groups.of_row))
        })?;
        let keys = SampleKeys {
            series,
            of_row,
            ticks: time::ticks(rows.column(labels.len()))?,
            rows: &rows,
            first_measure: labels.len() + 1,
        };
        if !visit(keys)? {
            break;
        }
    }
    Ok(())
}
