//! One chunk of a column as bytes, whatever its Arrow encoding.

use std::hash::{BuildHasher, Hasher};
use std::ops::{BitOr, BitXor, Range, Sub};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, downcast_run_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::util::bit_chunk_iterator::BitChunks;
use arrow::util::bit_iterator::BitSliceIterator;

use crate::{Error, Result};

const NULL_HASH: u64 = 0x5851_f42d_4c95_7f2d;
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

    /// Calls `visit` with the position and value of each of `rows` that is not null. Faster than
    /// [`Cells::get`] on each, most of all where nulls are many.
    #[inline(always)]
    pub fn for_each<'a>(&'a self, rows: Range<usize>, mut visit: impl FnMut(usize, &'a [u8])) {
        let valid = self.nulls.as_ref().map(|nulls| {
            BitSliceIterator::new(nulls.validity(), nulls.offset() + rows.start, rows.len())
        });
        for (start, end) in valid
            .into_iter()
            .flatten()
            .chain(self.nulls.is_none().then_some((0, rows.len())))
        {
            let stretch = rows.start + start..rows.start + end;
            if let Storage::Offsets(offsets, bytes) = &self.layout {
                let (ends, bytes) = (
                    offsets[stretch.start..=stretch.end].windows(2),
                    bytes.as_slice(),
                );
                stretch
                    .zip(ends)
                    .for_each(|(row, ends)| visit(row, &bytes[ends[0] as usize..ends[1] as usize]));
            } else {
                stretch.for_each(|row| {
                    self.get(row)
                        .into_iter()
                        .for_each(|value| visit(row, value))
                });
            }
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

    /// The dictionary, where rows are keys into one.
    pub fn dictionary(&self) -> Option<&Self> {
        match &self.layout {
            Storage::Keys(_, _, values) => Some(values),
            _ => None,
        }
    }

    /// A row's key into [`Cells::dictionary`].
    #[inline(always)]
    pub fn key(&self, row: usize) -> Option<usize> {
        match &self.layout {
            Storage::Keys(width, keys, _) if !self.is_null(row) => {
                Some(word(keys, *width, row) as usize)
            }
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
            (Some(left), Some(right)) => bits(left, a, count)
                .iter_padded()
                .eq(bits(right, b, count).iter_padded()),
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
                (Storage::Keys(width, left, x), Storage::Keys(_, right, y)) => {
                    Arc::ptr_eq(x, y) && same_fixed(*width, left, right)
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
    let shift = left[0] - right[0];
    let differences = left
        .iter()
        .zip(right)
        .fold(O::default(), |all, (x, y)| all | ((*x - *y) ^ shift));
    differences == O::default()
        && same_values(
            left[0].as_usize(),
            right[0].as_usize(),
            (left[left.len() - 1] - left[0]).as_usize(),
        )
}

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
