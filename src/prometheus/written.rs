//! The body of a remote write, 1.0 or 2.0, as rows.
//!
//! Generated code would copy every label of every series, so the fields are read in place.
//! `proto` and `proto_v2` say what their numbers mean.

use prost::Message;

use super::proto::WireHistogram;
use crate::model::{Histogram, LabelName, histogram_column, names};
use crate::source::cells::{CellType, shown};
use crate::source::dictionary::TextDictionary;
use crate::source::tags::Tag;
use crate::source::text::Parsed;
use crate::source::text::rows::{ParsedExemplar, ParsedRows};
use crate::source::wire::{Decoded, Flaw, Wire, varint};
use crate::{Error, Result};

const TIME: usize = 0;
const VALUE: usize = 1;
/// The most samples, histograms and exemplars in one request.
const MAX_ROWS: usize = 1 << 20;
/// The most memory that a request's labels and buckets may come to. In 2.0, any number of labels
/// can share one symbol, and a bucket may be sent as a single byte.
const MAX_HELD_BYTES: usize = 128 << 20;

/// The message that a body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMessage {
    /// `prometheus.WriteRequest`.
    V1,
    /// `io.prometheus.write.v2.Request`.
    V2,
}

/// The rows that were left out of a request.
#[derive(Debug, Default)]
pub struct LeftOut {
    /// How many.
    pub rows: u64,
    /// What is wrong with the first of them.
    pub cause: Option<String>,
}

impl LeftOut {
    /// Counts more.
    pub fn add(&mut self, rows: usize, cause: impl FnOnce() -> String) {
        if rows > 0 {
            self.rows += rows as u64;
            self.cause.get_or_insert_with(cause);
        }
    }
}

impl WriteMessage {
    /// The message of this full name, as a `Content-Type` gives it.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "prometheus.WriteRequest" => Some(Self::V1),
            "io.prometheus.write.v2.Request" => Some(Self::V2),
            _ => None,
        }
    }

    /// A row for each sample, histogram and exemplar, less those that are not valid.
    pub(crate) fn decode(self, body: &[u8]) -> Result<(Parsed, LeftOut)> {
        let mut reader = WriteReader::new();
        reader.request(self, Wire::Bytes(body)).map_err(|flaw| {
            let version = ["1.0", "2.0"][self as usize];
            match flaw {
                Flaw::TooMany => Error::Limit(format!(
                    "the request has over {MAX_ROWS} samples, or over {} MiB of labels and \
                     buckets; lower the sender's max_samples_per_send",
                    MAX_HELD_BYTES >> 20
                )),
                _ => Error::Data(format!(
                    "the body is not a request of remote write {version}; check the sender's \
                     Content-Type"
                )),
            }
        })?;
        let mut parsed = reader.rows.finish(None)?;
        if !reader.histograms.is_empty() {
            let mut rest = reader.histograms.iter().peekable();
            let rows = (0..parsed.rows).map(|row| Some(&rest.next_if(|(at, _)| *at == row)?.1));
            (parsed.columns).push((names::HISTOGRAM.into(), histogram_column(rows)?));
        }
        Ok((parsed, reader.left_out))
    }
}

/// The name and the value of a label, which may not be UTF-8.
type RawLabel<'a> = (&'a [u8], &'a [u8]);

struct WriteReader<'a> {
    rows: ParsedRows,
    /// Each with its row.
    histograms: Vec<(usize, Histogram)>,
    left_out: LeftOut,
    symbols: Vec<&'a [u8]>,
    /// The names of labels, and the tag key of each.
    keys: (TextDictionary, Vec<u32>),
    name_key: u32,
    /// The last label that a series had at each position, with its key and its tag. Neighbouring
    /// series mostly differ in one value.
    recent: Vec<(RawLabel<'a>, u32, Tag)>,
    held_bytes: usize,
}

