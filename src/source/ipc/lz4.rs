//! Unpacks the LZ4 buffers of a message.
//!
//! Arrow's own decoder copies each twice, and is slow on the short repeats that tags are made of.

use std::io;
use std::ptr::null;

use arrow::ipc::{Block, Buffer, CompressionType};
use bytes::Bytes;
use lz4_sys::{
    LZ4F_VERSION, LZ4F_createDecompressionContext, LZ4F_decompress, LZ4F_freeDecompressionContext,
    LZ4F_isError, LZ4FDecompressionContext,
};

use super::message::{damaged, header, packed_batch, sized_buffer};
use crate::Result;

/// In place of a buffer's size, this says that it is not compressed.
const AS_IT_IS: i64 = -1;
const SIZE_BYTES: usize = size_of::<i64>();
/// Enough for any type of value.
const ALIGNMENT: usize = 16;

/// The same message with no buffer compressed, if they were with LZ4. It takes `body_bytes` then.
pub fn unpacked(block: &Block, message: Bytes, body_bytes: usize) -> Result<Bytes> {
    let is_lz4 = |batch: &arrow::ipc::RecordBatch| {
        (batch.compression()).is_some_and(|how| how.codec() == CompressionType::LZ4_FRAME)
    };
    let batch = packed_batch(&header(&message)?).filter(is_lz4);
    let Some(buffers) = batch.and_then(|batch| batch.buffers()) else {
        return Ok(message);
    };
    let invalid = || damaged("a compressed buffer");
    let (head, body) =
        (message.split_at_checked(block.metaDataLength() as usize)).ok_or_else(invalid)?;
    let mut out = Vec::with_capacity(head.len() + body_bytes + 2 * ALIGNMENT * buffers.len());
    out.extend_from_slice(head);
    let (mut places, decoder) = (Vec::new(), FrameDecoder::new()?);
    for buffer in buffers {
        let (size, stored) = sized_buffer(buffer, body).ok_or_else(invalid)?;
        let start = (out.len() + SIZE_BYTES).next_multiple_of(ALIGNMENT) - SIZE_BYTES;
        out.resize(start, 0);
        out.extend(AS_IT_IS.to_le_bytes());
        match size {
            0 => {}
            AS_IT_IS => out.extend_from_slice(stored),
            1.. if decoder.append(stored, size as usize, &mut out) => {}
            _ => return Err(invalid()),
        }
        places.extend(Buffer::new((start - head.len()) as i64, (out.len() - start) as i64).0);
    }
    let at = buffers.bytes().as_ptr().addr() - message.as_ptr().addr();
    let listed = out[..head.len()].get_mut(at..at + places.len());
    listed.ok_or_else(invalid)?.copy_from_slice(&places);
    Ok(out.into())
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

    /// Whether `frames` are sound and hold just `size` bytes, which it then has appended. After a
    /// failure the decoder must not be used again.
    fn append(&self, mut frames: &[u8], size: usize, out: &mut Vec<u8>) -> bool {
        out.reserve(size);
        let end = out.len() + size;
        loop {
            let (mut written, mut read) = (end - out.len(), frames.len());
            // SAFETY: The context is live. The call reads at most `read` bytes of `frames`, writes
            // at most `written` into reserved room, and sets both to what it has done.
            let wanted = unsafe {
                let (to, from) = (out.as_mut_ptr().add(out.len()), frames.as_ptr());
                let wanted = LZ4F_decompress(self.0, to, &mut written, from, &mut read, null());
                if wanted == 0 {
                    out.set_len(out.len() + written);
                }
                wanted
            };
            // Given all of a frame and room for it, the call ends with it and wants no more.
            if wanted != 0 || out.len() == end {
                return wanted == 0;
            }
            frames = &frames[read..];
        }
    }
}

#[allow(unsafe_code)]
impl Drop for FrameDecoder {
    fn drop(&mut self) {
        // SAFETY: Nothing uses the context after this.
        unsafe { LZ4F_freeDecompressionContext(self.0) };
    }
}
