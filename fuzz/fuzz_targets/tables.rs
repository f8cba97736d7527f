//! No text makes the detection of formats, or the CSV, JSON and OTLP readers, panic.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::source::count_rows;

fuzz_target!(|bytes: &[u8]| {
    for format in [None, Some("csv"), Some("jsonl")] {
        let _ = count_rows(bytes, format);
    }
});
