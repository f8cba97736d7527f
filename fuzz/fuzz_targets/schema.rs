//! A sort schema that parses prints a text that parses to the same schema.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sortsplit::model::SortSchema;

fuzz_target!(|text: &str| {
    if let Ok(schema) = SortSchema::parse(text) {
        let canonical = schema.to_string();
        let again = SortSchema::parse(&canonical).expect("the canonical text parses");
        assert_eq!(again, schema);
        assert_eq!(again.to_string(), canonical);
    }
});
