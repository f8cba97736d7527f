//! Files of OTLP JSON, as the Collector's file exporter writes them: one export request per record.

use std::sync::LazyLock;

use regex::Regex;

use super::records::Records;
use crate::Result;
use crate::model::names;
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::json::records::each;
use crate::source::text::{Faults, Parsed, Parser};

/// The start of a request, after any that are empty.
static START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"^[\s\[]*(\{\s*\}[\s,]*)*\{\s*"resource(Metrics|Logs|Spans|_metrics|_logs|_spans)"\s*:"#;
    Regex::new(pattern).expect("the pattern is valid")
});

inventory::submit!(Format {
    names: &["otlp"],
    decoder: FormatDecoder::Text(
        |head, _| START.is_match(&head.text).then_some(Evidence::Signature),
        |_, _, plan, _| {
            plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
            let has_default_time = plan.default_nanos.is_some();
            Ok(Box::new(JsonRequests { has_default_time }))
        }
    ),
});

struct JsonRequests {
    has_default_time: bool,
}

impl Parser for JsonRequests {
    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed> {
        let mut records = Records::new(self.has_default_time);
        let unfinished = each(text, is_last, faults, |text| records.add_json(text));
        records.rows.finish(unfinished)
    }
}
