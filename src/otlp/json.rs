//! A span's events and links as OTLP JSON, which is the same text whichever encoding they came in.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::model::{AnyValue, Event, KeyValue, Link};
use super::value::Number;

/// The text of a list; empty for an empty one.
pub fn list_text(items: &[impl Serialize]) -> String {
    match items {
        [] => String::new(),
        _ => serde_json::to_string(items).expect("every key is a string"),
    }
}

/// Writes an object of those members whose condition holds.
macro_rules! object {
    ($to:ident, $($key:literal: $value:expr, if $is_there:expr;)*) => {{
        let mut map = $to.serialize_map(None)?;
        $(if $is_there {
            map.serialize_entry($key, &$value)?;
        })*
        map.end()
    }};
}

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let dropped = self.dropped_attributes_count;
        object! { to,
            "timeUnixNano": self.time_unix_nano, if self.time_unix_nano.0 != 0;
            "name": self.name.0, if !self.name.0.is_empty();
            "attributes": self.attributes, if !self.attributes.is_empty();
            "droppedAttributesCount": dropped, if dropped.0 != 0;
        }
    }
}

impl Serialize for Link<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let dropped = self.dropped_attributes_count;
        object! { to,
            "traceId": self.trace_id, if !self.trace_id.is_empty();
            "spanId": self.span_id, if !self.span_id.is_empty();
            "traceState": self.trace_state.0, if !self.trace_state.0.is_empty();
            "attributes": self.attributes, if !self.attributes.is_empty();
            "droppedAttributesCount": dropped, if dropped.0 != 0;
            "flags": self.flags, if self.flags.0 != 0;
        }
    }
}

impl Serialize for KeyValue<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("key", &self.key.0)?;
        map.serialize_entry("value", &self.value)?;
        map.end()
    }
}

#[derive(Serialize)]
struct Values<'a, T> {
    values: &'a [T],
}

impl Serialize for AnyValue<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        match self {
            Self::Empty => Ok(()),
            Self::String(text) => map.serialize_entry("stringValue", text),
            Self::Bytes(text) => map.serialize_entry("bytesValue", text),
            Self::Bool(truth) => map.serialize_entry("boolValue", truth),
            Self::Integer(integer) => map.serialize_entry("intValue", &Number(*integer)),
            Self::Double(double) if double.is_finite() => {
                map.serialize_entry("doubleValue", double)
            }
            Self::Double(double) => map.serialize_entry(
                "doubleValue",
                &double.to_string().replace("inf", "Infinity"),
            ),
            Self::Array(values) => map.serialize_entry("arrayValue", &Values { values }),
            Self::Object(values) => map.serialize_entry("kvlistValue", &Values { values }),
        }?;
        map.end()
    }
}
