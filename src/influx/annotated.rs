//! Annotated CSV, as Flux queries answer. Each table may have columns of its own:
//!
//! ```text
//! #group,false,false,false,false,true,true,true
//! #datatype,string,long,dateTime:RFC3339,double,string,string,string
//! #default,_result,,,,,,
//! ,result,table,_time,_value,_field,_measurement,host
//! ,,0,2024-01-31T12:00:00Z,0.5,usage,cpu,a
//! ```
//!
//! A row means nothing without the header above it, so one thread reads the file in order.

use std::collections::HashMap;

use super::samples::{FieldValue, Samples};
use super::scan::field_value;
use crate::model::names;
use crate::source::cells::{Fault, NO_TIME, Times, shown};
use crate::source::csv::split::{Broken, Cell, Splitter};
use crate::source::dictionary::TextDictionary;
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::parts::{BadRecord, Part, Parts};
use crate::source::text::UNDECODABLE;
use crate::source::text::blocks::{Block, Blocks, MAX_RECORD_BYTES, count_lines, too_long};
use crate::{Job, Result};

const ANNOTATIONS: [&str; 3] = ["#datatype", "#group", "#default"];
/// The name of a query's result, unless the query gives one.
const UNNAMED_RESULT: &str = "_result";
const DELIMITERS: [char; 3] = [',', ';', '\t'];

inventory::submit!(Format {
    names: &["influx_csv"],
    decoder: FormatDecoder::Sequence(
        |head, _| delimiter(head).map(|_| Evidence::Signature),
        |head, blocks, outlets, plan, _| {
            plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
            Ok(outlets.read(FluxTables {
                delimiter: delimiter(&head).unwrap_or(',') as u8,
                held: Some(head),
                blocks,
                times: plan.notation.times.clone(),
                default_nanos: plan.default_nanos,
                drops_text: plan.drops(names::INFLUX_TEXT),
                annotations: HashMap::new(),
                columns: Vec::new(),
            }))
        }
    ),
});

/// The delimiter, if the file's first lines have an annotation or the header of a Flux table.
fn delimiter(head: &Block) -> Option<char> {
    let lines = head.text.lines().filter(|line| !line.trim().is_empty());
    lines.take(10).find_map(|line| {
        DELIMITERS.into_iter().find(|delimiter| {
            let mut cells = line
                .split(*delimiter)
                .map(|cell| cell.trim_matches([' ', '"']));
            match [cells.next(), cells.next(), cells.next()] {
                [Some(""), Some("result"), Some("table")] => cells.any(|name| name == "_value"),
                [Some(first), Some(_), _] => first.split(' ').next() == Some("#datatype"),
                _ => false,
            }
        })
    })
}

/// What a column of a table holds.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    Time,
    Measurement,
    FieldName,
    Tag,
    /// The value of the field that the row names or, in a pivoted table, that the column does.
    Value,
    /// Why the query failed.
    Error,
}

struct FluxColumn {
    name: String,
    holds: Holds,
    /// Empty without annotations.
    datatype: String,
    default: String,
}

impl FluxColumn {
    fn text<'a>(&'a self, cell: &'a Cell) -> &'a str {
        let text = if cell.quoted {
            &cell.text
        } else {
            cell.trimmed()
        };
        match if text.is_empty() { &self.default } else { text } {
            UNNAMED_RESULT if self.name == "result" => "",
            text => text,
        }
    }

    fn value<'a>(&self, text: &'a str) -> Result<FieldValue<'a>, Fault> {
        let number = || FieldValue::integer(text).or_else(|| FieldValue::float(text));
        let boolean = || FieldValue::boolean(text);
        let value = match &*self.datatype {
            "double" => FieldValue::float(text),
            "long" | "unsignedLong" => FieldValue::integer(text),
            "boolean" => boolean(),
            "" => number().or_else(boolean).or(Some(FieldValue::Text(text))),
            "field" => field_value(text).or_else(|| {
                let content = text
                    .strip_prefix('"')
                    .and_then(|rest| rest.strip_suffix('"'));
                Some(FieldValue::Text(content.unwrap_or(text)))
            }),
            "string" | "duration" | "dateTime" | "base64Binary" => Some(FieldValue::Text(text)),
            other => {
                return Err(Fault::fatal(format!(
                    "the #datatype {} is unknown",
                    shown(other)
                )));
            }
        };
        let fault = || Fault::from(format!("{} is no {}", shown(text), self.datatype));
        value.ok_or_else(|| fault().in_column(&self.name))
    }
}

