//! Compressing a page.

use std::io::Write;

use parquet::basic::{Compression, Encoding, GzipLevel, ZstdLevel};
use zstd::zstd_safe::{CParameter, Strategy};

use super::frames::{by_value, searched};
use super::raw::{Content, MAX_ARCHIVE_PAGE_BYTES, RawPage};
use super::stored::StoredPage;
use crate::split::{Codec, Effort, WriteOptions};
use crate::{Error, Job, Result};

pub const USUAL_LEVEL: i32 = 3;
const ARCHIVE_LEVEL: i32 = 19;
const ARCHIVE_TRIAL_BYTES: usize = 64 << 10;
/// A page that a quick search shrinks by more than this is nearly all long matches.
const REPETITIVE_RATIO: usize = 32;
/// From this level on a page can take seconds, so Ctrl-C is looked for after each step of it.
const SLOW_LEVEL: i32 = 10;
const SLOW_STEP_BYTES: usize = 128 << 10;

/// A codec and its settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compressor {
    /// zstd at a level.
    Zstd(i32),
    /// Matches value by value where values have one width, and else zstd's usual level.
    ZstdUsual,
    /// zstd's fastest search. Except among integers it takes long matches only, which makes it the
    /// smallest on random ids, where short chance matches cost more than they save.
    ZstdFast,
    /// The smaller of those two.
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
            Codec::Zstd => (options.compression_level).map_or(Self::ZstdUsual, Self::Zstd),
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
            Self::ZstdUsual if options.effort == Effort::Smallest => Self::ZstdEither,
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
                searched(page, &settings, step, most, job)
            }
            Self::ZstdUsual => match (page.matched_width(), page.content) {
                (Some(width), _) => by_value(page, width),
                (_, Content::Ids) => Self::ZstdFast.compress_within(page, most, job),
                _ => Self::Zstd(USUAL_LEVEL).compress_within(page, most, job),
            },
            Self::ZstdFast => {
                let min_match = match page.content {
                    Content::Integers => 4,
                    Content::Floats | Content::Ids | Content::Other => 6,
                };
                let settings = [
                    CParameter::CompressionLevel(1),
                    CParameter::MinMatch(min_match),
                    CParameter::HashLog(16),
                ];
                searched(page, &settings, usize::MAX, most, job)
            }
            Self::ZstdEither => Ok(smaller(
                Self::ZstdUsual.compress_within(page, most, job)?,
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
            Self::Zstd(_)
            | Self::ZstdUsual
            | Self::ZstdFast
            | Self::ZstdEither
            | Self::ZstdSmallest => Compression::ZSTD(ZstdLevel::default()),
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
        let long = searched(page, &long, usize::MAX, usize::MAX, job)?;
        Result::<_>::Ok(smaller(Compressor::ZstdEither.compress(page, job)?, long))
    };
    let archive = |page: &RawPage| Compressor::Zstd(ARCHIVE_LEVEL).compress(page, job);
    if page.bytes.len() <= 2 * ARCHIVE_TRIAL_BYTES {
        return Ok(smaller(archive(page)?, quick(page)?));
    }
    let usual = quick(page)?;
    let is_repetitive = usual.len() * REPETITIVE_RATIO < page.bytes.len();
    // Only a dictionary is so large. One thread would search it for seconds, to save little.
    if is_repetitive && page.bytes.len() > 2 * MAX_ARCHIVE_PAGE_BYTES {
        let settings = [
            CParameter::CompressionLevel(ARCHIVE_LEVEL),
            CParameter::Strategy(Strategy::ZSTD_lazy2),
            CParameter::MinMatch(6),
            CParameter::HashLog(20),
        ];
        let lazy = searched(page, &settings, SLOW_STEP_BYTES, usize::MAX, job)?;
        return Ok(smaller(lazy, usual));
    }
    // The most of the usual size, in percent, that repays the search. Ids are the slowest to search.
    let worthwhile = match page.content {
        // What such a page gains comes from afar, and does not show in a piece.
        _ if is_repetitive => None,
        Content::Ids => Some(90),
        Content::Other => Some(97),
        Content::Integers | Content::Floats => None,
    };
    if let Some(percent) = worthwhile {
        let piece = page.tail(ARCHIVE_TRIAL_BYTES);
        if archive(&piece)?.len() * 100 >= quick(&piece)?.len() * percent {
            return Ok(usual);
        }
    }
    let mut settings = vec![
        CParameter::CompressionLevel(ARCHIVE_LEVEL),
        CParameter::Strategy(Strategy::ZSTD_btultra),
        CParameter::SearchLog(4),
        CParameter::TargetLength(96),
    ];
    // Noise has few matches from afar, and a search that stays within the cache finds the rest.
    if usual.len() * 3 > page.bytes.len() {
        settings.extend([CParameter::HashLog(18), CParameter::ChainLog(16)]);
    }
    let deep = searched(page, &settings, SLOW_STEP_BYTES, usize::MAX, job)?;
    Ok(smaller(deep, usual))
}
