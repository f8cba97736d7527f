//! Compressing a page.

use std::cell::RefCell;
use std::io::Write;

use parquet::basic::{Compression, Encoding, GzipLevel, ZstdLevel};
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush};
use zstd::zstd_safe::{self, CCtx, CParameter, InBuffer, OutBuffer, ResetDirective, Strategy};

use super::stored::StoredPage;
use crate::split::{Codec, Effort, WriteOptions};
use crate::{Error, Job, Result};

const USUAL_LEVEL: i32 = 3;
const ARCHIVE_LEVEL: i32 = 19;
const ARCHIVE_TRIAL_BYTES: usize = 64 << 10;
/// From this level on a page can take seconds, so Ctrl-C is looked for after each step of it.
const SLOW_LEVEL: i32 = 10;
const SLOW_STEP_BYTES: usize = 128 << 10;
/// 8 MiB, the largest window that the zstd format asks every decoder to support.
const WINDOW_LOG: u32 = 23;
/// Below this many bytes a part does not repay a table of its own.
const MIN_PART_BYTES: usize = 512;

thread_local! {
    static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

/// What a page mostly holds, which decides how zstd best looks for matches.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    /// Integers or codes, among which even short matches pay.
    Integers,
    Floats,
    #[default]
    Other,
}

/// A page before compression.
#[derive(Default)]
pub struct RawPage {
    pub bytes: Vec<u8>,
    /// Where the kind of bytes changes. zstd starts a block there, with fresh entropy tables.
    cuts: Vec<usize>,
    pub content: Content,
}

impl RawPage {
    /// Adds the levels that `write` appends, after 4 bytes that give their length.
    pub fn levels(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() + 4;
        self.bytes.resize(start, 0);
        write(&mut self.bytes);
        let length = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
        self.cut(0);
    }

    /// Notes that the kind of bytes changes `bytes_after` before the present end.
    pub fn cut(&mut self, bytes_after: usize) {
        let end = self.bytes.len() - bytes_after;
        if end >= self.cuts.last().unwrap_or(&0) + MIN_PART_BYTES {
            self.cuts.push(end);
        }
    }
}

/// A codec and its settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compressor {
    /// zstd at a level.
    Zstd(i32),
    /// zstd's fastest search. Except among integers it takes long matches only, which makes it the
    /// smallest on random ids, where short chance matches cost more than they save.
    ZstdFast,
    /// The smaller of that and the usual level.
    ZstdEither,
    /// The smaller of that and the level for archives.
    ZstdSmallest,
    Snappy,
    Gzip(u32),
    Lz4,
    None,
}

impl Compressor {
    /// What the options ask for.
    pub fn usual(options: &WriteOptions) -> Self {
        match options.compression {
            Codec::Zstd => Self::Zstd(options.compression_level.unwrap_or(USUAL_LEVEL)),
            Codec::Gzip => Self::Gzip(options.compression_level.unwrap_or(
                if options.effort == Effort::Smallest {
                    9
                } else {
                    6
                },
            ) as u32),
            Codec::Snappy => Self::Snappy,
            Codec::Lz4 => Self::Lz4,
            Codec::None => Self::None,
        }
    }

    /// What trials of encodings measure with. A higher level would rank them alike, far more
    /// slowly.
    pub fn for_trials(options: &WriteOptions) -> Self {
        match Self::usual(options) {
            Self::Zstd(_)
                if options.effort == Effort::Smallest && options.compression_level.is_none() =>
            {
                Self::ZstdEither
            }
            Self::Zstd(level) => Self::Zstd(level.min(SLOW_LEVEL - 1)),
            other => other,
        }
    }

    /// What to use for pages whose only repeats are near, and easy to find.
    pub fn fast(options: &WriteOptions) -> Self {
        match (options.compression, options.compression_level) {
            (Codec::Zstd, None) if options.effort == Effort::Smallest => Self::ZstdSmallest,
            (Codec::Zstd, None) => Self::ZstdFast,
            _ => Self::usual(options),
        }
    }

    /// What to use where no trial says otherwise.
    pub fn untried(options: &WriteOptions) -> Self {
        match Self::fast(options) {
            Self::ZstdFast => Self::usual(options),
            other => other,
        }
    }

    /// How many bytes `pages` compress to, or some number above `most` once they have passed that.
    pub fn measure(self, pages: &[RawPage], most: usize, job: &Job) -> Result<usize> {
        let mut total = 0;
        for page in pages {
            if total <= most {
                total += self.compress_within(page, most - total, job)?.len();
            }
        }
        Ok(total)
    }

    /// Compresses a data page of `count` values in an encoding, or else a dictionary page.
    pub fn page(
        self,
        raw: &RawPage,
        count: usize,
        encoding: Option<Encoding>,
        job: &Job,
    ) -> Result<StoredPage> {
        Ok(StoredPage {
            bytes: self.compress(raw, job)?,
            raw_bytes: raw.bytes.len(),
            count,
            encoding,
        })
    }

    fn compress(self, page: &RawPage, job: &Job) -> Result<Vec<u8>> {
        self.compress_within(page, usize::MAX, job)
    }

