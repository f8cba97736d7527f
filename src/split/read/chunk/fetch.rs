//! The bytes of one column chunk, fetched as the decoder comes to them.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::column::page::PageReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::core::job::catch_decoder_panic;
use crate::split::footer;
use crate::split::read::file::ParquetFile;
use crate::split::read::inflate::{Frames, Inflating, PagesAhead};
use crate::split::read::page_index;
use crate::split::read::rows::{RowRanges, wrong_row_count};
use crate::split::read::stats::ReadStats;
use crate::{Error, Result};

/// How far to read ahead within wanted pages. This bounds the memory of a scan, per column.
const LOCAL_WINDOW_BYTES: u64 = 512 << 10;
const REMOTE_WINDOW_BYTES: u64 = 8 << 20;
/// `PAR1`.
const MAGIC_BYTES: i64 = 4;

/// One column chunk of a row group that is being read.
pub struct ChunkFetcher {
    file: ParquetFile,
    metadata: ColumnChunkMetaData,
    /// Whether pages are left to [`Inflating`]; `metadata` then calls them uncompressed.
    inflates: bool,
    extent: Range<u64>,
    rows: usize,
    pages: Option<Vec<PageLocation>>,
    state: Mutex<FetchedPages>,
}

#[derive(Default)]
struct FetchedPages {
    /// Sorted and disjoint.
    wanted: Vec<Range<u64>>,
    /// Per page, whether it was wanted or read.
    touched: Vec<bool>,
    prefetched: Vec<(u64, Bytes)>,
    window: (u64, Bytes),
    /// The decoder flattens errors into text, so the real one waits here.
    failure: Option<Error>,
}

impl ChunkFetcher {
    /// With `offset_index`, pages can be skipped without being fetched.
    pub fn new(
        file: &ParquetFile,
        metadata: &ColumnChunkMetaData,
        rows: usize,
        offset_index: Option<Bytes>,
    ) -> Result<Self> {
        // Some writers put 0 for "no dictionary".
        let dictionary = (metadata.dictionary_page_offset()).filter(|&at| at >= MAGIC_BYTES);
        let start = dictionary.unwrap_or(metadata.data_page_offset());
        let (length, size) = (metadata.compressed_size(), file.size_bytes() as i64);
        if start < 0 || length < 0 || length > size - start {
            return Err(Error::Data(format!(
                "its footer puts {length} bytes of column {} at {start}, and it has {size}",
                metadata.column_path()
            )));
        }
        let extent = start as u64..(start + length) as u64;
        let pages = match offset_index {
            Some(bytes) => page_index::decode_locations(metadata, bytes, &extent, rows)?,
            None => None,
        };
        let state = FetchedPages {
            touched: vec![false; pages.as_ref().map_or(1, Vec::len)],
            ..FetchedPages::default()
        };
        let mut mended = metadata.clone().into_builder();
        let inflates = matches!(metadata.compression(), Compression::ZSTD(_));
        if inflates {
            mended = mended.set_compression(Compression::UNCOMPRESSED);
        }
        Ok(Self {
            file: file.clone(),
            metadata: mended.set_dictionary_page_offset(dictionary).build()?,
            inflates,
            extent,
            rows,
            pages,
            state: Mutex::new(state),
        })
    }

    /// The rows of each page, if they are known.
    pub fn page_rows(&self) -> Option<Vec<Range<usize>>> {
        let starts = (self.pages.as_ref()?.iter()).map(|page| page.first_row_index as usize);
        let ends = starts.clone().skip(1).chain([self.rows]);
        Some(starts.zip(ends).map(|(start, end)| start..end).collect())
    }

