//! Unpacks the LZ4 buffers of a message.
//!
//! Arrow's own decoder copies each twice, and is slow on the short repeats that tags are made of.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

use arrow::ipc::{Block, Buffer, CompressionType};
use bytes::Bytes;
use lz4_sys::{
    LZ4F_VERSION, LZ4F_createDecompressionContext, LZ4F_decompress, LZ4F_freeDecompressionContext,
    LZ4F_isError, LZ4F_resetDecompressionContext, LZ4FDecompressionContext,
};
use rayon::prelude::*;

use super::message::{damaged, header, packed_batch, sized_buffer};
use crate::Result;

/// In place of a buffer's size, this says that it is not compressed.
const AS_IT_IS: i64 = -1;
const SIZE_BYTES: usize = size_of::<i64>();
/// Enough for any type of value.
const ALIGNMENT: usize = 16;

/// A message with no buffer compressed.
pub struct Unpacked {
    pub message: Bytes,
    /// The addresses of those of its buffers that were seen to be ASCII while they were in the cache.
    pub ascii: Vec<Range<usize>>,
}

/// Unpacks a message's buffers side by side, if they are LZ4. Their sizes must have been checked.
/// Call it inside [`crate::Job::parallel`].
#[allow(unsafe_code)]
pub fn unpacked(block: &Block, message: Bytes) -> Result<Unpacked> {
    let is_lz4 = |batch: &arrow::ipc::RecordBatch| {
        (batch.compression()).is_some_and(|how| how.codec() == CompressionType::LZ4_FRAME)
    };
    let batch = packed_batch(&header(&message)?).filter(is_lz4);
    let Some(buffers) = batch.and_then(|batch| batch.buffers()) else {
        let ascii = Vec::new();
        return Ok(Unpacked { message, ascii });
    };
    let invalid = || damaged("a compressed buffer");
    let (head, body) =
        (message.split_at_checked(block.metaDataLength() as usize)).ok_or_else(invalid)?;
    let (mut parts, mut places, mut end) = (Vec::new(), Vec::new(), head.len());
    for buffer in buffers {
        let (stated, stored) = sized_buffer(buffer, body).ok_or_else(invalid)?;
        let size = match stated {
            AS_IT_IS => stored.len(),
            _ => usize::try_from(stated).map_err(|_| invalid())?,
        };
        let start = (end + SIZE_BYTES).next_multiple_of(ALIGNMENT) - SIZE_BYTES;
        places.extend(Buffer::new((start - head.len()) as i64, (SIZE_BYTES + size) as i64).0);
        parts.push((start - end, size, stated, stored));
        end = start + SIZE_BYTES + size;
    }
    let mut out = Vec::with_capacity(end);
    out.extend_from_slice(head);
    let at = buffers.bytes().as_ptr().addr() - message.as_ptr().addr();
    (out.get_mut(at..at + places.len()).ok_or_else(invalid)?).copy_from_slice(&places);
    let mut rest = out.spare_capacity_mut();
    let rooms = parts.into_iter().map(|(padding, size, stated, stored)| {
        let mut take = |bytes: usize| rest.split_off_mut(..bytes).ok_or_else(invalid);
        take(padding)?.fill(MaybeUninit::new(0));
        take(SIZE_BYTES)?.write_copy_of_slice(&AS_IT_IS.to_le_bytes());
        Ok((take(size)?, stated, stored))
    });
    let rooms = rooms.collect::<Result<Vec<_>>>()?.into_par_iter();
    let ascii = rooms.map_init(FrameDecoder::new, |decoder, (room, stated, stored)| {
        let decoder = decoder
            .as_ref()
            .map_err(|error| io::Error::from(error.kind()))?;
        let bytes: &[u8] = match stated {
            0 => &[],
            AS_IT_IS => room.write_copy_of_slice(stored),
            _ => decoder.fill(stored, room).ok_or_else(invalid)?,
        };
        Ok(bytes.is_ascii().then(|| addresses(bytes)))
    });
    let ascii = ascii.collect::<Result<Vec<_>>>()?;
    // SAFETY: The rooms follow each other up to `end`, and each has been filled.
    unsafe { out.set_len(end) };
    Ok(Unpacked {
        message: out.into(),
        ascii: ascii.into_iter().flatten().collect(),
    })
}

/// Where `bytes` lie in memory.
pub fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

struct FrameDecoder(LZ4FDecompressionContext);

#[allow(unsafe_code)]
impl FrameDecoder {
    fn new() -> io::Result<Self> {
        let mut context = LZ4FDecompressionContext(std::ptr::null_mut());
        // SAFETY: It only sets `context`, and fails only for lack of memory.
        match unsafe { LZ4F_isError(LZ4F_createDecompressionContext(&mut context, LZ4F_VERSION)) } {
            0 => Ok(Self(context)),
            _ => Err(io::ErrorKind::OutOfMemory.into()),
        }
    }

    /// The bytes of `frames`, if those are sound and just fill `room`.
    fn fill<'a>(&self, mut frames: &[u8], room: &'a mut [MaybeUninit<u8>]) -> Option<&'a [u8]> {
        let mut filled = 0;
        while filled < room.len() {
            let (mut written, mut read) = (room.len() - filled, frames.len());
            let (to, from) = (room[filled..].as_mut_ptr().cast(), frames.as_ptr());
            // SAFETY: The context is live, and is reset since it may have failed before. The call
            // reads at most `read` bytes of `frames`, writes at most `written` of `room`, and sets
            // both to what it has done.
            let wanted = unsafe {
                LZ4F_resetDecompressionContext(self.0);
                LZ4F_decompress(self.0, to, &mut written, from, &mut read, null())
            };
            // Given all of a frame and room for it, the call ends with it and wants no more.
            if wanted != 0 {
                return None;
            }
            (filled, frames) = (filled + written, &frames[read..]);
        }
        // SAFETY: All of it has been written.
        Some(unsafe { room.assume_init_ref() })
    }
}

#[allow(unsafe_code)]
impl Drop for FrameDecoder {
    fn drop(&mut self) {
        // SAFETY: Nothing uses the context after this.
        unsafe { LZ4F_freeDecompressionContext(self.0) };
    }
}
