//! Which files of a Delta table hold only live rows, by its log.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use bytes::Bytes;
use foldhash::HashSet;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

pub(super) const DELTA_LOG: &str = "_delta_log";

#[derive(Deserialize)]
struct DeltaAction {
    add: Option<DeltaFile>,
    remove: Option<DeltaFile>,
}

#[derive(Deserialize)]
struct DeltaFile {
    path: String,
    /// It marks some of the file's rows as deleted.
    #[serde(rename = "deletionVector")]
    deletion_vector: Option<IgnoredAny>,
}

/// The places of the table's live files that have no deletion vector. A file is left out where the
/// newest Parquet checkpoint and the commits after it do not show that.
pub(super) fn wholly_live_files(table: &Location, job: &Job) -> Result<HashSet<String>> {
    let log = table.join(DELTA_LOG).list(job)?;
    let (mut commits, mut checkpoints) = (BTreeMap::new(), BTreeMap::<u64, Vec<&Entry>>::new());
    for file in &log {
        let (version, kind) = file.name.split_once('.').unwrap_or_default();
        match version.parse::<u64>() {
            Ok(version) if kind == "json" => drop(commits.insert(version, file)),
            Ok(version) if kind.starts_with("checkpoint.") && kind.ends_with(".parquet") => {
                checkpoints.entry(version).or_default().push(file);
            }
            _ => {}
        }
    }
    let (mut paths, mut next) = (HashSet::default(), 0);
    let in_file = |file: &Entry, error: Error| error.context(&file.location);
    if let Some((version, parts)) = checkpoints.pop_last() {
        for part in parts {
            let bytes = part.location.read(job)?;
            add_checkpoint(bytes, &mut paths).map_err(|error| in_file(part, error))?;
        }
        next = version.saturating_add(1);
    }
    for (version, commit) in commits.split_off(&next) {
        // A commit that is missing may have removed any file.
        if version != next {
            paths.clear();
        }
        let bytes = commit.location.read(job)?;
        apply_commit(&bytes, &mut paths).map_err(|error| in_file(commit, error))?;
        next = version.saturating_add(1);
    }
    let place = |path: &String| table.join(&percent_decode_str(path).decode_utf8_lossy());
    Ok(paths.iter().map(|path| place(path).to_string()).collect())
}

fn apply_commit(bytes: &[u8], paths: &mut HashSet<String>) -> Result<()> {
    let actions = serde_json::Deserializer::from_slice(bytes).into_iter::<DeltaAction>();
    let actions = (actions.collect::<Result<Vec<_>, _>>())
        .map_err(|error| Error::Source(format!("it is no commit of a Delta table: {error}")))?;
    // A commit may remove a file and add it again, in either order.
    for file in actions.iter().filter_map(|action| action.remove.as_ref()) {
        paths.remove(&file.path);
    }
    for file in actions.into_iter().filter_map(|action| action.add) {
        match file.deletion_vector {
            Some(_) => paths.remove(&file.path),
            None => paths.insert(file.path),
        };
    }
    Ok(())
}

fn add_checkpoint(bytes: Bytes, paths: &mut HashSet<String>) -> Result<()> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let wanted = ["add.path", "add.deletionVector"];
    let columns = ProjectionMask::columns(reader.parquet_schema(), wanted);
    for batch in reader.with_projection(columns).build()? {
        let batch = batch?;
        let adds = batch
            .column_by_name("add")
            .and_then(|adds| adds.as_struct_opt());
        let Some((adds, names)) = adds.and_then(|adds| Some((adds, adds.column_by_name("path")?)))
        else {
            continue;
        };
        let (names, vectors) = (
            cast(names, &DataType::Utf8)?,
            adds.column_by_name("deletionVector"),
        );
        let is_whole =
            |row| adds.is_valid(row) && vectors.is_none_or(|vectors| vectors.is_null(row));
        let rows = names.as_string::<i32>().iter().enumerate();
        paths.extend(
            rows.filter_map(|(row, name)| name.filter(|_| is_whole(row)).map(str::to_owned)),
        );
    }
    Ok(())
}
