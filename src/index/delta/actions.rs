//! The actions of Delta's log, as JSON.

use serde_json::{Value, json};

use super::schema::ViewSchema;
use super::statistics::statistics;
use crate::index::Columns;
use crate::index::catalog::commit::{Commit, Operation};
use crate::index::catalog::handle::file_name;
use crate::split::SplitMetadata;

/// The name of the engine, and of a writer feature that makes all other writers refuse the table.
pub(super) const ENGINE: &str = "sortsplit";

/// The first action of each version. It says whose version this is.
pub(super) fn commit_info(commit: &Commit) -> Value {
    json!({"commitInfo": {
        "timestamp": commit.time_ms,
        "operation": commit.operation.name(),
        "operationParameters": {},
        "engineInfo": ENGINE,
        "txnId": commit.id,
        "indexUid": commit.index_uid,
    }})
}

/// The `protocol` and `metaData` of a table with this schema.
pub(super) fn table(index_uid: &str, schema: &ViewSchema) -> [Value; 2] {
    let features: Vec<_> = schema.features.iter().chain([&ENGINE]).collect();
    let mut protocol =
        json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features});
    if !schema.features.is_empty() {
        protocol["minReaderVersion"] = 3.into();
        protocol["readerFeatures"] = json!(schema.features);
    }
    let mut description = "A read-only view of a sortsplit index.".to_owned();
    if !schema.left_out.is_empty() {
        description += &format!(" It lacks these columns: {}.", schema.left_out.join(", "));
    }
    let hex = blake3::hash(index_uid.as_bytes()).to_hex();
    let uuid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]);
    let metadata = json!({
        "id": uuid.join("-"),
        "description": description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": schema.fields}).to_string(),
        "partitionColumns": [],
        "configuration": {},
    });
    [json!({"protocol": protocol}), json!({"metaData": metadata})]
}

/// Makes a split part of the table. One that the commit does not bring is only described anew.
pub(super) fn add(
    split: &SplitMetadata,
    is_new: bool,
    commit: &Commit,
    columns: &Columns,
) -> Value {
    json!({"add": {
        "path": path(&split.split_id),
        "partitionValues": {},
        "size": split.size_bytes,
        "modificationTime": commit.time_ms,
        "dataChange": is_new && changes_rows(commit),
        "stats": statistics(split, columns),
    }})
}

/// Takes out the splits that a commit removes.
pub(super) fn removes(commit: &Commit) -> impl Iterator<Item = Value> {
    let gone = commit.removed.iter().map(|split_id| path(split_id));
    gone.map(|path| {
        json!({"remove": {"path": path, "deletionTimestamp": commit.time_ms, "dataChange": changes_rows(commit)}})
    })
}

/// Readers that follow the table as a stream pass over a commit that only moves rows.
fn changes_rows(commit: &Commit) -> bool {
    commit.operation != Operation::Compact || commit.rows_removed != Some(0)
}

fn path(split_id: &str) -> String {
    format!("data/{}", file_name(split_id))
}
