//! A split's bounds as Delta's statistics, by which readers skip it.

use arrow::datatypes::DataType;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::core::time::TimeUnit;
use crate::index::Columns;
use crate::split::SplitMetadata;

const NANOS_PER_MS: i128 = 1_000_000;

/// The `stats` of a split's `add` action.
pub(super) fn statistics(split: &SplitMetadata, columns: &Columns) -> String {
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for range in columns.ranges_of(split) {
        let bounds = match range.field.data_type() {
            DataType::Timestamp(unit, zone) => {
                let text = |ticks: &Value, round_up| {
                    time_text(
                        TimeUnit::from(*unit).to_nanos(ticks.as_i64()?),
                        round_up,
                        zone.is_some(),
                    )
                };
                text(&range.min, false).zip(text(&range.max, true))
            }
            // Readers parse a decimal's bounds through a double, which would round them.
            DataType::UInt64 => None,
            _ => Some((range.min, range.max)),
        };
        if let Some((min, max)) = bounds {
            let name = range.field.name();
            least.insert(name.clone(), min);
            greatest.insert(name.clone(), max);
            nulls.insert(name.clone(), range.nulls.into());
        }
    }
    json!({"numRecords": split.num_rows, "minValues": least, "maxValues": greatest, "nullCount": nulls})
        .to_string()
}

/// A time in the whole milliseconds that Delta's statistics have, if its year has four digits.
fn time_text(nanos: i128, round_up: bool, has_zone: bool) -> Option<Value> {
    let ms = (nanos + i128::from(round_up) * (NANOS_PER_MS - 1)).div_euclid(NANOS_PER_MS);
    let text = format!(
        "{:.3}",
        Timestamp::from_millisecond(ms.try_into().ok()?).ok()?
    );
    let text = text.trim_end_matches(|last| last == 'Z' && !has_zone);
    (text >= "0001").then(|| text.into())
}
