//! A field as `name` and `type`. Text cannot spell every nested type or a field's metadata, so such
//! a field also has `arrow`: an Arrow IPC schema in base64.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Form {
    name: String,
    #[serde(rename = "type")]
    data_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arrow: Option<String>,
}

fn encode(field: &FieldRef) -> Result<Form> {
    let mut arrow = None;
    if field.data_type().is_nested() || !field.metadata().is_empty() {
        let stream = StreamWriter::try_new(Vec::new(), &Schema::new([field.clone()]))?;
        arrow = Some(BASE64_STANDARD.encode(stream.into_inner()?));
    }
    Ok(Form {
        name: field.name().clone(),
        data_type: field.data_type().to_string(),
        arrow,
    })
}

fn decode(form: Form) -> Result<FieldRef> {
    let Some(text) = form.arrow else {
        return Ok(Arc::new(Field::new(
            form.name,
            form.data_type.parse()?,
            true,
        )));
    };
    let damaged = || Error::Corrupt(format!("column \"{}\" has no valid type", form.name));
    let schema = try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).map_err(|_| damaged())?)?;
    schema.fields().first().cloned().ok_or_else(damaged)
}

pub fn serialize<S: serde::Serializer>(field: &FieldRef, to: S) -> Result<S::Ok, S::Error> {
    encode(field)
        .map_err(serde::ser::Error::custom)?
        .serialize(to)
}

pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<FieldRef, D::Error> {
    decode(Form::deserialize(from)?).map_err(serde::de::Error::custom)
}
