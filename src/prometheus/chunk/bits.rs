//! The big-endian bit fields that chunks are made of.
//!
//! ```text
//! varbit   0: zero   10: 3 bits   110: 6   1110: 9   11110: 12   111110: 18   1111110: 25
//!          11111110: 56   11111111: 64
//! change   0: same value   10: XOR bits, placed as last time
//!          11: 5 bits of leading zeros, 6 bits of width (0 means 64), XOR bits
//! ```

/// The bits that follow each number of leading ones in a varbit.
pub const VARBIT_WIDTHS: [u32; 9] = [0, 3, 6, 9, 12, 18, 25, 56, 64];
/// How many bits of [`BitReader::peek`] are always those of the chunk.
const PEEK_BITS: u32 = 57;

/// A float that is stored as its changes.
#[derive(Clone, Copy)]
pub struct Changing {
    pub bits: u64,
    /// Where the last change lay. Before any, a writer must not use it.
    width: u32,
    trailing: u32,
    is_placed: bool,
}

impl Changing {
    pub fn new(bits: u64) -> Self {
        Self {
            bits,
            width: 64,
            trailing: 0,
            is_placed: false,
        }
    }
}

/// Gives zeros past the end, so that a decoder need not check each field; see [`Self::is_sound`].
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Whether all that was read so far was there, and made sense.
    pub fn is_sound(&self) -> bool {
        self.position <= self.bytes.len() * 8
    }

    fn fail(&mut self) {
        self.position = self.bytes.len() * 8 + 1;
    }

    pub fn bits_left(&self) -> usize {
        (self.bytes.len() * 8).saturating_sub(self.position)
    }

    #[inline(always)]
    fn peek(&self) -> u64 {
        let start = self.position / 8;
        let word = match self.bytes.get(start..).and_then(<[u8]>::first_chunk) {
            Some(word) => u64::from_be_bytes(*word),
            None => last_word(self.bytes.get(start..).unwrap_or_default()),
        };
        word << (self.position % 8)
    }

    /// The next 0 to 64 bits.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u64 {
        let mut word = self.peek();
        if count > PEEK_BITS {
            let later = Self {
                position: self.position + 32,
                ..*self
            };
            word |= later.peek() >> 32;
        }
        self.position += count as usize;
        word.checked_shr(64 - count).unwrap_or(0)
    }

    /// Counts one bits up to a zero bit, or to `most`.
    #[inline(always)]
    pub fn ones(&mut self, most: u32) -> u32 {
        let ones = self.peek().leading_ones().min(most);
        self.position += (ones + 1).min(most) as usize;
        ones
    }

    pub fn varint(&mut self) -> u64 {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(8);
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return value;
            }
        }
        self.fail();
        0
    }

    pub fn zigzag(&mut self) -> i64 {
        let zigzag = self.varint();
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    /// A number whose leading ones choose one of `widths`.
    #[inline(always)]
    pub fn signed(&mut self, widths: &[u32]) -> i64 {
        match widths[self.ones(widths.len() as u32 - 1) as usize] {
            0 => 0,
            64 => self.take(64) as i64,
            // Unlike in two's complement, the half-way pattern is positive.
            width => match self.take(width) as i64 {
                bits if bits > 1 << (width - 1) => bits - (1 << width),
                bits => bits,
            },
        }
    }

    #[inline(always)]
    pub fn varbit(&mut self) -> i64 {
        self.signed(&VARBIT_WIDTHS)
    }

    pub fn unsigned_varbit(&mut self) -> u64 {
        let ones = self.ones(8);
        self.take(VARBIT_WIDTHS[ones as usize])
    }

    #[inline(always)]
    pub fn change(&mut self, value: &mut Changing) {
        match self.ones(2) {
            0 => {}
            ones => self.flip(value, ones == 2),
        }
    }

    /// Applies XOR bits, which follow their new place if `is_moved`.
    #[inline(always)]
    pub fn flip(&mut self, value: &mut Changing, is_moved: bool) {
        if is_moved {
            let place = self.take(11) as u32;
            let (leading, width) = (place >> 6, (place + 63) % 64 + 1);
            match 64_u32.checked_sub(leading + width) {
                Some(trailing) => (value.width, value.trailing) = (width, trailing),
                None => self.fail(),
            }
        }
        value.bits ^= self.take(value.width) << value.trailing;
    }

    /// Passes over the start time that follows sample `number` in the newer encodings. The top bit
    /// of `header` says whether the first sample has one, and the rest from which later sample on.
    #[inline(always)]
    pub fn skip_start_time(&mut self, header: u8, number: usize) {
        match (number, usize::from(header & 0x7f)) {
            (0, _) if header >= 0x80 => _ = self.varint(),
            (_, from) if (1..=number).contains(&from) => _ = self.varbit(),
            _ => {}
        }
    }
}

