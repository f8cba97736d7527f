//! The kinds of value that we encode ourselves: numbers, as their bits, and byte strings.

use std::cmp::Ordering;
use std::hash::Hash;
use std::ops::RangeInclusive;

use super::bits;
use super::raw::{Content, RawPage};
use crate::series::bytes::{prefetch_all, same_bytes, shared_prefix};
use crate::series::column::{Number, ValueOrder};
use crate::split::{Effort, Encoding};

/// Sorted strings lie all over memory, so each is loaded this many values before it is needed.
const PREFETCHED_VALUES: usize = 32;
/// The CPU reads on by itself in a longer string.
const PREFETCHED_BYTES: usize = 512;
const ID_BYTES: RangeInclusive<usize> = 8..=64;

#[inline(always)]
fn prefetch_string(value: Option<&[u8]>) {
    let value = value.unwrap_or_default();
    prefetch_all(&value[..value.len().min(PREFETCHED_BYTES)]);
}

/// A value of a flat column. `kind` says how to read it.
pub trait FlatValue: Copy + Default + Eq + Hash + Send + Sync {
    /// The encodings worth a trial, beside the dictionary.
    fn candidates(kind: ValueOrder, effort: Effort) -> &'static [Encoding];
    fn order(self, other: Self, kind: ValueOrder) -> Ordering;
    /// An integer that orders as the value does, for numbers.
    fn key(self, kind: ValueOrder) -> Option<u64>;
    fn same(self, other: Self) -> bool;
    /// Starts loading a value that follows the one at `at`, if values lie all over memory.
    fn prefetch(_values: &[Self], _at: usize) {}
    /// The bytes that statistics and bloom filters take.
    fn stored(self, kind: ValueOrder) -> Vec<u8>;
    /// The lengths of the values together, if they are strings; 0 for numbers.
    fn string_bytes(values: &[Self]) -> usize;
    fn encode(values: &[Self], encoding: Encoding, kind: ValueOrder, page: &mut RawPage);

    /// Encodes the values, and gives their [`FlatValue::extremes`].
    fn encode_with_extremes(
        values: &[Self],
        encoding: Encoding,
        kind: ValueOrder,
        page: &mut RawPage,
    ) -> Option<(Self, Self)> {
        Self::encode(values, encoding, kind, page);
        Self::extremes(values, kind)
    }

    /// The least and the greatest value. Any NaN is the greatest.
    fn extremes(values: &[Self], kind: ValueOrder) -> Option<(Self, Self)> {
        let first = *values.first()?;
        let mut extremes = (first, first);
        for (at, value) in values.iter().enumerate() {
            Self::prefetch(values, at);
            widen(&mut extremes, *value, kind);
        }
        Some(extremes)
    }
}

fn number(kind: ValueOrder) -> Number {
    match kind {
        ValueOrder::Number(number) => number,
        ValueOrder::Bytes => Number::Unsigned(8),
    }
}

/// Parquet has no numbers narrower than 4 bytes.
fn stored_width(kind: ValueOrder) -> usize {
    number(kind).width().max(4)
}

