//! OTLP's protobuf encoding. Generated code would copy every string, which takes longer than all
//! the rest of a load, so the fields are read here, straight into the messages of `model`.
//! Their numbers are those of opentelemetry-proto.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::model::{
    AnyValue, EncodedAttributes, Event, Exemplar, ExponentialBuckets, KeyValue, Link, Log, Metric,
    MetricKind, Origin, Point, PointAttributes, Quantile, Request, Resource, Scope, Signal, Span,
    Status, Text,
};
use super::value::{EnumValue, Id, Number};
use crate::source::cells::Fault;
use crate::source::wire::{Decoded, Flaw, Wire, fixed64, varint};

/// The key of field 1 with a length, which is a request's only field.
pub const RESOURCE_KEY: u8 = 0x0a;
/// The key of field 2 with a length: a resource's scopes, or an attribute's value.
const SECOND_KEY: u8 = 0x12;
/// How deep arrays and maps may nest in a value.
const MAX_DEPTH: usize = 32;
/// How much memory a request's messages may take. An empty one has only two bytes in the request.
const MAX_DECODED_BYTES: usize = 1 << 30;

impl From<Flaw> for Fault {
    fn from(flaw: Flaw) -> Self {
        Self::from(match flaw {
            Flaw::Malformed => "its bytes are not protobuf of OTLP metrics, logs or traces".into(),
            Flaw::NotUtf8 => "one of its strings has bytes that protobuf forbids".into(),
            Flaw::TooDeep => format!("a value nests deeper than the limit of {MAX_DEPTH} levels"),
            Flaw::TooMany => format!(
                "its messages take more memory than the limit of {} GiB; export smaller batches",
                MAX_DECODED_BYTES >> 30
            ),
        })
    }
}

/// What is left of one request's limits.
struct Room {
    bytes: usize,
    depth: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            bytes: MAX_DECODED_BYTES,
            depth: MAX_DEPTH,
        }
    }
}

impl Room {
    /// Appends a default item to `list`.
    #[inline(always)]
    fn add<'l, T: Default>(&mut self, list: &'l mut Vec<T>) -> Decoded<&'l mut T> {
        self.bytes = (self.bytes.checked_sub(size_of::<T>())).ok_or(Flaw::TooMany)?;
        Ok(list.push_mut(T::default()))
    }

    /// Appends a repeated number, or a packed run of them, each of which `next` takes off it.
    fn numbers<T>(
        &mut self,
        list: &mut Vec<Number<T>>,
        value: Wire,
        next: fn(&mut &[u8]) -> Decoded<u64>,
    ) -> Decoded
    where
        Number<T>: Default + for<'a> Field<'a>,
    {
        let Wire::Bytes(mut packed) = value else {
            return list.merge(value, self);
        };
        while !packed.is_empty() {
            list.merge(Wire::Fixed(next(&mut packed)?), self)?;
        }
        Ok(())
    }
}

/// What a field is read into. If it comes again, a scalar is replaced and a list grows.
trait Field<'a> {
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded;
}

impl<'a, T: Field<'a> + Default> Field<'a> for Vec<T> {
    #[inline]
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
        room.add(self)?.merge(value, room)
    }
}

impl<'a, T: Field<'a> + Default> Field<'a> for Option<T> {
    #[inline]
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
        self.get_or_insert_default().merge(value, room)
    }
}

macro_rules! scalars {
    ($($kind:ty: $value:ident => $decoded:expr;)*) => {$(
        impl<'a> Field<'a> for $kind {
            #[inline(always)]
            fn merge(&mut self, $value: Wire<'a>, _room: &mut Room) -> Decoded {
                *self = $decoded;
                Ok(())
            }
        }
    )*};
}

