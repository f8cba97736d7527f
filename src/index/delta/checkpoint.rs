//! A Delta checkpoint: the actions that make up one version, as the rows of a Parquet file.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListBuilder, MapBuilder, MapFieldNames, RecordBatch,
    StringArray, StringBuilder, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use crate::Result;

/// The type of a member of an action.
enum Member {
    Text,
    Int,
    Long,
    Flag,
    Texts,
    /// A map of text. The view puts nothing into any.
    EmptyMap,
    Object(&'static [(&'static str, Member)]),
}

use Member::*;

const PROTOCOL: Member = Object(&[
    ("minReaderVersion", Int),
    ("minWriterVersion", Int),
    ("readerFeatures", Texts),
    ("writerFeatures", Texts),
]);
const METADATA: Member = Object(&[
    ("id", Text),
    ("name", Text),
    ("description", Text),
    (
        "format",
        Object(&[("provider", Text), ("options", EmptyMap)]),
    ),
    ("schemaString", Text),
    ("partitionColumns", Texts),
    ("createdTime", Long),
    ("configuration", EmptyMap),
]);
const ADD: Member = Object(&[
    ("path", Text),
    ("partitionValues", EmptyMap),
    ("size", Long),
    ("modificationTime", Long),
    ("dataChange", Flag),
    ("stats", Text),
]);
/// No row has these two. Tombstones serve only Delta's own vacuum, whose work gc does.
const REMOVE: Member = Object(&[
    ("path", Text),
    ("deletionTimestamp", Long),
    ("dataChange", Flag),
]);
const TXN: Member = Object(&[("appId", Text), ("version", Long), ("lastUpdated", Long)]);
const ACTIONS: [(&str, Member); 5] = [
    ("txn", TXN),
    ("add", ADD),
    ("remove", REMOVE),
    ("metaData", METADATA),
    ("protocol", PROTOCOL),
];

/// The file that holds these actions.
pub(super) fn encode(actions: &[Value]) -> Result<Vec<u8>> {
    let (fields, arrays) = members(&ACTIONS, &actions.iter().collect::<Vec<_>>())?;
    let batch = RecordBatch::from(StructArray::try_new(fields.into(), arrays, None)?);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

fn members(members: &[(&str, Member)], objects: &[&Value]) -> Result<(Vec<Field>, Vec<ArrayRef>)> {
    let columns = members.iter().map(|(name, member)| {
        let array = column(
            member,
            &objects
                .iter()
                .map(|object| &object[name])
                .collect::<Vec<_>>(),
        )?;
        Ok((Field::new(*name, array.data_type().clone(), true), array))
    });
    columns.collect()
}

fn column(member: &Member, values: &[&Value]) -> Result<ArrayRef> {
    let each = values.iter();
    Ok(match member {
        Text => Arc::new(each.map(|value| value.as_str()).collect::<StringArray>()),
        Long => Arc::new(each.map(|value| value.as_i64()).collect::<Int64Array>()),
        Int => cast(&column(&Long, values)?, &DataType::Int32)?,
        Flag => Arc::new(each.map(|value| value.as_bool()).collect::<BooleanArray>()),
        Texts => {
            let element = Field::new("element", DataType::Utf8, true);
            let mut lists = ListBuilder::new(StringBuilder::new()).with_field(element);
            lists.extend(each.map(|value| Some(value.as_array()?.iter().map(Value::as_str))));
            Arc::new(lists.finish())
        }
        EmptyMap => {
            let [entry, key, value] = ["key_value", "key", "value"].map(String::from);
            let names = Some(MapFieldNames { entry, key, value });
            let mut maps = MapBuilder::new(names, StringBuilder::new(), StringBuilder::new());
            for value in each {
                maps.append(value.is_object())?;
            }
            Arc::new(maps.finish())
        }
        Object(inner) => {
            let (fields, arrays) = members(inner, values)?;
            let present = each.map(|value| value.is_object()).collect();
            Arc::new(StructArray::try_new(fields.into(), arrays, Some(present))?)
        }
    })
}
