//! OpenMetrics, Prometheus text and `promtool tsdb dump`: one grammar, with different time units.
//!
//! The text of a series is parsed once per block. Every later sample of it costs one comparison,
//! or one look-up.

mod families;
mod scan;

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

use self::families::Families;
use self::scan::{Scanner, is_blank};
use crate::core::time::TimeUnit;
use crate::model::{LabelName, names};
use crate::source::ReadingOptions;
use crate::source::cells::{CellType, Fault, NO_TIME, Times, epoch_nanos, shown};
use crate::source::columns::ColumnRules;
use crate::source::dictionary::TextDictionary;
use crate::source::text::blocks::{Block, count_lines};
use crate::source::text::rows::{ParsedExemplar, ParsedRows};
use crate::source::text::{Faults, Parsed, Parser, at_line};
use crate::{Error, Result};

use crate::source::format::{Evidence, Format, FormatDecoder};

const TIME: usize = 0;
const VALUE: usize = 1;
/// As seconds, the years 2001 to 2286; as milliseconds, early 1970.
const LIKE_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    OpenMetrics,
    Prometheus,
    /// The output of `promtool tsdb dump`.
    Dump,
}

macro_rules! register {
    ($name:literal, $dialect:expr) => {
        inventory::submit!(Format {
            names: &[$name],
            decoder: FormatDecoder::Text(
                |head, ending| recognise(head, ending)
                    .filter(|found| found.0 == $dialect)
                    .map(|found| found.1),
                |head, options, plan, _| Ok(Box::new(Exposition::new(
                    $dialect, head, options, plan
                ))),
            ),
        });
    };
}

register!("openmetrics", Dialect::OpenMetrics);
register!("prometheus", Dialect::Prometheus);
register!("dump", Dialect::Dump);

/// Which of the three a file may be, and why.
fn recognise(head: &Block, ending: &str) -> Option<(Dialect, Evidence)> {
    let mut lines = head
        .text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let starts = ["# TYPE ", "# HELP ", "# UNIT ", "# EOF"];
    let declares = memchr::memchr(b'#', head.text.as_bytes()).is_some()
        && (lines.clone().take(1000))
            .any(|line| starts.iter().any(|start| line.starts_with(start)));
    let first = lines
        .find(|line| !line.starts_with('#'))
        .unwrap_or_default();
    let is_dump = !declares && first.starts_with('{') && first.contains("__name__=");
    let evidence = match ending {
        _ if declares || is_dump => Evidence::Content,
        "om" | "openmetrics" | "prom" => Evidence::Name,
        _ => is_sample(first).then_some(Evidence::Shape)?,
    };
    let dialect = match ending {
        _ if is_openmetrics(head) => Dialect::OpenMetrics,
        _ if is_dump => Dialect::Dump,
        "om" | "openmetrics" => Dialect::OpenMetrics,
        _ => Dialect::Prometheus,
    };
    Some((dialect, evidence))
}

struct Exposition {
    format: Dialect,
    unit: TimeUnit,
    /// Neither the format nor the unit was given, and nothing proves that this is not OpenMetrics.
    guessed: bool,
    /// Whether rows without a time get the default one later on.
    has_default_time: bool,
    /// Whether the file's times are of this century, so that a last one from 1970 is cut short.
    has_recent_times: bool,
    families: Families,
    ends_in_eof: bool,
}

/// Whether a line has the shape of a sample.
fn is_sample(line: &str) -> bool {
    let mut scanner = Scanner {
        rest: line,
        go_escapes: false,
    };
    let named = !scanner.bare_name().is_empty();
    scanner.eat(b'{')
        || (named
            && scanner.rest.starts_with(' ')
            && fast_float2::parse::<f64, _>(scanner.word()).is_ok())
}

/// Whether the start of a file shows it to be OpenMetrics rather than Prometheus text. In a file
/// that is there in full, only the closing line counts.
fn is_openmetrics(head: &Block) -> bool {
    if head.is_last {
        return head.text.lines().any(|line| line.trim() == "# EOF");
    }
    let first_time = head
        .text
        .lines()
        // A line of JSON starts as a sample may, but no time ends so.
        .filter(|line| !line.ends_with('}'))
        .find_map(|line| time_word(line)?.parse::<f64>().ok());
    first_time.is_some_and(|time| time < LIKE_SECONDS.end as f64)
}

/// The text of a sample's time, which may be empty. None if the line is no sample.
fn time_word(line: &str) -> Option<&str> {
    let mut scanner = Scanner {
        rest: Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))?,
        go_escapes: true,
    };
    scanner.bare_name();
    if scanner.eat(b'{') {
        scanner.labels(|_, _| Ok(())).ok()?;
    }
    scanner.word();
    Some(scanner.word())
}

impl Exposition {
    fn new(
        format: Dialect,
        head: &Block,
        options: &ReadingOptions,
        plan: &mut ColumnRules,
    ) -> Self {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        let unit = options.time_unit;
        let native = if format == Dialect::OpenMetrics {
            TimeUnit::Second
        } else {
            TimeUnit::Millisecond
        };
        Self {
            format,
            unit: unit.unwrap_or(native),
            guessed: options.format.is_none() && unit.is_none() && format == Dialect::Prometheus,
            has_default_time: plan.default_nanos.is_some(),
            has_recent_times: head
                .text
                .lines()
                .find_map(time_word)
                .is_some_and(Times::is_epoch),
            families: Families::default(),
            ends_in_eof: false,
        }
    }

