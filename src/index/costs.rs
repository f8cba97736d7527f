//! What each value of a label costs: its rows, its series and its share of the stored bytes.
//!
//! Pages mix the values of a label, so a split cannot say whose its bytes are. Each value's rows
//! are therefore encoded alone, and each stored column is shared out in proportion to the results.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{Columns, Index};
use crate::core::job::in_turn;
use crate::model::{Identity, LabelHomes, LabelName, LabelSets, names, no_such_column};
use crate::sort::{self, Sorted};
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{self, WriteOptions};
use crate::{Error, Job, Result, Table};

/// The most column chunks that are encoded for one row group. Past that, values of a like number
/// of rows are encoded together, and share the result by their rows.
const MAX_CHUNKS: usize = 1 << 13;
/// How many row groups are held at once.
const GROUPS_AT_ONCE: usize = 4;

/// None stands for the rows that lack the label.
type Value = Option<Arc<str>>;

#[derive(Default)]
struct Cost {
    rows: u64,
    series: HashSet<u128>,
    bytes: f64,
}

/// Adds up the costs of splits by the values of one label.
pub struct Costs<'a> {
    by: &'a str,
    label: LabelName<'a>,
    columns: &'a Columns,
    options: &'a WriteOptions,
    of_value: Mutex<HashMap<Value, Cost>>,
}

impl Index {
    /// The rows, series and bytes of each value of the label `by`, largest first. The bytes add up
    /// to the size of the live splits.
    pub fn costs(&self, by: &str, job: &Job) -> Result<RecordBatch> {
        let snapshot = self.snapshot(&Query::default(), job)?;
        let (state, splits) = (&snapshot.state, &snapshot.splits);
        let costs = Costs::new(by, &state.columns, &state.settings.options)?;
        let add = |(done, split): (u64, &Arc<_>)| {
            job.progress("weighing", "splits", done, Some(splits.len() as u64));
            costs.add(&self.open_split(split, job)?, job)
        };
        job.parallel(|| in_turn((0..).zip(splits), GROUPS_AT_ONCE, add))?;
        costs.finish(splits.iter().map(|split| split.size_bytes).sum())
    }
}

impl<'a> Costs<'a> {
    /// Refuses a label that `columns` do not hold.
    pub fn new(by: &'a str, columns: &'a Columns, options: &'a WriteOptions) -> Result<Self> {
        let schema = columns.schema();
        let is_own = |name: &str| LabelName::new(by).is_held_by(name) && columns.holds_labels(name);
        let label = match columns.columns.iter().any(|column| is_own(column.name())) {
            true => LabelName::new(by),
            false => LabelName::of_column(by),
        };
        let homes = LabelHomes::of(label, false, &schema)?;
        if homes.columns().next().is_none() && !columns.columns.is_empty() {
            return Err(match columns.get(by) {
                Some(_) => Error::Argument(format!(
                    "by=\"{by}\" names a column that holds no label; give metric_name or a tag"
                )),
                None => no_such_column("by", by, &schema),
            });
        }
        Ok(Self {
            by,
            label,
            columns,
            options,
            of_value: Mutex::default(),
        })
    }

    /// Counts one split.
    pub fn add(&self, file: &ParquetFile, job: &Job) -> Result<()> {
        let groups = file.parquet().row_groups();
        let in_columns: i64 = groups.iter().map(|group| group.compressed_size()).sum();
        // The footer and the page index go with the columns that they describe.
        let with_footer = file.size_bytes() as f64 / in_columns.max(1) as f64;
        let writing = self.options_like(file);
        for (number, group) in groups.iter().enumerate() {
            let options = ReadOptions {
                row_groups: Some(number..number + 1),
                strings: Strings::Stored,
                ..ReadOptions::default()
            };
            let table = file.read(&Query::default(), &options, job)?.0;
            let mut stored: HashMap<&str, f64> = HashMap::default();
            for chunk in group.columns() {
                let name = &chunk.column_descr().path().parts()[0];
                *stored.entry(name).or_default() += chunk.compressed_size() as f64 * with_footer;
            }
            if table.num_rows() > 0 {
                self.add_rows(&self.columns.widened(table)?, (&stored, &writing), job)?;
            }
        }
        Ok(())
    }

    /// Options that write a part as `file` wrote the whole. By itself, a metric might get a better
    /// encoding than the one that it has to share with the others.
    fn options_like(&self, file: &ParquetFile) -> WriteOptions {
        let columns = file.split().into_iter().flat_map(|split| &split.columns);
        let samples = columns.filter(|c| c.name == names::VALUE && c.data_type == "Float64");
        let encodings = samples.filter_map(|column| {
            let encoding = serde_json::from_value(column.encoding.as_str().into()).ok()?;
            Some((column.name.clone(), encoding))
        });
        WriteOptions {
            compression: self.options.compression,
            compression_level: self.options.compression_level,
            effort: self.options.effort,
            encodings: encodings.collect(),
            ..WriteOptions::default()
        }
    }

