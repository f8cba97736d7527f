//! One column's values as text and as JSON.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;
use serde_json::Value;

use crate::schema::types;
use crate::{Error, Result};

/// A timestamp with a zone, for each unit. Equal widths let readers infer one format.
const ZONED: [&str; 4] = [
    "%Y-%m-%d %H:%M:%S%z",
    "%Y-%m-%d %H:%M:%S%.3f%z",
    "%Y-%m-%d %H:%M:%S%.6f%z",
    "%Y-%m-%d %H:%M:%S%.9f%z",
];

pub struct Printer<'a> {
    nulls: Option<NullBuffer>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Text(Box<dyn Fn(usize) -> &'a str + 'a>),
    Hex(ArrayFormatter<'a>),
    Float(ArrayFormatter<'a>),
    /// Integers and booleans.
    Bare(ArrayFormatter<'a>),
    /// Whatever else JSON has as a string, and CSV without quotes.
    Other(ArrayFormatter<'a>),
    /// Times without a zone or in UTC, which jiff prints several times faster than Arrow.
    Time(Times, ArrayFormatter<'a>),
    Duration(Int64Array),
    Keys(Vec<usize>, Box<Printer<'a>>),
    /// Each member's key as JSON, with its colon.
    Object(Vec<(String, Printer<'a>)>),
    /// Each row's items, with their keys if it is a map.
    Items(Ranges<'a>, Option<Box<Printer<'a>>>, Box<Printer<'a>>),
}

type Ranges<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

struct Times {
    ticks: Int64Array,
    tick_nanos: i128,
    is_utc: bool,
    printer: DateTimePrinter,
}

impl<'a> Printer<'a> {
    pub fn new(array: &'a dyn Array, is_json: bool) -> Result<Self> {
        let inner = |array: &'a ArrayRef| Self::new(array, true).map(Box::new);
        let integers = || {
            Result::<_>::Ok(
                cast(array, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .clone(),
            )
        };
        let formatter = |options| ArrayFormatter::try_new(array, &options);
        let plain = FormatOptions::new().with_display_error(false);
        macro_rules! texts {
            ($array:expr) => {{
                let texts = $array;
                Kind::Text(Box::new(|row| texts.value(row)))
            }};
        }
        macro_rules! items {
            ($array:expr, $keys:expr) => {{
                let offsets = $array.value_offsets();
                let rows = |row: usize| offsets[row] as usize..offsets[row + 1] as usize;
                Kind::Items(Box::new(rows), $keys, inner($array.values())?)
            }};
        }
        let kind = match array.data_type() {
            DataType::Utf8 => texts!(array.as_string::<i32>()),
            DataType::LargeUtf8 => texts!(array.as_string::<i64>()),
            DataType::Utf8View => texts!(array.as_string_view()),
            DataType::Dictionary(..) if array.logical_null_count() < array.len() => {
                let dictionary = array.as_any_dictionary();
                let values = Self::new(dictionary.values(), is_json)?;
                Kind::Keys(dictionary.normalized_keys(), values.into())
            }
            DataType::Struct(fields) => Self::object(fields, array.as_struct().columns())?.kind,
            DataType::Map(..) => items!(
                array.as_map(),
                Some(Self::new(array.as_map().keys(), false)?.into())
            ),
            DataType::List(_) => items!(array.as_list::<i32>(), None),
            DataType::LargeList(_) => items!(array.as_list::<i64>(), None),
            &DataType::FixedSizeList(_, size) => {
                let rows = move |row| row * size as usize..(row + 1) * size as usize;
                Kind::Items(
                    Box::new(rows),
                    None,
                    inner(array.as_fixed_size_list().values())?,
                )
            }
            DataType::Timestamp(unit, zone) => {
                let thousands = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 1,
                    TimeUnit::Microsecond => 2,
                    TimeUnit::Nanosecond => 3,
                };
                let (options, printer) = match is_json {
                    true => (plain, DateTimePrinter::new()),
                    false => (
                        plain.with_timestamp_tz_format(Some(ZONED[usize::from(thousands)])),
                        DateTimePrinter::new().separator(b' '),
                    ),
                };
                let times = Times {
                    ticks: integers()?,
                    tick_nanos: 1000_i128.pow(u32::from(3 - thousands)),
                    is_utc: zone.is_some(),
                    printer: printer.precision(Some(3 * thousands)),
                };
                match zone.as_deref() {
                    None | Some("UTC") => Kind::Time(times, formatter(options)?),
                    _ => Kind::Other(formatter(options)?),
                }
            }
            DataType::Duration(_) if !is_json => Kind::Duration(integers()?),
            DataType::FixedSizeBinary(_) => Kind::Hex(formatter(plain)?),
            other if types::is_binary(other) || other.is_nested() => Kind::Hex(formatter(plain)?),
            other if other.is_floating() => Kind::Float(formatter(plain)?),
            other if other.is_integer() || *other == DataType::Boolean => {
                Kind::Bare(formatter(plain)?)
            }
            _ => Kind::Other(formatter(plain)?),
        };
        let nulls = array.logical_nulls();
        Ok(Self { nulls, kind })
    }

    pub fn object(fields: &Fields, columns: &'a [ArrayRef]) -> Result<Self> {
        let members = fields.iter().zip(columns).map(|(field, column)| {
            let key = format!("{}:", Value::from(field.name().as_str()));
            Ok((key, Self::new(column, true)?))
        });
        Ok(Self {
            nulls: None,
            kind: Kind::Object(members.collect::<Result<_>>()?),
        })
    }

    /// Whether its values may hold any character.
    pub fn is_text(&self) -> bool {
        match &self.kind {
            Kind::Keys(_, values) => values.is_text(),
            kind => matches!(
                kind,
                Kind::Text(_) | Kind::Hex(_) | Kind::Object(_) | Kind::Items(..)
            ),
        }
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// A value's text, which may be put together in `scratch`. Nested values are JSON.
    #[inline]
    pub fn text<'b>(&'b self, row: usize, scratch: &'b mut String) -> Result<Option<&'b str>> {
        scratch.clear();
        match &self.kind {
            _ if self.is_null(row) => return Ok(None),
            Kind::Text(text) => return Ok(Some(text(row))),
            Kind::Keys(keys, values) => return values.text(keys[row], scratch),
            Kind::Object(_) | Kind::Items(..) => self.json(row, scratch)?,
            _ => self.scalar(row, scratch)?,
        }
        Ok(Some(match (&self.kind, scratch.as_str()) {
            (Kind::Float(_), "NaN") => "nan",
            (Kind::Float(_), number) => number.strip_suffix(".0").unwrap_or(number),
            (_, text) => text,
        }))
    }

    pub fn json(&self, row: usize, out: &mut String) -> Result<()> {
        let start = out.len();
        match &self.kind {
            _ if self.is_null(row) => out.push_str("null"),
            Kind::Text(text) => push_string(text(row), out),
            Kind::Keys(keys, values) => values.json(keys[row], out)?,
            Kind::Bare(_) => self.scalar(row, out)?,
            Kind::Float(_) => {
                self.scalar(row, out)?;
                if !out.ends_with(|last: char| last.is_ascii_digit()) {
                    let name = out.split_off(start).replace("inf", "Infinity");
                    push_string(&name, out);
                }
            }
            Kind::Object(members) => list(['{', '}'], members, out, |(key, values), out| {
                out.push_str(key);
                values.json(row, out)
            })?,
            Kind::Items(rows, None, items) => {
                list(['[', ']'], rows(row), out, |item, out| {
                    items.json(item, out)
                })?;
            }
            Kind::Items(rows, Some(keys), values) => {
                list(['{', '}'], rows(row), out, |item, out| {
                    push_string(
                        keys.text(item, &mut String::new())?.unwrap_or_default(),
                        out,
                    );
                    out.push(':');
                    values.json(item, out)
                })?
            }
            Kind::Time(..) => {
                out.push('"');
                self.scalar(row, out)?;
                out.push('"');
            }
            _ => {
                self.scalar(row, out)?;
                push_string(&out.split_off(start), out);
            }
        }
        Ok(())
    }

    fn scalar(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.kind {
            Kind::Time(times, _) if times.print(row, out).is_some() => {}
            Kind::Duration(ticks) => drop(write!(out, "{}", ticks.value(row))),
            Kind::Hex(any)
            | Kind::Float(any)
            | Kind::Bare(any)
            | Kind::Other(any)
            | Kind::Time(_, any) => {
                write!(out, "{}", any.value(row))
                    .map_err(|_| Error::Data("a date or time lies beyond the calendar, and has no text; leave its column \
                         out, or use --format parquet".into()))?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Times {
    /// None beyond the year 9999.
    fn print(&self, row: usize, out: &mut String) -> Option<()> {
        let nanos = i128::from(self.ticks.value(row)) * self.tick_nanos;
        let time = Timestamp::from_nanosecond(nanos).ok()?;
        match self.is_utc {
            true => self.printer.print_timestamp(&time, out).ok(),
            false => self
                .printer
                .print_datetime(&Offset::UTC.to_datetime(time), out)
                .ok(),
        }
    }
}

#[inline]
fn list<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    print: impl Fn(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (number, item) in items.into_iter().enumerate() {
        out.extend((number > 0).then_some(','));
        print(item, out)?;
    }
    out.push(close);
    Ok(())
}

#[inline]
fn push_string(text: &str, out: &mut String) {
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text
        .bytes()
        .fold(false, |found, byte| found | needs_escape(byte))
    {
        return out.push_str(&Value::from(text).to_string());
    }
    out.push('"');
    out.push_str(text);
    out.push('"');
}
