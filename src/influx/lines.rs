//! Files of line protocol. The measurement and the tags of a series are parsed once per block.

use foldhash::HashMap;

use super::samples::{FieldValue, Samples};
use super::scan::{InfluxPoint, Unscanned, unescaped, unescaped_string};
use crate::model::names;
use crate::source::cells::{Fault, NO_TIME, Times, shown};
use crate::source::dictionary::{NULL, TextDictionary};
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::text::blocks::Block;
use crate::source::text::{Faults, Parsed, Parser};
use crate::{Error, Result};

/// How many lines tell the format.
const SAMPLED_LINES: usize = 20;
/// In an export of InfluxDB 1, comments say where the points below them were kept. Each is here
/// with what it names, and the flag that exports only one of those.
const CONTEXTS: [[&str; 3]; 2] = [
    ["# CONTEXT-DATABASE:", "databases", "-database"],
    [
        "# CONTEXT-RETENTION-POLICY:",
        "retention policies",
        "-retention",
    ],
];
/// The digits of a time in nanoseconds, from 2001 on.
const NANOS_DIGITS: usize = 19;

inventory::submit!(Format {
    names: &["influx"],
    decoder: FormatDecoder::Text(evidence, |_, _, plan, _| {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        Ok(Box::new(LineProtocol {
            times: plan.notation.times.clone(),
            default_nanos: plan.default_nanos,
            drops_text: plan.drops(names::INFLUX_TEXT),
            contexts: Default::default(),
        }))
    }),
});

/// Whether a line is a comment, or the statement that an export of InfluxDB 1 begins with.
#[inline]
fn is_remark(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("CREATE DATABASE ")
}

/// What follows `comment` in each line that starts with it.
fn named_by<'a>(comment: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    memchr::memmem::find_iter(text.as_bytes(), comment)
        .filter(|at| *at == 0 || text[..*at].ends_with('\n'))
        .filter_map(|at| Some(text[at + comment.len()..].lines().next()?.trim()))
}

fn evidence(head: &Block, ending: &str) -> Option<Evidence> {
    let is_point = |line: &str| {
        // Wording why a line is no point costs more than parsing it in its own format.
        if line.starts_with('{') || !line.contains('=') {
            return false;
        }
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
    drops_text: bool,
    /// What the file first gave for each of [`CONTEXTS`].
    contexts: [Option<String>; 2],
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

    /// Has `samples` take the tags of `point` in hand.
    fn begin(&mut self, point: &InfluxPoint, series: i32) -> Result<(), Fault> {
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
        Ok(())
    }

    #[inline]
    fn add(&mut self, point: &InfluxPoint<'a>) -> Result<(), Fault> {
        let (nanos, series) = (self.nanos(point.time)?, self.series.code(point.series));
        for &(field, value) in &point.fields {
            if let FieldValue::Text(content) = value {
                self.begin(point, series)?;
                (self.samples).add_text(&unescaped(field), nanos, &unescaped_string(content))?;
                continue;
            }
            let codes = (series, self.fields.code(field));
            let set = match self.sets.get(&codes) {
                Some(set) => *set,
                None => {
                    self.begin(point, series)?;
                    let set = self.samples.series(&unescaped(field))?;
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
        for (first, [comment, kinds, flag]) in self.contexts.iter_mut().zip(CONTEXTS) {
            for name in named_by(comment, &block.text) {
                let first = first.get_or_insert_with(|| name.to_owned());
                if first != name {
                    return Err(Error::Source(format!(
                        "it holds the {kinds} {} and {}, whose series would mix; export one at a \
                         time, with influx_inspect export {flag}",
                        shown(first),
                        shown(name)
                    )));
                }
            }
        }
        Ok(())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut points = BlockPoints {
            parser: self,
            samples: Samples::new(self.drops_text),
            series: TextDictionary::default(),
            fields: TextDictionary::default(),
            sets: HashMap::default(),
            begun: NULL,
            last_time: ("", 0),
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
        points.samples.rows.finish(unfinished)
    }
}
