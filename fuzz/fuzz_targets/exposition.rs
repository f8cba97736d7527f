//! Exposition text is refused, or gives one row for each line that is no comment.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::source::count_rows;

fuzz_target!(|text: &str| {
    let lines = text.split('\n').map(str::trim_ascii);
    let samples = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .count();
    for format in ["openmetrics", "prometheus", "dump"] {
        // In a text without line feeds, carriage returns end the lines.
        if let Ok(rows) = count_rows(text.as_bytes(), Some(format))
            && text.contains('\n')
        {
            assert_eq!(rows, samples);
        }
    }
});
