//! OTLP JSON, as the Collector's file exporter writes it: one export request per record.

mod events;
mod metrics;
mod model;

use std::borrow::Cow;

use self::model::{KeyValue, Number, Origin, Request, Resource};
use super::json::records::{each, first};
use super::rows::Rows;
use super::{Faults, Parsed, Parser};
use crate::Result;
use crate::schema::names;
use crate::series::column_of_label;
use crate::source::cells::{Fault, Kind};
use crate::source::tags::Tag;

const SERVICE_NAME: &str = "service.name";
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
    fn column(self, key: &str) -> Cow<'_, str> {
        let own: &[&str] = match self {
            Self::Metrics => &metrics::FIELDS,
            Self::Logs => &events::LOG_FIELDS,
            Self::Traces => &events::SPAN_FIELDS,
        };
        match own.contains(&key.trim_start_matches("label.")) || key == "__name__" {
            true => format!("label.{key}").into(),
            false => column_of_label(key),
        }
    }
}

/// The rows of one block, and the tags that the records of the current scope inherit.
struct Records {
    rows: Rows,
    signal: Signal,
    inherited: Vec<Tag>,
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

    fn attributes(&mut self, attributes: &[KeyValue]) -> Vec<Tag> {
        let signal = self.signal;
        let valued = attributes.iter().filter(|pair| !pair.key.0.is_empty());
        valued
            .filter_map(|pair| Some(self.tag(&signal.column(&pair.key.0), &pair.value.text()?)))
            .collect()
    }

    /// Opens a set with the inherited tags, which the record's `own` override.
    fn open_set(&mut self, own: &[Tag]) {
        for &tag in self.inherited.iter().chain(own) {
            self.rows.tags.put(tag);
        }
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
        for (column, key) in [(service, SERVICE_NAME)].into_iter().chain(CONVENTIONS) {
            let tag = find(key).map(|text| self.tag(column, &text));
            self.inherited.extend(tag);
        }
        // `service.name` moves to its column, unless another attribute takes that.
        let moved = |pair: &KeyValue| pair.key.0 == SERVICE_NAME && find(service).is_none();
        for attributes in resource
            .attributes
            .split(moved)
            .chain([&scope.attributes[..]])
        {
            let tags = self.attributes(attributes);
            self.inherited.extend(tags);
        }
        for (column, text) in [
            ("otel.scope.name", &scope.name.0),
            ("otel.scope.version", &scope.version.0),
        ] {
            let tag = (!text.is_empty()).then(|| self.tag(column, text));
            self.inherited.extend(tag);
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
