//! An index's columns as Delta types. A column that a reader could get wrong without an error is
//! left out, so that a query which names it fails.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use serde_json::{Value, json};

use crate::core::types::{is_binary, is_string, value_type};
use crate::index::{Column, Columns};
use crate::model::is_label_map;
use crate::split::SplitMetadata;

const MAX_DECIMAL_DIGITS: u8 = 38;

/// What a Delta reader is told of an index's columns.
#[derive(Default)]
pub(super) struct ViewSchema {
    /// The columns, in Delta's form.
    pub fields: Vec<Value>,
    /// The table features that their types need.
    pub features: BTreeSet<&'static str>,
    /// The names of the other columns.
    pub left_out: Vec<String>,
}

impl ViewSchema {
    /// The `live` splits matter only where a column [`depends_on_splits`].
    pub fn new(columns: &Columns, live: &[Arc<SplitMetadata>]) -> Self {
        let (mut schema, clashing) = (Self::default(), clashing_names(columns.schema().fields()));
        for column in &columns.columns {
            let is_time = (columns.time.as_ref()).is_some_and(|time| time.name == column.name());
            let is_unsound = clashing.contains(column.name())
                || (depends_on_splits(column)
                    && live.iter().any(|split| is_misread(column, split, columns)));
            let found = (!is_unsound).then(|| schema.column_type(column, is_time));
            match found.flatten() {
                Some(delta_type) => schema.fields.push(field(column.name(), delta_type)),
                None => schema.left_out.push(column.name().to_owned()),
            }
        }
        schema
    }

    fn column_type(&mut self, column: &Column, is_time: bool) -> Option<Value> {
        match column.field.data_type() {
            // Readers would cut these to microseconds. A table without its times is of little use,
            // so it asks for a feature that all but the readers of nanoseconds refuse.
            DataType::Timestamp(_, zone) if column.may_have_nanos() => is_time.then(|| {
                self.features.extend(["timestampNanos", "timestampNtz"]);
                json!(
                    zone.as_ref()
                        .map_or("timestamp_nanos_ntz", |_| "timestamp_nanos")
                )
            }),
            DataType::Timestamp(_, zone) => Some(self.timestamp(zone.is_some())),
            other => self.delta_type(other, column.first_type.is_some()),
        }
    }

    fn timestamp(&mut self, has_zone: bool) -> Value {
        self.features.extend((!has_zone).then_some("timestampNtz"));
        json!(if has_zone {
            "timestamp"
        } else {
            "timestamp_ntz"
        })
    }

    fn delta_type(&mut self, data_type: &DataType, has_widened: bool) -> Option<Value> {
        use DataType::*;
        let mut inner = |field: &FieldRef| self.delta_type(field.data_type(), has_widened);
        Some(match value_type(data_type) {
            text if is_string(text) || text.is_null() => json!("string"),
            bytes if is_binary(bytes) || matches!(bytes, FixedSizeBinary(_)) => json!("binary"),
            Boolean => json!("boolean"),
            Int8 => json!("byte"),
            Int16 | UInt8 => json!("short"),
            Int32 | UInt16 => json!("integer"),
            Int64 | UInt32 => json!("long"),
            // As a long, ClickHouse would read large values as negative.
            UInt64 => json!("decimal(20,0)"),
            Float16 | Float32 => json!("float"),
            Float64 => json!("double"),
            Decimal32(all, scale @ 0..)
            | Decimal64(all, scale @ 0..)
            | Decimal128(all, scale @ 0..)
            | Decimal256(all @ ..=MAX_DECIMAL_DIGITS, scale @ 0..) => {
                json!(format!("decimal({all},{scale})"))
            }
            Date32 => json!("date"),
            Timestamp(unit, zone) if *unit != TimeUnit::Nanosecond => {
                self.timestamp(zone.is_some())
            }
            // Readers see bare counts, which compare only if all splits have one unit.
            Duration(_) if !has_widened => json!("long"),
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                json!({"type": "array", "elementType": inner(item)?, "containsNull": true})
            }
            Map(entries, _) => {
                let Struct(pair) = entries.data_type() else {
                    return None;
                };
                let (key, value) = (inner(pair.first()?)?, inner(pair.get(1)?)?);
                json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
            }
            Struct(members) if clashing_names(members).is_empty() => {
                let members = members.iter().map(|m| Some(field(m.name(), inner(m)?)));
                json!({"type": "struct", "fields": members.collect::<Option<Vec<_>>>()?})
            }
            _ => return None,
        })
    }
}

fn field(name: &str, delta_type: Value) -> Value {
    json!({"name": name, "type": delta_type, "nullable": true, "metadata": {}})
}

/// The names that differ from another only in letter case, which Delta does not allow.
fn clashing_names(fields: &[FieldRef]) -> BTreeSet<String> {
    let mut alike: HashMap<_, Vec<_>> = HashMap::new();
    for name in fields.iter().map(|field| field.name()) {
        alike
            .entry(name.to_lowercase())
            .or_default()
            .push(name.clone());
    }
    let clashes = alike.into_values().filter(|names| names.len() > 1);
    clashes.flatten().collect()
}

/// Whether a change of this column or of the splits may outdate what the view has said of other
/// splits, or change whether the view has the column.
pub(super) fn depends_on_splits(column: &Column) -> bool {
    let has_other_type = |first: &String| match (first.parse(), column.field.data_type()) {
        (Ok(DataType::Timestamp(_, first)), DataType::Timestamp(_, now)) => {
            first.is_some() != now.is_some()
        }
        _ => true,
    };
    column.also_in_maps || column.first_type.as_ref().is_some_and(has_other_type)
}

/// Whether readers would give other values for a column of this split than a scan does.
pub(super) fn is_misread(column: &Column, split: &SplitMetadata, columns: &Columns) -> bool {
    let Some(stored) = split.columns.iter().find(|own| own.name == column.name()) else {
        let is_map = |name| columns.get(name).is_some_and(|c| is_label_map(&c.field));
        return column.also_in_maps && split.columns.iter().any(|own| is_map(&own.name));
    };
    // Engines spell floats as text in their own ways, such as "200.0" for our "200".
    let floats = |data_type: &str| data_type.matches("Float").count();
    floats(&stored.data_type) > floats(&column.field.data_type().to_string())
}
