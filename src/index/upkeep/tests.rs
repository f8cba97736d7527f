//! Random loads, merges, rewrites, deletes and unloads, against a plain list of rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::TimestampMillisecondType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::core::executor::InProcess;
use crate::index::{
    AppendOptions, CompactOptions, CompactTask, Index, RewriteOptions, RewriteTask, Settings,
    SourceId, Unload,
};
use crate::model::SortSchema;
use crate::model::selector::Selector;
use crate::sort::Duplicates;
use crate::split::read::Query;
use crate::split::{self, WriteOptions};
use crate::storage::Location;
use crate::{Job, Result};

/// A host and a time.
type Row = (String, i64);

const SCHEMAS: [&str; 3] = [
    "host|timestamp/V2",
    "timestamp+/V2",
    "timeseries_id|timestamp+/V2",
];

fn source(number: i64) -> Option<SourceId> {
    (number > 0).then(|| SourceId::of(&number.to_string()))
}

/// A source has mostly a stretch of time to itself, unless they `overlap`.
fn rows_of(number: i64, overlap: bool, random: &mut SmallRng) -> Vec<Row> {
    let first = if overlap { 0 } else { number * 10 };
    let row = |_| {
        let (host, step) = (random.random_range(0..4), random.random_range(0..11));
        (format!("h{host}"), (first + step) * 2000)
    };
    (0..30).map(row).collect()
}

fn batch(rows: &[Row]) -> Result<RecordBatch> {
    let hosts = StringArray::from_iter_values(rows.iter().map(|row| &row.0));
    let times = TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.1));
    let columns: [(_, ArrayRef); 2] = [("host", Arc::new(hosts)), ("timestamp", Arc::new(times))];
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn scanned(index: &Index, job: &Job) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in index.scan(&Query::default(), None, job)? {
        let batch = batch?;
        let hosts = batch["host"].as_string::<i32>().iter().flatten();
        let times = batch["timestamp"].as_primitive::<TimestampMillisecondType>();
        rows.extend(hosts.map(str::to_owned).zip(times.values().iter().copied()));
    }
    rows.sort();
    Ok(rows)
}

fn run_history(seed: u64, duplicates: Duplicates, job: &Job) -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, SmallRng::seed_from_u64(seed));
    let options = WriteOptions {
        row_group_rows: Some(50),
        ..WriteOptions::default()
    };
    let settings = Settings {
        window_secs: Some(60),
        duplicates,
        ..Settings::new(SortSchema::parse(SCHEMAS[0])?, options)
    };
    let index = Index::create(&Location::local(folder.path()), None, settings, false, job)?;
    let mut expected: Vec<(Row, Option<SourceId>)> = Vec::new();
    for _ in 0..20 {
        match random.random_range(0..7) {
            0 | 1 => {
                let mut appender = index.appender(AppendOptions::default(), job)?;
                for _ in 0..4 {
                    let number = random.random_range(0..7);
                    let rows = rows_of(number, seed.is_multiple_of(2), &mut random);
                    appender.set_source(source(number));
                    appender.append(batch(&rows)?.into(), job)?;
                    expected.extend(rows.into_iter().map(|row| (row, source(number))));
                }
                appender.commit(job)?;
            }
            2 => {
                let mut here = InProcess::new(|task: &CompactTask, _, job| task.run(&index, job));
                index.compact(CompactOptions::default(), &mut here, job)?;
            }
            3 => {
                let schema = SortSchema::parse(SCHEMAS[random.random_range(0..3)])?;
                let mut here = InProcess::new(|task: &RewriteTask, _, job| task.run(&index, job));
                index.rewrite(Some(&schema), &RewriteOptions::default(), &mut here, job)?;
            }
            4 => {
                let host = format!("h{}", random.random_range(0..4));
                let query = Query {
                    selector: Selector::parse(&format!("{{host={host:?}}}"))?,
                    ..Query::default()
                };
                index.delete(&query, false, job)?;
                expected.retain(|(row, _)| row.0 != host);
            }
            _ => {
                let gone = source(random.random_range(1..7));
                let unload = Unload {
                    sources: Vec::from_iter(gone),
                    ..Unload::default()
                };
                index.publish_replacing(&[], &[], &unload, job)?;
                expected.retain(|(_, source)| *source != gone);
            }
        }
        let mut counts = BTreeMap::new();
        (expected.iter()).for_each(|(_, source)| *counts.entry(*source).or_insert(0) += 1);
        let mut rows: Vec<_> = expected.iter().map(|(row, _)| row.clone()).collect();
        rows.sort();
        let (found, found_counts) = (scanned(&index, job)?, index.source_rows(job)?);
        if duplicates == Duplicates::Keep {
            assert_eq!((found, found_counts), (rows, counts), "seed {seed}");
        } else {
            assert_eq!(
                BTreeSet::from_iter(found),
                BTreeSet::from_iter(rows),
                "seed {seed}"
            );
            assert!(found_counts.keys().eq(counts.keys()), "seed {seed}");
        }
    }
    for live in index.snapshot(&Query::default(), job)?.splits {
        let location = index.split_location(&live.split_id);
        assert_eq!(split::verify(&location, job)?, [""; 0]);
        assert_eq!(split::read_metadata(&location, job)?, *live);
    }
    Ok(())
}

#[test]
fn rows_keep_their_sources_through_any_history() -> Result<()> {
    (0..8).try_for_each(|seed| run_history(seed, Duplicates::Keep, &Job::default()))
}

#[test]
fn a_repeated_row_stays_until_its_last_source_is_unloaded() -> Result<()> {
    (0..8).try_for_each(|seed| run_history(seed, Duplicates::Drop, &Job::default()))
}
