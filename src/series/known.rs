//! The series that one thread has met.

use super::coded::{Coder, CodingRoom};
use super::column::Column;
use super::keys::{Packing, same_keys, short_hash};
use super::slots::{STEP_VALUES, Slots};

/// Repacking this many keys costs too little to count.
const FREE_REPACKS: usize = 4096;

/// Numbers rows by looking them up: each value gets a code, and each key of codes a number.
pub struct Known<'a> {
    pub coders: Vec<Coder<'a>>,
    pub packing: Packing,
    /// By number.
    pub keys: Vec<u64>,
    pub first_rows: Vec<u32>,
    /// By a key's [`short_hash`].
    table: Slots,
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
            table: Slots::default(),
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
        // Each arm is compiled with its own width known.
        match self.packing.words {
            1 => self.number(1, start as u32, offsets, numbers),
            2 => self.number(2, start as u32, offsets, numbers),
            words => self.number(words, start as u32, offsets, numbers),
        }
    }

    /// Makes the rows' keys. False if a column has outgrown its field.
    fn pack(&mut self, chunk: usize, offsets: &[u32]) -> bool {
        let (words, mut fits) = (self.packing.words, true);
        self.sought.clear();
        self.sought.resize(offsets.len() * words, 0);
        for (coder, &field) in self.coders.iter_mut().zip(&self.packing.fields) {
            let (codes, positions) = coder.code_rows(chunk, offsets, &mut self.room);
            field.put_all(&mut self.sought, words, codes, positions);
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
        self.keys = self.packing.repack(&self.keys, &packing, &[]);
        self.packing = packing;
        self.table.clear();
        for (key, number) in self.keys.chunks_exact(self.packing.words).zip(0..) {
            self.table.find_or_add(short_hash(key), number, |_| false);
        }
    }

    #[inline(always)]
    fn number(&mut self, words: usize, start: u32, offsets: &[u32], numbers: &mut [u32]) {
        let (table, keys, first_rows) = (&mut self.table, &mut self.keys, &mut self.first_rows);
        let mut hashes = [0; STEP_VALUES];
        let steps = (numbers.chunks_mut(STEP_VALUES)).zip(offsets.chunks(STEP_VALUES));
        for ((numbers, offsets), sought) in steps.zip(self.sought.chunks(STEP_VALUES * words)) {
            table.reserve(first_rows.len() + offsets.len());
            for (hash, key) in hashes.iter_mut().zip(sought.chunks_exact(words)) {
                *hash = short_hash(key);
                table.prefetch(*hash);
            }
            let rows = sought.chunks_exact(words).zip(&hashes).zip(offsets);
            for (number, ((key, hash), offset)) in numbers.iter_mut().zip(rows) {
                let next = first_rows.len() as u32;
                let has_key = |it: u32| same_keys(&keys[it as usize * words..][..words], key);
                *number = table.find_or_add(*hash, next, has_key);
                if *number == next {
                    keys.extend_from_slice(key);
                    first_rows.push(start + offset);
                }
            }
        }
    }
}
