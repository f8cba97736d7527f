//! A query and a choice of columns, bound to one file.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};

use parquet::basic::Encoding;

use super::condition::Condition;
use super::file::ParquetFile;
use super::query::Query;
use super::statistics::ColumnStatistics;
use super::stats::ReadStats;
use super::summary::Bounds;
use crate::core::time::TimeUnit;
use crate::core::types;
use crate::model::{no_such_column, time};
use crate::{Error, Result};

/// The Arrow type of string columns that are not nested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strings {
    /// What the file declares.
    #[default]
    Declared,
    /// `Dictionary(Int32, Utf8)`.
    Dictionary,
    /// `Dictionary(Int32, Utf8)` where the file stores a dictionary, else `Utf8`. The fastest.
    Stored,
    /// `Utf8`.
    Plain,
}

/// How to read.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The columns to return, in this order; all by default.
    pub columns: Option<Vec<String>>,
    /// The type of string columns.
    pub strings: Strings,
    /// The most rows in a batch. Wide rows make batches shorter.
    pub batch_rows: Option<usize>,
    /// The row groups to consider; all by default.
    pub row_groups: Option<Range<usize>>,
    /// The time column, where the file does not say and it is not found by itself.
    pub time_column: Option<String>,
    /// The unit of an integer time column.
    pub time_unit: Option<TimeUnit>,
}

pub(super) struct ReadPlan {
    pub file: ParquetFile,
    pub conditions: Vec<Condition>,
    /// Every column; those of the conditions in the type that is cheapest to test.
    pub tested_fields: Fields,
    /// Every column; those to return in their type.
    pub fields: Fields,
    /// The columns to return, as in `schema`.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,

    pub row_groups: Range<usize>,
    pub batch_rows: Option<usize>,
    /// Whether it runs in the thread pool, and may hold several pages of a column to keep that busy.
    pub is_parallel: bool,
    /// What is known before any row group is looked at.
    pub stats: ReadStats,
}

impl ReadPlan {
    pub fn new(file: &ParquetFile, query: &Query, options: &ReadOptions) -> Result<Self> {
        let declared = file.schema();
        let conditions = conditions(file, query, options)?;
        let columns = chosen_columns(&declared, options.columns.as_deref())?;
        let fields = retyped(file, options.strings, &columns);
        let tested: Vec<_> = conditions.iter().flat_map(Condition::columns).collect();
        let returned: Fields = columns.iter().map(|&at| fields[at].clone()).collect();
        (returned.iter())
            .try_for_each(|field| types::check_depth(field))
            .map_err(|error| error.context(file.name()))?;

        // The metadata speaks of the time column that the split was written with.
        let is_own_time = options.time_column.is_none() && options.time_unit.is_none();
        let is_skipped = file.split().is_some_and(|split| {
            is_own_time && query.misses_time(split) || query.skips_by_labels(split).is_some()
        });
        let available = match is_skipped {
            true => 0,
            false => file.parquet().num_row_groups(),
        };
        let wanted = options.row_groups.clone().unwrap_or(0..available);
        Ok(Self {
            file: file.clone(),
            tested_fields: match conditions.is_empty() {
                true => Fields::empty(),
                false => retyped(file, Strings::Stored, &tested),
            },
            conditions,
            fields,
            schema: Arc::new(Schema::new_with_metadata(
                returned,
                declared.metadata().clone(),
            )),
            columns,
            row_groups: wanted.start..wanted.end.min(available),
            batch_rows: options.batch_rows,
            is_parallel: false,
            stats: ReadStats {
                splits: 1,
                splits_skipped: is_skipped.into(),
                rows: file.num_rows(),
                size_bytes: file.size_bytes(),
                bytes_read: file.footer_bytes(),
                ..ReadStats::default()
            },
        })
    }
}

