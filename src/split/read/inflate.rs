//! Decompresses zstd pages with one context per thread.
//!
//! The `parquet` crate makes two contexts for each column chunk, and each asks the CPU for its
//! features. On a virtual machine that takes longer than a page of tags.

use std::cell::RefCell;
use std::io::Cursor;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use zstd::zstd_safe::{self, DCtx, DParameter, ResetDirective};

/// A page's header has 31 bits for its size.
const MAX_PAGE_BYTES: u64 = i32::MAX as u64;
/// A block of 4 bytes can stand for 128 KiB.
const MAX_RATIO: u64 = 1 << 15;

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(super) struct Inflating<R> {
    /// Gives pages as they are stored.
    pub stored: R,
    /// The size that the footer gives for all of them together.
    pub total_bytes: u64,
    /// Whether a CRC has vouched for each page, so that the checksum in its frame tells nothing new.
    pub has_crcs: bool,
}

impl<R> Inflating<R> {
    /// The first `plain` bytes are not compressed.
    fn inflate(&self, page: &mut Bytes, plain: usize) -> Result<()> {
        let damaged = |cause: &str| ParquetError::General(format!("a page is damaged: {cause}"));
        let parts = page.split_at_checked(plain);
        let (levels, frames) = parts.ok_or_else(|| damaged("its levels are too long"))?;
        let is_one_frame = zstd_safe::find_frame_compressed_size(frames) == Ok(frames.len());
        let stated = zstd_safe::get_frame_content_size(frames).ok().flatten();
        let most = (frames.len() as u64 * MAX_RATIO).min(MAX_PAGE_BYTES);
        let within = |room: u64| {
            let mut bytes = Vec::with_capacity(plain + room.min(most) as usize);
            bytes.extend_from_slice(levels);
            let mut end = Cursor::new(&mut bytes);
            end.set_position(plain as u64);
            CONTEXT.with_borrow_mut(|context| {
                context.reset(ResetDirective::SessionOnly)?;
                context.set_parameter(DParameter::ForceIgnoreChecksum(self.has_crcs))?;
                context.decompress(&mut end, frames)
            })?;
            Ok(bytes)
        };
        let inflated = match stated.filter(|_| is_one_frame) {
            Some(size) => within(size),
            // Other readers have no use for the footer's size, so writers may get it wrong.
            None => within(self.total_bytes).or_else(|_| within(most)),
        };
        let mut bytes = inflated.map_err(|code| damaged(zstd_safe::get_error_name(code)))?;
        bytes.shrink_to_fit();
        *page = bytes.into();
        Ok(())
    }
}

impl<R: PageReader> PageReader for Inflating<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => {
                self.inflate(buf, 0)?;
            }
            Some(Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed: true,
                ..
            }) => {
                self.inflate(
                    buf,
                    *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
                )?;
            }
            _ => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl<R: PageReader> Iterator for Inflating<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
