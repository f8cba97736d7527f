//! Numbers each row by its series, exactly.
//!
//! Scrapes repeat their order, so a row that repeats an earlier one is usually followed by what
//! followed then. Such stretches are confirmed by comparing whole buffers, as LZ77 does with bytes.
//! Only the rows between them are hashed, and each hit is compared with its series' first row.

use std::ops::Range;

use hashbrown::HashTable;
use rayon::prelude::*;

use super::column::{Chunking, Column};
use crate::{Job, Result, Table};

/// Rows per step: large enough to pay for a pass over the columns, small enough for the cache.
const MAX_STEP: usize = 4096;
/// Confirming fewer rows than this in bulk costs more than hashing them.
const MIN_STRETCH: usize = 16;
/// Each thread finds the series again, which pays only over enough rows.
const MIN_PART_ROWS: usize = 16_384;

/// A number for each row. Rows have the same number exactly if they are equal in the chosen
/// columns; maps must also list their entries in the same order.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Each row's number.
    pub of_row: Vec<u32>,
    /// Each number's first row.
    pub first_rows: Vec<u32>,
}

impl Series {
    /// Numbers the rows of `table` by the columns at these positions.
    pub fn of(table: &Table, columns: &[usize], job: &Job) -> Result<Self> {
        job.parallel(|| {
            let chunking = Chunking::of(table)?;
            let columns = columns
                .par_iter()
                .map(|&index| Column::of(table, index, &chunking))
                .collect::<Result<Vec<_>>>()?;
            Self::of_columns(&columns.iter().collect::<Vec<_>>(), &chunking, job)
        })
    }

    /// As [`Series::of`]. Call it inside [`Job::parallel`].
    pub fn of_columns(columns: &[&Column], chunking: &Chunking, job: &Job) -> Result<Self> {
        let rows = chunking.rows();
        let mut of_row = vec![0; rows];
        if columns.is_empty() || rows == 0 {
            return Ok(Self {
                of_row,
                first_rows: vec![0; rows.min(1)],
            });
        }
        let part_rows = rows
            .div_ceil(rayon::current_num_threads())
            .max(MIN_PART_ROWS);
        let mut parts = (of_row.par_chunks_mut(part_rows).enumerate())
            .map(|(part, numbers)| {
                let mut known = Known::new(columns, chunking);
                known.scan(part * part_rows, numbers, job).map(|()| known)
            })
            .collect::<Result<Vec<_>>>()?;
        let mut all = parts.remove(0);
        let renumbering = parts
            .into_iter()
            .map(|part| all.absorb(&part, job))
            .collect::<Result<Vec<_>>>()?;
        (of_row.par_chunks_mut(part_rows).skip(1).zip(renumbering)).for_each(
            |(numbers, renumbered)| {
                numbers.par_chunks_mut(MIN_PART_ROWS).for_each(|numbers| {
                    numbers
                        .iter_mut()
                        .for_each(|number| *number = renumbered[*number as usize]);
                });
            },
        );
        Ok(Self {
            of_row,
            first_rows: all.first_rows,
        })
    }
}

/// A row's chunk and its position there.
type Place = (usize, usize);

/// A row whose hash is known, and the first row with that hash.
struct Hit {
    index: usize,
    row: Place,
    first: Place,
}

/// The series that one thread has met.
struct Known<'a> {
    columns: &'a [&'a Column],
    chunking: &'a Chunking,
    /// The upper half of a series' hash, and its number.
    table: HashTable<(u32, u32)>,
    hashes: Vec<u64>,
    first_rows: Vec<u32>,
}

fn spread(short_hash: u32) -> u64 {
    u64::from(short_hash) * 0x1_0000_0001
}