scalars! {
    Text<'a>: value => Text(value.text()?.into());
    Id<'a>: value => Id::Bytes(value.bytes()?);
    EnumValue<'a>: value => EnumValue::Number(value.bits()? as i64);
    Number<u64>: value => Number(value.bits()?);
    Number<i64>: value => Number(value.bits()? as i64);
    Number<u32>: value => Number(value.bits()? as u32);
    Number<f64>: value => Number(f64::from_bits(value.bits()?));
    // Both fields of this type are sint32, which has its sign in the lowest bit.
    Number<i32>: value => {
        let bits = value.bits()? as u32;
        Number((bits >> 1) as i32 ^ -((bits & 1) as i32))
    };
}

/// Reads the fields of `$value` into `$message`, by their numbers. Those after the semicolon have
/// code of their own, which gets the field's value.
macro_rules! read_fields {
    ($value:ident, $message:expr, $room:ident: $($number:literal => $field:ident),*
     $(; $($other:pat => $code:expr),*)?) => {
        $value.fields(|number, $value| match number {
            $($number => $message.$field.merge($value, $room),)*
            $($($other => $code,)*)?
            _ => Ok(()),
        })
    };
}

macro_rules! messages {
    ($($kind:ty { $($number:literal => $field:ident),* })*) => {$(
        impl<'a> Field<'a> for $kind {
            #[inline]
            fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
                read_fields!(value, self, room: $($number => $field),*)
            }
        }
    )*};
}

messages! {
    KeyValue<'a> { 1 => key, 2 => value }
    Exemplar<'a> {
        2 => time_unix_nano, 3 => as_double, 4 => span_id, 5 => trace_id, 6 => as_int,
        7 => filtered_attributes
    }
    Quantile { 1 => quantile, 2 => value }
    Log<'a> {
        1 => time_unix_nano, 2 => severity_number, 3 => severity_text, 5 => body, 6 => attributes,
        9 => trace_id, 10 => span_id, 11 => observed_time_unix_nano, 12 => event_name
    }
    Span<'a> {
        1 => trace_id, 2 => span_id, 3 => trace_state, 4 => parent_span_id, 5 => name, 6 => kind,
        7 => start_time_unix_nano, 8 => end_time_unix_nano, 9 => attributes, 11 => events,
        13 => links, 15 => status
    }
    Event<'a> { 1 => time_unix_nano, 2 => name, 3 => attributes, 4 => dropped_attributes_count }
    Link<'a> {
        1 => trace_id, 2 => span_id, 3 => trace_state, 4 => attributes,
        5 => dropped_attributes_count, 6 => flags
    }
    Status<'a> { 2 => message, 3 => code }
}

impl<'a> Field<'a> for AnyValue<'a> {
    #[inline]
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
        value.fields(|number, value| {
            *self = match number {
                1 => Self::String(Text(value.text()?.into()).0),
                2 => Self::Bool(value.bits()? != 0),
                3 => Self::Integer(value.bits()? as i64),
                4 => Self::Double(f64::from_bits(value.bits()?)),
                5 => Self::Array(nested(value, room)?),
                6 => Self::Object(nested(value, room)?),
                7 => Self::Bytes(BASE64_STANDARD.encode(value.bytes()?).into()),
                _ => return Ok(()),
            };
            Ok(())
        })
    }
}

/// The items of an array or a map.
#[inline(never)]
fn nested<'a, T: Field<'a> + Default>(value: Wire<'a>, room: &mut Room) -> Decoded<Vec<T>> {
    let mut items = Vec::new();
    room.depth = room.depth.checked_sub(1).ok_or(Flaw::TooDeep)?;
    read_fields!(value, items, room: ; 1 => items.merge(value, room))?;
    room.depth += 1;
    Ok(items)
}

impl<'a> Field<'a> for ExponentialBuckets {
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
        read_fields!(value, self, room: 1 => offset;
            2 => room.numbers(&mut self.bucket_counts, value, varint))
    }
}

fn encoded_attributes(point: &[u8], number: u64) -> Decoded<EncodedAttributes<'_>> {
    let (mut rest, mut start, mut end) = (point, None, 0);
    while !rest.is_empty() {
        let at = point.len() - rest.len();
        if Wire::next(&mut rest)?.0 == number {
            (start, end) = (start.or(Some(at)), point.len() - rest.len());
        }
    }
    let fields = &point[start.unwrap_or(0)..end];
    Ok(EncodedAttributes { fields, number })
}