fn chosen_columns(schema: &Schema, names: Option<&[String]>) -> Result<Vec<usize>> {
    let Some(names) = names else {
        return Ok((0..schema.fields().len()).collect());
    };
    let mut chosen = Vec::new();
    for name in names {
        let (column, _) =
            (schema.fields().find(name)).ok_or_else(|| no_such_column("columns", name, schema))?;
        if chosen.contains(&column) {
            return Err(Error::Argument(format!(
                "columns names \"{name}\" twice; name it once"
            )));
        }
        chosen.push(column);
    }
    Ok(chosen)
}

/// Every column, with the strings among `columns` under their type.
fn retyped(file: &ParquetFile, strings: Strings, columns: &[usize]) -> Fields {
    let mut fields = file.schema().fields().to_vec();
    for &column in columns {
        let field = &mut fields[column];
        let data_type = match strings {
            _ if !types::is_string(field.data_type()) => continue,
            Strings::Declared => continue,
            Strings::Plain => DataType::Utf8,
            Strings::Stored if !has_dictionaries(file, column) => DataType::Utf8,
            _ => DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
        };
        Arc::make_mut(field).set_data_type(data_type);
    }
    fields.into()
}

/// Whether every data page of a column refers to a dictionary, as far as the footer tells.
fn has_dictionaries(file: &ParquetFile, column: usize) -> bool {
    const BY_DICTIONARY: [Encoding; 2] = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
    file.parquet().row_groups().iter().all(|group| {
        let chunk = group.column(file.leaves(column).start);
        match chunk.page_encoding_stats_mask() {
            Some(of_pages) => of_pages.encodings().all(|e| BY_DICTIONARY.contains(&e)),
            None => chunk.encodings().any(|e| BY_DICTIONARY.contains(&e)),
        }
    })
}

/// Labels come first: they are cheaper to test, and on sorted rows they leave fewer times to test.
fn conditions(file: &ParquetFile, query: &Query, options: &ReadOptions) -> Result<Vec<Condition>> {
    let mut conditions = Vec::new();
    for matcher in query.selector.matchers() {
        conditions.push(Condition::Label {
            homes: matcher.homes(&file.schema())?,
            matcher: matcher.clone(),
        });
    }
    if query.has_time_range() {
        conditions.push(time_condition(file, query, options)?);
    }
    Ok(conditions)
}

fn time_condition(file: &ParquetFile, query: &Query, options: &ReadOptions) -> Result<Condition> {
    let (schema, name) = (file.schema(), file.name());
    let recorded = file.split().and_then(|split| split.time.as_ref());
    let given = (options.time_column.as_deref()).or(recorded.map(|time| time.column.as_str()));
    let column = time::find_column(&schema, given)?.ok_or_else(|| {
        Error::Argument(format!(
            "start and end need a time column, and {name} has none; name one with time_column="
        ))
    })?;
    let field = schema.field(column);
    if !time::has_ticks(field.data_type()) && !field.data_type().is_null() {
        return Err(Error::Argument(format!(
            "the time column \"{}\" of {name} has type {}; start and end need timestamps, dates \
             or integers, so name another with time_column=",
            field.name(),
            field.data_type()
        )));
    }
    let recorded = recorded.filter(|time| &time.column == field.name());
    let given = options.time_unit.or(recorded.and_then(|time| time.unit));
    let unit = time::unit_of(field, given, tick_range(file, column));
    let has_times = !field.data_type().is_null() && file.num_rows() > 0;
    let ticks = query.ticks(unit).or((!has_times).then_some(0..0));
    let ticks = ticks.ok_or_else(|| {
        Error::Argument(format!(
            "the time column \"{}\" of {name} holds integers of unknown unit; give time_unit=, \
             or start and end as numbers",
            field.name()
        ))
    })?;
    Ok(Condition::Time { column, ticks })
}

fn tick_range(file: &ParquetFile, column: usize) -> Option<(i64, i64)> {
    let statistics = ColumnStatistics::of(file, column);
    let groups = file.parquet().row_groups().iter();
    let ranges = groups.filter_map(|group| match statistics.of_group(group).bounds {
        Bounds::Integer(min, max) => Some((min.try_into().ok()?, max.try_into().ok()?)),
        _ => None,
    });
    ranges.reduce(|(a, b), (min, max)| (i64::min(a, min), i64::max(b, max)))
}
