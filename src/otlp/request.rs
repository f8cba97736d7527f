//! From one export request, in either encoding, to rows. A bad request adds none.

use super::model::{Request, Resource, Signal};
use super::protobuf;
use super::records::Records;
use crate::source::cells::Fault;
use crate::source::json::records::{Outcome, cause, first};

impl Records {
    /// Adds the request that `text` starts with.
    pub fn add_json(&mut self, text: &str) -> Outcome {
        let (request, length): (Request, _) = first(text)?;
        let is_other = request.signals().all(|(_, resources)| resources.is_none());
        if is_other && text[..length].contains(':') {
            let cause = "this object has no resourceMetrics, resourceLogs or resourceSpans, so it \
                         is not OTLP that can be stored";
            return Ok((length, Err(cause.into())));
        }
        Ok((length, self.add(&request)))
    }

    /// Adds a request that is all of `request`.
    pub fn add_whole_json(&mut self, request: &[u8]) -> Result<(), Fault> {
        let text = str::from_utf8(request).map_err(|_| "its JSON is not UTF-8")?;
        let before = self.rows.len();
        let (length, outcome) = self.add_json(text).map_err(|error| cause(&error))?;
        if !text[length..].trim().is_empty() {
            self.rows.truncate(before);
            return Err("more follows its JSON".into());
        }
        outcome
    }

    /// Adds a request. Without a `signal`, the fields of its records tell it.
    pub fn add_protobuf(&mut self, bytes: &[u8], signal: Option<Signal>) -> Result<(), Fault> {
        self.add(&protobuf::request(bytes, signal)?)
    }

    fn add(&mut self, request: &Request) -> Result<(), Fault> {
        let before = self.rows.len();
        let outcome = request.signals().try_for_each(|(signal, resources)| {
            let mut resources = resources.iter().flatten();
            resources.try_for_each(|resource| self.resource(signal, resource))
        });
        outcome.inspect_err(|_| self.rows.truncate(before))
    }

    fn resource(&mut self, signal: Signal, resource: &Resource) -> Result<(), Fault> {
        if let Some(wanted) = self.only.filter(|wanted| *wanted != signal) {
            return Err(format!("it holds {signal}, and was sent as {wanted}").into());
        }
        let scopes = [
            &resource.scope_metrics,
            &resource.scope_logs,
            &resource.scope_spans,
            &resource.instrumentation_library_metrics,
            &resource.instrumentation_library_logs,
            &resource.instrumentation_library_spans,
        ];
        for scope in scopes.into_iter().flatten() {
            self.inherit(signal, &resource.resource, &scope.scope);
            (scope.metrics.iter()).try_for_each(|metric| self.metric(metric))?;
            scope.log_records.iter().try_for_each(|log| self.log(log))?;
            scope.spans.iter().try_for_each(|span| self.span(span))?;
        }
        Ok(())
    }
}
