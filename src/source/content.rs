//! A file's bytes, decompressed, and the kinds of file that cannot be read.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::read::MultiGzDecoder;

use crate::storage::Object;
use crate::{Error, Result};

/// Enough to reach the mark of a tar archive.
const MAGIC_BYTES: u64 = 262;
/// The window of `zstd --long=31`. Only a file that asks for it gets it.
const ZSTD_WINDOW_LOG: u32 = 31;
const UNSUPPORTED: [(&[u8], &str); 8] = [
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
        let stored = Self::peek(Box::new(Counted(object.stream(), position)), false)?;
        match stored.magic[..] {
            [0x1f, 0x8b, ..] => Self::peek(Box::new(MultiGzDecoder::new(stored.bytes)), true),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(stored.bytes)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Self::peek(Box::new(decoder), true)
            }
            _ => Ok(stored),
        }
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
        let tar = self
            .magic
            .ends_with(b"ustar")
            .then_some("a tar archive; unpack it");
        if let Some(what) = UNSUPPORTED
            .iter()
            .find(|(magic, _)| self.magic.starts_with(magic))
            .map(|(_, what)| *what)
            .or(tar)
        {
            return Err(Error::Source(format!(
                "it cannot be read, since it is {what}"
            )));
        }
        Ok(())
    }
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
