//! What was understood of a source, so that a wrong guess is seen before much is stored.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use serde::Serialize;

use super::block_overlap::without_repeats;
use super::columns::{FREE_TEXT, fold};
use super::file::{FileReader, Reading};
use super::files::SourceFile;
use crate::core::time::{TimeUnit, duration_text, time_text};
use crate::core::types::{is_string, value_type};
use crate::core::words::counted;
use crate::model::{LOGS, METRICS, Role, Roles, TRACES, names, time, unite};
use crate::series::Series;
use crate::{Error, Job, Result, Table};

/// How many files a brief look takes rows from, and a thorough one.
const FILES: [usize; 2] = [3, 24];
/// How many blocks of rows are read of a small file, or of any in a thorough look.
const BLOCKS: usize = 4;
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// A split with fewer rows spends a noticeable share of its bytes on its footer.
const FEW_ROWS: u64 = 10_000;
/// So few splits do no harm, however small they are.
const FEW_SPLITS: u64 = 20;
/// The windows that are advised: an hour, a day, a week, a month and a year.
const WINDOWS_SECS: [u64; 5] = [3600, 86_400, 7 * 86_400, 30 * 86_400, 365 * 86_400];
/// What exports call the metric's name, as [`fold`] spells it. Any of them may also be a true tag.
const METRIC_HEADERS: [&str; 6] = ["metric", "name", "measurement", "counter", "kpi", "item"];

/// The kind of telemetry that rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    /// Samples, or a column of numbers for each metric.
    Metrics,
    /// Log records and other events.
    Logs,
    /// Spans.
    Traces,
}

impl Signal {
    /// What a table's columns show it to be.
    pub fn of(table: &Schema) -> Self {
        let folded: Vec<_> = table.fields().iter().map(|f| fold(f.name())).collect();
        let has = |wanted: &[&str]| folded.iter().any(|name| wanted.contains(&&**name));
        let has_length =
            (folded.iter()).any(|name| name.starts_with("duration") || name.starts_with("endtime"));
        let is_span = has(&["operationname"])
            || (has(&["traceid"])
                && (has(&["parentid", "parentspanid"])
                    || (has_length && has(&["spanid", "id", "spanname"]))));
        let has_message =
            has(&FREE_TEXT) || has(&["level", "severity", "severitytext", "loglevel", "content"]);
        let has_numbers = table
            .fields()
            .iter()
            .any(|field| field.data_type().is_numeric() && !names::is_time(field.name()));
        match () {
            _ if has(&["metricname"]) => Self::Metrics,
            _ if is_span && !has(&["message", "msg", "body", "level"]) => Self::Traces,
            _ if has(&["operationname"]) => Self::Traces,
            _ if has(&["value"]) && !has(&["message", "msg", "body", "log"]) => Self::Metrics,
            _ if has_message || has(&["servicename"]) || !has_numbers => Self::Logs,
            _ => Self::Metrics,
        }
    }

    /// The sort schema that suits it.
    pub fn preset(self) -> &'static str {
        [METRICS, LOGS, TRACES][self as usize]
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["metrics", "logs", "traces"][*self as usize])
    }
}

/// One column, as it was understood.
#[derive(Clone, Debug, Serialize)]
pub struct SourceColumn {
    /// Its name.
    pub name: String,
    /// Its type, in the words of `types=` where they have one.
    #[serde(rename = "type")]
    pub type_name: String,
    /// `name`, `type`, `time`, `sample`, `tag` or `payload`.
    pub role: &'static str,
}

/// The time column, as it was understood.
#[derive(Clone, Debug, Serialize)]
pub struct SourceTimes {
    /// Its name.
    pub column: String,
    /// The earliest time seen, as RFC 3339 text.
    pub first: Option<String>,
    /// The latest.
    pub last: Option<String>,
    /// The second of each run of rows that share one.
    #[serde(skip)]
    seconds: Vec<i64>,
    /// Whether a time has digits past the microsecond.
    #[serde(skip)]
    has_nanos: bool,
}

/// What some rows of a source show. Every count is of those rows.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The formats of the files that were looked at.
    pub formats: Vec<String>,
    /// The kind of telemetry.
    pub signal: Signal,
    /// The sort schema that suits it.
    pub preset: &'static str,
    /// How many rows were looked at.
    pub num_rows: u64,
    /// Whether those are all that the source has.
    pub is_whole: bool,
    /// The time column, if there is one.
    pub time: Option<SourceTimes>,
    /// Every column.
    pub columns: Vec<SourceColumn>,
    /// How many sets of labels the rows have, if they are metrics.
    pub num_series: Option<u64>,
    /// The window that [`Self::with_window`] was given.
    pub window: Option<String>,
    /// How many such windows the rows lie in. Each takes at least one split.
    pub num_windows: Option<u64>,
    /// Options that would probably serve better.
    pub advice: Vec<String>,
}

