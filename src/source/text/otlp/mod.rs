//! OTLP JSON, as the Collector's file exporter writes it: one export request per record.

mod events;
mod metrics;
mod model;

use self::model::{KeyValue, Number, Origin, Request, Resource};
use super::json::records::{each, first};
use super::rows::Rows;
use super::{Faults, Parsed, Parser};
use crate::Result;
use crate::model::LabelName;
use crate::schema::names;
use crate::source::cells::{Fault, Kind, shown};
use crate::source::tags::Tag;

const SERVICE_NAME: &str = "service.name";
/// What comes before the name of an attribute that has lost its column to a more specific one.
const RESOURCE: &str = "resource.";
const SCOPE: &str = "scope.";
const RECORD: &str = "attribute.";
/// Columns of the presets, and the resource attribute that fills each unless one has its name.
const CONVENTIONS: [(&str, &str); 4] = [
    ("host", "host.name"),
    ("env", "deployment.environment"),
    ("env", "deployment.environment.name"),
    ("region", "cloud.region"),
];

pub struct Otlp;

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Metrics,
    Logs,
    Traces,
}

impl Signal {
    /// The column of an attribute. One that has the name of a record's own field gets a prefix.
    fn column(self, key: &str) -> String {
        let own: &[&str] = match self {
            Self::Metrics => &metrics::FIELDS,
            Self::Logs => &events::LOG_FIELDS,
            Self::Traces => &events::SPAN_FIELDS,
        };
        match own.contains(&key.trim_start_matches("label.")) || key == "__name__" {
            true => format!("label.{key}"),
            false => LabelName::new(key).column().into(),
        }
    }
}

/// The rows of one block, and the tags that the records of the current scope inherit.
struct Records {
    rows: Rows,
    signal: Signal,
    inherited: Vec<Attribute>,
}

/// A tag, and where it goes if a more specific attribute takes its column.
#[derive(Clone, Copy)]
struct Attribute {
    tag: Tag,
    fallback: Fallback,
}

#[derive(Clone, Copy)]
enum Fallback {
    /// It is a copy of another attribute, so nothing is lost without it.
    Nowhere,
    /// To this column.
    Column(&'static str),
    /// To its column's name after this prefix.
    Prefix(&'static str),
}

impl Records {
    fn tag(&mut self, column: &str, text: &str) -> Tag {
        let key = self.rows.tags.key(column);
        self.rows.tags.tag(key, text)
    }

    /// Sets a text field of the open row. OTLP writes an absent one as empty.
    fn field(&mut self, column: &str, text: &str) {
        if !text.is_empty() {
            let tag = self.tag(column, text);
            self.rows.tags.put(tag);
        }
    }

    fn attribute(&mut self, column: &str, text: &str, fallback: Fallback) -> Attribute {
        let tag = self.tag(column, text);
        Attribute { tag, fallback }
    }

    /// The attributes of a resource, a scope or a record, as `prefix` says.
    fn attributes(&mut self, attributes: &[KeyValue], prefix: &'static str) -> Vec<Attribute> {
        let signal = self.signal;
        let named = attributes.iter().filter(|pair| !pair.key.0.is_empty());
        let attribute = |pair: &KeyValue| {
            let (column, text) = (signal.column(&pair.key.0), pair.value.text()?);
            Some(self.attribute(&column, &text, Fallback::Prefix(prefix)))
        };
        named.filter_map(attribute).collect()
    }

    /// Opens a set with the inherited tags and the record's `own`. Of two with one name, the more
    /// specific keeps it, and the other moves to its fallback unless they agree.
    fn open_set(&mut self, own: &[Attribute]) -> Result<(), Fault> {
        let (tags, all) = (&mut self.rows.tags, || self.inherited.iter().chain(own));
        if all().fold(true, |all_new, attribute| {
            tags.put(attribute.tag) && all_new
        }) {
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
    fn time(&mut self, column: &str, nanos: Number<u64>) -> Result<(), Fault> {
        if let Some(nanos) = instant(nanos)? {
            let column = self.rows.column(column, Kind::Nanos);
            self.rows.set(column, nanos);
        }
        Ok(())
    }

    fn inherit(&mut self, resource: &Origin, scope: &Origin) {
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

    fn resource(&mut self, resource: &Resource) -> Result<(), Fault> {
        let scopes = [
            &resource.scope_metrics,
            &resource.scope_logs,
            &resource.scope_spans,
            &resource.instrumentation_library_metrics,
            &resource.instrumentation_library_logs,
            &resource.instrumentation_library_spans,
        ];
        for scope in scopes.into_iter().flatten() {
            self.inherit(&resource.resource, &scope.scope);
            scope
                .metrics
                .iter()
                .try_for_each(|metric| self.metric(metric))?;
            scope.log_records.iter().try_for_each(|log| self.log(log))?;
            scope.spans.iter().try_for_each(|span| self.span(span))?;
        }
        Ok(())
    }

    fn request(&mut self, request: &Request, text: &str) -> Result<(), Fault> {
        let parts = [
            (Signal::Metrics, &request.resource_metrics),
            (Signal::Logs, &request.resource_logs),
            (Signal::Traces, &request.resource_spans),
        ];
        if parts.iter().all(|(_, resources)| resources.is_none()) && text.contains(':') {
            return Err(
                "this object has no resourceMetrics, resourceLogs or resourceSpans, so it is not \
                 OTLP that can be stored"
                    .into(),
            );
        }
        for (signal, resources) in parts {
            self.signal = signal;
            resources
                .iter()
                .flatten()
                .try_for_each(|resource| self.resource(resource))?;
        }
        Ok(())
    }
}

fn instant(Number(nanos): Number<u64>) -> Result<Option<i64>, Fault> {
    let nanos =
        i64::try_from(nanos).map_err(|_| format!("the time {nanos} lies past the year 2261"))?;
    Ok((nanos != 0).then_some(nanos))
}

impl Parser for Otlp {
    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let rows = Rows::with_columns(&[(names::TIMESTAMP, Kind::Nanos)]);
        let mut records = Records {
            rows,
            signal: Signal::Metrics,
            inherited: Vec::new(),
        };
        let unfinished = each(text, is_last, faults, |text| {
            let (request, length) = first(text)?;
            let before = records.rows.len();
            Ok((
                length,
                records
                    .request(&request, &text[..length])
                    .inspect_err(|_| records.rows.truncate(before)),
            ))
        });
        records.rows.finish(unfinished)
    }
}
