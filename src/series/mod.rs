//! Which rows belong to one series, and `timeseries_id`.

mod tags;

pub use tags::{column_of_label, is_sketch, label_of_column, metric_type_code, tag_columns};
