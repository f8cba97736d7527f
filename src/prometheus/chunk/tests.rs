use std::sync::Arc;

use fastrand::Rng;
use prost::Message;

use super::*;
use crate::model::{
    BucketLayout, BucketSpan, HistogramColumn, ResetHint, STALE_BITS, histogram_column,
};
use crate::prometheus::proto::WireHistogram;

/// A number of any magnitude, often at the edge of a width.
fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..3) {
        0 => (1_u64 << rng.u32(..62)) + rng.u64(..3) - 1,
        _ => rng.u64(..) >> rng.u32(2..64),
    }
}

fn layout(rng: &mut Rng) -> BucketLayout {
    let mut spans = || {
        let span = |_| BucketSpan {
            offset: rng.i32(0..4),
            length: rng.u32(..4),
        };
        (0..3).map(span).collect()
    };
    let (positive_spans, negative_spans) = (spans(), spans());
    let threshold = [
        0.0,
        -0.0,
        1e-3,
        0.5_f64.powi(243),
        0.5_f64.powi(244),
        1024.0,
        2048.0,
    ];
    match rng.bool() {
        true => BucketLayout {
            schema: rng.i32(-4..=8),
            zero_threshold_bits: threshold[rng.usize(..7)].to_bits(),
            positive_spans,
            negative_spans,
            ..BucketLayout::default()
        },
        false => BucketLayout {
            schema: BucketLayout::CUSTOM,
            positive_spans,
            custom_bound_bits: (-2..18)
                .map(|n| (f64::from(n).powi(5) / 16.0).to_bits())
                .collect(),
            ..BucketLayout::default()
        },
    }
}

/// Floats and histograms in turns, with resets, stale markers and changes of layout.
fn series(seed: u64) -> Samples {
    let (mut rng, mut samples) = (Rng::with_seed(seed), Samples::default());
    let mut time = rng.i64(-1 << 50..1 << 50);
    for _ in 0..6 {
        let (kind, is_gauge, layout) = (rng.u8(..4), rng.bool(), Arc::new(layout(&mut rng)));
        let mut counts = vec![0; 2 + layout.positive_len() + layout.negative_len()];
        for _ in 0..rng.usize(..150) {
            time += if rng.bool() {
                15_000
            } else {
                1 + (number(&mut rng) >> 20) as i64
            };
            let is_reset = rng.u8(..30) == 0;
            for count in &mut counts {
                *count = (number(&mut rng) >> 8) + if is_reset || is_gauge { 0 } else { *count };
            }
            let is_float = kind == 1;
            let bits = |count: &u64| {
                if is_float {
                    (*count as f64).to_bits()
                } else {
                    *count
                }
            };
            let sum_bits = match rng.u8(..30) {
                0 => STALE_BITS,
                _ => number(&mut rng) << rng.u32(..64),
            };
            let stale = Histogram {
                is_float,
                sum_bits,
                ..Histogram::default()
            };
            if kind == 0 {
                samples.times_ms.push(time);
                samples.values.push(f64::from_bits(sum_bits));
            } else if stale.is_stale() {
                samples.histograms.push((time, stale));
            } else {
                samples.histograms.push((
                    time,
                    Histogram {
                        count: bits(&counts[0]),
                        zero_count: bits(&counts[1]),
                        buckets: counts[2..].iter().map(bits).collect(),
                        layout: layout.clone(),
                        reset_hint: if is_gauge {
                            ResetHint::Gauge
                        } else {
                            ResetHint::Unknown
                        },
                        ..stale
                    },
                ));
            }
        }
    }
    samples
}

fn chunks(samples: &Samples) -> Vec<(u8, Vec<u8>)> {
    let (mut chunks, mut last_ms) = (Vec::new(), i64::MIN);
    encode(
        &samples.times_ms,
        &samples.values,
        &samples.histograms,
        |chunk| {
            assert!(last_ms < chunk.first_ms && chunk.first_ms <= chunk.last_ms);
            last_ms = chunk.last_ms;
            chunks.push((chunk.encoding, chunk.data.to_vec()));
        },
    );
    chunks
}

