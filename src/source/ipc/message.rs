//! What the header of one message says, held against the bytes that are there.

use arrow::ipc::{self, Message};

use crate::{Error, Result};

pub const CONTINUATION: [u8; 4] = [0xff; 4];
/// zstd's best ratio, which is above LZ4's.
const MAX_RATIO: i64 = 1 << 15;

pub fn damaged(what: &str) -> Error {
    Error::Data(format!("{what} is not valid Arrow IPC"))
}

pub fn header(message: &[u8]) -> Result<Message<'_>> {
    let header = message.strip_prefix(&CONTINUATION).unwrap_or(message);
    ipc::root_as_message(header.get(4..).unwrap_or_default()).map_err(|_| {
        // Polars 1.20 misaligns the header of a batch with strings.
        Error::Data(
            "a message is not valid Arrow IPC; if pyarrow opens the file, write it again with that"
                .into(),
        )
    })
}

/// A message's batch, if its buffers are compressed.
pub fn packed_batch<'a>(message: &Message<'a>) -> Option<ipc::RecordBatch<'a>> {
    (message.header_as_record_batch())
        .or_else(|| message.header_as_dictionary_batch()?.data())
        .filter(|batch| batch.compression().is_some())
}

/// A compressed buffer begins with its size once it is unpacked. This gives that, and the rest.
pub fn sized_buffer<'a>(buffer: &ipc::Buffer, body: &'a [u8]) -> Option<(i64, &'a [u8])> {
    let stored = body.get(buffer.offset() as usize..)?;
    match stored.get(..buffer.length() as usize)? {
        [] => Some((0, &[])),
        stored => {
            (stored.split_first_chunk()).map(|(size, rest)| (i64::from_le_bytes(*size), rest))
        }
    }
}

/// The size of a body once it is unpacked.
pub fn unpacked_bytes(message: &Message, body: &[u8]) -> Result<u64> {
    let Some(buffers) = packed_batch(message).and_then(|batch| batch.buffers()) else {
        return Ok(body.len() as u64);
    };
    let possible_size = |buffer: &ipc::Buffer| {
        let (size, _) = sized_buffer(buffer, body)?;
        (size / MAX_RATIO <= buffer.length()).then_some(size.max(buffer.length()) as u64)
    };
    (buffers.iter().try_fold(0, |sum: u64, buffer| {
        sum.checked_add(possible_size(buffer)?)
    }))
    .ok_or_else(|| damaged("the size of a compressed buffer"))
}
