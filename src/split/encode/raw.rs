//! A page before compression, with what its encoder knows of its bytes.

/// Pages of strings end early at this size, so that they stay in the cache until they are compressed.
pub const MAX_PAGE_BYTES: usize = 4 << 20;
pub const MAX_ARCHIVE_PAGE_BYTES: usize = 8 << 20;
/// Below this many bytes a part does not repay a table of its own.
const MIN_PART_BYTES: usize = 512;
/// zstd's own search does better among narrower values, several of which make a match.
const MIN_MATCHED_WIDTH: usize = 3;

/// What a page mostly holds, which decides how zstd best looks for matches.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    /// Integers or codes, among which even short matches pay.
    Integers,
    Floats,
    /// Hexadecimal ids, among which short matches are chance ones.
    Ids,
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
    /// The bytes of each value, where the page ends with values that all take as many.
    pub width: Option<usize>,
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

    /// The width of its values, if matches are best looked for value by value.
    pub fn matched_width(&self) -> Option<usize> {
        let fits = self.bytes.len() <= i32::MAX as usize;
        (self.width).filter(|width| fits && *width >= MIN_MATCHED_WIDTH)
    }

    /// Where zstd is to start blocks.
    pub fn cuts(&self) -> &[usize] {
        &self.cuts
    }

    /// A page of the last `bytes` of this one.
    pub fn tail(&self, bytes: usize) -> Self {
        Self {
            bytes: self.bytes[self.bytes.len() - bytes..].to_vec(),
            cuts: Vec::new(),
            ..*self
        }
    }

    /// Notes that the kind of bytes changes `bytes_after` before the present end.
    pub fn cut(&mut self, bytes_after: usize) {
        let end = self.bytes.len() - bytes_after;
        if end >= self.cuts.last().unwrap_or(&0) + MIN_PART_BYTES {
            self.cuts.push(end);
        }
    }
}
