//! Chunks of float samples.
//!
//! ```text
//! XOR    count: u16 | time: zigzag varint, value: 64 bits | step: varint, change
//!        | (step change, change)*
//!
//! step change   0: none   10: 14 bits   110: 17 bits   1110: 20 bits   1111: 64 bits
//!
//! XOR2   count: u16, start times: u8 | time, value | step, change2 | joint*
//!
//! joint     0: same step and value   10: same step, then 0 or 1 for a new place, XOR bits
//!           110, 1110, 11110: step change of 13, 20, 64 bits, change2   11111: same step, stale
//! change2   0: same value   10: XOR bits   110: a new place, XOR bits   111: stale
//! ```
//!
//! In XOR2 a start time may follow each sample, and changes pass over stale markers.

use super::bits::{BitReader, BitWriter, Changing, Stepping};
use crate::model::STALE_BITS;

const STEP_WIDTHS: [u32; 5] = [0, 14, 17, 20, 64];

/// Fills `times` and `values`, which have the length that the chunk's first field gave.
pub fn decode_xor(bits: &mut BitReader, times: &mut [i64], values: &mut [f64]) {
    let mut time = Stepping::new(bits.zigzag());
    let mut value = Changing::new(bits.take(64));
    (times[0], values[0]) = (time.value, f64::from_bits(value.bits));
    for (number, (own_time, own_value)) in times.iter_mut().zip(values).enumerate().skip(1) {
        *own_time = time.advance(match number {
            1 => bits.varint() as i64,
            _ => bits.signed(&STEP_WIDTHS),
        });
        bits.change(&mut value);
        *own_value = f64::from_bits(value.bits);
    }
}

/// As [`decode_xor`].
pub fn decode_xor2(bits: &mut BitReader, times: &mut [i64], values: &mut [f64]) {
    let start_times = bits.take(8) as u8;
    let (mut time, first) = (Stepping::new(bits.zigzag()), bits.take(64));
    let mut value = Changing::new(if first == STALE_BITS { 0 } else { first });
    (times[0], values[0]) = (time.value, f64::from_bits(first));
    bits.skip_start_time(start_times, 0);
    for (number, (own_time, own_value)) in times.iter_mut().zip(values).enumerate().skip(1) {
        let (step_change, change) = match number {
            1 => (bits.varint() as i64, bits.ones(3)),
            _ => match bits.ones(5) {
                0 => (0, 0),
                1 => (0, 1 + bits.take(1) as u32),
                5 => (0, 3),
                ones => {
                    let unused = 64 - [13, 20, 64][ones as usize - 2];
                    (
                        ((bits.take(64 - unused) << unused) as i64) >> unused,
                        bits.ones(3),
                    )
                }
            },
        };
        if matches!(change, 1 | 2) {
            bits.flip(&mut value, change == 2);
        }
        *own_time = time.advance(step_change);
        *own_value = f64::from_bits(if change == 3 { STALE_BITS } else { value.bits });
        bits.skip_start_time(start_times, number);
    }
}

/// Writes 1 to 65,535 samples as XOR.
pub fn encode(times: &[i64], values: &[f64], bits: &mut BitWriter) {
    let (mut time, mut value) = (Stepping::new(times[0]), Changing::new(values[0].to_bits()));
    bits.put(times.len() as u64, 16);
    bits.varint(((time.value << 1) ^ (time.value >> 63)) as u64);
    bits.put(value.bits, 64);
    for (number, (own_time, own_value)) in times.iter().zip(values).enumerate().skip(1) {
        match (number, time.reach(*own_time)) {
            (1, step) => bits.varint(step as u64),
            (_, change) => bits.signed(change, &STEP_WIDTHS),
        }
        bits.change(&mut value, own_value.to_bits());
    }
}
