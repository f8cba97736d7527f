//! The body of one export over HTTP as rows, and the bodies of the answers.

use prost::Message;
use serde_json::json;

use super::records::Records;
use crate::source::Signal;
use crate::source::cells::Fault;
use crate::source::text::Parsed;
use crate::{Error, Result};

/// How a request is written, and so its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    Protobuf,
    Json,
}

/// The same fields serve every signal.
#[derive(Clone, PartialEq, Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

#[derive(Clone, PartialEq, Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

/// `google.rpc.Status`, whose code OTLP does not use.
#[derive(Clone, PartialEq, Message)]
struct FailureStatus {
    #[prost(string, tag = "2")]
    message: String,
}

impl ExportFormat {
    pub fn media_type(self) -> &'static str {
        ["application/x-protobuf", "application/json"][self as usize]
    }

    /// The rows of a request for `signal`. A record that has no time gets a null.
    pub(crate) fn decode(self, body: &[u8], signal: Signal, max_tags: usize) -> Result<Parsed> {
        let mut records = Records::for_export(signal, max_tags);
        let added = match self {
            Self::Json => records.add_whole_json(body),
            Self::Protobuf => records.add_protobuf(body, Some(signal)),
        };
        added.map_err(|Fault { cause, .. }| {
            Error::Data(format!("the request cannot be read: {cause}"))
        })?;
        records.rows.finish(None)
    }

    /// The body of a 200, with the number of rows that were left out and the reason, if any were.
    pub fn success(self, signal: Signal, rejected: Option<(u64, String)>) -> Vec<u8> {
        match (self, rejected) {
            (Self::Protobuf, rejected) => {
                let partial_success = rejected.map(|(rows, error_message)| PartialSuccess {
                    rejected: rows as i64,
                    error_message,
                });
                ExportResponse { partial_success }.encode_to_vec()
            }
            (Self::Json, None) => "{}".into(),
            (Self::Json, Some((rows, message))) => {
                let key = ["rejectedDataPoints", "rejectedLogRecords", "rejectedSpans"];
                let partial =
                    json!({key[signal as usize]: rows.to_string(), "errorMessage": message});
                json!({"partialSuccess": partial}).to_string().into()
            }
        }
    }

    /// The body of a 4xx or a 5xx.
    pub fn failure(self, message: String) -> Vec<u8> {
        match self {
            Self::Protobuf => FailureStatus { message }.encode_to_vec(),
            Self::Json => json!({"message": message}).to_string().into(),
        }
    }
}