impl<'a> EncodedAttributes<'a> {
    pub fn decode(self) -> Result<Vec<KeyValue<'a>>, Fault> {
        let (mut attributes, room) = (Vec::new(), &mut Room::default());
        Wire::Bytes(self.fields).fields(|number, value| match number == self.number {
            true => attributes.merge(value, room),
            false => Ok(()),
        })?;
        Ok(attributes)
    }
}

/// Each kind of metric numbers the fields of its points in its own way.
fn point<'a>(point: &mut Point<'a>, kind: MetricKind, value: Wire<'a>, room: &mut Room) -> Decoded {
    let number = match kind {
        MetricKind::Histogram => 9,
        MetricKind::ExponentialHistogram => 1,
        _ => 7,
    };
    point.attributes = PointAttributes::Encoded(encoded_attributes(value.bytes()?, number)?);
    match kind {
        MetricKind::Histogram => read_fields!(value, point, room:
            2 => start_time_unix_nano, 3 => time_unix_nano, 4 => count, 5 => sum, 8 => exemplars,
            10 => flags, 11 => min, 12 => max;
            6 => room.numbers(&mut point.bucket_counts, value, fixed64),
            7 => room.numbers(&mut point.explicit_bounds, value, fixed64)),
        MetricKind::ExponentialHistogram => read_fields!(value, point, room:
            2 => start_time_unix_nano, 3 => time_unix_nano, 4 => count, 5 => sum,
            6 => scale, 7 => zero_count, 8 => positive, 9 => negative, 10 => flags,
            11 => exemplars, 12 => min, 13 => max, 14 => zero_threshold),
        MetricKind::Summary => read_fields!(value, point, room:
            2 => start_time_unix_nano, 3 => time_unix_nano, 4 => count, 5 => sum,
            6 => quantile_values, 8 => flags),
        _ => read_fields!(value, point, room:
            2 => start_time_unix_nano, 3 => time_unix_nano, 4 => as_double, 5 => exemplars,
            6 => as_int, 8 => flags),
    }
}

impl<'a> Field<'a> for Metric<'a> {
    fn merge(&mut self, value: Wire<'a>, room: &mut Room) -> Decoded {
        value.fields(|number, value| {
            let kind = match number {
                1 => return self.name.merge(value, room),
                3 => return self.unit.merge(value, room),
                5 => MetricKind::Gauge,
                7 => MetricKind::Sum,
                9 => MetricKind::Histogram,
                10 => MetricKind::ExponentialHistogram,
                11 => MetricKind::Summary,
                // The description and the metadata.
                2 | 12 => return Ok(()),
                _ => {
                    if self.kind == MetricKind::Empty && value.bytes().is_ok() {
                        self.kind = MetricKind::Unknown;
                    }
                    return Ok(());
                }
            };
            if std::mem::replace(&mut self.kind, kind) != kind {
                self.data = Default::default();
            }
            read_fields!(value, self.data, room: 2 => aggregation_temporality;
                1 => point(room.add(&mut self.data.data_points)?, kind, value, room))
        })
    }
}

/// The signal of a record. Requests of all three look alike down to their records, but those
/// differ in the wire types of their fields.
fn signal_of(record: Wire) -> Decoded<Signal> {
    let (mut signal, mut first, mut second) = (None, None, None);
    record.fields(|number, value| {
        match (number, value) {
            (1 | 11, Wire::Fixed(_)) | (2, Wire::Varint(_)) => signal = Some(Signal::Logs),
            (6, Wire::Varint(_)) | (7, Wire::Fixed(_)) => signal = Some(Signal::Traces),
            (1, Wire::Bytes(bytes)) => first = Some(bytes),
            (2, Wire::Bytes(bytes)) => second = Some(bytes),
            _ => {}
        }
        Ok(())
    })?;
    // A span without a start or a kind still has its ids where a metric has text.
    let is_id = |bytes: Option<&[u8]>| {
        bytes.is_some_and(|bytes| bytes.contains(&0) || str::from_utf8(bytes).is_err())
    };
    Ok(signal.unwrap_or(match first.map(<[u8]>::len) {
        None => Signal::Logs,
        Some(16) if is_id(first) || is_id(second) => Signal::Traces,
        Some(_) => Signal::Metrics,
    }))
}

