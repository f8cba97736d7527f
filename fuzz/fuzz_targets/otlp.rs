//! No bytes make the OTLP reader panic, and a request gives the same rows bare as in a frame.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::source::count_rows;

fuzz_target!(|bytes: &[u8]| {
    let bare = count_rows(bytes, Some("otlp_proto"));
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    if let (Ok(bare), Ok(framed)) = (bare, count_rows(&framed, Some("otlp_proto")))
        && bytes.starts_with(b"\x0a")
    {
        assert_eq!(bare, framed);
    }
});