struct FluxTables {
    /// The first block, or the start of a record that the last one did not finish.
    held: Option<Block>,
    blocks: Blocks,
    delimiter: u8,
    times: Times,
    default_nanos: Option<i64>,
    drops_text: bool,
    /// The annotations for the header to come, by name.
    annotations: HashMap<String, Vec<String>>,
    /// Those of the table in hand. None before its header.
    columns: Vec<FluxColumn>,
}

/// The samples of one block, and the tag set of each series that it has had.
struct BlockSamples {
    samples: Samples,
    series: (TextDictionary, Vec<u32>),
    key: String,
}

/// The fault of something that only `influx write` understands.
fn unsupported(what: &str) -> Fault {
    Fault::fatal(format!(
        "{what} is not supported; convert the file to line protocol with influx write dryrun"
    ))
}

impl FluxTables {
    fn annotate(&mut self, cells: &[Cell]) -> Result<(), Fault> {
        // The files that `influx write` takes have a value beside the annotation's name.
        let first = cells[0].trimmed();
        let (name, value) = first.split_once(' ').unwrap_or((first, ""));
        if ["#constant", "#timezone", "#concat"].contains(&name) {
            return Err(unsupported(&format!("the annotation {name}")));
        }
        if ANNOTATIONS.contains(&name) {
            let values = [value]
                .into_iter()
                .chain(cells[1..].iter().map(Cell::trimmed));
            (self.annotations).insert(name.to_owned(), values.map(str::to_owned).collect());
            self.columns.clear();
        }
        Ok(())
    }

    fn header(&mut self, cells: &[Cell]) -> Result<(), Fault> {
        let annotations = std::mem::take(&mut self.annotations);
        let has = |name: &str| cells.iter().any(|cell| cell.trimmed() == name);
        let (is_pivoted, has_time) = (!has("_value"), has("_time"));
        // Such a format says, for one, that 1.200 is more than a thousand.
        let has_format = |datatype: &&String| {
            datatype.split_once(':').is_some_and(|(kind, format)| {
                matches!(kind, "double" | "long" | "unsignedLong" | "boolean") && format != "strict"
            })
        };
        let annotated = |name: &str| annotations.get(name).into_iter().flatten();
        if let Some(datatype) = annotated("#datatype").find(has_format) {
            return Err(unsupported(&format!("the #datatype {}", shown(datatype))));
        }
        // Until a query regroups its rows, the group key has every tag.
        let key: Vec<_> = (cells.iter().zip(annotated("#group")))
            .filter_map(|(cell, group)| (group == "true").then_some(cell.trimmed()))
            .collect();
        let key_has_all_tags = key.len() > 1
            && key.contains(&"_measurement")
            && key.contains(&"_start") == has("_start");
        let column = |(position, cell): (usize, &Cell)| {
            let [datatype, group, default] = ANNOTATIONS.map(|name| {
                let own = annotations
                    .get(name)
                    .and_then(|values| values.get(position));
                own.map_or("", String::as_str)
            });
            let kind = datatype.split(':').next().unwrap_or_default();
            let holds = match (cell.trimmed(), kind) {
                ("" | "_start" | "_stop", _) | (_, "ignore" | "ignored") => Holds::Nothing,
                ("table", _) if position <= 2 => Holds::Nothing,
                // Results such as a mean and a maximum have the same tags and times.
                ("result", _) if position <= 2 && has("table") => Holds::Tag,
                ("error", _) if has("reference") && cells.len() <= 3 => Holds::Error,
                ("_time", _) => Holds::Time,
                (_, "dateTime") if !has_time => Holds::Time,
                ("_measurement", _) | (_, "measurement") => Holds::Measurement,
                ("_field", _) => Holds::FieldName,
                ("_value", _) => Holds::Value,
                _ if group == "true" => Holds::Tag,
                (_, "double" | "long" | "unsignedLong" | "boolean" | "field") => Holds::Value,
                (_, "dateTime" | "duration" | "base64Binary") => Holds::Value,
                (_, "string") if is_pivoted && key_has_all_tags => Holds::Value,
                (_, "string") if is_pivoted && !has("table") && !has("_measurement") => {
                    Holds::Value
                }
                _ => Holds::Tag,
            };
            FluxColumn {
                name: cell.trimmed().to_owned(),
                holds,
                datatype: kind.to_owned(),
                default: default.to_owned(),
            }
        };
        self.columns = cells.iter().enumerate().map(column).collect();
        let holding = |holds| {
            self.columns
                .iter()
                .filter(|column| column.holds == holds)
                .count()
        };
        match (
            holding(Holds::Error),
            holding(Holds::Value),
            holding(Holds::Time),
        ) {
            (0, 0, _) => Err(Fault::fatal(
                "this table has no _value, and no column that a #datatype line calls a number; \
                 export it with annotations, as influx query --raw does"
                    .into(),
            )),
            (.., 2..) => Err(Fault::fatal(
                "this table has several times; name the one of its samples _time".into(),
            )),
            _ => Ok(()),
        }
    }

