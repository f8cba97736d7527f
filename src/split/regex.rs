//! An anchored regex that matches every value of a column, in Rust's `regex` and Python's `re`.

use std::collections::BTreeSet;
use std::fmt::Write;

use foldhash::HashSet;

use crate::series::bytes::same_bytes;

/// With these two, a regex is at most 6,000 bytes long, and mostly a few hundred.
const MAX_PREFIXES: usize = 64;
const MAX_PREFIX_BYTES: usize = 1024;
const ANYTHING: &str = r"[\s\S]*";

/// Collects values: whole while they are few, then by ever shorter prefixes.
#[derive(Clone)]
pub struct PrefixTrie {
    /// Values of at least this many bytes are kept as a prefix of that length.
    length: usize,
    kept: HashSet<Vec<u8>>,
    last: Option<Vec<u8>>,
    bytes: usize,
}

impl Default for PrefixTrie {
    fn default() -> Self {
        Self {
            length: MAX_PREFIX_BYTES,
            kept: HashSet::default(),
            last: None,
            bytes: 0,
        }
    }
}

impl PrefixTrie {
    #[inline]
    pub fn add(&mut self, value: &[u8]) {
        let prefix = &value[..value.len().min(self.length)];
        if !self
            .last
            .as_ref()
            .is_some_and(|last| same_bytes(last, prefix))
            && !self.kept.contains(prefix)
        {
            self.insert(prefix);
        }
    }

    #[cold]
    fn insert(&mut self, prefix: &[u8]) {
        self.last = Some(prefix.to_vec());
        self.kept.insert(prefix.to_vec());
        self.bytes += prefix.len();
        while self.kept.len() > MAX_PREFIXES || self.bytes > MAX_PREFIX_BYTES {
            self.cut(
                self.kept
                    .iter()
                    .map(Vec::len)
                    .max()
                    .unwrap_or(0)
                    .saturating_sub(1),
            );
        }
    }

    fn cut(&mut self, length: usize) {
        self.length = length;
        self.kept = self
            .kept
            .iter()
            .map(|value| value[..value.len().min(length)].to_vec())
            .collect();
        self.bytes = self.kept.iter().map(Vec::len).sum();
    }

    /// Adds what `other` has collected.
    pub fn merge(&mut self, other: &Self) {
        self.cut(self.length.min(other.length));
        other.kept.iter().for_each(|value| self.add(value));
    }

    pub fn regex(&self) -> String {
        // A prefix may end within a character; it then ends before it.
        let texts = self.kept.iter().map(|value| {
            let text = value.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (text, value.len() >= self.length || text.len() < value.len())
        });
        let texts: Vec<_> = texts.collect::<BTreeSet<_>>().into_iter().collect();
        let mut regex = String::from("^");
        if !texts.is_empty() {
            branch(&texts, 0, &mut regex);
        }
        regex + "$"
    }
}

/// Spells the trie of sorted `(text, is a prefix)` pairs that share their first `depth` bytes.
fn branch(texts: &[(&str, bool)], mut depth: usize, regex: &mut String) {
    loop {
        if texts
            .iter()
            .any(|&(text, is_prefix)| is_prefix && text.len() == depth)
        {
            return regex.push_str(ANYTHING);
        }
        let next = |text: &str| text[depth..].chars().next();
        let groups: Vec<_> = texts.chunk_by(|a, b| next(a.0) == next(b.0)).collect();
        match (groups.len(), next(texts[0].0)) {
            (1, None) => return,
            (1, Some(character)) => {
                literal(character, regex);
                depth += character.len_utf8();
            }
            _ => {
                for (number, group) in groups.into_iter().enumerate() {
                    regex.push(if number == 0 { '(' } else { '|' });
                    branch(group, depth, regex);
                }
                return regex.push(')');
            }
        }
    }
}

fn literal(character: char, regex: &mut String) {
    if character.is_ascii_control() {
        let _ = write!(regex, r"\x{:02x}", character as u32);
        return;
    }
    if r"\.+*?()|[]{}^$".contains(character) {
        regex.push('\\');
    }
    regex.push(character);
}
