//! JSON Lines. Nested objects become columns with dotted names; arrays stay JSON text.

pub mod records;
mod shape;

use std::borrow::Cow;

use indexmap::IndexMap;

use self::records::{Member, Members, Text, cause, each, first};
use self::shape::{Shape, first_special};
use super::cells::{
    CellType, Fault, NO_TIME, Notation, NumberNotation, TypedCells, is_missing, shown,
};
use super::columns::{ColumnRules, MAX_COLUMNS, Treatment, fold, is_time_name};
use super::dictionary::TextDictionary;
use super::text::blocks::Block;
use super::text::rows::ParsedRows;
use super::text::{Faults, Parsed, Parser};
use crate::Result;
use crate::model::{LabelName, likely_name, names};
use crate::series::bytes::same_bytes;

use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::reshape::Resolved;
use crate::source::tags::NamedArrays;
use arrow::array::ArrayRef;
use arrow::datatypes::Field;

/// How deep objects may nest.
const MAX_DEPTH: usize = 32;
/// Top-level objects whose members are tags under their own names.
const TAG_OBJECTS: [&str; 3] = ["labels", "tags", names::ATTRIBUTES];
/// How much of a file is searched for the name of its time.
const SAMPLE_BYTES: usize = 64 << 10;

inventory::submit!(Format {
    names: &["jsonl", "json", "ndjson"],
    decoder: FormatDecoder::Text(evidence, |head, _, plan, _| Ok(Box::new(JsonLines::new(
        head, plan
    )?))),
});

fn evidence(head: &Block, ending: &str) -> Option<Evidence> {
    match first_key(head) {
        Some(_) => Some(Evidence::Content),
        None if matches!(ending, "json" | "jsonl" | "ndjson") => Some(Evidence::Name),
        None => head
            .text
            .trim_start()
            .starts_with("{}")
            .then_some(Evidence::Content),
    }
}

/// The first key of a file that starts with a JSON object, or with an array of them.
pub fn first_key(head: &Block) -> Option<&str> {
    let object = head
        .text
        .trim_start()
        .trim_start_matches('[')
        .trim_start()
        .strip_prefix('{')?;
    let (key, rest) = object.trim_start().strip_prefix('"')?.split_once('"')?;
    rest.trim_start().starts_with(':').then_some(key)
}

struct JsonLines {
    /// Its notation is for numbers outside quotes, which always have a decimal point.
    plan: ColumnRules,
    /// The notation of numbers in quotes.
    quoted: Notation,
    time_name: String,
}

impl JsonLines {
    pub fn new(head: &Block, plan: &mut ColumnRules) -> Result<Self> {
        let (mut seen, mut budget) = (IndexMap::<String, Vec<String>>::new(), SAMPLE_BYTES);
        each(&head.text, true, &mut Faults::new(false), |text| {
            let (Members(members), length) = first(text)?;
            let keys = || members.iter().map(|(key, _)| key.0.trim());
            if !keys().all(|key| seen.contains_key(key)) {
                plan.keep_apart(&keys().collect::<Vec<_>>());
            }
            for (key, value) in members {
                let cells = seen.entry(key.0.trim().to_owned()).or_default();
                cells.extend((value != "null").then(|| value.trim_matches('"').to_owned()));
            }
            budget = budget.saturating_sub(length);
            Ok((
                length,
                if budget == 0 {
                    Err("enough".into())
                } else {
                    Ok(())
                },
            ))
        });
        let first_cells: Vec<(&str, Vec<_>)> = (seen.iter())
            .map(|(key, cells)| (&**key, cells.iter().map(String::as_str).collect()))
            .collect();
        plan.choose_time(&first_cells);
        plan.ask_for_time(&first_cells)?;
        plan.settle_value(&first_cells);
        let mut plan = plan.clone();
        for (key, cells) in &first_cells {
            if plan.time_part(key).is_some() {
                plan.notation.times.settle(cells.iter().copied());
            }
        }
        let quoted = plan.notation.clone();
        plan.notation.numbers = NumberNotation {
            mark: Some('.'),
            wary: false,
        };
        let keys = seen.keys().chain(&plan.options.time_column);
        let time_key = { keys }.find(|key| plan.time_part(key).is_some());
        let time_name = time_key.map_or_else(String::new, |key| plan.column(key, true, false).name);
        Ok(Self {
            plan,
            quoted,
            time_name,
        })
    }
}

