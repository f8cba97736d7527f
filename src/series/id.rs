//! `timeseries_id`, bit for bit as Quickwit computes it.
//!
//! SipHash-2-4 with a key of zeros, over `name FF type`, then `key FF value FF` for each tag that
//! is not null, in the byte order of the keys.

use std::borrow::Cow;

use arrow::array::Int64Array;
use arrow::datatypes::{DataType, Schema};
use rayon::prelude::*;
use siphasher::sip::SipHasher24;

use super::Series;
use super::column::{Chunking, Column, Kind, Number};
use super::tags::{is_sketch, is_unhashed, metric_type_code, tag_columns};
use crate::schema::{names, time, types};
use crate::{Error, Job, Result, Table};

const END: u8 = 0xff;
const SKETCH_TYPE: u8 = 4;
const STEP: usize = 2048;

/// The columns that identify a table's series.
pub struct Identity {
    name: Option<usize>,
    metric_type: Option<usize>,
    /// In the order of their names.
    tags: Vec<usize>,
    maps: Vec<usize>,
}

impl Identity {
    /// Finds them; see [`tag_columns`].
    pub fn new(
        table: &Schema,
        time_column: Option<usize>,
        tags: Option<&[String]>,
    ) -> Result<Self> {
        let find = |name| match table.fields().find(name) {
            Some((_, field)) if !types::is_label(field.data_type()) => Err(Error::Data(format!(
                "column \"{name}\" has type {}; cast it to strings or integers",
                field.data_type()
            ))),
            found => Ok(found.map(|(index, _)| index)),
        };
        let (maps, mut tags): (Vec<_>, Vec<_>) = (tag_columns(table, time_column, tags)?
            .into_iter())
        .partition(|&index| types::is_string_map(table.field(index).data_type()));
        tags.sort_by_key(|&index| table.field(index).name());
        Ok(Self {
            name: find(names::METRIC_NAME)?,
            metric_type: find(names::METRIC_TYPE)?,
            tags,
            maps,
        })
    }

    /// Their positions.
    pub fn columns(&self) -> Vec<usize> {
        (self
            .name
            .iter()
            .chain(&self.metric_type)
            .chain(&self.tags)
            .chain(&self.maps))
        .copied()
        .collect()
    }

    /// The id of each of `rows`. Call it inside [`Job::parallel`].
    pub fn ids<'a>(
        &self,
        table: &Schema,
        column: impl Fn(usize) -> &'a Column,
        rows: &[u32],
        job: &Job,
    ) -> Result<Vec<i64>> {
        let label = |&index: &usize| Label {
            key: table.field(index).name().as_bytes(),
            column: column(index),
            is_boolean: *types::value_type(table.field(index).data_type()) == DataType::Boolean,
        };
        let message = Message {
            name: self.name.as_ref().map(label),
            metric_type: self.metric_type.as_ref().map(label),
            default_type: if is_sketch(table) { SKETCH_TYPE } else { 0 },
            tags: self.tags.iter().map(label).collect(),
            maps: self.maps.iter().map(label).collect(),
        };
        let mut ids = vec![0; rows.len()];
        ids.par_chunks_mut(STEP)
            .zip(rows.par_chunks(STEP))
            .try_for_each(|(ids, rows)| {
                job.check()?;
                message.hash(rows, ids)
            })?;
        Ok(ids)
    }
}

struct Label<'a> {
    key: &'a [u8],
    column: &'a Column,
    is_boolean: bool,
}

impl<'a> Label<'a> {
    #[inline(always)]
    fn text(&self, (chunk, offset): (usize, usize)) -> Option<Cow<'a, [u8]>> {
        let value = self.column.chunks[chunk].get(offset)?;
        Some(match self.column.kind {
            Kind::Bytes => value.into(),
            _ if self.is_boolean => if value == [0] { &b"false"[..] } else { b"true" }.into(),
            Kind::Number(number @ Number::Signed(_)) => {
                (number.bits(value) as i64).to_string().into_bytes().into()
            }
            Kind::Number(number) => number.bits(value).to_string().into_bytes().into(),
        })
    }
}