    /// It may stop, and so give bytes of no use, once they are more than `most`.
    fn compress_within(self, page: &RawPage, most: usize, job: &Job) -> Result<Vec<u8>> {
        job.check()?;
        match self {
            Self::Zstd(level) => {
                let step = if level < SLOW_LEVEL {
                    usize::MAX
                } else {
                    SLOW_STEP_BYTES
                };
                // 0 leaves the shortest match to the level.
                let min_match = if page.content == Content::Integers && level <= USUAL_LEVEL {
                    4
                } else {
                    0
                };
                let settings = [
                    CParameter::CompressionLevel(level),
                    CParameter::MinMatch(min_match),
                ];
                zstd(page, &settings, step, most, job)
            }
            Self::ZstdFast => {
                let min_match = match page.content {
                    Content::Integers => 4,
                    Content::Floats | Content::Other => 6,
                };
                let settings = [
                    CParameter::CompressionLevel(1),
                    CParameter::MinMatch(min_match),
                    CParameter::HashLog(16),
                ];
                zstd(page, &settings, usize::MAX, most, job)
            }
            Self::ZstdEither => Ok(smaller(
                Self::Zstd(USUAL_LEVEL).compress_within(page, most, job)?,
                Self::ZstdFast.compress_within(page, most, job)?,
            )),
            Self::ZstdSmallest => smallest(page, job),
            Self::Snappy => snap::raw::Encoder::new()
                .compress_vec(&page.bytes)
                .map_err(|error| Error::Limit(error.to_string())),
            Self::Gzip(level) => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
                encoder.write_all(&page.bytes)?;
                Ok(encoder.finish()?)
            }
            Self::Lz4 => Ok(lz4_flex::block::compress(&page.bytes)),
            Self::None => Ok(page.bytes.clone()),
        }
    }

    /// The same, as the parquet crate names it.
    pub fn parquet(self) -> Result<Compression> {
        Ok(match self {
            // A file does not record the level.
            Self::Zstd(_) | Self::ZstdFast | Self::ZstdEither | Self::ZstdSmallest => {
                Compression::ZSTD(ZstdLevel::default())
            }
            Self::Snappy => Compression::SNAPPY,
            Self::Gzip(level) => Compression::GZIP(GzipLevel::try_new(level)?),
            Self::Lz4 => Compression::LZ4_RAW,
            Self::None => Compression::UNCOMPRESSED,
        })
    }
}

fn smaller(first: Vec<u8>, second: Vec<u8>) -> Vec<u8> {
    std::cmp::min_by_key(first, second, Vec::len)
}

/// The level for archives takes a hundred times as long as the others. So it searches a large page
/// less deeply, and skips text on which it gains little, as it does on random ids.
fn smallest(page: &RawPage, job: &Job) -> Result<Vec<u8>> {
    let quick = |page: &RawPage| {
        // This level tries its longer match first, and so takes fewer chance ones.
        let long = [
            CParameter::CompressionLevel(USUAL_LEVEL),
            CParameter::MinMatch(7),
        ];
        let long = zstd(page, &long, usize::MAX, usize::MAX, job)?;
        Result::<_>::Ok(smaller(Compressor::ZstdEither.compress(page, job)?, long))
    };
    let archive = |page: &RawPage| Compressor::Zstd(ARCHIVE_LEVEL).compress(page, job);
    if page.bytes.len() <= 4 * ARCHIVE_TRIAL_BYTES {
        return Ok(smaller(archive(page)?, quick(page)?));
    }
    if page.content == Content::Other {
        let piece = RawPage {
            bytes: page.bytes[page.bytes.len() - ARCHIVE_TRIAL_BYTES..].to_vec(),
            ..RawPage::default()
        };
        if archive(&piece)?.len() * 100 >= quick(&piece)?.len() * 97 {
            return quick(page);
        }
    }
    let settings = [
        CParameter::CompressionLevel(ARCHIVE_LEVEL),
        CParameter::Strategy(Strategy::ZSTD_btultra),
        CParameter::SearchLog(4),
        CParameter::TargetLength(96),
    ];
    Ok(smaller(
        zstd(page, &settings, SLOW_STEP_BYTES, usize::MAX, job)?,
        quick(page)?,
    ))
}

/// One frame, with a checksum, so that every reader notices a damaged page. It is cut off soon after
/// `most` bytes.
fn zstd(
    page: &RawPage,
    settings: &[CParameter],
    step_bytes: usize,
    most: usize,
    job: &Job,
) -> Result<Vec<u8>> {
    let bytes = &page.bytes;
    let failed = |code| Error::Internal(format!("zstd: {}", zstd_safe::get_error_name(code)));
    let room = zstd_safe::compress_bound(bytes.len()) + 32 * page.cuts.len();
    let mut compressed = Vec::with_capacity(room.min(most.saturating_add(1)));
    let always = [
        CParameter::WindowLog(WINDOW_LOG),
        CParameter::ChecksumFlag(true),
    ];
    CONTEXT.with_borrow_mut(|context| {
        context
            .reset(ResetDirective::SessionAndParameters)
            .map_err(failed)?;
        for &setting in settings.iter().chain(&always) {
            context.set_parameter(setting).map_err(failed)?;
        }
        context
            .set_pledged_src_size(Some(bytes.len() as u64))
            .map_err(failed)?;
        let (mut output, mut start) = (OutBuffer::around(&mut compressed), 0);
        let cuts = page.cuts.iter().filter(|&&cut| cut < bytes.len());
        for (end, directive) in cuts
            .map(|&cut| (cut, ZSTD_e_flush))
            .chain([(bytes.len(), ZSTD_e_end)])
        {
            while end - start > step_bytes {
                job.check()?;
                let mut input = InBuffer::around(&bytes[start..start + step_bytes]);
                context
                    .compress_stream(&mut output, &mut input)
                    .map_err(failed)?;
                if output.pos() > most {
                    return Ok(());
                }
                start += input.pos();
            }
            let mut input = InBuffer::around(&bytes[start..end]);
            while context
                .compress_stream2(&mut output, &mut input, directive)
                .map_err(failed)?
                > 0
            {
                if output.pos() > most {
                    return Ok(());
                }
            }
            start = end;
        }
        Result::<()>::Ok(())
    })?;
    // The room for the worst case would otherwise stay taken until the row group is written.
    Ok(compressed.as_slice().to_vec())
}
