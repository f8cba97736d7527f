//! Column names that have a meaning.

/// The metric's name; `__name__` in Prometheus.
pub const METRIC_NAME: &str = "metric_name";
/// The metric's type, as a code or a name such as "gauge".
pub const METRIC_TYPE: &str = "metric_type";
/// The metric's unit. It is a tag.
pub const METRIC_UNIT: &str = "metric_unit";
/// The time of a row.
pub const TIMESTAMP: &str = "timestamp";
/// The time of a row, in whole seconds.
pub const TIMESTAMP_SECS: &str = "timestamp_secs";
/// When a cumulative point began.
pub const START_TIMESTAMP_SECS: &str = "start_timestamp_secs";
/// A sample's value.
pub const VALUE: &str = "value";
/// A sample that is a native histogram, in place of a value.
pub const HISTOGRAM: &str = "native_histogram";
/// What an InfluxDB field holds in place of a value, if that is text.
pub const INFLUX_TEXT: &str = "influx_text";
/// A sketch's sum.
pub const SUM: &str = "sum";
/// The hash of a row's series.
pub const TIMESERIES_ID: &str = "timeseries_id";
/// Quickwit's order-preserving series key.
pub const SORTED_SERIES: &str = "sorted_series";
/// The map of tags that have no column of their own.
pub const ATTRIBUTES: &str = "attributes";
/// An exemplar's labels, as a map.
pub const EXEMPLAR_LABELS: &str = "exemplar_labels";
/// An exemplar's value.
pub const EXEMPLAR_VALUE: &str = "exemplar_value";
/// An exemplar's time.
pub const EXEMPLAR_TIMESTAMP: &str = "exemplar_timestamp";

/// Whether this is one of the two names of the time column.
pub fn is_time(name: &str) -> bool {
    name == TIMESTAMP || name == TIMESTAMP_SECS
}

/// Whether a column belongs to a row's exemplar, such as `exemplar_value` or `exemplar_trace_id`.
pub fn is_exemplar(name: &str) -> bool {
    name.strip_prefix("exemplar")
        .is_some_and(|rest| matches!(rest, "" | "s") || rest.starts_with(['_', '.']))
}

/// Ends a label's name in a column that cannot have that name alone. No reserved name holds it.
pub const MARK: char = '~';

/// Whether a column of this name says something other than a label. Quickwit, too, leaves the
/// times, `value` and `sum` out of `timeseries_id`.
pub fn is_reserved(name: &str) -> bool {
    const RESERVED: [&str; 10] = [
        METRIC_NAME,
        METRIC_TYPE,
        TIMESTAMP,
        TIMESTAMP_SECS,
        START_TIMESTAMP_SECS,
        VALUE,
        INFLUX_TEXT,
        SUM,
        TIMESERIES_ID,
        SORTED_SERIES,
    ];
    let is_pandas_index = name.starts_with("__index_level_");
    RESERVED.contains(&name) || (is_exemplar(name) || is_pandas_index) && !name.contains(MARK)
}
