//! Decompresses zstd pages with one context per thread.
//!
//! The `parquet` crate makes two contexts for each column chunk, and each asks the CPU for its
//! features. On a virtual machine that takes longer than a page of tags.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Cursor;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use rayon::prelude::*;
use zstd::zstd_safe::{self, DCtx, DParameter, ResetDirective};

/// A page's header has 31 bits for its size.
const MAX_PAGE_BYTES: u64 = i32::MAX as u64;
/// A block of 4 bytes can stand for 128 KiB.
const MAX_RATIO: u64 = 1 << 15;
/// Pages are inflated side by side from this stored size on, and at most so many.
const SHARED_PAGE_BYTES: usize = 8 << 10;
const SHARED_PAGES: usize = 8;

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// What a column chunk says of its zstd frames.
#[derive(Clone, Copy)]
pub(super) struct Frames {
    /// The size that the footer gives for all pages together.
    pub total_bytes: u64,
    /// Whether a CRC has vouched for each page, so that the checksum in its frame tells nothing new.
    pub has_crcs: bool,
}

/// The data pages that are sure to be read, and so may be inflated before they are asked for.
pub(super) enum PagesAhead {
    All,
    /// For each of the next pages, whether it is one. Any further page is not.
    Some(VecDeque<bool>),
}

impl PagesAhead {
    fn pass(&mut self, page: &PageMetadata) {
        if let (Self::Some(pages), false) = (self, page.is_dict) {
            pages.pop_front();
        }
    }

    fn has_next(&self) -> bool {
        match self {
            Self::All => true,
            Self::Some(pages) => pages.front() == Some(&true),
        }
    }
}

pub(super) struct Inflating<R> {
    /// Gives pages as they are stored.
    stored: R,
    frames: Frames,
    ahead: PagesAhead,
    ready: VecDeque<(PageMetadata, Page)>,
}

impl Frames {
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

    fn inflate_page(&self, page: &mut Page) -> Result<()> {
        match page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => self.inflate(buf, 0),
            Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed: true,
                ..
            } => self.inflate(
                buf,
                *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
            ),
            Page::DataPageV2 { .. } => Ok(()),
        }
    }
}

impl<R: PageReader> Inflating<R> {
    /// With any pages `ahead`, call it inside [`crate::Job::parallel`], on a flat column.
    pub fn new(stored: R, frames: Frames, ahead: PagesAhead) -> Self {
        Self {
            stored,
            frames,
            ahead,
            ready: VecDeque::new(),
        }
    }

    /// Reads the next page, and inflates it beside some that follow.
    fn read_ahead(&mut self) -> Result<()> {
        let mut pages = Vec::new();
        while let Some(header) = self.stored.peek_next_page()?
            && let Some(page) = self.stored.get_next_page()?
        {
            self.ahead.pass(&header);
            let is_large = page.buffer().len() >= SHARED_PAGE_BYTES;
            pages.push((header, page));
            let has_room = || pages.len() < rayon::current_num_threads().min(SHARED_PAGES);
            if !(is_large && self.ahead.has_next() && has_room()) {
                break;
            }
        }
        let frames = self.frames;
        (pages.par_iter_mut()).try_for_each(|(_, page)| frames.inflate_page(page))?;
        self.ready = pages.into();
        Ok(())
    }

    fn reads_ahead(&self) -> bool {
        !matches!(&self.ahead, PagesAhead::Some(pages) if pages.is_empty())
    }
}

impl<R: PageReader> PageReader for Inflating<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.ready.is_empty() && self.reads_ahead() {
            self.read_ahead()?;
        }
        if let Some((_, page)) = self.ready.pop_front() {
            return Ok(Some(page));
        }
        let mut page = self.stored.get_next_page()?;
        (page.iter_mut()).try_for_each(|page| self.frames.inflate_page(page))?;
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        match self.ready.front() {
            Some((header, _)) => Ok(Some(header.clone())),
            None => self.stored.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        if self.ready.pop_front().is_some() {
            return Ok(());
        }
        if self.reads_ahead()
            && let Some(header) = self.stored.peek_next_page()?
        {
            self.ahead.pass(&header);
        }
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