impl FlatValue for u64 {
    fn candidates(kind: ValueOrder, effort: Effort) -> &'static [Encoding] {
        match number(kind) {
            // Spark 3.5 cannot read byte streams, so a default file has none.
            Number::Float(_) if effort == Effort::Default => &[Encoding::Plain],
            Number::Float(_) => &[Encoding::ByteStreamSplit, Encoding::Plain],
            // DuckDB 1.1 cannot read integers in byte streams.
            _ => &[Encoding::Delta, Encoding::DeltaBytes, Encoding::Plain],
        }
    }

    #[inline]
    fn order(self, other: Self, kind: ValueOrder) -> Ordering {
        number(kind).key(self).cmp(&number(kind).key(other))
    }

    fn stored(self, kind: ValueOrder) -> Vec<u8> {
        self.to_le_bytes()[..stored_width(kind)].to_vec()
    }

    fn string_bytes(_: &[Self]) -> usize {
        0
    }

    fn encode(values: &[Self], encoding: Encoding, kind: ValueOrder, page: &mut RawPage) {
        let width = stored_width(kind);
        page.bytes.reserve(values.len() * width);
        page.content = match number(kind) {
            Number::Float(_) => Content::Floats,
            _ => Content::Integers,
        };
        match encoding {
            Encoding::Delta | Encoding::DeltaBytes => {
                let whole_bytes = encoding == Encoding::DeltaBytes;
                let bits = bits::delta(values, width, whole_bytes, &mut page.bytes);
                page.width = whole_bytes.then_some(bits as usize / 8);
            }
            Encoding::ByteStreamSplit => {
                bits::byte_streams(values, width, &mut page.bytes);
                (1..width)
                    .rev()
                    .for_each(|streams| page.cut(streams * values.len()));
            }
            _ if width == 8 => {
                page.bytes.extend_from_slice(bytemuck::cast_slice(values));
                page.width = Some(width);
            }
            _ => page.bytes.extend(
                values
                    .iter()
                    .flat_map(|&value| (value as u32).to_le_bytes()),
            ),
        }
    }

    fn extremes(values: &[Self], kind: ValueOrder) -> Option<(Self, Self)> {
        number(kind).extremes(values)
    }

    fn key(self, kind: ValueOrder) -> Option<u64> {
        Some(number(kind).key(self))
    }

    #[inline]
    fn same(self, other: Self) -> bool {
        self == other
    }
}

impl FlatValue for &[u8] {
    fn candidates(_: ValueOrder, _: Effort) -> &'static [Encoding] {
        &[Encoding::DeltaLength, Encoding::Delta]
    }

    #[inline]
    fn order(self, other: Self, _: ValueOrder) -> Ordering {
        let shared = shared_prefix(self, other);
        self.get(shared).cmp(&other.get(shared))
    }

    fn stored(self, _: ValueOrder) -> Vec<u8> {
        self.to_vec()
    }

    #[inline(always)]
    fn prefetch(values: &[Self], at: usize) {
        prefetch_string(values.get(at + PREFETCHED_VALUES).copied());
    }

    fn key(self, _: ValueOrder) -> Option<u64> {
        None
    }

    #[inline]
    fn same(self, other: Self) -> bool {
        same_bytes(self, other)
    }

    fn string_bytes(values: &[Self]) -> usize {
        values.iter().map(|value| value.len()).sum()
    }

    fn encode(values: &[Self], encoding: Encoding, _: ValueOrder, page: &mut RawPage) {
        encode_strings(values, encoding, page, |_| {});
    }

    fn encode_with_extremes(
        values: &[Self],
        encoding: Encoding,
        kind: ValueOrder,
        page: &mut RawPage,
    ) -> Option<(Self, Self)> {
        let first = values.first().copied();
        let mut extremes = (first.unwrap_or_default(), first.unwrap_or_default());
        encode_strings(values, encoding, page, |value| {
            widen(&mut extremes, value, kind)
        });
        first.and(Some(extremes))
    }
}

/// Makes `value` the least or the greatest, if it is.
#[inline(always)]
fn widen<V: FlatValue>((min, max): &mut (V, V), value: V, kind: ValueOrder) {
    if value.order(*min, kind).is_lt() {
        *min = value;
    } else if value.order(*max, kind).is_gt() {
        *max = value;
    }
}

/// The one length of `values`, if some of them show them to be hexadecimal ids or UUIDs.
fn id_length(values: &[&[u8]]) -> Option<usize> {
    let length = values.first()?.len();
    let is_id =
        |value: &&[u8]| (value.iter()).all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    (ID_BYTES.contains(&length)
        && values.iter().step_by(values.len() / 8 + 1).all(is_id)
        && values.iter().all(|value| value.len() == length))
    .then_some(length)
}

