//! The rows of one block, and how attributes become their tags.

use super::model::{KeyValue, Origin, PointAttributes, Signal};
use super::value::Number;
use crate::model::{LabelName, names};
use crate::source::cells::{CellType, Fault, NO_TIME, shown};
use crate::source::dictionary::TextDictionary;
use crate::source::tags::Tag;
use crate::source::text::rows::ParsedRows;

pub const START: &str = "start_timestamp";
pub const TEMPORALITY: &str = "otel.temporality";
const METRIC_FIELDS: [&str; 2] = [START, TEMPORALITY];
const LOG_FIELDS: [&str; 7] = [
    "level",
    "message",
    "event_name",
    "trace_id",
    "span_id",
    "severity_number",
    "observed_timestamp",
];
const SPAN_FIELDS: [&str; 11] = [
    "operation_name",
    "trace_id",
    "span_id",
    "parent_span_id",
    "trace_state",
    "span_kind",
    "status_code",
    "status_message",
    "events",
    "links",
    "duration_ns",
];
const SERVICE_NAME: &str = "service.name";
/// What comes before the name of an attribute that has lost its column to a more specific one.
const RESOURCE: &str = "resource.";
const SCOPE: &str = "scope.";
pub const RECORD: &str = "attribute.";
/// Columns of the presets, and the resource attribute that fills each unless one has its name.
const CONVENTIONS: [(&str, &str); 4] = [
    ("host", "host.name"),
    ("env", "deployment.environment"),
    ("env", "deployment.environment.name"),
    ("region", "cloud.region"),
];

impl Signal {
    /// The column of an attribute. One that has the name of a record's own field gets a prefix.
    pub fn column(self, key: &str) -> String {
        let own: &[&str] = match self {
            Self::Metrics => &METRIC_FIELDS,
            Self::Logs => &LOG_FIELDS,
            Self::Traces => &SPAN_FIELDS,
        };
        match own.contains(&key.trim_start_matches("label.")) || key == "__name__" {
            true => format!("label.{key}"),
            false => LabelName::new(key).column().into(),
        }
    }
}

/// The rows of one block, and the tags that the records of the current scope inherit.
pub struct Records {
    pub rows: ParsedRows,
    signal: Signal,
    inherited: Vec<Attribute>,
    /// The names of this signal's attributes, and the tag key of each.
    keys: (TextDictionary, Vec<u32>),
    /// The attributes of points, by their protobuf encoding. That begins with the number of their
    /// field, so equal bytes have one meaning.
    encoded: foldhash::HashMap<Box<[u8]>, Vec<Attribute>>,
    /// Whether a record may lack its time, since a later step fills that in.
    has_default_time: bool,
    /// The one signal that is taken, if not any is.
    pub only: Option<Signal>,
    /// How many tags the rows may have in all. Each inherits those of its resource, so they can
    /// far outgrow their request.
    max_tags: usize,
}

impl Records {
    pub fn new(has_default_time: bool) -> Self {
        Self {
            has_default_time,
            encoded: Default::default(),
            rows: ParsedRows::with_columns(&[(names::TIMESTAMP, CellType::Nanos)]),
            signal: Signal::Metrics,
            inherited: Vec::new(),
            keys: Default::default(),
            only: None,
            max_tags: usize::MAX,
        }
    }

    /// For a request to the HTTP path of `signal`.
    pub fn for_export(signal: Signal, max_tags: usize) -> Self {
        Self {
            only: Some(signal),
            max_tags,
            ..Self::new(true)
        }
    }
}

/// A tag, and where it goes if a more specific attribute takes its column.
#[derive(Clone, Copy)]
pub struct Attribute {
    tag: Tag,
    fallback: Fallback,
}

