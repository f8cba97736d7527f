//! The two ends of a text that is followed: what was read before, and what may be half written.

use serde::de::IgnoredAny;

use super::blocks::Block;
use crate::source::follow::{Follow, Patience, TextPosition};

pub(super) struct TextEnds {
    pub follow: Follow,
    /// Where the new text starts.
    start: TextPosition,
    /// The last line, if no line break ends it. It is there, maybe empty, once the end is reached.
    pub last_line: Option<Block>,
}

impl TextEnds {
    pub fn new(follow: Follow) -> Self {
        follow.text_mut().whole = follow.start;
        Self {
            start: follow.start,
            follow,
            last_line: None,
        }
    }

    /// Drops from a block the text that was read before.
    pub fn skip_old(&mut self, block: &mut Block) {
        let old = self.start.offset.saturating_sub(block.start());
        let length = block.text.len();
        block.advance(
            block
                .text
                .ceil_char_boundary(old.min(length as u64) as usize),
        );
        if self.start.is_inside_line && !block.text.is_empty() {
            let rest = block.text.split_inclusive('\n').next().unwrap_or_default();
            if !rest.trim().is_empty() {
                self.follow.text_mut().cut_line = Some(block.line);
            }
            self.start.is_inside_line = !rest.ends_with('\n');
            block.advance(rest.len());
        }
        if block.text.len() < length {
            let first = block.line;
            block.undecodable.retain(|(line, _)| *line >= first);
        }
    }

    /// Notes that the reading has come to the tail, which is new text from `tail`'s start on.
    pub fn reach(&self, tail: &Block) {
        let mut progress = self.follow.text_mut();
        (progress.end, progress.is_in_tail) = (tail.end, true);
        progress.whole = TextPosition {
            offset: tail.start(),
            ..self.start
        };
    }

    /// Whether a tail that cannot be read may yet become right.
    pub fn may_be_half_written(&self, tail: &Block, rows_before: u64) -> bool {
        let text = tail.text.trim_start();
        let is_whole_object =
            text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        match self.follow.patience {
            _ if is_whole_object => false,
            Patience::Never => false,
            Patience::LastLine => rows_before > 0 && !text.contains('\n'),
            Patience::LastRecord => true,
        }
    }
}