    /// Notes that these rows will be decoded, and returns the ranges still to be fetched.
    pub fn want(&self, rows: &RowRanges) -> Vec<Range<u64>> {
        let mut state = self.state.lock();
        state.wanted.clear();
        let ranges = match &self.pages {
            Some(pages) if !rows.is_all() => {
                let dictionary = self.extent.start..pages[0].offset as u64;
                let ends = pages[1..].iter().map(|page| page.first_row_index as usize);
                let wanted = pages
                    .iter()
                    .zip(ends.chain([self.rows]))
                    .filter(|(page, end)| rows.has_any(page.first_row_index as usize..*end));
                let wanted = wanted.map(|(page, _)| {
                    page.offset as u64..(page.offset + i64::from(page.compressed_page_size)) as u64
                });
                [dictionary].into_iter().chain(wanted).collect()
            }
            _ => vec![self.extent.clone()],
        };
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            self.touch(&mut state, &range);
            match state.wanted.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => state.wanted.push(range),
            }
        }
        let missing = state.wanted.iter().filter(|r| state.held(r).is_none());
        missing.cloned().collect()
    }

    /// Keeps bytes that were fetched ahead of the decoder.
    pub fn hold(&self, start: u64, bytes: Bytes) {
        self.state.lock().prefetched.push((start, bytes));
    }

    /// Without `skipping`, pages are found by their headers and the offset index plays no part.
    pub fn page_reader(self: &Arc<Self>, skipping: bool) -> ParquetResult<Box<dyn PageReader>> {
        self.reader(skipping, PagesAhead::Some(VecDeque::new()))
    }

    /// The same for `rows` of a flat column, where other threads help to inflate their pages. Call it
    /// inside [`crate::Job::parallel`].
    pub fn shared_page_reader(
        self: &Arc<Self>,
        rows: &RowRanges,
    ) -> ParquetResult<Box<dyn PageReader>> {
        if rows.is_all() {
            return self.reader(false, PagesAhead::All);
        }
        let pages = self.page_rows().into_iter().flatten();
        let wanted = pages.map(|page| rows.has_any(page));
        self.reader(true, PagesAhead::Some(wanted.collect()))
    }

    fn reader(
        self: &Arc<Self>,
        skipping: bool,
        ahead: PagesAhead,
    ) -> ParquetResult<Box<dyn PageReader>> {
        let pages = self.pages.clone().filter(|_| skipping);
        let bytes = Arc::new(ChunkBytes(self.clone()));
        let reader = SerializedPageReader::new(bytes, &self.metadata, self.rows, pages)?;
        let frames = Frames {
            total_bytes: self.metadata.uncompressed_size().max(0) as u64,
            has_crcs: footer::has_page_crcs(self.file.parquet()),
        };
        Ok(match self.inflates {
            true => Box::new(Inflating::new(reader, frames, ahead)),
            false => Box::new(reader),
        })
    }

    /// Fails unless the pages' headers count the rows that the footer does. No page is decoded.
    pub fn check_row_count(self: &Arc<Self>) -> Result<()> {
        self.want(&RowRanges::all(self.rows));
        let counted = catch_decoder_panic(|| {
            let (mut pages, mut values) = (self.page_reader(false)?, 0);
            while let Some(header) = pages.peek_next_page()? {
                values += header.num_levels.unwrap_or(0);
                pages.skip_next_page()?;
            }
            Result::<_>::Ok(values)
        });
        let values = counted.map_err(|error| self.take_failure().unwrap_or(error))?;
        // A row of a list or a map can have many values.
        let is_repeated = self.metadata.column_descr().max_rep_level() > 0;
        match values == self.rows || (is_repeated && values > self.rows) {
            true => Ok(()),
            false => Err(wrong_row_count()),
        }
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.state.lock().failure.take()
    }

    /// How many pages and bytes have been wanted or read so far.
    pub fn stats(&self) -> ReadStats {
        let touched = &self.state.lock().touched;
        let pages_read = touched.iter().filter(|&&touched| touched).count() as u64;
        let untouched = (self.pages.iter().flatten().zip(touched)).filter(|(_, read)| !**read);
        let spared: u64 = untouched.map(|(p, _)| p.compressed_page_size as u64).sum();
        ReadStats {
            pages: touched.len() as u64,
            pages_read,
            bytes_read: match pages_read {
                0 => 0,
                _ => self.extent.end - self.extent.start - spared,
            },
            ..ReadStats::default()
        }
    }

    fn touch(&self, state: &mut FetchedPages, range: &Range<u64>) {
        let pages = self.pages.as_ref().map_or(0..1, |pages| {
            let before = |at: u64| pages.partition_point(|page| (page.offset as u64) < at);
            before(range.start)..before(range.end)
        });
        state.touched[pages].fill(true);
    }

    /// At least `length` bytes from `start` on.
    fn bytes_from(&self, start: u64, length: usize) -> Result<Bytes> {
        let range = start..start.saturating_add(length as u64);
        if range.start < self.extent.start || range.end > self.extent.end {
            let column = self.metadata.column_path();
            return Err(Error::Data(format!("a page leaves column {column}")));
        }
        let mut state = self.state.lock();
        self.touch(&mut state, &range);
        if let Some(bytes) = state.held(&range) {
            return Ok(bytes);
        }
        let window = match self.file.is_remote() {
            true => REMOTE_WINDOW_BYTES,
            false => LOCAL_WINDOW_BYTES,
        };
        let wanted = state.wanted.iter().find(|wanted| wanted.contains(&start));
        let ahead = wanted.map_or(start, |wanted| wanted.end.min(start + window));
        let request = start..ahead.max(range.end);
        match self.file.fetch(&[request]) {
            Ok(mut fetched) => {
                state.window = (start, fetched.pop().unwrap_or_default());
                Ok(state.window.1.clone())
            }
            Err(error) => {
                let text = error.to_string();
                state.failure = Some(error);
                Err(Error::Storage(text))
            }
        }
    }
}

impl FetchedPages {
    fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let mut held = [&self.window].into_iter().chain(&self.prefetched);
        held.find(|(at, bytes)| *at <= range.start && range.end <= at + bytes.len() as u64)
            .map(|(at, bytes)| bytes.slice((range.start - at) as usize..))
    }
}

struct ChunkBytes(Arc<ChunkFetcher>);

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.0.file.size_bytes()
    }
}

impl ChunkReader for ChunkBytes {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> ParquetResult<HeaderReader> {
        Ok(HeaderReader {
            chunk: self.0.clone(),
            position: start,
            ahead: Bytes::new(),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        Ok(self.0.bytes_from(start, length)?.slice(..length))
    }
}

/// Reads a page header, whose length is not known beforehand.
struct HeaderReader {
    chunk: Arc<ChunkFetcher>,
    position: u64,
    ahead: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() {
            self.ahead = self.chunk.bytes_from(self.position, 1)?;
        }
        let length = buffer.len().min(self.ahead.len());
        self.ahead.copy_to_slice(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}
