//! Files of line protocol. The measurement and the tags of a series are parsed once per block.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::samples::{FieldValue, Samples, TextFields};
use super::scan::{InfluxPoint, Unscanned, unescaped};
use crate::model::names;
use crate::source::cells::{Fault, NO_TIME, Times, shown};
use crate::source::dictionary::{NULL, TextDictionary};
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::text::blocks::Block;
use crate::source::text::{Faults, Parsed, Parser};
use crate::{Error, Job, Result};

/// How many lines tell the format.
const SAMPLED_LINES: usize = 20;
/// In an export of InfluxDB 1, this comment stands above the points of each database.
const DATABASE: &str = "# CONTEXT-DATABASE:";
/// The digits of a time in nanoseconds, from 2001 on.
const NANOS_DIGITS: usize = 19;

inventory::submit!(Format {
    names: &["influx"],
    decoder: FormatDecoder::Text(evidence, |head, _, plan, job| {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        Ok(Box::new(LineProtocol {
            times: plan.notation.times.clone(),
            default_nanos: plan.default_nanos,
            database: databases(head).next().map(str::to_owned),
            text_fields: Mutex::default(),
            job: job.clone(),
        }))
    }),
});

/// Whether a line is a comment, or the statement that an export of InfluxDB 1 begins with.
#[inline]
fn is_remark(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("CREATE DATABASE ")
}

fn databases(block: &Block) -> impl Iterator<Item = &str> {
    let starts = memchr::memmem::find_iter(block.text.as_bytes(), DATABASE);
    starts.filter_map(|at| Some(block.text[at + DATABASE.len()..].lines().next()?.trim()))
}

fn evidence(head: &Block, ending: &str) -> Option<Evidence> {
    let is_point = |line: &str| {
        let mut point = InfluxPoint::default();
        let is_whole = !matches!(point.scan(line), Err(Unscanned::Bad(_)));
        let (measurement, mut tags) = point.tags();
        // Logfmt, JSON and Prometheus's text have these characters in their first word.
        is_whole && !measurement.contains(['=', '{', '"']) && tags.all(|tag| tag.is_ok())
    };
    let lines = head.text.lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !is_remark(line));
    let points: Vec<_> = lines.take(SAMPLED_LINES).map(is_point).collect();
    let count = points.iter().filter(|is_point| **is_point).count();
    if count > 0 && count * 2 >= points.len() + usize::from(!points[0]) {
        return Some(Evidence::Content);
    }
    matches!(ending, "lp" | "influx").then_some(Evidence::Name)
}

struct LineProtocol {
    times: Times,
    default_nanos: Option<i64>,
    /// The database that the file is an export of, if it says.
    database: Option<String>,
    text_fields: Mutex<TextFields>,
    job: Job,
}

/// The points of one block.
struct BlockPoints<'a> {
    parser: &'a LineProtocol,
    samples: Samples,
    series: TextDictionary,
    fields: TextDictionary,
    /// The tag set for each series and field, by their codes.
    sets: HashMap<(i32, i32), u32>,
    /// The series whose tags `samples` has in hand.
    begun: i32,
    last_time: (&'a str, i64),
    text_fields: TextFields,
}

impl<'a> BlockPoints<'a> {
    #[inline]
    fn nanos(&mut self, time: &'a str) -> Result<i64, Fault> {
        let (times, default) = (&self.parser.times, self.parser.default_nanos);
        if time.is_empty() {
            return default.ok_or_else(|| NO_TIME.into());
        }
        if time != self.last_time.0 {
            let is_nanos = time.len() == NANOS_DIGITS && times.unit.is_none();
            let plain = is_nanos.then(|| time.parse().ok()).flatten();
            self.last_time = (time, plain.map_or_else(|| times.nanos(time), Ok)?);
        }
        Ok(self.last_time.1)
    }

    #[cold]
    fn new_set(&mut self, point: &InfluxPoint, series: i32, field: &str) -> Result<u32, Fault> {
        if self.begun != series {
            self.begun = NULL;
            let (measurement, mut tags) = point.tags();
            if measurement.is_empty() {
                return Err("the point has no measurement".into());
            }
            self.samples.begin(&unescaped(measurement));
            tags.try_for_each(|tag| tag.and_then(|[name, value]| self.samples.tag(&name, &value)))?;
            self.begun = series;
        }
        self.samples.series(&unescaped(field))
    }

    #[inline]
    fn add(&mut self, point: &InfluxPoint<'a>) -> Result<(), Fault> {
        let (nanos, series) = (self.nanos(point.time)?, self.series.code(point.series));
        for &(field, value) in &point.fields {
            if matches!(value, FieldValue::Text) {
                self.text_fields.note(field);
                continue;
            }
            let codes = (series, self.fields.code(field));
            let set = match self.sets.get(&codes) {
                Some(set) => *set,
                None => {
                    let set = self.new_set(point, series, field)?;
                    *self.sets.entry(codes).or_insert(set)
                }
            };
            self.samples.add(set, nanos, value);
        }
        Ok(())
    }
}

impl Parser for LineProtocol {
    fn survey(&mut self, block: &Block) -> Result<()> {
        let first = self.database.as_deref();
        match first.and_then(|first| Some((first, databases(block).find(|name| *name != first)?))) {
            Some((first, other)) => Err(Error::Source(format!(
                "it holds the databases {} and {}, whose series would mix; export one at a time, \
                 with influx_inspect export -database",
                shown(first),
                shown(other)
            ))),
            None => Ok(()),
        }
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut points = BlockPoints {
            parser: self,
            samples: Samples::default(),
            series: TextDictionary::default(),
            fields: TextDictionary::default(),
            sets: HashMap::default(),
            begun: NULL,
            last_time: ("", 0),
            text_fields: TextFields::default(),
        };
        let (mut point, mut rest, mut unfinished) = (InfluxPoint::default(), text, None);
        loop {
            rest = rest.trim_ascii_start();
            let (start, before) = (text.len() - rest.len(), points.samples.rows.len());
            let line_end = || &rest[rest.find('\n').unwrap_or(rest.len())..];
            let (after, outcome) = match rest {
                "" => break,
                _ if is_remark(rest) => (line_end(), Ok(())),
                _ => match point.scan(rest) {
                    Ok(after) => (after, points.add(&point)),
                    Err(Unscanned::Bad(fault)) => (line_end(), Err(fault)),
                    Err(Unscanned::Unclosed) if is_last => {
                        (line_end(), Err("a string's quote is never closed".into()))
                    }
                    Err(Unscanned::Unclosed) => {
                        unfinished = Some(start);
                        break;
                    }
                },
            };
            rest = after;
            if let Err(fault) = outcome {
                points.samples.rows.truncate(before);
                if !faults.add(start..text.len() - rest.len(), fault) {
                    break;
                }
            }
        }
        points.text_fields.has_samples = points.samples.rows.len() > 0;
        self.text_fields.lock().join(&points.text_fields);
        points.samples.rows.finish(unfinished)
    }

    fn finish(&self) -> Result<()> {
        self.text_fields.lock().report(&self.job)
    }
}
