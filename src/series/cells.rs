//! One chunk of a column as bytes, whatever its Arrow encoding.

use std::ops::{BitOr, BitXor, Sub};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ByteView, downcast_run_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::util::bit_chunk_iterator::BitChunks;
use multiversion::multiversion;

use super::bytes::{hash, mix, same_bytes, word};
use crate::{Error, Result};

/// A view holds a string of up to this many bytes itself.
const INLINE_VIEW_BYTES: u32 = 12;
/// With runs this long on average, a search for a row's run costs less than a key for each row.
const LONG_RUN_ROWS: usize = 16;

enum Storage {
    Offsets(ScalarBuffer<i32>, Buffer),
    LargeOffsets(ScalarBuffer<i64>, Buffer),
    Views(BinaryViewArray),
    /// Values of this many bytes each.
    Fixed(usize, Buffer),
    /// Keys of this many bytes each, into a dictionary.
    Keys(usize, Buffer, Arc<Cells>),
    /// The row at which each run ends, and the runs' values.
    Runs(Vec<u32>, Arc<Cells>),
    /// Offsets into keys and values.
    Map(ScalarBuffer<i32>, Box<[Cells; 2]>),
    Null,
}

/// The values of an array of a flat type, or of maps of strings. Nothing is copied.
pub struct Cells {
    layout: Storage,
    nulls: Option<NullBuffer>,
    len: usize,
}

/// The dictionary of the chunk before. Chunks that share one compare by their keys alone.
#[derive(Default)]
pub struct LastDictionary(Option<(ArrayRef, Arc<Cells>)>);

impl LastDictionary {
    fn share(&mut self, values: &ArrayRef) -> Result<Arc<Cells>> {
        if let Some((last, cells)) = &self.0
            && (last.to_data().ptr_eq(&values.to_data()) || last == values)
        {
            return Ok(Arc::clone(cells));
        }
        let cells = Arc::new(Cells::new(values, &mut Self::default())?);
        self.0 = Some((Arc::clone(values), Arc::clone(&cells)));
        Ok(cells)
    }
}