    fn add_rows(
        &self,
        table: &Table,
        (stored, options): (&HashMap<&str, f64>, &WriteOptions),
        job: &Job,
    ) -> Result<()> {
        let (values, value_of_row) = self.values_in(table, job)?;
        let mut costs: Vec<Cost> = values.iter().map(|_| Cost::default()).collect();
        (value_of_row.iter()).for_each(|&value| costs[value as usize].rows += 1);

        let pinned = self.columns.pinned();
        let mut labels: Vec<_> = (0..table.schema.fields().len()).collect();
        labels.retain(|&at| {
            let name = table.schema.field(at).name().as_str();
            name == names::METRIC_NAME || pinned.get(name).is_some_and(|c| c.tag)
        });
        Identity::of_table(table, &labels, job, |series, identity| {
            let keys = identity.series_keys(&series.first_rows, job)?;
            let mut last = None;
            for pair in value_of_row.iter().zip(&series.of_row) {
                if last.replace(pair) != Some(pair) {
                    costs[*pair.0 as usize]
                        .series
                        .insert(keys[*pair.1 as usize]);
                }
            }
            Ok(())
        })?;

        let mut by_rows: Vec<usize> = (0..costs.len()).collect();
        by_rows.sort_by_key(|&value| Reverse(costs[value].rows));
        let parts = (MAX_CHUNKS / table.schema.fields().len()).clamp(1, costs.len());
        // The larger half of the parts have one value each.
        let (alone, mut part_of_value) = (parts / 2, vec![0; costs.len()]);
        for (rank, value) in by_rows.into_iter().enumerate() {
            let shared = |rank| alone + rank * (parts - alone) / (costs.len() - alone);
            part_of_value[value] = rank.checked_sub(alone).map_or(rank, shared);
        }
        let part_of_row = value_of_row
            .iter()
            .map(|&v| part_of_value[v as usize] as u32);
        let rows = sort::arrival_order(table, job)?;
        let parts = rows.partition(parts, &part_of_row.collect::<Vec<_>>());
        let bytes = Self::share_out(&parts, stored, options, job)?;

        let mut all = self.of_value.lock();
        for ((value, cost), part) in values.into_iter().zip(costs).zip(part_of_value) {
            let total = all.entry(value).or_default();
            total.rows += cost.rows;
            total.series.extend(cost.series);
            total.bytes += bytes[part] * cost.rows as f64 / parts[part].num_rows() as f64;
        }
        Ok(())
    }

    /// The label's distinct values, and the number of each row's.
    fn values_in(&self, table: &Table, job: &Job) -> Result<(Vec<Value>, Vec<u32>)> {
        let homes = LabelHomes::of(self.label, false, &table.schema)?;
        let sets = LabelSets::of(table, &homes.columns().collect::<Vec<_>>(), job)?;
        let mut values = indexmap::IndexSet::new();
        let value_of_set = sets.sets.into_iter().map(|labels| {
            let own = (labels.into_iter()).find(|(name, _)| **name == *self.label.as_str());
            values.insert_full(own.map(|(_, value)| value)).0 as u32
        });
        let value_of_set: Vec<_> = value_of_set.collect();
        let of_row = sets.of_row.iter().map(|&set| value_of_set[set as usize]);
        Ok((values.into_iter().collect(), of_row.collect()))
    }

    /// Each part's share of the `stored` bytes of the columns.
    fn share_out(
        parts: &[Sorted],
        stored: &HashMap<&str, f64>,
        options: &WriteOptions,
        job: &Job,
    ) -> Result<Vec<f64>> {
        if parts.len() == 1 {
            return Ok(vec![stored.values().sum()]);
        }
        let encode = |rows: &Sorted| {
            Ok(split::encode(rows, std::io::sink(), String::new(), options, job)?.columns)
        };
        let alone: Vec<_> = job.parallel(|| parts.par_iter().map(encode).collect())?;
        // A chunk has a cost that no row causes, which is about that of a chunk of one row.
        let least = encode(&parts[0].slice(0..1))?;
        let mut shares = vec![0.0; parts.len()];
        for (at, column) in least.iter().enumerate() {
            let weight = |part: usize| {
                let own = alone[part][at].size_bytes.saturating_sub(column.size_bytes);
                own as f64 + 1.0
            };
            let total: f64 = (0..parts.len()).map(weight).sum();
            let bytes = stored.get(column.name.as_str()).copied().unwrap_or(0.0);
            for (part, share) in shares.iter_mut().enumerate() {
                *share += bytes * weight(part) / total;
            }
        }
        Ok(shares)
    }

    /// The table of costs, whose bytes add up to exactly `total_bytes`.
    pub fn finish(self, total_bytes: u64) -> Result<RecordBatch> {
        let mut costs: Vec<_> = self.of_value.into_inner().into_iter().collect();
        costs.sort_by(|a, b| a.0.cmp(&b.0));
        let scale = total_bytes as f64 / costs.iter().map(|(_, cost)| cost.bytes).sum::<f64>();
        // Rounding the running total loses no byte.
        let (mut running, mut given) = (0.0, 0.0);
        for (_, cost) in &mut costs {
            running += cost.bytes * scale;
            cost.bytes = f64::round(running) - given;
            given += cost.bytes;
        }
        costs.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes));
        let counts = |count: fn(&Cost) -> i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                costs.iter().map(|c| count(&c.1)),
            ))
        };
        let values: StringArray = costs.iter().map(|(value, _)| value.as_deref()).collect();
        let counted = ["rows", "series", "size_bytes"];
        let by = match counted.contains(&self.by) {
            true => format!("label.{}", self.by),
            false => self.by.to_owned(),
        };
        let mut fields = vec![Field::new(by, DataType::Utf8, true)];
        fields.extend(counted.map(|name| Field::new(name, DataType::Int64, false)));
        let columns = vec![
            Arc::new(values),
            counts(|cost| cost.rows as i64),
            counts(|cost| cost.series.len() as i64),
            counts(|cost| cost.bytes as i64),
        ];
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields)),
            columns,
        )?)
    }
}
