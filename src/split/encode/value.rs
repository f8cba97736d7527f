//! The kinds of value that we encode ourselves: numbers, as their bits, and byte strings.

use std::cmp::Ordering;
use std::hash::Hash;

use super::bits;
use super::codec::{Content, RawPage};
use crate::series::cells::same_bytes;
use crate::series::column::{Number, ValueOrder};
use crate::split::{Effort, Encoding};

/// A value of a flat column. `kind` says how to read it.
pub trait FlatValue: Copy + Default + Eq + Hash + Send + Sync {
    /// The encodings worth a trial, beside the dictionary.
    fn candidates(kind: ValueOrder, effort: Effort) -> &'static [Encoding];
    fn order(self, other: Self, kind: ValueOrder) -> Ordering;
    /// An integer that orders as the value does, for numbers.
    fn key(self, kind: ValueOrder) -> Option<u64>;
    fn same(self, other: Self) -> bool;
    /// Starts loading values that lie all over memory, so that their cache misses overlap.
    fn prefetch(_values: &[Self]) {}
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
        Some(widen((first, first), values, kind))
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
            Encoding::Delta | Encoding::DeltaBytes => bits::delta(
                values,
                width,
                encoding == Encoding::DeltaBytes,
                &mut page.bytes,
            ),
            Encoding::ByteStreamSplit => {
                bits::byte_streams(values, width, &mut page.bytes);
                (1..width)
                    .rev()
                    .for_each(|streams| page.cut(streams * values.len()));
            }
            _ if width == 8 => page.bytes.extend_from_slice(bytemuck::cast_slice(values)),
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
        self.first()
            .cmp(&other.first())
            .then_with(|| self.cmp(other))
    }

    fn stored(self, _: ValueOrder) -> Vec<u8> {
        self.to_vec()
    }

    fn prefetch(values: &[Self]) {
        let lines = values.iter().flat_map(|value| value.iter().step_by(64));
        std::hint::black_box(lines.fold(0, |all, byte| all ^ byte));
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
        let mut extremes = values.first().map(|&first| (first, first));
        encode_strings(values, encoding, page, |step| {
            extremes = extremes.map(|extremes| widen(extremes, step, kind));
        });
        extremes
    }
}

/// The least and the greatest of `extremes` and `values`.
fn widen<V: FlatValue>(extremes: (V, V), values: &[V], kind: ValueOrder) -> (V, V) {
    values.iter().fold(extremes, |(min, max), &value| {
        if value.order(min, kind).is_lt() {
            (value, max)
        } else if value.order(max, kind).is_gt() {
            (min, value)
        } else {
            (min, max)
        }
    })
}

/// Sorted strings lie all over memory, so each is fetched once: `visit` gets them a few at a time,
/// while they are in the cache.
fn encode_strings<'a>(
    values: &[&'a [u8]],
    encoding: Encoding,
    page: &mut RawPage,
    mut visit: impl FnMut(&[&'a [u8]]),
) {
    let steps = values.chunks(64).flat_map(|step| {
        <&[u8]>::prefetch(step);
        visit(step);
        step
    });
    let lengths = |lengths: Vec<u64>, page: &mut RawPage| {
        bits::delta(&lengths, 4, false, &mut page.bytes);
        page.cut(0);
    };
    let text_bytes = <&[u8]>::string_bytes(values);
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
        values
            .iter()
            .for_each(|value| page.bytes.extend_from_slice(value.0));
    }
}

fn shared_prefix(left: &[u8], right: &[u8]) -> usize {
    let words = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole
        + left[whole..]
            .iter()
            .zip(&right[whole..])
            .take_while(|(a, b)| a == b)
            .count()
}