    fn row(&self, cells: &[Cell], block: &mut BlockSamples) -> Result<(), Fault> {
        let width = self.columns.len();
        // A spreadsheet fills every row up to the widest table.
        if cells.len() < width || cells[width..].iter().any(|cell| !cell.trimmed().is_empty()) {
            let count = cells.len();
            return Err(format!("it has {count} cells, but its table has {width} columns").into());
        }
        let all = |holds| {
            let own = (self.columns.iter().zip(cells)).filter(move |(own, _)| own.holds == holds);
            let texts = own.map(|(column, cell)| (column, column.text(cell)));
            texts.filter(|(_, text)| !text.is_empty())
        };
        let one = |holds| all(holds).next().map(|(_, text)| text);
        if let Some(error) = one(Holds::Error) {
            let cause = format!("the query failed with {}; export it again", shown(error));
            return Err(Fault::fatal(cause));
        }
        let nanos = match one(Holds::Time) {
            Some(time) => self.times.nanos(time)?,
            None => (self.default_nanos).ok_or(NO_TIME)?,
        };
        let measurement = one(Holds::Measurement).unwrap_or_default();
        let begin = |samples: &mut Samples| {
            samples.begin(measurement);
            all(Holds::Tag).try_for_each(|(tag, text)| samples.tag(&tag.name, text))
        };
        for (column, text) in all(Holds::Value) {
            let (field, value) = match &*column.name {
                "_value" => (
                    one(Holds::FieldName).unwrap_or_default(),
                    column.value(text)?,
                ),
                name => (name, column.value(text)?),
            };
            if let FieldValue::Text(text) = value {
                begin(&mut block.samples)?;
                block.samples.add_text(field, nanos, text)?;
                continue;
            }
            // With each part's length, no two series have the same key.
            let tags = all(Holds::Tag).flat_map(|(column, text)| [&column.name, text]);
            block.key.clear();
            for part in [measurement, field].into_iter().chain(tags) {
                let length = [21, 14, 7, 0].map(|shift| (part.len() >> shift) as u8 & 0x7f);
                block.key.extend(length.map(char::from));
                block.key.push_str(part);
            }
            let (keys, sets) = &mut block.series;
            let set = match keys.find(&block.key) {
                Some(known) => sets[known as usize],
                None => {
                    begin(&mut block.samples)?;
                    let set = block.samples.series(field)?;
                    keys.code(&block.key);
                    *sets.push_mut(set)
                }
            };
            block.samples.add(set, nanos, value);
        }
        Ok(())
    }

