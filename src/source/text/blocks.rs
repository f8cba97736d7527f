//! A stream of text, cut into blocks of whole lines.

use std::io::{ErrorKind, Read};

use memchr::{memchr, memchr_iter, memrchr};

use crate::source::follow::Follow;
use crate::{Error, Result};

/// Small, since files are opened just to see their columns.
const HEAD_BYTES: usize = 1 << 20;
/// A larger block would leave threads waiting at the end of each round.
pub const BLOCK_BYTES: usize = 2 << 20;
/// A short file touches no more of its buffer than this.
const STEP_BYTES: usize = 128 << 10;
/// The longest line or record, after decompression.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

pub fn too_long(line: u64) -> Error {
    Error::Limit(format!(
        "line {line}: the record that starts here is over the limit of {} MiB; close its quote or \
         bracket, or write one record per line",
        MAX_RECORD_BYTES >> 20
    ))
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

#[derive(Default)]
pub struct Block {
    pub text: String,
    /// The number of its first line, from 1.
    pub line: u64,
    /// How many bytes of the file's text lie before its end.
    pub end: u64,
    pub is_last: bool,
    /// Lines that are not UTF-8, with their numbers. In `text` they are blank.
    pub undecodable: Vec<(u64, Vec<u8>)>,
}

impl Block {
    /// Drops the first `bytes` of the text.
    pub fn advance(&mut self, bytes: usize) {
        self.line += count_lines(&self.text.as_bytes()[..bytes]);
        self.text.drain(..bytes);
    }

    /// How many bytes of the file's text lie before it.
    pub fn start(&self) -> u64 {
        self.end - self.text.len() as u64
    }

    /// Takes what follows the last line break off the last block.
    pub fn split_off_last_line(&mut self) -> Self {
        let start = self.text.rfind('\n').map_or(0, |at| at + 1);
        let last = Self {
            text: self.text.split_off(start),
            line: self.line + count_lines(self.text.as_bytes()),
            end: self.end,
            is_last: true,
            undecodable: Vec::new(),
        };
        (self.end, self.is_last) = (last.start(), false);
        last
    }

    /// Cuts it into a power of two of even blocks, of about `bytes` to twice that, unless some of its
    /// lines are not UTF-8.
    pub fn into_pieces(self, bytes: usize) -> Vec<Self> {
        if !self.undecodable.is_empty() || self.text.len() < 2 * bytes {
            return vec![self];
        }
        let bytes = self.text.len() >> (self.text.len() / bytes).ilog2();
        let (mut pieces, mut rest, mut line) = (Vec::new(), &self.text[..], self.line);
        while !rest.is_empty() {
            let after = rest.as_bytes().get(bytes..).unwrap_or_default();
            let text;
            (text, rest) =
                rest.split_at(memchr(b'\n', after).map_or(rest.len(), |at| bytes + at + 1));
            pieces.push(Self {
                text: text.to_owned(),
                line,
                end: self.end - rest.len() as u64,
                is_last: self.is_last && rest.is_empty(),
                undecodable: Vec::new(),
            });
            line += count_lines(text.as_bytes());
        }
        pieces
    }

    /// A block whose lines and bytes count from 0, and how many line breaks it has.
    fn decode(bytes: Vec<u8>, is_last: bool) -> (Self, u64) {
        let (mut undecodable, lines) = (Vec::new(), count_lines(&bytes));
        let text = String::from_utf8(bytes).unwrap_or_else(|error| {
            let lines = error
                .as_bytes()
                .split_inclusive(|&byte| byte == b'\n')
                .zip(0..);
            let decoded = lines.map(|(bytes, line)| {
                str::from_utf8(bytes).unwrap_or_else(|_| {
                    undecodable.push((line, bytes.trim_ascii_end().to_vec()));
                    if bytes.ends_with(b"\n") { "\n" } else { "" }
                })
            });
            decoded.collect()
        });
        let block = Self {
            end: text.len() as u64,
            text,
            line: 0,
            is_last,
            undecodable,
        };
        (block, lines)
    }
}

pub struct Blocks {
    input: Box<dyn Read + Send>,
    /// The start of a line that the last block did not finish.
    rest: Vec<u8>,
    spare: Vec<Vec<u8>>,
    line: u64,
    /// The bytes of text in the blocks so far.
    offset: u64,
    size: usize,
    ended: bool,
    pub(super) follow: Option<Follow>,
    /// The last line of a text that is followed, if it has no line break and is not UTF-8. It may
    /// have been read in the middle of a character, so its block does not count it as undecodable.
    pub(super) cut_character: Option<(u64, Vec<u8>)>,
}

impl Blocks {
    pub fn new(input: Box<dyn Read + Send>) -> Self {
        Self {
            input,
            rest: Vec::new(),
            spare: Vec::new(),
            line: 1,
            offset: 0,
            size: HEAD_BYTES,
            ended: false,
            follow: None,
            cut_character: None,
        }
    }

    /// The same, for a reading that follows its file.
    pub fn following(self, follow: Option<Follow>) -> Self {
        Self { follow, ..self }
    }

    /// Makes the blocks plain ones again, for a format that cannot be read from the middle.
    pub fn stop_following(&mut self, head: &mut Block) {
        head.undecodable.extend(self.cut_character.take());
        if let Some(follow) = self.follow.take() {
            follow.note_lines();
        }
    }

    /// Takes back a block's memory, which is cheaper to overwrite than fresh memory is to get.
    pub fn recycle(&mut self, block: Block) {
        if !self.ended {
            self.spare.push(block.text.into_bytes());
        }
    }

    /// Reads up to a block's size into `bytes` from `start` on, and returns where that ends.
    fn fill(&mut self, bytes: &mut Vec<u8>, start: usize) -> Result<usize> {
        let (mut filled, most) = (start, start + self.size);
        if bytes.capacity() < most {
            // With some to spare, the next line's start will fit too when the buffer is recycled.
            bytes.reserve(most + STEP_BYTES - bytes.len());
        }
        while filled < most && !self.ended {
            let end = most.min(filled + STEP_BYTES);
            bytes.resize(bytes.len().max(end), 0);
            match self.input.read(&mut bytes[filled..end]) {
                Ok(0) => self.ended = true,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filled)
    }

    /// The next block. There is always a last one, which may be empty.
    pub fn next(&mut self) -> Result<Option<Block>> {
        if self.ended {
            return Ok(None);
        }
        let bytes = self.read_lines()?.ok_or_else(|| too_long(self.line))?;
        Ok(Some(self.place(Block::decode(bytes, self.ended))))
    }

    /// Up to `count` more blocks, which are read while other threads do the tasks of `meanwhile`.
    /// The lines of each are checked and counted after those, so that short tasks fill the time in
    /// which threads would wait for the last long one. Call it in the thread pool.
    pub fn next_several(
        &mut self,
        count: usize,
        meanwhile: impl Iterator<Item = impl FnOnce() + Send>,
    ) -> Result<Vec<Block>> {
        let mut decoded: Vec<_> = (0..count).map(|_| None).collect();
        let fits = rayon::in_place_scope_fifo(|scope| {
            meanwhile.for_each(|task| scope.spawn_fifo(|_| task()));
            for slot in &mut decoded {
                if self.ended {
                    break;
                }
                let (Some(bytes), is_last) = (self.read_lines()?, self.ended) else {
                    return Ok(false);
                };
                scope.spawn_fifo(move |_| *slot = Some(Block::decode(bytes, is_last)));
            }
            Ok::<_, Error>(true)
        })?;
        let blocks = decoded.into_iter().flatten().map(|block| self.place(block));
        let blocks = blocks.collect();
        fits.then_some(blocks).ok_or_else(|| too_long(self.line))
    }

    /// Puts a block of so many lines after those before it.
    fn place(&mut self, (mut block, lines): (Block, u64)) -> Block {
        block.line = self.line;
        (block.undecodable.iter_mut()).for_each(|(line, _)| *line += self.line);
        block.end += self.offset;
        (self.line, self.offset) = (self.line + lines, block.end);
        if self.follow.is_some() && self.line > 1 {
            self.cut_character = block.undecodable.pop_if(|(line, _)| *line == self.line);
        }
        block
    }

    /// The bytes of the next block; none if its first line is too long.
    fn read_lines(&mut self) -> Result<Option<Vec<u8>>> {
        let mut bytes = self.spare.pop().unwrap_or_default();
        let mut filled = self.rest.len();
        bytes.resize(bytes.len().max(filled), 0);
        bytes[..filled].copy_from_slice(&self.rest);
        let end = loop {
            let start = filled;
            filled = self.fill(&mut bytes, start)?;
            let fresh = &mut bytes[start..filled];
            // Spreadsheets on a Mac still end lines with a carriage return alone.
            if memchr(b'\n', fresh).is_none() && memchr(b'\r', fresh).is_some() {
                fresh
                    .iter_mut()
                    .filter(|byte| **byte == b'\r')
                    .for_each(|byte| *byte = b'\n');
            }
            if start + memchr(b'\n', fresh).unwrap_or(fresh.len()) > MAX_RECORD_BYTES {
                return Ok(None);
            }
            match memrchr(b'\n', fresh) {
                _ if self.ended => break filled,
                Some(at) => break start + at + 1,
                None => {}
            }
        };
        self.rest = bytes[end..filled].to_vec();
        bytes.truncate(end);
        self.size = BLOCK_BYTES;
        Ok(Some(bytes))
    }
}
