//! Seeded cases for the encoders, most of them for the checks of [`super::round_trip`].

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::dictionary::CodedValues;
use super::frames::by_value;
use super::raw::RawPage;
use crate::Error;
use crate::core::job::{catch_decoder_panic, catch_panic};
use crate::split::round_trip::Case;

fn cases() -> impl Strategy<Value = Case> {
    // Numbers of every width in bits, so that deltas and codes are packed in every width too.
    let number = || (any::<i64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
    let start = prop_oneof![number(), Just(i64::MIN), Just(i64::MAX), -2..3_i64];
    let values = proptest::option::weighted(0.8, (start, prop_oneof![Just(0), number()]));
    let stretch = (values, prop_oneof![0..4_u8, any::<u8>()], any::<bool>());
    (vec(stretch, 0..40), any::<[u8; 3]>()).prop_map(
        |(stretches, [data_type, encoding, page_rows])| Case {
            stretches,
            data_type,
            encoding,
            page_rows,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_parquet_crate_decodes_our_pages(case in cases()) {
        case.check_encoders()?;
    }

    #[test]
    fn we_decode_the_parquet_crates_pages(case in cases()) {
        case.check_decoders(&[])?;
    }

    #[test]
    fn no_damage_makes_our_code_panic(case in cases(), damage in vec(any::<(u16, u8)>(), 1..6)) {
        case.check_decoders(&damage)?;
    }

    #[test]
    fn deltas_in_whole_bytes_are_decoded(mut case in cases(), times in 1..12_usize) {
        // Only a trial chooses that encoding, where long stretches of integers repeat.
        case.stretches = case.stretches.repeat(times);
        case.data_type %= 2;
        case.check_encoders()?;
    }

    #[test]
    fn zstd_decodes_our_matches(
        width in 3..40_usize,
        steps in vec((0..4_u8, any::<u64>(), prop_oneof![0..20_usize, 0..9000_usize]), 0..80),
    ) {
        let mut page = RawPage::default();
        for (kind, seed, length) in steps {
            let (mut random, end) = (fastrand::Rng::with_seed(seed), page.bytes.len());
            let distance = width * random.usize(1..=(end / width).max(1));
            for at in end..end + length {
                page.bytes.push(match kind {
                    0 | 1 if at >= distance && (kind == 0 || random.u8(..9) > 0) => {
                        page.bytes[at - distance]
                    }
                    2 => random.u8(..2),
                    _ => random.u8(..),
                });
            }
            if random.u8(..20) == 0 {
                page.cut(0);
            }
        }
        prop_assert!(zstd::decode_all(&by_value(&page, width)?[..])? == page.bytes);
    }
}

#[test]
fn no_match_reaches_past_the_window_of_every_decoder() {
    let (mut page, mut random) = (RawPage::default(), fastrand::Rng::with_seed(0));
    page.bytes.resize_with(1 << 12, || random.u8(..));
    page.bytes.resize(9 << 20, 0);
    page.bytes.extend_from_within(..1 << 12);
    let frame = by_value(&page, 8).unwrap();
    let mut decoder = zstd::Decoder::new(&frame[..]).unwrap();
    decoder.window_log_max(23).unwrap();
    let mut decoded = Vec::new();
    std::io::copy(&mut decoder, &mut decoded).unwrap();
    assert!(decoded == page.bytes);
}

#[test]
fn a_dictionary_is_in_order_of_first_sight_on_any_threads() {
    let mut random = fastrand::Rng::with_seed(0);
    let values: Vec<u64> = (0..900_000).map(|at| random.u64(..=at / 9) << 32).collect();
    let entries: indexmap::IndexSet<u64> = values.iter().copied().collect();
    let codes = values.iter().map(|value| entries.get_index_of(value));
    let codes: Vec<u32> = codes.map(|code| code.unwrap() as u32).collect();
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
        pool.build().unwrap().install(|| {
            let coded = CodedValues::new(&values, entries.len()).unwrap();
            assert!(coded.entries.iter().eq(&entries) && coded.codes == codes);
            assert!(CodedValues::new(&values, entries.len() - 1).is_none());
        });
    }
}

#[test]
fn only_another_crates_panic_means_damage() {
    let theirs = catch_decoder_panic(|| Ok::<_, Error>(bytes::Bytes::new().slice(1..2)));
    assert!(matches!(
        theirs.unwrap_err().in_file("f"),
        Error::Corrupt(_)
    ));
    let ours = || -> crate::Result<()> { panic!("a fault") };
    for outcome in [catch_decoder_panic(ours), catch_panic(ours)] {
        assert!(matches!(
            outcome.unwrap_err().in_file("f"),
            Error::Internal(_)
        ));
    }
}
