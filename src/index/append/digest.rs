//! A digest of rows, which tells a repeated batch from another.
//!
//! A row's hash is the sum of its values' hashes, each seeded with its column's name, and the
//! digest is a sum over rows. So it is blind to the order of rows and columns, chunks and
//! encodings, a null against a missing column, and a key in a map against a column, and to any widening of a column's
//! type since. Metastores hold digests: none of this may change.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, not, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::core::types::value_type;
use crate::index::catalog::columns::Columns;
use crate::model::{MapEntries, as_text, cast_what_fits, is_label_map};
use crate::sort::Sorted;
use crate::{Error, Job, Result, Table};

/// Rows that are hashed together, few enough for their hashes to stay in the cache.
const BLOCK_ROWS: usize = 16_384;

/// The digest of `table`. What its sort found constant within a series is hashed once per series.
pub(in crate::index) fn digest(
    table: &Table,
    sorted: &Sorted,
    columns: &Columns,
    job: &Job,
) -> Result<u128> {
    let first_type =
        |field: &FieldRef| columns.get(field.name())?.first_type.as_ref()?.parse().ok();
    let first_types: Vec<Option<DataType>> = table.schema.fields().iter().map(first_type).collect();
    let add_column = |at: usize, array: &ArrayRef, hashes: &mut [u64]| {
        let field = table.schema.field(at);
        match first_types[at].as_ref().filter(|first| !first.is_nested()) {
            Some(first) => add_widened(field, array, first, hashes),
            None => add_column(field, array, hashes),
        }
    };
    let series = sorted.series();
    let per_series = sorted
        .columns()
        .iter()
        .filter(|column| column.per_series.is_some());
    let constant: Vec<_> = per_series
        .filter_map(|column| table.schema.index_of(column.field.name()).ok())
        .collect();
    let mut blocks = Vec::new();
    let mut first_row = 0;
    for batch in &table.batches {
        for start in (0..batch.num_rows()).step_by(BLOCK_ROWS) {
            let rows = BLOCK_ROWS.min(batch.num_rows() - start);
            blocks.push((
                first_row + start..first_row + start + rows,
                batch.slice(start, rows),
            ));
        }
        first_row += batch.num_rows();
    }
    let varying: Vec<_> = (0..table.schema.fields().len())
        .filter(|at| !constant.contains(at))
        .collect();
    let mut firsts: Vec<_> = series
        .first_rows
        .iter()
        .copied()
        .zip(0..)
        .collect::<Vec<(u32, usize)>>();
    firsts.sort_unstable();
    job.parallel(|| {
        let hash_firsts = |(rows, block): &(std::ops::Range<usize>, RecordBatch)| {
            let position = |row| firsts.partition_point(|(first, _)| (*first as usize) < row);
            let within = &firsts[position(rows.start)..position(rows.end)];
            let picks: UInt32Array = within
                .iter()
                .map(|(first, _)| first - rows.start as u32)
                .collect();
            let mut hashes = vec![0; picks.len()];
            for at in constant.iter().filter(|_| !picks.is_empty()) {
                add_column(*at, &take(block.column(*at), &picks, None)?, &mut hashes)?;
            }
            Ok(hashes)
        };
        let in_row_order: Vec<_> = blocks.par_iter().map(hash_firsts).collect::<Result<_>>()?;
        let mut of_series = vec![0; firsts.len()];
        for ((_, number), hash) in firsts.iter().zip(in_row_order.into_iter().flatten()) {
            of_series[*number] = hash;
        }
        let sums = blocks.par_iter().map(|(rows, block)| {
            job.check()?;
            let numbers = series.of_row[rows.clone()].iter();
            let mut hashes: Vec<u64> = numbers.map(|number| of_series[*number as usize]).collect();
            for at in &varying {
                add_column(*at, block.column(*at), &mut hashes)?;
            }
            Ok(hashes.iter().fold(0_u128, |sum, hash| {
                sum.wrapping_add(xxh3_128(&hash.to_le_bytes()))
            }))
        });
        sums.try_reduce(|| 0, |a, b| Ok(a.wrapping_add(b)))
    })
}

/// Hashes each value in its column's `first` type where that holds it, and else as text, so that
/// the same rows have the same digest however far the column has widened.
fn add_widened(
    field: &Field,
    array: &ArrayRef,
    first: &DataType,
    hashes: &mut [u64],
) -> Result<()> {
    let (narrow, changed) = cast_what_fits(array, first)?;
    add_column(field, &nullif(&narrow, &changed)?, hashes)?;
    add_column(field, &nullif(&as_text(array)?, &not(&changed)?)?, hashes)
}

