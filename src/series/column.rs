//! A whole column, addressed by row number, and the order of its values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::cells::{Cells, LastDictionary, word};
use crate::core::types;
use crate::{Error, Result, Table};

/// Row numbers are 32 bits wide.
const MAX_ROWS: usize = u32::MAX as usize - 1;

/// Where the chunks of a table begin.
pub struct Chunking {
    starts: Vec<u32>,
    /// The first chunk that reaches into each block of `1 << shift` rows.
    blocks: Vec<u32>,
    shift: u32,
}

impl Chunking {
    /// The chunks of `table`.
    pub fn of(table: &Table) -> Result<Arc<Self>> {
        Self::new(table.batches.iter().map(|batch| batch.num_rows()))
    }

    fn new(lengths: impl Iterator<Item = usize>) -> Result<Arc<Self>> {
        let (mut starts, mut rows) = (vec![0], 0);
        for length in lengths {
            rows += length;
            starts.push(rows as u32);
        }
        if rows > MAX_ROWS {
            return Err(Error::Limit(format!(
                "the table has {rows} rows, and the limit is {MAX_ROWS}; pass it as a stream, or \
                 in parts"
            )));
        }
        // With 32 blocks a chunk, few blocks hold a boundary, and `locate` rarely has to step.
        let shift = (rows / (32 * starts.len())).max(1).ilog2();
        let blocks = (0..rows)
            .step_by(1 << shift)
            .map(|row| starts.partition_point(|&start| start as usize <= row) as u32 - 1);
        Ok(Arc::new(Self {
            blocks: blocks.collect(),
            starts,
            shift,
        }))
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }

    /// The chunk of a row, and its position there.
    #[inline(always)]
    pub fn locate(&self, row: u32) -> (usize, usize) {
        let mut chunk = self.blocks[(row >> self.shift) as usize] as usize;
        while self.starts[chunk + 1] <= row {
            chunk += 1;
        }
        (chunk, (row - self.starts[chunk]) as usize)
    }

    /// The rows of a chunk.
    pub fn range(&self, chunk: usize) -> Range<usize> {
        self.starts[chunk] as usize..self.starts[chunk + 1] as usize
    }
}

/// How a column's bytes are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueOrder {
    /// Byte by byte.
    Bytes,
    /// As a number.
    Number(Number),
}

/// A type of number, with its width in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    /// Signed integers, dates, times and small decimals.
    Signed(usize),
    /// Unsigned integers and booleans.
    Unsigned(usize),
    /// Floats.
    Float(usize),
}

impl Number {
    /// How many bytes a value has.
    pub fn width(self) -> usize {
        let (Self::Signed(width) | Self::Unsigned(width) | Self::Float(width)) = self;
        width
    }

    /// A value's bits, widened to 64 with its sign if it is a signed integer.
    #[inline(always)]
    pub fn bits(self, value: &[u8]) -> u64 {
        let bits = word(value, self.width(), 0);
        match self {
            Self::Signed(width) => (((bits << (64 - 8 * width)) as i64) >> (64 - 8 * width)) as u64,
            _ => bits,
        }
    }

    /// The bits of the least and the greatest of `values`.
    pub fn extremes(self, values: &[u64]) -> Option<(u64, u64)> {
        fn by(values: &[u64], key: impl Fn(u64) -> u64) -> Option<(u64, u64)> {
            let first = (key(*values.first()?), values[0]);
            let (mut least, mut greatest) = (first, first);
            // Most blocks hold no new extreme, and finding that out takes no branch per value.
            for block in values.chunks(64) {
                let (low, high) = block
                    .iter()
                    .fold((least.0, greatest.0), |(low, high), &bits| {
                        (low.min(key(bits)), high.max(key(bits)))
                    });
                for (extreme, found) in [(&mut least, low), (&mut greatest, high)] {
                    if extreme.0 != found {
                        *extreme = (found, *block.iter().find(|&&bits| key(bits) == found)?);
                    }
                }
            }
            Some((least.1, greatest.1))
        }
        // Each arm is compiled with its own type known.
        match self {
            Self::Signed(_) => by(values, |bits| Self::Signed(8).key(bits)),
            Self::Float(8) => by(values, |bits| Self::Float(8).key(bits)),
            _ => by(values, |bits| self.key(bits)),
        }
    }

    /// An integer that orders as the value does. Floats are in IEEE total order, except that all
    /// NaNs give `u64::MAX`.
    #[inline(always)]
    pub fn key(self, bits: u64) -> u64 {
        const SIGN: u64 = 1 << 63;
        match self {
            Self::Unsigned(_) => bits,
            Self::Signed(_) => bits ^ SIGN,
            Self::Float(width) => {
                let infinity: u64 = match width {
                    8 => 0x7ff0 << 48,
                    4 => 0x7f80 << 48,
                    _ => 0x7c00 << 48,
                };
                let high = bits << (64 - 8 * width);
                let key = high ^ ((high as i64 >> 63) as u64 | SIGN);
                if high & !SIGN > infinity {
                    u64::MAX
                } else {
                    key
                }
            }
        }
    }
}

