//! Seeded cases for the checks of [`super::round_trip`].

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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
