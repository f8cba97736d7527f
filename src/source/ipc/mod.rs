//! Arrow IPC, message by message.
//!
//! Arrow's own readers allocate whatever size a message states, so one changed bit could end the
//! process. Here a size must first agree with the bytes that are there.
//!
//! ```text
//! message: ff ff ff ff (absent in old files), the header's length, the header, the body
//! stream:  a schema, then dictionaries and batches
//! file:    ARROW1, messages, a footer with the schema and their places, its length, ARROW1
//! ```

mod lz4;
mod message;
mod text;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::{self, Block, MessageHeader, MetadataVersion};
use bytes::Bytes;
use parking_lot::Mutex;

use self::message::{CONTINUATION, damaged, header, unpacked_bytes};
use crate::core::job::{catch_decoder_panic, in_turn, threads};
use crate::storage::Object;
use crate::{Error, Job, Result};

/// The footer's length and the magic.
const TRAILER_BYTES: u64 = 10;
/// The most that is reserved for bytes that a stream has only promised.
const MAX_RESERVED_BYTES: u64 = 64 << 20;
const MAX_THREAD_BATCHES: usize = 16;

enum Messages {
    /// With the places of its dictionaries, and then of its batches.
    File(Object, std::vec::IntoIter<Block>),
    Stream(Box<dyn Read + Send>),
}

pub(crate) struct IpcReader {
    pub schema: SchemaRef,
    messages: Messages,
    decoder: FileDecoder,
    /// Whether the decoder leaves the checking of batches to us.
    checks_itself: bool,
}

impl IpcReader {
    pub fn of_file(object: Object) -> Result<Self> {
        let invalid = || damaged("its footer");
        let end = (object.size().checked_sub(TRAILER_BYTES)).ok_or_else(invalid)?;
        let trailer = object.read(end..object.size())?;
        let length = read_footer_length(trailer[..].try_into().map_err(|_| invalid())?)?;
        let bytes = object.read(end.checked_sub(length as u64).ok_or_else(invalid)?..end)?;
        let footer = ipc::root_as_footer(&bytes).map_err(|_| invalid())?;
        let batches = footer.recordBatches().ok_or_else(invalid)?;
        let blocks = footer.dictionaries().into_iter().flatten().chain(batches);
        let blocks: Vec<Block> = blocks.copied().collect();
        Self::new(footer.schema(), Messages::File(object, blocks.into_iter()))
    }

    pub fn of_stream(stream: impl Read + Send + 'static) -> Result<Self> {
        let mut messages = Messages::Stream(Box::new(stream));
        let (_, first) = messages.next()?.ok_or_else(|| damaged("its schema"))?;
        Self::new(header(&first)?.header_as_schema(), messages)
    }

