//! Prometheus's XOR chunks of float samples.
//!
//! ```text
//! count: u16 | time: zigzag varint, value: 64 bits | step: varint, change | (step change, change)*
//!
//! step change   0: none   10: 14 bits   110: 17 bits   1110: 20 bits   1111: 64 bits
//! change        0: same value   10: XOR bits, placed as last time
//!               11: 5 bits of leading zeros, 6 bits of width (0 means 64), XOR bits
//! ```

use crate::prometheus::proto::WireSample;

/// Reads big-endian bit fields.
struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    /// The next 1 to 64 bits.
    fn take(&mut self, count: u32) -> Option<u64> {
        let end = self.position + count as usize;
        if end > self.bytes.len() * 8 {
            return None;
        }
        let rest = &self.bytes[self.position / 8..];
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let aligned = u128::from_be_bytes(window) << (self.position % 8);
        self.position = end;
        Some((aligned >> (128 - count)) as u64)
    }

    /// Counts one bits up to a zero bit, or to `most`.
    fn ones(&mut self, most: usize) -> Option<usize> {
        for count in 0..most {
            if self.take(1)? == 0 {
                return Some(count);
            }
        }
        Some(most)
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(8)?;
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn step_change(&mut self) -> Option<i64> {
        Some(match [0, 14, 17, 20, 64][self.ones(4)?] {
            0 => 0,
            64 => self.take(64)? as i64,
            // Unlike in two's complement, the half-way pattern is positive.
            width => match self.take(width)? as i64 {
                bits if bits > 1 << (width - 1) => bits - (1 << width),
                bits => bits,
            },
        })
    }
}

/// Appends a chunk's samples. `None` if it is damaged.
pub(super) fn decode(chunk: &[u8], samples: &mut Vec<WireSample>) -> Option<()> {
    let mut bits = Bits {
        bytes: chunk,
        position: 0,
    };
    let count = bits.take(16)?;
    if count == 0 {
        return Some(());
    }
    let zigzag = bits.varint()?;
    let mut sample = WireSample {
        timestamp_ms: (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64),
        value_bits: bits.take(64)?,
    };
    samples.push(sample);
    let (mut step, mut width, mut trailing) = (0_i64, 64, 0);
    for number in 1..count {
        step = match number {
            1 => bits.varint()? as i64,
            _ => step.wrapping_add(bits.step_change()?),
        };
        sample.timestamp_ms = sample.timestamp_ms.wrapping_add(step);
        let change = bits.ones(2)?;
        if change == 2 {
            let leading = bits.take(5)? as u32;
            width = (bits.take(6)? as u32 + 63) % 64 + 1;
            trailing = 64_u32.checked_sub(leading + width)?;
        }
        if change > 0 {
            sample.value_bits ^= bits.take(width)? << trailing;
        }
        samples.push(sample);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_chunks_never_give_more_than_they_declare() {
        for seed in 0..5000_u32 {
            let mut chunk = blake3::hash(&seed.to_le_bytes()).as_bytes().to_vec();
            (chunk[0], chunk[1]) = (0, chunk[1] % 16);
            let mut samples = Vec::new();
            let complete = decode(&chunk, &mut samples).is_some();
            assert_eq!(complete, samples.len() == usize::from(chunk[1]));
        }
    }
}
