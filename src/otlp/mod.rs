//! OTLP JSON, as the Collector's file exporter writes it: one export request per record.

mod events;
mod metrics;
mod model;
mod records;

use self::model::{Request, Resource};
use self::records::{Records, Signal};
use crate::Result;
use crate::model::names;
use crate::source::cells::{CellType, Fault};
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::json::first_key;
use crate::source::json::records::{each, first};
use crate::source::text::blocks::Block;
use crate::source::text::rows::ParsedRows;
use crate::source::text::{Faults, Parsed, Parser};

inventory::submit!(Format {
    names: &["otlp"],
    decoder: FormatDecoder::Text(evidence, |_, _, plan, _| {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        Ok(Box::new(Otlp))
    }),
});

fn evidence(head: &Block, _ending: &str) -> Option<Evidence> {
    let signal = first_key(head)?.strip_prefix("resource")?;
    let signals = ["Metrics", "Logs", "Spans", "_metrics", "_logs", "_spans"];
    signals.contains(&signal).then_some(Evidence::Signature)
}

struct Otlp;

impl Records {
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

impl Parser for Otlp {
    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let rows = ParsedRows::with_columns(&[(names::TIMESTAMP, CellType::Nanos)]);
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
