//! One column's values as text and as JSON.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::Value;

use super::time::TimePrinter;
use crate::Result;
use crate::core::types;

pub struct Printer<'a> {
    nulls: Option<NullBuffer>,
    kind: Spelling<'a>,
}

enum Spelling<'a> {
    Text(Box<dyn Fn(usize) -> &'a str + 'a>),
    Hex(ArrayFormatter<'a>),
    Float(ArrayFormatter<'a>),
    /// Integers and booleans.
    Bare(ArrayFormatter<'a>),
    /// Whatever else JSON has as a string, and CSV without quotes.
    Other(ArrayFormatter<'a>),
    Time(TimePrinter<'a>),
    Keys(Vec<usize>, Box<Printer<'a>>),
    /// Each member's key as JSON, with its colon.
    Object(Vec<(String, Printer<'a>)>),
    /// Each row's items, with their keys if it is a map.
    Items(Ranges<'a>, Option<Box<Printer<'a>>>, Box<Printer<'a>>),
}

type Ranges<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

impl<'a> Printer<'a> {
    pub fn new(array: &'a dyn Array, is_json: bool) -> Result<Self> {
        let inner = |array: &'a ArrayRef| Self::new(array, true).map(Box::new);
        let formatter = || ArrayFormatter::try_new(array, &FormatOptions::new());
        macro_rules! texts {
            ($array:expr) => {{
                let texts = $array;
                Spelling::Text(Box::new(|row| texts.value(row)))
            }};
        }
        macro_rules! items {
            ($array:expr, $keys:expr) => {{
                let offsets = $array.value_offsets();
                let rows = |row: usize| offsets[row] as usize..offsets[row + 1] as usize;
                Spelling::Items(Box::new(rows), $keys, inner($array.values())?)
            }};
        }
        macro_rules! viewed_items {
            ($array:expr) => {{
                let (starts, sizes) = ($array.value_offsets(), $array.value_sizes());
                let rows = |row: usize| starts[row] as usize..(starts[row] + sizes[row]) as usize;
                Spelling::Items(Box::new(rows), None, inner($array.values())?)
            }};
        }
        let kind = match array.data_type() {
            DataType::Utf8 => texts!(array.as_string::<i32>()),
            DataType::LargeUtf8 => texts!(array.as_string::<i64>()),
            DataType::Utf8View => texts!(array.as_string_view()),
            DataType::Dictionary(..) if array.logical_null_count() < array.len() => {
                let dictionary = array.as_any_dictionary();
                let values = Self::new(dictionary.values(), is_json)?;
                Spelling::Keys(dictionary.normalized_keys(), values.into())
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
                Spelling::Items(
                    Box::new(rows),
                    None,
                    inner(array.as_fixed_size_list().values())?,
                )
            }
            DataType::ListView(_) => viewed_items!(array.as_list_view::<i32>()),
            DataType::LargeListView(_) => viewed_items!(array.as_list_view::<i64>()),
            other if other.is_temporal() && !matches!(other, DataType::Interval(_)) => {
                Spelling::Time(TimePrinter::new(array, is_json)?)
            }
            DataType::FixedSizeBinary(_) => Spelling::Hex(formatter()?),
            other if types::is_binary(other) => Spelling::Hex(formatter()?),
            other if other.is_floating() => Spelling::Float(formatter()?),
            other if other.is_integer() || *other == DataType::Boolean => {
                Spelling::Bare(formatter()?)
            }
            _ => Spelling::Other(formatter()?),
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
            kind: Spelling::Object(members.collect::<Result<_>>()?),
        })
    }

    /// Whether its values may hold any character.
    pub fn is_text(&self) -> bool {
        match &self.kind {
            Spelling::Keys(_, values) => values.is_text(),
            kind => matches!(
                kind,
                Spelling::Text(_) | Spelling::Hex(_) | Spelling::Object(_) | Spelling::Items(..)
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
            Spelling::Text(text) => return Ok(Some(text(row))),
            Spelling::Keys(keys, values) => return values.text(keys[row], scratch),
            Spelling::Object(_) | Spelling::Items(..) => self.json(row, scratch)?,
            _ => self.scalar(row, scratch)?,
        }
        Ok(Some(match (&self.kind, scratch.as_str()) {
            (Spelling::Float(_), "NaN") => "nan",
            (Spelling::Float(_), number) => number.strip_suffix(".0").unwrap_or(number),
            (_, text) => text,
        }))
    }

    pub fn json(&self, row: usize, out: &mut String) -> Result<()> {
        let start = out.len();
        match &self.kind {
            _ if self.is_null(row) => out.push_str("null"),
            Spelling::Text(text) => push_string(text(row), out),
            Spelling::Keys(keys, values) => values.json(keys[row], out)?,
            Spelling::Bare(_) => self.scalar(row, out)?,
            Spelling::Float(_) => {
                self.scalar(row, out)?;
                if !out.ends_with(|last: char| last.is_ascii_digit()) {
                    let name = out.split_off(start).replace("inf", "Infinity");
                    push_string(&name, out);
                }
            }
            Spelling::Object(members) => list(['{', '}'], members, out, |(key, values), out| {
                out.push_str(key);
                values.json(row, out)
            })?,
            Spelling::Items(rows, None, items) => {
                list(['[', ']'], rows(row), out, |item, out| {
                    items.json(item, out)
                })?;
            }
            Spelling::Items(rows, Some(keys), values) => {
                list(['{', '}'], rows(row), out, |item, out| {
                    push_string(
                        keys.text(item, &mut String::new())?.unwrap_or_default(),
                        out,
                    );
                    out.push(':');
                    values.json(item, out)
                })?
            }
            Spelling::Time(..) => {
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
            Spelling::Time(times) => times.print(row, out),
            Spelling::Hex(any)
            | Spelling::Float(any)
            | Spelling::Bare(any)
            | Spelling::Other(any) => any.value(row).write(out)?,
            _ => {}
        }
        Ok(())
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