impl Cells {
    /// Wraps an array. Booleans become bytes, and short runs become dictionary keys.
    pub fn new(array: &dyn Array, last: &mut LastDictionary) -> Result<Self> {
        let fixed = |array: &dyn Array, width: usize| {
            let data = array.to_data();
            data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
        };
        let layout = match array.data_type() {
            DataType::Null => Storage::Null,
            DataType::Utf8 => return Self::new(&cast(array, &DataType::Binary)?, last),
            DataType::LargeUtf8 => return Self::new(&cast(array, &DataType::LargeBinary)?, last),
            DataType::Boolean => return Self::new(&cast(array, &DataType::UInt8)?, last),
            DataType::Binary => {
                let array = array.as_binary::<i32>();
                Storage::Offsets(array.offsets().inner().clone(), array.values().clone())
            }
            DataType::LargeBinary => {
                let array = array.as_binary::<i64>();
                Storage::LargeOffsets(array.offsets().inner().clone(), array.values().clone())
            }
            DataType::Utf8View => Storage::Views(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Storage::Views(array.as_binary_view().clone()),
            DataType::FixedSizeBinary(width) => {
                Storage::Fixed(*width as usize, fixed(array, *width as usize))
            }
            DataType::Dictionary(keys, _) => {
                let (array, width) = (
                    array.as_any_dictionary(),
                    keys.primitive_width().unwrap_or(4),
                );
                Storage::Keys(
                    width,
                    fixed(array.keys(), width),
                    last.share(array.values())?,
                )
            }
            DataType::RunEndEncoded(..) => downcast_run_array!(
                array => {
                    let ends = array.run_ends().sliced_values().map(|end| end.as_usize() as u32);
                    let (ends, first) = (Vec::from_iter(ends), array.get_start_physical_index());
                    if array.len() >= LONG_RUN_ROWS * ends.len() {
                        let values = array.values().slice(first, ends.len());
                        Storage::Runs(ends, Self::new(&values, last)?.into())
                    } else {
                        let mut keys = Vec::with_capacity(array.len());
                        for (key, end) in (first as u32..).zip(ends) {
                            keys.resize(end as usize, key);
                        }
                        let values = last.share(array.values())?;
                        Storage::Keys(4, Buffer::from_vec(keys), values)
                    }
                },
                other => return Err(Error::Data(format!("{other} is not a valid run-end type")))
            ),
            DataType::Map(..) => {
                let map = array.as_map();
                let child = |array| Self::new(array, &mut LastDictionary::default());
                Storage::Map(
                    map.offsets().inner().clone(),
                    Box::new([child(map.keys())?, child(map.values())?]),
                )
            }
            other => {
                let width = other.primitive_width().ok_or_else(|| {
                    Error::Data(format!("values of type {other} cannot be compared"))
                })?;
                Storage::Fixed(width, fixed(array, width))
            }
        };
        let nulls = array
            .nulls()
            .filter(|nulls| nulls.null_count() > 0)
            .cloned();
        Ok(Self {
            layout,
            nulls,
            len: array.len(),
        })
    }

    /// The value of a flat type in row `row`; numbers are little-endian.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        match &self.layout {
            Storage::Keys(..) if self.is_null(row) => None,
            Storage::Keys(width, keys, values) => {
                values.get_plain(word(keys, *width, row) as usize)
            }
            _ => self.get_plain(row),
        }
    }

    #[inline(always)]
    fn get_plain(&self, row: usize) -> Option<&[u8]> {
        if self.is_null(row) {
            return None;
        }
        match &self.layout {
            Storage::Offsets(offsets, bytes) => {
                Some(&bytes[offsets[row] as usize..offsets[row + 1] as usize])
            }
            Storage::LargeOffsets(offsets, bytes) => {
                Some(&bytes[offsets[row] as usize..offsets[row + 1] as usize])
            }
            Storage::Views(views) => Some(views.value(row)),
            Storage::Fixed(width, bytes) => Some(&bytes[row * width..][..*width]),
            Storage::Keys(..) | Storage::Runs(..) => self.get_nested(row),
            Storage::Map(..) | Storage::Null => None,
        }
    }

    /// A run's value, or a dictionary whose values are themselves encoded.
    #[cold]
    #[inline(never)]
    fn get_nested(&self, row: usize) -> Option<&[u8]> {
        match &self.layout {
            Storage::Runs(ends, values) => values.get(run_of(ends, row)),
            _ => self.get(row),
        }
    }

    /// Whether a row is null. A key into a dictionary is not, even if its entry is.
    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The values, where they are 8 bytes wide and none is null.
    pub fn as_words(&self) -> Option<&[u64]> {
        match &self.layout {
            Storage::Fixed(8, bytes) if self.nulls.is_none() => {
                bytemuck::try_cast_slice(bytes).ok()
            }
            _ => None,
        }
    }

    /// The entries of a map whose values are not null.
    pub fn entries(&self, row: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        let map = match &self.layout {
            Storage::Map(offsets, children) if !self.is_null(row) => Some((offsets, children)),
            _ => None,
        };
        map.into_iter().flat_map(move |(offsets, children)| {
            (offsets[row] as usize..offsets[row + 1] as usize)
                .filter_map(|entry| children[0].get(entry).zip(children[1].get(entry)))
        })
    }

    /// Which rows are null by [`Cells::is_null`], if any is.
    pub fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    /// The positions, among the ascending `rows`, of those that are not null. `None` if no row is null.
    pub fn present<'a>(&self, rows: &[u32], room: &'a mut Vec<u32>) -> Option<&'a [u32]> {
        let (nulls, all) = (self.nulls.as_ref()?, 0..rows.len() as u32);
        room.clear();
        match rows {
            &[first, .., last] if (last - first) as usize + 1 == rows.len() => {
                let words = bits(nulls, first as usize, rows.len()).iter_padded();
                for (mut word, start) in words.zip(all.step_by(64)) {
                    if word == u64::MAX {
                        room.extend(start..start + 64);
                        continue;
                    }
                    room.extend((0..word.count_ones()).map(move |_| {
                        let position = start + word.trailing_zeros();
                        word &= word - 1;
                        position
                    }));
                }
            }
            _ => room.extend(all.filter(|&at| nulls.is_valid(rows[at as usize] as usize))),
        }
        (room.len() < rows.len()).then_some(room)
    }

    /// Sets each of `out` from one of `rows`, none of which is null, until `make` gives nothing.
    /// It gets the buffer from the row's value on, which lets it read a fixed number of bytes, and
    /// the value's length. Returns how many were set.
    #[inline(always)]
    pub fn map_while<'a, T>(
        &'a self,
        rows: &[u32],
        out: &mut [T],
        mut make: impl FnMut(&'a [u8], usize) -> Option<T>,
    ) -> usize {
        macro_rules! each {
            (|$row:ident| $value:expr) => {{
                for (done, (slot, &row)) in out.iter_mut().zip(rows).enumerate() {
                    let $row = row as usize;
                    let (buffer, length) = $value;
                    let Some(made) = make(buffer, length) else {
                        return done;
                    };
                    *slot = made;
                }
                rows.len()
            }};
        }
        macro_rules! between {
            ($offsets:ident, $bytes:ident) => {{
                let (offsets, bytes) = (&$offsets[..], $bytes.as_slice());
                each!(|row| {
                    let (end, start) = (offsets[row + 1] as usize, offsets[row] as usize);
                    (&bytes[start..], end - start)
                })
            }};
        }
        match &self.layout {
            Storage::Offsets(offsets, bytes) => between!(offsets, bytes),
            Storage::LargeOffsets(offsets, bytes) => between!(offsets, bytes),
            Storage::Views(array) => {
                let (views, buffers) = (&array.views()[..], array.data_buffers());
                let inline = array.views().inner().as_slice();
                each!(|row| {
                    let view = ByteView::from(views[row]);
                    let buffer = match view.length {
                        ..=INLINE_VIEW_BYTES => {
                            &inline[row * size_of::<u128>() + size_of::<u32>()..]
                        }
                        _ => &buffers[view.buffer_index as usize][view.offset as usize..],
                    };
                    (buffer, view.length as usize)
                })
            }
            Storage::Fixed(width, bytes) => {
                let bytes = bytes.as_slice();
                each!(|row| (&bytes[row * width..], *width))
            }
            Storage::Keys(..) | Storage::Runs(..) | Storage::Map(..) | Storage::Null => 0,
        }
    }

    /// Whether each of the ascending `rows` holds `value`. False does not prove a difference.
    pub fn all_are(&self, rows: &[u32], value: &[u8]) -> bool {
        let (Storage::Offsets(offsets, bytes), &[first, .., last]) = (&self.layout, rows) else {
            return false;
        };
        let all = &bytes[offsets[first as usize] as usize..offsets[last as usize + 1] as usize];
        let length = |row: &u32| (offsets[*row as usize + 1] - offsets[*row as usize]) as usize;
        all.len() == rows.len() * value.len()
            && all.starts_with(value)
            && all.starts_with(&all[value.len()..])
            && rows.iter().all(|row| length(row) == value.len())
    }

    /// The buffer that [`Cells::get`] reads first, and its bytes per row.
    pub fn first_buffer(&self) -> (&[u8], usize) {
        match &self.layout {
            Storage::Offsets(offsets, _) | Storage::Map(offsets, _) => (offsets.inner(), 4),
            Storage::LargeOffsets(offsets, _) => (offsets.inner(), 8),
            Storage::Views(views) => (views.views().inner(), 16),
            Storage::Fixed(width, bytes) | Storage::Keys(width, bytes, _) => (bytes, *width),
            Storage::Runs(..) | Storage::Null => (&[], 0),
        }
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        self.len
    }

    /// Whether the values are maps, which only [`Cells::entries`] reads.
    pub fn is_map(&self) -> bool {
        matches!(self.layout, Storage::Map(..))
    }

    /// Whether maps that compare as the same are equal. They are not where a null map stands
    /// beside an empty one, or an entry's value is null.
    pub fn has_plain_maps(chunks: &[Self]) -> bool {
        let (mut has_null, mut has_empty) = (false, false);
        for cells in chunks {
            let Storage::Map(offsets, children) = &cells.layout else {
                return false;
            };
            if children[1].nulls.is_some() {
                return false;
            }
            has_null |= cells.nulls.is_some();
            let mut rows = offsets.windows(2).enumerate();
            has_empty =
                has_empty || rows.any(|(row, ends)| ends[0] == ends[1] && !cells.is_null(row));
        }
        !(has_null && has_empty)
    }

    /// The dictionary, where rows are keys into one. [`Cells::first_buffer`] then has the keys.
    pub fn dictionary(&self) -> Option<&Self> {
        match &self.layout {
            Storage::Keys(_, _, values) => Some(values),
            _ => None,
        }
    }

    /// Equal for rows that are the [`Cells::same`].
    pub fn hash(&self, row: usize) -> u64 {
        let mut mixed = hash(self.get(row));
        for (key, value) in self.entries(row) {
            mix(&mut mixed, hash(Some(key)));
            mix(&mut mixed, hash(Some(value)));
        }
        mixed
    }

    /// Whether two rows hold the same value. Nulls are equal.
    #[inline(always)]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        if self.is_map() {
            return self.same_entries(row, other, other_row);
        }
        match (self.get(row), other.get(other_row)) {
            (Some(left), Some(right)) => same_bytes(left, right),
            (left, right) => left.is_none() && right.is_none(),
        }
    }

    #[inline(never)]
    fn same_entries(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.same_stretch(row, other, other_row, 1)
            || self.entries(row).eq(other.entries(other_row))
    }

    /// How many of the `count` rows from `start` on equal those of `other`, before one differs.
    pub fn matching(&self, start: usize, other: &Self, other_start: usize, count: usize) -> usize {
        if self.same_stretch(start, other, other_start, count) {
            return count;
        }
        (0..count)
            .find(|step| !self.same(start + step, other, other_start + step))
            .unwrap_or(count)
    }

    /// Marks the rows from `start` on that may differ from the row before them. `start` is not 0.
    pub fn mark_changes(&self, start: usize, changes: &mut [bool]) {
        fn mark<const N: usize>(bytes: &[u8], start: usize, changes: &mut [bool]) {
            let values = &bytes.as_chunks::<N>().0[start - 1..];
            for ((change, before), value) in changes.iter_mut().zip(values).zip(&values[1..]) {
                *change |= before != value;
            }
        }
        match &self.layout {
            Storage::Fixed(1, bytes) | Storage::Keys(1, bytes, _) => {
                mark::<1>(bytes, start, changes)
            }
            Storage::Fixed(4, bytes) | Storage::Keys(4, bytes, _) => {
                mark::<4>(bytes, start, changes)
            }
            Storage::Fixed(8, bytes) | Storage::Keys(8, bytes, _) => {
                mark::<8>(bytes, start, changes)
            }
            Storage::Runs(ends, _) => {
                for end in &ends[run_of(ends, start - 1)..] {
                    let Some(change) = changes.get_mut(*end as usize - start) else {
                        break;
                    };
                    *change = true;
                }
            }
            _ if self.same_stretch(start - 1, self, start, changes.len()) => return,
            _ if changes.len() > 16 => {
                let (first, second) = changes.split_at_mut(changes.len() / 2);
                self.mark_changes(start, first);
                return self.mark_changes(start + first.len(), second);
            }
            _ => {
                for (change, row) in changes.iter_mut().zip(start..) {
                    *change = *change || !self.same(row - 1, self, row);
                }
                return;
            }
        }
        if let Some(nulls) = &self.nulls {
            let valid = |from| nulls.inner().slice(from, changes.len());
            let differs = &valid(start - 1) ^ &valid(start);
            differs.set_indices().for_each(|row| changes[row] = true);
        }
    }

    /// Compares whole buffers, at the speed of memory. False does not prove a difference.
    fn same_stretch(&self, a: usize, other: &Self, b: usize, count: usize) -> bool {
        let same_nulls = match (&self.nulls, &other.nulls) {
            (None, None) => true,
            (Some(left), Some(right)) => {
                let (left, right) = (bits(left, a, count), bits(right, b, count));
                left.iter().zip(right.iter()).all(|(x, y)| x == y)
                    && left.remainder_bits() == right.remainder_bits()
            }
            (Some(nulls), None) => {
                nulls
                    .buffer()
                    .count_set_bits_offset(nulls.offset() + a, count)
                    == count
            }
            (None, Some(nulls)) => {
                nulls
                    .buffer()
                    .count_set_bits_offset(nulls.offset() + b, count)
                    == count
            }
        };
        let same_fixed = |width: usize, left: &[u8], right: &[u8]| {
            left[a * width..][..count * width] == right[b * width..][..count * width]
        };
        same_nulls
            && match (&self.layout, &other.layout) {
                (Storage::Offsets(left, x), Storage::Offsets(right, y)) => {
                    same_lengths(&left[a..=a + count], &right[b..=b + count], |i, j, len| {
                        x[i..i + len] == y[j..j + len]
                    })
                }
                (Storage::LargeOffsets(left, x), Storage::LargeOffsets(right, y)) => {
                    same_lengths(&left[a..=a + count], &right[b..=b + count], |i, j, len| {
                        x[i..i + len] == y[j..j + len]
                    })
                }
                (Storage::Map(left, x), Storage::Map(right, y)) => {
                    same_lengths(&left[a..=a + count], &right[b..=b + count], |i, j, len| {
                        (0..2).all(|child| x[child].same_stretch(i, &y[child], j, len))
                    })
                }
                (Storage::Views(left), Storage::Views(right)) => (left.views()[a..a + count]
                    .iter()
                    .zip(&right.views()[b..b + count])
                    .enumerate())
                .all(|(step, (x, y))| {
                    if *x as u32 <= INLINE_VIEW_BYTES {
                        x == y
                    } else {
                        self.is_null(a + step)
                            || same_bytes(left.value(a + step), right.value(b + step))
                    }
                }),
                (Storage::Fixed(width, left), Storage::Fixed(_, right)) => {
                    same_fixed(*width, left, right)
                }
                (Storage::Keys(width, left, x), Storage::Keys(_, right, y))
                    if Arc::ptr_eq(x, y) =>
                {
                    same_fixed(*width, left, right)
                }
                (Storage::Keys(4, left, _), Storage::Keys(4, right, _)) => {
                    let (left, right) = (&left.typed_data()[a..][..count], right.typed_data());
                    same_by_keys(left, &right[b..][..count], |step| {
                        (!self.is_null(a + step)).then(|| self.same(a + step, other, b + step))
                    })
                }
                (Storage::Runs(left, x), Storage::Runs(right, y)) => {
                    let (i, j) = (run_of(left, a), run_of(right, b));
                    let holds =
                        |end: Option<&u32>, row| end.is_some_and(|end| row <= *end as usize);
                    holds(left.get(i), a + count)
                        && holds(right.get(j), b + count)
                        && x.same(i, y, j)
                }
                _ => false,
            }
    }
}