#[derive(Clone, Copy)]
enum KeyTarget {
    Tag(u32),
    Typed(usize),
    TimePart(usize),
    Dropped,
}

struct Objects<'a> {
    parser: &'a JsonLines,
    /// The file's rules, unless this block has keys that must be kept apart.
    plan: Cow<'a, ColumnRules>,
    rows: ParsedRows,
    /// The number of the time's column, once a record has had it.
    time: Option<usize>,
    /// The open record's cells, where several give its time.
    time_parts: Vec<String>,
    /// For each tag key, whether it is known to be no number.
    is_no_number: Vec<bool>,
    /// Each key's path, and where its values go.
    paths: TextDictionary,
    slots: Vec<KeyTarget>,
    last_path: usize,
}

impl Objects<'_> {
    /// Where a key's values go. Its first value tells whether a pattern may unpivot it.
    fn slot(&mut self, path: &str, first_value: &str) -> Result<KeyTarget, Fault> {
        // Keys mostly come in the order in which they were first seen.
        let next = if self.last_path + 1 < self.slots.len() {
            self.last_path + 1
        } else {
            0
        };
        let is_next =
            next < self.slots.len() && same_bytes(self.paths.get(next as i32), path.as_bytes());
        let known = is_next
            .then_some(next)
            .or_else(|| self.paths.find(path).map(|index| index as usize));
        self.last_path = known.unwrap_or(self.slots.len());
        if let Some(index) = known {
            return Ok(self.slots[index]);
        }
        let plan = &*self.plan;
        let column = plan.column(
            path,
            true,
            TypedCells::may_be_number(first_value.trim_matches('"'), &self.parser.quoted),
        );
        let slot = match column.role {
            Treatment::Typed(kind) => KeyTarget::Typed(self.rows.column(&column.name, kind)),
            Treatment::Dropped => KeyTarget::Dropped,
            Treatment::TimePart(part) => KeyTarget::TimePart(part),
            Treatment::Plain | Treatment::Verbatim => {
                if column.role == Treatment::Verbatim {
                    plan.guesses.keep_text(&column.name);
                }
                KeyTarget::Tag(self.rows.tags.key(&column.name))
            }
        };
        if matches!(slot, KeyTarget::Typed(MAX_COLUMNS..)) {
            return Err(Fault::fatal(format!(
                "there are more columns than the limit of {MAX_COLUMNS}"
            )));
        }
        if let (KeyTarget::Typed(column), Some(_)) = (slot, plan.time_part(path)) {
            self.time = Some(column);
        }
        self.paths.code(path);
        self.slots.push(slot);
        Ok(slot)
    }

    fn is_set(&mut self, slot: KeyTarget) -> bool {
        match slot {
            KeyTarget::Tag(key) => self.rows.tags.has(key),
            KeyTarget::Typed(column) => self.rows.len() < self.rows.cells(column).len(),
            KeyTarget::TimePart(part) => !self.time_parts[part].is_empty(),
            KeyTarget::Dropped => false,
        }
    }

    /// Stores one value. One that `is_tag` is never a number.
    fn member(&mut self, path: &str, raw: &str, depth: usize, is_tag: bool) -> Result<(), Fault> {
        if raw == "null" {
            return Ok(());
        }
        let slot = self.slot(path, raw)?;
        if matches!(slot, KeyTarget::Dropped) {
            return Ok(());
        }
        if raw.starts_with('{') && self.parser.plan.given_type(path).is_none() {
            if depth == MAX_DEPTH {
                return Err(format!("objects nest deeper than the limit of {MAX_DEPTH}").into());
            }
            return members(raw)?.iter().try_for_each(|(key, value)| {
                self.member(&format!("{path}.{}", key.0), value, depth + 1, is_tag)
            });
        }
        if self.is_set(slot) {
            self.keep_apart(path);
            return Err(format!("the key {} appears twice", shown(path)).into());
        }
        let unescaped: Text;
        let (text, notation) = match raw
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(text) if first_special(text.as_bytes()).is_none() => (text, &self.parser.quoted),
            Some(_) => {
                unescaped = serde_json::from_str(raw)
                    .map_err(|error| Fault::from(cause(&error)).in_column(path))?;
                (&*unescaped.0, &self.parser.quoted)
            }
            None => (raw, &self.parser.plan.notation),
        };
        let row = self.rows.len();
        match slot {
            KeyTarget::Tag(_)
                if raw.starts_with(|c: char| c.is_ascii_digit())
                    && depth == 1
                    && self.parser.plan.is_metric_named(path) =>
            {
                return Err(Fault::fatal(format!(
                    "{} holds both text and numbers; name it in keep= or in unpivot=",
                    shown(path)
                )));
            }
            // A number of several digits is most likely a measurement.
            KeyTarget::Tag(key)
                if raw.len() > 3
                    && raw.as_bytes()[0].is_ascii_digit()
                    && !is_tag
                    && !self.plan.has_samples =>
            {
                self.rows.tags.push_rare(key, text);
            }
            KeyTarget::Tag(key) => {
                self.rows.tags.push(key, text);
                if (is_tag || raw.starts_with('"'))
                    && self.is_no_number.get(key as usize) != Some(&true)
                {
                    self.note_string(key, path, text);
                }
            }
            KeyTarget::TimePart(part) => self.time_parts[part].push_str(text.trim()),
            KeyTarget::Typed(column) => {
                match self.rows.cells(column).read(row, text.trim(), notation) {
                    // The log's first values were numbers, so this one is kept beside their column.
                    Err(fault)
                        if fault.skippable
                            && self.parser.plan.is_log
                            && fold(path) == names::VALUE =>
                    {
                        let key = self.rows.tags.label_key(LabelName::new(names::VALUE));
                        self.rows.tags.push(key, text);
                    }
                    read => read.map_err(|fault| fault.in_column(path))?,
                }
            }
            KeyTarget::Dropped => {}
        }
        Ok(())
    }

    /// Notes that a key has a string, unless that only stands for a number which JSON lacks.
    #[cold]
    fn note_string(&mut self, key: u32, path: &str, text: &str) {
        if is_missing(text) || matches!(text, "" | "NaN" | "Infinity" | "-Infinity") {
            return;
        }
        let name = self.plan.column(path, true, false).name;
        self.plan.guesses.note_quotes(&name);
        self.is_no_number
            .resize(self.is_no_number.len().max(key as usize + 1), false);
        self.is_no_number[key as usize] = true;
    }

    /// Gives each spelling of `path` its own column from now on, if it has several.
    #[cold]
    fn keep_apart(&mut self, path: &str) {
        let known =
            (0..self.paths.len()).map(|code| String::from_utf8_lossy(self.paths.get(code as i32)));
        let alike: Vec<_> = known.filter(|other| fold(other) == fold(path)).collect();
        if alike.len() > 1
            && self
                .plan
                .to_mut()
                .keep_apart(&alike.iter().map(|name| &**name).collect::<Vec<_>>())
        {
            (self.paths, self.slots) = Default::default();
        }
    }

    /// Adds a record's row, or leaves no trace of it.
    fn record(&mut self, object: &[Member]) -> Result<(), Fault> {
        loop {
            let Err(fault) = self.object(object) else {
                return Ok(());
            };
            self.rows.truncate(self.rows.len());
            // Only keeping keys apart forgets them all, and then the record may fit.
            if !self.slots.is_empty() || !fault.cause.ends_with("appears twice") {
                return Err(fault);
            }
        }
    }

    /// Gives the open record a time: from its parts, or under another of the time's usual names.
    #[cold]
    fn find_time(&mut self, object: &[Member]) -> Result<(), Fault> {
        let (row, plan) = (self.rows.len(), &*self.plan);
        let is_whole = self.time_parts.len() > 1 && !self.time_parts.contains(&String::new());
        let may_stand_in = |key: &str| {
            plan.options.time_column.is_empty()
                && is_time_name(key)
                && plan.column(key, true, false).role == Treatment::Plain
        };
        let text = match object
            .iter()
            .find(|(key, value)| *value != "null" && may_stand_in(&key.0))
        {
            _ if is_whole => self.time_parts.join(" "),
            Some((_, value)) => value.trim_matches('"').to_owned(),
            None => String::new(),
        };
        let column = *(self.time)
            .get_or_insert_with(|| self.rows.column(&self.parser.time_name, CellType::Nanos));
        self.rows
            .cells(column)
            .read(row, &text, &self.parser.quoted)?;
        if self.rows.cells(column).len() > row || plan.default_nanos.is_some() {
            return Ok(());
        }
        let keys = object.iter().map(|(key, _)| &*key.0);
        let likely = plan
            .options
            .time_column
            .first()
            .and_then(|name| likely_name(name, keys));
        Err(match likely.filter(|key| plan.time_part(key).is_none()) {
            Some(key) => format!(
                "it lacks the key that time_column= names; did you mean {}?",
                shown(key)
            )
            .into(),
            None => NO_TIME.into(),
        })
    }

    fn object(&mut self, object: &[Member]) -> Result<(), Fault> {
        self.time_parts.iter_mut().for_each(String::clear);
        let holds_tags = |key: &Text, value: &str| {
            value.starts_with('{') && TAG_OBJECTS.contains(&&*fold(&key.0))
        };
        for (key, value) in object.iter().filter(|(key, value)| !holds_tags(key, value)) {
            let ends = [key.0.as_bytes().first(), key.0.as_bytes().last()];
            let is_trimmed = ends.iter().flatten().all(|end| end.is_ascii_graphic());
            self.member(
                if is_trimmed { &key.0 } else { key.0.trim() },
                value,
                1,
                false,
            )?;
        }
        for (outer, value) in object.iter().filter(|(key, value)| holds_tags(key, value)) {
            if matches!(self.slot(&outer.0, value)?, KeyTarget::Dropped) {
                continue;
            }
            for (key, value) in members(value)? {
                let name = String::from(LabelName::new(&key.0).column());
                let slot = self.slot(&name, "a tag")?;
                let is_taken = self.is_set(slot);
                self.member(
                    &if is_taken {
                        format!("{}.{}", outer.0, key.0)
                    } else {
                        name
                    },
                    value,
                    2,
                    true,
                )?;
            }
        }
        if self.plan.has_time()
            && !self
                .time
                .is_some_and(|time| self.is_set(KeyTarget::Typed(time)))
        {
            self.find_time(object)?;
        }
        let set = self.rows.tags.end_set();
        self.rows.end_row(set);
        Ok(())
    }
}

