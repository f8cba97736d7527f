//! A hash table of the numbers of values that are kept elsewhere.
//!
//! It is a plain list of slots, mostly empty, so that the slot of a hash can be fetched ahead. A
//! general hash table takes about twice as long for each look-up.

use super::NULL;
use super::bytes::prefetch;

/// So many values are hashed, and their slots fetched, before the first is looked up.
pub const STEP_VALUES: usize = 128;
/// A table of up to so many values fits the cache even when it is mostly empty.
pub const CACHED_VALUES: usize = 28_000;

/// A power of two of slots. A value's hash and number stand in the first free one from its hash on.
#[derive(Default)]
pub struct Slots(Vec<(u32, u32)>);

impl Slots {
    /// Makes room for so many values. Growing moves every one, so the table grows in few steps.
    pub fn reserve(&mut self, values: usize) {
        let spread = if values <= CACHED_VALUES { 4 } else { 2 };
        if values * spread < self.0.len() {
            return;
        }
        let larger = vec![(0, NULL); (4 * values + 1).next_power_of_two()];
        let (mut old, mut count) = (std::mem::replace(&mut self.0, larger), 0);
        // Whether a slot is taken cannot be predicted, so this does not branch on it.
        for at in 0..old.len() {
            old[count] = old[at];
            count += usize::from(old[at].1 != NULL);
        }
        for &(hash, number) in &old[..count] {
            self.find_or_add(hash, number, |_| false);
        }
    }

    /// Forgets the values, and keeps the room.
    pub fn clear(&mut self) {
        self.0.fill((0, NULL));
    }

    /// Starts loading the slot of `hash`.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.0.get(hash as usize & self.0.len().wrapping_sub(1)));
    }

    /// The number that has `hash` and passes `is_it`, or else `next`, for which there must be room.
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u32, next: u32, is_it: impl Fn(u32) -> bool) -> u32 {
        let (mut at, mask) = (hash as usize, self.0.len() - 1);
        loop {
            let slot = &mut self.0[at & mask];
            if slot.1 == NULL {
                *slot = (hash, next);
                return next;
            } else if slot.0 == hash && is_it(slot.1) {
                return slot.1;
            }
            at += 1;
        }
    }
}
