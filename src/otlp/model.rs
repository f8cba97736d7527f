//! The messages of OTLP in their JSON encoding. As the protocol asks, unknown fields are ignored.

use std::borrow::Cow;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::source::cells::shown;
pub use crate::source::json::records::Text;

/// A number, which OTLP writes bare or in quotes. Absent means zero.
#[derive(Clone, Copy, Default)]
pub struct JsonNumber<T>(pub T);

impl<'de, T: std::str::FromStr + Default> Deserialize<'de> for JsonNumber<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <&RawValue>::deserialize(deserializer)?
            .get()
            .trim_matches('"')
        {
            "null" => Ok(Self::default()),
            text => text
                .parse()
                .or_else(|_| whole(text).parse())
                .map(Self)
                .map_err(|_| {
                    D::Error::custom(format!(
                        "{} is not a number that fits this field",
                        shown(text)
                    ))
                }),
        }
    }
}

/// `10` for `10.0`, which the protocol takes for an integer.
fn whole(number: &str) -> &str {
    let parts = number.split_once('.');
    let parts = parts.filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    parts.map_or(number, |(whole, _)| whole)
}

/// The protocol takes null for any field's default.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// The value of an enumeration, which is written as its number or its name.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct EnumValue<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> EnumValue<'a> {
    /// Its position among `names`, which are given without their common prefix.
    pub fn position(self, names: &[&str]) -> Option<usize> {
        let text = self.text();
        whole(text).parse().ok().or_else(|| {
            names.iter().position(|name| {
                text.rsplit('_')
                    .next()
                    .is_some_and(|last| last.eq_ignore_ascii_case(name))
            })
        })
    }

    /// Its name; None for the first, which means unspecified. A newer choice stays as it is.
    pub fn name(self, names: &[&'a str]) -> Option<&'a str> {
        match self.position(names) {
            Some(0) => None,
            known => Some(
                known
                    .and_then(|index| names.get(index).copied())
                    .unwrap_or(self.text()),
            ),
        }
    }

    fn text(self) -> &'a str {
        self.0.map_or("0", |raw| raw.get().trim_matches('"'))
    }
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
type Nanos = JsonNumber<u64>;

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
    AnyValue {
        string_value = "stringValue": Option<Text<'a>>,
        bytes_value = "bytesValue": Option<Text<'a>>,
        bool_value = "boolValue": Option<bool>,
        int_value = "intValue": Option<JsonNumber<i64>>,
        double_value = "doubleValue": Option<JsonNumber<f64>>,
        array_value = "arrayValue": Option<Array<'a>>,
        kvlist_value = "kvlistValue": Option<Object<'a>>,
    }
    Array { values: Vec<AnyValue<'a>> }
    Object { values: Attributes<'a> }
    Metric {
        name: Text<'a>,
        unit: Text<'a>,
        gauge: Option<Points<'a>>,
        sum: Option<Points<'a>>,
        histogram: Option<Points<'a>>,
        exponential_histogram = "exponentialHistogram": Option<Points<'a>>,
        summary: Option<Points<'a>>,
    }
    Points {
        data_points = "dataPoints": Vec<Point<'a>>,
        aggregation_temporality = "aggregationTemporality": EnumValue<'a>,
    }
    Point {
        attributes: Attributes<'a>,
        start_time_unix_nano = "startTimeUnixNano": Nanos,
        time_unix_nano = "timeUnixNano": Nanos,
        as_double = "asDouble": Option<JsonNumber<f64>>,
        as_int = "asInt": Option<JsonNumber<i64>>,
        count: JsonNumber<u64>,
        sum: Option<JsonNumber<f64>>,
        min: Option<JsonNumber<f64>>,
        max: Option<JsonNumber<f64>>,
        bucket_counts = "bucketCounts": Vec<JsonNumber<u64>>,
        explicit_bounds = "explicitBounds": Vec<JsonNumber<f64>>,
        scale: JsonNumber<i32>,
        zero_count = "zeroCount": JsonNumber<u64>,
        zero_threshold = "zeroThreshold": JsonNumber<f64>,
        positive: ExponentialBuckets,
        negative: ExponentialBuckets,
        quantile_values = "quantileValues": Vec<Quantile>,
        exemplars: Vec<Exemplar<'a>>,
        flags: JsonNumber<u32>,
    }
    Exemplar {
        filtered_attributes = "filteredAttributes": Attributes<'a>,
        time_unix_nano = "timeUnixNano": Nanos,
        as_double = "asDouble": Option<JsonNumber<f64>>,
        as_int = "asInt": Option<JsonNumber<i64>>,
        trace_id = "traceId": Text<'a>,
        span_id = "spanId": Text<'a>,
    }
    Log {
        time_unix_nano = "timeUnixNano": Nanos,
        observed_time_unix_nano = "observedTimeUnixNano": Nanos,
        severity_number = "severityNumber": EnumValue<'a>,
        severity_text = "severityText": Text<'a>,
        event_name = "eventName": Text<'a>,
        body: AnyValue<'a>,
        attributes: Attributes<'a>,
        trace_id = "traceId": Text<'a>,
        span_id = "spanId": Text<'a>,
    }
    Span {
        trace_id = "traceId": Text<'a>,
        span_id = "spanId": Text<'a>,
        parent_span_id = "parentSpanId": Text<'a>,
        trace_state = "traceState": Text<'a>,
        name: Text<'a>,
        kind: EnumValue<'a>,
        start_time_unix_nano = "startTimeUnixNano": Nanos,
        end_time_unix_nano = "endTimeUnixNano": Nanos,
        attributes: Attributes<'a>,
        events: Option<&'a RawValue>,
        links: Option<&'a RawValue>,
        status: Status<'a>,
    }
    Status { code: EnumValue<'a>, message: Text<'a> }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExponentialBuckets {
    pub offset: JsonNumber<i32>,
    #[serde(alias = "bucketCounts")]
    pub bucket_counts: Vec<JsonNumber<u64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Quantile {
    pub quantile: JsonNumber<f64>,
    pub value: JsonNumber<f64>,
}

impl AnyValue<'_> {
    /// A string as it is, and anything else as JSON text. None if there is no value.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match (&self.string_value, || self.json()) {
            (Some(text), _) => Some(Cow::Borrowed(&text.0)),
            (None, json) => match json() {
                Value::Null => None,
                Value::String(text) => Some(text.into()),
                other => Some(other.to_string().into()),
            },
        }
    }

    fn json(&self) -> Value {
        let members = |object: &Object| {
            object
                .values
                .iter()
                .map(|pair| (pair.key.0.to_string(), pair.value.json()))
                .collect::<Map<_, _>>()
        };
        let double = |JsonNumber(double): JsonNumber<f64>| {
            if double.is_finite() {
                double.into()
            } else {
                double.to_string().into()
            }
        };
        (self
            .string_value
            .as_ref()
            .or(self.bytes_value.as_ref())
            .map(|text| Value::from(&*text.0)))
        .or(self.bool_value.map(Value::from))
        .or(self.int_value.map(|integer| integer.0.into()))
        .or(self.double_value.map(double))
        .or_else(|| {
            self.array_value
                .as_ref()
                .map(|array| array.values.iter().map(Self::json).collect())
        })
        .or_else(|| {
            self.kvlist_value
                .as_ref()
                .map(|object| members(object).into())
        })
        .unwrap_or_default()
    }
}
