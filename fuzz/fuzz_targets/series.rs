//! No text makes the readers of InfluxDB's formats, or of series as JSON, panic.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::source::count_rows;

fuzz_target!(|text: &str| {
    for format in ["influx", "influx_csv", "prometheus_json"] {
        let _ = count_rows(text.as_bytes(), Some(format));
    }
});
