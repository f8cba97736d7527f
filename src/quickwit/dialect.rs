//! Sort schemas in Quickwit's spelling.

use crate::model::{SchemaColumn, SortSchema, names};
use crate::{Error, Result};

/// Quickwit takes these endings of a name for a type.
const TYPE_SUFFIXES: [&str; 6] = ["__s", "__i", "__nf", "__sk", "__cpcsk", "__isk"];
/// It gives these names a type or a place of their own.
const SPECIAL_NAMES: [&str; 6] = [
    "tiebreaker",
    "metric_value",
    names::VALUE,
    names::TIMESTAMP,
    names::TIMESTAMP_SECS,
    names::SORTED_SERIES,
];

/// The text of `qh.sort_fields`. It has no name and no metadata-only columns.
pub fn to_quickwit(schema: &SortSchema) -> Result<String> {
    let refuse = |problem: String| {
        Err(Error::Schema(format!(
            "Quickwit would mishandle the sort schema \"{schema}\": {problem}"
        )))
    };
    let ending = "end its sort columns with \"timeseries_id|timestamp\"";
    let [tags @ .., id, time] = schema.sort_columns() else {
        return refuse(ending.into());
    };
    if id.name != names::TIMESERIES_ID || !names::is_time(&time.name) {
        return refuse(ending.into());
    }
    if id.descending {
        return refuse("it merges by ascending timeseries_id only; remove the '-'".into());
    }
    if !time.descending {
        return refuse("it merges by descending time only; remove the '+'".into());
    }
    let is_misread = |name: &str| {
        name.contains(['/', ':'])
            || SPECIAL_NAMES.contains(&name)
            || TYPE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
    if let Some(tag) = tags.iter().find(|tag| is_misread(&tag.name)) {
        return refuse(format!(
            "it does not read \"{}\" as the name of a tag; rename the column, or move it after '&'",
            tag.name
        ));
    }
    Ok(SortSchema::new(
        &[
            tags,
            &[id.clone(), SchemaColumn::new(names::TIMESTAMP_SECS)],
        ]
        .concat(),
        &[],
    )?
    .to_string())
}

/// Reads `qh.sort_fields`. There `|&` marks where compaction stops comparing, and the columns
/// after it still order the rows.
pub fn from_quickwit(text: &str) -> Result<SortSchema> {
    let body = text.split_once('=').map_or(text, |(_, body)| body);
    let body = body.rsplit_once('/').map_or(body, |(body, _)| body);
    let columns = body.split('|').map(|piece| {
        let mut parts = piece.trim_start_matches('&').split(':');
        let name = parts.next().unwrap_or_default();
        let (direction, name) = match parts.next_back() {
            Some(direction) => (direction, name),
            None if name.starts_with(['+', '-']) => name.split_at(1),
            None if name.ends_with(['+', '-']) => {
                (&name[name.len() - 1..], &name[..name.len() - 1])
            }
            None => ("", name),
        };
        let name = TYPE_SUFFIXES
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
        let mut column = SchemaColumn::new(name);
        column.descending = direction == "-" || (column.descending && direction != "+");
        column
    });
    SortSchema::new(&columns.collect::<Vec<_>>(), &[])
}