fn type_name(data_type: &DataType) -> String {
    match value_type(data_type) {
        text if is_string(text) => "string".into(),
        DataType::Null => "empty".into(),
        DataType::Boolean => "bool".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Time32(_) | DataType::Time64(_) => "time of day".into(),
        other => (other.to_string().split('(').next().unwrap_or_default()).to_lowercase(),
    }
}

impl SourceTimes {
    fn of(table: &Table, position: usize) -> Result<Self> {
        let field = table.schema.field(position);
        let chunks = table
            .chunks(position)
            .filter(|_| time::has_ticks(field.data_type()));
        let chunks = chunks
            .map(|chunk| time::ticks(chunk))
            .collect::<Result<Vec<_>>>()?;
        let ticks = || chunks.iter().flatten().flatten();
        let range = ticks().min().zip(ticks().max());
        let unit = time::unit_of(field, None, range);
        let text = |ticks: Option<i64>| Some(time_text(unit?.to_nanos(ticks?)));
        let has_nanos = (table.chunks(position))
            .any(|chunk| time::coarsest_unit(chunk).is_ok_and(|unit| unit == TimeUnit::Nanosecond));
        let mut seconds = Vec::new();
        for second in ticks().filter_map(|ticks| Some(ticks.div_euclid(unit?.per_second()))) {
            if seconds.last() != Some(&second) {
                seconds.push(second);
            }
        }
        Ok(Self {
            column: field.name().clone(),
            first: text(range.map(|range| range.0)),
            last: text(range.map(|range| range.1)),
            seconds,
            has_nanos,
        })
    }
}

/// Advice, if a window of `window_secs` cuts `rows` into many `splits` that are too small.
pub fn window_advice(window_secs: u64, splits: u64, rows: u64) -> Option<String> {
    let per_split = rows / splits.max(1);
    let is_enough = |secs: &u64| {
        let joined = secs / window_secs.max(1);
        per_split * joined >= FEW_ROWS || splits <= FEW_SPLITS * joined
    };
    let longer = WINDOWS_SECS.into_iter().filter(|secs| *secs > window_secs);
    let better = longer.clone().find(is_enough).or(longer.max())?;
    (!is_enough(&window_secs)).then(|| {
        format!(
            "{splits} splits of about {} each waste space; an index with \
             window=\"{}\" suits these rows better",
            counted(per_split, "row"),
            duration_text(better)
        )
    })
}

impl Summary {
    /// Looks at all of a table. `time_column` and `tags` are as for a split.
    pub fn of_table(
        table: &Table,
        time_column: Option<&str>,
        tags: Option<&[String]>,
        job: &Job,
    ) -> Result<Self> {
        let schema = &*table.schema;
        let time = time::find_column(schema, time_column)?;
        let (roles, signal) = (Roles::of(schema, time, tags)?, Signal::of(schema));
        let column = |at: usize| SourceColumn {
            name: schema.field(at).name().clone(),
            type_name: type_name(schema.field(at).data_type()),
            role: match roles.at(at) {
                Role::Name => "name",
                Role::Type => "type",
                Role::Time => "time",
                Role::Sample => "sample",
                Role::Label | Role::LabelMap => "tag",
                Role::Payload => "payload",
            },
        };
        let count_series =
            || Ok::<_, Error>(Series::of(table, &roles.labels(), job)?.first_rows.len() as u64);
        let mut summary = Self {
            formats: Vec::new(),
            signal,
            preset: signal.preset(),
            num_rows: table.num_rows() as u64,
            is_whole: true,
            time: time.map(|at| SourceTimes::of(table, at)).transpose()?,
            columns: (0..schema.fields().len()).map(column).collect(),
            num_series: (signal == Signal::Metrics).then(count_series).transpose()?,
            window: None,
            num_windows: None,
            advice: Vec::new(),
        };
        let is_number = |at: &usize| schema.field(*at).data_type().is_numeric();
        let is_wide = roles.find(Role::Sample).is_none() && roles.find(Role::Name).is_none();
        if signal == Signal::Metrics
            && is_wide
            && roles.having(&[Role::Payload]).iter().any(is_number)
        {
            let advice = "if each column of numbers is a metric, give unpivot=\"*\" to get series";
            summary.advice.push(advice.into());
        }
        let may_name_metrics = |column: &&SourceColumn| {
            column.role == "tag" && METRIC_HEADERS.contains(&fold(&column.name).as_str())
        };
        if roles.find(Role::Sample).is_some()
            && roles.find(Role::Name).is_none()
            && let Some(column) = summary.columns.iter().find(may_name_metrics)
        {
            summary.advice.push(format!(
                "if {name:?} names the metric, give rename={{{name:?}: \"metric_name\"}}, so that \
                 selectors find it",
                name = column.name
            ));
        }
        let is_time_tag =
            |column: &&SourceColumn| column.role == "tag" && fold(&column.name).contains("time");
        let rows = summary.num_rows;
        if summary
            .num_series
            .is_some_and(|series| series * 2 > rows && rows > 1)
            && let Some(column) = summary.columns.iter().find(is_time_tag)
        {
            summary.advice.push(format!(
                "most rows are a series of their own; if the tag {name:?} is a time, give drop=[{name:?}]",
                name = column.name
            ));
        }
        Ok(summary)
    }

