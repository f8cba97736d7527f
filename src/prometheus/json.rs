//! Series as JSON: the answers of Prometheus's HTTP API, and the lines of VictoriaMetrics' export.
//!
//! ```text
//! {"status": "success", "data": {"resultType": "matrix", "result": [<series>, ...]}}
//! {"metric": {"__name__": "up"}, "values": [[1706702400.5, "1"], ...]}          query_range
//! {"metric": {"__name__": "up"}, "value": [1706702400.5, "1"]}                  query
//! {"metric": {"__name__": "up"}, "values": [1], "timestamps": [1706702400500]}  VictoriaMetrics
//! ```

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{LabelName, names};
use crate::source::cells::{CellType, Fault, Times, shown};
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::json::records::{Members, Text, cause, each, first};
use crate::source::text::rows::ParsedRows;
use crate::source::text::{Faults, Parsed, Parser};
use crate::{Job, Result};

const TIME: usize = 0;
const VALUE: usize = 1;

/// The start of an answer or of a series.
static START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x-u) ^ [\s\[]* \{ \s* <members> (?:
          "errorType" <is> <string> \s*,\s* "error" \s*:
        | "data" <is> \{ \s* (?: "resultType" | "result" <is> \[ \s* (?: \{ \s* "(?: metric | values? )" <is> [\[{] | \] \s*,\s* "resultType" ) )
        | "timestamps" <is> <flat> \s*,\s* <members> "metric" <is> \{
        | "values" <is> \[ (?: \s* <flat> \s* ,? )+ \s* \] \s*,\s* "metric" <is> \{
        | "metric" <is> \{ (?: <string> | [^"{}] )* \} \s*,\s* <members> (?:
            "(?: timestamps | histograms? )" <is> \[
          | "values" <is> \[ \s* \[
          | "value" <is> \[ [^,\]]+ , \s* " ))"#;
    let pattern = pattern
        .replace(
            "<members>",
            r#"(?: "\w+" <is> (?: <string> | \w+ | <flat> ) \s*,\s* )*"#,
        )
        .replace("<flat>", r"\[ [^\[\]{}]* \]")
        .replace("<string>", r#"" (?: [^"\\] | \\. )* ""#)
        .replace("<is>", r"\s*:\s*");
    Regex::new(&pattern).expect("the pattern is valid")
});

inventory::submit!(Format {
    names: &["prometheus_json", "victoriametrics"],
    decoder: FormatDecoder::Text(
        |head, _| (START.is_match(head.text.as_bytes())).then_some(Evidence::Signature),
        |_, _, plan, job| {
            plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
            let (times, job) = (plan.notation.times.clone(), job.clone());
            Ok(Box::new(JsonSeries { times, job }))
        }
    ),
});

/// An answer, or one series.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, 'a: 'de"))]
struct Answer<'a> {
    error: Option<Text<'a>>,
    warnings: Option<Vec<Text<'a>>>,
    #[serde(rename = "isPartial")]
    is_partial: bool,
    data: Option<AnswerData<'a>>,
    metric: Option<Members<'a>>,
    value: Option<[&'a RawValue; 2]>,
    values: Option<&'a RawValue>,
    timestamps: Option<Vec<&'a RawValue>>,
    #[serde(alias = "histogram")]
    histograms: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct AnswerData<'a> {
    #[serde(rename = "resultType")]
    kind: Text<'a>,
    result: &'a RawValue,
}

fn parsed<'a, T: Deserialize<'a>>(json: &'a str, what: &str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(|error| format!("in {what}, {}", cause(&error)).into())
}

struct JsonSeries {
    times: Times,
    job: Job,
}

impl JsonSeries {
    fn answer(&self, answer: &Answer, rows: &mut ParsedRows) -> Result<(), Fault> {
        if let Some(Text(error)) = &answer.error {
            return Err(format!("the query failed with {}; run it again", shown(error)).into());
        }
        let partial = answer.is_partial.then_some("it is partial");
        let warnings = answer.warnings.iter().flatten().map(|warning| &*warning.0);
        if let Some(warning) = warnings.chain(partial).next() {
            (self.job).warn(format!("a server warned of its answer: {}", shown(warning)));
        }
        let Some(AnswerData { kind, result }) = &answer.data else {
            return self.series(answer, rows);
        };
        match &*kind.0 {
            "matrix" | "vector" => parsed::<Option<Vec<&RawValue>>>(result.get(), "its result")?
                .iter()
                .flatten()
                .try_for_each(|series| self.series(&parsed(series.get(), "a series")?, rows)),
            "scalar" => {
                let set = self.labels(&Members(Vec::new()), rows)?;
                self.sample(set, parsed(result.get(), "its result")?, rows)
            }
            other => Err(format!(
                "its resultType is {}, which holds no samples; save a matrix or a vector",
                shown(other)
            )
            .into()),
        }
    }

    fn labels(&self, labels: &Members, rows: &mut ParsedRows) -> Result<u32, Fault> {
        for (Text(name), value) in &labels.0 {
            let (key, Text(value)) = (
                rows.tags.label_key(LabelName::new(name)),
                parsed(value, "a label")?,
            );
            if !rows.tags.push(key, &value) {
                return Err(format!("the label {} appears twice", shown(name)).into());
            }
        }
        if !labels
            .0
            .iter()
            .any(|(name, _)| name.0 == LabelName::METRIC.as_str())
        {
            self.job.warn(
                "some series have no metric name, as those of rate() or sum() do; to tell them \
                 from another query's, give constants={\"metric_name\": \"NAME\"}",
            );
        }
        Ok(rows.tags.end_set())
    }

    fn series(&self, series: &Answer, rows: &mut ParsedRows) -> Result<(), Fault> {
        if series.histograms.is_some() {
            let cause = "native histograms are not read from JSON; read them from the server, or \
                         query histogram_count() and histogram_sum()";
            return Err(cause.into());
        }
        let labels = (series.metric.as_ref())
            .ok_or("this object has neither the \"data\" of an answer nor a series' \"metric\"")?;
        let set = self.labels(labels, rows)?;
        match (series.values, &series.timestamps, series.value) {
            (Some(values), Some(times), _) => {
                let values: Vec<&RawValue> = parsed(values.get(), "its values")?;
                if values.len() != times.len() {
                    let (values, times) = (values.len(), times.len());
                    return Err(format!("it has {values} values for {times} timestamps").into());
                }
                let mut samples = times.iter().zip(values).map(|(time, value)| [*time, value]);
                samples.try_for_each(|pair| self.sample(set, pair, rows))
            }
            (Some(pairs), None, _) => parsed::<Vec<_>>(pairs.get(), "its values")?
                .into_iter()
                .try_for_each(|pair| self.sample(set, pair, rows)),
            (None, _, Some(pair)) => self.sample(set, pair, rows),
            (None, _, None) => Err("a series has neither \"values\" nor a \"value\"".into()),
        }
    }

    #[inline]
    fn sample(&self, set: u32, pair: [&RawValue; 2], rows: &mut ParsedRows) -> Result<(), Fault> {
        let [time, value] = pair.map(|raw| raw.get().trim_matches('"'));
        let nanos = self.times.nanos(time)?;
        let value = match value {
            // VictoriaMetrics writes NaN so.
            "null" => f64::NAN,
            _ => fast_float2::parse(value)
                .map_err(|_| format!("the value {} is not a number", shown(value)))?,
        };
        match self.time_kind() {
            CellType::Millis => rows.set(TIME, nanos.div_euclid(1_000_000)),
            _ => rows.set(TIME, nanos),
        }
        rows.set(VALUE, value.to_bits() as i64);
        rows.end_row(set);
        Ok(())
    }

    /// Both servers keep milliseconds.
    fn time_kind(&self) -> CellType {
        self.times
            .unit
            .map_or(CellType::Millis, |_| CellType::Nanos)
    }
}

impl Parser for JsonSeries {
    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut rows = ParsedRows::with_columns(&[
            (names::TIMESTAMP, self.time_kind()),
            (names::VALUE, CellType::Value),
        ]);
        let unfinished = each(text, is_last, faults, |text| {
            let ((answer, length), before) = (first(text)?, rows.len());
            let outcome = self.answer(&answer, &mut rows);
            Ok((length, outcome.inspect_err(|_| rows.truncate(before))))
        });
        rows.finish(unfinished)
    }
}