impl<'a> Known<'a> {
    fn new(columns: &'a [&'a Column], chunking: &'a Chunking) -> Self {
        Self {
            columns,
            chunking,
            table: HashTable::new(),
            hashes: Vec::new(),
            first_rows: Vec::new(),
        }
    }

    /// Numbers the rows from `start` on.
    fn scan(&mut self, start: usize, numbers: &mut [u32], job: &Job) -> Result<()> {
        let mut last_seen: Vec<u32> = Vec::new();
        let (mut rows, mut hashes) = (Vec::new(), Vec::new());
        let (mut done, mut step) = (0, 1);
        while done < numbers.len() {
            job.check()?;
            let (chunk, offset) = self.chunking.locate((start + done) as u32);
            let count = step
                .min(numbers.len() - done)
                .min(self.chunking.range(chunk).len() - offset);
            hashes.clear();
            hashes.resize(count, 0);
            for column in self.columns {
                column.chunks[chunk].mix_hashes(offset, &mut hashes);
            }
            rows.clear();
            rows.extend((start + done..start + done + count).map(|row| row as u32));
            self.look_up(&rows, &hashes, &mut numbers[done..done + count]);

            last_seen.resize(self.first_rows.len(), u32::MAX);
            let mut before = u32::MAX;
            for (&number, position) in numbers[done..done + count].iter().zip(done as u32..) {
                before = std::mem::replace(&mut last_seen[number as usize], position);
            }
            done += count;
            step = (step * 2).min(MAX_STEP);
            if before == u32::MAX {
                continue;
            }
            let distance = done - 1 - before as usize;
            let repeated = self.repeated(start + done..start + numbers.len(), distance, job)?;
            for position in done..done + repeated {
                numbers[position] = numbers[position - distance];
            }
            for position in (done + repeated).saturating_sub(distance).max(done)..done + repeated {
                last_seen[numbers[position] as usize] = position as u32;
            }
            done += repeated;
            if repeated >= MIN_STRETCH {
                step = 2;
            }
        }
        Ok(())
    }

    /// How many of `rows`, from the first on, equal the row `distance` before them.
    fn repeated(&self, rows: Range<usize>, distance: usize, job: &Job) -> Result<usize> {
        let (mut row, mut step) = (rows.start, 2 * MIN_STRETCH);
        while row < rows.end {
            job.check()?;
            let (chunk, offset) = self.chunking.locate(row as u32);
            let (earlier, earlier_offset) = self.chunking.locate((row - distance) as u32);
            let tried = (step.min(rows.end - row))
                .min(self.chunking.range(chunk).len() - offset)
                .min(self.chunking.range(earlier).len() - earlier_offset);
            let matched = self
                .columns
                .iter()
                .fold(tried, |count, column| match count {
                    0 => 0,
                    _ => column.chunks[chunk].matching(
                        offset,
                        &column.chunks[earlier],
                        earlier_offset,
                        count,
                    ),
                });
            row += matched;
            if matched < tried {
                break;
            }
            step = (step * 2).min(MAX_STEP);
        }
        Ok(row - rows.start)
    }

    /// Numbers `rows`, adding the series that are new.
    fn look_up(&mut self, rows: &[u32], hashes: &[u64], numbers: &mut [u32]) {
        let mut hits = Vec::with_capacity(rows.len());
        for (index, (&row, &hash)) in rows.iter().zip(hashes).enumerate() {
            let short = (hash >> 32) as u32;
            numbers[index] = match self.table.find(spread(short), |entry| entry.0 == short) {
                Some(&(_, number)) => {
                    let first = self.chunking.locate(self.first_rows[number as usize]);
                    hits.push(Hit {
                        index,
                        row: self.chunking.locate(row),
                        first,
                    });
                    number
                }
                None => self.add(row, hash),
            };
        }
        let mut collided = Vec::new();
        for column in self.columns {
            let differs = |hit: &&Hit| {
                !column.chunks[hit.row.0].same(hit.row.1, &column.chunks[hit.first.0], hit.first.1)
            };
            collided.extend(hits.iter().filter(differs).map(|hit| hit.index));
        }
        collided.sort_unstable();
        collided.dedup();
        for index in collided {
            numbers[index] = self.look_up_slowly(rows[index], hashes[index]);
        }
    }

    /// Compares with every series of this hash, not only the first.
    fn look_up_slowly(&mut self, row: u32, hash: u64) -> u32 {
        let place = self.chunking.locate(row);
        let found = self
            .table
            .find(spread((hash >> 32) as u32), |&(_, number)| {
                let first = self.chunking.locate(self.first_rows[number as usize]);
                self.columns.iter().all(|column| {
                    column.chunks[place.0].same(place.1, &column.chunks[first.0], first.1)
                })
            });
        found
            .map(|entry| entry.1)
            .unwrap_or_else(|| self.add(row, hash))
    }

    fn add(&mut self, row: u32, hash: u64) -> u32 {
        let (short, number) = ((hash >> 32) as u32, self.first_rows.len() as u32);
        self.table
            .insert_unique(spread(short), (short, number), |entry| spread(entry.0));
        self.first_rows.push(row);
        self.hashes.push(hash);
        number
    }

    /// Adds another thread's series, and gives their numbers here.
    fn absorb(&mut self, other: &Self, job: &Job) -> Result<Vec<u32>> {
        let mut numbers = vec![0; other.first_rows.len()];
        let steps = other
            .first_rows
            .chunks(MAX_STEP)
            .zip(other.hashes.chunks(MAX_STEP));
        for ((rows, hashes), numbers) in steps.zip(numbers.chunks_mut(MAX_STEP)) {
            job.check()?;
            self.look_up(rows, hashes, numbers);
        }
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn rows_whose_hashes_collide_stay_apart() {
        let values: ArrayRef = Arc::new(StringArray::from(vec![
            Some("a"),
            Some("b"),
            None,
            Some("b"),
            Some("a"),
            Some(""),
        ]));
        let column = Column::single(&values).unwrap();
        let columns = [&column];
        let mut numbers = [9; 6];
        Known::new(&columns, &column.chunking).look_up(&[0, 1, 2, 3, 4, 5], &[7; 6], &mut numbers);
        assert_eq!(numbers, [0, 1, 2, 1, 0, 3]);
    }
}
