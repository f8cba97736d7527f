//! Which rows are one series, and their `timeseries_id`.
//!
//! A series is its labels, as in Prometheus: wherever a table keeps them, and with an empty value
//! meaning none. `timeseries_id` is Quickwit's, bit for bit, and a little finer: it also tells an
//! empty value from none, and one metric type from another. It is SipHash-2-4 with a key of zeros,
//! over `name FF type`, then `key FF value FF` for each tag in the byte order of the keys.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::Schema;
use hashbrown::HashSet;
use rayon::prelude::*;
use siphasher::sip::SipHasher24;
use xxhash_rust::xxh3::xxh3_128;

use super::cast::float_text;
use super::homes::LabelType;
use super::label::LabelName;
use super::label_key::{END, Labels, seal, write_label_key};
use super::roles::{Roles, is_sketch};
use super::{check_unique_names, names, time};
use crate::core::types;
use crate::series::Series;
use crate::series::column::{Chunking, Column, Number, ValueOrder};
use crate::{Error, Job, Result, Table};

const SKETCH_TYPE: u8 = 4;
/// Series that one thread hashes at a time.
const STEP: usize = 256;

/// Labels as a selector spells them.
pub fn labels_text(labels: &Labels) -> String {
    let pair = |(name, value): &(Arc<str>, Arc<str>)| format!("{name}={value:?}");
    format!(
        "{{{}}}",
        labels.iter().map(pair).collect::<Vec<_>>().join(", ")
    )
}

/// The chunk of a row, and its position there.
type ChunkPosition = (usize, usize);
/// A tag of one row: its hashed key, its label's name and its value.
type RowTag<'a> = (Cow<'a, [u8]>, &'a [u8], Cow<'a, [u8]>);

/// A column that holds one label.
struct LabelColumn<'a> {
    /// The name that is hashed. Quickwit hashes a column's name, so a label's is its usual column's.
    key: String,
    label: LabelName<'a>,
    column: &'a Column,
    is_boolean: bool,
}

impl<'a> LabelColumn<'a> {
    #[inline(always)]
    fn text(&self, (chunk, offset): ChunkPosition) -> Option<Cow<'a, [u8]>> {
        let value = self.column.chunks[chunk].get(offset)?;
        let ValueOrder::Number(number) = self.column.kind else {
            return Some(value.into());
        };
        let text = match (number, number.bits(value)) {
            (_, bits) if self.is_boolean => (bits != 0).to_string(),
            (Number::Signed(_), bits) => bits.cast_signed().to_string(),
            (Number::Unsigned(_), bits) => bits.to_string(),
            (Number::Float(4), bits) => float_text(f32::from_bits(bits as u32).into()),
            (Number::Float(_), bits) => float_text(f64::from_bits(bits)),
        };
        Some(text.into_bytes().into())
    }
}

/// Reads the labels of a table's rows.
pub struct Identity<'a> {
    chunking: Option<&'a Chunking>,
    name: Option<LabelColumn<'a>>,
    metric_type: Option<LabelColumn<'a>>,
    default_type: u8,
    /// In the order of their keys.
    tags: Vec<LabelColumn<'a>>,
    maps: Vec<&'a Column>,
    /// Whether no label has two homes, so that each row's tags are simply those of `tags`.
    is_plain: bool,
}

impl<'a> Identity<'a> {
    /// Refuses a metric's name or type, among the columns at `positions`, that cannot be read.
    pub fn check_types(table: &Schema, positions: &[usize]) -> Result<()> {
        for field in positions.iter().map(|position| table.field(*position)) {
            let is_fixed =
                [names::METRIC_NAME, names::METRIC_TYPE].contains(&field.name().as_str());
            if is_fixed && !types::is_label(field.data_type()) {
                return Err(Error::Data(format!(
                    "column \"{}\" has type {}; cast it to strings or integers",
                    field.name(),
                    field.data_type()
                )));
            }
        }
        Ok(())
    }

    /// `positions` are [`Roles::labels`] or [`Roles::hashed`], and `column` gives their values.
    pub fn new(
        table: &'a Schema,
        positions: &[usize],
        column: impl Fn(usize) -> &'a Column,
    ) -> Self {
        let (mut name, mut metric_type, mut tags, mut maps) = (None, None, vec![], vec![]);
        for &position in positions {
            let (own, column) = (table.field(position).name(), column(position));
            let label_type = LabelType::of(table.field(position).data_type());
            let label = LabelName::of_column(own);
            let held = LabelColumn {
                key: match label.as_str() == own {
                    true => own.clone(),
                    false => label.column().into(),
                },
                label,
                column,
                is_boolean: label_type == LabelType::Boolean,
            };
            match own.as_str() {
                names::METRIC_NAME => name = Some(held),
                names::METRIC_TYPE => metric_type = Some(held),
                _ if label_type == LabelType::Map => maps.push(column),
                _ => tags.push(held),
            }
        }
        tags.sort_by(|a, b| a.key.cmp(&b.key));
        Self {
            chunking: positions.first().map(|at| &*column(*at).chunking),
            name,
            metric_type,
            default_type: if is_sketch(table) { SKETCH_TYPE } else { 0 },
            is_plain: maps.is_empty() && tags.is_sorted_by(|a, b| a.key < b.key),
            tags,
            maps,
        }
    }