/// Adds the hash of each value that is not null to its row's.
pub(in crate::index) fn add_column(
    field: &Field,
    array: &ArrayRef,
    hashes: &mut [u64],
) -> Result<()> {
    if !is_label_map(field) {
        return add_values(array, xxh3_64(field.name().as_bytes()), hashes);
    }
    let entries = MapEntries::new(
        take(
            array,
            &(0..array.len() as u32).collect::<UInt32Array>(),
            None,
        )?
        .as_map(),
    )?;
    for (row, hash) in hashes.iter_mut().enumerate() {
        for (key, value) in entries.of(row) {
            let seed = xxh3_64(key.column().as_str().as_bytes());
            *hash = hash.wrapping_add(xxh3_64_with_seed(value.as_bytes(), seed));
        }
    }
    Ok(())
}

fn add_values(array: &ArrayRef, seed: u64, hashes: &mut [u64]) -> Result<()> {
    let bytes = |bytes: &[u8]| xxh3_64_with_seed(bytes, seed);
    let of_child = |child: &ArrayRef, seed| {
        let mut hashes = vec![0; child.len()];
        add_values(child, seed, &mut hashes).map(|()| hashes)
    };
    match array.data_type() {
        DataType::Null => {}
        DataType::Utf8 => add(array, hashes, array.as_string::<i32>(), |a, row| {
            bytes(a.value(row).as_bytes())
        }),
        DataType::LargeUtf8 => add(array, hashes, array.as_string::<i64>(), |a, row| {
            bytes(a.value(row).as_bytes())
        }),
        DataType::Utf8View => add(array, hashes, array.as_string_view(), |a, row| {
            bytes(a.value(row).as_bytes())
        }),
        DataType::LargeBinary => add(array, hashes, array.as_binary::<i64>(), |a, row| {
            bytes(a.value(row))
        }),
        DataType::Boolean => add(array, hashes, array.as_boolean(), |a, row| {
            bytes(&[a.value(row).into()])
        }),
        DataType::Binary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            add_values(&cast(array, &DataType::LargeBinary)?, seed, hashes)?;
        }
        encoded @ (DataType::Dictionary(..) | DataType::RunEndEncoded(..)) => {
            add_values(&cast(array, value_type(encoded))?, seed, hashes)?;
        }
        DataType::Struct(fields) => {
            let mut sums = vec![0; array.len()];
            for (child, position) in array
                .as_struct()
                .columns()
                .iter()
                .zip(0..fields.len() as u64)
            {
                add_values(child, position, &mut sums)?;
            }
            add(array, hashes, &sums, |sums, row| {
                bytes(&sums[row].to_le_bytes())
            });
        }
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            add_values(
                &cast(array, &DataType::LargeList(item.clone()))?,
                seed,
                hashes,
            )?;
        }
        DataType::LargeList(_) | DataType::Map(..) => {
            let (items, offsets): (ArrayRef, Vec<usize>) = match array.as_map_opt() {
                Some(map) => (
                    std::sync::Arc::new(map.entries().clone()),
                    map.offsets().iter().map(|o| *o as usize).collect(),
                ),
                None => {
                    let list = array.as_list::<i64>();
                    (
                        list.values().clone(),
                        list.offsets().iter().map(|o| *o as usize).collect(),
                    )
                }
            };
            let first = offsets[0];
            let items = of_child(&items.slice(first, offsets[array.len()] - first), 0)?;
            add(array, hashes, &items, |items, row| {
                let own = &items[offsets[row] - first..offsets[row + 1] - first];
                own.iter().fold(bytes(&[]), |hash, item| {
                    xxh3_64_with_seed(&item.to_le_bytes(), hash)
                })
            });
        }
        other => {
            let width = other.primitive_width();
            let width = width
                .ok_or_else(|| Error::Data(format!("Parquet cannot hold the type {other}")))?;
            let data = array.to_data();
            let values = &data.buffers()[0][data.offset() * width..];
            match width {
                // With a constant length the hash is a few instructions.
                8 => add(array, hashes, values, |values, row| {
                    bytes(&values[row * 8..][..8])
                }),
                _ => add(array, hashes, values, |values, row| {
                    bytes(&values[row * width..][..width])
                }),
            }
        }
    }
    Ok(())
}

fn add<T: ?Sized>(
    array: &ArrayRef,
    hashes: &mut [u64],
    values: &T,
    hash_of: impl Fn(&T, usize) -> u64,
) {
    let nulls = array.nulls();
    for (row, hash) in hashes.iter_mut().enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            *hash = hash.wrapping_add(hash_of(values, row));
        }
    }
}
