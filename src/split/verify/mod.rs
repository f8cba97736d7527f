//! Checks a split against its own bytes.

mod keys;
mod pages;

use parquet::file::metadata::PageIndexPolicy;
use rayon::prelude::*;

use super::footer;
use super::origins::OriginReader;
use super::read::ParquetFile;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// One fault often shows in every page; this many reports are enough.
const MAX_PROBLEMS: usize = 50;
/// A file up to this size is fetched in one request, and a larger one piece by piece.
const MAX_LOADED_BYTES: u64 = 16 << 20;

/// What is wrong with a split; nothing if it is sound. Fails only where the file cannot be fetched.
pub fn verify(location: &Location, job: &Job) -> Result<Vec<String>> {
    let (object, name) = (location.open(job)?, location.to_string());
    let is_small = object.size() <= MAX_LOADED_BYTES;
    let loaded = is_small
        .then(|| object.read(0..object.size()))
        .transpose()?;
    let mut problems = job.parallel(|| {
        as_problems(|| {
            let file = match loaded {
                Some(bytes) => ParquetFile::from_bytes(bytes, name)?,
                None => ParquetFile::from_object(object, name)?,
            };
            let (keys, pages) = rayon::join(
                || as_problems(|| check_keys(&file, job)),
                || as_problems(|| check_chunks(&file, job)),
            );
            let origins = as_problems(|| {
                OriginReader::new(&file)?
                    .read_all(job, |_, _| ())
                    .map(|()| Vec::new())
            });
            Ok([keys?, pages?, origins?].concat())
        })
    })?;
    if problems.len() > MAX_PROBLEMS {
        let more = problems.split_off(MAX_PROBLEMS).len();
        problems.push(format!("and {more} more problems"));
    }
    Ok(problems)
}

fn check_keys(file: &ParquetFile, job: &Job) -> Result<Vec<String>> {
    let (parquet, schema) = (file.parquet(), file.schema());
    let Some(claimed) = footer::claimed_metadata(parquet, &schema, file.name(), file.size_bytes())?
    else {
        return Ok(vec![
            "the footer has no sort_schema, so this is not a split".into(),
        ]);
    };
    let mut problems = as_problems(|| keys::check(file, &claimed, job))?;
    if file.split().is_none() {
        let copied = "another program rewrote the file, and copied the footer keys of a split";
        problems.insert(0, copied.into());
    }
    Ok(problems)
}

fn check_chunks(file: &ParquetFile, job: &Job) -> Result<Vec<String>> {
    let read = |range| file.bytes(range);
    let indexed = footer::read_parquet(file.size_bytes(), PageIndexPolicy::Optional, &read)
        .map_err(|error| error.context("the page index cannot be read"))?;
    let schema = file.schema();
    let columns = schema.fields().len();
    let checked = (0..indexed.num_row_groups() * columns)
        .into_par_iter()
        .map(|chunk| {
            let (group, column) = (chunk / columns, chunk % columns);
            let found = as_problems(|| pages::check(file, &indexed, group, column, job))?;
            let name = schema.field(column).name();
            let placed = |problem| format!("column \"{name}\", row group {group}: {problem}");
            Ok(found.into_iter().map(placed).collect())
        });
    Ok(checked.collect::<Result<Vec<Vec<String>>>>()?.concat())
}

/// Here damage is a finding rather than a failure.
fn as_problems(check: impl FnOnce() -> Result<Vec<String>>) -> Result<Vec<String>> {
    match check() {
        Err(stop @ (Error::Interrupted | Error::Version(_) | Error::Internal(_))) => Err(stop),
        Err(unfetched @ (Error::Storage(_) | Error::NotFound(_) | Error::Transient { .. })) => {
            Err(unfetched)
        }
        outcome => Ok(outcome.unwrap_or_else(|damage| vec![damage.to_string()])),
    }
}