fn members(object: &str) -> Result<Vec<Member<'_>>, Fault> {
    serde_json::from_str(object)
        .map(|Members(members)| members)
        .map_err(|error| cause(&error).into())
}

impl Parser for JsonLines {
    fn resolve(
        &self,
        columns: Vec<(Field, ArrayRef)>,
        plan: &ColumnRules,
        _: u64,
    ) -> Result<Resolved> {
        let resolved = |(field, array): (Field, ArrayRef)| {
            let is_metric = field.data_type().is_numeric() && plan.is_metric_named(field.name());
            (field, array, is_metric)
        };
        Ok(columns.into_iter().map(resolved).collect())
    }

    fn type_tags(&self, columns: &mut NamedArrays) -> Result<()> {
        for (name, array) in columns {
            *array = self.plan.guessed(name, array.clone())?;
        }
        Ok(())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut objects = Objects {
            parser: self,
            plan: Cow::Borrowed(&self.plan),
            time: None,
            time_parts: vec![String::new(); self.plan.time_parts()],
            is_no_number: Vec::new(),
            rows: ParsedRows::default(),
            paths: TextDictionary::default(),
            slots: Vec::new(),
            last_path: 0,
        };
        let mut shape = Shape::default();
        let unfinished = each(text, is_last, faults, |text| {
            shape.read(text, |object| objects.record(object))
        });
        objects.rows.finish(unfinished)
    }
}