    /// Groups a table's rows by the columns at `positions`, and hands both results to `then`.
    pub fn of_table<T: Send>(
        table: &Table,
        positions: &[usize],
        job: &Job,
        then: impl FnOnce(Series, &Identity) -> Result<T> + Send,
    ) -> Result<T> {
        Self::check_types(&table.schema, positions)?;
        job.parallel(|| {
            let chunking = Chunking::of(table)?;
            let read = |&at: &usize| Ok((at, Column::of(table, at, &chunking)?));
            let columns: BTreeMap<_, _> = positions.par_iter().map(read).collect::<Result<_>>()?;
            let all: Vec<_> = columns.values().collect();
            let (series, _) = Series::of_columns(&all, &chunking, job)?;
            then(
                series,
                &Identity::new(&table.schema, positions, |at| &columns[&at]),
            )
        })
    }

    fn place(&self, row: u32) -> ChunkPosition {
        self.chunking.map_or((0, 0), |chunks| chunks.locate(row))
    }

    fn metric_name(&self, place: ChunkPosition) -> Cow<'a, [u8]> {
        let in_maps = || {
            let mut entries =
                (self.maps.iter()).flat_map(|map| map.chunks[place.0].entries(place.1));
            let found = entries.find(|(key, _)| *key == LabelName::METRIC.as_str().as_bytes());
            found.map(|(_, value)| value.into())
        };
        let own = self.name.as_ref().and_then(|name| name.text(place));
        own.or_else(in_maps).unwrap_or_default()
    }

    /// Calls `visit` with the hashed key, the label and the value of each of a row's tags, in the
    /// order of the keys. `all` is room to sort them in.
    #[inline(always)]
    fn visit_tags<'s>(
        &'s self,
        place: ChunkPosition,
        all: &mut Vec<RowTag<'s>>,
        mut visit: impl FnMut(&[u8], &[u8], &[u8]),
    ) {
        let columns = self.tags.iter().filter_map(|tag| {
            Some((
                tag.key.as_bytes(),
                tag.label.as_str().as_bytes(),
                tag.text(place)?,
            ))
        });
        if self.is_plain {
            return columns.for_each(|(key, label, value)| visit(key, label, &value));
        }
        all.extend(columns.map(|(key, label, value)| (key.into(), label, value)));
        for (key, value) in (self.maps.iter()).flat_map(|map| map.chunks[place.0].entries(place.1))
        {
            let label = LabelName::new(str::from_utf8(key).unwrap_or_default());
            let hashed = match label.column() {
                _ if label == LabelName::METRIC => continue,
                column if column.as_str().len() == key.len() => key.into(),
                column => String::from(column).into_bytes().into(),
            };
            all.push((hashed, key, value.into()));
        }
        // The sort is stable, so of two tags with one key a column wins over a map's entry.
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        (all.drain(..)).for_each(|(key, label, value)| visit(&key, label, &value));
    }

    /// Hashes the message of each of `rows`. Unless it is `for_id`, the message leaves out the type
    /// and empty values.
    fn hashes<T: Send + Default + Clone>(
        &self,
        rows: &[u32],
        for_id: bool,
        hash: impl Fn(&[u8]) -> T + Sync,
        job: &Job,
    ) -> Result<Vec<T>> {
        let mut hashes = vec![T::default(); rows.len()];
        let steps = hashes.par_chunks_mut(STEP).zip(rows.par_chunks(STEP));
        steps.with_max_len(1).try_for_each(|(hashes, rows)| {
            let (mut bytes, mut room) = (Vec::new(), Vec::new());
            let mut last_type = (None, self.default_type);
            for (&row, hashed) in rows.iter().zip(hashes) {
                let place = self.place(row);
                let column = self.metric_type.as_ref().filter(|_| for_id);
                let metric_type = column.and_then(|column| column.text(place));
                if metric_type != last_type.0 {
                    let code = (metric_type.as_deref()).map_or(Ok(self.default_type), type_code)?;
                    last_type = (metric_type, code);
                }
                bytes.clear();
                bytes.extend_from_slice(&self.metric_name(place));
                bytes.extend([END, last_type.1]);
                self.visit_tags(place, &mut room, |key, _, value| {
                    if for_id || !value.is_empty() {
                        bytes.extend_from_slice(key);
                        bytes.push(END);
                        bytes.extend_from_slice(value);
                        bytes.push(END);
                    }
                });
                *hashed = hash(&bytes);
            }
            job.check()
        })?;
        Ok(hashes)
    }

    /// The `timeseries_id` of each of `rows`. Call it inside [`Job::parallel`].
    pub fn ids(&self, rows: &[u32], job: &Job) -> Result<Vec<i64>> {
        let sip = |message: &[u8]| SipHasher24::new().hash(message).cast_signed();
        self.hashes(rows, true, sip, job)
    }

    /// For each of `rows`, a number that is equal for rows of one series, in any table. Call it
    /// inside [`Job::parallel`].
    pub fn series_keys(&self, rows: &[u32], job: &Job) -> Result<Vec<u128>> {
        self.hashes(rows, false, xxh3_128, job)
    }

    /// The labels of each of `rows`. Equal texts share their memory.
    pub fn labels(&self, rows: &[u32]) -> Vec<Labels> {
        let (mut texts, mut room) = (HashSet::<Arc<str>>::new(), Vec::new());
        let mut shared = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            texts.get_or_insert_with(&*text, |text| text.into()).clone()
        };
        let of_row = |&row: &u32| {
            let (place, mut labels) = (self.place(row), Labels::with_capacity(self.tags.len() + 1));
            let mut add = |label: &[u8], value: &[u8]| {
                labels.extend((!value.is_empty()).then(|| (shared(label), shared(value))));
            };
            add(
                LabelName::METRIC.as_str().as_bytes(),
                &self.metric_name(place),
            );
            self.visit_tags(place, &mut room, |_, label, value| add(label, value));
            labels.sort_by(|a, b| a.0.cmp(&b.0));
            labels.dedup_by(|a, b| a.0 == b.0);
            labels
        };
        rows.iter().map(of_row).collect()
    }

    /// The labels of each of `rows` as [`write_label_key`] gives them, one after the other, and
    /// where each begins and the last ends.
    pub fn label_keys(&self, rows: &[u32]) -> (Vec<u8>, Vec<usize>) {
        const METRIC: &[u8] = b"__name__";
        let (mut keys, mut starts, mut room) = (Vec::new(), vec![0], Vec::new());
        for &row in rows {
            let (place, start) = (self.place(row), keys.len());
            let (mut last, mut is_sound) = (0..0, true);
            let mut add = |label: &[u8], value: &[u8]| {
                if !value.is_empty() {
                    is_sound &= keys[last.clone()] < *label;
                    last = keys.len()..keys.len() + label.len();
                    for text in [label, value] {
                        is_sound &= text.is_ascii() || str::from_utf8(text).is_ok();
                        keys.extend_from_slice(text);
                        keys.push(END);
                    }
                }
            };
            let mut name = Some(self.metric_name(place));
            self.visit_tags(place, &mut room, |_, label, value| {
                if let Some(name) = name.take_if(|_| label >= METRIC) {
                    add(METRIC, &name);
                }
                add(label, value);
            });
            add(METRIC, &name.unwrap_or_default());
            // Tags come in the order of their columns' names, which is nearly always that of labels.
            if is_sound {
                seal(&mut keys[start..]);
            } else {
                keys.truncate(start);
                write_label_key(&self.labels(&[row])[0], &mut keys);
            }
            starts.push(keys.len());
        }
        (keys, starts)
    }
}

