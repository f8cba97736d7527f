//! A whole column, addressed by row number, and the order of its values.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use multiversion::multiversion;

use super::bytes::{prefetch, word};
use super::cells::{Cells, LastDictionary};
use crate::core::types;
use crate::{Error, Result, Table};

/// Row numbers are 32 bits wide.
const MAX_ROWS: usize = u32::MAX as usize - 1;

/// So many scattered rows are fetched from memory at once.
const FETCHED_ROWS: usize = 64;
const FETCHED_WORDS: usize = 128;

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
        let first = *values.first()?;
        Some(match self {
            Self::Signed(_) => signed_extremes(values, 0),
            Self::Unsigned(_) => signed_extremes(values, 1 << 63),
            Self::Float(width) => {
                let (least, greatest) = float_extremes(values, width);
                // All NaNs have one key, so the bits of one have to be looked for.
                let bits = |key| match key {
                    u64::MAX => {
                        *(values.iter().find(|bits| self.key(**bits) == key)).unwrap_or(&first)
                    }
                    _ => (key ^ (!(key as i64 >> 63) as u64 | 1 << 63)) >> (64 - 8 * width),
                };
                (bits(least), bits(greatest))
            }
        })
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

/// The least and the greatest of `values`, which order as signed integers once `flip` is applied.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn signed_extremes(values: &[u64], flip: u64) -> (u64, u64) {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for bits in values {
        let value = (bits ^ flip).cast_signed();
        (least, greatest) = (least.min(value), greatest.max(value));
    }
    (
        least.cast_unsigned() ^ flip,
        greatest.cast_unsigned() ^ flip,
    )
}

/// The least and the greatest [`Number::key`] of floats.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn float_extremes(values: &[u64], width: usize) -> (u64, u64) {
    let (mut least, mut greatest) = (u64::MAX, 0);
    for bits in values {
        let key = Number::Float(width).key(*bits);
        (least, greatest) = (least.min(key), greatest.max(key));
    }
    (least, greatest)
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
    present: OnceLock<Option<BooleanBuffer>>,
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
            present: OnceLock::new(),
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

    /// Calls `visit` with the value in each of `rows`. Where those lie all over memory, it is several
    /// times as fast as [`Column::get`] on each.
    #[inline(always)]
    pub fn for_each<'a>(&'a self, rows: &[u32], mut visit: impl FnMut(Option<&'a [u8]>)) {
        let mut fetched = [(0, 0); FETCHED_ROWS];
        for at in 0..rows.len() + FETCHED_ROWS {
            let place = &mut fetched[at % FETCHED_ROWS];
            if at >= FETCHED_ROWS {
                let (chunk, offset): (usize, usize) = *place;
                visit(self.chunks[chunk].get(offset));
            }
            if let Some(&row) = rows.get(at) {
                *place = self.chunking.locate(row);
                let (buffer, width) = self.chunks[place.0].first_buffer();
                prefetch(buffer.get(place.1 * width));
            }
        }
    }

    /// The rows that are not null by [`Cells::is_null`]; `None` if no row is.
    pub fn present(&self) -> Option<&BooleanBuffer> {
        let join = || {
            let mut present = NullBufferBuilder::new(self.chunking.rows());
            for cells in &self.chunks {
                match cells.nulls() {
                    Some(nulls) => present.append_buffer(nulls),
                    None => present.append_n_non_nulls(cells.num_rows()),
                }
            }
            present.finish().map(NullBuffer::into_inner)
        };
        self.present.get_or_init(join).as_ref()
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

    /// The bits in each of `rows`. Each is asked for long before it is read, so that many cache
    /// misses overlap.
    pub fn gather(&self, rows: &[u32], out: &mut [u64]) {
        if let [only] = self.chunks[..] {
            return gather(rows, out, |row| &only[row as usize]);
        }
        let Chunking { blocks, shift, .. } = self.chunking;
        let located = |row| {
            let (chunk, offset) = self.chunking.locate(row);
            &self.chunks[chunk][offset]
        };
        if rows.len() < 8 * blocks.len() {
            return gather(rows, out, located);
        }
        // From each block's first row to the end of its chunk, which spares most of `locate`.
        let rests = (0..blocks.len() as u32).map(|block| {
            let (chunk, offset) = self.chunking.locate(block << shift);
            &self.chunks[chunk][offset..]
        });
        let (rests, shift) = (rests.collect::<Vec<_>>(), *shift);
        gather(rows, out, |row| {
            let within = rests[(row >> shift) as usize].get((row & ((1 << shift) - 1)) as usize);
            within.unwrap_or_else(|| located(row))
        });
    }
}

#[inline(always)]
fn gather<'a>(rows: &[u32], out: &mut [u64], find: impl Fn(u32) -> &'a u64) {
    let mut asked = [&0; FETCHED_WORDS];
    let mut before: &mut [u64] = &mut [];
    for (out, rows) in out
        .chunks_mut(FETCHED_WORDS)
        .zip(rows.chunks(FETCHED_WORDS))
    {
        (before.iter_mut().zip(&asked))
            .skip(rows.len())
            .for_each(|(slot, word)| *slot = **word);
        for (at, (asked, &row)) in asked.iter_mut().zip(rows).enumerate() {
            if let Some(slot) = before.get_mut(at) {
                *slot = **asked;
            }
            *asked = find(row);
            prefetch(Some(*asked));
        }
        before = out;
    }
    (before.iter_mut().zip(&asked)).for_each(|(slot, word)| *slot = **word);
}
