//! The messages of OTLP, with the names that JSON gives their fields. They borrow their text from
//! the request. As the protocol asks, unknown fields are ignored.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::value::{EnumValue, Id, Number};
pub use crate::source::Signal;
pub use crate::source::json::records::Text;

/// The protocol takes null for any field's default.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Declares messages whose fields are optional, and go by either of their two JSON names.
macro_rules! messages {
    ($($name:ident { $($field:ident $(= $camel:literal)?: $kind:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        pub struct $name<'a> {
            $(
                $(#[serde(alias = $camel)])?
                #[serde(deserialize_with = "or_default")]
                pub $field: $kind,
            )*
        }
    )*};
}

type Attributes<'a> = Vec<KeyValue<'a>>;
type Nanos = Number<u64>;

messages! {
    Request {
        resource_metrics = "resourceMetrics": Option<Vec<Resource<'a>>>,
        resource_logs = "resourceLogs": Option<Vec<Resource<'a>>>,
        resource_spans = "resourceSpans": Option<Vec<Resource<'a>>>,
    }
    Resource {
        resource: Origin<'a>,
        scope_metrics = "scopeMetrics": Vec<Scope<'a>>,
        scope_logs = "scopeLogs": Vec<Scope<'a>>,
        scope_spans = "scopeSpans": Vec<Scope<'a>>,
        instrumentation_library_metrics = "instrumentationLibraryMetrics": Vec<Scope<'a>>,
        instrumentation_library_logs = "instrumentationLibraryLogs": Vec<Scope<'a>>,
        instrumentation_library_spans = "instrumentationLibrarySpans": Vec<Scope<'a>>,
    }
    Origin { name: Text<'a>, version: Text<'a>, attributes: Attributes<'a> }
    Scope {
        scope = "instrumentationLibrary": Origin<'a>,
        metrics: Vec<Metric<'a>>,
        log_records = "logRecords": Vec<Log<'a>>,
        spans: Vec<Span<'a>>,
    }
    KeyValue { key: Text<'a>, value: AnyValue<'a> }
    JsonValue {
        string_value = "stringValue": Option<Text<'a>>,
        bytes_value = "bytesValue": Option<Text<'a>>,
        bool_value = "boolValue": Option<bool>,
        int_value = "intValue": Option<Number<i64>>,
        double_value = "doubleValue": Option<Number<f64>>,
        array_value = "arrayValue": Option<Array<'a>>,
        kvlist_value = "kvlistValue": Option<Object<'a>>,
    }
    Array { values: Vec<AnyValue<'a>> }
    Object { values: Attributes<'a> }
    Points {
        data_points = "dataPoints": Vec<Point<'a>>,
        aggregation_temporality = "aggregationTemporality": EnumValue<'a>,
    }
    Point {
        attributes: PointAttributes<'a>,
        start_time_unix_nano = "startTimeUnixNano": Nanos,
        time_unix_nano = "timeUnixNano": Nanos,
        as_double = "asDouble": Option<Number<f64>>,
        as_int = "asInt": Option<Number<i64>>,
        count: Number<u64>,
        sum: Option<Number<f64>>,
        min: Option<Number<f64>>,
        max: Option<Number<f64>>,
        bucket_counts = "bucketCounts": Vec<Number<u64>>,
        explicit_bounds = "explicitBounds": Vec<Number<f64>>,
        scale: Number<i32>,
        zero_count = "zeroCount": Number<u64>,
        zero_threshold = "zeroThreshold": Number<f64>,
        positive: ExponentialBuckets,
        negative: ExponentialBuckets,
        quantile_values = "quantileValues": Vec<Quantile>,
        exemplars: Vec<Exemplar<'a>>,
        flags: Number<u32>,
    }
    Exemplar {
        filtered_attributes = "filteredAttributes": Attributes<'a>,
        time_unix_nano = "timeUnixNano": Nanos,
        as_double = "asDouble": Option<Number<f64>>,
        as_int = "asInt": Option<Number<i64>>,
        trace_id = "traceId": Id<'a>,
        span_id = "spanId": Id<'a>,
    }
    Log {
        time_unix_nano = "timeUnixNano": Nanos,
        observed_time_unix_nano = "observedTimeUnixNano": Nanos,
        severity_number = "severityNumber": EnumValue<'a>,
        severity_text = "severityText": Text<'a>,
        event_name = "eventName": Text<'a>,
        body: AnyValue<'a>,
        attributes: Attributes<'a>,
        trace_id = "traceId": Id<'a>,
        span_id = "spanId": Id<'a>,
    }
    Span {
        trace_id = "traceId": Id<'a>,
        span_id = "spanId": Id<'a>,
        parent_span_id = "parentSpanId": Id<'a>,
        trace_state = "traceState": Text<'a>,
        name: Text<'a>,
        kind: EnumValue<'a>,
        start_time_unix_nano = "startTimeUnixNano": Nanos,
        end_time_unix_nano = "endTimeUnixNano": Nanos,
        attributes: Attributes<'a>,
        events: Vec<Event<'a>>,
        links: Vec<Link<'a>>,
        status: Status<'a>,
    }
    Event {
        time_unix_nano = "timeUnixNano": Nanos,
        name: Text<'a>,
        attributes: Attributes<'a>,
        dropped_attributes_count = "droppedAttributesCount": Number<u32>,
    }
    Link {
        trace_id = "traceId": Id<'a>,
        span_id = "spanId": Id<'a>,
        trace_state = "traceState": Text<'a>,
        attributes: Attributes<'a>,
        dropped_attributes_count = "droppedAttributesCount": Number<u32>,
        flags: Number<u32>,
    }
    Status { code: EnumValue<'a>, message: Text<'a> }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExponentialBuckets {
    pub offset: Number<i32>,
    #[serde(alias = "bucketCounts")]
    pub bucket_counts: Vec<Number<u64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Quantile {
    pub quantile: Number<f64>,
    pub value: Number<f64>,
}

impl<'a> Request<'a> {
    /// Each signal, and its resources if the request has that field.
    pub fn signals(&self) -> impl Iterator<Item = (Signal, &Option<Vec<Resource<'a>>>)> {
        [
            (Signal::Metrics, &self.resource_metrics),
            (Signal::Logs, &self.resource_logs),
            (Signal::Traces, &self.resource_spans),
        ]
        .into_iter()
    }
}

/// The attributes of a data point. The same ones come again and again, so protobuf's stay encoded,
/// and are decoded only where their bytes are new.
#[derive(Deserialize)]
#[serde(from = "Attributes<'a>", bound(deserialize = "'de: 'a"))]
pub enum PointAttributes<'a> {
    Listed(Attributes<'a>),
    Encoded(EncodedAttributes<'a>),
}

/// Whole fields of a point, from its first attribute to its last.
#[derive(Clone, Copy)]
pub struct EncodedAttributes<'a> {
    pub fields: &'a [u8],
    /// The number of the field that holds an attribute.
    pub number: u64,
}

impl Default for PointAttributes<'_> {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl<'a> From<Attributes<'a>> for PointAttributes<'a> {
    fn from(listed: Attributes<'a>) -> Self {
        Self::Listed(listed)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum MetricKind {
    /// The metric has no data.
    #[default]
    Empty,
    Gauge,
    Sum,
    Histogram,
    ExponentialHistogram,
    Summary,
    /// Its data is of a kind from before OTLP was stable, or of a later one.
    Unknown,
}

#[derive(Default)]
pub struct Metric<'a> {
    pub name: Text<'a>,
    pub unit: Text<'a>,
    pub kind: MetricKind,
    pub data: Points<'a>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Metric<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MetricFields)
    }
}

struct MetricFields;

impl<'de> Visitor<'de> for MetricFields {
    type Value = Metric<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a metric")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut metric = Metric::default();
        while let Some(Text(key)) = map.next_key()? {
            let kind = match &*key {
                "gauge" => MetricKind::Gauge,
                "sum" => MetricKind::Sum,
                "histogram" => MetricKind::Histogram,
                "exponentialHistogram" | "exponential_histogram" => {
                    MetricKind::ExponentialHistogram
                }
                "summary" => MetricKind::Summary,
                _ => MetricKind::Unknown,
            };
            match &*key {
                "name" => metric.name = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "unit" => metric.unit = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ if kind != MetricKind::Unknown => {
                    if let Some(data) = map.next_value()? {
                        (metric.kind, metric.data) = (kind, data);
                    }
                }
                _ => {
                    let other = map.next_value::<&RawValue>()?.get();
                    let has_points = other.starts_with('{')
                        && (other.contains("\"dataPoints\"") || other.contains("\"data_points\""));
                    if has_points && metric.kind == MetricKind::Empty {
                        metric.kind = kind;
                    }
                }
            }
        }
        Ok(metric)
    }
}

/// The value of an attribute, or the body of a log record.
#[derive(Default, Deserialize)]
#[serde(from = "JsonValue<'a>", bound(deserialize = "'de: 'a"))]
pub enum AnyValue<'a> {
    #[default]
    Empty,
    String(Cow<'a, str>),
    /// Bytes, in base64.
    Bytes(Cow<'a, str>),
    Bool(bool),
    Integer(i64),
    Double(f64),
    Array(Vec<AnyValue<'a>>),
    Object(Attributes<'a>),
}

impl<'a> From<JsonValue<'a>> for AnyValue<'a> {
    fn from(json: JsonValue<'a>) -> Self {
        (json.string_value.map(|text| Self::String(text.0)))
            .or_else(|| json.bytes_value.map(|text| Self::Bytes(text.0)))
            .or_else(|| json.bool_value.map(Self::Bool))
            .or_else(|| json.int_value.map(|integer| Self::Integer(integer.0)))
            .or_else(|| json.double_value.map(|double| Self::Double(double.0)))
            .or_else(|| json.array_value.map(|array| Self::Array(array.values)))
            .or_else(|| json.kvlist_value.map(|object| Self::Object(object.values)))
            .unwrap_or_default()
    }
}

impl AnyValue<'_> {
    /// A string as it is, and anything else as JSON text. None if there is no value.
    #[inline]
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Empty => None,
            Self::String(text) | Self::Bytes(text) => Some(Cow::Borrowed(text)),
            Self::Double(double) if !double.is_finite() => Some(double.to_string().into()),
            other => Some(other.json().to_string().into()),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Empty => Value::Null,
            Self::String(text) | Self::Bytes(text) => Value::from(&**text),
            Self::Bool(truth) => Value::from(*truth),
            Self::Integer(integer) => Value::from(*integer),
            Self::Double(double) if double.is_finite() => Value::from(*double),
            Self::Double(double) => double.to_string().into(),
            Self::Array(values) => values.iter().map(Self::json).collect(),
            Self::Object(members) => (members.iter())
                .map(|pair| (&*pair.key.0, pair.value.json()))
                .collect(),
        }
    }
}