    /// Refuses a file's last line if it stops inside its time. `is_ended` by a line break or not.
    fn check_last(&self, line: &str, is_ended: bool) -> Result<(), Fault> {
        let Some(word) = time_word(line).filter(|_| self.format != Dialect::OpenMetrics) else {
            return Ok(());
        };
        // A guessed format has its own message for times that look like seconds.
        let is_recent = epoch_nanos(word, self.unit)
            .is_some_and(|nanos| nanos >= TimeUnit::Second.to_nanos(LIKE_SECONDS.start))
            || (self.guessed && word.split('.').next().is_some_and(|secs| secs.len() == 10));
        // promtool ends every line that it writes.
        let is_expected = self.has_recent_times || (self.format == Dialect::Dump && !is_ended);
        if is_recent || !is_expected || (is_ended && word.is_empty()) || word.starts_with('#') {
            return Ok(());
        }
        Err(format!(
            "the file seems to be cut short, as its last time is {}; complete or remove the line, \
             or give on_error=\"skip\"",
            shown(word)
        )
        .into())
    }

    fn time_kind(&self) -> CellType {
        if self.format != Dialect::OpenMetrics && self.unit == TimeUnit::Millisecond {
            CellType::Millis
        } else {
            CellType::Nanos
        }
    }

    /// A sample's time, in the unit of its column.
    #[inline]
    fn time(&self, word: &str) -> Result<i64, Fault> {
        if self.time_kind() == CellType::Nanos {
            return nanos(word, self.unit);
        }
        match word.parse() {
            Ok(millis) if !self.guessed || !LIKE_SECONDS.contains(&millis) => Ok(millis),
            _ if self.guessed
                && word
                    .parse::<f64>()
                    .is_ok_and(|time| time < LIKE_SECONDS.end as f64) =>
            {
                Err(Fault::fatal(format!(
                    "the time {word} looks like the seconds of OpenMetrics, but no \"# EOF\" ends \
                     the file, so it may be cut short; add that line, or give time_unit= \
                     as s or ms"
                )))
            }
            _ => Err(format!("{} is not a time in whole milliseconds", shown(word)).into()),
        }
    }
}

#[inline]
fn nanos(word: &str, unit: TimeUnit) -> Result<i64, Fault> {
    let nanos = epoch_nanos(word, unit).filter(|_| !word.contains(','));
    nanos
        .ok_or_else(|| format!("{} is not a time", shown(word)))?
        .try_into()
        .map_err(|_| {
            let (word, unit) = (shown(word), unit.name());
            format!(
                "the time {word} lies outside the years 1678 to 2261 in the unit {unit}; if it \
                 has another, give time_unit="
            )
            .into()
        })
}

#[inline]
fn value(scanner: &mut Scanner) -> Result<f64, Fault> {
    let word = scanner.word();
    fast_float2::parse(word).map_err(|_| match word {
        "" => scanner.expected("a value"),
        _ if word.starts_with('{') => "native histograms are not supported".into(),
        _ => format!("the value {} is not a number", shown(word)).into(),
    })
}

fn exemplar(scanner: &mut Scanner) -> Result<ParsedExemplar, Fault> {
    if !scanner.eat(b'{') {
        return Err(scanner.expected("an exemplar's labels in braces"));
    }
    let mut labels = Vec::new();
    scanner.labels(|name, value| {
        labels.push((name.to_owned(), value.into_owned()));
        Ok(())
    })?;
    let value = value(scanner)?;
    let time = Some(scanner.word()).filter(|word| !word.is_empty());
    Ok(ParsedExemplar {
        labels,
        value,
        nanos: time.map(|word| nanos(word, TimeUnit::Second)).transpose()?,
    })
}

/// The samples of one block.
struct Samples<'a> {
    parser: &'a Exposition,
    rows: ParsedRows,
    /// The text of each series; its code is also the number of its tag set.
    series: TextDictionary,
    last: Option<i32>,
    /// Label names, and the tag key of each.
    labels: (TextDictionary, Vec<u32>),
}

