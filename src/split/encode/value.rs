//! The two kinds of value that we encode ourselves: numbers, as their bits, and byte strings.

use std::cmp::Ordering;
use std::hash::Hash;

use super::bits;
use super::codec::Raw;
use crate::series::column::{Kind, Number};
use crate::split::Encoding;

/// A value of a flat column. `kind` says how to read it.
pub trait Value: Copy + Default + Eq + Hash + Send + Sync {
    /// The encodings worth a trial, beside the dictionary.
    fn candidates(kind: Kind) -> &'static [Encoding];
    fn order(self, other: Self, kind: Kind) -> Ordering;
    /// The bytes that statistics and bloom filters take.
    fn stored(self, kind: Kind) -> Vec<u8>;
    /// How many bytes beyond a fixed few the values take.
    fn extra_bytes(values: &[Self]) -> usize;
    fn encode(values: &[Self], encoding: Encoding, kind: Kind, page: &mut Raw);

    /// The least and the greatest value.
    fn extremes(values: &[Self], kind: Kind) -> Option<(Self, Self)> {
        let order = |a: &Self, b: &Self| a.order(*b, kind);
        values
            .iter()
            .copied()
            .min_by(order)
            .zip(values.iter().copied().max_by(order))
    }
}

fn number(kind: Kind) -> Number {
    match kind {
        Kind::Number(number) => number,
        Kind::Bytes => Number::Unsigned(8),
    }
}

/// Parquet has no numbers narrower than 4 bytes.
fn stored_width(kind: Kind) -> usize {
    number(kind).width().max(4)
}

impl Value for u64 {
    fn candidates(kind: Kind) -> &'static [Encoding] {
        match number(kind) {
            Number::Float(_) => &[Encoding::ByteStreamSplit, Encoding::Plain],
            _ => &[Encoding::Delta, Encoding::ByteStreamSplit, Encoding::Plain],
        }
    }

    #[inline]
    fn order(self, other: Self, kind: Kind) -> Ordering {
        number(kind).key(self).cmp(&number(kind).key(other))
    }

    fn stored(self, kind: Kind) -> Vec<u8> {
        self.to_le_bytes()[..stored_width(kind)].to_vec()
    }

    fn extra_bytes(_: &[Self]) -> usize {
        0
    }

    fn encode(values: &[Self], encoding: Encoding, kind: Kind, page: &mut Raw) {
        let width = stored_width(kind);
        page.bytes.reserve(values.len() * width);
        match encoding {
            Encoding::Delta => bits::delta(values, width, &mut page.bytes),
            Encoding::ByteStreamSplit => {
                for byte in 0..width {
                    page.bytes
                        .extend(values.iter().map(|value| (value >> (8 * byte)) as u8));
                    page.cut();
                }
            }
            _ if width == 8 => page.bytes.extend_from_slice(bytemuck::cast_slice(values)),
            _ => page.bytes.extend(
                values
                    .iter()
                    .flat_map(|&value| (value as u32).to_le_bytes()),
            ),
        }
    }

    fn extremes(values: &[Self], kind: Kind) -> Option<(Self, Self)> {
        let number = number(kind);
        let first = (number.key(*values.first()?), values[0]);
        let (mut least, mut greatest) = (first, first);
        for &value in values {
            let key = number.key(value);
            if key < least.0 {
                least = (key, value);
            } else if key > greatest.0 {
                greatest = (key, value);
            }
        }
        Some((least.1, greatest.1))
    }
}

impl Value for &[u8] {
    fn candidates(_: Kind) -> &'static [Encoding] {
        &[Encoding::DeltaLength, Encoding::Delta]
    }

    #[inline]
    fn order(self, other: Self, _: Kind) -> Ordering {
        self.first()
            .cmp(&other.first())
            .then_with(|| self.cmp(other))
    }

    fn stored(self, _: Kind) -> Vec<u8> {
        self.to_vec()
    }

    fn extra_bytes(values: &[Self]) -> usize {
        values.iter().map(|value| value.len()).sum()
    }

    fn encode(values: &[Self], encoding: Encoding, _: Kind, page: &mut Raw) {
        match encoding {
            Encoding::Delta => {
                let befores = std::iter::once(&[][..]).chain(values.iter().copied());
                let shared = values.iter().zip(befores).map(|(value, before)| {
                    value.iter().zip(before).take_while(|(a, b)| a == b).count() as u64
                });
                let shared: Vec<u64> = shared.collect();
                bits::delta(&shared, 4, &mut page.bytes);
                page.cut();
                let rests: Vec<&[u8]> = values
                    .iter()
                    .zip(shared)
                    .map(|(value, shared)| &value[shared as usize..])
                    .collect();
                <&[u8]>::encode(&rests, Encoding::DeltaLength, Kind::Bytes, page);
            }
            Encoding::DeltaLength => {
                bits::delta(
                    &values
                        .iter()
                        .map(|value| value.len() as u64)
                        .collect::<Vec<_>>(),
                    4,
                    &mut page.bytes,
                );
                page.cut();
                page.bytes.reserve(Self::extra_bytes(values));
                values
                    .iter()
                    .for_each(|value| page.bytes.extend_from_slice(value));
            }
            _ => {
                page.bytes
                    .reserve(Self::extra_bytes(values) + 4 * values.len());
                for value in values {
                    page.bytes.extend((value.len() as u32).to_le_bytes());
                    page.bytes.extend_from_slice(value);
                }
            }
        }
    }
}
