//! The footers of the splits that queries have read. A split never changes, so they stay true.

use hashbrown::HashMap;

use crate::split::read::{Footer, ParquetFile};

const MAX_BYTES: usize = 64 << 20;
/// About what an id and its place in the table take.
const ID_BYTES: usize = 128;

/// By split id.
#[derive(Default)]
pub(in crate::index) struct Footers {
    /// A split that has been read only once may have none.
    held: HashMap<String, Option<Footer>>,
    bytes: usize,
}

impl Footers {
    pub fn get(&self, split_id: &str) -> Option<Footer> {
        self.held.get(split_id).cloned().flatten()
    }

    /// Keeps the footer of `file`. A local one is kept only when it is read a second time, since
    /// keeping costs about as much as reading it again, and many handles serve a single query.
    pub fn keep(&mut self, split_id: &str, file: &ParquetFile) {
        let is_kept = file.is_remote() || self.held.contains_key(split_id);
        let footer = is_kept.then(|| file.footer().clone());
        self.bytes += memory_bytes(&footer);
        let replaced = self.held.insert(split_id.to_owned(), footer);
        self.bytes -= replaced.as_ref().map_or(0, memory_bytes);
        // By chance, not by age: a query of more splits than fit would push out each just before
        // its next use.
        while self.bytes > MAX_BYTES {
            self.held.retain(|_, _| fastrand::u8(..4) > 0);
            self.bytes = self.held.values().map(memory_bytes).sum();
        }
    }
}

fn memory_bytes(footer: &Option<Footer>) -> usize {
    ID_BYTES + footer.as_ref().map_or(0, Footer::memory_bytes)
}
