//! The series that one thread has met.

use hashbrown::HashTable;

use super::bytes::spread;
use super::coded::{Coder, CodingRoom};
use super::column::Column;
use super::keys::{Packing, same_keys, short_hash};

/// Repacking this many keys costs too little to count.
const FREE_REPACKS: usize = 4096;

/// Numbers rows by looking them up: each value gets a code, and each key of codes a number.
pub struct Known<'a> {
    pub coders: Vec<Coder<'a>>,
    pub packing: Packing,
    /// By number.
    pub keys: Vec<u64>,
    pub first_rows: Vec<u32>,
    /// A key's [`short_hash`] and number.
    table: HashTable<(u32, u32)>,
    /// Bits by which a new packing's fields exceed their codes.
    spare_bits: u32,
    /// Pays for repacking. Each row that is looked up adds one, and `spare_bits` rises when it runs out.
    credit: usize,
    /// Room to work in.
    sought: Vec<u64>,
    room: CodingRoom,
}

impl<'a> Known<'a> {
    pub fn new(columns: &[&'a Column]) -> Self {
        Self {
            coders: columns.iter().map(|column| Coder::new(column)).collect(),
            packing: Packing::new(&vec![0; columns.len()], 2),
            keys: Vec::new(),
            first_rows: Vec::new(),
            table: HashTable::new(),
            spare_bits: 1,
            credit: FREE_REPACKS,
            sought: Vec::new(),
            room: CodingRoom::default(),
        }
    }

    /// Numbers the rows at the ascending `offsets` of `chunk`, whose own first row is `start`.
    pub fn look_up(&mut self, chunk: usize, start: usize, offsets: &[u32], numbers: &mut [u32]) {
        self.credit += offsets.len();
        while !self.pack(chunk, offsets) {
            self.make_room();
        }
        let rows = offsets.iter().map(|offset| start as u32 + offset);
        // Each arm is compiled with its own width known.
        match self.packing.words {
            1 => self.number(1, rows, numbers),
            2 => self.number(2, rows, numbers),
            words => self.number(words, rows, numbers),
        }
    }

    /// Makes the rows' keys. False if a column has outgrown its field.
    fn pack(&mut self, chunk: usize, offsets: &[u32]) -> bool {
        let (words, mut fits) = (self.packing.words, true);
        self.sought.clear();
        self.sought.resize(offsets.len() * words, 0);
        for (coder, &field) in self.coders.iter_mut().zip(&self.packing.fields) {
            let keys = &mut self.sought[..];
            match words {
                1 => coder.code_rows(chunk, offsets, &mut self.room, |at, code| {
                    field.put(keys, at, code);
                }),
                _ => coder.code_rows(chunk, offsets, &mut self.room, |at, code| {
                    field.put(keys, at * words, code);
                }),
            }
            fits &= field.holds(coder.rows.len());
        }
        fits
    }

    /// Moves to a packing that holds every code. If that happens too often, fields get more room,
    /// so all repacking together costs no more than the rows do.
    fn make_room(&mut self) {
        if self.credit < self.first_rows.len() {
            self.spare_bits = (2 * self.spare_bits).min(u32::BITS);
        }
        self.credit = self.credit.saturating_sub(4 * self.first_rows.len());
        let counts: Vec<usize> = self.coders.iter().map(|coder| coder.rows.len()).collect();
        let packing = Packing::new(&counts, self.spare_bits);
        self.keys = self.packing.repack(&self.keys, &packing, |_, code| code);
        self.packing = packing;
        self.table.clear();
        for (key, number) in self.keys.chunks_exact(self.packing.words).zip(0..) {
            let hash = short_hash(key);
            (self.table).insert_unique(spread(hash), (hash, number), |entry| spread(entry.0));
        }
    }

    #[inline(always)]
    fn number(&mut self, words: usize, rows: impl Iterator<Item = u32>, numbers: &mut [u32]) {
        let sought = self.sought.chunks_exact(words);
        for ((number, key), row) in numbers.iter_mut().zip(sought).zip(rows) {
            let hash = short_hash(key);
            let has_key =
                |number: u32| same_keys(&self.keys[number as usize * words..][..words], key);
            // The table's search is compiled in line only with a small test, so that comes first.
            let found = match self.table.find(spread(hash), |entry| entry.0 == hash) {
                Some(entry) if !has_key(entry.1) => {
                    (self.table.iter_hash(spread(hash))).find(|entry| has_key(entry.1))
                }
                found => found,
            };
            if let Some(entry) = found {
                *number = entry.1;
                continue;
            }
            *number = self.first_rows.len() as u32;
            (self.table).insert_unique(spread(hash), (hash, *number), |entry| spread(entry.0));
            self.keys.extend_from_slice(key);
            self.first_rows.push(row);
        }
    }
}
