//! Checks the order of the rows, and what the footer keys say of them.

use std::cmp::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, i256};
use regex::bytes::Regex;
use serde_json::Value;

use crate::model::{SortSchema, SortSpec};
use crate::sort::{self, Sorted};
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::summary::SplitSummary;
use crate::split::{SplitMetadata, footer};
use crate::{Job, Result, Table};

pub fn check(file: &ParquetFile, claimed: &SplitMetadata, job: &Job) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    let (schema, parquet) = (file.schema(), file.parquet());
    let leaves = parquet.file_metadata().schema_descr();
    let declared = match footer::key(parquet, footer::EXPORT_KEY) {
        Some(_) => footer::portable_sorting_columns(claimed, &schema, leaves),
        None => footer::sorting_columns(claimed, leaves),
    };
    if parquet
        .row_groups()
        .iter()
        .any(|group| group.sorting_columns().map_or(&[][..], Vec::as_slice) != declared)
    {
        problems.push(format!(
            "sorting_columns does not agree with the sort schema \"{}\"",
            claimed.sort_schema
        ));
    }
    if claimed.num_rows != file.num_rows() {
        problems.push(format!(
            "the footer keys say {} rows, and the row groups have {}",
            claimed.num_rows,
            file.num_rows()
        ));
    }

    let spec = SortSpec {
        tags: None,
        ..claimed.spec()
    };
    let wanted = |name: &String| {
        spec.schema.contains(name)
            || spec.time_column.as_ref() == Some(name)
            || claimed.layout.derived_column() == Some(name.as_str())
    };
    let columns = schema
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .filter(wanted)
        .collect();
    let scan = file.scan(
        &Query::default(),
        &ReadOptions {
            columns: Some(columns),
            strings: Strings::Stored,
            ..ReadOptions::default()
        },
        job,
    )?;
    let empty = Table::new(scan.schema(), Vec::new());
    let mut summary = SplitSummary::new(&sort::sort(&empty, &spec, job)?);
    let mut orders = vec![(0, spec.clone())];
    if let Some(implied) = claimed.layout.implied_order() {
        orders.push((1, SortSchema::parse(implied)?.into()));
    }
    let mut regexes = Vec::new();
    for (slot, regex) in claimed.regexes.iter().enumerate() {
        match regex.as_deref().map(Regex::new) {
            Some(Err(error)) => problems.push(format!(
                "the regex of \"{}\" is invalid: {error}",
                spec.schema.columns()[slot].name
            )),
            compiled => regexes.extend(compiled.and_then(Result::ok).map(|regex| (slot, regex))),
        }
    }

    let (mut before, mut done): (Option<RecordBatch>, u64) = (None, 0);
    for batch in scan {
        let batch = batch?;
        let rows = sort::sort(&batch.clone().into(), &spec, job)?;
        let seam = before.iter().cloned().chain([batch.slice(0, 1)]);
        let seam = Table::new(batch.schema(), seam.collect());
        for (number, order) in std::mem::take(&mut orders) {
            let misplaced = |rows: &[u32]| {
                (0..)
                    .zip(rows)
                    .find_map(|(at, &row)| (at != row).then_some(row))
            };
            let within = match number {
                0 => misplaced(rows.order()),
                _ => misplaced(&sort::sort_indices(&batch.clone().into(), &order, job)?),
            };
            match misplaced(&sort::sort_indices(&seam, &order, job)?)
                .map(|_| 0)
                .or(within)
            {
                Some(row) => problems.push(format!(
                    "the rows are not sorted by \"{}\": row {} is out of order",
                    order.schema,
                    done + u64::from(row)
                )),
                None => orders.push((number, order)),
            }
        }
        summary.add(&rows, job)?;
        for (slot, value) in unmatched(&rows, &mut regexes) {
            problems.push(format!(
                "the regex of \"{}\" does not match the value {value:?}",
                spec.schema.columns()[slot].name
            ));
        }
        done += batch.num_rows() as u64;
        before = Some(batch.slice(batch.num_rows() - 1, 1));
    }
    problems.extend(disagreements(claimed, &summary));
    Ok(problems)
}

/// The slots with a value that their regex misses. Those regexes are removed.
fn unmatched(rows: &Sorted, regexes: &mut Vec<(usize, Regex)>) -> Vec<(usize, String)> {
    let (slots, mut found) = (rows.slots(), Vec::new());
    regexes.retain(|(slot, regex)| {
        let Some(column) = slots[*slot].map(|position| &rows.columns()[position]) else {
            return true;
        };
        let distinct = column
            .per_series
            .as_ref()
            .map_or(rows.order(), |coded| &coded.rows);
        let missed = distinct
            .iter()
            .filter_map(|&row| column.flat().get(row))
            .find(|value| !regex.is_match(value));
        found.extend(missed.map(|value| {
            (
                *slot,
                String::from_utf8_lossy(value).chars().take(80).collect(),
            )
        }));
        missed.is_none()
    });
    found
}

fn disagreements(claimed: &SplitMetadata, summary: &SplitSummary) -> Vec<String> {
    let actual = summary.metadata(String::new(), claimed.layout);
    let mut problems = Vec::new();
    let mut compare = |what: &str, said: Value, found: Value| {
        if said != found {
            problems.push(format!(
                "the footer gives {what} as {said}, and the rows have {found}"
            ));
        }
    };
    compare(
        "the schema's columns",
        claimed.slot_columns.clone().into(),
        actual.slot_columns.into(),
    );
    compare(
        "the null counts",
        claimed.null_counts.clone().into(),
        actual.null_counts.into(),
    );
    compare(
        "the time range",
        serde_json::json!(claimed.time),
        serde_json::json!(actual.time),
    );
    // Another system may leave the first and last key out.
    if claimed.format_version > 0 || !claimed.first_key.is_empty() {
        compare(
            "the first key",
            claimed.first_key.clone().into(),
            actual.first_key.into(),
        );
        compare(
            "the last key",
            claimed.last_key.clone().into(),
            actual.last_key.into(),
        );
    }
    for (slot, column) in claimed.sort_schema.columns().iter().enumerate() {
        let Some((data_type, min, max)) = summary.extremes(slot) else {
            continue;
        };
        for (what, said, found, wrong) in [
            ("minimum", &claimed.min_values[slot], min, Ordering::Greater),
            ("maximum", &claimed.max_values[slot], max, Ordering::Less),
        ] {
            if !said.is_null() && order(said, &found, data_type).is_none_or(|order| order == wrong)
            {
                problems.push(format!(
                    "the footer gives the {what} of \"{}\" as {said}, and a row has {found}",
                    column.name
                ));
            }
        }
    }
    problems
}

/// Orders two JSON forms of values of one type; none where one is not such a form.
fn order(left: &Value, right: &Value, data_type: &DataType) -> Option<Ordering> {
    fn by<T: Ord>(
        left: &Value,
        right: &Value,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Option<Ordering> {
        Some(read(left)?.cmp(&read(right)?))
    }
    if data_type.is_floating() {
        let float = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        return Some(float(left)?.total_cmp(&float(right)?));
    }
    match right {
        _ if data_type.is_decimal() => by(left, right, |value| {
            i256::from_string(&value.as_str()?.replace('.', ""))
        }),
        Value::Bool(_) => by(left, right, Value::as_bool),
        Value::Number(_) => by(left, right, |value| value.as_number()?.as_i128()),
        _ => by(left, right, |value| value.as_str().map(str::to_owned)),
    }
}