    /// Looks at the first rows of some of the files, from the first to the last, and at more if it
    /// `is_thorough`. Files that cannot be read are left to whoever loads them; None if all are so.
    pub fn of_files(
        files: &[SourceFile],
        reading: &Reading,
        is_thorough: bool,
        tags: Option<&[String]>,
        job: &Job,
    ) -> Result<Option<Self>> {
        let mut reading = reading.clone();
        (reading.buffer_bytes, reading.saves_rejects) = (0, false);
        let files = &without_repeats(files.to_vec(), &reading);
        let count = FILES[usize::from(is_thorough)].min(files.len());
        let spread = (0..count).map(|step| &files[step * (files.len() - 1) / (count - 1).max(1)]);
        let look = |file| {
            FirstRows::of(file, &reading, is_thorough, job)
                .ok()
                .filter(|rows| !rows.batches.is_empty())
        };
        let mut seen: Vec<_> = spread.filter_map(look).collect();
        if seen.is_empty() {
            seen.extend(files.iter().find_map(look));
        }
        job.check()?;
        let is_whole = seen.len() == files.len() && seen.iter().all(|rows| rows.is_whole);
        let formats: BTreeSet<_> = seen.iter().map(|rows| rows.format.to_owned()).collect();
        let Some(time) = seen.first().map(|rows| rows.time_column.clone()) else {
            return Ok(None);
        };
        let united = |seen: &[FirstRows]| {
            let batches = seen.iter().flat_map(|rows| rows.batches.iter().cloned());
            unite(batches.collect(), |schema| schema)
        };
        let Ok(table) = united(&seen).or_else(|_| united(&seen[..1])) else {
            return Ok(None);
        };
        // A tag that the caller names may be in a file that was not looked at.
        let is_seen = |tag: &&String| table.schema.index_of(tag).is_ok();
        let tags: Option<Vec<_>> = tags.map(|tags| tags.iter().filter(is_seen).cloned().collect());
        Ok(Some(Self {
            formats: formats.into_iter().collect(),
            is_whole,
            ..Self::of_table(&table, time.as_deref(), tags.as_deref(), job)?
        }))
    }

    /// Adds how the rows fall into windows of this length.
    #[must_use]
    pub fn with_window(mut self, window_secs: Option<u64>) -> Self {
        if let Some((secs, time)) = window_secs.zip(self.time.as_ref()) {
            let length = secs.max(1).cast_signed();
            let windows: BTreeSet<_> = time
                .seconds
                .iter()
                .map(|at| at.div_euclid(length))
                .collect();
            let count = windows.len() as u64;
            (self.window, self.num_windows) = (Some(duration_text(secs)), Some(count));
            let advice = window_advice(secs, count, self.num_rows);
            self.advice.extend(advice.filter(|_| self.is_whole));
            if time.has_nanos {
                let advice = "Polars and DuckDB refuse nanoseconds in a Delta table; to read the \
                              index that way, give time_resolution=\"us\"";
                self.advice.push(advice.into());
            }
        }
        self
    }
}

/// The start of one file.
struct FirstRows {
    format: &'static str,
    time_column: Option<String>,
    batches: Vec<RecordBatch>,
    is_whole: bool,
}

impl FirstRows {
    fn of(file: &SourceFile, reading: &Reading, is_thorough: bool, job: &Job) -> Result<Self> {
        let mut reader = FileReader::open(file, reading, job)?;
        let is_cheap = is_thorough || file.size_bytes <= SMALL_FILE_BYTES;
        let (mut blocks_left, mut batches) = (if is_cheap { BLOCKS } else { 1 }, Vec::new());
        while blocks_left > 0
            && let Some(batch) = reader.next().transpose()?
        {
            batches.push(batch);
            blocks_left -= usize::from(!reader.has_batches_ready());
        }
        let time = batches
            .first()
            .and_then(|rows| reader.rules().time_in(rows.schema_ref()));
        Ok(Self {
            format: reader.rules().format,
            time_column: time.map(str::to_owned),
            is_whole: blocks_left > 0,
            batches,
        })
    }
}