impl ValueOrder {
    /// None for a type whose own bytes do not give its order.
    fn of(data_type: &DataType) -> Option<Self> {
        let values = types::value_type(data_type);
        match (values, values.primitive_width()) {
            (DataType::Boolean, _) => Some(Self::Number(Number::Unsigned(1))),
            (DataType::Null | DataType::FixedSizeBinary(_), _) => Some(Self::Bytes),
            _ if types::is_string(values)
                || types::is_binary(values)
                || types::is_string_map(data_type) =>
            {
                Some(Self::Bytes)
            }
            (_, Some(width)) if values.is_floating() => Some(Self::Number(Number::Float(width))),
            (_, Some(width)) if values.is_unsigned_integer() => {
                Some(Self::Number(Number::Unsigned(width)))
            }
            (_, Some(width @ ..=8)) => Some(Self::Number(Number::Signed(width))),
            _ => None,
        }
    }
}

/// A column of any type, as bytes that can be hashed, compared and ordered.
pub struct Column {
    /// One per chunk.
    pub chunks: Vec<Cells>,
    /// Where they begin.
    pub chunking: Arc<Chunking>,
    /// How values are ordered.
    pub kind: ValueOrder,
}

impl Column {
    /// Wraps chunks. Wide decimals and nested types are copied into Arrow's row format.
    pub fn new<'a>(
        data_type: &DataType,
        chunks: impl Iterator<Item = &'a ArrayRef>,
        chunking: &Arc<Chunking>,
    ) -> Result<Self> {
        let kind = ValueOrder::of(data_type);
        let mut last = LastDictionary::default();
        let cells = chunks.map(|chunk| match kind {
            Some(_) => Cells::new(chunk, &mut last),
            None => {
                let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
                let rows = converter
                    .convert_columns(std::slice::from_ref(chunk))?
                    .try_into_binary()?;
                let (offsets, bytes, _) = rows.into_parts();
                Cells::new(
                    &arrow::array::BinaryArray::try_new(offsets, bytes, chunk.logical_nulls())?,
                    &mut last,
                )
            }
        });
        Ok(Self {
            chunks: cells.collect::<Result<_>>()?,
            chunking: Arc::clone(chunking),
            kind: kind.unwrap_or(ValueOrder::Bytes),
        })
    }

    /// The column of `table` at `index`.
    pub fn of(table: &Table, index: usize, chunking: &Arc<Chunking>) -> Result<Self> {
        let field = table.schema.field(index);
        Self::new(field.data_type(), table.chunks(index), chunking)
            .map_err(|error| error.context(format!("column \"{}\"", field.name())))
    }

    /// A column of one chunk.
    pub fn single(array: &ArrayRef) -> Result<Self> {
        Self::new(
            array.data_type(),
            std::iter::once(array),
            &Chunking::new(std::iter::once(array.len()))?,
        )
    }

    /// The value in a row.
    #[inline(always)]
    pub fn get(&self, row: u32) -> Option<&[u8]> {
        let (chunk, offset) = self.chunking.locate(row);
        self.chunks[chunk].get(offset)
    }

    /// A faster [`Column::get`] for 8-byte numbers without nulls, which times and values mostly
    /// are.
    pub fn words(&self) -> Option<Words<'_>> {
        let chunks = self
            .chunks
            .iter()
            .map(Cells::as_words)
            .collect::<Option<_>>()?;
        matches!(self.kind, ValueOrder::Number(_)).then_some(Words {
            chunks,
            chunking: &self.chunking,
        })
    }

    /// Bytes that order as the value in a row does, also against other tables' columns of this
    /// type.
    pub fn order_key(&self, row: u32) -> Option<Vec<u8>> {
        self.get(row).map(|value| match self.kind {
            ValueOrder::Bytes => value.to_vec(),
            ValueOrder::Number(number) => number.key(number.bits(value)).to_be_bytes().to_vec(),
        })
    }
}

/// See [`Column::words`].
pub struct Words<'a> {
    chunks: Vec<&'a [u64]>,
    chunking: &'a Chunking,
}

impl Words<'_> {
    /// The bits in consecutive rows, a chunk at a time.
    pub fn stretch(&self, rows: Range<usize>) -> impl Iterator<Item = &[u64]> {
        let chunks = self.chunking.locate(rows.start as u32).0..self.chunks.len();
        chunks.map_while(move |chunk| {
            let held = self.chunking.range(chunk);
            (held.start < rows.end).then(|| {
                &self.chunks[chunk]
                    [rows.start.max(held.start) - held.start..rows.end.min(held.end) - held.start]
            })
        })
    }

    /// The bits in each of `rows`. The loop is tight so that many cache misses overlap.
    #[inline(always)]
    pub fn gather<T>(&self, rows: &[u32], out: &mut [T], put: impl Fn(u64, u32) -> T) {
        let pairs = out.iter_mut().zip(rows);
        if let [only] = self.chunks[..] {
            pairs.for_each(|(slot, &row)| *slot = put(only[row as usize], row));
        } else {
            pairs.for_each(|(slot, &row)| {
                let (chunk, offset) = self.chunking.locate(row);
                *slot = put(self.chunks[chunk][offset], row);
            });
        }
    }
}
