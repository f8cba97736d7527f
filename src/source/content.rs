//! A file's bytes, decompressed, and the kinds of file that cannot be read.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::read::MultiGzDecoder;

use crate::storage::Object;
use crate::{Error, Result};

/// How much of a file's start tells its kind.
const MAGIC_BYTES: u64 = 1024;
const TAR_MARK_AT: usize = 257;
/// How often a file may have been compressed. Each layer can multiply its size by a thousand.
const MAX_LAYERS: usize = 3;
/// The window of `zstd --long=31`. Only a file that asks for it gets it.
const ZSTD_WINDOW_LOG: u32 = 31;
const UNSUPPORTED: [(&[u8], &str); 14] = [
    (
        b"PK\x03\x04",
        "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    ),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"BZh91AY", "compressed with bzip2; use gzip or zstd"),
    (b"\xfd7zXZ", "compressed with xz; use gzip or zstd"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4; use gzip or zstd"),
    (b"Obj\x01", "Avro; convert it to Parquet"),
    (b"FEA1", "Feather version 1; save it as version 2"),
    (b"PARE", "encrypted Parquet; decrypt it"),
    (
        b"\xff\x06\0\0sNaPpY",
        "compressed with Snappy; use gzip or zstd",
    ),
    (b"7z\xbc\xaf", "a 7z archive; unpack it"),
    (
        b"SQLite format 3\0",
        "an SQLite database; export a table as CSV",
    ),
    (
        b"LPKSHHRH",
        "a systemd journal; export it with journalctl -o json",
    ),
    (
        b"\x85\xbd\x40\xdd",
        "a file of a Prometheus block; give the block's folder",
    ),
    (b"%PDF-", "a PDF document; export its data as CSV"),
];

/// A file's bytes, decompressed.
pub(crate) struct Content {
    pub bytes: Box<dyn Read + Send>,
    /// The first of them.
    pub magic: Vec<u8>,
    pub is_compressed: bool,
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| {
            self.1.fetch_add(bytes as u64, Relaxed);
        })
    }
}

impl Content {
    /// `position` follows how far into the stored file the reading has come.
    pub fn open(object: &Object, position: Arc<AtomicU64>) -> Result<Self> {
        Self::of(Box::new(Counted(object.stream(), position)))
    }

    /// What `stored` holds under its layers of compression.
    pub fn of(stored: Box<dyn Read + Send>) -> Result<Self> {
        let mut content = Self::peek(stored, false)?;
        for _ in 0..=MAX_LAYERS {
            content = match content.magic[..] {
                [0x1f, 0x8b, ..] => Self::peek(Box::new(MultiGzDecoder::new(content.bytes)), true)?,
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    let mut decoder = zstd::Decoder::new(content.bytes)?;
                    decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                    Self::peek(Box::new(decoder), true)?
                }
                _ => return Ok(content),
            };
        }
        Err(Error::Limit(format!(
            "it is compressed more often than the limit of {MAX_LAYERS} times; unpack it first"
        )))
    }

    fn peek(mut bytes: Box<dyn Read + Send>, is_compressed: bool) -> Result<Self> {
        let mut magic = Vec::new();
        (&mut bytes).take(MAGIC_BYTES).read_to_end(&mut magic)?;
        Ok(Self {
            bytes: Box::new(Cursor::new(magic.clone()).chain(bytes)),
            magic,
            is_compressed,
        })
    }

    /// Refuses a kind of file that no format reads, and says what it is.
    pub fn check_supported(&self) -> Result<()> {
        let tar = (self.magic.get(TAR_MARK_AT..))
            .is_some_and(|rest| rest.starts_with(b"ustar\0") || rest.starts_with(b"ustar  \0"))
            .then_some("a tar archive; unpack it");
        if let Some(what) = UNSUPPORTED
            .iter()
            .find(|(magic, _)| self.magic.starts_with(magic))
            .map(|(_, what)| *what)
            .or(tar)
        {
            return Err(unreadable(what));
        }
        Ok(())
    }
}

/// The error for a file that is `what`, which ends with the way out.
pub(super) fn unreadable(what: &str) -> Error {
    Error::Source(format!("it cannot be read, since it is {what}"))
}

/// A name's ending in lower case, past that of its compression.
pub(crate) fn extension(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let endings = name
        .split('.')
        .skip(1)
        .filter(|ending| !matches!(*ending, "gz" | "gzip" | "zst" | "zstd"));
    endings.last().unwrap_or_default().to_owned()
}