fn value_bits(samples: &Samples) -> Vec<u64> {
    samples.values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn chunks_give_their_samples_back_and_hide_no_reset() {
    for given in (0..100).map(series) {
        let mut read = Samples::default();
        for (encoding, data) in chunks(&given) {
            assert_eq!(decode(encoding, &data, &mut read), Ok(()));
        }
        assert_eq!(
            (&read.times_ms, value_bits(&read)),
            (&given.times_ms, value_bits(&given))
        );
        for at in 0..read.histograms.len() {
            if read.histograms[at].1.reset_hint == ResetHint::NoReset {
                let (last, next) = (&given.histograms[at - 1].1, &given.histograms[at].1);
                assert!(last.buckets.iter().zip(&next.buckets).all(|(a, b)| a <= b));
                read.histograms[at].1.reset_hint = ResetHint::Unknown;
            }
        }
        assert_eq!(read.histograms, given.histograms);
    }
}

#[test]
fn messages_and_columns_give_their_histograms_back() {
    for given in (0..30).map(series) {
        let rows = || (given.histograms.iter()).flat_map(|(_, histogram)| [Some(histogram), None]);
        let column = histogram_column(rows()).expect("a small column");
        let column = HistogramColumn::new(&column).expect("histograms");
        for (row, histogram) in rows().enumerate() {
            assert_eq!(column.get(row).expect("a valid row").as_ref(), histogram);
        }
        for (time, histogram) in &given.histograms {
            let bytes = WireHistogram::new(*time, histogram).encode_to_vec();
            let wire = WireHistogram::decode(&bytes[..]).expect("a message");
            assert_eq!(
                (wire.timestamp_ms, wire.to_histogram()),
                (*time, Ok(histogram.clone()))
            );
        }
    }
}

/// The bytes of a chunk that is spelled in bits.
fn spelled(bits: &[&str]) -> Vec<u8> {
    let bits = bits.concat().replace(' ', "");
    let byte = |bits: &[u8]| {
        (0..8).fold(0, |byte, at| {
            byte << 1 | bits.get(at).map_or(0, |bit| bit & 1)
        })
    };
    bits.as_bytes().chunks(8).map(byte).collect()
}

#[test]
fn xor2_follows_its_description() {
    let data = spelled(&[
        "00000000 00001000 1 0000110",
        &format!("00010100 {:064b} 00000010", 2.0_f64.to_bits()),
        "00000101 110 01100 000001 1",
        "0",
        "11111",
        "10 0 1",
        "110 1111111111110 111",
        "1110 00000000000000000111 0  10 011",
        "10 1 01011 000001 1  0",
    ]);
    let mut read = Samples::default();
    assert_eq!(decode(XOR2, &data, &mut read), Ok(()));
    assert_eq!(read.times_ms, [10, 15, 20, 25, 30, 33, 43, 53]);
    let stale = f64::from_bits(STALE_BITS);
    assert_eq!(
        value_bits(&read),
        [2.0, 3.0, 3.0, stale, 2.0, stale, 2.0, 4.0].map(f64::to_bits)
    );
}

#[test]
fn histograms_with_start_times_follow_their_description() {
    let data = spelled(&[
        "10 000000 00000010 1 0000001",
        "00000000 0  10 001 10 010 10 111  0",
        &format!("10 100  10 101  0  {:064b}  10 011 10 111  00000100", 0),
        "10 010  10 001  0  0  0 10 001  10 011",
    ]);
    let mut read = Samples::default();
    assert_eq!(decode(HISTOGRAM_WITH_START, &data, &mut read), Ok(()));
    let seen = read
        .histograms
        .iter()
        .map(|(time, h)| (*time, h.count, &h.buckets[..], h.reset_hint));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (4, 5, &[3, 2][..], ResetHint::Reset),
            (6, 6, &[3, 3], ResetHint::NoReset)
        ]
    );
    assert!(
        read.histograms[0]
            .1
            .layout
            .bounds()
            .eq([(0.25, 0.5), (0.5, 1.0)])
    );
}

#[test]
fn a_mutated_chunk_is_read_whole_or_not_at_all() {
    let (mut rng, mut outcomes) = (Rng::with_seed(1), [0, 0]);
    for (encoding, whole) in (0..20).flat_map(|seed| chunks(&series(seed))) {
        for _ in 0..30 {
            let (mut data, mut read) = (whole.clone(), Samples::default());
            for _ in 0..rng.u8(..4) {
                let reach = if rng.bool() {
                    data.len().min(24)
                } else {
                    data.len()
                };
                data[rng.usize(..reach)] ^= 1 << rng.u8(..8);
            }
            if rng.u8(..4) == 0 {
                data.truncate(rng.usize(..data.len()));
            }
            let encoding = if rng.bool() { encoding } else { rng.u8(..8) };
            let is_read = decode(encoding, &data, &mut read).is_ok();
            outcomes[usize::from(is_read)] += 1;
            assert!(is_read || read.times_ms.len() + read.histograms.len() == 0);
            let column = histogram_column(read.histograms.iter().map(|sample| Some(&sample.1)));
            let column =
                HistogramColumn::new(&column.expect("a small column")).expect("histograms");
            for (row, (_, histogram)) in read.histograms.iter().enumerate() {
                assert_eq!(
                    column.get(row).expect("a valid row").as_ref(),
                    Some(histogram)
                );
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 1000), "{outcomes:?}");
}
