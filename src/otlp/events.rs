//! Log records and spans, one row each.

use super::json::list_text;
use super::model::{Log, Span};
use super::records::{RECORD, Records, instant};
use crate::model::names;
use crate::source::cells::{CellType, Fault};

const SEVERITIES: [&str; 25] = [
    "UNSPECIFIED",
    "TRACE",
    "TRACE2",
    "TRACE3",
    "TRACE4",
    "DEBUG",
    "DEBUG2",
    "DEBUG3",
    "DEBUG4",
    "INFO",
    "INFO2",
    "INFO3",
    "INFO4",
    "WARN",
    "WARN2",
    "WARN3",
    "WARN4",
    "ERROR",
    "ERROR2",
    "ERROR3",
    "ERROR4",
    "FATAL",
    "FATAL2",
    "FATAL3",
    "FATAL4",
];
const SPAN_KINDS: [&str; 6] = [
    "unspecified",
    "internal",
    "server",
    "client",
    "producer",
    "consumer",
];
const STATUSES: [&str; 3] = ["unset", "ok", "error"];

impl Records {
    fn integer(&mut self, column: &str, value: i64) {
        let column = self.rows.column(column, CellType::Integer);
        self.rows.set(column, value);
    }

    fn end_event(&mut self) {
        let set = self.rows.tags.end_set();
        self.rows.end_row(set);
    }

    pub(super) fn log(&mut self, log: &Log) -> Result<(), Fault> {
        let own = self.attributes(&log.attributes, RECORD);
        self.open_set(&own)?;
        self.field("level", &log.severity_number.name(&SEVERITIES));
        self.field("level", &log.severity_text.0);
        self.field("message", &log.body.text().unwrap_or_default());
        self.field("event_name", &log.event_name.0);
        self.field("trace_id", &log.trace_id.hex());
        self.field("span_id", &log.span_id.hex());
        let time = if log.time_unix_nano.0 == 0 {
            log.observed_time_unix_nano
        } else {
            log.time_unix_nano
        };
        self.time(names::TIMESTAMP, time)?;
        self.time("observed_timestamp", log.observed_time_unix_nano)?;
        if let Some(severity @ 1..) = log.severity_number.position(&SEVERITIES) {
            self.integer("severity_number", severity as i64);
        }
        self.end_event();
        Ok(())
    }

    pub(super) fn span(&mut self, span: &Span) -> Result<(), Fault> {
        let own = self.attributes(&span.attributes, RECORD);
        self.open_set(&own)?;
        self.field("operation_name", &span.name.0);
        self.field("trace_id", &span.trace_id.hex());
        self.field("span_id", &span.span_id.hex());
        self.field("parent_span_id", &span.parent_span_id.hex());
        self.field("trace_state", &span.trace_state.0);
        self.field("span_kind", &span.kind.name(&SPAN_KINDS));
        self.field("status_code", &span.status.code.name(&STATUSES));
        self.field("status_message", &span.status.message.0);
        self.field("events", &list_text(&span.events));
        self.field("links", &list_text(&span.links));
        self.time(names::TIMESTAMP, span.start_time_unix_nano)?;
        if let Some(end) = instant(span.end_time_unix_nano)? {
            self.integer("duration_ns", end - span.start_time_unix_nano.0 as i64);
        }
        self.end_event();
        Ok(())
    }
}
