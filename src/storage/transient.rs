//! Which network failures a retry can cure.

use std::error::Error as StdError;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

type Cause<'a> = &'a (dyn StdError + 'static);

/// Timeouts, rate limits and server faults, but not "this server will never do that".
pub(super) fn is_transient(status: StatusCode) -> bool {
    match status {
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED => false,
        _ => status.is_server_error(),
    }
}

/// The pause that an answer asks for. A 429 asks for one even if it does not say how long.
pub(super) fn pause_asked(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    retry_after(headers).or((status == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::ZERO))
}

/// The pause that a `Retry-After` header asks for, in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
    until.duration_since(jiff::Timestamp::now()).try_into().ok()
}

/// An error and everything that led to it.
pub(super) fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(Some(error), |error| {
        // `io::Error::source` skips the error that it wraps.
        match error.downcast_ref::<std::io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as Cause<'_>),
            None => (*error).source(),
        }
    })
}

/// Whether a failed connection will fail again: a refused certificate, or no TLS on that port.
pub(super) fn is_tls_failure(error: Cause<'_>) -> bool {
    causes(error).any(|cause| cause.is::<rustls::Error>())
}

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: Cause<'_>) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(text: &str) -> Option<Duration> {
        retry_after(&HeaderMap::from_iter([(
            RETRY_AFTER,
            text.parse().unwrap(),
        )]))
    }

    #[test]
    fn retry_after_is_seconds_or_a_future_date() {
        assert_eq!(pause("7"), Some(Duration::from_secs(7)));
        assert!(pause("Fri, 31 Dec 2100 23:59:59 GMT").unwrap().as_secs() > 1 << 30);
        assert_eq!(pause("Wed, 21 Oct 2015 07:28:00 GMT"), None);
        assert_eq!(pause("soon"), None);
    }
}