#[cold]
fn last_word(rest: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..rest.len()].copy_from_slice(rest);
    u64::from_be_bytes(word)
}

/// Writes what [`BitReader`] reads.
#[derive(Default)]
pub struct BitWriter {
    bytes: Vec<u8>,
    /// The bits that do not yet fill a word, at its top, and how many they are.
    word: u64,
    used: u32,
}

impl BitWriter {
    /// Pads the chunk to whole bytes and shows it to `emit`, and then starts another.
    pub fn finish(&mut self, emit: impl FnOnce(&[u8])) {
        let rest = &self.word.to_be_bytes()[..self.used.div_ceil(8) as usize];
        self.bytes.extend_from_slice(rest);
        emit(&self.bytes);
        self.bytes.clear();
        (self.word, self.used) = (0, 0);
    }

    /// Writes the lowest 1 to 64 bits.
    #[inline(always)]
    pub fn put(&mut self, bits: u64, count: u32) {
        let top = bits << (64 - count);
        self.word |= top >> self.used;
        let free = 64 - self.used;
        if count < free {
            self.used += count;
        } else {
            self.bytes.extend_from_slice(&self.word.to_be_bytes());
            (self.word, self.used) = (top.checked_shl(free).unwrap_or(0), count - free);
        }
    }

    pub fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.put(value | 0x80, 8);
            value >>= 7;
        }
        self.put(value, 8);
    }

    /// Writes `bits` in the first of `widths` that `fits`. The last width is 64.
    #[inline(always)]
    fn prefixed(&mut self, bits: u64, widths: &[u32], fits: impl Fn(u32) -> bool) {
        if bits == 0 {
            return self.put(0, 1);
        }
        let most = widths.len() - 1;
        let ones = (1..most).find(|ones| fits(widths[*ones]));
        match ones {
            Some(ones) => self.put(!1, ones as u32 + 1),
            None => self.put(!0, most as u32),
        }
        self.put(bits, widths[ones.unwrap_or(most)]);
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64, widths: &[u32]) {
        let fits = |width: u32| (1 - (1 << (width - 1))..=1 << (width - 1)).contains(&value);
        self.prefixed(value as u64, widths, fits);
    }

    #[inline(always)]
    pub fn varbit(&mut self, value: i64) {
        self.signed(value, &VARBIT_WIDTHS);
    }

    pub fn unsigned_varbit(&mut self, value: u64) {
        self.prefixed(value, &VARBIT_WIDTHS, |width| value >> width == 0);
    }

    #[inline(always)]
    pub fn change(&mut self, value: &mut Changing, bits: u64) {
        let flipped = std::mem::replace(&mut value.bits, bits) ^ bits;
        if flipped == 0 {
            return self.put(0, 1);
        }
        let (leading, trailing) = (flipped.leading_zeros().min(31), flipped.trailing_zeros());
        let fits = trailing >= value.trailing && leading + value.width + value.trailing >= 64;
        if value.is_placed && fits {
            self.put(0b10, 2);
        } else {
            (value.width, value.trailing, value.is_placed) =
                (64 - leading - trailing, trailing, true);
            self.put(
                u64::from((0b11 << 11) | (leading << 6) | (value.width % 64)),
                13,
            );
        }
        self.put(flipped >> value.trailing, value.width);
    }
}

/// An integer that is stored as the changes of its step.
#[derive(Clone, Copy)]
pub struct Stepping {
    pub value: i64,
    step: i64,
}

impl Stepping {
    pub fn new(value: i64) -> Self {
        Self { value, step: 0 }
    }

    /// Takes the next step, which is longer than the last by `change`.
    #[inline(always)]
    pub fn advance(&mut self, change: i64) -> i64 {
        self.step = self.step.wrapping_add(change);
        self.value = self.value.wrapping_add(self.step);
        self.value
    }

    /// Steps to `value`, and gives the change of step that this took.
    #[inline(always)]
    pub fn reach(&mut self, value: i64) -> i64 {
        let change = value.wrapping_sub(self.value).wrapping_sub(self.step);
        self.advance(change);
        change
    }
}
