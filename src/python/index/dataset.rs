//! What `_dataset.py` makes a pyarrow dataset of.

use serde_json::{Value, json};

use crate::core::time::Time;
use crate::index::{Index, Snapshot};
use crate::model::LabelType;
use crate::model::selector::Matcher;
use crate::{Job, Result};

/// The `DatasetPlan` of `_expressions.py`, for a snapshot's splits and query.
pub(super) fn plan(index: &Index, snapshot: &Snapshot, job: &Job) -> Result<Value> {
    let (columns, query) = (&snapshot.state.columns, &snapshot.query);
    let files = snapshot.splits.iter().map(|split| {
        let ranges = columns.ranges_of(split).into_iter();
        let ranges = ranges.map(|r| json!([r.field.name(), r.min, r.max, r.nulls > 0]));
        json!([split.path, split.size_bytes, Vec::from_iter(ranges)])
    });
    let schema = columns.schema();
    let matcher = |matcher: &Matcher| {
        let homes: Vec<_> = matcher
            .homes(&schema)?
            .columns()
            .map(|at| schema.field(at))
            .collect();
        // pyarrow spells floats in its own way, so it is given those that pass.
        let is_float = homes
            .iter()
            .any(|home| LabelType::of(home.data_type()) == LabelType::Float);
        let floats = is_float.then(|| index.label_values(matcher.label(), query, job));
        Ok(json!({
            "label": matcher.label(),
            "op": matcher.op().symbol(),
            "value": matcher.value(),
            "homes": Vec::from_iter(homes.iter().map(|home| home.name())),
            "passes_absent": matcher.matches(b""),
            "floats": floats.transpose()?,
        }))
    };
    let matchers: Result<Vec<_>> = query.selector.matchers().iter().map(matcher).collect();
    let time = (columns.time.as_ref())
        .filter(|_| query.has_time_range())
        .map(|time| {
            // They are text, because they may not fit 64 bits.
            let ticks = |bound: Option<Time>| Some(bound?.ticks(Some(time.unit))?.to_string());
            json!([time.name, ticks(query.start), ticks(query.end)])
        });
    Ok(json!({"files": Vec::from_iter(files), "matchers": matchers?, "time": time}))
}
