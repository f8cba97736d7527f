//! JSON Lines. Nested objects become columns with dotted names; arrays stay JSON text.

pub mod records;
mod shape;

use self::records::{Member, Members, Text, cause, each, first};
use self::shape::{Shape, first_special};
use super::cells::{Fault, Notation, NumberNotation, TypedCells, shown};
use super::columns::{ColumnRules, MAX_COLUMNS, Treatment, fold};
use super::dictionary::TextDictionary;
use super::text::blocks::Block;
use super::text::rows::ParsedRows;
use super::text::{Faults, Parsed, Parser};
use crate::Result;
use crate::model::{LabelName, names};
use crate::series::cells::same_bytes;

use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::reshape::Resolved;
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
    )))),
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
    plan: ColumnRules,
    /// For numbers outside quotes, which always have a decimal point.
    strict: Notation,
}

impl JsonLines {
    pub fn new(head: &Block, plan: &mut ColumnRules) -> Self {
        let (mut seen, mut budget) = (Vec::new(), SAMPLE_BYTES);
        each(&head.text, true, &mut Faults::new(false), |text| {
            let (Members(members), length) = first(text)?;
            seen.extend(
                members
                    .into_iter()
                    .map(|(key, value)| (key.0.into_owned(), value.trim_matches('"').to_owned())),
            );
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
        let keys: Vec<_> = seen.iter().map(|(key, _)| &**key).collect();
        plan.choose_time(&keys, None);
        plan.settle_value(&keys, |name| {
            let own = seen.iter().filter(|(key, _)| key == name);
            own.map(|(_, text)| &**text).collect::<Vec<_>>().into_iter()
        });
        let mut plan = plan.clone();
        let times: Vec<_> = seen
            .iter()
            .filter(|(key, _)| plan.is_time(key))
            .map(|(_, text)| &**text)
            .collect();
        plan.notation.times.settle(times.into_iter());
        let strict = Notation {
            numbers: NumberNotation {
                mark: Some('.'),
                wary: false,
            },
            ..plan.notation.clone()
        };
        Self { plan, strict }
    }
}

#[derive(Clone, Copy)]
enum KeyTarget {
    Tag(u32),
    Typed(usize),
    Dropped,
}

struct Objects<'a> {
    parser: &'a JsonLines,
    rows: ParsedRows,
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
        let plan = &self.parser.plan;
        let column = plan.column(
            path,
            true,
            TypedCells::may_be_number(first_value.trim_matches('"'), &plan.notation),
        );
        let slot = match column.role {
            Treatment::Typed(kind) => KeyTarget::Typed(self.rows.column(&column.name, kind)),
            Treatment::Dropped => KeyTarget::Dropped,
            Treatment::Plain | Treatment::Verbatim => {
                KeyTarget::Tag(self.rows.tags.key(&column.name))
            }
        };
        if matches!(slot, KeyTarget::Typed(MAX_COLUMNS..)) {
            return Err(Fault::fatal(format!(
                "there are more columns than the limit of {MAX_COLUMNS}"
            )));
        }
        self.paths.code(path);
        self.slots.push(slot);
        Ok(slot)
    }

    fn is_set(&mut self, slot: KeyTarget) -> bool {
        match slot {
            KeyTarget::Tag(key) => self.rows.tags.has(key),
            KeyTarget::Typed(column) => self.rows.len() < self.rows.cells(column).len(),
            KeyTarget::Dropped => false,
        }
    }

    fn member(&mut self, path: &str, raw: &str, depth: usize) -> Result<(), Fault> {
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
                self.member(&format!("{path}.{}", key.0), value, depth + 1)
            });
        }
        if self.is_set(slot) {
            return Err(format!("the key {} appears twice", shown(path)).into());
        }
        let unescaped: Text;
        let (text, notation) = match raw
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(text) if first_special(text.as_bytes()).is_none() => {
                (text, &self.parser.plan.notation)
            }
            Some(_) => {
                unescaped = serde_json::from_str(raw)
                    .map_err(|error| Fault::from(cause(&error)).in_column(path))?;
                (&*unescaped.0, &self.parser.plan.notation)
            }
            None => (raw, &self.parser.strict),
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
            KeyTarget::Tag(key) => drop(self.rows.tags.push(key, text)),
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

    fn object(&mut self, object: &[Member]) -> Result<(), Fault> {
        let holds_tags = |key: &Text, value: &str| {
            value.starts_with('{') && TAG_OBJECTS.contains(&&*fold(&key.0))
        };
        for (key, value) in object.iter().filter(|(key, value)| !holds_tags(key, value)) {
            let ends = [key.0.as_bytes().first(), key.0.as_bytes().last()];
            let is_trimmed = ends.iter().flatten().all(|end| end.is_ascii_graphic());
            self.member(if is_trimmed { &key.0 } else { key.0.trim() }, value, 1)?;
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
                )?;
            }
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
        let resolved = |(field, array): (Field, _)| {
            let is_metric = field.data_type().is_numeric() && plan.is_metric_named(field.name());
            (field, array, is_metric)
        };
        Ok(columns.into_iter().map(resolved).collect())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut objects = Objects {
            parser: self,
            rows: ParsedRows::default(),
            paths: TextDictionary::default(),
            slots: Vec::new(),
            last_path: 0,
        };
        let mut shape = Shape::default();
        let unfinished = each(text, is_last, faults, |text| {
            shape.read(text, |object| {
                (objects.object(object)).inspect_err(|_| objects.rows.truncate(objects.rows.len()))
            })
        });
        objects.rows.finish(unfinished)
    }
}