    fn new(schema: Option<ipc::Schema>, messages: Messages) -> Result<Self> {
        let schema = schema.ok_or_else(|| damaged("its schema"))?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err(Error::Data("its byte order is not this machine's".into()));
        }
        let schema = catch_decoder_panic(|| Result::<_>::Ok(ipc::convert::fb_to_schema(schema)))?;
        let schema = Arc::new(schema);
        let checks_itself = text::is_text_and_numbers(&schema);
        // The first version stands for any.
        let decoder = FileDecoder::new(schema.clone(), MetadataVersion::V1);
        #[allow(unsafe_code)]
        // SAFETY: For such columns the decoder only slices buffers, within their bounds, and
        // `decode` then checks each batch before anything reads it.
        let decoder = unsafe { decoder.with_skip_validation(checks_itself) };
        Ok(Self {
            decoder,
            checks_itself,
            schema,
            messages,
        })
    }

    /// The next batches, about as many as fit `budget_bytes`. Each is decoded while the next is read.
    pub fn next(&mut self, budget_bytes: u64, job: &Job) -> Result<Option<Vec<RecordBatch>>> {
        let (mut dictionary, mut held_bytes, mut count) = (None, 0, 0);
        let (messages, most) = (&mut self.messages, MAX_THREAD_BATCHES * threads());
        let mut next_batch = || {
            if count == most || held_bytes > budget_bytes / 2 || dictionary.is_some() {
                return Ok(None);
            }
            let Some((block, bytes)) = messages.next()? else {
                return Ok(None);
            };
            let message = header(&bytes)?;
            let body = bytes.get(block.metaDataLength() as usize..);
            let size = unpacked_bytes(&message, body.ok_or_else(|| damaged("a message"))?)?;
            if message.header_type() == MessageHeader::DictionaryBatch {
                dictionary = Some((block, bytes));
                return Ok(None);
            }
            (held_bytes, count) = (held_bytes + size, count + 1);
            Result::<_>::Ok(Some((count, block, bytes)))
        };
        let (decoder, batches) = (&self.decoder, Mutex::new(BTreeMap::new()));
        let decode = |next: Result<_>| {
            let (number, block, bytes) = next?;
            let lz4::Unpacked { message, ascii } = lz4::unpacked(&block, bytes)?;
            let bytes = message.into();
            let batch =
                catch_decoder_panic(|| match decoder.read_record_batch(&block, &bytes)? {
                    Some(batch) if self.checks_itself => text::checked(batch, &ascii).map(Some),
                    other => Ok(other),
                })?;
            batches.lock().insert(number, batch);
            Ok(())
        };
        let messages = std::iter::from_fn(|| next_batch().transpose()).fuse();
        job.parallel(|| in_turn(messages, usize::MAX, decode))?;
        match dictionary {
            Some((block, bytes)) if !self.checks_itself => {
                catch_decoder_panic(|| self.decoder.read_dictionary(&block, &bytes.into()))?;
            }
            Some(_) => return Err(damaged("a dictionary that no column has")),
            None if count == 0 => return Ok(None),
            None => {}
        }
        Ok(Some(batches.into_inner().into_values().flatten().collect()))
    }
}

impl Messages {
    /// A whole message, and the lengths of its two parts.
    fn next(&mut self) -> Result<Option<(Block, Bytes)>> {
        match self {
            Self::Stream(stream) => next_in_stream(stream),
            Self::File(object, blocks) => {
                let Some(block) = blocks.next() else {
                    return Ok(None);
                };
                let start = block.offset() as u64;
                let end = (start.checked_add(block.metaDataLength() as u64))
                    .and_then(|body| body.checked_add(block.bodyLength() as u64))
                    .filter(|&end| end <= object.size())
                    .ok_or_else(|| damaged("its footer"))?;
                Ok(Some((block, object.read(start..end)?)))
            }
        }
    }
}

fn next_in_stream(stream: &mut impl Read) -> Result<Option<(Block, Bytes)>> {
    let mut bytes = Vec::new();
    // A stream may end without its marker.
    if stream.by_ref().take(4).read_to_end(&mut bytes)? < 4 {
        return Ok(None);
    }
    let mut extend = |bytes: &mut Vec<u8>, count: u64| {
        bytes.reserve_exact(count.min(MAX_RESERVED_BYTES) as usize);
        match stream.by_ref().take(count).read_to_end(bytes)? as u64 == count {
            true => Ok(()),
            false => Err(Error::Data("it ends within a message".into())),
        }
    };
    if bytes == CONTINUATION {
        extend(&mut bytes, 4)?;
    }
    let length = bytes
        .last_chunk()
        .map_or(0, |word| i32::from_le_bytes(*word));
    if length == 0 {
        return Ok(None);
    }
    extend(&mut bytes, length as u64)?;
    let header_bytes = i32::try_from(bytes.len()).map_err(|_| damaged("a message"))?;
    let body_bytes = header(&bytes)?.bodyLength();
    extend(&mut bytes, body_bytes as u64)?;
    bytes.shrink_to_fit();
    Ok(Some((
        Block::new(0, header_bytes, body_bytes),
        bytes.into(),
    )))
}
