//! The type that holds the values of two others, and the schema that holds the rows of several.

use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Fields, Schema,
    SchemaRef,
};
use indexmap::IndexMap;

use crate::core::types::{is_binary, is_float, is_label, is_string, stored_type, value_type};

/// The type for a column that is `a` in some rows and `b` in others. None if they hold different
/// kinds of thing. Single values may still not fit it, as a large integer does not fit a float.
pub fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let encoded = |plain: DataType, large: DataType| match (a, b) {
        (Dictionary(..), _) | (_, Dictionary(..)) => Dictionary(Int32.into(), plain.into()),
        _ => large,
    };
    let has_text = |data_type| is_label(data_type) || is_float(data_type);
    Some(match (value_type(a), value_type(b)) {
        _ if a == b => a.clone(),
        (Null, _) => b.clone(),
        (_, Null) => a.clone(),
        (x, y) if is_string(x) && is_string(y) => encoded(Utf8, LargeUtf8),
        (x, y) if is_binary(x) && is_binary(y) => encoded(Binary, LargeBinary),
        (x, y) if is_string(x) && has_text(y) => a.clone(),
        (x, y) if has_text(x) && is_string(y) => b.clone(),
        (x, y) if x == y => x.clone(),
        (x, y) if x.is_numeric() && y.is_numeric() => widen_numbers(x, y)?,
        (Timestamp(x, ours), Timestamp(y, theirs)) if ours == theirs => {
            Timestamp(*x.max(y), ours.clone())
        }
        (Timestamp(x, _), Timestamp(y, _)) => Timestamp(*x.max(y), Some("UTC".into())),
        (time @ Timestamp(..), Date32 | Date64) | (Date32 | Date64, time @ Timestamp(..)) => {
            time.clone()
        }
        (Date32 | Date64, Date32 | Date64) => Date32,
        (Duration(x), Duration(y)) => Duration(*x.max(y)),
        (Time32(x), Time32(y)) => Time32(*x.max(y)),
        (Time32(x) | Time64(x), Time32(y) | Time64(y)) => Time64(*x.max(y)),
        (x, y) if x.is_nested() && y.is_nested() => widen_nested(&stored_type(x), &stored_type(y))?,
        _ => return None,
    })
}

fn widen_numbers(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if a.is_floating() || b.is_floating() {
        return Some(Float64);
    }
    if a.is_integer() && b.is_integer() {
        let candidates = [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64];
        let mut holding =
            (candidates.into_iter()).filter(|t| always_fits(a, t) && always_fits(b, t));
        return Some(holding.next().unwrap_or(Int64));
    }
    // The digits before and after the point.
    let digits = |number: &DataType| match *number {
        Decimal32(all, scale)
        | Decimal64(all, scale)
        | Decimal128(all, scale)
        | Decimal256(all, scale) => (i16::from(all) - i16::from(scale), scale),
        _ => (20, 0),
    };
    let ((whole_a, scale_a), (whole_b, scale_b)) = (digits(a), digits(b));
    let scale = scale_a.max(scale_b);
    match u8::try_from(whole_a.max(whole_b) + i16::from(scale)).ok()? {
        all @ ..=DECIMAL128_MAX_PRECISION => Some(Decimal128(all, scale)),
        all @ ..=DECIMAL256_MAX_PRECISION => Some(Decimal256(all, scale)),
        _ => None,
    }
}

fn widen_nested(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let field = |a: &FieldRef, b: &FieldRef| Some(Arc::new(widen_field(a, b)?));
    Some(match (a, b) {
        (List(a), List(b)) => List(field(a, b)?),
        (FixedSizeList(a, m), FixedSizeList(b, n)) if m == n => FixedSizeList(field(a, b)?, *m),
        (
            List(a) | LargeList(a) | FixedSizeList(a, _),
            List(b) | LargeList(b) | FixedSizeList(b, _),
        ) => LargeList(field(a, b)?),
        (Map(a, a_is_sorted), Map(b, b_is_sorted)) => {
            // Writers name a map's key and value as they like, so those go by position.
            let (Struct(ours), Struct(theirs)) = (a.data_type(), b.data_type()) else {
                return None;
            };
            let pair = ours.iter().zip(theirs).map(|(a, b)| field(a, b));
            let entries = (**a)
                .clone()
                .with_data_type(Struct(pair.collect::<Option<_>>()?));
            Map(entries.into(), *a_is_sorted && *b_is_sorted)
        }
        (Struct(a), Struct(b)) => {
            let mut union = SchemaUnion::default();
            union.add(a).and_then(|()| union.add(b)).ok()?;
            Struct(union.schema().fields().clone())
        }
        _ => return None,
    })
}

