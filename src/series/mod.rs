//! Which rows belong to one series, and `timeseries_id`.

pub mod cells;
mod coded;
pub mod column;
pub mod expand;
mod group;
mod id;
mod tags;

pub use coded::{Coded, NULL};
pub use group::Series;
pub use id::{Identity, timeseries_ids, type_code};
pub use tags::{column_of_label, is_sketch, label_of_column, metric_type_code, tag_columns};