/// The signal of a resource's first record that is not empty.
fn signal_in(resource: Wire) -> Decoded<Option<Signal>> {
    let mut signal = None;
    resource.fields(|number, scope| match number {
        2 | 1000 if signal.is_none() => scope.fields(|number, record| {
            if number == 2 && signal.is_none() && !record.bytes()?.is_empty() {
                signal = Some(signal_of(record)?);
            }
            Ok(())
        }),
        _ => Ok(()),
    })?;
    Ok(signal)
}

fn scope<'a>(scope: &mut Scope<'a>, signal: Signal, value: Wire<'a>, room: &mut Room) -> Decoded {
    value.fields(|number, value| match (number, signal) {
        (1, _) => read_fields!(value, scope.scope, room: 1 => name, 2 => version, 3 => attributes),
        (2, Signal::Metrics) => scope.metrics.merge(value, room),
        (2, Signal::Logs) => scope.log_records.merge(value, room),
        (2, Signal::Traces) => scope.spans.merge(value, room),
        _ => Ok(()),
    })
}

fn resource<'a>(signal: Signal, value: Wire<'a>, room: &mut Room) -> Decoded<Resource<'a>> {
    let (mut origin, mut scopes) = (Origin::default(), Vec::new());
    value.fields(|number, value| match number {
        1 => read_fields!(value, origin, room: 1 => attributes),
        // Field 1000 held the scopes while they were called instrumentation libraries.
        2 | 1000 => scope(room.add(&mut scopes)?, signal, value, room),
        _ => Ok(()),
    })?;
    let mut resource = Resource {
        resource: origin,
        ..Resource::default()
    };
    *match signal {
        Signal::Metrics => &mut resource.scope_metrics,
        Signal::Logs => &mut resource.scope_logs,
        Signal::Traces => &mut resource.scope_spans,
    } = scopes;
    Ok(resource)
}

/// Decodes an export request. Without a `signal`, each resource's first record tells it.
pub fn request(bytes: &[u8], signal: Option<Signal>) -> Result<Request<'_>, Fault> {
    let mut request = Request::default();
    let room = &mut Room::default();
    Wire::Bytes(bytes).fields(|number, value| {
        let signal = match (number, signal) {
            (1, Some(given)) => given,
            (1, None) => signal_in(value)?.unwrap_or(Signal::Metrics),
            // Only a request that is known to be OTLP gets the benefit of the doubt.
            (_, given) => return given.map(drop).ok_or(Flaw::Malformed),
        };
        let resources = match signal {
            Signal::Metrics => &mut request.resource_metrics,
            Signal::Logs => &mut request.resource_logs,
            Signal::Traces => &mut request.resource_spans,
        };
        let decoded = resource(signal, value, room)?;
        *room.add(resources.get_or_insert_default())? = decoded;
        Ok(())
    })?;
    Ok(request)
}

/// Whether `bytes` are the start of a request: a resource, whose first field fits inside it.
pub fn starts_request(bytes: &[u8]) -> bool {
    let mut rest = bytes;
    let mut field = |keys: &[u8]| {
        (rest.split_off_first()).filter(|key| keys.contains(key))?;
        varint(&mut rest).ok()
    };
    let lengths = field(&[RESOURCE_KEY]).zip(field(&[RESOURCE_KEY, SECOND_KEY]));
    // Text can begin so, since the first key is a line feed, but it never has the second key.
    lengths.is_some_and(|(outer, inner)| inner < outer) && bytes.contains(&SECOND_KEY)
}
