//! Comparing, hashing and fetching short pieces of memory.

use std::hash::{BuildHasher, Hasher};

const NULL_HASH: u64 = 0x5851_f42d_4c95_7f2d;
const CACHE_LINE_BYTES: usize = 64;

/// Tags are short, and a call of `memcmp` would cost more than comparing their two ends.
#[inline(always)]
pub fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk())
            & (left.last_chunk::<N>() == right.last_chunk())
    }
    left.len() == right.len()
        && match left.len() {
            0 => true,
            1 => left[0] == right[0],
            2..=3 => ends::<2>(left, right),
            4..=7 => ends::<4>(left, right),
            8..=16 => ends::<8>(left, right),
            17..=32 => ends::<16>(left, right),
            _ => left == right,
        }
}

/// Makes what stands in `bytes` from `start` on stand there `times` times, in ever longer copies.
#[inline(always)]
pub fn repeat_tail(bytes: &mut Vec<u8>, start: usize, times: usize) {
    let end = start + (bytes.len() - start) * times;
    while bytes.len() < end {
        let copied = (bytes.len() - start).min(end - bytes.len());
        bytes.extend_from_within(start..start + copied);
    }
}

/// The little-endian number at `index` among numbers of `width` bytes, with zeros above it.
#[inline(always)]
pub fn word(bytes: &[u8], width: usize, index: usize) -> u64 {
    #[inline(always)]
    fn read<const N: usize>(bytes: &[u8], index: usize) -> u64 {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&bytes[index * N..][..N]);
        u64::from_le_bytes(word)
    }
    match width {
        8 => read::<8>(bytes, index),
        4 => read::<4>(bytes, index),
        2 => read::<2>(bytes, index),
        _ => read::<1>(bytes, index),
    }
}

/// A fast hash with a fixed seed. Equality is always checked as well.
#[inline(always)]
pub fn hash(value: Option<&[u8]>) -> u64 {
    let Some(bytes) = value else { return NULL_HASH };
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// Folds one more value's hash into a row's.
#[inline(always)]
pub fn mix(mixed: &mut u64, hash: u64) {
    *mixed = (mixed.rotate_left(26) ^ hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
}

/// How many bytes two values share at their start.
#[inline(always)]
pub fn shared_prefix(left: &[u8], right: &[u8]) -> usize {
    let mut shared = 0;
    for (a, b) in left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0) {
        let differing = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if differing != 0 {
            return shared + differing.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    let rests = left[shared..].iter().zip(&right[shared..]);
    shared + rests.take_while(|(a, b)| a == b).count()
}

/// Starts loading the cache line of `value`, and does not wait for it as a plain read would.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T: Copy>(value: Option<&T>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(value) = value {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: The instruction is a hint that changes no memory, the address comes from a
        // reference, and every x86-64 CPU has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(value.copied());
}

/// The same for every line of `bytes`.
#[inline(always)]
pub fn prefetch_all(bytes: &[u8]) {
    (bytes.chunks(CACHE_LINE_BYTES)).for_each(|line| prefetch(line.first()));
    prefetch(bytes.last());
}

/// The 64 bits that a hash table wants, from the 32 that it keeps beside an entry.
#[inline(always)]
pub fn spread(short_hash: u32) -> u64 {
    u64::from(short_hash) * 0x1_0000_0001
}
