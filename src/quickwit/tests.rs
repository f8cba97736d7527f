//! Quickwit's spelling of schemas, against what its engine made of each.

use serde_json::Value;

use super::{from_quickwit, to_quickwit};
use crate::model::SortSchema;

fn vectors() -> impl Iterator<Item = Value> {
    include_str!("../../tests/data/quickwit/schemas.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
}

fn columns(vector: &Value) -> Vec<(&str, bool)> {
    let columns = vector["columns"].as_array().unwrap().iter();
    columns
        .map(|column| {
            (
                column["name"].as_str().unwrap(),
                column["direction"] == "desc",
            )
        })
        .collect()
}

#[test]
fn what_the_engine_accepts_is_read_with_its_meaning() {
    let mut read = 0;
    for vector in vectors().filter(|vector| vector["accepted"] == true) {
        let (text, expected) = (vector["input"].as_str().unwrap(), columns(&vector));
        // Our grammar has no spelling for these names.
        if expected
            .iter()
            .any(|(name, _)| name.is_empty() || name.trim_matches([' ', '+', '-']) != *name)
        {
            continue;
        }
        let schema = from_quickwit(text).unwrap();
        let found: Vec<_> = schema
            .sort_columns()
            .iter()
            .map(|column| (column.name.as_str(), column.descending))
            .collect();
        assert_eq!(found, expected, "{text}");
        read += 1;
    }
    assert!(read > 50);
}

#[test]
fn what_we_write_means_the_same_to_the_engine() {
    let mut written = 0;
    for vector in vectors() {
        let text = vector["input"].as_str().unwrap();
        let Ok(schema) = SortSchema::parse(text) else {
            continue;
        };
        if to_quickwit(&schema).is_ok_and(|ours| ours == text) {
            assert_eq!(vector["accepted"], true, "{text}");
            let ours: Vec<_> = schema
                .sort_columns()
                .iter()
                .map(|column| (column.name.as_str(), column.descending))
                .collect();
            assert_eq!(ours, columns(&vector), "{text}");
            written += 1;
        }
    }
    assert!(written > 5);
}
