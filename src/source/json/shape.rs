//! A program writes its records alike. Where the text between the values is that of the record
//! before, the keys need no parsing.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::records::{Member, Members, Text, first};
use crate::source::text::search::{equal, first_marked, under};

/// What a record has apart from its values.
#[derive(Default)]
pub struct Shape {
    /// Each member's key, and the text from the value before it up to its own.
    members: Vec<(String, String)>,
    end: String,
}

impl Shape {
    /// Gives `read` the members of the object that `text` starts with, and returns its length too.
    pub fn read<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&[Member]) -> T,
    ) -> serde_json::Result<(usize, T)> {
        if let Some((members, length)) = self.fit(text) {
            return Ok((length, read(&members)));
        }
        let (Members(members), length) = first(text)?;
        let mut done = 0;
        self.members.resize_with(members.len(), Default::default);
        for ((key, value), (known, before)) in members.iter().zip(&mut self.members) {
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            (*key.0).clone_into(known);
            text[done..start].clone_into(before);
            done = start + value.len();
        }
        text[done..length].clone_into(&mut self.end);
        Ok((length, read(&members)))
    }

    fn fit<'a>(&'a self, text: &'a str) -> Option<(Vec<Member<'a>>, usize)> {
        let (mut members, mut rest) = (Vec::with_capacity(self.members.len()), text);
        for (key, before) in &self.members {
            rest = rest.strip_prefix(before.as_str())?;
            let (value, length) = match plain_string(rest) {
                Some(string) => (string, string.len()),
                None => first::<&RawValue>(rest)
                    .map(|(raw, length)| (raw.get(), length))
                    .ok()?,
            };
            members.push((Text(Cow::Borrowed(key)), value));
            rest = &rest[length..];
        }
        let rest = rest.strip_prefix(self.end.as_str())?;
        (!members.is_empty()).then_some((members, text.len() - rest.len()))
    }
}

/// The string that `text` starts with, and its quotes, if it has no escape.
#[inline]
fn plain_string(text: &str) -> Option<&str> {
    let inner = text.as_bytes().strip_prefix(b"\"")?;
    let end = first_special(inner)?;
    (inner[end] == b'"').then(|| &text[..end + 2])
}

/// Where the first quote, backslash or control character is.
#[inline]
pub fn first_special(bytes: &[u8]) -> Option<usize> {
    let marks = |word| equal(word, b'"') | equal(word, b'\\') | under(word, b' ');
    Some(first_marked(bytes, marks)).filter(|&at| at < bytes.len())
}
