//! The answer to a request that fails, and the one place where errors become status codes.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};

use crate::Error;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Why a request is not served. It is sent as plain text.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: StatusCode,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// The statuses that say "not now" also say when to come back.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let passes = matches!(
            status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        );
        Self {
            status,
            message: message.into(),
            retry_after: passes.then_some(RETRY_AFTER),
        }
    }

    /// The same refusal with another protocol's body.
    pub fn with_body(self, body: impl IntoResponse) -> Response {
        let mut response = (self.status, body).into_response();
        if let Some(wait) = self.retry_after {
            let secs = wait.as_secs().max(1);
            (response.headers_mut()).insert(header::RETRY_AFTER, secs.into());
        }
        // The layer that counts responses logs the server's own failures from this.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Argument(_)
            | Error::Selector(_)
            | Error::Schema(_)
            | Error::Data(_)
            | Error::Source(_)
            | Error::Limit(_)
            | Error::DuplicateSample(_)
            | Error::TooOldSample(_)
            | Error::OutOfOrderSample(_)
            | Error::OutOfBounds(_) => StatusCode::BAD_REQUEST,
            Error::Transient { .. } | Error::Busy(_) | Error::Interrupted => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let line = format!("{}\n", self.message);
        self.with_body(line)
    }
}