/// Each string is fetched once: `visit` gets it while it is in the cache.
fn encode_strings<'a>(
    values: &[&'a [u8]],
    encoding: Encoding,
    page: &mut RawPage,
    mut visit: impl FnMut(&'a [u8]),
) {
    let steps = values.iter().enumerate().map(|(at, value)| {
        <&[u8]>::prefetch(values, at);
        visit(value);
        value
    });
    let lengths = |lengths: Vec<u64>, page: &mut RawPage| {
        bits::delta(&lengths, 4, false, &mut page.bytes);
        page.cut(0);
    };
    let text_bytes = <&[u8]>::string_bytes(values);
    if let Some(length) = id_length(values) {
        page.content = Content::Ids;
        page.width = match encoding {
            Encoding::Delta => None,
            Encoding::DeltaLength => Some(length),
            _ => Some(size_of::<u32>() + length),
        };
    }
    match encoding {
        Encoding::Delta => {
            let (mut rests, mut before) = (Vec::with_capacity(text_bytes), &[][..]);
            let mut shared = Vec::with_capacity(values.len());
            steps.for_each(|&value| {
                let length = shared_prefix(value, std::mem::replace(&mut before, value));
                rests.extend_from_slice(&value[length..]);
                shared.push(length as u64);
            });
            let rest = |(value, shared): (&&[u8], &u64)| value.len() as u64 - shared;
            let rest_lengths = values.iter().zip(&shared).map(rest).collect();
            lengths(shared, page);
            lengths(rest_lengths, page);
            page.bytes.extend_from_slice(&rests);
        }
        Encoding::DeltaLength => {
            lengths(
                values.iter().map(|value| value.len() as u64).collect(),
                page,
            );
            page.bytes.reserve(text_bytes);
            steps.for_each(|value| page.bytes.extend_from_slice(value));
        }
        _ => {
            page.bytes.reserve(text_bytes + 4 * values.len());
            steps.for_each(|value| {
                page.bytes.extend((value.len() as u32).to_le_bytes());
                page.bytes.extend_from_slice(value);
            });
        }
    }
}

/// A byte string of its column's one length, such as a UUID.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FixedBytes<'a>(pub &'a [u8]);

impl FlatValue for FixedBytes<'_> {
    /// Not every reader knows the other encodings for this type.
    fn candidates(_: ValueOrder, _: Effort) -> &'static [Encoding] {
        &[Encoding::Plain]
    }

    #[inline]
    fn order(self, other: Self, kind: ValueOrder) -> Ordering {
        self.0.order(other.0, kind)
    }

    fn key(self, _: ValueOrder) -> Option<u64> {
        None
    }

    #[inline]
    fn same(self, other: Self) -> bool {
        same_bytes(self.0, other.0)
    }

    #[inline(always)]
    fn prefetch(values: &[Self], at: usize) {
        prefetch_string(values.get(at + PREFETCHED_VALUES).map(|value| value.0));
    }

    fn stored(self, _: ValueOrder) -> Vec<u8> {
        self.0.to_vec()
    }

    fn string_bytes(values: &[Self]) -> usize {
        values
            .first()
            .map_or(0, |first| first.0.len() * values.len())
    }

    fn encode(values: &[Self], _: Encoding, _: ValueOrder, page: &mut RawPage) {
        page.bytes.reserve(Self::string_bytes(values));
        for (at, value) in values.iter().enumerate() {
            Self::prefetch(values, at);
            page.bytes.extend_from_slice(value.0);
        }
    }

    fn encode_with_extremes(
        values: &[Self],
        encoding: Encoding,
        kind: ValueOrder,
        page: &mut RawPage,
    ) -> Option<(Self, Self)> {
        let start = page.bytes.len();
        Self::encode(values, encoding, kind, page);
        // The copies lie side by side, where the values do not.
        let copies = page.bytes[start..].chunks_exact(values.first()?.0.len());
        let mut pairs = copies.zip(values);
        let first = pairs.next()?;
        let (mut min, mut max) = (first, first);
        for pair in pairs {
            if pair.0.order(min.0, kind).is_lt() {
                min = pair;
            } else if pair.0.order(max.0, kind).is_gt() {
                max = pair;
            }
        }
        Some((*min.1, *max.1))
    }
}
