//! A column's distinct values.

use hashbrown::HashTable;

use super::refine::{self, Key};
use crate::series::cells::{hash, same_bytes};
use crate::series::column::Column;
use crate::{Job, Result};

/// The code of a null.
pub const NULL: u32 = u32::MAX;

/// A code for the value of each of some rows, such as the first rows of all series.
#[derive(Default)]
pub struct Coded {
    /// One for each of those rows.
    pub codes: Vec<u32>,
    /// For each code, a row that has its value.
    pub rows: Vec<u32>,
}

impl Coded {
    /// Gives equal values equal codes.
    pub fn new(column: &Column, rows: &[u32], job: &Job) -> Result<Self> {
        let mut coded = Self {
            codes: Vec::with_capacity(rows.len()),
            rows: Vec::new(),
        };
        let mut known: HashTable<(&[u8], u32)> = HashTable::new();
        let mut last = None;
        for rows in rows.chunks(1 << 16) {
            job.check()?;
            coded.codes.extend(rows.iter().map(|&row| {
                let Some(value) = column.get(row) else {
                    return NULL;
                };
                let found = match last {
                    Some((before, code)) if same_bytes(before, value) => return code,
                    _ => known.entry(
                        hash(Some(value)),
                        |entry| same_bytes(entry.0, value),
                        |entry| hash(Some(entry.0)),
                    ),
                };
                let entry = *found
                    .or_insert_with(|| {
                        coded.rows.push(row);
                        (value, coded.rows.len() as u32 - 1)
                    })
                    .get();
                last = Some(entry);
                entry.1
            }));
        }
        Ok(coded)
    }

    /// Each code's place in the order of the values.
    pub fn ranks(&self, column: &Column, descending: bool, job: &Job) -> Result<Vec<u32>> {
        let mut by_row: Vec<(u32, u32)> = self.rows.iter().copied().zip(0..).collect();
        by_row.sort_unstable();
        let mut sorted: Vec<u32> = by_row.iter().map(|pair| pair.0).collect();
        refine::sort(&mut sorted, &[Key::column(column, descending)], job)?;
        let mut ranked: Vec<(u32, u32)> = sorted.into_iter().zip(0..).collect();
        ranked.sort_unstable();
        let mut ranks = vec![0; self.rows.len()];
        by_row
            .iter()
            .zip(ranked)
            .for_each(|(&(_, code), (_, rank))| ranks[code as usize] = rank);
        Ok(ranks)
    }
}