/// Quickwit's code for a metric type, given as digits or by its OTLP or Prometheus name.
pub fn type_code(text: &[u8]) -> Result<u8> {
    let text = String::from_utf8_lossy(text);
    match &*text.to_ascii_lowercase().replace([' ', '_', '-'], "") {
        "" | "gauge" | "unknown" | "untyped" | "info" | "stateset" => Ok(0),
        "sum" | "counter" => Ok(1),
        "histogram" | "gaugehistogram" => Ok(2),
        "exponentialhistogram" => Ok(3),
        "summary" | "sketch" => Ok(SKETCH_TYPE),
        _ => text.parse().map_err(|_| {
            Error::Data(format!(
                "metric_type {text:?} is unknown; use a code from 0 to 255, or gauge, sum, \
                 counter, histogram, exponential_histogram or summary"
            ))
        }),
    }
}

/// A table's distinct label sets.
pub struct LabelSets {
    /// Each row's set. Two sets may be equal, as a null and an empty value mean the same.
    pub of_row: Vec<u32>,
    /// The sets.
    pub sets: Vec<Labels>,
}

impl LabelSets {
    /// The labels that the columns at `positions` hold.
    pub fn of(table: &Table, positions: &[usize], job: &Job) -> Result<Self> {
        Identity::of_table(table, positions, job, |series, identity| {
            Ok(Self {
                sets: identity.labels(&series.first_rows),
                of_row: series.of_row,
            })
        })
    }
}

/// Each row's `timeseries_id`, computed once per series.
pub fn timeseries_ids(
    table: &Table,
    time_column: Option<&str>,
    tags: Option<&[String]>,
    job: &Job,
) -> Result<Int64Array> {
    check_unique_names(&table.schema)?;
    let time_column = time::find_column(&table.schema, time_column)?;
    let positions = Roles::of(&table.schema, time_column, tags)?.hashed();
    Identity::of_table(table, &positions, job, |series, identity| {
        let ids = identity.ids(&series.first_rows, job)?;
        let of_row = series.of_row.par_iter().map(|&number| ids[number as usize]);
        Ok(of_row.collect::<Vec<_>>().into())
    })
}