#[derive(Clone, Copy)]
pub enum Fallback {
    /// It is a copy of another attribute, so nothing is lost without it.
    Nowhere,
    /// To this column.
    Column(&'static str),
    /// To its column's name after this prefix.
    Prefix(&'static str),
}

impl Records {
    pub fn tag(&mut self, column: &str, text: &str) -> Tag {
        let key = self.rows.tags.key(column);
        self.rows.tags.tag(key, text)
    }

    /// Sets a text field of the open row. OTLP writes an absent one as empty.
    pub fn field(&mut self, column: &str, text: &str) {
        if !text.is_empty() {
            let tag = self.tag(column, text);
            self.rows.tags.put(tag);
        }
    }

    pub fn attribute(&mut self, column: &str, text: &str, fallback: Fallback) -> Attribute {
        let tag = self.tag(column, text);
        Attribute { tag, fallback }
    }

    /// The attributes of a resource, a scope or a record, as `prefix` says.
    pub fn attributes(&mut self, attributes: &[KeyValue], prefix: &'static str) -> Vec<Attribute> {
        let mut all = Vec::with_capacity(attributes.len());
        self.add_attributes(attributes, prefix, &mut all);
        all
    }

    /// Appends [`Records::attributes`] to `all`.
    fn add_attributes(
        &mut self,
        attributes: &[KeyValue],
        prefix: &'static str,
        all: &mut Vec<Attribute>,
    ) {
        let (tags, (names, keys)) = (&mut self.rows.tags, &mut self.keys);
        for pair in attributes.iter().filter(|pair| !pair.key.0.is_empty()) {
            let Some(text) = pair.value.text() else {
                continue;
            };
            let known = names.code(&pair.key.0) as usize;
            if known == keys.len() {
                keys.push(tags.key(&self.signal.column(&pair.key.0)));
            }
            let (tag, fallback) = (tags.tag(keys[known], &text), Fallback::Prefix(prefix));
            all.push(Attribute { tag, fallback });
        }
    }

    /// Appends the attributes of a data point to `all`.
    pub fn add_point_attributes(
        &mut self,
        attributes: &PointAttributes,
        all: &mut Vec<Attribute>,
    ) -> Result<(), Fault> {
        match attributes {
            PointAttributes::Listed(listed) => self.add_attributes(listed, RECORD, all),
            PointAttributes::Encoded(encoded) => match self.encoded.get(encoded.fields) {
                Some(known) => all.extend(known),
                None => {
                    let new = self.attributes(&encoded.decode()?, RECORD);
                    all.extend(&new);
                    self.encoded.insert(encoded.fields.into(), new);
                }
            },
        }
        Ok(())
    }

    /// Opens a set with the inherited tags and the record's `own`. Of two with one name, the more
    /// specific keeps it, and the other moves to its fallback unless they agree.
    pub fn open_set(&mut self, own: &[Attribute]) -> Result<(), Fault> {
        if self.rows.tags.num_tags() > self.max_tags {
            let limit = self.max_tags;
            return Err(format!("its rows have over {limit} tags; export smaller batches").into());
        }
        let (tags, all) = (&mut self.rows.tags, || self.inherited.iter().chain(own));
        let replacing = all().filter(|attribute| !tags.put(attribute.tag));
        if replacing.count() == 0 {
            return Ok(());
        }
        for Attribute { tag, fallback } in all().copied() {
            let is_kept = match fallback {
                _ if tags.holds(tag) => true,
                Fallback::Nowhere => true,
                Fallback::Column(column) => tags.put_aside(tag, column.to_owned(), RESOURCE),
                Fallback::Prefix(prefix) => {
                    tags.put_aside(tag, format!("{prefix}{}", tags.column_of(tag)), prefix)
                }
            };
            if !is_kept {
                let key = shown(tags.column_of(tag));
                return Err(format!("the attribute {key} is given many times over").into());
            }
        }
        Ok(())
    }

    /// Sets a time of the open row, unless it is zero, which means unknown.
    pub fn time(&mut self, column: &str, nanos: Number<u64>) -> Result<(), Fault> {
        if let Some(nanos) = instant(nanos)? {
            let column = self.rows.column(column, CellType::Nanos);
            self.rows.set(column, nanos);
        } else if column == names::TIMESTAMP && !self.has_default_time {
            return Err(NO_TIME.into());
        }
        Ok(())
    }

    /// Begins the records of a scope.
    pub fn inherit(&mut self, signal: Signal, resource: &Origin, scope: &Origin) {
        if signal != self.signal {
            (self.signal, self.keys) = (signal, Default::default());
        }
        let service = if self.signal == Signal::Metrics {
            "service"
        } else {
            "service_name"
        };
        let find = |key: &str| {
            resource
                .attributes
                .iter()
                .find(|pair| pair.key.0 == key)
                .and_then(|pair| pair.value.text())
        };
        self.inherited.clear();
        if let Some(text) = find(SERVICE_NAME) {
            let moved = self.attribute(service, &text, Fallback::Column(SERVICE_NAME));
            self.inherited.push(moved);
        }
        for (column, key) in CONVENTIONS {
            let copy = find(key).map(|text| self.attribute(column, &text, Fallback::Nowhere));
            self.inherited.extend(copy);
        }
        let others = resource.attributes.split(|pair| pair.key.0 == SERVICE_NAME);
        let others = others.map(|attributes| (attributes, RESOURCE));
        for (attributes, prefix) in others.chain([(&scope.attributes[..], SCOPE)]) {
            let attributes = self.attributes(attributes, prefix);
            self.inherited.extend(attributes);
        }
        for (column, text) in [
            ("otel.scope.name", &scope.name.0),
            ("otel.scope.version", &scope.version.0),
        ] {
            let own =
                (!text.is_empty()).then(|| self.attribute(column, text, Fallback::Prefix(SCOPE)));
            self.inherited.extend(own);
        }
    }
}

pub fn instant(Number(nanos): Number<u64>) -> Result<Option<i64>, Fault> {
    let nanos =
        i64::try_from(nanos).map_err(|_| format!("the time {nanos} lies past the year 2261"))?;
    Ok((nanos != 0).then_some(nanos))
}