impl<'a> WriteReader<'a> {
    fn new() -> Self {
        let mut rows = ParsedRows::with_columns(&[
            (names::TIMESTAMP, CellType::Millis),
            (names::VALUE, CellType::Value),
        ]);
        Self {
            name_key: rows.tags.label_key(LabelName::METRIC),
            rows,
            histograms: Vec::new(),
            left_out: LeftOut::default(),
            symbols: Vec::new(),
            keys: Default::default(),
            recent: Vec::new(),
            held_bytes: 0,
        }
    }

    fn request(&mut self, message: WriteMessage, body: Wire<'a>) -> Decoded {
        let mut all_series = Vec::new();
        body.fields(|number, value| {
            match (message, number) {
                (WriteMessage::V1, 1) | (WriteMessage::V2, 5) => all_series.push(value.bytes()?),
                (WriteMessage::V2, 4) => self.symbols.push(value.bytes()?),
                // The other version's series must not be acknowledged as an empty request.
                (WriteMessage::V1, 5) | (WriteMessage::V2, 1) => return Err(Flaw::Malformed),
                _ => {}
            }
            within(self.symbols.len() * size_of::<&[u8]>(), MAX_HELD_BYTES)?;
            within(all_series.len(), MAX_ROWS)
        })?;
        let histogram_field = [4, 3][message as usize];
        let (mut labels, mut points) = (Vec::new(), Vec::new());
        for series in all_series {
            points.clear();
            self.labelled(
                message,
                Wire::Bytes(series),
                &mut labels,
                |number, value| {
                    points.extend((2..=4).contains(&number).then_some((number, value)));
                    within(points.len(), MAX_ROWS)
                },
            )?;
            within(self.rows.len() + points.len(), MAX_ROWS)?;
            if points.is_empty() {
                continue;
            }
            let set = match self.tag_set(&labels) {
                Ok(set) => set,
                Err(cause) => {
                    self.rows.tags.abandon_set();
                    let cause = || format!("the series {} {cause}", series_text(&labels));
                    self.left_out.add(points.len(), cause);
                    continue;
                }
            };
            for &(number, point) in &points {
                let added = match number {
                    2 => self.sample(point).map(Ok),
                    _ if number == histogram_field => self.histogram(point),
                    _ => self.exemplar(message, point),
                };
                match added? {
                    Ok(()) => self.rows.end_row(set),
                    Err(cause) => {
                        (self.left_out).add(1, || format!("in {}, {cause}", series_text(&labels)))
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads the labels of a series or an exemplar, and hands on its other fields.
    #[inline]
    fn labelled(
        &mut self,
        message: WriteMessage,
        fields: Wire<'a>,
        labels: &mut Vec<RawLabel<'a>>,
        mut other: impl FnMut(u64, Wire<'a>) -> Decoded,
    ) -> Decoded {
        labels.clear();
        let mut name = None;
        let mut add = |label: RawLabel<'a>| {
            labels.push(label);
            self.held_bytes += size_of::<RawLabel>() + label.0.len() + label.1.len();
            within(self.held_bytes, MAX_HELD_BYTES)
        };
        let mut refer = |symbol: u64| {
            let text = *self.symbols.get(symbol as usize).ok_or(Flaw::Malformed)?;
            let label = name.take().map(|name| (name, text));
            name = label.is_none().then_some(text);
            Ok(label)
        };
        fields.fields(|number, value| match (number, message, value) {
            (1, WriteMessage::V1, _) => add(label_of(value)?),
            (1, WriteMessage::V2, Wire::Bytes(mut packed)) => {
                while !packed.is_empty() {
                    refer(varint(&mut packed)?)?.map_or(Ok(()), &mut add)?;
                }
                Ok(())
            }
            (1, WriteMessage::V2, _) => refer(value.bits()?)?.map_or(Ok(()), &mut add),
            _ => other(number, value),
        })?;
        name.map_or(Ok(()), |_| Err(Flaw::Malformed))
    }

    /// The number of the set of these labels, or what is wrong with them.
    #[inline]
    fn tag_set(&mut self, labels: &[RawLabel<'a>]) -> Result<u32, &'static str> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| "has a label that is not UTF-8");
        let (tags, (names, keys)) = (&mut self.rows.tags, &mut self.keys);
        // An empty value is the same as none.
        let labels = labels.iter().filter(|(_, value)| !value.is_empty());
        for (position, &label) in labels.enumerate() {
            let recent = self.recent.get(position);
            let (key, tag) = match recent.filter(|((name, _), ..)| *name == label.0) {
                Some(&((_, value), key, tag)) if value == label.1 => (key, tag),
                Some(&(_, key, _)) => (key, tags.tag(key, text(label.1)?)),
                None if label.0.is_empty() => return Err("has a label without a name"),
                None => {
                    let name = text(label.0)?;
                    let known = names.code(name) as usize;
                    if known == keys.len() {
                        keys.push(tags.label_key(LabelName::new(name)));
                    }
                    (keys[known], tags.tag(keys[known], text(label.1)?))
                }
            };
            match self.recent.get_mut(position) {
                Some(recent) => *recent = (label, key, tag),
                None => self.recent.push((label, key, tag)),
            }
            if !tags.put(tag) {
                return Err("has one label twice");
            }
        }
        match tags.has(self.name_key) {
            true => Ok(tags.end_set()),
            false => Err("has no __name__"),
        }
    }

    #[inline]
    fn sample(&mut self, sample: Wire) -> Decoded {
        let (mut bits, mut time_ms) = (0, 0);
        sample.fields(|number, value| {
            match number {
                1 => bits = value.bits()?,
                2 => time_ms = value.bits()?,
                _ => {}
            }
            Ok(())
        })?;
        self.rows.set(TIME, time_ms as i64);
        self.rows.set(VALUE, bits as i64);
        Ok(())
    }

    fn histogram(&mut self, point: Wire) -> Decoded<Result<(), String>> {
        let bytes = point.bytes()?;
        within(
            self.held_bytes + size_of::<u64>() * bytes.len(),
            MAX_HELD_BYTES,
        )?;
        let wire = WireHistogram::decode(bytes).map_err(|_| Flaw::Malformed)?;
        Ok(wire.to_histogram().map(|histogram| {
            self.held_bytes += size_of_val(&histogram.buckets[..]);
            self.histograms.push((self.rows.len(), histogram));
            self.rows.set(TIME, wire.timestamp_ms);
        }))
    }

    /// Senders give an exemplar apart from its sample, so it gets a row without a value.
    fn exemplar(&mut self, message: WriteMessage, point: Wire<'a>) -> Decoded<Result<(), String>> {
        let (mut labels, mut bits, mut time_ms) = (Vec::new(), 0, 0);
        self.labelled(message, point, &mut labels, |number, value| {
            match number {
                2 => bits = value.bits()?,
                3 => time_ms = value.bits()? as i64,
                _ => {}
            }
            Ok(())
        })?;
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
        let labels = labels.iter().map(|label| text(label.0).zip(text(label.1)));
        let Some(labels) = labels.collect() else {
            return Ok(Err("an exemplar has a label that is not UTF-8".into()));
        };
        self.rows.set(TIME, time_ms);
        self.rows.set_exemplar(ParsedExemplar {
            labels,
            value: f64::from_bits(bits),
            nanos: time_ms.checked_mul(1_000_000),
        });
        Ok(Ok(()))
    }
}

#[inline]
fn within(count: usize, limit: usize) -> Decoded {
    (count <= limit).then_some(()).ok_or(Flaw::TooMany)
}

#[inline]
fn label_of(label: Wire<'_>) -> Decoded<RawLabel<'_>> {
    let mut pair: RawLabel = (&[], &[]);
    label.fields(|number, value| {
        match number {
            1 => pair.0 = value.bytes()?,
            2 => pair.1 = value.bytes()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(pair)
}

/// The start of a series' labels, for a message.
fn series_text(labels: &[RawLabel]) -> String {
    const SHOWN: usize = 8;
    let text = |bytes| shown(&String::from_utf8_lossy(bytes));
    let pairs = (labels.iter().take(SHOWN)).map(|l| format!("{}={}", text(l.0), text(l.1)));
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
}
