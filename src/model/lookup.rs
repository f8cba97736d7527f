//! Finding a table's column by the name that a user gives, and saying what was probably meant.

use std::collections::HashSet;

use arrow::datatypes::Schema;

use super::label::LabelName;
use crate::{Error, Result};

/// The position of the column that a user calls `name`. It may be stored under a marked name, if
/// another differs from it in letter case alone.
pub fn find_field(table: &Schema, name: &str) -> Option<usize> {
    let position = |name: &str| Some(table.fields().find(name)?.0);
    position(name).or_else(|| position(LabelName::of_column(name).marked_column().as_str()))
}

/// Refuses a table that has two columns of one name.
pub fn check_unique_names(table: &Schema) -> Result<()> {
    let mut seen = HashSet::new();
    match table
        .fields()
        .iter()
        .find(|field| !seen.insert(field.name()))
    {
        Some(field) => Err(Error::Data(format!(
            "the table has two columns named \"{}\"; rename or drop one",
            field.name()
        ))),
        None => Ok(()),
    }
}

/// The candidate that `name` is probably a misspelling of.
pub fn likely_name<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| {
        text.replace(|c: char| !c.is_alphanumeric(), "")
            .to_lowercase()
    };
    let name = fold(name);
    let allowed = (name.chars().count() / 3).min(2);
    candidates
        .map(|candidate| (strsim::osa_distance(&name, &fold(candidate)), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The error for an `argument` that names a column which `table` lacks.
pub fn no_such_column(argument: &str, name: &str, table: &Schema) -> Error {
    let columns = table.fields().iter().map(|field| field.name().as_str());
    let hint = match likely_name(name, columns) {
        Some(likely) => format!("did you mean \"{likely}\"?"),
        None => format!("the columns are {}", column_list(table)),
    };
    Error::Argument(format!(
        "{argument} names \"{name}\", and there is no such column; {hint}"
    ))
}

pub(super) fn column_list(table: &Schema) -> String {
    const SHOWN: usize = 20;
    let mut names: Vec<String> = table
        .fields()
        .iter()
        .take(SHOWN)
        .map(|field| format!("\"{}\"", field.name()))
        .collect();
    if table.fields().len() > SHOWN {
        names.push(format!("and {} more", table.fields().len() - SHOWN));
    }
    if names.is_empty() {
        return "none".to_owned();
    }
    names.join(", ")
}
