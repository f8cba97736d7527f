//! A column chunk as a file stores it: each compressed page after its header.
//!
//! The parquet crate checks a page's CRC but cannot write one, so the headers are written here. A
//! header is a struct in Thrift's compact protocol:
//!
//! ```text
//! page type, size before compression, size after it, CRC-32 of the compressed bytes
//! data page:       { values, their encoding, the encodings of the two kinds of level }
//! dictionary page: { entries, their encoding }
//! ```

use std::io::Write;

use bytes::Bytes;
use crc_fast::CrcAlgorithm::Crc32IsoHdlc;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::writer::SerializedRowGroupWriter;
use prost::encoding::encode_varint;

use crate::{Error, Result};

/// More than a page's header takes.
const HEADER_BYTES: usize = 48;
/// Thrift's headers of fields: the step from the last field's id in the high bits, then the type.
const NEXT_INTEGER: u8 = 0x15;
const DATA_PAGE_STRUCT: u8 = 0x1c;
const DICTIONARY_PAGE_STRUCT: u8 = 0x3c;
const END_OF_STRUCT: u8 = 0;

/// A compressed page.
pub struct StoredPage {
    pub bytes: Vec<u8>,
    /// Its size before compression.
    pub raw_bytes: usize,
    /// Rows, or entries of a dictionary, of maps or of lists.
    pub count: usize,
    /// The encoding of a data page; none for a dictionary page.
    pub encoding: Option<Encoding>,
}

impl StoredPage {
    fn write_header(&self, out: &mut Vec<u8>) -> Result<()> {
        let size = |number: usize| {
            i32::try_from(number).map_err(|_| {
                Error::Limit("a page would be over Parquet's 2 GiB; lower page_rows".into())
            })
        };
        let integers = |numbers: &[i32], out: &mut Vec<u8>| {
            for &number in numbers {
                out.push(NEXT_INTEGER);
                encode_varint(((number << 1) ^ (number >> 31)).cast_unsigned().into(), out);
            }
        };
        let (count, levels) = (size(self.count)?, Encoding::RLE as i32);
        let (page_type, field, details): (_, _, &[i32]) = match self.encoding {
            Some(encoding) => (
                PageType::DATA_PAGE,
                DATA_PAGE_STRUCT,
                &[count, encoding as i32, levels, levels],
            ),
            None => (
                PageType::DICTIONARY_PAGE,
                DICTIONARY_PAGE_STRUCT,
                &[count, Encoding::PLAIN as i32],
            ),
        };
        let (raw, stored) = (size(self.raw_bytes)?, size(self.bytes.len())?);
        let crc = crc_fast::checksum(Crc32IsoHdlc, &self.bytes) as i32;
        integers(&[page_type as i32, raw, stored, crc], out);
        out.push(field);
        integers(details, out);
        out.extend([END_OF_STRUCT; 2]);
        Ok(())
    }
}

/// An encoded column chunk, with what the footer will say of it.
pub struct EncodedChunk {
    bytes: Bytes,
    description: ColumnCloseResult,
}

impl EncodedChunk {
    /// Joins `pages`, and puts their codec, sizes and offsets into `description`.
    pub(super) fn new(
        pages: Vec<StoredPage>,
        compression: Compression,
        mut description: ColumnCloseResult,
    ) -> Result<Self> {
        // The chunk's own statistics say all that the index of its only page would.
        if pages.iter().filter(|page| page.encoding.is_some()).count() == 1 {
            description.column_index = None;
        }
        let room = pages.iter().map(|page| page.bytes.len() + HEADER_BYTES);
        let mut bytes = Vec::with_capacity(room.sum());
        let (mut raw_bytes, mut dictionary_bytes) = (0, 0);
        let mut locations =
            (description.offset_index.iter_mut()).flat_map(|index| &mut index.page_locations);
        for page in pages {
            let start = bytes.len();
            page.write_header(&mut bytes)?;
            raw_bytes += bytes.len() - start + page.raw_bytes;
            bytes.extend_from_slice(&page.bytes);
            if page.encoding.is_none() {
                dictionary_bytes = bytes.len();
            } else if let Some(location) = locations.next() {
                location.offset = start as i64;
                location.compressed_page_size = (bytes.len() - start) as i32;
            }
        }
        description.bytes_written = bytes.len() as u64;
        description.metadata = (description.metadata.into_builder())
            .set_compression(compression)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(raw_bytes as i64)
            .set_dictionary_page_offset((dictionary_bytes > 0).then_some(0))
            .set_data_page_offset(dictionary_bytes as i64)
            .build()?;
        let bytes = bytes.into();
        Ok(Self { bytes, description })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn append_to<W: Write + Send>(
        self,
        group: &mut SerializedRowGroupWriter<'_, W>,
    ) -> Result<()> {
        Ok(group.append_column(&self.bytes, self.description)?)
    }
}