fn widen_field(a: &Field, b: &Field) -> Option<Field> {
    let data_type = widen(a.data_type(), b.data_type())?;
    let field = match stored_type(&data_type) == stored_type(a.data_type()) {
        true => a.clone().with_data_type(data_type),
        // The metadata may name an extension type, which the wider type is not.
        false => Field::new(a.name(), data_type, true),
    };
    Some(field.with_nullable(a.is_nullable() || b.is_nullable()))
}

/// Whether `to`, which is `from` or a widening of it, surely holds each of its values.
pub fn always_fits(from: &DataType, to: &DataType) -> bool {
    let bits = |number: &DataType| 8 * number.primitive_width().unwrap_or(0);
    let magnitude_bits =
        |integer: &DataType| bits(integer) - usize::from(integer.is_signed_integer());
    match (value_type(from), value_type(to)) {
        (from, to) if from == to || from.is_null() || is_string(to) => true,
        (from, to) if from.is_integer() && to.is_integer() => {
            (to.is_signed_integer() || from.is_unsigned_integer())
                && magnitude_bits(from) <= magnitude_bits(to)
        }
        (from, DataType::Float64) => (from.is_integer() || from.is_floating()) && bits(from) <= 32,
        _ => false,
    }
}

/// A column that has two types, which no third one holds.
#[derive(Debug)]
pub struct TypeConflict {
    /// The column's name.
    pub column: String,
    /// Its type so far.
    pub first: DataType,
    /// The type that does not join it.
    pub second: DataType,
}

impl From<TypeConflict> for crate::Error {
    fn from(
        TypeConflict {
            column,
            first,
            second,
        }: TypeConflict,
    ) -> Self {
        Self::Data(format!(
            "column \"{column}\" is {first} in the rows so far, and {second} in these; cast or \
             rename it"
        ))
    }
}

/// Every column of several schemas, in the order of first sight and under its widest type.
#[derive(Default)]
pub struct SchemaUnion {
    /// Each column, and how many of the schemas have it.
    columns: IndexMap<String, (Field, usize)>,
    schemas: usize,
}

impl SchemaUnion {
    /// Adds the columns of one more schema.
    pub fn add(&mut self, fields: &Fields) -> Result<(), TypeConflict> {
        self.schemas += 1;
        for new in fields {
            let Some((known, seen)) = self.columns.get_mut(new.name()) else {
                self.columns
                    .insert(new.name().clone(), ((**new).clone(), 1));
                continue;
            };
            *seen += 1;
            if known != &**new {
                *known = widen_field(known, new).ok_or_else(|| TypeConflict {
                    column: new.name().clone(),
                    first: value_type(known.data_type()).clone(),
                    second: value_type(new.data_type()).clone(),
                })?;
            }
        }
        Ok(())
    }

    /// The schema that all of them fit. A column that one lacks is nullable.
    pub fn schema(&self) -> SchemaRef {
        let field = |(field, seen): &(Field, usize)| {
            (field.clone()).with_nullable(field.is_nullable() || *seen < self.schemas)
        };
        Arc::new(Schema::new(
            self.columns.values().map(field).collect::<Vec<_>>(),
        ))
    }
}

/// `schema`, with those of its columns that are among `widened` as they are there.
pub fn with_types(schema: &Schema, widened: &[FieldRef]) -> SchemaRef {
    let field = |own: &FieldRef| {
        let wider = widened.iter().find(|wider| wider.name() == own.name());
        // Strings keep their encoding, which the sorter puts to use.
        (wider.filter(|_| !is_string(own.data_type())))
            .unwrap_or(own)
            .clone()
    };
    let fields: Fields = schema.fields().iter().map(field).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}
