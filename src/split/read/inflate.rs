//! Decompresses a split's zstd pages with one context per thread.
//!
//! The `parquet` crate makes two contexts for each column chunk, and each asks the CPU for its
//! features. On a virtual machine that takes longer than a page of tags.

use std::cell::RefCell;

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use zstd::zstd_safe::{self, DCtx};

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// A split's pages are of version 1, and each is one frame that states its size.
pub(super) struct Inflating<R> {
    /// Gives pages as they are stored.
    pub stored: R,
    /// The size that the footer gives for all of them together.
    pub most_bytes: u64,
}

impl<R: PageReader> PageReader for Inflating<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let damaged = |cause: &str| ParquetError::General(format!("a page is damaged: {cause}"));
        let mut page = self.stored.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => {
                let size = zstd_safe::get_frame_content_size(buf).ok().flatten();
                let size = size.filter(|&size| size <= self.most_bytes.min(i32::MAX as u64));
                let size = size.ok_or_else(|| damaged("it states no possible size"))?;
                let mut bytes = Vec::with_capacity(size as usize);
                (CONTEXT.with_borrow_mut(|context| context.decompress(&mut bytes, buf)))
                    .map_err(|code| damaged(zstd_safe::get_error_name(code)))?;
                *buf = bytes.into();
            }
            Some(Page::DataPageV2 { .. }) => return Err(damaged("it claims to be of version 2")),
            None => {}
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
