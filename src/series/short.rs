//! The codes of a column's short values.
//!
//! A value is read as a fixed number of words, and what is not its own is masked out. So a look-up
//! takes no branch on the length, which in a column of tags cannot be predicted. The table is a
//! plain list of slots, mostly empty, whose first probe nearly always hits. In a general hash table each
//! look-up waits for more loads, one after the other, and takes about half as long again.

/// The longest value that is short.
pub const SHORT_BYTES: usize = 64;
/// From `SHORT_BYTES - n` on, a mask for `n` bytes.
static MASKS: [[u8; SHORT_BYTES]; 2] = [[0xff; SHORT_BYTES], [0; SHORT_BYTES]];
const EMPTY: Slot = Slot {
    code: u32::MAX,
    length: u32::MAX,
};
const FIRST_SLOTS: usize = 64;
/// Up to this size a table has 8 slots or more for each value, and beyond it 2.
const SPARSE_SLOTS: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    code: u32,
    length: u32,
}

/// Values, each padded with zeros to as many words as the longest needs.
pub struct ShortValues {
    /// Words per value: 2, 4 or 8.
    words: usize,
    /// By code.
    padded: Vec<u64>,
    /// A power of two of them. A value is in the first free one from its hash on.
    slots: Vec<Slot>,
    count: usize,
    seed: Seed,
}

/// Random, so that no input can be made to collide.
type Seed = [u64; SHORT_BYTES / 8];

/// The position of the slot that has a value, or else of the empty one that would.
#[inline(always)]
fn search(slots: &[Slot], seed: &Seed, value: &[u64], is_it: impl Fn(Slot) -> bool) -> usize {
    // A sum of the products of each word's halves, which one instruction makes for four words.
    let mut sum = 0_u64;
    for (word, seed) in value.iter().zip(seed) {
        let word = word ^ seed;
        sum = sum.wrapping_add((word & u64::from(u32::MAX)) * (word >> 32));
    }
    let mut at = ((sum ^ sum >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
    loop {
        at &= slots.len() - 1;
        if is_it(slots[at]) || slots[at] == EMPTY {
            return at;
        }
        at += 1;
    }
}

impl ShortValues {
    pub fn new() -> Self {
        Self {
            words: 2,
            padded: Vec::new(),
            slots: vec![EMPTY; FIRST_SLOTS],
            count: 0,
            seed: std::array::from_fn(|_| fastrand::u64(..)),
        }
    }

    pub fn words(&self) -> usize {
        self.words
    }

    /// A function from a buffer, and the length of the value at its start, to the value's code. It
    /// gives `None` for a value that is new or too long, and for a buffer of under `N` words. `N` must
    /// be [`Self::words`].
    #[inline(always)]
    pub fn finder<const N: usize>(&self) -> impl Fn(&[u8], usize) -> Option<u32> {
        let (known, slots) = (self.padded.as_chunks::<N>().0, &self.slots[..]);
        let seed = self.seed;
        #[inline(always)]
        move |buffer, length| {
            if length > 8 * N {
                return None;
            }
            let bytes: &[_; N] = buffer.as_chunks().0.first_chunk()?;
            let masks = &MASKS.as_flattened()[SHORT_BYTES - length..];
            let masks: &[_; N] = masks.as_chunks().0.first_chunk()?;
            let mut value = [0; N];
            for at in 0..N {
                value[at] = u64::from_ne_bytes(bytes[at]) & u64::from_ne_bytes(masks[at]);
            }
            let at = search(
                slots,
                &seed,
                &value,
                #[inline(always)]
                |slot| {
                    slot.length as usize == length
                        && (known.get(slot.code as usize)).is_some_and(|known| {
                            (0..N).fold(0, |all, at| all | (known[at] ^ value[at])) == 0
                        })
                },
            );
            (slots[at] != EMPTY).then_some(slots[at].code)
        }
    }

    /// The code of a short value. If that is new it gets `next`, which is above all codes so far.
    pub fn find_or_add(&mut self, bytes: &[u8], next: u32) -> u32 {
        let spread = if self.slots.len() < SPARSE_SLOTS {
            8
        } else {
            2
        };
        if bytes.len() > 8 * self.words {
            self.rebuild(bytes.len().next_power_of_two() / 8, self.slots.len());
        }
        if self.count * spread >= self.slots.len() {
            self.rebuild(self.words, 4 * self.slots.len());
        }
        let mut value = [0_u64; SHORT_BYTES / 8];
        bytemuck::cast_slice_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
        let (value, length) = (&value[..self.words], bytes.len() as u32);
        let at = search(&self.slots, &self.seed, value, |slot| {
            slot.length == length
                && self.padded[slot.code as usize * self.words..].starts_with(value)
        });
        if self.slots[at] == EMPTY {
            self.padded.resize(next as usize * self.words, 0);
            self.padded.extend_from_slice(value);
            (self.slots[at], self.count) = (Slot { code: next, length }, self.count + 1);
        }
        self.slots[at].code
    }

    fn rebuild(&mut self, words: usize, slots: usize) {
        if words > self.words {
            let mut wider = vec![0; self.padded.len() / self.words * words];
            for (wide, narrow) in wider.chunks_mut(words).zip(self.padded.chunks(self.words)) {
                wide[..narrow.len()].copy_from_slice(narrow);
            }
            (self.padded, self.words) = (wider, words);
        }
        let old = std::mem::replace(&mut self.slots, vec![EMPTY; slots]);
        for slot in old.into_iter().filter(|slot| *slot != EMPTY) {
            let value = &self.padded[slot.code as usize * words..][..words];
            let at = search(&self.slots, &self.seed, value, |_| false);
            self.slots[at] = slot;
        }
    }
}