struct Message<'a> {
    name: Option<Label<'a>>,
    metric_type: Option<Label<'a>>,
    default_type: u8,
    tags: Vec<Label<'a>>,
    maps: Vec<Label<'a>>,
}

impl Message<'_> {
    fn hash(&self, rows: &[u32], ids: &mut [i64]) -> Result<()> {
        let any = self
            .name
            .iter()
            .chain(&self.metric_type)
            .chain(&self.tags)
            .chain(&self.maps)
            .next();
        let (mut bytes, mut tags) = (Vec::new(), Vec::new());
        let mut last_type = (None, self.default_type);
        for (&row, id) in rows.iter().zip(ids) {
            let place = any.map_or((0, 0), |label| label.column.chunking.locate(row));
            let metric_type = self
                .metric_type
                .as_ref()
                .and_then(|label| label.text(place));
            if metric_type != last_type.0 {
                last_type.1 = metric_type
                    .as_deref()
                    .map_or(Ok(self.default_type), type_code)?;
                last_type.0 = metric_type;
            }
            bytes.clear();
            bytes.extend_from_slice(
                &self
                    .name
                    .as_ref()
                    .and_then(|label| label.text(place))
                    .unwrap_or_default(),
            );
            bytes.extend([END, last_type.1]);
            let mut put = |key: &[u8], value: &[u8]| {
                bytes.extend_from_slice(key);
                bytes.push(END);
                bytes.extend_from_slice(value);
                bytes.push(END);
            };
            let columns = self
                .tags
                .iter()
                .filter_map(|label| Some((label.key, label.text(place)?)));
            if self.maps.is_empty() {
                columns.for_each(|(key, value)| put(key, &value));
            } else {
                let entries = self
                    .maps
                    .iter()
                    .flat_map(|map| map.column.chunks[place.0].entries(place.1));
                tags.extend(columns);
                tags.extend(
                    entries
                        .filter(|(key, _)| is_hashed(key))
                        .map(|(key, value)| (key, value.into())),
                );
                // The sort is stable, so of two tags with one key a column wins over an entry.
                tags.sort_by_key(|tag| tag.0);
                tags.dedup_by_key(|tag| tag.0);
                tags.drain(..).for_each(|(key, value)| put(key, &value));
            }
            *id = SipHasher24::new().hash(&bytes) as i64;
        }
        Ok(())
    }
}

fn is_hashed(key: &[u8]) -> bool {
    !is_unhashed(key)
        && key != names::METRIC_NAME.as_bytes()
        && key != names::METRIC_TYPE.as_bytes()
}

/// The code of a value of `metric_type`.
pub fn type_code(text: &[u8]) -> Result<u8> {
    let text = String::from_utf8_lossy(text);
    metric_type_code(&text).ok_or_else(|| {
        Error::Data(format!(
            "metric_type {text:?} is unknown; use a code from 0 to 255, or gauge, sum, counter, \
             histogram, exponential_histogram or summary"
        ))
    })
}

/// Each row's `timeseries_id`, computed once per series.
pub fn timeseries_ids(
    table: &Table,
    time_column: Option<&str>,
    tags: Option<&[String]>,
    job: &Job,
) -> Result<Int64Array> {
    crate::schema::check_unique_names(&table.schema)?;
    let identity = Identity::new(
        &table.schema,
        time::find_column(&table.schema, time_column)?,
        tags,
    )?;
    job.parallel(|| {
        let (chunking, indexes) = (Chunking::of(table)?, identity.columns());
        let columns = indexes
            .par_iter()
            .map(|&index| Ok((index, Column::of(table, index, &chunking)?)));
        let columns: std::collections::BTreeMap<usize, Column> = columns.collect::<Result<_>>()?;
        let (series, _) =
            Series::of_columns(&columns.values().collect::<Vec<_>>(), &chunking, job)?;
        let ids = identity.ids(
            &table.schema,
            |index| &columns[&index],
            &series.first_rows,
            job,
        )?;
        Ok(series
            .of_row
            .par_iter()
            .map(|&number| ids[number as usize])
            .collect::<Vec<_>>()
            .into())
    })
}