    fn record(&mut self, cells: &[Cell], block: &mut BlockSamples) -> Result<(), Fault> {
        let starts_table = || {
            cells
                .iter()
                .map(Cell::trimmed)
                .take(3)
                .eq(["", "result", "table"])
        };
        let is_error = || {
            cells
                .iter()
                .map(Cell::trimmed)
                .eq(["", "error", "reference"])
        };
        if cells.iter().all(|cell| cell.trimmed().is_empty()) {
            Ok(())
        } else if cells[0].trimmed().starts_with('#') {
            self.annotate(cells)
        } else if starts_table() && self.repeats_header(cells) {
            Ok(())
        } else if starts_table() || is_error() || !self.annotations.is_empty() {
            self.header(cells)
        } else if self.columns.is_empty()
            && cells.iter().skip(2).all(|cell| cell.trimmed().is_empty())
        {
            // A title, or a spreadsheet's "sep=" line.
            Ok(())
        } else if self.columns.is_empty() {
            Err("expected an annotation or the header of a table".into())
        } else {
            self.row(cells, block)
        }
    }

    fn repeats_header(&self, cells: &[Cell]) -> bool {
        let names = self.columns.iter().map(|column| &*column.name);
        names.eq(cells.iter().map(Cell::trimmed))
    }

    /// The next block, after what is held if that is only the start of a record.
    fn block(&mut self) -> Result<Option<Block>> {
        match self.held.take() {
            Some(held) if held.is_last => Ok(Some(held)),
            Some(mut held) => Ok(self.blocks.next()?.map(|next| {
                held.text += &next.text;
                held.undecodable.extend(next.undecodable);
                held.is_last = next.is_last;
                held
            })),
            None => self.blocks.next(),
        }
    }
}

impl Parts for FluxTables {
    const RECORD: &str = "line";

    fn next(&mut self, _budget_bytes: usize, skips: bool, _job: &Job) -> Result<Option<Vec<Part>>> {
        let Some(mut block) = self.block()? else {
            return Ok(None);
        };
        let undecodable = |(number, bytes)| BadRecord {
            number,
            fault: UNDECODABLE.into(),
            bytes,
        };
        let mut bad: Vec<_> = block.undecodable.drain(..).map(undecodable).collect();
        let splitter = Splitter {
            text: &block.text,
            delimiter: self.delimiter,
            is_last: block.is_last,
        };
        let mut samples = BlockSamples {
            samples: Samples::new(self.drops_text),
            series: Default::default(),
            key: String::new(),
        };
        let mut cells = Vec::new();
        let (mut at, mut line) = (0, block.line);
        while at < block.text.len() && (skips || bad.is_empty()) {
            let before = samples.samples.rows.len();
            let broken = |cause: &str| (splitter.next_line(at), Err(cause.into()));
            let (end, outcome) = match splitter.record(at, &mut cells) {
                Ok(end) => (end, self.record(&cells, &mut samples)),
                Err(Broken::Unclosed) if !block.is_last => break,
                Err(Broken::TooWide) => broken("it has more cells than a file may have columns"),
                Err(_) => broken("a quote is not closed at the end of its cell"),
            };
            let record = &block.text.as_bytes()[at..end];
            if let Err(fault) = outcome {
                samples.samples.rows.truncate(before);
                bad.push(BadRecord {
                    number: line,
                    fault,
                    bytes: record.trim_ascii_end().to_vec(),
                });
            }
            (at, line) = (end, line + count_lines(record));
        }
        drop(cells);
        block.advance(at);
        if block.text.len() > MAX_RECORD_BYTES {
            return Err(too_long(line));
        }
        self.held = Some(block).filter(|rest| !rest.text.is_empty());
        let parsed = samples.samples.rows.finish(None)?;
        Ok(Some(vec![Part { parsed, bad }]))
    }
}