impl Samples<'_> {
    /// The series that `line` starts with, if the block has had it, and the length of its text.
    #[inline]
    fn known_series(&self, line: &str) -> Option<(i32, usize)> {
        let bytes = line.as_bytes();
        let opens = |code: i32| {
            let text = self.series.get(code);
            let after = bytes.strip_prefix(text)?;
            // After a bare name and a blank, labels may still follow.
            let is_whole = after.first().copied().is_some_and(is_blank)
                && after.trim_ascii_start().first() != Some(&b'{');
            is_whole.then_some((code, text.len()))
        };
        opens(self.last?).or_else(|| {
            let end = memrchr(b'}', bytes)
                .map(|brace| brace + 1)
                .or_else(|| memchr(b' ', bytes))?;
            opens(self.series.find(&line[..end])?)
        })
    }

    fn new_series(&mut self, scanner: &mut Scanner) -> Result<i32, Fault> {
        let line = scanner.rest;
        let (tags, (labels, keys)) = (&mut self.rows.tags, &mut self.labels);
        let mut name = Cow::from(scanner.bare_name());
        if scanner.eat(b'{') {
            scanner.labels(|label, value| {
                let index = labels.code(label) as usize;
                if index == keys.len() {
                    keys.push(tags.label_key(LabelName::new(label)));
                }
                let is_new = match label {
                    "__name__" => std::mem::replace(&mut name, value).is_empty(),
                    _ => tags.push(keys[index], &value),
                };
                if is_new {
                    Ok(())
                } else {
                    Err(format!("the label {} appears twice", shown(label)).into())
                }
            })?;
        } else if !scanner.rest.bytes().next().is_none_or(is_blank) && !name.is_empty() {
            return Err(scanner.expected("\"{\" or a space after the metric name"));
        }
        if name.is_empty() {
            return Err(Scanner {
                rest: line,
                ..*scanner
            }
            .expected("a metric name"));
        }
        let family = self.parser.families.of(&name);
        let declared = [
            (names::METRIC_NAME, Some(&*name)),
            (
                names::METRIC_TYPE,
                family.and_then(|family| family.type_name()),
            ),
            (
                names::METRIC_UNIT,
                family.and_then(|family| family.unit.as_deref()),
            ),
        ];
        for (column, text) in declared {
            let key = tags.key(column);
            if let Some(text) = text.filter(|_| !tags.has(key)) {
                tags.push(key, text);
            }
        }
        let known = self.series.len();
        let code = self.series.code(&line[..line.len() - scanner.rest.len()]);
        if self.series.len() > known {
            tags.end_set();
        }
        tags.abandon_set();
        Ok(code)
    }

    #[inline]
    fn read(&mut self, line: &str) -> Result<(), Fault> {
        let mut scanner = Scanner {
            rest: line,
            go_escapes: self.parser.format == Dialect::Dump,
        };
        let series = match self.known_series(line) {
            Some((series, length)) => {
                scanner.rest = &line[length..];
                series
            }
            None => self.new_series(&mut scanner)?,
        };
        self.last = Some(series);
        self.rows.set(VALUE, value(&mut scanner)?.to_bits() as i64);
        let mut has_exemplar = scanner.eat(b'#');
        match if has_exemplar { "" } else { scanner.word() } {
            "" if self.parser.has_default_time => {}
            "" => return Err(NO_TIME.into()),
            word => {
                self.rows.set(TIME, self.parser.time(word)?);
                has_exemplar = scanner.eat(b'#');
            }
        }
        if has_exemplar {
            self.rows.set_exemplar(exemplar(&mut scanner)?);
        }
        if !scanner.rest.is_empty() {
            return Err(scanner.expected("the end of the line"));
        }
        self.rows.end_row(series as u32);
        Ok(())
    }
}

impl Parser for Exposition {
    fn survey(&mut self, block: &Block) -> Result<()> {
        let bytes = block.text.as_bytes();
        for at in memchr_iter(b'#', bytes) {
            if bytes[..at]
                .iter()
                .rev()
                .find(|byte| !is_blank(**byte))
                .is_none_or(|byte| *byte == b'\n')
            {
                let comment = block.text[at + 1..].lines().next().unwrap_or_default();
                let line = || block.line + count_lines(&bytes[..at]);
                self.families
                    .declare(comment)
                    .map_err(|fault| at_line(line(), fault.cause))?;
            }
        }
        if let Some(last) = block.text.trim_end().lines().next_back() {
            self.ends_in_eof = last.trim() == "# EOF";
        }
        Ok(())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let rows = ParsedRows::with_columns(&[
            (names::TIMESTAMP, self.time_kind()),
            (names::VALUE, CellType::Value),
        ]);
        let mut samples = Samples {
            parser: self,
            rows,
            series: TextDictionary::default(),
            last: None,
            labels: Default::default(),
        };
        let mut start = 0;
        let last_end = if is_last {
            text.trim_ascii_end().len()
        } else {
            usize::MAX
        };
        for end in memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
            let line = text[start..end].trim_ascii();
            if !line.is_empty()
                && !line.starts_with('#')
                && let Err(fault) = match end >= last_end {
                    true => self
                        .check_last(line, end < text.len())
                        .and_then(|()| samples.read(line)),
                    false => samples.read(line),
                }
            {
                samples.rows.truncate(samples.rows.len());
                if !faults.add(start..end, fault) {
                    break;
                }
            }
            start = end + 1;
        }
        samples.rows.finish(None)
    }

    fn finish(&self) -> Result<()> {
        if self.format == Dialect::OpenMetrics && !self.ends_in_eof {
            return Err(Error::Source(
                "no \"# EOF\" ends this OpenMetrics file, so it may be cut short; add that line, \
                 or give format=\"prometheus\" and a time_unit="
                    .to_owned(),
            ));
        }
        Ok(())
    }
}