/// Whether keys into two dictionaries stand for the same values. `same` tells for one position, or
/// gives nothing where both are null. It is asked about once for each pair of keys.
#[inline(always)]
fn same_by_keys(left: &[u32], right: &[u32], same: impl Fn(usize) -> Option<bool>) -> bool {
    const REMEMBERED: usize = 256;
    let mut equal = [u64::MAX; REMEMBERED];
    for (step, (&x, &y)) in left.iter().zip(right).enumerate() {
        let (pair, known) = (u64::from(x) << 32 | u64::from(y), x as usize % REMEMBERED);
        if equal[known] != pair {
            match same(step) {
                Some(true) => equal[known] = pair,
                Some(false) => return false,
                None => {}
            }
        }
    }
    true
}

fn run_of(ends: &[u32], row: usize) -> usize {
    ends.partition_point(|end| *end as usize <= row)
}

fn bits(nulls: &NullBuffer, start: usize, count: usize) -> BitChunks<'_> {
    BitChunks::new(nulls.validity(), nulls.offset() + start, count)
}

/// Whether two lists of offsets give the same lengths, and `same_values(start, start, length)`.
#[inline]
fn same_lengths<O>(
    left: &[O],
    right: &[O],
    same_values: impl Fn(usize, usize, usize) -> bool,
) -> bool
where
    O: ArrowNativeType + Sub<Output = O> + BitOr<Output = O> + BitXor<Output = O>,
{
    are_shifted(left, right)
        && same_values(
            left[0].as_usize(),
            right[0].as_usize(),
            (left[left.len() - 1] - left[0]).as_usize(),
        )
}

/// Whether all of `left` differ from `right` by the same amount.
#[multiversion(targets("x86_64+avx2"))]
fn are_shifted<O>(left: &[O], right: &[O]) -> bool
where
    O: ArrowNativeType + Sub<Output = O> + BitOr<Output = O> + BitXor<Output = O>,
{
    let shift = left[0] - right[0];
    let pairs = left.iter().zip(right);
    pairs.fold(O::default(), |all, (x, y)| all | ((*x - *y) ^ shift)) == O::default()
}
