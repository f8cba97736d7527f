//! What a telemetry row is. Every other layer asks here, so that all of them agree.
//!
//! | File | Answers |
//! |---|---|
//! | `label` | Which column holds a label, and which label a column holds |
//! | `roles` | What each column of a table is: name, type, time, sample, label or payload |
//! | `homes`, `maps` | Where to find a label's value, and how the keys of maps become columns |
//! | `identity` | Which rows are one series, and their `timeseries_id` |
//! | `widen`, `cast` | The type that holds two others, and how rows are fitted to a schema |

mod cases;
mod cast;
mod homes;
mod identity;
mod label;
mod maps;
mod roles;
mod widen;

pub use cases::{StoredNames, separate_cases};
pub use cast::{
    SharedNulls, as_text, cast_exactly, cast_what_fits, change_unit, fit, float_text, type_holding,
    unite,
};
pub use homes::{LabelHomes, LabelType};
pub use identity::{Identity, LabelSets, Labels, labels_text, timeseries_ids, type_code};
pub use label::{ColumnName, LabelName};
pub use maps::{LabelMaps, MAX_LABEL_COLUMNS, MapEntries};
pub use roles::{Role, Roles, is_label_map, is_sketch};
pub use widen::{SchemaUnion, TypeConflict, always_fits, widen};
