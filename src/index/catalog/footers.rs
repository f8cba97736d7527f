//! The footers of the splits that queries have read. A split never changes, so they stay true.

use hashbrown::HashMap;

use crate::split::read::Footer;

const MAX_BYTES: usize = 64 << 20;

/// By split id.
#[derive(Default)]
pub(in crate::index) struct Footers {
    held: HashMap<String, Footer>,
    bytes: usize,
}

impl Footers {
    pub fn get(&self, split_id: &str) -> Option<Footer> {
        self.held.get(split_id).cloned()
    }

    pub fn keep(&mut self, split_id: &str, footer: &Footer) {
        self.bytes += footer.memory_bytes();
        let replaced = self.held.insert(split_id.to_owned(), footer.clone());
        self.bytes -= replaced.map_or(0, |footer| footer.memory_bytes());
        // By chance, not by age: a query of more splits than fit would push out each just before
        // its next use.
        while self.bytes > MAX_BYTES {
            self.held.retain(|_, _| fastrand::u8(..4) > 0);
            self.bytes = self.held.values().map(Footer::memory_bytes).sum();
        }
    }
}
