//! Arrays of 8-byte numbers, from pages in any of their encodings. Deltas of 4-byte integers
//! are read alike, and then cut to their low half.

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::Encoding;

use super::codes::{CodeStretch, Codes};
use super::delta::Delta;
use super::entries::EntryWords;
use super::hybrid::cut_short;
use super::pages::{PageValues, PageWalker, RowSink};
use crate::Result;
use crate::split::encode::transpose;

/// The numbers of the page at hand.
#[derive(Default)]
pub struct Numbers {
    page: NumberPage,
    codes: Codes<EntryWords>,
}

#[derive(Default)]
enum NumberPage {
    #[default]
    Coded,
    /// Plain numbers or byte streams, and how many are done.
    Plain(Bytes, usize),
    Streams(Bytes, usize),
    Delta(Delta),
}

impl PageValues for Numbers {
    fn load_dictionary(&mut self, page: Bytes, count: usize) -> Result<()> {
        self.codes.load_dictionary(page, count)
    }

    fn load_page(&mut self, encoding: Encoding, page: Bytes) -> Result<()> {
        self.page = match encoding {
            Encoding::PLAIN => NumberPage::Plain(page, 0),
            Encoding::BYTE_STREAM_SPLIT => NumberPage::Streams(page, 0),
            // A page of nulls may end with its levels.
            Encoding::DELTA_BINARY_PACKED if page.is_empty() => NumberPage::Plain(page, 0),
            Encoding::DELTA_BINARY_PACKED => NumberPage::Delta(Delta::new(page)?),
            _ => self
                .codes
                .load_page(encoding, page)
                .map(|()| NumberPage::Coded)?,
        };
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) -> Result<()> {
        match &mut self.page {
            NumberPage::Coded => self.codes.skip(count)?,
            NumberPage::Plain(_, done) | NumberPage::Streams(_, done) => *done += count,
            NumberPage::Delta(delta) => delta.read(count, None)?,
        }
        Ok(())
    }
}

struct Filling {
    bits: Vec<u64>,
    nulls: NullBufferBuilder,
}

impl RowSink<Numbers> for Filling {
    #[inline(always)]
    fn nulls(&mut self, count: usize) {
        self.bits.resize(self.bits.len() + count, 0);
        self.nulls.append_n_nulls(count);
    }

    #[inline(always)]
    fn values(&mut self, numbers: &mut Numbers, count: usize) -> Result<()> {
        self.nulls.append_n_non_nulls(count);
        numbers.read(count, &mut self.bits)
    }
}

impl Numbers {
    /// Appends the next `count` numbers to `bits`.
    #[inline(always)]
    pub fn read(&mut self, count: usize, bits: &mut Vec<u64>) -> Result<()> {
        match &mut self.page {
            NumberPage::Coded => self.codes.read(count, |coded, entries| {
                let entries = entries.as_slice();
                let entry = |&code: &u32| u64::from_le_bytes(entries[code as usize]);
                match coded {
                    CodeStretch::Run { code, length } => {
                        bits.resize(bits.len() + length, entry(&code))
                    }
                    CodeStretch::Each(codes) => bits.extend(codes.iter().map(entry)),
                }
            })?,
            NumberPage::Plain(bytes, done) => {
                let words = bytes.as_chunks().0.get(*done..*done + count);
                bits.extend(
                    words
                        .ok_or_else(cut_short)?
                        .iter()
                        .copied()
                        .map(u64::from_le_bytes),
                );
                *done += count;
            }
            NumberPage::Streams(bytes, done) => {
                join_streams(bytes, *done, count, bits).ok_or_else(cut_short)?;
                *done += count;
            }
            NumberPage::Delta(delta) => delta.read(count, Some(bits))?,
        }
        Ok(())
    }
}

/// BYTE_STREAM_SPLIT has the first byte of every value, then the second, and so on.
fn join_streams(bytes: &[u8], start: usize, count: usize, out: &mut Vec<u64>) -> Option<()> {
    let held = bytes.len() / 8;
    if start + count > held || !bytes.len().is_multiple_of(8) {
        return None;
    }
    let streams: [&[u8]; 8] = std::array::from_fn(|byte| &bytes[byte * held + start..][..count]);
    let blocks = streams.map(|stream| stream.as_chunks::<8>().0);
    for block in 0..count / 8 {
        out.extend(transpose(
            blocks.map(|stream| u64::from_le_bytes(stream[block])),
        ));
    }
    let rest = count - count % 8..count;
    out.extend(rest.map(|at| u64::from_le_bytes(streams.map(|stream| stream[at]))));
    Some(())
}

/// The next `rows` rows.
pub fn next(
    pages: &mut PageWalker<Numbers>,
    rows: usize,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let mut filling = Filling {
        bits: Vec::with_capacity(rows),
        nulls: NullBufferBuilder::new(rows),
    };
    pages.read(rows, &mut filling)?;
    let values = match data_type.primitive_width() {
        Some(4) => filling.bits.iter().map(|&bits| bits as u32).collect(),
        _ => Buffer::from_vec(filling.bits),
    };
    let data = ArrayData::builder(data_type.clone())
        .len(rows)
        .add_buffer(values)
        .nulls(filling.nulls.finish());
    Ok(make_array(data.build()?))
}
