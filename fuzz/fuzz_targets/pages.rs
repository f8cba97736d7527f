//! Our page encoders and decoders agree with the parquet crate's, and no damage makes ours panic.

#![no_main]

#[path = "../../src/split/round_trip.rs"]
mod round_trip;

use libfuzzer_sys::fuzz_target;
use round_trip::{Case, Stretch};
// The shared checks name these as parts of their own crate.
use sortsplit::*;

fuzz_target!(|input: ([u8; 3], Vec<Stretch>, Vec<(u16, u8)>)| {
    let ([data_type, encoding, page_rows], stretches, damage) = input;
    let case = Case {
        stretches,
        data_type,
        encoding,
        page_rows,
    };
    case.check_encoders()
        .expect("our pages are written and read");
    case.check_decoders(&damage)
        .expect("the crate's pages are read");
});
