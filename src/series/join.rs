//! Joins the series that several threads have found, each in its own part of the rows.

use hashbrown::HashTable;
use rayon::prelude::*;

use super::bytes::spread;
use super::coded::{Coded, NULL};
use super::keys::{Packing, same_keys, short_hash};
use super::known::Known;

/// A share of the keys is worth a thread from this size on.
const MIN_SHARE_KEYS: usize = 16_384;
/// The table of a share of this size fits the cache.
const SHARE_KEYS: usize = 1 << 16;

/// All series, numbered in the order of their first rows.
pub struct Joined {
    pub first_rows: Vec<u32>,
    /// By column.
    pub coded: Vec<Coded>,
    /// For each part but the first, the number that each of its own has here.
    pub renumbered: Vec<Vec<u32>>,
}

/// `parts` are in the order of their rows, and there is at least one.
pub fn join(mut parts: Vec<Known<'_>>) -> Joined {
    let mut coders = std::mem::take(&mut parts[0].coders);
    let columns = coders.par_iter_mut().with_max_len(1);
    let recoded = columns.enumerate().map(|(column, ours)| {
        let later = parts[1..].iter().map(|part| &part.coders[column]);
        later.map(|theirs| ours.absorb(theirs)).collect()
    });
    let recoded: Vec<Vec<Vec<u32>>> = recoded.collect();
    let (codes, first_rows, renumbered) = match &mut parts[..] {
        [only] => {
            let first_rows = std::mem::take(&mut only.first_rows);
            (only.packing.unpack(&only.keys), first_rows, Vec::new())
        }
        _ => {
            let counts: Vec<usize> = coders.iter().map(|coder| coder.rows.len()).collect();
            let (first, least) = (&parts[0].packing, Packing::new(&counts, 0));
            let mut fields = first.fields.iter().zip(&counts);
            let packing = match fields.all(|(field, count)| field.holds(*count)) {
                true if first.words == least.words => first.clone(),
                _ => least,
            };
            let repacked = parts.into_par_iter().enumerate().map(|(number, part)| {
                let keys = match number.checked_sub(1) {
                    None if part.packing == packing => part.keys,
                    None => part.packing.repack(&part.keys, &packing, &[]),
                    Some(later) => {
                        let own = Vec::from_iter(recoded.iter().map(|parts| &parts[later][..]));
                        part.packing.repack(&part.keys, &packing, &own)
                    }
                };
                (keys, part.first_rows)
            });
            let (keys, first_rows): (Vec<_>, Vec<_>) = repacked.collect();
            let numbers = earlier_equals(&keys, packing.words);
            let (keys, first_rows, numbers) = keep_new(keys, first_rows, numbers, packing.words);
            (packing.unpack(&keys), first_rows, numbers)
        }
    };
    let coded = codes.into_iter().zip(coders).map(|(codes, coder)| Coded {
        codes,
        rows: coder.rows,
    });
    Joined {
        first_rows,
        coded: coded.collect(),
        renumbered,
    }
}

/// A key's part, and its position there.
type KeyPlace = (u32, u32);

/// Each key that an earlier part has too, with the first such. Threads share the keys by hash.
fn earlier_equals(parts: &[Vec<u64>], words: usize) -> Vec<Vec<(KeyPlace, KeyPlace)>> {
    let total = parts.iter().map(|keys| keys.len() / words).sum::<usize>();
    let shares = (total / MIN_SHARE_KEYS).clamp(1, rayon::current_num_threads());
    let shares = shares.max(total / SHARE_KEYS);
    let dealt = parts.par_iter().map(|keys| {
        let room = keys.len() / words / shares * 9 / 8;
        let mut dealt: Vec<_> = (0..shares).map(|_| Vec::with_capacity(room)).collect();
        for (hash, at) in keys.chunks_exact(words).map(short_hash).zip(0_u32..) {
            // A table goes by the highest and the lowest bits, so shares go by those between.
            dealt[((hash >> 12 & 0x1fff) as usize * shares) >> 13].push((hash, at));
        }
        dealt
    });
    let dealt: Vec<Vec<Vec<(u32, u32)>>> = dealt.collect();
    let key = |(part, at): KeyPlace| &parts[part as usize][at as usize * words..][..words];
    let of_share = |share: usize| {
        let mut table = HashTable::<(u32, KeyPlace)>::with_capacity(dealt[0][share].len());
        let mut equals = Vec::new();
        for (shares, part) in dealt.iter().zip(0..) {
            for &(hash, at) in &shares[share] {
                let is_same = |entry: &(u32, KeyPlace)| {
                    entry.0 == hash && same_keys(key(entry.1), key((part, at)))
                };
                match table.find(spread(hash), is_same) {
                    Some(first) => equals.push(((part, at), first.1)),
                    None if part as usize + 1 == parts.len() => {}
                    None => {
                        table.insert_unique(spread(hash), (hash, (part, at)), |it| spread(it.0));
                    }
                }
            }
        }
        equals
    };
    (0..shares).into_par_iter().map(of_share).collect()
}

/// The keys and first rows without those that have `equals`, and the later parts' new numbers.
fn keep_new(
    mut keys: Vec<Vec<u64>>,
    mut first_rows: Vec<Vec<u32>>,
    equals: Vec<Vec<(KeyPlace, KeyPlace)>>,
    words: usize,
) -> (Vec<u64>, Vec<u32>, Vec<Vec<u32>>) {
    let mut numbers: Vec<Vec<u32>> = first_rows.iter().map(|rows| vec![0; rows.len()]).collect();
    for ((part, at), _) in equals.iter().flatten() {
        numbers[*part as usize][*at as usize] = NULL;
    }
    let (mut all_keys, mut all_rows) = (keys.remove(0), first_rows.remove(0));
    numbers[0] = (0..all_rows.len() as u32).collect();
    for ((keys, rows), numbers) in keys.iter().zip(&first_rows).zip(&mut numbers[1..]) {
        let mut start = 0;
        for alike in numbers.chunk_by_mut(|a, b| a == b) {
            let end = start + alike.len();
            if alike[0] != NULL {
                (alike.iter_mut().zip(all_rows.len() as u32..)).for_each(|(own, new)| *own = new);
                all_keys.extend_from_slice(&keys[start * words..end * words]);
                all_rows.extend_from_slice(&rows[start..end]);
            }
            start = end;
        }
    }
    for &((part, at), first) in equals.iter().flatten() {
        numbers[part as usize][at as usize] = numbers[first.0 as usize][first.1 as usize];
    }
    (all_keys, all_rows, numbers.split_off(1))
}
