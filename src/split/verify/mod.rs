//! Checks a split against its own bytes.

mod keys;
mod pages;

use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use rayon::prelude::*;

use super::footer;
use super::read::ParquetFile;
use crate::job::catch_panic;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// One fault often shows in every page; this many reports are enough.
const MAX_PROBLEMS: usize = 50;

/// What is wrong with a split; nothing if it is sound. Fails only where the file cannot be fetched.
pub fn verify(location: &Location, job: &Job) -> Result<Vec<String>> {
    let bytes = location.read(job)?;
    let mut problems = job.parallel(|| {
        let mut problems = Vec::new();
        let outcome = catch_panic(|| {
            let file = ParquetFile::from_bytes(bytes.clone(), location.to_string())?;
            match footer::claimed_metadata(file.parquet(), file.name(), file.size_bytes())? {
                None => problems.push("the footer has no sort_schema, so this is not a split".into()),
                Some(claimed) => {
                    if file.split().is_none() {
                        problems.push("another program rewrote the file, and copied the footer keys of a split".into());
                    }
                    problems.extend(as_problems(catch_panic(|| keys::check(&file, &claimed, job)))?);
                }
            }
            let indexed = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional).parse_and_finish(&bytes);
            let indexed = indexed.map_err(|error| Error::from(error).context("the page index cannot be read"))?;
            let chunks: Vec<_> = (0..indexed.num_row_groups()).flat_map(|group| (0..file.schema().fields().len()).map(move |column| (group, column))).collect();
            let checked = chunks.into_par_iter().map(|(group, column)| {
                let place = format!("column \"{}\", row group {group}", file.schema().field(column).name());
                let found = as_problems(catch_panic(|| pages::check(&file, &indexed, &bytes, group, column, job)))?;
                Ok(found.into_iter().map(|problem| format!("{place}: {problem}")).collect())
            });
            Ok(checked.collect::<Result<Vec<Vec<String>>>>()?.concat())
        });
        problems.extend(as_problems(outcome)?);
        Ok(problems)
    })?;
    if problems.len() > MAX_PROBLEMS {
        let more = problems.split_off(MAX_PROBLEMS).len();
        problems.push(format!("and {more} more problems"));
    }
    Ok(problems)
}

/// Here damage is a finding rather than a failure.
fn as_problems(outcome: Result<Vec<String>>) -> Result<Vec<String>> {
    match outcome {
        Err(stop @ (Error::Interrupted | Error::Version(_))) => Err(stop),
        Err(Error::Internal(cause)) => Ok(vec![format!("cannot be decoded: {cause}")]),
        outcome => Ok(outcome.unwrap_or_else(|damage| vec![damage.to_string()])),
    }
}
