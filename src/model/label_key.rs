//! A series' labels as bytes that compare as the labels do.
//!
//! Every name and value is followed by `FF`, which UTF-8 never holds. Then 1 is added to each byte,
//! so that an end is 0 and comes before all text.

use std::sync::Arc;

/// Names and values, sorted by name. The metric's name is `__name__`, and no value is empty.
pub type Labels = Vec<(Arc<str>, Arc<str>)>;

pub(super) const END: u8 = 0xff;

/// Turns names and values, each followed by [`END`], into a key.
pub(super) fn seal(texts: &mut [u8]) {
    for byte in texts {
        *byte = byte.wrapping_add(1);
    }
}

/// Appends the key of `labels`.
pub fn write_label_key(labels: &Labels, out: &mut Vec<u8>) {
    let start = out.len();
    for text in labels.iter().flat_map(|(name, value)| [name, value]) {
        out.extend_from_slice(text.as_bytes());
        out.push(END);
    }
    seal(&mut out[start..]);
}

/// Turns keys back into labels. Neighbours share the memory of the texts that they have in common.
#[derive(Default)]
pub struct LabelKeyReader {
    last: Vec<Arc<str>>,
    texts: Vec<u8>,
}

impl LabelKeyReader {
    /// The labels of a key.
    pub fn read(&mut self, key: &[u8]) -> Labels {
        self.texts.clear();
        (self.texts).extend(key.iter().map(|byte| byte.wrapping_sub(1)));
        let mut count = 0;
        for ended in self.texts.split_inclusive(|byte| *byte == END) {
            let text = &ended[..ended.len() - 1];
            match self.last.get_mut(count) {
                Some(last) if last.as_bytes() == text => {}
                Some(last) => *last = String::from_utf8_lossy(text).into(),
                None => self.last.push(String::from_utf8_lossy(text).into()),
            }
            count += 1;
        }
        let pairs = self.last[..count].as_chunks().0.iter().cloned();
        pairs.map(|[name, value]| (name, value)).collect()
    }
}
