//! What a telemetry row is. Every other layer asks here, so that all of them agree.
//!
//! | File | Answers |
//! |---|---|
//! | `sort_schema`, `grammar`, `bind` | What orders a split, and which columns of a table that means |
//! | `selector` | Which series a query wants |
//! | `label` | Which column holds a label, and which label a column holds |
//! | `roles` | What each column of a table is: name, type, time, sample, label or payload |
//! | `homes`, `maps` | Where to find a label's value, and how the keys of maps become columns |
//! | `identity` | Which rows are one series, and their `timeseries_id` |
//! | `histogram` | What a native histogram is, and how a column holds it |
//! | `origin` | Which sources brought a row |
//! | `widen`, `cast` | The type that holds two others, and how rows are fitted to a schema |

mod bind;
mod cases;
mod cast;
mod grammar;
mod histogram;
mod homes;
mod identity;
mod label;
mod label_key;
mod lookup;
mod maps;
pub mod names;
mod origin;
mod roles;
pub mod selector;
mod series_set;
mod series_table;
mod sort_schema;
pub mod time;
mod widen;

pub use bind::{Binding, Slot, SortSpec};
pub use cases::{StoredNames, separate_cases};
pub use cast::{
    SharedNulls, as_text, cast_exactly, cast_what_fits, change_unit, fit, float_text, type_holding,
    unite,
};
pub use grammar::SchemaColumn;
pub use histogram::{
    BucketLayout, BucketSpan, Histogram, HistogramColumn, ResetHint, STALE_BITS, histogram_column,
    histogram_field, is_histogram_field,
};
pub use homes::{LabelHomes, LabelType};
pub use identity::{Identity, LabelSets, labels_text, timeseries_ids, type_code};
pub use label::{ColumnName, LabelName};
pub use label_key::{LabelKeyReader, Labels, write_label_key};
pub use lookup::{check_unique_names, find_field, likely_name, no_such_column};
pub use maps::{LabelMaps, MAX_LABEL_COLUMNS, MapEntries};
pub use origin::{Origin, RowOrigins, SourceId};
pub use roles::{Role, Roles, is_label_map, is_sketch};
pub(crate) use series_set::{Conflicts, join};
pub use series_set::{Exemplar, ExemplarSeries, Series, SeriesSet};
pub use sort_schema::{LOGS, METRICS, SortSchema, TRACES};
pub use widen::{SchemaUnion, TypeConflict, always_fits, widen, with_types};
