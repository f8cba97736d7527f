//! The bounds of a split that other engines may rely on, under the index's types.

use arrow::datatypes::{DataType, FieldRef};
use serde_json::Value;

use super::columns::Columns;
use crate::core::time::TimeUnit;
use crate::split::SplitMetadata;

/// What a split holds in one column.
pub struct ColumnRange<'a> {
    /// The column, as the index has it.
    pub field: &'a FieldRef,
    /// No value is less. It is text, an integer, or ticks of the column's unit.
    pub min: Value,
    /// No value is greater.
    pub max: Value,
    /// How many rows are null.
    pub nulls: u64,
}

impl Columns {
    /// The ranges of a split's time column, and of the text, integers and timestamps that its sort
    /// schema names. Floats have none, because engines disagree on where NaN sorts.
    pub fn ranges_of(&self, split: &SplitMetadata) -> Vec<ColumnRange<'_>> {
        let time = (split.time.iter()).map(|time| (&time.column, time.min.into(), time.max.into()));
        let slots = (split.slot_columns.iter()).zip(split.min_values.iter().zip(&split.max_values));
        let slots =
            slots.filter_map(|(name, (min, max))| Some((name.as_ref()?, min.clone(), max.clone())));
        let mut ranges: Vec<ColumnRange> = Vec::new();
        for (name, min, max) in time.chain(slots) {
            if !ranges.iter().any(|range| range.field.name() == name) {
                ranges.extend(self.range(split, name, min, max));
            }
        }
        ranges
    }

    fn range(
        &self,
        split: &SplitMetadata,
        name: &str,
        min: Value,
        max: Value,
    ) -> Option<ColumnRange<'_>> {
        let field = &self.get(name)?.field;
        let stored = split.columns.iter().find(|own| own.name == name)?;
        let (min, max) = match (stored.data_type.parse().ok()?, field.data_type()) {
            _ if min.is_null() || max.is_null() => return None,
            (DataType::Utf8, DataType::Utf8) => (min, max),
            (own, now) if own.is_integer() && now.is_integer() => (min, max),
            (DataType::Timestamp(own, _), DataType::Timestamp(now, _)) => {
                let ticks = |v: Value| TimeUnit::from(*now).convert(v.as_i64()?, own.into(), false);
                (ticks(min)?.into(), ticks(max)?.into())
            }
            // Numbers that have become text, for one, no longer lie within their bounds.
            _ => return None,
        };
        let nulls = stored.null_count?;
        Some(ColumnRange {
            field,
            min,
            max,
            nulls,
        })
    }
}
