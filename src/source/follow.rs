//! Reading a file that may grow: from where the last reading ended, with its last line apart.
//!
//! The file is read from its start, so that its header, its declarations and its line numbers hold,
//! and so that the fingerprint is of the very bytes that were read. Only new text is parsed.
//! A binary file of frames is followed as a text is, with its frames for lines.

use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::fingerprint::{Fingerprint, FingerprintTaker};
use crate::storage::Object;

/// A place in a file's decoded text, or between its frames.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TextPosition {
    /// The bytes before it.
    pub offset: u64,
    /// Whether it lies inside a line, so that reading goes on with the next one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inside_line: bool,
}

/// Which last record, if it cannot be read, is taken to be half written rather than bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Patience {
    /// None, since the file is finished.
    #[default]
    Never,
    /// A line without a line break, after some good records.
    LastLine,
    /// Any, since the file is known to grow.
    LastRecord,
}

/// How the reading of a text went.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TextProgress {
    /// Where the records end that are sure to be whole. What follows is the tail.
    pub whole: TextPosition,
    /// Where the text ends.
    pub end: u64,
    /// Whether its last line has no line break.
    pub ends_inside_line: bool,
    /// Whether the reading has reached the tail. Its rows come in batches of their own.
    pub is_in_tail: bool,
    /// The line at which the tail starts, if it could not be read and was left for later.
    pub waiting_line: Option<u64>,
    /// The line inside which the reading began, if more of it had been written.
    pub cut_line: Option<u64>,
}

/// One reading of one file. Its clones share what the reading finds.
#[derive(Clone)]
pub struct Follow {
    pub(super) start: TextPosition,
    pub(super) patience: Patience,
    /// The most bytes of content to read.
    limit: u64,
    bytes: Arc<Mutex<BytesRead>>,
    text: Arc<Mutex<Option<TextProgress>>>,
}

struct BytesRead {
    object: Option<Object>,
    taker: FingerprintTaker,
    has_ended: bool,
    last_byte: u8,
    /// Whether the format has lines, though it cannot be read from the middle.
    has_lines: bool,
}

impl Follow {
    /// Reads text from `start`, and up to `limit` bytes of content. The fingerprint also gets the
    /// prefixes of the `wanted` lengths.
    pub fn new(start: TextPosition, limit: u64, wanted: &[u64], patience: Patience) -> Self {
        let bytes = BytesRead {
            object: None,
            taker: FingerprintTaker::new(wanted),
            has_ended: false,
            last_byte: b'\n',
            has_lines: false,
        };
        Self {
            start,
            patience,
            limit,
            bytes: Arc::new(Mutex::new(bytes)),
            text: Arc::default(),
        }
    }

    /// Has the bytes of `content` pass through the fingerprint.
    pub(super) fn watch(&self, object: &Object, mut content: Content) -> Content {
        self.bytes.lock().object = Some(object.clone());
        content.bytes = Box::new(Watched(content.bytes.take(self.limit), self.bytes.clone()));
        content
    }

    /// The file that was opened, whatever its name is by now.
    pub fn object(&self) -> Option<Object> {
        self.bytes.lock().object.clone()
    }

    /// The fingerprint of the content, if it was read from start to end. Parquet is not.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let bytes = self.bytes.lock();
        bytes.has_ended.then(|| bytes.taker.finish(true))
    }

    pub(super) fn note_lines(&self) {
        self.bytes.lock().has_lines = true;
    }

    /// Whether rows that did not come apart as a tail may be of a half-written line.
    pub fn may_have_cut_rows(&self) -> bool {
        let bytes = self.bytes.lock();
        bytes.has_lines && bytes.last_byte != b'\n'
    }

    /// How far the reading has come, if the file is text or frames.
    pub fn text(&self) -> Option<TextProgress> {
        *self.text.lock()
    }

    /// Begins a reading of frames, and returns how many bytes of them were read before.
    pub(crate) fn begin_frames(&self) -> u64 {
        self.text_mut().whole = self.start;
        self.start.offset
    }

    /// Notes that a new frame is whole, and ends at `offset`.
    pub(crate) fn pass_frame(&self, offset: u64) {
        self.text_mut().whole.offset = offset;
    }

    /// Leaves the frame `number`, inside which the file ends, for later. False if it is taken to be
    /// bad instead.
    pub(crate) fn wait_for_frame(&self, number: u64) -> bool {
        let waits = match self.patience {
            Patience::Never => false,
            Patience::LastLine => number > 1,
            Patience::LastRecord => true,
        };
        self.text_mut().waiting_line = waits.then_some(number);
        waits
    }

    pub(super) fn text_mut(&self) -> parking_lot::MappedMutexGuard<'_, TextProgress> {
        MutexGuard::map(self.text.lock(), Option::get_or_insert_default)
    }
}

struct Watched<R>(R, Arc<Mutex<BytesRead>>);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let mut bytes = self.1.lock();
        bytes.taker.take(&buffer[..count]);
        bytes.last_byte = buffer[..count].last().copied().unwrap_or(bytes.last_byte);
        bytes.has_ended |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}
